"""A class-conditional flow from noise to images, trained by flow matching (Lipman et al., 2023)."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from fedgenbench.models import saturation
from fedgenbench.models.base import Batch, Model
from fedgenbench.models.patches import NETWORK, Grid
from fedgenbench.models.setting import Setting

layers = tf.keras.layers

_PITCHES = np.pi * np.array([0.5, 1, 2, 4], np.float32)  # Of the waves that tell the time.


class _Schedule(NamedTuple):
    """Where on the path a model spends its training and its steps."""

    mean: float  # Of the logit of the training times.
    deviation: float
    least_noise: float  # Errors count as those of velocity down to this share of noise, no further.
    power: float  # Above 1, the sampler's steps shorten towards the image.


_OUTLINES = _Schedule(-0.8, 0.8, 0.3, 1)
_TEXTURES = _Schedule(0.5, 1.5, 0.1, 2)


class Flow(Model):
    """The path is t · image + (1 − t) · noise, and a residual MLP predicts the image at its end.

    It does not predict the noise, which a narrow network could not carry. Where a patch has more
    values than the MLP takes of it, as in colour, a convolution beside the MLP adds the texture.
    """

    settings = NETWORK | {
        "blocks": Setting(3, "Residual blocks of the MLP.", minimum=1, maximum=1000, smoke=1),
        "steps": Setting(20, "Steps from noise to a sample.", minimum=1, maximum=100_000, smoke=2),
        "margin": saturation.MARGIN,
    }

    def __init__(
        self, spec: Any, *, width: int, hidden_size: int, blocks: int, steps: int, margin: float
    ) -> None:
        super().__init__()
        self._classes, self._steps, self._margin = spec.classes, steps, margin
        self._grid = grid = Grid(spec.shape)
        self._textured = grid.values > width
        self._schedule = _TEXTURES if self._textured else _OUTLINES
        self._coarse = grid.rows, grid.columns, min(width, grid.values)
        self.condition = layers.Dense(64, "swish")
        # Large first weights would let the noise drown the image.
        small = tf.keras.initializers.VarianceScaling(0.02)
        self.down = layers.Dense(hidden_size, kernel_initializer=small)
        self.modulation = _from_zero(2 * hidden_size)
        self.blocks = [
            tf.keras.Sequential([layers.Dense(hidden_size, "swish"), _from_zero(hidden_size)])
            for _ in range(blocks)
        ]
        size = math.prod(self._coarse)
        self.up = layers.Dense(size) if self._textured else _from_zero(size)
        if self._textured:
            self.embedding = layers.Conv2D(width, 1)
            self.texture = layers.Conv2D(2 * width, 3, padding="same")
            self.texture_modulation = _from_zero(4 * width)
            self.output = layers.Conv2D(grid.values, 1, kernel_initializer="zeros")

    def _denoised(self, noisy: tf.Tensor, time: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """From patches and to patches."""
        waves, classes = time[:, None] * _PITCHES, 3 * tf.one_hot(labels, self._classes)
        told = self.condition(tf.concat([tf.sin(waves), tf.cos(waves), classes], 1))
        coarse = self.embedding(noisy) if self._textured else noisy
        hidden = self.down(tf.reshape(coarse, [-1, math.prod(self._coarse)]))
        hidden = _modulated(hidden, self.modulation(told))
        for block in self.blocks:
            scale = tf.math.rsqrt(tf.reduce_mean(tf.square(hidden), 1, keepdims=True) + 1e-6)
            hidden += block(tf.concat([scale * hidden, told], 1))
        outline = tf.reshape(self.up(hidden), [-1, *self._coarse])
        if not self._textured:
            return outline
        modulation = self.texture_modulation(told)[:, None, None]
        texture = tf.nn.relu(_modulated(self.texture(coarse + outline), modulation))
        return self.output(tf.concat([outline, texture], -1))

    def loss(self, batch: Batch) -> tf.Tensor:
        time_seed, noise_seed = tf.unstack(tf.random.split(batch.seed))
        mean, deviation, least_noise, _ = self._schedule
        logits = tf.random.stateless_normal(tf.shape(batch.labels), time_seed, mean, deviation)
        time = tf.sigmoid(logits)
        clean = self._grid.split(2 * saturation.widened(batch.images, self._margin) - 1)
        noise_share = 1 - time[:, None, None, None]
        noise = tf.random.stateless_normal(tf.shape(clean), noise_seed)
        error = self._denoised(clean + noise_share * (noise - clean), time, batch.labels) - clean
        return tf.reduce_mean(tf.square(error / tf.maximum(noise_share, least_noise)))

    def sample(self, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """By the two-step method of Adams and Bashforth. The last step lands on the prediction."""
        grid, count = self._grid, len(labels)
        point = tf.random.stateless_normal((count, grid.rows, grid.columns, grid.values), seed)
        times = 1 - np.linspace(1, 0, self._steps + 1, dtype=np.float32) ** self._schedule.power
        earlier = None
        for now, then in itertools.pairwise(times):
            velocity = (self._denoised(point, tf.fill([count], now), labels) - point) / (1 - now)
            point += (then - now) * velocity
            if earlier and then < 1:
                point += (then - now) ** 2 / (2 * (now - earlier[0])) * (velocity - earlier[1])
            earlier = now, velocity
        return tf.clip_by_value((grid.join(point) + 1) / 2, 0, 1)


def _from_zero(units: int) -> tf.keras.layers.Layer:
    return layers.Dense(units, kernel_initializer="zeros")


def _modulated(values: tf.Tensor, modulation: tf.Tensor) -> tf.Tensor:
    gain, shift = tf.split(modulation, 2, -1)
    return values * (1 + gain) + shift
