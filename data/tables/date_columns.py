"""The columns of dates, times of day and lengths of time. All their amounts are seconds."""

import dataclasses
import datetime
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fedgenbench.data.tables import dates
from fedgenbench.data.tables.columns import Amounts, Column
from fedgenbench.data.tables.dates import DAY, DURATION, MIDNIGHT
from fedgenbench.data.tables.values import FileColumn, Parsed

_CANDIDATES = 60  # Moments of a bin, among which the hours and weekdays choose.
_MOST_CANDIDATES = 2000  # While none has any weight.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Time(Amounts):
    """What its kinds share. In a schema's file, a length of time is in days.

    Attributes:
      format: Its `strftime` format, or `DURATION`.
    """

    format: str = "%Y-%m-%d"

    kind, setting = "date", "--set table.dates=day_first or month_first, or SITE:day_first"
    keys = (
        *("values", "minimum", "maximum", "bins", "missing", "format", "markers", "scale"),
        *("edges", "step", "monthly", "hours", "weekdays", "after", "before", "other", "lenient"),
    )

    @property
    def resolution(self) -> float:
        return 1 if "%S" in self.format else 60 if "%M" in self.format else DAY

    @property
    def is_clock(self) -> bool:
        """Whether it holds times of day."""
        return "%M" in self.format and not re.search("%-?[dj]", self.format)

    def _parse(self, part: FileColumn) -> Parsed:
        return part.parsed(dates.read_dates, self.format)

    def show(self, number: float) -> str:
        text = pd.Timestamp(round(number), unit="s").strftime(self.format)
        return str(int(text)) if self.format.startswith("%-") and text.isdigit() else text

    def typed(self, text: str) -> tuple[float, float]:
        whole = f"1900-01-01 {text}" if self.is_clock else text
        try:
            start = pd.to_datetime(whole, format="ISO8601", utc=True).timestamp()
        except ValueError:
            raise ValueError("09:30" if self.is_clock else "2024-01-31") from None
        is_day = re.fullmatch(r"\d{4}-\d\d-\d\d", text)
        return start, start + (DAY - self.resolution if is_day else 0)

    def as_literal(self, amount: float) -> Any:
        return float(round(amount / DAY, 7))

    def of_literal(self, value: Any) -> float:
        try:
            return float(round(super().of_literal(value) * DAY))
        except ValueError:
            raise ValueError(f"has {value!r} where a number of days like 17.5 belongs.") from None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Date(Time):
    """Moments, as seconds since 1970.

    Attributes:
      monthly: Whether binned dates are the first of a month.
      hours: How likely each of the 24 is within a bin, if they are not alike.
      weekdays: The same for the days from Monday on.
    """

    monthly: bool = False
    hours: Sequence[float] = ()
    weekdays: Sequence[float] = ()

    def _parse(self, part: FileColumn) -> Parsed:
        parsed = super()._parse(part)
        if "%y" not in self.format or not (part.parsing.declared and self.bins):
            return parsed
        numbers = dates.within_century(parsed.numbers, self.minimum, self.maximum)
        return dataclasses.replace(parsed, numbers=numbers)

    def as_literal(self, amount: float) -> Any:
        return pd.Timestamp(round(amount), unit="s")

    def of_literal(self, value: Any) -> float:
        if not isinstance(value, datetime.date):
            raise ValueError(f"has {value!r} where a date like 2020-01-31 belongs.")
        return pd.Timestamp(value).tz_localize(None).timestamp()

    def _steps_to(self, numbers: np.ndarray) -> np.ndarray:
        if self.monthly:
            return (dates.months(numbers) - dates.months(self.minimum)).astype(float)
        return super()._steps_to(numbers)

    def _at(self, steps: np.ndarray) -> np.ndarray:
        if self.monthly:
            return (dates.months(self.minimum) + steps.astype(int)).astype("M8[s]").astype(float)
        return super()._at(steps)

    def _drawn(self, low: np.ndarray, high: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        drawn, total = super()._drawn(low, high, rng), np.zeros(len(low))
        for attempt in range(_MOST_CANDIDATES if self.hours or self.weekdays else 0):
            if not len(rows := np.flatnonzero((total == 0) | (attempt < _CANDIDATES))):
                break
            weight = self._weight(candidate := super()._drawn(low[rows], high[rows], rng))
            total[rows] += weight
            taken = rng.random(len(rows)) * total[rows] < weight
            drawn[rows[taken]] = candidate[taken]
        return drawn

    def _weight(self, seconds: np.ndarray) -> np.ndarray:
        days, hours = np.divmod((seconds // 3600).astype(np.int64), 24)
        by_day = np.take(self.weekdays or [1] * 7, (days + dates.THURSDAY) % 7)
        return by_day * np.take(self.hours or [1] * 24, hours)

    def as_gap(self, start: Column, backward: bool) -> "Gap":
        """With no codes for its amounts yet."""
        own = self.name, self.categories, self.other, self.missing, self.lenient
        return Gap(*own, format=self.format, after=start.name, backward=backward)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Gap(Time):
    """Dates that are modelled as their gaps from those of another column.

    Attributes:
      after: Names that column.
      backward: Whether these dates come before those.
    """

    after: str = ""
    backward: bool = False

    @property
    def ends(self) -> tuple[str, str]:
        """The names of the earlier and the later date."""
        return (self.name, self.after) if self.backward else (self.after, self.name)

    @property
    def keeps_order(self) -> bool:
        return min([self.minimum, *self.values]) >= 0

    def gaps(self, starts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """A date on the wrong side is taken for a typing error."""
        gaps = starts - seconds if self.backward else seconds - starts
        return gaps.clip(0) if self.keeps_order else gaps

    def counted_from(self, starts: Any, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if "%y" in self.format:
            first = starts - self.maximum * self.backward
            amounts = dates.within_century(amounts, first, first + self.maximum)
        return amounts, self.gaps(starts, amounts)

    def moments(self, starts: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        seconds = starts - gaps if self.backward else starts + gaps
        return (
            seconds.clip(MIDNIGHT, MIDNIGHT + DAY - self.resolution) if self.is_clock else seconds
        )

    def _cure(self) -> str:
        return f"It must be a date at a listed gap from its row's {self.after}, or a marker"

    def _label(self, number: float) -> str:
        return f"{'+-'[self.backward]}{number / DAY:.3g} days"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Duration(Time):
    """Lengths of time, as in `1 days 04:05:11`."""

    format: str = DURATION

    resolution = 1

    def show(self, number: float) -> str:
        return str(pd.Timedelta(seconds=round(number)))

    def typed(self, text: str) -> tuple[float, float]:
        try:
            seconds = pd.Timedelta(text).total_seconds() if ":" in text else float(text) * DAY
        except ValueError:
            raise ValueError("17.5") from None
        return seconds, seconds


def time_class(form: str, after: str = "") -> type[Time]:
    if form == DURATION:
        return Duration
    if after:
        return Gap
    return Date
