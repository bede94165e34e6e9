"""Turns a request into checked jobs, before any training starts."""

import dataclasses
import functools
import hashlib
import json
import numbers
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks import provenance, registry, settings
from fedgenbench.benchmarks.definitions import Benchmark, Generator, Plugin, unknown
from fedgenbench.benchmarks.settings import PRESETS, Settings
from fedgenbench.data.errors import InputError


@dataclasses.dataclass(frozen=True)
class Job:
    """Everything that decides one run's numbers, and which settings the user has `chosen`."""

    benchmark: Benchmark
    generator: Generator
    preset: str
    seed: int
    settings: Settings
    dataset: str
    data: Any
    chosen: frozenset[str] = frozenset()
    command: str = ""

    @property
    def plugins(self) -> list[Plugin]:
        origins = self.benchmark.origin, self.generator.origin
        return [*(origin for origin in origins if origin), *self.benchmark.added_metrics]

    @property
    def plugin_files(self) -> list[Path]:
        return [path for plugin in self.plugins for path in plugin.code]

    @functools.cached_property
    def code_hash(self) -> str:
        return provenance.code_hash(self.plugins)

    @property
    def label(self) -> str:
        return f"{self.generator.name}, seed {self.seed}"

    def folder(self, output_dir: Path) -> Path:
        """The run's own folder, whose name changes with its settings, data and code."""
        identity = [self.benchmark.version, self.settings, self.data.fingerprint, self.code_hash]
        identity += [metric.name for metric in self.benchmark.metrics if metric.score]
        key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]
        name = f"{self.generator.name}-{self.preset}-seed{self.seed}-{key}"
        return output_dir / self.benchmark.name / name


def plan(
    benchmark: Benchmark,
    generators: Sequence[str | type],
    preset: str,
    seeds: Sequence[int],
    layers: Sequence[Settings],
    dataset: str | None,
    data_dir: Path,
) -> list[Job]:
    """One job for each seed and generator, or an `InputError`. Later `layers` of settings win."""
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    if not seeds or not all(isinstance(s, numbers.Integral) and s >= 0 for s in seeds):
        raise InputError(f"Seeds are whole numbers from 0, as in --seed=0,1,2; got {list(seeds)}.")
    dataset = locate_dataset(benchmark, dataset)
    if benchmark.tailored:
        given = {name: value for layer in layers for name, value in layer.items()}
        benchmark = benchmark.tailored(benchmark, dataset, given)
    rows = [
        registry.find_generator(benchmark, g)
        for g in dict.fromkeys(generators or benchmark.line_up)
    ]
    if len({row.name for row in rows}) < len(rows):
        raise InputError("Two of the generators have the same name. Rename one of the classes.")

    known = [*benchmark.settings, *(name for row in rows for name in row.settings)]
    overrides: dict[str, Any] = {}
    for layer in layers:
        overrides |= settings.with_full_names(layer, known)
    shared = settings.resolve(benchmark.settings, preset, dataset, overrides)
    values = [shared | settings.resolve(row.settings, preset, dataset, overrides) for row in rows]

    data = benchmark.load(shared, dataset, data_dir)
    planned = [
        Job(benchmark, row, preset, int(seed), row_values, dataset, data, frozenset(overrides))
        for seed in dict.fromkeys(seeds)
        for row, row_values in zip(rows, values, strict=True)
    ]
    for job in planned[: len(rows)]:  # A row's other seeds have the same settings and data.
        benchmark.check(job)
    if benchmark.check_together:
        benchmark.check_together(planned)
    return [dataclasses.replace(job, command=_command(job)) for job in planned]


def defaults(benchmark: Benchmark, row: Generator, preset: str, dataset: str) -> Settings:
    return settings.resolve({**benchmark.settings, **row.settings}, preset, dataset, {})


def _command(job: Job) -> str:
    """Repeats the run. A plug-in that has no file stands as FILE.py:Name."""

    def named(origin: Plugin | None, name: str) -> str:
        return (origin.reference or f"FILE.py:{name}") if origin else name

    benchmark, row = job.benchmark, job.generator
    flags = {
        "benchmark": named(benchmark.origin, benchmark.name),
        "generator": named(row.origin, row.name),
        "metric": ",".join(named(own, own.value.name) for own in benchmark.added_metrics),
        "dataset": job.dataset,
        "preset": job.preset,
        "seed": str(job.seed),
    }
    usual = defaults(benchmark, row, job.preset, job.dataset)
    words = [f"--{name}={value}" for name, value in flags.items() if value]
    words += [f"--set={n}={v}" for n, v in job.settings.items() if v != usual[n]]
    return shlex.join(["fedgenbench", "run", *words])


def locate_dataset(benchmark: Benchmark, dataset: str | None) -> str:
    """A data set's name, or the absolute path of the user's own."""
    if dataset is None:
        return next(iter(benchmark.datasets))
    if dataset in benchmark.datasets:
        return dataset
    if reason := benchmark.refused_datasets.get(dataset):
        others = ", ".join(benchmark.datasets)
        raise InputError(f"{dataset} cannot be run: {reason}. Choose from {others}.")
    path = Path(dataset).expanduser()
    if benchmark.own_data and dataset and path.exists():
        return str(path.resolve())
    if not benchmark.own_data:
        raise unknown("data set", dataset, benchmark.datasets)
    also = f", or give the path of {benchmark.own_data}"
    raise unknown("data set or file", dataset, benchmark.datasets, also)
