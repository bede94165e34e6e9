"""Builds and applies the small classifiers that score samples."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from fedgenbench.data.examples import DataSpec, Examples, Joined, concatenate
from fedgenbench.federated.client.keras_models import keras_factory
from fedgenbench.federated.client.model_factory import ModelFactory, Weights
from fedgenbench.federated.runtime.pool import Pool
from fedgenbench.models.base import Batch
from fedgenbench.models.chunking import at_once, chunks
from fedgenbench.models.classifiers import Classifier

_LONGEST_SIDE = 64


@functools.lru_cache(4)  # Every row of a board needs the same ones, and building is slow.
def factory_of(spec: DataSpec, architecture: str, heads: tuple[int, ...] = ()) -> ModelFactory:
    make = functools.partial(Classifier, spec, architecture=architecture, heads=heads)
    return keras_factory(make, spec.shape)


def shrunk(images: Examples | Joined) -> Examples:
    """At a size that the classifiers can afford."""
    *sides, channels = images.spec.shape
    if max(sides) <= _LONGEST_SIDE or not len(images):
        return images[:]
    height, width = (max(1, side * _LONGEST_SIDE // max(sides)) for side in sides)
    spec = dataclasses.replace(images.spec, shape=(height, width, channels), binary=False)

    def of_part(part: Examples) -> Examples:
        scaled = tf.image.resize(part.images, (height, width), "area").numpy().clip(0, 1)
        return Examples.from_images(spec, scaled, part.labels)

    parts = chunks(len(images), at_once(images.spec.shape))
    return concatenate([of_part(images[part]) for part in parts])


@functools.lru_cache(8)
def _traced(model: Classifier, method: str, shape: Sequence[int]) -> Callable[..., tf.Tensor]:
    """Unlike eager calls, a graph leaves Python's lock to the other workers."""

    @tf.function(input_signature=[tf.TensorSpec((None, *shape), tf.uint8)], autograph=False)
    def of_pixels(pixels: tf.Tensor) -> tf.Tensor:
        return getattr(model, method)(Batch(tf.cast(pixels, tf.float32) / 255, None, None, None))

    return of_pixels.get_concrete_function()


def apply(
    pool: Pool, factory: ModelFactory, weights: Weights, method: str, examples: Examples | Joined
) -> np.ndarray:
    """A classifier's `features` or `predict`, over all workers."""
    function = _traced(factory.with_weights(weights).model, method, factory.shape)
    parts = chunks(len(examples), at_once(factory.shape, 100))
    return np.concatenate(pool.map(lambda part: function(examples[part].pixels).numpy(), parts))


def accuracy(pool: Pool, factory: ModelFactory, weights: Weights, examples: Examples) -> float:
    predicted = apply(pool, factory, weights, "predict", examples)
    return float(np.mean(predicted[:, 0] == examples.labels))
