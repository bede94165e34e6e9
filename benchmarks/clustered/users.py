"""Loads the users' images."""

import dataclasses
import functools
from pathlib import Path

import numpy as np

from fedgenbench.benchmarks import training_settings
from fedgenbench.benchmarks.jobs import Job
from fedgenbench.benchmarks.settings import Settings, scope
from fedgenbench.data import clusters, examples, labelled_images
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.data.labelled_images import ImageSet


@dataclasses.dataclass(frozen=True)
class Users:
    """Each user's training and held-out images and true cluster, and the set they came from."""

    images: ImageSet
    train: list[Examples]
    held_out: list[Examples]
    clusters: np.ndarray

    @property
    def source(self) -> str:
        return self.images.description

    @property
    def spec(self) -> DataSpec:
        """Generators are told of no classes, since they never see a label."""
        return dataclasses.replace(self.images.train.spec, classes=1)

    @functools.cached_property
    def fingerprint(self) -> str:
        return examples.fingerprint([*self.train, *self.held_out])

    @property
    def cluster_names(self) -> list[str]:
        """Such as `4_dress`."""
        dominant = clusters.DOMINANT_CLASSES[: self.clusters.max() + 1]
        return [f"{index}_{self.images.class_names[label]}" for index, label in enumerate(dominant)]

    def unlabelled(self, own: Examples) -> Examples:
        return Examples(self.spec, own.rows, np.zeros_like(own.labels))

    def by_cluster(self, per_user: list[Examples]) -> list[Examples]:
        members = (np.flatnonzero(self.clusters == cluster) for cluster in np.unique(self.clusters))
        return [examples.concatenate([per_user[user] for user in users]) for users in members]


def true_clusters(settings: Settings) -> np.ndarray:
    return np.repeat(np.arange(settings["clients.clusters"]), settings["clients.users"])


def load(settings: Settings, dataset: str, data_dir: Path) -> Users:
    images = labelled_images.load(dataset, data_dir)
    if settings["evaluation.split"] == "validation":
        images = labelled_images.for_validation(images)
    own = scope(settings, "clients")

    def divided(pool: Examples, size: str) -> list[Examples]:
        shape = own["clusters"], own["users"], own[size], own["heterogeneity"]
        return [pool[rows] for rows in clusters.divide(pool.labels, *shape, f"clients.{size}")]

    train, held_out = divided(images.train, "cluster_size"), divided(images.test, "test_size")
    return Users(images, train, held_out, true_clusters(settings))


def check(job: Job) -> None:
    settings, data = job.settings, job.data
    training_settings.check(settings)
    training_settings.check_pooled_work(job.generator, settings)
    if settings.get("training.models", 0) > len(data.train):
        raise InputError(f"training.models must not exceed the {len(data.train)} users.")
    if (
        "training.warm_up" in settings
        and settings.get("training.strategy", "ifca") == "ifca"
        and settings["training.warm_up"] >= settings["training.rounds"]
    ):
        raise InputError(
            "training.warm_up must be below training.rounds, or no clusters are found."
        )
