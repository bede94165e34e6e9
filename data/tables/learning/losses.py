"""Compares a learnt schema with the exact reading of the same files, for their owner alone."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fedgenbench.data.tables import certainty, discretize
from fedgenbench.data.tables.headers import name_key
from fedgenbench.data.tables.schema import Column, Schema
from fedgenbench.data.tables.schema_file import DEFAULT_BINS
from fedgenbench.data.tables.user_tables import Source

_NOTED_SHARES = {"category": 0.02, "number": 0.05, "date": 0.05}  # Bounds always cut a little.


class Losses(NamedTuple):
    """Names of columns that were to be learnt.

    Attributes:
      plain: Those of numbers, dates or a few categories, which a declared schema would keep.
      whole: Those of which nothing is left.
      partly: Those in which many cells lose their value.
    """

    plain: list[str]
    whole: list[str]
    partly: list[str]

    def __str__(self) -> str:
        parts = [f"all values of {', '.join(self.whole)}"] * bool(self.whole)
        parts += [f"the rare or extreme values of {', '.join(self.partly)}"] * bool(self.partly)
        return ", and ".join(parts)


def _pairs(source: Source, exact: Schema, learnt: Schema) -> Mapping[str, tuple[Column, Column]]:
    both = zip(exact.columns, learnt.columns, strict=True)
    pairs = {name_key(ours.name): (ours, theirs) for ours, theirs in both}
    return {key: pairs[key] for key in source.unknown if pairs[key][0].kind != "identifier"}


def of(source: Source, exact: Schema, learnt: Schema) -> Losses:
    losses = Losses([], [], [])
    for key, (ours, theirs) in _pairs(source, exact, learnt).items():
        if len(ours.categories) <= DEFAULT_BINS:
            losses.plain.append(ours.name)
        if not (theirs.values or theirs.bins or set(theirs.categories) - {theirs.other}):
            losses.whole.extend([ours.name] * bool(ours.size > ours.missing))
        elif _lost_share(source, key, theirs) >= _NOTED_SHARES[theirs.kind]:
            losses.partly.append(ours.name)
    return losses


def _lost_share(source: Source, key: str, column: Column) -> float:
    def lost(part: discretize.FileColumn) -> np.ndarray:
        codes, amounts = discretize.codes_of(column, part)
        if column.kind == "category":
            keys = set(map(discretize.spelling_key, column.categories))
            kept = [discretize.spelling_key(text) in keys for text in part.cells.texts]
            empty = column.missing & (codes == column.size - 1)
            return ~(np.array(kept, bool)[part.cells.ids] | empty)
        if column.after:
            return codes < 0
        outside = (amounts < column.minimum) | (amounts > column.maximum) | (not column.bins)
        unlisted = np.isfinite(amounts) & ~np.isin(amounts.round(column.decimals), column.values)
        return (codes < 0) | (outside & unlisted)

    return float(np.concatenate(list(map(lost, source.parts(key)))).mean())


def check_reading(source: Source, exact: Schema, learnt: Schema) -> None:
    """Raises if the votes would give a cell another meaning than its own file does."""
    for key, (ours, theirs) in _pairs(source, exact, learnt).items():
        if ours.kind != theirs.kind or ours.kind == "category":
            continue
        for part in source.parts(key):
            one, other = (discretize.numbers(column, part) for column in (ours, theirs))
            if (differ := abs(one - other) > 0).any():
                raise certainty.doubtful_cell(ours, part.cells, int(differ.argmax()))
