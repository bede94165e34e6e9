"""Bounds what one example, or one client, adds to a sum."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

_CHUNK = 256


def clipped_sum(
    vectors: Callable[[Any], Any], examples: Any, norm: float, by_client: bool
) -> np.ndarray:
    """The sum of `vectors(examples)`, with each entry or else the whole sum clipped to `norm`."""
    alike = functools.partial(np.allclose, rtol=1e-3, atol=1e-4 * norm, equal_nan=True)

    def of(part: Any) -> np.ndarray:
        entries = np.asarray(vectors(part), np.float64)
        if entries.shape[:1] != (len(part),):
            raise ValueError(
                f"A private sum needs an entry for each of {len(part)} examples, not an array of "
                f"shape {entries.shape}."
            )
        return entries

    def summed(part: Any) -> np.ndarray:
        entries = of(part)
        if by_client:
            return entries.sum(axis=0)
        if len(part) > 1 and not alike(entries[-1], of(part[-1:])[0]):
            raise ValueError(
                "In a private sum, an example's entry must depend on that example alone. This one "
                "changes with the other examples, or at random."
            )
        return _clipped(entries, norm).sum(axis=0)

    starts = range(0, max(len(examples), 1), _CHUNK)  # An empty client shows the shape too.
    total = np.sum([summed(examples[start : start + _CHUNK]) for start in starts], axis=0)
    return (_clipped(total[None], norm)[0] if by_client else total).astype(np.float32)


def _clipped(entries: np.ndarray, norm: float) -> np.ndarray:
    """An entry that is not finite adds nothing, since a NaN in the sum would give it away."""
    axes = tuple(range(1, entries.ndim))
    entries = np.where(np.isfinite(entries).all(axis=axes, keepdims=True), entries, 0)
    lengths = np.sqrt(np.square(entries).sum(axis=axes, keepdims=True))
    return entries * (norm / np.maximum(lengths, norm))
