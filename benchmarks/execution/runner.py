"""Plans a request's jobs, reuses the finished ones, and hands the rest to an engine."""

import contextlib
import multiprocessing
import os
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any

import filelock

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core import destinations, npz, progress, results
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.specs import BenchmarkSpec, Metric
from fedgenbench.benchmarks.execution import memory, planning, reuse, supervisor
from fedgenbench.benchmarks.execution.engine import (
    Engine,
    Resources,
    TimedOutError,
    WorkerLostError,
)
from fedgenbench.benchmarks.execution.engines import processes, ray_session, serialized_job
from fedgenbench.benchmarks.execution.planning import AnyPath
from fedgenbench.benchmarks.privacy import accounts, journal
from fedgenbench.benchmarks.reporting.text import summary
from fedgenbench.data import files
from fedgenbench.data.errors import InputError

_TRIES = 3


def run(
    benchmark: str | type | BenchmarkSpec,
    generator: str | type | Sequence[str | type] | None = None,
    *,
    name: str | Sequence[str] | None = None,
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
    timeout: float | None = None,
    tensorboard: bool = False,
) -> list[Result]:
    """Runs each generator with each seed. Unfinished runs resume, and finished ones are reused.

    Args:
      benchmark: Its name, `file.py:Name`, `module:Name`, a `Benchmark` subclass, or an
        `image_benchmark`.
      generator: One or several of: a built-in name, `file.py:Name`, `module:Name`, or a `Model`
        or `Protocol` subclass. By default, the benchmark's line-up.
      name: What to call each generator's row and folders, in place of its usual name.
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
      timeout: The seconds after which a run fails. Runs are then made in another process, so that
        a crash, too, costs only its own row. A script then needs a `__main__` guard.
      tensorboard: Whether to write logs for TensorBoard, to `output_dir/tensorboard`.

    Returns:
      A result for each run. A run that failed or diverged says so in its `status`.

    Raises:
      InputError: The request is wrong. Nothing was run.
    """
    resources = Resources(
        workers, gpus, engine, processes, ray_address, ray_gpus, timeout, tensorboard
    )
    added = [metrics] if isinstance(metrics, str | Metric) else metrics
    spec = registry.find_benchmark(benchmark, added)
    if isinstance(generator, str):
        generator = _split(generator)
    planned = planning.plan(
        spec,
        [generator] if isinstance(generator, type) else generator or (),
        preset,
        list(seed) if hasattr(seed, "__iter__") else [seed],
        [settings or {}],
        None if dataset is None else os.fspath(dataset),
        data_dir,
        _split(name) if isinstance(name, str) else name or (),
    )
    output = Path(output_dir).expanduser()
    fresh = unfinished(planned, output)
    results = run_jobs(planned, output, resources, side_by_side=False)
    completed = [r for r in results if r.status == "completed" and "withheld" not in r.provenance]
    if fresh and len(completed) > 1:
        picture = output / spec.name / f"comparison-{preset}.png"
        try:
            _compare(spec, completed, picture)
        except (OSError, InputError) as error:
            progress.say(f"The picture that compares the runs could not be made: {error}")
    return results


def _compare(spec: BenchmarkSpec, completed: Sequence[Result], path: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        registry.implementation(spec).compare(completed, drawn := Path(scratch, path.name))
        if drawn.exists():
            destinations.write_report(path, drawn.read_bytes(), "comparison", "png", "--output_dir")


def _split(names: str) -> list[str]:
    return [name.strip() for name in names.split(",")]


def unfinished(planned: Sequence[Job], output: Path) -> list[Job]:
    return [job for job in planned if reuse.finished(job.folder(output)) is None]


def run_jobs(
    planned: Sequence[Job], output: Path, resources: Resources, *, side_by_side: bool
) -> list[Result]:
    """Tells how each job ended. Several processes take a job each if `side_by_side`."""
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        raise InputError(
            'A worker is running your script. Put it below `if __name__ == "__main__":`.'
        )
    pending = unfinished(planned, output)
    for job in pending:
        if job.privacy and job.privacy.release:
            accounts.check(job, reuse.sources(job, job.folder(output)))
    engine = (
        _open_engine(pending, output, resources, side_by_side) if pending else Engine(resources)
    )
    ending = threading.Event()

    def make(number: int, job: Job) -> Result:
        place = f"[{number}/{len(planned)}]"
        if earlier := supervisor.attempts.get(job.command):
            return _outcome(job, earlier)
        if engine.slots == 1:
            progress.say(f"{place} {job.label}")
        folder = job.folder(output)
        with _logged(job, output) if resources.tensorboard else contextlib.nullcontext():
            result = _run_job(job, folder, engine, ending)
        heading = " " if engine.slots == 1 else f"{place} {job.point}".strip()
        progress.say(f"{heading} {summary(result)}")
        return result

    numbers = range(1, len(planned) + 1)
    with contextlib.closing(engine), futures.ThreadPoolExecutor(engine.slots) as threads:
        try:
            if engine.slots == 1:  # On this thread, which is the one that Ctrl-C reaches.
                return list(map(make, numbers, planned))
            return list(threads.map(make, numbers, planned))
        finally:
            ending.set()
            threads.shutdown(wait=False, cancel_futures=True)
            engine.interrupt()


def _logged(job: Job, output: Path) -> contextlib.AbstractContextManager[None]:
    from fedgenbench.benchmarks.reporting import tensorboard

    folder = job.folder(output)
    destination = output / "tensorboard" / folder.relative_to(output)
    return tensorboard.following(folder, destination, pictures=not job.own_data)


def _open_engine(
    pending: Sequence[Job], output: Path, resources: Resources, side_by_side: bool
) -> Engine:
    from fedgenbench.benchmarks.execution import execute

    execute.check_gpus(resources.gpus)
    count = min(resources.processes or processes.affordable(), len(pending)) if side_by_side else 1
    if resources.processes and resources.engine == "local" and not side_by_side:
        raise InputError("--processes divides a run's clients, which needs --engine=ray.")
    apart = count > 1 or bool(resources.timeout and not supervisor.is_watching())
    for job in () if resources.ray_address else pending:
        memory.check(job)
    if resources.engine == "ray" or apart:
        for job in pending:
            serialized_job.check_portable(job)
    _check_writable(output)
    if resources.engine == "ray":
        ray_session.require_ray()
        from fedgenbench.benchmarks.execution.engines.ray_cluster import RayCluster

        return RayCluster(resources, len(pending), divide=not side_by_side)
    untrained = [job for job in pending if reuse.trains(job, job.folder(output))]
    first = pending[0]
    if (
        untrained
        and first.preset == "paper"
        and first.benchmark.kind != "tables"
        and not side_by_side
    ):
        execute.announce_durations(untrained, output, resources)
    return processes.Processes(resources, count) if apart else execute.InProcess(resources)


def _outcome(job: Job, attempt: supervisor.Attempt) -> Result:
    """Of a run that this command has made before it lost a process."""
    with contextlib.suppress(npz.CorruptFileError):
        stored = results.load_result(attempt.folder)
        if stored.status != "failed" or not attempt.death or attempt.death in str(stored.error):
            return stored
    result = _lost(job, attempt.folder, attempt.death or "its result could not be saved")
    progress.say(f"  {summary(result)}")
    return result


def _lost(job: Job, folder: Path, cause: str) -> Result:
    result = _unattempted(job, folder, f"running: {cause}")
    with contextlib.suppress(OSError):  # The table still shows it.
        results.write_result(result)
    return result


def _check_writable(output: Path) -> None:
    destinations.check_outside_runs(output, "--output_dir")
    try:
        output.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output).close()
    except OSError as error:
        raise InputError(
            f"Cannot write below {output} ({error.strerror}). Choose another --output_dir."
        ) from None


def _run_job(job: Job, folder: Path, engine: Engine, ending: threading.Event) -> Result:
    try:
        if (result := reuse.finished(folder)) is None:
            folder.mkdir(parents=True, exist_ok=True)
            if job.own_data:
                folder.chmod(files.OWNER_ONLY)
            with _locked_with_relatives(job, folder, ending) as others:
                if (result := reuse.finished(folder)) is None:
                    reuse.take_over(job, folder, others)
                    journal.seed_of(job, folder)  # Made here, so that all its processes get one.
                    return _with_retries(job, folder, engine, ending)
    except OSError as error:
        return _unattempted(job, folder, f"saving: {error}")
    if engine.slots == 1:
        progress.say("  reusing the finished run")
    return result


def _with_retries(job: Job, folder: Path, engine: Engine, ending: threading.Event) -> Result:
    for tries in range(1, _TRIES + 1):
        try:
            return engine.run(job, folder)
        except TimedOutError as error:
            return _lost(job, folder, str(error))
        except WorkerLostError as error:
            if ending.is_set():
                raise
            if result := reuse.finished(folder):  # It was lost only after its result had arrived.
                return result
            cause = str(error)
            progress.say(f"  {job.label}, try {tries} of {_TRIES}, was lost: {cause}")
    return _lost(job, folder, f"in each of {_TRIES} tries, {cause}")


def _unattempted(job: Job, folder: Path, error: str) -> Result:
    from fedgenbench.benchmarks.execution import execute

    return execute.unattempted(job, folder, error)


@contextlib.contextmanager
def _locked_with_relatives(job: Job, folder: Path, ending: threading.Event) -> Iterator[list[Path]]:
    """So that one generator is never trained twice. More relatives may appear while this waits."""
    while True:
        others = reuse.relatives(job, folder)
        with contextlib.ExitStack() as locks:
            for path in sorted([folder, *others]):
                locks.enter_context(_locked(path, ending))
            if others == reuse.relatives(job, folder):
                yield others
                return


@contextlib.contextmanager
def _locked(folder: Path, ending: threading.Event) -> Iterator[None]:
    lock, told = filelock.FileLock(folder / ".lock"), False
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.5)
        except filelock.Timeout:
            if ending.is_set():
                raise WorkerLostError("the command was interrupted") from None
            if not told:
                progress.say(f"  another process is working on {folder.name}; waiting for it")
            told = True
    try:
        yield
    finally:
        lock.release()
