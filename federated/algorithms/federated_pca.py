"""Principal components of all clients' data, from one round of sums."""

import math
from typing import Any

import numpy as np

from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.models import latent_density
from fedgenbench.models.base import draw_seed
from fedgenbench.models.probabilistic_pca import ProbabilisticPca
from fedgenbench.models.setting import Setting


class FederatedPca(Protocol):
    """Clients send a count, Σx and the upper triangle of Σxxᵀ, which give the pooled PCA."""

    most_pixels = 4096
    settings = {"code_size": Setting(32, "The length of a code.", minimum=1)}
    personalised = False

    def __init__(self, spec: Any, *, code_size: int) -> None:
        super().__init__(spec)
        self._code_size = code_size

    def round(self, state: Tree, federation: Federation) -> Tree:
        def moments(client: Client, message: None) -> Tree:
            pixels = client.examples.images.reshape(-1, math.prod(self.spec.shape))
            return [part.astype(np.float32) for part in latent_density.moments(pixels, None)]

        total = latent_density.Moments(*(part.astype(float) for part in federation.sum(moments)))
        federation.log(examples=int(total.counts[0]))
        gaussian = latent_density.from_moments(total)
        mean = gaussian.means[0].reshape(self.spec.shape)
        return list(ProbabilisticPca.fit(mean, gaussian.covariances[0], self._code_size))

    def sample(self, published: Tree, client: Client, labels: np.ndarray) -> np.ndarray:
        return ProbabilisticPca(*published).sample(labels, draw_seed(client.rng))

    def model(self, published: Tree, client: Client) -> ProbabilisticPca:
        return ProbabilisticPca(*published)

    def server_model(self, state: Tree) -> ProbabilisticPca:
        return ProbabilisticPca(*state)
