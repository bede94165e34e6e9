"""Reads and encodes a user's table, from one file or from a folder with one file per site."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import (
    cells,
    dates,
    inference,
    sources,
    values,
)
from fedgenbench.data.tables.columns import OTHER, Coded, Column, Identifier, Number
from fedgenbench.data.tables.date_columns import Time
from fedgenbench.data.tables.formulas import Derived
from fedgenbench.data.tables.headers import name_key
from fedgenbench.data.tables.schema import Schema
from fedgenbench.data.tables.sources import File, Source, TableOptions, read_columns
from fedgenbench.data.tables.values import FileColumn, id_key, is_missing
from fedgenbench.data.tables.writing import Punctuation

Encode = Callable[[Column, FileColumn, np.ndarray | None], Coded]


@dataclasses.dataclass(frozen=True)
class Table:
    """A table whose cells are encoded as codes.

    Attributes:
      description: Says where they came from.
      schema: Decodes them.
      rows: int16, with a column for each modelled one.
      site_names: The real sites, if the rows have any.
      sites: Each row's position among those, or among a data set's own clients.
      persons: Each row's person, if the table names them.
      notes: What the user should know about how it was read.
      amounts: For the position of each column with bins, its numbers as they were written, or NaN.
      punctuation: That of its first file.
    """

    description: str
    schema: Schema
    rows: np.ndarray
    site_names: Sequence[str] = ()
    sites: np.ndarray | None = None
    persons: np.ndarray | None = None
    notes: Sequence[str] = ()
    amounts: Mapping[int, np.ndarray] = dataclasses.field(default_factory=dict)
    punctuation: Punctuation = dataclasses.field(default_factory=Punctuation)

    def of_rows(self, chosen: np.ndarray) -> "Table":
        """For a table without sites or persons."""
        amounts = {position: numbers[chosen] for position, numbers in self.amounts.items()}
        return dataclasses.replace(self, rows=self.rows[chosen], amounts=amounts)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OwnTable(Table):
    """A user's table, with the `source` that it was read from."""

    source: Source


def _strictly(column: Column, part: FileColumn, starts: np.ndarray | None) -> Coded:
    return column.encode(part, starts)


def encoded(
    description: str, schema: Schema, files: Sequence[File], encode: Encode = _strictly
) -> Table:
    by_name = {column.name: column for column in schema.modelled}

    @functools.cache
    def read(name: str) -> list[Coded]:
        column, parts = by_name[name], [file[name_key(name)] for file in files]
        if not column.after:
            return [encode(column, part, None) for part in parts]
        pairs = zip(parts, read(column.after), strict=True)
        return [encode(column, part, starts) for part, (_, starts) in pairs]

    whole = [list(map(np.concatenate, zip(*read(name), strict=True))) for name in by_name]
    read.cache_clear()  # It lies in a reference cycle.
    # Beside few `values`, another schema's rows can hold numbers that have no code.
    kept = [column.ranked if encode is _any_cell else column.bins for column in schema.modelled]
    binned = {place: whole[place][1] for place in np.flatnonzero(kept).tolist()}
    return Table(description, schema, np.array([codes for codes, _ in whole]).T, amounts=binned)


def _any_cell(column: Column, part: FileColumn, starts: np.ndarray | None) -> Coded:
    """A cell that has no code gets the column's `size`, which no real row has."""
    codes, amounts = column.codes_of(part, starts)
    if isinstance(column, Number) and column.decimals > 9:  # Schemas cut floats differently.
        for code, value in enumerate(column.values, len(column.categories)):
            same = np.isclose(amounts, value, 1e-11, 0)
            codes[same], amounts[same] = code, value
    return np.where(codes < 0, column.size, codes).astype(np.int16), amounts


def read_back(texts: Mapping[str, np.ndarray], written_by: Schema, schema: Schema) -> Table:
    """Codes the cells that one schema wrote by another, which may have no code for some."""

    def part(column: Column) -> FileColumn:
        ids, distinct = pd.factorize(texts[column.name])
        day_first = dates.puts_day_first(column.format) if isinstance(column, Time) else None
        parsing = values.ParseOptions(".", ".", day_first, "", True, True)
        return FileColumn(cells.Cells(list(distinct), ids, ids, Path(), column.name), parsing)

    return encoded("", schema, [{name_key(c.name): part(c) for c in written_by.columns}], _any_cell)


def read_samples(path: Path, schema: Schema, any_cell: bool = False) -> Table:
    """Reads a file like a run's `synthetic.csv`. It may lack the identifiers.

    `any_cell` is for a schema that the samples' maker could not know.
    """
    options = TableOptions(schema="declared", header="yes")
    file = read_columns(path, options, [column.name for column in schema.modelled])
    if lacking := [c.name for c in schema.modelled if name_key(c.name) not in file]:
        raise InputError(f"{path} lacks the columns {', '.join(lacking)}. Give it a header line.")
    table = encoded(path.name, schema, [file], _any_cell if any_cell else _strictly)
    if not len(table.rows):
        raise InputError(f"{path} has no rows.")
    return table


def load(path: Path, options: TableOptions) -> OwnTable:
    """Reads and encodes the table at `path`. What no schema declares is read off the rows."""
    source, description = sources.read(path, options)
    table = encoded(description, schema := _schema(source), source.files)
    site_names, sites = _sites(source, by_file=path.is_dir())
    notes = _notes(schema, source)
    parsing = source.firsts[0].parsing
    with_commas = (parsing.decimal or parsing.likely_decimal) == ","
    commas = [c.name for c in schema.columns if with_commas and isinstance(c, Number)]
    return OwnTable(
        description,
        schema,
        table.rows,
        amounts=table.amounts,
        site_names=site_names,
        sites=sites,
        persons=_persons(source, sites),
        notes=notes,
        punctuation=Punctuation(parsing.delimiter or ",", commas),
        source=source,
    )


def _sites(source: Source, by_file: bool) -> tuple[list[str], np.ndarray | None]:
    if source.unlisted_sites:
        return groups(source.files, source.unlisted_sites)
    if client := name_key(source.options.client_column):
        (listed,) = (c for c in source.declared.columns if name_key(c.name) == client)
        column = dataclasses.replace(listed, missing=False)
        return list(column.categories), encoded("", Schema([column]), source.files).rows[:, 0]
    if not by_file:
        return [], None
    paths = [first.cells.path for first in source.firsts]
    stems = [path.stem for path in paths]
    names = stems if len(set(stems)) == len(stems) else [path.name for path in paths]
    return names, source.file_of_rows


def _persons(source: Source, sites: np.ndarray | None) -> np.ndarray | None:
    """Each row's person, as a text that no other row has a part in."""
    options = source.options
    if not options.person_column:
        if options.person_ids != "auto":
            raise InputError("table.person_ids needs --set table.person_column=COLUMN.")
        return None
    persons = folded(source.parts(name_key(options.person_column)))
    if options.person_ids != "by_site":
        return persons
    if sites is None:
        raise InputError("person_ids=by_site needs sites: a folder, or --set client_column=COLUMN.")
    if options.client_column:
        return folded(source.parts(name_key(options.client_column))) + "\n" + persons
    stems = np.array([first.cells.path.name for first in source.firsts], object)
    return stems[sites] + "\n" + persons


def schema_notes(schema: Schema) -> list[str]:
    """How its columns are modelled, where the user may not expect that."""
    kinds = {
        Identifier: "Not modelled, but numbered afresh as identifiers",
        Derived: "Computed by a formula, and so neither modelled nor scored",
    }
    named = {
        words: [c.name for c in schema.columns if isinstance(c, k)] for k, words in kinds.items()
    }
    folded = [column.name for column in schema.columns if schema.inferred and column.other == OTHER]
    named["Their rarest texts are one category, `other`"] = folded
    gaps = [f"{c.name} is modelled as its gap from {c.after}." for c in schema.columns if c.after]
    return [f"{words}: {', '.join(names)}." for words, names in named.items() if names] + gaps


def _notes(schema: Schema, source: Source) -> list[str]:
    notes = schema_notes(schema)
    for first, _ in source.firsts:
        if len(first.lines) and first.lines[0] > 2:
            notes.append(f"The records of {first.path.name} start at line {first.lines[0]}.")
    return notes


def _schema(source: Source) -> Schema:
    parts = {key: source.parts(key) for key in source.unknown}
    schema = source.schema(*inference.columns_of(parts, len(source.files[0])))
    if not schema.modelled:
        raise InputError("Every column is an identifier, so there is nothing to model.")
    if source.label and source.label not in (name_key(c.name) for c in schema.modelled):
        raise InputError(
            f"The label {source.label} is not among the modelled columns. Choose another."
        )
    return dataclasses.replace(schema, inferred=schema.inferred or bool(parts))


def folded(parts: Sequence[FileColumn]) -> np.ndarray:
    """Each row's cell, alike in any spelling, or one person could pass for several."""
    for part, _ in parts:
        for text in part.texts:
            if is_missing(text):
                raise InputError(f"{part.place(text)} is empty, and every row needs a value there.")
    keys = (list(map(id_key, part.texts)) for part, _ in parts)
    return np.concatenate(
        [np.array(k, object)[p.cells.ids] for k, p in zip(keys, parts, strict=True)]
    )


def groups(files: Sequence[File], key: str) -> tuple[list[str], np.ndarray]:
    """The names of the groups that a column makes, and each row's position among them."""
    parts = [file[key] for file in files]
    positions, distinct = pd.factorize(folded(parts), sort=True)
    texts = (text for part in parts for text in part.cells.texts)
    names = {id_key(text): text for text in texts}
    return [names[key] for key in distinct], positions
