"""Reads and writes folders of image files."""

import fnmatch
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from pathlib import Path

import numpy as np
from PIL import Image

from fedgenbench.data import files
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples
from fedgenbench.data.images import depth, label_files, layout, pixels, site_depths
from fedgenbench.data.images.collection import Collection
from fedgenbench.data.images.options import ImageOptions, folded, listed, shown, some
from fedgenbench.data.images.pixels import Picture

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_MASK = "(?:mask|seg|segmentation|label|gt|roi)s?"
_MASK_NAME = re.compile(rf"[\W_]{_MASK}(?:[\W_]\d+)?$|^{_MASK}[\W_]", re.I)
_MASK_FOLDER = re.compile(r"(?:.*[\W_])?(?:mask|segmentation|label|annotation)s?", re.I)
_FILES_AT_ONCE = 256

Pages = dict[Path, list[Picture]]


def read(folder: Path, options: ImageOptions) -> Collection:
    notes: list[str] = []
    every = [path.relative_to(folder) for path in all_files(folder)]
    tables = label_files.among(every, options)
    if others := [shown(p) for p in every if not is_image(p) and p not in tables]:
        notes.append(f"Not read, being no images: {some(others)}.")
    if not (paths := _wanted(list(filter(is_image, every)), options, notes)):
        raise InputError(" ".join([f"{folder} holds no PNG or JPEG file.", *notes]))
    in_tables = label_files.read(folder, tables, paths, options, notes)
    found = layout.of(folder, paths, in_tables, options, notes)
    sites = dict(zip(paths, found.get("site") or [""] * len(paths), strict=True))
    pages = _pages(folder, sites, options, notes)
    _check_stacks(pages, options, notes)
    stacked, changes = pixels.stacked([p for each in pages.values() for p in each], options)
    counts = [len(pages.get(path, ())) for path in paths]
    labels, clients, patients = (
        np.repeat(found[kind], counts) if kind in found else None
        for kind in ("class", "site", "patient")
    )
    where = np.repeat(found["split"], counts).tolist() if "split" in found else None
    description, notes = f"the folder {folder.name}", notes + changes
    return Collection.of(description, stacked, labels, clients, notes, options, patients, where)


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


def all_files(folder: Path) -> list[Path]:
    return list(_walk(folder, set()))


def image_files(folder: Path) -> list[Path]:
    return list(filter(is_image, all_files(folder)))


def is_image(path: Path) -> bool:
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


def _wanted(paths: Sequence[Path], options: ImageOptions, notes: list[str]) -> list[Path]:
    """Those that the user has not left out, and by default no masks."""
    if options.ignore != "auto":
        unwanted = {p for pattern in listed(options.ignore) for p in _matching(paths, pattern)}
        told = f"Left out by images.ignore: {some(list(map(shown, sorted(unwanted))))}."
    else:
        unwanted = set(masks := _masks(paths))
        seen = f"{some(list(map(shown, masks)))} look like masks of other images"
        cure = "Choose what to leave out with --set ignore='*_mask.*'; --set ignore= keeps all."
        if unwanted and options.secret:  # One image would decide whether another is read.
            raise InputError(f"{seen}. {cure}")
        told = f"{seen}, and were left out. {cure}"
    notes.extend([told] * bool(unwanted))
    return [path for path in paths if path not in unwanted]


def _matching(paths: Sequence[Path], pattern: str) -> list[Path]:
    """By the whole path, the name, or a folder's name."""
    matches = re.compile(fnmatch.translate(folded(pattern).strip("/"))).match
    found = [p for p in paths if any(matches(folded(text)) for text in (str(p), *p.parts))]
    if not found:
        raise InputError(f"images.ignore has the pattern {pattern!r}, which no image matches.")
    return found


def _masks(paths: Sequence[Path]) -> list[Path]:
    """Those named after another image beside them, or after one in a folder beside theirs."""

    def is_apart(path: Path) -> bool:
        return bool(_MASK_FOLDER.fullmatch(path.parent.name))

    beside = {(path.parent, path.stem) for path in paths}
    nearby = {(path.parent.parent, path.stem) for path in paths if not is_apart(path)}
    return [
        path
        for path in paths
        for stem in [_MASK_NAME.sub("", path.stem)]
        if (stem != path.stem and (path.parent, stem) in beside)
        or (is_apart(path) and (path.parent.parent, stem) in nearby)
    ]


def _pages(
    folder: Path, sites: Mapping[Path, str], options: ImageOptions, notes: list[str]
) -> Pages:
    """A file is read again if the others show that it needs another depth or size."""
    options.check_site_bits(sites.values())
    bits = {path: options.bits_of(site) for path, site in sites.items()}
    pages = _each(
        list(sites), lambda path: pixels.read(folder / path, options, bits[path]), options, notes
    )
    pictures = [(path, picture) for path, each in pages.items() for picture in each]
    size = pixels.common_size([picture for _, picture in pictures], options)
    stale = {path for path, picture in pictures if picture.plane.shape[1::-1] != size}
    deep = [(path, picture.top) for path, picture in pictures if picture.top is not None]
    depths = site_depths.of([(sites[path], top) for path, top in deep], options, notes)
    for path, _ in deep:
        if depths[sites[path]] != (bits[path] or depth.FULL_DEPTH):
            bits[path] = depths[sites[path]]
            stale.add(path)
    again = _each(
        sorted(stale),
        lambda path: pixels.read(folder / path, options, bits[path], size),
        options,
        notes,
    )
    return pages | again


def _each(
    paths: Sequence[Path],
    read_one: Callable[[Path], list[Picture]],
    options: ImageOptions,
    notes: list[str],
) -> Pages:
    """The first files tell what all will take, so too many are refused early."""
    pages: Pages = {}
    damaged, taken = [], 0
    with warnings.catch_warnings(action="ignore"), futures.ThreadPoolExecutor() as threads:
        for start in range(0, len(paths), _FILES_AT_ONCE):
            batch = paths[start : start + _FILES_AT_ONCE]
            for path, future in [(path, threads.submit(read_one, path)) for path in batch]:
                try:
                    pages[path] = future.result()
                    taken += sum(picture.plane.nbytes for picture in pages[path])
                except InputError as error:
                    damaged.append(str(error))
            pixels.check_fit(len(paths), taken * len(paths) / (start + len(batch)))
    if damaged and not (options.skip_damaged and pages):
        raise InputError(
            f"Cannot read {some(damaged)}. Mend or remove them, or use "
            "--set images.skip_damaged=true."
        )
    notes.extend([f"Left out, being damaged: {some(damaged)}."] * bool(damaged))
    return pages


def _check_stacks(pages: Pages, options: ImageOptions, notes: list[str]) -> None:
    stacks = [shown(path) for path, each in pages.items() if len(each) > 1]
    if not stacks or options.pages != "auto":
        return
    if options.secret and not options.has_patients:
        raise InputError(
            f"{some(stacks)} have several pages, and ε would hold for each page alone. If a file "
            "is one patient's, end images.folders with `stack`, as in --set "
            "images.folders=site/class/stack. Otherwise add --set images.pages=all or first."
        )
    notes.append(f"Each page of {some(stacks)} is an image; images.pages=first reads one a file.")
