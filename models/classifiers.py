"""Small convolutional classifiers: the downstream learners and the frozen feature networks."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from fedgenbench.models import windows
from fedgenbench.models.base import Batch, Model
from fedgenbench.models.layers import FoldedConv2D
from fedgenbench.models.setting import Setting

layers = tf.keras.layers
_HIDDEN = {"activation": "relu", "kernel_initializer": "he_normal"}


def _pooled_trunk() -> list[tf.keras.layers.Layer]:
    """Ends in a global maximum, so what it learns in one corner holds in the others."""
    return [
        FoldedConv2D(16, 8, 4, "same", **_HIDDEN),
        layers.Conv2D(32, 3, 2, "same", **_HIDDEN),
        layers.Conv2D(32, 3, 1, "same", **_HIDDEN),
        layers.GlobalMaxPool2D(),
    ]


def _centered_trunk() -> list[tf.keras.layers.Layer]:
    """`pooled` on the window around a sprite: a quarter of the pixels, and far fewer steps."""
    return [layers.Lambda(windows.centered), *_pooled_trunk()]


def _dense_trunk() -> list[tf.keras.layers.Layer]:
    """Ends in a dense layer, so it keeps position."""
    convolutions = [layers.Conv2D(width, 4, 2, "same", **_HIDDEN) for width in (16, 32, 32, 32)]
    return [*convolutions, layers.Flatten(), layers.Dense(64, **_HIDDEN)]


def _large_trunk() -> list[tf.keras.layers.Layer]:
    """Ends in a wide dense layer, and trains with dropout."""
    return [
        layers.Conv2D(16, 5, 2, "same", **_HIDDEN),
        layers.Conv2D(32, 3, **_HIDDEN),
        layers.MaxPool2D(padding="same"),
        layers.Flatten(),
        layers.Dense(128, **_HIDDEN),
    ]


_TRUNKS = {
    "centered": _centered_trunk,
    "pooled": _pooled_trunk,
    "dense": _dense_trunk,
    "large": _large_trunk,
}


class Classifier(Model):
    """A `centered`, `pooled`, `dense` or `large` trunk under one linear layer.

    With `heads`, the class counts of several attributes, it predicts them all at once. Each label
    then is the row-major index of an example's combination of them.
    """

    settings = {"architecture": Setting("dense", "The kind of trunk.", choices=tuple(_TRUNKS))}

    def __init__(self, spec: Any, *, architecture: str, heads: Sequence[int] = ()) -> None:
        super().__init__()
        self._heads = tuple(heads) or (spec.classes,)
        self._dropout = 0.3 if architecture == "large" else 0.0
        self.trunk = tf.keras.Sequential(_TRUNKS[architecture]())
        self.head = layers.Dense(sum(self._heads), kernel_initializer="he_normal")

    def features(self, batch: Batch) -> tf.Tensor:
        return self.trunk(batch.images)

    def _logits(self, batch: Batch, dropout: float = 0.0) -> list[tf.Tensor]:
        features = self.features(batch)
        if dropout:
            features = tf.nn.experimental.stateless_dropout(features, dropout, batch.seed)
        return tf.split(self.head(features), self._heads, axis=1)

    def predict(self, batch: Batch) -> tf.Tensor:
        """The likeliest class under each head, of shape (examples, heads)."""
        return tf.stack([tf.argmax(logits, 1) for logits in self._logits(batch)], axis=1)

    def loss(self, batch: Batch) -> tf.Tensor:
        """Without a seed there is no dropout, so that gradients can be compared."""
        total, labels = 0.0, batch.labels
        dropout = 0.0 if batch.seed is None else self._dropout
        heads = zip(self._heads, self._logits(batch, dropout), strict=True)
        for classes, logits in reversed(list(heads)):
            total += tf.nn.sparse_softmax_cross_entropy_with_logits(labels % classes, logits)
            labels //= classes
        return tf.reduce_mean(total)
