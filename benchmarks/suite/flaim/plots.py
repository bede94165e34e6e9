"""Real against synthetic marginals, and error by round."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator

from fedgenbench.benchmarks.core.results import RoundRecord
from fedgenbench.benchmarks.reporting import plots
from fedgenbench.benchmarks.suite.flaim.data import TableClients

_MOST_COLUMNS = 24
_MOST_TICKS = 8


def marginals(path: Path, name: str, data: TableClients, synthetic: np.ndarray) -> None:
    columns = data.schema.modelled[:_MOST_COLUMNS]
    across = min(len(columns), 4)
    down = math.ceil(len(columns) / across)
    shown = "each column" if len(columns) == len(data.spec.sizes) else "the first columns"
    canvas = plots.figure(max(6, 3.3 * across), 2.1 * down + 0.8, f"{name}: shares in {shown}")
    for index, column in enumerate(columns):
        axes, edges = canvas.add_subplot(down, across, index + 1), np.arange(column.size + 1) - 0.5
        real, made = (
            np.bincount(rows[:, index], minlength=column.size) / len(rows)
            for rows in (data.train, synthetic)
        )
        axes.stairs(real, edges, fill=True, color="0.78", label="real")
        axes.stairs(made, edges, color="C3", label="synthetic")
        ticks, names = range(0, column.size, -(-column.size // _MOST_TICKS)), column.code_names()
        axes.set_xticks(ticks, [names[tick][:12] for tick in ticks], rotation=30, ha="right")
        axes.set_title(column.name[:36], fontsize=9)
        axes.tick_params(labelsize=7)
        axes.spines[["top", "right"]].set_visible(False)
    entries = canvas.axes[0].get_legend_handles_labels()
    canvas.legend(*entries, loc="outside lower center", ncols=2, frameon=False)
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
