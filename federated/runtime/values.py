"""Converts between Python values and the flat lists of arrays that plans work on."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from fedgenbench.federated.runtime.plan import Values

_ALIGNMENT = 64


def leaf_types(spec: tff.Type) -> list[tff.Type]:
    """The tensor and sequence types inside `spec`, placements set aside."""
    if isinstance(spec, tff.FederatedType):
        return leaf_types(spec.member)
    if isinstance(spec, tff.StructType):
        return [leaf for child in spec.children() for leaf in leaf_types(child)]
    return [spec]


def _names(spec: tff.StructType) -> list[str | None]:
    return [name for name, _ in tff.structure.iter_elements(spec)]


def children(value: Any, spec: tff.StructType) -> Sequence[Any]:
    """The elements of any container that TFF accepts for a struct, in the order of `spec`."""
    if isinstance(value, tf.SparseTensor):
        value = (value.indices, value.values, value.dense_shape)
    elif isinstance(value, tf.RaggedTensor):
        value = (value.flat_values, value.nested_row_splits)
    elif attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)
    if not hasattr(value, "__len__") or len(value) != len(spec):
        raise TypeError(f"Expected a structure of type {spec}, got {value!r:.200}.")
    if isinstance(value, Mapping):
        names = _names(spec)
        return [value[name] for name in names] if all(names) else list(value.values())
    return list(value)


def flatten(value: Any, spec: tff.Type) -> list[Any]:
    """Checks a value against a type without placements, and lists its leaves."""
    if isinstance(spec, tff.TensorType):
        return [_tensor(value, spec)]
    if isinstance(spec, tff.SequenceType):
        return [SequenceValue.of(value, spec.element)]
    pairs = zip(children(value, spec), spec.children(), strict=True)
    return [leaf for child, child_spec in pairs for leaf in flatten(child, child_spec)]


def _tensor(value: Any, spec: tff.TensorType) -> np.ndarray:
    array = np.asarray(value)
    if spec.dtype.kind in "US":
        return np.vectorize(tf.compat.as_bytes, [object])(array)
    if array.dtype != spec.dtype:
        if array.size and not np.can_cast(array.dtype, spec.dtype, "same_kind"):
            raise TypeError(f"Expected a tensor of type {spec}, got {array.dtype} values.")
        array = array.astype(spec.dtype)
    if spec.shape is not None and array.shape != spec.shape:
        sizes = zip(spec.shape, array.shape, strict=False)
        if array.ndim != len(spec.shape) or any(want not in (None, got) for want, got in sizes):
            raise TypeError(f"Expected a tensor of type {spec}, got shape {array.shape}.")
    return array


def unflatten(leaves: Iterator[Any], spec: tff.Type) -> Any:
    """The inverse of `flatten`. Scalars come back as NumPy scalars, sequences as lists."""
    if isinstance(spec, tff.TensorType):
        return np.asarray(next(leaves))[()]
    if isinstance(spec, tff.SequenceType):
        return [unflatten(iter(element), spec.element) for element in next(leaves).elements()]
    return container([unflatten(leaves, child) for child in spec.children()], spec)


def container(elements: list[Any], spec: tff.StructType) -> Any:
    """Puts elements into the Python container that `spec` was declared with."""
    names = _names(spec)
    kind = spec.python_container
    if kind is None:
        kind = collections.OrderedDict if names and all(names) else tuple
    if issubclass(kind, Mapping):
        return kind(zip(names, elements, strict=True))
    if kind is tf.RaggedTensor:
        return tf.RaggedTensor.from_nested_row_splits(*elements)
    return kind(elements) if kind in (list, tuple) else kind(*elements)


class SequenceValue:
    """A TFF sequence, held as its elements or as a serialised dataset, whichever came first."""

    def __init__(
        self, element: tff.Type, *, elements: list[Values] | None = None, graph: bytes | None = None
    ) -> None:
        self._element = element
        self._elements = elements
        self._graph = graph

    @classmethod
    def of(cls, value: Any, element: tff.Type) -> "SequenceValue":
        if not isinstance(value, tf.data.Dataset):
            return cls(element, elements=[flatten(item, element) for item in value])
        actual = tff.types.tensorflow_to_type(value.element_spec)
        if sorted(map(_kind, leaf_types(actual))) != sorted(map(_kind, leaf_types(element))):
            raise TypeError(f"Expected a sequence of {element}, got one of {actual}.")
        return cls(element, graph=_serialize(value))

    def elements(self) -> list[Values]:
        if self._elements is None:
            variant = tf.raw_ops.DatasetFromGraph(graph_def=self._graph)
            dataset = tf.data.experimental.from_variant(variant, self._structure())
            self._elements = [flatten(item, self._element) for item in dataset]
        return self._elements

    def serialized(self) -> bytes:
        if self._graph is None:
            # A dataset cannot be built from no elements, so an empty one drops a blank element.
            blank = [
                tf.zeros([size or 0 for size in leaf.shape], leaf.dtype)
                for leaf in leaf_types(self._element)
            ]
            items = [
                _nest(iter(map(tf.convert_to_tensor, item)), self._element)
                for item in self.elements() or [blank]
            ]
            dataset = tf.data.experimental.from_list(items).take(len(self.elements()))
            self._graph = _serialize(dataset)
        return self._graph

    def _structure(self) -> Any:
        specs = (
            tf.TensorSpec(leaf.shape, tf.string if leaf.dtype.kind in "US" else leaf.dtype)
            for leaf in leaf_types(self._element)
        )
        return _nest(specs, self._element)


def _kind(spec: tff.TensorType) -> str:
    return spec.dtype.name


def _nest(leaves: Iterator[Any], spec: tff.Type) -> Any:
    """Nests leaves as `tf.data` does, which orders a dataset's components by name."""
    if not isinstance(spec, tff.StructType):
        return next(leaves)
    elements = [_nest(leaves, child) for child in spec.children()]
    if spec.python_container in (None, list) and not any(_names(spec)):
        return tuple(elements)
    return container(elements, spec)


def _serialize(dataset: tf.data.Dataset) -> bytes:
    variant = tf.data.experimental.to_variant(dataset)
    return tf.raw_ops.DatasetToGraphV2(input_dataset=variant).numpy()


def size_in_bytes(values: Values) -> int:
    """What `values` weigh on the wire: the bytes of their entries, with no framing."""
    total = 0
    for value in values:
        if isinstance(value, SequenceValue):
            total += sum(map(size_in_bytes, value.elements()))
        elif value.dtype == object:
            total += sum(map(len, value.flat))
        else:
            total += value.nbytes
    return total


def aligned(value: Any) -> Any:
    """Moves an array to an address at which TensorFlow reads it without making its own copy."""
    if not isinstance(value, np.ndarray) or value.dtype == object or value.nbytes < 4096:
        return value
    if value.flags.c_contiguous and value.ctypes.data % _ALIGNMENT == 0:
        return value
    buffer = np.empty(value.nbytes + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    copy = buffer[start : start + value.nbytes].view(value.dtype).reshape(value.shape)
    copy[...] = value
    return copy
