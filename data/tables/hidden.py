"""Finds the columns that a workbook hides, which its owner may not know are there."""

import re
import zipfile
from pathlib import Path

_HIDDEN = re.compile(rb"<(\w+:)?col [^>]*hidden=.(1|true)")
_HEAD = 1_000_000  # A sheet lists its columns before its rows.


def columns(path: Path, sheet_name: str) -> set[int]:
    """Their numbers, from 1. Without a `sheet_name`, those of the widest sheet."""
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return set()
    with zipfile.ZipFile(path) as archive:
        sheets = (name for name in archive.namelist() if "worksheets/" in name)
        if not any(_HIDDEN.search(archive.open(name).read(_HEAD)) for name in sheets):
            return set()

    import openpyxl

    with path.open("rb") as file:
        book = openpyxl.load_workbook(file)  # Its quick way of reading knows no hidden columns.
    sheet = book[sheet_name] if sheet_name else max(book.worksheets, key=lambda s: s.max_column)
    spans = (span for span in sheet.column_dimensions.values() if span.hidden)
    return {number for span in spans for number in range(span.min, span.max + 1)}
