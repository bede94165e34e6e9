"""A sampler of many steps.

fedgenbench run --benchmark=custom_images --generator=examples/diffusion.py:Diffusion
"""

import itertools
import math

import numpy as np
import tensorflow as tf

import fedgenbench as fgb

layers = tf.keras.layers


class Diffusion(fgb.Model):
    """A small diffusion model, which predicts the clean image under a cosine schedule."""

    settings = {
        "width": fgb.Setting(256, "Hidden units.", minimum=1),
        "steps": fgb.Setting(20, "Steps of the sampler.", minimum=1),
    }
    defaults = {"training.learning_rate": 2e-3}

    def __init__(self, spec: fgb.DataSpec, width: int, steps: int) -> None:
        super().__init__()
        self.spec, self.steps = spec, steps
        self.image, self.context = layers.Dense(width), layers.Dense(width)
        pixels = [layers.Dense(math.prod(spec.shape)), layers.Reshape(spec.shape)]
        self.rest = tf.keras.Sequential([layers.Dense(width, "swish"), *pixels])

    def logits(self, noisy: tf.Tensor, angles: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """An image at `angle` is cos(angle) · 3 · image + sin(angle) · noise."""
        waves = tf.cos(angles[:, None] * tf.range(1.0, 9.0))
        context = self.context(tf.concat([waves, tf.one_hot(labels, self.spec.classes)], 1))
        flat = tf.reshape(noisy, (-1, math.prod(self.spec.shape)))
        return self.rest(tf.nn.swish(self.image(flat) + context))

    def loss(self, batch: fgb.Batch) -> tf.Tensor:
        seeds = tf.random.split(batch.seed)
        angles = tf.random.stateless_uniform(tf.shape(batch.labels), seeds[0], 0, math.pi / 2)
        noise = tf.random.stateless_normal(tf.shape(batch.images), seeds[1])
        each = angles[:, None, None, None]
        noisy = tf.cos(each) * 3 * batch.images + tf.sin(each) * noise
        logits = self.logits(noisy, angles, batch.labels)
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(batch.images, logits))

    def sample(self, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """DDIM: each step keeps the noise that the last prediction implies."""
        noisy = tf.random.stateless_normal((len(labels), *self.spec.shape), seed)
        angles = np.linspace(math.pi / 2, 0, self.steps + 1, dtype=np.float32)
        for now, then in itertools.pairwise(angles):
            clean = tf.sigmoid(self.logits(noisy, tf.fill([len(labels)], now), labels))
            noise = (noisy - math.cos(now) * 3 * clean) / math.sin(now)
            noisy = math.cos(then) * 3 * clean + math.sin(then) * noise
        return clean
