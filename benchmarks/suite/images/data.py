"""Images by client, with the names of the clients and the classes."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence

from fedgenbench.benchmarks.suite.base import FederatedData
from fedgenbench.data import examples


@dataclasses.dataclass(frozen=True)
class ImageClients(FederatedData):
    """Each client's training and held-out images. Without labels, `class_names` is empty."""

    names: Sequence[str]
    class_names: Sequence[str]
    came_divided: bool = False
    notes: Sequence[str] = ()

    @functools.cached_property
    def fingerprint(self) -> str:
        images = examples.fingerprint([*self.train, *self.held_out])
        return hashlib.sha256(f"{images} {self.names} {self.class_names}".encode()).hexdigest()
