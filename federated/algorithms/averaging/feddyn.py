"""FedDyn (Acar et al., 2021)."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.client.model_factory import Role, Weights
from fedgenbench.federated.client.trainer import QuadraticPenalty, Trainer, Update
from fedgenbench.models.setting import Setting

_CLIP_NORM = 10.0


class FedDyn(FedAvg):
    """FedAvg with a dynamic regulariser, h at the server and hᵢ at client i.

    A step follows g − hᵢ + α(y − x), clipped to norm 10 unless another is set. Then hᵢ loses
    α(y − x), h loses the sum of these over N, and the server's weights x become the clients' mean
    minus h/α.
    """

    settings = {"penalty.alpha": Setting(0.01, "FedDyn's α.", above=0)}
    has_variates = True

    def __init__(self, trainer: Trainer, *, alpha: float, **options: Any) -> None:
        clip_norm = trainer.optimizer.clip_norm or _CLIP_NORM
        optimizer = dataclasses.replace(trainer.optimizer, clip_norm=clip_norm)
        super().__init__(dataclasses.replace(trainer, optimizer=optimizer), **options)
        self._alpha = alpha

    def initial_variates(self, weights: Weights) -> Weights:
        return [np.zeros(array.shape, np.float32) for array in weights]

    def penalty(self, message: Tree, variates: Tree) -> QuadraticPenalty:
        strength = [np.float32(self._alpha)] * len(variates)
        return QuadraticPenalty(strength, message["weights"], [-h for h in variates])

    def client_output(self, update: Update, message: Tree, variates: Tree) -> tuple[Tree, Tree]:
        variates = self._updated(variates, update.weights, message["weights"], 1.0)
        return {"weights": update.weights}, variates

    def server_update(self, state: Tree, mean: Tree, fraction: tf.Tensor) -> Tree:
        variates = self._updated(state["memory"], mean["weights"], state["weights"], fraction)
        ends = zip(self.aggregator.roles, mean["weights"], variates, strict=True)
        weights = [y - h / self._alpha if role is Role.TRAINABLE else y for role, y, h in ends]
        return {"weights": weights, "memory": variates}

    def _updated(self, variates: Tree, end: Tree, start: Tree, fraction: Any) -> Tree:
        moves = zip(self.aggregator.roles, variates, end, start, strict=True)
        scale = self._alpha * fraction
        return [h - scale * (y - x) if role is Role.TRAINABLE else h for role, h, y, x in moves]
