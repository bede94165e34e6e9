"""Reads TFF's syntax trees. This is the one file that knows TFF's internals."""

import contextlib
import functools
import hashlib
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from fedgenbench.federated.runtime.intrinsics import INTRINSICS, Symbolic, shaped, slots_of
from fedgenbench.federated.runtime.leaves import Leaf, LeafGraph, Port
from fedgenbench.federated.runtime.plan import Planner
from fedgenbench.federated.runtime.values import flatten, leaf_types

SyncContext = tff.framework.SyncContext


def install(context: tff.framework.SyncContext) -> contextlib.AbstractContextManager[Any]:
    """Makes `context` run the computations that this thread calls inside the block."""
    return tff.framework.get_context_stack().install(context)


def make_default(context: tff.framework.SyncContext) -> None:
    """Makes `context` this thread's default. TFF's own default would open a port."""
    tff.framework.set_default_context(context)


class TreeReader:
    """Turns computations into plans. Equal TensorFlow leaves are imported only once."""

    def __init__(self, brief: bool = False) -> None:
        self._brief = brief
        self.leaves: weakref.WeakValueDictionary[bytes, Leaf] = weakref.WeakValueDictionary()

    def plan(self, computation: tff.Computation, argument: Symbolic, planner: Planner) -> Symbolic:
        """Adds the steps of `computation(argument)` to `planner`, and returns its result."""
        return self._read(computation.to_building_block(), {}, planner)(argument)

    def _read(self, node: Any, scope: Mapping[str, Symbolic], planner: Planner) -> Symbolic:
        match node:
            case tff.framework.Reference():
                return scope[node.name]
            case tff.framework.Selection():
                return self._read(node.source, scope, planner)[node.as_index()]
            case tff.framework.Struct():
                return tuple(self._read(child, scope, planner) for child in node.children())
            case tff.framework.Call():
                function = self._read(node.function, scope, planner)
                if node.argument is None:
                    return function(None)
                return function(self._read(node.argument, scope, planner))
            case tff.framework.Lambda():
                return lambda argument: self._read(
                    node.result, {**scope, node.parameter_name: argument}, planner
                )
            case tff.framework.Block():
                for name, value in node.locals:
                    scope = {**scope, name: self._read(value, scope, planner)}
                return self._read(node.result, scope, planner)
            case tff.framework.Literal():
                constant = flatten(np.asarray(node.value), node.type_signature)
                return planner.add_step(lambda site, inputs: constant, [], 1)[0]
            case tff.framework.Intrinsic() if node.uri in INTRINSICS:
                return functools.partial(INTRINSICS[node.uri], planner, node.type_signature)
            case tff.framework.CompiledComputation() if node.proto.HasField("tensorflow"):
                leaf, result = self._leaf(node), node.type_signature.result
                return lambda argument: shaped(
                    planner.add_step(leaf, slots_of(argument), len(leaf_types(result))), result
                )
        raise NotImplementedError(
            f"This runtime runs TensorFlow computations and TFF's intrinsics, but not {node}."
        )

    def _leaf(self, node: Any) -> Leaf:
        key = hashlib.sha256(node.proto.SerializeToString(deterministic=True)).digest()
        leaf = self.leaves.get(key)
        if leaf is None:
            proto, spec = node.proto.tensorflow, node.type_signature
            definition = tf.compat.v1.GraphDef()
            proto.graph_def.Unpack(definition)
            graph = LeafGraph(
                definition,
                _ports(proto.parameter, spec.parameter),
                _ports(proto.result, spec.result),
                proto.initialize_op,
                proto.session_token_tensor_name,
            )
            leaf = self.leaves[key] = Leaf(graph, self._brief)
        return leaf


def _ports(binding: Any, spec: tff.Type | None) -> list[Port]:
    if spec is None:
        return []
    if isinstance(spec, tff.TensorType):
        return [Port(binding.tensor.tensor_name)]
    if isinstance(spec, tff.SequenceType):
        return [Port(binding.sequence.variant_tensor_name, spec.element)]
    pairs = zip(binding.struct.element, spec.children(), strict=True)
    return [port for child, child_spec in pairs for port in _ports(child, child_spec)]
