"""The masked autoencoder for distribution estimation of Germain et al. (2015)."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from fedgenbench.models.base import Batch, Model
from fedgenbench.models.setting import Setting

tfd = tfp.distributions

FRESH = 0
"""For `orders` or `connectivities`: a new draw at every step."""

_SCORED_DRAWS = 4  # A model trained on fresh draws is scored, and sampled, on this many.


class MaskSet(NamedTuple):
    """Each layer's mask, and that of the direct connections."""

    layers: list[tf.Tensor]
    direct: tf.Tensor

    @classmethod
    def of(cls, order: tf.Tensor, hidden: Sequence[tf.Tensor]) -> "MaskSet":
        """Builds all masks from one draw of degrees, so that they are consistent."""
        masks = [a[:, None] <= b for a, b in itertools.pairwise([order, *hidden])]
        masks += [hidden[-1][:, None] < order, order[:, None] < order]
        *layers, direct = (tf.cast(mask, tf.float32) for mask in masks)
        return cls(layers, direct)


def scaled_normal(shape: Sequence[int]) -> tf.Tensor:
    """A truncated normal of variance 1 / fan-in, which for a vector is its length."""
    return tf.random.truncated_normal(shape, stddev=shape[0] ** -0.5 / 0.8796)


class Made(Model):
    """An autoregressive model of binary vectors, with an exact likelihood.

    With several mask sets it trains on each in turn, and its distribution is their even mixture.
    """

    _compiles_well = True
    settings = {
        "hidden_size": Setting(400, "Units in a hidden layer.", minimum=1, smoke=32),
        "hidden_layers": Setting(1, "How many there are.", minimum=1, maximum=1000),
        "direct": Setting(True, "Also connect inputs straight to outputs."),
        "connectivity_weights": Setting(False, "Biases that depend on the mask."),
        "natural_order": Setting(True, "The first order is that of the pixels, not a random one."),
        "orders": Setting(
            1, "Of the inputs, in turn; 0 for fresh draws.", minimum=0, maximum=10**5
        ),
        "connectivities": Setting(1, "The same for the hidden degrees.", minimum=0, maximum=10**5),
    }

    def __init__(
        self,
        spec: Any,
        *,
        hidden_size: int,
        hidden_layers: int,
        direct: bool,
        connectivity_weights: bool,
        natural_order: bool,
        orders: int,
        connectivities: int,
    ) -> None:
        super().__init__()
        self._shape, self._size = tuple(spec.shape), math.prod(spec.shape)
        self._hidden_shape = hidden_layers, hidden_size
        self._fresh = orders == FRESH, connectivities == FRESH
        widths = [self._size, *[hidden_size] * hidden_layers, self._size]
        shapes = list(itertools.pairwise(widths))
        self.kernels = [tf.Variable(scaled_normal(shape)) for shape in shapes]
        self.mask_kernels = [tf.Variable(scaled_normal(s)) for s in shapes * connectivity_weights]
        self.direct = tf.Variable(scaled_normal([self._size] * 2)) if direct else None
        self.biases = [tf.Variable(scaled_normal(shape[1:])) for shape in shapes]

        # The degrees are weights too, so clients that share first weights share their masks.
        orders, connectivities = orders or _SCORED_DRAWS, connectivities or _SCORED_DRAWS
        bank = [self._order(tf.random.uniform([self._size])) for _ in range(orders)]
        if natural_order:
            bank[0] = tf.range(1.0, self._size + 1)
        hidden = [
            self._hidden(tf.random.uniform(self._hidden_shape)) for _ in range(connectivities)
        ]
        self.orders = tf.Variable(tf.stack(bank), trainable=False)
        self.hidden_degrees = tf.Variable(tf.stack(hidden), trainable=False)
        self.mask_seed = tf.Variable(tf.floor(tf.random.uniform([], 0, 2**16)), trainable=False)
        self.step = tf.Variable(0.0, trainable=False)
        self._sets = math.lcm(orders, connectivities)

    def _order(self, noise: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.argsort(noise, stable=True) + 1, tf.float32)

    def _hidden(self, noise: tf.Tensor) -> tf.Tensor:
        """Uniform degrees, from the least in the layer below to one under the number of inputs."""
        least, layers = 1.0, []
        for row in tf.unstack(noise):
            layers.append(least + tf.floor(row * (self._size - least)))
            least = tf.reduce_min(layers[-1])
        return tf.stack(layers)

    def _degrees(self, index: Any) -> list[tf.Tensor]:
        banks = self.orders, self.hidden_degrees
        return [tf.round(tf.gather(bank, index % bank.shape[0])) for bank in banks]

    def mask_sets(self) -> list[MaskSet]:
        """The components of the mixture."""
        return [MaskSet.of(a, tf.unstack(b)) for a, b in map(self._degrees, range(self._sets))]

    def _next_masks(self) -> MaskSet:
        step = tf.cast(self.step.assign_add(1) - 1, tf.int32)
        order, hidden = self._degrees(step)
        key = 2 * tf.cast(tf.round(self.mask_seed), tf.int32)
        if self._fresh[0]:
            order = self._order(tf.random.stateless_uniform([self._size], [key, step]))
        if self._fresh[1]:
            hidden = self._hidden(tf.random.stateless_uniform(self._hidden_shape, [key + 1, step]))
        return MaskSet.of(order, tf.unstack(hidden))

    def _matrices(self, masks: MaskSet) -> list[tuple[tf.Variable, tf.Tensor]]:
        """Each matrix with its mask, in the order of the weights."""
        pairs = [*zip(self.kernels, masks.layers, strict=True)]
        pairs += zip(self.mask_kernels, masks.layers, strict=False)
        return pairs if self.direct is None else [*pairs, (self.direct, masks.direct)]

    def live_entries(self) -> list[np.ndarray]:
        """For each weight matrix, the entries that at least one mask leaves connected."""
        sets = [[mask for _, mask in self._matrices(masks)] for masks in self.mask_sets()]
        live = [np.any(masks, axis=0) for masks in zip(*sets, strict=True)]
        # Fresh draws reach every entry, but only the order moves the direct connections.
        layers = len(self.kernels) + len(self.mask_kernels)
        fresh = [any(self._fresh)] * layers + [self._fresh[0]]
        return [mask | redrawn for mask, redrawn in zip(live, fresh, strict=False)]

    def _offsets(self, masks: MaskSet) -> list[tf.Tensor]:
        offsets = list(self.biases)
        for layer, kernel in enumerate(self.mask_kernels):
            offsets[layer] = offsets[layer] + tf.reduce_sum(kernel * masks.layers[layer], axis=0)
        return offsets

    def _forward(self, bits: tf.Tensor, masks: MaskSet) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """Returns each layer's inputs and pre-activations. The last of those are the logits."""
        inputs: list[tf.Tensor] = []
        sums: list[tf.Tensor] = []
        layers = zip(self.kernels, masks.layers, self._offsets(masks), strict=True)
        for kernel, mask, offset in layers:
            inputs.append(tf.nn.relu(sums[-1]) if sums else bits)
            sums.append(inputs[-1] @ (kernel * mask) + offset)
        if self.direct is not None:
            sums[-1] += bits @ (self.direct * masks.direct)
        return inputs, sums

    def logits(self, bits: tf.Tensor, masks: MaskSet) -> tf.Tensor:
        return self._forward(bits, masks)[1][-1]

    def _bits(self, batch: Batch) -> tf.Tensor:
        return tf.reshape(batch.images, [-1, self._size])

    def loss(self, batch: Batch) -> tf.Tensor:
        bits = self._bits(batch)
        return -tf.reduce_mean(_log_prob(bits, self.logits(bits, self._next_masks())))

    def log_likelihood(self, batch: Batch, draws: int) -> tf.Tensor:
        bits = self._bits(batch)
        each = [_log_prob(bits, self.logits(bits, masks)) for masks in self.mask_sets()]
        return tf.reduce_logsumexp(each, axis=0) - math.log(self._sets)

    def squared_gradients(self, batch: Batch) -> list[tf.Tensor]:
        """For each trainable weight, the sum over examples of its squared gradient of the NLL.

        An example's gradient of a matrix is an outer product, so one product of squares gives
        the sum. With several mask sets, it is the mean over them.
        """
        bits, each = self._bits(batch), []
        for masks in self.mask_sets():
            with tf.GradientTape() as tape:
                inputs, sums = self._forward(bits, masks)
                total = tf.reduce_sum(_log_prob(bits, sums[-1]))
            errors = [tf.square(error) for error in tape.gradient(total, sums)]
            of_biases = [tf.reduce_sum(error, axis=0) for error in errors]
            pairs = [*zip(inputs, errors, strict=True), (bits, errors[-1])]
            *outer, of_direct = (tf.matmul(a * a, b, transpose_a=True) for a, b in pairs)
            unmasked = [*outer, *of_biases[: len(self.mask_kernels)], of_direct]
            masked = zip(unmasked, self._matrices(masks), strict=False)
            each.append([square * mask for square, (_, mask) in masked] + of_biases)
        return [tf.add_n(squares) / self._sets for squares in zip(*each, strict=True)]

    def sample(self, labels: tf.Tensor, seed: tf.Tensor) -> np.ndarray:
        set_seed, noise_seed = tfp.random.split_seed(seed)
        chosen = tfd.Categorical(tf.zeros(self._sets)).sample(len(labels), seed=set_seed).numpy()
        # A bit is on with probability σ(z) exactly when z exceeds a logistic draw.
        noise = tfd.Logistic(0.0, 1.0).sample((len(labels), self._size), seed=noise_seed).numpy()
        bits = np.zeros_like(noise)
        for index, masks in enumerate(self.mask_sets()):
            order = self._degrees(index)[0].numpy()
            bits[chosen == index] = self._ancestral(noise[chosen == index], order, masks)
        return bits.reshape(-1, *self._shape)

    def _ancestral(self, noise: np.ndarray, order: np.ndarray, masks: MaskSet) -> np.ndarray:
        """Samples bit by bit, updating the first layer's sums instead of recomputing them."""
        pairs = zip(self.kernels, masks.layers, strict=True)
        first, *middle, last = ((kernel * mask).numpy() for kernel, mask in pairs)
        offsets = [offset.numpy() for offset in self._offsets(masks)]
        direct = None if self.direct is None else (self.direct * masks.direct).numpy().T.copy()
        bits, sums = np.zeros_like(noise), np.tile(offsets[0], (len(noise), 1))
        for bit in np.argsort(order):
            hidden = np.maximum(sums, 0)
            for kernel, offset in zip(middle, offsets[1:], strict=False):
                hidden = np.maximum(hidden @ kernel + offset, 0)
            logit = hidden @ last[:, bit] + offsets[-1][bit]
            on = logit + (0 if direct is None else bits @ direct[bit]) > noise[:, bit]
            bits[on, bit] = 1
            sums[on] += first[bit]
        return bits


def _log_prob(bits: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tfd.Bernoulli(logits=logits, dtype=tf.float32).log_prob(bits), axis=1)
