"""Chooses codes that keep a column of numbers or dates: its special values, grain and shape."""

import dataclasses
import itertools
import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from fedgenbench.data.tables.columns import (
    DEFAULT_BINS,
    Amounts,
    Column,
    Number,
)
from fedgenbench.data.tables.date_columns import Date
from fedgenbench.data.tables.dates import DAY

_FREQUENT = 0.1  # A value that fills this share of a column gets a code of its own.
_FULLEST_BIN = 0.08  # Beyond this share in one of equal bins, the bins follow the quantiles.
_LEVELS = [0.01, *np.arange(1, 26) / 26, 0.98, 0.99, 0.997, 0.999]  # Finer in a long tail.
_FEWEST_ROWS = 20  # Fewer could show a grain, a rhythm or an order by chance.
_CLOCK_STEPS = DAY, 3600, 1800, 900, 600, 300, 60


def fitted(column: Amounts, numbers: np.ndarray) -> Amounts:
    """The column with values and bins for these finite numbers, in place of any it had."""
    distinct, counts = np.unique(numbers, return_counts=True)
    column = dataclasses.replace(column, values=(), minimum=0.0, maximum=0.0, bins=0)
    if len(distinct) == 1 or len(distinct) <= min(DEFAULT_BINS, len(numbers) / 2):
        return dataclasses.replace(column, values=distinct.tolist())
    special = _special(distinct, counts)
    rest = np.repeat(distinct[~special], counts[~special])
    bounds = {"minimum": rest[0], "maximum": rest[-1], "bins": DEFAULT_BINS}
    column = dataclasses.replace(column, values=distinct[special].tolist(), **bounds)
    if len(rest) < _FEWEST_ROWS:
        return column
    column = _with_grain(column, rest)
    column = _with_rhythm(column, rest) if isinstance(column, Date) else column
    if np.bincount(column.number_codes(rest)).max() <= _FULLEST_BIN * len(rest) + 5:
        return column
    edges = np.unique(np.quantile(rest, _LEVELS, method="higher"))
    return dataclasses.replace(column, edges=edges[edges > rest[0]].tolist())


def _special(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Frequent values, zero, and placeholders such as 9999: repeated, and far from the rest."""
    special = (counts >= max(2, _FREQUENT * counts.sum())) | ((distinct == 0) & (counts > 1))
    for end, inner, other in ((-1, -2, 1), (0, 1, -2)) * 2:
        left = np.flatnonzero(~special)
        if len(left) > 3 and counts[left[end]] > 1:
            values = distinct[left]
            gap, span = abs(values[end] - values[inner]), abs(values[inner] - values[other])
            special[left[end]] = gap > span
    return special & ~special.all()


def _with_grain(column: Amounts, numbers: np.ndarray) -> Amounts:
    if isinstance(column, Number):
        common = math.gcd(*map(int, np.unique(np.rint(numbers / column.resolution))))
        step = round(common * column.resolution, column.decimals)
        return dataclasses.replace(column, step=step) if common > 1 else column
    step = next((step for step in _CLOCK_STEPS if not (numbers % step).any()), 0)
    if (
        step == DAY
        and isinstance(column, Date)
        and (pd.to_datetime(numbers, unit="s").day == 1).all()
    ):
        return dataclasses.replace(column, monthly=True)
    return dataclasses.replace(column, step=step) if step > column.resolution else column


def _with_rhythm(column: Date, seconds: np.ndarray) -> Date:
    """The shares of hours and weekdays, where the bins are too wide to hold them."""
    span = column.maximum - column.minimum
    if column.monthly or span < 7 * DAY:
        return column

    def shares(values: pd.Index, length: int) -> list[float]:
        counts = np.bincount(values, minlength=length)
        even = counts.min() > counts.max() / 2
        return [] if even else np.ceil(100 * counts / counts.sum()).tolist()

    moments = pd.to_datetime(seconds, unit="s")
    hours = shares(moments.hour, 24) if (seconds % DAY).any() else []
    return dataclasses.replace(column, hours=hours, weekdays=shares(moments.weekday, 7))


def with_gaps(columns: Mapping[str, Date], dates: Mapping[str, np.ndarray]) -> dict[str, Column]:
    """Models a date that never precedes another as its gap from the nearest such one.

    `dates` has each row's seconds, or NaN, for the columns of dates.
    """
    changed, starts = dict[str, Column](), {key: set[str]() for key in dates}
    gaps = {
        (later, earlier): gap
        for later, earlier in itertools.permutations(dates, 2)
        if (gap := _gaps(columns[later], columns[earlier], dates[later], dates[earlier])).size
    }
    for later, earlier in sorted(gaps, key=lambda pair: gaps[pair].mean()):
        if not starts[later] and later not in starts[earlier]:  # Equal columns would form a ring.
            starts[later] = {earlier, *starts[earlier]}
            starts = {k: s | starts[later] if later in s else s for k, s in starts.items()}
            blank, start = columns[later].as_gap(columns[earlier]), columns[earlier]
            missing = blank.missing or start.missing or bool(start.categories)
            changed[later] = fitted(
                dataclasses.replace(blank, missing=missing), gaps[later, earlier]
            )
    return changed


def _gaps(later: Date, earlier: Date, ends: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """None unless the order always holds, and the bins alone could break it."""
    known = np.isfinite(ends)
    gaps = (ends - starts)[known]
    alike = (later.resolution, later.monthly) == (earlier.resolution, False)
    ordered = len(gaps) >= _FEWEST_ROWS and (gaps >= 0).all()
    overlap = ordered and ends[known].min() < starts[known].max()
    return gaps if overlap and alike else gaps[:0]
