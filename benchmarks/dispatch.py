"""Hands checked jobs to an engine: skips finished ones, locks the rest, and retries lost ones."""

import contextlib
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent import futures
from pathlib import Path

import filelock

from fedgenbench.benchmarks import archive, blame, plugins, progress, results
from fedgenbench.benchmarks.boards.text import summary
from fedgenbench.benchmarks.engines import parcel, processes, ray_session
from fedgenbench.benchmarks.engines.base import Engine, Resources, WorkerLostError
from fedgenbench.benchmarks.jobs import Job
from fedgenbench.benchmarks.results import Result
from fedgenbench.data.errors import InputError

_TRIES = 3


def unfinished(planned: Sequence[Job], output: Path) -> list[Job]:
    return [job for job in planned if _finished(job.folder(output)) is None]


def run_jobs(
    planned: Sequence[Job], output: Path, resources: Resources, *, side_by_side: bool
) -> list[Result]:
    """Tells how each job ended. Several processes take a job each if `side_by_side`."""
    pending = unfinished(planned, output)
    engine = (
        _open_engine(pending, output, resources, side_by_side) if pending else Engine(resources)
    )
    ending = threading.Event()

    def make(number: int, job: Job) -> Result:
        place = f"[{number}/{len(planned)}]"
        if engine.slots == 1:
            progress.say(f"{place} {job.label}")
        result = _run_job(job, job.folder(output), engine, ending)
        progress.say(f"{' ' if engine.slots == 1 else place} {summary(result)}")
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


def _open_engine(
    pending: Sequence[Job], output: Path, resources: Resources, side_by_side: bool
) -> Engine:
    plugins.require_tff()
    if resources.gpus:
        plugins.require_tensorflow()
        from fedgenbench.benchmarks import attempt

        attempt.check_gpus(resources.gpus)
    count = min(resources.processes or processes.affordable(), len(pending)) if side_by_side else 1
    if resources.processes and resources.engine == "local" and not side_by_side:
        raise InputError("--processes divides a run's clients, which needs --engine=ray.")
    if resources.engine == "ray" or count > 1:
        for job in pending:
            parcel.check_portable(job)
    _check_writable(output)
    if resources.engine == "ray":
        ray_session.require_ray()
        from fedgenbench.benchmarks.engines.ray_cluster import RayCluster

        return RayCluster(resources, len(pending), divide=not side_by_side)
    if pending[0].preset == "paper" and pending[0].benchmark.estimate and not side_by_side:
        _announce_durations(pending, output, resources)
    return processes.Processes(resources, count) if count > 1 else Engine(resources)


def _check_writable(output: Path) -> None:
    try:
        output.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output).close()
    except OSError as error:
        raise InputError(
            f"Cannot write below {output} ({error.strerror}). Choose another --output_dir."
        ) from None


def _announce_durations(pending: Sequence[Job], output: Path, resources: Resources) -> None:
    plugins.require_tensorflow()
    from fedgenbench.benchmarks import attempt

    progress.say("Timing a few steps, to estimate how long training takes from scratch:")
    seconds: dict[str, float] = {}
    for name, job in {job.generator.name: job for job in pending}.items():
        try:
            seconds[name] = attempt.estimate(
                job, job.folder(output), resources.workers, resources.gpus
            )
            progress.say(f"  {name}: about {progress.duration(seconds[name])} a run")
        except Exception as error:  # The run itself will fail, and leave a result that says so.
            progress.say(f"  {name}: unknown ({blame.describe(error)})")
    total = sum(seconds.get(job.generator.name, 0) for job in pending)
    progress.say(f"  in all: about {progress.duration(total)}. The same command again resumes.")


def _finished(folder: Path) -> Result | None:
    """An earlier result that stands. A divergence would repeat; a failure may not."""
    try:
        result = results.load_result(folder)
    except archive.CorruptFileError:
        return None
    return None if result.status == "failed" else result


def _run_job(job: Job, folder: Path, engine: Engine, ending: threading.Event) -> Result:
    try:
        if (result := _finished(folder)) is None:
            with _locked(folder, ending):
                if (result := _finished(folder)) is None:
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
        except WorkerLostError as error:
            if ending.is_set():
                raise
            if result := _finished(folder):  # It was lost only after its result had arrived.
                return result
            cause = str(error)
            progress.say(f"  {job.label}, try {tries} of {_TRIES}, was lost: {cause}")
    results.write_result(result := _unattempted(job, folder, f"each of {_TRIES} tries: {cause}"))
    return result


def _unattempted(job: Job, folder: Path, error: str) -> Result:
    plugins.require_tensorflow()
    from fedgenbench.benchmarks import attempt

    return attempt.unattempted(job, folder, error)


@contextlib.contextmanager
def _locked(folder: Path, ending: threading.Event) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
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
