"""What all ways of training a model by gradients share."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from federated import exchanges
from federated.federation import Federation
from federated.network import Weights
from federated.protocol import Client, Diverged, Protocol, Tree
from federated.runtime.handles import AtClients, open_at
from federated.runtime.meter import Meter
from federated.trainer import Lesson, OptimizerState, Report, Trainer, type_of
from models import sampling

SCRATCH = "scratch"
"""The entry of a client's state that only training needs, and finished checkpoints leave out."""


class Strategy(Protocol):
    """A protocol that trains a `Model`, and samples from it by a rule of `models.sampling`."""

    def __init__(self, trainer: Trainer, *, sampling_rule: str = "model") -> None:
        self.trainer = trainer
        self.rounds = trainer.schedule.rounds
        self.sampling_rule = sampling_rule

    def weights(self, published: Tree, client: Client) -> Weights:
        """The weights of the model that serves this client."""
        raise NotImplementedError

    def model(self, published: Tree, client: Client) -> Any:
        return self.trainer.network.loaded(self.weights(published, client)).model

    def sample(self, published: Tree, client: Client, labels: np.ndarray) -> np.ndarray:
        model = self.model(published, client)
        return sampling.sample(model, self.sampling_rule, client.examples, labels, client.rng)

    def estimate_seconds(self, sizes: Sequence[float], workers: int) -> float:
        """Times a few steps on blank images, and scales them to clients of these sizes."""
        trainer, steps = self.trainer, 4
        weights = trainer.network.initial_weights(np.random.default_rng(0))
        shape = steps, min(trainer.schedule.batch_size, int(max(sizes)))
        pixels = np.zeros(shape + trainer.network.image_shape, np.uint8)
        lesson = Lesson(pixels, np.zeros(shape, np.int32), [0, 0], [0.0, 1.0], 1.0)
        train = training_leaf(trainer)
        for _ in range(2):  # The first call compiles.
            started = time.perf_counter()
            train(weights, trainer.fresh_optimizer(), lesson)
        per_step = (time.perf_counter() - started) / steps
        total_steps = self.rounds * sum(trainer.schedule.steps(int(size)) for size in sizes)
        return per_step * total_steps / min(workers, len(sizes))


def training_leaf(trainer: Trainer) -> tff.Computation:
    """Plain training as a TFF leaf: (weights, optimiser, lesson) to (weights, optimiser, report)."""

    @tff.tensorflow.computation(
        type_of(trainer.network.zeros), type_of(trainer.fresh_optimizer()), trainer.lesson_type
    )
    def train(weights: Any, optimizer: OptimizerState, lesson: Lesson) -> Any:
        trained, optimizer, report = trainer.train(weights, optimizer, lesson)
        # These weights reach no server that could check them, and ReLU can hide a NaN.
        poison = 0 * tf.add_n([tf.reduce_sum(array) for array in trained])
        return trained, optimizer, report._replace(summed_loss=report.summed_loss + poison)

    return train


def kept(clients: AtClients, name: str, first: Callable[[], Tree]) -> AtClients:
    """An entry of each client's state, which is `first()` until something is kept there."""
    return clients.map(lambda client: client.state[name] if name in client.state else first())


def keep(clients: AtClients, name: str, values: AtClients) -> None:
    """Has each client keep its own one of `values`."""
    for position in range(len(clients)):
        open_at(clients, position).state[name] = open_at(values, position)


def log_reports(federation: Federation, reports: Sequence[AtClients]) -> None:
    """Sums the clients' reports, as scoring traffic, into the round's loss and example count."""
    like = [np.zeros((), np.float32), np.zeros((), np.int64)]
    with federation._phase(Meter.SCORING):
        totals = [Report(*exchanges.total(handle, like)) for handle in reports]
    examples = sum(int(total.examples) for total in totals)
    loss = sum(float(total.summed_loss) for total in totals) / max(examples, 1)
    if not np.isfinite(loss):
        raise Diverged(f"the training loss is {loss}")
    federation.log(loss=loss, examples=examples)
