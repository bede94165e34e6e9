"""Reads a column's texts as numbers or dates, and refuses to guess where that is ambiguous."""

import collections
import dataclasses
import decimal
import itertools
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from data.errors import InputError
from data.tables.cells import Cells, Sheet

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

_DAYS = (
    *(mark.join(["%Y", "%m", "%d"]) for mark in "-/."),
    *(
        mark.join([*order, y])
        for y in ("%Y", "%y")
        for mark in "/-"
        for order in (("%d", "%m"), ("%m", "%d"))
    ),
    *("%d.%m.%Y", "%d.%m.%y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y"),
    *("%b %d, %Y", "%B %d, %Y", "%Y-%m"),
)
_TIMES = (" %H:%M:%S", " %H:%M", "T%H:%M:%S", "T%H:%M:%SZ", "T%H:%M", " %I:%M %p", " %I:%M:%S %p")
_DATE_LIKE = re.compile(r"(\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}|\w{3,9} \d\d?, \d{4}|\d{4}-\d\d$)")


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
    """What settles a file's ambiguous cells: the user's word, or else the rest of the file."""

    decimal: str
    day_first: bool | None
    delimiter: str


def has_codes(cells: Cells) -> bool:
    """Whether some digits would not survive being read as a number, like 007."""
    return any(map(_CODE.fullmatch, cells.texts))


def given(cells: Cells) -> list[str]:
    return [text for text in cells.texts if text.casefold() not in _NO_VALUE]


def read_numbers(cells: Cells, habits: Habits) -> Reading:
    texts = given(cells)
    amounts = _amounts(texts)
    marks = {text: _marks(match["digits"]) for text, match in amounts.items()}
    units = collections.Counter((m["prefix"] or "", m["suffix"] or "") for m in amounts.values())
    # A unit that few cells have is more likely a slip, as in 1O.
    usual = (own for own, count in units.most_common() if any(own) and 3 * count >= len(amounts))
    prefix, suffix = next(usual, ("", ""))
    unit = (prefix + suffix).strip()
    mark = _column_mark(cells, habits, amounts, marks)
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
    if habits.decimal or not doubtful or 2 * len(amounts) < len(given(cells)):
        return habits.decimal or "."
    if habits.delimiter != ";" and not any("," in amounts[text]["digits"] for text in doubtful):
        return "."
    raise InputError(
        f"{cells.place(doubtful[0])} holds {doubtful[0]!r}, whose mark may part thousands or "
        "decimals. Say which mark is the decimal one: --set table.decimal=point or comma."
    )


def _seconds(texts: Sequence[str], form: str) -> np.ndarray:
    dates = pd.to_datetime(pd.Series(texts, dtype=object), format=form, errors="coerce")
    return (dates - pd.Timestamp(0)).dt.total_seconds().to_numpy()


def read_dates(cells: Cells, habits: Habits, expected: str = "") -> Reading:
    """Under the format that fits most texts. The `expected` one of a schema wins a tie."""
    texts = given(cells)
    dated = texts if expected else [text for text in texts if _DATE_LIKE.match(text)]
    times = _TIMES if any(":" in text for text in dated) else ()
    readings = {}
    for day, time in itertools.product(_DAYS, times or [""]) if dated else ():
        if np.isfinite(_seconds(dated[:20], day + time)).any() or (time and _fits(dated, day)):
            # A spreadsheet leaves out the time at midnight.
            readings[day + time] = np.fmax(*(_seconds(cells.texts, f) for f in (day + time, day)))
    if expected:
        readings = {expected: _seconds(cells.texts, expected)} | readings
    counts = {form: np.isfinite(seconds).sum() for form, seconds in readings.items()}
    best = [form for form, count in counts.items() if count == max(counts.values()) and count]
    if not best:
        return Reading(np.full(len(cells.texts), np.nan), texts)
    form = expected if expected in best else _settled(cells, habits, best, readings)
    unread = set(itertools.compress(cells.texts, np.isnan(readings[form])))
    return Reading(readings[form], [text for text in texts if text in unread], date_format=form)


def _fits(texts: Sequence[str], form: str) -> bool:
    return bool(np.isfinite(_seconds(texts[:20], form)).any())


def _settled(
    cells: Cells, habits: Habits, forms: list[str], readings: dict[str, np.ndarray]
) -> str:
    day_first, month_first = ([f for f in forms if f.startswith(start)] for start in ("%d", "%m"))
    if not (day_first and month_first):
        return forms[0]
    if habits.day_first is not None:
        return (day_first if habits.day_first else month_first)[0]
    differ = np.flatnonzero(abs(readings[day_first[0]] - readings[month_first[0]]) > 0)
    if not differ.size:
        return forms[0]
    text = cells.texts[differ[0]]
    raise InputError(
        f"{cells.place(text)} holds {text!r}, and no date there shows whether the day or the month "
        "comes first. Say so: --set table.dates=day_first or month_first."
    )
