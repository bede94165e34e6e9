"""Makes a sweep's runs, and writes its tables and figure."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core import destinations, progress
from fedgenbench.benchmarks.execution import runner
from fedgenbench.benchmarks.execution.engine import Resources
from fedgenbench.benchmarks.execution.planning import AnyPath, dataset_name
from fedgenbench.benchmarks.reporting import plots
from fedgenbench.benchmarks.reporting.output import FIGURES
from fedgenbench.benchmarks.sweeps import conditions, drawing, planning, report, sweep_file, tables
from fedgenbench.benchmarks.sweeps.sweep_file import DATASET, Sweep
from fedgenbench.data.tables import writing

_FLAG = "--output_dir"


def sweep(
    file: AnyPath,
    *,
    reduced: bool = False,
    preset: str | None = None,
    seed: int | Sequence[int] = (),
    settings: Mapping[str, Any] | None = None,
    dataset: Any = None,
    data_dir: AnyPath | None = None,
    output_dir: AnyPath = "runs",
    processes: int = 1,
    timeout: float | None = None,
    tensorboard: bool = False,
) -> pd.DataFrame:
    """Runs a grid of settings, like `fedgenbench sweep`.

    Args:
      file: A sweep file, or the name of one that ships with the package.
      reduced: Whether to run the file's small form.
      preset: Takes the place of the file's.
      seed: One or several, in place of the file's.
      settings: Values by name, in place of the file's.
      dataset: Takes the place of the file's. It is what `run` takes.
      data_dir: Where data sets are looked for and cached.
      output_dir: The runs, the tables and the figure go below it.
      processes: How many runs are made at once.
      timeout: The seconds after which a run fails.
      tensorboard: Whether to write logs for TensorBoard, to `output_dir/tensorboard`.

    Returns:
      A line for each run, with the varied settings, its status, and all its metrics.
    """
    grid, output = sweep_file.read(os.fspath(file), reduced), Path(output_dir).expanduser()
    seeds = seed if isinstance(seed, Sequence) else [seed]
    dataset = dataset_name(registry.find_benchmark(grid.parts[0].benchmark), dataset, output)
    planned = planning.plan(
        grid, data_dir, preset=preset, seeds=seeds, dataset=dataset, overrides=settings
    )
    resources = Resources(processes=processes, timeout=timeout, tensorboard=tensorboard)
    table = run(grid, planned, output, resources, progress.say)
    return table.drop(columns="format_version").infer_objects()


def run(
    grid: Sweep,
    points: Sequence[planning.Point],
    output: Path,
    resources: Resources | None,
    say: Callable[[str], None],
) -> pd.DataFrame:
    """Without `resources`, it only lists what is still to do, and the table is empty."""
    planned, trials = planning.jobs_of(points), conditions.trials_of(points)
    varied = [*dict.fromkeys(name for point in points for name in point.varied if name != DATASET)]
    figure = grid.figure and report.checked_figure(grid.figure, planned, varied)
    names = {job.benchmark.name for job in planned}
    stem = output / (names.pop() if len(names) == 1 else "") / grid.name
    paths = {form: Path(f"{stem}.{form}") for form in ("csv", "md", "tex", *FIGURES * bool(figure))}
    for path in paths.values():
        destinations.check_report(path, "sweep", _FLAG)
    pending = runner.unfinished(planned, output)
    say(f"{grid.title}: {len(planned)} runs, {len(pending)} still to do.")
    if not resources:
        for job in pending:
            say(f"  {job.command}")
        return pd.DataFrame(columns=["status"])

    results = runner.run_jobs(planned, output, resources, side_by_side=True)
    table = report.tidy_table(results, varied)
    destinations.check_report(paths["csv"], "sweep", _FLAG)  # Again, since the runs took a while.
    writing.write_csv(paths["csv"], table.to_dict("list"))
    by_folder = {result.folder.name: result for result in results}
    trials = conditions.with_runs(trials, lambda job: by_folder[job.folder(output).name])
    summary = tables.table_of(trials, grid.title, figure)
    for ending, form, text in (
        ("md", "markdown", tables.markdown(summary)),
        ("tex", "latex", tables.latex(summary, grid.name)),
    ):
        destinations.write_report(
            paths[ending], text.encode(errors="replace"), "sweep", form, _FLAG
        )
    if figure:
        canvas = drawing.draw(trials, figure, grid.title)
        for form in FIGURES:
            content = plots.rendered(canvas, form)
            destinations.write_report(paths[form], content, "sweep", form, _FLAG)
    # Only now, since a reader such as `head` may end the command.
    say(report.overview(table, varied, planned, figure))
    say(f"Tables: {stem}.md and .tex; a line for each run in .csv")
    if figure:
        say(f"Figure: {stem}.png, .pdf and .svg")
    for line in report.best_settings(results, varied):
        say(line)
    return table
