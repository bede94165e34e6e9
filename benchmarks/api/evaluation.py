"""Scores a stored run again, or samples that were made elsewhere. Neither trains a generator."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.api import external, stored_run
from fedgenbench.benchmarks.core import npz, settings
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result, load_result
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.core.specs import BenchmarkSpec, Metric
from fedgenbench.benchmarks.execution import planning, reuse, runner
from fedgenbench.benchmarks.execution.engine import Resources
from fedgenbench.benchmarks.execution.planning import AnyPath
from fedgenbench.data.errors import InputError


def evaluate(
    run: AnyPath | None = None,
    *,
    samples: AnyPath | None = None,
    benchmark: str | type | BenchmarkSpec | None = None,
    generator: str | type | None = None,
    name: str | None = None,
    outside_data: str = "",
    preset: str | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    metrics: Sequence[str | Metric] = (),
    dataset: AnyPath | None = None,
    data_dir: AnyPath | None = None,
    output_dir: AnyPath | None = None,
) -> Result:
    """Scores a stored run by today's benchmark, or scores a file of samples.

    Args:
      run: The folder of a completed run, which stays as it is.
      samples: In place of `run`, a file like a `synthetic.npz` or `synthetic.csv`.
      benchmark: The one that scores `samples`; or the plug-in that `run` used, if any.
      generator: The plug-in that `run` used, if any. A run's folder never makes code load.
      name: What to call the row of `samples`; by default, the file's name.
      outside_data: Names any data or pretrained weights behind `samples`, which then rank apart.
      preset: For `samples`; by default, `quick`.
      seed: For `samples`; by default, 0. Files with one name and several seeds make one row.
      settings: Values by name. For a `run`, only those that training does not depend on.
      metrics: Your own, each a `Metric` or its `file.py:Name`.
      dataset: A data set's name or path. For a `run`, only if its own data has moved.
      data_dir: Where data sets are looked for and cached.
      output_dir: The result gets a folder below it; by default beside `run`, or below `runs`.

    Returns:
      The new result.

    Raises:
      InputError: The request is wrong. Nothing was scored.
    """
    if (run is None) == (samples is None):
        raise InputError("Give either the folder of a run, or --samples=FILE with --benchmark.")
    added, output = [metrics] if isinstance(metrics, str | Metric) else metrics, Path("runs")
    if samples is not None:
        if benchmark is None or generator is not None:
            raise InputError(
                "--samples needs a --benchmark, and no --generator. --name names its row."
            )
        path, spec = Path(samples).expanduser(), registry.find_benchmark(benchmark, added)
        name = name or re.sub(r"^\W+|[^\w.+-]", "_", path.stem)[:50]
        chosen = None if dataset is None else os.fspath(dataset)
        job = planning.without_generator(
            spec, name, preset or "quick", seed or 0, settings or {}, chosen, data_dir
        )
        row = dataclasses.replace(job.generator, outside_data=outside_data)
        job = dataclasses.replace(job, generator=row, external=external.read(job, path))
        job = dataclasses.replace(
            job, keys=reuse.keys_of(job), command=external.command(job, str(path))
        )
    else:
        if (name, preset, seed, outside_data) != (None, None, None, ""):
            raise InputError(
                "A stored run keeps its --name, --preset, --seed and --outside_data. Omit them."
            )
        stored = load_result(run or "")
        job, edits = stored_run.job_of(stored, generator, benchmark, dataset, data_dir, added)
        if "generator" in edits:  # The row would mix one code's training with another's samples.
            raise InputError(edits["generator"])
        job = _scoring_again(job, stored, settings or {}, data_dir)
        if (beside := stored.folder.resolve().parent).name == stored.benchmark:
            output = beside.parent
    output = Path(output_dir or output).expanduser()
    return runner.run_jobs([job], output, Resources(), side_by_side=False)[0]


def _scoring_again(job: Job, stored: Result, asked: Settings, data_dir: AnyPath | None) -> Job:
    benchmark, changes = registry.implementation(job.benchmark), {}
    for name, raw in settings.with_full_names(asked, job.settings).items():
        if not (name in benchmark.settings and benchmark.only_scores(name)):
            raise InputError(
                f"{name} decides training, so a stored run keeps it. Use `run` for another."
            )
        changes[name] = settings.parse(name, benchmark.settings[name], raw)
    if any(line["stage"] == "generator" for line in stored.history()):
        npz.load(stored.folder / reuse.TRAINED)  # A damaged one must not be trained afresh.
    data = job.data
    if changes:
        data = planning.load(
            benchmark, {**job.settings, **changes}, job.dataset, planning.data_folder(data_dir)
        )
    # Files keep the names that the run gave them, though its own copies were read.
    named = {name: value for name, value in stored.settings.items() if name in job.settings}
    job = dataclasses.replace(
        job,
        settings={**job.settings, **named, **changes},
        data=data,
        overridden=frozenset(changes),
        stored_in=stored.folder,
    )
    benchmark.check(job)
    return dataclasses.replace(job, keys=reuse.keys_of(job, stored), command=planning.command(job))
