"""A runtime that records what reaches the server, or gives the server an earlier record instead."""

import copy
from collections.abc import Sequence
from typing import Any

import tensorflow_federated as tff

from fedgenbench.federated.runtime import values
from fedgenbench.federated.runtime.context import Runtime


class StrayedError(Exception):
    """The server asked for another exchange than the record has."""


class ReplayingRuntime(Runtime):
    """The clients compute as usual. With a record to `replay`, the server never sees their replies.

    Attributes:
      record: The type and the result of each federated computation so far.
    """

    def __init__(self, replay: Sequence[tuple[tff.Type, Any]] | None = None) -> None:
        super().__init__(brief=True)
        self.record: list[tuple[tff.Type, Any]] = []
        self._replay = None if replay is None else iter(replay)

    def invoke(self, comp: tff.Computation, arg: Any) -> Any:
        result, spec = super().invoke(comp, arg), comp.type_signature.result
        if not _reaches_server(spec):
            return result
        if self._replay is None:
            self.record.append((spec, _with_server_part(result, result, spec)))
            return result
        recorded_spec, recorded = next(self._replay, (None, None))
        if recorded_spec != spec:
            raise StrayedError
        return _with_server_part(result, recorded, spec)


def _reaches_server(spec: tff.Type) -> bool:
    if isinstance(spec, tff.StructType):
        return any(map(_reaches_server, spec.children()))
    return isinstance(spec, tff.FederatedType) and spec.placement is tff.SERVER


def _with_server_part(value: Any, source: Any, spec: tff.Type) -> Any:
    """`value`, with a copy of all in `source` that lies at the server."""
    if not isinstance(spec, tff.StructType):
        return copy.deepcopy(source) if _reaches_server(spec) else value
    parts = zip(*(values.children(x, spec) for x in (value, source)), spec.children(), strict=True)
    return values.container([_with_server_part(*three) for three in parts], spec)
