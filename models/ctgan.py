"""CTGAN (Xu et al., 2019) on one-hot rows, with the per-example clipping that DP-SGD needs.

Networks are lists of (kernel, bias) arrays, laid flat, since only the server ever steps them.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

tfd = tfp.distributions

_WIDTH = 256
_NOISE_SIZE = 128
_TEMPERATURE = 0.2


def _initial_layers(widths: Sequence[int], rng: np.random.Generator) -> list[np.ndarray]:
    weights = []
    for inputs, outputs in itertools.pairwise(widths):
        weights += [rng.uniform(-1, 1, (inputs, outputs)) / np.sqrt(inputs), np.zeros(outputs)]
    return [array.astype(np.float32) for array in weights]


def _layers(weights: Sequence[tf.Tensor], first: tf.Tensor, leak: float) -> tuple[list, list]:
    """Runs an MLP, and returns each layer's inputs and pre-activations."""
    inputs: list[tf.Tensor] = []
    sums: list[tf.Tensor] = []
    for kernel, bias in zip(weights[::2], weights[1::2], strict=True):
        inputs.append(tf.nn.leaky_relu(sums[-1], leak) if sums else first)
        sums.append(inputs[-1] @ kernel + bias)
    return inputs, sums


class Ctgan:
    """CTGAN's two networks, as functions of their weights.

    A condition is a vector as wide as a one-hot row, with a single 1 for one column's value.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes = list(sizes)
        self._starts = np.cumsum([0, *sizes[:-1]])
        self._width = sum(sizes)
        options = {"autograph": False, "reduce_retracing": True}
        self.generate = tf.function(self._generate, **options)
        self.clipped_gradients = tf.function(self._clipped_gradients, **options)
        self.generator_gradients = tf.function(self._generator_gradients, **options)

    def first_weights(self, rng: np.random.Generator) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The initial weights of the generator and of the discriminator."""
        generator = [_NOISE_SIZE + self._width, _WIDTH, _WIDTH, self._width]
        discriminator = [2 * self._width, _WIDTH, _WIDTH, 1]
        return _initial_layers(generator, rng), _initial_layers(discriminator, rng)

    def one_hot(self, places: np.ndarray) -> np.ndarray:
        encoded = np.zeros((len(places), self._width), np.float32)
        np.put_along_axis(encoded, places, 1, axis=1)
        return encoded

    def real_inputs(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each row beside a condition that it meets: its own value in a random column."""
        places = rows + self._starts
        column = rng.integers(len(self._sizes), size=(len(rows), 1))
        condition = self.one_hot(np.take_along_axis(places, column, 1))
        return np.hstack([self.one_hot(places), condition])

    def conditions(self, shares: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws conditions distributed as in `real_inputs`, from concatenated 1-way marginals."""
        return self.one_hot(rng.choice(self._width, (count, 1), p=shares / shares.sum()))

    def codes(self, generated: np.ndarray) -> np.ndarray:
        columns = np.split(generated[:, : self._width], self._starts[1:], axis=1)
        return np.stack([column.argmax(axis=1) for column in columns], axis=1)

    def _generate(self, weights: list, conditions: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Relaxed one-hot rows beside their conditions: inputs for the discriminator."""
        seeds, count = tfp.random.split_seed(seed), tf.shape(conditions)[0]
        noise = tfd.Normal(0.0, 1.0).sample([count, _NOISE_SIZE], seed=seeds[0])
        logits = _layers(weights, tf.concat([noise, conditions], 1), 0.0)[1][-1]
        perturbed = logits + tfd.Gumbel(0.0, 1.0).sample(tf.shape(logits), seed=seeds[1])
        columns = map(tf.nn.softmax, tf.split(perturbed / _TEMPERATURE, self._sizes, axis=1))
        return tf.concat([*columns, conditions], 1)

    def _clipped_gradients(self, weights: list, inputs: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
        """The discriminator's flat gradient, summed over examples that are each clipped to norm 1.

        An example's gradient of a layer is an outer product, so its norm needs no such gradient.
        """
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            layers, sums = _layers(weights, inputs, 0.2)
            loss = -tf.reduce_sum(tfd.Bernoulli(logits=sums[-1]).log_prob(real))
        pairs = list(zip(layers, tape.gradient(loss, sums), strict=True))
        squares = sum((1 + tf.reduce_sum(a * a, 1)) * tf.reduce_sum(e * e, 1) for a, e in pairs)
        scale = tf.math.rsqrt(tf.maximum(squares, 1.0))[:, None]
        parts: list[tf.Tensor] = []
        for a, e in pairs:
            parts += tf.matmul(a, e * scale, transpose_a=True), tf.reduce_sum(e * scale, 0)
        return tf.concat([tf.reshape(part, [-1]) for part in parts], 0)

    def _generator_gradients(
        self, weights: list, critic: list, conditions: tf.Tensor, seed: tf.Tensor
    ) -> tf.Tensor:
        with tf.GradientTape() as tape:
            tape.watch(weights)
            logits = _layers(critic, self._generate(weights, conditions, seed), 0.2)[1][-1]
            loss = -tf.reduce_mean(tfd.Bernoulli(logits=logits).log_prob(1.0))
        return tf.concat([tf.reshape(part, [-1]) for part in tape.gradient(loss, weights)], 0)
