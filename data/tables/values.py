"""Reads a column's texts as numbers, and refuses to guess where that is ambiguous."""

import collections
import dataclasses
import decimal
import re
import statistics
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fedgenbench.data.errors import InputError
from fedgenbench.data.tables.cells import Cells, Sheet

MISSING = frozenset({"", "?", "n/a", "#n/a", "nan", "null"})
"""Missing in any column. `NA` and `None` can be categories, so only `_NO_VALUE` has them."""

_NO_VALUE = MISSING | {"na", "none", "-", "--", "–", "—", ".", "nat", "\\n"}
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_ACCOUNTING = re.compile(r"([$€£¥₹] ?) *(?:\((.*)\)|-)")
_AMOUNT = re.compile(
    r"(?P<open>\()?(?P<sign>[-+−]?)(?P<prefix>(?:[A-Z]{0,2}\$|[€£¥₹]|[A-Z]{3} ) ?)?(?P<inner>[-−]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,'’ ]*\d)?)(?P<exponent>[eE][-+]?\d{1,2})?"
    r"(?P<suffix> ?[%$€£¥₹]| ?[^\W\d_][^\s\d.,]{0,7}| ?°\w?)?(?(open)\))"
)
_STYLES = {
    ".": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[,'’ ]\d{2,3})*[,'’ ]\d{3})(?:\.\d+)?"),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[.'’ ]\d{3})+)(?:,\d+)?"),
}
_Amounts = dict[str, re.Match[str]]
_ID_DIGITS = re.compile(r"0\d+|\d{16,}")


@dataclasses.dataclass(frozen=True)
class Parsed:
    """A column's texts parsed as numbers or dates, and the style in which they were written.

    Attributes:
      numbers: One for each distinct text, or NaN. Dates are seconds since 1970.
      unparsed: The texts that are neither missing nor valid.
      decimals: The most decimal places of any number.
      prefix: The usual unit before a number, such as a currency.
      suffix: The usual unit after it.
      date_format: The `strftime` format for writing the dates back.
      usual_decimals: How many are most often written, closing zeros included.
    """

    numbers: np.ndarray
    unparsed: list[str]
    decimals: int = 0
    prefix: str = ""
    suffix: str = ""
    date_format: str = ""
    usual_decimals: int = 0


def _amounts(texts: Iterable[str]) -> _Amounts:
    def plain(text: str) -> str:
        text = text.replace("\u00a0", " ").replace("\u202f", " ")
        if booked := _ACCOUNTING.fullmatch(text):  # A dash stands for nothing owed.
            return f"({booked[1]}{booked[2]})" if booked[2] else f"{booked[1]}0"
        return text.translate(_FULL_WIDTH)

    return {text: match for text in texts if (match := _AMOUNT.fullmatch(plain(text)))}


def is_word(text: str) -> bool:
    """Whether it is neither an amount, nor missing, nor a bound such as `<5`."""
    return not (text.casefold() in _NO_VALUE or _amounts([text]) or text[0] in "<>≤≥\\")


def _marks(digits: str) -> set[str]:
    """The decimal marks under which these digits are a number."""
    return {mark for mark, style in _STYLES.items() if style.fullmatch(digits)}


class NumberStyle(NamedTuple):
    """How one amount is written.

    Attributes:
      prefix: The unit before it.
      suffix: The unit after it.
      mark: The decimal mark that it shows, or "".
      decimals: Its decimal places.
      doubtful: Whether the mark could also part thousands, as in 1,234.
    """

    prefix: str = ""
    suffix: str = ""
    mark: str = ""
    decimals: int = 0
    doubtful: bool = False


def number_style(text: str) -> NumberStyle | None:
    """Judged by this text alone. None if it is no amount, or a code like 007."""
    match = _amounts([text]).get(text)
    if not match or _ID_DIGITS.fullmatch(text) or not (marks := _marks(match["digits"])):
        return None
    digits, units = match["digits"], (match["prefix"] or "", match["suffix"] or "")
    shown = [mark for mark in marks if len(marks) == 1 or mark in digits]
    places = len(digits.partition(shown[0])[2]) if shown else 0
    decimals = max(0, places - int((match["exponent"] or "e0")[1:]))
    return NumberStyle(*units, "".join(shown), decimals, bool(shown) and len(marks) > 1)


def decimal_mark(sheet: Sheet) -> str:
    """The mark that a file's unambiguous numbers agree on, or "" if they say nothing or differ."""
    texts = (
        text for cells in sheet.columns for text in cells.texts[:500] if "," in text or "." in text
    )
    sure = {marks.pop() for m in _amounts(texts).values() if len(marks := _marks(m["digits"])) == 1}
    return sure.pop() if len(sure) == 1 else ""


@dataclasses.dataclass(frozen=True)
class ParseOptions:
    """How to parse the cells of a file that could be read in more than one way.

    Attributes:
      decimal: The decimal mark that all columns must use, or "".
      likely_decimal: The mark for a column whose numbers do not reveal theirs, or "".
      day_first: Whether 02/01/2024 is in January; None to infer it.
      delimiter: The delimiter of a text file, or "".
      declared: Whether the user wrote the schema, so that its date formats apply.
      cell_by_cell: Whether no cell may affect how another is parsed, as privacy requires.
      other_lines: How many of its lines were taken for headers or titles.
    """

    decimal: str
    likely_decimal: str
    day_first: bool | None
    delimiter: str
    declared: bool
    cell_by_cell: bool
    other_lines: int = 0


class FileColumn(NamedTuple):
    """One column of one file, and how to parse it."""

    cells: Cells
    parsing: ParseOptions

    def with_parsing(self, **changes: Any) -> "FileColumn":
        return FileColumn(self.cells, dataclasses.replace(self.parsing, **changes))

    def alone(self) -> "FileColumn":
        """The same cells, parsed so that none affects how another is read, as privacy requires."""
        if self.parsing.cell_by_cell:
            return self
        return self.with_parsing(cell_by_cell=True, declared=True, likely_decimal="")

    def parsed(self, read: Callable[[Cells, ParseOptions, str], Parsed], form: str) -> Parsed:
        if (key := (self.parsing, read, form)) not in self.cells.parsed:
            self.cells.parsed[key] = read(*self, form)
        return self.cells.parsed[key]


def spelling_key(text: str) -> str:
    """The same for texts that differ only in case, spacing, a full stop, or 7 against 7.0."""
    plain = " ".join(unicodedata.normalize("NFC", text).split()).casefold().rstrip(".")
    return re.sub(r"^(-?\d+)\.0+$", r"\1", plain) or text


def id_key(text: str) -> str:
    """The same in each way of writing one person's id, such as 7, 007 and 7.0."""
    return spelling_key(text).lstrip("0")


def is_missing(text: str) -> bool:
    return text.casefold() in MISSING


def looks_like_ids(cells: Cells) -> bool:
    """Whether some digits would not survive being read as a number, like 007."""
    return any(map(_ID_DIGITS.fullmatch, cells.texts))


def is_no_value(text: str) -> bool:
    """Whether it stands for a missing number or date."""
    return text.casefold() in _NO_VALUE


def non_missing(cells: Cells) -> list[str]:
    return [text for text in cells.texts if not is_no_value(text)]


def read_numbers(cells: Cells, parsing: ParseOptions, unit: str | None = None) -> Parsed:
    """Parses numbers that are bare or carry `unit`, by default the column's most common unit."""
    texts = non_missing(cells)
    amounts = _amounts(texts)
    marks = {text: _marks(match["digits"]) for text, match in amounts.items()}
    units = collections.Counter((m["prefix"] or "", m["suffix"] or "") for m in amounts.values())
    # A unit that few cells have is more likely a slip, as in 1O.
    common = (
        pair for pair, count in units.most_common() if any(pair) and 3 * count >= len(amounts)
    )
    prefix, suffix = next(common, ("", ""))
    unit = (prefix + suffix if unit is None else unit).strip()
    if parsing.decimal or parsing.cell_by_cell:
        mark = usual_mark = parsing.decimal or parsing.likely_decimal or "."
    else:
        mark = usual_mark = _column_mark(cells, parsing, amounts, marks)
    parsed, decimals, written = {}, 0, [0]
    for text, match in amounts.items():
        cell_unit = ((match["prefix"] or "") + (match["suffix"] or "")).strip()
        if parsing.cell_by_cell and not parsing.decimal:
            mark = min(marks[text]) if len(marks[text]) == 1 else usual_mark
        if mark in marks[text] and cell_unit in ("", unit):
            digits = re.sub(rf"[^\d{mark}]", "", match["digits"]).replace(",", ".")
            exact = decimal.Decimal(digits + (match["exponent"] or ""))
            written.append(max(0, -int(exact.as_tuple().exponent)))
            exact = exact.normalize()
            negative = match["open"] or match["inner"] or match["sign"] in ("-", "−")
            parsed[text] = float(-exact if negative else exact)
            decimals = max(decimals, -int(exact.as_tuple().exponent))
    numbers = np.array([parsed.get(text, np.nan) for text in cells.texts])
    unparsed, usual = [t for t in texts if t not in parsed], statistics.mode(reversed(written))
    return Parsed(numbers, unparsed, decimals, prefix, suffix, usual_decimals=usual)


def _column_mark(
    cells: Cells, parsing: ParseOptions, amounts: _Amounts, marks: dict[str, set[str]]
) -> str:
    votes = {mark: sum(possible == {mark} for possible in marks.values()) for mark in _STYLES}
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    doubtful = [t for t, m in amounts.items() if marks[t] and {".", ","} & set(m["digits"])]
    if parsing.likely_decimal or not doubtful or 2 * len(amounts) < len(non_missing(cells)):
        return parsing.likely_decimal or "."
    if parsing.delimiter != ";" and not any("," in amounts[text]["digits"] for text in doubtful):
        return "."
    raise InputError(
        f"{cells.place(doubtful[0])} holds {doubtful[0]!r}, whose mark may part thousands or "
        "decimals. Say which mark is the decimal one: --set table.decimal=point or comma."
    )
