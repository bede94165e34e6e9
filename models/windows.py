"""Finds a sprite's centroid, and cuts out the square around it."""

import tensorflow as tf

SIDE = 32
"""Of a window that holds any sprite."""


def centroids(images: tf.Tensor) -> tf.Tensor:
    """The row and column of each square image's centre of mass, rounded; 0 for a blank one."""
    pixels, steps = images[..., 0], tf.range(images.shape[1], dtype=tf.float32)
    profiles = tf.stack([tf.reduce_sum(pixels, 2), tf.reduce_sum(pixels, 1)], axis=1)
    mass = tf.reduce_sum(profiles, -1)
    return tf.round(tf.math.divide_no_nan(tf.reduce_sum(profiles * steps, -1), mass))


def window(images: tf.Tensor, corners: tf.Tensor, side: int) -> tf.Tensor:
    """Each image's square of `side` from its own (row, column) corner, blank beyond the edge."""
    corners, size = tf.cast(tf.round(corners), tf.int32), images.shape[1]
    rows, columns = (tf.one_hot(corners[:, axis, None] + tf.range(side), size) for axis in (0, 1))
    return tf.matmul(rows @ images[..., 0], columns, transpose_b=True)[..., None]


def centered(images: tf.Tensor) -> tf.Tensor:
    return window(images, centroids(images) - SIDE // 2, SIDE)
