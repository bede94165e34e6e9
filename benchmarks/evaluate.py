"""Scores a stored run again, or samples that were made anywhere else. It trains no generator.

  python -m benchmarks.evaluate RUN_FOLDER --metric=my_metrics.py:SHARPNESS
  python -m benchmarks.evaluate --samples=mine.npz --benchmark=custom_images

The result gets a folder of its own, and the stored run stays as it is. `export --benchmark` writes
the data on which to train elsewhere.
"""

import sys
from collections.abc import Sequence

from absl import flags

from fedgenbench.benchmarks import cli
from fedgenbench.benchmarks.api import evaluation
from fedgenbench.benchmarks.core import settings
from fedgenbench.benchmarks.reporting.text import closing_table
from fedgenbench.data.errors import InputError


def define_flags() -> flags.FlagValues:
    options = flags.FlagValues()
    flags.DEFINE_string("samples", None, "In place of a run: an npz or CSV file.", options)
    flags.DEFINE_string("name", None, "What to call their row. Default: the file's name.", options)
    flags.DEFINE_string("outside_data", "", "Any data or pretrained weights behind them.", options)
    flags.DEFINE_string("preset", None, "For --samples. Default: quick.", options)
    flags.DEFINE_integer("seed", None, "For --samples. Default: 0.", flag_values=options)
    flags.DEFINE_multi_string("set", [], "name=value; for a run, only of scoring.", options)
    flags.DEFINE_list("metric", [], "Your own metrics to add, as file.py:Name.", options)
    flags.DEFINE_string("output_dir", None, "Default: beside the run, or `runs`.", options)
    cli.define_stored_run_flags(options, "With --samples")
    return options


def _evaluate(options: flags.FlagValues, arguments: Sequence[str]) -> int:
    if options.samples and arguments:
        raise InputError("Give either the folders of runs, or --samples.")
    runs: Sequence[str | None] = arguments or (None,)
    results = [
        evaluation.evaluate(
            run,
            samples=options.samples,
            name=options.name,
            outside_data=options.outside_data,
            preset=options.preset,
            seed=options.seed,
            settings=settings.split_assignments(options.set),
            metrics=options.metric,
            output_dir=options.output_dir,
            **cli.stored_run_options(options),
        )
        for run in runs
    ]
    print(closing_table(results))
    return cli.status_of(results)


def main(argv: Sequence[str]) -> int:
    return cli.execute(cli.in_child(_evaluate), define_flags(), __doc__, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
