"""Probabilistic PCA (Tipping and Bishop, 1999), in closed form from a mean and covariance."""

from typing import NamedTuple

import numpy as np
import tensorflow_probability as tfp

from fedgenbench.models.base import Batch

tfd = tfp.distributions

_MARGIN = 1e-3  # A linear reconstruction leaves [0, 1], where cross-entropy is infinite.


class ProbabilisticPca(NamedTuple):
    """x = mean + axes·z + noise, with independent Gaussian entries in z and in the noise."""

    mean: np.ndarray  # An image.
    axes: np.ndarray  # Orthonormal columns, of shape (pixels, latent size).
    variances: np.ndarray  # The data's variance along each axis.
    noise: np.ndarray  # Its mean variance in all other directions.

    @classmethod
    def fit(cls, mean: np.ndarray, covariance: np.ndarray, code_size: int) -> "ProbabilisticPca":
        values, vectors = np.linalg.eigh(covariance)
        values, vectors = values[::-1].clip(0), vectors[:, ::-1]
        noise = values[code_size:].mean() if code_size < len(values) else 0.0
        fields = mean, vectors[:, :code_size], values[:code_size], noise
        return cls(*(np.array(field, np.float32, order="C") for field in fields))

    def encode(self, batch: Batch) -> np.ndarray:
        return (np.asarray(batch.images) - self.mean).reshape(-1, self.mean.size) @ self.axes

    def decode(self, latents: np.ndarray, labels: np.ndarray) -> np.ndarray:
        images = self.mean + (np.asarray(latents) @ self.axes.T).reshape(-1, *self.mean.shape)
        return images.clip(_MARGIN, 1 - _MARGIN)

    def sample(self, labels: np.ndarray, seed: np.ndarray) -> np.ndarray:
        latent_seed, noise_seed = tfp.random.split_seed(seed)
        spread = np.sqrt((self.variances - self.noise).clip(0))
        latents = tfd.Normal(0.0, spread).sample(len(labels), seed=latent_seed).numpy()
        flat = tfd.Normal(self.mean.ravel() + latents @ self.axes.T, np.sqrt(self.noise))
        return flat.sample(seed=noise_seed).numpy().reshape(-1, *self.mean.shape).clip(0, 1)
