"""Merges neighbouring codes of a column into groups, so that their counts stand out of noise."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from fedgenbench.models.marginals import Marginal

MOST_GROUPS = 3, 7, 16, 40, 128
"""Of a column, at each grain. A finer grain splits the groups of a coarser one."""

CODES = len(MOST_GROUPS)
"""The grain at which each code is a group."""


class Query(NamedTuple):
    """A marginal that counts groups in place of codes."""

    columns: Marginal
    grain: int


class Grains:
    """Takes what `grouped` gives for each column."""

    def __init__(self, groups: Sequence[np.ndarray]) -> None:
        self.groups = groups
        self.sizes = [[int(each[grain].max()) + 1 for each in groups] for grain in range(CODES)]
        self._mergings: dict[tuple[int, int], np.ndarray] = {}

    def shape(self, query: Query) -> tuple[int, ...]:
        return tuple(self.sizes[query.grain][column] for column in query.columns)

    def merged(self, values: np.ndarray, column: int, grain: int) -> np.ndarray:
        """Adds up a row for each code into a row for each group."""
        if grain == CODES:
            return values
        if (column, grain) not in self._mergings:
            identity = np.eye(self.sizes[grain][column], dtype=np.float32)
            self._mergings[column, grain] = identity[:, self.groups[column][grain]]
        return self._mergings[column, grain] @ values

    def spread(self, values: np.ndarray, column: int, grain: int) -> np.ndarray:
        """Gives each code the row of its group."""
        return values if grain == CODES else values[self.groups[column][grain]]

    def coarsened(self, counts: np.ndarray, query: Query, grain: int) -> np.ndarray:
        """The query's flat counts at a grain that is no finer."""
        cells = np.zeros(1, int)
        for column in query.columns:
            parents = np.zeros(self.sizes[query.grain][column], int)
            parents[self.groups[column][query.grain]] = self.groups[column][grain]
            cells = np.add.outer(cells * self.sizes[grain][column], parents).ravel()
        return np.bincount(cells, counts)


def grouped(counts: np.ndarray, order: Sequence[int], least: float) -> np.ndarray:
    """Each code's group at each grain. Groups are stretches of the `order`.

    Each cut is the one that adds most entropy, so groups are about equally full, and a frequent
    code is soon alone. No group has a count below `least`, unless it is the only one.
    """
    ends = np.r_[0, np.cumsum(counts[list(order)])]

    def best_cut(low: int, high: int) -> tuple[float, int, int, int]:
        left, right = ends[low:high] - ends[low], ends[high] - ends[low:high]
        gains = special.entr(left) + special.entr(right) - special.entr(left + right)
        gains[np.minimum(left, right) < least] = 0
        return -gains.max(), low, low + int(gains.argmax()), high

    waiting, cuts = [best_cut(0, len(counts))], list[int]()
    while waiting[0][0] < 0 and len(cuts) < MOST_GROUPS[-1]:
        _, low, cut, high = heapq.heappop(waiting)
        cuts.append(cut)
        heapq.heappush(waiting, best_cut(low, cut))
        heapq.heappush(waiting, best_cut(cut, high))
    places = np.argsort(order)
    each = [np.searchsorted(sorted(cuts[: most - 1]), places, "right") for most in MOST_GROUPS]
    return np.array(each, np.uint8)
