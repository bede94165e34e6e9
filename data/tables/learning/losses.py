"""Compares a learnt schema with the exact reading of the same files, for their owner alone."""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fedgenbench.data.tables import certainty, discretize
from fedgenbench.data.tables.headers import name_key
from fedgenbench.data.tables.schema import Column, Schema
from fedgenbench.data.tables.schema_file import DEFAULT_BINS
from fedgenbench.data.tables.user_tables import Source

_NOTED_SHARES = {"category": 0.02, "number": 0.05, "date": 0.05}  # Bounds always cut a little.
_MOST_NAMED = 10


class Losses(NamedTuple):
    """Names of columns that were to be learnt.

    Attributes:
      whole: Those of which nothing is left, or one value of several.
      plain: Those of them that a declared schema would keep: numbers, dates or a few categories.
      partly: Those in which many cells lose their value.
      labels: The values that the label loses.
    """

    whole: list[str]
    plain: list[str]
    partly: list[str]
    labels: list[str]

    def __str__(self) -> str:
        parts = [f"all values of {', '.join(self.whole)}, or all but one"] * bool(self.whole)
        parts += [f"the rare or extreme values of {', '.join(self.partly)}"] * bool(self.partly)
        parts += [f"the label's values {', '.join(self.labels[:_MOST_NAMED])}"] * bool(self.labels)
        return ", and ".join(parts)


def _pairs(source: Source, exact: Schema, learnt: Schema) -> Mapping[str, tuple[Column, Column]]:
    both = zip(exact.columns, learnt.columns, strict=True)
    pairs = {name_key(ours.name): (ours, theirs) for ours, theirs in both}
    return {key: pairs[key] for key in source.unknown if pairs[key][0].kind != "identifier"}


def of(source: Source, exact: Schema, learnt: Schema) -> Losses:
    losses = Losses([], [], [], [])
    for key, (ours, theirs) in _pairs(source, exact, learnt).items():
        parts = source.parts(key)
        cells = np.concatenate([np.array(c.texts, object)[c.ids] for c, _ in parts])
        lost = cells[_lost(parts, theirs)] if _variety(theirs) else cells
        # What one person holds is meant to vanish. So may the few amounts beside a common 0.
        one_left = _variety(theirs) == 1 < len(lost) and _variety(ours) > 1
        if _variety(ours) > _variety(theirs) == 0 or (one_left and _is_nominal(ours)):
            losses.whole.append(ours.name)
            losses.plain.extend([ours.name] * (len(ours.categories) <= DEFAULT_BINS))
        elif key == source.label and not ours.bins:
            counts = collections.Counter(t for t in lost if not discretize.is_missing(t))
            losses.labels.extend(text for text, count in counts.most_common() if count > 1)
        elif _variety(theirs) and len(lost) >= _NOTED_SHARES[theirs.kind] * len(cells):
            losses.partly.append(ours.name)
    return losses


def _variety(column: Column) -> int:
    return len(set(column.categories) - {column.other}) + len(column.values) + column.bins


def _is_nominal(column: Column) -> bool:
    return column.kind == "category" or _variety(column) == 2


def _lost(parts: Sequence[discretize.FileColumn], column: Column) -> np.ndarray:
    """For each row, whether its cell would come back as another."""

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

    return np.concatenate(list(map(lost, parts)))


def check_reading(source: Source, exact: Schema, learnt: Schema) -> None:
    """Raises if the votes would give a cell another meaning than its own file does."""
    for key, (ours, theirs) in _pairs(source, exact, learnt).items():
        if ours.kind != theirs.kind or ours.kind == "category":
            continue
        for part in source.parts(key):
            one, other = (discretize.numbers(column, part) for column in (ours, theirs))
            if (differ := abs(one - other) > 0).any():
                raise certainty.doubtful_cell(ours, part.cells, int(differ.argmax()))
