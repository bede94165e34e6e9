"""Labelled images, held compactly."""

import dataclasses
import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedgenbench.data.errors import InputError


@dataclasses.dataclass(frozen=True)
class DataSpec:
    """The public description of an image data set, which is all that a generator is told of it.

    Attributes:
      shape: The (height, width, channels) of an image.
      classes: The number of classes. Labels run from 0 to `classes - 1`.
      binary: Whether every pixel is 0 or 1.
    """

    shape: tuple[int, int, int]
    classes: int
    binary: bool

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))  # A list could not be hashed.


@dataclasses.dataclass(frozen=True)
class Examples:
    """Images and their labels, stored compactly. Build one with `from_images`.

    `len` counts the images. Indexing with a slice, an index array or a boolean mask gives a subset.

    Attributes:
      spec: Describes the images.
      packed: uint8, one flattened image a row: a bit a pixel if they are binary, else a byte.
      labels: int32, one per image.
    """

    spec: DataSpec
    packed: np.ndarray
    labels: np.ndarray

    @classmethod
    def from_images(cls, spec: DataSpec, images: np.ndarray, labels: np.ndarray) -> "Examples":
        """Packs images and their labels.

        Args:
          spec: Describes the images. If it says `binary`, pixels are thresholded at 0.5; otherwise
            they are rounded to 256 levels.
          images: Values in [0, 1], of shape (examples, *spec.shape), or flat for each example.
          labels: One class for each image, from 0 to `spec.classes - 1`.

        Returns:
          The examples, in the same order.

        Raises:
          InputError: The pixels leave [0, 1], or there is not one label for each image.
        """
        flat = images.reshape(len(images), math.prod(spec.shape))
        if len(labels) != len(flat) or (flat.size and not 0 <= flat.min() <= flat.max() <= 1):
            raise InputError("Examples need pixels from 0 to 1, and one label for each image.")
        packed = np.packbits(flat > 0.5, axis=1) if spec.binary else np.rint(flat * 255.0)
        return cls(spec, packed.astype(np.uint8, copy=False), labels.astype(np.int32))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Any) -> "Examples":
        return Examples(self.spec, self.packed[index], self.labels[index])

    @property
    def pixels(self) -> np.ndarray:
        """uint8 from 0 to 255, of shape (examples, height, width, channels)."""
        flat = self.packed
        if self.spec.binary:
            flat = np.unpackbits(flat, axis=1, count=math.prod(self.spec.shape))
            flat *= 255
        return flat.reshape(len(self), *self.spec.shape)

    @property
    def images(self) -> np.ndarray:
        """float32 in [0, 1], of shape (examples, height, width, channels)."""
        return self.pixels / np.float32(255)

    def exported(self) -> np.ndarray:
        """Converts the images to the form in which they are saved to files.

        Returns:
          Values in [0, 1]: uint8 if the images are binary, else float32. The shape is (examples,
          height, width, channels), without the last axis if there is only one channel.
        """
        images = self.images if not self.spec.binary else self.pixels & 1
        return images[..., 0] if self.spec.shape[-1] == 1 else images

    def in_grey(self) -> "Examples":
        """Unpacks binary images to a byte a pixel, so that they can be joined with grey ones.

        Returns:
          The same images and labels, under a spec that is not `binary`.
        """
        spec = dataclasses.replace(self.spec, binary=False)
        return Examples(spec, self.pixels.reshape(len(self), math.prod(spec.shape)), self.labels)


def concatenate(parts: Sequence[Examples]) -> Examples:
    """Joins sets of examples. If only some are binary, the result is grey."""
    if len({part.spec for part in parts}) > 1:
        parts = [part.in_grey() for part in parts]
    rows = np.concatenate([part.packed for part in parts])
    return Examples(parts[0].spec, rows, np.concatenate([part.labels for part in parts]))


def without(everything: Sequence[Examples], used: Sequence[Examples]) -> Examples:
    """The images of `everything` that are in none of the `used`."""
    known = {hash(row.tobytes()) for part in used for row in part.packed}
    return concatenate(
        [
            part[np.array([hash(row.tobytes()) not in known for row in part.packed], bool)]
            for part in everything
        ]
    )


class Joined:
    """Sets of examples as one, in any `order`. Only what indexing picks is ever copied."""

    def __init__(self, parts: Sequence[Examples], order: np.ndarray | None = None) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *map(len, parts)])
        self._order = np.arange(self._starts[-1]) if order is None else order
        self._none = concatenate([part[:0] for part in parts])
        self.spec = self._none.spec

    def __len__(self) -> int:
        return len(self._order)

    @property
    def labels(self) -> np.ndarray:
        return np.concatenate([part.labels for part in self._parts])[self._order]

    def __getitem__(self, index: Any) -> Examples:
        places = self._order[index]
        owners = np.searchsorted(self._starts, places, "right") - 1
        packed = np.empty((len(places), self._none.packed.shape[1]), np.uint8)
        labels = np.empty(len(places), np.int32)
        for owner in np.unique(owners):
            rows = np.flatnonzero(owners == owner)
            part = self._parts[owner][places[rows] - self._starts[owner]]
            packed[rows] = (part if part.spec == self.spec else part.in_grey()).packed
            labels[rows] = part.labels
        return Examples(self.spec, packed, labels)


class ExportedImages:
    """The array that `exported` would give for all parts, which takes four times their memory."""

    def __init__(self, parts: Sequence[Examples]) -> None:
        self._joined = Joined(parts)

    def __len__(self) -> int:
        return len(self._joined)

    def __getitem__(self, index: slice) -> np.ndarray:
        return self._joined[index].exported()

    def __array__(self, dtype: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def fingerprint(*parts: str | np.ndarray | Examples) -> str:
    """The SHA-256 by which results know their data. Stored runs need it to stay as it is."""
    digest = hashlib.sha256()
    for part in parts:
        pieces: Sequence[Any] = [part]
        if isinstance(part, Examples):
            pieces = f"{len(part)} {part.spec.shape}", part.packed, part.labels
        for piece in pieces:
            whole: Any = piece.encode() if isinstance(piece, str) else np.ascontiguousarray(piece)
            digest.update(whole)
    return digest.hexdigest()
