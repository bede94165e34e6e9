"""Lets work go on when the reader of its output, such as `head`, has seen enough."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO


class Output:
    """A stream that drops what is written once its pipe is broken."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self.is_broken = stream, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._unless_broken():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._unless_broken():
            self._stream.flush()

    @contextlib.contextmanager
    def _unless_broken(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            self.is_broken = True
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextlib.contextmanager
def outlasting_readers() -> Iterator[Output]:
    """Makes standard output and standard error such streams, and yields the first."""
    out: Any = Output(sys.stdout)
    err: Any = Output(sys.stderr)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            yield out
        finally:
            with contextlib.suppress(OSError):  # A full disk is for the writer to report.
                out.flush()
