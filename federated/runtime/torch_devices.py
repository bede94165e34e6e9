"""The GPUs on which a run's PyTorch model computes."""

import contextlib
import queue
from collections.abc import Iterator, Sequence
from typing import ClassVar


class TorchDevices:
    """Lends each device to one client at a time. Inside its `with` block, it is the `current` one.

    Args:
      names: As PyTorch has them, such as `cuda:0`. Without any, models stay on the CPU.
      used: Gets the name of each that is borrowed.
    """

    current: ClassVar["TorchDevices"]

    def __init__(self, names: Sequence[str] = (), used: set[str] | None = None) -> None:
        self.names = list(dict.fromkeys(names))
        self.used = set() if used is None else used
        self._free: queue.SimpleQueue[str] = queue.SimpleQueue()
        for name in self.names:
            self._free.put(name)

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[str]:
        """The one that has been free for longest."""
        self.used.add(name := self._free.get())
        try:
            yield name
        finally:
            self._free.put(name)

    def __enter__(self) -> "TorchDevices":
        self._outer, TorchDevices.current = TorchDevices.current, self
        return self

    def __exit__(self, *exception: object) -> None:
        TorchDevices.current = self._outer


TorchDevices.current = TorchDevices()
