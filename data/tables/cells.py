"""Finds the table among a file's lines, and holds its cells compactly, as text."""

import collections
import dataclasses
import itertools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedgenbench.data import files
from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import hidden
from fedgenbench.data.tables.lines import BLOCK, SAMPLE_LINES, Line, read_lines

MOST_COLUMNS = 200


@dataclasses.dataclass(frozen=True)
class Cells:
    """One column of one file, with each distinct text stored once.

    Attributes:
      texts: The distinct texts.
      ids: For each row, the index of its text.
      lines: For each row, its line number in the file.
      path: The file.
      name: The column's name, or its number until the header is read.
      hidden: Whether a spreadsheet hides it.
      parsed: The texts as numbers or dates, by how they were parsed. Parsing is slow.
    """

    texts: list[str]
    ids: np.ndarray
    lines: np.ndarray
    path: Path
    name: str
    hidden: bool = False
    parsed: dict[Any, Any] = dataclasses.field(default_factory=dict, init=False, repr=False)

    def place(self, text: str) -> str:
        """The file, line and column where `text` first occurs, for an error message."""
        line = self.lines[np.argmax(self.ids == self.texts.index(text))]
        return f"{self.path}, line {line}, column {self.name}"

    def rows(self, chosen: Any) -> "Cells":
        ids, used = pd.factorize(self.ids[chosen])
        texts = [self.texts[index] for index in used]
        return dataclasses.replace(self, texts=texts, ids=ids, lines=self.lines[chosen])


@dataclasses.dataclass(frozen=True)
class Sheet:
    """A file's columns. They start at its first full-width line, which may still be a title."""

    path: Path
    columns: list[Cells]
    delimiter: str


def read_sheet(path: Path, sheet_name: str = "", encoding: str = "") -> Sheet:
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl's, of styles and extensions.
            delimiter, lines = read_lines(path, sheet_name, encoding)
            columns, unseen = _columns(path, lines, not delimiter), hidden.columns(path, sheet_name)
        columns = [dataclasses.replace(c, hidden=int(c.name) in unseen) for c in columns]
        return Sheet(path, columns, delimiter)
    except InputError:
        raise
    except (*files.READ_ERRORS, KeyError) as error:
        raise InputError(
            f"Cannot read {path} ({error}). Give CSV, TSV, Excel or Parquet."
        ) from None


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _columns(path: Path, lines: Iterator[Line], ragged: bool) -> list[Cells]:
    """Skips blank lines, and leading ones that are too short to belong to the table."""
    lines = (line for line in lines if "".join(line[1]).strip())
    head = list(itertools.islice(lines, SAMPLE_LINES))
    if not head:
        raise InputError(f"{path} is empty.")
    usual = collections.Counter(len(row) for _, row in reversed(head)).most_common(1)[0][0]

    def is_title(line: Line) -> bool:
        # A header may lack one cell by mistake, which must be reported.
        missing, row = usual - len(line[1]), line[1]
        return not ragged and missing > (0 if len(row) == 1 or row[0].startswith("#") else 1)

    body = list(itertools.dropwhile(is_title, head))
    width = max(len(row) for _, row in body) if ragged else len(body[0][1])
    if max(_filled(row) for _, row in body) > MOST_COLUMNS:
        raise InputError(f"{path} has {width} columns, and the limit is {MOST_COLUMNS}. Drop some.")

    known: list[dict[str, int]] = [{} for _ in range(width)]
    blocks, numbers, lines = [], [], itertools.chain(body, lines)
    while block := list(itertools.islice(lines, BLOCK)):
        rows = [_to_width(path, line, width, ragged, body[0][0]) for line in block]
        numbers.append(np.array([number for number, _ in block], np.int32))
        blocks.append(list(map(_text_ids, zip(*rows, strict=True), known)))
    columns = zip(known, zip(*blocks, strict=True), strict=True)
    line_numbers = np.concatenate(numbers)
    return [
        Cells(list(texts), np.concatenate(parts), line_numbers, path, str(position))
        for position, (texts, parts) in enumerate(columns, 1)
    ]


def _to_width(path: Path, line: Line, width: int, ragged: bool, first: int) -> Sequence[str]:
    number, row = line
    if len(row) == width:
        return row
    if _filled(row[width:]) or (len(row) < width and not ragged):
        raise InputError(
            f"{path}, line {number} has {len(row)} cells, but line {first} has {width}, so column "
            f"{min(len(row), width) + 1} is in doubt. Mend the line, or delete it if it is a note."
        )
    return [*row, *[""] * width][:width]


def _text_ids(cells: Sequence[str], known: dict[str, int]) -> np.ndarray:
    ids, texts = pd.factorize(np.array(cells, object))
    return np.array([known.setdefault(text.strip(), len(known)) for text in texts], np.int32)[ids]
