"""Makes runs on a Ray cluster: one on each worker, or one on all, with its clients divided."""

import contextlib
import dataclasses
import itertools
import math
import queue
import time
from pathlib import Path
from typing import Any, NamedTuple

import ray

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core import error_format, progress
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result, load_result
from fedgenbench.benchmarks.execution import child, execute, gpus
from fedgenbench.benchmarks.execution.child import LostError
from fedgenbench.benchmarks.execution.engine import Resources
from fedgenbench.benchmarks.execution.engines import ray_session, ray_worker
from fedgenbench.benchmarks.execution.engines.local import Engine
from fedgenbench.benchmarks.execution.engines.serialized_job import SerializedJob
from fedgenbench.data.errors import InputError
from fedgenbench.federated.runtime.process_group import ProcessGroup

_POLL_SECONDS = 2
_PATIENT_POLLS = 10
_OUTCOME = "result.json", "error.txt"


class _WorkerGroup(NamedTuple):
    """The workers that make one run together, and the cores of each. They are kept for the next."""

    workers: list[Any]
    cores: int


def _kill(actors: list[Any]) -> None:
    for actor in actors:
        ray.kill(actor)


def _cause(error: Exception) -> str:
    if isinstance(error, ray.exceptions.RayTaskError):
        return error_format.describe(error.cause)
    return f"its worker died ({str(error).strip().splitlines()[-1][:200]})"


def shares(count: float, each: float) -> float:
    """How many processes a node's GPUs serve. Ray never spreads one share over two of them."""
    if not each:
        return math.inf
    return count // each if each >= 1 else int(count) * int(1 / each + 1e-9)


def _jobs_for(job: Job, count: int) -> tuple[list[Any], bool]:
    """Each process's job in the object store, and whether it has only the data to train on.

    A node fetches only the objects of its own processes, which read their arrays in place.
    """
    benchmark = registry.implementation(job.benchmark)
    parts = [benchmark.data_to_train(job, ProcessGroup(rank, count)) for rank in range(count)]
    if count == 1 or parts[0] is None:
        return [ray.put(SerializedJob.of(job))] * count, False
    return [ray.put(SerializedJob.of(dataclasses.replace(job, data=p))) for p in parts], True


class RayCluster(Engine):
    """With `divide`, all processes share each run. Otherwise each makes its own, of `runs`."""

    def __init__(self, resources: Resources, runs: int, divide: bool) -> None:
        super().__init__(resources)
        self._runs, self._divide = runs, divide
        self._idle: queue.SimpleQueue[_WorkerGroup] = queue.SimpleQueue()
        self._actors: list[Any] = []
        with contextlib.ExitStack() as stack:
            stack.enter_context(ray_session.session(resources.ray_address))
            count, _ = self._layout()
            if count < (resources.processes or 1):
                raise InputError(
                    f"The cluster has room for {count} processes of {resources.workers or 1} "
                    f"cores and {resources.ray_gpus:g} GPUs. Lower --processes, --workers or "
                    "--ray_gpus."
                )
            self.slots = 1 if divide else count
            stack.callback(self.interrupt)
            if resources.ray_gpus:
                self._idle.put(group := self._borrow())
                to_torch = resources.for_torch
                if not all(ray.get([w.sees_gpu.remote(to_torch) for w in group.workers])):
                    raise gpus.refusal("--ray_gpus asks for GPUs", to_torch, "none on a worker")
            self._session = stack.pop_all()

    def _layout(self) -> tuple[int, int]:
        """How many of the wanted processes the living nodes take, and the cores of each."""
        asked, nodes = self.resources, [n["Resources"] for n in ray.nodes() if n["Alive"]]
        nodes = [node for node in nodes if node.get("CPU") and node.get("GPU", 0) >= asked.ray_gpus]

        def room(cores: int) -> int:
            by_gpus = (shares(node.get("GPU", 0), asked.ray_gpus) for node in nodes)
            return sum(
                int(min(n["CPU"] / cores, most)) for n, most in zip(nodes, by_gpus, strict=True)
            )

        usual = max(2, len(nodes)) if self._divide else self._runs
        count = min(asked.processes or usual, room(asked.workers or 1))
        widths = range(1, int(max((node["CPU"] for node in nodes), default=1)) + 1)
        return count, asked.workers or max(cores for cores in widths if room(cores) >= count)

    def _start(self, kind: type, *arguments: Any, **options: Any) -> Any:
        actor: Any = ray.remote(kind).options(**options).remote(*arguments)
        self._actors.append(actor)
        return actor

    def _borrow(self) -> _WorkerGroup:
        """An idle group or a new one, whichever comes first: nodes may have left, or be busy."""
        while not self.ending.is_set():
            with contextlib.suppress(queue.Empty):
                return self._idle.get_nowait()
            count, cores = layout = self._layout()
            if not count:
                raise LostError("no node with room for it is left in the cluster")
            options = {"num_cpus": cores, "num_gpus": self.resources.ray_gpus, "max_concurrency": 2}
            workers = [
                self._start(ray_worker.Worker, scheduling_strategy="SPREAD", **options)
                for _ in range(count if self._divide else 1)
            ]
            starting = [worker.clear.remote() for worker in workers]
            polls = itertools.count(1)
            while self._idle.empty() and self._layout() == layout and not self.ending.is_set():
                if next(polls) == _PATIENT_POLLS:
                    progress.say(f"  waiting for room on the cluster for {len(workers)} processes")
                if not ray.wait(starting, num_returns=len(starting), timeout=_POLL_SECONDS)[1]:
                    return _WorkerGroup(workers, cores)
            _kill(workers)
        raise LostError("the command was interrupted")

    def run(self, job: Job, folder: Path) -> Result:
        earlier = [path for path in ray_worker.listed(folder) if path.name not in _OUTCOME]
        contents = ray.put({str(path.relative_to(folder)): path.read_bytes() for path in earlier})
        for name in _OUTCOME:
            (folder / name).unlink(missing_ok=True)
        workers, cores = group = self._borrow()
        rendezvous = (
            self._start(ray_worker.Rendezvous, len(workers), num_cpus=0)
            if len(workers) > 1
            else None
        )
        timeout, started = self.resources.timeout, time.monotonic()
        try:
            ray.get([worker.prepare.remote(contents) for worker in workers])
            jobs, only_train = _jobs_for(job, len(workers))
            asked = Resources(cores, timeout=timeout, for_torch=self.resources.for_torch)
            count = len(workers)
            running = [
                worker.run.remote(jobs[rank], asked, rendezvous, rank, count, only_train)
                for rank, worker in enumerate(workers)
            ]
            self._follow(running, workers[0], folder)
            trained_on = ray.get(running[0])
            ray.get([worker.clear.remote() for worker in workers])
        except BaseException as error:
            _kill(workers)
            if not isinstance(error, ray.exceptions.RayError):
                raise
            if timeout and time.monotonic() - started > timeout:
                raise LostError(child.TIMED_OUT) from None
            raise LostError(_cause(error)) from None
        finally:
            _kill([rendezvous] if rendezvous else [])
        self._idle.put(group)
        if (folder / "result.json").exists():
            return load_result(folder)
        here = Resources(gpus=(), timeout=timeout)
        return self.call(execute.execute, job, folder, here, None, trained_on)

    def _follow(self, running: list[Any], first: Any, folder: Path) -> None:
        """Copies the run's files here as they appear, so that a retry starts from a checkpoint."""
        while running:
            done, running = ray.wait(running, timeout=_POLL_SECONDS)
            if complaints := [text for text in ray.get(done) if isinstance(text, str)]:
                raise LostError(complaints[0])
            lines, contents = ray.get(first.poll.remote())
            ray_worker.unpack(folder, contents)
            for line in lines if self.slots == 1 else ():
                progress.say(line)

    def interrupt(self) -> None:
        super().interrupt()
        _kill(self._actors)

    def close(self) -> None:
        self._session.close()
