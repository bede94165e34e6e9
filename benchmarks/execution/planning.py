"""Turns a request into checked jobs, before any training starts."""

import dataclasses
import numbers
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core import destinations, error_format, privacy, settings
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.settings import PRESETS, Settings
from fedgenbench.benchmarks.core.specs import BenchmarkSpec, Generator, Plugin, unknown
from fedgenbench.benchmarks.execution import reuse
from fedgenbench.benchmarks.training import hyperparameters
from fedgenbench.data import download
from fedgenbench.data.errors import InputError

AnyPath = str | os.PathLike[str]

ANSWERS = "privacy.unit", "privacy.rows_per_person"
"""A run may stop until these are given, so a command keeps them even at their defaults."""


def plan(
    benchmark: BenchmarkSpec,
    generators: Sequence[str | type | Generator],
    preset: str,
    seeds: Sequence[int],
    layers: Sequence[Settings],
    dataset: str | None,
    data_dir: AnyPath | None,
    names: Sequence[str] = (),
    loaded: "Loaded | None" = None,
) -> list[Job]:
    """One job for each seed and generator, or an `InputError`. Later `layers` of settings win."""
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    if not seeds or not all(isinstance(s, numbers.Integral) and s >= 0 for s in seeds):
        raise InputError(f"Seeds are whole numbers from 0, as in --seed=0,1,2; got {list(seeds)}.")
    dataset = locate_dataset(benchmark, dataset)
    merged = {name: value for layer in layers for name, value in layer.items()}
    benchmark = benchmark.with_dataset_defaults(dataset, merged)
    chosen = _generators(benchmark, generators, names)

    known = [*benchmark.settings, *(name for generator in chosen for name in generator.settings)]
    own = [n for g in chosen if g.origin for n in g.settings if n.startswith("model.")]
    own += [n for n in benchmark.settings if benchmark.origin and not n.startswith("privacy.")]
    overrides: dict[str, Any] = {}
    for layer in layers:
        overrides |= settings.with_full_names(layer, known, own)
    given = frozenset(overrides)
    if benchmark.is_own(dataset):
        overrides = _on_own_data(benchmark, chosen, preset, dataset, overrides)
    shared = settings.resolve(benchmark.settings, preset, dataset, overrides)

    def values(traits: Sequence[str]) -> list[Settings]:
        return [shared | g.values(preset, dataset, overrides, traits) for g in chosen]

    asked = map(privacy.asked_by, values(()))  # A bad value is refused before any data is read.
    protected = {privacy.PROTECTED: next((a.unit for a in asked if a and a.secret), "")}
    folder, benchmark = data_folder(data_dir), registry.implementation(benchmark)
    data = (loaded.get if loaded else load)(benchmark, shared | protected, dataset, folder)
    pairs = list(zip(chosen, values(benchmark.traits(shared, data)), strict=True))
    planned = [
        Job(benchmark, generator, preset, int(seed), its_values, dataset, data, given)
        for seed in dict.fromkeys(seeds)
        for generator, its_values in pairs
    ]
    _check_privacy(planned)
    for job in planned[: len(chosen)]:  # A generator's other seeds have the same settings and data.
        benchmark.check(job)
    return [dataclasses.replace(j, command=command(j), keys=reuse.keys_of(j)) for j in planned]


def _on_own_data(
    benchmark: BenchmarkSpec,
    chosen: Sequence[Generator],
    preset: str,
    dataset: str,
    overrides: Settings,
) -> dict[str, Any]:
    """Every row that can be private is, and then the whole command's noise is secret."""
    safe = {"privacy.private": True, **overrides}
    shared = settings.resolve(benchmark.settings, preset, dataset, safe)
    each = [shared, *(shared | generator.values(preset, dataset, safe) for generator in chosen)]
    if not any(map(privacy.asked_by, each)):
        return safe
    return {**registry.implementation(benchmark).private_defaults(shared, overrides), **safe}


def _check_privacy(planned: Sequence[Job]) -> None:
    from fedgenbench.benchmarks.privacy import own_data, release

    release.check_request(planned)
    own_data.check_request(planned)


def _generators(
    benchmark: BenchmarkSpec, generators: Sequence[str | type | Generator], names: Sequence[str]
) -> list[Generator]:
    if names and len(names) != len(generators):
        raise InputError(
            f"--name takes one name for each generator in --generator; got {len(names)} for "
            f"{len(generators)}."
        )
    if names:
        chosen = [
            registry.renamed(benchmark, registry.find_generator(benchmark, which), name)
            for which, name in zip(generators, names, strict=True)
        ]
    else:
        distinct = dict.fromkeys(generators or benchmark.default_generators)
        chosen = [registry.find_generator(benchmark, which) for which in distinct]
    if len({generator.name for generator in chosen}) < len(chosen):
        raise InputError("Two of the generators have the same name. Tell them apart with --name.")
    return chosen


def without_generator(
    benchmark: BenchmarkSpec,
    name: str,
    preset: str,
    seed: int,
    overrides: Settings,
    dataset: str | None,
    data_dir: AnyPath | None,
) -> Job:
    """A job with the benchmark's data, for a generator that is trained elsewhere."""
    nothing = hyperparameters.imported("federated.api.protocol:Protocol")
    elsewhere = Generator("external", "Trained elsewhere.", nothing, privacy_units=())
    (job,) = plan(benchmark, [elsewhere], preset, [seed], [overrides], dataset, data_dir, [name])
    return job


def data_folder(data_dir: AnyPath | None) -> Path:
    folder = download.default_data_dir() if data_dir is None else Path(data_dir).expanduser()
    if folder.is_file():
        raise InputError(f"--data_dir must be a folder, but {folder} is a file. Try --dataset.")
    return folder


def load(benchmark: BenchmarkSpec, values: Settings, dataset: str, data_dir: Path) -> Any:
    """A benchmark's data. An error in a user's `load` counts as bad input."""
    try:
        data = registry.implementation(benchmark).load(values, dataset, data_dir)
    except error_format.PLUG_IN_ERRORS as error:
        if isinstance(error, InputError) or not benchmark.origin:
            raise
        cause = error_format.describe(error, benchmark.origin.code)
        raise InputError(f"Cannot load the data of {benchmark.name}: {cause}") from None
    if not hasattr(data, "fingerprint"):
        raise InputError(f"`load` of {benchmark.name} must return a fedgenbench.FederatedData.")
    return data


class _Watched(Mapping[str, Any]):
    def __init__(self, values: Settings) -> None:
        self._values, self.read = values, dict[str, Any]()

    def __getitem__(self, name: str) -> Any:
        return self.read.setdefault(name, self._values[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class Loaded:
    """Loads data again only if a setting differs that its benchmark's `load` has read."""

    def __init__(self) -> None:
        self._known: list[tuple[Any, Settings, Any]] = []

    def get(self, benchmark: BenchmarkSpec, values: Settings, dataset: str, data_dir: Path) -> Any:
        source = benchmark.name, benchmark.origin and benchmark.origin.key, dataset, data_dir
        for earlier, read, data in self._known:
            if earlier == source and read.items() <= values.items():
                return data
        watched = _Watched(values)
        # A user's `load` gets the plain dictionary that it may count on.
        data = load(benchmark, dict(watched) if benchmark.origin else watched, dataset, data_dir)
        self._known.append((source, watched.read, data))
        return data


def defaults(
    benchmark: BenchmarkSpec,
    generator: Generator,
    preset: str,
    dataset: str,
    traits: Sequence[str] = (),
) -> Settings:
    declared = {**benchmark.settings, **generator.settings}
    return settings.resolve(declared, preset, dataset, {}, traits)


def departures(
    benchmark: BenchmarkSpec,
    generator: Generator,
    preset: str,
    dataset: str,
    values: Settings,
    traits: Sequence[str] = (),
) -> dict[str, Any]:
    """What must be set to get these values. The choice of privacy brings defaults of its own."""
    plain = defaults(benchmark, generator, preset, dataset, traits)
    chosen = {n: values[n] for n in ("privacy.epsilon", "privacy.unit") if n in values}
    usual = {**plain, **generator.values(preset, dataset, chosen, traits)}
    usual |= {name: plain.get(name) for name in chosen}
    return {name: value for name, value in values.items() if usual.get(name) != value}


def command(job: Job) -> str:
    """Repeats the run. A plug-in that has no file stands as FILE.py:Name."""

    def named(origin: Plugin | None, name: str) -> str:
        return (origin.reference or f"FILE.py:{name}") if origin else name

    benchmark, generator = job.benchmark, job.generator
    flags = {
        "benchmark": named(benchmark.origin, benchmark.name),
        "generator": named(generator.origin, generator.usual_name),
        "name": generator.name if generator.renamed_from else "",
        "metric": ",".join(named(m, m.value.name) for m in benchmark.added_metrics),
        "dataset": job.dataset,
        "preset": job.preset,
        "seed": str(job.seed),
    }
    traits = registry.implementation(benchmark).traits(job.settings, job.data)
    changed = departures(benchmark, generator, job.preset, job.dataset, job.settings, traits)
    changed |= {n: job.settings[n] for n in ANSWERS if n in job.overridden and n in job.settings}
    words = [f"--{name}={value}" for name, value in flags.items() if value]
    words += [f"--set={n}={v}" for n, v in changed.items()]
    return shlex.join(["fedgenbench", "run", *words])


def dataset_name(benchmark: BenchmarkSpec, dataset: Any, output: Path) -> str | None:
    """Images in memory are saved below `output`, where later commands find them as a file."""
    if dataset is None or isinstance(dataset, str | os.PathLike):
        return None if dataset is None else os.fspath(dataset)
    if benchmark.kind != "images" or not benchmark.user_data:
        raise InputError(
            f"{benchmark.name} takes a data set's name or path, and no {type(dataset).__name__}. "
            "Images in memory go to custom_images."
        )
    from fedgenbench.data.images import in_memory  # Too slow for --list.

    with destinations.writing(output, "--output_dir"):
        return str(in_memory.save(dataset, output / ".datasets"))


def locate_dataset(benchmark: BenchmarkSpec, dataset: str | None) -> str:
    """A data set's name, or the absolute path of the user's own."""
    if dataset is None:
        return next(iter(benchmark.datasets))
    if dataset in benchmark.datasets:
        return dataset
    if reason := benchmark.refused_datasets.get(dataset):
        others = ", ".join(benchmark.datasets)
        raise InputError(f"{dataset} cannot be run: {reason}. Choose from {others}.")
    path = Path(dataset).expanduser()
    if benchmark.user_data and dataset and path.exists():
        return str(path.resolve())
    if not benchmark.user_data:
        raise unknown("data set", dataset, benchmark.datasets)
    also = f", or give the path of {benchmark.user_data}"
    raise unknown("data set or file", dataset, benchmark.datasets, also)
