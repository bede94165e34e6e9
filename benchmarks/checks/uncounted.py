"""Finds data that reaches the server outside the exchanges, whose bytes alone are counted.

The generator trains twice. The second time its clients hold other data, but the server is given the
replies of the first time. If it learns from nothing else, it must end where it did before.
"""

from typing import Any

import numpy as np
import tree

from fedgenbench.benchmarks.checks.dry_run import DRAWN, DryRun
from fedgenbench.benchmarks.core import error_format
from fedgenbench.benchmarks.core.job import Job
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

    with ReplayingRuntime() as recording:
        first = _at_server(DryRun(job, recording))
    try:
        with ReplayingRuntime(recording.record) as replaying:
            second = _at_server(DryRun(job, replaying, altered=other))
    except StrayedError:
        second = []
    except error_format.PLUG_IN_ERRORS as error:
        return (
            f"but that cannot be told, since on other data it raises {error_format.describe(error)}"
        )
    if len(first) != len(second) or not all(map(np.array_equal, first, second)):
        raise InterfaceError(
            "round",
            "has a step that reaches the server uncounted: the server learns of the clients' data "
            "by something other than their replies, such as a list or dictionary that the step "
            "writes to. Return it from the step, and use `federation.sum` or `collect`.",
        )
    return None


def _at_server(dry_run: DryRun) -> list[Any]:
    """The server's last state, and samples too unless they are drawn from a client's own things."""
    trained = dry_run.trained
    if not trained.touched():
        dry_run.draw("uncounted")  # Which shows what sampling reads.
    drawn = None if trained.touched() else dry_run.draw("uncounted", np.zeros(DRAWN, np.int32))
    return [*tree.flatten(trained.state), drawn]
