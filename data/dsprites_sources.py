"""Where dSprites images come from: the renderer, the official archive, or a part of it."""

import dataclasses
import math
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fedgenbench.data import download, files
from fedgenbench.data.errors import InputError
from fedgenbench.data.sprite_renderer import FACTOR_SIZES, SIDE, checked_factors, render_dsprites

_ARCHIVE = "dsprites_ndarray_co1sh3sc6or40x32y32_64x64.npz"
OFFICIAL = download.RemoteFile(
    path=f"dsprites/{_ARCHIVE}",
    urls=[
        f"https://github.com/deepmind/dsprites-dataset/raw/{revision}/{_ARCHIVE}"
        for revision in ("fa310c66517cfc1939d77fe17c725154efc97127", "master")
    ],
    checksum="md5:7da33b31b13a06f4b04a70402ce90c2e",
    hint="Or use --dataset=rendered, which needs no file.",
)

_CHUNK = 4096


@dataclasses.dataclass(frozen=True)
class SpriteSource:
    """A set of sprites.

    Attributes:
      description: Names the source in results.
      factors: The (n, 6) factor indices of all its images.
      packed: Returns the images at some rows, eight pixels to the byte.
    """

    description: str
    factors: np.ndarray
    packed: Callable[[np.ndarray], np.ndarray]


def open_source(dataset: str, data_dir: Path) -> SpriteSource:
    """Opens `rendered`, `official`, or the path of an npz with the official keys."""
    if dataset == "rendered":
        return _rendered()
    path = download.fetch(OFFICIAL, data_dir) if dataset == "official" else Path(dataset)
    return _from_file(path)


def _rendered() -> SpriteSource:
    factors = np.indices(FACTOR_SIZES, np.int8).reshape(len(FACTOR_SIZES), -1).T

    def packed(rows: np.ndarray) -> np.ndarray:
        parts = np.array_split(rows, max(1, math.ceil(len(rows) / _CHUNK)))
        return np.concatenate([_pack(render_dsprites(factors[part])) for part in parts])

    return SpriteSource("dSprites, drawn by fedgenbench's renderer", factors, packed)


def _pack(images: np.ndarray) -> np.ndarray:
    return np.packbits(images.reshape(-1, SIDE * SIDE), axis=1)


def _from_file(path: Path) -> SpriteSource:
    try:
        with files.open_npz(path) as stored:
            if not {"imgs", "latents_classes"} <= set(keys := list(stored)):
                raise InputError(f"it needs the arrays imgs and latents_classes, but has {keys}.")
            factors = checked_factors(stored["latents_classes"])
            packed = _read_images(stored.zip, len(factors))
    except InputError as error:
        raise InputError(f"Cannot use {path}: {error}") from None
    except files.READ_ERRORS as error:
        raise InputError(
            f"Cannot read {path} ({error}). Give an npz file with the arrays imgs and "
            "latents_classes, as in the official dSprites archive."
        ) from None
    official = f"md5:{files.digest(path, 'md5')}" == OFFICIAL.checksum
    description = "dSprites, the official archive" if official else f"the file {path.name}"
    return SpriteSource(description, factors, packed.__getitem__)


def _read_images(archive: zipfile.ZipFile, count: int) -> np.ndarray:
    """Packs `imgs` as it is read: unpacked, the official images take 3 GB."""
    with archive.open("imgs.npy") as file:
        old_header = np.lib.format.read_magic(file) == (1, 0)
        readers = np.lib.format.read_array_header_2_0, np.lib.format.read_array_header_1_0
        shape, fortran_order, dtype = readers[old_header](file)
        if shape not in ((count, SIDE, SIDE), (count, SIDE, SIDE, 1)) or dtype.kind not in "biuf":
            raise InputError(
                f"imgs must hold {count} images of 64×64 numbers, one for each row of "
                f"latents_classes, but it is {dtype} of shape {shape}."
            )
        packed = np.empty((count, SIDE * SIDE // 8), np.uint8)
        chunk = max(count, 1) if fortran_order else _CHUNK
        for start in range(0, count, chunk):
            size = min(chunk, count - start)
            images = np.frombuffer(file.read(size * SIDE * SIDE * dtype.itemsize), dtype)
            images = images.reshape((size, SIDE, SIDE), order="F" if fortran_order else "C")
            if not ((images == 0) | (images == 1) | (images == 255)).all():
                raise InputError("imgs must be black and white: 0, and 1 or 255.")
            packed[start : start + size] = _pack(images != 0)
    return packed
