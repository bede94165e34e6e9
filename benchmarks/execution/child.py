"""Calls a function in a child process, so that a crash or a hang there does not end this one.

Each thread has one child, which is kept for its next call, since TensorFlow is slow to start. The
child is a new interpreter: a fork is unsafe under TensorFlow, and `multiprocessing` would run the
user's script again.
"""

import contextlib
import ctypes
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, TextIO, TypeVar

import cloudpickle

T = TypeVar("T")

IN_PROCESS = "FEDGENBENCH_IN_PROCESS"
TIMED_OUT = "it took longer than --timeout"
_DIE_WITH_PARENT = 1  # PR_SET_PDEATHSIG.
_POLL_SECONDS = 0.2
_SECONDS_TO_END = 30
_START = "import sys; sys.path[:] = {path!r}; import {module} as child; child.serve{arguments}"

notes: dict[str, Any] = {}
"""In a child: what it, and those that died before it in this call, have noted."""

_thread = threading.local()
_parent: Connection | None = None
_sending = threading.RLock()
_started = time.time()


class LostError(Exception):
    """The process that was doing the work has died. The message says how."""


def is_child() -> bool:
    return _parent is not None


def is_wanted() -> bool:
    """Whether work that may crash should leave this process."""
    return not is_child() and os.environ.get(IN_PROCESS, "0") in ("", "0")


def note(key: str, value: Any) -> None:
    """Leaves a value with the parent, if there is one. None marks work that may kill this child.

    If it does, a new child repeats the call, and finds the `LostError` under `key` in `notes`.
    """
    _send("note", (key, value))


def call(function: Callable[[], T], ending: threading.Event | None = None) -> T:
    """Returns or raises what `function` does, or else raises `LostError`.

    A call with `ending` is safe to kill. That happens once the event is set, and at Ctrl-C.
    """
    noted: dict[str, Any] = {}
    while True:
        if not (hasattr(_thread, "child") and _thread.child.is_alive()):
            _thread.child = _Child()
        try:
            value, error = _thread.child.ask(function, noted, ending)
        except BaseException as cause:
            at_risk = [key for key, value in noted.items() if value is None]
            vars(_thread).pop("child").stop(at_once=bool(at_risk or ending))
            if not (at_risk and isinstance(cause, LostError)):
                raise
            noted |= dict.fromkeys(at_risk, cause)
        else:
            if error:
                raise error
            return value


def replace_if_outdated(purpose: object = None) -> None:
    """Ends this thread's child if it served another `purpose`, or a file of its has been edited."""
    earlier, _thread.purpose = getattr(_thread, "purpose", purpose), purpose
    with contextlib.suppress(LostError):
        if hasattr(_thread, "child") and (purpose != earlier or call(_is_outdated)):
            del _thread.child


class _Child:
    """The parent's side."""

    def __init__(self) -> None:
        (its_input, requests), (replies, its_output) = os.pipe(), os.pipe()
        arguments = its_input, its_output, os.getpid()
        code = _START.format(path=list(map(str, sys.path)), module=__name__, arguments=arguments)
        self._process = subprocess.Popen([sys.executable, "-c", code], pass_fds=arguments[:2])
        os.close(its_input)
        os.close(its_output)
        self._requests, self._replies = open(requests, "wb"), Connection(replies)  # noqa: SIM115
        self._end = weakref.finalize(self, _end, self._process, self._requests, self._replies)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(
        self, function: Callable[[], Any], noted: dict[str, Any], ending: threading.Event | None
    ) -> tuple[Any, Exception | None]:
        surroundings = os.getcwd(), dict(os.environ), sys.path, noted
        with contextlib.suppress(BrokenPipeError):
            cloudpickle.dump(surroundings, self._requests)
            cloudpickle.dump(function, self._requests)
            self._requests.flush()
        for kind, content in self._messages(ending):
            if kind == "outcome":
                return content
            if kind == "note":
                noted.update([content])
                continue
            try:
                print(content, end="", file=getattr(sys, kind), flush=True)
            except OSError:  # A log on a full disk must not end a run, but a lost table counts.
                if kind == "stdout" and not ending:
                    raise
        raise LostError(_cause_of_death(self._process.wait()))

    def _messages(self, ending: threading.Event | None) -> Iterator[tuple[str, Any]]:
        """Until it dies. A process that it has forked may keep the pipe open for longer."""
        with contextlib.suppress(OSError, EOFError):
            while self.is_alive() or self._replies.poll():
                if ending and ending.is_set():
                    self._process.kill()
                if self._replies.poll(_POLL_SECONDS):
                    yield self._replies.recv()

    def stop(self, at_once: bool) -> None:
        if at_once:
            self._process.kill()
        self._end()


def _end(process: subprocess.Popen[bytes], *pipes: Any) -> None:
    """Interrupts it and waits, since it may have to shut Ray down. Ctrl-C ends the wait."""
    process.send_signal(signal.SIGUSR1)
    for pipe in pipes:
        with contextlib.suppress(OSError):
            pipe.close()
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_END)
    finally:
        process.kill()
        process.wait()


def _cause_of_death(code: int) -> str:
    """Takes an exit status, or minus the number of a signal."""
    if code >= 0:
        return f"its process exited with the status {code}"
    if code == -signal.SIGALRM:
        return TIMED_OUT
    if code == -signal.SIGKILL:
        return "its process was killed, perhaps for lack of memory"
    return f"its process crashed ({signal.strsignal(-code)})"


def serve(requests: int, replies: int, parent: int) -> None:
    """The child's whole life. It dies with its parent, which may hold a run's lock."""
    global _parent
    signal.signal(signal.SIGINT, lambda *_: None)  # The parent decides what Ctrl-C does.
    signal.signal(signal.SIGUSR1, signal.default_int_handler)
    ctypes.CDLL(None).prctl(_DIE_WITH_PARENT, signal.SIGKILL)
    _parent = Connection(replies)
    sys.stdout, sys.stderr = _Relay("stdout", sys.stdout), _Relay("stderr", sys.stderr)  # type: ignore[assignment]
    with open(requests, "rb") as source, contextlib.suppress(EOFError, KeyboardInterrupt):
        while os.getppid() == parent:
            folder, variables, sys.path[:], noted = pickle.load(source)
            os.chdir(folder)
            for mapping, content in (os.environ, variables), (notes, noted):
                mapping.clear()
                mapping.update(content)
            _send("outcome", _outcome(pickle.load(source)))


def _outcome(function: Callable[[], Any]) -> tuple[Any, Exception | None]:
    try:
        return function(), None
    except Exception as error:
        error.add_note(f"In the child process:\n{traceback.format_exc()}")
        return None, error


def _send(kind: str, content: Any) -> None:
    if _parent is not None:
        with _sending, contextlib.suppress(BrokenPipeError):
            _parent.send_bytes(cloudpickle.dumps((kind, content)))


class _Relay:
    """Writes to the parent's stream of this name, which may be a notebook's cell."""

    def __init__(self, kind: str, stream: TextIO) -> None:
        self._kind, self._stream = kind, stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        _send(self._kind, text)
        return len(text)


def _is_outdated() -> bool:
    for module in list(sys.modules.values()):
        # A `file.py:Name` has no spec, and is read afresh for each run.
        with contextlib.suppress(AttributeError, KeyError, OSError, TypeError):
            if _started < os.path.getmtime(vars(module)["__spec__"].origin) < time.time():
                return True
    return False
