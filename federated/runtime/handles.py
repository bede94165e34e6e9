"""Values that live at the clients."""

from collections.abc import Callable, Sequence
from typing import Any


class AtClients:
    """One value per member of a cohort, opaque to server-side code.

    It can be mapped client by client, or passed to a TFF computation. It has no indexing and no
    iteration, so the only way from it to the server is an aggregation, which is metered.
    """

    def __init__(
        self, count: int, produce: Callable[[int], Any], here: Sequence[int] | None = None
    ) -> None:
        """`produce(position)` runs on the client's thread, each time that the value is needed.

        If the clients are divided among machines, `here` has the positions of this one's.
        """
        self._count = count
        self._produce = produce
        self._here = here

    @classmethod
    def of(cls, values: Sequence[Any]) -> "AtClients":
        return cls(len(values), values.__getitem__)

    def map(self, function: Callable[..., Any], *others: "AtClients") -> "AtClients":
        """Applies a function on each client. It runs lazily, each time that the value is needed.

        Args:
          function: Takes a client's value in this handle, then its value in each of `others`.
          *others: Further handles to values on the same clients.

        Returns:
          A handle to the results, which stay on the clients.
        """
        handles = (self, *others)
        return like(self, lambda position: function(*(open_at(h, position) for h in handles)))

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<values at {self._count} clients>"


def open_at(handle: AtClients, position: int) -> Any:
    """Reads one client's value. Only for code that acts as the client at `position`."""
    return handle._produce(position)


def like(cohort: AtClients, produce: Callable[[int], Any]) -> AtClients:
    """A handle to `produce(position)` on each of the clients of `cohort`."""
    return AtClients(len(cohort), produce, cohort._here)


def positions_here(handle: AtClients) -> Sequence[int]:
    return range(len(handle)) if handle._here is None else handle._here


def is_divided(handle: AtClients) -> bool:
    return handle._here is not None
