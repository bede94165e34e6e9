"""A class-conditional β-VAE whose code has an explicit position, after Bepler et al. (2019)."""

from typing import Any

import tensorflow as tf

from fedgenbench.models.base import Batch
from fedgenbench.models.centered_vae import CenteredVae
from fedgenbench.models.setting import Setting

_BETA_RAMP = 0.5  # The share of training over which the KL's weight rises to β.


class SpatialVae(CenteredVae):
    """One model for all classes, whose decoder reads the latents with other weights for each.

    A plain convolutional VAE spends most of a short training on position. Here the position is
    measured, and the networks see only the window around it.
    """

    settings = CenteredVae.settings | {
        "beta": Setting(1.0, "The final weight of the KL term.", minimum=0),
    }
    WIDTHS = 0.75, 0.75, 1.0, 2.0

    def __init__(self, spec: Any, *, latent_size: int, width: int, beta: float) -> None:
        super().__init__(spec, latent_size=latent_size, width=width)
        self._classes = spec.classes
        self._beta = beta

    def _logits(self, latents: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        classes = tf.one_hot(labels, self._classes)
        by_class = latents[:, None] * classes[:, :, None]
        flat = tf.reshape(by_class, (-1, self._classes * self.latent_size))
        return self.decoder(tf.concat([flat, classes], axis=1))

    def loss(self, batch: Batch) -> tf.Tensor:
        rate, distortion = map(tf.reduce_mean, self.rate_and_distortion(self._cropped(batch)))
        return distortion + self._beta * tf.minimum(1.0, batch.progress / _BETA_RAMP) * rate
