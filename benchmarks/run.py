"""Runs a benchmark and prints its table.

  python -m benchmarks.run --benchmark=fedssyn_dsprites

The same command again resumes unfinished runs and reuses finished ones. The exit status is 0; 1
if a run failed or diverged; 2 for bad input.
"""

import sys
from collections.abc import Sequence

from absl import flags

from fedgenbench.benchmarks import cli, registry
from fedgenbench.benchmarks.cli import describe
from fedgenbench.benchmarks.core import settings
from fedgenbench.benchmarks.core.specs import BenchmarkSpec
from fedgenbench.benchmarks.execution import runner
from fedgenbench.benchmarks.registry import declarations, rows
from fedgenbench.benchmarks.reporting.text import closing_table
from fedgenbench.data.errors import InputError


def define_flags() -> flags.FlagValues:
    options = flags.FlagValues()
    flags.DEFINE_string(
        "benchmark", None, f"One of {', '.join(registry.BENCHMARKS)}, or your own.", options
    )
    flags.DEFINE_list(
        "generator", None, "Names, file.py:Name or module:Name. Default: the line-up.", options
    )
    flags.DEFINE_list("name", None, "What to call each generator's row, if not its own.", options)
    flags.DEFINE_string("preset", "quick", "smoke (seconds), quick (minutes) or paper.", options)
    flags.DEFINE_list("seed", "0", "One run is made for each.", options)
    flags.DEFINE_string("dataset", None, "A data set's name, or the path of your own.", options)
    cli.define_run_flags(options, "On Ray, how many share the clients. Default: one a node.")
    flags.DEFINE_bool("list", False, "List the benchmarks and their generators.", options)
    flags.DEFINE_bool("describe", False, "Show a benchmark's settings and metrics.", options)
    return options


def _declared(name: str, metrics: Sequence[str] = ()) -> BenchmarkSpec:
    return (not metrics and registry.BENCHMARKS.get(name)) or registry.find_benchmark(name, metrics)


def _run(options: flags.FlagValues, arguments: Sequence[str]) -> int:
    if arguments:
        raise InputError(f"Unexpected argument {arguments[0]!r}. Flags look like --name=value.")
    if options.benchmark is None and not options.list:
        raise InputError(f"Choose a benchmark: --benchmark={' or '.join(registry.BENCHMARKS)}.")
    if options.list:
        names = [options.benchmark] if options.benchmark else registry.BENCHMARKS
        print(describe.listing(map(_declared, names)))
        return 0
    if options.describe:
        benchmark = _declared(options.benchmark, options.metric)
        built_in = rows.entries(benchmark)
        chosen = [
            rows.built_in(benchmark, name, declarations.stand_in)
            if name in built_in
            else registry.find_generator(benchmark, name)
            for name in options.generator or built_in
        ]
        print(describe.description(benchmark, chosen))
        return 0
    return cli.in_child(_make_runs)(options, arguments)


def _make_runs(options: flags.FlagValues, arguments: Sequence[str]) -> int:
    results = runner.run(
        options.benchmark,
        options.generator,
        name=options.name,
        preset=options.preset,
        seed=cli.whole_numbers("seed", options.seed),
        settings=settings.split_assignments(options.set),
        dataset=options.dataset,
        data_dir=options.data_dir,
        output_dir=options.output_dir,
        metrics=options.metric,
        **cli.resource_flags(options),
    )
    print(closing_table(results))
    return cli.status_of(results)


def main(argv: Sequence[str]) -> int:
    return cli.execute(_run, define_flags(), __doc__, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
