"""A sweep's figure. A point is one generator under one set of values, over its seeds."""

import collections
import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter

from fedgenbench.benchmarks.reporting import plots, words
from fedgenbench.benchmarks.reporting.words import OF_PARTITION, PARTITION
from fedgenbench.benchmarks.sweeps import conditions
from fedgenbench.benchmarks.sweeps.conditions import Trial
from fedgenbench.benchmarks.sweeps.sweep_file import CONDITION, PlotSpec

_SHAPES = "os^DvP*<>p"
_MOST_TICKS = 5  # So many values of a setting each get their own.
_LETTERS = 32  # That fit side by side below a panel.
_DODGE = 0.3  # Of a category's width, over which its points are spread.


def draw(trials: Sequence[Trial], figure: PlotSpec, title: str) -> Figure:
    """Means, with bars of one standard deviation."""
    runs = {run.folder: run for trial in trials for run in trial.runs}.values()
    if broken := sum(run.status != "completed" for run in runs):
        title += f" ({broken} of {len(runs)} runs did not complete)"
    ladder = any(PARTITION in trial.point for trial in trials)
    x, *parting = (
        PARTITION if ladder and n in OF_PARTITION else n for n in (figure.x, *figure.panels)
    )
    groups = collections.defaultdict(list)
    for trial in trials:
        values = {**trial.values, **trial.point}
        groups[words.phrase({name: values[name] for name in parting if name in values})].append(
            trial
        )
    panels = [(name, group, metric) for name, group in groups.items() for metric in figure.y]
    across = min(len(panels), 4 if len(panels) > 6 or len(figure.y) == 2 else 3)
    down = math.ceil(len(panels) / across)
    canvas = plots.figure(max(7.5, 3.6 * across + 2), 3 * down + 0.9, title)
    painter = _Painter(trials, x, figure.lines, parting)
    for place, (name, group, metric) in enumerate(panels, 1):
        axes = canvas.add_subplot(down, across, place)
        axes.set_title(name if len(groups) > 1 else "", fontsize=9)
        painter.draw(axes, group, metric)
    keys = painter.legend()
    # The space, since Matplotlib hides labels that start with an underscore.
    canvas.legend(keys.values(), [f" {k}" for k in keys], loc="outside right center", frameon=False)
    return canvas


class _Painter:
    """Colour tells methods apart. Shape tells whatever else differs and has no axis or panel."""

    def __init__(self, trials: Sequence[Trial], x: str, lines: str, parting: Sequence[str]) -> None:
        self._all, self._x, self._lines, self._parting = trials, x, lines, parting
        self._measured = x != CONDITION and not any(x in trial.values for trial in trials)
        self._methods = [*dict.fromkeys(map(self._method, trials))]
        self._rests = [*dict.fromkeys(map(self._rest, trials))]

    def _method(self, trial: Trial) -> str:
        return trial.method(self._lines)

    def _rest(self, trial: Trial) -> str:
        rest = trial.condition(self._lines, self._x, *self._parting)
        own = {name: value for name, value in rest.items() if name in trial.values}
        return "" if self._x == CONDITION else words.phrase(own)

    def _place(self, trial: Trial) -> tuple[Any, float]:
        """Its x, which is None if it has none, and the spread of that."""
        if self._x == CONDITION:
            return words.phrase(trial.condition(self._lines, *self._parting)) or "default", 0
        if self._measured:
            cell = conditions.field_of([trial], self._x).cell(trial.row)
            return cell.mean, cell.sd or 0
        return trial.values.get(self._x), 0

    def _style(self, method: str, rest: str) -> dict[str, Any]:
        index = self._methods.index(method)
        shape = self._rests.index(rest) if 1 < len(self._rests) <= len(_SHAPES) else index // 10
        return {"color": f"C{index}", "marker": _SHAPES[shape % len(_SHAPES)]}

    def draw(self, axes: Axes, trials: Sequence[Trial], metric: str) -> None:
        field = conditions.field_of(self._all, metric)
        places = [self._place(trial) for trial in trials]
        xs = [*dict.fromkeys(x for x, _ in places if x is not None)]
        numeric = all(type(x) in (int, float) for x in xs)
        series, ys = collections.defaultdict[tuple[str, str], dict[Any, Any]](dict), []
        for trial, (x, x_spread) in zip(trials, places, strict=True):
            cell, method = field.cell(trial.row), self._method(trial)
            if (
                cell.mean is None
                or trial.row.status != "completed"
                or (x is None and self._measured)
            ):
                continue
            if x is not None and not numeric:
                shift = (self._methods.index(method) + 0.5) / len(self._methods) - 0.5
                x = xs.index(x) + _DODGE * shift
            series[method, self._rest(trial)][x] = (
                cell.mean,
                cell.sd or 0,
                x_spread,
                trial.row.flags,
            )
            ys.append(cell.mean)
        for key, points in series.items():
            _draw_series(axes, points, self._style(*key), joined=numeric or self._x == PARTITION)
        if not ys:
            axes.text(0.5, 0.5, "no run has this metric", ha="center", transform=axes.transAxes)
        measured = conditions.field_of(self._all, self._x).title if self._measured else ""
        label = measured or words.name(self._x) * (self._x != CONDITION)
        plots.style_curves(axes, label, field.title)
        if not numeric:
            names = list(map(words.value, xs))
            crowded = len(names) * max(map(len, names), default=0) > _LETTERS
            slant = {"rotation": 30, "ha": "right"} if crowded else {}
            axes.set_xticks(range(len(xs)), names, **slant)
            axes.set_xlim(-0.5, len(xs) - 0.5)
        elif xs:
            axes.set_xscale("log" if 0 < 10 * min(xs) < max(xs) else "linear")
            if not self._measured and len(xs) <= _MOST_TICKS:
                axes.set_xticks(xs, list(map(words.value, xs)))
                axes.set_xticks([], minor=True)
        plots.spread_out(axes, ys)
        for name, axis in (self._x, axes.xaxis), (metric, axes.yaxis):
            if name.startswith("bytes_"):
                axis.set_major_formatter(plots.in_bytes)
                axis.set_minor_formatter(NullFormatter())

    def legend(self) -> dict[str, Line2D]:
        shaped = 1 < len(self._rests) <= len(_SHAPES)
        keys = {m: Line2D([], [], **self._style(m, self._rests[0])) for m in self._methods}
        for key in keys.values() if shaped else ():
            key.set(marker="", linewidth=4)
        for rest, shape in zip(self._rests, _SHAPES * shaped, strict=False):
            keys[rest or "default"] = Line2D([], [], color="grey", marker=shape, linestyle="")
        if any(trial.row.flags for trial in self._all):
            keys["flagged"] = Line2D([], [], **plots.FLAG)
        return keys


def _draw_series(axes: Axes, points: dict[Any, Any], style: dict[str, Any], joined: bool) -> None:
    if level := points.pop(None, None):  # It lacks the setting on the axis.
        axes.axhline(level[0], linestyle="--", color=style["color"])
        if level[3]:
            axes.plot(0.5, level[0], transform=axes.get_yaxis_transform(), **plots.FLAG)
    if points:
        xs = sorted(points)
        means, spreads, x_spreads, flags = zip(*map(points.__getitem__, xs), strict=True)
        axes.errorbar(xs, means, spreads, x_spreads, linestyle="-" * joined, **style)
        for x, mean, flagged in zip(xs, means, flags, strict=True):
            if flagged:
                axes.plot(x, mean, **plots.FLAG)
