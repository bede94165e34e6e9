"""Training without communication."""

from typing import Any

import tensorflow_federated as tff

from federated.algorithms.base import SCRATCH, Strategy, keep, kept, log_reports, training_leaf
from federated.federation import Federation
from federated.network import Weights
from federated.protocol import Client, Tree


class Local(Strategy):
    """Each client trains a model of its own. The first weights follow from the public seed."""

    _computation: tff.Computation | None = None

    def initial_state(self, federation: Federation) -> Tree:
        weights = self.trainer.network.initial_weights(federation.rng)
        federation.run(lambda client, _: client.state.update(weights=weights))
        return {}

    def round(self, state: Tree, federation: Federation) -> Tree:
        if self._computation is None:
            self._computation = self._build()
        clients = federation._clients()
        weights, optimizers, reports = self._computation(
            clients.map(lambda client: client.state["weights"]),
            kept(clients, SCRATCH, lambda: self.trainer.fresh_optimizer()),
            clients.map(self.trainer.lesson),
        )
        keep(clients, "weights", weights)
        keep(clients, SCRATCH, optimizers)
        log_reports(federation, [reports])
        return state

    def weights(self, published: Tree, client: Client) -> Weights:
        return client.state["weights"]

    def _build(self) -> tff.Computation:
        train = training_leaf(self.trainer)
        types = [tff.FederatedType(t, tff.CLIENTS) for t in train.type_signature.parameter]

        @tff.federated_computation(*types)
        def local_round(weights: Any, optimizers: Any, lessons: Any) -> Any:
            result = tff.federated_map(train, (weights, optimizers, lessons))
            return result[0], result[1], result[2]

        return local_round
