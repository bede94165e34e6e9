"""Finds where a column's numbers lie: on a fixed grid first, and then on ever finer ones.

Numbers are whole steps here. Cell i of a grid holds those from `edges[i]` to below `edges[i + 1]`.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fedgenbench.data.tables.learning.counting import Counter, sigma_of
from fedgenbench.data.tables.learning.forms import CLEAR

# In standard deviations of the noise.
_WORTH_KEEPING = 0.5
_SURE = 4.0  # The first grid has over a hundred cells.
_AGAIN = 2.0
_PIECE = 3.0
_FAR_COUNT = 2.5
_PER_DISTANCE = 1.5

_WIDEST = 4  # Neighbours that are judged together.
_REACH = 4
_MOST_PIECES = 150
_MOST_BINS = 26
_MOST_POINTS = 32  # Up to so many, each number can have a bin to itself.


class Histogram(NamedTuple):
    edges: np.ndarray
    counts: np.ndarray
    sigma: float

    def cells_of(self, steps: np.ndarray) -> np.ndarray:
        """−1 for NaN, and beyond the grid."""
        cells = np.searchsorted(self.edges, steps, "right") - 1
        return np.where(cells < len(self.edges) - 1, cells, -1)

    def clear_cells(self, deviations: float) -> np.ndarray:
        """Those that stand out of the noise, alone or as the fullest of a few neighbours."""
        found = []
        for width in range(1, min(_WIDEST, len(self.counts)) + 1):
            windows = np.lib.stride_tricks.sliding_window_view(self.counts, width)
            clear = windows.sum(axis=1) > 0.5 + deviations * self.sigma * width**0.5
            found.append(np.flatnonzero(clear) + windows[clear].argmax(axis=1))
        return np.concatenate(found)

    @property
    def is_empty(self) -> bool:
        return not len(self.clear_cells(CLEAR))


def doubling_grid(powers: int) -> np.ndarray:
    """A cell for 0, and one for each sign and power of 2."""
    rising = 2.0 ** np.arange(powers)
    return np.unique(np.r_[1 - rising, rising])


def measured(counter: Counter, steps: np.ndarray, edges: np.ndarray, rho: float) -> Histogram:
    blank = Histogram(edges, np.zeros(0), 0.0)
    return Histogram(edges, *counter.histogram(blank.cells_of(steps), len(edges) - 1, rho))


def zoomed(counter: Counter, steps: np.ndarray, coarse: Histogram, rho: float) -> Histogram | None:
    """Spends `rho` on two finer grids, each of which splits the full cells of the one before.

    None if they show that those cells were full of noise alone.
    """
    fresh = []

    def finer(cells: Histogram) -> Histogram:
        fresh.append(measured(counter, steps, _split(cells, sigma_of(rho / 2)), rho / 2))
        return _consistent(cells, fresh[-1])

    first = _near_the_bulk(stretch := _likely_stretch(coarse), finer(stretch))
    second = finer(_trimmed(first, first.counts, 0.5))
    if not any(len(again.clear_cells(_AGAIN)) for again in fresh):
        return None
    return _trimmed(second, _without_far_noise(second), 1.0)


def _near_the_bulk(coarse: Histogram, pieces: Histogram) -> Histogram:
    """Without numbers over four times as large as those of any cell that a second count confirms.

    Noise makes a few of the many empty cells look full, but seldom the same one twice.
    """
    starts = np.searchsorted(pieces.edges, coarse.edges[:-1])
    both = coarse._replace(counts=np.add.reduceat(pieces.counts, starts))
    fullest = np.convolve(np.r_[0, both.counts, 0], [1, 2, 1], "valid").argmax()
    sure = np.r_[fullest, both.clear_cells(_SURE)]
    reach = _REACH * abs(coarse.edges[np.r_[sure, sure + 1]]).max()
    near = np.flatnonzero((pieces.edges[:-1] >= -reach) & (pieces.edges[1:] <= reach))
    return _between(pieces, near[0], near[-1])


def _between(histogram: Histogram, first: int, last: int) -> Histogram:
    edges, counts, sigma = histogram
    return Histogram(edges[first : last + 2], counts[first : last + 1], sigma)


def _likely_stretch(coarse: Histogram) -> Histogram:
    """The cells whose counts exceed the noise by most, and all that stand out clearly."""
    gains = np.r_[0, np.cumsum(coarse.counts - max(_WORTH_KEEPING * coarse.sigma, 0.5))]
    end = 1 + int(np.argmax(gains[1:] - np.minimum.accumulate(gains)[:-1]))
    kept = [np.argmin(gains[:end]), end - 1, *coarse.clear_cells(_SURE)]
    return _between(coarse, min(kept), max(kept))


def _split(histogram: Histogram, sigma: float) -> np.ndarray:
    """Into pieces that would each stand out of the noise. The outer cells set the bounds."""
    edges, counts, _ = histogram
    each = max(_PIECE * sigma, counts.sum() / _MOST_PIECES, 4)
    pieces = np.maximum(counts // each, 1).astype(int)
    pieces[[0, -1]] = np.maximum(pieces[[0, -1]], 2 + (counts[[0, -1]] > 4 * sigma))
    cuts = (np.linspace(edges[i], edges[i + 1], n + 1) for i, n in enumerate(pieces))
    return np.unique(np.ceil(np.concatenate(list(cuts))))


def _consistent(parents: Histogram, pieces: Histogram) -> Histogram:
    """The nearest counts that are not negative, and add up to the best guess of each cell's."""
    groups = np.split(pieces.counts, np.searchsorted(pieces.edges, parents.edges[1:-1]))
    counts = []
    for before, group in zip(parents.counts, groups, strict=True):
        weights = parents.sigma**-2, pieces.sigma**-2 / len(group)
        total = max(0, np.average([before, group.sum()], weights=weights))
        excess = (np.cumsum(np.sort(group)[::-1]) - total) / np.arange(1, len(group) + 1)
        counts.append((group - excess.max()).clip(0))
    return pieces._replace(counts=np.concatenate(counts))


def _without_far_noise(histogram: Histogram) -> np.ndarray:
    """The counts, with 0 for small ones. The farther from the quartiles, the more a cell needs."""
    edges, counts, sigma = histogram
    ends = np.r_[0, np.cumsum(counts + 1e-9)]
    low, high = np.interp(np.array([0.25, 0.75]) * ends[-1], ends, edges)
    distance = np.maximum(low - edges[:-1], edges[1:] - 1 - high) / max(high - low, 1)
    needed = np.minimum(_PER_DISTANCE * distance, _FAR_COUNT) * sigma
    return np.where(counts < np.minimum(needed, counts.max()), 0, counts)


def _trimmed(histogram: Histogram, counts: np.ndarray, deviations: float) -> Histogram:
    """Without the outer cells whose `counts` are small together."""
    least = min(deviations * histogram.sigma + 0.5, counts.sum() / 20)
    first, from_end = (np.argmax(np.cumsum(side) > least) for side in (counts, counts[::-1]))
    return _between(histogram, int(first), len(counts) - 1 - int(from_end))


def bin_edges(
    histogram: Histogram, sigma: float, spikes: Iterable[float], taken: int
) -> np.ndarray:
    """The ends of bins at the quantiles, with a bin for each spike.

    There are as many as can be told from noise of `sigma`, and finer ones in the tails. The
    column's special values have `taken` some of its codes.
    """
    edges, counts = histogram.edges, histogram.counts.clip(1e-9)
    total = counts.sum()
    count = int(np.clip(total / (3 * sigma + 2), 4, max(4, _MOST_BINS - taken)))
    if edges[-1] - edges[0] <= min(_MOST_POINTS, 2 * count):
        return np.arange(edges[0], edges[-1] + 1)
    tails = np.array([1 / 2, 1 / 4, 1 / 12, 1 / 36]) / count
    tails = tails[tails * total > sigma + 1]
    levels = np.r_[tails[:2], np.arange(1, count) / count, 1 - tails]
    inner = np.interp(levels * total, np.r_[0, np.cumsum(counts)], edges).round()
    own = [edge for spike in spikes for edge in (spike, spike + 1)]
    return np.unique(np.clip([edges[0], *inner, *own, edges[-1]], edges[0], edges[-1]))
