"""A TFF computation as a flat plan: which instructions run where, and in which order.

TFF has no control flow of its own, so every lambda and block can be inlined ahead of time. What
is left is a data-flow graph over slots, each of which holds one tensor or one sequence.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fedgenbench.federated.runtime.meter import Traffic

Values = Sequence[Any]
"""The tensors and sequences of one TFF value, flattened in the order of its type."""


@dataclasses.dataclass(eq=False)
class Slot:
    """Names one tensor or sequence. It exists once per client if `at_clients`."""

    at_clients: bool
    segment: int


@dataclasses.dataclass
class Site:
    """The client or server that runs an instruction: its device, and its traffic so far."""

    device: str
    traffic: Traffic = dataclasses.field(default_factory=Traffic)


Operation = Callable[[Site, Values], Values]


@dataclasses.dataclass(frozen=True)
class Instruction:
    operation: Operation
    inputs: Sequence[Slot]
    outputs: Sequence[Slot]

    def run(self, site: Site, store: dict[Slot, Any]) -> None:
        results = self.operation(site, [store[slot] for slot in self.inputs])
        store.update(zip(self.outputs, results, strict=True))


@dataclasses.dataclass(frozen=True)
class Fold:
    """An aggregation over the clients.

    Attributes:
      inputs: What each client contributes.
      shared: Server-side values that all three functions receive last.
      lift: Makes one client's values a partial result, and meters them.
      merge: Joins two partial results. It may overwrite them.
      finish: Makes the last partial result (None without clients) the aggregate.
    """

    inputs: Sequence[Slot]
    shared: Sequence[Slot]
    lift: Callable[[Site, Values, Values], Any]
    merge: Callable[[Site, Any, Any, Values], Any]
    finish: Callable[[Site, Any, Values], Values]


@dataclasses.dataclass
class Segment:
    """Server instructions, then one pass over the clients, whose folds feed the next segment."""

    server_steps: list[Instruction] = dataclasses.field(default_factory=list)
    client_steps: list[Instruction] = dataclasses.field(default_factory=list)
    folds: list[tuple[Fold, Sequence[Slot]]] = dataclasses.field(default_factory=list)

    def read_by_clients(self) -> set[Slot]:
        reads = [step.inputs for step in self.client_steps] + [f.inputs for f, _ in self.folds]
        return {slot for slots in reads for slot in slots}


@dataclasses.dataclass(frozen=True)
class Routine:
    """A function that an intrinsic calls while it runs, such as the body of `sequence_map`."""

    parameters: Sequence[Slot]
    captured: Sequence[Slot]
    steps: Sequence[Instruction]
    results: Sequence[Slot]

    def __call__(self, site: Site, arguments: Values, captured: Values) -> Values:
        store = dict(zip([*self.parameters, *self.captured], [*arguments, *captured], strict=True))
        for step in self.steps:
            step.run(site, store)
        return [store[slot] for slot in self.results]


class Planner:
    """Collects instructions, putting each in the earliest segment that has its inputs."""

    def __init__(self) -> None:
        self.segments = [Segment()]
        self._at_clients = False
        self._routine_steps: list[Instruction] | None = None

    @contextlib.contextmanager
    def at_clients(self) -> Iterator[None]:
        """Places the steps added inside the block at the clients, whatever their inputs."""
        outer, self._at_clients = self._at_clients, True
        yield
        self._at_clients = outer

    def add_step(self, operation: Operation, inputs: Sequence[Slot], outputs: int) -> list[Slot]:
        at_clients = self._at_clients or any(slot.at_clients for slot in inputs)
        index = max((slot.segment for slot in inputs), default=0)
        slots = [Slot(at_clients, index) for _ in range(outputs)]
        step = Instruction(operation, inputs, slots)
        if self._routine_steps is not None:
            self._routine_steps.append(step)
        elif at_clients:
            self.segments[index].client_steps.append(step)
        else:
            self.segments[index].server_steps.append(step)
        return slots

    def add_fold(self, fold: Fold, outputs: int) -> list[Slot]:
        index = max((slot.segment for slot in [*fold.inputs, *fold.shared]), default=0)
        slots = [Slot(False, index + 1) for _ in range(outputs)]
        self.segments[index].folds.append((fold, slots))
        if index + 1 == len(self.segments):
            self.segments.append(Segment())
        return slots

    def routine(self, arity: int, body: Callable[[list[Slot]], Sequence[Slot]]) -> Routine:
        """Records the steps that `body` adds as a routine, instead of scheduling them."""
        parameters = [Slot(False, 0) for _ in range(arity)]
        steps: list[Instruction] = []
        outer, self._routine_steps = self._routine_steps, steps
        results = body(parameters)
        self._routine_steps = outer
        defined = {*parameters, *(slot for step in steps for slot in step.outputs)}
        used = [*(slot for step in steps for slot in step.inputs), *results]
        captured = [slot for slot in dict.fromkeys(used) if slot not in defined]
        return Routine(parameters, captured, steps, results)
