"""A diffusion model in which a U-Net corrects the exact denoiser of a Gaussian mixture."""

from typing import Any

import tensorflow as tf

from fedgenbench.models.diffusion import Diffusion
from fedgenbench.models.mixture_denoiser import MixtureDenoiser
from fedgenbench.models.setting import Setting


class CorrectedMixture(Diffusion):
    """Its prior is a `mixture`, which the strategy fits. That alone serves under strong noise."""

    settings = Diffusion.settings | {
        "code_size": Setting(128, "Principal axes.", minimum=1, maximum=4096, smoke=16),
        "components": Setting(80, "Of all classes together; fewer on small data.", minimum=1),
    }

    _log_sigma = -1.2, 1.2
    _first_sigma = 5.0
    _error = 0.3

    def __init__(self, spec: Any, *, code_size: int, components: int, **network: Any) -> None:
        super().__init__(spec, **network)
        self.code_size, self.components = code_size, components
        room = components + spec.classes  # Rounding can give each class one more than its share.
        self.mixture = MixtureDenoiser(spec.shape, spec.classes, room, code_size)

    def _prior_noise(self, noisy: tf.Tensor, sigma: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return self.mixture.noise(noisy, sigma, labels)

    def _prior_draw(self, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self.mixture.draw(labels, seed)
