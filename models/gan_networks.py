"""A GAN's two networks, with a convolutional stage at twice the resolution of the patches."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from fedgenbench.models.layers import fold, unfold
from fedgenbench.models.patches import Grid

layers = tf.keras.layers

_TEXTURE_GAIN = 3


def generator(shape: Sequence[int], width: int, hidden: int, detail: int) -> tf.keras.Model:
    """From vectors to the logits of pixels. A blur follows each enlargement, so no grid shows."""
    grid = Grid(shape)
    side = math.ceil(grid.side / 2)
    return tf.keras.Sequential(
        [
            layers.Dense(hidden, "leaky_relu"),
            layers.Dense(grid.rows * grid.columns * width, "leaky_relu"),
            layers.Reshape((grid.rows, grid.columns, width)),
            layers.Conv2D(4 * detail, 3, padding="same", activation=_leaky),
            layers.Lambda(lambda coarse: unfold(coarse, 2, (2 * grid.rows, 2 * grid.columns))),
            layers.AveragePooling2D(2, 1, "same"),
            layers.Conv2D(side**2 * shape[2], 3, padding="same"),
            layers.Lambda(lambda fine: _blurred(unfold(fine, side, shape[:2]))),
        ]
    )


def critic(shape: Sequence[int], width: int, hidden: int, detail: int) -> tf.keras.Model:
    """From images in [0, 1] to `hidden` features."""
    side = math.ceil(Grid(shape).side / 2)
    return tf.keras.Sequential(
        [
            layers.Lambda(lambda images: fold(2 * images - 1, side)),
            layers.Conv2D(2 * detail, 2, padding="same", activation=_leaky),
            layers.Lambda(functools.partial(fold, side=2)),
            layers.Dense(width, "leaky_relu"),
            layers.Lambda(_with_texture),
            layers.Dense(hidden, "leaky_relu"),
        ]
    )


def _leaky(values: tf.Tensor) -> tf.Tensor:
    """TensorFlow's graph optimiser fails on its own leaky ReLU after a convolution."""
    return tf.maximum(values, 0.2 * values)


def _with_texture(patches: tf.Tensor) -> tf.Tensor:
    """Flattened, and then their mean, in which speckle shows wherever it lies."""
    _, rows, columns, width = patches.shape
    texture = _TEXTURE_GAIN * math.sqrt(rows * columns) * tf.reduce_mean(patches, (1, 2))
    return tf.concat([tf.reshape(patches, [-1, rows * columns * width]), texture], 1)


def _blurred(images: tf.Tensor) -> tf.Tensor:
    """By (¼, ½, ¼) both ways. On few channels, matrix products are quicker than a convolution."""
    _, height, width, channels = images.shape
    across = np.kron(_blur(width), np.eye(channels, dtype=np.float32))
    lines = tf.reshape(images, [-1, width * channels]) @ across
    down = _blur(height) @ tf.reshape(lines, [-1, height, width * channels])
    return tf.reshape(down, [-1, height, width, channels])


def _blur(length: int) -> np.ndarray:
    rows = np.pad(np.eye(length, dtype=np.float32), [(1, 1), (0, 0)], "edge")
    return (rows[:-2] + 2 * rows[1:-1] + rows[2:]) / 4
