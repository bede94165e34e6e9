"""Runs the recorder in tests/released/, which is frozen, on today's package.

  python -m tests.interface tests/released/NEW_VERSION

The recorder imports our folders by their bare names, as the first release had them.
"""

import importlib
import sys
import tempfile
from pathlib import Path

from fedgenbench.__main__ import COMMANDS
from fedgenbench.federated.runtime import startup

_BARE_NAMES = [
    "benchmarks",
    *(f"benchmarks.{command}" for command in COMMANDS),
    "data",
    "data.examples",
    "federated",
    "federated.privacy",
    "federated.privacy.budget",
    "federated.privacy.ledger",
    "federated.runtime",
    "federated.runtime.handles",
]


def _call_recorder(function, *arguments):
    startup.load_tensorflow()
    modules = {name: importlib.import_module(f"fedgenbench.{name}") for name in _BARE_NAMES}
    sys.modules.update(modules)
    try:
        return getattr(importlib.import_module("tests.released.record"), function)(*arguments)
    finally:
        for name in modules:
            del sys.modules[name]


def current():
    """Every name that a program or a command line can rely on today."""
    return _call_recorder("interface")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="example-") as temporary:
        _call_recorder("record", Path(sys.argv[1]), Path(temporary))
