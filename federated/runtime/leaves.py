"""Runs the TensorFlow graphs at the leaves of a TFF computation."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import config_pb2

from fedgenbench.federated.runtime.plan import Site, Values
from fedgenbench.federated.runtime.values import SequenceValue


@dataclasses.dataclass(frozen=True)
class Port:
    """An input or output of a graph: a tensor, or a dataset if it has an `element` type."""

    name: str
    element: Any = None


@dataclasses.dataclass(frozen=True)
class LeafGraph:
    definition: tf.compat.v1.GraphDef
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    initializer: str
    session_token: str


class Leaf:
    """One graph, callable from many threads on NumPy values.

    A graph's variables belong to its session, so each concurrent call borrows its own session.
    """

    def __init__(self, graph: LeafGraph, brief: bool = False) -> None:
        self._graph, self._brief = graph, brief
        self._idle: dict[str, list[_Session]] = collections.defaultdict(list)

    def __call__(self, site: Site, arguments: Values) -> Values:
        idle = self._idle[site.device]
        try:
            session = idle.pop()
        except IndexError:
            session = _Session(self._graph, site.device, self._brief)
        feeds = [
            np.asarray(value) if port.element is None else np.array(value.serialized(), object)
            for port, value in zip(self._graph.inputs, arguments, strict=True)
        ]
        results = session.run(feeds)
        idle.append(session)
        return [
            value if port.element is None else SequenceValue(port.element, graph=value.item())
            for port, value in zip(self._graph.outputs, results, strict=True)
        ]

    def close(self) -> None:
        for sessions in self._idle.values():
            while sessions:
                sessions.pop().close()


class _Session:
    """A graph imported into a session of its own. Datasets go in and out serialised."""

    def __init__(self, leaf: LeafGraph, device: str, brief: bool) -> None:
        with tf.Graph().as_default() as graph, tf.device(device):
            replaced, feeds = {}, []
            for port in leaf.inputs:
                if port.element is None:
                    feeds.append(f"leaf/{port.name}")
                else:
                    serialized = tf.compat.v1.placeholder(tf.string, [])
                    replaced[port.name] = tf.raw_ops.DatasetFromGraph(graph_def=serialized)
                    feeds.append(serialized.name)
            if leaf.session_token:
                replaced[leaf.session_token] = tf.constant(f"session-{id(self)}")
            tf.graph_util.import_graph_def(leaf.definition, replaced, name="leaf")
            fetches = []
            for port in leaf.outputs:
                tensor = replaced.get(port.name, graph.get_tensor_by_name(f"leaf/{port.name}"))
                if port.element is None:
                    fetches.append(tf.identity(tensor).name)
                else:
                    fetches.append(tf.raw_ops.DatasetToGraphV2(input_dataset=tensor).name)

        self._session = tf.compat.v1.Session(graph=graph, config=_session_config(brief))
        self._compute = self._callable(feed=feeds, fetch=fetches) if fetches else None
        self._initialize = None
        if leaf.initializer:
            initializer = graph.as_graph_element(f"leaf/{leaf.initializer}")
            needed = _ancestors(initializer)
            self._initializer_feeds = [
                index for index, name in enumerate(feeds) if name.split(":")[0] in needed
            ]
            self._initialize = self._callable(
                feed=[feeds[index] for index in self._initializer_feeds], target=[initializer.name]
            )

    def _callable(self, **options: list[str]) -> Callable[..., list[np.ndarray]]:
        # The public `make_callable` goes back through `Session.run` whenever there are feeds.
        return self._session._make_callable_from_options(config_pb2.CallableOptions(**options))

    def run(self, feeds: list[np.ndarray]) -> list[np.ndarray]:
        if self._initialize:
            self._initialize(*(feeds[index] for index in self._initializer_feeds))
        return self._compute(*feeds) if self._compute else []

    def close(self) -> None:
        self._compute = self._initialize = None
        self._session.close()


def _session_config(brief: bool) -> config_pb2.ConfigProto:
    # Clients are the unit of parallelism, so a graph gets one thread, which also makes its
    # sums independent of the number of cores. It is a thread of TensorFlow's rather than the
    # caller, because only those flush the subnormal numbers that slow some processors down.
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=1,
        inter_op_parallelism_threads=1,
        use_per_session_threads=True,
        allow_soft_placement=True,
    )
    rewrites = config.graph_options.rewrite_options
    rewrites.meta_optimizer_iterations = rewrites.ONE  # A second pass only delays the start.
    rewrites.disable_meta_optimizer = brief
    config.gpu_options.allow_growth = True
    return config


def _ancestors(operation: tf.Operation) -> set[str]:
    """The names of all operations that `operation` depends on."""
    seen, pending = set(), [operation]
    while pending:
        current = pending.pop()
        if current.name not in seen:
            seen.add(current.name)
            pending += [tensor.op for tensor in current.inputs] + list(current.control_inputs)
    return seen
