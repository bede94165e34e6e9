"""Counts over a few columns of a coded table, and workloads of such marginals."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

Marginal = tuple[int, ...]
"""The positions of some columns, in ascending order."""


def cells(sizes: Sequence[int], marginal: Iterable[int]) -> int:
    return math.prod(sizes[column] for column in marginal)


def cell_of(rows: np.ndarray, sizes: Sequence[int], marginal: Iterable[int]) -> np.ndarray:
    """Each row's place among the marginal's cells, in row-major order."""
    places = np.zeros(len(rows), np.int64)
    for column in marginal:
        places *= sizes[column]
        places += rows[:, column]
    return places


def counts(rows: np.ndarray, sizes: Sequence[int], marginal: Marginal) -> np.ndarray:
    return np.bincount(cell_of(rows, sizes, marginal), minlength=cells(sizes, marginal))


def distance(
    rows: np.ndarray, sizes: Sequence[int], marginal: Marginal, shares: np.ndarray, total: float
) -> float:
    """‖counts − total · shares‖₁, where `shares` sum to 1. Skips empty cells if rows are few."""
    if shares.size <= 8 * len(rows):
        return float(abs(counts(rows, sizes, marginal) - total * shares).sum())
    occupied, observed = np.unique(cell_of(rows, sizes, marginal), return_counts=True)
    expected = total * shares[occupied]
    return float(total + (abs(observed - expected) - expected).sum())


def draw_workload(
    columns: int, size: int, seed: int, holding: int | None = None, apart: Sequence[Marginal] = ()
) -> list[Marginal]:
    """Draws up to `size` triples of columns, or takes all columns if there are fewer than three.

    Each triple contains the column `holding`, if there is one, and none is listed in `apart`.
    """
    excluded = set(apart)
    triples = [
        triple
        for triple in itertools.combinations(range(columns), min(3, columns))
        if (holding is None or holding in triple) and triple not in excluded
    ]
    if len(triples) <= size:
        return triples
    return [triples[i] for i in np.random.default_rng(seed).choice(len(triples), size, False)]


def closure(workload: Iterable[Marginal]) -> list[Marginal]:
    """Every non-empty subset of the workload's marginals, the smallest first."""
    subsets = {
        subset
        for marginal in workload
        for order in range(1, len(marginal) + 1)
        for subset in itertools.combinations(marginal, order)
    }
    return sorted(subsets, key=lambda subset: (len(subset), subset))


def weight(marginal: Marginal, workload: Iterable[Marginal]) -> int:
    return sum(column in member for member in workload for column in marginal)
