"""Checks what the server and its clients send and keep."""

from typing import Any

import numpy as np
import tree

from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.errors import DivergenceError


def as_arrays(message: Tree) -> list[np.ndarray]:
    arrays = [np.asarray(leaf) for leaf in tree.flatten(message)]
    for leaf, array in zip(tree.flatten(message), arrays, strict=True):
        if array.dtype.kind not in "biuf":
            raise TypeError(f"Only numbers and arrays of them can be sent, not {leaf!r:.80}.")
    return arrays


def arrays_like(message: Tree, like: Tree, same_shapes: bool) -> list[np.ndarray]:
    tree.assert_same_structure(like, message)
    arrays = as_arrays(message)
    for got, want in zip(arrays, as_arrays(like), strict=True):
        shapes_agree = got.shape == want.shape if same_shapes else got.ndim == want.ndim
        if got.dtype != want.dtype or not shapes_agree:
            raise ValueError(
                f"The clients' messages must be alike, but one holds {want.dtype}{want.shape} "
                f"where another holds {got.dtype}{got.shape}."
            )
    return arrays


def read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def check_numbers(values: Tree, what: str) -> None:
    """Raises `DivergenceError` if there is a NaN among `values`."""
    for array in map(np.asarray, tree.flatten(values)):
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise DivergenceError(f"NaN in {what}")
