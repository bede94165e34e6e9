"""Finds the step between a column's values, the rhythm of dates, and dates that follow others."""

import dataclasses
import itertools
from collections.abc import Mapping

import numpy as np

from fedgenbench.data.tables.columns import (
    Amounts,
    Number,
)
from fedgenbench.data.tables.date_columns import Date
from fedgenbench.data.tables.dates import DAY, THURSDAY
from fedgenbench.data.tables.learning.counting import Counter
from fedgenbench.data.tables.learning.forms import CLEAR

_NUMBER_STEPS = 1, 5, 10, 50, 100, 500, 1000, 10**4, 10**5, 10**6  # Each divides the next.
_CLOCK_STEPS = 1, 60, 300, 900, 1800, 3600, DAY
_GAPS = np.array([0, 1, 7, 31, 366]) * DAY
_NEARLY_ALL = 0.97
MOST_DATES = 6


def with_step(counter: Counter, column: Amounts, amounts: np.ndarray, rho: float) -> Amounts:
    """The coarsest step that nearly all amounts keep to. Zero keeps to any, and has no vote."""
    unit, known = column.resolution, np.isfinite(amounts) & (amounts != 0)
    steps = (
        _NUMBER_STEPS
        if isinstance(column, Number)
        else [s / unit for s in _CLOCK_STEPS if s >= unit]
    )
    whole = np.rint(amounts[known] / unit)
    levels = sum(whole % step == 0 for step in steps) - 1
    if isinstance(column, Date):
        moments = amounts[known].astype(np.int64).astype("M8[s]")
        levels = np.where(moments == moments.astype("M8[M]"), len(steps), levels)
    cells = np.full(len(amounts), -1)
    cells[known] = levels
    counts, sigma = counter.histogram(cells, len(steps) + isinstance(column, Date), rho)
    if counts.max() < 2 * CLEAR * sigma + 10:
        return column
    finer = np.r_[0, np.cumsum(counts)[:-1]]
    allowed = (1 - _NEARLY_ALL) * counts.sum() + 2 * sigma * np.sqrt(np.arange(len(counts)))
    allowed = np.minimum(allowed, counts.sum() / 4)
    level = int(np.argmin(np.r_[(finer <= allowed)[1:], False]))
    if level == len(steps) and isinstance(column, Date):
        return dataclasses.replace(column, monthly=True)
    step = round(steps[level] * unit, column.decimals)
    return dataclasses.replace(column, step=step) if level else column


def with_rhythm(counter: Counter, column: Date, seconds: np.ndarray, rho: float) -> Date:
    """The shares of hours and weekdays, where the bins are too wide to hold them."""
    if column.monthly or column.maximum - column.minimum < 7 * DAY:
        return column
    timed = column.unit < DAY

    def shares(places: np.ndarray, length: int) -> list[float]:
        cells = np.where(np.isfinite(places), places % length, -1).astype(np.int64)
        counts, sigma = counter.histogram(cells, length, rho / (1 + timed))
        if counts.std() < 1.5 * sigma or counts.min() + 2 * sigma > counts.max() / 2:
            return []
        counts = np.where(counts > 2 * sigma, counts, 0)
        return np.ceil(100 * counts / counts.sum()).tolist() if counts.any() else []

    hours = shares(seconds // 3600, 24) if timed else []
    return dataclasses.replace(column, hours=hours, weekdays=shares(seconds // DAY + THURSDAY, 7))


def pairs_of_dates(columns: Mapping[str, Date]) -> list[tuple[str, str]]:
    dated = list(columns)[:MOST_DATES]
    return [
        (one, other)
        for one, other in itertools.combinations(dated, 2)
        if len({(columns[key].resolution, columns[key].is_clock) for key in (one, other)}) == 1
    ]


def starts(
    counter: Counter, columns: Mapping[str, Date], seconds: Mapping[str, np.ndarray], rho: float
) -> dict[str, str]:
    """For each date that nearly always follows another within a year, the nearest such one.

    Each of the `pairs_of_dates` costs `rho`.
    """
    found = []
    for one, other in pairs_of_dates(columns):
        gaps, there = seconds[other] - seconds[one], np.isfinite([seconds[one], seconds[other]])
        # The cells: equal, then 5 lengths of gap in each direction, and then one date alone.
        cells = np.searchsorted(_GAPS, abs(gaps)) + len(_GAPS) * (gaps < 0)
        cells = np.select([there.all(axis=0), there[1], there[0]], [cells, 11, 12], -1)
        counts, sigma = counter.histogram(cells, 13, rho)
        for later, earlier, lengths, against in (
            (other, one, counts[0:5], counts[[*range(5, 11), 11]]),
            (one, other, counts[[0, 6, 7, 8, 9]], counts[[*range(1, 6), 10, 12]]),
        ):
            held = lengths.sum()
            allowed = min((1 - _NEARLY_ALL) * held + 2 * sigma * len(against) ** 0.5, held / 4)
            if held > CLEAR * sigma * len(lengths) ** 0.5 + 20 and against.sum() <= allowed:
                found.append((lengths @ np.arange(5) / held, later, earlier))
    chosen: dict[str, str] = {}
    for _, later, earlier in sorted(found):
        first = earlier
        while first in chosen:
            first = chosen[first]
        if later not in chosen and first != later:  # Equal columns would form a ring.
            chosen[later] = earlier
    return chosen
