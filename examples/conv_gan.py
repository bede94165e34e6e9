"""Dropout, batch normalisation, and two steps of the critic for each of the generator.

fedgenbench run --benchmark=custom_images --generator=examples/conv_gan.py:ConvGan
"""

import math

import tensorflow as tf

import fedgenbench as fgb

layers = tf.keras.layers


class ConvGan(fgb.Model):
    """A conditional convolutional GAN."""

    settings = {"width": fgb.Setting(16, "Channels of the outermost layers.", minimum=1)}
    defaults = {
        "training.learning_rate": 2e-3,
        "training.beta1": 0.5,
        "training.ema_decay": 0.7,
    }
    group_every = {"generator": 2}

    def __init__(self, spec: fgb.DataSpec, width: int) -> None:
        super().__init__()
        self.spec = spec
        rows, columns = (math.ceil(side / 4) for side in spec.shape[:2])
        self.generator = tf.keras.Sequential(
            [
                layers.Dense(rows * columns * 2 * width),
                layers.Reshape((rows, columns, 2 * width)),
                layers.BatchNormalization(momentum=0.9),
                layers.ReLU(),
                layers.Conv2DTranspose(width, 4, 2, "same", activation="relu"),
                layers.Conv2DTranspose(spec.shape[2], 4, 2, "same", activation="sigmoid"),
                layers.CenterCrop(*spec.shape[:2]),
            ]
        )
        self.critic = tf.keras.Sequential(
            [
                layers.GaussianNoise(0.1),
                layers.Conv2D(width, 3, 2, "same", activation="leaky_relu"),
                layers.Dropout(0.2),
                layers.Conv2D(2 * width, 3, 2, "same", activation="leaky_relu"),
                layers.Dropout(0.2),
                layers.Flatten(),
                layers.Dense(spec.classes),  # A verdict for each class.
            ]
        )

    def variable_groups(self) -> dict[str, list[tf.Variable]]:
        return {
            "critic": self.critic.trainable_variables,
            "generator": self.generator.trainable_variables,
        }

    def sample(self, labels: tf.Tensor, seed: tf.Tensor, training: bool = False) -> tf.Tensor:
        noise = tf.random.stateless_normal((tf.shape(labels)[0], 16), seed)
        inputs = tf.concat([noise, 3 * tf.one_hot(labels, self.spec.classes)], 1)
        return self.generator(inputs, training=training)

    def judge(self, images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.critic(images, training=True), labels, batch_dims=1)

    def loss(self, batch: fgb.Batch) -> dict[str, tf.Tensor]:
        one, other = (
            self.sample(batch.labels, seed, True)
            for seed in tf.unstack(tf.random.split(batch.seed))
        )
        real, fake = self.judge(batch.images, batch.labels), self.judge(one, batch.labels)
        # Without a reward for variety, the generator draws one image for each label.
        variety = tf.reduce_mean(tf.minimum(tf.reduce_mean(tf.abs(one - other), [1, 2, 3]), 0.12))
        return {
            "critic": tf.reduce_mean(tf.nn.softplus(fake) + tf.nn.softplus(-real)),
            "generator": tf.reduce_mean(tf.nn.softplus(-fake)) - 5 * variety,
            "variety": variety,
        }
