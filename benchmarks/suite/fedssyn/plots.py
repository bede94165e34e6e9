"""The federated classifier's learning curves."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator

from fedgenbench.benchmarks.core.results import Result, RoundRecord
from fedgenbench.benchmarks.reporting import plots
from fedgenbench.benchmarks.training.loop import Run

_ACCURACY = "Accuracy of the federated classifier"
_SHOWN = 12

Histories = Sequence[tuple[str, Sequence[RoundRecord]]]


def accuracy_curves(run: Run) -> None:
    histories = [(run.job.generator.name, run.history)]
    _only_curves(run.folder / "accuracy.png", histories, run.settings["downstream.target"])


def _only_curves(path: Path, histories: Histories, target: float) -> None:
    canvas = plots.figure(11, 4, _ACCURACY)
    _draw_accuracy(canvas, histories, target)
    plots.save(canvas, path)


def _draw_accuracy(canvas: FigureBase, histories: Histories, target: float) -> None:
    """Against rounds and against bytes."""
    by_round, by_bytes = canvas.subplots(1, 2, sharey=True)
    colours, traffic = plots.Colours(), []
    for name, history in histories:
        spent = np.cumsum([line["bytes_up"] + line["bytes_down"] for line in history])
        scored = [index for index, line in enumerate(history) if line["stage"] == "downstream"]
        accuracy = [history[index]["accuracy"] for index in scored]
        style = colours.of(name)
        by_round.plot(range(1, len(scored) + 1), accuracy, lw=1.2, **style)
        by_bytes.plot(spent[scored], accuracy, lw=1.2, **style)
        traffic += spent[scored].tolist()
    for axes in by_round, by_bytes:
        axes.axhline(target, color="grey", linestyle=":", label="target")
    by_round.set_ylim(top=min(1.02, by_round.get_ylim()[1]))
    by_round.xaxis.set_major_locator(MaxNLocator(integer=True))
    plots.style_curves(by_round, "round", "held-out accuracy")
    plots.bytes_axis(by_bytes, traffic, "traffic so far, both ways, the generator's included", "")
    by_bytes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def compare(results: Sequence[Result], path: Path) -> None:
    """Each row's samples, above what they did for the classifier."""
    histories = [(plots.name_of(result), result.history()) for result in results]
    target = results[0].settings["downstream.target"]
    if not (rows := plots.sample_rows(results, _SHOWN)):
        _only_curves(path, histories, target)
        return
    heights = 0.75 * len(rows) + 0.4, 3.6
    canvas = plots.figure(11, sum(heights), "")
    above, below = canvas.subfigures(2, 1, height_ratios=heights)
    title = "Samples, evenly spaced over the clients"
    plots.image_grid(above.subplots(), list(rows.values()), title, list(rows))
    below.suptitle(_ACCURACY, fontsize=10)
    _draw_accuracy(below, histories, target)
    plots.save(canvas, path)
