"""Counts the bytes sent between the clients and the server."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any


@dataclasses.dataclass
class Traffic:
    """Bytes from the clients to the server (`up`) and back (`down`)."""

    up: int = 0
    down: int = 0


class Meter:
    """Adds traffic up by phase. The round loop empties it after every round."""

    SCORING = "scoring"
    """The phase of traffic that exists only to score a run, and is not charged to it."""

    PRIVATE = "clipped_and_noised"
    """The phase of a plug-in's sums that the runtime itself makes private."""

    def __init__(self) -> None:
        self._phase = "training"
        self._traffic: dict[str, Traffic] = {}
        self._lock = threading.Lock()
        self._viewer: Callable[[Sequence[Any]], None] | None = None

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Counts the traffic inside the block under `name`."""
        outer, self._phase = self._phase, name
        try:
            yield
        finally:
            self._phase = outer

    @contextlib.contextmanager
    def showing(self, viewer: Callable[[Sequence[Any]], None]) -> Iterator[None]:
        """Inside the block, `viewer` sees each aggregate that a generator's server gets to see."""
        outer, self._viewer = self._viewer, viewer
        try:
            yield
        finally:
            self._viewer = outer

    def show(self, aggregate: Sequence[Any]) -> None:
        if self._viewer and self._phase not in (self.SCORING, self.PRIVATE):
            self._viewer(aggregate)

    def add(self, traffic: Traffic) -> None:
        if traffic.up or traffic.down:
            with self._lock:
                total = self._traffic.setdefault(self._phase, Traffic())
                total.up += traffic.up
                total.down += traffic.down

    def take(self) -> dict[str, Traffic]:
        """Returns the traffic of each phase since the last call."""
        with self._lock:
            taken, self._traffic = self._traffic, {}
        return taken
