"""FedProx (Li et al., 2020)."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.client.trainer import Gradients, Trainer


class FedProx(FedAvg):
    """FedAvg with a proximal term: a client at y follows g + λ(y − x), for server weights x."""

    def __init__(self, trainer: Trainer, *, strength: float, **options: Any) -> None:
        super().__init__(trainer, **options)
        self._strength = strength

    def transform_gradients(
        self, gradients: Gradients, weights: Sequence[tf.Variable], message: Tree, variates: Tree
    ) -> Gradients:
        start = message["weights"]
        return {i: g + self._strength * (weights[i] - start[i]) for i, g in gradients.items()}
