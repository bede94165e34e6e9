"""What a gradient-trained model provides, and how its methods are applied to many examples."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from fedgenbench.models.chunking import at_once, chunks
from fedgenbench.models.common import Batch, GradientTrained, TableBatch, draw_seed


class Model(tf.Module, GradientTrained):
    """The base class of generators trained by gradient descent. Define `loss` and `sample`.

    The benchmark's settings decide how it is federated. It is built many times, as
    `Model(spec, **settings)`, where `spec` is a `DataSpec` or a `TableSpec`. It must keep all that
    it learns in variables or Keras layers. Frozen layers, constraints and regularisers act as in
    Keras, and the run seeds dropout and noise layers. Outside its constructor, its own code may
    draw random numbers only from the seeds that are passed to it.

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
      takes: The kinds of data that it accepts, of `images`, `tasks` and `tables`. If empty, they
        are inferred from the methods that it defines.
      outside_data: Names any data or pretrained weights that it uses besides its clients'. It is
        then ranked only among such rows.
      group_rates: A multiplier of the learning rate for any of the `variable_groups`, by name.
      group_every: For any of them, n: the group steps on every nth batch, after the others have
        stepped, with a new call of `loss`. `{"generator": 5}` gives a critic five steps for one.
      group_optimizers: For any of them, `adam`, `adamw`, `muon`, `rmsprop` or `sgd`.
    """

    _compiles_well: ClassVar[bool] = False  # Whether XLA makes its steps faster.

    @property
    def trainable_variables(self) -> Sequence[tf.Variable]:
        """Unlike `tf.Module`'s, these leave out the variables of frozen Keras layers."""
        layers = (part for part in self.submodules if isinstance(part, tf.keras.layers.Layer))
        held = (tf.Module.variables.fget(layer) for layer in layers if not layer.trainable)
        frozen = {id(variable) for variables in held for variable in variables}
        return tuple(v for v in super().trainable_variables if id(v) not in frozen)

    def loss(self, batch: Any) -> tf.Tensor | Mapping[str, tf.Tensor]:
        """Computes the training loss. It is traced into a graph, for batches of any size.

        Args:
          batch: A `Batch`, or for a table a `TableBatch`.

        Returns:
          The scalar to minimise, or a scalar for each of the `variable_groups`, by name. The one
          default group is called `loss`. Further entries train nothing, and are only logged.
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

    def sample_rows(self, count: int, seed: tf.Tensor) -> tf.Tensor:
        """Draws rows of a table. By default it calls `sample`, with labels that are all 0.

        Args:
          count: How many.
          seed: A seed for `tf.random.stateless_*` and TensorFlow Probability.

        Returns:
          Whole-number codes, of shape (count, columns).
        """
        return self.sample(tf.zeros(count, tf.int32), seed)

    def local_variables(self) -> Sequence[tf.Variable]:
        """Names the variables that each client keeps to itself, as in FedPer and FedBN.

        Returns:
          The variables that are neither sent nor averaged. By default, none.
        """
        return ()

    def variable_groups(self) -> Mapping[str, Sequence[tf.Variable]]:
        """Assigns variables to losses. Override it if there are several losses, as in a GAN.

        Returns:
          For each key of the result of `loss`, the variables that this loss trains. By default,
          one loss trains them all.
        """
        return {"loss": self.trainable_variables}


def batches(examples: Any, rng: np.random.Generator, size: int = 250) -> Iterator[Any]:
    """All of `examples`, in order, for use outside training."""
    size = size if isinstance(examples, np.ndarray) else at_once(examples.spec.shape, size)
    for chunk in chunks(len(examples), size):
        part = examples[chunk]
        rest = tf.constant(draw_seed(rng)), tf.ones(())
        if isinstance(part, np.ndarray):
            yield TableBatch(tf.constant(part, tf.int32), *rest)
        else:
            yield Batch(tf.constant(part.images), tf.constant(part.labels), *rest)


def apply_in_batches(
    method: Callable[[Batch], Any], examples: Any, rng: np.random.Generator, size: int = 250
) -> np.ndarray:
    """Applies one of a model's methods to all of `examples`, and joins the results."""
    return np.concatenate([np.asarray(method(batch)) for batch in batches(examples, rng, size)])
