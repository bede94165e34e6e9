"""A conditional VAE on patches, with a learnt prior for each class."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from fedgenbench.models import patches
from fedgenbench.models.base import Batch
from fedgenbench.models.setting import Setting
from fedgenbench.models.vae import Vae

tfd = tfp.distributions

_REFERENCE_ERROR = 0.02  # The mean squared error at which β has its face value.
_LEAST_ERROR = 1e-3


def _normal(means: tf.Tensor, log_scales: tf.Tensor) -> tfp.distributions.Normal:
    """Bounded, since privacy noise on the weights would otherwise make the scales overflow."""
    return tfd.Normal(means, tf.exp(tf.clip_by_value(log_scales, -7, 5)))


class PatchVae(Vae):
    """Each class's prior is an even mixture of Gaussians (Dilokthanakul et al., 2016).

    So a sample has its label even where the codes give the class away, as they do when each client
    holds few classes. The weight of the KL term shrinks with the error of the reconstructions, as
    in the σ-VAE (Rybkin et al., 2021), so that one `beta` suits images of any contrast.
    """

    settings = patches.NETWORK | {
        "latent_size": Setting(16, "The length of a code.", minimum=1),
        "components": Setting(10, "Of each class's prior.", minimum=1),
        "beta": Setting(0.3, "The weight of the KL term.", minimum=0),
    }

    def __init__(
        self,
        spec: Any,
        *,
        latent_size: int,
        width: int,
        hidden_size: int,
        components: int,
        beta: float,
    ) -> None:
        encoder = patches.encoder(spec.shape, width, hidden_size)
        encoder.add(tf.keras.layers.Dense(2 * latent_size))
        decoder = patches.decoder(spec.shape, width, hidden_size)
        super().__init__(encoder, decoder, latent_size, spec.classes)
        self._components, self._beta = components, beta
        shape = spec.classes, components, latent_size
        self.means = tf.Variable(tf.random.normal(shape, stddev=0.05))
        self.log_scales = tf.Variable(tf.zeros(shape))

    def _parts(self, labels: tf.Tensor) -> tfp.distributions.Normal:
        """The factor lets the prior move as fast as the codes, under the same learning rate."""
        means, log_scales = (10 * tf.gather(v, labels) for v in (self.means, self.log_scales))
        return _normal(means, log_scales)

    def _posterior(self, images: tf.Tensor) -> tfp.distributions.Normal:
        means, log_variances = tf.split(self.encoder(images), 2, axis=-1)
        return _normal(means, log_variances / 2)

    def _log_prior(self, latents: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        each = tf.reduce_sum(self._parts(labels).log_prob(latents[..., None, :]), -1)
        return tf.reduce_logsumexp(each, -1) - math.log(self._components)

    def _terms(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Each example's rate and distortion under one drawn code, and the mean squared error."""
        posterior = self._posterior(batch.images)
        latents = posterior.sample(seed=batch.seed)
        rate = -tf.reduce_sum(posterior.entropy(), -1) - self._log_prior(latents, batch.labels)
        logits = self._logits(latents, batch.labels)
        costs = tf.nn.softplus(logits) - batch.images * logits
        error = tf.reduce_mean(tf.square(tf.sigmoid(logits) - batch.images))
        return rate, tf.reduce_sum(costs, [1, 2, 3]), error

    def rate_and_distortion(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        return self._terms(batch)[:2]

    def loss(self, batch: Batch) -> tf.Tensor:
        rate, distortion, error = self._terms(batch)
        relative = tf.clip_by_value(error, _LEAST_ERROR, _REFERENCE_ERROR) / _REFERENCE_ERROR
        return tf.reduce_mean(distortion + self._beta * tf.stop_gradient(relative) * rate)

    def sample(self, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        part_seed, code_seed = tfp.random.split_seed(seed)
        part = tf.random.stateless_uniform([len(labels)], part_seed, 0, self._components, tf.int32)
        latents = tf.gather(self._parts(labels).sample(seed=code_seed), part, batch_dims=1)
        return self.decode(latents, labels)


class PatchVaeWithLocalEncoder(PatchVae):
    """Its encoder never leaves the client, since sampling does not need it."""

    def local_variables(self) -> Sequence[tf.Variable]:
        return self.encoder.variables
