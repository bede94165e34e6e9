"""Gives a column of numbers or dates its special values, its bounds and its bins."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from fedgenbench.data.tables import coding
from fedgenbench.data.tables.columns import DEFAULT_BINS, Amounts, Number
from fedgenbench.data.tables.date_columns import Date
from fedgenbench.data.tables.dates import DAY, MIDNIGHT, months
from fedgenbench.data.tables.learning import grain, ranges
from fedgenbench.data.tables.learning.counting import Counter

_FREQUENT = 0.1  # A value that fills this share of a column gets a code of its own.
_MOSTLY = 0.7  # So does each of a few values that fill this share together.
_SPIKE = 0.035  # From this share on, it gets a bin of its own.
_HEAP = 0.005  # Or a code, if it is far more common than the values near it.
_MOST_HEAPS = 8
_MOST_VALUES = 60
_DIGITS = 13  # Those that a float holds for certain.
_YEARS = 1700, 1900, 1940, 1970, 1990, 2004, 2014, 2020, 2024, 2028, 2032, 2040, 2060, 2100, 2250


def fitted(
    counter: Counter,
    column: Amounts,
    amounts: np.ndarray,
    frequent: Mapping[float, float],
    rho: float,
    sigma: float,
) -> Amounts:
    """The column with codes for its amounts, or with none if they are lost in the noise.

    Args:
      counter: Counts the rows.
      column: Says how the amounts are written.
      amounts: Each row's, or NaN.
      frequent: The noisy counts of the amounts that have passed a threshold.
      rho: The most that it may spend.
      sigma: The noise that a generator will roughly have. It limits the number of bins.
    """
    listed = np.isin(amounts.round(column.decimals), list(frequent))
    unit, edges = column.resolution, _first_grid(column)
    rest = np.where(listed, np.nan, amounts)
    coarse = ranges.measured(counter, np.rint(rest / unit), edges, 0.3 * rho)
    few = len(frequent) <= _MOST_VALUES or coding.are_scattered(column, np.sort(list(frequent)))
    if coarse.is_empty and few:
        return dataclasses.replace(column, values=sorted(frequent))

    known, counts = np.array(list(frequent), float), np.array(list(frequent.values()), float)
    cells = coarse.cells_of(np.rint(known / unit))
    totals = coarse.counts + np.bincount(cells + 1, counts, len(edges))[1:]
    total = totals[totals > 2 * coarse.sigma].sum()
    special = (counts >= _FREQUENT * total) | (known == 0) | (cells < 0)
    special[_heaps(known, counts, totals[cells] - counts, np.diff(edges)[cells], cells, total)] = (
        True
    )
    special |= len(known) <= DEFAULT_BINS and counts.sum() > _MOSTLY * total
    column = dataclasses.replace(column, values=sorted(known[special].tolist()))
    totals = totals - np.bincount(cells[special] + 1, counts[special], len(edges))[1:]
    coarse = coarse._replace(counts=totals)
    if coarse.is_empty:
        return column

    amounts = np.where(np.isin(amounts.round(column.decimals), column.values), np.nan, amounts)
    column = grain.with_step(counter, column, amounts, 0.1 * rho)
    dated = isinstance(column, Date) and not column.is_clock
    coarse = _in_steps(column, coarse)
    fine = ranges.zoomed(counter, _steps(column, amounts), coarse, (0.45 if dated else 0.6) * rho)
    if fine is None:
        return column
    spikes = _steps(column, known[~special & (counts >= _SPIKE * total)])
    column = _with_bins(column, ranges.bin_edges(fine, sigma, spikes, len(column.values)))
    if dated and isinstance(column, Date):
        return grain.with_rhythm(counter, column, amounts, 0.15 * rho)
    return column


def _heaps(
    known: np.ndarray,
    counts: np.ndarray,
    beside: np.ndarray,
    widths: np.ndarray,
    cells: np.ndarray,
    total: float,
) -> np.ndarray:
    """The places of frequent values such as -1, 77 or 9999, which bins would smear.

    The rest of each one's cell of the first grid has so many `widths`, and holds `beside` rows.
    """
    in_cell = pd.Series(counts).groupby(cells)
    crowded = in_cell.transform("size") > 3
    usual = np.where(crowded, in_cell.transform("median"), beside.clip(0) / widths)
    excess = np.where((widths > 4) & (counts >= _HEAP * total), counts / (usual + 1), 0)
    if np.count_nonzero(known < 0) <= _MOST_HEAPS:
        excess[(known < 0) & (counts >= _HEAP * total)] = np.inf
    excess[(counts > 2 * beside) & (widths > 8)] = np.inf
    places = np.argsort(-excess, kind="stable")[:_MOST_HEAPS]
    return places[excess[places] > 4]


def _first_grid(column: Amounts) -> np.ndarray:
    """In units of the column's resolution."""
    if isinstance(column, Number):
        return ranges.doubling_grid(min(54 + math.ceil(3.33 * column.decimals), 450))
    if not isinstance(column, Date):
        grid = ranges.doubling_grid(math.floor(math.log2(2**32 / column.resolution)))
        return grid[grid >= 0]
    if column.is_clock:
        return (MIDNIGHT + np.linspace(0, DAY, 5)) / column.resolution
    return np.array([pd.Timestamp(year, 1, 1).timestamp() for year in _YEARS]) / column.resolution


def _steps(column: Amounts, amounts: np.ndarray) -> np.ndarray:
    if not column.monthly:
        return np.rint(amounts / column.unit)
    return np.where(np.isfinite(amounts), months(np.nan_to_num(amounts)).astype(float), np.nan)


def _in_steps(column: Amounts, coarse: ranges.Histogram) -> ranges.Histogram:
    """The first grid in the column's steps, without the cells that hold none."""
    if column.monthly:
        edges = _steps(column, coarse.edges * column.resolution)
    else:
        edges = np.ceil(coarse.edges / round(column.unit / column.resolution))
    wide = np.diff(edges) > 0
    return ranges.Histogram(np.r_[edges[:-1][wide], edges[-1]], coarse.counts[wide], coarse.sigma)


def _with_bins(column: Amounts, edges: np.ndarray) -> Amounts:
    """Takes the bins' ends, in steps."""
    points = np.r_[edges[:-1], edges[-1] - 1]
    if column.monthly:
        amounts = points.astype(np.int64).astype("M8[M]").astype("M8[s]").astype(float)
    else:
        amounts = points * column.unit
    if isinstance(column, Number):
        room = _DIGITS - math.floor(math.log10(abs(amounts).max() or 1))
        column = dataclasses.replace(column, decimals=max(0, min(column.decimals, room)))
    decimals = column.decimals
    low, *inner, high = (round(float(amount), decimals) for amount in amounts)
    one_each = len(edges) - 1 == edges[-1] - edges[0]
    return dataclasses.replace(
        column,
        values=sorted({round(value, decimals) for value in column.values}),
        minimum=low,
        maximum=high,
        bins=len(edges) - 1,
        edges=[] if one_each else sorted(set(inner) - {low}),
        step=column.step if column.step > column.resolution else 0.0,
    )
