"""Reads text files of 0s and 1s, one example a line."""

import re
from pathlib import Path

import numpy as np

from fedgenbench.data.errors import InputError

SUFFIXES = (".data", ".csv", ".tsv", ".txt")

_PLAIN = re.compile(r"[01](?:,[01])*")
_SEPARATOR = re.compile(r" *[,;\t] *| +")


def read_bits(path: Path) -> np.ndarray:
    """Reads a uint8 array of (examples, variables), split at commas, semicolons, tabs or spaces."""
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"Cannot read {path} ({error}). It must be a text file in UTF-8."
        ) from None
    rows: list[str] = []
    for number, line in enumerate(text.splitlines(), 1):
        if line := line.strip().rstrip(",;"):
            place = f"{path}, line {number}"
            rows.append(line[::2] if _PLAIN.fullmatch(line) else _bits_of(line, place))
            if len(rows[-1]) != len(rows[0]):
                raise InputError(
                    f"{place} has {len(rows[-1])} values, where the first row has {len(rows[0])}."
                )
    if not rows:
        raise InputError(f"{path} holds no rows. Fill it, or move it away.")
    return np.frombuffer("".join(rows).encode(), np.uint8).reshape(len(rows), -1) - ord("0")


def _bits_of(line: str, place: str) -> str:
    bits = []
    for column, cell in enumerate(_SEPARATOR.split(line), 1):
        try:
            bits.append({0.0: "0", 1.0: "1"}[float(cell.strip('"'))])
        except (ValueError, KeyError):
            raise InputError(
                f"{place}, column {column} holds {cell[:30]!r}. Every cell must be 0 or 1, and "
                "there is no header."
            ) from None
    return "".join(bits)
