"""Makes runs on this machine: in child processes, unless this process may be the one to die."""

import contextlib
import functools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from fedgenbench.benchmarks.core import progress
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.execution import child
from fedgenbench.benchmarks.execution.engine import Resources
from fedgenbench.benchmarks.execution.engines.serialized_job import SerializedJob
from fedgenbench.data.errors import InputError
from fedgenbench.federated.runtime.pool import available_cores

T = TypeVar("T")


class Engine:
    """Takes `slots` calls of `run` at once, each on a thread of its own."""

    def __init__(self, resources: Resources, slots: int = 1) -> None:
        self.resources, self.slots, self.ending = resources, slots, threading.Event()
        child.replace_if_outdated(resources.for_torch)

    def run(self, job: Job, folder: Path) -> Result:
        """Runs or resumes `job` in `folder`, which the caller has locked."""
        from fedgenbench.benchmarks.execution import execute  # It loads TensorFlow.

        asked = self.resources
        share = max(1, available_cores() // self.slots) if self.slots > 1 else None
        each = Resources(
            asked.workers or share, asked.gpus, timeout=asked.timeout, for_torch=asked.for_torch
        )
        return self.call(execute.execute, job, folder, each)

    def call(self, function: Callable[..., T], job: Job, *arguments: Any) -> T:
        """Calls `function(job, *arguments)` where its crash costs only that job."""
        needs_child = self.slots > 1 or (self.resources.timeout and not child.is_child())
        if needs_child or child.is_wanted():
            try:
                sent = SerializedJob.of(job), self.slots > 1, function, *arguments
                return child.call(functools.partial(_opened, *sent), self.ending)
            except InputError as error:
                if needs_child:
                    raise
                progress.say(f"  {error} It runs in this one, which a crash would end.")
        child.note(job.command, None)  # A command is in a child already.
        try:
            return function(job, *arguments)
        finally:
            child.note(job.command, False)

    def interrupt(self) -> None:
        """Ends its processes. Calls that are still running then raise `LostError`."""
        self.ending.set()

    def close(self) -> None:
        """Is called last, once no call is running."""


def _opened(job: SerializedJob, quiet: bool, function: Callable[..., T], *arguments: Any) -> T:
    with progress.redirected(lambda _: None) if quiet else contextlib.nullcontext():
        return function(job.open(), *arguments)
