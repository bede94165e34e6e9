"""Reference generators that return real data in place of samples."""

import numpy as np

from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.protocol import Protocol


class RealData(Protocol):
    """Returns a client's real images as if they were synthetic."""

    personalised = True

    def round(self, state: Tree, federation: Federation) -> Tree:
        federation.log(examples=0)
        return state

    def sample(self, published: Tree, client: Client, labels: np.ndarray) -> np.ndarray:
        """Draws the client's images of each label, repeating them only once all are used."""
        order = client.rng.permutation(len(client.examples))
        chosen = np.zeros(len(labels), np.int64)
        for label in np.unique(labels):
            wanted = labels == label
            chosen[wanted] = np.resize(order[client.examples.labels[order] == label], wanted.sum())
        return client.examples[chosen].images


class RealRows(Protocol):
    """Collects the clients' table rows, and returns them as if they were synthetic."""

    def round(self, state: Tree, federation: Federation) -> Tree:
        return np.concatenate(federation.collect(lambda client, _: client.examples))

    def sample_rows(self, state: Tree, count: int, rng: np.random.Generator) -> np.ndarray:
        return state[np.resize(rng.permutation(len(state)), count)]
