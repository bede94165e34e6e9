"""The `Client` that a client-side step receives."""

import dataclasses
import functools
from typing import Any

import numpy as np

from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.runtime import seeds

Tree = Any
"""NumPy arrays and numbers, nested in lists, tuples and dictionaries with string keys."""

SCRATCH = "scratch"
"""The key in a client's state for what only training needs. Final checkpoints leave it out."""


@dataclasses.dataclass
class Client:
    """One client, as a step that runs on it sees it.

    Attributes:
      index: Its number in the federation, from 0.
      examples: Its own data.
      state: Named trees that it keeps between rounds. Steps may change them.
      round: The current round, from 1; 0 while the initial state is made.
      task: In a stream of tasks, the one to train or to serve, from 0. Otherwise 0.
    """

    index: int
    examples: Any
    state: dict[str, Tree]
    round: int
    task: int
    _seed: tuple[seeds.Seed, str] = dataclasses.field(repr=False)
    _exchange: int | str

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        """A random generator for this client, round and exchange, derived from the run's seed."""
        return self.stream("step", self.round, self._exchange)

    def stream(self, *path: int | str) -> np.random.Generator:
        """Makes a random generator that does not depend on the round or the exchange.

        Args:
          *path: Names the stream, such as `("epoch", 3)`.

        Returns:
          A new generator, which gives the same numbers for the same seed, client and path.
        """
        return seeds.generator(*self._seed, "client", self.index, *path)

    def _poisson_sample(self, chance: float) -> np.ndarray:
        """The indices of the examples that join a batch, each by its own coin. Once an exchange."""
        coins = seeds.coins(self.rng, *self._seed, "client", self.index, self.round, self._exchange)
        return np.flatnonzero(coins.random(len(self.examples)) < chance)

    def _keeps(self, name: str) -> bool:
        """Whether its state has this entry. Asking does not count as reading the state."""
        return name in vars(self)["state"]


class WatchedClient(Client):
    """Adds `examples` or `state` to the set `touched` whenever that attribute is read."""

    @classmethod
    def of(cls, client: Client, touched: set[str]) -> "WatchedClient":
        watched = cls.__new__(cls)
        vars(watched).update(vars(client), rng=client.rng, _touched=touched)
        return watched

    def __getattribute__(self, name: str) -> Any:
        if name in ("examples", "state"):
            vars(self).get("_touched", set()).add(name)  # A copy has none, and was read to be made.
        return super().__getattribute__(name)


class Server(Client):
    """Stands in for the client where the server samples. It has randomness, and nothing else."""

    def __getattribute__(self, name: str) -> Any:
        if name in ("examples", "state"):
            raise InterfaceError(
                "sample",
                f"reads `client.{name}`, but here the server samples. Use only what the clients "
                "have sent, or set `personalised = True` on your class to sample on them.",
            )
        return super().__getattribute__(name)
