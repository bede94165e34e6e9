"""The trivial generator: every sample is the mean image of its class."""

import numpy as np

from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.protocol import Protocol


class ClassMeans(Protocol):
    personalised = False

    def round(self, state: Tree, federation: Federation) -> Tree:
        def sums(client: Client, message: None) -> Tree:
            examples, classes = client.examples, range(self.spec.classes)
            pixels = [examples[examples.labels == label].pixels for label in classes]
            totals = np.array([part.sum(axis=0) for part in pixels], np.float32)
            return totals, np.array([*map(len, pixels)], np.int32)

        pixels, counts = federation.sum(sums)
        federation.log(examples=counts.sum())
        return np.float32(pixels / (255 * counts.clip(1)[:, None, None, None])).clip(0, 1)

    def sample(self, published: Tree, client: Client, labels: np.ndarray) -> np.ndarray:
        return published[labels]
