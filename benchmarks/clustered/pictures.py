"""The clusters' class make-up, and cross-entropy curves."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedgenbench.benchmarks import pictures
from fedgenbench.benchmarks.clustered.users import Users
from fedgenbench.benchmarks.results import Result, RoundRecord


def make_up(path: Path, data: Users, found: np.ndarray | None) -> None:
    """The classes in each true cluster and, if the generator looked for them, in each found one."""
    groupings = {"true clusters": data.clusters}
    if found is not None:
        groupings["found clusters"] = found
    names = data.images.class_names
    per_user = np.array([np.bincount(own.labels, minlength=len(names)) for own in data.train])
    canvas = pictures.figure(1.5 + 5 * len(groupings), 3.8, "Training images by class")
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
    pictures.save(canvas, path)


def _curve(history: Sequence[RoundRecord]) -> tuple[list[int], np.ndarray]:
    lines = [line for line in history if "bce" in line]
    return [line["round"] for line in lines], np.array([line["bce"] for line in lines])


def bce_curves(
    path: Path, name: str, history: Sequence[RoundRecord], cluster_names: Sequence[str]
) -> None:
    canvas = pictures.figure(7.5, 4.2, f"{name}: each cluster on its own held-out images")
    axes = canvas.subplots()
    axes.plot(*_curve(history), marker=".", label=cluster_names)
    pictures.style_curves(axes, "round", "cross-entropy per pixel (nats)")
    canvas.legend(loc="outside right center", frameon=False)
    pictures.save(canvas, path)


def compare(results: Sequence[Result], path: Path) -> None:
    canvas = pictures.figure(7.5, 4.2, "Mean over clusters, each on its own held-out images")
    axes, colours = canvas.subplots(), pictures.Colours()
    for result in results:
        rounds, values = _curve(result.history())
        if len(rounds) == 1:
            axes.axhline(values.mean(), linestyle="--", **colours.of(result.generator))
        elif rounds:
            axes.plot(rounds, values.mean(axis=1), **colours.of(result.generator))
    pictures.style_curves(axes, "round", "cross-entropy per pixel (nats)")
    if axes.lines:
        canvas.legend(loc="outside right center", frameon=False)
    pictures.save(canvas, path)
