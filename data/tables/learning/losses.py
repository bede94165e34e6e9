"""Compares a learnt schema with the exact reading of the same files, for their owner alone."""

import collections
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fedgenbench.data.tables import certainty, user_tables
from fedgenbench.data.tables.columns import DEFAULT_BINS, Amounts, Coded, Column, Number
from fedgenbench.data.tables.headers import name_key
from fedgenbench.data.tables.schema import Schema
from fedgenbench.data.tables.sources import Source
from fedgenbench.data.tables.values import FileColumn, is_missing, spelling_key

_NOTED_TEXTS, _NOTED_AMOUNTS = 0.02, 0.05  # Shares of the cells. Bounds always cut a little.
_MOST_NAMED = 10


class Losses(NamedTuple):
    """Names of columns that were to be learnt.

    Attributes:
      whole: Those of which nothing is left, or one value of several.
      plain: Those of them that stop a release: all but many categories, and a rare tail.
      partly: Those in which many cells lose their value.
      labels: The values that the label loses.
      smeared: Those of codes, dates or times that are binned as plain numbers.
    """

    whole: list[str]
    plain: list[str]
    partly: list[str]
    labels: list[str]
    smeared: list[str]

    def __str__(self) -> str:
        parts = [f"all values of {', '.join(self.whole)}, or all but one"] * bool(self.whole)
        parts += [f"the rare or extreme values of {', '.join(self.partly)}"] * bool(self.partly)
        parts += [f"the label's values {', '.join(self.labels[:_MOST_NAMED])}"] * bool(self.labels)
        return ", and ".join(parts)


def _pairs(source: Source, exact: Schema, learnt: Schema) -> Mapping[str, tuple[Column, Column]]:
    both = zip(exact.columns, learnt.columns, strict=True)
    pairs = {name_key(ours.name): (ours, theirs) for ours, theirs in both}
    return {key: pairs[key] for key in source.unknown if pairs[key][0].modelled}


def of(source: Source, exact: Schema, learnt: Schema) -> Losses:
    losses = Losses([], [], [], [], [])
    marks = user_tables.encoded("", learnt, source.files, _lost).rows.T
    is_lost = dict(zip((column.name for column in learnt.modelled), marks, strict=True))
    for key, (ours, theirs) in _pairs(source, exact, learnt).items():
        is_plain = isinstance(ours, Number) and (ours.bins or len(ours.values) <= DEFAULT_BINS)
        if isinstance(theirs, Number) and theirs.bins and not is_plain:
            losses.smeared.append(ours.name)
        cells = np.concatenate([np.array(c.texts, object)[c.ids] for c, _ in source.parts(key)])
        lost = cells[is_lost[theirs.name]] if theirs.variety else cells
        noted = _NOTED_AMOUNTS if theirs.ranked else _NOTED_TEXTS
        one_left = theirs.variety == 1 < len(lost) and ours.variety > 1  # One person's may vanish.
        if ours.variety > theirs.variety == 0 or one_left:
            losses.whole.append(ours.name)
            only_a_tail = one_left and ours.ranked and ours.variety > 2  # Beside a common 0.
            if len(ours.categories) <= DEFAULT_BINS and not only_a_tail:
                losses.plain.append(ours.name)
        elif key == source.label and not ours.bins:
            counts = collections.Counter(t for t in lost if not is_missing(t))
            losses.labels.extend(text for text, count in counts.most_common() if count > 1)
        elif theirs.variety and len(lost) >= noted * len(cells):
            losses.partly.append(ours.name)
    return losses


def _lost(column: Column, part: FileColumn, starts: np.ndarray | None) -> Coded:
    """In place of each cell's code, whether it would come back as another."""
    codes, amounts = column.codes_of(part, starts)
    if not isinstance(column, Amounts):
        keys = set(map(spelling_key, column.categories))
        kept = [spelling_key(text) in keys for text in part.cells.texts]
        empty = column.missing & (codes == column.size - 1)
        return ~(np.array(kept, bool)[part.cells.ids] | empty), amounts
    _, modelled = column.counted_from(starts, amounts)
    outside = (modelled < column.minimum) | (modelled > column.maximum) | (not column.bins)
    unlisted = np.isfinite(modelled) & ~np.isin(modelled.round(column.decimals), column.values)
    return (codes < 0) | (outside & unlisted), amounts


def check_reading(source: Source, exact: Schema, learnt: Schema) -> None:
    """Raises if the votes would give a cell another meaning than its own file does."""
    for key, (ours, theirs) in _pairs(source, exact, learnt).items():
        if (
            not (isinstance(ours, Amounts) and isinstance(theirs, Amounts))
            or ours.kind != theirs.kind
        ):
            continue
        for part in source.parts(key):
            one, other = (column.read(part) for column in (ours, theirs))
            if (differ := abs(one - other) > 0).any():
                raise certainty.doubtful_cell(ours, part.cells, int(differ.argmax()))
