"""Makes a benchmark of a user's own clients."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks import adoption, blame, registry
from fedgenbench.benchmarks.custom.definition import CUSTOM_IMAGES, SCORING
from fedgenbench.benchmarks.definitions import Benchmark, Metric
from fedgenbench.benchmarks.settings import Settings, scope, scoped
from fedgenbench.data.errors import InputError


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
    """
    adoption.check_name("benchmark", name)
    summary = inspect.cleandoc(clients.__doc__ or "Your own benchmark.").splitlines()[0]

    def load(values: Settings, dataset: str, data_dir: Path) -> Any:
        from fedgenbench.benchmarks.custom.clients import divided
        from fedgenbench.data.images import arrays

        try:
            collection = arrays.from_clients(name, clients(**scope(values, "data")))
        except blame.PLUG_IN_ERRORS as error:
            code = (
                [Path(clients.__code__.co_filename).resolve()]
                if inspect.isfunction(clients)
                else []
            )
            cause = error if isinstance(error, InputError) else blame.describe(error, code)
            raise InputError(f"Cannot use the `clients` function of {name}: {cause}") from None
        return divided(collection, values)

    benchmark = dataclasses.replace(
        CUSTOM_IMAGES,
        name=name,
        version=version,
        summary=summary,
        datasets={name: "Its own."},
        offline_dataset=name,
        own_data="",
        settings=scoped("data", **adoption.declared_settings(name, settings or {})) | SCORING,
        load=load,
    )
    for metric in metrics:
        benchmark = adoption.with_metric(benchmark, metric, list(registry.BENCHMARKS.values()))
    return benchmark
