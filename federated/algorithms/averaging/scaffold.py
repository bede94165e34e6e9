"""SCAFFOLD (Karimireddy et al., 2020), and FedPVR (Li et al., 2023), which applies it in part."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.federated.client.trainer import Gradients, Trainer


class Scaffold(FedAvg):
    """FedAvg with control variates, c at the server and cᵢ at client i, for plain SGD.

    A step follows g − cᵢ + c. After T steps of rate η from x to y, the client adds
    (x − y)/(Tη) − c to cᵢ, and the server adds the sum of these changes over N to c.

    Args:
      trainer: The model and the clients' local work.
      corrected: How many of the last weight arrays have variates: all if None, which is
        SCAFFOLD; some, which is FedPVR; or 0, which is FedAvg.
      **options: See `FedAvg`.
    """

    def __init__(self, trainer: Trainer, *, corrected: int | None = None, **options: Any) -> None:
        super().__init__(trainer, **options)
        self._corrected = corrected

    def initial_variates(self, weights: Weights) -> Weights:
        first = 0 if self._corrected is None else max(0, len(weights) - self._corrected)
        return [np.zeros_like(array) for array in weights[first:]]

    def broadcast(self, state: Tree) -> Tree:
        return {"weights": state["weights"], "variates": state["memory"]}

    def transform_gradients(
        self, gradients: Gradients, weights: Sequence[tf.Variable], message: Tree, variates: Tree
    ) -> Gradients:
        first = len(weights) - len(variates)
        drift = [c - c_i for c, c_i in zip(message["variates"], variates, strict=True)]
        return {i: g + drift[i - first] if i >= first else g for i, g in gradients.items()}

    def client_output(
        self, trained: Tree, lr_times_steps: tf.Tensor, message: Tree, variates: Tree
    ) -> tuple[Tree, Tree]:
        first = len(trained) - len(variates)
        changes = [
            (x - y) / lr_times_steps - c
            for x, y, c in zip(
                message["weights"][first:], trained[first:], message["variates"], strict=True
            )
        ]
        variates = [c_i + change for c_i, change in zip(variates, changes, strict=True)]
        return {"weights": trained, "changes": changes}, variates

    def server_update(self, state: Tree, mean: Tree, fraction: tf.Tensor) -> Tree:
        pairs = zip(state["memory"], mean["changes"], strict=True)
        return {"weights": mean["weights"], "memory": [c + fraction * delta for c, delta in pairs]}
