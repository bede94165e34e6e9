"""A conditional GAN on patches."""

import math
from typing import Any

import tensorflow as tf

from fedgenbench.models import gan_networks, patches
from fedgenbench.models.base import Batch, Model
from fedgenbench.models.setting import Setting

layers = tf.keras.layers

_OVERSHOOT = 0.1  # A plain sigmoid never reaches black, and the critic would notice.


class PatchGan(Model):
    """The non-saturating loss, with a penalty on the critic's slope at real images.

    The penalty is R1 (Mescheder et al., 2018). The critic's verdict is a shared one plus one for
    the label (Miyato and Koyama, 2018). The generator also pays for the differences between
    neighbouring pixels, since a short training leaves it a grain that the critic overlooks.
    """

    settings = patches.NETWORK | {
        "latent_size": Setting(32, "The length of the noise.", minimum=1),
        "gamma": Setting(0.3, "The weight of the penalty on the critic's slope.", minimum=0),
        "detail": Setting(
            16, "Channels at twice the patches' resolution; 0 for none.", minimum=0, smoke=2
        ),
        "smoothness": Setting(0.3, "The weight of the samples' total variation.", minimum=0),
    }

    def __init__(
        self,
        spec: Any,
        *,
        latent_size: int,
        width: int,
        hidden_size: int,
        gamma: float,
        detail: int,
        smoothness: float,
    ) -> None:
        super().__init__()
        self._classes, self._latent_size, self._gamma = spec.classes, latent_size, gamma
        # The critic's slope has one length at any size, so on large images a pixel has less of it.
        self._smoothness = smoothness / math.sqrt(math.prod(spec.shape))
        sizes = spec.shape, width, hidden_size
        self.generator = (
            gan_networks.generator(*sizes, detail) if detail else patches.decoder(*sizes)
        )
        self.critic = gan_networks.critic(*sizes, detail) if detail else patches.encoder(*sizes)
        self.critic.add(layers.Dense(hidden_size // 2, "leaky_relu"))
        self.critic.add(layers.Dense(1 + spec.classes))

    def variable_groups(self) -> dict[str, list[tf.Variable]]:
        return {
            "critic": self.critic.trainable_variables,
            "generator": self.generator.trainable_variables,
        }

    def _unclipped(self, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        noise = tf.random.stateless_normal((tf.shape(labels)[0], self._latent_size), seed)
        logits = self.generator(tf.concat([noise, 3 * tf.one_hot(labels, self._classes)], 1))
        return (1 + 2 * _OVERSHOOT) * tf.sigmoid(logits) - _OVERSHOOT

    def _verdict(self, images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        verdicts = self.critic(images)
        return verdicts[:, 0] + tf.gather(verdicts, 1 + labels, batch_dims=1)

    def loss(self, batch: Batch) -> dict[str, tf.Tensor]:
        made = self._unclipped(batch.labels, batch.seed)
        made += tf.stop_gradient(tf.clip_by_value(made, 0, 1) - made)  # Clipped pixels learn on.
        fake = self._verdict(made, batch.labels)
        with tf.GradientTape() as tape:
            tape.watch(batch.images)
            real = self._verdict(batch.images, batch.labels)
        slope = tf.reduce_sum(tf.square(tape.gradient(real, batch.images)), [1, 2, 3])
        critic = tf.nn.softplus(fake) + tf.nn.softplus(-real) + self._gamma / 2 * slope
        generator = tf.nn.softplus(-fake) + self._smoothness * tf.image.total_variation(made)
        return {"critic": tf.reduce_mean(critic), "generator": tf.reduce_mean(generator)}

    def sample(self, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(self._unclipped(labels, seed), 0, 1)
