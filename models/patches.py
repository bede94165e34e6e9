"""Networks on a coarse grid of patches, whose cost hardly depends on the size of the image."""

import math
from collections.abc import Sequence

import tensorflow as tf

from fedgenbench.models.layers import fold, unfold
from fedgenbench.models.setting import Setting

layers = tf.keras.layers

_MOST_PATCHES = 8  # Along a side.
_SMALLEST_PATCH = 4


NETWORK = {
    "width": Setting(16, "Channels for each patch of the image.", minimum=1),
    "hidden_size": Setting(256, "Units in the dense layers.", minimum=2, smoke=32),
}
"""The settings of every network that works on patches."""


class Grid:
    """Cuts images of one shape into square patches, and joins them again."""

    def __init__(self, shape: Sequence[int]) -> None:
        self._size = shape[:2]
        self.side = max(_SMALLEST_PATCH, math.ceil(max(shape[:2]) / _MOST_PATCHES))
        self.rows, self.columns = (math.ceil(length / self.side) for length in shape[:2])
        self.values = self.side**2 * shape[2]

    def split(self, images: tf.Tensor) -> tf.Tensor:
        """Of shape (examples, rows, columns, values). The last patches are filled with zeros."""
        return fold(images, self.side)

    def join(self, patches: tf.Tensor) -> tf.Tensor:
        return unfold(patches, self.side, self._size)


def encoder(shape: Sequence[int], width: int, hidden: int) -> tf.keras.Model:
    """From images in [0, 1] to `hidden` features, by way of `width` channels for each patch."""
    grid = Grid(shape)
    return tf.keras.Sequential(
        [
            layers.Lambda(lambda images: grid.split(2 * images - 1)),
            layers.Dense(width, "leaky_relu"),
            layers.Flatten(),
            layers.Dense(hidden, "leaky_relu"),
        ]
    )


def decoder(shape: Sequence[int], width: int, hidden: int) -> tf.keras.Model:
    """From vectors to the logits of pixels. A patch sees its neighbours, so that no seams show."""
    grid = Grid(shape)
    return tf.keras.Sequential(
        [
            layers.Dense(hidden, "leaky_relu"),
            layers.Dense(grid.rows * grid.columns * width, "leaky_relu"),
            layers.Reshape((grid.rows, grid.columns, width)),
            layers.Conv2D(grid.values, 3, padding="same"),
            layers.Lambda(grid.join),
        ]
    )
