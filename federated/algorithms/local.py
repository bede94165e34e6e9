"""Training without communication."""

import functools

import tensorflow_federated as tff

from fedgenbench.federated.algorithms import base
from fedgenbench.federated.api.client import SCRATCH, Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.federated.runtime.handles import AtClients


class Local(base.Strategy):
    """Each client trains a model of its own. The first weights follow from the public seed."""

    PENALISED = False

    def initial_state(self, federation: Federation) -> Tree:
        weights = self.trainer.factory.initial_weights(federation.rng)
        federation.run(lambda client, _: client.state.update(weights=weights))
        return {}

    def round(self, state: Tree, federation: Federation) -> Tree:
        base.log_metrics(federation, [self.train(federation)])
        return state

    def train(self, federation: Federation) -> AtClients:
        """Has each member train the `weights` in its state, and returns their metrics."""
        clients = federation.clients()
        weights, optimizers, metrics = self._computation(
            clients.map(lambda client: client.state.pop("weights")),
            base.take(clients, SCRATCH, lambda: self.trainer.fresh_optimizer()),
            clients.map(self.trainer.batches),
            clients.map(self.quadratic_penalty),
        )
        federation.keep("weights", weights)
        federation.keep(SCRATCH, optimizers)
        return metrics

    def quadratic_penalty(self, client: Client) -> Tree:
        """The penalty that `training_leaf` takes. Subclasses with one also set `PENALISED`."""
        return ()

    def weights(self, published: Tree, client: Client) -> Weights:
        return client.state["weights"]

    @functools.cached_property
    def _computation(self) -> tff.Computation:
        return base.at_every_client(base.training_leaf(self.trainer, self.PENALISED))
