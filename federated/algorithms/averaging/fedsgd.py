"""Federated SGD: clients send gradients, and the optimiser lives with the server."""

from typing import Any

import tensorflow as tf

from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.federated.client.trainer import ClientBatches


class FedSgd(FedAvg):
    """Each round is one step on the mean of the clients' gradients, each from one batch.

    That is centralised training on the union of those batches.
    """

    def first_state(self, weights: Weights) -> Tree:
        return {"weights": weights, "optimizer": self.trainer.fresh_optimizer()}

    def first_scratch(self, weights: Weights) -> Tree:
        return ()

    def client_update(
        self, message: Tree, scratch: Tree, batches: ClientBatches
    ) -> tuple[Tree, Tree, Any]:
        gradients, metrics = self._keras.trace_gradients(message["weights"], batches)
        return gradients, scratch, metrics

    def server_update(self, state: Tree, mean: Tree, fraction: tf.Tensor) -> Tree:
        weights, optimizer = self._keras.trace_descent(state["weights"], state["optimizer"], mean)
        return {"weights": weights, "optimizer": optimizer}
