"""A sweep's tidy table, and its figure."""

import math
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from benchmarks import pictures, settings
from benchmarks.definitions import unknown
from benchmarks.jobs import Job
from benchmarks.results import Result
from benchmarks.sweeps.sweep_file import FORMAT_VERSION, Figure, Sweep

_COSTS = ("bytes_up", "bytes_down", "total_seconds")


def varied_settings(sweep: Sweep, planned: Sequence[Job]) -> list[str]:
    known = {name for job in planned for name in job.settings}
    names = (name for point in sweep.points for name in settings.with_full_names(point, known))
    return list(dict.fromkeys(names))


def checked_figure(figure: Figure, planned: Sequence[Job], varied: Sequence[str]) -> Figure:
    """The figure, in the names of the table's columns."""
    scores = [metric.name for metric in planned[0].benchmark.metrics] + list(_COSTS)
    columns = [*varied, "generator", *scores]

    def column(name: str, among: Sequence[str]) -> str:
        if name.partition("/")[0] in among:
            return name
        full = [own for own in among if own.endswith(f".{name}")]
        if len(full) != 1:
            raise unknown("varied setting or metric for the figure called", name, among)
        return full[0]

    y = [column(name, scores) for name in figure.y]
    return Figure(column(figure.x, columns), y, column(figure.lines, columns))


def tidy_table(results: Sequence[Result], varied: Sequence[str]) -> pd.DataFrame:
    """One row a run, the failed ones included."""
    return pd.DataFrame(
        {
            "format_version": FORMAT_VERSION,
            "generator": result.generator,
            "seed": result.seed,
            **{name: result.settings.get(name) for name in varied},
            "status": result.status,
            **result.metrics,
            **{name: (result.communication | result.timing)[name] for name in _COSTS},
            "run": result.folder.name,
        }
        for result in results
    )


def draw(table: pd.DataFrame, figure: Figure, title: str, path: Path) -> None:
    """Means, with a bar of one standard deviation over the runs that share a point."""
    if broken := int((table["status"] != "completed").sum()):
        title += f" ({broken} of {len(table)} runs did not complete)"
    across = min(len(figure.y), 4 if len(figure.y) > 6 else 3)
    down = math.ceil(len(figure.y) / across)
    canvas = pictures.figure(max(7, 3.6 * across + 1.5), 3 * down + 0.7, title)
    table = table.reindex(columns=list(dict.fromkeys([figure.x, figure.lines, *figure.y])))
    for place, metric in enumerate(figure.y, 1):
        axes = canvas.add_subplot(down, across, place)
        for name, rows in table.groupby(figure.lines, sort=False, dropna=False):
            points = rows[metric].astype(float).groupby(rows[figure.x]).agg(["mean", "std"])
            axes.errorbar(
                points.index, points["mean"], points["std"].fillna(0), marker="o", label=str(name)
            )
        if not table[metric].notna().any():
            axes.text(0.5, 0.5, "no run has this metric", ha="center", transform=axes.transAxes)
        xs = pd.to_numeric(table[figure.x], errors="coerce")
        if 0 < 50 * xs.min() < xs.max():
            axes.set_xscale("log")
        pictures.style_curves(axes, figure.x, metric)
    entries = canvas.axes[0].get_legend_handles_labels()
    canvas.legend(*entries, title=figure.lines, loc="outside right center", frameon=False)
    pictures.save(canvas, path)
