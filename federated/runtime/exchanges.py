"""TFF computations that carry flat lists of arrays, for steps written in Python."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from fedgenbench.federated.runtime import handles
from fedgenbench.federated.runtime.handles import AtClients
from fedgenbench.models.chunking import unflatten

Arrays = Sequence[np.ndarray]
_Signature = tuple[tuple[np.dtype, tuple[int | None, ...]], ...]
_Function = Callable[..., Any]
_POSITIONS = tff.FederatedType(np.int32, tff.CLIENTS)


def _signature(arrays: Arrays, *, fixed_shapes: bool) -> _Signature:
    return tuple((a.dtype, a.shape if fixed_shapes else (None,) * a.ndim) for a in arrays)


def _type(signature: _Signature) -> tff.Type:
    return tff.to_type(tuple(tff.TensorType(dtype, shape) for dtype, shape in signature))


def broadcast(arrays: Arrays, cohort: AtClients) -> AtClients:
    """Sends every client the same arrays."""
    computation = _broadcast(_signature(arrays, fixed_shapes=False))
    return computation(tuple(arrays), handles.like(cohort, np.int32))


@functools.lru_cache(256)
def _broadcast(signature: _Signature) -> tff.Computation:
    # The second argument only tells TFF how many clients there are.
    @tff.federated_computation(tff.FederatedType(_type(signature), tff.SERVER), _POSITIONS)
    def send(message: Any, positions: Any) -> Any:
        return tff.federated_broadcast(message)

    return send


def total(replies: AtClients, like: Arrays) -> Arrays:
    """Adds up the clients' arrays, which all have the types and shapes of `like`."""
    return _total(_signature(like, fixed_shapes=True))(replies)


def _wide(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, np.float32) if dtype.kind == "f" else np.dtype(np.int64)


@functools.lru_cache(256)
def _total(signature: _Signature) -> tff.Computation:
    replies_type = tff.FederatedType(_type(signature), tff.CLIENTS)
    wide = tuple((_wide(dtype), shape) for dtype, shape in signature)
    if wide == signature:
        return tff.federated_computation(lambda replies: tff.federated_sum(replies), replies_type)

    # Narrow types travel as they are, but are added in wide ones, where they cannot overflow.
    def widen(arrays: Any) -> Any:
        return [tf.cast(array, dtype) for array, (dtype, _) in zip(arrays, wide, strict=True)]

    return _total_after(widen, signature)


def decoded_total(replies: AtClients, like: Arrays, decode: _Function) -> Arrays:
    """Adds up the tensors that the TensorFlow function `decode` makes of each client's arrays."""
    return _decoded_total(decode, _signature(like, fixed_shapes=True))(replies)


def _total_after(decode: _Function, signature: _Signature) -> tff.Computation:
    leaf = tff.tensorflow.computation(lambda arrays: tuple(decode(arrays)), _type(signature))
    decoded = leaf.type_signature.result

    def zeros() -> Any:
        return tuple(tf.zeros(spec.shape, spec.dtype) for spec in decoded)

    def add(so_far: Any, arrays: Any) -> Any:
        return tuple(a + b for a, b in zip(so_far, arrays, strict=True))

    def accumulate(so_far: Any, arrays: Any) -> Any:
        return add(so_far, decode(arrays))

    return _aggregation(_type(signature), decoded, zeros, accumulate, add)


_decoded_total = functools.lru_cache(4)(_total_after)  # Few, since each keeps its run's codec.


def _aggregation(
    reply: tff.Type, partial: tff.Type, zero: _Function, accumulate: _Function, merge: _Function
) -> tff.Computation:
    leaf = tff.tensorflow.computation
    first = leaf(zero)
    steps = leaf(accumulate, partial, reply), leaf(merge, partial, partial)
    report = tff.federated_computation(lambda result: result, partial)

    @tff.federated_computation(tff.FederatedType(reply, tff.CLIENTS))
    def aggregate(replies: Any) -> Any:
        return tff.federated_aggregate(replies, first(), *steps, report)

    return aggregate


def secure_total(replies: AtClients, size: int, bits: int) -> np.ndarray:
    """Adds up int32 vectors of this size, whose entries and sums have at most so many bits."""
    return _secure_total(size, bits)(replies)


@functools.lru_cache(1024)
def _secure_total(size: int, bits: int) -> tff.Computation:
    @tff.federated_computation(tff.FederatedType(tff.TensorType(np.int32, [size]), tff.CLIENTS))
    def secure_sum(replies: Any) -> Any:
        return tff.federated_secure_sum_bitwidth(replies, np.int32(bits))

    return secure_sum


def weighted_mean(replies: AtClients, weights: AtClients, like: Arrays) -> Arrays:
    """The mean of arrays like `like`, under float32 weights that travel with them."""
    return _weighted_mean(_signature(like, fixed_shapes=True))(replies, weights)


@functools.lru_cache(256)
def _weighted_mean(signature: _Signature) -> tff.Computation:
    types = (tff.FederatedType(member, tff.CLIENTS) for member in (_type(signature), np.float32))
    return tff.federated_computation(lambda x, weight: tff.federated_mean(x, weight), *types)


# Arrays of differing shapes travel as a bundle: all their entries end to end, and their shapes.


def _bundle(arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
    shapes = np.array([array.shape for array in arrays], np.int64)
    return np.concatenate([array.ravel() for array in arrays]), shapes


def _unbundle(entries: np.ndarray, shapes: np.ndarray) -> Arrays:
    return [array[()] for array in unflatten(entries, shapes.tolist())]


def _bundles_type(signature: _Signature) -> tff.Type:
    bundles = (
        (tff.TensorType(dtype, [None]), tff.TensorType(np.int64, [None, len(shape)]))
        for dtype, shape in signature
    )
    return tff.to_type(tuple(bundles))


def collect(replies: AtClients, like: Arrays) -> list[Arrays]:
    """Brings each client's arrays to the server. They have the types and ranks of `like`."""
    bundles = _collect(_signature(like, fixed_shapes=False))(replies)
    return list(zip(*(_unbundle(*bundle) for bundle in bundles), strict=True))


@functools.lru_cache(256)
def _collect(signature: _Signature) -> tff.Computation:
    def empty() -> Any:
        return tuple(
            (tf.zeros([0], dtype), tf.zeros([0, len(shape)], tf.int64))
            for dtype, shape in signature
        )

    def join(left: Any, right: Any) -> Any:
        return tf.nest.map_structure(lambda a, b: tf.concat([a, b], 0), left, right)

    def append(so_far: Any, arrays: Any) -> Any:
        bundles = tuple((tf.reshape(a, [-1]), tf.shape(a, tf.int64)[None]) for a in arrays)
        return join(so_far, bundles)

    return _aggregation(_type(signature), _bundles_type(signature), empty, append, join)


def scatter(messages: Sequence[Arrays], cohort: AtClients) -> AtClients:
    """Sends each client different arrays, which it asks for with a 4-byte key."""
    bundles = tuple(_bundle(column) for column in zip(*messages, strict=True))
    keys = handles.like(cohort, lambda position: np.array([position], np.int32))
    computation = _scatter(_signature(messages[0], fixed_shapes=False))
    return computation(keys, len(messages) - 1, bundles).map(lambda slices: slices[0])


@functools.lru_cache(256)
def _scatter(signature: _Signature) -> tff.Computation:
    bundles = _bundles_type(signature)

    @tff.tensorflow.computation(bundles, np.int32)
    def pick(table: Any, key: tf.Tensor) -> Any:
        arrays = []
        for entries, shapes in table:
            sizes = tf.reduce_prod(shapes, axis=1)
            start = tf.reduce_sum(sizes[:key])
            arrays.append(tf.reshape(entries[start : start + sizes[key]], shapes[key]))
        return tuple(arrays)

    @tff.federated_computation(
        tff.FederatedType(tff.TensorType(np.int32, [1]), tff.CLIENTS),
        tff.FederatedType(np.int32, tff.SERVER),
        tff.FederatedType(bundles, tff.SERVER),
    )
    def select(keys: Any, max_key: Any, table: Any) -> Any:
        return tff.federated_select(keys, max_key, table, pick)

    return select
