"""Saves images that a program holds as a file, which its runs can read again at any time."""

import dataclasses
import hashlib
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image
from pyarrow import parquet

from fedgenbench.data import files
from fedgenbench.data.errors import InputError
from fedgenbench.data.images import arrays, splits
from fedgenbench.data.images.records import Columns

_KEYS = "images", "labels", "clients", "class_names"
_PNG_MODES = "1", "L", "LA", "P", "RGB", "RGBA", "I;16"


@dataclasses.dataclass(frozen=True)
class _Part:
    images: Any
    labels: Any = None
    clients: Any = None
    class_names: Sequence[str] = ()
    split: str = ""


def save(data: Any, folder: Path) -> Path:
    """The same images get the same file, below `folder`. Only its owner can read it."""
    try:
        parts = [part for part in _parts(data) if len(part.images)]
        if not parts:
            raise InputError("it has no images.")
        columns, names = _columns(parts)
        pictures = isinstance(parts[0].images[0], Image.Image)
        name, content = (_as_parquet if pictures else _as_npz)(parts, columns, names)
    except InputError as error:
        raise InputError(f"Cannot use the given dataset: {error}") from None
    path = folder.resolve() / hashlib.sha256(content).hexdigest()[:16] / name
    path.parent.mkdir(files.OWNER_ONLY, parents=True, exist_ok=True)
    with files.atomic_write(path) as file:
        file.write(content)
    return path


def _parts(data: Any) -> Iterator[_Part]:
    if isinstance(data, Mapping) and "images" in data:
        if odd := [key for key in data if key not in _KEYS]:
            raise InputError(f"it has {odd[0]!r}, and may have only {', '.join(_KEYS)}.")
        names = [str(name) for name in data.get("class_names", ())]
        yield _Part(data["images"], data.get("labels"), data.get("clients"), names)
    elif isinstance(data, Mapping):
        named = [
            splits.named_in(str(k)) * bool(splits.WORD.fullmatch(str(k).lower())) for k in data
        ]
        if any(named) and not all(named):
            raise InputError(f"of its keys {[*data]}, only some are splits. Leave the others out.")
        for (key, value), split in zip(data.items(), named, strict=True):
            for part in _parts(value):
                if part.split if split else part.clients is not None:
                    raise InputError(f"{key!r} is divided again in the same way.")
                clients = part.clients if split else [str(key)] * len(part.images)
                yield dataclasses.replace(part, clients=clients, split=split or part.split)
    elif isinstance(data, list) and data and all(map(_is_collection, data)):
        yield from _parts(dict(enumerate(data)))
    elif isinstance(data, tuple) and 1 <= len(data) <= 3:
        yield _Part(*data)
    else:
        yield _Part(data) if hasattr(data, "__array__") else _of_examples(data)


def _is_collection(item: Any) -> bool:
    """Whether an item of a list is a client's data, and not one example."""
    if isinstance(item, Mapping):
        return "images" in item or splits.TRAIN in item
    if isinstance(item, tuple):  # An example has one label.
        return len(item) > 1 and np.ndim(item[1]) > 0 and len(item[0]) == len(item[1])
    if hasattr(item, "ndim"):
        if item.ndim == 3:
            raise InputError("a list of 3-D arrays may be images or clients. Stack or name them.")
        return item.ndim == 4
    return not isinstance(item, Image.Image)


def _of_examples(data: Any) -> _Part:
    """From a PyTorch or a Hugging Face data set, or any other sequence of examples."""
    indexed = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    if isinstance(data, str) or hasattr(data, "batch_sampler") or hasattr(data, "iloc"):
        raise InputError(f"it holds a {type(data).__name__}. Give the data set itself.")
    if not (indexed or hasattr(data, "__iter__")):
        raise InputError(f"a {type(data).__name__} is no array, tuple, mapping or data set.")
    rows = [data[index] for index in range(len(data))] if indexed else list(data)
    if rows and isinstance(rows[0], Mapping):
        columns = Columns.among(rows[0])
        feature = (getattr(data, "features", None) or {}).get(columns.label)
        images, labels, clients = (
            [row[name] for row in rows] if name else None for name in columns
        )
        return _Part(images, labels, clients, getattr(feature, "names", ()))
    if not (rows and isinstance(rows[0], tuple | list)):
        return _Part(rows)
    if {*map(len, rows)} not in ({1}, {2}, {3}):
        raise InputError("an example is an image, its label and maybe its client.")
    while not hasattr(data, "classes") and hasattr(data, "dataset"):  # A `Subset`.
        data = data.dataset
    names = getattr(data, "classes", ())
    each: list[Any] = [*zip(*rows, strict=True)]
    return dataclasses.replace(_Part(*each), class_names=names if np.ndim(names) else ())


def _array(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):  # A tensor, which may be on a GPU.
        return values.detach().cpu().numpy()
    if isinstance(values, tuple | list) and len({np.shape(value) for value in values}) > 1:
        raise InputError("its arrays differ in shape. Resize the images, or give Pillow's.")
    if isinstance(values, tuple | list) and hasattr(values[0], "detach"):
        values = list(map(_array, values))
    array = np.asarray(values)
    return np.array(array.tolist()) if array.dtype == object else array


def _columns(parts: Sequence[_Part]) -> tuple[dict[str, np.ndarray], list[str]]:
    """Each image's label, client and split, as far as there are any; and the classes' names."""

    def each(name: str) -> list[Any]:
        given = ((getattr(part, name), len(part.images)) for part in parts)
        return [v if v is None else arrays.per_image(_array(v), name, n) for v, n in given]

    labels, clients, columns, names = each("labels"), each("clients"), {}, []
    if len({values is None for values in labels}) > 1 or len({bool(p.split) for p in parts}) > 1:
        raise InputError("if some images have labels or splits, all need them.")
    if labels[0] is not None:
        pairs = [
            (list(map(str, part.class_names)), ids) for part, ids in zip(parts, labels, strict=True)
        ]
        if any(own for own, _ in pairs):
            names = [*dict.fromkeys(name for own, _ in pairs for name in own)]
            labels = [_renumbered(ids, own or names, names) for own, ids in pairs]
        columns["label"] = np.concatenate(labels)
    if any(values is not None for values in clients):
        owned = zip(parts, clients, strict=True)
        if any(values is None and part.split in ("", splits.TRAIN) for part, values in owned):
            raise InputError("if some training images have clients, all need them.")
        columns["client"] = np.concatenate(
            [
                np.full(len(part.images), "") if values is None else values.astype(str)
                for part, values in zip(parts, clients, strict=True)
            ]
        )
    if parts[0].split:
        columns["split"] = np.repeat([p.split for p in parts], [len(p.images) for p in parts])
    return columns, names


def _renumbered(ids: np.ndarray, own: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """Clients that lack a class may number the others differently."""
    if ids.dtype.kind not in "iu" or not 0 <= ids.min() <= ids.max() < len(own):
        raise InputError(f"it names {len(own)} classes, so labels go from 0 to {len(own) - 1}.")
    return np.array(list(map(names.index, own)))[ids]


def _as_npz(
    parts: Sequence[_Part], columns: Mapping[str, np.ndarray], names: Sequence[str]
) -> tuple[str, memoryview]:
    images = [_array(part.images) for part in parts]
    if len({(array.dtype.kind, array.shape[1:]) for array in images}) > 1:
        raise InputError("its images differ in shape or in type. Make them alike.")
    stored = {f"{name}s": values for name, values in columns.items()}
    stored |= {"class_names": np.array(names)} if names else {}
    np.savez(file := io.BytesIO(), images=np.concatenate(images), **stored)
    return "images.npz", file.getbuffer()


def _as_parquet(
    parts: Sequence[_Part], columns: Mapping[str, np.ndarray], names: Sequence[str]
) -> tuple[str, memoryview]:
    def encoded(image: Any) -> bytes:
        if not isinstance(image, Image.Image):
            raise InputError("it has both arrays and Pillow's images. Make them alike.")
        if image.mode in ("I", "F"):  # Pillow would clip them.
            raise InputError(f"it has Pillow's images of mode {image.mode}. Give arrays instead.")
        fit = image if image.mode in _PNG_MODES else image.convert("RGB")
        fit.save(png := io.BytesIO(), "png", compress_level=1, exif=image.getexif())
        return png.getvalue()

    table = pa.table({"image": [encoded(i) for part in parts for i in part.images], **columns})
    about = json.dumps({"info": {"features": {"label": {"names": names}}}})
    parquet.write_table(table.replace_schema_metadata({"huggingface": about}), file := io.BytesIO())
    return "images.parquet", file.getbuffer()
