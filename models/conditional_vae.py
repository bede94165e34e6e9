"""A convolutional VAE for images of any size, whose decoder is told the label."""

from typing import Any

import tensorflow as tf

from fedgenbench.models.layers import UnfoldedConv2DTranspose
from fedgenbench.models.setting import Setting
from fedgenbench.models.vae import Vae

layers = tf.keras.layers

_SMALLEST_SIDE = 4
_HIDDEN_UNITS = 128


class ConditionalVae(Vae):
    """Strided convolutions halve the image down to 4 to 7 pixels, and double it back."""

    settings = {
        "latent_size": Setting(16, "The length of a code.", minimum=1),
        "width": Setting(16, "Channels of the first convolution.", minimum=1),
    }

    def __init__(self, spec: Any, *, latent_size: int, width: int) -> None:
        *sides, channels = spec.shape
        depth = max(1, (max(sides) // _SMALLEST_SIDE).bit_length() - 1)
        widths = [width * min(2**level, 4) for level in range(depth)]
        rows, columns = (-(-side // 2**depth) for side in sides)
        below, right = (-side % 2**depth for side in sides)
        strided = {"kernel_size": 4, "strides": 2, "padding": "same"}
        encoder = [
            *(layers.Conv2D(filters, **strided, activation="relu") for filters in widths),
            layers.Flatten(),
            layers.Dense(_HIDDEN_UNITS, "relu"),
            layers.Dense(2 * latent_size),
        ]
        decoder = [
            layers.Dense(_HIDDEN_UNITS, "relu"),
            layers.Dense(rows * columns * widths[-1], "relu"),
            layers.Reshape((rows, columns, widths[-1])),
            *(layers.Conv2DTranspose(n, **strided, activation="relu") for n in widths[-2::-1]),
            UnfoldedConv2DTranspose(channels, **strided),
            layers.Cropping2D(((0, below), (0, right))),
        ]
        networks = tf.keras.Sequential(encoder), tf.keras.Sequential(decoder)
        super().__init__(*networks, latent_size, spec.classes)
