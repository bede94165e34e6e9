"""Runs a grid of generators, settings and seeds, and writes its table and figure.

  python -m benchmarks.sweep flaim_privacy --reduced
  python -m benchmarks.sweep my_sweep.toml --dry_run

The whole grid is checked first. Several runs are made at once. Finished ones are reused, and
unfinished ones resume.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from fedgenbench.benchmarks import cli, dispatch, settings
from fedgenbench.benchmarks.sweeps import planning, report, sweep_file
from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import writing


def define_flags() -> flags.FlagValues:
    own = flags.FlagValues()
    flags.DEFINE_string("preset", None, "Takes the place of the file's.", own)
    flags.DEFINE_string("dataset", None, "Takes the place of the file's.", own)
    flags.DEFINE_list("seed", None, "Takes the place of the file's.", own)
    flags.DEFINE_bool("dry_run", False, "Check and count the runs, but make none.", own)
    flags.DEFINE_bool("reduced", False, "Run the file's small form, which a laptop finishes.", own)
    cli.define_run_flags(own, "How many runs are made at once. Default: one a core.")
    return own


def _sweep(given: flags.FlagValues, arguments: Sequence[str]) -> int:
    if len(arguments) != 1:
        raise InputError(f"Give one sweep file, or one of {', '.join(sweep_file.SHIPPED)}.")
    sweep = sweep_file.read(arguments[0], given.reduced)
    output = Path(given.output_dir).expanduser()
    resources = cli.resources(given)
    planned = planning.plan(
        sweep,
        output,
        given.data_dir,
        preset=given.preset,
        seeds=cli.whole_numbers("seed", given.seed or ()),
        dataset=given.dataset,
        overrides=settings.split_assignments(given.set),
        metrics=given.metric,
    )
    varied = report.varied_settings(sweep, planned)
    figure = sweep.figure and report.checked_figure(sweep.figure, planned, varied)
    pending = dispatch.unfinished(planned, output)
    print(f"{sweep.title}: {len(planned)} runs, {len(pending)} still to do.", flush=True)
    if given.dry_run:
        for job in pending:
            print(f"  {job.command}")
        return 0

    results = dispatch.run_jobs(planned, output, resources, side_by_side=True)
    table, names = report.tidy_table(results, varied), {job.benchmark.name for job in planned}
    stem = output / (names.pop() if len(names) == 1 else "") / sweep.name
    print(report.overview(table, varied, planned, figure))
    writing.write_csv(Path(f"{stem}.csv"), table.to_dict("list"))
    print(f"Table: {stem}.csv")
    if figure:
        report.draw(table, figure, sweep.title, Path(f"{stem}.png"))
        print(f"Figure: {stem}.png")
    return cli.status_of(results)


def main(argv: Sequence[str]) -> int:
    given = define_flags()
    return cli.execute(lambda arguments: _sweep(given, arguments), given, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
