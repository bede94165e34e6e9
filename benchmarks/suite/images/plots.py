"""Real images beside synthetic ones, and the training loss."""

from collections.abc import Sequence

import numpy as np

from fedgenbench.benchmarks.reporting import plots
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.data.examples import Examples, Joined


def draw(run: Run, samples: Sequence[Examples]) -> None:
    """The samples get a row for each class or, without labels, for each client."""
    name, rows, sides = run.job.generator.name, run.data.names, [run.data.train, samples]
    if run.data.class_names:
        rows, labels = run.data.class_names[:16], [Joined(side).labels for side in sides]
        sides = [
            [Joined(side, np.flatnonzero(held == label)) for label in range(len(rows))]
            for side, held in zip(sides, labels, strict=True)
        ]
    real = () if run.job.privacy and run.job.privacy.release else sides[0]
    plots.real_and_synthetic(run.folder / "samples.png", name, real, sides[1], rows)
    plots.generator_curves(run.folder / "training.png", name, run.history)
