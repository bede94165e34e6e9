"""Brings a finished run's generator back from its folder."""

import contextlib
import dataclasses
import numbers
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core import error_format, progress, upgrade
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.settings import Settings, resolve
from fedgenbench.benchmarks.core.specs import BenchmarkSpec, Metric
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.execution.engine import Resources
from fedgenbench.benchmarks.execution.planning import AnyPath
from fedgenbench.benchmarks.registry import source_copies
from fedgenbench.data.errors import InputError

if TYPE_CHECKING:
    from fedgenbench.benchmarks.suite.base import Benchmark
    from fedgenbench.benchmarks.training.loop import Run
    from fedgenbench.benchmarks.training.sampling import TrainedGenerator


class Restored(NamedTuple):
    benchmark: "Benchmark"
    run: "Run"
    trained: "TrainedGenerator"


def job_of(
    result: Result,
    generator: str | type | None,
    benchmark: str | type | BenchmarkSpec | None,
    dataset: AnyPath | None,
    data_dir: AnyPath | None,
    metrics: Sequence[str | Metric] = (),
    *,
    only_to_draw: bool = False,
) -> tuple[Job, dict[str, str]]:
    """The job that a completed run stands for today, and a warning for each edited plug-in."""
    if result.status != "completed":
        raise InputError(f"The run in {result.folder} {result.status}, so it has no generator.")
    if result.external:
        raise InputError(
            f"The samples of {result.generator} were made elsewhere, so it has no generator. To "
            f"score them again, give evaluate --samples={result.folder}/synthetic.*."
        )
    spec, used = registry.parts_of(result, benchmark, generator, metrics)
    edits = source_copies.edits(result, spec, used)
    benchmark = registry.implementation(spec)
    declared = {**benchmark.settings, **used.settings}
    settings = resolve(declared, result.preset, result.dataset, upgrade.settings_of(result))
    located, data = result.dataset, None
    if only_to_draw:
        data = benchmark.data_to_sample(result, settings)
    if data is None:
        located, data = _loaded(result, benchmark, settings, dataset, data_dir)
        if not upgrade.is_its_data(result, data, only_to_draw):
            raise upgrade.other_data(result, located)
    job = Job(benchmark, used, result.preset, result.seed or 0, settings, located, data)
    return dataclasses.replace(job, trained_by=upgrade.trained_by(result)), edits


def _loaded(
    result: Result,
    benchmark: "Benchmark",
    settings: Settings,
    dataset: AnyPath | None,
    data_dir: AnyPath | None,
) -> tuple[str, Any]:
    if not dataset and os.path.isabs(result.dataset) and not os.path.exists(result.dataset):
        raise InputError(
            f"The run's data is no longer at {result.dataset}. Say where it is with --dataset."
        )
    located = planning.locate_dataset(benchmark, str(dataset or result.dataset))
    return located, planning.load(benchmark, settings, located, planning.data_folder(data_dir))


@contextlib.contextmanager
def restored(
    result: Result,
    generator: str | type | None,
    benchmark: str | type | BenchmarkSpec | None,
    dataset: AnyPath | None,
    data_dir: AnyPath | None,
    *,
    seed: int | None = None,
    checkpoint: float | None = None,
) -> Iterator[Restored]:
    """Builds the generator anew. What it draws follows from `seed`, by default the run's."""
    job, edits = job_of(result, generator, benchmark, dataset, data_dir, only_to_draw=True)
    for warning in edits.values():
        progress.say(f"warning: {warning}")
    if "withheld" in result.provenance and not result.privacy:
        progress.say(f"warning: {result.generator} is NOT PRIVATE, and can give your data away.")
    job = dataclasses.replace(job, training_seed=job.seed, seed=job.seed if seed is None else seed)
    benchmark = registry.implementation(job.benchmark)

    from fedgenbench.benchmarks.execution import gpus
    from fedgenbench.benchmarks.training.loop import Run

    with gpus.runtime(job, gpus.assigned([job], Resources())) as runtime:
        run = Run(job, result.folder, runtime)
        try:
            yield Restored(benchmark, run, benchmark.restore(run, checkpoint))
        except Exception as error:
            if isinstance(error, InputError) or not edits:
                raise
            cause = error_format.describe(error, job.plugin_files)
            raise InputError(
                f"The code does not fit the run: {cause}. {[*edits.values()][-1]}"
            ) from None


def checked_index(kind: str, index: Any, count: int) -> int:
    if not (isinstance(index, numbers.Integral) and 0 <= int(index) < count):
        raise InputError(f"This run has no {kind} {index!r}. Choose from 0 to {count - 1}.")
    return int(index)
