"""Finds the table in a file, as people really save them, and returns its cells as text."""

import codecs
import collections
import csv
import dataclasses
import datetime
import gzip
import io
import itertools
import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from data.errors import InputError

MOST_COLUMNS = 200
MOST_ROWS = 2**24 - 1  # What a count in a secure sum can hold.

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", ".test", ".gz")
SUFFIXES = (*TEXT_SUFFIXES, ".xlsx", ".xlsm", ".xls", ".parquet", ".pq")

_DELIMITERS = "\t;|,"
_SAMPLE_LINES = 200
_BLOCK = 20_000

_Line = tuple[int, Sequence[str]]


@dataclasses.dataclass(frozen=True)
class Cells:
    """One column of one file: its distinct `texts`, and which of them each row holds."""

    texts: list[str]
    which: np.ndarray
    lines: np.ndarray
    path: Path
    name: str

    def place(self, text: str) -> str:
        """Where `text` first stands, for a message."""
        line = self.lines[np.argmax(self.which == self.texts.index(text))]
        return f"{self.path}, line {line}, column {self.name}"

    def rows(self, chosen: Any) -> "Cells":
        which, used = pd.factorize(self.which[chosen])
        texts = [self.texts[at] for at in used]
        return dataclasses.replace(self, texts=texts, which=which, lines=self.lines[chosen])


@dataclasses.dataclass(frozen=True)
class Sheet:
    """A file's columns, from its first line of full width on: a title, a header or a record."""

    path: Path
    columns: list[Cells]
    delimiter: str


def read_sheet(path: Path, sheet_name: str = "") -> Sheet:
    suffix, delimiter = path.suffix.lower(), ""
    if suffix == ".xls":
        raise InputError(f"{path} is in Excel's old format. Save it as .xlsx or as CSV.")
    try:
        if suffix in (".xlsx", ".xlsm"):
            lines = _workbook_lines(path, sheet_name)
        elif suffix in (".parquet", ".pq"):
            lines = _parquet_lines(path)
        else:
            delimiter, lines = _text_lines(path)
        return Sheet(path, _columns(path, lines, ragged=not delimiter), delimiter)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot read {path} ({error}). Give CSV, TSV, Excel or Parquet."
        ) from None


def decoded(content: bytes) -> str:
    """UTF-16 where the bytes say so, and else UTF-8 or Windows-1252, line by line."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16")
    for nulls, encoding in ((content[1:40:2], "utf-16-le"), (content[:40:2], "utf-16-be")):
        if 2 * nulls.count(0) > len(nulls):
            return content.decode(encoding)
    return "".join(map(_decoded_line, content.removeprefix(codecs.BOM_UTF8).splitlines(True)))


def _decoded_line(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252", "replace")


def _text_lines(path: Path) -> tuple[str, Iterator[_Line]]:
    content = path.read_bytes()
    text = decoded(gzip.decompress(content) if path.suffix.lower() == ".gz" else content)
    if "\0" in text:
        raise ValueError("it is not text")
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    if text[:4].lower() == "sep=" and text[5:6] == "\n":  # Excel's hint.
        return text[4], _split(path, text[5:], text[4])

    def fit(delimiter: str) -> tuple[bool, int]:
        """How many of the first lines agree on a width above 1."""
        reader = csv.reader(
            io.StringIO(text[:1_000_000]), delimiter=delimiter, skipinitialspace=True
        )
        try:
            widths = [len(row) for row in itertools.islice(reader, _SAMPLE_LINES) if any(row)]
        except csv.Error:
            return False, 0
        width, lines = max(
            collections.Counter(widths).items(), key=lambda x: x[::-1], default=(0, 0)
        )
        return width > 1, lines

    delimiter = max(_DELIMITERS, key=fit)
    delimiter = delimiter if fit(delimiter)[0] else ","
    return delimiter, _split(path, text, delimiter)


def _split(path: Path, text: str, delimiter: str) -> Iterator[_Line]:
    lines = io.StringIO(text).readlines()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start = 1
    try:
        for row in reader:
            if reader.line_num > start:  # A stray quotation mark would swallow the lines between.
                spanned = lines[start - 1 : reader.line_num]
                list(csv.reader(spanned, delimiter=delimiter, skipinitialspace=True, strict=True))
            yield start, row
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start}: {error}. Look for a stray quotation mark."
        ) from None


def _as_text(value: Any) -> str:
    """A typed cell, written so that it reads back in only one way."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, datetime.datetime):
        return value.replace(microsecond=0, tzinfo=None).isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, float):
        return np.format_float_positional(value, 15, fractional=False, trim="-")
    return str(value)


def _cell_text(cell: Any) -> str:
    """A spreadsheet's cell, with the unit or the leading zeros that its format shows."""
    value, shown = cell.value, getattr(cell, "number_format", None) or ""
    if type(value) not in (int, float):
        return _as_text(value)
    if isinstance(value, int) and set(shown) == {"0"}:
        return str(value).zfill(len(shown))
    if shown.endswith("%"):
        return f"{_as_text(100.0 * value)}%"
    symbol = re.search(r"[€£¥₹]|(?<!\[)\$", shown)
    return f"{symbol[0]}{_as_text(value)}" if symbol else _as_text(value)


def _workbook_lines(path: Path, wanted: str) -> Iterator[_Line]:
    import openpyxl

    with path.open("rb") as file:
        sheets = {}
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()
            head = itertools.islice(sheet.values, _SAMPLE_LINES)
            sheets[sheet] = max((len(row) - row.count(None) for row in head), default=0)
        # Beside a table, a sheet with a single column holds notes.
        least = min(2, max(sheets.values(), default=0))
        chosen = [
            s for s, width in sheets.items() if (s.title == wanted if wanted else width >= least)
        ]
        if len(chosen) != 1:
            names = ", ".join(sheet.title for sheet in sheets)
            raise InputError(
                f"{path} has the sheets {names}. Choose one with --set table.sheet=NAME."
            )
        yield from enumerate((list(map(_cell_text, row)) for row in chosen[0].iter_rows()), 1)
        # A program that writes formulas may leave their results out.
        formulas = openpyxl.load_workbook(file, read_only=True)[chosen[0].title].iter_rows()
        for written, stored in itertools.islice(
            zip(formulas, chosen[0].rows, strict=False), _SAMPLE_LINES
        ):
            for cell, result in zip(written, stored, strict=False):
                if cell.data_type == "f" and result.value is None and result.data_type == "n":
                    raise InputError(
                        f"{path}, line {cell.row}, column {cell.column_letter} holds a formula "
                        "without its result. Open the file in a spreadsheet, and save it."
                    )


def _parquet_lines(path: Path) -> Iterator[_Line]:
    from pyarrow import compute, parquet, types

    def texts(column: Any) -> Iterable[str]:
        if types.is_float32(column.type):  # By way of its shortest text, or 0.1 grows digits.
            column = compute.cast(compute.cast(column, "string"), "float64")
        return map(_as_text, column.to_pylist())

    with parquet.ParquetFile(path) as file:
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        yield 1, names
        batches = file.iter_batches(_BLOCK, columns=names)
        rows = (row for batch in batches for row in zip(*map(texts, batch.columns), strict=True))
        yield from enumerate(rows, 2)


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _columns(path: Path, lines: Iterator[_Line], ragged: bool) -> list[Cells]:
    """Skips blank lines, and leading ones that are too short to belong to the table."""
    lines = (line for line in lines if "".join(line[1]).strip())
    head = list(itertools.islice(lines, _SAMPLE_LINES))
    if not head:
        raise InputError(f"{path} is empty.")
    usual = collections.Counter(len(row) for _, row in reversed(head)).most_common(1)[0][0]

    def is_title(line: _Line) -> bool:
        # A header may lack one cell by mistake, which must be reported.
        missing, row = usual - len(line[1]), line[1]
        return not ragged and missing > (0 if len(row) == 1 or row[0].startswith("#") else 1)

    body = list(itertools.dropwhile(is_title, head))
    width = max(len(row) for _, row in body) if ragged else len(body[0][1])
    if max(_filled(row) for _, row in body) > MOST_COLUMNS:
        raise InputError(f"{path} has {width} columns, and the limit is {MOST_COLUMNS}. Drop some.")

    known: list[dict[str, int]] = [{} for _ in range(width)]
    blocks, numbers, lines = [], [], itertools.chain(body, lines)
    while block := list(itertools.islice(lines, _BLOCK)):
        rows = [_to_width(path, line, width, ragged, body[0][0]) for line in block]
        numbers.append(np.array([number for number, _ in block], np.int32))
        blocks.append(list(map(_coded, zip(*rows, strict=True), known)))
        if len(blocks) * _BLOCK > MOST_ROWS + _BLOCK:
            raise InputError(f"{path} has over {MOST_ROWS} rows, which is the limit.")
    columns = zip(known, zip(*blocks, strict=True), strict=True)
    line_numbers = np.concatenate(numbers)
    return [
        Cells(list(texts), np.concatenate(parts), line_numbers, path, str(position))
        for position, (texts, parts) in enumerate(columns, 1)
    ]


def _to_width(path: Path, line: _Line, width: int, ragged: bool, first: int) -> Sequence[str]:
    number, row = line
    if len(row) == width:
        return row
    if _filled(row[width:]) or (len(row) < width and not ragged):
        raise InputError(
            f"{path}, line {number} has {len(row)} cells, but line {first} has {width}, so column "
            f"{min(len(row), width) + 1} is in doubt. Mend the line, or delete it if it is a note."
        )
    return [*row, *[""] * width][:width]


def _coded(cells: Sequence[str], known: dict[str, int]) -> np.ndarray:
    which, texts = pd.factorize(np.array(cells, object))
    return np.array([known.setdefault(text.strip(), len(known)) for text in texts], np.int32)[which]
