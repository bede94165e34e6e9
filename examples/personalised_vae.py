"""A layer that stays on its client (FedPer), and a loss whose terms are logged.

fedgenbench run --benchmark=custom_images --generator=examples/personalised_vae.py:PersonalisedVae
"""

import math

import tensorflow as tf

import fedgenbench as fgb

layers = tf.keras.layers


class PersonalisedVae(fgb.Model):
    """A VAE whose last layer belongs to each client."""

    settings = {"beta": fgb.Setting(0.2, "The weight of the KL term.", minimum=0)}

    def __init__(self, spec: fgb.DataSpec, beta: float) -> None:
        super().__init__()
        self.spec, self.beta = spec, beta
        self.encoder = tf.keras.Sequential(
            [layers.Flatten(), layers.Dense(128, "relu"), layers.Dense(16)]
        )
        self.body, self.head = layers.Dense(128, "relu"), layers.Dense(math.prod(spec.shape))

    def local_variables(self) -> list[tf.Variable]:
        return self.head.variables

    def logits(self, latents: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        hidden = self.body(tf.concat([latents, tf.one_hot(labels, self.spec.classes)], 1))
        return tf.reshape(self.head(hidden), (-1, *self.spec.shape))

    def loss(self, batch: fgb.Batch) -> dict[str, tf.Tensor]:
        mean, log_scale = tf.split(self.encoder(batch.images), 2, axis=1)
        latents = mean + tf.exp(log_scale) * tf.random.stateless_normal(tf.shape(mean), batch.seed)
        logits = self.logits(latents, batch.labels)
        costs = tf.nn.sigmoid_cross_entropy_with_logits(batch.images, logits)
        distortion = tf.reduce_mean(tf.reduce_sum(costs, [1, 2, 3]))
        kl = tf.reduce_mean(tf.reduce_sum((mean**2 + tf.exp(2 * log_scale) - 1) / 2 - log_scale, 1))
        return {"loss": distortion + self.beta * kl, "distortion": distortion, "kl": kl}

    def sample(self, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(self.logits(tf.random.stateless_normal((len(labels), 8), seed), labels))
