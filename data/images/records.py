"""Reads the files in which data sets are published: Hugging Face's Parquet, and LEAF's JSON."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from fedgenbench.data import files
from fedgenbench.data.errors import InputError
from fedgenbench.data.images import arrays, depth, folders, pixels, splits
from fedgenbench.data.images.collection import Collection, Named
from fedgenbench.data.images.options import ImageOptions

_COLUMNS = {
    "image": ("image", "img", "images", "pixel_values", "x"),
    "label": ("label", "labels", "fine_label", "character", "target", "y"),
    "client": ("client", "clients", "client_id", "site", "writer_id", "user_id", "user"),
}


class Columns(NamedTuple):
    image: str
    label: str | None
    client: str | None

    @classmethod
    def among(cls, names: Iterable[str]) -> "Columns":
        known = {str(name).lower(): name for name in names}
        image, *rest = (
            next((known[n] for n in ns if n in known), None) for ns in _COLUMNS.values()
        )
        if image is None:
            raise InputError(f"it needs a column called image, but has {[*known.values()]}.")
        return cls(image, *rest)


def files_of(path: Path) -> list[Path]:
    """Those that `path` is or holds. A folder with image files is read as those."""
    every = folders.all_files(path) if path.is_dir() else [path]
    if path.is_dir() and any(map(folders.is_image, every)):
        return []
    found = ([p for p in every if p.suffix.lower() == suffix] for suffix in (".parquet", ".json"))
    return next(filter(None, found), [])


def read(path: Path, options: ImageOptions) -> Collection:
    found = files_of(path)
    names = [str(file.relative_to(path if path.is_dir() else path.parent)) for file in found]
    named = dict(zip(found, map(splits.named_in, names), strict=True))
    reader = _from_parquet if found[0].suffix.lower() == ".parquet" else _from_leaf
    try:
        if options.levels or (options.patient_column and reader is _from_leaf):
            raise InputError("it has no place for images.folders, nor LEAF's form for patients.")
        if any(named.values()) and not all(named.values()):
            odd = names[list(named.values()).index("")]
            raise InputError(
                f"{odd} is in no split, as the others are. Rename it, or move it away."
            )
        return reader(f"the {'folder' if path.is_dir() else 'file'} {path.name}", named, options)
    except InputError as error:
        raise InputError(f"Cannot use {path}: {error}") from None
    except (*files.READ_ERRORS, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path} ({error}). Mend or remove what is damaged.") from None


def _from_parquet(description: str, named: Mapping[Path, str], options: ImageOptions) -> Collection:
    tables = [parquet.ParquetFile(path).read() for path in named]
    columns = Columns.among(tables[0].column_names)
    patient = options.patient_column
    unread = [name for name in tables[0].column_names if name not in (*columns, "split", patient)]
    notes = [f"Not read: the columns {', '.join(unread)}."] * bool(unread)
    cells: list[Any] = []
    labels, clients, where = list[Any](), list[Any](), list[str]()
    for (path, split), table in zip(named.items(), tables, strict=True):
        cells += _column(table, columns.image, path)
        if columns.label:
            labels += _with_names(_column(table, columns.label, path), table, columns.label)
        own = _column(table, "split", path) if "split" in table.column_names else []
        where += [splits.named_in(str(name)) for name in own] or [split] * len(table)
        if columns.client:
            central = columns.client not in table.column_names and split not in ("", splits.TRAIN)
            clients += [""] * len(table) if central else _column(table, columns.client, path)
    if not cells or len({*map(bool, where)}) > 1:
        raise InputError(
            "it needs rows, and any column `split` must say train, validation or test."
        )
    pictures = [_picture(cell, index, options) for index, cell in enumerate(cells)]
    size = pixels.common_size(pictures, options)
    for index in (i for i, picture in enumerate(pictures) if picture.plane.shape[1::-1] != size):
        pictures[index] = _picture(cells[index], index, options, size)
    if not options.bits and any(picture.top is not None for picture in pictures):
        raise InputError("it has 16-bit images. Say how many they use, as in --set images.bits=12.")
    stacked, changes = pixels.stacked(pictures, options)
    classes: Any = arrays.per_image(np.array(labels), "labels", len(cells)) if labels else None
    if names := columns.label and _class_names(tables[0], columns.label):
        order = {name: index for index, name in enumerate(dict.fromkeys([*names, *labels]))}
        classes = Named(list(order), np.array([order[label] for label in labels]))
    owners = np.array(list(map(str, clients))) if clients else None
    pairs = zip(tables, named, strict=True)
    patients = np.concatenate([_column(t, patient, p) for t, p in pairs]) if patient else None
    notes += changes
    return Collection.of(description, stacked, classes, owners, notes, options, patients, where)


def _column(table: pa.Table, name: str, path: Path) -> list[Any]:
    if name not in table.column_names or table[name].null_count:
        raise InputError(f"{path.name} needs a value of {name} in every row.")
    return table[name].to_pylist()


def _class_names(table: pa.Table, column: str) -> Sequence[str]:
    stored = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    return stored.get("info", {}).get("features", {}).get(column, {}).get("names", [])


def _with_names(labels: list[Any], table: pa.Table, column: str) -> list[Any]:
    names = _class_names(table, column)
    if -1 in labels if not names else not {*labels} <= {*range(len(names))}:
        raise InputError(
            "some images have no class, as the label -1 says. Leave out their file or rows."
        )
    return [names[label] for label in labels] if names else labels


def _picture(
    cell: Any, index: int, options: ImageOptions, size: pixels.Size | None = None
) -> pixels.Picture:
    encoded = cell.get("bytes") if isinstance(cell, dict) else cell
    if not isinstance(encoded, bytes):
        raise InputError(
            f"image {index} is not stored as the bytes of a PNG or JPEG file. Load the data set in "
            "Python, and give it as `dataset=`."
        )
    try:
        first, *further = pixels.read(encoded, options, options.bits, size)
    except InputError as error:
        raise InputError(f"image {index} is damaged ({error}). Leave its row out.") from None
    if further:
        raise InputError(f"image {index} has several pages. Add --set images.pages=first.")
    return first


def _from_leaf(description: str, named: Mapping[Path, str], options: ImageOptions) -> Collection:
    images, labels, clients, where = [], [], [], []
    for path, split in named.items():
        try:
            for user, held in json.loads(path.read_bytes())["user_data"].items():
                if len(held["x"]) != len(held["y"]):
                    raise InputError(f"{user} in {path.name} needs as many labels as images.")
                images += [_square(np.array(held["x"], np.float32))] if held["x"] else []
                labels += held["y"]
                clients += [user] * len(held["y"])
                where += [split] * len(held["y"])
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"{path.name} is not in LEAF's form for images: JSON with `user_data`, which has "
                "each user's pixels as `x` and labels as `y`."
            ) from None
    if len({part.shape[1:] for part in images}) != 1:
        raise InputError("it needs images, all of one size.")
    if options.unit == "client":  # Then each user's range follows from their own images.
        images = list(map(depth.as_bytes, images))
    parts = np.concatenate(images), np.array(labels), np.array(clients)
    return arrays.collected(description, options, [], *parts, splits=where)


def _square(images: np.ndarray) -> np.ndarray:
    """LEAF stores a grey image as one row."""
    side = math.isqrt(images.shape[-1])
    return images.reshape(len(images), side, side) if images.ndim == 2 else images
