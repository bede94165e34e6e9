"""A small convolutional U-Net, shaped for training on a CPU."""

import tensorflow as tf

from fedgenbench.models.layers import fold, unfold

layers = tf.keras.layers


class UNet(tf.Module):
    """Four residual blocks, the middle two at half the resolution. Its output starts at zero.

    Each block is told a vector, by a gain and a shift.
    """

    def __init__(self, width: int, middle_width: int, outputs: int) -> None:
        super().__init__()
        self.entry = layers.Conv2D(width, 1)
        self.before, self.after = ResidualBlock(width), ResidualBlock(width)
        self.down, self.up = layers.Conv2D(middle_width, 1), layers.Conv2D(4 * width, 1)
        self.middle = [ResidualBlock(middle_width), ResidualBlock(middle_width)]
        self.exit = layers.Conv2D(outputs, 1, kernel_initializer="zeros")

    def __call__(self, inputs: tf.Tensor, told: tf.Tensor) -> tf.Tensor:
        fine = self.before(self.entry(inputs), told)
        coarse = self.down(fold(fine, 2))
        for block in self.middle:
            coarse = block(coarse, told)
        return self.exit(self.after(fine + unfold(self.up(coarse), 2, fine.shape[1:3]), told))


class ResidualBlock(tf.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = layers.Conv2D(width, 3, padding="same", use_bias=False)
        self.modulation = layers.Dense(2 * width, kernel_initializer="zeros")
        self.second = layers.Conv2D(width, 3, padding="same", kernel_initializer="zeros")

    def __call__(self, hidden: tf.Tensor, told: tf.Tensor) -> tf.Tensor:
        gain, shift = tf.split(self.modulation(told)[:, None, None], 2, -1)
        inner = self.first(tf.nn.relu(hidden)) * (1 + gain) + shift
        return hidden + self.second(tf.nn.relu(inner))
