"""Plans a request's jobs, reuses the finished ones, and hands the rest to an engine."""

import contextlib
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any

import filelock

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core import destinations, progress, results
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.specs import BenchmarkSpec, Metric
from fedgenbench.benchmarks.execution import child, memory, planning, reuse
from fedgenbench.benchmarks.execution.child import LostError
from fedgenbench.benchmarks.execution.engine import Resources
from fedgenbench.benchmarks.execution.engines import ray_session
from fedgenbench.benchmarks.execution.engines.local import Engine
from fedgenbench.benchmarks.execution.planning import AnyPath
from fedgenbench.benchmarks.privacy import journal
from fedgenbench.benchmarks.reporting.text import summary
from fedgenbench.benchmarks.training.hyperparameters import in_torch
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
    dataset: Any = None,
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

    Runs are made in a child process, so that a crash costs only its own row. With the environment
    variable `FEDGENBENCH_IN_PROCESS=1` they are made in this one, as a debugger needs.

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
      dataset: A data set's name, or the path of your own. `custom_images` also takes arrays, and
        PyTorch or Hugging Face data sets.
      data_dir: Where data sets are looked for and cached.
      output_dir: Each run gets a folder below it.
      workers: How many clients train at once; by default, one per core.
      gpus: The GPUs that they are spread over; by default, all that the model's framework sees.
      engine: `local`, or `ray` to divide each run's clients among processes on a cluster.
      processes: How many of those; by default, one for each node.
      ray_address: A running cluster; by default, a private one is started.
      ray_gpus: The GPUs, or the share of one, that Ray gives each process.
      timeout: The seconds after which a run fails.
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
    spec, output = registry.find_benchmark(benchmark, added), Path(output_dir).expanduser()
    if isinstance(generator, str):
        generator = _split(generator)
    planned = planning.plan(
        spec,
        [generator] if isinstance(generator, type) else generator or (),
        preset,
        list(seed) if hasattr(seed, "__iter__") else [seed],
        [settings or {}],
        planning.dataset_name(spec, dataset, output),
        data_dir,
        _split(name) if isinstance(name, str) else name or (),
    )
    fresh = unfinished(planned, output)
    results = run_jobs(planned, output, resources, side_by_side=False)
    completed = [r for r in results if r.status == "completed" and "withheld" not in r.provenance]
    if fresh and len(completed) > 1:
        _compare(spec, completed, output / spec.name / f"comparison-{preset}.png")
    return results


def _compare(spec: BenchmarkSpec, completed: Sequence[Result], path: Path) -> None:
    try:
        with tempfile.TemporaryDirectory() as scratch:
            registry.implementation(spec).compare(completed, drawn := Path(scratch, path.name))
            if drawn.exists():
                content = drawn.read_bytes()
                destinations.write_report(path, content, "comparison", "png", "--output_dir")
    except (OSError, InputError) as error:
        progress.say(f"The picture that compares the runs could not be made: {error}")


def _split(names: str) -> list[str]:
    return [name.strip() for name in names.split(",")]


def unfinished(planned: Sequence[Job], output: Path) -> list[Job]:
    return [job for job in planned if reuse.finished(job.folder(output)) is None]


def run_jobs(
    planned: Sequence[Job], output: Path, resources: Resources, *, side_by_side: bool
) -> list[Result]:
    """Tells how each job ended. Several processes take a job each if `side_by_side`."""
    pending = unfinished(planned, output)
    for job in pending:
        if job.privacy and job.privacy.release:
            from fedgenbench.benchmarks.privacy import accounts  # Too slow for --list.

            accounts.check(job, reuse.sources(job, job.folder(output)))
    if pending:
        resources = _with_gpus(planned, resources)
    engine = _open_engine(pending, output, resources, side_by_side)
    # Where runs share a machine, or nodes come and go, a death need not be the run's fault.
    tries = _TRIES if engine.slots > 1 or resources.engine == "ray" else 1

    def make(number: int, job: Job) -> Result:
        if isinstance(earlier := child.notes.get(job.command), Result):
            return earlier
        place, folder = f"[{number}/{len(planned)}]", job.folder(output)
        if earlier:
            result = reuse.finished(folder) or _failed(job, folder, f"running: {earlier}")
        else:
            if engine.slots == 1:
                progress.say(f"{place} {job.label}")
            with _logged(job, output) if resources.tensorboard else contextlib.nullcontext():
                result = _run_job(job, folder, engine, tries)
        heading = " " if engine.slots == 1 else f"{place} {job.point}".strip()
        progress.say(f"{heading} {summary(result)}")
        child.note(job.command, result)
        return result

    numbers = range(1, len(planned) + 1)
    with contextlib.closing(engine), futures.ThreadPoolExecutor(engine.slots) as threads:
        try:
            if engine.slots == 1:  # On this thread, which is the one that Ctrl-C reaches.
                return list(map(make, numbers, planned))
            return list(threads.map(make, numbers, planned))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            engine.interrupt()


def _logged(job: Job, output: Path) -> contextlib.AbstractContextManager[None]:
    from fedgenbench.benchmarks.reporting import tensorboard

    folder = job.folder(output)
    destination = output / "tensorboard" / folder.relative_to(output)
    return tensorboard.following(folder, destination, pictures=not job.own_data)


def _with_gpus(planned: Sequence[Job], resources: Resources) -> Resources:
    from fedgenbench.benchmarks.execution import gpus  # It loads TensorFlow.

    resources = gpus.assigned(planned, resources)
    others = [job for job in planned if job.generator.model and not in_torch(job.generator.model)]
    if resources.for_torch and others:
        names = ", ".join(dict.fromkeys(job.generator.name for job in others))
        progress.say(f"PyTorch gets this command's GPUs, so the CPU trains {names}.")
    return resources


def _open_engine(
    pending: Sequence[Job], output: Path, resources: Resources, side_by_side: bool
) -> Engine:
    if not pending:
        return Engine(resources)
    if resources.processes and resources.engine == "local" and not side_by_side:
        raise InputError("--processes divides a run's clients, which needs --engine=ray.")
    for job in () if resources.ray_address else pending:
        memory.check(job)
    _check_writable(output)
    for job in pending:
        registry.implementation(job.benchmark).prepare(job)
    if resources.engine == "ray":
        if any(job.privacy and job.privacy.release for job in pending):
            raise InputError(
                "A release keeps its noise and its accounts on this machine. Leave --engine out."
            )
        ray_session.require_ray()
        from fedgenbench.benchmarks.execution.engines.ray_cluster import RayCluster

        return RayCluster(resources, len(pending), divide=not side_by_side)
    if side_by_side:
        count = resources.processes or memory.affordable_processes()
        return Engine(resources, min(count, len(pending)))
    engine = Engine(resources)
    if pending[0].preset == "paper" and pending[0].benchmark.kind != "tables" and not child.notes:
        untrained = [job for job in pending if reuse.trains(job, job.folder(output))]
        if untrained:
            _announce_durations(untrained, output, engine)
    return engine


def _announce_durations(jobs: Sequence[Job], output: Path, engine: Engine) -> None:
    from fedgenbench.benchmarks.execution.execute import estimate_seconds

    progress.say("Timing a few steps, to estimate how long training takes from scratch:")
    total = 0.0
    for name, job in {job.generator.name: job for job in jobs}.items():
        try:
            seconds = engine.call(estimate_seconds, job, job.folder(output), engine.resources)
        except LostError as error:
            seconds = str(error)
        if isinstance(seconds, str) or not seconds:
            progress.say(f"  {name}: unknown ({seconds or 'it gives no estimate'})")
        else:
            progress.say(f"  {name}: about {progress.duration(seconds)} a run")
            total += seconds * sum(other.generator.name == name for other in jobs)
    if total:
        progress.say(f"  in all: about {progress.duration(total)}. The same command again resumes.")


def _check_writable(output: Path) -> None:
    destinations.check_outside_runs(output, "--output_dir")
    try:
        output.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output).close()
    except OSError as error:
        raise InputError(
            f"Cannot write below {output} ({error.strerror}). Choose another --output_dir."
        ) from None


def _run_job(job: Job, folder: Path, engine: Engine, tries: int) -> Result:
    try:
        if (result := reuse.finished(folder)) is None:
            folder.mkdir(parents=True, exist_ok=True)
            if job.own_data:
                folder.chmod(files.OWNER_ONLY)
            with _locked_with_relatives(job, folder, engine.ending) as others:
                if (result := reuse.finished(folder)) is None:
                    reuse.take_over(job, folder, others)
                    journal.seed_of(job, folder)  # Made here, so that all its processes get one.
                    return _with_retries(job, folder, engine, tries)
    except OSError as error:
        return _failed(job, folder, f"saving: {error}", save=False)
    if engine.slots == 1:
        progress.say("  reusing the finished run")
    return result


def _with_retries(job: Job, folder: Path, engine: Engine, tries: int) -> Result:
    for number in range(1, tries + 1):
        try:
            return engine.run(job, folder)
        except LostError as error:
            if engine.ending.is_set():
                raise
            cause = str(error)
        if result := reuse.finished(folder):  # It was lost only after its result had arrived.
            return result
        if tries == 1 or cause == child.TIMED_OUT:
            return _failed(job, folder, f"running: {cause}")
        progress.say(f"  {job.label}, try {number} of {tries}, was lost: {cause}")
    return _failed(job, folder, f"running: in each of {tries} tries, {cause}")


def _failed(job: Job, folder: Path, error: str, save: bool = True) -> Result:
    from fedgenbench.benchmarks.execution import execute

    result = execute.unattempted(job, folder, error)
    if save:
        with contextlib.suppress(OSError):  # The table still shows it.
            results.write_result(result)
    return result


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


def _locked(folder: Path, ending: threading.Event) -> contextlib.AbstractContextManager[Any]:
    lock, told = filelock.FileLock(folder / ".lock"), False
    while not ending.is_set():
        with contextlib.suppress(filelock.Timeout):
            return lock.acquire(timeout=0.5)
        if not told:
            progress.say(f"  another process is working on {folder.name}; waiting for it")
        told = True
    raise LostError("the command was interrupted")
