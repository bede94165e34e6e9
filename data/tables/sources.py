"""Reads a user's file, or folder with one for each site, as text, with what is declared of it."""

import dataclasses
from collections.abc import Mapping, Sequence, Set
from pathlib import Path

import numpy as np

from fedgenbench.data.errors import InputError
from fedgenbench.data.files import visible
from fedgenbench.data.tables import (
    cells,
    headers,
    lines,
    rules,
    schema_file,
    values,
)
from fedgenbench.data.tables.columns import Column, Identifier
from fedgenbench.data.tables.formulas import Derived
from fedgenbench.data.tables.headers import name_key
from fedgenbench.data.tables.schema import Schema
from fedgenbench.data.tables.values import FileColumn

_CHOICES = {"decimal": ["auto", "point", "comma"], "dates": ["auto", "day_first", "month_first"]}

File = Mapping[str, FileColumn]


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

    files: Sequence[File]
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

    @property
    def needed(self) -> set[str]:
        """The columns that must be modelled, whatever is learnt of them."""
        names = [name for rule in self.declared.rules for name in rule.names]
        names += [n for c in self.known.values() if isinstance(c, Derived) for n in c.operands]
        return {self.label, self.unlisted_sites, *map(name_key, names)}

    def schema(self, others: Mapping[str, Column], found: Sequence[rules.Rule] = ()) -> Schema:
        """Takes the `unknown` columns, and the rules that were `found` among them."""
        obeyed = [*self.declared.rules, *found]
        columns = rules.with_room([{**others, **self.known}[key] for key in self.names], obeyed)
        label = self.names.get(self.label, "")
        return dataclasses.replace(self.declared, columns=columns, label=label, rules=obeyed or ())


def read_columns(path: Path, options: TableOptions, expected: Sequence[str] = ()) -> File:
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


def read(path: Path, options: TableOptions) -> tuple[Source, str]:
    """The file or folder at `path`, and a description of it."""
    schema_path = Path(options.schema).expanduser()
    declared = schema_file.read(schema_path) if options.schema else Schema([])
    paths, description = _paths(path, schema_path)
    files = [read_columns(p, options, [c.name for c in declared.columns]) for p in paths]
    left_out = set(map(name_key, options.identifiers.split(",")))
    strays = {key for key in left_out if 0 < sum(key in file for file in files) < len(files)}
    files = [{key: part for key, part in file.items() if key not in strays} for file in files]
    for file in files[1:]:
        _check_columns(file, _names(files[0]), str(paths[0]))
    counts = [len(next(iter(file.values())).cells.ids) for file in files]
    if not 0 < sum(counts) <= lines.MOST_ROWS:
        raise InputError(f"{path} has {sum(counts)} rows, where 1 to {lines.MOST_ROWS} are needed.")

    return _source(files, options, declared, strays), description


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


def _names(file: File) -> dict[str, str]:
    return {key: part.cells.name for key, part in file.items()}


def _check_columns(file: File, wanted: Mapping[str, str], owner: str) -> None:
    path, names = next(iter(file.values())).cells.path, _names(file)
    lacking = [name for key, name in wanted.items() if key not in names]
    extra = [name for key, name in names.items() if key not in wanted]
    faults = [
        f"{verb} {', '.join(odd)}" for verb, odd in (("lacks", lacking), ("adds", extra)) if odd
    ]
    if faults:
        raise InputError(
            f"Beside the columns of {owner}, {path} {' and '.join(faults)}. Make them "
            "agree, leave columns that only some sites have out with --set table.identifiers=A,B, "
            "or move a file that is no site's out of the folder."
        )


def _source(
    files: Sequence[File], options: TableOptions, declared: Schema, strays: Set[str]
) -> Source:
    """The client column stays out of its `names`: one synthetic table serves all sites."""
    in_files, path = _names(files[0]), next(iter(files[0].values())).cells.path

    def key_of(setting: str, name: str) -> str:
        if name and name_key(name) not in {*in_files, *strays}:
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
    others = {key: name for key, name in in_files.items() if key != client}
    names = {key: column.name for key, column in known.items()}
    names = others | names if others.keys() - names else names  # A full schema sets the order.
    for column in (column for rule in declared.rules for column in rule.declared):
        if (key := name_key(column.name)) in names:
            known.setdefault(key, dataclasses.replace(column, name=names[key]))
    _check_columns({k: part for k, part in files[0].items() if k != client}, names, "the schema")
    known |= {key: Identifier(name) for key, name in names.items() if key in left_out}
    if lost := [c for c in known.values() if c.after and name_key(c.after) in {*left_out, client}]:
        raise InputError(f"{lost[0].name} comes after {lost[0].after}, so that must be modelled.")
    unlisted = "" if sites and sites.categories else client
    return Source(files, options, declared, names, known, label, unlisted)
