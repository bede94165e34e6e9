"""How `custom_images` runs."""

from pathlib import Path

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.suite.custom_images import data
from fedgenbench.benchmarks.suite.custom_images.spec import PARTITION, CustomImagesSpec
from fedgenbench.benchmarks.suite.images.benchmark import ImageBenchmark
from fedgenbench.benchmarks.suite.images.data import ImageClients
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.errors import InputError

_CROSS_DEVICE = 100  # Clients.
_FEW_IMAGES = 5000


class CustomImages(CustomImagesSpec, ImageBenchmark):
    def load(self, settings: Settings, dataset: str, data_dir: Path) -> ImageClients:
        return data.load(settings, dataset, data_dir)

    def resembles(self, dataset: str, data: ImageClients) -> str:
        if len(data.train) >= _CROSS_DEVICE:
            return "mnist_writers"
        if sum(map(len, data.train)) < _FEW_IMAGES:
            return "digits"
        return "eurosat" if data.spec.shape[-1] > 1 else dataset

    def check(self, job: Job) -> None:
        super().check(job)
        if job.data.came_divided and (idle := sorted(job.overridden.intersection(PARTITION))):
            raise InputError(f"{idle[0]} has no effect, since your images come divided by client.")

    def on_server(self, trained: TrainedGenerator) -> bool:
        return trained.personalised is False

    def shipped_features(self, job: Job) -> str:
        built_in = not self.origin and job.dataset in CustomImagesSpec.datasets
        return job.dataset if built_in else ""
