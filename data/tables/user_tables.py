"""Reads and encodes a user's table, from one file or from a folder with one file per site."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fedgenbench.data.errors import InputError
from fedgenbench.data.files import visible
from fedgenbench.data.tables import (
    cells,
    dates,
    headers,
    inference,
    lines,
    schema_file,
    values,
)
from fedgenbench.data.tables.columns import (
    Coded,
    Column,
    Identifier,
    Number,
)
from fedgenbench.data.tables.date_columns import Time
from fedgenbench.data.tables.headers import name_key
from fedgenbench.data.tables.schema import Schema
from fedgenbench.data.tables.values import FileColumn, is_missing, spelling_key
from fedgenbench.data.tables.writing import Punctuation

_CHOICES = {"decimal": ["auto", "point", "comma"], "dates": ["auto", "day_first", "month_first"]}

_File = Mapping[str, FileColumn]
Encode = Callable[[Column, FileColumn, np.ndarray | None], Coded]


@dataclasses.dataclass(frozen=True)
class TableOptions:
    """What the user says about the files: the `table.*` settings."""

    schema: str = ""
    label: str = ""
    client_column: str = ""
    person_column: str = ""
    person_ids: str = "auto"
    identifiers: str = ""
    header: str = "auto"
    decimal: str = "auto"
    dates: str = "auto"
    sheet: str = ""
    encoding: str = ""

    def of_file(self, setting: str, path: Path) -> str:
        """A setting's value for one file. `a:x,y` is x for the site a, and y for all others."""
        parts = (part.rpartition(":") for part in getattr(self, setting).split(","))
        by_name = {name.strip(): value.strip() for name, _, value in parts}
        known = {
            "",
            *(name for file in table_files(path.parent) for name in (file.name, file.stem)),
        }
        if odd := by_name.keys() - known - {path.name, path.stem}:
            raise InputError(
                f"table.{setting} names {min(odd)}, which is no file in {path.parent}."
            )
        value = by_name.get(path.name) or by_name.get(path.stem) or by_name.get("", "")
        if value and value not in (choices := _CHOICES.get(setting, [value])):
            raise InputError(f"table.{setting} takes {', '.join(choices)}; not {value!r}.")
        return value


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """A user's files as text, and all that the user has declared of them.

    Columns go by their `name_key`.

    Attributes:
      files: Each file's columns.
      options: The settings.
      declared: The user's schema, or one without columns.
      names: The synthetic table's columns, in its order.
      known: Those that the user has declared or left out.
      label: The column to predict, or "".
      unlisted_sites: The client column if no schema lists its sites, or else "".
    """

    files: Sequence[_File]
    options: TableOptions
    declared: Schema
    names: Mapping[str, str]
    known: Mapping[str, Column]
    label: str
    unlisted_sites: str

    @property
    def unknown(self) -> list[str]:
        return [key for key in self.names if key not in self.known]

    @property
    def firsts(self) -> list[FileColumn]:
        """One column of each file."""
        return [next(iter(file.values())) for file in self.files]

    @property
    def file_of_rows(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.files)), [len(f.cells.ids) for f in self.firsts])

    def parts(self, key: str) -> list[FileColumn]:
        return [file[key] for file in self.files]

    def schema(self, others: Mapping[str, Column]) -> Schema:
        """Takes the `unknown` columns."""
        columns = [{**others, **self.known}[key] for key in self.names]
        label = self.names.get(self.label, "")
        return dataclasses.replace(self.declared, columns=columns, label=label)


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


def read_columns(path: Path, options: TableOptions, expected: Sequence[str] = ()) -> _File:
    sheet = cells.read_sheet(path, options.sheet, options.of_file("encoding", path))
    mark = {"point": ".", "comma": ","}.get(options.of_file("decimal", path), "")
    named = headers.named_columns(sheet, options.header, expected)
    parsing = values.ParseOptions(
        decimal=mark if sheet.delimiter else "",  # Typed numbers always arrive with a point.
        likely_decimal=mark or values.decimal_mark(sheet),
        day_first={"day_first": True, "month_first": False}.get(options.of_file("dates", path)),
        delimiter=sheet.delimiter,
        declared=bool(options.schema),
        cell_by_cell=False,
        other_lines=len(sheet.columns[0].ids) - len(next(iter(named.values())).ids),
    )
    return {key: FileColumn(column, parsing) for key, column in named.items()}


def _strictly(column: Column, part: FileColumn, starts: np.ndarray | None) -> Coded:
    return column.encode(part, starts)


def encoded(
    description: str, schema: Schema, files: Sequence[_File], encode: Encode = _strictly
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
    binned = {place: whole[place][1] for place, column in enumerate(schema.modelled) if column.bins}
    return Table(description, schema, np.array([codes for codes, _ in whole]).T, amounts=binned)


def _any_cell(column: Column, part: FileColumn, starts: np.ndarray | None) -> Coded:
    """A cell that has no code gets the column's `size`, which no real row has."""
    codes, amounts = column.codes_of(part, starts)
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
    schema_path = Path(options.schema).expanduser()
    declared = schema_file.read(schema_path) if options.schema else Schema([])
    paths, description = _paths(path, schema_path)
    files = [read_columns(p, options, [c.name for c in declared.columns]) for p in paths]
    for file in files[1:]:
        _check_columns(file, _names(files[0]), str(paths[0]))
    counts = [len(next(iter(file.values())).cells.ids) for file in files]
    if not 0 < sum(counts) <= lines.MOST_ROWS:
        raise InputError(f"{path} has {sum(counts)} rows, where 1 to {lines.MOST_ROWS} are needed.")

    source = _source(files, options, declared)
    table = encoded(description, schema := _schema(source), files)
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
    left_out = ", ".join(column.name for column in schema.columns if isinstance(column, Identifier))
    gaps = (f"{c.name} is modelled as its gap from {c.after}." for c in schema.columns if c.after)
    return [f"Not modelled, but numbered afresh as identifiers: {left_out}."] * bool(left_out) + [
        *gaps
    ]


def _notes(schema: Schema, source: Source) -> list[str]:
    notes = schema_notes(schema)
    read = (c for c in schema.columns if name_key(c.name) in source.unknown)
    if folded := ", ".join(column.name for column in read if column.other):
        notes.append(f"Their rarest texts are one category, `other`: {folded}.")
    for first, _ in source.firsts:
        if len(first.lines) and first.lines[0] > 2:
            notes.append(f"The records of {first.path.name} start at line {first.lines[0]}.")
    return notes


def table_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = (p for p in visible(path) if p.is_file() and p.stem.lower() != "readme")
    return [p for p in files if p.suffix.lower() in lines.SUFFIXES]


def _paths(path: Path, schema: Path) -> tuple[list[Path], str]:
    if not path.is_dir():
        return [path], f"the file {path.name}"
    paths = table_files(path)
    if not paths:
        raise InputError(f"{path} holds no CSV, TSV, Excel or Parquet file. Give each site one.")
    unread = [p.name for p in visible(path) if p not in paths and p.resolve() != schema.resolve()]
    passed_over = f"; not read: {', '.join(unread)}" if unread else ""
    return paths, f"the folder {path.name}, {len(paths)} files{passed_over}"


def _names(file: _File) -> dict[str, str]:
    return {key: part.cells.name for key, part in file.items()}


def _check_columns(file: _File, wanted: Mapping[str, str], owner: str) -> None:
    path, names = next(iter(file.values())).cells.path, _names(file)
    lacking = [name for key, name in wanted.items() if key not in names]
    extra = [name for key, name in names.items() if key not in wanted]
    faults = [
        f"{verb} {', '.join(odd)}" for verb, odd in (("lacks", lacking), ("adds", extra)) if odd
    ]
    if faults:
        raise InputError(
            f"Beside the columns of {owner}, {path} {' and '.join(faults)}. Make them "
            "agree, or move a file that is no site's out of the folder."
        )


def _source(files: Sequence[_File], options: TableOptions, declared: Schema) -> Source:
    """The client column stays out of its `names`: one synthetic table serves all sites."""
    in_files, path = _names(files[0]), next(iter(files[0].values())).cells.path

    def key_of(setting: str, name: str) -> str:
        if name and name_key(name) not in in_files:
            known = ", ".join(in_files.values())
            raise InputError(f"table.{setting} names {name!r}, but {path} has only {known}.")
        return name_key(name)

    client, person = (key_of(s, getattr(options, s)) for s in ("client_column", "person_column"))
    left_out = {key_of("identifiers", name) for name in options.identifiers.split(",")} | {person}
    label = key_of("label", options.label or declared.label)
    known = {name_key(column.name): column for column in declared.columns}
    hidden = {key for file in files for key, part in file.items() if part.cells.hidden}
    left_out |= hidden - {*known, label}
    sites = known.pop(client, None)
    names = {key: column.name for key, column in known.items()}
    names |= {key: name for key, name in in_files.items() if key not in {*known, client}}
    _check_columns({k: part for k, part in files[0].items() if k != client}, names, "the schema")
    known |= {key: Identifier(name) for key, name in names.items() if key in left_out}
    if lost := [c for c in known.values() if c.after and name_key(c.after) in {*left_out, client}]:
        raise InputError(f"{lost[0].name} comes after {lost[0].after}, so that must be modelled.")
    unlisted = "" if sites and sites.categories else client
    return Source(files, options, declared, names, known, label, unlisted)


def _schema(source: Source) -> Schema:
    parts = {key: source.parts(key) for key in source.unknown}
    schema = source.schema(inference.columns_of(parts, len(source.files[0])) if parts else {})
    if not schema.modelled:
        raise InputError("Every column is an identifier, so there is nothing to model.")
    if source.label and source.label not in (name_key(c.name) for c in schema.modelled):
        raise InputError(
            f"The label {source.label} is an identifier or the client column. Choose another."
        )
    return dataclasses.replace(schema, inferred=schema.inferred or bool(parts))


def folded(parts: Sequence[FileColumn]) -> np.ndarray:
    """Each row's cell, alike in any spelling, or one person could pass for several."""
    for part, _ in parts:
        for text in part.texts:
            if is_missing(text):
                raise InputError(f"{part.place(text)} is empty, and every row needs a value there.")
    keys = ([spelling_key(t).lstrip("0") for t in part.texts] for part, _ in parts)
    return np.concatenate(
        [np.array(k, object)[p.cells.ids] for k, p in zip(keys, parts, strict=True)]
    )


def groups(files: Sequence[_File], key: str) -> tuple[list[str], np.ndarray]:
    """The names of the groups that a column makes, and each row's position among them."""
    parts = [file[key] for file in files]
    positions, distinct = pd.factorize(folded(parts), sort=True)
    texts = (text for part in parts for text in part.cells.texts)
    names = {spelling_key(text).lstrip("0"): text for text in texts}
    return [names[key] for key in distinct], positions
