"""A board's quality against its traffic, and its learning curves."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedgenbench.benchmarks.reporting import plots
from fedgenbench.benchmarks.reporting.ranking import Row
from fedgenbench.benchmarks.reporting.view import View, metric_field

_MARKERS = "os^Dv"
_LETTERS_AN_INCH = 13

Panel = Callable[[Axes, View], bool]
"""Draws, and says whether there was anything to draw."""


def _style(index: int, row: Row) -> dict[str, Any]:
    hollow = {"markerfacecolor": "white"} if row.runs[0].reference else {}
    marker = plots.FLAG["marker"] if row.flags else _MARKERS[index // 10 % 5]
    return {"color": f"C{index}", "marker": marker, "gid": _name(row, 48), **hollow}


def _name(row: Row, letters: int) -> str:
    return row.name[:letters] + " (flagged)" * bool(row.flags)


def pareto(axes: Axes, view: View) -> bool:
    field = metric_field(view.board, view.board.columns()[0])
    cells = [
        (index, row, traffic, cell)
        for index, row in enumerate(view.board.rows)
        if row.status == "completed"
        and (traffic := row.traffic) is not None
        and (cell := field.cell(row)).mean is not None
    ]
    for index, row, traffic, cell in cells:
        axes.errorbar(traffic, cell.mean, cell.sd, fmt="none", color=f"C{index}")
        axes.plot(traffic, cell.mean, linestyle="", **_style(index, row))
    plots.spread_out(axes, [cell.mean or 0 for *_, cell in cells])
    sent = [traffic for _, _, traffic, _ in cells]
    plots.bytes_axis(axes, sent, "the generator's traffic, both ways", field.title)
    if front := sorted((traffic, cell.mean) for _, row, traffic, cell in cells if row.on_front):
        steps = zip(*front, (axes.get_xlim()[1], front[-1][1]), strict=True)
        axes.step(*steps, ":", where="post", color="grey", gid="Pareto front", zorder=1)
    return bool(cells)


def _curve(row: Row, name: str = "") -> np.ndarray:
    """Rounds, bytes so far and values, as means over the seeds whose histories are at hand."""
    by_round: dict[int, list[tuple[int, Any]]] = {}
    for run in row.runs:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            sent = 0
            for line in run.history():
                sent += line.get("bytes_up", 0) + line.get("bytes_down", 0)
                if (value := line.get(name or run.layout["curve"])) is not None:
                    by_round.setdefault(int(line["round"]), []).append((sent, np.mean(value)))
    points = [(number, *np.mean(pairs, axis=0)) for number, pairs in sorted(by_round.items())]
    return np.reshape(points, (-1, 3)).T


def _curves(axes: Axes, view: View, by_traffic: bool) -> bool:
    """Only of a score. Losses differ from model to model, so they share no axis."""
    name, drawn = view.board.first.layout["curve"], list[float]()
    for index, row in enumerate(view.board.rows if name != "loss" else ()):
        rounds, sent, values = _curve(row)
        if len(values) and (sent.any() or not by_traffic):
            dashes = ":" if row.flags else "--" if row.runs[0].reference else "-"
            line = {"linestyle": dashes, "lw": 1.3, "ms": 6 if row.flags else 3}
            every = {"markevery": max(1, len(values) // 10)}
            axes.plot(sent if by_traffic else rounds, values, **line, **every, **_style(index, row))
            drawn += list(sent)
    plots.spread_out(axes, [y for line in axes.lines for y in line.get_ydata()])
    named = (metric_field(view.board, c).title for c in view.board.columns() if c.metric == name)
    title = next(named, name.replace("_", " "))
    if by_traffic:
        plots.bytes_axis(axes, drawn, "all traffic so far, both ways", title)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        plots.style_curves(axes, "round", title)
    return bool(drawn)


by_traffic = functools.partial(_curves, by_traffic=True)
by_round = functools.partial(_curves, by_traffic=False)


def figure(view: View, panels: Sequence[Panel]) -> Figure | None:
    """The panels that have anything to show, side by side above one legend."""
    if not (panels := [panel for panel in panels if panel(Figure().subplots(), view)]):
        return None
    canvas = Figure(dpi=130, layout="constrained")
    for panel, axes in zip(panels, canvas.subplots(1, len(panels), squeeze=False)[0], strict=True):
        panel(axes, view)
    # Named apart from their labels, since Matplotlib hides those that start with an underscore.
    every = (line for axes in reversed(canvas.axes) for line in axes.lines if line.get_gid())
    own = {row.name for row in view.board.rows}

    def short(name: str) -> str:
        plain = name.replace(" (published)", "")
        return name if plain.removesuffix(" (flagged)") in own else plain

    lines = {" " + short(line.get_gid()): line for line in every}
    width = max(5.6, 4.2 * len(panels))
    across = max(1, int(width * _LETTERS_AN_INCH / (max(map(len, lines)) + 7)))
    canvas.legend(
        lines.values(), lines, loc="outside lower center", ncols=across, frameon=False, fontsize=9
    )
    canvas.set_size_inches(width, 3.5 + 0.2 * math.ceil(len(lines) / across))
    return canvas


def losses(view: View) -> Figure | None:
    """A panel for each row."""
    curves = [(i, row, _curve(row, "loss")) for i, row in enumerate(view.board.rows)]
    curves = [(i, row, curve) for i, row, curve in curves if curve.size]
    if view.board.first.layout["curve"] != "loss" or not curves:
        return None
    across = min(len(curves), 4)
    down = math.ceil(len(curves) / across)
    canvas = Figure((max(5.6, 2.8 * across), 2.1 * down), dpi=130, layout="constrained")
    for place, (index, row, (rounds, _, values)) in enumerate(curves, 1):
        axes = canvas.add_subplot(down, across, place)
        axes.plot(rounds, values, color=f"C{index}", marker="." * (len(values) < 20))
        axes.set_title(_name(row, 32), fontsize=9)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        plots.style_curves(axes, "round", "loss")
    return canvas
