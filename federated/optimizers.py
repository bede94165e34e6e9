"""Client optimisers, on TensorFlow's fused in-place kernels."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """An update rule that keeps `SLOTS` arrays beside each variable."""

    learning_rate: float
    SLOTS: ClassVar[int] = 0

    def apply(
        self,
        variable: tf.Variable,
        slots: Sequence[tf.Variable],
        gradient: tf.Tensor,
        step: tf.Tensor,
    ) -> None:
        """Updates `variable` and its slots. `step` counts from 1."""
        raise NotImplementedError


class Sgd(Optimizer):
    def apply(
        self,
        variable: tf.Variable,
        slots: Sequence[tf.Variable],
        gradient: tf.Tensor,
        step: tf.Tensor,
    ) -> None:
        tf.raw_ops.ResourceApplyGradientDescent(
            var=variable.handle, alpha=self.learning_rate, delta=gradient
        )


class Adam(Optimizer):
    """Kingma and Ba (2015), with decays 0.9 and 0.999 and epsilon 1e-8."""

    SLOTS = 2

    def apply(
        self,
        variable: tf.Variable,
        slots: Sequence[tf.Variable],
        gradient: tf.Tensor,
        step: tf.Tensor,
    ) -> None:
        decays = 0.9, 0.999
        first, second = (tf.pow(decay, tf.cast(step, tf.float32)) for decay in decays)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=slots[0].handle,
            v=slots[1].handle,
            beta1_power=first,
            beta2_power=second,
            lr=self.learning_rate,
            beta1=decays[0],
            beta2=decays[1],
            # The kernel adds epsilon before correcting the bias; this undoes that.
            epsilon=1e-8 * tf.sqrt(1 - second),
            grad=gradient,
        )


OPTIMIZERS: dict[str, type[Optimizer]] = {"sgd": Sgd, "adam": Adam}
