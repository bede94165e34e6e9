"""Reads images from an npz or npy file, or from arrays in memory."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fedgenbench.data import files
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.data.images import depth, pixels, site_depths, splits
from fedgenbench.data.images.collection import Collection, Named
from fedgenbench.data.images.options import ImageOptions

_NAMES = {
    "images": ("images", "imgs", "x", "data", "x_train", "train_images", "arr_0"),
    "labels": ("labels", "y", "targets", "y_train", "train_labels", "arr_1"),
    "clients": ("clients", "client", "client_ids", "sites", "train_clients", "clients_train"),
}
_NAME_LISTS = {"labels": "class_names", "clients": "client_names"}
_SPLIT_WORDS = {splits.VALIDATION: ("val", "valid", "validation"), splits.TEST: ("test",)}
_CHANNELS = (1, 3, 4)


def read(path: Path, options: ImageOptions) -> Collection:
    if options.levels:
        raise InputError("images.folders is for folders. In an npz, see images.patient_column.")
    try:
        if path.suffix.lower() == ".npy":
            arrays, unread = {"images": np.lib.format.open_memmap(path, "r")}, list[str]()
        else:
            arrays, unread = _from_npz(path, options)
        if options.patient_column and arrays.get("patients") is None:
            raise InputError(f"it has no array called {options.patient_column}.")
        notes = [f"Not read from {path.name}: {', '.join(unread)}."] * bool(unread)
        return collected(f"the file {path.name}", options, notes, **arrays)
    except InputError as error:
        raise InputError(f"Cannot use {path}: {error}") from None
    except files.READ_ERRORS as error:
        raise InputError(
            f"Cannot read {path} ({error}). Give a folder of PNG or JPEG files, Parquet, LEAF's "
            "JSON, or an npz file of plain arrays: images, and maybe labels and clients."
        ) from None


def _from_npz(path: Path, options: ImageOptions) -> tuple[dict[str, Any], list[str]]:
    """The arrays by their roles, and the names of the others."""
    with files.open_npz(path) as stored:
        unread = {name.lower(): name for name in stored if name != "format_version"}

        def take(*names: str) -> np.ndarray | None:
            key = next((unread.pop(name) for name in names if name in unread), None)
            try:
                return stored[key] if key else None
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                raise InputError(
                    f"{key} holds Python objects, which are not safe to load. Save texts as "
                    f"np.asarray({key}).astype(str), and images as one array of numbers."
                ) from None

        arrays: dict[str, Any] = {"patients": take(options.patient_column.lower())}
        arrays |= {role: take(*names) for role, names in _NAMES.items()}
        if (images := arrays["images"]) is None:
            raise InputError(f"it needs an array called images, but has {list(stored)}.")
        if options.given_splits:
            arrays = _with_splits(arrays, take, options.patient_column.lower())
            images = arrays["images"]
        for role, name in _NAME_LISTS.items():
            ids = per_image(arrays[role], role, len(images))
            if ids is not None and ids.dtype.kind in "iu" and (names := take(name)) is not None:
                arrays[role] = _named(ids, names, name, arrays.get("splits"))
    return arrays, list(unread.values())


def _with_splits(arrays: dict[str, Any], take: Callable[..., Any], patients: str) -> dict[str, Any]:
    """Adds the images of arrays such as `x_test`, or reads each image's split from `splits`."""
    parts = {splits.TRAIN: arrays}
    for split, words in _SPLIT_WORDS.items():
        held = {
            role: take(*(f for n in names for w in words for f in (f"{n}_{w}", f"{w}_{n}")))
            for role, names in (_NAMES | {"patients": (patients,)}).items()
        }
        if held["images"] is not None:
            parts[split] = held
    if len(parts) == 1:
        named = per_image(take("splits"), "splits", len(arrays["images"]))
        where = None if named is None else [splits.named_in(str(name)) for name in named]
        if where and not all(where):
            raise InputError("splits must say train, validation or test for each image.")
        return arrays | {"splits": where}
    if len({(p["images"].dtype.kind, p["images"].shape[1:]) for p in parts.values()}) > 1:
        raise InputError("the images of its splits differ in shape or in type.")
    joined: dict[str, Any] = {"images": np.concatenate([p["images"] for p in parts.values()])}
    for role in (role for role in (*_NAME_LISTS, "patients") if arrays[role] is not None):
        each = [per_image(part[role], role, len(part["images"])) for part in parts.values()]
        if role != "clients" and any(values is None for values in each):
            raise InputError(f"its training images have {role}, so those of every split need them.")
        nobody = -1 if each[0].dtype.kind in "iu" else ""
        pairs = zip(each, parts.values(), strict=True)
        joined[role] = np.concatenate(
            [np.full(len(part["images"]), nobody) if v is None else v for v, part in pairs]
        )
    where = [split for split, part in parts.items() for _ in part["images"]]
    return arrays | joined | {"splits": where}


def _named(ids: np.ndarray, names: np.ndarray, name: str, where: Sequence[str] | None) -> Named:
    texts = list(map(str, per_image(names, name, len(np.atleast_1d(names))).tolist()))
    needed = ids[np.equal(where, splits.TRAIN)] if where and name == "client_names" else ids
    if not 0 <= needed.min() <= ids.max() < len(texts) == len(set(texts)):
        raise InputError(f"{name} must have a name of its own for each of 0 to {ids.max()}.")
    return Named(texts, ids)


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
                name: np.asarray(per_image(stored[name], name, len(images)))
                for name in ("labels", "clients", "tasks")
                if name in stored
            }
        labels = _classes(named.pop("labels", None), spec.classes, class_names, len(images))
        return Examples.from_images(spec, depth.as_bytes(images) / np.float32(255), labels), named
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


def from_clients(description: str, clients: Mapping[str, Any], secret: bool = False) -> Collection:
    """Takes each client's images, or its (images, labels), and keeps their size."""
    if not isinstance(clients, Mapping) or not clients:
        raise InputError("it must return a dictionary from each client's name to its images.")
    pairs = [data if isinstance(data, tuple) else (data, None) for data in clients.values()]
    if len({(np.shape(images)[1:], labels is None) for images, labels in pairs}) > 1:
        raise InputError("all clients need images of one shape, and labels if any has them.")
    for name, (images, labels) in zip(clients, pairs, strict=True):
        if not len(images) or (labels is not None and len(labels) != len(images)):
            raise InputError(f"{name} needs at least one image, and as many labels if any.")
        _check_range(np.asarray(images), ImageOptions(secret=secret))
    images = [depth.as_bytes(np.asarray(pair[0])) for pair in pairs]  # Ranges differ by client.
    labels = [pair[1] for pair in pairs]
    owners = np.repeat(list(map(str, clients)), list(map(len, images)))
    joined = None if labels[0] is None else np.concatenate(labels)
    return collected(description, None, [], np.concatenate(images), joined, owners, secret)


def collected(
    description: str,
    options: ImageOptions | None,
    notes: list[str],
    images: np.ndarray,
    labels: Any = None,
    clients: Any = None,
    secret: bool = False,
    patients: Any = None,
    splits: Sequence[str] | None = None,
) -> Collection:
    """Without `options`, the images keep their size."""
    asked = options or ImageOptions(secret=secret)
    whole = _channels_last(images)
    if images.ndim == 3 and len(images) == images.shape[1] != images.shape[2]:
        notes.append(
            f"The array of shape {images.shape} was read as {len(images)} images. If its last "
            "axis counts them, as in MATLAB, save np.moveaxis(images, -1, 0)."
        )
    labels, clients, patients = (
        values if isinstance(values, Named) else per_image(values, name, len(whole))
        for name, values in (("labels", labels), ("clients", clients), ("patients", patients))
    )
    own = whole.shape[2], whole.shape[1]
    size = pixels.size_for(own, asked) if options else own
    pixels.check_fit(len(whole), len(whole) * math.prod(size) * min(3, whole.shape[3]))
    whole = _in_bytes(whole, clients, options, notes)
    if size != own or asked.colour != "auto" or whole.shape[-1] == 4 or asked.size:
        whole, changes = pixels.stacked([_picture(image, asked, size) for image in whole], asked)
        notes += changes
    return Collection.of(description, whole, labels, clients, notes, asked, patients, splits)


def _in_bytes(
    images: np.ndarray, clients: Any, options: ImageOptions | None, notes: list[str]
) -> np.ndarray:
    if not options:
        return depth.as_bytes(images)
    declared = options.bits or options.bits_of_sites
    known = images.dtype == np.uint8 or (declared and images.dtype == np.uint16)
    if not (known or options.guesses_range):
        who = "a release" if options.release else f"privacy for each {options.unit}"
        raise InputError(f"{who} needs pixels from 0 to 255 as uint8, not {images.dtype}.")
    if images.dtype == np.uint8 and options.unit != "image" and images.max() <= 1:
        raise InputError("its pixels are all 0 or 1. Scale them to 0 and 255.")
    if images.dtype == np.uint16 and (declared or images.max() > 255):
        sites = np.take(*clients) if isinstance(clients, Named) else clients
        sites = np.broadcast_to("" if sites is None else sites, len(images)).astype(str).tolist()
        options.check_site_bits(sites)
        bits = site_depths.of(zip(sites, map(depth.brightest, images), strict=True), options, notes)
        return depth.scaled(images, 2 ** np.array([bits[site] for site in sites]) - 1)
    if not options.guesses_range:
        return images
    _check_range(images, options)
    if depth.spans_minus_one_to_one(images):
        notes.append("The pixels were taken to span −1 to 1.")
        return depth.scaled(images, 1, -1)
    return depth.as_bytes(images)


def _check_range(images: np.ndarray, options: ImageOptions) -> None:
    if options.secret:
        flat, cure = images.reshape(len(images), -1), "Save all as uint8, from 0 to 255"
        tops, below = flat.max(axis=1), np.count_nonzero(flat.min(axis=1) < -0.5)
        options.check_shared(below, "have pixels far below 0", cure)
        for white in 1.001, 255:
            options.check_shared(np.count_nonzero(tops > white), f"exceed {white:.0f}", cure)


def _picture(image: np.ndarray, options: ImageOptions, size: pixels.Size) -> pixels.Picture:
    if image.shape[1::-1] == size and image.shape[2] < 4:  # A copy would take memory.
        return pixels.Picture(image, size)
    plane = image.squeeze(2) if image.shape[2] == 1 else image
    return pixels.convert(Image.fromarray(plane), options, size)


def _channels_last(images: np.ndarray) -> np.ndarray:
    if images.size and images.dtype.kind in "biuf":
        if images.ndim == 3:
            return images[..., None]
        if images.ndim == 4 and images.shape[-1] in _CHANNELS:
            return images
        if images.ndim == 4 and images.shape[1] in _CHANNELS:
            return images.transpose(0, 2, 3, 1)
    raise InputError(
        "images must be numbers of shape (count, height, width), or with 1, 3 or 4 channels as "
        f"well, but they are {images.dtype} of shape {images.shape}."
    )


def per_image(values: Any, name: str, count: int) -> Any:
    """Returns one whole number or text per image. Also accepts a column, or one-hot rows."""
    if values is None:
        return None
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    elif values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
        values = values.argmax(axis=1)
    if values.shape != (count,):
        raise InputError(
            f"{name} must have one entry for each of {count} images, not {values.shape}. For "
            f"several to an image, leave the {name} out, or choose one."
        )
    if values.dtype.kind == "f":
        if not (np.isfinite(values) & (values == np.rint(values))).all():
            raise InputError(f"{name} must be whole numbers or texts.")
        return values.astype(np.int64)
    return np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values
