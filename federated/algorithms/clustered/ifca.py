"""IFCA (Ghosh, Chung, Yin and Ramchandran, 2020): users choose among k models by their loss."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.clustered.per_cluster import PerCluster, cohorts
from fedgenbench.federated.algorithms.local import Local
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.federated.client.trainer import ClientBatches, type_of
from fedgenbench.federated.runtime.handles import AtClients

_SEEDING_ROUNDS = 3


class Ifca(PerCluster):
    """Each user trains the best of k models for its data, and each model averages its users.

    Without care, the first model to be trained wins every user, since reconstruction transfers
    between classes. So all users first share one model. Then each of the k models is fine-tuned on
    the user that the others fit worst, and so is any model that later loses all its users.
    "Worst" compares a user's loss with its loss under the shared model, because raw losses mostly
    tell how hard a class is.

    Args:
      inner: Gives the trainer and the initial weights.
      clusters: The number of models, k.
      warm_up: The rounds in which one model is shared.
      sampling_rule: See `PerCluster`.
    """

    def __init__(self, inner: FedAvg, clusters: int, *, warm_up: int, sampling_rule: str) -> None:
        super().__init__(inner, (), sampling_rule=sampling_rule)
        self._clusters = clusters
        self._warm_up = warm_up
        self._local = Local(self.trainer)

    def assign(self, federation: Federation) -> np.ndarray:
        return np.zeros(len(federation), np.int32)

    def found_clusters(self, state: Tree) -> np.ndarray:
        return state["assignment"]

    def train(self, state: Tree, federation: Federation) -> tuple[Tree, list[AtClients]]:
        models = [inner["weights"] for inner in state["inner"]]
        metrics: list[AtClients] = []
        if federation.round == self._warm_up + 1:
            baseline = self._choose(models, federation)[1]
            state = state | {"baseline": baseline}
            models = self._seed(models[0], baseline, federation, metrics)

        assignment, losses = self._choose(models, federation)
        metrics.append(self._local.train(federation))
        for cluster, cohort in cohorts(assignment, federation):
            *total, size = cohort.sum(_upload)
            models[cluster] = [array / size for array in total]

        sizes = np.bincount(assignment, minlength=len(models))
        federation.log(cluster_sizes=sizes)
        if federation.round < self.rounds and not sizes.all():
            worst_first = np.argsort(
                (state["baseline"] - losses) / abs(state["baseline"]), kind="stable"
            )
            for empty, user in zip(np.flatnonzero(sizes == 0), worst_first, strict=False):
                models[empty] = self._tune(models[assignment[user]], user, federation, metrics)
        inner = [{"weights": weights} for weights in models]
        return state | {"assignment": assignment, "inner": inner}, metrics

    def _seed(
        self,
        shared: Weights,
        baseline: np.ndarray,
        federation: Federation,
        metrics: list[AtClients],
    ) -> list[Weights]:
        """Makes the k models by fine-tuning the shared one, each on the worst-fitted user left."""
        models, best = [], np.full(len(federation), np.inf)
        user = int(federation.rng.integers(len(federation)))
        while True:
            models.append(self._tune(shared, user, federation, metrics))
            if len(models) == self._clusters:
                return models
            best = np.minimum(best, self._choose(models[-1:], federation)[1])
            best[user] = -np.inf
            user = int(np.argmax((best - baseline) / abs(baseline)))

    def _tune(
        self, weights: Weights, user: int, federation: Federation, metrics: list[AtClients]
    ) -> Weights:
        alone = federation.cohort([user])
        alone.run(lambda client, received: client.state.update(weights=received), weights)
        metrics += [self._local.train(alone) for _ in range(_SEEDING_ROUNDS)]
        return alone.collect(lambda client, _: client.state.pop("weights"))[0]

    def _choose(self, models: list[Weights], federation: Federation) -> tuple[np.ndarray, ...]:
        """Sends all models. Each user keeps the best, and replies with its index and loss."""
        loss_of = self._loss

        def choose(client: Client, received: list[Weights]) -> Tree:
            batches = self.trainer.batches(client)
            losses = [loss_of(weights, batches) for weights in received]
            best = int(np.argmin(losses))
            client.state["weights"] = received[best]
            return np.int32(best), losses[best]

        return tuple(map(np.array, zip(*federation.collect(choose, models), strict=True)))

    @functools.cached_property
    def _loss(self) -> tff.Computation:
        """The loss on a round's first batch. The whole epoch would cost more than training."""

        @tff.tensorflow.computation(type_of(self.trainer.factory.zeros), self.trainer.batches_type)
        def loss(weights: Any, batches: ClientBatches) -> Any:
            metrics = self.trainer.gradients(weights, batches)[1]
            return metrics.summed_loss / tf.cast(metrics.examples, tf.float32)

        return loss


def _upload(client: Client, message: None) -> Tree:
    size = np.float32(len(client.examples))
    return [*(size * array for array in client.state.pop("weights")), size]
