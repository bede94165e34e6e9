"""The clients of a run, and the server's view of them in one round."""

import contextlib
import copy
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import tree

from federated import exchanges, seeds
from federated.privacy.ledger import Ledger
from federated.protocol import SCRATCH, Client, Diverged, Tree
from federated.runtime.context import Runtime
from federated.runtime.handles import AtClients, open_at

T = TypeVar("T")
ClientStep = Callable[[Client, Tree], Tree]


class Population:
    """All clients' data and kept state. The benchmark holds it; generators never do.

    Args:
      runtime: Runs the exchanges.
      examples: Each client's data.
      seed: The run's seed.
      name: Sets this population's random streams apart from those of others in the run.
    """

    def __init__(self, runtime: Runtime, examples: Sequence[Any], seed: int, name: str) -> None:
        self.runtime = runtime
        self.examples = examples
        self.states: list[dict[str, Tree]] = [{} for _ in examples]
        self.seed = seed, name
        self.ledger: Ledger | None = None
        self.contacted: set[int] = set()

    def __len__(self) -> int:
        return len(self.examples)

    def renamed(self, name: str) -> "Population":
        """The same clients with the same states, for a stage that needs randomness of its own."""
        other = copy.copy(self)
        other.seed = self.seed[0], name
        return other

    def saved(self, with_scratch: bool) -> dict[str, Any]:
        """All that changes during a run, for a checkpoint."""
        states = [
            {name: value for name, value in own.items() if with_scratch or name != SCRATCH}
            for own in self.states
        ]
        entries = self.ledger.entries if self.ledger else []
        return {"clients": states, "contacted": sorted(self.contacted), "ledger": entries}

    def restore(self, saved: dict[str, Any]) -> None:
        self.states[:], self.contacted = saved["clients"], set(saved["contacted"])
        if self.ledger:
            self.ledger.entries = saved["ledger"]

    def task(self, round_number: int) -> int:
        return 0

    def client(self, index: int, round_number: int, exchange: int | str) -> Client:
        task, state = self.task(round_number), self.states[index]
        return Client(
            index, self._held(index, task), state, round_number, task, self.seed, exchange
        )

    def _held(self, index: int, task: int) -> Any:
        return self.examples[index]

    def inspect(self, purpose: str, function: Callable[[Client], T]) -> list[T]:
        """Looks at every client, in parallel, as a scorer that is no party to the federation."""
        return self.runtime.pool.map(
            lambda index: function(self.client(index, 0, purpose)), range(len(self))
        )


class TaskPopulation(Population):
    """Clients whose `examples` are lists of tasks. All hold the same one of them at a time."""

    def __init__(
        self, runtime: Runtime, examples: Sequence[Any], seed: int, name: str, rounds_per_task: int
    ) -> None:
        super().__init__(runtime, examples, seed, name)
        self._rounds_per_task = rounds_per_task

    def task(self, round_number: int) -> int:
        return max(round_number - 1, 0) // self._rounds_per_task

    def _held(self, index: int, task: int) -> Any:
        return self.examples[index][task]


class Federation:
    """What server-side code can do with its clients in one round.

    An exchange sends a message, runs `step(client, message)` on each member, and brings back what
    the steps return. The runtime counts the bytes in both directions.

    Attributes:
      round: The current round, from 1; 0 while the first state is made.
      task: In a stream of tasks, the current one, from 0. Otherwise 0.
      members: The indices of the clients in this cohort.
      rng: The server's randomness for this round.
    """

    def __init__(self, population: Population, round_number: int) -> None:
        self.round = round_number
        self.task = population.task(round_number)
        self.members = tuple(range(len(population)))
        self.rng = seeds.generator(*population.seed, "server", round_number)
        self._population = population
        self._exchanges = itertools.count()
        self._figures: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.members)

    def cohort(self, members: Sequence[int]) -> "Federation":
        """The same federation, narrowed to the clients with these indices."""
        chosen = tuple(map(int, members))
        if len(set(chosen)) < len(chosen) or not set(chosen) <= set(self.members):
            raise ValueError(f"A cohort takes distinct members of its federation, not {chosen}.")
        narrowed = copy.copy(self)
        narrowed.members = chosen
        return narrowed

    def random_cohort(self, participation: float) -> "Federation":
        """A uniform draw of this share of the members, rounded up."""
        size = math.ceil(round(participation * len(self), 9))
        return self.cohort(sorted(self.rng.choice(self.members, size, replace=False)))

    def independent_cohort(self, participation: float, draw: int = 0) -> "Federation":
        """Each member joins with the same chance, which gives `random_cohort`'s size on average.

        It is never empty. A round's `draw` is the same cohort for every method of this seed.
        """
        rng = seeds.generator(*self._population.seed, "cohort", self.round, draw)
        chance = math.ceil(round(participation * len(self), 9)) / len(self)
        while not (joins := rng.random(len(self)) < chance).any():
            pass
        return self.cohort(list(itertools.compress(self.members, joins)))

    @property
    def ledger(self) -> Ledger:
        """The run's privacy ledger, through which all noise is drawn."""
        if self._population.ledger is None:
            raise ValueError("This benchmark has no privacy budget.")
        return self._population.ledger

    def run(self, step: ClientStep, message: Tree = None, *, messages: Sequence[Tree] = ()) -> None:
        """An exchange without replies. Give one `message` for all, or `messages`, one a member."""
        results = self._steps(step, message, messages)
        self._population.runtime.pool.for_each(len(self), lambda at: open_at(results, at))

    def sum(self, step: ClientStep, message: Tree = None, *, messages: Sequence[Tree] = ()) -> Tree:
        """An exchange in which the server learns only the entrywise sum of the replies."""
        if not self.members:
            raise ValueError("A sum needs at least one client.")
        replies, first = self._replies(self._steps(step, message, messages), same_shapes=True)
        return tree.unflatten_as(first, exchanges.total(replies, _arrays(first)))

    def secure_sum(self, step: ClientStep, message: Tree = None, *, bits: int) -> np.ndarray:
        """A `sum` of one vector of counts a client, in TFF's secure sum, at `bits` an entry."""
        steps = self._steps(step, message, ()).map(lambda counts: counts.astype(np.int32))
        replies, first = self._replies(steps, same_shapes=True)
        vectors = replies.map(lambda arrays: arrays[0])
        return exchanges.secure_total(vectors, len(first), bits).astype(np.int64)

    def collect(
        self, step: ClientStep, message: Tree = None, *, messages: Sequence[Tree] = ()
    ) -> list[Tree]:
        """An exchange that returns each member's reply. Their arrays may differ in size."""
        if not self.members:
            return []
        replies, first = self._replies(self._steps(step, message, messages), same_shapes=False)
        return [tree.unflatten_as(first, r) for r in exchanges.collect(replies, _arrays(first))]

    def log(self, **figures: Any) -> None:
        """Adds numbers, or lists of them, to this round's line of the history."""
        self._figures.update({name: np.asarray(value).tolist() for name, value in figures.items()})

    def _phase(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Books traffic under another phase. Not for generators, which do not keep their books."""
        return self._population.runtime.meter.phase(name)

    def _clients(self) -> AtClients:
        """The members, for one exchange."""
        exchange = next(self._exchanges)
        self._population.contacted.update(self.members)
        return AtClients(
            len(self), lambda at: self._population.client(self.members[at], self.round, exchange)
        )

    def _steps(self, step: ClientStep, message: Tree, messages: Sequence[Tree]) -> AtClients:
        def run_step(client: Client, received: Tree) -> Tree:
            reply = step(client, received)
            lasting = [tree for name, tree in client.state.items() if name != SCRATCH]
            check_numbers(lasting, f"the state of client {client.index}")
            return reply

        return self._clients().map(run_step, self._deliver(message, messages))

    def _deliver(self, message: Tree, messages: Sequence[Tree]) -> AtClients:
        if len(messages):
            if message is not None or len(messages) != len(self):
                raise ValueError(f"Give one `message`, or {len(self)} `messages`: one a member.")
            message = messages[0]
            delivered = exchanges.deal([_arrays_like(m, message, False) for m in messages])
        elif message is None or not tree.flatten(message):
            return AtClients(len(self), lambda at: message)
        else:
            delivered = exchanges.broadcast(_arrays(message), len(self))
        # Clients share the memory of what they receive, so none may write to it.
        return delivered.map(lambda got: tree.unflatten_as(message, list(map(_read_only, got))))

    def _replies(self, results: AtClients, same_shapes: bool) -> tuple[AtClients, Tree]:
        """Runs the first few steps, since TFF must know the replies' type before it sums them."""
        pool = self._population.runtime.pool
        head = range(min(pool.workers, len(self)))
        early = dict(zip(head, pool.map(lambda at: open_at(results, at), head), strict=True))
        first = early[0]

        def reply(at: int) -> list[np.ndarray]:
            value = early.pop(at) if at in head else open_at(results, at)
            return _arrays_like(value, first, same_shapes)

        return AtClients(len(self), reply), first


def _arrays(message: Tree) -> list[np.ndarray]:
    arrays = [np.asarray(leaf) for leaf in tree.flatten(message)]
    for leaf, array in zip(tree.flatten(message), arrays, strict=True):
        if array.dtype.kind not in "biuf":
            raise TypeError(f"Only numbers and arrays of them can be sent, not {leaf!r:.80}.")
    return arrays


def _arrays_like(message: Tree, like: Tree, same_shapes: bool) -> list[np.ndarray]:
    tree.assert_same_structure(like, message)
    arrays = _arrays(message)
    for got, want in zip(arrays, _arrays(like), strict=True):
        shapes_agree = got.shape == want.shape if same_shapes else got.ndim == want.ndim
        if got.dtype != want.dtype or not shapes_agree:
            raise ValueError(
                f"The clients' messages must be alike, but one holds {want.dtype}{want.shape} "
                f"where another holds {got.dtype}{got.shape}."
            )
    return arrays


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def check_numbers(values: Tree, what: str) -> None:
    """Raises `Diverged` if there is a NaN among `values`."""
    for array in map(np.asarray, tree.flatten(values)):
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise Diverged(f"NaN in {what}")
