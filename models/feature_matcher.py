"""A generator that matches each class's mean of random Fourier features (Harder et al., 2021)."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from fedgenbench.models import patches
from fedgenbench.models.base import Batch, Model
from fedgenbench.models.setting import Setting

_LONGEST_SIDE = 32


class FeatureMatcher(Model):
    """Its loss is the squared distance from `target`, and reads only a batch's labels.

    Larger images are compared and drawn at no more than 32 pixels a side, and then enlarged.
    """

    settings = patches.NETWORK | {
        "latent_size": Setting(16, "The length of the noise.", minimum=1),
        "random_features": Setting(
            4000, "Sines and cosines.", minimum=2, maximum=50_000, smoke=100
        ),
        "bandwidth": Setting(0.05, "Their kernel's variance, for each value of an image.", above=0),
    }

    def __init__(
        self,
        spec: Any,
        *,
        latent_size: int,
        width: int,
        hidden_size: int,
        random_features: int,
        bandwidth: float,
    ) -> None:
        super().__init__()
        self._classes, self._latent_size, self._sides = spec.classes, latent_size, spec.shape[:2]
        self._stride = math.ceil(max(self._sides) / _LONGEST_SIDE)
        small = *(math.ceil(side / self._stride) for side in self._sides), spec.shape[2]
        values = math.prod(small)
        waves = np.random.RandomState(0).standard_normal((values, random_features // 2))
        self._waves = (waves / math.sqrt(bandwidth * values)).astype(np.float32)
        self.generator = patches.decoder(small, width, hidden_size)
        self.target = tf.Variable(tf.zeros((spec.classes, 2 * waves.shape[1])), trainable=False)

    def features_of(self, images: np.ndarray) -> np.ndarray:
        """Each has length 1."""
        return self._features(tf.nn.avg_pool2d(images, self._stride, self._stride, "SAME")).numpy()

    def _features(self, small: tf.Tensor) -> tf.Tensor:
        angles = tf.reshape(small, [-1, len(self._waves)]) @ self._waves
        return tf.concat([tf.cos(angles), tf.sin(angles)], 1) / math.sqrt(self._waves.shape[1])

    def _small(self, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        noise = tf.random.stateless_normal((tf.shape(labels)[0], self._latent_size), seed)
        inputs = tf.concat([noise, 3 * tf.one_hot(labels, self._classes)], 1)
        return tf.sigmoid(self.generator(inputs))

    def loss(self, batch: Batch) -> tf.Tensor:
        """It leaves out each sample's product with itself, which would reward a collapse."""
        members = tf.one_hot(batch.labels, self._classes, axis=0)
        sums = members @ self._features(self._small(batch.labels, batch.seed))
        counts = tf.reduce_sum(members, 1)
        pairs = tf.reduce_sum(tf.square(sums), 1) - counts
        among = tf.math.divide_no_nan(pairs, counts * (counts - 1))
        towards = tf.math.divide_no_nan(tf.reduce_sum(sums * self.target, 1), counts)
        return tf.reduce_mean(among - 2 * towards + tf.reduce_sum(tf.square(self.target), 1))

    def sample(self, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(tf.image.resize(self._small(labels, seed), self._sides), 0, 1)
