"""Makes a benchmark of a user's own clients."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core import error_format
from fedgenbench.benchmarks.core.settings import Settings, scope, scoped
from fedgenbench.benchmarks.core.specs import Metric
from fedgenbench.benchmarks.registry import adapters
from fedgenbench.benchmarks.suite.base import Benchmark
from fedgenbench.benchmarks.suite.custom_images import data
from fedgenbench.benchmarks.suite.custom_images.benchmark import CustomImages
from fedgenbench.benchmarks.suite.images.data import ImageClients
from fedgenbench.benchmarks.suite.images.settings import SCORING
from fedgenbench.data.errors import InputError
from fedgenbench.data.images import arrays


class _FromFunction(CustomImages):
    user_data = ""
    default_generators = adapters.OWN_LINE_UP

    def __init__(self, function: Callable[..., Mapping[str, Any]]) -> None:
        self._function = function

    def load(self, settings: Settings, dataset: str, data_dir: Path) -> ImageClients:
        function = self._function
        try:
            clients = function(**scope(settings, "data"))
            collection = arrays.from_clients(self.name, clients, data.is_secret(settings))
        except error_format.PLUG_IN_ERRORS as error:
            code = (
                [Path(inspect.getfile(function)).resolve()] if inspect.isfunction(function) else []
            )
            cause = error if isinstance(error, InputError) else error_format.describe(error, code)
            raise InputError(f"Cannot use the `clients` function of {self.name}: {cause}") from None
        return data.divided(collection, settings)


def image_benchmark(
    name: str,
    clients: Callable[..., Mapping[str, Any]],
    *,
    version: int = 1,
    settings: Mapping[str, Any] | None = None,
    metrics: Sequence[Metric] = (),
) -> Benchmark:
    """A benchmark with your clients, and the rows, splits and scores of `custom_images`.

    Args:
      name: What results and tables call it.
      clients: Returns each client's images, or its (images, labels), by the client's name. The
        first line of its docstring describes the benchmark.
      version: Raise it with every change that moves scores.
      settings: The keyword arguments of `clients`, each a `Setting`. Users set them as
        `data.<name>`.
      metrics: Your own, which every run then reports.

    Returns:
      A benchmark for `run`, or for `--benchmark=file.py:NAME`.
    """
    adapters.check_name("benchmark", name)
    benchmark = _FromFunction(clients).replace(
        name=name,
        version=version,
        summary=adapters.first_line(clients, "Your own benchmark."),
        datasets={name: "Its own."},
        offline_dataset=name,
        settings=scoped("data", **adapters.declared_settings(name, settings or {})) | SCORING,
    )
    for metric in metrics:
        benchmark = adapters.with_metric(benchmark, metric, registry.BUILT_IN)
    return benchmark
