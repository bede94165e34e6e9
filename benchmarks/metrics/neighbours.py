"""Finds each example's nearest among others, even if it is a lightly disguised copy."""

import cmath
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fedgenbench.data.examples import Examples, Joined
from fedgenbench.federated.runtime.pool import Pool
from fedgenbench.models.chunking import at_once, chunks

_ROUGH_VALUES, _FINE_VALUES = 64, 256  # Of a thumbnail.
_SHORTLIST = 256
_BLOCK = 1000
_WINDOW_VALUES = 128  # Sums of their squares are still exact in float32.
_BLEND_FIT = 0.95
_VIEW_MARGIN = 1e-5  # Another view than the plain one must be nearer by more than rounding.


class Nearest(NamedTuple):
    """For each query, the first of its nearest references, and how alike the two are."""

    place: np.ndarray
    likeness: np.ndarray


def nearest(pool: Pool, queries: Any, references: Any) -> Nearest:
    """Takes `Examples`, or arrays of a table's codes."""
    if isinstance(queries, Examples | Joined):
        return _nearest_images(pool, queries, references)
    return _nearest_rows(pool, queries, np.asfortranarray(references))


def _nearest_rows(pool: Pool, queries: np.ndarray, table: np.ndarray) -> Nearest:
    """Likeness is the number of equal cells."""

    def of_query(query: np.ndarray) -> tuple[int, int]:
        equal = np.zeros(len(table), np.min_scalar_type(len(query)))
        for column, value in zip(table.T, query, strict=True):
            equal += (column == value).view(np.uint8)
        return int(best := equal.argmax()), int(equal[best])

    found = pool.map(lambda chunk: list(map(of_query, queries[chunk])), chunks(len(queries)))
    return Nearest(*np.concatenate(found).T)


class _View(NamedTuple):
    """Takes pixel positions, as complex numbers about the centre, to those that they show."""

    factor: complex
    shift: complex
    mirrored: bool


def _views(steps: Sequence[int], factors: Iterable[complex]) -> list[_View]:
    shifts = [(1, complex(x, y)) for x, y in itertools.product(steps, repeat=2)]
    moves = [*shifts, *((factor, 0j) for factor in (1j, -1, -1j, *factors))]
    return [_View(*move, mirrored) for mirrored in (False, True) for move in moves]


_TILTS = [cmath.rect(1, math.radians(degrees)) for degrees in (-15, -10, -5, 5, 10, 15)]
_SHIFTS = 0, -1, 1, -2, 2, -3, 3
_FINE_VIEWS = _views(_SHIFTS, (*_TILTS, 0.8, 0.9, 1.1, 1.25))


class _Thumbnails:
    """Means over blocks of pixels, which noise hardly moves, centred and at unit length."""

    def __init__(self, shape: Sequence[int], values: int, views: Sequence[_View]) -> None:
        height, width, _ = shape
        step = math.ceil(math.sqrt(math.prod(shape) / values))
        if height == 1:  # Rows of bits have no geometry.
            step, views = 1, views[:1]
        y, x = np.indices((height, width)).reshape(2, -1)
        block = y // step * -(-width // step) + x // step
        weights = np.float32(1 / np.bincount(block)[block])
        centre = complex(width - 1, height - 1) / 2

        def of_view(view: _View) -> sparse.csr_matrix:
            shown = (x + 1j * y - centre) * view.factor + centre
            rows = (np.rint(shown.imag).clip(0, height - 1) + view.shift.imag) % height
            columns = (np.rint(shown.real).clip(0, width - 1) + view.shift.real) % width
            pixels = rows * width + (width - 1 - columns if view.mirrored else columns)
            size = block[-1] + 1, len(x)
            return sparse.csr_matrix((weights, (block, pixels.astype(int))), size)

        self._views = len(views)
        self._means = sparse.vstack(list(map(of_view, views)), "csr")

    def of(self, images: np.ndarray) -> np.ndarray:
        """Of shape (images, views, values)."""
        count, *_, channels = images.shape
        by_pixel = np.ascontiguousarray(np.moveaxis(images, 0, -1)).reshape(-1, channels * count)
        means = self._means @ by_pixel.astype(np.float32)
        vectors = means.reshape(self._views, -1, count).transpose(2, 0, 1).copy()
        vectors -= vectors.mean(axis=2, keepdims=True)
        return vectors / np.maximum(np.linalg.norm(vectors, axis=2, keepdims=True), 1e-3)


def _nearest_images(
    pool: Pool, queries: Examples | Joined, references: Examples | Joined
) -> Nearest:
    """Likeness is the thumbnails' absolute correlation, which ignores brightness and contrast.

    A few views of rough thumbnails make a shortlist. All views of fine ones choose from that.
    """
    shape = queries.spec.shape
    small = math.prod(shape) <= _FINE_VALUES  # Then a shift of one pixel shows in rough ones too.
    rough_views = _views(_SHIFTS if small else (0, -2, 2), ())
    kinds = [(_ROUGH_VALUES, rough_views), (_FINE_VALUES, _FINE_VIEWS)]
    viewers = [_Thumbnails(shape, values, views) for values, views in kinds]
    plain = [_Thumbnails(shape, values, views[:1]) for values, views in kinds]

    def of_references(chunk: slice) -> list[np.ndarray]:
        pixels = references[chunk].pixels
        return [thumbnails.of(pixels)[:, 0] for thumbnails in plain]

    parts = pool.map(of_references, chunks(len(references), at_once(shape, 100)))
    rough, fine = map(np.concatenate, zip(*parts, strict=True))
    listed = min(_SHORTLIST, len(references))

    def of_query(views: np.ndarray, shortlist: np.ndarray) -> tuple[int, float]:
        likeness = np.abs(fine[shortlist] @ views.T)
        likeness[:, 1:] -= _VIEW_MARGIN
        return shortlist[likeness.max(axis=1).argmax()], likeness.max()

    def of_queries(chunk: slice) -> list[tuple[int, float]]:
        roughly, finely = (viewer.of(queries[chunk].pixels) for viewer in viewers)
        views = roughly.reshape(-1, roughly.shape[2])
        blocks = (views @ rough[block].T for block in chunks(len(rough), _BLOCK))
        best = [np.abs(b, out=b).reshape(*roughly.shape[:2], -1).max(1) for b in blocks]
        shortlists = np.sort(np.argpartition(np.hstack(best), -listed)[:, -listed:])
        return list(map(of_query, finely, shortlists))

    found = itertools.chain(*pool.map(of_queries, chunks(len(queries), 20)))
    return Nearest(*map(np.array, zip(*found, strict=True)))


def nearest_by_part(pool: Pool, queries: Joined, references: Joined) -> Nearest:
    """Compares eight windows, each with the same one of every reference. The best match counts.

    Likeness is minus its squared distance, as a share of the window's variance.
    """
    height, width, channels = shape = queries.spec.shape
    sides = [min(max(3, size // 4), size) for size in (height, width)]
    step = math.ceil(math.sqrt(math.prod(sides) * channels / _WINDOW_VALUES))
    tops, lefts = (
        np.linspace(0, n - side, 4).round() for n, side in zip(shape, sides, strict=False)
    )
    corners = [(int(tops[i]), int(lefts[j])) for i, j in np.ndindex(4, 4) if (i + j) % 2]

    def windows(pixels: np.ndarray) -> np.ndarray:
        each = [pixels[:, y : y + sides[0] : step, x : x + sides[1] : step] for y, x in corners]
        return np.array(each, np.float32).reshape(len(corners), len(pixels), -1)

    ours = windows(queries[:].pixels)

    def of_references(chunk: slice) -> tuple[np.ndarray, np.ndarray]:
        theirs = windows(references[chunk].pixels)
        gaps = -2 * ours @ theirs.transpose(0, 2, 1)
        gaps += (theirs**2).sum(axis=2)[:, None]
        places = gaps.argmin(axis=2)
        return places + chunk.start, np.take_along_axis(gaps, places[..., None], 2)[..., 0]

    found = pool.map(of_references, chunks(len(references), at_once(shape, _BLOCK)))
    places, gaps = (np.concatenate(each) for each in zip(*found, strict=True))
    offsets, spreads = (np.tile(x, (len(found), 1)) for x in ((ours**2).sum(2), ours.var(2)))
    likeness = -(gaps + offsets + 1) / (spreads + 1e-6)
    return Nearest(places[likeness.argmax(axis=0), np.arange(len(queries))], likeness.max(axis=0))


def nearest_in_blend(pool: Pool, queries: Joined, references: Joined) -> Nearest:
    """Finds the main ingredient of each query that is a blend of two references, and no others.

    Thumbnails are whitened first, since a blend is otherwise nearest to some smooth third image.
    """
    shape = queries.spec.shape
    thumbnails = _Thumbnails(shape, _FINE_VALUES, _FINE_VIEWS[:1])
    parts = chunks(len(references), at_once(shape, 100))
    real = np.concatenate(pool.map(lambda c: thumbnails.of(references[c].pixels)[:, 0], parts))
    variances, axes = np.linalg.eigh(real.T @ real)
    whitening = axes / np.sqrt(variances.clip(0) + 0.1 * variances.mean() + 1e-9)

    def whitened(vectors: np.ndarray) -> np.ndarray:
        vectors = vectors @ whitening
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)

    def of_queries(chunk: slice) -> tuple[np.ndarray, np.ndarray]:
        likeness = whitened(thumbnails.of(queries[chunk].pixels)[:, 0]) @ real.T
        first, best = likeness.argmax(axis=1), likeness.max(axis=1)
        overlap = real[first] @ real.T
        rest = (likeness - best[:, None] * overlap) ** 2 / np.maximum(1 - overlap**2, 1e-3)
        return first, best**2 + rest.max(axis=1)

    real = whitened(real)
    found = pool.map(of_queries, chunks(len(queries), 20))
    places, fits = (np.concatenate(each) for each in zip(*found, strict=True))
    return Nearest(places[fits >= _BLEND_FIT], fits[fits >= _BLEND_FIT])
