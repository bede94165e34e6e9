"""The lowest spatial frequencies of images, as vectors of a bounded length."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import fft

from fedgenbench.models import saturation
from fedgenbench.models.chunking import chunks

_AXES = 1, 2, 3
_VALUES_AT_ONCE = 2**21
_COLOUR_PENALTY = 2.0  # Colour varies more slowly than brightness.

PCA_FREQUENCIES = 1024
"""The lowest so many are those among which principal axes are sought."""


class Frequencies:
    """A cosine transform over height, width and channels, cut to at most `count` coefficients.

    `order` has their places in the flattened transform. They are multiplied by `scale`, so that an
    image has about the same ones at any resolution.
    """

    def __init__(self, shape: Sequence[int], count: int = 4096) -> None:
        self._shape = tuple(shape)
        row, column, channel = np.indices(self._shape).reshape(3, -1)
        pitch = np.hypot(row / shape[0], column / shape[1])
        self.order = np.argsort(np.where(channel, _COLOUR_PENALTY, 1) * pitch, kind="stable")
        self.count = min(count, len(self.order))
        self.scale = np.float32(32 / math.sqrt(len(self.order)))

    def of(self, images: np.ndarray) -> np.ndarray:
        flat = fft.dctn(images, axes=_AXES, norm="ortho").reshape(len(images), len(self.order))
        return flat[:, self.order[: self.count]] * self.scale

    def in_pieces(self, examples: Any, margin: float) -> Iterator[np.ndarray]:
        """Those of `saturation.widened` examples. There is at least one piece."""
        for part in chunks(max(1, len(examples)), max(1, _VALUES_AT_ONCE // len(self.order))):
            yield self.of(saturation.widened(examples[part].images, margin))

    def images(self, coefficients: np.ndarray) -> np.ndarray:
        flat = np.zeros((len(coefficients), len(self.order)), np.float32)
        flat[:, self.order[: self.count]] = coefficients / self.scale
        return fft.idctn(flat.reshape(-1, *self._shape), axes=_AXES, norm="ortho")
