"""fedgenbench: a benchmark suite for federated generative models.

This module is the whole public interface. Names load on first use, so that importing it does not
import TensorFlow.
"""

import importlib
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from benchmarks.custom.own_benchmark import image_benchmark
    from benchmarks.definitions import Metric
    from benchmarks.fedssyn.export import FedssynData, load_fedssyn
    from benchmarks.resampling import sample
    from benchmarks.results import Result, load_result
    from benchmarks.runner import run
    from benchmarks.settings import Setting
    from data.errors import InputError
    from data.examples import DataSpec
    from data.sprite_renderer import render_dsprites
    from data.tables.schema import TableSpec
    from federated.federation import Federation
    from federated.process import Process
    from federated.protocol import Client, Protocol
    from models.base import Batch, Model

__all__ = [
    "Batch",
    "Client",
    "DataSpec",
    "Federation",
    "FedssynData",
    "InputError",
    "Metric",
    "Model",
    "Process",
    "Protocol",
    "Result",
    "Setting",
    "TableSpec",
    "image_benchmark",
    "load_fedssyn",
    "load_result",
    "render_dsprites",
    "run",
    "sample",
]

_HOMES = {
    "benchmarks.custom.own_benchmark": ("image_benchmark",),
    "benchmarks.definitions": ("Metric",),
    "benchmarks.fedssyn.export": ("FedssynData", "load_fedssyn"),
    "benchmarks.resampling": ("sample",),
    "benchmarks.results": ("Result", "load_result"),
    "benchmarks.runner": ("run",),
    "benchmarks.settings": ("Setting",),
    "data.errors": ("InputError",),
    "data.examples": ("DataSpec",),
    "data.sprite_renderer": ("render_dsprites",),
    "data.tables.schema": ("TableSpec",),
    "federated.federation": ("Federation",),
    "federated.process": ("Process",),
    "federated.protocol": ("Client", "Protocol"),
    "models.base": ("Batch", "Model"),
}
_NEEDS_TENSORFLOW = ("federated.federation", "federated.process", "models.base")


def _version() -> str:
    """Imports our `benchmarks` package, which in turn checks that none of the others is hidden."""
    spec = importlib.util.find_spec("benchmarks")
    ours = Path(__file__).resolve().parent.parent / "benchmarks"
    if spec and spec.origin and Path(spec.origin).resolve().parent != ours:
        raise ImportError(f"{spec.origin} hides fedgenbench's own `benchmarks` package. Rename it.")
    return importlib.import_module("benchmarks").__version__


__version__ = _version()


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            if home in _NEEDS_TENSORFLOW:
                importlib.import_module("benchmarks.plugins").require_tensorflow()
            return getattr(importlib.import_module(home), name)
    raise AttributeError(f"module 'fedgenbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
