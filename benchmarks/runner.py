"""Runs a benchmark: the function behind `python -m benchmarks.run`."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from benchmarks import archive, jobs, plugins, progress, registry, table
from benchmarks.jobs import Job
from benchmarks.results import Result, load_result
from data import download
from data.errors import InputError

AnyPath = str | os.PathLike[str]


def run(
    benchmark: str,
    generator: str | type | Sequence[str | type] | None = None,
    *,
    preset: str = "quick",
    seed: int | Sequence[int] = 0,
    settings: Mapping[str, Any] | None = None,
    dataset: AnyPath | None = None,
    data_dir: AnyPath | None = None,
    output_dir: AnyPath = "runs",
    workers: int | None = None,
    gpus: Sequence[int] | None = None,
) -> list[Result]:
    """Runs each generator with each seed. Unfinished runs resume, and finished ones are reused.

    Args:
      benchmark: Its name.
      generator: One or several of: a built-in name, `file.py:Name`, `module:Name`, or a `Model`
        or `Protocol` subclass. By default, the benchmark's line-up.
      preset: `smoke`, `quick` or `paper`.
      seed: One or several.
      settings: Values by name, as `--set` gives them.
      dataset: A data set's name, or the path of your own.
      data_dir: Where data sets are looked for and cached.
      output_dir: Each run gets a folder below it.
      workers: How many clients train at once; by default, one per core.
      gpus: The GPUs that they are spread over; by default, all that TensorFlow sees.

    Returns:
      A result for each run. A run that failed or diverged says so in its `status`.

    Raises:
      InputError: The request is wrong. Nothing was run.
    """
    definition = registry.find_benchmark(benchmark)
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
    fresh = unfinished(planned, output)
    results = run_jobs(planned, output, workers, gpus)
    completed = [result for result in results if result.status == "completed"]
    if fresh and len(completed) > 1:
        definition.compare(completed, output / benchmark / f"comparison-{preset}.png")
    return results


def unfinished(planned: Sequence[Job], output: Path) -> list[Job]:
    return [job for job in planned if _finished(job.folder(output)) is None]


def run_jobs(
    planned: Sequence[Job], output: Path, workers: int | None, gpus: Sequence[int] | None
) -> list[Result]:
    """Runs checked jobs one after the other, and tells how each one ended."""
    if workers is not None and workers < 1:
        raise InputError(f"--workers must be at least 1, not {workers}.")
    if pending := unfinished(planned, output):
        _check_writable(output)
        plugins.require_tensorflow()
        from benchmarks import attempt

        attempt.check_gpus(gpus)
        if pending[0].preset == "paper" and pending[0].benchmark.estimate:
            _announce_durations(pending, output, workers, gpus)

    results = []
    for number, job in enumerate(planned, 1):
        progress.say(f"[{number}/{len(planned)}] {job.label}")
        results.append(_run_job(job, job.folder(output), workers, gpus))
        progress.say(f"  {table.summary(job.benchmark, results[-1])}")
    return results


def data_folder(data_dir: AnyPath | None) -> Path:
    folder = download.default_data_dir() if data_dir is None else Path(data_dir).expanduser()
    if folder.is_file():
        raise InputError(f"--data_dir must be a folder, but {folder} is a file. Try --dataset.")
    return folder


def _check_writable(output: Path) -> None:
    try:
        output.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output).close()
    except OSError as error:
        raise InputError(
            f"Cannot write below {output} ({error.strerror}). Choose another --output_dir."
        ) from None


def _announce_durations(
    pending: Sequence[Job], output: Path, workers: int | None, gpus: Sequence[int] | None
) -> None:
    from benchmarks import attempt

    progress.say("Timing a few steps, to estimate how long training takes from scratch:")
    seconds: dict[str, float] = {}
    for name, job in {job.generator.name: job for job in pending}.items():
        try:
            seconds[name] = attempt.estimate(job, job.folder(output), workers, gpus)
            progress.say(f"  {name}: about {progress.duration(seconds[name])} a run")
        except Exception as error:  # The run itself will fail, and leave a result that says so.
            progress.say(f"  {name}: unknown ({plugins.describe(error)})")
    total = sum(seconds.get(job.generator.name, 0) for job in pending)
    progress.say(f"  in all: about {progress.duration(total)}. The same command again resumes.")


def _finished(folder: Path) -> Result | None:
    """An earlier result that stands. A divergence would repeat; a failure may not."""
    try:
        result = load_result(folder)
    except archive.Damaged:
        return None
    return None if result.status == "failed" else result


def _run_job(job: Job, folder: Path, workers: int | None, gpus: Sequence[int] | None) -> Result:
    result = _finished(folder)
    if result is None:
        with _locked(folder):
            result = _finished(folder)
            if result is None:
                from benchmarks import attempt

                return attempt.attempt(job, folder, workers, gpus)
    progress.say("  reusing the finished run")
    return result


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        progress.say("  another process is working on this run; waiting for it")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
