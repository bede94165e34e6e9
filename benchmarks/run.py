"""Runs a benchmark and prints its table.

  python -m benchmarks.run --benchmark=fedssyn_dsprites

The same command again resumes unfinished runs and reuses finished ones. The exit status is 0; 1
if a run failed or diverged; 2 for bad input.
"""

import sys
from collections.abc import Sequence

from absl import flags

from fedgenbench.benchmarks import catalogue, cli, registry, runner, settings
from fedgenbench.benchmarks.boards.text import closing_table
from fedgenbench.data.errors import InputError


def define_flags() -> flags.FlagValues:
    own = flags.FlagValues()
    flags.DEFINE_string(
        "benchmark", None, f"One of {', '.join(registry.BENCHMARKS)}, or your own.", own
    )
    flags.DEFINE_list(
        "generator", None, "Names, file.py:Name or module:Name. Default: the line-up.", own
    )
    flags.DEFINE_string("preset", "quick", "smoke (seconds), quick (minutes) or paper.", own)
    flags.DEFINE_list("seed", "0", "One run is made for each.", own)
    flags.DEFINE_string("dataset", None, "A data set's name, or the path of your own.", own)
    cli.define_run_flags(own, "On Ray, how many share the clients. Default: one a node.")
    flags.DEFINE_bool("list", False, "List the benchmarks and their generators.", own)
    flags.DEFINE_bool("describe", False, "Show a benchmark's settings and metrics.", own)
    return own


def _run(given: flags.FlagValues, arguments: Sequence[str]) -> int:
    if arguments:
        raise InputError(f"Unexpected argument {arguments[0]!r}. Flags look like --name=value.")
    if given.benchmark is None and not given.list:
        raise InputError(f"Choose a benchmark: --benchmark={' or '.join(registry.BENCHMARKS)}.")
    if given.list:
        names = [given.benchmark] if given.benchmark else registry.BENCHMARKS
        print(catalogue.listing(map(registry.find_benchmark, names)))
        return 0
    benchmark = registry.find_benchmark(given.benchmark, given.metric)
    if given.describe:
        chosen = [registry.find_generator(benchmark, name) for name in given.generator or ()]
        print(catalogue.description(benchmark, chosen or benchmark.generators))
        return 0
    results = runner.run(
        given.benchmark,
        given.generator,
        preset=given.preset,
        seed=cli.whole_numbers("seed", given.seed),
        settings=settings.split_assignments(given.set),
        dataset=given.dataset,
        data_dir=given.data_dir,
        output_dir=given.output_dir,
        metrics=given.metric,
        **vars(cli.resources(given)),
    )
    print(closing_table(results))
    return cli.status_of(results)


def main(argv: Sequence[str]) -> int:
    given = define_flags()
    return cli.execute(lambda arguments: _run(given, arguments), given, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
