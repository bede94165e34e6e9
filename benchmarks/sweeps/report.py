"""A sweep's line for each run, and what it says in the terminal."""

from collections.abc import Iterator, Sequence

import pandas as pd

from fedgenbench.benchmarks.core import settings
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.specs import unknown
from fedgenbench.benchmarks.reporting import ranking, view
from fedgenbench.benchmarks.sweeps.sweep_file import CONDITION, DATASET, FORMAT_VERSION, PlotSpec

_NAMES = ("benchmark", DATASET, "preset", "generator")
COSTS = ("bytes_up", "bytes_down", "total_seconds")


def checked_figure(figure: PlotSpec, planned: Sequence[Job], varied: Sequence[str]) -> PlotSpec:
    """The figure, in the names of the table's columns."""
    declared = (metric.name for job in planned for metric in job.benchmark.metrics)
    scores = [*dict.fromkeys(declared), *COSTS]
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
    lines = column(figure.lines, [*varied, *_NAMES])
    return PlotSpec(column(figure.x, [*columns, CONDITION]), y, lines, panels)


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
                **{name: (result.communication | result.timing)[name] for name in COSTS},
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
