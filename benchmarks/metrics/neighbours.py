"""Finds each example's nearest among others, even if it is a lightly disguised copy."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fedgenbench.data.examples import Examples
from fedgenbench.federated.runtime.pool import Pool
from fedgenbench.models.base import chunks

_THUMBNAIL_VALUES = 256
_BLOCK = 4000
_VIEW_MARGIN = 1e-5  # A turned or shifted view must be nearer by more than rounding.


class Nearest(NamedTuple):
    """For each query, the first of its nearest references, and how alike the two are."""

    place: np.ndarray
    likeness: np.ndarray


def nearest(pool: Pool, queries: Any, references: Any) -> Nearest:
    """Takes `Examples`, or arrays of a table's codes."""
    if isinstance(queries, Examples):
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


def _nearest_images(pool: Pool, queries: Examples, references: Examples) -> Nearest:
    """Likeness is the thumbnails' absolute correlation, which ignores brightness and contrast."""

    def thumbnails(held: Examples) -> np.ndarray:
        return np.concatenate([_thumbnails(held[c].pixels) for c in chunks(len(held), 64)])

    blocks = pool.map(lambda block: thumbnails(references[block]), chunks(len(references), _BLOCK))

    def of_chunk(chunk: slice) -> Nearest:
        pixels = queries[chunk].pixels
        found = Nearest(np.zeros(len(pixels), np.int64), np.full(len(pixels), -1.0))
        for number, view in enumerate(map(_thumbnails, _views(pixels))):
            for start, block in zip(range(0, len(references), _BLOCK), blocks, strict=True):
                products = view @ block.T
                likeness = np.abs(products, out=products)
                best = likeness.argmax(axis=1)
                value = likeness[np.arange(len(best)), best] - _VIEW_MARGIN * (number > 0)
                better = value > found.likeness
                found.place[better], found.likeness[better] = start + best[better], value[better]
        return found

    found = pool.map(of_chunk, chunks(len(queries), 125))
    return Nearest(*map(np.concatenate, zip(*found, strict=True)))


def _views(images: np.ndarray) -> Iterator[np.ndarray]:
    """The images and their mirror images, each also shifted by a pixel, or turned."""
    _, height, width, _ = images.shape
    if height == 1:  # Rows of bits have no geometry.
        yield images
        return
    for side in images, images[:, :, ::-1]:
        yield from (np.roll(side, (y, x), (1, 2)) for y in (0, 1, -1) for x in (0, 1, -1))
        yield from (np.rot90(side, k, (1, 2)) for k in ((1, 2, 3) if height == width else (2,)))


def _thumbnails(images: np.ndarray) -> np.ndarray:
    """Sums over blocks of pixels, which noise hardly moves, centred and at unit length."""
    count, height, width, channels = images.shape
    step = 1 if height == 1 else math.ceil(math.sqrt(height * width * channels / _THUMBNAIL_VALUES))
    padded = np.pad(images, [(0, 0), (0, -height % step), (0, -width % step), (0, 0)], "edge")
    rows = sum(padded[:, offset::step].astype(np.float32) for offset in range(step))
    sums = sum(np.asarray(rows)[:, :, offset::step] for offset in range(step))
    vectors = np.reshape(sums, (count, -1))
    vectors -= vectors.mean(axis=1, keepdims=True)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-3)
