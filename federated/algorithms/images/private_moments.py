"""Private means and covariances of groups of points, with no clipping norm to choose.

A point x enters a sum as its direction: (s, x) scaled to length 1, for a public scale s. So one
image moves a sum by exactly 1. The first entry sums to the points' total weight, and dividing by it
gives a weighted mean, in which far points count for less. Under privacy by client, each client's
whole sum is scaled to length 1 as well, which leaves such ratios as they are.

An image may give several points, such as its patches. One factor then scales them all, such that
the sums of their outer products have length 1 together.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.federation import Federation

View = Callable[[Client, Tree], Iterable[tuple[np.ndarray, np.ndarray]]]
"""Yields a client's points and the group of each, in at least one piece.

A point and its group must depend on nothing but one image and the message. For `gaussians`, both
may have a second axis, along which an image's points lie.
"""

_LEAST_WEIGHT = 3  # In deviations of the noise. Dividing by less would magnify it.
_SMOOTHING = 2  # The same, for the density of eigenvalues.
_ROUNDING = 1e-6  # Stands for the noise of a sum that has none.


class Means(NamedTuple):
    """For each group: its noisy total weight, which may be negative, and its weighted mean."""

    weights: np.ndarray
    means: np.ndarray


class Spreads(NamedTuple):
    """For each group: its noisy size and weight, its mean, and its falling variances along axes."""

    sizes: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    axes: np.ndarray


@dataclasses.dataclass(frozen=True)
class Measurement:
    """Each call spends a `share` of the budget on one sum, which the report lists as `what`.

    `scale` should be below the points' length.
    """

    federation: Federation
    what: str
    share: float
    scale: float
    groups: int = 1

    def sums(self, view: View, message: Tree = ()) -> tuple[np.ndarray, float]:
        """The sum of each group's directions, and the deviation of its noise."""
        return self._noisy_sums(lambda directions: directions.sum(axis=0), view, message)

    def means(self, view: View, message: Tree = ()) -> Means:
        sums, sigma = self.sums(view, message)
        return Means(sums[:, 0], self.scale * sums[:, 1:] / sums[:, :1].clip(_LEAST_WEIGHT * sigma))

    def gaussians(self, view: View, message: Tree = ()) -> Spreads:
        """From a sum of the directions' outer products."""
        sums, sigma = self._noisy_sums(_products, view, message)
        products = np.array(list(map(_unpacked, sums)))
        weights = products[:, :1, 0].clip(_LEAST_WEIGHT * sigma)
        centres = products[:, 0, 1:] / weights
        scatter = products[:, 1:, 1:] - weights[:, None] * centres[:, None] * centres[:, :, None]
        values, axes = np.linalg.eigh(scatter)
        variances = without_noise(values, sigma / math.sqrt(2)).clip(0) * self.scale**2 / weights
        sizes = np.trace(products, axis1=1, axis2=2)
        falling = variances[:, ::-1], axes[:, :, ::-1]
        return Spreads(sizes, weights[:, 0], self.scale * centres, *falling)

    def _noisy_sums(
        self, summed: Callable[[np.ndarray], np.ndarray], view: View, message: Tree
    ) -> tuple[np.ndarray, float]:
        """A row for each group, and the deviation of the noise."""
        budget = self.federation.ledger.budget

        def step(client: Client, received: Tree) -> np.ndarray:
            total = _total(summed, view(client, received[1]), received[0], self.groups)
            return total / (np.linalg.norm(total) or 1) if budget.unit == "client" else total

        sent = np.float64(self.scale), message
        noisy = self.federation._noisy_sum(step, sent, 1.0, self.share, self.what)
        return noisy, 1 / math.sqrt(2 * self.share * budget.rho)


class Exact(Measurement):
    """The same of points that the server has made itself. Its view is given no client."""

    def _noisy_sums(
        self, summed: Callable[[np.ndarray], np.ndarray], view: Any, message: Tree
    ) -> tuple[np.ndarray, float]:
        return _total(summed, view(None, message), self.scale, self.groups), _ROUNDING


def _total(
    summed: Callable[[np.ndarray], np.ndarray],
    pieces: Iterable[tuple[np.ndarray, np.ndarray]],
    scale: float,
    groups: int,
) -> np.ndarray:
    total = np.zeros(())
    for points, group in pieces:
        lifted = np.concatenate([np.full((*group.shape, 1), scale), points], -1, dtype=float)
        if group.ndim == 1:
            directions = lifted / np.linalg.norm(lifted, axis=1, keepdims=True)
        else:  # The inner product of two outer products is the square of that of their points.
            pairs = lifted @ lifted.swapaxes(1, 2) * (group[:, None] == group[:, :, None])
            directions = lifted / np.square(pairs).sum(axis=(1, 2), keepdims=True) ** 0.25
        total = total + [summed(directions[group == index]) for index in range(groups)]
    return total


def without_noise(values: np.ndarray, sigma: float) -> np.ndarray:
    """The best eigenvalues for the eigenvectors of a symmetric matrix with noise on its entries.

    Noise pushes eigenvalues apart. This undoes that (Bun, Allez, Bouchaud and Potters, 2016).
    """
    gaps = values[..., :, None] - values[..., None, :]
    return values - 2 * sigma**2 * np.sum(gaps / (gaps**2 + (_SMOOTHING * sigma) ** 2), axis=-1)


@functools.cache
def _triangle(size: int) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = np.triu_indices(size)
    return rows * size + columns, np.where(rows == columns, 1, math.sqrt(2))


def _products(directions: np.ndarray) -> np.ndarray:
    """The upper triangle. An entry that stands for two grows by √2, which keeps the length 1."""
    places, factors = _triangle(directions.shape[1])
    return (directions.T @ directions).take(places) * factors


def _unpacked(triangle: np.ndarray) -> np.ndarray:
    size = math.isqrt(2 * len(triangle))
    upper = np.zeros((size, size))
    upper[np.triu_indices(size)] = triangle
    return (upper + upper.T) / np.where(np.eye(size), 2, math.sqrt(2))
