"""The server's view of its clients in one round."""

import contextlib
import copy
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tree

from fedgenbench.federated.api.client import SCRATCH, Client, Tree
from fedgenbench.federated.api.errors import DivergenceError
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.privacy.ledger import Ledger
from fedgenbench.federated.runtime import exchanges, handles, seeds
from fedgenbench.federated.runtime.handles import AtClients, open_at
from fedgenbench.federated.runtime.meter import Meter

ClientStep = Callable[[Client, Tree], Tree]


class Federation:
    """What server-side code can do with its clients in one round.

    An exchange sends a message, runs `step(client, message)` on each member, and brings back what
    the steps return. The runtime counts the bytes in both directions.

    Attributes:
      round: The current round, from 1; 0 while the first state is made.
      task: In a stream of tasks, the current one, from 0. Otherwise 0.
      tasks: How many there are.
      members: The indices of the clients in this cohort.
      rng: The server's randomness for this round.
    """

    round: int
    task: int
    tasks: int
    members: tuple[int, ...]
    rng: np.random.Generator

    def __init__(self, population: Population, round_number: int) -> None:
        self.round = round_number
        self.task = population.task(round_number)
        self.tasks = population.tasks
        self.members = tuple(range(len(population)))
        self.rng = seeds.generator(*population.seed, "server", round_number)
        self._population = population
        self._exchanges = itertools.count()
        self._logged: dict[str, Any] = {}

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
        if participation == 1:
            return self
        size = self._cohort_size(participation)
        return self.cohort(sorted(self.rng.choice(self.members, size, replace=False)))

    def independent_cohort(self, participation: float, draw: int = 0) -> "Federation":
        """Each member joins with the same chance, which gives `random_cohort`'s size on average.

        It is never empty. A round's `draw` is the same cohort for every method of this seed.
        """
        rng = seeds.generator(*self._population.seed, "cohort", self.round, draw)
        chance = self._cohort_size(participation) / len(self)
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
        here = handles.positions_here(results)
        self._population.runtime.pool.for_each(len(here), lambda i: open_at(results, here[i]))
        self._population.settle_ledger()

    def sum(
        self,
        step: ClientStep,
        message: Tree = None,
        *,
        messages: Sequence[Tree] = (),
        decode: Callable[..., Any] | None = None,
    ) -> Tree:
        """An exchange in which the server learns only the entrywise sum of the replies.

        Replies can travel encoded. The aggregator then applies `decode`, a TensorFlow function
        from a reply's arrays to a list of tensors, and adds those up.
        """

        def add(replies: AtClients, first: Tree) -> Tree:
            if decode:
                return list(exchanges.decoded_total(replies, _arrays(first), decode))
            return tree.unflatten_as(first, exchanges.total(replies, _arrays(first)))

        return self._aggregate(self._steps(step, message, messages), add, same_shapes=True)

    def secure_sum(self, step: ClientStep, message: Tree = None, *, bits: int) -> np.ndarray:
        """A `sum` of one vector of counts a client, in TFF's secure sum, at `bits` an entry."""

        def add(replies: AtClients, first: np.ndarray) -> np.ndarray:
            vectors = replies.map(lambda arrays: arrays[0])
            return exchanges.secure_total(vectors, len(first), bits).astype(np.int64)

        steps = self._steps(step, message, ()).map(lambda counts: counts.astype(np.int32))
        return self._aggregate(steps, add, same_shapes=True)

    def collect(
        self, step: ClientStep, message: Tree = None, *, messages: Sequence[Tree] = ()
    ) -> list[Tree]:
        """An exchange that returns each member's reply. Their arrays may differ in size."""

        def join(replies: AtClients, first: Tree) -> list[Tree]:
            return [tree.unflatten_as(first, r) for r in exchanges.collect(replies, _arrays(first))]

        if not self.members:
            return []
        return self._aggregate(self._steps(step, message, messages), join, same_shapes=False)

    def clients(self) -> AtClients:
        """The members, as an opaque value for one TFF computation.

        Its `map(function)` gives each `Client` to `function`, and can be passed wherever the
        computation takes a value at the clients.
        """
        population, exchange = self._population, next(self._exchanges)
        population.contacted.update(self.members)
        here = None
        if population.runtime.process_group.count > 1:
            here = [i for i, index in enumerate(self.members) if population.is_here(index)]
        return AtClients(
            len(self), lambda i: population.client(self.members[i], self.round, exchange), here
        )

    def keep(self, name: str, values: AtClients) -> None:
        """Has each member keep its part of a TFF computation's result, as `client.state[name]`."""
        for position in handles.positions_here(values):
            self._population.states[self.members[position]][name] = open_at(values, position)

    def phase(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Lists the traffic of a `with` block under this name. It counts all the same."""
        if name == Meter.SCORING:
            raise ValueError(f"The phase {name!r} is the benchmark's own. Choose another name.")
        return self._population.runtime.meter.phase(name)

    def log(self, **figures: Any) -> None:
        """Adds numbers, or lists of them, to this round's line of the history."""
        self._logged.update({name: np.asarray(value).tolist() for name, value in figures.items()})

    def _cohort_size(self, participation: float) -> int:
        if not 0 < participation <= 1:
            raise ValueError(f"A cohort's share is above 0 and at most 1, not {participation}.")
        return max(math.ceil(round(participation * len(self), 9)), min(len(self), 1))

    def _scoring(self) -> contextlib.AbstractContextManager[None]:
        """For traffic that only the simulation needs, which is not charged."""
        return self._population.runtime.meter.phase(Meter.SCORING)

    def _in_round(self, number: int) -> "Federation":
        return Federation(self._population, number)

    def _steps(self, step: ClientStep, message: Tree, messages: Sequence[Tree]) -> AtClients:
        def run_step(client: Client, received: Tree) -> Tree:
            reply = step(client, received)
            lasting = [tree for name, tree in client.state.items() if name != SCRATCH]
            check_numbers(lasting, f"the state of client {client.index}")
            return reply

        clients = self.clients()
        return clients.map(run_step, self._deliver(clients, message, messages))

    def _deliver(self, clients: AtClients, message: Tree, messages: Sequence[Tree]) -> AtClients:
        if len(messages):
            if message is not None or len(messages) != len(self):
                raise ValueError(f"Give one `message`, or {len(self)} `messages`: one a member.")
            message = messages[0]
            delivered = exchanges.scatter(
                [_arrays_like(m, message, False) for m in messages], clients
            )
        elif message is None or not tree.flatten(message):
            return handles.like(clients, lambda position: message)
        else:
            delivered = exchanges.broadcast(_arrays(message), clients)
        # Clients share the memory of what they receive, so none may write to it.
        return delivered.map(lambda got: tree.unflatten_as(message, list(map(_read_only, got))))

    def _aggregate(
        self, results: AtClients, aggregate: Callable[[AtClients, Tree], Any], same_shapes: bool
    ) -> Any:
        """Runs the first few steps ahead, since TFF must know the replies' type to sum them."""
        if not self.members:
            raise ValueError("A sum needs at least one client.")
        runtime = self._population.runtime
        head = handles.positions_here(results)[: runtime.pool.workers]
        early = dict(zip(head, runtime.pool.map(lambda i: open_at(results, i), head), strict=True))
        (first,) = (part[0] for part in runtime.process_group.gather(_only(early, 0)) if part)

        def reply(position: int) -> list[np.ndarray]:
            value = early.pop(position) if position in head else open_at(results, position)
            return _arrays_like(value, first, same_shapes)

        aggregated = aggregate(handles.like(results, reply), first)
        self._population.settle_ledger()
        return aggregated


def _only(values: dict[int, Tree], position: int) -> list[Tree]:
    return [values[position]] if position in values else []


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
    """Raises `DivergenceError` if there is a NaN among `values`."""
    for array in map(np.asarray, tree.flatten(values)):
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise DivergenceError(f"NaN in {what}")
