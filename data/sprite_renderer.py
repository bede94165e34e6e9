"""Draws dSprites images (Matthey et al., 2017) from their factors, with no download.

The outlines were fitted to real images of the data set. A pixel is on if its middle is inside.
"""

import numpy as np

from fedgenbench.data.errors import InputError

FACTOR_NAMES = ("colour", "shape", "scale", "orientation", "x", "y")
FACTOR_SIZES = (1, 3, 6, 40, 32, 32)
SHAPE_NAMES = ("square", "ellipse", "heart")
SIDE = 64

_WINDOW = 30  # No sprite reaches further than 14 pixels from its centre.
_CHUNK = 256


def _square(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(u), np.abs(v)) <= 9.6


def _ellipse(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return (u / 12.763) ** 2 + (v / 7.216) ** 2 <= 1


def _heart(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Inside u = 9.596 sin³t, v = −1.438 − 0.662 (13 cos t − 5 cos 2t − 2 cos 3t − cos 4t)."""
    reach = np.abs(u) / 9.596
    cosine = np.sqrt(1 - np.cbrt(np.minimum(reach, 1)) ** 2)
    # The outline's height as a polynomial in cos t, whose odd part flips between top and bottom.
    squared = cosine**2
    even, odd = 4 - squared * (2 + 8 * squared), cosine * (19 - 8 * squared)
    return (reach <= 1) & (np.abs(-(v + 1.438) / 0.662 - even) <= odd)


def checked_factors(latents_classes: np.ndarray) -> np.ndarray:
    """Returns the factor indices as integers, or says what is wrong with them."""
    factors = np.asarray(latents_classes)
    if factors.ndim != 2 or factors.shape[1] != len(FACTOR_SIZES):
        raise InputError(
            f"latents_classes must have shape (n, 6), for {', '.join(FACTOR_NAMES)}; "
            f"got shape {factors.shape}."
        )
    if factors.dtype.kind not in "iuf":
        raise InputError(f"latents_classes must hold numbers, not {factors.dtype}.")
    wrong = (factors != np.floor(factors)) | (factors < 0) | (factors >= FACTOR_SIZES)
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise InputError(
            f"Row {row} of latents_classes has {FACTOR_NAMES[column]} {factors[row, column]}; it "
            f"must be a whole number from 0 to {FACTOR_SIZES[column] - 1} (an index, not a value)."
        )
    return factors.astype(np.int64)


def render_dsprites(latents_classes: np.ndarray) -> np.ndarray:
    """Renders dSprites images.

    Args:
      latents_classes: The official (n, 6) indices of colour, shape, scale, orientation, x and y.

    Returns:
      (n, 64, 64) uint8 images of 0 and 1.
    """
    factors = checked_factors(latents_classes)
    images = np.zeros((len(factors), SIDE, SIDE), np.uint8)
    windows = np.lib.stride_tricks.sliding_window_view(
        images, (1, _WINDOW, _WINDOW), writeable=True
    )[:, :, :, 0]
    for shape, is_inside in enumerate((_square, _ellipse, _heart)):
        rows = np.flatnonzero(factors[:, 1] == shape)
        for start in range(0, len(rows), _CHUNK):
            chunk = rows[start : start + _CHUNK]
            scale = (0.5 + 0.1 * factors[chunk, 2])[:, None, None]
            angle = (2 * np.pi * factors[chunk, 3] / 39)[:, None, None]
            centre = 16 + 32 * factors[chunk, 4:] / 31
            corner = np.rint(centre).astype(int) - _WINDOW // 2
            offsets = (corner - centre)[:, :, None] + np.arange(_WINDOW) + 0.5
            dx, dy = offsets[:, 0, None, :] / scale, offsets[:, 1, :, None] / scale
            cos, sin = np.cos(angle), np.sin(angle)
            inside = is_inside(dx * cos - dy * sin, dx * sin + dy * cos)
            windows[chunk, corner[:, 1], corner[:, 0]] = inside
    return images
