"""What a gradient-trained model provides, and how its methods are applied to many examples."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf


class Batch(NamedTuple):
    """The examples of one step, and all else that the step may depend on.

    Attributes:
      images: float32 in [0, 1], of shape (examples, height, width, channels).
      labels: int32, of shape (examples,).
      seed: A seed for `tf.random.stateless_*` and TensorFlow Probability, new at each step.
      progress: The share of training done once this step is over; 1 outside training.
    """

    images: tf.Tensor
    labels: tf.Tensor
    seed: tf.Tensor
    progress: tf.Tensor


class Model(tf.Module):
    """A generator given by a loss and a sampler. How it is federated is a setting.

    It is built as `Model(spec, **settings)`, many times, and keeps all that it learns in float32
    variables (Keras layers will do). Its only randomness comes from the seeds that it is given.

    These methods are optional; each one unlocks metrics and pictures:
      encode(batch): One code per example, of shape (examples, code size).
      decode(codes, labels): Images in [0, 1].
      elbo(batch): A lower bound on each example's log-likelihood, in nats.
      log_likelihood(batch, draws): Each example's log-likelihood, exact or estimated from
        `draws` samples.
    """

    settings: ClassVar[Mapping[str, Any]] = {}
    """The constructor's keyword arguments, each a `Setting`. Users set them as `model.<name>`."""

    defaults: ClassVar[Mapping[str, Any]] = {}
    """Its own defaults for a benchmark's training settings, such as `training.learning_rate`."""

    takes: ClassVar[Sequence[str]] = ()
    """Its kinds of data, of `images`, `tasks` and `tables`. By default, its methods tell."""

    group_rates: ClassVar[Mapping[str, float]] = {}
    """Multiplies the learning rate of the named `variable_groups`."""

    def loss(self, batch: Batch) -> tf.Tensor | Mapping[str, tf.Tensor]:
        """The scalar to minimise, or one scalar for each of the `variable_groups`."""
        raise NotImplementedError(f"{type(self).__name__} defines no `loss`.")

    def sample(self, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Draws one image in [0, 1] for each label. An unconditional model only counts them."""
        raise NotImplementedError(f"{type(self).__name__} defines no `sample`.")

    def variable_groups(self) -> Mapping[str, Sequence[tf.Variable]]:
        """The variables that each named loss trains, such as a GAN's two players."""
        return {"loss": self.trainable_variables}


def draw_seed(rng: np.random.Generator) -> np.ndarray:
    """A seed for TensorFlow's stateless random operations."""
    return rng.integers(2**31, size=2, dtype=np.int32)


def chunks(count: int, size: int = 250) -> list[slice]:
    """Cuts `count` examples into pieces small enough to pass through a network at once."""
    return [slice(start, start + size) for start in range(0, count, size)]


def batches(examples: Any, rng: np.random.Generator, size: int = 250) -> Iterator[Batch]:
    """All of `examples`, in order, for use outside training."""
    for chunk in chunks(len(examples), size):
        part = examples[chunk]
        fields = part.images, part.labels, draw_seed(rng), np.float32(1)
        yield Batch(*map(tf.convert_to_tensor, fields))


def apply_in_batches(
    method: Callable[[Batch], Any], examples: Any, rng: np.random.Generator, size: int = 250
) -> np.ndarray:
    """Applies one of a model's methods to all of `examples`, and joins the results."""
    return np.concatenate([np.asarray(method(batch)) for batch in batches(examples, rng, size)])
