"""fedgenbench: a benchmark suite for federated generative models.

This module is the whole public interface. Names load on first use, so that importing it does not
import TensorFlow.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedgenbench.benchmarks.api.boards import leaderboard
    from fedgenbench.benchmarks.api.evaluation import evaluate
    from fedgenbench.benchmarks.api.feature_metric import feature_metric
    from fedgenbench.benchmarks.api.fedssyn_data import FedssynData, load_fedssyn
    from fedgenbench.benchmarks.api.generate import sample
    from fedgenbench.benchmarks.api.image_benchmark import image_benchmark
    from fedgenbench.benchmarks.api.trained_model import load_model
    from fedgenbench.benchmarks.checks.running import check
    from fedgenbench.benchmarks.core.results import Result, load_result
    from fedgenbench.benchmarks.core.settings import Setting
    from fedgenbench.benchmarks.core.specs import Metric
    from fedgenbench.benchmarks.execution.runner import run
    from fedgenbench.benchmarks.suite.base import Benchmark, FederatedData
    from fedgenbench.benchmarks.sweeps.running import sweep
    from fedgenbench.data.errors import InputError
    from fedgenbench.data.examples import DataSpec, Examples
    from fedgenbench.data.sprite_renderer import render_dsprites
    from fedgenbench.data.tables.schema import TableSpec
    from fedgenbench.federated.algorithms.averaging.custom import Averaging
    from fedgenbench.federated.algorithms.tff_process import Process
    from fedgenbench.federated.api.client import Client
    from fedgenbench.federated.api.federation import Federation
    from fedgenbench.federated.api.protocol import Protocol
    from fedgenbench.models.base import Model
    from fedgenbench.models.common import Batch, TableBatch
    from fedgenbench.models.torch_base import TorchModel as TorchModel

__all__ = [
    "Averaging",
    "Batch",
    "Benchmark",
    "Client",
    "DataSpec",
    "Examples",
    "FederatedData",
    "Federation",
    "FedssynData",
    "InputError",
    "Metric",
    "Model",
    "Process",
    "Protocol",
    "Result",
    "Setting",
    "TableBatch",
    "TableSpec",
    "check",
    "evaluate",
    "feature_metric",
    "image_benchmark",
    "leaderboard",
    "load_fedssyn",
    "load_model",
    "load_result",
    "render_dsprites",
    "run",
    "sample",
    "sweep",
]
__version__ = "0.3.0"

# In a clone, the four source folders lie beside this one. A wheel has them inside it.
if not os.path.isdir(os.path.join(__path__[0], "federated")):
    __path__.append(os.path.dirname(__path__[0]))

_LIGHT = {
    "benchmarks.api.boards": ("leaderboard",),
    "benchmarks.api.evaluation": ("evaluate",),
    "benchmarks.api.fedssyn_data": ("FedssynData", "load_fedssyn"),
    "benchmarks.api.generate": ("sample",),
    "benchmarks.api.trained_model": ("load_model",),
    "benchmarks.checks.running": ("check",),
    "benchmarks.core.results": ("Result", "load_result"),
    "benchmarks.core.settings": ("Setting",),
    "benchmarks.core.specs": ("Metric",),
    "benchmarks.execution.runner": ("run",),
    "benchmarks.sweeps.running": ("sweep",),
    "data.errors": ("InputError",),
    "data.examples": ("DataSpec", "Examples"),
    "data.sprite_renderer": ("render_dsprites",),
    "data.tables.schema": ("TableSpec",),
    "federated.api.client": ("Client",),
    "federated.api.protocol": ("Protocol",),
    "models.common": ("Batch", "TableBatch"),
    "models.torch_base": ("TorchModel",),  # Not in `__all__`, since PyTorch is optional.
}
_NEEDING_TENSORFLOW = {
    "benchmarks.api.feature_metric": ("feature_metric",),
    "benchmarks.api.image_benchmark": ("image_benchmark",),
    "benchmarks.suite.base": ("Benchmark", "FederatedData"),
    "federated.algorithms.averaging.custom": ("Averaging",),
    "federated.algorithms.tff_process": ("Process",),
    "federated.api.federation": ("Federation",),
    "models.base": ("Model",),
}
_HOMES = {name: home for home, names in (_LIGHT | _NEEDING_TENSORFLOW).items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fedgenbench' has no attribute {name!r}")
    from fedgenbench.benchmarks.core import frameworks

    if _HOMES[name] in _NEEDING_TENSORFLOW:
        frameworks.require_tensorflow()
    elif name == "TorchModel":
        frameworks.require_torch()
    return getattr(importlib.import_module(f"fedgenbench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
