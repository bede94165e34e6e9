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
      trainer: The network and the clients' local work.
      corrected: How many of the last weight arrays have variates: all if None, which is
        SCAFFOLD; some, which is FedPVR; or 0, which is FedAvg.
      **options: See `FedAvg`.
    """

    def __init__(self, trainer: Trainer, *, corrected: int | None = None, **options: Any) -> None:
        super().__init__(trainer, **options)
        self._corrected = corrected

    def blank_memory(self, weights: Weights) -> Weights:
        first = 0 if self._corrected is None else max(0, len(weights) - self._corrected)
        return [np.zeros_like(array) for array in weights[first:]]

    def message(self, state: Tree) -> Tree:
        return {"weights": state["weights"], "variates": state["memory"]}

    def correct(
        self, gradients: Gradients, weights: Sequence[tf.Variable], message: Tree, memory: Tree
    ) -> Gradients:
        first = len(weights) - len(memory)
        drift = [c - own for c, own in zip(message["variates"], memory, strict=True)]
        return {i: g + drift[i - first] if i >= first else g for i, g in gradients.items()}

    def reply(
        self, trained: Tree, span: tf.Tensor, message: Tree, memory: Tree
    ) -> tuple[Tree, Tree]:
        first = len(trained) - len(memory)
        changes = [
            (x - y) / span - c
            for x, y, c in zip(
                message["weights"][first:], trained[first:], message["variates"], strict=True
            )
        ]
        memory = [own + change for own, change in zip(memory, changes, strict=True)]
        return {"weights": trained, "changes": changes}, memory

    def digest(self, state: Tree, mean: Tree, share: tf.Tensor) -> Tree:
        pairs = zip(state["memory"], mean["changes"], strict=True)
        return {"weights": mean["weights"], "memory": [c + share * change for c, change in pairs]}
