"""What all ways of training a model by gradients share."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.errors import DivergenceError
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.federated.client.trainer import (
    ClientBatches,
    ClientMetrics,
    Gradients,
    OptimizerState,
    Trainer,
    type_of,
)
from fedgenbench.federated.runtime import exchanges
from fedgenbench.federated.runtime.handles import AtClients
from fedgenbench.models import sampling


class Strategy(Protocol):
    """A protocol that trains a `Model`, and samples from it by a rule of `models.sampling`."""

    def __init__(self, trainer: Trainer, *, sampling_rule: str = "model") -> None:
        self.trainer = trainer
        self.rounds = trainer.work.rounds
        self.sampling_rule = sampling_rule

    def weights(self, published: Tree, client: Client) -> Weights:
        """The weights of the model that serves this client."""
        raise NotImplementedError

    def model(self, published: Tree, client: Client) -> Any:
        return self.trainer.factory.with_weights(self.weights(published, client)).model

    def sample(self, published: Tree, client: Client, labels: np.ndarray) -> np.ndarray:
        model = self.model(published, client)
        return sampling.sample(model, self.sampling_rule, client.examples, labels, client.rng)

    def estimate_seconds(self, sizes: Sequence[float], workers: int, task: int = 0) -> float:
        """Estimates one task's training time by timing a few steps. See `EstimatesSeconds`."""
        work = self.trainer.work
        per_step = _step_seconds(self.trainer, min(work.batch_size, int(max(sizes))))
        total_steps = self.rounds * sum(work.steps(int(size)) for size in sizes)
        return per_step * total_steps / min(workers, len(sizes))


@functools.lru_cache(1)
def _step_seconds(trainer: Trainer, batch_size: int, steps: int = 4) -> float:
    weights = trainer.factory.initial_weights(np.random.default_rng(0))
    pixels = np.zeros((steps, batch_size, *trainer.factory.image_shape), np.uint8)
    batches = ClientBatches(pixels, np.zeros(pixels.shape[:2], np.int32), [0, 0], [0.0, 1.0], 1.0)
    train = training_leaf(trainer)
    for _ in range(2):  # The first call compiles.
        started = time.perf_counter()
        train(weights, trainer.fresh_optimizer(), batches, ())
    return (time.perf_counter() - started) / steps


def training_leaf(trainer: Trainer, penalised: bool = False) -> tff.Computation:
    """Local training as a TensorFlow computation, which is a leaf of a TFF computation.

    Args:
      trainer: The model and its training.
      penalised: Whether a quadratic penalty applies. It is a pair (c, d) in the shape of the
        weights w, and adds c·w − d to the gradient. Otherwise the penalty is `()`.

    Returns:
      A computation from (weights, optimiser, batches, penalty) to (weights, optimiser, metrics).
    """
    zeros = trainer.factory.zeros
    kept_types = type_of(zeros), type_of(trainer.fresh_optimizer())
    penalty_type = type_of((zeros, zeros) if penalised else ())

    @tff.tensorflow.computation(*kept_types, trainer.batches_type, penalty_type)
    def train(weights: Any, optimizer: OptimizerState, batches: ClientBatches, penalty: Any) -> Any:
        def add_penalty(gradients: Gradients, current: Sequence[tf.Variable]) -> Gradients:
            if not penalised:
                return gradients
            return {i: g + penalty[0][i] * current[i] - penalty[1][i] for i, g in gradients.items()}

        trained, optimizer, metrics = trainer.train(weights, optimizer, batches, add_penalty)
        return trained, optimizer, propagate_nan(metrics, trained)

    return train


def propagate_nan(metrics: ClientMetrics, weights: Sequence[tf.Tensor]) -> ClientMetrics:
    """Makes the loss NaN if any weight is. ReLU can hide a NaN, and no server sees these."""
    poison = 0 * tf.add_n([tf.reduce_sum(array) for array in weights])
    return metrics._replace(summed_loss=metrics.summed_loss + poison)


def at_every_client(leaf: tff.Computation) -> tff.Computation:
    """The computation in which each client runs `leaf` on its own arguments, and sends nothing."""
    signature = leaf.type_signature
    types = tuple(tff.FederatedType(member, tff.CLIENTS) for member in signature.parameter)

    @tff.federated_computation(types)
    def local_round(arguments: Any) -> Any:
        result = tff.federated_map(leaf, arguments)
        return tuple(result[index] for index in range(len(signature.result)))

    return local_round


def take(clients: AtClients, name: str, first: Callable[[], Tree]) -> AtClients:
    """Removes the entry `name` from each client's state, or gives `first()` if there is none.

    Removing it frees its memory as soon as the client has computed the new value.
    """
    return clients.map(lambda client: client.state.pop(name) if name in client.state else first())


def log_metrics(federation: Federation, metrics: Sequence[AtClients]) -> None:
    """Logs the round's mean loss and example count. This traffic is not charged to the run."""
    like: exchanges.Arrays = [np.zeros((), np.float32), np.zeros((), np.int64)]
    with federation._scoring():
        totals = [
            ClientMetrics(*exchanges.total(handle, like)) for handle in metrics if len(handle)
        ]
    examples = sum(int(total.examples) for total in totals)
    loss = sum(float(total.summed_loss) for total in totals) / max(examples, 1)
    if not np.isfinite(loss):
        raise DivergenceError(f"the training loss is {loss}")
    federation.log(**({"loss": loss} if examples else {}), examples=examples)
