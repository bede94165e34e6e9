"""Images by client, with the names of the clients and the classes."""

import dataclasses
import functools
from collections.abc import Container, Sequence

import numpy as np

from fedgenbench.benchmarks.suite.base import FederatedData
from fedgenbench.data import examples
from fedgenbench.data.examples import Examples


@dataclasses.dataclass(frozen=True)
class ImageClients(FederatedData):
    """Each client's training and held-out images. Without labels, `class_names` is empty."""

    names: Sequence[str]
    class_names: Sequence[str]
    came_divided: bool = False
    notes: Sequence[str] = ()
    copies_elsewhere: int = 0
    unused: Examples | None = None

    @functools.cached_property
    def fingerprint(self) -> str:
        images = examples.fingerprint(*self.train, *self.held_out)
        return examples.fingerprint(f"{images} {self.names} {self.class_names}")

    def taken_from(self, *everything: Examples) -> "ImageClients":
        """With the rest of the data set, such as the other split, which no row may copy either."""
        unused = examples.without(everything, [*self.train, *self.held_out])
        return dataclasses.replace(self, unused=unused)

    def without_labels(self) -> "ImageClients":
        def bare(part: Examples) -> Examples:
            return Examples(dataclasses.replace(part.spec, classes=1), part.packed, 0 * part.labels)

        return dataclasses.replace(
            self,
            train=list(map(bare, self.train)),
            held_out=list(map(bare, self.held_out)),
            unused=None if self.unused is None else bare(self.unused),
            class_names=(),
        )

    def with_pixels_of(self, clients: Container[int]) -> "ImageClients":
        """Of other clients, and of the held-out images, only the number is left."""

        def counted(part: Examples) -> Examples:
            return Examples(part.spec, np.zeros((len(part), 0), np.uint8), 0 * part.labels)

        train = [part if i in clients else counted(part) for i, part in enumerate(self.train)]
        held_out = list(map(counted, self.held_out))
        fewer = dataclasses.replace(self, train=train, held_out=held_out, unused=None)
        vars(fewer)["fingerprint"] = self.fingerprint
        return fewer
