"""What each cell of a column looks like, and which of those forms many people have."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedgenbench.data.tables import dates, inference, values
from fedgenbench.data.tables.learning.counting import Counter, sigma_of
from fedgenbench.data.tables.values import FileColumn, NumberStyle, is_missing

CLEAR = 3.5
"""By so many standard deviations a count stands out of the noise."""

_LIKELY = 2.5
_DIGIT = re.compile(r"\d([.,]00?)?")
_FINEST = 6  # More decimals are rounded up to a multiple, since floats vary in their length.


class DateStyle(NamedTuple):
    """A format, with the day before the month where the two can be confused."""

    format: str


Form = str | int | NumberStyle | DateStyle
"""A text as it stands, with "" for a missing one; a number from 0 to 9; or the style of another."""

# These need no threshold, since no row brings them into being.
_PUBLIC: list[Form] = [
    *("", "NA", *range(10)),
    *(NumberStyle(), NumberStyle(mark=".", decimals=1), NumberStyle(mark=".", decimals=2)),
    DateStyle("%Y-%m-%d"),
]


class RawColumn:
    """One column's cells in all files. Row i holds `texts[ids[i]]`."""

    def __init__(self, parts: Sequence[FileColumn], only_texts: bool = False) -> None:
        self.name = parts[0].cells.name
        self.parts = [part.alone() for part in parts]
        self.texts = [text for part in parts for text in part.cells.texts]
        starts = np.cumsum([0, *(len(part.cells.texts) for part in parts[:-1])])
        self.ids = np.concatenate([p.cells.ids + s for p, s in zip(parts, starts, strict=True)])
        self._only_texts = only_texts or inference.is_named_like_codes(self.name)

    @functools.cached_property
    def spellings(self) -> list[str]:
        return ["" if is_missing(t) else unicodedata.normalize("NFC", t) for t in self.texts]

    @functools.cached_property
    def forms(self) -> Sequence[Form]:
        if self._only_texts:
            return self.spellings
        forms = list(map(_form, self.spellings))
        for form, seconds in reversed(dates.each_alone(self.texts).items()):
            style = DateStyle(dates.in_order(form, day_first=True))
            fits = dates.in_usual_years(seconds) if dates.is_digits(form) else np.isfinite(seconds)
            for place in np.flatnonzero(fits):
                forms[place] = style
        return forms


def _form(text: str) -> Form:
    if _DIGIT.fullmatch(text):
        return int(text[0])
    style = values.number_style(text)
    if style and style.decimals > _FINEST:
        return style._replace(decimals=-(-style.decimals // _FINEST) * _FINEST)
    return style or text


@dataclasses.dataclass(frozen=True)
class Survey:
    """The forms that a column was found to hold, each with its noisy count.

    Attributes:
      texts: Those that are neither numbers nor dates, the most common first.
      digits: The numbers from 0 to 9.
      thin_digits: The count of other such numbers, if they stand out only together.
      numbers: The styles of all other numbers.
      dates: The styles of dates.
      empty: The count of missing cells.
      sigma: The noise of each count.
    """

    texts: dict[str, float]
    digits: dict[int, float]
    thin_digits: float
    numbers: dict[NumberStyle, float]
    dates: dict[DateStyle, float]
    empty: float
    sigma: float

    @property
    def number_count(self) -> float:
        return sum(self.numbers.values()) + sum(self.digits.values()) + self.thin_digits

    @property
    def amount_count(self) -> float:
        return max(self.number_count, sum(self.dates.values()))


def survey(counter: Counter, column: RawColumn, rho: float) -> Survey:
    counts, sigma = counter.frequent(column.forms, column.ids, rho, _PUBLIC), sigma_of(rho)

    def clear(count: float, deviations: float = CLEAR) -> float:
        return count if count > 0.5 + deviations * sigma else 0.0

    empty = clear(counts.pop(""), _LIKELY)
    found = {form: counts[form] for form in sorted(counts, key=lambda form: -counts[form])}
    found = {form: count for form, count in found.items() if clear(count)}
    digits = {digit: found[digit] for digit in range(10) if digit in found}
    for digit in (*range(10), *range(9, -1, -1)):  # Codes lie side by side.
        if digits.keys() & {digit - 1, digit + 1} and clear(counts[digit], _LIKELY):
            digits[digit] = counts[digit]
    if found.keys() - {"NA"} in ({0}, {1}):  # A flag keeps its other side, however rare.
        digits = {digit: counts[digit] for digit in (0, 1) if clear(counts[digit], 0)}
    rest = [counts[digit] for digit in range(10) if digit not in digits]
    return Survey(
        {form: count for form, count in found.items() if isinstance(form, str)},
        digits,
        clear(sum(rest), 3 * len(rest) ** 0.5),
        {form: count for form, count in found.items() if isinstance(form, NumberStyle)},
        {form: count for form, count in found.items() if isinstance(form, DateStyle)},
        empty,
        sigma,
    )
