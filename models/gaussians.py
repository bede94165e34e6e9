"""Gaussians by their eigenvectors, in which they denoise a point at any noise level."""

from typing import NamedTuple

import numpy as np

from fedgenbench.models.chunking import chunks

_LEAST_VARIANCE = 1e-5
_VALUES_AT_ONCE = 2**18  # So many stay in the processor's cache.


class Gaussians(NamedTuple):
    """A row for each. Its `axes` are columns, along which it has its `variances`.

    Points lie along the last axis of their array, which may have any others.
    """

    means: np.ndarray
    axes: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, means: np.ndarray, covariances: np.ndarray) -> "Gaussians":
        variances, axes = np.linalg.eigh(covariances)
        return cls(*(a.astype(np.float32) for a in (means, axes, variances.clip(_LEAST_VARIANCE))))

    def whitening(self, sigma: float) -> np.ndarray:
        """For each, the matrix that makes its points white, once they have noise of `sigma`."""
        return self.axes / np.sqrt(self.variances + sigma**2)[:, None]

    def likeliest(self, points: np.ndarray, sigma: float, log_priors: np.ndarray) -> np.ndarray:
        """For each point, the Gaussian that best explains it with noise of `sigma`."""
        whitening = self.whitening(sigma).astype(points.dtype)
        matrix, centres = np.hstack(list(whitening)), (self.means[:, None] @ whitening).ravel()
        flat = points.reshape(-1, len(matrix))
        misfits = np.empty((len(flat), len(self.means)), points.dtype)
        for part in chunks(len(flat), max(32, _VALUES_AT_ONCE // len(centres))):
            white = flat[part] @ matrix
            white -= centres
            white = white.reshape(-1, *self.means.shape)
            np.einsum("nkd,nkd->nk", white, white, out=misfits[part])
        misfits += np.log(self.variances + sigma**2).sum(axis=1)
        return (misfits.reshape(*points.shape[:-1], len(self.means)) - 2 * log_priors).argmin(-1)

    def centred(self, points: np.ndarray, chosen: np.ndarray, matrices: np.ndarray) -> np.ndarray:
        """Each point less the mean of its `chosen` Gaussian, times the matrix of that."""
        result = np.empty_like(points)
        for index in np.unique(chosen):
            own = np.nonzero(chosen == index)
            result[own] = (points[own] - self.means[index]) @ matrices[index]
        return result

    def denoised(self, points: np.ndarray, sigma: float, log_priors: np.ndarray) -> np.ndarray:
        """The mean of each point without its noise, under its likeliest Gaussian."""
        chosen, kept = self.likeliest(points, sigma, log_priors), self.variances
        filters = (self.axes * (kept / (kept + sigma**2))[:, None]) @ self.axes.swapaxes(1, 2)
        return self.means[chosen] + self.centred(points, chosen, filters)

    def draw(self, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        white = rng.standard_normal((len(chosen), self.means.shape[1], 1), np.float32)
        spread = self.axes[chosen] @ (np.sqrt(self.variances[chosen])[..., None] * white)
        return self.means[chosen] + spread[..., 0]
