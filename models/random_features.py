"""Features of any images, from an untrained convolutional network (Naeem et al., 2020)."""

import functools

import numpy as np
import tensorflow as tf

_SIDE = 32
_WIDTHS = (3, 32, 64, 64)
_FEATURES = 64


@functools.cache
def _weights() -> list[np.ndarray]:
    """Fixed weights, from NumPy's legacy generator, whose stream never changes."""
    rng = np.random.RandomState(0)
    kernels = [(4, 4, _WIDTHS[i], width) for i, width in enumerate(_WIDTHS[1:])]
    shapes: list[tuple[int, ...]] = [*kernels, (4 * _WIDTHS[-1], _FEATURES)]
    return [(rng.randn(*shape) * np.sqrt(2 / np.prod(shape[:-1]))).astype("f") for shape in shapes]


def extract(images: np.ndarray) -> np.ndarray:
    """64 numbers for each image in [0, 1]. They mix the mean responses in its four quarters."""
    *kernels, projection = _weights()
    scaled = tf.image.resize(images, (_SIDE, _SIDE), antialias=True)
    hidden = tf.broadcast_to(2 * scaled - 1, (len(images), _SIDE, _SIDE, 3))
    for kernel in kernels:
        hidden = tf.nn.relu(tf.nn.conv2d(hidden, kernel, 2, "SAME"))
    return tf.nn.avg_pool2d(hidden, 2, 2, "VALID").numpy().reshape(len(images), -1) @ projection
