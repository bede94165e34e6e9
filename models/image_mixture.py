"""Gaussian mixtures of images, and the sums from which EM fits them.

An image is a vector of its lowest frequencies. A component has a full covariance on the leading
principal axes of those vectors, and a variance for each frequency of what the axes leave out.
"""

from typing import NamedTuple

import numpy as np

from fedgenbench.models import latent_density
from fedgenbench.models.latent_density import Mixture, Moments

_POOLED_IMAGES = 5  # The weight of a class's covariance in that of each of its components.


class Basis(NamedTuple):
    """The mean of the leading frequencies, and their principal axes as columns."""

    mean: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit(cls, total: Moments, size: int) -> "Basis":
        _, (mean,), (covariance,) = latent_density.from_moments(total)
        axes = np.linalg.eigh(covariance)[1][:, ::-1][:, :size]
        axes = axes * np.sign(axes.sum(axis=0) + 1e-12)  # Or rounding could flip one.
        return cls(mean.astype(np.float32), axes.astype(np.float16))

    def encode(self, vectors: np.ndarray) -> np.ndarray:
        return (vectors[:, : len(self.mean)] - self.mean) @ self.axes.astype(np.float32)

    def decode(self, codes: np.ndarray, length: int) -> np.ndarray:
        """Short codes stand for those that go on with zeros."""
        leading = self.mean + codes @ self.axes[:, : codes.shape[1]].T.astype(np.float32)
        return np.pad(leading, [(0, 0), (0, length - len(self.mean))])


class Sums(NamedTuple):
    """For each component: the `Moments` of the codes, and the sums of the squared residuals."""

    counts: np.ndarray
    sums: np.ndarray
    products: np.ndarray
    squares: np.ndarray

    @property
    def moments(self) -> Moments:
        return Moments(*self[:3])


class ImageMixture(NamedTuple):
    """A `Mixture` of codes, and each component's deviation at each frequency of the residual."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    deviations: np.ndarray

    @property
    def of_codes(self) -> Mixture:
        return Mixture(*self[:3])

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Codes, and their residuals."""
        parts = rng.multinomial(1, self.weights / self.weights.sum(dtype=float), count).argmax(1)
        codes = self.means[parts]
        for part in np.unique(parts):
            noise = rng.standard_normal((np.count_nonzero(parts == part), codes.shape[1]))
            codes[parts == part] += noise @ np.linalg.cholesky(self.covariances[part]).T
        deviations = self.deviations[parts]
        return codes, deviations * rng.standard_normal(deviations.shape, np.float32)


def expectation(codes: np.ndarray, residuals: np.ndarray, mixture: Mixture | None) -> Sums:
    """The E step. `mixture` may be one of the codes' leading entries; None is a single Gaussian."""
    weights = latent_density.responsibilities(codes, mixture)
    squares = weights.T.astype(np.float32) @ np.square(residuals)
    return Sums(*latent_density.weighted_moments(codes, weights), squares)


def maximisation(total: Sums) -> ImageMixture:
    """The M step. Covariances shrink towards the class's, so that none copies a lone image."""
    weights, means, covariances = latent_density.from_moments(total.moments)
    whole = latent_density.from_moments(Moments(*(p.sum(0, keepdims=True) for p in total.moments)))
    own = (total.counts / (total.counts + _POOLED_IMAGES))[:, None, None]
    values, vectors = np.linalg.eigh(own * covariances + (1 - own) * whole.covariances)
    values = values.clip(1e-5 * values.max(axis=1, keepdims=True))  # Rounding can go below 0.
    covariances = (vectors * values[:, None]) @ vectors.transpose(0, 2, 1)
    deviations = np.sqrt(total.squares / total.counts.clip(1e-9)[:, None])
    return ImageMixture(*(p.astype(np.float32) for p in (weights, means, covariances, deviations)))
