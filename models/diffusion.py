"""A class-conditional diffusion model on a convolutional U-Net."""

import itertools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from fedgenbench.models import saturation
from fedgenbench.models.base import Batch, Model
from fedgenbench.models.layers import fold, unfold
from fedgenbench.models.setting import Setting
from fedgenbench.models.unet import UNet

_MOST_PATCHES = 16  # Along a side.
_PITCHES = np.array([0.25, 0.5, 1, 2], np.float32)  # Of the waves that tell log σ.
_LAST_SIGMA = 0.015
_RHO = 7  # The greater, the more of the sampler's steps are at low noise.


def noise_levels(first: float, last: float, steps: int) -> np.ndarray:
    """The σ of each of a sampler's steps."""
    start, end = np.power([first, last], 1 / _RHO)
    return np.linspace(start, end, steps) ** _RHO


class Diffusion(Model):
    """Learns to recover an image from image + σ · noise (Karras et al., 2022).

    The U-Net corrects the best estimate under a simple prior, here that of independent pixels. It
    sees that estimate and the noise that it implies, in patches. It returns a correction, and a
    gate for that noise, which so need not pass through its narrow layers.
    """

    settings = {
        "margin": saturation.MARGIN,
        "width": Setting(
            40, "Channels at the U-Net's finer resolution.", minimum=1, maximum=512, smoke=8
        ),
        "steps": Setting(18, "Steps from noise to a sample.", minimum=1, maximum=100_000, smoke=2),
        "guidance": Setting(1.04, "Multiplies the U-Net's correction in sampling.", minimum=0),
    }

    _log_sigma = -0.6, 1.4  # Its mean and deviation in training.
    _first_sigma = 30.0  # The sampler's.
    _error = 0.6  # About that of the prior's estimate of a pixel, under strong noise.

    def __init__(
        self, spec: Any, *, margin: float, width: int, steps: int, guidance: float
    ) -> None:
        super().__init__()
        self.margin, self._steps, self._guidance = margin, steps, guidance
        self._shape, self._classes = spec.shape, spec.classes
        self._side = math.ceil(max(spec.shape[:2]) / _MOST_PATCHES)
        self.condition = tf.keras.layers.Dense(32, "swish")
        self.network = UNet(width, width + 8, 2 * self._side**2 * spec.shape[2])

    def _prior_noise(self, noisy: tf.Tensor, sigma: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """The noise that the prior expects in `noisy`."""
        return noisy * sigma / (sigma**2 + self._error**2)

    def _prior_draw(self, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self._error * tf.random.stateless_normal((len(labels), *self._shape), seed)

    def _scale(self, sigma: tf.Tensor) -> tf.Tensor:
        """About the size of the correction that the prior's estimate needs."""
        return self._error * sigma * tf.math.rsqrt(sigma**2 + self._error**2)

    def _estimate(
        self, noisy: tf.Tensor, sigma: tf.Tensor, labels: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The prior's estimate of the image, and its correction in units of `_scale`."""
        noise = self._prior_noise(noisy, sigma, labels)
        rough = noisy - sigma * noise
        waves = tf.math.log(sigma[:, 0, 0]) * _PITCHES
        told = tf.concat([tf.sin(waves), tf.cos(waves), 3 * tf.one_hot(labels, self._classes)], 1)
        patches = [fold(images, self._side) for images in (rough, noise)]
        shift, gate = tf.split(self.network(tf.concat(patches, -1), self.condition(told)), 2, -1)
        return rough, unfold(shift + gate * patches[1], self._side, noisy.shape[1:3])

    def loss(self, batch: Batch) -> tf.Tensor:
        sigma_seed, noise_seed = tf.unstack(tf.random.split(batch.seed))
        clean = 2 * saturation.widened(batch.images, self.margin) - 1
        shape = tf.shape(clean)
        logs = tf.random.stateless_normal((shape[0], 1, 1, 1), sigma_seed, *self._log_sigma)
        sigma = tf.exp(logs)
        noisy = clean + sigma * tf.random.stateless_normal(shape, noise_seed)
        rough, correction = self._estimate(noisy, sigma, batch.labels)
        return tf.reduce_mean(tf.square(correction - (clean - rough) / self._scale(sigma)))

    def _denoised(self, noisy: tf.Tensor, sigma: float, labels: tf.Tensor) -> tf.Tensor:
        sigmas = tf.fill((len(labels), 1, 1, 1), np.float32(sigma))
        rough, correction = self._estimate(noisy, sigmas, labels)
        return rough + self._guidance * self._scale(sigmas) * correction

    def sample(self, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """By stochastic DPM-Solver++(2M) (Lu et al., 2022), from a noisy draw of the prior."""
        sigmas = noise_levels(self._first_sigma, _LAST_SIGMA, self._steps).tolist()
        seeds = iter(tf.unstack(tf.random.split(seed, self._steps + 1)))
        point = self._prior_draw(labels, next(seeds))
        point += sigmas[0] * tf.random.stateless_normal(point.shape, next(seeds))
        image, slope = self._denoised(point, sigmas[0], labels), 0.0
        for now, then in itertools.pairwise(sigmas):
            length, kept = math.log(now / then), (then / now) ** 2
            point = kept * point + (1 - kept) * (image + length / 2 * slope)
            fresh = tf.random.stateless_normal(point.shape, next(seeds))
            point += then * math.sqrt(1 - kept) * fresh
            earlier, image = image, self._denoised(point, then, labels)
            slope = (image - earlier) / length
        return tf.clip_by_value((image + 1) / 2, 0, 1)
