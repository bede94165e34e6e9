"""Local training and a single upload, as in FedCVAE-Ens (Heinbaugh et al., 2023)."""

from typing import Any

import numpy as np

from fedgenbench.federated.algorithms.local import Local
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Role, Weights
from fedgenbench.federated.client.trainer import Trainer
from fedgenbench.models import sampling


class Ensemble(Local):
    """Each client of one cohort trains alone. At the end it sends its model and its labels' counts.

    The server draws each label from the models of the clients that hold it, in proportion to how
    many they hold. A model's `local_variables` stay behind.
    """

    personalised = False
    trains_alone = False

    def __init__(
        self, trainer: Trainer, classes: int, participation: float, **options: Any
    ) -> None:
        super().__init__(trainer, **options)
        self._classes, self._participation = classes, participation
        roles = trainer.factory.prototype.roles
        self._sent = [position for position, role in enumerate(roles) if role.travels]
        self._frozen = [position for position, role in enumerate(roles) if role is Role.FROZEN]

    def initial_state(self, federation: Federation) -> Tree:
        cohort = federation.random_cohort(self._participation)
        first = self._start(cohort)
        frozen = {"frozen": [first[position] for position in self._frozen]} if self._frozen else {}
        return {"members": np.array(cohort.members), **frozen}

    def round(self, state: Tree, federation: Federation) -> Tree:
        cohort = federation.cohort(state["members"])
        super().round(state, cohort)
        if federation.round < self.rounds:
            return state

        def upload(client: Client, message: None) -> Tree:
            weights = Local.weights(self, {}, client)
            client.state.clear()
            counts = np.bincount(client.examples.labels, minlength=self._classes)
            return [weights[position] for position in self._sent], counts.astype(np.int32)

        models, counts = zip(*cohort.collect(upload), strict=True)
        return state | {"models": list(models), "counts": np.array(counts)}

    def weights(self, published: Tree, client: Client) -> Weights:
        """All that the server has received, and the frozen weights that those models share."""
        return [
            array
            for model in (*published["models"], published.get("frozen", ()))
            for array in model
        ]

    def model(self, published: Tree, client: Client) -> None:
        return None

    def sample(self, published: Tree, client: Client, labels: np.ndarray) -> np.ndarray:
        counts = published["counts"]
        # A class that nobody holds is left to all that have trained.
        counts = np.where(counts.any(axis=0), counts, counts.sum(axis=1, keepdims=True)) + 1e-9
        makers = client.rng.multinomial(1, (counts / counts.sum(axis=0)).T[labels]).argmax(axis=1)
        images = np.zeros((len(labels), *self.trainer.factory.shape), np.float32)
        for maker in np.unique(makers):
            model, its = self._model_of(published, maker), makers == maker
            drawn = sampling.sample(model, "model", None, labels[its], client.rng)
            images[its] = drawn.reshape(-1, *images.shape[1:])
        if self.trainer.factory.prototype.learns_locally and np.isnan(images).any():
            raise InterfaceError("sample", "needs `local_variables`, which never reach the server.")
        return images

    def _model_of(self, published: Tree, maker: int) -> Any:
        """What was not sent is NaN, so that a sampler which needs it cannot go unnoticed."""
        first = self.trainer.factory.prototype.initial_weights
        weights = [np.full_like(array, np.nan) if array.dtype == "f" else array for array in first]
        held = *published["models"][maker], *published.get("frozen", ())
        for position, array in zip(self._sent + self._frozen, held, strict=True):
            weights[position] = array
        return self.trainer.factory.with_weights(weights).model
