"""Folders of image files: flat, by class, by client, or by client and then class."""

import dataclasses
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent import futures
from pathlib import Path

import numpy as np
from PIL import Image

from fedgenbench.data import files
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples
from fedgenbench.data.images import depth, pixels
from fedgenbench.data.images.collection import Collection
from fedgenbench.data.images.pixels import ImageOptions, Picture

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train|test|val|valid|eval|dev|hold_?out)(ing|u?ation|s)?_?(set)?(?![a-z])"
)
_CLIENT = re.compile(
    r"(client|site|user|hospital|clinic|device|party|cent(re|er))s?([\W_\d]|$)", re.I
)
_MOST_NAMED = 5


def read(folder: Path, options: ImageOptions) -> Collection:
    every = list(_walk(folder, set()))
    paths = list(filter(_is_image, every))
    notes = []
    if others := [_relative(folder, path) for path in sorted(set(every) - set(paths))]:
        notes.append(f"Not read, being no images: {_some(others)}.")
    if not paths:
        raise InputError(" ".join([f"{folder} holds no PNG or JPEG file.", *notes]))
    pictures = _pictures(paths, options, notes)
    if declared := options.declared:
        labels, clients = _as_declared(folder, list(pictures), declared)
    else:
        labels, clients = _labels_and_clients(folder, list(pictures), options, notes)
    if options.finds_depth:
        pictures |= _at_their_depth(pictures, clients, options, notes)
    stacked, changes = pixels.stacked(list(pictures.values()), options)
    description = f"the folder {folder.name}"
    return Collection.of(description, stacked, labels, clients, notes + changes, options)


def write(folder: Path, examples: Examples, class_names: Sequence[str]) -> None:
    """A PNG file for each image, in a folder for each class if there are any."""
    digits = len(str(len(examples) - 1))
    for index, (image, label) in enumerate(zip(examples.pixels, examples.labels, strict=True)):
        place = folder / class_names[label] if class_names else folder
        place.mkdir(parents=True, exist_ok=True)
        plane = image[..., 0] if image.shape[-1] == 1 else image
        Image.fromarray(plane).save(place / f"{index:0{digits}}.png")


def write_flat(folder: Path, images: np.ndarray, labels: np.ndarray | None) -> None:
    """Writes `NUMBER_LABEL.png` for each exported image, where tools that compute FID look."""
    digits = len(str(len(images) - 1))
    with files.atomic_folder(folder) as partial:
        for index, image in enumerate(images):
            name = f"{index:0{digits}}" + ("" if labels is None else f"_{labels[index]}")
            Image.fromarray(np.rint(255 * image).astype(np.uint8)).save(partial / f"{name}.png")


def image_files(folder: Path) -> list[Path]:
    return list(filter(_is_image, _walk(folder, set())))


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def _walk(folder: Path, above: set[Path]) -> Iterator[Path]:
    """Yields all files and empty folders below `folder`, in order."""
    try:
        entries = files.visible(folder)
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from None
    if above and not entries:
        yield folder
    for path in entries:
        if not path.is_dir():
            yield path
        elif path.resolve() not in above | {folder.resolve()}:  # A link can lead in a circle.
            yield from _walk(path, above | {folder.resolve()})


def _relative(folder: Path, path: Path) -> str:
    return os.fsencode(path.relative_to(folder)).decode(errors="replace")


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _pictures(
    paths: Sequence[Path], options: ImageOptions, notes: list[str]
) -> dict[Path, Picture]:
    def read_one(path: Path) -> Picture | InputError:
        try:
            return pixels.read(path, options)
        except InputError as error:
            return error

    with warnings.catch_warnings(action="ignore"), futures.ThreadPoolExecutor() as threads:
        results = dict(zip(paths, threads.map(read_one, paths), strict=True))
    if damaged := [str(result) for result in results.values() if isinstance(result, InputError)]:
        if not options.skip_damaged or len(damaged) == len(paths):
            raise InputError(
                f"Cannot read {_some(damaged)}. Mend or remove them, or use "
                "--set images.skip_damaged=true."
            )
        notes.append(f"Left out, being damaged: {_some(damaged)}.")
    return {path: result for path, result in results.items() if isinstance(result, Picture)}


def _at_their_depth(
    pictures: Mapping[Path, Picture],
    clients: Sequence[str] | None,
    options: ImageOptions,
    notes: list[str],
) -> dict[Path, Picture]:
    """Reads those 16-bit images again whose site uses fewer bits."""
    every = zip(pictures.items(), clients or [""] * len(pictures), strict=True)
    deep = [(path, each.top, site) for (path, each), site in every if each.top is not None]
    if not deep:
        return {}
    options.check_depth_may_be_found()
    paths, tops, sites = zip(*deep, strict=True)
    return {
        path: pixels.read(path, dataclasses.replace(options, bits=bits))
        for path, bits in zip(paths, depth.bits_by_site(tops, sites, notes), strict=True)
        if bits < depth.FULL_DEPTH
    }


def _as_declared(
    folder: Path, paths: Sequence[Path], declared: Mapping[str, Sequence[str]]
) -> tuple[Sequence[str] | None, Sequence[str] | None]:
    """Each image's label and client, from its own path alone."""
    kinds = [kind for kind in ("sites", "classes") if declared[kind]]
    places = {path: Path(_relative(folder, path)).parts[:-1] for path in paths}
    if odd := [_relative(folder, path) for path, p in places.items() if len(p) != len(kinds)]:
        form = "/".join([*({"sites": "SITE", "classes": "CLASS"}[kind] for kind in kinds), "IMAGE"])
        raise InputError(
            f"By what is declared, the images in {folder} lie at {form}, but not {_some(odd)}. "
            "Declare each level of folders, as in --set images.sites=north,south "
            "--set images.classes=cat,dog."
        )
    levels = dict(zip(kinds, zip(*places.values(), strict=True), strict=True))
    return levels.get("classes"), levels.get("sites")


def _labels_and_clients(
    folder: Path, paths: Sequence[Path], options: ImageOptions, notes: list[str]
) -> tuple[Sequence[str] | None, Sequence[str] | None]:
    """Each image's label and client, as far as its folders tell them."""
    places = [Path(_relative(folder, path)).parts[:-1] for path in paths]
    depths = [len(place) for place in places]
    usual = max(set(depths), key=depths.count)
    if odd := [_relative(folder, p) for p, d in zip(paths, depths, strict=True) if d != usual]:
        raise InputError(
            f"Most images in {folder} lie {usual} folders deep, but not {_some(odd)}. Move those "
            "in with the others, or away."
        )
    levels: list[tuple[str, ...]] = []
    for level in zip(*places, strict=True):
        options.check_names(level)
        if _are_splits({name.lower() for name in level}):
            notes.append(f"The folders {_some(sorted(set(level)))} were pooled, and split anew.")
        elif len(set(level)) > 1:  # One name alone tells nothing.
            levels.append(level)
    if len(levels) > 2:
        raise InputError(f"{folder} has {len(levels)} levels of folders. Use CLIENT/CLASS/IMAGE.")
    if not levels:
        return None, None
    if (kind := options.folders) == "auto":
        by_client = len(levels) == 2 or all(map(_CLIENT.match, set(levels[0])))
        kind, other = ("clients", "classes") if by_client else ("classes", "clients")
        notes.append(
            f"The folders {_some(sorted(set(levels[0])))} were taken for {kind}; if they are not, "
            f"use --set images.folders={other}."
        )
    inner = levels[1] if len(levels) == 2 else None
    return (inner, levels[0]) if kind == "clients" else (levels[0], inner)


def _are_splits(names: set[str]) -> bool:
    """They must differ only in the split's word, so that `toy_train` and `blood_test` do not."""
    words = [match[1] if (match := _SPLIT_WORD.search(name)) else "" for name in names]
    rests = {_SPLIT_WORD.sub("", name).strip("_- ") for name in names}
    return names <= _SPLITS or (all(words) and "train" in words and len(rests) == 1)
