"""Takes one job from start to result, whatever goes wrong on the way."""

import contextlib
import dataclasses
import gc
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fedgenbench.benchmarks import blame, progress, provenance, results
from fedgenbench.benchmarks.jobs import Job
from fedgenbench.benchmarks.results import Result
from fedgenbench.benchmarks.running import Run
from fedgenbench.data import files
from fedgenbench.data.errors import InputError
from fedgenbench.federated.api.errors import DivergenceError
from fedgenbench.federated.runtime.context import Runtime, visible_gpus
from fedgenbench.federated.runtime.process_group import ProcessGroup


class _Failure(NamedTuple):
    status: str
    error: str
    trace: str = ""


def check_gpus(gpus: Sequence[int] | None) -> None:
    visible = visible_gpus()
    if missing := sorted(set(gpus or ()) - set(visible)):
        seen = f"only {visible}" if visible else "no GPU"
        raise InputError(f"--gpus names {missing}, but TensorFlow sees {seen}. Leave --gpus out.")


def estimate(job: Job, folder: Path, workers: int | None, gpus: Sequence[int] | None) -> float:
    with Runtime(workers, gpus) as runtime:
        return job.benchmark.estimate(Run(job, folder, runtime)) if job.benchmark.estimate else 0.0


def attempt(
    job: Job,
    folder: Path,
    workers: int | None,
    gpus: Sequence[int] | None,
    process_group: ProcessGroup | None = None,
) -> Result:
    """Runs or resumes `job` in `folder`, which the caller has locked."""
    for leftover in [*folder.rglob(f".*{files.PARTIAL_SUFFIX}"), folder / "error.txt"]:
        leftover.unlink(missing_ok=True)
    gc.collect()  # An earlier run's states lie in reference cycles.
    started = time.monotonic()
    with Runtime(workers, gpus, process_group) as runtime:
        run = Run(job, folder, runtime)
        failure = runtime.process_group.first_failure(_execute(run))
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


def _execute(run: Run) -> _Failure | None:
    job = run.job
    try:
        job.benchmark.execute(run)
        _check_complete(run)
    except (DivergenceError, FloatingPointError) as cause:
        return _Failure("diverged", f"{run.activity}: {cause}")
    except blame.PLUG_IN_ERRORS as cause:
        culprit = job.generator.origin and job.generator.origin.value
        text = blame.describe(cause, job.plugin_files, culprit)
        return _Failure("failed", f"{run.activity}: {text}", traceback.format_exc())
    return None


def unattempted(job: Job, folder: Path, error: str) -> Result:
    """The result of a run whose process was lost."""
    with Runtime(1, []) as runtime:
        return _result(Run(job, folder, runtime), _Failure("failed", error), 0.0)


def _check_complete(run: Run) -> None:
    declared = {metric.name for metric in run.job.benchmark.metrics}
    reported = {name.partition("/")[0] for name in [*run.metrics, *run.notes]}
    if odd := declared ^ reported:
        raise RuntimeError(f"The metrics {sorted(odd)} are undeclared, or lack a value or reason.")


def _result(run: Run, failure: _Failure | None, seconds: float) -> Result:
    job, (status, error, _) = run.job, failure or ("completed", None, "")
    names = [metric.name for metric in job.benchmark.metrics]
    names += sorted({*run.metrics, *run.notes}.difference(names))  # Parts, like `bce/4_dress`.
    unfinished = f"the run {status} before this was measured"
    return Result(
        folder=run.folder,
        benchmark=job.benchmark.name,
        benchmark_version=job.benchmark.version,
        generator=job.generator.name,
        reference=job.generator.reference,
        dataset=job.dataset,
        preset=job.preset,
        seed=job.seed if run.repeatable else None,
        status=status,
        error=error,
        settings=dict(job.settings),
        metrics={name: run.metrics.get(name) for name in names},
        metric_notes={n: run.notes.get(n, unfinished) for n in names if n not in run.metrics},
        communication=results.communication(run.history),
        privacy=run.privacy(),
        timing={"total_seconds": round(seconds, 2), "train_seconds": round(run.train_seconds, 2)},
        provenance={
            **provenance.environment(),
            "code_hash": job.code_hash,
            "plug_in": job.generator.digest,
            "command": job.command,
            "data_source": job.data.source,
            "data_hash": job.data.fingerprint,
            "device": ", ".join(device.strip("/") for device in run.runtime.devices),
            "workers": run.runtime.pool.workers,
            "machines": run.runtime.process_group.count,
            **run.provenance,
        },
        layout={
            "columns": list(map(dataclasses.asdict, job.benchmark.columns)),
            "breakdowns": list(map(dataclasses.asdict, job.benchmark.breakdowns)),
            "curve": job.benchmark.curve,
            "better": {metric.name: metric.better for metric in job.benchmark.metrics},
            "benchmark_settings": sorted(job.benchmark.settings),
        },
    )
