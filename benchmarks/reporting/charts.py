"""A board's quality against its traffic, and its learning curves."""

import contextlib
import statistics

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from fedgenbench.benchmarks.core.specs import size
from fedgenbench.benchmarks.reporting import plots
from fedgenbench.benchmarks.reporting.ranking import Row
from fedgenbench.benchmarks.reporting.view import View, metric_field

_MARKERS = "os^Dv"


def _canvas() -> Figure:
    return Figure((5.6, 4.6), dpi=130, layout="constrained")


def _legend(canvas: Figure) -> None:
    lines = [line for line in canvas.axes[0].lines if line.get_gid()]
    # Named apart from their labels, since Matplotlib hides those that start with an underscore.
    names = [" " + line.get_gid()[:40] for line in lines]
    canvas.legend(lines, names, loc="outside lower center", ncols=2, frameon=False, fontsize=9)


def pareto(view: View) -> Figure | None:
    field = metric_field(view.board, view.board.columns()[0])
    cells = [
        (index, row, traffic, cell)
        for index, row in enumerate(view.board.rows)
        if row.status == "completed"
        and not row.flags
        and (traffic := row.traffic) is not None
        and (cell := field.cell(row)).mean is not None
    ]
    if not cells:
        return None
    canvas = _canvas()
    axes = canvas.subplots()
    for index, row, traffic, cell in cells:
        hollow = {"markerfacecolor": "white"} if row.runs[0].reference else {}
        axes.errorbar(traffic, cell.mean, cell.sd, fmt="none", color=f"C{index}")
        axes.plot(
            traffic,
            cell.mean,
            _MARKERS[index // 10 % 5],
            color=f"C{index}",
            gid=row.name,
            **hollow,
        )
    if sent := [traffic for _, _, traffic, _ in cells if traffic]:
        low, high = 10 ** np.floor(np.log10(min(sent))), 10 ** np.ceil(np.log10(1.2 * max(sent)))
        axes.set_xscale("symlog", linthresh=low)  # Linear near 0, for the rows that send nothing.
        axes.set_xlim(0.8 * low if len(sent) == len(cells) else -0.2 * low, high)
    if front := sorted((traffic, cell.mean) for _, row, traffic, cell in cells if row.on_front):
        steps = zip(*front, (axes.get_xlim()[1], front[-1][1]), strict=True)
        axes.step(*steps, ":", where="post", color="grey", gid="Pareto front", zorder=1)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: size(value)))
    plots.style_curves(axes, "the generator's traffic, both ways", field.title)
    _legend(canvas)
    return canvas


def _curve(row: Row) -> list[tuple[int, float]]:
    """The mean over the seeds whose histories are at hand."""
    by_round: dict[int, list[float]] = {}
    for run in row.runs:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            for line in run.history():
                if (value := line.get(run.layout["curve"])) is not None:
                    by_round.setdefault(int(line["round"]), []).append(float(np.mean(value)))
    return [(number, statistics.fmean(values)) for number, values in sorted(by_round.items())]


def curves(view: View) -> Figure | None:
    canvas = _canvas()
    axes = canvas.subplots()
    for index, row in enumerate(view.board.rows):
        if points := _curve(row):
            style = "o" * (len(points) < 20) + ("--" if row.runs[0].reference else "-")
            axes.plot(
                *zip(*points, strict=True), style, color=f"C{index}", lw=1.3, ms=3, gid=row.name
            )
    if not axes.lines:
        return None
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    plots.style_curves(axes, "round", view.board.first.layout["curve"])
    _legend(canvas)
    return canvas
