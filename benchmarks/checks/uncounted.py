"""Finds data that reaches the server outside the exchanges, whose bytes alone are counted.

The generator trains twice. The second time its clients hold other data, but the server is given the
replies of the first time. If it learns from nothing else, it must end where it did before.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fedgenbench.benchmarks.checks.dry_run import DRAWN, DryRun, same
from fedgenbench.benchmarks.core import error_format
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.suite.learning import each_part
from fedgenbench.data.examples import Examples
from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.runtime.replay import ReplayingRuntime, StrayedError


def check(job: Job) -> str | None:
    def other(held: Any) -> Any:
        """One example fewer, so that even a size is another."""
        held = held[: max(len(held) - 1, 1)]
        if isinstance(held, Examples):
            return Examples(held.spec, ~held.packed, (held.labels + 1) % held.spec.classes)
        return ((held + 1) % job.data.spec.sizes).astype(held.dtype)

    def unmoved(view: Callable[[DryRun], Any], kept: int) -> bool:
        """Whether `view` is as before, when all but the first `kept` clients hold other data."""

        def altered(clients: Sequence[Any]) -> list[Any]:
            return [*clients[:kept], *each_part(other, clients[kept:])]

        with ReplayingRuntime(recording.record) as replaying:
            return same(seen[view], view(DryRun(job, replaying, altered=altered)))

    with ReplayingRuntime() as recording:
        first = DryRun(job, recording)
        seen: dict[Any, Any] = {view: view(first) for view in (_state, _state_and_samples)}
        reads_its_own = first.trained.touched()
    try:
        if not reads_its_own:
            counted = unmoved(_state_and_samples, 0)
        else:  # The client that samples must then keep its data.
            counted = unmoved(_state, 0) and unmoved(_state_and_samples, 1)
    except StrayedError:
        counted = False
    except error_format.PLUG_IN_ERRORS as error:
        cause = error_format.describe(error)
        return f"but that cannot be told, since on other data it raises {cause}"
    if not counted:
        raise InterfaceError(
            "round",
            "has a step that reaches the server uncounted: the server learns of the clients' data "
            "by something other than their replies, such as a list or dictionary that the step "
            "writes to. Return it from the step, and use `federation.sum` or `collect`.",
        )
    return None


def _state(dry_run: DryRun) -> Any:
    return dry_run.trained.state


def _state_and_samples(dry_run: DryRun) -> Any:
    """With labels that no client's data decides, unless the sampler may need its own."""
    if dry_run.tabular and dry_run.trained.touched():
        return _state(dry_run)
    drawn = dry_run.draw("uncounted")  # Which shows what sampling reads.
    if not dry_run.trained.touched():
        drawn = dry_run.draw("uncounted", np.zeros(DRAWN, np.int32))
    return _state(dry_run), drawn
