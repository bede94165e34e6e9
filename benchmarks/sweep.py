"""Runs a grid of generators, settings and seeds, and writes its table and figure.

  python -m benchmarks.sweep widths
  python -m benchmarks.sweep my_sweep.toml --dry_run

The whole grid is checked first. Finished runs are reused, and unfinished ones resume.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from benchmarks import cli, jobs, registry, runner, settings
from benchmarks.jobs import Job
from benchmarks.sweeps import report, sweep_file
from benchmarks.sweeps.sweep_file import Sweep
from data.errors import InputError
from data.tables import writing


def _define_flags() -> flags.FlagValues:
    own = flags.FlagValues()
    flags.DEFINE_string("preset", None, "Takes the place of the file's.", own)
    flags.DEFINE_string("dataset", None, "Takes the place of the file's.", own)
    flags.DEFINE_list("seed", None, "Takes the place of the file's.", own)
    flags.DEFINE_bool("dry_run", False, "Check and count the runs, but make none.", own)
    cli.define_run_flags(own)
    return own


def _plan(sweep: Sweep, given: flags.FlagValues, output: Path) -> list[Job]:
    """The grid's distinct runs: a generator that lacks a varied setting runs only once."""
    planned = (
        job
        for point in sweep.points
        for job in jobs.plan(
            registry.find_benchmark(sweep.benchmark),
            sweep.generators,
            given.preset or sweep.preset,
            cli.whole_numbers("seed", given.seed) if given.seed else sweep.seeds,
            [sweep.fixed, point, settings.split_assignments(given.set)],
            given.dataset or sweep.dataset,
            runner.data_folder(given.data_dir),
        )
    )
    return list({job.folder(output): job for job in planned}.values())


def _sweep(given: flags.FlagValues, arguments: Sequence[str]) -> int:
    if len(arguments) != 1:
        raise InputError(f"Give one sweep file, or one of {', '.join(sweep_file.SHIPPED)}.")
    sweep, output = sweep_file.read(arguments[0]), Path(given.output_dir).expanduser()
    planned = _plan(sweep, given, output)
    varied = report.varied_settings(sweep, planned)
    figure = sweep.figure and report.checked_figure(sweep.figure, planned, varied)
    pending = runner.unfinished(planned, output)
    print(f"{sweep.title}: {len(planned)} runs, {len(pending)} still to do.", flush=True)
    if given.dry_run:
        return 0

    results = runner.run_jobs(planned, output, given.workers, cli.gpus(given))
    table, stem = report.tidy_table(results, varied), output / sweep.benchmark / sweep.name
    shown = [column.metric for column in planned[0].benchmark.columns[:2]]
    print(table[["generator", "seed", *varied, "status", *shown]].to_string(index=False))
    writing.write_csv(Path(f"{stem}.csv"), table.to_dict("list"))
    print(f"Table: {stem}.csv")
    if figure:
        report.draw(table, figure, sweep.title, Path(f"{stem}.png"))
        print(f"Figure: {stem}.png")
    return cli.status_of(results)


def main(argv: Sequence[str]) -> int:
    given = _define_flags()
    return cli.execute(lambda arguments: _sweep(given, arguments), given, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
