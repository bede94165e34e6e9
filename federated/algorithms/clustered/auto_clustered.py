"""Two-level averaging over clusters that are found from the users' mean images."""

from typing import Any

import numpy as np
from sklearn import cluster

from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.clustered.per_cluster import MODELS
from fedgenbench.federated.algorithms.clustered.two_level import Clustered
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.federation import Federation


class AutoClustered(Clustered):
    """Each user sends its mean image, a byte a pixel, and k-means groups the users."""

    never_private = "sends mean images without noise"
    settings = Clustered.settings | MODELS

    def __init__(self, inner: FedAvg, clusters: int, **options: Any) -> None:
        super().__init__(inner, (), **options)
        self._clusters = clusters

    def assign(self, federation: Federation) -> np.ndarray:
        def mean_image(client: Client, message: None) -> np.ndarray:
            return np.rint(client.examples.pixels.mean(axis=0)).astype(np.uint8).ravel()

        with federation.phase("clustering"):
            means = np.array(federation.collect(mean_image), np.float64)
        seed = int(federation.rng.integers(2**31))
        labels = cluster.KMeans(self._clusters, n_init=50, random_state=seed).fit_predict(means)
        return np.unique(labels, return_inverse=True)[1].astype(np.int32)

    def found_clusters(self, state: Tree) -> np.ndarray:
        return state["assignment"]
