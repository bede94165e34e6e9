"""Loads the users' images."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedgenbench.benchmarks.core.settings import Settings, scope
from fedgenbench.benchmarks.suite.base import FederatedData
from fedgenbench.data import clusters, examples, labelled_images
from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.data.labelled_images import ImageSet


@dataclasses.dataclass(frozen=True)
class Users(FederatedData):
    """Also has the set of `images` that the users' came from, and each user's true cluster."""

    images: ImageSet
    clusters: np.ndarray

    @property
    def spec(self) -> DataSpec:
        """Generators are told of no classes, since they never see a label."""
        return dataclasses.replace(self.images.train.spec, classes=1)

    @property
    def cluster_names(self) -> list[str]:
        """Such as `4_dress`."""
        dominant = clusters.DOMINANT_CLASSES[: self.clusters.max() + 1]
        return [f"{index}_{self.images.class_names[label]}" for index, label in enumerate(dominant)]

    def unlabelled(self, labelled: Examples) -> Examples:
        return Examples(self.spec, labelled.packed, np.zeros_like(labelled.labels))

    @property
    def with_cluster_labels(self) -> list[Examples]:
        """Each user's training images, all labelled with its cluster."""
        spec = dataclasses.replace(self.spec, classes=len(self.cluster_names))
        pairs = zip(self.train, self.clusters, strict=True)
        return [Examples(spec, held.packed, np.full_like(held.labels, c)) for held, c in pairs]

    def by_cluster(self, per_user: Sequence[Examples]) -> list[Examples]:
        members = (np.flatnonzero(self.clusters == cluster) for cluster in np.unique(self.clusters))
        return [examples.concatenate([per_user[user] for user in users]) for users in members]


def load(settings: Settings, dataset: str, data_dir: Path) -> Users:
    images = labelled_images.load(dataset, data_dir)
    if settings["evaluation.split"] == "validation":
        images = labelled_images.for_validation(images)
    clients = scope(settings, "clients")

    def divided(pool: Examples, size: str) -> list[Examples]:
        shape = clients["clusters"], clients["users"], clients[size], clients["heterogeneity"]
        return [pool[part] for part in clusters.divide(pool.labels, *shape, f"clients.{size}")]

    train, held_out = divided(images.train, "cluster_size"), divided(images.test, "test_size")
    truth = np.repeat(np.arange(clients["clusters"]), clients["users"])
    return Users(images.description, train, held_out, images, truth)
