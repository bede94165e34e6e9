"""FedWeIT's learning-rate schedule."""

import math
from typing import NamedTuple

_PATIENCE = 3
_DIVISOR = 3
_LEAST_RATE = 1e-10


class Plateau(NamedTuple):
    """The state of a reduce-on-plateau schedule. Checkpoints store these names.

    Attributes:
      pace: Multiplies the learning rate.
      best: The lowest validation loss so far.
      waited: The rounds since the loss last improved or the rate last fell.
    """

    pace: float = 1.0
    best: float = math.inf
    waited: int = 0


def after(plateau: Plateau, loss: float, learning_rate: float) -> Plateau:
    lr_scale, best, waited = plateau
    if loss < best:
        return Plateau(lr_scale, loss, 0)
    if waited + 1 < _PATIENCE:
        return Plateau(lr_scale, best, waited + 1)
    lr_scale /= _DIVISOR
    return Plateau(lr_scale if lr_scale * learning_rate >= _LEAST_RATE else 0.0, best, 0)
