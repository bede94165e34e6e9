"""A model of a table, without privacy or with it.

fedgenbench run --benchmark=flaim --generator=examples/tvae.py:Tvae
fedgenbench run --benchmark=flaim --generator=examples/tvae.py:Tvae --set private=true
"""

import math

import tensorflow as tf

import fedgenbench as fgb

layers = tf.keras.layers


class Tvae(fgb.Model):
    """A VAE of one-hot rows, after Xu et al. (2019)."""

    settings = {
        "width": fgb.Setting(64, "Hidden units.", minimum=1),
        "latent_size": fgb.Setting(8, "The length of a code.", minimum=1),
    }
    defaults = {"training.learning_rate": 0.01}

    def __init__(self, spec: fgb.TableSpec, width: int, latent_size: int) -> None:
        super().__init__()
        self.sizes, self.latent_size = list(spec.sizes), latent_size
        self.encoder = tf.keras.Sequential(
            [layers.Dense(width, "relu"), layers.Dense(2 * latent_size)]
        )
        self.decoder = tf.keras.Sequential(
            [layers.Dense(width, "relu"), layers.Dense(sum(self.sizes))]
        )

    def columns(self, latents: tf.Tensor) -> list[tf.Tensor]:
        """Each column's log-probabilities."""
        return [tf.nn.log_softmax(part) for part in tf.split(self.decoder(latents), self.sizes, 1)]

    def elbo(self, batch: fgb.TableBatch) -> tf.Tensor:
        """log p(row, code) − log q(code | row), for one drawn code."""
        cells = tf.concat([tf.one_hot(batch.rows[:, i], n) for i, n in enumerate(self.sizes)], 1)
        mean, log_scale = tf.split(self.encoder(cells), 2, axis=1)
        noise = tf.random.stateless_normal(tf.shape(mean), batch.seed)
        latents = mean + tf.exp(log_scale) * noise
        rate = tf.reduce_sum((latents**2 - noise**2) / 2 - log_scale, 1)
        return tf.reduce_sum(cells * tf.concat(self.columns(latents), 1), 1) - rate

    def loss(self, batch: fgb.TableBatch) -> tf.Tensor:
        return -tf.reduce_mean(self.elbo(batch))

    def log_likelihood(self, batch: fgb.TableBatch, draws: int) -> tf.Tensor:
        seeds = tf.random.split(batch.seed, draws)
        bounds = [self.elbo(batch._replace(seed=seed)) for seed in seeds]
        return tf.reduce_logsumexp(bounds, 0) - math.log(draws)

    def sample_rows(self, count: int, seed: tf.Tensor) -> tf.Tensor:
        first, *seeds = tf.random.split(seed, 1 + len(self.sizes))
        columns = self.columns(tf.random.stateless_normal((count, self.latent_size), first))
        pairs = zip(columns, seeds, strict=True)
        return tf.concat([tf.random.stateless_categorical(c, 1, s) for c, s in pairs], 1)
