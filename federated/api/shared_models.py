"""Keeps clients apart when a protocol trains them all on one model of its own."""

import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from fedgenbench.federated.api.client import Tree

_NEVER_SEARCHED = "fedgenbench", "logging", "tensorflow", "tensorflow_federated"


def is_model(value: Any) -> bool:
    """Whether it is a variable or module of TensorFlow or PyTorch."""
    kinds: tuple[type, ...] = tf.Variable, tf.Module
    if nn := sys.modules.get("torch.nn"):  # Whoever has such a model has imported it.
        kinds += nn.Module, nn.Parameter
    return isinstance(value, kinds)


def needs_turns(protocol: Any) -> bool:
    """Whether its clients must run one at a time. A model may be made at any time, so ask often."""
    if protocol.parallel is not None:
        return not protocol.parallel
    pending: list[Any] = [protocol]
    for kind in type(protocol).__mro__:
        pending += [value for name, value in vars(kind).items() if not name.startswith("__")]
    seen = set()
    while pending:
        value = pending.pop()
        if is_model(value):
            return True
        if id(value) not in seen:
            seen.add(id(value))
            pending += [part for part in _parts(value) if not isinstance(part, int | float | str)]
    return False


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, Mapping):
        return value.values()
    if isinstance(value, list | tuple | set):
        return value
    # Our own objects keep a model for each thread, and code leads to all that is imported.
    is_code = isinstance(value, type | types.ModuleType | types.FunctionType)
    if is_code or type(value).__module__.partition(".")[0] in _NEVER_SEARCHED:
        return ()
    return getattr(value, "__dict__", {}).values()


def copied(values: Tree) -> Tree:
    """PyTorch's `.numpy()` shares the memory of a parameter, which the next client overwrites."""
    return tree.map_structure(lambda x: x.copy() if isinstance(x, np.ndarray) else x, values)


def copied_message(message: Tree) -> Tree:
    """The same for what is sent, which may also hold the variables and tensors themselves."""
    return tree.map_structure(lambda x: np.array(x) if hasattr(x, "__array__") else x, message)
