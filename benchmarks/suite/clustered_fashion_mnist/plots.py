"""Samples, reconstructions, the clusters' class make-up, and cross-entropy curves."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedgenbench.benchmarks.core.results import Result, RoundRecord
from fedgenbench.benchmarks.reporting import plots
from fedgenbench.benchmarks.suite.clustered_fashion_mnist import metrics
from fedgenbench.benchmarks.suite.clustered_fashion_mnist.data import Users
from fedgenbench.benchmarks.training.hyperparameters import has_latents
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.examples import Examples

_SHOWN = 8


def draw(run: Run, trained: TrainedGenerator, samples: list[Examples]) -> None:
    data, name = run.data, run.job.generator.name
    first_users = np.unique(data.clusters, return_index=True)[1].tolist()
    real = {user: data.held_out[user][:_SHOWN] for user in first_users}

    def beside_real(title: str, rows: list[np.ndarray]) -> None:
        panels = {"held-out": [part.images for part in real.values()], title: rows}
        path = run.folder / f"{title}.png"
        plots.side_by_side(path, f"{name}: {title}", panels, data.cluster_names)

    def reconstruct(model: Any, user: int) -> np.ndarray:
        return metrics.apply(run, metrics.reconstruct, model, real[user])

    make_up(run.folder / "clusters.png", data, metrics.found_clusters(trained))
    beside_real("samples", [part[:_SHOWN].images for part in data.by_cluster(samples)])
    if trained.query_model(has_latents):
        beside_real("reconstructions", trained.map_models(reconstruct, first_users))
        bce_curves(run.folder / "bce.png", name, run.history, data.cluster_names)


def make_up(path: Path, data: Users, assignment: np.ndarray | None) -> None:
    """The classes in each true cluster and, if the generator looked for them, in each found one."""
    groupings = {"true clusters": data.clusters}
    if assignment is not None:
        groupings["found clusters"] = assignment
    names = data.images.class_names
    per_user = np.array([np.bincount(user.labels, minlength=len(names)) for user in data.train])
    canvas = plots.figure(1.5 + 5 * len(groupings), 3.8, "Training images by class")
    all_axes = canvas.subplots(1, len(groupings), sharey=True, squeeze=False)[0]
    for axes, (title, grouping) in zip(all_axes, groupings.items(), strict=True):
        groups = np.unique(grouping)
        counts = np.array([per_user[grouping == group].sum(axis=0) for group in groups])
        for name, heights, tops in zip(names, counts.T, counts.cumsum(axis=1).T, strict=True):
            axes.bar(list(map(str, groups)), heights, bottom=tops - heights, label=name)
        axes.set_xlabel(title)
    all_axes[0].set_ylabel("images")
    canvas.legend(
        *all_axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False
    )
    plots.save(canvas, path)


def _curve(history: Sequence[RoundRecord]) -> tuple[list[int], np.ndarray]:
    lines = [line for line in history if "bce" in line]
    return [line["round"] for line in lines], np.array([line["bce"] for line in lines])


def bce_curves(
    path: Path, name: str, history: Sequence[RoundRecord], cluster_names: Sequence[str]
) -> None:
    canvas = plots.figure(7.5, 4.2, f"{name}: each cluster on its own held-out images")
    axes = canvas.subplots()
    axes.plot(*_curve(history), marker=".", label=cluster_names)
    plots.style_curves(axes, "round", "cross-entropy per pixel (nats)")
    canvas.legend(loc="outside right center", frameon=False)
    plots.save(canvas, path)


def compare(results: Sequence[Result], path: Path) -> None:
    canvas = plots.figure(7.5, 4.2, "Mean over clusters, each on its own held-out images")
    axes, colours = canvas.subplots(), plots.Colours()
    for result in results:
        rounds, values = _curve(result.history())
        if len(rounds) == 1:
            axes.axhline(values.mean(), linestyle="--", **colours.of(plots.name_of(result)))
        elif rounds:
            axes.plot(rounds, values.mean(axis=1), **colours.of(plots.name_of(result)))
    plots.style_curves(axes, "round", "cross-entropy per pixel (nats)")
    if axes.lines:
        canvas.legend(loc="outside right center", frameon=False)
    plots.save(canvas, path)
