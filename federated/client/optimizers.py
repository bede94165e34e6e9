"""The clients' update rules and their schedule. Each framework's trainer carries them out."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np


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

    def rate(self, before_round: Any, before_step: Any, after_step: Any, ops: Any = np) -> Any:
        """The learning rate of a step, given the fractions of training done at these points.

        `ops` is NumPy, or inside a graph TensorFlow.
        """
        rate = self.learning_rate
        if self.cosine:
            done = ops.maximum(0.0, (before_step - self.warmup) / (1 - self.warmup))
            rate = rate * (1 + ops.cos(math.pi * done)) / 2
        elif self.decay:
            rate = rate * ops.minimum(1.0, (1 - before_round) / self.decay)
        return rate * ops.minimum(1.0, after_step / self.warmup) if self.warmup else rate

    def with_rule(self, name: str) -> "Optimizer":
        """The same settings under the rule of this name, if one is named."""
        return OPTIMIZERS[name](**dataclasses.asdict(self)) if name else self

    @property
    def shrinkage(self) -> float:
        return self.weight_decay


class Sgd(Optimizer):
    """Plain gradient descent."""


class Adam(Optimizer):
    """Kingma and Ba (2015), with epsilon 1e-8."""

    SLOTS = 2


class AdamW(Adam):
    """Loshchilov and Hutter (2019). Its weight decay is 0.01, unless another is set."""

    @property
    def shrinkage(self) -> float:
        return self.weight_decay or 0.01


class Muon(Adam):
    """Jordan et al. (2024): a convolution's kernel steps along its momentum, made orthogonal.

    Other weights step by Adam, to whose size the kernels' steps are scaled (Liu et al., 2025).
    """

    @staticmethod
    def takes(shape: Sequence[int]) -> bool:
        """A kernel with 16 channels or more on both sides. A dense layer would cost too much."""
        return len(shape) == 4 and sorted(shape)[2] >= 16

    @staticmethod
    def orthogonal(matrix: Any, einsum: Any) -> Any:
        """With all singular values near one size, by Newton-Schulz steps in either framework."""
        if matrix.shape[0] > matrix.shape[1]:
            return einsum("ij->ji", Muon.orthogonal(einsum("ij->ji", matrix), einsum))
        matrix = matrix / (einsum("ij,ij->", matrix, matrix) ** 0.5 + 1e-12)
        for _ in range(5):
            gram = einsum("ik,jk->ij", matrix, matrix)
            matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
        return 0.2 * math.sqrt(matrix.shape[1]) * matrix


class RmsProp(Optimizer):
    """With the constants of the model's framework."""

    SLOTS = 1


OPTIMIZERS: Mapping[str, type[Optimizer]] = {
    "adam": Adam,
    "sgd": Sgd,
    "adamw": AdamW,
    "rmsprop": RmsProp,
    "muon": Muon,
}
