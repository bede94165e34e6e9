"""A plain dense autoencoder."""

import math
from typing import Any

import tensorflow as tf

from fedgenbench.models.base import Batch, Model
from fedgenbench.models.setting import Setting

layers = tf.keras.layers


class Autoencoder(Model):
    """Pixels → hidden → latent → hidden → pixels, trained on per-pixel binary cross-entropy.

    Nothing ties its latents to a prior, so it generates only through a density fitted to them.
    """

    settings = {
        "hidden_size": Setting(392, "Units in each hidden layer.", minimum=1),
        "code_size": Setting(196, "The length of a code.", minimum=1),
    }

    def __init__(self, spec: Any, *, hidden_size: int, code_size: int) -> None:
        super().__init__()
        encoder = [layers.Dense(hidden_size, "relu"), layers.Dense(code_size, "relu")]
        decoder = [layers.Dense(hidden_size, "relu"), layers.Dense(math.prod(spec.shape))]
        self.encoder = tf.keras.Sequential([layers.Flatten(), *encoder])
        self.decoder = tf.keras.Sequential([*decoder, layers.Reshape(spec.shape)])

    def loss(self, batch: Batch) -> tf.Tensor:
        logits = self.decoder(self.encoder(batch.images))
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(batch.images, logits))

    def encode(self, batch: Batch) -> tf.Tensor:
        return self.encoder(batch.images)

    def decode(self, latents: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        # Real latents come out of a ReLU, but draws from a fitted Gaussian can be negative.
        return tf.sigmoid(self.decoder(tf.nn.relu(latents)))
