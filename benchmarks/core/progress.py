"""Tells the user, on standard error, what is going on and how long it will take."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

import tqdm

_SECONDS_BETWEEN_LINES = 15


_listeners: list[Callable[[str], None]] = []


@contextlib.contextmanager
def redirected(listener: Callable[[str], None]) -> Iterator[None]:
    """Sends this process's messages elsewhere."""
    _listeners.insert(0, listener)
    try:
        yield
    finally:
        del _listeners[0]


def say(message: str) -> None:
    if _listeners:
        _listeners[0](message)
        return
    with contextlib.suppress(OSError):  # A log on a full disk must not end the run.
        print(f"{message}\n", end="", file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 100 * 60 else f"{seconds / 3600:.1f} h"


@contextlib.contextmanager
def rounds(label: str, done: int, total: int) -> Iterator[Callable[[int, float | None], None]]:
    """Yields a function to call with each round and its loss: a bar on a terminal, else lines."""
    if sys.stderr.isatty() and not _listeners:
        layout = "  {desc} {bar:30} round {n}/{total}{postfix}, {remaining} left"
        with tqdm.tqdm(
            desc=label, initial=done, total=total, bar_format=layout, leave=False
        ) as bar:

            def advance(number: int, loss: float | None) -> None:
                bar.set_postfix_str(_loss(loss).removeprefix(", "), refresh=False)
                bar.update(number - bar.n)

            yield advance
        return

    first_finished = last_line = 0.0

    def report(number: int, loss: float | None) -> None:
        nonlocal first_finished, last_line
        now = time.monotonic()
        if number == done + 1:  # The first round also compiles, so it predicts nothing.
            first_finished = now
        elif number < total and (not last_line or now - last_line >= _SECONDS_BETWEEN_LINES):
            left = (now - first_finished) / (number - done - 1) * (total - number)
            if left >= 1:
                say(f"  {label}: round {number}/{total}{_loss(loss)}, {duration(left)} left")
                last_line = now

    yield report


def counter(label: str, done: int, total: int) -> Callable[[int], None]:
    """A function to call with the count so far. Work that ends soon shows nothing."""
    started = last_line = time.monotonic()

    def report(count: int) -> None:
        nonlocal last_line
        if (now := time.monotonic()) - last_line >= _SECONDS_BETWEEN_LINES and count < total:
            left = (now - started) / (count - done) * (total - count)
            say(f"  {label}: {count}/{total}, {duration(left)} left")
            last_line = now

    return report


def _loss(value: float | None) -> str:
    return "" if value is None else f", loss {value:.4g}"
