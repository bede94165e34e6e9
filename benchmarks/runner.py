"""Runs a benchmark: the function behind `python -m benchmarks.run`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks import dispatch, jobs, progress, registry
from fedgenbench.benchmarks.definitions import Benchmark, Metric
from fedgenbench.benchmarks.engines.base import Resources
from fedgenbench.benchmarks.results import Result
from fedgenbench.data import download
from fedgenbench.data.errors import InputError

AnyPath = str | os.PathLike[str]


def run(
    benchmark: str | Benchmark,
    generator: str | type | Sequence[str | type] | None = None,
    *,
    preset: str = "quick",
    seed: int | Sequence[int] = 0,
    settings: Mapping[str, Any] | None = None,
    metrics: Sequence[str | Metric] = (),
    dataset: AnyPath | None = None,
    data_dir: AnyPath | None = None,
    output_dir: AnyPath = "runs",
    workers: int | None = None,
    gpus: Sequence[int] | None = None,
    engine: str = "local",
    processes: int | None = None,
    ray_address: str | None = None,
    ray_gpus: float = 0.0,
) -> list[Result]:
    """Runs each generator with each seed. Unfinished runs resume, and finished ones are reused.

    Args:
      benchmark: Its name, `file.py:Name`, `module:Name`, or an `image_benchmark`.
      generator: One or several of: a built-in name, `file.py:Name`, `module:Name`, or a `Model`
        or `Protocol` subclass. By default, the benchmark's line-up.
      preset: `smoke`, `quick` or `paper`.
      seed: One or several.
      settings: Values by name, as `--set` gives them.
      metrics: Your own, each a `Metric` or its `file.py:Name`.
      dataset: A data set's name, or the path of your own.
      data_dir: Where data sets are looked for and cached.
      output_dir: Each run gets a folder below it.
      workers: How many clients train at once; by default, one per core.
      gpus: The GPUs that they are spread over; by default, all that TensorFlow sees.
      engine: `local`, or `ray` to divide each run's clients among processes on a cluster.
      processes: How many of those; by default, one for each node.
      ray_address: A running cluster; by default, a private one is started.
      ray_gpus: The GPUs, or the share of one, that Ray gives each process.

    Returns:
      A result for each run. A run that failed or diverged says so in its `status`.

    Raises:
      InputError: The request is wrong. Nothing was run.
    """
    resources = Resources(workers, gpus, engine, processes, ray_address, ray_gpus)
    own_metrics = [metrics] if isinstance(metrics, str | Metric) else metrics
    definition = registry.find_benchmark(benchmark, own_metrics)
    if isinstance(generator, str):
        generator = [name.strip() for name in generator.split(",")]
    planned = jobs.plan(
        definition,
        [generator] if isinstance(generator, type) else generator or (),
        preset,
        list(seed) if hasattr(seed, "__iter__") else [seed],
        [settings or {}],
        None if dataset is None else os.fspath(dataset),
        data_folder(data_dir),
    )
    output = Path(output_dir).expanduser()
    fresh = dispatch.unfinished(planned, output)
    results = dispatch.run_jobs(planned, output, resources, side_by_side=False)
    completed = [result for result in results if result.status == "completed"]
    if fresh and len(completed) > 1:
        try:
            definition.compare(completed, output / definition.name / f"comparison-{preset}.png")
        except (OSError, InputError) as error:
            progress.say(f"The picture that compares the runs could not be made: {error}")
    return results


def data_folder(data_dir: AnyPath | None) -> Path:
    folder = download.default_data_dir() if data_dir is None else Path(data_dir).expanduser()
    if folder.is_file():
        raise InputError(f"--data_dir must be a folder, but {folder} is a file. Try --dataset.")
    return folder
