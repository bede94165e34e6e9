"""How `custom_images` runs. Training and sampling are those of the base class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.suite.base import Arrays, Benchmark, Scorer
from fedgenbench.benchmarks.suite.custom_images import data, metrics, plots
from fedgenbench.benchmarks.suite.custom_images.spec import PARTITION, CustomImagesSpec
from fedgenbench.benchmarks.training import sampling
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples


class CustomImages(CustomImagesSpec, Benchmark):
    def load(self, settings: Settings, dataset: str, data_dir: Path) -> data.ImageClients:
        return data.load(settings, dataset, data_dir)

    def check(self, job: Job) -> None:
        super().check(job)
        if job.data.came_divided and (idle := sorted(job.overridden.intersection(PARTITION))):
            raise InputError(f"{idle[0]} has no effect, since your images come divided by client.")

    def train(self, run: Run) -> TrainedGenerator:
        for note in run.data.notes:
            run.note(note)
        return super().train(run)

    def export(self, run: Run, samples: Sequence[Examples]) -> Arrays:
        arrays = sampling.as_arrays(samples) | {"client_names": np.array(run.data.names)}
        if not run.data.class_names:
            del arrays["labels"]
            return arrays
        return arrays | {"class_names": np.array(run.data.class_names)}

    def shipped_features(self, job: Job) -> str:
        built_in = not self.origin and job.dataset in CustomImagesSpec.datasets
        return job.dataset if built_in else ""

    def scorers(self, run: Run) -> Sequence[Scorer]:
        own = metrics.score_quality, metrics.score_usefulness, metrics.score_copies
        return *own, metrics.score_likelihood, *super().scorers(run)

    def plot(self, run: Run, trained: TrainedGenerator, samples: list[Examples]) -> None:
        plots.draw(run, samples)
