"""How `custom_images` runs."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.privacy import Privacy
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.suite.base import Arrays
from fedgenbench.benchmarks.suite.custom_images import data
from fedgenbench.benchmarks.suite.custom_images.data import is_secret
from fedgenbench.benchmarks.suite.custom_images.spec import PARTITION, CustomImagesSpec
from fedgenbench.benchmarks.suite.images.benchmark import ImageBenchmark
from fedgenbench.benchmarks.suite.images.data import ImageClients
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples, concatenate
from fedgenbench.data.images import folders
from fedgenbench.federated.runtime.process_group import ProcessGroup

_CROSS_DEVICE = 100  # Clients.
_FEW_IMAGES = 5000
_SPLITTING = {*PARTITION, "evaluation.split"}


class CustomImages(CustomImagesSpec, ImageBenchmark):
    def load(self, settings: Settings, dataset: str, data_dir: Path) -> ImageClients:
        return data.load(settings, dataset, data_dir)

    def resembles(self, dataset: str, settings: Settings, data: ImageClients) -> str:
        if len(data.train) >= _CROSS_DEVICE:
            return "mnist_writers"
        if is_secret(settings):  # Their exact number must choose nothing.
            return "eurosat"
        if sum(map(len, data.train)) < _FEW_IMAGES:
            return "digits"
        return "eurosat" if data.spec.shape[-1] > 1 else dataset

    def check(self, job: Job) -> None:
        super().check(job)
        if job.settings.get("privacy.release") and (idle := sorted(job.overridden & _SPLITTING)):
            raise InputError(f"{idle[0]} has no effect on a release, which divides nothing anew.")
        if job.data.came_divided and (idle := sorted(job.overridden.intersection(PARTITION))):
            raise InputError(f"{idle[0]} has no effect, since your images come divided by client.")
        if job.privacy and job.own_data:
            _check_unit(job, job.privacy)

    def data_to_train(self, job: Job, machine: ProcessGroup) -> ImageClients | None:
        if job.generator.pooled:
            return None
        clients = len(self.members(job))
        return job.data.with_pixels_of({i for i in range(clients) if machine.holds(i, clients)})

    def train(self, run: Run) -> TrainedGenerator:
        if _hides_class_names(run.job):
            numbered = ", ".join(f"{i} is {name}" for i, name in enumerate(run.data.class_names))
            run.note(
                "A class's name can be a person's, so private samples have only the numbers of "
                f"classes that are not declared: {textwrap.shorten(numbered, 300)}."
            )
        return super().train(run)

    def export(self, run: Run, samples: Sequence[Examples]) -> Arrays:
        arrays = dict(super().export(run, samples))
        if _hides_class_names(run.job):
            del arrays["class_names"]
        return arrays

    def plot(self, run: Run, trained: TrainedGenerator, samples: list[Examples]) -> None:
        super().plot(run, trained, samples)
        if run.job.privacy and run.job.privacy.release:
            folders.write(run.folder / "synthetic", concatenate(samples), run.data.class_names)

    def on_server(self, trained: TrainedGenerator) -> bool:
        return trained.personalised is False

    def shipped_features(self, job: Job) -> str:
        built_in = not self.origin and job.dataset in CustomImagesSpec.datasets
        return job.dataset if built_in else ""


def _hides_class_names(job: Job) -> bool:
    secret = job.privacy and job.privacy.secret
    return bool(secret and job.data.class_names and not job.settings.get("images.classes"))


def _check_unit(job: Job, privacy: Privacy) -> None:
    settings = job.settings
    if privacy.unit == "image" and privacy.secret and (count := job.data.copies_across_clients):
        raise InputError(
            f"{count} images are copies of images at another site, and so would have more than "
            "their ε. Keep each at one site."
        )
    if privacy.unit != "client":
        return
    if not job.data.came_divided:
        raise InputError(
            "privacy.unit=client would protect clients that are made up, since your images do not "
            "come divided. Use unit=image, or a folder for each site."
        )
    guessed = settings.get("images.sites") == "" or settings.get("images.colour") == "auto"
    if privacy.secret and (guessed or settings.get("images.size") == 0):
        raise InputError(
            "With privacy.unit=client, no site may decide which classes there are, or how images "
            "are read. Declare images.sites, images.classes, images.size and images.colour."
        )
