"""Draws more synthetic data from a finished run.

python -m benchmarks.sample RUN_FOLDER --count=1000 --output=more.npz
"""

import sys
from collections.abc import Sequence

import numpy as np
from absl import flags

from fedgenbench.benchmarks import cli, registry
from fedgenbench.benchmarks.api import generate
from fedgenbench.benchmarks.core import destinations, results
from fedgenbench.data.errors import InputError
from fedgenbench.data.images import folders


def define_flags() -> flags.FlagValues:
    options = flags.FlagValues()
    flags.DEFINE_integer("count", 1000, "How many examples to draw.", flag_values=options)
    flags.DEFINE_string(
        "output", None, "The new file. Default: samples.npz, or samples.csv.", options
    )
    flags.DEFINE_bool("png", False, "Write a folder of PNG files, for other tools.", options)
    flags.DEFINE_list("labels", None, "Classes to draw in turn, as indices or names.", options)
    flags.DEFINE_integer(
        "client", None, "The one client that draws them. Default: all.", flag_values=options
    )
    flags.DEFINE_multi_string(
        "where", [], "column=value or column=LOW..HIGH, for a table.", options
    )
    flags.DEFINE_integer("seed", 0, "Another seed gives other examples.", flag_values=options)
    flags.DEFINE_float(
        "checkpoint", None, "A kept share of training. Default: the last.", flag_values=options
    )
    cli.define_stored_run_flags(options)
    return options


def _conditions(texts: Sequence[str]) -> dict[str, str]:
    conditions = dict(text.partition("=")[::2] for text in texts if "=" in text)
    if len(conditions) < len(texts):
        raise InputError(f"--where takes column=value, once for a column; got {', '.join(texts)}.")
    return conditions


def _sample(options: flags.FlagValues, arguments: Sequence[str]) -> int:
    result = cli.one_run(arguments)
    built_in = registry.BENCHMARKS.get(result.benchmark)
    suffix = built_in.sample_suffix if built_in else ".npz"
    suffix = "" if options.png else suffix
    output = destinations.new(options.output or f"samples{suffix}")
    if output.suffix.lower() in {".npz", ".csv"} - {suffix}:
        made = f"{suffix} file" if suffix else "folder"
        raise InputError(f"This run's samples make a {made}. Choose another --output.")
    destinations.check_outside_data(output, cli.data_of(options, result))
    arrays = generate.sample(
        arguments[0],
        options.count,
        labels=options.labels,
        client=options.client,
        where=_conditions(options.where),
        seed=options.seed,
        checkpoint=options.checkpoint,
        **cli.stored_run_options(options),
    )
    if options.png and np.ndim(arrays.get("images", ())) < 3:
        raise InputError("This run's samples are not images. Leave --png out.")
    with destinations.writing(destinations.new(str(output))):  # Drawing takes its time.
        if options.png:
            folders.write_flat(output.resolve(), arrays["images"], arrays.get("labels"))
        else:
            results.write_synthetic(output, arrays, suffix, result.provenance)
    print(f"Wrote {options.count} examples to {output}")
    return 0


def main(argv: Sequence[str]) -> int:
    return cli.execute(_sample, define_flags(), __doc__, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
