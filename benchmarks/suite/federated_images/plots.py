"""Quality against traffic, for one run and for several beside their samples."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from fedgenbench.benchmarks.core import npz
from fedgenbench.benchmarks.core.results import Result, RoundRecord
from fedgenbench.benchmarks.reporting import plots
from fedgenbench.benchmarks.training.loop import Run

CURVE = "frechet_distance"
_OF_EACH_CLASS = 2


def _draw(axes: Axes, histories: Sequence[tuple[str, Sequence[RoundRecord]]]) -> None:
    """A row that sends nothing is a level line."""
    colours, drawn = plots.Colours(), []
    for name, history in histories:
        sent = np.cumsum([line["bytes_up"] + line["bytes_down"] for line in history])
        points = [(x, line[CURVE]) for x, line in zip(sent, history, strict=True) if CURVE in line]
        drawn += points
        if points and sent[-1]:
            axes.plot(*zip(*points, strict=True), marker="o", markersize=4, **colours.of(name))
        elif points:
            axes.axhline(points[-1][1], linestyle="--", linewidth=1, **colours.of(name))
    plots.spread_out(axes, [distance for _, distance in drawn])
    traffic = [count for count, _ in drawn if count]
    plots.bytes_axis(axes, traffic, "traffic so far, both ways", "Fréchet distance")


def quality_by_traffic(run: Run) -> None:
    sends = any(line["bytes_up"] for line in run.history)
    if sends and any(CURVE in line for line in run.history):
        canvas = plots.figure(5.5, 3.8, f"{run.job.generator.name}: quality against traffic")
        _draw(canvas.subplots(), [(run.job.generator.name, run.history)])
        plots.save(canvas, run.folder / "quality.png")


def first_samples(result: Result) -> np.ndarray:
    """Those of each class or, without labels, as many as ten classes would give."""
    with npz.opened(result.folder / "synthetic.npz") as arrays:
        images = arrays["images"]
        labels = arrays["labels"] if "labels" in arrays else np.arange(len(images)) % 10
    chosen = np.concatenate([images[labels == c][:_OF_EACH_CLASS] for c in np.unique(labels)])
    return chosen.reshape(*chosen.shape[:3], -1)


def compare(results: Sequence[Result], path: Path) -> None:
    firsts = {plots.name_of(result): result for result in reversed(results)}
    rows = {name: first_samples(firsts[name]) for name in map(plots.name_of, results)}
    heights = 0.48 * len(rows) + 0.4, 3.6
    canvas = plots.figure(11, sum(heights), "")
    above, below = canvas.subfigures(2, 1, height_ratios=heights)
    labelled = results[0].settings.get("clients.labelled", True)
    title = f"The first {_OF_EACH_CLASS} samples of each class" if labelled else "The first samples"
    plots.image_grid(above.subplots(), list(rows.values()), title, list(rows))
    _draw(below.subplots(), [(plots.name_of(result), result.history()) for result in results])
    below.legend(loc="outside right center", frameon=False, fontsize=9)
    plots.save(canvas, path)
