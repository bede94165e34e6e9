"""Finds columns whose cells do not mean the same in all files, or in a file and its schema."""

import itertools
from collections.abc import Iterator

import numpy as np

from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import rules, values
from fedgenbench.data.tables.columns import DEFAULT_BINS, Amounts, Column
from fedgenbench.data.tables.date_columns import Time
from fedgenbench.data.tables.formulas import Derived
from fedgenbench.data.tables.headers import name_key
from fedgenbench.data.tables.user_tables import OwnTable
from fedgenbench.data.tables.values import FileColumn, spelling_key

_FEWEST = 20  # Cells, or a file could differ by chance.
_FEW_CODES = 3
_OTHER_SCALE = 1.5


def doubts(table: OwnTable) -> list[str]:
    """One for each column that no schema declares, and that two files seem to code differently."""
    source = table.source
    columns = [c for c in table.schema.modelled if name_key(c.name) in source.unknown]
    found = (next(_doubts(c, source.parts(name_key(c.name))), "") for c in columns)
    return list(filter(None, found)) if len(source.files) > 1 else []


def _doubts(column: Column, parts: list[FileColumn]) -> Iterator[str]:
    if isinstance(column, Time):
        return
    held = {part.cells.path.name: _held(column, part) for part in parts}
    varied = {name: cells for name, cells in held.items() if len(cells) > 1}
    for (one, ours), (other, theirs) in itertools.combinations(varied.items(), 2):
        both, few = f"{one} and {other}", max(len(ours), len(theirs))
        if not isinstance(column, Amounts):
            if few <= DEFAULT_BINS and ours.isdisjoint(theirs):
                yield f"{both} share no value of {column.name}."
        elif few <= _FEW_CODES:
            if ours - theirs and theirs - ours:
                codes = (", ".join(map(column.show, sorted(each))) for each in (ours, theirs))
                yield f"{both} have other codes for {column.name}: {' against '.join(codes)}."
        elif _lies_below(ours, theirs) or _lies_below(theirs, ours):
            middles = (column.show(np.median(list(each))) for each in (ours, theirs))
            yield f"{both} have {column.name} on other scales: near {' and '.join(middles)}."


def _held(column: Column, part: FileColumn) -> set:
    """A file's distinct values, or none if it has few cells."""
    if not isinstance(column, Amounts):
        texts = values.non_missing(part.cells)
        filled = np.isin(part.cells.texts, texts)[part.cells.ids].sum()
        return set(map(spelling_key, texts)) if filled >= _FEWEST else set()
    numbers = column.read(part)
    numbers = numbers[np.isfinite(numbers)]
    return set(np.unique(numbers).tolist()) if len(numbers) >= _FEWEST else set()


def _lies_below(ours: set[float], theirs: set[float]) -> bool:
    """But for outliers and placeholders, and by too much for consecutive years or numbers."""
    top, bottom = np.quantile(list(ours), 0.9), np.quantile(list(theirs), 0.1)
    return bool(0 < _OTHER_SCALE * top < bottom)


def check_bounds(table: OwnTable) -> None:
    """Raises if a schema's bounds would cut most of a column off, in any file."""
    files, columns = table.source.file_of_rows, table.schema.modelled
    for position, amounts in table.amounts.items():
        column = columns[position]
        declared = name_key(column.name) not in table.source.unknown
        if not (declared and isinstance(column, Amounts)) or column.after:
            continue
        binned = np.isfinite(amounts) & ~np.isin(amounts, column.values)
        beyond = binned & ((amounts < column.minimum) | (amounts > column.maximum))
        cut, held = (np.bincount(files, rows) for rows in (beyond, binned))
        if (mostly := (2 * cut > held) & (held >= min(_FEWEST, held.sum()))).any():
            cells = table.source.parts(name_key(column.name))[mostly.argmax()].cells
            text = cells.texts[cells.ids[beyond[files == mostly.argmax()].argmax()]]
            raise InputError(
                f"{cells.place(text)} holds {text!r}. Like most cells there, it is beyond the "
                f"schema's {column.show(column.minimum)} to {column.show(column.maximum)}, and "
                "would be cut off. Mend its unit, or the `minimum` and `maximum` in table.schema."
            )


def broken_rules(table: OwnTable) -> list[str]:
    """A note for each rule or formula that some real rows break. Raises if most do."""
    schema, source = table.schema, table.source
    if not (source.declared.rules or any(isinstance(c, Derived) for c in schema.columns)):
        return []
    numbers, broken = schema.numbers(table.rows, np.random.default_rng(0), table.amounts), {}
    for bound in (rules.Bound(rule, schema.modelled) for rule in source.declared.rules):
        bound.rule.check(bound.columns)
        broken[str(bound.rule)] = bound.breaks(table.rows, numbers)
    for column, computed in schema.derived(numbers):
        real = np.concatenate(list(map(column.read, source.parts(name_key(column.name)))))
        # The files may have computed it before its operands were rounded.
        close = np.isclose(computed, real, 0.01, column.resolution * 1.01, equal_nan=True)
        broken[f"the formula of {column.name}"] = ~close
    lines = np.concatenate([cells.lines for cells, _ in source.firsts])
    notes = []
    for what, rows in ((what, rows) for what, rows in broken.items() if rows.any()):
        path = source.firsts[source.file_of_rows[rows.argmax()]].cells.path
        said = (
            f"{rows.sum()} real rows break {what}, as in {path.name}, line {lines[rows.argmax()]}."
        )
        if rows.mean() > 0.5:
            raise InputError(f"{said} That is most of them. Mend it in table.schema.")
        notes.append(f"{said} No synthetic row does.")
    return notes
