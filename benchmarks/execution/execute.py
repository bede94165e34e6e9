"""Takes one job from start to result, whatever goes wrong on the way."""

import contextlib
import dataclasses
import gc
import math
import signal
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core import error_format, progress, provenance, results, streams
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.execution import gpus, memory
from fedgenbench.benchmarks.execution.engine import Resources
from fedgenbench.benchmarks.metrics import quality
from fedgenbench.benchmarks.privacy import guarantee, journal, own_data, release
from fedgenbench.benchmarks.registry import own_code, source_copies
from fedgenbench.benchmarks.suite import alone, scoring
from fedgenbench.benchmarks.suite.base import Benchmark
from fedgenbench.benchmarks.training.loop import STAGE, Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data import files
from fedgenbench.federated.api.errors import DivergenceError
from fedgenbench.federated.runtime import startup
from fedgenbench.federated.runtime.context import Runtime, hide_gpus
from fedgenbench.federated.runtime.pool import release_memory
from fedgenbench.federated.runtime.process_group import ProcessGroup


class _Failure(NamedTuple):
    status: str
    error: str
    trace: str = ""


def _runtime(
    job: Job, resources: Resources, workers: int | None, group: ProcessGroup | None = None
) -> Runtime:
    if resources.for_torch:
        hide_gpus()
    return gpus.runtime(job, resources, workers, group)


def estimate_seconds(job: Job, folder: Path, resources: Resources) -> float | str:
    """How long training takes from scratch, or why that is unknown."""
    try:
        with _runtime(job, resources, resources.workers) as runtime:
            run = Run(job, folder, runtime)
            return registry.implementation(job.benchmark).estimate_seconds(run)
    except Exception as error:  # The run itself will fail, and leave a result that says so.
        return error_format.describe(error)


@contextlib.contextmanager
def _running(
    job: Job, folder: Path, resources: Resources, group: ProcessGroup | None
) -> Iterator[Run]:
    """The timeout ends this process, as nothing else stops a hanging thread. The parent tells."""
    for leftover in [*folder.rglob(f".*{files.PARTIAL_SUFFIX}"), folder / "error.txt"]:
        leftover.unlink(missing_ok=True)
    gc.collect()  # An earlier run's states lie in reference cycles.
    release_memory()
    if memory.has_large_images(job):
        startup.give_back_freed_tensors()
    workers = resources.workers or memory.affordable_workers(job)
    with streams.outlasting_readers(), contextlib.ExitStack() as stack:  # A plug-in may print.
        if resources.timeout:
            signal.setitimer(signal.ITIMER_REAL, resources.timeout)
            stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        runtime = stack.enter_context(_runtime(job, resources, workers, group))
        yield Run(job, folder, runtime, journal.seed_of(job, folder))


def train(
    job: Job, folder: Path, resources: Resources, group: ProcessGroup | None
) -> dict[str, Any]:
    """Leaves a checkpoint for `execute`, or else a failed result. Says where it ran."""
    started = time.monotonic()
    with _running(job, folder, resources, group) as run:
        failure = run.runtime.process_group.first_failure(_attempt(run, _trained))
    if failure:
        _saved(run, failure, started)
    return _machines(run.runtime)


def execute(
    job: Job,
    folder: Path,
    resources: Resources,
    group: ProcessGroup | None = None,
    trained_on: Mapping[str, Any] | None = None,
) -> Result:
    """Runs or resumes `job` in `folder`, which the caller has locked."""
    started = time.monotonic()
    with _running(job, folder, resources, group) as run:
        run.provenance |= trained_on or {}
        failure = run.runtime.process_group.first_failure(_attempt(run, _steps))
    return _saved(run, failure, started)


def _saved(run: Run, failure: _Failure | None, started: float) -> Result:
    folder = run.folder
    result = _result(run, failure, time.monotonic() - started + run.restored_seconds)
    try:
        results.write_history(folder, run.history)
        results.write_result(result)
    except OSError as cause:
        progress.say(f"  The result could not be saved: {cause}")
        error = failure.error if failure else f"saving: {cause}"
        return _result(run, _Failure("failed", error), result.timing["total_seconds"])
    if failure and failure.trace:
        with contextlib.suppress(OSError):  # The result already holds the cause.
            files.write_text(folder / "error.txt", failure.trace)
    return result


def _attempt(run: Run, steps: Callable[[Benchmark, Run], object]) -> _Failure | None:
    job = run.job
    try:
        steps(registry.implementation(job.benchmark), run)
    except (DivergenceError, FloatingPointError) as cause:
        return _Failure("diverged", f"{run.activity}: {cause}{_losses_so_far(run)}")
    except error_format.PLUG_IN_ERRORS as cause:
        culprit = job.generator.origin and job.generator.origin.value
        text = error_format.describe(cause, job.plugin_files, culprit)
        return _Failure("failed", f"{run.activity}: {text}", traceback.format_exc())
    return None


def _losses_so_far(run: Run) -> str:
    """Those of the stage that was training. A private run's are not for showing."""
    stage = run.activity.partition(", round")[0]
    rounds = [r for r in run.history if r["stage"] == stage and isinstance(r.get("loss"), float)]
    if run.job.privacy or not rounds:
        return ""
    losses = ", ".join(f"{record['loss']:.3g}" for record in rounds[-5:])
    return f". The loss up to round {rounds[-1]['round']}: {losses}"


def unattempted(job: Job, folder: Path, error: str) -> Result:
    """The result of a run whose process was lost."""
    with Runtime(1, []) as runtime:
        return _result(Run(job, folder, runtime), _Failure("failed", error), 0.0)


def _trained(benchmark: Benchmark, run: Run) -> TrainedGenerator:
    job = run.job
    run.provenance |= source_copies.write(job, run.folder)
    for note in job.external.notes if job.external else ():
        run.note(note)
    return TrainedGenerator(*benchmark.set_up(run), None) if job.external else benchmark.train(run)


def _steps(benchmark: Benchmark, run: Run) -> None:
    job, trained = run.job, _trained(benchmark, run)
    guarantee.settle(run, trained)

    run.activity = "sampling"
    release_memory()
    samples = job.external.samples if job.external else benchmark.generate(run, trained)
    if _owes_its_samples(run, trained) and (own := benchmark.uploaded(samples)):
        alone.pool_samples(run, own)
    synthetic, suffix = benchmark.export(run, samples), benchmark.sample_suffix
    path, released = run.folder / f"synthetic{suffix}", job.privacy and job.privacy.release
    if released:  # Its budget is spent, so no failure of a score may cost its samples.
        results.write_synthetic(path, synthetic, suffix, run.provenance)
        release.share(run)
    scoring.score(scoring.Inputs(benchmark, run, trained, samples, synthetic))
    guarantee.announce(run)
    _check_complete(run)

    run.activity = "saving"
    if reason := own_data.why_no_samples(run):
        run.provenance["withheld"] = reason
        run.note(f"The samples of {job.generator.name} are scored, but not written: {reason}.")
    elif not released:
        results.write_synthetic(path, synthetic, suffix, run.provenance)


def _owes_its_samples(run: Run, trained: TrainedGenerator) -> bool:
    """Whether its clients have drawn them, and have sent nothing so far."""
    free = run.job.generator.reference or run.job.external
    return not (free or any(line["bytes_up"] for line in run.history)) and bool(trained.touched())


def _check_complete(run: Run) -> None:
    declared = {metric.name for metric in run.job.benchmark.metrics}
    reported = {name.partition("/")[0] for name in [*run.metrics, *run.metric_notes]}
    if odd := declared ^ reported:
        raise RuntimeError(f"The metrics {sorted(odd)} are undeclared, or lack a value or reason.")


def _machines(runtime: Runtime) -> dict[str, Any]:
    return {
        "device": ", ".join(sorted(runtime.gpus_used)) or "CPU:0",
        "workers": runtime.pool.workers,
        "machines": runtime.process_group.count,
    }


def _result(run: Run, failure: _Failure | None, seconds: float) -> Result:
    job, (status, error, _) = run.job, failure or ("completed", None, "")
    names = [metric.name for metric in job.benchmark.metrics]
    names += sorted({*run.metrics, *run.metric_notes} - {*names})  # Parts, like `bce/4_dress`.
    unfinished = f"the run {status} before this was measured"
    spent = results.communication(run.history)
    if job.external:
        spent["generator"] = dict(results.UNKNOWN_TRAFFIC)
    timing = {"total_seconds": seconds, "train_seconds": run.train_seconds}
    timing["core_seconds"] = run.core_seconds.get(STAGE, math.nan)
    parted = {name.partition("/")[0] for name in run.metrics if "/" in name} - run.metrics.keys()
    ranked, *others = quality.columns(job)
    columns = [c for c in others if c.metric not in parted]
    return Result(
        folder=run.folder,
        benchmark=job.benchmark.name,
        benchmark_version=job.benchmark.version,
        generator=job.generator.name,
        reference=job.generator.reference,
        dataset=job.dataset,
        preset=job.preset,
        seed=None if job.privacy and job.privacy.release else job.seed,
        status=status,
        error=error,
        settings=dict(job.settings),
        metrics={name: run.metrics.get(name) for name in names},
        metric_notes={
            n: run.metric_notes.get(n, unfinished) for n in names if n not in run.metrics
        },
        communication=spent | (results.UNKNOWN_TRAFFIC if job.external else {}),
        privacy=run.guarantee(),
        timing={name: round(value, 2) for name, value in timing.items() if math.isfinite(value)},
        provenance={
            **provenance.environment(),
            "code_hash": job.code_hash,
            "keys": job.keys._asdict(),
            "scoring_code": own_code.of_scoring(job),
            **({"trained_by": job.trained_by} if job.trained_by else {}),
            **({"samples_hash": job.external.digest} if job.external else {}),
            **job.generator.identity,
            "command": job.command,
            **({"own_data": True} if job.own_data else {}),
            "data_source": job.data.source,
            "data_hash": job.data.fingerprint,
            **_machines(run.runtime),
            **run.provenance,
        },
        layout={
            "columns": list(map(dataclasses.asdict, [ranked, *columns])),
            "breakdowns": list(map(dataclasses.asdict, job.benchmark.breakdowns)),
            "curve": job.benchmark.curve,
            "better": {metric.name: metric.better for metric in job.benchmark.metrics},
            "benchmark_settings": sorted(
                {*job.benchmark.settings} - {*job.benchmark.side_settings}
            ),
            "side_settings": sorted({*job.benchmark.settings} & {*job.benchmark.side_settings}),
        },
        flags=sorted(run.flags),
        flag_notes=dict(run.flags),
        sampled_by=run.sampled_by,
        personalised=run.personalised,
        parameters=run.parameters,
        frozen_parameters=run.frozen_parameters,
        external=bool(job.external),
    )
