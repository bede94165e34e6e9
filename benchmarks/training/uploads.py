"""Looks for the clients' own examples in all that reaches the server."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tree

from fedgenbench.data.examples import Examples, Joined
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.population import Population
from fedgenbench.models.chunking import at_once, chunks

UPLOADED = "uploaded_examples"
"""The entry of a round's record that says about how many there were, if any."""

_MOST_ROWS = 64  # Of an array, those that are looked up.
_AXES, _FITTED, _MOST_VALUES = 32, 256, 1024
_SHORTLIST = 8
_STANDS_OUT = 0.2  # A match's squared distance, as a share of that of the shortlist's last.


@contextlib.contextmanager
def searched(search: "Search", federation: Federation) -> Iterator[None]:
    """Surrounds a round, and logs the examples in those arrays that mostly consist of them.

    One among many is an accident, such as the sum over a class with one image.
    """
    runtime, found = search.population.runtime, list[tuple[int, float]]()

    def look(values: Sequence[Any]) -> None:
        found.extend(pair for value in values for pair in search.in_array(np.asarray(value)))

    with runtime.meter.showing(look):
        yield
    # Each machine may know only its own clients' examples.
    alike = zip(*runtime.process_group.gather(found), strict=True)
    totals = ((max(n for n, _ in pairs), sum(share for _, share in pairs)) for pairs in alike)
    if count := sum(round(rows * min(share, 1)) for rows, share in totals if share > 0.5):
        federation.log(**{UPLOADED: count})


class Search:
    def __init__(self, population: Population) -> None:
        self.population = population

    @functools.cached_property
    def _known(self) -> "_Images | _Rows":
        held = self.population.examples
        here = tree.flatten([held[i] for i in range(len(held)) if self.population.is_here(i)])
        return _Images(here) if isinstance(here[0], Examples) else _Rows(np.concatenate(here))

    def in_array(self, array: np.ndarray) -> Iterator[tuple[int, float]]:
        """For each way to cut it up: how many rows look like examples, and the share that are."""
        for rows in self._known.layouts(array) if array.dtype.kind in "biuf" else ():
            likely = np.flatnonzero(self._known.could_be(rows)) if len(rows) else rows
            some = np.random.default_rng(0).permutation(likely)[:_MOST_ROWS]
            yield len(likely), self._known.share_among(rows[some]) if len(some) else 0.0


def _cut(array: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """Into rows, each alone or with a label before or after it. Collected arrays arrive flat."""
    flat = array.ravel()
    yield flat[: len(flat) // width * width].reshape(-1, width)
    if len(flat) % (width + 1) == 0:
        labelled = flat.reshape(-1, width + 1)
        yield from (labelled[:, 1:], labelled[:, :-1])


class _Rows:
    """A table's rows must match exactly."""

    def __init__(self, table: np.ndarray) -> None:
        self._rows, self._most = set(map(tuple, table.tolist())), table.max(axis=0, initial=0)

    def layouts(self, array: np.ndarray) -> Iterator[np.ndarray]:
        return _cut(array, len(self._most))

    def could_be(self, rows: np.ndarray) -> np.ndarray:
        return ((rows >= 0) & (rows <= self._most)).all(axis=1) & rows.any(axis=1)

    def share_among(self, rows: np.ndarray) -> float:
        """Less that after shuffling each column, since small counts match rows by chance."""
        distinct = np.unique(rows, axis=0)
        mixed = np.random.default_rng(0).permuted(distinct, axis=0)
        real, chance = ([tuple(x) in self._rows for x in s.tolist()] for s in (distinct, mixed))
        return float(np.mean(real) - np.mean(chance))


class _Images:
    """Compares by correlation, so that type, scale and a little noise do not matter."""

    def __init__(self, parts: Sequence[Examples]) -> None:
        self._images = images = Joined(parts)
        self._width = math.prod(images.spec.shape)
        rng = np.random.default_rng(0)
        self._compared = np.sort(rng.permutation(self._width)[:_MOST_VALUES])
        fitted = self._of_examples(rng.integers(len(images), size=_FITTED))
        axes = np.linalg.svd(fitted[::2], full_matrices=False)[2]
        self._axes = axes[: min(_AXES, -(-self._width // 4))].T
        self._least_energy = np.median(self._energy(fitted[1::2])) / 2

    def _unit(self, rows: np.ndarray) -> np.ndarray:
        vectors = np.nan_to_num(rows[:, self._compared].astype(np.float32), posinf=0, neginf=0)
        vectors -= vectors.mean(axis=1, keepdims=True)
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)

    def _of_examples(self, places: Any) -> np.ndarray:
        return self._unit(self._images[places].pixels.reshape(-1, self._width))

    def _energy(self, vectors: np.ndarray) -> np.ndarray:
        """The share that lies along the examples' main axes. Of most weights, hardly any does."""
        return ((vectors @ self._axes) ** 2).sum(axis=1)

    @functools.cached_property
    def _sketches(self) -> np.ndarray:
        parts = chunks(len(self._images), at_once(self._images.spec.shape))
        return np.concatenate([self._of_examples(part) @ self._axes for part in parts])

    def layouts(self, array: np.ndarray) -> Iterator[np.ndarray]:
        spec = self._images.spec
        plain, *labelled = _cut(array, self._width)
        yield from (plain, *labelled)
        if (channels := spec.shape[2]) > 1:  # As in PyTorch.
            by_channel = plain.reshape(len(plain), channels, self._width // channels)
            yield by_channel.transpose(0, 2, 1).reshape(plain.shape)
        if spec.binary and array.dtype == np.uint8:
            yield np.unpackbits(next(_cut(array, -(-self._width // 8))), axis=1, count=self._width)

    def could_be(self, rows: np.ndarray) -> np.ndarray:
        each = (self._energy(self._unit(rows[part])) for part in chunks(len(rows), 4096))
        return np.concatenate(list(each)) > self._least_energy

    def share_among(self, rows: np.ndarray) -> float:
        """A row is an example if it lies far nearer to that one than to the next few."""
        vectors, sketches = self._unit(rows), self._sketches
        listed, lengths = min(_SHORTLIST, len(sketches)), (sketches**2).sum(axis=1) / 2

        def is_example(vector: np.ndarray) -> bool:
            nearness = abs(sketches @ (vector @ self._axes)) - lengths
            shortlist = np.argpartition(nearness, -listed)[-listed:]
            gaps = 1 - abs(self._of_examples(shortlist) @ vector)
            return gaps.min() < max(_STANDS_OUT * gaps.max(), 1e-5)

        return float(np.mean(list(map(is_example, vectors))))
