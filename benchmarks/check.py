"""Tells in seconds what is wrong with your generator.

  python -m benchmarks.check --generator=my_vae.py:MyVae
  python -m benchmarks.check --generator=pooled_aim

It trains briefly on small data that needs no download. A private generator, built-in or yours, is
also audited. The exit status is 0 if every check passes; 1 if one fails; 2 if the generator cannot
be loaded.
"""

import sys
import tempfile
import textwrap
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from fedgenbench.benchmarks import cli, registry
from fedgenbench.benchmarks.core import error_format, settings
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.registry import adapters
from fedgenbench.benchmarks.reporting.text import WIDTH
from fedgenbench.data.errors import InputError

_BY_KIND = {"images": "custom_images", "tasks": "confedmade", "tables": "flaim"}
_SHORT_TRAINING: settings.Settings = {
    "training.strategy": "fedavg",
    "training.rounds": 4,
    "training.local_steps": 50,
    "training.local_epochs": 0,
    "training.batch_size": 32,
}


def define_flags() -> flags.FlagValues:
    options = flags.FlagValues()
    flags.DEFINE_list("generator", None, "file.py:Name, module:Name or an entry point.", options)
    flags.DEFINE_string(
        "benchmark", None, "Whose data to use. Default: the smallest that fits.", options
    )
    flags.DEFINE_string("dataset", None, "Another data set, or the path of your own.", options)
    flags.DEFINE_multi_string("set", [], "name=value, as in a run.", options)
    cli.define_data_dir(options)
    return options


def _job(options: flags.FlagValues, reference: str) -> Job:
    homes = [b.name for b in registry.BUILT_IN if any(g.name == reference for g in b.generators)]
    kinds = [] if homes else adapters.kinds_of(registry.load_generator(reference))
    fitting = homes[0] if homes else next(name for kind, name in _BY_KIND.items() if kind in kinds)
    benchmark = registry.find_benchmark(options.benchmark or fitting)
    generator = registry.find_generator(benchmark, reference)
    short = {name: value for name, value in _SHORT_TRAINING.items() if name in generator.settings}
    asked = settings.split_assignments(options.set)
    if any(settings.last_part(name) == "private" for name in asked):  # A round may be one step.
        short = {"training.rounds": 40}
    layers = [short if generator.origin else {}, asked]
    dataset = options.dataset or benchmark.offline_dataset
    (job,) = planning.plan(benchmark, [reference], "smoke", [0], layers, dataset, options.data_dir)

    if job.settings.get("privacy.release"):
        raise InputError("A release spends budget, so it cannot be checked. Leave release out.")

    from fedgenbench.benchmarks.checks.checks import is_private

    if not (generator.origin or is_private(job)):
        raise InputError(
            f"{reference} is a built-in row, and only the private ones are checked. Give a "
            "class of your own as file.py:Name, or add --set epsilon=1."
        )
    return job


def _show(verdict: str, text: str) -> None:
    lines = textwrap.wrap(text, WIDTH - 10, break_on_hyphens=False)
    print(f"  {verdict:8}" + f"\n{'':10}".join(lines), flush=True)


def _passes(job: Job) -> bool:
    import tensorflow as tf

    from fedgenbench.benchmarks.checks.checks import Checks
    from fedgenbench.federated.runtime.context import Runtime

    print(f"{job.generator.name}, on {job.benchmark.name} with {job.dataset}:", flush=True)
    passed, able, culprit = True, True, job.generator.origin and job.generator.origin.value
    with Runtime() as runtime, tempfile.TemporaryDirectory() as folder:
        for title, check, is_needed in Checks(job, runtime, Path(folder)):
            if not able:
                _show("not run", title)
                continue
            try:
                remark = check()
            except error_format.PLUG_IN_ERRORS as error:
                _show("FAILED", title)
                _show("", error_format.describe(error, job.plugin_files, culprit))
                if isinstance(error, tf.errors.InvalidArgumentError):
                    _show("", "If it needs another size of image, choose --benchmark or --dataset.")
                passed, able = False, not is_needed
            else:
                _show("ok", f"{title}: {remark}" if remark else title)
    return passed


def _check(options: flags.FlagValues, arguments: Sequence[str]) -> int:
    if not (references := [*(options.generator or ()), *arguments]):
        raise InputError("Name your generator: --generator=file.py:Name.")
    planned = [_job(options, reference) for reference in references]
    failures = sum(not _passes(job) for job in planned)
    return int(failures > 0)


def main(argv: Sequence[str]) -> int:
    return cli.execute(_check, define_flags(), __doc__, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
