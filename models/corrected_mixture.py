"""A diffusion model in which a U-Net corrects the exact denoiser of a Gaussian mixture."""

import itertools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from fedgenbench.models import saturation
from fedgenbench.models.base import Batch, Model
from fedgenbench.models.layers import fold, unfold
from fedgenbench.models.mixture_denoiser import MixtureDenoiser
from fedgenbench.models.setting import Setting
from fedgenbench.models.unet import UNet

_MOST_PATCHES = 16  # Along a side.
_PITCHES = np.array([0.25, 0.5, 1, 2], np.float32)  # Of the waves that tell log σ.
_LOG_SIGMA = -1.2, 1.2  # Its mean and deviation in training.
_SIGMAS = 5.0, 0.03  # The sampler's first and last.
_RHO = 7  # The greater, the more of its steps are at low noise.
_ERROR = 0.3  # About that of the mixture's estimate of a pixel, under strong noise.


class CorrectedMixture(Model):
    """Learns to recover an image from image + σ · noise (Karras et al., 2022).

    The U-Net sees the mixture's estimates of the image and of the noise, in patches. It returns a
    correction, and a gate for that noise, which so need not pass through its narrow layers. The
    strategy fits the `mixture`.
    """

    settings = {
        "code_size": Setting(128, "Principal axes.", minimum=1, maximum=4096, smoke=16),
        "components": Setting(80, "Of all classes together; fewer on small data.", minimum=1),
        "margin": saturation.MARGIN,
        "width": Setting(
            40, "Channels at the U-Net's finer resolution.", minimum=1, maximum=512, smoke=8
        ),
        "steps": Setting(16, "Steps from noise to a sample.", minimum=1, maximum=100_000, smoke=2),
        "guidance": Setting(1.25, "Multiplies the U-Net's correction in sampling.", minimum=0),
    }

    def __init__(
        self,
        spec: Any,
        *,
        code_size: int,
        components: int,
        margin: float,
        width: int,
        steps: int,
        guidance: float,
    ) -> None:
        super().__init__()
        self.code_size, self.components, self.margin = code_size, components, margin
        self._classes, self._steps, self._guidance = spec.classes, steps, guidance
        self._side = math.ceil(max(spec.shape[:2]) / _MOST_PATCHES)
        room = components + spec.classes  # Rounding can give each class one more than its share.
        self.mixture = MixtureDenoiser(spec.shape, spec.classes, room, code_size)
        self.condition = tf.keras.layers.Dense(32, "swish")
        self.network = UNet(width, width + 8, 2 * self._side**2 * spec.shape[2])

    def _estimate(
        self, noisy: tf.Tensor, sigma: tf.Tensor, labels: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The mixture's estimate of the image, and its correction in units of `_scale`."""
        noise = self.mixture.noise(noisy, sigma, labels)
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
        logs = tf.random.stateless_normal((shape[0], 1, 1, 1), sigma_seed, *_LOG_SIGMA)
        sigma = tf.exp(logs)
        noisy = clean + sigma * tf.random.stateless_normal(shape, noise_seed)
        rough, correction = self._estimate(noisy, sigma, batch.labels)
        return tf.reduce_mean(tf.square(correction - (clean - rough) / _scale(sigma)))

    def _denoised(self, noisy: tf.Tensor, sigma: float, labels: tf.Tensor) -> tf.Tensor:
        sigmas = tf.fill((len(labels), 1, 1, 1), np.float32(sigma))
        rough, correction = self._estimate(noisy, sigmas, labels)
        return rough + self._guidance * _scale(sigmas) * correction

    def sample(self, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """By stochastic DPM-Solver++(2M) (Lu et al., 2022), from a noisy draw of the mixture."""
        first, last = np.power(_SIGMAS, 1 / _RHO)
        sigmas = (np.linspace(first, last, self._steps) ** _RHO).tolist()
        seeds = iter(tf.unstack(tf.random.split(seed, self._steps + 1)))
        point = self.mixture.draw(labels, next(seeds))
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


def _scale(sigma: tf.Tensor) -> tf.Tensor:
    """About the size of the correction that the mixture's estimate needs."""
    return _ERROR * sigma * tf.math.rsqrt(sigma**2 + _ERROR**2)
