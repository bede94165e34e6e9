"""SCAFFOLD (Karimireddy et al., 2020), and FedPVR (Li et al., 2023), which applies it in part."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.client.model_factory import Role, Weights
from fedgenbench.federated.client.trainer import QuadraticPenalty, Trainer, Update
from fedgenbench.models.setting import Setting


class Scaffold(FedAvg):
    """FedAvg with control variates, c at the server and cᵢ at client i.

    A step follows g − cᵢ + c. The client's new cᵢ is the mean of its gradients g in the round, and
    the server adds the sum of the changes over N to c. Under plain SGD that is the paper's
    cᵢ − c + (x − y)/(Tη); unlike that formula, it also holds for Adam.

    Only the last `corrected` weight arrays have variates: all if None, which is SCAFFOLD; some,
    which is FedPVR; or 0, which is FedAvg.
    """

    never_private = "needs the exact mean of its clients' gradients, which noise destroys"
    has_variates = True

    def __init__(self, trainer: Trainer, *, corrected: int | None = None, **options: Any) -> None:
        super().__init__(dataclasses.replace(trainer, track_gradients=True), **options)
        self.aggregator = dataclasses.replace(self.aggregator, extras=1)
        count = len(trainer.factory.zeros)
        self._first = 0 if corrected is None else max(0, count - corrected)

    def initial_variates(self, weights: Weights) -> Weights:
        return [np.zeros(array.shape, np.float32) for array in weights[self._first :]]

    def broadcast(self, state: Tree) -> Tree:
        return {"weights": state["weights"], "extras": [state["memory"]]}

    def penalty(self, message: Tree, variates: Tree) -> QuadraticPenalty:
        drift = [c - c_i for c, c_i in zip(message["extras"][0], variates, strict=True)]
        return QuadraticPenalty(offset=[np.float32(0)] * self._first + drift)

    def client_output(self, update: Update, message: Tree, variates: Tree) -> tuple[Tree, Tree]:
        # Local variables are meant to drift, so their variates stay 0.
        parts = zip(self.aggregator.roles, update.gradients, strict=True)
        new = [g if role is Role.TRAINABLE else 0 * g for role, g in parts][self._first :]
        changes = [after - before for after, before in zip(new, variates, strict=True)]
        return {"weights": update.weights, "extras": [changes]}, new

    def server_update(self, state: Tree, mean: Tree, fraction: tf.Tensor) -> Tree:
        pairs = zip(state["memory"], mean["extras"][0], strict=True)
        return {"weights": mean["weights"], "memory": [c + fraction * delta for c, delta in pairs]}


class FedPvr(Scaffold):
    """SCAFFOLD on the last layers alone, each of which has a kernel and a bias."""

    settings = {"penalty.layers": Setting(1, "How many of the last layers it corrects.", minimum=0)}

    def __init__(self, trainer: Trainer, *, layers: int, **options: Any) -> None:
        super().__init__(trainer, corrected=2 * layers, **options)
