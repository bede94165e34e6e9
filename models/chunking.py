"""Cuts examples into pieces that fit into memory, and vectors into arrays."""

import math
from collections.abc import Sequence

import numpy as np

SMALL_IMAGE = 64 * 64 * 3
"""The most values in an image for which memory is of no concern."""


def at_once(shape: Sequence[int], usual: int = 250) -> int:
    """How many images take the memory of the `usual` number of small ones, at most."""
    return min(usual, max(1, usual * SMALL_IMAGE // math.prod(shape)))


def chunks(count: int, size: int = 250) -> list[slice]:
    """Cuts `count` examples into pieces small enough to pass through a network at once."""
    return [slice(start, start + size) for start in range(0, count, size)]


def unflatten(vector: np.ndarray, shapes: Sequence[Sequence[int]]) -> list[np.ndarray]:
    """The arrays of these shapes whose entries lie end to end in `vector`."""
    parts = np.split(vector, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
