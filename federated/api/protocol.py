"""What a federated method provides."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fedgenbench.federated.api.client import Client, Tree

if TYPE_CHECKING:  # Defining a protocol needs no TensorFlow.
    from fedgenbench.federated.api.federation import Federation


class Protocol:
    """A generator given as the exchanges between a server and its clients.

    It is built as `Protocol(spec, **settings)`. Whatever changes during a run belongs in the
    server's state or a client's, which are checkpointed, and never in `self`.
    """

    settings: ClassVar[Mapping[str, Any]] = {}
    """The constructor's keyword arguments, each a `Setting`. Users set them as `model.<name>`."""

    takes: ClassVar[Sequence[str]] = ()
    """Its kinds of data, of `images`, `tasks` and `tables`. By default, its methods tell."""

    rounds: int = 1
    """How many times `round` is called; in a stream of tasks, for each task."""

    def __init__(self, spec: Any) -> None:
        self.spec = spec

    def initial_state(self, federation: "Federation") -> Tree:
        """The server's state before the first round."""
        return {}

    def round(self, state: Tree, federation: "Federation") -> Tree:
        """Makes any number of exchanges through `federation`, and returns the new state."""
        raise NotImplementedError(f"{type(self).__name__} defines no `round`.")

    def finished(self, state: Tree) -> bool:
        """Whether to stop short of `rounds`."""
        return False

    def publish(self, state: Tree) -> Tree:
        """The part of the server's state that a client needs in order to sample."""
        return state

    def sample(self, published: Tree, client: Client, labels: np.ndarray) -> np.ndarray:
        """Draws one image in [0, 1] for each label. Runs on the client."""
        raise NotImplementedError(f"{type(self).__name__} defines no `sample`.")

    def sample_rows(self, state: Tree, count: int, rng: np.random.Generator) -> np.ndarray:
        """For tables, in place of `sample`: the server draws codes, of shape (count, columns)."""
        raise NotImplementedError(f"{type(self).__name__} defines no `sample_rows`.")

    def model(self, published: Tree, client: Client) -> Any:
        """An object with any of `Model`'s optional methods, to be scored as this client's."""
        return None
