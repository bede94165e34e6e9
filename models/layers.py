"""Faster forms of Keras layers for one-channel images, with the same weights and results."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf


class FoldedConv2D(tf.keras.layers.Conv2D):
    """A `Conv2D` that is twice as fast on one channel. The kernel must be twice the stride.

    Each stride × stride block of pixels becomes one pixel's channels, which leaves a 2×2 kernel.
    """

    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        stride = self.strides[0]
        margin = [stride // 2] * 2
        blocks = fold(tf.pad(inputs, [[0, 0], margin, margin, [0, 0]]), stride)
        folded = fold(tf.reshape(kernel, [1, *self.kernel_size, -1]), stride)
        return tf.nn.conv2d(blocks, tf.reshape(folded, [2, 2, -1, self.filters]), 1, "VALID")


def fold(images: tf.Tensor, side: int) -> tf.Tensor:
    """`tf.nn.space_to_depth`, whose own kernel moves one number at a time.

    The last blocks are filled with zeros.
    """
    below, right = (-length % side for length in images.shape[1:3])
    if below or right:
        images = tf.pad(images, [[0, 0], [0, below], [0, right], [0, 0]])
    _, height, width, depth = images.shape
    blocks = tf.transpose(tf.reshape(images, [-1, side, width // side, side * depth]), [0, 2, 1, 3])
    return tf.reshape(blocks, [-1, height // side, width // side, side * side * depth])


def unfold(blocks: tf.Tensor, side: int, size: Sequence[int]) -> tf.Tensor:
    """The reverse of `fold`, for images of this height and width."""
    _, rows, columns, values = blocks.shape
    lines = tf.transpose(tf.reshape(blocks, [-1, columns, side, values // side]), [0, 2, 1, 3])
    images = tf.reshape(lines, [-1, rows * side, columns * side, values // side**2])
    return images if images.shape[1:3] == size else images[:, : size[0], : size[1]]


class UnfoldedConv2DTranspose(tf.keras.layers.Conv2DTranspose):
    """A faster `Conv2DTranspose`, for a 4×4 kernel, stride 2, `same` padding and no activation.

    The four pixels of each output block are computed as channels, by a plain 2×2 convolution.
    """

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return _transposed(inputs, tf.convert_to_tensor(self.kernel)) + self.bias


@tf.custom_gradient
def _transposed(inputs: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Any]:
    (_, height, width, depth), filters = inputs.shape, kernel.shape[2]
    taps = tf.reverse(tf.reshape(kernel, [2, 2, 2, 2, filters, depth]), [0, 2])
    taps = tf.reshape(tf.transpose(taps, [0, 2, 5, 1, 3, 4]), [2, 2, depth, 4 * filters])
    blocks = tf.nn.conv2d(inputs, taps, 1, [[0, 0], [1, 1], [1, 1], [0, 0]])
    rows = tf.transpose(tf.reshape(blocks, [-1, width + 1, 2, 2 * filters]), [0, 2, 1, 3])
    padded = tf.reshape(rows, [-1, 2 * height + 2, (2 * width + 2) * filters])
    images = tf.reshape(padded[:, 1:-1, filters:-filters], [-1, 2 * height, 2 * width, filters])

    def gradients(outer: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Those of the stock layer, which are fast already."""
        of_kernel = tf.compat.v1.nn.conv2d_backprop_filter(
            outer, kernel.shape, inputs, [1, 2, 2, 1], "SAME"
        )
        return tf.nn.conv2d(outer, kernel, 2, "SAME"), of_kernel

    return images, gradients
