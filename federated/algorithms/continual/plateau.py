"""FedWeIT's learning-rate schedule."""

import math
from typing import NamedTuple

_PATIENCE = 3
_DIVISOR = 3
_LEAST_RATE = 1e-10


class Plateau(NamedTuple):
    """The `pace` multiplies the learning rate, and falls when a validation loss stops falling."""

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
