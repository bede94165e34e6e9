"""A small dense VAE on images that were first shifted to their centroid."""

import math
from typing import Any

import tensorflow as tf

from fedgenbench.models import windows
from fedgenbench.models.base import Batch
from fedgenbench.models.setting import Setting
from fedgenbench.models.vae import Vae

layers = tf.keras.layers

_STRAY_CHANCE = 1e-9


class CenteredVae(Vae):
    """A VAE that models only a sprite's outline, and measures its position instead.

    `encode` gives the latents of the 32×32 crop around the centroid, followed by the centroid's
    row and column. Likelihoods are of the whole image: they include a uniform choice of centroid,
    and a tiny chance for each pixel outside the crop to be on.
    """

    settings = {
        "latent_size": Setting(10, "The length of a code.", minimum=1),
        "width": Setting(128, "Hidden units.", minimum=1),
    }
    OBSERVED = 2
    """How many of a latent vector's last entries are measured rather than learnt."""

    WIDTHS = 1.0, 1.0, 1.0, 1.0
    """Of the encoder's two hidden layers and the decoder's, as multiples of `width`."""

    def __init__(self, spec: Any, *, latent_size: int, width: int) -> None:
        hidden = [layers.Dense(math.ceil(width * times), "relu") for times in self.WIDTHS]
        encoder = [layers.Flatten(), *hidden[:2], layers.Dense(2 * latent_size)]
        decoder = [
            *hidden[2:],
            layers.Dense(windows.SIDE**2),
            layers.Reshape((windows.SIDE, windows.SIDE, 1)),
        ]
        super().__init__(tf.keras.Sequential(encoder), tf.keras.Sequential(decoder), latent_size)
        self._side = spec.shape[0]

    def _cropped(self, batch: Batch) -> Batch:
        return batch._replace(images=windows.centered(batch.images))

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
        learnt = super().encode(self._cropped(batch))
        return tf.concat([learnt, windows.centroids(batch.images)], 1)

    def decode(self, latents: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        learnt, centroids = tf.split(latents, [self.latent_size, self.OBSERVED], axis=1)
        corners = windows.SIDE // 2 - centroids
        return windows.window(super().decode(learnt, labels), corners, self._side)

    def sample(self, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Draws from the prior, anywhere that the crop fits: the model knows no positions."""
        seeds, count = tf.random.experimental.stateless_split(seed), len(labels)
        learnt = self._prior().sample(count, seed=seeds[0])
        margin = windows.SIDE // 2
        centroids = tf.random.stateless_uniform((count, 2), seeds[1], margin, self._side - margin)
        return self.decode(tf.concat([learnt, centroids], 1), labels)
