"""Reads the lines of a text, Excel or Parquet file, each as its number and its cells' texts."""

import collections
import csv
import datetime
import functools
import gzip
import io
import itertools
import math
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedgenbench.data import limits
from fedgenbench.data.errors import InputError

_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", ".test", ".gz")
SUFFIXES = (*_TEXT_SUFFIXES, ".xlsx", ".xlsm", ".xls", ".parquet", ".pq")

_DELIMITERS = "\t;|,"
SAMPLE_LINES = 200
BLOCK = 20_000
MOST_ROWS = 2**24 - 1  # What a count in a secure sum can hold.
_MOST_LINES_A_ROW = 4  # With empty ones, and those within quoted cells.
_COPIES_OF_TEXT = 2

Line = tuple[int, Sequence[str]]


def read_lines(path: Path, sheet_name: str, encoding: str) -> tuple[str, Iterator[Line]]:
    """The delimiter, if the file is text, and the lines."""
    suffix = path.suffix.lower()
    if suffix == ".xls":
        raise InputError(f"{path} is in Excel's old format. Save it as .xlsx or as CSV.")
    if suffix in (".xlsx", ".xlsm"):
        return "", _workbook_lines(path, sheet_name)
    if suffix in (".parquet", ".pq"):
        return "", _parquet_lines(path)
    content = _content(path)
    try:
        text = content.decode(encoding or "utf-8")
    except (LookupError, UnicodeError) as error:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} ({error}). Save it as UTF-8, or name its "
            f"encoding, as in --set table.encoding={path.stem}:cp1252. Excel writes that in "
            'Western Europe and the Americas, and utf-16 for "Unicode text".'
        ) from None
    return _text_lines(path, text.removeprefix("\ufeff"))


def _content(path: Path) -> bytearray:
    """It stops at either limit, since a small gzip file can unpack to any size."""
    content, lines = bytearray(), 0
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:  # type: ignore[operator]
        while block := file.read(1 << 24):
            content += block
            lines += block.count(b"\n")
            _check_length(path, lines // _MOST_LINES_A_ROW)
            limits.check_fits(str(path), _COPIES_OF_TEXT * len(content), "Use a sample")
    return content


def _check_length(path: Path, lines: int) -> None:
    """Allows for titles and headers, so the exact limit is checked after the lines are parsed."""
    if lines > MOST_ROWS + SAMPLE_LINES:
        raise InputError(f"{path} has over {MOST_ROWS} rows, which is the limit. Use a sample.")


def _records(text: str) -> int:
    """The lines that are not empty and end outside quotation marks, without parsing them."""
    letters = np.frombuffer(text.encode(), np.uint8)
    ends, quotes = (np.flatnonzero(letters == ord(mark)) for mark in '\n"')
    return np.count_nonzero(np.diff(ends[np.searchsorted(quotes, ends) % 2 == 0]) > 1)


def _text_lines(path: Path, text: str) -> tuple[str, Iterator[Line]]:
    if "\0" in text:
        raise ValueError("it is not text, or it needs --set table.encoding=utf-16-le")
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    if text.count("\n") > MOST_ROWS:
        _check_length(path, _records(text))
    if text[:4].lower() == "sep=" and text[5:6] == "\n":  # Excel's hint.
        return text[4], _split(path, text[5:], text[4])

    def fit(delimiter: str) -> tuple[bool, int]:
        """How many of the first lines agree on a width above 1."""
        reader = csv.reader(
            io.StringIO(text[:1_000_000]), delimiter=delimiter, skipinitialspace=True
        )
        try:
            widths = [len(row) for row in itertools.islice(reader, SAMPLE_LINES) if any(row)]
        except csv.Error:
            return False, 0
        width, lines = max(
            collections.Counter(widths).items(), key=lambda x: x[::-1], default=(0, 0)
        )
        return width > 1, lines

    delimiter = max(_DELIMITERS, key=fit)
    delimiter = delimiter if fit(delimiter)[0] else ","
    return delimiter, _split(path, text, delimiter)


def _split(path: Path, text: str, delimiter: str) -> Iterator[Line]:
    lines = io.StringIO(text).readlines()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start, width = 1, 0
    try:
        for row in reader:
            if reader.line_num > start:
                _check_one_row(lines[start - 1 : reader.line_num], delimiter, {width, len(row)})
            yield start, row
            start, width = reader.line_num + 1, len(row) or width
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start}: {error}. Look for a stray quotation mark."
        ) from None


def _check_one_row(spanned: Sequence[str], delimiter: str, widths: Container[int]) -> None:
    """A stray quotation mark would swallow the rows up to the next one."""
    reader = functools.partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    list(reader(spanned, strict=True))
    filled = [line for line in spanned if line.strip()]
    whole = sum(
        len(next(reader([line]))) in widths or line.count(delimiter) + 1 in widths
        for line in filled
    )
    if whole >= max(2, len(filled) / 2):  # A few lines of a long text can look so by chance.
        raise csv.Error(f"a quoted cell runs over {whole} lines that look like rows of their own")


def _as_text(value: Any) -> str:
    """A typed cell, written so that it reads back in only one way."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, datetime.datetime):
        value = value.astimezone(datetime.UTC) if value.tzinfo else value
        return f"{value.date()} {value:%H:%M:%S}".removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta):
        return str(pd.Timedelta(value).round("s"))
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
    if "%" in (first := shown.partition(";")[0]):  # An escaped or quoted sign is only a unit.
        factor = 100.0 if "%" in re.sub(r'[\\_*].|"[^"]*"', "", first) else 1
        return f"{_as_text(factor * value)}%"
    symbol = re.search(r"[€£¥₹]|(?<!\[)\$", shown)
    return f"{symbol[0]}{_as_text(value)}" if symbol else _as_text(value)


def _workbook_lines(path: Path, wanted: str) -> Iterator[Line]:
    import openpyxl

    with path.open("rb") as file:
        sheets = {}
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()
            head = itertools.islice(sheet.values, SAMPLE_LINES)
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
            zip(formulas, chosen[0].rows, strict=False), SAMPLE_LINES
        ):
            for cell, result in zip(written, stored, strict=False):
                if cell.data_type == "f" and result.value is None and result.data_type == "n":
                    raise InputError(
                        f"{path}, line {cell.row}, column {cell.column_letter} holds a formula "
                        "without its result. Open the file in a spreadsheet, and save it."
                    )


def _parquet_lines(path: Path) -> Iterator[Line]:
    from pyarrow import compute, parquet, types

    def texts(name: str, column: Any) -> Iterable[str]:
        if types.is_nested(column.type):
            raise InputError(
                f"{path}, column {name} holds lists or records. Flatten it, or delete it."
            )
        if types.is_float32(column.type):  # By way of its shortest text, or 0.1 grows digits.
            column = compute.cast(compute.cast(column, "string"), "float64")
        try:
            return [_as_text(v.decode() if type(v) is bytes else v) for v in column.to_pylist()]
        except UnicodeError:
            raise InputError(f"{path}, column {name} holds bytes that are no UTF-8 text.") from None

    with parquet.ParquetFile(path) as file:
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        _check_length(path, file.metadata.num_rows)
        yield 1, names
        batches = file.iter_batches(BLOCK, columns=names)
        rows = (
            row for batch in batches for row in zip(*map(texts, names, batch.columns), strict=True)
        )
        yield from enumerate(rows, 2)
