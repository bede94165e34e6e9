"""What each TFF intrinsic does, and what it costs.

Every byte that a run reports is counted in this file.

Each function takes the planner, the intrinsic's type and its symbolic argument, and returns the
symbolic result. A symbolic value is a slot, a tuple of symbolic values, or a Python function
between them. Placements live in the slots, so zipping is free.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow_federated as tff

from fedgenbench.federated.runtime.plan import Fold, Planner, Routine, Site, Slot, Values
from fedgenbench.federated.runtime.values import SequenceValue, aligned, leaf_types, size_in_bytes

Symbolic = Any


def slots_of(value: Symbolic) -> list[Slot]:
    if value is None:
        return []
    return [value] if isinstance(value, Slot) else [s for child in value for s in slots_of(child)]


def shaped(slots: Iterable[Slot], spec: tff.Type) -> Symbolic:
    """The inverse of `slots_of`."""
    remaining = iter(slots)
    if isinstance(spec, tff.FederatedType):
        return shaped(remaining, spec.member)
    if isinstance(spec, tff.StructType):
        return tuple(shaped(remaining, child) for child in spec.children())
    return next(remaining)


def _routine(planner: Planner, function: Symbolic, spec: tff.FunctionType) -> Routine:
    return planner.routine(
        len(leaf_types(spec.parameter)),
        lambda slots: slots_of(function(shaped(slots, spec.parameter))),
    )


def _zeros(spec: tff.Type) -> Values:
    return [np.zeros(leaf.shape, leaf.dtype) for leaf in leaf_types(spec)]


# Work that stays on one side.


def _unchanged(planner: Planner, spec: tff.FunctionType, value: Symbolic) -> Symbolic:
    return value


def _apply(planner: Planner, spec: tff.FunctionType, argument: Symbolic) -> Symbolic:
    function, value = argument
    return function(value)


def _map(planner: Planner, spec: tff.FunctionType, argument: Symbolic) -> Symbolic:
    with planner.at_clients():
        return _apply(planner, spec, argument)


def _eval_at_server(planner: Planner, spec: tff.FunctionType, function: Symbolic) -> Symbolic:
    return function(None)


def _eval_at_clients(planner: Planner, spec: tff.FunctionType, function: Symbolic) -> Symbolic:
    return _map(planner, spec, (function, None))


def _plus(planner: Planner, spec: tff.FunctionType, argument: Symbolic) -> Symbolic:
    pairs = zip(slots_of(argument[0]), slots_of(argument[1]), strict=True)
    sums = [planner.add_step(lambda _, terms: [np.add(*terms)], pair, 1)[0] for pair in pairs]
    return shaped(sums, spec.result)


def _sequence_map(planner: Planner, spec: tff.FunctionType, argument: Symbolic) -> Symbolic:
    function, sequence = argument
    body = _routine(planner, function, spec.parameter[0])

    def run(site: Site, values: Values) -> Values:
        mapped = [body(site, element, values[1:]) for element in values[0].elements()]
        return [SequenceValue(spec.result.element, elements=mapped)]

    return planner.add_step(run, [sequence, *body.captured], 1)[0]


def _sequence_reduce(planner: Planner, spec: tff.FunctionType, argument: Symbolic) -> Symbolic:
    sequence, zero, function = argument
    body = _routine(planner, function, spec.parameter[2])
    width = len(slots_of(zero))

    def run(site: Site, values: Values) -> Values:
        total, captured = values[1 : 1 + width], values[1 + width :]
        for element in values[0].elements():
            total = body(site, [*total, *element], captured)
        return total

    inputs = [sequence, *slots_of(zero), *body.captured]
    return shaped(planner.add_step(run, inputs, width), spec.result)


def _sequence_sum(planner: Planner, spec: tff.FunctionType, sequence: Symbolic) -> Symbolic:
    def run(site: Site, values: Values) -> Values:
        columns = zip(_zeros(spec.result), *values[0].elements(), strict=True)
        return [functools.reduce(np.add, column) for column in columns]

    return shaped(planner.add_step(run, [sequence], len(leaf_types(spec.result))), spec.result)


# From the server to the clients.


def _outgoing(planner: Planner, value: Symbolic) -> list[Slot]:
    """Aligns a server value once, so that it is not copied again for each client."""
    slots = slots_of(value)
    return planner.add_step(lambda _, values: list(map(aligned, values)), slots, len(slots))


def _broadcast(planner: Planner, spec: tff.FunctionType, value: Symbolic) -> Symbolic:
    def receive(site: Site, values: Values) -> Values:
        site.traffic.down += size_in_bytes(values)
        return values

    sent = _outgoing(planner, value)
    with planner.at_clients():
        return shaped(planner.add_step(receive, sent, len(sent)), spec.result)


def _select(planner: Planner, spec: tff.FunctionType, argument: Symbolic) -> Symbolic:
    keys, max_key, table, function = argument
    pick = _routine(planner, function, spec.parameter[3])
    sent = _outgoing(planner, table)

    def run(site: Site, values: Values) -> Values:
        wanted, largest, *rest = values
        if wanted.size and not 0 <= wanted.min() <= wanted.max() <= largest:
            raise ValueError(f"A client selected the keys {wanted}, outside 0 to {largest}.")
        slices = [pick(site, [*rest[: len(sent)], key], rest[len(sent) :]) for key in wanted]
        result = SequenceValue(spec.result.member.element, elements=slices)
        site.traffic.up += wanted.nbytes
        site.traffic.down += size_in_bytes([result])
        return [result]

    with planner.at_clients():
        return planner.add_step(run, [keys, max_key, *sent, *pick.captured], 1)[0]


# From the clients to the server.


@dataclasses.dataclass
class _Partial:
    """The reduction of `count` clients' values; `owned` if nothing else refers to its arrays."""

    arrays: Values
    count: int = 1
    owned: bool = False


def _send(site: Site, values: Values, shared: Values) -> _Partial:
    site.traffic.up += size_in_bytes(values)
    return _Partial(values)


def _reduce(
    planner: Planner,
    spec: tff.FunctionType,
    value: Symbolic,
    ufunc: np.ufunc,
    finish: Callable[[_Partial], Values],
    lift: Callable[[Site, Values, Values], _Partial] = _send,
    shared: Sequence[Slot] = (),
) -> Symbolic:
    """Plans an entrywise reduction."""

    def merge(site: Site, left: _Partial, right: _Partial, shared: Values) -> _Partial:
        arrays = [
            ufunc(a, b, out=a if left.owned and np.ndim(a) else None)
            for a, b in zip(left.arrays, right.arrays, strict=True)
        ]
        return _Partial(arrays, left.count + right.count, owned=True)

    def report(site: Site, total: _Partial | None, shared: Values) -> Values:
        if total is None and finish is not _total:
            raise ValueError("A mean, minimum or maximum needs at least one client.")
        return finish(total or _Partial(_zeros(spec.result), count=0))

    fold = Fold(slots_of(value), shared, lift, merge, report)
    return shaped(planner.add_fold(fold, len(leaf_types(spec.result))), spec.result)


def _total(partial: _Partial) -> Values:
    return partial.arrays


def _sum(planner: Planner, spec: tff.FunctionType, value: Symbolic) -> Symbolic:
    return _reduce(planner, spec, value, np.add, _total)


def _extreme(
    ufunc: np.ufunc, planner: Planner, spec: tff.FunctionType, value: Symbolic
) -> Symbolic:
    return _reduce(planner, spec, value, ufunc, lambda partial: partial.arrays)


def _mean(planner: Planner, spec: tff.FunctionType, value: Symbolic) -> Symbolic:
    def divide(total: _Partial) -> Values:
        return [array / array.dtype.type(total.count) for array in total.arrays]

    return _reduce(planner, spec, value, np.add, divide)


def _weighted_mean(planner: Planner, spec: tff.FunctionType, argument: Symbolic) -> Symbolic:
    def weigh(site: Site, values: Values, shared: Values) -> _Partial:
        *arrays, weight = _send(site, values, shared).arrays
        return _Partial([*(a * weight.astype(a.dtype) for a in arrays), weight.copy()], owned=True)

    def divide(total: _Partial) -> Values:
        *arrays, weight = total.arrays
        with np.errstate(invalid="ignore"):  # TFF's mean under zero total weight is NaN.
            return [array / weight.astype(array.dtype) for array in arrays]

    return _reduce(planner, spec, argument, np.add, divide, weigh)


def _secure_sum(
    largest_input: Callable[[int], int],
    planner: Planner,
    spec: tff.FunctionType,
    argument: Symbolic,
) -> Symbolic:
    """Sums integers of a declared range, at the price of that range's bits. Nothing is masked."""
    value, bounds = argument

    def send(site: Site, values: Values, shared: Values) -> _Partial:
        for array, bound in zip(values, shared, strict=True):
            largest = largest_input(int(bound))
            if array.size and not 0 <= int(array.min()) <= int(array.max()) <= largest:
                raise ValueError(
                    f"A secure sum takes values from 0 to {largest}, but a client holds "
                    f"{array.min()} to {array.max()}."
                )
            site.traffic.up += -(-array.size * largest.bit_length() // 8)
        return _Partial(values)

    return _reduce(planner, spec, value, np.add, _total, send, slots_of(bounds))


def _aggregate(planner: Planner, spec: tff.FunctionType, argument: Symbolic) -> Symbolic:
    value, zero, *functions = argument
    accumulate, merge, report = routines = [
        _routine(planner, function, spec.parameter[2 + index])
        for index, function in enumerate(functions)
    ]
    width = len(slots_of(zero))
    shared = [*slots_of(zero), *(slot for routine in routines for slot in routine.captured)]

    def call(routine: Routine, site: Site, arguments: Values, values: Values) -> Values:
        store = dict(zip(shared, values, strict=True))
        return routine(site, arguments, [store[slot] for slot in routine.captured])

    def lift(site: Site, values: Values, known: Values) -> Values:
        return call(accumulate, site, [*known[:width], *_send(site, values, known).arrays], known)

    fold = Fold(
        slots_of(value),
        shared,
        lift,
        lambda site, left, right, known: call(merge, site, [*left, *right], known),
        lambda site, total, known: call(report, site, total or known[:width], known),
    )
    return shaped(planner.add_fold(fold, len(leaf_types(spec.result))), spec.result)


INTRINSICS: dict[str, Callable[[Planner, tff.FunctionType, Symbolic], Symbolic]] = {
    "federated_aggregate": _aggregate,
    "federated_apply": _apply,
    "federated_broadcast": _broadcast,
    "federated_eval_at_clients": _eval_at_clients,
    "federated_eval_at_server": _eval_at_server,
    "federated_map": _map,
    "federated_map_all_equal": _map,
    "federated_max": functools.partial(_extreme, np.maximum),
    "federated_mean": _mean,
    "federated_min": functools.partial(_extreme, np.minimum),
    "federated_secure_select": _select,
    "federated_secure_sum": functools.partial(_secure_sum, lambda largest: largest),
    "federated_secure_sum_bitwidth": functools.partial(_secure_sum, lambda bits: 2**bits - 1),
    "federated_select": _select,
    "federated_sum": _sum,
    "federated_value_at_clients": _unchanged,
    "federated_value_at_server": _unchanged,
    "federated_weighted_mean": _weighted_mean,
    "federated_zip_at_clients": _unchanged,
    "federated_zip_at_server": _unchanged,
    "generic_plus": _plus,
    "sequence_map": _sequence_map,
    "sequence_reduce": _sequence_reduce,
    "sequence_sum": _sequence_sum,
}
