"""Two-level averaging: users to their cluster, and clusters to the server."""

from collections.abc import Sequence

import numpy as np

from fedgenbench.federated.aggregators.aggregator import served_weights, with_moving_average
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.clustered.per_cluster import PerCluster, cohorts
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.federated.runtime import exchanges
from fedgenbench.federated.runtime.handles import AtClients, open_at
from fedgenbench.models.setting import Setting

CLUSTER_LINK = "cluster_server"
"""The phase of traffic between the clusters and the server."""


class Clustered(PerCluster):
    """Known clusters train apart, and the server keeps the size-weighted mean of their models.

    All models start equal, so that mean is also the first weights plus the mean of all changes.

    After every `sync_every` rounds, the clusters begin the next from that mean. So a run always
    ends with their own models.
    """

    settings = {
        "training.form": Setting(
            "local_epoch",
            "Users send trained weights, or the gradient of each batch, as a round of its own.",
            choices=("local_epoch", "one_batch"),
        ),
        "training.sync_every": Setting(
            0, "The server's model replaces the clusters' every τ rounds.", minimum=0
        ),
    }

    def __init__(
        self, inner: FedAvg, assignment: Sequence[int], *, sync_every: int, sampling_rule: str
    ) -> None:
        super().__init__(inner, assignment, sampling_rule=sampling_rule)
        self._sync_every = sync_every

    def initial_state(self, federation: Federation) -> Tree:
        state = super().initial_state(federation)
        with federation.phase("clustering"):
            sizes = [
                # Under privacy, a cluster's size is secret, and its number of users is not.
                np.float32(len(cohort))
                if self._inner.stages.private
                else cohort.sum(lambda client, _: np.float32(len(client.examples)))
                for _, cohort in cohorts(state["assignment"], federation)
            ]
        return state | {"sizes": sizes, "server": state["inner"][0]["weights"]}

    def train(self, state: Tree, federation: Federation) -> tuple[Tree, list[AtClients]]:
        # TFF has no placement for clusters, so they act as the clients of further computations.
        done, aggregator = federation.round - 1, self._inner.aggregator
        server, restored = aggregator.shared(state["server"]), aggregator.with_shared
        if self._sync_every and done and done % self._sync_every == 0:
            with federation.phase(CLUSTER_LINK):
                sent = exchanges.broadcast(server, AtClients.of(state["inner"]))
            synced = [
                inner | {"weights": restored(open_at(sent, index), state["server"])}
                for index, inner in enumerate(state["inner"])
            ]
            state = state | {"inner": synced}
        state, metrics = super().train(state, federation)
        with federation.phase(CLUSTER_LINK):
            models = AtClients.of([aggregator.shared(inner["weights"]) for inner in state["inner"]])
            mean = exchanges.weighted_mean(models, AtClients.of(state["sizes"]), server)
        state = state | {"server": restored(mean, state["server"])}
        return with_moving_average(state, self._inner.ema_decay, "server"), metrics

    def server_weights(self, state: Tree) -> Weights | None:
        return served_weights(state, "server")
