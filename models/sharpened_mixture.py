"""Draws from a mixture of whole images, and steers the draws towards a mixture of real patches."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedgenbench.models.diffusion import noise_levels
from fedgenbench.models.frequencies import Frequencies
from fedgenbench.models.gaussians import Gaussians
from fedgenbench.models.image_mixture import Basis, ImageMixture
from fedgenbench.models.patch_mixture import Patches, PatchMixture

_SIGMAS = 1.8, 0.05  # The sampler's first and last, in units of the images' contrast.
_FRESH_NOISE = 0.9  # Of the usual amount, which would leave a grain.


class WholeImages(NamedTuple):
    """Each class's mixture in pixels around [−1, 1], as `Gaussians` on an orthonormal `basis`.

    All other directions have the variance `rest`. `classes` has that of each Gaussian.
    """

    mean: np.ndarray
    basis: np.ndarray
    rest: float
    classes: np.ndarray
    log_priors: np.ndarray
    means: np.ndarray
    axes: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(
        cls, shape: Sequence[int], basis: Basis, mixtures: Sequence[ImageMixture], rest: float
    ) -> "WholeImages":
        """From the mixtures of codes, and the deviation of a frequency that the axes leave out."""
        frequencies = Frequencies(shape, len(basis.mean))
        mean, *axes = 2 * frequencies.images(np.vstack([basis.mean, basis.axes.T]))
        columns, stretch = np.linalg.qr(np.reshape(axes, (len(axes), -1)).T)
        weights, means, covariances = (np.concatenate([m[i] for m in mixtures]) for i in range(3))
        classes = np.repeat(np.arange(len(mixtures)), [len(m.weights) for m in mixtures])
        gaussians = Gaussians.of(means @ stretch.T, stretch @ covariances @ stretch.T)
        variance = float(2 * rest / frequencies.scale) ** 2
        return cls(mean - 1, columns, variance, classes, np.log(weights), *gaussians)

    @property
    def contrast(self) -> float:
        """The deviation of a pixel from the mean image."""
        squares = (np.square(self.means) + self.variances).sum(axis=1)
        on_basis = np.average(squares, weights=np.exp(self.log_priors)) / self.mean.size
        return math.sqrt(on_basis + self.rest)

    def _of_class(self, label: int) -> tuple[Gaussians, np.ndarray]:
        own = self.classes == label
        return Gaussians(self.means[own], self.axes[own], self.variances[own]), self.log_priors[own]

    def _images(self, codes: np.ndarray, others: np.ndarray) -> np.ndarray:
        """From `codes` on the basis, and from what the `others` have off it."""
        flat = others + (codes - others @ self.basis) @ self.basis.T
        return self.mean + flat.reshape(-1, *self.mean.shape)

    def draw(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        codes = np.zeros((len(labels), self.basis.shape[1]), np.float32)
        for label in np.unique(labels):
            (gaussians, log_priors), own = self._of_class(label), labels == label
            chosen = rng.gumbel(log_priors, size=(own.sum(), len(log_priors))).argmax(axis=1)
            codes[own] = gaussians.draw(chosen, rng)
        white = rng.standard_normal((len(labels), self.mean.size), np.float32)
        return self._images(codes, math.sqrt(self.rest) * white)

    def denoised(self, noisy: np.ndarray, sigma: float, labels: np.ndarray) -> np.ndarray:
        flat = (noisy - self.mean).reshape(len(noisy), -1)
        codes = flat @ self.basis
        for label in np.unique(labels):
            (gaussians, log_priors), own = self._of_class(label), labels == label
            codes[own] = gaussians.denoised(codes[own], sigma, log_priors)
        return self._images(codes, flat * np.float32(self.rest / (self.rest + sigma**2)))


def sample(
    whole: WholeImages,
    real: PatchMixture,
    drawn: PatchMixture,
    labels: np.ndarray,
    steps: int,
    guidance: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Images in [0, 1], by stochastic steps of diffusion from a noisy draw of `whole`.

    `drawn` is fitted to the patches of such draws. So what `real` makes of a noisy image, less what
    `drawn` does, is the detail that `whole` lacks. `guidance` multiplies that.
    """

    def denoised(noisy: np.ndarray, sigma: float) -> np.ndarray:
        grid = Patches(whole.mean.shape, rng.integers(2**16, size=2).tolist())
        arguments = grid.of(noisy), sigma, labels, grid.zones
        detail = real.denoised(*arguments) - drawn.denoised(*arguments)
        return grid.images(grid.of(whole.denoised(noisy, sigma, labels)) + guidance * detail)

    def noise(deviation: float) -> np.ndarray:
        return deviation * rng.standard_normal((len(labels), *whole.mean.shape), np.float32)

    sigmas = (whole.contrast * noise_levels(*_SIGMAS, steps)).tolist()
    point = whole.draw(labels, rng) + noise(sigmas[0])
    for now, then in itertools.pairwise(sigmas):
        kept = (then / now) ** 2
        point = kept * point + (1 - kept) * denoised(point, now)
        point += noise(_FRESH_NOISE * then * math.sqrt(1 - kept))
    return ((denoised(point, sigmas[-1]) + 1) / 2).clip(0, 1)
