"""One model for each cluster of clients, and a density over its latent codes to sample from."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.base import Strategy
from fedgenbench.federated.api.client import SCRATCH, Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.federated.runtime.handles import AtClients
from fedgenbench.models import latent_density, sampling
from fedgenbench.models.base import apply_in_batches
from fedgenbench.models.setting import Setting

USER_LINK = "user_cluster"
"""The phase of training traffic between users and whoever averages their models."""


MODELS = {"training.models": Setting(0, "Clusters to look for; 0 for the true number.", minimum=0)}


class PerCluster(Strategy):
    """Each cluster trains apart from the others. With one cluster, this is plain FedAvg.

    The state holds each client's cluster from 0 (`assignment`), the `inner` state of each cluster,
    and after the last round their `densities`. Those are fitted to a cluster's codes by sums,
    unless the `sampling_rule` is the model's own sampler.
    """

    def __init__(self, inner: FedAvg, assignment: Sequence[int], *, sampling_rule: str) -> None:
        super().__init__(inner.trainer, sampling_rule=sampling_rule)
        self._inner = inner
        self._assignment = np.array(assignment, np.int32)

    def initial_state(self, federation: Federation) -> Tree:
        first, assignment = self._inner.initial_state(federation), self.assign(federation)
        inner = [first] * (assignment.max() + 1)
        return {"assignment": assignment, "inner": inner, "densities": {}}

    def assign(self, federation: Federation) -> np.ndarray:
        return self._assignment

    def round(self, state: Tree, federation: Federation) -> Tree:
        with federation.phase(USER_LINK):
            state, metrics = self.train(state, federation)
        self.log_metrics(federation, metrics)
        if federation.round == self.rounds and self.sampling_rule != "model":
            with federation.phase("density"):
                densities = {
                    cluster: self._fit_density(self._inner.publish(state["inner"][cluster]), cohort)
                    for cluster, cohort in cohorts(state["assignment"], federation)
                }
            state = state | {"densities": densities}
        return state

    def train(self, state: Tree, federation: Federation) -> tuple[Tree, list[AtClients]]:
        """Trains every cluster for one round. Returns the new state and the clients' metrics."""
        inner, metrics = list(state["inner"]), []
        for cluster, cohort in cohorts(state["assignment"], federation):
            inner[cluster], cluster_metrics = self._inner.train(inner[cluster], cohort)
            metrics.append(cluster_metrics)
        return state | {"inner": inner}, metrics

    def _fit_density(self, weights: Weights, cohort: Federation) -> Tree:
        aggregator = self._inner.aggregator

        def encode(client: Client, received: Weights) -> None:
            served = aggregator.served(aggregator.with_shared(received, weights), client)
            model = self.trainer.factory.with_weights(served).model
            client.state[SCRATCH] = apply_in_batches(model.encode, client.examples, client.rng)

        def moments(client: Client, mixture: latent_density.Mixture | None) -> Tree:
            return latent_density.moments(client.state[SCRATCH], mixture)

        cohort.run(encode, aggregator.shared(weights))
        summed = functools.partial(cohort.sum, moments)
        return list(sampling.fit_density(self.sampling_rule, summed, cohort.rng))

    def publish(self, state: Tree) -> Tree:
        return state | {"inner": [{"weights": self._inner.publish(s)} for s in state["inner"]]}

    def weights(self, published: Tree, client: Client) -> Weights:
        cluster = published["assignment"][client.index]
        return self._inner.weights(published["inner"][cluster]["weights"], client)

    def sample(self, published: Tree, client: Client, labels: np.ndarray) -> np.ndarray:
        if self.sampling_rule == "model":
            return super().sample(published, client, labels)
        cluster = int(published["assignment"][client.index])
        density = latent_density.Mixture(*published["densities"][cluster])
        codes = latent_density.draw(density, len(labels), client.rng)
        return sampling.decode(self.model(published, client), codes, labels)

    def server_model(self, state: Tree) -> object:
        weights, factory = self.server_weights(state), self.trainer.factory
        if weights is None or factory.prototype.learns_locally:
            return None
        return factory.with_weights(weights).model

    def server_weights(self, state: Tree) -> Weights | None:
        return self._inner.publish(state["inner"][0]) if len(state["inner"]) == 1 else None


def cohorts(assignment: np.ndarray, federation: Federation) -> Iterator[tuple[int, Federation]]:
    """Each cluster that has members, and those members."""
    for cluster in np.unique(assignment).tolist():
        yield cluster, federation.cohort(np.flatnonzero(assignment == cluster).tolist())
