"""What a federated method provides, and what its client-side steps are given."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from federated import seeds

if TYPE_CHECKING:
    from federated.federation import Federation

Tree = Any
"""NumPy arrays and numbers, nested in lists, tuples and dictionaries with string keys."""

SCRATCH = "scratch"
"""The entry of a client's state that only training needs, and finished checkpoints leave out."""


class Diverged(ArithmeticError):
    """A loss, a state or a sample is no longer a number."""


class Breach(ValueError):
    """A generator's `method` did not keep to the interface."""

    def __init__(self, method: str, complaint: str) -> None:
        super().__init__(f"`{method}` {complaint}")
        self.method = method


@dataclasses.dataclass
class Client:
    """One client, as a step that runs on it sees it.

    Attributes:
      index: Its number in the federation, from 0.
      examples: Its own data.
      state: Named trees that it keeps between rounds. Steps may change them.
      round: The current round, from 1; 0 while the first state is made.
      task: In a stream of tasks, the one to train or to serve, from 0. Otherwise 0.
    """

    index: int
    examples: Any
    state: dict[str, Tree]
    round: int
    task: int
    _seed: tuple[int, str]
    _exchange: int | str

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        """Randomness that is this step's alone, and repeats with the run's seed."""
        return self.stream("step", self.round, self._exchange)

    def stream(self, *path: int | str) -> np.random.Generator:
        """Randomness that is the same whenever this client asks for the same `path`."""
        return seeds.generator(*self._seed, "client", self.index, *path)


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
