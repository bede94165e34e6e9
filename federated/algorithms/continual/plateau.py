"""FedWeIT's learning-rate schedule."""

import math
from typing import NamedTuple

_PATIENCE = 3
_DIVISOR = 3
_LEAST_RATE = 1e-10


class Plateau(NamedTuple):
    """The state of a reduce-on-plateau schedule. Checkpoints store these names."""

    pace: float = 1.0  # Multiplies the learning rate.
    best: float = math.inf  # The lowest validation loss so far.
    waited: int = 0  # The rounds since the loss last improved or the rate last fell.


def after(plateau: Plateau, loss: float, learning_rate: float) -> Plateau:
    pace, best, waited = plateau
    if loss < best:
        return Plateau(pace, loss, 0)
    if waited + 1 < _PATIENCE:
        return Plateau(pace, best, waited + 1)
    pace /= _DIVISOR
    return Plateau(pace if pace * learning_rate >= _LEAST_RATE else 0.0, best, 0)
