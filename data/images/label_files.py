"""Reads images' labels and patients from tables that lie in their folders."""

import collections
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from fedgenbench.data import files
from fedgenbench.data.errors import InputError
from fedgenbench.data.images.options import ImageOptions, folded, shown, some
from fedgenbench.data.tables import lines

_USUAL_NAME = "labels.csv"
_LABEL_COLUMN = re.compile(r"(label|class|category|target|diagnosis)(e?s)?")

Row = Mapping[str, str]
"""An image's `class`, its `patient`, or both."""


def among(paths: Sequence[Path], options: ImageOptions) -> list[Path]:
    """The label files."""
    name = _USUAL_NAME if options.labels == "auto" else options.labels
    found = [path for path in paths if folded(path.name) == folded(name)]
    if not found and (
        options.label_column or options.patient_column or options.labels not in ("auto", "")
    ):
        raise InputError(
            f"No file called {name or _USUAL_NAME} lies among the images. Give its name, without "
            "a folder, as in --set images.labels=metadata.csv."
        )
    return found


def read(
    folder: Path,
    tables: Sequence[Path],
    images: Sequence[Path],
    options: ImageOptions,
    notes: list[str],
) -> dict[str, Sequence[str]]:
    """Each image's `class` and `patient`, as far as the nearest file above it has them."""
    if not tables:
        return {}
    table_in, served = {table.parent: table for table in tables}, collections.defaultdict(list)
    for image in images:
        served[next((table_in[p] for p in image.parents if p in table_in), None)].append(image)
    rows: dict[Path, Row] = {}
    for table, its_images in served.items():
        rows |= _rows(folder, table, its_images, options, notes) if table else {}
    kinds = {kind for row in rows.values() for kind in row}
    if odd := [shown(i) for i in images if i not in rows or not all(map(rows[i].get, kinds))]:
        raise InputError(
            f"{tables[0].name} has no row, or an empty cell, for {some(odd)}. Add that, or leave "
            "those out with images.ignore. To read no such file, add --set images.labels="
        )
    found = {kind: [rows[image][kind] for image in images] for kind in kinds}
    if not options.classes:
        _check_spelling(found.get("class", ()))
    return dict(found)


def _check_spelling(labels: Sequence[str]) -> None:
    first: dict[str, str] = {}
    for label in sorted(set(labels)):
        if (other := first.setdefault(folded(label).rstrip("."), label)) != label:
            raise InputError(
                f"Are the labels {other!r} and {label!r} one class? Spell them alike, or declare "
                "the classes, as in --set images.classes=healthy,ill."
            )


def _rows(
    folder: Path, table: Path, images: Sequence[Path], options: ImageOptions, notes: list[str]
) -> dict[Path, Row]:
    names = {image: _names_of(image.relative_to(table.parent)) for image in images}
    known = {name for each in names.values() for name in each}
    columns = _columns(folder / table, known)
    keys = _key_column(shown(table), columns, names, options)
    wanted = _wanted_columns(shown(table), [name for name in columns if name != keys], options)
    by_key: dict[str, Row] = {}
    for index, key in enumerate(map(_key, columns[keys])):
        row = {kind: columns[column][index] for kind, column in wanted.items()}
        if by_key.setdefault(key, row) != row:
            raise InputError(f"{shown(table)} has several rows for {key!r}, which differ.")
    used: dict[str, Path] = {}
    for image, each in names.items():
        key = next((name for name in each if name in by_key), "")
        if key and used.setdefault(key, image) != image:
            raise InputError(
                f"{key!r} in {shown(table)} could be {shown(used[key])} or {shown(image)}. Write "
                "each file's path there."
            )
    if idle := [key for key in by_key if key not in used]:
        notes.append(f"{shown(table)} names images that were not read: {some(idle)}.")
    return {image: by_key[key] for key, image in used.items()}


def _key_column(
    table: str,
    columns: Mapping[str, Sequence[str]],
    names: Mapping[Path, Sequence[str]],
    options: ImageOptions,
) -> str:
    """The one that names the files. Row numbers can look like `7.png`'s name, too."""
    asked = {folded(name) for name in (options.label_column, options.patient_column) if name}
    enough = 0.9 * len(names)  # As good as all, so that no single image decides.

    def rows_by(column: str, forms: slice = slice(None)) -> dict[Path, int]:
        places = {_key(cell): index for index, cell in enumerate(columns[column])}
        found = ((i, [places[n] for n in each[forms] if n in places]) for i, each in names.items())
        return {image: rows[0] for image, rows in found if rows}

    def merit(column: str) -> tuple[float, bool]:
        with_suffix = rows_by(column, slice(None, None, 2))
        return min(len(rows_by(column)), enough), len(with_suffix) >= enough

    merits = {column: merit(column) for column in columns}
    best = max(columns, key=lambda column: (merits[column], column not in asked))
    rivals = [other for other in columns if other != best and merits[other] == merits[best]]
    for other in rivals:
        if merits[best][0] >= enough and rows_by(other) != rows_by(best):
            first, second = (repr(name) if name else "the unnamed one" for name in (best, other))
            raise InputError(
                f"Two columns of {table} could both name the images: {first} and {second}. Remove "
                "one, or write the files' whole names, as in 7.png."
            )
    return best


def _columns(path: Path, images: set[str]) -> dict[str, Sequence[str]]:
    """The header is the line above the first that names one of the images."""
    try:
        every = [[cell.strip() for cell in row] for _, row in lines.read_lines(path, "", "")[-1]]
    except (InputError, *files.READ_ERRORS) as error:
        cause = "it is not UTF-8" if isinstance(error.__context__, UnicodeError) else error
        raise InputError(f"Cannot read {path} ({cause}). Save it as CSV UTF-8.") from None
    every = [row for row in every if any(row)]
    first = next((i for i, row in enumerate(every) if not images.isdisjoint(map(_key, row))), None)
    if not first:
        lack = "header" if first == 0 else "image that lies beside it"
        raise InputError(f"{path} has no {lack}. To read no such file, add --set images.labels=")
    head, rows = every[first - 1], every[first:]
    if any(any(row[len(head) :]) for row in rows):
        raise InputError(f"{path} has a row that is wider than its header.")
    padded = [row + [""] * len(head) for row in rows]
    return {folded(name): [row[index] for row in padded] for index, name in enumerate(head)}


def _wanted_columns(table: str, others: Sequence[str], options: ImageOptions) -> dict[str, str]:
    asked = {"class": options.label_column, "patient": options.patient_column}
    wanted = {kind: folded(name) for kind, name in asked.items() if name}
    if missing := set(wanted.values()) - set(others):
        raise InputError(f"{table} has no column {missing.pop()!r}. It has {some(others)}.")
    free = [name for name in others if name and name not in wanted.values()]
    likely = list(filter(_LABEL_COLUMN.fullmatch, free)) or free
    if "class" not in wanted and len(likely) == 1:
        wanted["class"] = likely[0]
    if "class" not in wanted and (likely or not wanted):
        raise InputError(
            f"Which column of {table} has the labels? Choose among {some(others)} with --set "
            "images.label_column=NAME. To read no such file, add --set images.labels="
        )
    return wanted


def _names_of(image: Path) -> list[str]:
    """What a table may call it, the most exact first. Every other one has the suffix."""
    return [_key(str(name)) for name in (image, image.with_suffix(""), image.name, image.stem)]


def _key(name: str) -> str:
    return folded(name).replace("\\", "/").removeprefix("./")
