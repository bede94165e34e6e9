"""Plans a generator's short trial, and takes it through the checks."""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core import error_format
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.settings import Settings, last_part
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.execution.planning import AnyPath
from fedgenbench.benchmarks.registry import adapters, rows
from fedgenbench.data.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_BY_KIND = {"images": "custom_images", "tasks": "confedmade", "tables": "flaim"}
_SHORT_TRAINING: Settings = {
    "training.strategy": "fedavg",
    "training.rounds": 4,
    "training.local_steps": 50,
    "training.local_epochs": 0,
    "training.batch_size": 32,
}


class Verdict(NamedTuple):
    check: str
    verdict: str
    remark: str


def check(
    generator: str | type,
    *,
    benchmark: str | None = None,
    dataset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: AnyPath | None = None,
) -> "pd.DataFrame":
    """Tells in seconds what is wrong with a generator, like `fedgenbench check`.

    Args:
      generator: Its class, `file.py:Name` or `module:Name`, or the name of a private built-in one.
      benchmark: Whose data to use; by default, the smallest that fits.
      dataset: Another data set, or the path of your own.
      settings: Values by name, as in a run.
      data_dir: Where data sets are looked for and cached.

    Returns:
      A line for each `check`, with a `remark` and the `verdict`: `ok`, `FAILED` or `not run`.
    """
    import pandas as pd

    return pd.DataFrame(verdicts(job_of(generator, benchmark, dataset, settings or {}, data_dir)))


def job_of(
    reference: str | type,
    named: str | None,
    dataset: str | None,
    asked: Settings,
    data_dir: AnyPath | None,
) -> Job:
    homes = [b.name for b in registry.BUILT_IN if reference in rows.entries(b)]
    kinds = [] if homes else adapters.kinds_of(registry.load_generator(reference))
    fitting = homes[0] if homes else next(name for kind, name in _BY_KIND.items() if kind in kinds)
    benchmark = registry.find_benchmark(named or fitting)
    generator = registry.find_generator(benchmark, reference)
    short = {name: value for name, value in _SHORT_TRAINING.items() if name in generator.settings}
    if any(last_part(name) == "private" for name in asked):  # A round may be one step.
        short = {"training.rounds": 40}
    layers = [short if generator.origin else {}, asked]
    dataset = dataset or benchmark.offline_dataset
    (job,) = planning.plan(benchmark, [reference], "smoke", [0], layers, dataset, data_dir)

    if job.privacy and job.privacy.release:
        raise InputError("A release spends budget, so it cannot be checked. Leave release out.")

    if not (generator.origin or job.privacy):
        raise InputError(
            f"{reference} is a built-in row, and only the private ones are checked. Give a "
            "class of your own as file.py:Name, or add --set epsilon=1."
        )
    return job


def verdicts(job: Job) -> Iterator[Verdict]:
    import tensorflow as tf

    from fedgenbench.benchmarks.checks.checks import Checks
    from fedgenbench.federated.runtime.context import Runtime

    able, culprit = True, job.generator.origin and job.generator.origin.value
    with Runtime(brief=True) as runtime, tempfile.TemporaryDirectory() as folder:
        for title, trial, is_needed in Checks(job, runtime, Path(folder)):
            try:
                verdict = ("ok", trial() or "") if able else ("not run", "")
            except error_format.PLUG_IN_ERRORS as error:
                cause = error_format.describe(error, job.plugin_files, culprit)
                if isinstance(error, tf.errors.InvalidArgumentError):
                    cause += " If it needs another size of image, choose --benchmark or --dataset."
                verdict, able = ("FAILED", cause), not is_needed
            yield Verdict(title, *verdict)
