"""Draws more synthetic data from a finished run.

python -m benchmarks.sample RUN_FOLDER --count=1000 --output=more.npz
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from fedgenbench.benchmarks import cli, registry
from fedgenbench.benchmarks.api import generate
from fedgenbench.benchmarks.core import results
from fedgenbench.benchmarks.core.results import load_result
from fedgenbench.data.errors import InputError


def define_flags() -> flags.FlagValues:
    options = flags.FlagValues()
    flags.DEFINE_integer("count", 1000, "How many examples to draw.", flag_values=options)
    flags.DEFINE_string(
        "output", None, "The new file. Default: samples.npz, or samples.csv.", options
    )
    flags.DEFINE_list("labels", None, "Classes to draw in turn, as indices or names.", options)
    flags.DEFINE_integer(
        "client", None, "The one client that draws them. Default: all.", flag_values=options
    )
    flags.DEFINE_integer("seed", 0, "Another seed gives other examples.", flag_values=options)
    flags.DEFINE_float(
        "checkpoint", None, "A kept share of training. Default: the last.", flag_values=options
    )
    cli.define_stored_run_flags(options)
    return options


def _sample(options: flags.FlagValues, arguments: Sequence[str]) -> int:
    if len(arguments) != 1:
        raise InputError(f"Give the folder of one finished run; got {len(arguments)} arguments.")
    built_in = registry.BENCHMARKS.get(load_result(arguments[0]).benchmark)
    suffix = built_in.sample_suffix if built_in else ".npz"
    output = Path(options.output or f"samples{suffix}").expanduser()
    if output.exists():
        raise InputError(f"{output} exists already. Choose another --output.")
    if output.suffix.lower() in {".npz", ".csv"} - {suffix}:
        raise InputError(f"This run's samples make a {suffix} file. Choose another --output.")
    arrays = generate.sample(
        arguments[0],
        options.count,
        labels=options.labels,
        client=options.client,
        seed=options.seed,
        checkpoint=options.checkpoint,
        generator=options.generator,
        benchmark=options.benchmark,
        dataset=options.dataset,
        data_dir=options.data_dir,
    )
    try:
        results.write_synthetic(output, arrays, suffix)
    except OSError as error:
        raise InputError(f"Cannot write {output} ({error}). Choose another --output.") from None
    print(f"Wrote {options.count} examples to {output}")
    return 0


def main(argv: Sequence[str]) -> int:
    return cli.execute(_sample, define_flags(), __doc__, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
