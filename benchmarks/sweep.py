"""Runs a grid of generators, settings and seeds, and writes its tables and figure.

  python -m benchmarks.sweep flaim_privacy --reduced
  python -m benchmarks.sweep my_sweep.toml --dry_run

The whole grid is checked first. Several runs are made at once. Finished ones are reused, and
unfinished ones resume.
"""

import functools
import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from fedgenbench.benchmarks import cli
from fedgenbench.benchmarks.core import settings
from fedgenbench.benchmarks.sweeps import planning, running, sweep_file
from fedgenbench.data.errors import InputError


def define_flags() -> flags.FlagValues:
    options = flags.FlagValues()
    flags.DEFINE_string("preset", None, "Takes the place of the file's.", options)
    flags.DEFINE_string("dataset", None, "Takes the place of the file's.", options)
    flags.DEFINE_list("seed", None, "Takes the place of the file's.", options)
    flags.DEFINE_bool("dry_run", False, "Check and count the runs, but make none.", options)
    flags.DEFINE_bool(
        "reduced", False, "Run the file's small form, which a laptop finishes.", options
    )
    cli.define_run_flags(options, "How many runs are made at once. Default: one a core.")
    return options


def _sweep(options: flags.FlagValues, arguments: Sequence[str]) -> int:
    if len(arguments) != 1:
        raise InputError(f"Give one sweep file, or one of {', '.join(sweep_file.SHIPPED)}.")
    sweep = sweep_file.read(arguments[0], options.reduced)
    output = Path(options.output_dir).expanduser()
    resources = cli.resources(options)
    planned = planning.plan(
        sweep,
        options.data_dir,
        preset=options.preset,
        seeds=cli.whole_numbers("seed", options.seed or ()),
        dataset=options.dataset,
        overrides=settings.split_assignments(options.set),
        metrics=options.metric,
    )
    say = functools.partial(print, flush=True)
    table = running.run(sweep, planned, output, None if options.dry_run else resources, say)
    return int(any(table["status"] != "completed"))


def main(argv: Sequence[str]) -> int:
    return cli.execute(cli.in_child(_sweep), define_flags(), __doc__, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
