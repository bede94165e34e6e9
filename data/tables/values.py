"""Reads a column's texts as numbers, and refuses to guess where that is ambiguous."""

import collections
import dataclasses
import decimal
import re
from collections.abc import Iterable

import numpy as np

from fedgenbench.data.errors import InputError
from fedgenbench.data.tables.cells import Cells, Sheet

MISSING = frozenset({"", "?", "n/a", "#n/a", "nan", "null"})
"""In any column. `NA` and `None` can be categories, so they count only among numbers and dates."""

_NO_VALUE = MISSING | {"na", "none", "-", "--", "–", "—", ".", "nat"}
_AMOUNT = re.compile(
    r"(?P<open>\()?(?P<sign>[-+−]?)(?P<prefix>(?:[$€£¥₹]|[A-Z]{3} ) ?)?(?P<inner>[-−]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,'’ ]*\d)?)(?P<exponent>[eE][-+]?\d{1,2})?"
    r"(?P<suffix> ?[%$€£¥₹]| ?[^\W\d_][^\s\d.,]{0,7}| ?°\w?)?(?(open)\))"
)
_STYLES = {
    ".": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[,'’ ]\d{2,3})*[,'’ ]\d{3})(?:\.\d+)?"),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[.'’ ]\d{3})+)(?:,\d+)?"),
}
_CODE = re.compile(r"0\d+|\d{16,}")


@dataclasses.dataclass(frozen=True)
class Reading:
    """A number for each of a column's texts (NaN for none), and how they were written.

    Dates are seconds since 1970.
    """

    numbers: np.ndarray
    strays: list[str]
    decimals: int = 0
    prefix: str = ""
    suffix: str = ""
    date_format: str = ""


def _amounts(texts: Iterable[str]) -> dict[str, re.Match[str]]:
    spaced = ((text, text.replace("\u00a0", " ").replace("\u202f", " ")) for text in texts)
    return {text: match for text, plain in spaced if (match := _AMOUNT.fullmatch(plain))}


def _marks(digits: str) -> set[str]:
    """The decimal marks under which these digits are a number."""
    return {mark for mark, style in _STYLES.items() if style.fullmatch(digits)}


def decimal_mark(sheet: Sheet) -> str:
    """The mark that a file's unambiguous numbers agree on, or "" if they say nothing or differ."""
    texts = (
        text for cells in sheet.columns for text in cells.texts[:500] if "," in text or "." in text
    )
    sure = {marks.pop() for m in _amounts(texts).values() if len(marks := _marks(m["digits"])) == 1}
    return sure.pop() if len(sure) == 1 else ""


@dataclasses.dataclass(frozen=True)
class Habits:
    """What settles a file's ambiguous cells.

    Attributes:
      decimal: The decimal mark, if it is binding.
      likely_decimal: Else the one to take where a column does not show its own, if any.
      day_first: The order of dates like 02/01/2024, if it is binding.
      delimiter: That of a text file.
      declared: Whether the schema is the user's, so that its date formats bind too.
      cell_by_cell: Whether no cell may change how another is read, as privacy demands.
    """

    decimal: str
    likely_decimal: str
    day_first: bool | None
    delimiter: str
    declared: bool
    cell_by_cell: bool


def has_latents(cells: Cells) -> bool:
    """Whether some digits would not survive being read as a number, like 007."""
    return any(map(_CODE.fullmatch, cells.texts))


def given(cells: Cells) -> list[str]:
    return [text for text in cells.texts if text.casefold() not in _NO_VALUE]


def read_numbers(cells: Cells, habits: Habits, unit: str | None = None) -> Reading:
    """Numbers may have this `unit`, by default their usual one, or none."""
    texts = given(cells)
    amounts = _amounts(texts)
    marks = {text: _marks(match["digits"]) for text, match in amounts.items()}
    units = collections.Counter((m["prefix"] or "", m["suffix"] or "") for m in amounts.values())
    # A unit that few cells have is more likely a slip, as in 1O.
    usual = (own for own, count in units.most_common() if any(own) and 3 * count >= len(amounts))
    prefix, suffix = next(usual, ("", ""))
    unit = (prefix + suffix if unit is None else unit).strip()
    mark = habits.decimal or _column_mark(cells, habits, amounts, marks)
    found, decimals = {}, 0
    for text, match in amounts.items():
        own_unit = ((match["prefix"] or "") + (match["suffix"] or "")).strip()
        if mark in marks[text] and own_unit in ("", unit):
            digits = re.sub(rf"[^\d{mark}]", "", match["digits"]).replace(",", ".")
            exact = decimal.Decimal(digits + (match["exponent"] or "")).normalize()
            negative = match["open"] or match["inner"] or match["sign"] in ("-", "−")
            found[text] = float(-exact if negative else exact)
            decimals = max(decimals, -int(exact.as_tuple().exponent))
    numbers = np.array([found.get(text, np.nan) for text in cells.texts])
    return Reading(numbers, [text for text in texts if text not in found], decimals, prefix, suffix)


def _column_mark(
    cells: Cells, habits: Habits, amounts: dict[str, re.Match[str]], marks: dict[str, set[str]]
) -> str:
    votes = {mark: sum(own == {mark} for own in marks.values()) for mark in _STYLES}
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    doubtful = [t for t, m in amounts.items() if marks[t] and {".", ","} & set(m["digits"])]
    if habits.likely_decimal or not doubtful or 2 * len(amounts) < len(given(cells)):
        return habits.likely_decimal or "."
    if habits.delimiter != ";" and not any("," in amounts[text]["digits"] for text in doubtful):
        return "."
    raise InputError(
        f"{cells.place(doubtful[0])} holds {doubtful[0]!r}, whose mark may part thousands or "
        "decimals. Say which mark is the decimal one: --set table.decimal=point or comma."
    )
