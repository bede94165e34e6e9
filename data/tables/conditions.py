"""Conditions on a synthetic table's cells, such as `sex=F` or `age=30..50`."""

import dataclasses
import difflib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedgenbench.data.errors import InputError
from fedgenbench.data.tables.columns import Amounts, Column
from fedgenbench.data.tables.headers import name_key
from fedgenbench.data.tables.values import spelling_key


@dataclasses.dataclass(frozen=True)
class Condition:
    """What one column may hold: some `codes`, and within them any `bounds` on its number."""

    position: int
    codes: np.ndarray
    bounds: tuple[float, float] | None = None

    def holds(self, codes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Takes the column's codes, and their decoded numbers."""
        low, high = self.bounds or (None, None)
        return self.codes[codes] & ((low <= numbers) & (numbers <= high) if self.bounds else True)


def parse(columns: Sequence[Column], where: Mapping[str, Any]) -> list[Condition]:
    keys = [name_key(column.name) for column in columns]
    conditions = []
    for name, wanted in where.items():
        if name_key(name) not in keys:
            known = ", ".join(column.name for column in columns)
            raise InputError(f"The table models no column {name!r}. It has {known}.")
        position = keys.index(name_key(name))
        conditions.append(on(position, columns[position], str(wanted).strip()))
    return conditions


def on(position: int, column: Column, text: str) -> Condition:
    listed = [*column.categories]
    alike = [name for name in listed if spelling_key(name) == spelling_key(text)]
    if alike or (not text and column.missing):
        code = listed.index(text if text in listed else alike[0]) if alike else column.size - 1
        return Condition(position, np.arange(column.size) == code)
    if not isinstance(column, Amounts) or not text:
        nearest = difflib.get_close_matches(text, listed, 10, 0)
        hint = f" The nearest are {', '.join(nearest)}." if nearest else ""
        raise InputError(f"{column.name} never holds {text!r}.{hint}")
    first, dots, last = text.partition("..")
    first, last = first.strip(), (last if dots else first).strip()
    try:
        low = column.typed(first)[0] - column.resolution / 1000 if first else -math.inf
        high = column.typed(last)[1] + column.resolution / 1000 if last else math.inf
    except ValueError as example:
        raise InputError(
            f"{column.name} takes the like of {example}, or LOW..HIGH; not {text!r}."
        ) from None
    least, most = column.code_ranges()
    codes = np.isfinite(least) if column.after else (least <= high) & (most >= low)
    if low > high or not codes.any():
        raise InputError(f"{column.name} never holds {text}.")
    return Condition(position, codes, (low, high))
