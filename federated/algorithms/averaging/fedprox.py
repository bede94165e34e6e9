"""FedProx (Li et al., 2020)."""

from typing import Any

import numpy as np

from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.client.trainer import QuadraticPenalty, Trainer
from fedgenbench.models.setting import Setting


class FedProx(FedAvg):
    """FedAvg with a proximal term: a client at y follows g + λ(y − x), for server weights x."""

    settings = {"penalty.strength": Setting(0.01, "FedProx's μ.", minimum=0)}

    def __init__(self, trainer: Trainer, *, strength: float, **options: Any) -> None:
        super().__init__(trainer, **options)
        self._strength = strength

    def penalty(self, message: Tree, variates: Tree) -> QuadraticPenalty:
        start = message["weights"]
        return QuadraticPenalty([np.float32(self._strength)] * len(start), start)
