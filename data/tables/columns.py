"""The kinds of column. Each reads its cells, turns them into codes, and writes codes back."""

import abc
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import values
from fedgenbench.data.tables.values import FileColumn, Parsed, is_missing, spelling_key

MOST_CODES = 1000
"""The most codes that one column can have."""

DEFAULT_BINS = 32
OTHER = "other"

Coded = tuple[np.ndarray, np.ndarray]
"""Each row's code, and its number or date. A category has none of those."""


@dataclasses.dataclass(frozen=True)
class Column:
    """Its codes are its `categories`, then any numbers or dates, and then "missing".

    Attributes:
      name: As in the header.
      categories: The texts of a category; among numbers or dates, markers such as `>89`.
      other: The category that takes all texts not listed. Without one, they are refused.
      missing: Whether a cell can be empty.
      lenient: Whether a cell that has no code takes the `fallback`, in place of being refused.
      kind: Its name in a schema's file.
      keys: What that file can say of it, in the order of writing.
    """

    name: str
    categories: Sequence[str] = ()
    other: str = ""
    missing: bool = True
    lenient: bool = False

    kind: ClassVar[str]
    keys: ClassVar[tuple[str, ...]] = ()
    modelled, ranked, bins, after = True, False, 0, ""

    @property
    def size(self) -> int:
        return len(self.categories) + self.missing

    @property
    def variety(self) -> int:
        """How many of its codes stand for a value."""
        return self.size - self.missing - bool(self.other)

    @property
    def fallback(self) -> int:
        """The code of `other`, or else of missing, or else the first."""
        if self.other:
            return list(self.categories).index(self.other)
        return self.size - 1 if self.missing else 0

    def codes_of(self, part: FileColumn, starts: np.ndarray | None = None) -> Coded:
        """−1 for a cell that has no code. `starts` has each row's date that it comes `after`."""
        return self.text_codes(part.cells.texts)[part.cells.ids], np.zeros(0)

    def text_codes(self, texts: Sequence[str]) -> np.ndarray:
        exact = {text: code for code, text in enumerate(self.categories)}
        loose = {spelling_key(text): code for text, code in reversed(exact.items())}
        missing, other = self.size - 1 if self.missing else -1, exact.get(self.other, -1)
        codes = (
            exact.get(text, missing if is_missing(text) else loose.get(spelling_key(text), other))
            for text in texts
        )
        return np.fromiter(codes, np.int16)

    def encode(self, part: FileColumn, starts: np.ndarray | None = None) -> Coded:
        """Like `codes_of`, but a cell that has no code is refused, unless the column is lenient."""
        codes, amounts = self.codes_of(part, starts)
        if self.lenient:
            codes[codes < 0] = self.fallback
        if (codes < 0).any():
            cell = part.cells.rows([np.argmax(codes < 0)])
            (text,) = cell.texts
            cure = "Give the column `missing = true`" if is_missing(text) else self._cure()
            raise InputError(
                f"{cell.place(text)} holds {text!r}, which the schema rules out. {cure}."
            )
        return codes, amounts

    def _cure(self) -> str:
        return "List it among the column's categories, or give the column an `other`"

    def numbers(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Decodes `codes`, to NaN for texts."""
        return np.full(len(codes), np.nan)

    def texts(self, codes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """The table's texts, for codes and their decoded `numbers`."""
        return np.array([*self.categories, ""], object).take(codes, mode="clip")

    def code_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest number of each code; NaN for a text."""
        return np.full(self.size, np.nan), np.full(self.size, np.nan)

    @property
    def order(self) -> tuple[int, ...]:
        """Its codes from low to high: missing, texts by the alphabet, and then numbers."""
        numbers, texts = self.code_ranges()[0], [*self.categories, *[""] * self.size]
        numbers[: len(self.categories)] = pd.to_numeric(list(self.categories), errors="coerce")
        numbers[np.isnan(numbers)] = -np.inf
        return tuple(sorted(range(self.size), key=lambda code: (numbers[code], texts[code])))

    def code_names(self) -> list[str]:
        """A short name for each code, for plots."""
        return [*self.categories, *["missing"] * self.missing]


class Identifier(Column):
    """A column that is not modelled, but numbered afresh."""

    kind, modelled, variety = "identifier", False, 0


class Category(Column):
    kind, keys = "category", ("categories", "other", "missing", "lenient")


def coded_column(name: str, size: int) -> Category:
    """A column whose cells are their own codes."""
    return Category(name, [str(code) for code in range(size)], missing=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Amounts(Column, abc.ABC):
    """Numbers or dates. Between its markers and "missing" lie its `values`, and then its bins.

    Attributes:
      values: Those that have a code to themselves.
      minimum: The lower end of the binned range. Values outside the range are clipped.
      maximum: Its upper end.
      bins: How many parts the range has; 0 if there are only `values`.
      scale: On which the parts are equal: `linear`, or `log`, which also takes 0 and below.
      edges: Where the bins after the first start, in place of equal parts.
      step: Binned values lie a whole number of these from the minimum.
      setting: What settles a cell that can be read in two ways.
    """

    values: Sequence[float] = ()
    minimum: float = 0.0
    maximum: float = 0.0
    bins: int = 0
    scale: str = "linear"
    edges: Sequence[float] = ()
    step: float = 0.0

    setting: ClassVar[str]
    ranked, decimals, monthly = True, 0, False

    @property
    @abc.abstractmethod
    def resolution(self) -> float:
        """The least difference that its texts can show."""

    @abc.abstractmethod
    def _parse(self, part: FileColumn) -> Parsed: ...

    @abc.abstractmethod
    def show(self, number: float) -> str: ...

    def rounded(self, numbers: np.ndarray) -> np.ndarray:
        return numbers.round(self.decimals)

    def typed(self, text: str) -> tuple[float, float]:
        """The least and the greatest amount that a user means by this text in a command.

        Raises a `ValueError` that holds an example.
        """
        try:
            return float(text), float(text)
        except ValueError:
            raise ValueError("17.5") from None

    def as_literal(self, amount: float) -> Any:
        """For a schema's file."""
        return float(amount)

    def of_literal(self, value: Any) -> float:
        if type(value) not in (int, float) or not math.isfinite(value):
            raise ValueError(f"has {value!r} where a number like 17.5 belongs.")
        return float(value)

    def _parsed(self, part: FileColumn) -> Parsed:
        return self._parse(part.alone() if self.lenient else part)

    def read(self, part: FileColumn) -> np.ndarray:
        """Each row's number or date; NaN where it has none."""
        return self._parsed(part).numbers[part.cells.ids]

    def codes_of(self, part: FileColumn, starts: np.ndarray | None = None) -> Coded:
        parsed, cells = self._parsed(part), part.cells
        # A listed value is known by its text too, even a date that lies too far off to be parsed.
        names = [*self.categories, *map(self.show, () if self.after else self.values)]
        listed = {text: code for code, text in enumerate(names)}
        other = listed.get(self.other, -1)
        unread = {text: listed.get(text.removeprefix("'"), other) for text in parsed.unparsed}
        unread |= {text: listed[text] for text in self.categories}
        missing = self.size - 1 if self.missing else -1
        codes = np.array([unread.get(text, missing) for text in cells.texts], np.int16)[cells.ids]
        amounts = np.where(np.isin(cells.texts, self.categories), np.nan, parsed.numbers)[cells.ids]
        codes[np.isfinite(amounts)] = -1
        amounts, modelled = self.counted_from(starts, amounts)
        known = np.isfinite(modelled)
        codes[known] = self.number_codes(modelled[known])
        return codes, amounts

    def counted_from(self, starts: Any, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The amounts, and what is modelled of them."""
        return amounts, amounts

    def _cure(self) -> str:
        example = self.show([*self.values, self.minimum][0])
        return (
            f"It must be a {self.kind} like {example}{' among its values' * (not self.bins)}, or "
            f"among its `markers`. If it is only written in another way, say so: {self.setting}"
        )

    @property
    def unit(self) -> float:
        """The least difference between binned values."""
        return self.step or self.resolution

    def _steps_to(self, numbers: np.ndarray) -> np.ndarray:
        """From the minimum."""
        return np.rint((numbers - self.minimum) / self.unit)

    def _at(self, steps: np.ndarray) -> np.ndarray:
        return np.minimum(self.minimum + steps * self.unit, self.maximum)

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
        low, high = np.arcsinh(np.array([self.minimum, self.maximum]) / self.unit)
        return self.unit * np.sinh(np.linspace(low, high, self.bins + 1)[1:-1])

    @property
    def size(self) -> int:
        return super().size + len(self.values) + len(self._edges) - 1

    @property
    def fallback(self) -> int:
        """Without `other` or missing, the middle bin or the first value."""
        if self.other or self.missing:
            return super().fallback
        return self.size - 1 - (len(self._edges) - 1) // 2 if self.bins else len(self.categories)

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
        """A bin gives a value drawn from it."""
        texts = [np.nan] * len(self.categories)
        numbers = np.array([*texts, *self.values, *[np.nan] * (self.size + 1)])[codes]
        bins = codes - len(self.categories) - len(self.values)
        binned = (bins >= 0) & (bins < len(self._edges) - 1)
        numbers[binned] = self._drawn(self._edges[bins[binned]], self._edges[bins[binned] + 1], rng)
        return numbers

    def _drawn(self, low: np.ndarray, high: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._at(np.floor(low + rng.random(len(low)) * (high - low)))

    def texts(self, codes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        distinct, ids = np.unique(numbers, return_inverse=True)
        shown = np.array(["" if np.isnan(n) else self.show(n) for n in distinct], object)
        return np.where(codes < len(self.categories), super().texts(codes, numbers), shown[ids])

    def code_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        texts, missing = [np.nan] * len(self.categories), [np.nan] * self.missing
        ends = self._at(self._edges[:-1]), self._at(self._edges[1:] - 1)
        least, most = (np.array([*texts, *self.values, *end, *missing]) for end in ends)
        return least, most

    def _label(self, number: float) -> str:
        return self.show(number)

    def code_names(self) -> list[str]:
        starts = [f"{self._label(start)}…" for start in self._at(self._edges[:-1])]
        listed = *self.categories, *map(self._label, self.values)
        return [*listed, *starts, *["missing"] * self.missing]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Number(Amounts):
    """A column of numbers.

    Attributes:
      decimals: Their decimal places.
      prefix: What stands before one, such as a currency.
      suffix: What stands after it.
      decimal_comma: Whether the files' `1,234` has decimals, and their `1.234` has none.
    """

    decimals: int = 0
    prefix: str = ""
    suffix: str = ""
    decimal_comma: bool = False

    kind, setting = "number", "--set table.decimal=point or comma, or SITE:comma for one site"
    keys: ClassVar[tuple[str, ...]] = (
        *("values", "minimum", "maximum", "bins", "missing", "decimals", "prefix", "suffix"),
        *("markers", "scale", "edges", "step", "decimal_comma", "other", "lenient"),
    )

    @property
    def resolution(self) -> float:
        return 10.0**-self.decimals

    def _parse(self, part: FileColumn) -> Parsed:
        if self.decimal_comma and part.parsing.delimiter:  # Typed numbers arrive with a point.
            part = part.with_parsing(likely_decimal=",")
        return part.parsed(values.read_numbers, self.prefix + self.suffix)

    def show(self, number: float) -> str:
        sign = "-" * bool(round(number, self.decimals) < 0)
        return f"{sign}{self.prefix}{abs(number):.{self.decimals}f}{self.suffix}"
