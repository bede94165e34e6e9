"""The machines among which a run's clients are divided.

Each machine runs the whole program and repeats the server's steps, which are deterministic. It
takes only its own clients through theirs, and the machines then pool what they found.
"""

from typing import TypeVar

T = TypeVar("T")


class ProcessGroup:
    """One machine, which holds every client. Engines with several override `gather`."""

    rank = 0
    count = 1

    def holds(self, client: int, clients: int) -> bool:
        """Each machine has a block of neighbours, whose sum it can therefore finish alone."""
        return client * self.count // clients == self.rank

    def gather(self, value: T, *, at_first_only: bool = False) -> list[T]:
        """Every machine's value, in order. All machines must call this at the same point."""
        return [value]

    def first_failure(self, failure: T | None) -> T | None:
        """Ends a run, on whichever machine and at whichever point, and tells why it ended."""
        return failure
