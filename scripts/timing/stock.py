"""TFF's own runtime, as the baseline for timings and the oracle for tests.

Its worker listens on every network interface without authentication, and outlives Python. So it
is only ever started in a private network namespace, in a process group that is ended by its id.
"""

import contextlib
import fcntl
import multiprocessing
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from multiprocessing import connection
from typing import Any


def isolation() -> list[str] | None:
    """The command prefix that gives a private network namespace, if this machine allows one."""
    for prefix in (["unshare", "-n"], ["unshare", "-rn"]):
        with contextlib.suppress(OSError):
            if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
                return prefix
    return None


@contextlib.contextmanager
def process(
    prefix: list[str], module: str, *arguments: str, python: str = sys.executable, **options: Any
) -> Iterator[Any]:
    """Runs a Python module, and ends it and all that it started when the block is left."""
    command = [*prefix, python, "-m", module, *arguments]
    with subprocess.Popen(command, start_new_session=True, text=True, **options) as child:
        try:
            yield child
        finally:
            send(child.pid, signal.SIGKILL)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


def start_watched(workers: Sequence[multiprocessing.Process]) -> None:
    """This process ends as soon as one of them does, or it would wait for that one for ever."""

    def watch() -> None:
        connection.wait([worker.sentinel for worker in workers])
        print("A worker has died.", file=sys.stderr, flush=True)
        for worker in workers:
            worker.kill()  # They hold the pipe on which the timings are awaited.
        os._exit(1)

    for worker in workers:
        worker.start()
    if workers:
        threading.Thread(target=watch, daemon=True).start()


def family(pid: int) -> list[Any]:
    """A process and its descendants, if it lives."""
    import psutil

    try:
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def send(pid: int, number: int) -> None:
    for member in family(pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(member.pid, number)


def raise_loopback() -> None:
    """A new namespace has no address at all until then. Refuses any other namespace."""
    get_flags, set_flags, up = 0x8913, 0x8914, 1
    with socket.socket() as control:
        reply = fcntl.ioctl(control, get_flags, struct.pack("16sH22x", b"lo", 0))
        (flags,) = struct.unpack_from("H", reply, 16)
        if flags & up:
            raise RuntimeError("This may only start in a new network namespace.")
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", flags | up))


def context() -> Any:
    """The stock execution context. Call it only in a `process` with the `isolation` prefix."""
    import tensorflow_federated as tff

    raise_loopback()
    return tff.backends.native.create_sync_local_cpp_execution_context()
