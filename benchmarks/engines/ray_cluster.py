"""Makes runs on a Ray cluster: one on each worker, or one on all, with its clients divided."""

import contextlib
import math
import threading
from pathlib import Path
from typing import Any

import ray

from benchmarks import progress
from benchmarks.engines import ray_session, ray_worker
from benchmarks.engines.base import Engine, Lost, Resources
from benchmarks.engines.parcel import Parcel
from benchmarks.jobs import Job
from benchmarks.results import Result, load_result
from data.errors import InputError

_SECONDS_BETWEEN_FETCHES = 2
_OUTCOME = "result.json", "error.txt"


class RayCluster(Engine):
    """With `divide`, all processes share each run. Otherwise each makes its own, of `runs`."""

    def __init__(self, resources: Resources, runs: int, divide: bool) -> None:
        super().__init__(resources)
        self._runs, self._divide = runs, divide
        self._thread = threading.local()
        self._actors: list[Any] = []
        self._closed = False
        with contextlib.ExitStack() as stack:
            stack.enter_context(ray_session.session(resources.ray_address))
            self.slots = 1 if divide else self._layout()[0]
            self._layout()
            self._session = stack.pop_all()

    def _layout(self) -> tuple[int, int]:
        """How many processes the living nodes take, and the cores of each."""
        asked, nodes = self.resources, [n["Resources"] for n in ray.nodes() if n["Alive"]]
        nodes = [node for node in nodes if node.get("CPU") and node.get("GPU", 0) >= asked.ray_gpus]

        def room(cores: int) -> int:
            by_gpus = (n["GPU"] / asked.ray_gpus if asked.ray_gpus else math.inf for n in nodes)
            return sum(
                int(min(n["CPU"] / cores, most)) for n, most in zip(nodes, by_gpus, strict=True)
            )

        least = asked.workers or 1
        usual = max(2, len(nodes)) if self._divide else self._runs
        count = asked.processes or min(usual, room(least))
        if not 0 < count <= room(least):
            raise InputError(
                f"The cluster has room for {room(least)} processes of {least} cores and "
                f"{asked.ray_gpus:g} GPUs. Lower --processes, --workers or --ray_gpus."
            )
        largest = int(max(node["CPU"] for node in nodes))
        return count, asked.workers or max(c for c in range(1, largest + 1) if room(c) >= count)

    def _start(self, kind: type, *arguments: Any, **options: Any) -> Any:
        if self._closed:
            raise Lost("the command was interrupted")
        actor: Any = ray.remote(kind).options(**options).remote(*arguments)
        self._actors.append(actor)
        return actor

    def _team(self) -> tuple[list[Any], int]:
        """This slot's workers, which are kept from run to run, and the cores of each."""
        if not hasattr(self._thread, "team"):
            try:
                count, cores = self._layout()
            except InputError as error:
                raise Lost(f"nodes have left the cluster. {error}") from None
            options = {"num_cpus": cores, "num_gpus": self.resources.ray_gpus, "max_concurrency": 2}
            team = [
                self._start(ray_worker.Worker, scheduling_strategy="SPREAD", **options)
                for _ in range(count if self._divide else 1)
            ]
            self._thread.team = team, cores
        return self._thread.team

    def run(self, job: Job, folder: Path) -> Result:
        team, cores = self._team()
        hub = self._start(ray_worker.Hub, len(team), num_cpus=0) if len(team) > 1 else None
        earlier = [path for path in ray_worker.listed(folder) if path.name not in _OUTCOME]
        contents = ray.put({str(path.relative_to(folder)): path.read_bytes() for path in earlier})
        (folder / "error.txt").unlink(missing_ok=True)
        try:
            ray.get([worker.prepare.remote(contents) for worker in team])
            parcel = ray.put(Parcel.of(job))
            running = [w.run.remote(parcel, cores, hub, at, len(team)) for at, w in enumerate(team)]
            self._follow(running, team[0], folder)
            ray.get([worker.clear.remote() for worker in team])
        except BaseException as error:
            del self._thread.team
            for worker in team:
                ray.kill(worker)
            if isinstance(error, ray.exceptions.RayError):
                raise Lost(str(error).strip().splitlines()[-1][:300]) from None
            raise
        finally:
            if hub:
                ray.kill(hub)
        return load_result(folder)

    def _follow(self, running: list[Any], first: Any, folder: Path) -> None:
        """Copies the run's files here as they appear, so that a retry starts from a checkpoint."""
        while running:
            done, running = ray.wait(running, timeout=_SECONDS_BETWEEN_FETCHES)
            if complaints := [text for text in ray.get(done) if text]:
                raise Lost(complaints[0])
            lines, contents = ray.get(first.news.remote())
            ray_worker.unpack(folder, contents)
            for line in lines if self.slots == 1 else ():
                progress.say(line)

    def interrupt(self) -> None:
        self._closed = True
        for actor in self._actors:
            ray.kill(actor)

    def close(self) -> None:
        self._session.close()
