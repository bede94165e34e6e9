"""What a gradient-trained model provides, and how its methods are applied to many examples."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf


class Batch(NamedTuple):
    """The input of one training step, or of one call to a model's other methods.

    Attributes:
      images: float32 in [0, 1], of shape (examples, height, width, channels).
      labels: int32, of shape (examples,).
      seed: A seed for `tf.random.stateless_*` and TensorFlow Probability, new at each step.
      progress: The fraction of training done once this step is over; 1 outside training.
    """

    images: tf.Tensor
    labels: tf.Tensor
    seed: tf.Tensor
    progress: tf.Tensor


class Model(tf.Module):
    """The base class of generators trained by gradient descent. Define `loss` and `sample`.

    The benchmark's settings decide how it is federated. It is built many times, as
    `Model(spec, **settings)`, where `spec` is a `DataSpec`. It must keep all that it learns in
    float32 variables or Keras layers. Outside its constructor, it may draw random numbers only
    from the seeds that are passed to it.

    These methods are optional, and each one enables more metrics and plots:
      encode(batch): Returns one latent vector per example, of shape (examples, latent size).
      decode(latents, labels): Returns images in [0, 1].
      elbo(batch): Returns a lower bound on each example's log-likelihood, in nats.
      log_likelihood(batch, draws): Returns each example's log-likelihood in nats, exact or
        estimated from `draws` samples.

    Attributes:
      settings: The constructor's keyword arguments, each a `Setting`. Users set them as
        `model.<name>`.
      defaults: Overrides the benchmark's defaults, such as `training.learning_rate`.
      takes: The kinds of data that it accepts, such as `images` or `tasks`. If empty, they are
        inferred from the methods that it defines.
      group_rates: A multiplier of the learning rate for any of the `variable_groups`, by name.
    """

    settings: ClassVar[Mapping[str, Any]] = {}

    defaults: ClassVar[Mapping[str, Any]] = {}
    takes: ClassVar[Sequence[str]] = ()
    group_rates: ClassVar[Mapping[str, float]] = {}

    def loss(self, batch: Batch) -> tf.Tensor | Mapping[str, tf.Tensor]:
        """Computes the training loss. It is traced into a graph, for batches of any size.

        Args:
          batch: The examples of one step, and its seed.

        Returns:
          The scalar to minimise, or a scalar for each of the `variable_groups`, by name.
        """
        raise NotImplementedError(f"{type(self).__name__} defines no `loss`.")

    def sample(self, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Draws one image for each label.

        Args:
          labels: int32, of shape (count,). An unconditional model uses only their number.
          seed: A seed for `tf.random.stateless_*` and TensorFlow Probability.

        Returns:
          Images in [0, 1], of shape (count, height, width, channels).
        """
        raise NotImplementedError(f"{type(self).__name__} defines no `sample`.")

    def variable_groups(self) -> Mapping[str, Sequence[tf.Variable]]:
        """Assigns variables to losses. Override it if there are several losses, as in a GAN.

        Returns:
          For each key of the result of `loss`, the variables that this loss trains. By default,
          one loss trains them all.
        """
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
