"""Samples, latent traversals and learning curves."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator

from fedgenbench.benchmarks.core.results import Result, RoundRecord
from fedgenbench.benchmarks.reporting import plots
from fedgenbench.benchmarks.training.hyperparameters import has_latents
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.dsprites import CLIENT_NAMES
from fedgenbench.data.examples import Examples
from fedgenbench.models import sampling
from fedgenbench.models.base import apply_in_batches

TRAVERSED_CLIENTS = (0, 5, 11)  # One of each shape.
_ACCURACY = "Accuracy of the federated shape classifier"

Histories = Sequence[tuple[str, Sequence[RoundRecord]]]


def draw(run: Run, trained: TrainedGenerator, shared: Sequence[Examples]) -> None:
    name, folder = run.job.generator.name, run.folder
    panels = {"real": [client.examples[:6].images for client in run.data.real]}
    if len(shared[0]):
        panels["synthetic (the first, unsorted)"] = [part[:12].images for part in shared]
    title = f"{name}: each client's images"
    plots.side_by_side(folder / "samples.png", title, panels, CLIENT_NAMES)
    plots.generator_curves(folder / "training.png", name, run.history)
    if trained.query_model(has_latents):
        _traversals(folder / "traversals.png", name, trained)
    target = run.settings["downstream.target"]
    accuracy_curves(folder / "accuracy.png", [(name, run.history)], target)


def traversal_grid(latents: np.ndarray, steps: int = 7, most: int = 10) -> np.ndarray:
    """Moves the first code along each of its most varied entries: (entries, steps, code size)."""
    entries = np.argsort(-latents.std(axis=0), kind="stable")[:most]
    grid = np.tile(latents[0], (len(entries), steps, 1))
    for row, entry in zip(grid, entries, strict=True):
        low, high = np.percentile(latents[:, entry], [1, 99])
        row[:, entry] = np.linspace(low, high, steps)
    return grid


def _traversals(path: Path, name: str, trained: TrainedGenerator) -> None:
    def traverse(model: Any, user: int) -> np.ndarray:
        client = trained.client(user, "traversals")
        grid = traversal_grid(apply_in_batches(model.encode, client.examples[:250], client.rng))
        latents = grid.reshape(-1, grid.shape[-1])
        images = sampling.decode(model, latents, np.full(len(latents), client.examples.labels[0]))
        return images.reshape(*grid.shape[:2], *client.examples.spec.shape)

    decoded = zip(TRAVERSED_CLIENTS, trained.map_models(traverse, TRAVERSED_CLIENTS), strict=True)
    panels: dict[str, Any] = {CLIENT_NAMES[client]: rows for client, rows in decoded}
    names = [f"code {rank + 1}" for rank in range(len(next(iter(panels.values()))))]
    title = f"{name}: one code at a time, from its 1st to its 99th percentile; most varied first"
    plots.side_by_side(path, title, panels, names)


def accuracy_curves(path: Path, histories: Histories, target: float) -> None:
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
    by_round.set_ylim(0.25, 1.02)
    by_round.xaxis.set_major_locator(MaxNLocator(integer=True))
    plots.style_curves(by_round, "round", "held-out accuracy")
    plots.bytes_axis(by_bytes, traffic, "traffic so far, both ways, the generator's included", "")
    by_bytes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def compare(results: Sequence[Result], path: Path) -> None:
    """Each row's samples, above what they did for the classifier."""
    histories = [(plots.name_of(result), result.history()) for result in results]
    target = results[0].settings["downstream.target"]
    if not (rows := plots.sample_rows(results, len(CLIENT_NAMES))):
        accuracy_curves(path, histories, target)
        return
    heights = 0.75 * len(rows) + 0.4, 3.6
    canvas = plots.figure(11, sum(heights), "")
    above, below = canvas.subfigures(2, 1, height_ratios=heights)
    title = "Each client's first sample"
    plots.image_grid(above.subplots(), list(rows.values()), title, list(rows))
    below.suptitle(_ACCURACY, fontsize=10)
    _draw_accuracy(below, histories, target)
    plots.save(canvas, path)
