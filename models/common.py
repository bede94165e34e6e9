"""What models of both frameworks share. It imports neither."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np


class Batch(NamedTuple):
    """The input of one training step, or of one call to a model's other methods.

    Attributes:
      images: float32 in [0, 1], of shape (examples, height, width, channels).
      labels: int32, of shape (examples,).
      seed: A seed for `tf.random.stateless_*` and TensorFlow Probability, new at each step.
      progress: The fraction of training done once this step is over; 1 outside training.
    """

    images: Any
    labels: Any
    seed: Any
    progress: Any


class TableBatch(NamedTuple):
    """What a model of tables gets in place of a `Batch`.

    Attributes:
      rows: int32, of shape (examples, columns). Column i has codes from 0 to `spec.sizes[i] - 1`.
      seed: As in a `Batch`.
      progress: As in a `Batch`.
    """

    rows: Any
    seed: Any
    progress: Any


class GradientTrained:
    """The attributes that `Model` and `TorchModel` share. `Model` describes them."""

    settings: ClassVar[dict[str, Any]] = {}
    defaults: ClassVar[Mapping[str, Any]] = {}
    takes: ClassVar[Sequence[str]] = ()
    outside_data: ClassVar[str] = ""
    group_rates: ClassVar[Mapping[str, float]] = {}
    group_every: ClassVar[Mapping[str, int]] = {}
    group_optimizers: ClassVar[Mapping[str, str]] = {}

    _in_torch: ClassVar[bool] = False


def draw_seed(rng: np.random.Generator) -> np.ndarray:
    """A seed for TensorFlow's stateless random operations."""
    return rng.integers(2**31, size=2, dtype=np.int32)
