"""Samples and latent traversals."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedgenbench.benchmarks.reporting import plots
from fedgenbench.benchmarks.suite.fedssyn.plots import accuracy_curves
from fedgenbench.benchmarks.training.hyperparameters import has_latents
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.dsprites import CLIENT_NAMES
from fedgenbench.data.examples import Examples
from fedgenbench.models import sampling
from fedgenbench.models.base import apply_in_batches

TRAVERSED_CLIENTS = (0, 5, 11)  # One of each shape.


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
    accuracy_curves(run)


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
