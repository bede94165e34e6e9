"""Features from the stages of a ResNet-18 (He et al., 2016)."""

import tensorflow as tf

from fedgenbench.models import frozen

_SIDE = 64
_EPSILON = 1e-5


def features(weights: frozen.StateDict, images: tf.Tensor) -> tf.Tensor:
    """The mean of each channel after each of the four stages, for images in [0, 1].

    The last stage alone underrates noise and blur, to which the early ones respond.
    """

    def conv(x: tf.Tensor, name: str, norm: str, stride: int = 1) -> tf.Tensor:
        kernel, bias = frozen.folded(weights, name, norm, _EPSILON)
        margin = [kernel.shape[0] // 2] * 2  # TensorFlow's own is lopsided at stride 2.
        return tf.nn.bias_add(
            tf.nn.conv2d(x, kernel, stride, [[0, 0], margin, margin, [0, 0]]), bias
        )

    def block(x: tf.Tensor, name: str, stride: int = 1) -> tf.Tensor:
        hidden = tf.nn.relu(conv(x, f"{name}.conv1", f"{name}.bn1", stride))
        if stride > 1:
            x = conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return tf.nn.relu(x + conv(hidden, f"{name}.conv2", f"{name}.bn2"))

    x = frozen.normalised(tf.image.resize(images, (_SIDE, _SIDE), antialias=True))
    x = tf.pad(tf.nn.relu(conv(x, "conv1", "bn1", 2)), [(0, 0), (1, 1), (1, 1), (0, 0)])
    x, means = tf.nn.max_pool2d(x, 3, 2, "VALID"), []
    for stage, stride in enumerate((1, 2, 2, 2), 1):
        x = block(block(x, f"layer{stage}.0", stride), f"layer{stage}.1")
        means.append(tf.reduce_mean(x, (1, 2)))
    return tf.concat(means, 1)
