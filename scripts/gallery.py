"""Draws runs' first samples, two of each class: python -m scripts.gallery OUTPUT NAME=RUN..."""

import sys
from pathlib import Path

from fedgenbench.benchmarks.core.results import load_result
from fedgenbench.benchmarks.reporting import plots
from fedgenbench.benchmarks.suite.federated_images.plots import first_samples


def draw(output: str, *named_runs: str) -> None:
    canvas = plots.figure(11, 0.52 * len(named_runs) + 0.1, "")
    lines = canvas.subplots(len(named_runs), 1, squeeze=False)[:, 0]
    for axes, named in zip(lines, named_runs, strict=True):
        name, _, folder = named.rpartition("=")
        plots.image_grid(axes, [first_samples(load_result(folder))], "", [name])
    plots.save(canvas, Path(output))


if __name__ == "__main__":
    draw(*sys.argv[1:])
