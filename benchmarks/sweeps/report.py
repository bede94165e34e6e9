"""A sweep's tidy table, and its figure."""

import math
import numbers
from collections.abc import Iterator, Sequence

import pandas as pd
from matplotlib.artist import setp
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedgenbench.benchmarks.core import settings
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.specs import unknown
from fedgenbench.benchmarks.reporting import plots, ranking, view
from fedgenbench.benchmarks.sweeps.sweep_file import DATASET, FORMAT_VERSION, Part, PlotSpec, Sweep

_NAMES = ("benchmark", DATASET, "preset", "generator")
_COSTS = ("bytes_up", "bytes_down", "total_seconds")


def varied_settings(sweep: Sweep, planned: Sequence[Job]) -> list[str]:
    names = []
    for part in sweep.parts:
        jobs = [job for job in planned if _belongs(job, part)]
        known = {DATASET, *(name for job in jobs for name in job.settings)}
        names += [name for point in part.points for name in settings.with_full_names(point, known)]
    return [name for name in dict.fromkeys(names) if name != DATASET]


def _belongs(job: Job, part: Part) -> bool:
    return bool(job.benchmark.origin) or job.benchmark.name == part.benchmark


def checked_figure(figure: PlotSpec, planned: Sequence[Job], varied: Sequence[str]) -> PlotSpec:
    """The figure, in the names of the table's columns."""
    declared = (metric.name for job in planned for metric in job.benchmark.metrics)
    scores = [*dict.fromkeys(declared), *_COSTS]
    columns = [*varied, *_NAMES, *scores]

    def column(name: str, among: Sequence[str]) -> str:
        if name.partition("/")[0] in among:
            return name
        full = [full_name for full_name in among if full_name.endswith(f".{name}")]
        if len(full) != 1:
            raise unknown("varied setting or metric for the figure called", name, among)
        return full[0]

    y = [column(name, scores) for name in figure.y]
    panels = [column(name, [*varied, *_NAMES]) for name in figure.panels]
    return PlotSpec(column(figure.x, columns), y, column(figure.lines, columns), panels)


def tidy_table(results: Sequence[Result], varied: Sequence[str]) -> pd.DataFrame:
    """One row a run, the failed ones included."""
    metrics = dict.fromkeys(name for result in results for name in result.metrics)
    return pd.DataFrame(
        [
            {
                "format_version": FORMAT_VERSION,
                **{name: getattr(result, name) for name in (*_NAMES, "seed")},
                **{name: result.settings.get(name) for name in varied},
                "status": result.status,
                **{name: result.metrics.get(name) for name in metrics},
                **{name: (result.communication | result.timing)[name] for name in _COSTS},
                "run": result.folder.name,
                "error": result.error,
                "flags": " ".join(result.flags),
            }
            for result in results
        ],
        dtype=object,
    )


def overview(
    table: pd.DataFrame, varied: Sequence[str], planned: Sequence[Job], figure: PlotSpec | None
) -> str:
    """What tells the runs apart, and the figure's first scores, or else those that rank."""
    apart = [name for name in _NAMES if table[name].nunique() > 1 or name == "generator"]
    scores = list(dict.fromkeys(job.benchmark.columns[0].metric for job in planned))
    if figure:
        scores = [name for name in figure.y[:3] if name in table]
    flags = ["flags"] if any(table["flags"]) else []
    told = table[[*apart, "seed", *varied, "status", *flags]]
    shown = told.where(told.notna(), "-").join(table[scores].astype(float))
    return shown.rename(columns=settings.last_part).to_string(index=False, na_rep="-")


def best_settings(results: Sequence[Result], varied: Sequence[str]) -> Iterator[str]:
    """For each generator, its best row on each leaderboard of these runs."""
    for board in (boards := ranking.boards_of(results)):
        column, where = board.columns()[0], f" ({board.title})" * (len(boards) > 1)
        for generator in dict.fromkeys(run.generator for run in board.runs):
            tried = [row for row in board.rows if row.runs[0].generator == generator]
            sound = [row for row in tried if board.scores(row) and row.mark not in ("!", "flag")]
            if len(tried) < 2 or not sound:
                continue
            best, *others = sound
            if (run := best.runs[0]).settings.get("evaluation.split") != "validation":
                yield "These are test scores. To choose a setting, add --set split=validation."
                return
            own = (n for n in varied if len({row.runs[0].settings.get(n) for row in tried}) > 1)
            choice = ", ".join(f"{name}={run.settings[name]}" for name in own)
            score = f"{column.metric} {view.metric_field(board, column).cell(best)}"
            close = others and ranking.indistinct(board.scores(best), board.scores(others[0]))
            doubt = " The seeds cannot tell it from the next." * bool(close)
            yield f"Best on validation data for {generator}{where}: {choice}, with {score}.{doubt}"


def draw(table: pd.DataFrame, figure: PlotSpec, title: str) -> Figure:
    """Means, with a bar of one standard deviation over the runs that share a point."""
    if broken := int((table["status"] != "completed").sum()):
        title += f" ({broken} of {len(table)} runs did not complete)"
    table = table.reindex(columns=[*{figure.x, figure.lines, *figure.y, *figure.panels}])
    parting = [name for name in figure.panels if table[name].nunique() > 1]
    groups = table.groupby(parting, sort=False, dropna=False) if parting else [((), table)]
    panels = [(values, rows, metric) for values, rows in groups for metric in figure.y]
    across = min(len(panels), 4 if len(panels) > 6 or len(figure.y) == 2 else 3)
    down = math.ceil(len(panels) / across)
    canvas = plots.figure(max(7, 3.6 * across + 1.5), 3 * down + 0.7, title)
    colours = plots.Colours()
    for place, (values, rows, metric) in enumerate(panels, 1):
        axes = canvas.add_subplot(down, across, place)
        named = zip(map(settings.last_part, parting), values, strict=True)
        axes.set_title(", ".join(f"{name} {value}" for name, value in named), fontsize=9)
        _draw_panel(axes, rows, figure, metric, colours)
    canvas.legend(title=figure.lines, loc="outside right center", frameon=False)
    return canvas


def _draw_panel(
    axes: Axes, table: pd.DataFrame, figure: PlotSpec, metric: str, colours: plots.Colours
) -> None:
    xs = table[figure.x].dropna()
    is_numeric = all(isinstance(x, numbers.Real) and not isinstance(x, bool) for x in xs)
    xs = xs.astype(float if is_numeric else str)
    for name, rows in table.groupby(figure.lines, sort=False, dropna=False):
        values, style = rows[metric].astype(float), colours.of(str(name))
        if rows[figure.x].isna().all() and values.notna().any():  # It lacks the varied setting.
            axes.axhline(values.mean(), linestyle="--", **style)
            continue
        points = values.groupby(xs, sort=is_numeric).agg(["mean", "std"])
        form = "o-" if is_numeric else "o"
        axes.errorbar(points.index, points["mean"], points["std"].fillna(0), fmt=form, **style)
    if not table[metric].notna().any():
        axes.text(0.5, 0.5, "no run has this metric", ha="center", transform=axes.transAxes)
    if not is_numeric:
        axes.margins(x=0.2)
        setp(axes.get_xticklabels(), rotation=30, ha="right")
    elif 0 < 30 * xs.min() < xs.max():
        axes.set_xscale("log")
    ys = table[metric].astype(float)
    if 0 < 100 * ys.min() < ys.max():
        axes.set_yscale("log")
    plots.style_curves(axes, figure.x, metric)
