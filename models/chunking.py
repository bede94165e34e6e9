"""Cuts examples into pieces that fit into memory."""

import math
from collections.abc import Sequence

SMALL_IMAGE = 64 * 64 * 3
"""The most values in an image for which memory is of no concern."""


def at_once(shape: Sequence[int], usual: int = 250) -> int:
    """How many images take the memory of the `usual` number of small ones, at most."""
    return min(usual, max(1, usual * SMALL_IMAGE // math.prod(shape)))


def chunks(count: int, size: int = 250) -> list[slice]:
    """Cuts `count` examples into pieces small enough to pass through a network at once."""
    return [slice(start, start + size) for start in range(0, count, size)]
