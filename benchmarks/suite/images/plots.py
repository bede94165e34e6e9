"""Real images beside synthetic ones, and the training loss."""

from collections.abc import Sequence

from fedgenbench.benchmarks.reporting import plots
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.data.examples import Examples, concatenate


def draw(run: Run, samples: Sequence[Examples]) -> None:
    """The samples get a row for each class or, without labels, for each client."""
    name, rows, real = run.job.generator.name, run.data.names, run.data.train
    if run.data.class_names:
        rows, pools = run.data.class_names, map(concatenate, (real, samples))
        real, samples = ([pool[pool.labels == c] for c in range(len(rows))] for pool in pools)
    plots.real_and_synthetic(run.folder / "samples.png", name, real, samples, rows)
    plots.generator_curves(run.folder / "training.png", name, run.history)
