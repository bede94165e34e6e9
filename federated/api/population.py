"""The clients of a run."""

import contextlib
import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from fedgenbench.federated.api.client import SCRATCH, Client, Tree
from fedgenbench.federated.privacy.ledger import Ledger
from fedgenbench.federated.runtime.context import Runtime
from fedgenbench.federated.runtime.seeds import Seed

T = TypeVar("T")


class Population:
    """All clients' data and kept state. The benchmark holds it; generators never do.

    `seed` is the run's, or its secret. `name` sets its random streams apart from others in the run.
    """

    tasks = 1

    def __init__(self, runtime: Runtime, examples: Sequence[Any], seed: Seed, name: str) -> None:
        self.runtime = runtime
        self.examples = examples
        self.states: list[dict[str, Tree]] = [{} for _ in examples]
        self.seed = seed, name
        self.ledger: Ledger | None = None
        self.sizes: Sequence[int] = ()  # Of a table's columns.
        self.contacted: set[int] = set()
        self.touched: set[str] = set()  # What sampling has read of any client.
        self.left_behind: set[str] = set()  # What a plug-in's steps changed outside their client.
        self.needs_turns: Callable[[], bool] = lambda: False
        # Surrounds each round, and is given its federation.
        self.watch: Callable[[Any], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def is_private(self) -> bool:
        """Whether its generator has paid for noise. One of tables has a ledger in any case."""
        return bool(self.ledger and self.ledger.entries)

    def with_stream_name(self, name: str) -> "Population":
        """The same clients and states, with other random streams, for another stage of a run."""
        other = copy.copy(self)
        other.seed = self.seed[0], name
        return other

    def taking_turns(self) -> contextlib.AbstractContextManager[None]:
        """Surrounds all calls of the generator's code, whose clients may share one model."""
        return self.runtime.pool.taking_turns(self.needs_turns)

    def is_here(self, index: int) -> bool:
        return self.runtime.process_group.holds(index, len(self))

    def checkpoint_state(self, with_scratch: bool) -> dict[str, Any]:
        """The state to checkpoint. With several machines, only the first gets all clients'."""
        states = [
            {name: value for name, value in state.items() if with_scratch or name != SCRATCH}
            for index, state in enumerate(self.states)
            if self.is_here(index)
        ]
        blocks = self.runtime.process_group.gather(states, root_only=True)
        return {
            "clients": [state for block in blocks for state in block],
            "contacted": sorted(self.contacted),
            "ledger": self.ledger.entries if self.ledger else [],
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.states[:] = [s if self.is_here(i) else {} for i, s in enumerate(saved["clients"])]
        self.contacted = set(saved["contacted"])
        if self.ledger:
            self.ledger.entries = saved["ledger"]

    def drop_scratch(self) -> None:
        for state in self.states:
            state.pop(SCRATCH, None)

    def settle_ledger(self) -> None:
        """Synchronises across machines how often each client has used each privacy step."""
        if self.ledger and self.runtime.process_group.count > 1:
            counts = [entry["used"] for entry in self.ledger.entries]
            for used, *each in zip(counts, *self.runtime.process_group.gather(counts), strict=True):
                used[:] = np.max(each, axis=0)

    def task(self, round_number: int) -> int:
        return 0

    def client(self, index: int, round_number: int, exchange: int | str) -> Client:
        task, state = self.task(round_number), self.states[index]
        examples = self._examples_of(index, task)
        return Client(index, examples, state, round_number, task, self.seed, exchange)

    def _examples_of(self, index: int, task: int) -> Any:
        return self.examples[index]

    def map_clients(self, purpose: str, function: Callable[[Client], T]) -> list[T]:
        """Calls `function` on every client in parallel, for scoring. No traffic is counted."""
        return self.map_on_hosts(
            lambda index: function(self.client(index, 0, purpose)), range(len(self))
        )

    def map_on_hosts(self, function: Callable[[int], T], hosts: Sequence[int]) -> list[T]:
        """`function(i)` for each i, run on the machine that holds the client `hosts[i]`."""
        here = [i for i, index in enumerate(hosts) if self.is_here(index)]
        with self.taking_turns():
            local = dict(zip(here, self.runtime.pool.map(function, here), strict=True))
        done = {i: v for part in self.runtime.process_group.gather(local) for i, v in part.items()}
        return [done[i] for i in range(len(hosts))]


class TaskPopulation(Population):
    """Clients whose `examples` are lists of tasks. All move to the next task together."""

    def __init__(
        self, runtime: Runtime, examples: Sequence[Any], seed: Seed, name: str, rounds_per_task: int
    ) -> None:
        super().__init__(runtime, examples, seed, name)
        self.tasks = len(examples[0])
        self._rounds_per_task = rounds_per_task

    def task(self, round_number: int) -> int:
        return max(round_number - 1, 0) // self._rounds_per_task

    def _examples_of(self, index: int, task: int) -> Any:
        return self.examples[index][task]
