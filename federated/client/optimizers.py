"""Client optimisers, on TensorFlow's fused in-place kernels."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import tensorflow as tf

Slots = Sequence[tf.Variable]


class StepInfo(NamedTuple):
    """The number of a step, from 1, and its learning rate."""

    step: tf.Tensor
    rate: tf.Tensor


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """An update rule that keeps `SLOTS` arrays beside each variable."""

    learning_rate: float
    decay: float = 0.0  # The last share of training, where the rate falls linearly, round by round.
    beta1: float = 0.9  # Adam's decay of its first moment.
    beta2: float = 0.999
    warmup: float = 0.0  # The first share of training, where it rises linearly, step by step.
    cosine: bool = False  # It then falls along half a cosine, step by step, in place of `decay`.
    weight_decay: float = 0.0  # Each step first shrinks the weights by this times the rate.
    clip_norm: float = 0.0  # If not 0, the longest that a group's gradient may be, as one vector.
    SLOTS: ClassVar[int] = 0

    def rate(self, before_round: Any, before_step: Any, after_step: Any) -> Any:
        """The learning rate of a step, given the fractions of training done at these points."""
        rate = self.learning_rate
        if self.cosine:
            done = tf.maximum(0.0, (before_step - self.warmup) / (1 - self.warmup))
            rate = rate * (1 + tf.cos(math.pi * done)) / 2
        elif self.decay:
            rate = rate * tf.minimum(1.0, (1 - before_round) / self.decay)
        return rate * tf.minimum(1.0, after_step / self.warmup) if self.warmup else rate

    def with_rule(self, name: str) -> "Optimizer":
        """The same settings under the rule of this name, if one is named."""
        return OPTIMIZERS[name](**dataclasses.asdict(self)) if name else self

    @property
    def shrinkage(self) -> float:
        return self.weight_decay

    def apply(self, weight: tf.Variable, slots: Slots, gradient: tf.Tensor, info: StepInfo) -> None:
        """Updates `weight` and its slots."""
        raise NotImplementedError


class Sgd(Optimizer):
    def apply(self, weight: tf.Variable, slots: Slots, gradient: tf.Tensor, info: StepInfo) -> None:
        tf.raw_ops.ResourceApplyGradientDescent(var=weight.handle, alpha=info.rate, delta=gradient)


class Adam(Optimizer):
    """Kingma and Ba (2015), with epsilon 1e-8."""

    SLOTS = 2

    def apply(self, weight: tf.Variable, slots: Slots, gradient: tf.Tensor, info: StepInfo) -> None:
        betas = self.beta1, self.beta2
        first, second = (tf.pow(beta, tf.cast(info.step, tf.float32)) for beta in betas)
        tf.raw_ops.ResourceApplyAdam(
            var=weight.handle,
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


class AdamW(Adam):
    """Loshchilov and Hutter (2019). Its weight decay is 0.01, unless another is set."""

    @property
    def shrinkage(self) -> float:
        return self.weight_decay or 0.01


class RmsProp(Optimizer):
    """With Keras's constants: a decay of 0.9, and epsilon 1e-7 under the root."""

    SLOTS = 1

    def apply(self, weight: tf.Variable, slots: Slots, gradient: tf.Tensor, info: StepInfo) -> None:
        square = slots[0].assign(0.9 * slots[0] + 0.1 * tf.square(gradient))
        weight.assign_sub(info.rate * gradient * tf.math.rsqrt(square + 1e-7), read_value=False)


OPTIMIZERS: Mapping[str, type[Optimizer]] = {
    "adam": Adam,
    "sgd": Sgd,
    "adamw": AdamW,
    "rmsprop": RmsProp,
}
