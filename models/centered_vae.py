"""A small dense VAE on images that were first shifted to their centroid."""

import math
from typing import Any

import tensorflow as tf

from fedgenbench.models.base import Batch
from fedgenbench.models.vae import Vae

layers = tf.keras.layers

_CROP = 32


class CenteredVae(Vae):
    """A VAE that models only a sprite's outline, and measures its position instead.

    `encode` gives the latents of the 32×32 crop around the centroid, followed by the centroid's
    row and column. Likelihoods include a uniform choice of centroid, so they bound that of the
    whole image, provided that nothing lies outside the crop.
    """

    OBSERVED = 2
    """How many of a latent vector's last entries are measured rather than learnt."""

    def __init__(self, spec: Any, *, latent_size: int, width: int) -> None:
        def hidden() -> list[tf.keras.layers.Layer]:
            return [layers.Dense(width, "relu") for _ in range(2)]

        encoder = [layers.Flatten(), *hidden(), layers.Dense(2 * latent_size)]
        decoder = [*hidden(), layers.Dense(_CROP**2), layers.Reshape((_CROP, _CROP, 1))]
        super().__init__(tf.keras.Sequential(encoder), tf.keras.Sequential(decoder), latent_size)
        self._side = spec.shape[0]
        self._log_position = -2 * math.log(self._side)

    def _centroids(self, images: tf.Tensor) -> tf.Tensor:
        pixels, steps = images[..., 0], tf.range(self._side, dtype=tf.float32)
        profiles = tf.stack([tf.reduce_sum(pixels, 2), tf.reduce_sum(pixels, 1)], axis=1)
        mass = tf.reduce_sum(profiles, -1)
        return tf.round(tf.math.divide_no_nan(tf.reduce_sum(profiles * steps, -1), mass))

    def _cropped(self, batch: Batch) -> Batch:
        corners = self._centroids(batch.images) - _CROP // 2
        return batch._replace(images=_window(batch.images, corners, _CROP))

    def elbo(self, batch: Batch) -> tf.Tensor:
        return super().elbo(self._cropped(batch)) + self._log_position

    def log_likelihood(self, batch: Batch, draws: int) -> tf.Tensor:
        return super().log_likelihood(self._cropped(batch), draws) + self._log_position

    def encode(self, batch: Batch) -> tf.Tensor:
        return tf.concat([super().encode(self._cropped(batch)), self._centroids(batch.images)], 1)

    def decode(self, latents: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        learnt, centroids = tf.split(latents, [self.latent_size, self.OBSERVED], axis=1)
        return _window(super().decode(learnt, labels), _CROP // 2 - centroids, self._side)

    def sample(self, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Draws from the prior, anywhere that the crop fits: the model knows no positions."""
        seeds, count = tf.random.experimental.stateless_split(seed), len(labels)
        learnt = self._prior().sample(count, seed=seeds[0])
        margin = _CROP // 2
        centroids = tf.random.stateless_uniform((count, 2), seeds[1], margin, self._side - margin)
        return self.decode(tf.concat([learnt, centroids], 1), labels)


def _window(images: tf.Tensor, corners: tf.Tensor, side: int) -> tf.Tensor:
    """Each image's square of `side` from its own (row, column) corner, blank beyond the edge."""
    corners, size = tf.cast(tf.round(corners), tf.int32), images.shape[1]
    rows, columns = (tf.one_hot(corners[:, axis, None] + tf.range(side), size) for axis in (0, 1))
    return tf.matmul(rows @ images[..., 0], columns, transpose_b=True)[..., None]
