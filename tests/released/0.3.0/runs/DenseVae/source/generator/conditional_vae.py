"""A loss and a sampler, with all the optional methods.

fedgenbench run --benchmark=custom_images --generator=examples/conditional_vae.py:DenseVae
"""

import math

import tensorflow as tf

import fedgenbench as fgb

layers = tf.keras.layers


class DenseVae(fgb.Model):
    """A dense VAE whose decoder is told the label."""

    settings = {"latent_size": fgb.Setting(16, "The length of a code.", minimum=1)}
    defaults = {"training.learning_rate": 2e-3}

    def __init__(self, spec: fgb.DataSpec, latent_size: int) -> None:
        super().__init__()
        self.spec, self.latent_size = spec, latent_size
        self.encoder = tf.keras.Sequential(
            [layers.Flatten(), layers.Dense(128, "relu"), layers.Dense(2 * latent_size)]
        )
        pixels = [layers.Dense(math.prod(spec.shape)), layers.Reshape(spec.shape)]
        self.decoder = tf.keras.Sequential([layers.Dense(128, "relu"), *pixels])

    def logits(self, codes: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return self.decoder(tf.concat([codes, tf.one_hot(labels, self.spec.classes)], 1))

    def elbo(self, batch: fgb.Batch) -> tf.Tensor:
        """log p(image, code) − log q(code | image), for one drawn code."""
        mean, log_scale = tf.split(self.encoder(batch.images), 2, axis=1)
        noise = tf.random.stateless_normal(tf.shape(mean), batch.seed)
        codes = mean + tf.exp(log_scale) * noise
        logits = self.logits(codes, batch.labels)
        costs = tf.nn.sigmoid_cross_entropy_with_logits(batch.images, logits)
        rate = tf.reduce_sum((codes**2 - noise**2) / 2 - log_scale, 1)
        return -tf.reduce_sum(costs, [1, 2, 3]) - rate

    def loss(self, batch: fgb.Batch) -> tf.Tensor:
        return -tf.reduce_mean(self.elbo(batch))

    def log_likelihood(self, batch: fgb.Batch, draws: int) -> tf.Tensor:
        seeds = tf.random.split(batch.seed, draws)
        bounds = [self.elbo(batch._replace(seed=seed)) for seed in seeds]
        return tf.reduce_logsumexp(bounds, 0) - math.log(draws)

    def encode(self, batch: fgb.Batch) -> tf.Tensor:
        return self.encoder(batch.images)[:, : self.latent_size]

    def decode(self, codes: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(self.logits(codes, labels))

    def sample(self, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        codes = tf.random.stateless_normal((len(labels), self.latent_size), seed)
        return self.decode(codes, labels)
