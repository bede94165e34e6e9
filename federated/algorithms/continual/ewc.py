"""Elastic weight consolidation (Kirkpatrick et al., 2017)."""

import numpy as np

from fedgenbench.federated.algorithms.local import Local
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.federated.client.trainer import QuadraticPenalty, Trainer
from fedgenbench.models.base import batches
from fedgenbench.models.setting import Setting


def fisher(trainer: Trainer, weights: Weights, client: Client) -> Weights:
    """The diagonal Fisher information at these weights, with 0 for frozen ones."""
    instance = trainer.factory.with_weights(weights)
    model, variables = instance.model, instance.variables
    parts = [model.squared_gradients(b) for b in batches(client.examples, client.rng, 1000)]
    totals = (np.sum(sums, axis=0) for sums in zip(*parts, strict=True))
    means = (total / len(client.examples) for total in totals)
    return [next(means) if v.trainable else np.zeros(v.shape, np.float32) for v in variables]


class Ewc(Local):
    """Local training on tasks in turn, under the penalty (λ/2) Σⱼ Fⱼ (w − wⱼ)² of finished ones.

    A client keeps only λ ΣFⱼ and λ ΣFⱼwⱼ, which give its gradient.
    """

    settings = {"penalty.strength": Setting(0.3, "The penalty's λ.", minimum=0)}

    def __init__(self, trainer: Trainer, *, strength: float) -> None:
        super().__init__(trainer)
        self._strength = strength

    def round(self, state: Tree, federation: Federation) -> Tree:
        state = super().round(state, federation)
        if federation.round % self.rounds == 0:
            federation.run(self._consolidate)
        return state

    def penalty(self, client: Client) -> QuadraticPenalty:
        curvature, centres = self._sums(client)
        return QuadraticPenalty(strength=curvature, offset=[-array for array in centres])

    def _sums(self, client: Client) -> Tree:
        return client.state.get("pull") or (self.trainer.factory.zeros,) * 2

    def _consolidate(self, client: Client, message: None) -> None:
        diagonal = fisher(self.trainer, client.state["weights"], client)
        new = [self._strength * array for array in diagonal]
        curvature, centres = self._sums(client)
        client.state["pull"] = (
            [old + f for old, f in zip(curvature, new, strict=True)],
            [old + f * w for old, f, w in zip(centres, new, client.state["weights"], strict=True)],
        )
