"""Identifies the code and the libraries behind a result."""

import functools
import hashlib
import importlib.metadata
import json
import platform
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import fedgenbench
from fedgenbench.benchmarks.core.specs import Plugin

SOURCE = Path(fedgenbench.__path__[-1])
"""The folder that holds `benchmarks`, `data`, `federated` and `models`."""

ROOT = Path(fedgenbench.__file__).resolve().parents[1]
"""The clone, or the folder into which the package was installed."""

_LIBRARIES = (
    "numpy",
    "scikit-learn",
    "scipy",
    "tensorflow",
    "tensorflow-federated",
    "tensorflow-probability",
)


@functools.cache
def _package_hash() -> bytes:
    digest = hashlib.sha256()
    for package in ("benchmarks", "data", "federated", "models"):
        for path in sorted((SOURCE / package).rglob("*")):
            if path.suffix in (".py", ".npz"):
                digest.update(path.read_bytes())
    return digest.digest()


def code_hash(plugins: Iterable[Plugin]) -> str:
    """A hash of this package's code, and of the plug-ins'."""
    digests = _package_hash(), *(plugin.key for plugin in plugins)
    return hashlib.sha256(b"".join(digests)).hexdigest()


def _commit() -> str | None:
    """The checkout's commit, or the one that pip installed from a git URL."""
    if (ROOT / ".git").exists():
        command = ["git", "-C", str(ROOT), "describe", "--always", "--dirty", "--abbrev=40"]
        try:
            described = subprocess.run([*command, "--exclude=*"], capture_output=True, text=True)
        except OSError:
            return None
        return described.stdout.strip() or None
    try:
        origin = importlib.metadata.distribution("fedgenbench").read_text("direct_url.json")
    except importlib.metadata.PackageNotFoundError:
        return None
    return json.loads(origin or "{}").get("vcs_info", {}).get("commit_id")


@functools.cache
def environment() -> dict[str, Any]:
    libraries = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {
        "package_version": fedgenbench.__version__,
        "commit": _commit(),
        "libraries": {"python": platform.python_version(), **libraries},
    }
