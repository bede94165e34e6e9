"""The update rules on TensorFlow's fused in-place kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from fedgenbench.federated.client.optimizers import Adam, Muon, Optimizer, RmsProp

Slots = Sequence[tf.Variable]


class StepInfo(NamedTuple):
    """The number of a step, from 1, and its learning rate."""

    step: tf.Tensor
    rate: tf.Tensor


def apply(
    rule: Optimizer, weight: tf.Variable, slots: Slots, gradient: tf.Tensor, info: StepInfo
) -> None:
    """Updates `weight` and its slots."""
    if isinstance(rule, Muon) and rule.takes(weight.shape):
        momentum = slots[0].assign(rule.beta1 * slots[0] + gradient)
        ahead = tf.reshape(gradient + rule.beta1 * momentum, [-1, weight.shape[-1]])
        step = tf.reshape(rule.orthogonal(ahead, tf.einsum), weight.shape)
        weight.assign_sub(info.rate * step, read_value=False)
    elif isinstance(rule, Adam):
        betas = rule.beta1, rule.beta2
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
    elif isinstance(rule, RmsProp):  # With Keras's constants.
        square = slots[0].assign(0.9 * slots[0] + 0.1 * tf.square(gradient))
        weight.assign_sub(info.rate * gradient * tf.math.rsqrt(square + 1e-7), read_value=False)
    else:
        tf.raw_ops.ResourceApplyGradientDescent(var=weight.handle, alpha=info.rate, delta=gradient)
