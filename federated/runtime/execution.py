"""Runs the plan of one computation on one cohort."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow_federated as tff

from fedgenbench.federated.runtime import handles, values
from fedgenbench.federated.runtime.handles import AtClients, open_at
from fedgenbench.federated.runtime.intrinsics import Symbolic, shaped, slots_of
from fedgenbench.federated.runtime.meter import Meter, Traffic
from fedgenbench.federated.runtime.plan import Fold, Planner, Segment, Site, Slot
from fedgenbench.federated.runtime.pool import Pool, TreeFold
from fedgenbench.federated.runtime.process_group import ProcessGroup
from fedgenbench.federated.runtime.tff_tree import TreeReader


def _varies_by_client(spec: tff.Type) -> bool:
    return isinstance(spec, tff.FederatedType) and not spec.all_equal


def _parameter_slots(spec: tff.Type | None) -> list[Slot]:
    if spec is None:
        return []
    if isinstance(spec, tff.StructType):
        return [slot for child in spec.children() for slot in _parameter_slots(child)]
    return [Slot(_varies_by_client(spec), 0) for _ in values.leaf_types(spec)]


class Program:
    """A computation, planned once and run many times."""

    def __init__(self, computation: tff.Computation, reader: TreeReader) -> None:
        self.spec = computation.type_signature
        self.parameter: Symbolic = None
        if self.spec.parameter is not None:
            self.parameter = shaped(_parameter_slots(self.spec.parameter), self.spec.parameter)
        planner = Planner()
        self.result: Symbolic = reader.plan(computation, self.parameter, planner)
        self.segments = planner.segments

        # After each segment, a client keeps only what a later one or the result needs.
        needed = set(slots_of(self.result))
        self.kept: list[list[Slot]] = []
        for index, segment in reversed(list(enumerate(self.segments))):
            self.kept.insert(0, [s for s in needed if s.at_clients and s.segment <= index])
            needed |= segment.read_by_clients()


@dataclasses.dataclass(frozen=True)
class _ClientArgument:
    handle: AtClients
    member: tff.Type
    slots: Sequence[Slot]


class Execution:
    """One call of a program."""

    def __init__(
        self, program: Program, pool: Pool, meter: Meter, process_group: ProcessGroup
    ) -> None:
        self._program = program
        self._pool = pool
        self._meter = meter
        self._group = process_group
        self._cohort = AtClients.of([])
        self._server: dict[Slot, Any] = {}
        self._clients: list[dict[Slot, Any]] = []
        self._client_arguments: list[_ClientArgument] = []
        self._opaque = False

    def run(self, argument: Any) -> Any:
        program = self._program
        if program.spec.parameter is not None:
            self._bind(argument, program.spec.parameter, program.parameter)
        sizes = {len(argument.handle) for argument in self._client_arguments}
        if len(sizes) > 1:
            raise ValueError(f"The arguments disagree on the number of clients: {sorted(sizes)}.")
        cohorts = (argument.handle for argument in self._client_arguments)
        self._cohort = max(cohorts, key=handles.is_divided, default=self._cohort)
        self._clients = [{} for _ in range(len(self._cohort))]

        site = Site(self._pool.device)
        for index, segment in enumerate(program.segments):
            for step in segment.server_steps:
                step.run(site, self._server)
            if index == 0 or segment.client_steps or segment.folds:
                self._visit_clients(segment, program.kept[index], first=index == 0)
        return self._result(program.result, program.spec.result)

    def _bind(self, value: Any, spec: tff.Type, symbolic: Symbolic) -> None:
        if isinstance(spec, tff.StructType):
            for child in zip(values.children(value, spec), spec.children(), symbolic, strict=True):
                self._bind(*child)
        elif _varies_by_client(spec):
            self._opaque |= isinstance(value, AtClients)
            handle = value if isinstance(value, AtClients) else AtClients.of(value)
            self._client_arguments.append(_ClientArgument(handle, spec.member, slots_of(symbolic)))
        elif isinstance(value, AtClients):
            raise TypeError(f"Values that live at the clients cannot be passed as {spec}.")
        else:
            member = spec.member if isinstance(spec, tff.FederatedType) else spec
            self._server.update(zip(slots_of(symbolic), values.flatten(value, member), strict=True))

    def _visit_clients(self, segment: Segment, kept: Sequence[Slot], first: bool) -> None:
        trees = [self._tree(fold) for fold, _ in segment.folds]

        def visit(position: int) -> Traffic:
            site = Site(self._pool.device)
            store = self._server | self._clients[position]
            for argument in self._client_arguments if first else ():
                leaves = values.flatten(open_at(argument.handle, position), argument.member)
                store.update(zip(argument.slots, leaves, strict=True))
            for step in segment.client_steps:
                step.run(site, store)
            for (fold, _), tree in zip(segment.folds, trees, strict=True):
                sent = [store[slot] for slot in fold.inputs]
                tree.add(position, fold.lift(site, sent, self._shared(fold)))
            self._clients[position] = {slot: store[slot] for slot in kept}
            return site.traffic

        each = self._pool.map(visit, handles.positions_here(self._cohort))
        traffic = Traffic(sum(t.up for t in each), sum(t.down for t in each))
        if not handles.is_divided(self._cohort):
            self._meter.add(traffic)
        else:
            local = traffic, [tree.take_unmerged() for tree in trees]
            for traffic, unmerged in self._group.gather(local):
                self._meter.add(traffic)
                for tree, nodes in zip(trees, unmerged, strict=True):
                    for (width, position), partial in nodes.items():
                        tree.add(position, partial, width)
        for (fold, outputs), tree in zip(segment.folds, trees, strict=True):
            aggregate = fold.finish(Site(self._pool.device), tree.result, self._shared(fold))
            self._meter.show(aggregate)
            self._server.update(zip(outputs, aggregate, strict=True))

    def _shared(self, fold: Fold) -> list[Any]:
        return [self._server[slot] for slot in fold.shared]

    def _tree(self, fold: Fold) -> TreeFold[Any]:
        shared = self._shared(fold)
        return TreeFold(
            len(self._clients),
            lambda left, right: fold.merge(Site(self._pool.device), left, right, shared),
        )

    def _result(self, symbolic: Symbolic, spec: tff.Type) -> Any:
        if isinstance(spec, tff.StructType):
            pairs = zip(symbolic, spec.children(), strict=True)
            return values.container([self._result(*pair) for pair in pairs], spec)

        def leaves(client: dict[Slot, Any]) -> Iterator[Any]:
            return ((client if s.at_clients else self._server)[s] for s in slots_of(symbolic))

        if not isinstance(spec, tff.FederatedType):
            return values.unflatten(leaves({}), spec)
        if spec.placement is tff.SERVER:
            return values.unflatten(leaves({}), spec.member)
        members = {
            position: values.unflatten(leaves(self._clients[position]), spec.member)
            for position in handles.positions_here(self._cohort)
        }
        if self._opaque:
            return handles.like(self._cohort, members.__getitem__)
        return members[0] if spec.all_equal and members else list(members.values())
