"""What all ways of training a model by gradients share."""

import functools
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.errors import DivergenceError
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.federated.client.trainer import ClientBatches, ClientMetrics, Trainer
from fedgenbench.federated.runtime import exchanges
from fedgenbench.federated.runtime.handles import AtClients
from fedgenbench.models import sampling
from fedgenbench.models.base import draw_seed
from fedgenbench.models.chunking import chunks


class Strategy(Protocol):
    """A protocol that trains a model by gradients.

    It samples by a rule of `models.sampling`. With an `ema_decay`, it serves a moving average of
    the weights after each round.
    """

    gaussian_only = True

    def __init__(
        self, trainer: Trainer, *, sampling_rule: str = "model", ema_decay: float = 0.0
    ) -> None:
        self.trainer = trainer
        self.rounds = trainer.work.rounds
        self.sampling_rule = sampling_rule
        self.ema_decay = ema_decay

    def weights(self, published: Tree, client: Client) -> Weights:
        """The weights of the model that serves this client."""
        raise NotImplementedError

    def model(self, published: Tree, client: Client) -> Any:
        return self.trainer.factory.with_weights(self.weights(published, client)).model

    def sample(self, published: Tree, client: Client, labels: np.ndarray) -> np.ndarray:
        model = self.model(published, client)
        examples = None if self.sampling_rule == "model" else client.examples
        return sampling.sample(model, self.sampling_rule, examples, labels, client.rng)

    def sample_rows(self, state: Tree, count: int, rng: np.random.Generator) -> np.ndarray:
        """For a strategy that publishes the weights of one model."""
        model = self.trainer.factory.with_weights(self.publish(state)).model
        sizes = (len(range(count)[chunk]) for chunk in chunks(count, 5000))
        return np.concatenate([model.sample_rows(n, tf.constant(draw_seed(rng))) for n in sizes])

    def log_metrics(self, federation: Federation, metrics: Sequence[AtClients]) -> None:
        """Logs the round's mean losses and example count. This traffic is not charged.

        Each client has its index, and its `ClientMetrics`.
        """
        names = ["loss", *(f"loss/{term}" for term in self.trainer.terms)]
        like: exchanges.Arrays = [np.zeros(len(names), np.float32), np.zeros((), np.int64)]
        diverged: dict[int, ClientMetrics] = {}

        def summands(report: tuple[int, ClientMetrics]) -> exchanges.Arrays:
            index, its = report
            if not its.finite:
                diverged[index] = its
            return [its.summed_losses, its.examples]

        with federation._scoring():
            totals = [exchanges.total(part.map(summands), like) for part in metrics if len(part)]
        examples = sum(int(count) for _, count in totals)
        summed = sum((losses.astype(float) for losses, _ in totals), np.zeros(len(names)))
        means = summed / max(examples, 1)
        finite = np.isfinite(means[0])
        if not (finite or federation._population.is_private):  # Or one example could end the run.
            parts = federation._population.runtime.process_group.gather(diverged)
            where = self._where({index: its for part in parts for index, its in part.items()})
            raise DivergenceError(f"the training loss is {means[0]}{where}")
        losses = dict(zip(names, means, strict=True)) if examples and finite else {}
        federation.log(**losses, examples=examples)

    def _where(self, diverged: Mapping[int, ClientMetrics]) -> str:
        """Of the clients whose loss is not finite, the one that got there in the fewest steps."""
        if not diverged:  # Only their sum is too large.
            return ""
        index, its = min(diverged.items(), key=lambda pair: (pair[1].steps, pair[0]))
        values = zip(self.trainer.terms, its.summed_losses[1:], strict=True)
        terms = " and ".join(f"`{term}`" for term, value in values if not np.isfinite(value))
        count = f" ({len(diverged)} clients diverged)" * (len(diverged) > 1)
        return f", first on client {index} at its step {its.steps}{terms and ', in '}{terms}{count}"

    def estimate_seconds(self, sizes: Sequence[float], workers: int, task: int = 0) -> float:
        """Estimates one task's training time by timing a few steps. See `EstimatesSeconds`."""
        work = self.trainer.work
        per_step = _step_seconds(self.trainer, min(work.batch_size, int(max(sizes))))
        total_steps = self.rounds * sum(work.steps(int(size)) for size in sizes)
        return per_step * total_steps / min(workers, len(sizes))


@functools.lru_cache(1)
def _step_seconds(trainer: Trainer, batch_size: int, steps: int = 4) -> float:
    weights = trainer.factory.initial_weights(np.random.default_rng(0))
    inputs = np.zeros((steps, batch_size, *trainer.factory.shape), np.uint8)
    labels, seed = np.zeros(inputs.shape[:2], np.int32), np.zeros(2, np.int32)
    batches = ClientBatches(inputs, labels, seed, np.array([0, 1], np.float32), np.float32(1))
    for _ in range(2):  # The first call compiles.
        started = time.perf_counter()
        trainer.update(weights, trainer.fresh_optimizer(), batches)
    return (time.perf_counter() - started) / steps
