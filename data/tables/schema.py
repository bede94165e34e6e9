"""The public description of a table: how each column's values become codes, and come back."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

MOST_CODES = 1000
"""The most codes that one column can have."""

DAY = 86_400
DURATION = "duration"
"""The `format` of a length of time, as in `1 days 04:05:11`."""

_CANDIDATES = 60  # Moments of a bin, among which the hours and weekdays choose.
_MOST_CANDIDATES = 2000  # While none has any weight.
MIDNIGHT = -2_208_988_800
"""Times of day lie on the first day of 1900."""


@dataclasses.dataclass(frozen=True)
class Column:
    """One column. Its codes are its `categories`, its `values`, its bins, and then "missing".

    Attributes:
      name: As in the header.
      kind: `category`, `number`, `date`, or `identifier`, which is not modelled.
      categories: The texts of a category; among numbers or dates, markers such as `>89`.
      other: The category that takes all texts not listed. Without one, they are refused.
      values: Numbers or dates that have a code to themselves. Dates are seconds since 1970.
      minimum: The lower end of the binned range. Values outside the range are clipped.
      maximum: Its upper end.
      bins: How many parts the range has; 0 if there are only `values`.
      decimals: A number's decimal places.
      prefix: What stands before a number, such as a currency.
      suffix: What stands after it.
      format: A date's `strftime` format.
      missing: Whether a cell can be empty.
      scale: On which the parts are equal: `linear`, or `log`, which also takes 0 and below.
      edges: Where the bins after the first start, in place of equal parts.
      step: Binned values lie a whole number of these from the minimum. For dates, in seconds.
      monthly: Whether binned dates are the first of a month.
      hours: How likely each of the 24 is within a bin, if they are not alike.
      weekdays: The same for the days from Monday on.
      after: Names an earlier date. All amounts of this column are then gaps from that.
      decimal_comma: Whether the files' `1,234` has decimals, and their `1.234` has none.
      lenient: Whether a cell that has no code takes the `fallback`, in place of being refused.
    """

    name: str
    kind: str
    categories: Sequence[str] = ()
    other: str = ""
    values: Sequence[float] = ()
    minimum: float = 0.0
    maximum: float = 0.0
    bins: int = 0
    decimals: int = 0
    prefix: str = ""
    suffix: str = ""
    format: str = ""
    missing: bool = True
    scale: str = "linear"
    edges: Sequence[float] = ()
    step: float = 0.0
    monthly: bool = False
    hours: Sequence[float] = ()
    weekdays: Sequence[float] = ()
    after: str = ""
    decimal_comma: bool = False
    lenient: bool = False

    @property
    def resolution(self) -> float:
        """The least difference that its texts can show."""
        if self.kind == "date":
            seconds = "%S" in self.format or self.format == DURATION
            return 1 if seconds else 60 if "%M" in self.format else DAY
        return 10.0**-self.decimals

    @property
    def is_clock(self) -> bool:
        """Whether it holds times of day."""
        return "%M" in self.format and not any(day in self.format for day in ("%d", "%j"))

    def _steps_to(self, numbers: np.ndarray) -> np.ndarray:
        """From the minimum."""
        if self.monthly:
            return (_months(numbers) - _months(self.minimum)).astype(float)
        return np.rint((numbers - self.minimum) / (self.step or self.resolution))

    def _at(self, steps: np.ndarray) -> np.ndarray:
        if self.monthly:
            return (_months(self.minimum) + steps.astype(int)).astype("M8[s]").astype(float)
        return np.minimum(self.minimum + steps * (self.step or self.resolution), self.maximum)

    @functools.cached_property
    def _edges(self) -> np.ndarray:
        """The bins' ends, in steps from the minimum. A range of few steps has a bin for each."""
        if not self.bins:
            return np.zeros(1)
        points = self._steps_to(np.array(self.maximum)) + 1
        if self.edges or self.scale == "log":
            inner = self._steps_to(np.array(self.edges) if self.edges else self._log_edges())
            return np.unique([0, *inner, points])
        return np.unique(np.ceil(np.linspace(0, points, self.bins + 1).round(6)))

    def _log_edges(self) -> np.ndarray:
        unit = self.step or self.resolution
        low, high = np.arcsinh(np.array([self.minimum, self.maximum]) / unit)
        return unit * np.sinh(np.linspace(low, high, self.bins + 1)[1:-1])

    @property
    def size(self) -> int:
        return len(self.categories) + len(self.values) + len(self._edges) - 1 + self.missing

    @property
    def fallback(self) -> int:
        """The code of `other`, or else of missing, the middle bin, or the first that is listed."""
        if self.other:
            return list(self.categories).index(self.other)
        if self.missing:
            return self.size - 1
        if self.bins:
            return self.size - 1 - (len(self._edges) - 1) // 2
        return len(self.categories) if self.values else 0

    def number_codes(self, numbers: np.ndarray) -> np.ndarray:
        """The codes of finite numbers; −1 for one that has none."""
        codes = np.full(len(numbers), -1)
        if self.bins:
            steps = self._steps_to(numbers.clip(self.minimum, self.maximum))
            codes = len(self.values) + np.searchsorted(self._edges[1:-1], steps, "right")
        elif self.lenient and self.values:
            order = np.argsort(self.values)
            rising = np.array(self.values)[order]
            codes = order[np.searchsorted((rising[1:] + rising[:-1]) / 2, numbers)]
        listed = pd.Index(np.rint(np.array(self.values, float) / self.resolution))
        exact = listed.get_indexer(np.rint(numbers / self.resolution))
        codes = np.where(exact >= 0, exact, codes)
        return np.where(codes < 0, -1, len(self.categories) + codes)

    def numbers(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Decodes `codes`, to NaN for texts. A bin gives a value drawn from it."""
        texts = [np.nan] * len(self.categories)
        numbers = np.array([*texts, *self.values, *[np.nan] * (self.size + 1)])[codes]
        bins = codes - len(self.categories) - len(self.values)
        binned = (bins >= 0) & (bins < len(self._edges) - 1)
        low, high = self._edges[bins[binned]], self._edges[bins[binned] + 1]

        def uniform(rows: Any) -> np.ndarray:
            spans = (high - low)[rows]
            return self._at(np.floor(low[rows] + rng.random(len(spans)) * spans))

        drawn, total = uniform(slice(None)), np.zeros(len(low))
        for attempt in range(_MOST_CANDIDATES if self.hours or self.weekdays else 0):
            if not len(rows := np.flatnonzero((total == 0) | (attempt < _CANDIDATES))):
                break
            weight = self._weight(candidate := uniform(rows))
            total[rows] += weight
            taken = rng.random(len(rows)) * total[rows] < weight
            drawn[rows[taken]] = candidate[taken]
        numbers[binned] = drawn
        return numbers

    def code_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest number of each code; NaN for a text."""
        texts, missing = [np.nan] * len(self.categories), [np.nan] * self.missing
        ends = self._at(self._edges[:-1]), self._at(self._edges[1:] - 1)
        least, most = (np.array([*texts, *self.values, *end, *missing]) for end in ends)
        return least, most

    def _weight(self, seconds: np.ndarray) -> np.ndarray:
        days, hours = np.divmod((seconds // 3600).astype(np.int64), 24)
        thursday = 3  # The first day of 1970.
        by_day = np.take(self.weekdays or [1] * 7, (days + thursday) % 7)
        return by_day * np.take(self.hours or [1] * 24, hours)

    def texts(self, codes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """The table's texts, for codes and their decoded `numbers`."""
        distinct, ids = np.unique(numbers, return_inverse=True)
        texts = np.array(list(map(self.show, distinct)), object)[ids]
        listed = codes < len(self.categories)
        texts[listed] = np.array(self.categories, object)[codes[listed]]
        return texts

    def show(self, number: float) -> str:
        if np.isnan(number):
            return ""
        if self.format == DURATION:
            return str(pd.Timedelta(seconds=round(number)))
        if self.kind == "date":
            return pd.Timestamp(round(number), unit="s").strftime(self.format)
        sign = "-" * bool(round(number, self.decimals) < 0)
        return f"{sign}{self.prefix}{abs(number):.{self.decimals}f}{self.suffix}"

    def code_names(self) -> list[str]:
        """A short name for each code, for plots."""
        show = (lambda gap: f"+{gap / DAY:.3g} days") if self.after else self.show
        starts = [f"{show(start)}…" for start in self._at(self._edges[:-1])]
        return [*self.categories, *map(show, self.values), *starts, *["missing"] * self.missing]


def _months(seconds: np.ndarray | float) -> np.ndarray:
    return np.asarray(seconds).astype(np.int64).astype("M8[s]").astype("M8[M]")


@dataclasses.dataclass(frozen=True)
class Cost:
    """What it cost to learn a schema privately.

    Attributes:
      rho: The ρ of its noisy counts.
      delta: The δ of its thresholds.
      unit: What those protect.
      seeded: Whether its noise followed from a seed, and so hides nothing.
      paid_by: The receipt of the release that has published it, or "".
    """

    rho: float
    delta: float
    unit: str
    seeded: bool = False
    paid_by: str = ""


@dataclasses.dataclass(frozen=True)
class Schema:
    """A table's columns.

    Attributes:
      columns: In the table's order.
      label: The name of the column that classifiers predict, if any.
      rows: The table's size, if that is public.
      inferred: Whether it was read off the data, so that no privacy guarantee covers it.
      cost: If any of it was learnt privately.
      source_bytes: The content of the file that it was read from, if any.
    """

    columns: Sequence[Column]
    label: str = ""
    rows: int | None = None
    inferred: bool = False
    cost: Cost | None = None
    source_bytes: bytes = dataclasses.field(default=b"", compare=False, repr=False)

    @property
    def modelled(self) -> list[Column]:
        return [column for column in self.columns if column.kind != "identifier"]

    def numbers(
        self,
        rows: np.ndarray,
        rng: np.random.Generator,
        known: Mapping[int, np.ndarray] | None = None,
    ) -> np.ndarray:
        """A number or date for each code, or NaN. Some columns' may be `known`, by position."""
        pairs = zip(self.modelled, rows.T.astype(np.int64), strict=True)
        drawn = {column.name: column.numbers(codes, rng) for column, codes in pairs}
        starts = {column.name: column.after for column in self.modelled}

        ends = {c.name: MIDNIGHT + DAY - c.resolution for c in self.modelled if c.is_clock}
        for position, amounts in (known or {}).items():
            name = self.modelled[position].name
            drawn[name], starts[name] = amounts, ""

        def whole(name: str) -> np.ndarray:
            if not starts[name]:
                return drawn[name]
            return np.minimum(drawn[name] + whole(starts[name]), ends.get(name, np.inf))

        return np.array(list(map(whole, drawn))).T

    def texts(self, rows: np.ndarray, numbers: np.ndarray) -> dict[str, np.ndarray]:
        """Each column's cells. Identifiers are numbered afresh."""
        cells = zip(self.modelled, rows.T, numbers.T, strict=True)
        texts = {column.name: column.texts(codes, amounts) for column, codes, amounts in cells}
        fresh = np.arange(1, len(rows) + 1).astype(str).astype(object)
        return {column.name: texts.get(column.name, fresh) for column in self.columns}


def coded_column(name: str, size: int) -> Column:
    """A column whose cells are their own codes."""
    return Column(name, "category", [str(code) for code in range(size)], missing=False)


@dataclasses.dataclass(frozen=True)
class TableSpec:
    """The public description of a table, which is all that a generator is told of it.

    A generator sees each cell as a code: a whole number that stands for a category or a bin.

    Attributes:
      names: The names of the modelled columns, which excludes identifiers.
      sizes: The number of codes of each column. They run from 0 to `size - 1`.
      label: The index of the column that classifiers predict, or None.
      rows: The number of rows if it is public, or None.
      workload: The marginals that the synthetic table should preserve, each as column indices.
    """

    names: tuple[str, ...]
    sizes: tuple[int, ...]
    label: int | None
    rows: int | None
    workload: tuple[tuple[int, ...], ...]
