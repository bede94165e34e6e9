"""Which examples a client trains on in a round."""

import dataclasses
from collections.abc import Callable

import numpy as np


@dataclasses.dataclass(frozen=True)
class ClientWork:
    """How long training lasts: `rounds` times `local_steps`, or else `local_epochs`."""

    rounds: int
    batch_size: int
    local_steps: int = 0
    local_epochs: int = 0

    def steps(self, examples: int) -> int:
        """The steps that a client with this many examples takes in a round."""
        if not examples:
            return 0
        return self.local_steps or self.local_epochs * max(1, examples // self.batch_size)

    def batch_indices(
        self, examples: int, round_number: int, epoch_rng: Callable[[int], np.random.Generator]
    ) -> np.ndarray:
        """The indices of a round's examples, of shape (steps, batch size). Rounds count from 1.

        A client goes through shuffled epochs, one after another, and drops incomplete batches.
        Each round continues where the last ended, which follows from the round's number alone.
        """
        steps, size = self.steps(examples), min(self.batch_size, examples)
        if not steps:
            return np.zeros((0, 0), np.int64)
        per_epoch = examples // size
        first_epoch, offset = divmod((round_number - 1) * steps, per_epoch)
        epochs = range(first_epoch, first_epoch + -(-(offset + steps) // per_epoch))
        stream = [epoch_rng(epoch).permutation(examples)[: per_epoch * size] for epoch in epochs]
        return np.concatenate(stream).reshape(-1, size)[offset : offset + steps]
