"""Tells, without a network, whether an image is a sprite of the shape that it claims."""

import functools
import itertools

import numpy as np

from fedgenbench.data import sprite_renderer
from fedgenbench.data.examples import Examples
from fedgenbench.federated.runtime.pool import Pool
from fedgenbench.models.chunking import chunks

LEAST_OVERLAP = 0.9
_WINDOW = 32
_POSITIONS = 4, 12, 19, 27  # These indices lie a quarter of a pixel apart, besides whole pixels.


def _centred(images: np.ndarray) -> np.ndarray:
    """The flat window around each binary image's centroid."""
    steps, ink = np.arange(images.shape[1]), images.sum(axis=(1, 2)).clip(1)
    rows, columns = (np.rint(images.sum(axis=axis) @ steps / ink).astype(int) for axis in (2, 1))
    padded = np.pad(images, [(0, 0), *[(_WINDOW // 2, _WINDOW // 2)] * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (1, _WINDOW, _WINDOW))
    return windows[np.arange(len(images)), rows, columns].reshape(len(images), -1)


@functools.cache
def _templates() -> np.ndarray:
    """Of shape (shapes, sprites, pixels): every scale and orientation, at 16 positions."""
    _, *sizes = sprite_renderer.FACTOR_SIZES[:4]
    factors = np.array(list(itertools.product([0], *map(range, sizes), _POSITIONS, _POSITIONS)))
    sprites = (sprite_renderer.render_dsprites(factors[c]) for c in chunks(len(factors), 1000))
    return np.concatenate(list(map(_centred, sprites))).reshape(sizes[0], -1, _WINDOW**2)


def share(pool: Pool, examples: Examples) -> float:
    """Of images that their own shape overlaps best, by an intersection over union of ≥ 0.9."""
    templates = _templates().astype(np.float32)
    areas = templates.sum(axis=2)[:, None]

    def is_true(chunk: slice) -> np.ndarray:
        part = examples[chunk]
        images = (part.pixels[..., 0] > 127).astype(np.uint8)
        common = _centred(images).astype(np.float32) @ templates.transpose(0, 2, 1)
        ink = images.sum(axis=(1, 2), dtype=np.float32)[:, None]  # Stray pixels count against it.
        best = (common / (ink + areas - common)).max(axis=2)
        own = best[part.labels, np.arange(len(part))]
        return (own >= LEAST_OVERLAP) & (own == best.max(axis=0))

    return float(np.concatenate(pool.map(is_true, chunks(len(examples)))).mean())
