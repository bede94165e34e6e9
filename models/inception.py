"""The 2,048 pooled features of Inception-v3 (Szegedy et al., 2016), as torchvision builds it."""

import tensorflow as tf

from fedgenbench.models import frozen

_SMALLEST_SIDE, _SIDE = 32, 299
_EPSILON = 1e-3


def features(weights: frozen.StateDict, images: tf.Tensor) -> tf.Tensor:
    """Of images in [0, 1]. Small ones are scaled to 32 pixels first, as in Seo et al. (2025)."""
    images = tf.image.resize(images, [max(side, _SMALLEST_SIDE) for side in images.shape[1:3]])
    x = frozen.normalised(tf.image.resize(images, (_SIDE, _SIDE)))

    stem = _Block(weights, "Conv2d_")
    x = stem.convs(x, "1a_3x3", stride=2, padding="VALID")
    x = _halved(stem.convs(stem.convs(x, "2a_3x3", padding="VALID"), "2b_3x3"))
    x = _halved(stem.convs(x, "3b_1x1", "4a_3x3", padding="VALID"))
    stages = {
        "5b 5c 5d": _Block.on_35,
        "6a": _Block.to_17,
        "6b 6c 6d 6e": _Block.on_17,
        "7a": _Block.to_8,
        "7b 7c": _Block.on_8,
    }
    for names, branches in stages.items():
        for name in names.split():
            x = tf.concat(branches(_Block(weights, f"Mixed_{name}.branch"), x), -1)
    return tf.reduce_mean(x, (1, 2))


def _halved(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.max_pool2d(x, 3, 2, "VALID")


class _Block:
    """The layers whose names start alike. Each kind of block is named by the side of its grid."""

    def __init__(self, weights: frozen.StateDict, prefix: str) -> None:
        self._weights = weights
        self._prefix = prefix

    def _layer(self, name: str) -> tuple[tf.Tensor, ...]:
        layer = self._prefix + name
        return frozen.folded(self._weights, f"{layer}.conv", f"{layer}.bn", _EPSILON)

    def convs(self, x: tf.Tensor, *names: str, stride: int = 1, padding: str = "SAME") -> tf.Tensor:
        for kernel, bias in map(self._layer, names):
            x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, stride, padding), bias))
        return x

    def chain(self, x: tf.Tensor, name: str, length: int) -> tf.Tensor:
        return self.convs(x, *(f"{name}_{i + 1}" for i in range(length)))

    def halving(self, x: tf.Tensor, name: str) -> tf.Tensor:
        return self.convs(x, name, stride=2, padding="VALID")

    def pooled(self, x: tf.Tensor) -> tf.Tensor:
        """The mean commutes with the 1×1 convolution, and is cheaper on its fewer channels."""
        kernel, bias = self._layer("_pool")
        padded = tf.pad(tf.nn.conv2d(x, kernel, 1, "SAME"), [(0, 0), (1, 1), (1, 1), (0, 0)])
        return tf.nn.relu(tf.nn.avg_pool2d(padded, 3, 1, "VALID") + bias)

    def on_35(self, x: tf.Tensor) -> list[tf.Tensor]:
        wide = [self.chain(x, "5x5", 2), self.chain(x, "3x3dbl", 3)]
        return [self.convs(x, "1x1"), *wide, self.pooled(x)]

    def to_17(self, x: tf.Tensor) -> list[tf.Tensor]:
        deep = self.halving(self.chain(x, "3x3dbl", 2), "3x3dbl_3")
        return [self.halving(x, "3x3"), deep, _halved(x)]

    def on_17(self, x: tf.Tensor) -> list[tf.Tensor]:
        wide = [self.chain(x, "7x7", 3), self.chain(x, "7x7dbl", 5)]
        return [self.convs(x, "1x1"), *wide, self.pooled(x)]

    def to_8(self, x: tf.Tensor) -> list[tf.Tensor]:
        deep = self.halving(self.chain(x, "7x7x3", 3), "7x7x3_4")
        return [self.halving(self.chain(x, "3x3", 1), "3x3_2"), deep, _halved(x)]

    def on_8(self, x: tf.Tensor) -> list[tf.Tensor]:
        forks = {"3x3_2": self.chain(x, "3x3", 1), "3x3dbl_3": self.chain(x, "3x3dbl", 2)}
        wide = [self.convs(stem, name + end) for name, stem in forks.items() for end in "ab"]
        return [self.convs(x, "1x1"), *wide, self.pooled(x)]
