"""A diffusion model of a table's rows, after FedTabDiff (Sattarov et al., 2024)."""

import itertools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from fedgenbench.models.base import Model, TableBatch
from fedgenbench.models.setting import Setting

layers = tf.keras.layers

_FAINTEST, _CLEAREST = math.log(0.5), math.log(50)  # The signal-to-noise ratios of the path.


class TableDiffusion(Model):
    """Each code is a learnt unit vector e, seen at the ratio s as s · e + √s · noise.

    An MLP gives each cell's chances from the whole noisy row and its label. The labels are drawn
    first, from learnt shares.
    """

    settings = {
        "embedding_size": Setting(8, "The length of a code's vector.", minimum=2),
        "width": Setting(128, "The units of a hidden layer.", minimum=1, smoke=16),
        "steps": Setting(16, "From noise to a row.", minimum=2, maximum=100_000, smoke=3),
    }

    def __init__(self, spec: Any, *, embedding_size: int, width: int, steps: int) -> None:
        super().__init__()
        self._sizes, self._label, self._steps = list(spec.sizes), spec.label, steps
        self._starts = np.cumsum([0, *spec.sizes[:-1]], dtype=np.int32)
        self._classes = 1 if spec.label is None else spec.sizes[spec.label]
        first = tf.keras.initializers.RandomNormal(0, 0.3)
        self.embeddings = tf.Variable(first((sum(spec.sizes), embedding_size)))
        self.label_logits = tf.Variable(tf.zeros((1, self._classes)))
        hidden = [layers.Dense(width, "swish") for _ in range(2)]
        logits = layers.Dense(sum(spec.sizes), kernel_initializer="zeros")
        self.network = tf.keras.Sequential([*hidden, logits])

    def _noisy(self, rows: tf.Tensor, ratio: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Of shape (rows, columns, embedding size). `ratio` has one value, or one for each row."""
        vectors = tf.gather(tf.math.l2_normalize(self.embeddings, 1), rows + self._starts)
        ratio = tf.reshape(ratio, [-1, 1, 1])
        noise = tf.random.stateless_normal(tf.shape(vectors), seed)
        return ratio * vectors + tf.sqrt(ratio) * noise

    def _logits(self, noisy: tf.Tensor, ratio: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
        """By Bayes' rule. What a cell says of itself is exact, so the MLP learns only the rest."""
        columns, size = len(self._sizes), self.embeddings.shape[1]
        ratio = ratio[:, None]
        cells = tf.reshape(noisy, [-1, columns * size]) * tf.math.rsqrt(ratio + ratio**2 / size)
        told = tf.concat([cells, tf.math.log(ratio), 3 * tf.one_hot(labels, self._classes)], 1)
        vectors = tf.split(tf.math.l2_normalize(self.embeddings, 1), self._sizes)
        priors = tf.split(self.network(told), self._sizes, 1)
        parts = zip(priors, tf.unstack(noisy, columns, 1), vectors, strict=True)
        return [prior + tf.matmul(cell, codes, transpose_b=True) for prior, cell, codes in parts]

    def loss(self, batch: TableBatch) -> tf.Tensor:
        ratio_seed, noise_seed = tf.unstack(tf.random.split(batch.seed))
        codes = tf.unstack(batch.rows, len(self._sizes), 1)
        labels = tf.zeros_like(codes[0]) if self._label is None else codes[self._label]
        logs = tf.random.stateless_uniform(tf.shape(labels), ratio_seed, _FAINTEST, _CLEAREST)
        noisy = self._noisy(batch.rows, tf.exp(logs), noise_seed)
        logits = self._logits(noisy, tf.exp(logs), labels)
        surprises = map(tf.nn.sparse_softmax_cross_entropy_with_logits, codes, logits)
        of_labels = -tf.gather(tf.nn.log_softmax(self.label_logits[0]), labels)
        return tf.reduce_mean(sum(surprises) + of_labels)

    def sample_rows(self, count: int, seed: tf.Tensor) -> tf.Tensor:
        """Each step draws a clean row, and adds what a clearer look at that row would show."""
        seeds = iter(tf.random.split(seed, 1 + (self._steps + 1) * (len(self._sizes) + 1)))
        labels = tf.random.stateless_categorical(self.label_logits, count, next(seeds), tf.int32)[0]
        ratios = np.exp(np.linspace(_FAINTEST, _CLEAREST, self._steps, dtype=np.float32))

        def clean(noisy: tf.Tensor, ratio: float) -> tf.Tensor:
            logits = self._logits(noisy, tf.fill([count], ratio), labels)
            codes = [tf.random.stateless_categorical(c, 1, next(seeds), tf.int32) for c in logits]
            if self._label is not None:
                codes[self._label] = labels[:, None]
            return tf.concat(codes, 1)

        noisy = tf.zeros((count, len(self._sizes), self.embeddings.shape[1]))
        rows = clean(noisy, ratios[0])
        for earlier, ratio in itertools.pairwise([np.float32(0), *ratios]):
            noisy += self._noisy(rows, ratio - earlier, next(seeds))
            rows = clean(noisy, ratio)
        return rows
