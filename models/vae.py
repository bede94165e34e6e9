"""The variational autoencoder that the image models share (Kingma and Welling, 2014)."""

import math

import tensorflow as tf
import tensorflow_probability as tfp

from fedgenbench.models.base import Batch, Model

tfd = tfp.distributions


class Vae(Model):
    """A standard normal prior, a diagonal Gaussian posterior and Bernoulli pixels.

    The encoder gives the posterior's means and log-variances, side by side. The decoder gives the
    pixels' logits, and is told the label if there are `classes`.
    """

    def __init__(
        self, encoder: tf.keras.Model, decoder: tf.keras.Model, latent_size: int, classes: int = 0
    ) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder
        self.latent_size, self._classes = latent_size, classes

    def _prior(self) -> tfp.distributions.Normal:
        return tfd.Normal(tf.zeros(self.latent_size), 1.0)

    def _log_prior(self, latents: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self._prior().log_prob(latents), -1)

    def _posterior(self, images: tf.Tensor) -> tfp.distributions.Normal:
        mean, log_variance = tf.split(self.encoder(images), 2, axis=-1)
        return tfd.Normal(mean, tf.exp(0.5 * log_variance))

    def _logits(self, latents: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        if self._classes:
            latents = tf.concat([latents, tf.one_hot(labels, self._classes)], 1)
        return self.decoder(latents)

    def _log_pixels(self, batch: Batch, latents: tf.Tensor) -> tf.Tensor:
        """log p(image | latent), summed over the pixels."""
        logits = self._logits(latents, batch.labels)
        # Twice as fast as TFP's Bernoulli, which took a quarter of a dense VAE's step.
        errors = tf.nn.sigmoid_cross_entropy_with_logits(batch.images, logits)
        return -tf.reduce_sum(errors, axis=[1, 2, 3])

    def rate_and_distortion(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        """Each example's KL from the prior, and its cross-entropy under one drawn latent vector."""
        posterior = self._posterior(batch.images)
        rate = tf.reduce_sum(tfd.kl_divergence(posterior, self._prior()), axis=-1)
        return rate, -self._log_pixels(batch, posterior.sample(seed=batch.seed))

    def loss(self, batch: Batch) -> tf.Tensor:
        return -tf.reduce_mean(self.elbo(batch))

    def elbo(self, batch: Batch) -> tf.Tensor:
        rate, distortion = self.rate_and_distortion(batch)
        return -rate - distortion

    def log_likelihood(self, batch: Batch, draws: int) -> tf.Tensor:
        """The importance-weighted bound of Burda et al. (2016), which tightens with `draws`."""
        posterior = self._posterior(batch.images)
        latents = posterior.sample(draws, seed=batch.seed)
        log_posterior = tf.reduce_sum(posterior.log_prob(latents), -1)
        log_ratio = self._log_prior(latents, batch.labels) - log_posterior
        log_pixels = tf.stack([self._log_pixels(batch, draw) for draw in latents])
        return tf.reduce_logsumexp(log_pixels + log_ratio, axis=0) - math.log(draws)

    def encode(self, batch: Batch) -> tf.Tensor:
        return self._posterior(batch.images).loc

    def decode(self, latents: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(self._logits(latents, labels))

    def sample(self, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self.decode(self._prior().sample(len(labels), seed=seed), labels)
