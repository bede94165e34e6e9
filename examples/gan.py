"""Two players, each with its own loss, Adam state and learning rate.

fedgenbench run --benchmark=custom_images --generator=examples/gan.py:Gan
"""

import math

import tensorflow as tf

import fedgenbench as fgb

layers = tf.keras.layers


class Gan(fgb.Model):
    """A conditional GAN, with batch normalisation in its generator."""

    settings = {"width": fgb.Setting(128, "Hidden units.", minimum=1)}
    defaults = {"training.learning_rate": 1e-3, "training.beta1": 0.5}
    group_rates = {"critic": 2.0}

    def __init__(self, spec: fgb.DataSpec, width: int) -> None:
        super().__init__()
        self.spec = spec
        hidden = [layers.Dense(width), layers.BatchNormalization(momentum=0.9), layers.ReLU()]
        pixels = [layers.Dense(math.prod(spec.shape), "sigmoid"), layers.Reshape(spec.shape)]
        self.generator = tf.keras.Sequential([layers.Dense(width, "relu"), *hidden, *pixels])
        verdicts = [layers.Dense(width, "leaky_relu"), layers.Dense(spec.classes)]
        self.critic = tf.keras.Sequential([layers.Flatten(), *verdicts])

    def variable_groups(self) -> dict[str, list[tf.Variable]]:
        players = {"generator": self.generator, "critic": self.critic}
        return {name: player.trainable_variables for name, player in players.items()}

    def sample(self, labels: tf.Tensor, seed: tf.Tensor, training: bool = False) -> tf.Tensor:
        noise = tf.random.stateless_normal((tf.shape(labels)[0], 16), seed)
        inputs = tf.concat([noise, 3 * tf.one_hot(labels, self.spec.classes)], 1)
        return self.generator(inputs, training=training)

    def loss(self, batch: fgb.Batch) -> dict[str, tf.Tensor]:
        seeds = tf.random.split(batch.seed, 3)

        def judged(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            """Noise keeps the critic from winning on sharp pixels alone."""
            blurred = images + tf.random.stateless_normal(tf.shape(images), seed, stddev=0.2)
            return tf.gather(self.critic(blurred), batch.labels, batch_dims=1)

        real = judged(batch.images, seeds[0])
        fake = judged(self.sample(batch.labels, seeds[1], training=True), seeds[2])
        return {
            "generator": tf.reduce_mean(tf.nn.softplus(-fake)),
            "critic": tf.reduce_mean(tf.nn.softplus(fake) + tf.nn.softplus(-real)),
        }
