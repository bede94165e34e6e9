"""Chooses codes that keep a column of numbers or dates: its special values, grain and shape."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedgenbench.data.tables.columns import DEFAULT_BINS, Amounts, Column, Number
from fedgenbench.data.tables.date_columns import Date
from fedgenbench.data.tables.dates import DAY
from fedgenbench.data.tables.rules import Order, Rule

_FREQUENT = 0.1  # A value that fills this share of a column gets a code of its own.
_FULLEST_BIN = 0.08  # Beyond this share in one of equal bins, the bins follow the quantiles.
_LEVELS = [0.01, *np.arange(1, 26) / 26, 0.98, 0.99, 0.997, 0.999]  # Finer in a long tail.
_FEWEST_ROWS = 20  # Fewer could show a grain, a rhythm or an order by chance.
_MOST_HEAPS = 8
_SLIPS = 0.03  # The share of rows in which a typing error may break the order of two dates.
MOST_SCATTERED = 250
_CLOCK_STEPS = DAY, 3600, 1800, 900, 600, 300, 60


def fitted(column: Amounts, numbers: np.ndarray) -> Amounts:
    """The column with values and bins for these finite numbers, in place of any it had."""
    distinct, counts = np.unique(numbers, return_counts=True)
    column = dataclasses.replace(column, values=(), minimum=0.0, maximum=0.0, bins=0)
    few = len(distinct) == 1 or len(distinct) <= min(DEFAULT_BINS, len(numbers) / 2)
    if few or (np.quantile(counts, 0.05) > 2 and are_scattered(column, distinct)):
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


def are_scattered(column: Amounts, distinct: np.ndarray) -> bool:
    """Whether these rising numbers are like codes: above 0, mostly whole, and far apart."""
    if not (isinstance(column, Number) and 1 < len(distinct) <= MOST_SCATTERED and distinct[0] > 0):
        return False
    steps = np.diff(np.rint(distinct / column.resolution))
    points = steps.sum() / max(1, math.gcd(*map(int, steps)))
    return bool(points > 3 * len(distinct) and np.median(distinct % 1) == 0)


def _heaps(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The places of values that repeat far more often than those around them, as -9 or 77 do."""
    steps = pd.Series(np.diff(distinct))
    below, above = (side.rolling(3, 1).mean() for side in (steps, steps[::-1]))
    filled = (steps.median() / np.minimum([np.inf, *below], [*above[::-1], np.inf])).clip(0, 1)
    usual = pd.Series(counts).rolling(11, 1, center=True).quantile(0.3, "lower") * filled
    excess = np.where(counts >= 0.002 * counts.sum(), counts / (usual + 1), 0)
    places = np.argsort(-excess, kind="stable")[:_MOST_HEAPS]
    return places[excess[places] > 4]


def _special(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Frequent values, heaps, zero, and repeated ones far from the rest, such as 9999."""
    special = (counts >= max(2, _FREQUENT * counts.sum())) | ((distinct == 0) & (counts > 1))
    special[_heaps(distinct, counts)] = True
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


def with_gaps(
    columns: Mapping[str, Date], dates: Mapping[str, np.ndarray]
) -> tuple[dict[str, Column], list[Rule]]:
    """The dates that are modelled as gaps, and the rules for others that keep an order.

    `dates` has each row's seconds, or NaN.
    """
    pairs = []
    for earlier, later in itertools.permutations(dates, 2):
        if len(gaps := _gaps(columns[earlier], columns[later], dates[earlier], dates[later])):
            alone = np.isfinite(dates[later]) - np.isfinite(dates[earlier]).astype(int)
            pairs.append(Ordered(gaps.mean(), earlier, later, alone.max() < 1, alone.min() > -1))
    starts, orders = anchors(pairs)
    changed: dict[str, Column] = {}
    for key, (start, backward) in starts.items():
        blank = columns[key].as_gap(columns[start], backward)
        missing = blank.missing or columns[start].missing or bool(columns[start].categories)
        lengths = blank.gaps(dates[start], dates[key])
        changed[key] = fitted(dataclasses.replace(blank, missing=missing), lengths[lengths >= 0])
    return changed, [Order([columns[key].name for key in pair]) for pair in orders]


def _gaps(earlier: Date, later: Date, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """None unless the order nearly always holds, and the bins alone could break it."""
    known = np.isfinite(gaps := ends - starts)
    alike = (later.resolution, later.monthly) == (earlier.resolution, False)
    ordered = known.sum() >= _FEWEST_ROWS and (gaps[known] < 0).mean() <= _SLIPS
    overlap = ordered and ends[known].min() < starts[known].max()
    return gaps[known].clip(0) if overlap and alike else gaps[:0]


class Ordered(NamedTuple):
    """Two columns of dates that keep an order.

    Attributes:
      distance: Any measure of their usual gap.
      earlier: The one's key.
      later: The other's.
      forward: Whether the later can be a gap from the earlier, which is then never empty.
      backward: The same the other way round.
    """

    distance: float
    earlier: str
    later: str
    forward: bool
    backward: bool


def anchors(pairs: Iterable[Ordered]) -> tuple[dict[str, tuple[str, bool]], list[tuple[str, str]]]:
    """The nearest date that each is a gap from, and whether backward; and the pairs left over."""
    starts: dict[str, tuple[str, bool]] = {}

    def chain(key: str) -> list[tuple[str, bool]]:
        return [starts[key], *chain(starts[key][0])] if key in starts else []

    def follows(key: str, start: str, backward: bool) -> bool:
        return (start, backward) in itertools.takewhile(lambda s: s[1] == backward, chain(key))

    pairs = sorted(pairs, key=lambda pair: pair.distance)
    options = [(p.later, p.earlier, False) for p in pairs if p.forward]
    options += [(p.earlier, p.later, True) for p in pairs if p.backward and not p.forward]
    for key, start, backward in options:
        if key not in starts and key not in dict(chain(start)):  # Equal columns would form a ring.
            starts[key] = start, backward
    both = [(pair.earlier, pair.later) for pair in pairs]
    left = [(a, b) for a, b in both if not (follows(b, a, False) or follows(a, b, True))]
    return starts, [pair for pair in left if pair[::-1] not in both]
