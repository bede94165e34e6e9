"""Finds the step between a column's values, the rhythm of dates, and dates that follow others."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from fedgenbench.data.tables import dates
from fedgenbench.data.tables.coding import Ordered
from fedgenbench.data.tables.columns import Amounts, Number
from fedgenbench.data.tables.date_columns import Date
from fedgenbench.data.tables.dates import DAY, MIDNIGHT, THURSDAY
from fedgenbench.data.tables.learning.counting import Counter
from fedgenbench.data.tables.learning.forms import CLEAR, RawColumn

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


def ordered(
    counter: Counter, columns: Mapping[str, Date], seconds: Mapping[str, np.ndarray], rho: float
) -> Iterator[Ordered]:
    """The pairs of dates that nearly always keep an order. Each of `pairs_of_dates` costs `rho`."""
    for one, other in pairs_of_dates(columns):
        gaps, there = seconds[other] - seconds[one], np.isfinite([seconds[one], seconds[other]])
        # The cells: equal, then 5 lengths of gap in each direction, and then one date alone.
        cells = np.searchsorted(_GAPS, abs(gaps)) + len(_GAPS) * (gaps < 0)
        cells = np.select([there.all(axis=0), there[1], there[0]], [cells, 11, 12], -1)
        counts, sigma = counter.histogram(cells, 13, rho)
        for keys, lengths, against, alone in (
            ((one, other), counts[0:6], counts[6:11], counts[[11, 12]]),
            ((other, one), counts[[0, *range(6, 11)]], counts[1:6], counts[[12, 11]]),
        ):
            held = lengths.sum()
            allowed = min((1 - _NEARLY_ALL) * held + 2 * sigma * 7**0.5, held / 4)
            if held > CLEAR * sigma * len(lengths) ** 0.5 + 20 and against.sum() <= allowed:
                # Gaps of years are no more telling than the dates themselves.
                as_gap = against.sum() + lengths[-1] + alone <= allowed
                yield Ordered(lengths @ np.arange(6) / held, *keys, *as_gap)


def as_clock(counter: Counter, column: Number, raw: RawColumn, rho: float) -> Amounts:
    """The column as times of day like 1745, if nearly no number has 60 minutes or more."""
    numbers = np.concatenate(list(map(column.read, raw.parts)))
    padded = np.array([text.startswith("0") for text in raw.texts], bool)[raw.ids]
    telling = numbers % 50 > 0
    cells = np.where(telling, np.where((numbers % 100 >= 60) | (numbers > 2400), 2, padded), -1)
    (bare, zeros, wrong), sigma = counter.histogram(cells, 3, rho)
    if not 8 * sigma + 20 < bare + zeros or wrong > 2.5 * sigma + 0.02 * (bare + zeros):
        return column

    def seconds(digits: Iterable[float]) -> list[float]:
        minutes = {min(number // 100 * 60 + min(number % 100, 60), 1439) for number in digits}
        return [MIDNIGHT + 60.0 * max(0, minute) for minute in sorted(minutes)]

    form = dates.CLOCK_DIGITS if zeros > 2 * sigma + 1 else "%-H%M"
    low, *edges, high = seconds([column.minimum, *column.edges, column.maximum])
    clock = Date(column.name, lenient=True, format=form, values=seconds(column.values))
    step = 60.0 * column.step if column.step in (5, 10) else 0.0
    return dataclasses.replace(
        clock, minimum=low, maximum=high, bins=column.bins, edges=edges, step=step
    )


def could_be_clock(column: Number) -> bool:
    """Judged by its learnt bounds."""
    plain = not (column.decimals or column.prefix or column.suffix or column.step > 10)
    low, middle, high = np.quantile([column.minimum, *column.edges, column.maximum], [0, 0.5, 1])
    spans_hours = 0 <= low < high - 300 and 400 < middle < 2400 and high < 4096
    return plain and spans_hours and all(0 <= v < 2400 and v % 100 < 60 for v in column.values)
