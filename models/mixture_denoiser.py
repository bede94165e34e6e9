"""The exact denoiser of a Gaussian mixture of images, whose pixels lie around [−1, 1]."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy import fft

from fedgenbench.models.frequencies import PCA_FREQUENCIES, Frequencies
from fedgenbench.models.image_mixture import Basis, Sums, maximisation

_NEVER = -1e30  # The logarithm of a chance of 0.
_LEAST_VARIANCE = 1e-5


class CompactMixture(NamedTuple):
    """The mixtures of all classes, as they travel: a `Basis`, and then a row for each component.

    `covariances` holds upper triangles. `residual` is the variance that the axes leave out, at
    each frequency.
    """

    mean: np.ndarray
    axes: np.ndarray
    labels: np.ndarray
    counts: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    residual: np.ndarray

    @classmethod
    def fit(cls, basis: Basis, classes: Sequence[Sums]) -> "CompactMixture":
        mixtures = list(map(maximisation, classes))
        counts = np.concatenate([sums.counts for sums in classes])
        squares = np.vstack([sums.squares for sums in classes]).sum(axis=0)
        rows, columns = np.triu_indices(basis.axes.shape[1])
        return cls(
            *basis,
            np.repeat(np.arange(len(classes), dtype="i"), [len(sums.counts) for sums in classes]),
            counts.astype(np.float32),
            np.vstack([mixture.means for mixture in mixtures]),
            np.vstack([m.covariances[:, rows, columns] for m in mixtures]).astype(np.float16),
            (squares / max(counts.sum(), 1)).astype(np.float32),
        )


class MixtureDenoiser(tf.Module):
    """A mixture of an image's cosine transform. A component has a full covariance on `size` axes.

    The axes lie among the lowest frequencies, whose other directions share one variance. Each
    higher frequency has its own. There is room for so many `components`, and `values_for` gives
    the variables their values.
    """

    def __init__(self, shape: Sequence[int], classes: int, components: int, size: int) -> None:
        super().__init__()
        self._shape, self._frequencies = tuple(shape), Frequencies(shape)
        self._places, values = np.argsort(self._frequencies.order), math.prod(shape)
        self._low, size = min(max(PCA_FREQUENCIES, size), values), min(size, values)

        def variable(*dimensions: int) -> tf.Variable:
            return tf.Variable(tf.ones(dimensions), trainable=False)

        self.mean, self.axes = variable(self._low), variable(self._low, size)
        self.residual, self.log_priors = variable(values), variable(classes, components)
        self.rotations = variable(size, components * size)  # Onto each component's eigenvectors.
        self.centres, self.variances = variable(components, size), variable(components, size)

    def values_for(self, mixture: CompactMixture) -> list[np.ndarray]:
        """In the order in which its variables were made. Spare components are never chosen."""
        (classes, room), (low, size) = self.log_priors.shape, self.axes.shape
        gain, values = 2 / self._frequencies.scale, math.prod(self._shape)
        mean = gain * mixture.mean
        mean[0] -= math.sqrt(values)  # Pixels start at −1.
        axes, stretch = np.linalg.qr(gain * mixture.axes.astype(float))  # They came rounded.
        residual = np.pad(gain**2 * mixture.residual, (0, values - len(mixture.residual)))
        residual[:low] = residual[:low].sum() / max(low - size, 1)

        rows, columns = np.triu_indices(size)
        covariances, means = np.zeros((room, size, size)), np.zeros((room, size))
        used = slice(len(mixture.counts))
        covariances[used, rows, columns] = covariances[used, columns, rows] = mixture.covariances
        means[used] = mixture.means
        variances, rotations = np.linalg.eigh(stretch @ covariances @ stretch.T)

        own = (mixture.labels == np.arange(classes)[:, None]) & (mixture.counts > 0)
        own[~own.any(axis=1)] = mixture.counts > 0  # For a class of which no image was met.
        log_priors = np.full((classes, room), _NEVER)
        log_priors[:, used] = np.where(own, np.log(mixture.counts.clip(1e-9)), _NEVER)
        arrays = (
            mean,
            axes,
            residual.clip(_LEAST_VARIANCE),
            log_priors,
            np.hstack(list(rotations)),
            np.einsum("ki,kij->kj", means @ stretch.T, rotations),
            variances.clip(_LEAST_VARIANCE),
        )
        return [array.astype(np.float32) for array in arrays]

    def noise(self, noisy: tf.Tensor, sigma: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """The expected noise in `noisy` = image + `sigma` · noise, given each image's label."""
        sigma = tf.reshape(sigma, [-1, 1])
        vectors = tf.gather(self._cosines(noisy), self._frequencies.order, axis=1)
        low, high = vectors[:, : self._low] - self.mean, vectors[:, self._low :]
        codes = low @ self.axes
        offsets = tf.reshape(codes @ self.rotations, [-1, *self.centres.shape]) - self.centres
        variances = self.variances + sigma[:, None] ** 2
        slopes = offsets / variances
        misfit = tf.reduce_sum(offsets * slopes + tf.math.log(variances), 2) / 2
        posterior = tf.nn.softmax(tf.gather(self.log_priors, labels) - misfit)
        off_axes = tf.concat([low, high], 1) / (self.residual + sigma**2)
        return self._images(sigma * off_axes, sigma * self._mixed(posterior, slopes))

    def draw(self, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        seeds, (components, size) = tf.unstack(tf.random.split(seed, 3)), self.centres.shape
        chosen = tf.random.stateless_categorical(tf.gather(self.log_priors, labels), 1, seeds[0])
        white = tf.random.stateless_normal((len(labels), 1, size), seeds[1])
        each = self.centres + tf.sqrt(self.variances) * white
        codes = self._mixed(tf.one_hot(chosen[:, 0], components), each)
        rest = tf.random.stateless_normal((len(labels), *self.residual.shape), seeds[2])
        return self._images(tf.sqrt(self.residual) * rest, codes, self.mean)

    def _mixed(self, weights: tf.Tensor, vectors: tf.Tensor) -> tf.Tensor:
        """The weighted sum, on the axes, of one vector in each component's eigenbasis."""
        weighted = tf.reshape(weights[..., None] * vectors, [-1, self.rotations.shape[1]])
        return tf.matmul(weighted, self.rotations, transpose_b=True)

    def _images(self, vectors: tf.Tensor, codes: tf.Tensor, mean: tf.Tensor = 0.0) -> tf.Tensor:
        """From `codes` on the axes, and from what `vectors` have off them."""
        low, high = vectors[:, : self._low], vectors[:, self._low :]
        low += mean + tf.matmul(codes - low @ self.axes, self.axes, transpose_b=True)
        flat = tf.gather(tf.concat([low, high], 1), self._places, axis=1)
        return tf.reshape(self._cosines(flat, fft.idct), [-1, *self._shape])

    def _cosines(self, values: tf.Tensor, transform: Callable[..., Any] = fft.dct) -> tf.Tensor:
        """Flattened. Each product transforms the first axis, and makes it the last."""
        count = math.prod(self._shape)
        for length in self._shape:
            matrix = transform(np.eye(length, dtype=np.float32), norm="ortho")
            lines = tf.transpose(tf.reshape(values, [-1, length, count // length]), [0, 2, 1])
            values = tf.reshape(lines, [-1, length]) @ matrix
        return tf.reshape(values, [-1, count])
