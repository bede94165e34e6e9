"""A small dense VAE on images that were first shifted to their centroid."""

import math
from typing import Any

import tensorflow as tf

from fedgenbench.models.base import Batch
from fedgenbench.models.vae import Vae

layers = tf.keras.layers

_CROP = 32
_STRAY_CHANCE = 1e-9


class CenteredVae(Vae):
    """A VAE that models only a sprite's outline, and measures its position instead.

    `encode` gives the latents of the 32×32 crop around the centroid, followed by the centroid's
    row and column. Likelihoods are of the whole image: they include a uniform choice of centroid,
    and a tiny chance for each pixel outside the crop to be on.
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

    def _centroids(self, images: tf.Tensor) -> tf.Tensor:
        pixels, steps = images[..., 0], tf.range(self._side, dtype=tf.float32)
        profiles = tf.stack([tf.reduce_sum(pixels, 2), tf.reduce_sum(pixels, 1)], axis=1)
        mass = tf.reduce_sum(profiles, -1)
        return tf.round(tf.math.divide_no_nan(tf.reduce_sum(profiles * steps, -1), mass))

    def _cropped(self, batch: Batch) -> Batch:
        corners = self._centroids(batch.images) - _CROP // 2
        return batch._replace(images=_window(batch.images, corners, _CROP))

    def _log_rest(self, batch: Batch, cropped: Batch) -> tf.Tensor:
        whole, inside = (tf.reduce_sum(b.images, [1, 2, 3]) for b in (batch, cropped))
        return (whole - inside) * math.log(_STRAY_CHANCE) - 2 * math.log(self._side)

    def elbo(self, batch: Batch) -> tf.Tensor:
        cropped = self._cropped(batch)
        return super().elbo(cropped) + self._log_rest(batch, cropped)

    def log_likelihood(self, batch: Batch, draws: int) -> tf.Tensor:
        cropped = self._cropped(batch)
        return super().log_likelihood(cropped, draws) + self._log_rest(batch, cropped)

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
