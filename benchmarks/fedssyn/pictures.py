"""Samples, latent traversals and learning curves."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import FigureBase

from fedgenbench.benchmarks import pictures
from fedgenbench.benchmarks.results import Result, RoundRecord
from fedgenbench.data.dsprites import CLIENT_NAMES
from fedgenbench.data.examples import Examples

TRAVERSED_CLIENTS = (0, 5, 11)  # One of each shape.
_ACCURACY = "Accuracy of the federated shape classifier"

Histories = Sequence[tuple[str, Sequence[RoundRecord]]]


def samples(path: Path, name: str, real: Sequence[Examples], made: Sequence[Examples]) -> None:
    panels = {"real": [own[:6].images for own in real]}
    if len(made[0]):
        panels["synthetic (the first, unsorted)"] = [own[:12].images for own in made]
    pictures.side_by_side(path, f"{name}: each client's images", panels, CLIENT_NAMES)


def traversal_codes(codes: np.ndarray, steps: int = 7, most: int = 10) -> np.ndarray:
    """Moves the first code along each of its most varied entries: (entries, steps, code size)."""
    entries = np.argsort(-codes.std(axis=0), kind="stable")[:most]
    grid = np.tile(codes[0], (len(entries), steps, 1))
    for row, entry in zip(grid, entries, strict=True):
        low, high = np.percentile(codes[:, entry], [1, 99])
        row[:, entry] = np.linspace(low, high, steps)
    return grid


def traversals(path: Path, name: str, decoded: Mapping[int, np.ndarray]) -> None:
    panels: dict[str, Any] = {CLIENT_NAMES[client]: rows for client, rows in decoded.items()}
    names = [f"code {rank + 1}" for rank in range(len(next(iter(decoded.values()))))]
    title = f"{name}: one code at a time, from its 1st to its 99th percentile; most varied first"
    pictures.side_by_side(path, title, panels, names)


def accuracy_curves(path: Path, histories: Histories, target: float) -> None:
    canvas = pictures.figure(11, 4, _ACCURACY)
    _draw_accuracy(canvas, histories, target)
    pictures.save(canvas, path)


def _draw_accuracy(canvas: FigureBase, histories: Histories, target: float) -> None:
    """Against rounds and against bytes."""
    by_round, by_bytes = canvas.subplots(1, 2, sharey=True)
    colours = pictures.Colours()
    for name, history in histories:
        spent = np.cumsum([line["bytes_up"] + line["bytes_down"] for line in history]) / 1e6
        scored = [index for index, line in enumerate(history) if line["stage"] == "downstream"]
        accuracy = [history[index]["accuracy"] for index in scored]
        style = colours.of(name)
        by_round.plot(range(1, len(scored) + 1), accuracy, lw=1.2, **style)
        by_bytes.plot(spent[scored], accuracy, lw=1.2, **style)
    for axes in by_round, by_bytes:
        axes.axhline(target, color="grey", linestyle=":", label="target")
    if by_bytes.dataLim.x0 > 0:
        by_bytes.set_xscale("log")
    by_round.set_ylim(0.25, 1.02)
    pictures.style_curves(by_round, "round", "held-out accuracy")
    pictures.style_curves(by_bytes, "MB sent so far, both ways, the generator's included", "")
    by_bytes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def compare(results: Sequence[Result], path: Path) -> None:
    """Each row's samples, above what they did for the classifier."""
    histories = [(result.generator, result.history()) for result in results]
    target = results[0].settings["downstream.target"]
    if not (rows := pictures.sample_rows(results, len(CLIENT_NAMES))):
        accuracy_curves(path, histories, target)
        return
    heights = 0.75 * len(rows) + 0.4, 3.6
    canvas = pictures.figure(11, sum(heights), "")
    above, below = canvas.subfigures(2, 1, height_ratios=heights)
    title = "Each client's first sample"
    pictures.image_grid(above.subplots(), list(rows.values()), title, list(rows))
    below.suptitle(_ACCURACY, fontsize=10)
    _draw_accuracy(below, histories, target)
    pictures.save(canvas, path)
