"""The convolutional β-VAE of Higgins et al. (2017) and Burgess et al. (2018)."""

from typing import Any

import tensorflow as tf

from fedgenbench.models.base import Batch
from fedgenbench.models.layers import UnfoldedConv2DTranspose
from fedgenbench.models.setting import Setting
from fedgenbench.models.vae import Vae

layers = tf.keras.layers


class BetaVae(Vae):
    """Four strided convolutions and three dense layers each way, for 64×64 images.

    With R the batch's mean cross-entropy and K its mean KL, the `beta` objective is R + β·K and
    the `capacity` objective is R + γ·|K − C|, where C climbs from 0 to `capacity` over the first
    `capacity_ramp` of training.
    """

    settings = {
        "latent_size": Setting(10, "The length of a code.", minimum=1),
        "objective": Setting("capacity", "R + γ|K − C|, or R + βK.", choices=("capacity", "beta")),
        "beta": Setting(4.0, "β; only the beta objective uses it.", minimum=0),
        "gamma": Setting(100.0, "γ of the capacity objective.", minimum=0),
        "capacity": Setting(20.0, "The final C, in nats.", minimum=0),
        "capacity_ramp": Setting(
            1 / 15, "The share of training in which C climbs.", above=0, maximum=1
        ),
        "output_bias": Setting(-3.0, "The first bias of the pixels' logits."),
    }

    def __init__(
        self,
        spec: Any,
        *,
        latent_size: int,
        objective: str,
        beta: float,
        gamma: float,
        capacity: float,
        capacity_ramp: float,
        output_bias: float,
    ) -> None:
        strided = {"kernel_size": 4, "strides": 2, "padding": "same"}
        hidden = {"activation": "relu", "kernel_initializer": "he_normal"}
        encoder = [
            *(layers.Conv2D(32, **strided, **hidden) for _ in range(4)),
            layers.Flatten(),
            layers.Dense(256, **hidden),
            layers.Dense(256, **hidden),
            layers.Dense(2 * latent_size, kernel_initializer="he_normal"),
        ]
        decoder = [
            *(layers.Dense(width, **hidden) for width in (256, 256, 512)),
            layers.Reshape((4, 4, 32)),
            *(layers.Conv2DTranspose(32, **strided, activation="relu") for _ in range(3)),
            UnfoldedConv2DTranspose(
                spec.shape[-1], **strided, bias_initializer=tf.constant_initializer(output_bias)
            ),
        ]
        super().__init__(tf.keras.Sequential(encoder), tf.keras.Sequential(decoder), latent_size)
        self._objective = objective
        self._beta = beta
        self._gamma = gamma
        self._capacity = capacity
        self._capacity_ramp = capacity_ramp

    def loss(self, batch: Batch) -> tf.Tensor:
        rate, distortion = map(tf.reduce_mean, self.rate_and_distortion(batch))
        if self._objective == "beta":
            return distortion + self._beta * rate
        target = self._capacity * tf.minimum(1.0, batch.progress / self._capacity_ramp)
        return distortion + self._gamma * tf.abs(rate - target)
