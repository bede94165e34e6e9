"""fedgenbench: a benchmark suite for federated generative models.

This module is the whole public interface. Names load on first use, so that importing it does not
import TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedgenbench.benchmarks.custom.own_benchmark import image_benchmark
    from fedgenbench.benchmarks.definitions import Metric
    from fedgenbench.benchmarks.fedssyn.export import FedssynData, load_fedssyn
    from fedgenbench.benchmarks.resampling import sample
    from fedgenbench.benchmarks.results import Result, load_result
    from fedgenbench.benchmarks.runner import run
    from fedgenbench.benchmarks.settings import Setting
    from fedgenbench.data.errors import InputError
    from fedgenbench.data.examples import DataSpec
    from fedgenbench.data.sprite_renderer import render_dsprites
    from fedgenbench.data.tables.schema import TableSpec
    from fedgenbench.federated.algorithms.tff_process import Process
    from fedgenbench.federated.api.client import Client
    from fedgenbench.federated.api.federation import Federation
    from fedgenbench.federated.api.protocol import Protocol
    from fedgenbench.models.base import Batch, Model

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
    "federated.api.federation": ("Federation",),
    "federated.algorithms.tff_process": ("Process",),
    "federated.api.client": ("Client",),
    "federated.api.protocol": ("Protocol",),
    "models.base": ("Batch", "Model"),
}
_NEEDS_TENSORFLOW = ("federated.api.federation", "federated.algorithms.tff_process", "models.base")


__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            if home in _NEEDS_TENSORFLOW:
                importlib.import_module("fedgenbench.benchmarks.plugins").require_tensorflow()
            return getattr(importlib.import_module(f"fedgenbench.{home}"), name)
    raise AttributeError(f"module 'fedgenbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
