"""Real against synthetic columns and correlations, and error by round."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from fedgenbench.benchmarks.core.results import RoundRecord
from fedgenbench.benchmarks.metrics.relations import Relations
from fedgenbench.benchmarks.metrics.written_values import Written
from fedgenbench.benchmarks.reporting import plots
from fedgenbench.data.tables.columns import Amounts, Number

_MOST_COLUMNS = 48
_MOST_TICKS = 8
_BINS = 30
_MOST_RELATED = 60


def columns(path: Path, name: str, real: Written | None, synthetic: Written) -> None:
    """The shares of each category, or a histogram of numbers. A release has no `real`."""
    alone, real = real is None, synthetic if real is None else real
    shown = real.columns[:_MOST_COLUMNS]
    across = min(len(shown), 4)
    down = math.ceil(len(shown) / across)
    which = "each column" if len(shown) == len(real.columns) else "the first columns"
    canvas = plots.figure(max(6, 3.3 * across), 2.3 * down + 0.8, f"{name}: shares in {which}")
    for position, column in enumerate(shown):
        axes = canvas.add_subplot(down, across, position + 1)
        amounts = real.amounts(position), synthetic.amounts(position)
        if isinstance(column, Amounts) and column.bins and all(map(len, amounts)):
            _histogram(axes, column, *amounts)
            shares = [1 - len(a) / len(t) for a, t in zip(amounts, (real, synthetic), strict=True)]
            if any(shares):
                axes.set_xlabel(
                    "empty or text: {:.0%} real, {:.0%} synthetic".format(*shares), size=7
                )
        else:
            made = synthetic.codes[:, position]
            names = column.code_names() + ["(other)"] * bool((made == column.size).any())
            _shares(axes, real.codes[:, position], made, names)
        if alone:
            axes.patches[0].set_label("")
            axes.set_xlabel("")
        axes.set_title(column.name[:36], fontsize=9)
        axes.tick_params(labelsize=7)
        axes.spines[["top", "right"]].set_visible(False)
    entries = canvas.axes[0].get_legend_handles_labels()
    canvas.legend(*entries, loc="outside lower center", ncols=2, frameon=False)
    plots.save(canvas, path)


def _shares(axes: Any, real: np.ndarray, made: np.ndarray, names: Sequence[str]) -> None:
    """Takes each cell's place among the `names`."""
    edges, count = np.arange(len(names) + 1) - 0.5, len(names)
    ours, theirs = (np.bincount(places, minlength=count) / len(places) for places in (real, made))
    axes.stairs(ours, edges, fill=True, color="0.78", label="real")
    axes.stairs(theirs, edges, color="C3", label="synthetic")
    ticks = range(0, count, -(-count // _MOST_TICKS))
    axes.set_xticks(ticks, [names[tick][:10] for tick in ticks], rotation=30, ha="right")


def _histogram(axes: Any, column: Amounts, real: np.ndarray, made: np.ndarray) -> None:
    """Bars widen along a long tail. The two outer ones take all that lies beyond."""
    low, middle, high = np.quantile(real, [0.025, 0.5, 0.975])
    unit = column.unit
    if isinstance(column, Number) and low >= 0 and high - middle > 4 * (middle - low):
        least = max(unit, np.quantile(real[real > 0], 0.025))
        starts = np.r_[low, np.geomspace(least, high, _BINS)].round(column.decimals)
    else:
        starts = np.arange(low, high + unit, unit * max(1, round((high - low) / unit / _BINS)))
    starts = np.unique(starts)
    places = (np.searchsorted(starts[1:], numbers, "right") for numbers in (real, made))
    show: Any = "{:.3g}".format if column.decimals > 4 else column.show
    _shares(axes, next(places), next(places), list(map(show, starts)))


def correlations(path: Path, name: str, real: Written, synthetic: Written) -> None:
    """The two matrices side by side. Of a wide table, it shows the most related columns."""
    pairs = Relations(real, synthetic).real_pairs()
    shown = np.sort(np.argsort(-np.square(pairs.own).sum(axis=0), kind="stable")[:_MOST_RELATED])
    names, side = [real.columns[i].name[:24] for i in shown], 2.5 + 0.1 * len(shown)
    which = "" if len(shown) == len(real.columns) else " of the most related columns"
    canvas = plots.figure(2 * side + 1.5, side + 1.2, f"{name}: correlations{which}")
    both = canvas.subplots(1, 2, sharey=True)
    for axes, title, matrix in zip(both, ("real", "synthetic"), pairs, strict=True):
        image = axes.imshow(matrix[np.ix_(shown, shown)], cmap="RdBu_r", vmin=-1, vmax=1)
        axes.set_title(title, fontsize=10)
        axes.set_xticks(range(len(names)), names, rotation=90, fontsize=7)
        axes.set_yticks(range(len(names)), names, fontsize=7)
    canvas.colorbar(image, ax=both, shrink=0.6, label="of ranks, or of categories' scores")
    plots.save(canvas, path)


def error_curves(path: Path, histories: Sequence[tuple[str, Sequence[RoundRecord]]]) -> None:
    canvas = plots.figure(7.5, 4.2, "Workload error after each round")
    axes, colours = canvas.subplots(), plots.Colours()
    for name, history in histories:
        lines = [line for line in history if "workload_error" in line]
        points = [line["round"] for line in lines], [line["workload_error"] for line in lines]
        axes.plot(*points, marker=".", **colours.of(name))
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    plots.style_curves(axes, "round", "mean L1 distance")
    canvas.legend(loc="outside right center", frameon=False)
    plots.save(canvas, path)
