"""Puts an error in one line, which points into the plug-in that caused it."""

import inspect
import re
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedgenbench.federated.api.errors import InterfaceError

PLUG_IN_ERRORS = Exception, SystemExit
"""All that foreign code can raise, short of the user's own Ctrl-C."""

_KERNEL_NAMES = re.compile(r"\{\{function_node .*?\}\}| name: *$")


def describe(error: BaseException, code: Sequence[Path] = (), culprit: Any = None) -> str:
    """The error's type, the start of its message, and the last line of `code` that it passed.

    An `InterfaceError` is noticed after a method has returned, so it points to that of `culprit`.
    """
    message = " ".join(_KERNEL_NAMES.sub("", str(error)).split())[:400]
    text = message if isinstance(error, InterfaceError) else f"{type(error).__name__}: {message}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if Path(frame.filename).resolve() in code:
            return text.rstrip(": ") + _location(frame.filename, frame.lineno, frame.line)
    return text.rstrip(": ") + (
        line_of(culprit, error.method) if isinstance(error, InterfaceError) else ""
    )


def line_of(kind: Any, method: str) -> str:
    """Where a class defines a method, unless it only inherits ours."""
    function = getattr(kind, method, None)
    if getattr(function, "__module__", "").partition(".")[0] in ("", "fedgenbench"):
        return ""
    try:
        lines, number = inspect.getsourcelines(function)  # type: ignore[arg-type]
    except (OSError, TypeError):
        return ""
    return _location(inspect.getfile(inspect.unwrap(function)), number, lines[0].strip())  # type: ignore[arg-type]


def _location(file: str, number: int | None, line: str | None) -> str:
    return f" (at {Path(file).name}, line {number}: {line})"
