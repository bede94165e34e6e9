"""FedAvg of an autoencoder, and a density over its codes from which the server can sample."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.federated.client.trainer import Trainer
from fedgenbench.models import latent_density, sampling
from fedgenbench.models.base import apply_in_batches
from fedgenbench.models.setting import Setting

_CODES = "codes"
_EM_STEPS = 12
_FIRST_SPREAD = 0.05
_MOST_CODES = 2000  # Of a client.


class FedAvgWithDensity(FedAvg):
    """Each class gets a Gaussian mixture over its learnt latents, and a histogram of its positions.

    Both are fitted from sums over the clients, the mixture by EM. The model's codes must end in
    the row and column of a pixel.

    It can sample after the shares of training in `fitted_at`. Only the last mixtures have all the
    `components`; earlier ones get their share, to save traffic.
    """

    never_private = "fits a density to its clients' codes without noise"
    settings = {
        "sampling.components": Setting(
            160, "Of each class's mixture over codes.", minimum=1, maximum=1000, smoke=2
        ),
    }

    def __init__(
        self,
        trainer: Trainer,
        spec: Any,
        components: int,
        fitted_at: Sequence[float],
        **options: Any,
    ) -> None:
        super().__init__(trainer, **options | {"sampling_rule": "mixture"})
        self.fused = False
        self.spec = spec
        self._components = components
        self._fitted_after = {math.ceil(round(share * self.rounds, 9)) for share in fitted_at}

    def round(self, state: Tree, federation: Federation) -> Tree:
        state = super().round(state, federation)
        if federation.round not in self._fitted_after:
            return state
        with federation.phase("density"):
            return state | {"density": self._fit(super().publish(state), federation)}

    def _fit(self, weights: Weights, federation: Federation) -> Tree:
        classes, side = self.spec.classes, self.spec.shape[0]
        components = math.ceil(self._components * federation.round / self.rounds)

        def encode(client: Client, received: Weights) -> np.ndarray:
            examples = client.examples[client.rng.permutation(len(client.examples))[:_MOST_CODES]]
            model = self.trainer.factory.with_weights(received).model
            learnt, places = np.split(apply_in_batches(model.encode, examples, client.rng), [-2], 1)
            client.state[_CODES] = [learnt[examples.labels == label] for label in range(classes)]
            counts = np.zeros((classes, side, side), np.uint16)
            np.add.at(counts, (examples.labels, *places.astype(int).T), 1)
            return counts

        def mixture_of(label: int) -> list[np.ndarray]:
            def moments(client: Client, mixture: latent_density.Mixture | None) -> Tree:
                return latent_density.moments(client.state[_CODES][label], mixture)

            summed = functools.partial(federation.sum, moments)
            fit = latent_density.fit(summed, components, _EM_STEPS, federation.rng, _FIRST_SPREAD)
            return list(fit)

        positions = federation.sum(encode, weights)
        mixtures = list(map(mixture_of, range(classes)))
        federation.run(lambda client, _: client.state.pop(_CODES))
        return {"positions": positions.astype(np.int32), "mixtures": mixtures}

    def publish(self, state: Tree) -> Tree:
        return {"weights": super().publish(state), **state.get("density", {})}

    def weights(self, published: Tree, client: Client) -> Weights:
        return published["weights"]

    def sample(self, published: Tree, client: Client, labels: np.ndarray) -> np.ndarray:
        mixtures = [latent_density.Mixture(*parts) for parts in published["mixtures"]]
        codes = np.zeros((len(labels), mixtures[0].means.shape[1] + 2))
        for label in np.unique(labels):
            count, counts = np.count_nonzero(labels == label), published["positions"][label]
            pixels = client.rng.choice(counts.size, count, p=counts.ravel() / counts.sum())
            learnt = latent_density.draw(mixtures[label], count, client.rng)
            places = np.unravel_index(pixels, counts.shape)
            codes[labels == label] = np.column_stack([learnt, *places])
        return sampling.decode(self.model(published, client), codes, labels)
