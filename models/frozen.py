"""Runs convolutional networks from the weights that PyTorch trained on ImageNet."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

StateDict = Mapping[str, np.ndarray]
"""Weights by PyTorch's names, and in its layout."""

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # Of ImageNet's channels.


def normalised(images: tf.Tensor) -> tf.Tensor:
    """From pixels in [0, 1]. A grey image gets three channels."""
    return (images - tf.constant(MEAN)) / tf.constant(DEVIATION)


def folded(weights: StateDict, conv: str, norm: str, epsilon: float) -> tuple[tf.Tensor, ...]:
    """The kernel and bias of one convolution that does the work of these two layers."""
    scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + epsilon)
    kernel = weights[f"{conv}.weight"].transpose(2, 3, 1, 0) * scale
    bias = weights[f"{norm}.bias"] - scale * weights[f"{norm}.running_mean"]
    with tf.init_scope():  # As a graph's constants, they would be copied over a dozen times.
        return tf.constant(kernel), tf.constant(bias)
