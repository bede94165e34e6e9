"""The server's view of its clients in one round."""

import contextlib
import copy
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tree

from fedgenbench.federated.api import shared_models
from fedgenbench.federated.api.client import SCRATCH, Client, Tree
from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.api.messages import arrays_like, as_arrays, check_numbers, read_only
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.privacy import clipping
from fedgenbench.federated.privacy.ledger import Ledger
from fedgenbench.federated.privacy.snapshot import Snapshot, package_of
from fedgenbench.federated.runtime import exchanges, handles, seeds
from fedgenbench.federated.runtime.handles import AtClients, open_at
from fedgenbench.federated.runtime.meter import Meter
from fedgenbench.models import marginals as counting
from fedgenbench.models.chunking import unflatten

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
        self._coins = seeds.coins(self.rng, *population.seed, "server", round_number)
        self._population = population
        self._exchanges = itertools.count()
        self._logged: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.members)

    def cohort(self, members: Sequence[int]) -> "Federation":
        """Selects some of the members.

        Args:
          members: Distinct indices of clients, all among `self.members`.

        Returns:
          A federation whose exchanges reach only those clients.
        """
        chosen = tuple(map(int, members))
        if len(set(chosen)) < len(chosen) or not set(chosen) <= set(self.members):
            raise ValueError(f"A cohort takes distinct members of its federation, not {chosen}.")
        narrowed = copy.copy(self)
        narrowed.members = chosen
        return narrowed

    def random_cohort(self, participation: float) -> "Federation":
        """Draws a fixed number of members uniformly, without replacement.

        Args:
          participation: The fraction of the members to draw, in (0, 1]. The count is rounded up.

        Returns:
          A federation of the drawn clients.
        """
        if participation == 1:
            return self
        size = self._cohort_size(participation)
        return self.cohort(sorted(self.rng.choice(self.members, size, replace=False)))

    def independent_cohort(self, participation: float, draw: int = 0) -> "Federation":
        """Lets each member join independently, and draws again if nobody does.

        Args:
          participation: A fraction in (0, 1]. The chance of joining is `random_cohort`'s size
            divided by the number of members.
          draw: Numbers the cohorts of one round. The same seed, round and `draw` give the same
            cohort to every generator.

        Returns:
          A federation of the clients that joined. It is never empty.
        """
        rng = seeds.generator(*self._population.seed, "cohort", self.round, draw)
        chance = self._cohort_size(participation) / len(self)
        while not (joins := rng.random(len(self)) < chance).any():
            pass
        return self.cohort(list(itertools.compress(self.members, joins)))

    @property
    def ledger(self) -> Ledger:
        """The run's privacy ledger, through which all privacy noise is drawn.

        Raises:
          ValueError: If the run has no privacy budget.
        """
        if self._population.ledger is None:
            raise ValueError("This benchmark has no privacy budget.")
        return self._population.ledger

    def run(self, step: ClientStep, message: Tree = None, *, messages: Sequence[Tree] = ()) -> None:
        """Runs a step on each member, and brings nothing back.

        Args:
          step: Called as `step(client, message)` on each member. It may change `client.state`.
          message: Arrays and numbers that every member receives, read-only.
          messages: In place of `message`, one for each member, in the order of `members`.
        """
        with self._confined(step) as confined:
            results = self._steps(confined, message, messages)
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
        """Runs a step on each member, and adds up the replies. The server sees only the sum.

        Args:
          step: Called as `step(client, message)` on each member. It returns arrays and numbers,
            with the same structure, types and shapes on every client.
          message: Arrays and numbers that every member receives, read-only.
          messages: In place of `message`, one for each member, in the order of `members`.
          decode: For compressed replies: a TensorFlow function from a reply's flat arrays to a
            list of tensors. It is applied after the bytes are counted, and before the sum.

        Returns:
          The entrywise sum, in the structure of one reply; with `decode`, a list of arrays.
        """

        def add(replies: AtClients, first: Tree) -> Tree:
            if decode:
                return list(exchanges.decoded_total(replies, as_arrays(first), decode))
            return tree.unflatten_as(first, exchanges.total(replies, as_arrays(first)))

        return self._aggregate(self._steps(step, message, messages), add, same_shapes=True)

    def secure_sum(self, step: ClientStep, message: Tree = None, *, bits: int) -> np.ndarray:
        """Adds up one vector of counts from each member, with TFF's secure sum.

        The simulation checks the range and counts the bytes, but encrypts nothing.

        Args:
          step: Called as `step(client, message)` on each member. It returns a vector of
            non-negative integers, of the same length on every client.
          message: Arrays and numbers that every member receives, read-only.
          bits: The bits that one entry costs. Entries and their sums must fit in them.

        Returns:
          The sum, as an int64 vector.
        """

        def add(replies: AtClients, first: np.ndarray) -> np.ndarray:
            vectors = replies.map(lambda arrays: arrays[0])
            return exchanges.secure_total(vectors, len(first), bits).astype(np.int64)

        steps = self._steps(step, message, ()).map(lambda counts: counts.astype(np.int32))
        return self._aggregate(steps, add, same_shapes=True)

    def private_sum(
        self,
        vectors: Callable[[Any, Tree], Any],
        message: Tree = None,
        *,
        clip_norm: float,
        share: float,
        what: str = "a private sum",
    ) -> np.ndarray:
        """Adds up a vector for each example. The runtime clips them, pays, and adds the noise.

        Args:
          vectors: Called as `vectors(examples, message)` on some of a member's examples. It returns
            an array with one entry for each, which must depend on that example alone.
          message: Arrays and numbers that every member receives, read-only.
          clip_norm: The greatest L2 norm of what one unit of privacy adds.
          share: The part of the budget's ρ to spend, in (0, 1].
          what: Names the step in the result's privacy report.

        Returns:
          The noisy sum, in the shape of one example's entry.
        """
        by_client = self.ledger.budget.unit == "client"

        with self._confined(vectors) as confined:

            def step(client: Client, received: Tree) -> np.ndarray:
                return clipping.clipped_sum(
                    lambda part: confined(part, received), client.examples, clip_norm, by_client
                )

            return self._noisy_sum(step, message, clip_norm, share, what)

    def private_marginals(
        self, marginals: Sequence[Sequence[int]], *, share: float, what: str = "marginals"
    ) -> list[np.ndarray]:
        """Counts the members' rows in marginals of a table. The runtime pays, and adds the noise.

        Args:
          marginals: Each as the indices of its columns. They are sent to the members.
          share: The part of the budget's ρ to spend on all of them together, in (0, 1].
          what: Names the step in the result's privacy report.

        Returns:
          The noisy counts of each, with an axis for each of its columns. The noise on a count has
          the deviation √(len(marginals) / (2 · share · ρ)).
        """
        sizes = self._population.sizes
        if not sizes or self.ledger.budget.unit == "client":
            raise ValueError("`private_marginals` is for tables, under privacy by row or person.")
        shapes = [[sizes[column] for column in columns] for columns in marginals]

        def step(client: Client, wanted: list[np.ndarray]) -> np.ndarray:
            counts = [counting.counts(client.examples, sizes, tuple(q)) for q in wanted]
            return np.concatenate(counts, dtype=np.int32)

        message = [np.array(columns, np.uint16) for columns in marginals]
        noisy = self._noisy_sum(step, message, math.sqrt(len(marginals)), share, what)
        return unflatten(noisy, shapes)

    def _noisy_sum(
        self, step: ClientStep, message: Tree, sensitivity: float, share: float, what: str
    ) -> np.ndarray:
        if not (0 < share <= 1 and 0 < sensitivity < math.inf):
            raise ValueError(f"{what!r} needs a share in (0, 1], and a positive bound on a vector.")
        paid = self.ledger.gaussian(what, 1 / math.sqrt(2 * share * self.ledger.budget.rho))
        with self._private():
            total = self.sum(step, message)
        return paid.add_noise(total / sensitivity, self.members) * sensitivity

    def collect(
        self, step: ClientStep, message: Tree = None, *, messages: Sequence[Tree] = ()
    ) -> list[Tree]:
        """Runs a step on each member, and brings every reply to the server.

        Args:
          step: Called as `step(client, message)` on each member. Replies have the same structure,
            types and ranks on every client, but their arrays may differ in size.
          message: Arrays and numbers that every member receives, read-only.
          messages: In place of `message`, one for each member, in the order of `members`.

        Returns:
          The replies, in the order of `members`.
        """

        def join(replies: AtClients, first: Tree) -> list[Tree]:
            collected = exchanges.collect(replies, as_arrays(first))
            return [tree.unflatten_as(first, reply) for reply in collected]

        if not self.members:
            return []
        return self._aggregate(self._steps(step, message, messages), join, same_shapes=False)

    def clients(self) -> AtClients:
        """Gives the members as an argument for one call of your own TFF computation.

        Returns:
          An opaque handle to each member's `Client`. Pass its `map(function)` wherever the
          computation takes a value placed at the clients.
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
        """Stores each member's part of a TFF computation's result on that member, at no cost.

        Args:
          name: The key in `client.state`.
          values: A result placed at the clients, from a computation on this cohort.
        """
        for position in handles.positions_here(values):
            self._population.states[self.members[position]][name] = open_at(values, position)

    def phase(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Labels the traffic of a `with` block. It still counts towards the run's totals.

        Args:
          name: The label in the result's breakdown of traffic. `"scoring"` is reserved.

        Returns:
          A context manager.
        """
        if name in (Meter.SCORING, Meter.PRIVATE):
            raise ValueError(f"The phase {name!r} is the benchmark's own. Choose another name.")
        return self._population.runtime.meter.phase(name)

    def log(self, **figures: Any) -> None:
        """Adds values to this round's record in the run's history.

        Args:
          **figures: Numbers or lists of numbers, by name, such as `loss=0.3`.
        """
        self._logged.update({name: np.asarray(value).tolist() for name, value in figures.items()})

    def _cohort_size(self, participation: float) -> int:
        if not 0 < participation <= 1:
            raise ValueError(f"A cohort's share is above 0 and at most 1, not {participation}.")
        return max(math.ceil(round(participation * len(self), 9)), min(len(self), 1))

    def _poisson_cohort(self, chance: float) -> "Federation":
        """Each member joins by its own coin, so it may be empty, as amplification needs."""
        joins = self._coins.random(len(self)) < chance
        return self.cohort(list(itertools.compress(self.members, joins)))

    def _scoring(self) -> contextlib.AbstractContextManager[None]:
        """For traffic that only the simulation needs, which is not charged."""
        return self._population.runtime.meter.phase(Meter.SCORING)

    def _private(self) -> contextlib.AbstractContextManager[None]:
        """For sums that the runtime clips and noises. Any other upload makes an ε self-declared."""
        return self._population.runtime.meter.phase(Meter.PRIVATE)

    @contextlib.contextmanager
    def _confined(self, code: Callable[[Any, Tree], Any]) -> Iterator[Callable[[Any, Tree], Any]]:
        """Yields a plug-in's client code such that, under privacy, nothing goes round the noise.

        Models that clients share are put back after each call. Any other change is refused.
        """
        population, is_ours = self._population, package_of(code) == "fedgenbench"
        snapshot = Snapshot(code) if population.ledger and not is_ours else None

        def confined(held: Any, received: Tree) -> Any:
            result = code(held, received)
            if snapshot and snapshot.has_models and population.is_private:
                result = shared_models.copied_message(result)  # It may be a model's own memory.
                if isinstance(held, Client):
                    held.state.update(shared_models.copied(held.state))
                snapshot.restore_models()
            return result

        yield confined
        population.left_behind.update(snapshot.changed() if snapshot else ())
        if population.left_behind and population.is_private:
            raise InterfaceError(
                "round",
                f"has a step that changes `{'`, `'.join(sorted(population.left_behind))}` on a "
                "client, where the server or another client could read it without noise. Keep it "
                "in `client.state`, or make it in `__init__` if it needs no data.",
            )

    def _in_round(self, number: int) -> "Federation":
        return Federation(self._population, number)

    def _steps(self, step: ClientStep, message: Tree, messages: Sequence[Tree]) -> AtClients:
        if shares_model := self._population.runtime.pool.takes_turns:
            message, messages = map(shared_models.copied_message, (message, list(messages)))

        def run_step(client: Client, received: Tree) -> Tree:
            reply = step(client, received)
            if shares_model:
                client.state.update(shared_models.copied(client.state))
            lasting = [tree for name, tree in client.state.items() if name != SCRATCH]
            if not self._population.is_private:  # Or one example could end the run.
                check_numbers(lasting, f"the state of client {client.index}")
            return reply

        clients = self.clients()
        return clients.map(run_step, self._deliver(clients, message, messages))

    def _deliver(self, clients: AtClients, message: Tree, messages: Sequence[Tree]) -> AtClients:
        if len(messages):
            if message is not None or len(messages) != len(self):
                raise ValueError(f"Give one `message`, or {len(self)} `messages`: one a member.")
            message = messages[0]
            each = [arrays_like(one, message, same_shapes=False) for one in messages]
            delivered = exchanges.scatter(each, clients)
        elif message is None or not tree.flatten(message):
            return handles.like(clients, lambda position: message)
        else:
            delivered = exchanges.broadcast(as_arrays(message), clients)
        # Clients share the memory of what they receive, so none may write to it.
        return delivered.map(lambda got: tree.unflatten_as(message, list(map(read_only, got))))

    def _aggregate(
        self, results: AtClients, aggregate: Callable[[AtClients, Tree], Any], same_shapes: bool
    ) -> Any:
        """Aggregates the replies. The first steps run early, as TFF needs the replies' type."""
        if not self.members:
            raise ValueError("A sum needs at least one client.")
        runtime = self._population.runtime
        if runtime.pool.takes_turns:
            results = results.map(shared_models.copied_message)
        head = handles.positions_here(results)[: runtime.pool.workers]
        early = dict(zip(head, runtime.pool.map(lambda i: open_at(results, i), head), strict=True))
        ours = [early[0]] if 0 in early else []  # Only one machine has the first member.
        (first,) = itertools.chain(*runtime.process_group.gather(ours))

        def reply(position: int) -> list[np.ndarray]:
            value = early.pop(position) if position in head else open_at(results, position)
            return arrays_like(value, first, same_shapes)

        aggregated = aggregate(handles.like(results, reply), first)
        self._population.settle_ledger()
        return aggregated
