"""Makes the Fedssyn data set: each client's samples, at 8 shares of its data and 4 of training.

  python -m benchmarks.fedssyn --output=fedssyn
  python -m benchmarks.fedssyn --generator=beta_vae --preset=paper --output=fedssyn

The same command again resumes.
"""

import dataclasses
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from fedgenbench.benchmarks import cli, registry
from fedgenbench.benchmarks.api import fedssyn_data
from fedgenbench.benchmarks.core import destinations, settings
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.execution import planning, runner
from fedgenbench.benchmarks.execution.engine import Resources
from fedgenbench.data import files
from fedgenbench.data.errors import InputError

_VARIED = "fraction", "checkpoint"
_UNFINISHED = "UNFINISHED.txt"
_SMOKE_SIZE = {"clients.size": 200}  # The least of which 1% can be trained on.


def define_flags() -> flags.FlagValues:
    options = flags.FlagValues()
    flags.DEFINE_string("output", "fedssyn", "A new folder.", options)
    flags.DEFINE_string("generator", "centered_vae", "A row's name, or file.py:Name.", options)
    flags.DEFINE_string("preset", "quick", "smoke, quick or paper.", options)
    flags.DEFINE_string("dataset", None, "As for a run of fedssyn_dsprites.", options)
    flags.DEFINE_integer("seed", 0, "That of all the generators.", 0, flag_values=options)
    flags.DEFINE_multi_string("set", [], "name=value, as in a run.", options)
    cli.define_data_dir(options)
    return options


def _make(options: flags.FlagValues, arguments: Sequence[str]) -> int:
    asked = settings.split_assignments(options.set)
    if arguments:
        raise InputError(f"Give the folder as --output={arguments[0]}.")
    if varied := [name for name in asked if settings.last_part(name) in _VARIED]:
        raise InputError(f"The data set has every {varied[0]}. Leave that setting out.")
    benchmark = registry.find_benchmark("fedssyn_dsprites")
    request = benchmark, [options.generator], options.preset, [options.seed]
    layers: list[Settings] = [_SMOKE_SIZE if options.preset == "smoke" else {}, asked]

    def job(fraction: float) -> Job:
        values = [*layers, {"fraction": fraction}]
        (planned,) = planning.plan(*request, values, options.dataset, options.data_dir)
        return dataclasses.replace(planned, point=f"fraction {fraction:g}")

    jobs = list(map(job, fedssyn_data.FRACTIONS))
    if not jobs[0].generator.generates:
        raise InputError(f"The row {options.generator} has no generator to draw from.")

    folder = Path(options.output).expanduser()
    if not (marker := folder / _UNFINISHED).exists():
        destinations.new(options.output)
        with destinations.writing(folder):
            files.write_text(marker, "`fedgenbench fedssyn` goes on with this data set.\n")
    results = runner.run_jobs(jobs, folder / "runs", Resources(), side_by_side=False)
    if cli.status_of(results):
        return 1

    from fedgenbench.benchmarks.api import fedssyn_grid  # It loads TensorFlow.

    named = {name: getattr(options, name) for name in ("generator", "preset", "dataset", "seed")}
    words = [f"--{name}={value}" for name, value in named.items() if value]
    command = shlex.join(["fedgenbench", "fedssyn", *words, *(f"--set={s}" for s in options.set)])
    plugin = options.generator if jobs[0].generator.origin else None
    with destinations.writing(folder):
        tables = fedssyn_grid.write(folder, results, plugin, options.data_dir, command)
        marker.unlink()
    print(tables)
    print(f"Wrote the data set to {folder}. Its README.md describes it.")
    return 0


def main(argv: Sequence[str]) -> int:
    return cli.execute(cli.in_child(_make), define_flags(), __doc__, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
