"""Client optimisers, on TensorFlow's fused in-place kernels."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import tensorflow as tf


class StepInfo(NamedTuple):
    """The number of a step, from 1, and its learning rate."""

    step: tf.Tensor
    rate: tf.Tensor


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """An update rule that keeps `SLOTS` arrays beside each variable.

    Attributes:
      learning_rate: The initial learning rate.
      decay: The final fraction of training over which the rate falls linearly, round by round.
    """

    learning_rate: float
    decay: float = 0.0
    SLOTS: ClassVar[int] = 0

    def rate(self, progress: tf.Tensor) -> tf.Tensor | float:
        """The learning rate of a round, given the fraction of training done before it."""
        if not self.decay:
            return self.learning_rate
        return self.learning_rate * tf.minimum(1.0, (1 - progress) / self.decay)

    def apply(
        self,
        variable: tf.Variable,
        slots: Sequence[tf.Variable],
        gradient: tf.Tensor,
        info: StepInfo,
    ) -> None:
        """Updates `variable` and its slots."""
        raise NotImplementedError


class Sgd(Optimizer):
    def apply(
        self,
        variable: tf.Variable,
        slots: Sequence[tf.Variable],
        gradient: tf.Tensor,
        info: StepInfo,
    ) -> None:
        tf.raw_ops.ResourceApplyGradientDescent(
            var=variable.handle, alpha=info.rate, delta=gradient
        )


@dataclasses.dataclass(frozen=True)
class Adam(Optimizer):
    """Kingma and Ba (2015), with β₂ = 0.999 and epsilon 1e-8."""

    beta1: float = 0.9

    SLOTS = 2

    def apply(
        self,
        variable: tf.Variable,
        slots: Sequence[tf.Variable],
        gradient: tf.Tensor,
        info: StepInfo,
    ) -> None:
        betas = self.beta1, 0.999
        first, second = (tf.pow(beta, tf.cast(info.step, tf.float32)) for beta in betas)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=slots[0].handle,
            v=slots[1].handle,
            beta1_power=first,
            beta2_power=second,
            lr=info.rate,
            beta1=betas[0],
            beta2=betas[1],
            # The kernel adds epsilon before correcting the bias; this undoes that.
            epsilon=1e-8 * tf.sqrt(1 - second),
            grad=gradient,
        )
