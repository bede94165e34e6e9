"""Reads images from an npz file, or from arrays in memory."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fedgenbench.data import files
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.data.images import pixels
from fedgenbench.data.images.collection import Collection
from fedgenbench.data.images.pixels import ImageOptions

_NAMES = {
    "images": ("images", "imgs", "x", "data", "x_train", "train_images", "arr_0"),
    "labels": ("labels", "y", "targets", "y_train", "train_labels", "arr_1"),
    "clients": ("clients", "client", "client_ids", "sites"),
}
_DEPTHS = (1, 3, 4)


def read(path: Path, options: ImageOptions) -> Collection:
    try:
        with files.open_npz(path) as stored:
            spelt = {name.lower(): name for name in stored}
            keys = {
                role: next((spelt[name] for name in names if name in spelt), None)
                for role, names in _NAMES.items()
            }
            if keys["images"] is None:
                raise InputError(f"it needs an array called images, but has {list(stored)}.")
            arrays = {role: stored[key] if key else None for role, key in keys.items()}
            unread = [name for name in stored if name not in (*keys.values(), "format_version")]
        notes = [f"Not read from {path.name}: {', '.join(unread)}."] * bool(unread)
        return _collected(f"the file {path.name}", **arrays, options=options, notes=notes)
    except InputError as error:
        raise InputError(f"Cannot use {path}: {error}") from None
    except files.READ_ERRORS as error:
        raise InputError(
            f"Cannot read {path} ({error}). Give a folder of PNG or JPEG files, or an npz file "
            "of plain arrays: images, and maybe labels and clients."
        ) from None


def read_samples(
    path: Path, spec: DataSpec, class_names: Sequence[str]
) -> tuple[Examples, dict[str, np.ndarray]]:
    """Reads a file like a run's `synthetic.npz`, and any `clients` and `tasks` that it names."""
    try:
        with files.open_npz(path) as stored:
            if "images" not in stored:
                raise InputError(f"it needs an array called images, but has {list(stored)}.")
            images = _of_shape(stored["images"], spec.shape)
            named = {
                name: np.asarray(_per_image(stored[name], name, len(images)))
                for name in ("labels", "clients", "tasks")
                if name in stored
            }
        labels = _classes(named.pop("labels", None), spec.classes, class_names, len(images))
        return Examples.from_images(spec, pixels.as_bytes(images) / np.float32(255), labels), named
    except InputError as error:
        raise InputError(f"Cannot use {path}: {error}") from None
    except files.READ_ERRORS as error:
        raise InputError(
            f"Cannot read {path} ({error}). Give an npz file of plain arrays."
        ) from None


def _of_shape(images: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    height, width, channels = shape
    if images.size and images.dtype.kind in "biuf":
        if images.shape[1:] in (
            shape,
            (height * width * channels,),
            *[(height, width)] * (channels == 1),
        ):
            return images.reshape(-1, *shape)
        if images.shape[1:] == (channels, height, width):
            return images.transpose(0, 2, 3, 1)
    raise InputError(
        f"images must be numbers of shape (count, {height}, {width}, {channels}), like the "
        f"benchmark's, but they are {images.dtype} of shape {images.shape}."
    )


def _classes(
    labels: np.ndarray | None, classes: int, names: Sequence[str], count: int
) -> np.ndarray:
    if classes == 1:
        return np.zeros(count, np.int32)
    if labels is None:
        raise InputError("the benchmark has classes, so it needs an array called labels.")
    known: list[Any] = list(names) if labels.dtype.kind == "U" and names else [*range(classes)]
    if odd := set(labels.tolist()) - set(known):
        raise InputError(f"it has the label {odd.pop()!r}. Labels go from 0 to {classes - 1}.")
    return np.array(list(map(known.index, labels.tolist())), np.int32)


def from_clients(description: str, clients: Mapping[str, Any]) -> Collection:
    """Takes each client's images, or its (images, labels), and keeps their size."""
    if not isinstance(clients, Mapping) or not clients:
        raise InputError("it must return a dictionary from each client's name to its images.")
    pairs = [data if isinstance(data, tuple) else (data, None) for data in clients.values()]
    if len({(np.shape(images)[1:], labels is None) for images, labels in pairs}) > 1:
        raise InputError("all clients need images of one shape, and labels if any has them.")
    for name, (images, labels) in zip(clients, pairs, strict=True):
        if not len(images) or (labels is not None and len(labels) != len(images)):
            raise InputError(f"{name} needs at least one image, and as many labels if any.")
    images = [pixels.as_bytes(np.asarray(pair[0])) for pair in pairs]  # Ranges differ by client.
    labels = [pair[1] for pair in pairs]
    owners = np.repeat(list(map(str, clients)), list(map(len, images)))
    joined = None if labels[0] is None else np.concatenate(labels)
    return _collected(description, np.concatenate(images), joined, owners, None, [])


def _collected(
    description: str,
    images: Any,
    labels: Any,
    clients: Any,
    options: ImageOptions | None,
    notes: Sequence[str],
) -> Collection:
    whole = _channels_last(images)
    if not (options and options.release):
        whole = pixels.as_bytes(whole)
    elif whole.dtype != np.uint8:  # Any other range would be guessed from the brightest image.
        raise InputError(f"a release needs pixels from 0 to 255 as uint8, not {whole.dtype}.")
    changes: list[str] = []
    too_large = options and max(whole.shape[1:3]) > pixels.LARGEST_KEPT_SIDE
    reshaped = options and (options.size or options.colour != "auto")
    if too_large or reshaped or whole.shape[-1] == 4:
        planes = whole[..., 0] if whole.shape[-1] == 1 else whole
        pictures = [
            pixels.convert(Image.fromarray(plane), options or ImageOptions()) for plane in planes
        ]
        whole, changes = pixels.stacked(pictures, options or ImageOptions())
    labels = _per_image(labels, "labels", len(whole))
    clients = _per_image(clients, "clients", len(whole))
    return Collection.of(
        description, whole, labels, clients, [*notes, *changes], options or ImageOptions()
    )


def _channels_last(images: np.ndarray) -> np.ndarray:
    if images.size and images.dtype.kind in "biuf":
        if images.ndim == 3:
            return images[..., None]
        if images.ndim == 4 and images.shape[-1] in _DEPTHS:
            return images
        if images.ndim == 4 and images.shape[1] in _DEPTHS:
            return images.transpose(0, 2, 3, 1)
    raise InputError(
        "images must be numbers of shape (count, height, width), or with 1, 3 or 4 channels as "
        f"well, but they are {images.dtype} of shape {images.shape}."
    )


def _per_image(values: Any, name: str, count: int) -> np.ndarray | None:
    """Returns one whole number or text per image. Also accepts a column, or one-hot rows."""
    if values is None:
        return None
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    elif values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
        values = values.argmax(axis=1)
    if values.shape != (count,):
        raise InputError(
            f"{name} must have one entry for each of {count} images, not {values.shape}."
        )
    if values.dtype.kind == "f":
        if not (np.isfinite(values) & (values == np.rint(values))).all():
            raise InputError(f"{name} must be whole numbers or texts.")
        return values.astype(np.int64)
    return np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values
