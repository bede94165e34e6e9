"""A U-Net, with AdamW, warm-up, a cosine schedule, clipping and a moving average of its weights.

fedgenbench run --benchmark=custom_images --generator=examples/unet_diffusion.py:UnetDiffusion
"""

import itertools
import math

import numpy as np
import tensorflow as tf

import fedgenbench as fgb

layers = tf.keras.layers


class Block(layers.Layer):
    """Two convolutions around a residual connection, shifted by the time and the label."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.skip, self.shift = layers.Dense(width), layers.Dense(width)
        self.first, self.second = (layers.Conv2D(width, 3, padding="same") for _ in range(2))

    def call(self, features: tf.Tensor, context: tf.Tensor) -> tf.Tensor:
        hidden = tf.nn.swish(self.first(features) + self.shift(context)[:, None, None])
        return tf.nn.swish(self.skip(features) + self.second(hidden))


class UnetDiffusion(fgb.Model):
    """A small U-Net diffusion model, which predicts the clean image."""

    settings = {
        "width": fgb.Setting(16, "Channels at full resolution.", minimum=1),
        "steps": fgb.Setting(20, "Steps of the sampler.", minimum=1, smoke=4),
    }
    defaults = {
        "training.optimizer": "adamw",
        "training.learning_rate": 6e-3,
        "training.rate_warmup": 0.03,
        "training.schedule": "cosine",
        "training.clip_norm": 1.0,
        "training.ema_decay": 0.7,
    }

    def __init__(self, spec: fgb.DataSpec, width: int, steps: int) -> None:
        super().__init__()
        self.spec, self.steps = spec, steps
        self.context = layers.Dense(4 * width, "swish")
        self.down, self.middle, self.up = Block(width), Block(2 * width), Block(width)
        self.pool, self.unpool = layers.AveragePooling2D(padding="same"), layers.UpSampling2D()
        self.pixels = layers.Dense(spec.shape[2])

    def denoise(self, noisy: tf.Tensor, angles: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """An image x in [-1, 1] is cos(angle) · x + sin(angle) · noise at `angle`."""
        waves = tf.cos(angles[:, None] * tf.range(1.0, 9.0))
        context = self.context(tf.concat([waves, tf.one_hot(labels, self.spec.classes)], 1))
        fine = self.down(noisy, context)
        coarse = self.unpool(self.middle(self.pool(fine), context))
        height, width, _ = self.spec.shape
        return self.pixels(self.up(tf.concat([fine, coarse[:, :height, :width]], -1), context))

    def loss(self, batch: fgb.Batch) -> tf.Tensor:
        seeds, clean = tf.random.split(batch.seed), 2 * batch.images - 1
        angles = tf.random.stateless_uniform(tf.shape(batch.labels), seeds[0], 0, math.pi / 2)
        noise = tf.random.stateless_normal(tf.shape(clean), seeds[1])
        each = angles[:, None, None, None]
        noisy = tf.cos(each) * clean + tf.sin(each) * noise
        return tf.reduce_mean(tf.square(self.denoise(noisy, angles, batch.labels) - clean))

    def sample(self, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """DDIM: each step keeps the noise that the last prediction implies."""
        noisy = tf.random.stateless_normal((len(labels), *self.spec.shape), seed)
        angles = np.linspace(math.pi / 2, 0, self.steps + 1, dtype=np.float32)
        for now, then in itertools.pairwise(angles):
            guess = self.denoise(noisy, tf.fill([len(labels)], now), labels)
            clean = tf.clip_by_value(guess, -1, 1)
            noise = (noisy - math.cos(now) * clean) / math.sin(now)
            noisy = math.cos(then) * clean + math.sin(then) * noise
        return (clean + 1) / 2
