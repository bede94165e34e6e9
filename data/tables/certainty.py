"""Stops a private run on files whose reading one row could sway.

The readers guess a file's layout from all its rows. A private run goes on only where the guess
has so wide a margin that the files with one person more or less are read in the same way.
"""

import re

import numpy as np
import pandas as pd

from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import headings, inference, user_tables, values
from fedgenbench.data.tables.cells import Cells
from fedgenbench.data.tables.columns import Amounts, Coded, Column
from fedgenbench.data.tables.headers import name_key
from fedgenbench.data.tables.schema import Schema
from fedgenbench.data.tables.sources import Source
from fedgenbench.data.tables.user_tables import Table
from fedgenbench.data.tables.values import FileColumn, spelling_key

_MARGIN = 20  # Rows.
_SEPARATORS = "\t;|,"  # Where two fit, the reader takes the earlier.


def check_layout(source: Source) -> None:
    for file in source.files:
        _check_edges(list(file.values()))
        if not next(iter(file.values())).parsing.other_lines:
            _check_separator(list(file.values()))
            if source.options.header == "auto":
                _check_first_record(list(file.values()))
    _check_header(source)


def _is_unnamed(cells: Cells) -> bool:
    return bool(re.fullmatch(r"column_\d+", cells.name))


def _check_edges(columns: list[FileColumn]) -> None:
    """An empty outer column without a name is dropped, so a few cells could call one into being."""
    for cells, _ in columns[0], columns[-1]:
        filled = np.array(list(map(bool, cells.texts)), bool)[cells.ids]
        if _is_unnamed(cells) and 0 < filled.sum() < min(_MARGIN, len(filled) / 2):
            text = cells.texts[cells.ids[filled.argmax()]]
            raise InputError(
                f"{cells.place(text)} holds {text!r}, in a column that has no name and is nearly "
                "empty. Give the column a name in a header, or delete its cells."
            )


def _check_separator(columns: list[FileColumn]) -> None:
    """Without a header, only the rows show it."""
    first, parsing = columns[0]
    for other in _SEPARATORS[: max(0, _SEPARATORS.find(parsing.delimiter))]:
        holds = [np.array([other in t for t in c.texts], bool)[c.ids] for c, _ in columns]
        if len(first.ids) and np.any(holds, axis=0).mean() > 0.5:
            raise InputError(
                f"{first.path} has no header, and both {parsing.delimiter!r} and {other!r} could "
                "part its columns. Give it a header, or a first line like sep=;"
            )


def _check_first_record(columns: list[FileColumn]) -> None:
    """A header would pass for a record once a row repeats some of its words."""
    firsts = [(cells, cells.texts[cells.ids[0]]) for cells, _ in columns]
    least = min(_MARGIN, len(firsts[0][0].ids) / 2)
    if not any(
        text and (not values.is_word(text) or (cells.ids == cells.ids[0]).sum() > least)
        for cells, text in firsts
    ):
        raise InputError(
            f"It is not certain that the first line of {firsts[0][0].path} is a record and no "
            "header. Say which with --set table.header=yes or no."
        )


def _check_header(source: Source) -> None:
    """The names are published, so they must not be a record's cells."""
    options, (first, parsing) = source.options, source.firsts[0]
    declared = {name_key(column.name) for column in source.declared.columns}
    columns = [cells for cells, _ in source.files[0].values() if not _is_unnamed(cells)]
    if (
        len(source.files) > 1  # They all have these names.
        or first.path.suffix.lower() in (".parquet", ".pq")
        or parsing.other_lines <= (options.header == "yes")
        or 2 * len(declared.intersection(source.files[0])) > len(columns)
    ):
        return
    odd = [c for c in columns if not values.is_word(c.name) or c.name in c.texts]
    named = options.label, options.client_column, options.person_column, options.identifiers
    given = set(map(name_key, ",".join(named).split(","))) & {name_key(c.name) for c in columns}
    if not odd and (given or headings.is_certain(columns)):
        return
    cure = "Say which with --set table.header=yes or no"
    raise InputError(
        f"It is not certain that the line of {first.path} with {(odd or columns)[0].name!r} is a "
        "header and no record, and a private run publishes the header. "
        f"{'Delete the lines above the header' if options.header == 'yes' else cure}."
    )


def check_declared_columns(source: Source) -> None:
    """Their cells must mean the same when each is read alone."""
    dated_or_numbers = [c for c in source.known.values() if c.ranked]

    def alone(column: Column, part: FileColumn, starts: np.ndarray | None) -> Coded:
        together, amounts = column.codes_of(part, starts)
        codes, numbers = column.codes_of(part.alone(), starts)
        differ = (together != codes) | (abs(amounts - numbers) > 0)
        if isinstance(column, Amounts) and differ.any():
            raise doubtful_cell(column, part.cells, int(differ.argmax()))
        return together, amounts

    if dated_or_numbers:
        schema = Schema(dated_or_numbers)
        user_tables.encoded("", schema, source.files, alone)


def doubtful_cell(column: Amounts, cells: Cells, row: int) -> InputError:
    text = cells.texts[cells.ids[row]]
    return InputError(
        f"{cells.place(text)} holds {text!r}, which only other rows explain. A private run reads "
        f"each row alone, so say how it is written: {column.setting}."
    )


def check_rows_are_persons(source: Source) -> None:
    """For a run that is about to protect single rows, by default."""
    for key, (cells, _) in source.files[0].items():
        parts = source.parts(key)
        texts = {text for part, _ in parts for text in values.non_missing(part)}
        if not inference.tells_persons_apart(cells.name, texts):
            continue
        held = pd.Series(np.concatenate([np.array(c.texts, object)[c.ids] for c, _ in parts]))
        if (most := held[held.isin(texts)].map(spelling_key).value_counts().max()) > 1:
            raise InputError(
                f"{cells.name} seems to name persons, and one has {most} rows, but ε would protect "
                f"each row alone. Add --set person_column={cells.name} --set rows_per_person=N, "
                "where N is the most rows to use of each. Or say --set privacy.unit=row."
            )


def check_shared_ids(table: Table, column: str) -> None:
    """Where most of a site's persons are at others too, each may have its own numbering."""
    if table.persons is None or table.sites is None:
        return
    pairs = pd.DataFrame({"person": table.persons, "site": table.sites}).drop_duplicates()
    shares = pairs["person"].duplicated(keep=False).groupby(pairs["site"]).mean()
    if shares.max() > 0.5:
        raise InputError(
            f"Most values of {column} at {table.site_names[shares.idxmax()]} occur at other sites "
            "too. If each site numbers its own persons, add --set table.person_ids=by_site. If "
            "they are the same persons, add --set table.person_ids=shared."
        )
