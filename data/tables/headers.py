"""Names a sheet's columns, from its header if it has one."""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedgenbench.data.errors import InputError
from fedgenbench.data.tables.cells import Cells, Sheet

_NUMERIC = re.compile(r"[-+]?[\d.,]*\d[\d.,/:-]*")
_MOST_TITLES = 20
_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)


def name_key(name: str) -> str:
    """Names that differ only in case, spaces, hyphens or underscores are the same."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()


def words_of(name: str) -> str:
    """Its `name_key`, with camelCase parted too."""
    return name_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def _first(cells: Cells) -> str:
    return cells.texts[cells.ids[0]]


def _has_header(columns: Sequence[Cells], repeats: np.ndarray, has_schema: bool) -> bool:
    """Guesses whether the first line is a header, or raises if that is unclear.

    Text above a column of numbers suggests a header. A number, or text that recurs further down,
    suggests a record.
    """
    numbers, recurring, above_numbers = [], [], []
    for cells in columns:
        if _NUMERIC.fullmatch(_first(cells)):
            numbers.append(cells)
        elif _first(cells) and (cells.ids[~repeats] == cells.ids[0]).any():
            recurring.append(cells)
        elif _first(cells) and _NUMERIC.fullmatch(cells.texts[-1]):
            above_numbers.append(cells)
    like_data = numbers + recurring
    counted_off = list(map(_first, columns)) == list(map(str, range(max(3, len(columns)))))
    if len(above_numbers) >= len(like_data) or counted_off:
        return True
    sure = recurring or has_schema or len(numbers) == len(columns)
    if sure and not above_numbers and 2 * len(like_data) >= len(columns):
        return False
    text = _first(like_data[0])
    raise InputError(
        f"{like_data[0].place(text)} holds {text!r}, so it is unclear whether this line is a "
        "header. Say so with --set table.header=yes or no."
    )


def _likeliest_header(columns: Sequence[Cells], wanted: set[str]) -> int:
    """The row index of the header: 0, unless titles with empty cells come before a fuller line."""
    counts = [np.bincount(cells.ids) for cells in columns]
    best, most = 0, 0
    for position in range(min(_MOST_TITLES, len(columns[0].ids))):
        texts = [cells.texts[cells.ids[position]] for cells in columns]
        # A header recurs only where files were joined, and then in all its cells alike.
        times = [count[cells.ids[position]] for cells, count in zip(columns, counts, strict=True)]
        rarest = min(n for n, text in zip(times, texts, strict=True) if text) if any(texts) else 0
        names = sum(
            name_key(text) in wanted if wanted else n == rarest and not _NUMERIC.fullmatch(text)
            for n, text in zip(times, texts, strict=True)
            if text
        )
        if names > most and (not position or 2 * names > sum(map(bool, texts))):
            best, most = position, names
        gaps = any(
            not text and any(cells.texts[1:]) for text, cells in zip(texts, columns, strict=True)
        )
        if not (gaps or texts[0].startswith("# ")):
            break
    return best


def _without_empty_edges(columns: Sequence[Cells]) -> list[Cells]:
    filled = [index for index, cells in enumerate(columns) if any(cells.texts)]
    return list(columns[filled[0] : filled[-1] + 1])


def named_columns(sheet: Sheet, header: str, expected: Sequence[str] = ()) -> dict[str, Cells]:
    """The columns without the header, by `name_key`.

    Args:
      sheet: A file's cells.
      header: `yes`, `no` or `auto`.
      expected: The names of a schema, which serve a file without a header if they are as many.
    """
    wanted, typed = set(map(name_key, expected)), sheet.path.suffix.lower() in (".parquet", ".pq")
    start = 0 if header == "no" or typed else _likeliest_header(sheet.columns, wanted)
    columns = _without_empty_edges([cells.rows(slice(start, None)) for cells in sheet.columns])
    repeats = np.all([cells.ids == cells.ids[0] for cells in columns], axis=0)
    if header == "auto":
        known = typed or 2 * len(wanted & {name_key(_first(c)) for c in columns}) > len(columns)
        header = "yes" if known or _has_header(columns, repeats, bool(expected)) else "no"

    kept: Any = ~repeats  # Files that were joined repeat their header.
    names = [_first(cells) or f"column_{cells.name}" for cells in columns]
    if header == "no":  # Then no line is a title either.
        whole = len(expected) == len(sheet.columns)
        columns, kept = sheet.columns if whole else _without_empty_edges(sheet.columns), slice(None)
        numbered = [f"column_{cells.name}" for cells in columns]
        names = list(expected) if len(expected) == len(columns) else numbered
    _refuse_a_total(columns[0])

    named: dict[str, Cells] = {}
    for name, cells in zip(names, columns, strict=True):
        if name_key(name) in named:
            raise InputError(
                f"{cells.place(_first(cells))} is a second {name!r}. Rename one of them."
            )
        named[name_key(name)] = dataclasses.replace(cells.rows(kept), name=" ".join(name.split()))
    return named


def _refuse_a_total(first: Cells) -> None:
    last = first.texts[first.ids[-1]]
    if _TOTAL.fullmatch(last) and np.count_nonzero(first.ids == first.ids[-1]) == 1:
        raise InputError(f"{first.place(last)} says {last!r}. Delete that line: it is no record.")
