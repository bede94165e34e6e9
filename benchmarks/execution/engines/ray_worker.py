"""What runs on a Ray cluster: workers that make runs, and the rendezvous at which they meet."""

import asyncio
import collections
import copy
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import ray

from fedgenbench.benchmarks.core import frameworks, progress
from fedgenbench.benchmarks.execution.engine import Resources
from fedgenbench.benchmarks.execution.engines.serialized_job import SerializedJob
from fedgenbench.data import files
from fedgenbench.data.errors import InputError
from fedgenbench.federated.runtime.process_group import ProcessGroup

T = TypeVar("T")

Files = Mapping[str, bytes]
"""Contents by their paths below a run's folder."""


def listed(folder: Path) -> list[Path]:
    """A run's whole files. The result is last, so that a copy cut short never looks finished."""
    paths = (p for p in folder.rglob("*") if not p.name.startswith(".") and p.is_file())
    return sorted(paths, key=lambda path: path.name == "result.json")


def unpack(folder: Path, contents: Files) -> None:
    for name, content in contents.items():
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise ValueError(f"{name} lies outside the run's folder.")
        with files.atomic_write(folder / name) as file:
            file.write(content)


class _End(NamedTuple):
    failure: Any


class Rendezvous:
    """Collects a value from each machine, and hands all of them to each."""

    def __init__(self, count: int) -> None:
        self._barrier = asyncio.Barrier(count)
        self._values: dict[int, dict[int, Any]] = collections.defaultdict(dict)

    async def all_gather(self, number: int, rank: int, value: Any, root_only: bool) -> list[Any]:
        values = self._values[number]
        values[rank] = value
        await self._barrier.wait()
        self._values.pop(number, None)
        every = [values[rank] for rank in sorted(values)]
        return [v for v in every if isinstance(v, _End)] if root_only and rank else every


class _RayProcessGroup(ProcessGroup):
    def __init__(self, rendezvous: Any, rank: int, count: int) -> None:
        super().__init__(rank, count)
        self._rendezvous = rendezvous
        self._calls = 0
        self._ends: list[_End] = []

    def _all_gather(self, value: Any, root_only: bool = False) -> list[Any]:
        self._calls += 1
        every = ray.get(
            self._rendezvous.all_gather.remote(self._calls, self.rank, value, root_only)
        )
        self._ends = [end for end in every if isinstance(end, _End)]
        return every

    def gather(self, value: T, *, root_only: bool = False) -> list[T]:
        if not self._ends:
            every = self._all_gather(value, root_only)
        if self._ends:
            raise RuntimeError("Another machine has ended the run: the machines are out of step.")
        return copy.deepcopy(every)  # Ray's arrays are read-only, and sums are made in place.

    def first_failure(self, failure: T | None) -> T | None:
        if not self._ends:
            self._all_gather(_End(failure))
        return next((end.failure for end in self._ends if end.failure), failure)


class Worker:
    """Makes runs in a folder of its own machine, whose new files the driver fetches."""

    def __init__(self) -> None:
        self._home = tempfile.TemporaryDirectory(prefix="fedgenbench-")
        self._folder = Path(self._home.name, "run")
        self._fetched: dict[Path, tuple[int, int]] = {}
        self._lines: collections.deque[str] = collections.deque()

    def prepare(self, contents: Files) -> None:
        """Takes over what earlier attempts have left."""
        self.clear()
        self._folder.mkdir(parents=True)
        unpack(self._folder, contents)
        self._fetched = {path: _version(path) for path in listed(self._folder)}

    def run(
        self,
        serialized: SerializedJob,
        resources: Resources,
        rendezvous: Any,
        rank: int,
        count: int,
        only_train: bool,
    ) -> str | dict[str, Any]:
        """Returns what is wrong with this machine, or else what `execute.train` says."""
        try:
            job = serialized.open()
        except InputError as error:
            return f"On {ray.util.get_node_ip_address()}: {error}"
        from fedgenbench.benchmarks.execution import execute

        process_group = _RayProcessGroup(rendezvous, rank, count) if count > 1 else None
        with progress.redirected(self._lines.append):
            if only_train:
                return execute.train(job, self._folder, resources, process_group)
            result = execute.execute(job, self._folder, resources, process_group)
        return {} if (self._folder / "result.json").exists() else str(result.error)

    def sees_gpu(self, to_torch: bool) -> bool:
        frameworks.require_tensorflow()
        from fedgenbench.benchmarks.execution import gpus

        return bool(gpus.visible(to_torch))

    def poll(self) -> tuple[list[str], Files]:
        """The progress messages and the files since the last call."""
        contents = {}
        for path in listed(self._folder):
            if (version := _version(path)) != self._fetched.get(path):
                contents[str(path.relative_to(self._folder))] = path.read_bytes()
                self._fetched[path] = version
        return [self._lines.popleft() for _ in range(len(self._lines))], contents

    def clear(self) -> None:
        shutil.rmtree(self._home.name, ignore_errors=True)


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns
