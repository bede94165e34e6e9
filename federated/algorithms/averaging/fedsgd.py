"""Federated SGD: clients send gradients, and the optimiser lives with the server."""

from typing import Any

import tensorflow as tf

from fedgenbench.federated.aggregators.aggregator import scratch_of
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.federated.client.trainer import ClientBatches, OptimizerState
from fedgenbench.federated.runtime.handles import AtClients


class FedSgd(FedAvg):
    """Each round is one step on the mean of the clients' gradients, each from one batch.

    That is centralised training on the union of those batches.
    """

    def first_state(self, weights: Weights) -> Tree:
        return {"weights": weights, "optimizer": self.trainer.fresh_optimizer()}

    def first_scratch(self, weights: Weights) -> Tree:
        return ()

    def _aggregated(self, state: Tree, federation: Federation) -> tuple[Tree, AtClients]:
        """For a model in PyTorch, or with weights that do not travel."""
        trainer, aggregator = self.trainer, self.aggregator
        if trainer.factory.prototype.learns_locally:
            raise InterfaceError("local_variables", "needs training.form=local_epoch.")

        def gradients(client: Client, received: Weights) -> Tree:
            weights = aggregator.with_shared(received, state["weights"])
            batches = trainer.batches(client)
            slopes, scratch_of(client)["metrics"] = trainer.first_gradients(weights, batches)
            return batches.size * aggregator.flat(slopes), batches.size

        total, size = federation.sum(gradients, aggregator.shared(state["weights"]))
        start = state["weights"], OptimizerState(*state["optimizer"])
        weights, optimizer = trainer.descend(*start, aggregator.shaped(total / size))
        return {"weights": weights, "optimizer": optimizer}, self.take_metrics(federation)

    def client_update(
        self, message: Tree, scratch: Tree, batches: ClientBatches
    ) -> tuple[Tree, Tree, Any]:
        gradients, metrics = self._keras.trace_gradients(message["weights"], batches)
        return gradients, scratch, metrics

    def server_update(self, state: Tree, mean: Tree, fraction: tf.Tensor) -> Tree:
        weights, optimizer = self._keras.trace_descent(state["weights"], state["optimizer"], mean)
        return {"weights": weights, "optimizer": optimizer}
