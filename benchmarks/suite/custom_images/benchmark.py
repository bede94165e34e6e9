"""How `custom_images` runs."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.privacy import RELEASE, Privacy
from fedgenbench.benchmarks.core.settings import Settings, turns_on
from fedgenbench.benchmarks.core.specs import MetricColumn
from fedgenbench.benchmarks.metrics.memorisation import MEMORISATION_COLUMN
from fedgenbench.benchmarks.suite.custom_images import data
from fedgenbench.benchmarks.suite.custom_images.settings import SETTINGS
from fedgenbench.benchmarks.suite.images.benchmark import ImageBenchmark
from fedgenbench.benchmarks.suite.images.data import ImageClients
from fedgenbench.benchmarks.suite.images.settings import PARTITION, asks_for_privacy
from fedgenbench.benchmarks.suite.usual import Arrays
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data import labelled_images
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples, concatenate
from fedgenbench.data.images import folders
from fedgenbench.federated.runtime.process_group import ProcessGroup

_SPLITTING = {*PARTITION, "evaluation.split"}


class CustomImages(ImageBenchmark):
    name = "custom_images"
    version = 3
    training_version = 1
    summary = "Which generator makes usable images from your own clients' data, and at what cost?"
    datasets = {name: source.summary for name, source in labelled_images.SOURCES.items()}
    offline_dataset = "digits"
    user_data = "a folder of PNG and JPEG files, or images as npz, npy, Parquet or LEAF's JSON"
    settings = SETTINGS
    side_settings = (  # The data's fingerprint tells what they have changed.
        *ImageBenchmark.side_settings,
        *(f"images.{n}" for n in ("pages", "ignore", "labels", "label_column", "site_bits")),
        "images.given_splits",
    )
    default_generators: Sequence[str] = (
        "fedavg_vae",
        "fedavg_diffusion",
        "mixture_diffusion",
        "federated_gmm",
        "alone",
        "real_data",
    )
    columns = (
        MetricColumn("frechet_distance", "Fréchet", ".2f"),
        MetricColumn("precision", "precision", ".2f"),
        MetricColumn("recall", "recall", ".2f"),
        MetricColumn("train_on_synthetic_accuracy", "accuracy"),
        MEMORISATION_COLUMN,
        MetricColumn("copy_rate", "copies", ".2f"),
    )

    def with_dataset_defaults(self, dataset: str, overrides: Settings) -> Self:
        """Under privacy, the line-up has the private mixtures; in a release, the sharper."""
        if self.origin:
            return self
        if turns_on(overrides, "privacy.release", RELEASE["privacy.release"]):
            return self.replace(default_generators=["dp_patches"])
        if not asks_for_privacy(overrides):
            return self
        return self.replace(
            default_generators=["fedavg_vae", "dp_patches", "dp_mixture", "alone", "real_data"]
        )

    def private_defaults(self, settings: Settings, overrides: Settings) -> Settings:
        """Known patients are the unit, unless the user has chosen one."""
        by_patient = data.options_of(settings).has_patients and "privacy.unit" not in overrides
        capped = {"privacy.images_per_patient": 1} if by_patient else {}
        return {**super().private_defaults(settings, overrides), **capped}

    def load(self, settings: Settings, dataset: str, data_dir: Path) -> ImageClients:
        return data.load(settings, dataset, data_dir)

    def check(self, job: Job) -> None:
        super().check(job)
        if job.settings.get("privacy.release") and (idle := sorted(job.overridden & _SPLITTING)):
            raise InputError(f"{idle[0]} has no effect on a release, which divides nothing anew.")
        if job.data.came_divided and (idle := sorted(job.overridden.intersection(PARTITION))):
            raise InputError(f"{idle[0]} has no effect, since your images come divided by client.")
        if (
            job.settings.get("privacy.images_per_patient")
            and not data.options_of(job.settings).has_patients
        ):
            raise InputError(
                "privacy.images_per_patient needs the patients, as in --set "
                "images.folders=site/class/patient or --set images.patient_column=NAME."
            )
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


def _hides_class_names(job: Job) -> bool:
    secret = job.privacy and job.privacy.secret
    return bool(secret and job.data.class_names and not job.settings.get("images.classes"))


def _check_unit(job: Job, privacy: Privacy) -> None:
    settings = job.settings
    if privacy.unit != "client" and privacy.secret and (count := job.data.copies_elsewhere):
        others = "or of another patient, " * (privacy.unit == "patient")
        raise InputError(
            f"{count} images are copies of images at another site or in another class, {others}and "
            "so would have more than their ε. Keep each in one place."
        )
    if privacy.unit == "client" and not job.data.came_divided:
        raise InputError(
            "privacy.unit=client would protect clients that are made up, since your images do not "
            "come divided. Use unit=image, or a folder for each site."
        )
    if privacy.unit == "image" or not privacy.secret or "images.size" not in settings:
        return
    options = data.options_of(settings)
    unnamed = not options.declared and (job.data.came_divided or job.data.class_names)
    if unnamed or not options.size or options.colour == "auto":
        who = "site" if privacy.unit == "client" else "patient"
        raise InputError(
            f"With a {who} as the unit of privacy, no {who} may decide which classes there are, or "
            "how images are read. Declare images.sites, images.classes, images.size and "
            "images.colour."
        )
