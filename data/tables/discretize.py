"""Turns a column's cells into codes under a schema, and infers the plain schema of equal bins."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import dates, values
from fedgenbench.data.tables.cells import Cells
from fedgenbench.data.tables.schema import MOST_CODES, Column
from fedgenbench.data.tables.schema_file import DEFAULT_BINS
from fedgenbench.data.tables.values import Parsed, ParseOptions

OTHER = "other"

_SPIKE_FRACTION = 0.1  # A number that fills this fraction of a column gets a separate code.
_FEWEST_IDENTIFIERS = 20
IDENTIFIER_NAME = re.compile(r"(?i:(^|[\s_.-])(id|uuid|key|index|no|nr)\.?$|^#$)|[a-z]I[Dd]$")


class TooManyCategoriesError(InputError):
    """A column of texts has more than fit into its codes."""


class FileColumn(NamedTuple):
    """One column of one file, and how to parse it."""

    cells: Cells
    parsing: ParseOptions


def spelling_key(text: str) -> str:
    """The same for texts that differ only in case, spacing, a full stop, or 7 against 7.0."""
    plain = " ".join(unicodedata.normalize("NFC", text).split()).casefold().rstrip(".")
    return re.sub(r"^(-?\d+)\.0+$", r"\1", plain) or text


def is_missing(text: str) -> bool:
    return text.casefold() in values.MISSING


def alone(part: FileColumn) -> FileColumn:
    """The same cells, parsed so that none affects how another is read, as privacy requires."""
    if part.parsing.cell_by_cell:
        return part
    changes: dict[str, Any] = {"cell_by_cell": True, "declared": True, "coding": 2}
    return FileColumn(part.cells, dataclasses.replace(part.parsing, likely_decimal="", **changes))


def codes_of(
    column: Column, part: FileColumn, starts: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's code, or −1, and its number or date; none of those for a category.

    `starts` has each row's earlier date, for a column that comes `after` one.
    """
    if column.kind == "category":
        codes, amounts = _category_codes(column, part.cells.texts)[part.cells.ids], np.zeros(0)
    else:
        codes, amounts = _number_codes(column, part, starts)
    return codes.astype(np.int16), amounts


def encode(
    column: Column, part: FileColumn, starts: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Like `codes_of`, but a cell that has no code is refused, unless the column is lenient."""
    cells, (codes, amounts) = part.cells, codes_of(column, part, starts)
    if column.lenient:
        codes[codes < 0] = column.fallback
    if column.kind == "category":
        cure = "List it among the column's categories, or give the column an `other`"
    else:
        example = column.show([*column.values, column.minimum][0])
        cure = f"It must be a {column.kind} like {example}{' among its values' * (not column.bins)}"
        if column.after:
            cure = f"It must be a date at a listed gap from its row's {column.after}"
        cure += ", or among its `markers`"
    if (codes < 0).any():
        row = np.argmax(codes < 0)
        text, place = cells.texts[cells.ids[row]], cells.rows([row])
        cure = "Give the column `missing = true`" if is_missing(text) else cure
        raise InputError(f"{place.place(text)} holds {text!r}, which the schema rules out. {cure}.")
    return codes, amounts


def numbers(column: Column, part: FileColumn) -> np.ndarray:
    """Each row's number or date; NaN where it has none."""
    return _read(column, part).numbers[part.cells.ids]


def _number_codes(
    column: Column, part: FileColumn, starts: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    parsed, cells = _read(column, part), part.cells
    # A listed value is known by its text too, even a date that lies too far off to be parsed.
    names = [*column.categories, *map(column.show, () if column.after else column.values)]
    listed = {text: code for code, text in enumerate(names)}
    unread = {text: listed.get(text.removeprefix("'"), -1) for text in parsed.unparsed}
    unread |= {text: listed[text] for text in column.categories}
    missing = column.size - 1 if column.missing else -1
    codes = np.array([unread.get(text, missing) for text in cells.texts], np.int64)[cells.ids]
    amounts = np.where(np.isin(cells.texts, column.categories), np.nan, parsed.numbers)[cells.ids]
    codes[np.isfinite(amounts)] = -1
    if starts is not None and "%y" in column.format:
        amounts = dates.within_century(amounts, starts, starts + column.maximum)
    modelled = amounts if starts is None else amounts - starts
    known = np.isfinite(modelled)
    codes[known] = column.number_codes(modelled[known])
    return codes, amounts


def _category_codes(column: Column, texts: Sequence[str]) -> np.ndarray:
    exact = {text: code for code, text in enumerate(column.categories)}
    loose = {spelling_key(text): code for text, code in reversed(exact.items())}
    missing, other = column.size - 1 if column.missing else -1, exact.get(column.other, -1)
    return np.array(
        [
            exact.get(t, missing if is_missing(t) else loose.get(spelling_key(t), other))
            for t in texts
        ],
        np.int64,
    )


def _read(column: Column, part: FileColumn) -> Parsed:
    part = alone(part) if column.lenient else part
    if column.decimal_comma and part.parsing.delimiter:  # Typed numbers arrive with a point.
        part = FileColumn(part.cells, dataclasses.replace(part.parsing, likely_decimal=","))
    form = column.prefix + column.suffix if column.kind == "number" else column.format
    if (key := (part.parsing, column.kind, form)) not in part.cells.parsed:
        read = values.read_numbers if column.kind == "number" else dates.read_dates
        part.cells.parsed[key] = read(*part, form)
    parsed = part.cells.parsed[key]
    if "%y" not in column.format or column.after or not (part.parsing.declared and column.bins):
        return parsed
    return dataclasses.replace(
        parsed, numbers=dates.within_century(parsed.numbers, column.minimum, column.maximum)
    )


def infer(parts: Sequence[FileColumn], plain_bins: bool = False) -> Column:
    """Infers a column's schema from its cells in every file.

    Frequent numbers, and all those of a column with few distinct ones, get a code each instead of
    sharing a bin. With `plain_bins`, only a column of one or two numbers is treated so.
    """
    name, cells = parts[0].cells.name, [part.cells for part in parts]
    distinct = {text for file in cells for text in values.non_missing(file)}
    if distinct and not any(map(values.looks_like_ids, cells)):
        for kind in ("date", "number"):
            parsed = [
                dates.read_dates(*part) if kind == "date" else values.read_numbers(*part)
                for part in parts
            ]
            unparsed = [(c, t) for c, p in zip(cells, parsed, strict=True) for t in p.unparsed]
            if not unparsed:
                return numeric_column(Column(name, kind), cells, parsed, plain_bins)
            unread = len({text for _, text in unparsed})
            if len(distinct) >= _FEWEST_IDENTIFIERS and 3 * unread < len(distinct):
                file, text = unparsed[0]
                raise InputError(
                    f"{file.place(text)} holds {text!r} among {kind}s. Mend it, empty it, or "
                    "declare the column a category in a schema."
                )
    return category_column(name, cells)


def category_column(name: str, cells: Sequence[Cells], with_other: bool = False) -> Column:
    """Spellings that differ in case or a full stop are one category, unless a file has both.

    `with_other` makes one category of the texts that occur once, if there are many.
    """
    counts: collections.Counter[str] = collections.Counter()
    apart = set()
    for file in cells:
        counts.update(dict(zip(file.texts, np.bincount(file.ids).tolist(), strict=True)))
        keys = collections.Counter(map(spelling_key, file.texts))
        apart |= {key for key, spellings in keys.items() if spellings > 1}
    filled = [text for text, _ in counts.most_common() if not is_missing(text)]
    merged = {t if (key := spelling_key(t)) in apart else key: t for t in reversed(filled)}
    rows = sum(counts[text] for text in filled)
    all_distinct = rows >= _FEWEST_IDENTIFIERS and len(merged) > 0.9 * rows
    if all_distinct or (len(merged) >= MOST_CODES and IDENTIFIER_NAME.search(name)):
        return Column(name, "identifier")
    totals = collections.Counter[str]()
    for text in filled:
        totals[spelling_key(text)] += counts[text]
    repeated = {key: text for key, text in merged.items() if totals[spelling_key(text)] > 1}
    other = ""
    if with_other and len(merged) - len(repeated) >= _FEWEST_IDENTIFIERS:
        merged, other = repeated, repeated.setdefault(OTHER, OTHER)
    if len(merged) >= MOST_CODES:
        raise TooManyCategoriesError(
            f"{cells[0].path}, column {name} has {len(merged)} categories, and the limit is "
            f"{MOST_CODES - 1}. Leave it out with --set table.identifiers={name}."
        )
    return Column(
        name,
        "category",
        sorted(merged.values()),
        other,
        missing=len(filled) < len(counts) or not filled,
    )


def numeric_column(
    column: Column, cells: Sequence[Cells], parsed: Sequence[Parsed], plain_bins: bool
) -> Column:
    numbers = np.concatenate([p.numbers[file.ids] for file, p in zip(cells, parsed, strict=True)])
    finite = numbers[np.isfinite(numbers)]
    room = 14 - int(np.log10(max(abs(finite).max(), 1)))  # Digits that a float still holds.
    style = max(
        parsed, key=lambda p: (":" in p.date_format, bool(p.date_format or p.prefix or p.suffix))
    )
    decimals = max(0, min(room, max(p.decimals for p in parsed)))
    distinct, counts = np.unique(finite.round(decimals), return_counts=True)
    numbered = column.kind == "number" and not decimals and counts.max() <= len(cells)
    unnamed_index = column.name == "column_1" and (np.diff(distinct) == 1).all()
    if numbered and len(distinct) > 2 and (unnamed_index or IDENTIFIER_NAME.search(column.name)):
        return Column(column.name, "identifier")
    column = dataclasses.replace(
        column,
        decimals=decimals,
        prefix=style.prefix,
        suffix=style.suffix,
        format=style.date_format,
        missing=len(finite) < len(numbers),
    )
    if len(distinct) <= (2 if plain_bins else DEFAULT_BINS) and (
        plain_bins or 2 * len(distinct) <= len(finite) or len(distinct) == 1
    ):
        return dataclasses.replace(column, values=distinct.tolist())
    spikes = (counts >= max(2, _SPIKE_FRACTION * len(finite))) & (not plain_bins)
    rest = distinct if spikes.all() else distinct[~spikes]
    return dataclasses.replace(
        column,
        values=distinct[spikes].tolist(),
        minimum=rest[0],
        maximum=rest[-1],
        bins=DEFAULT_BINS,
    )
