"""DP-MERF (Harder et al., 2021): one noisy sum of features, to which the server fits a model."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fedgenbench.federated.algorithms.base import Strategy
from fedgenbench.federated.algorithms.images.private_moments import Measurement
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Role, Weights
from fedgenbench.federated.client.trainer import Trainer
from fedgenbench.models.chunking import chunks

_SCALE = 0.15  # So the classes' sizes take 2% of the budget.


class DpMerf(Strategy):
    """The clients send their sums before the first round. In the rounds, the server trains alone.

    The trainer's model is a `FeatureMatcher`, and its `work` is the server's.
    """

    privacy_units = "image", "client"
    can_release = True
    personalised = False

    def __init__(self, trainer: Trainer, classes: int, **options: Any) -> None:
        super().__init__(trainer, **options)
        self._classes = classes

    def initial_state(self, federation: Federation) -> Tree:
        factory = self.trainer.factory
        model, what = factory.prototype.model, "the classes' mean features"

        def features(client: Client, message: Tree) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for part in chunks(max(1, len(client.examples))):
                examples = client.examples[part]
                yield model.features_of(examples.images), examples.labels

        sizes, means = Measurement(federation, what, 1.0, _SCALE, self._classes).means(features)
        weights = list(factory.initial_weights(federation.rng))
        weights[factory.prototype.roles.index(Role.BUFFER)] = means.astype(np.float32)
        optimizer = [*self.trainer.fresh_optimizer()]
        return {"weights": weights, "optimizer": optimizer, "sizes": sizes.clip(1e-9)}

    def round(self, state: Tree, federation: Federation) -> Tree:
        start, steps = (state["weights"], state["optimizer"]), self.trainer.work.local_steps
        update = self.trainer.update_on_server(*start, steps, self._classes, federation)
        federation.log(loss=update.metrics.summed_losses[0] / update.metrics.examples)
        return state | {"weights": list(update.weights), "optimizer": [*update.optimizer]}

    def publish(self, state: Tree) -> Tree:
        return state["weights"], state["sizes"]

    def weights(self, published: Tree, client: Client) -> Weights:
        return published[0]

    def label_weights(self, published: Tree) -> np.ndarray:
        return published[1]

    def estimate_seconds(self, sizes: Any, workers: int, task: int = 0) -> float:
        return super().estimate_seconds([self.trainer.work.batch_size], workers, task)
