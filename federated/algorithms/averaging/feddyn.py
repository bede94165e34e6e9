"""FedDyn (Acar et al., 2021)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.federated.client.trainer import Gradients, Trainer

_CLIP_NORM = 10.0


class FedDyn(FedAvg):
    """FedAvg with a dynamic regulariser, h at the server and hᵢ at client i.

    A step follows g − hᵢ + α(y − x), clipped to norm 10. Then hᵢ loses α(y − x), h loses the sum
    of these over N, and the server's weights x become the clients' mean minus h/α.
    """

    def __init__(self, trainer: Trainer, *, alpha: float, **options: Any) -> None:
        super().__init__(trainer, **options)
        self._alpha = alpha

    def initial_variates(self, weights: Weights) -> Weights:
        return [np.zeros_like(array) for array in weights]

    def transform_gradients(
        self, gradients: Gradients, weights: Sequence[tf.Variable], message: Tree, variates: Tree
    ) -> Gradients:
        start = message["weights"]
        whole = [
            g - variates[i] + self._alpha * (weights[i] - start[i]) for i, g in gradients.items()
        ]
        return dict(zip(gradients, tf.clip_by_global_norm(whole, _CLIP_NORM)[0], strict=True))

    def client_output(
        self, trained: Tree, lr_times_steps: tf.Tensor, message: Tree, variates: Tree
    ) -> tuple[Tree, Tree]:
        return {"weights": trained}, self._updated(variates, trained, message["weights"], 1.0)

    def server_update(self, state: Tree, mean: Tree, fraction: tf.Tensor) -> Tree:
        variates = self._updated(state["memory"], mean["weights"], state["weights"], fraction)
        weights = [y - h / self._alpha for y, h in zip(mean["weights"], variates, strict=True)]
        return {"weights": weights, "memory": variates}

    def _updated(self, variates: Tree, end: Tree, start: Tree, fraction: Any) -> Tree:
        moves = zip(variates, end, start, strict=True)
        return [h - self._alpha * fraction * (y - x) for h, y, x in moves]
