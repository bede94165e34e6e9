"""Joins the user's Ray cluster, or starts a private one that nothing outside can reach."""

import contextlib
import importlib.util
import logging
import os
import socket
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

from fedgenbench.data.errors import InputError
from fedgenbench.federated.runtime.pool import available_cores

_VERSION = "2.52"  # Pinned, since three private names are patched for lack of a switch.
_LOOPBACK = "127.0.0.1"
_OBJECT_STORE_BYTES = 2**30
_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.CRITICAL}


def require_ray() -> None:
    cure = f"Run: pip install 'ray~={_VERSION}.0'"
    if importlib.util.find_spec("ray") is None:
        raise InputError(f"--engine=ray needs Ray. {cure}")
    from ray import __version__ as found

    if not found.startswith(f"{_VERSION}."):
        raise InputError(f"--engine=ray needs Ray {_VERSION}, and this is {found}. {cure}")


@contextlib.contextmanager
def contacting_nobody() -> Iterator[None]:
    """Even with dashboard and reports off, the API server asks cloud providers where it runs."""
    with (
        mock.patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"),
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield


@contextlib.contextmanager
def on_loopback() -> Iterator[None]:
    """Otherwise Ray swaps the loopback address for the machine's public one."""
    with (
        mock.patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        contacting_nobody(),
    ):
        yield


@contextlib.contextmanager
def session(address: str | None) -> Iterator[None]:
    """A connection that the calling program has made already is used, and left open."""
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")  # Or it misses its metrics agent aloud.
    import ray

    if ray.is_initialized():
        yield
        return
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore", category=FutureWarning))
        # If a connection ended, the next call would start a Ray of its own, open to all.
        stack.enter_context(mock.patch("ray._private.auto_init_hook.enable_auto_connect", False))
        if not address or address.startswith((f"{_LOOPBACK}:", "localhost:")):
            stack.enter_context(on_loopback())
        if address:
            options: dict[str, Any] = {"address": address}
            if address != "auto":
                # Ray would take the address that leads to the internet, which nodes may not reach.
                own = _own_address_towards(address)
                options |= {} if "//" in address else {"_node_ip_address": own}
        else:
            # Its sockets' paths may have 107 characters, which $TMPDIR could use up.
            folder = tempfile.TemporaryDirectory(
                prefix="ray-", dir="/tmp", ignore_cleanup_errors=True
            )
            options = {
                "address": "local",
                "num_cpus": available_cores(),
                "include_dashboard": False,
                "object_store_memory": _OBJECT_STORE_BYTES,
                "_node_ip_address": _LOOPBACK,
                "_temp_dir": stack.enter_context(folder),
            }
        stack.callback(ray.shutdown)
        try:
            ray.init(**options, **_QUIET)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise InputError(f"Cannot use Ray at {address or _LOOPBACK}: {error}") from None
        yield


def _own_address_towards(address: str) -> str:
    """Also fails at once if nothing answers there, where Ray would retry for minutes."""
    host, _, port = address.rpartition("//")[2].rpartition(":")
    try:
        with socket.create_connection((host, int(port)), timeout=10) as connection:
            return connection.getsockname()[0]
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"No Ray cluster answers at {address} ({error}). Give the HOST:PORT that `ray start "
            "--head` printed, or leave --ray_address out."
        ) from None
