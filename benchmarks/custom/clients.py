"""Loads images, gives them to clients, and holds some of each client's out."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedgenbench.benchmarks import training_settings
from fedgenbench.benchmarks.custom.definition import PARTITION
from fedgenbench.benchmarks.jobs import Job
from fedgenbench.benchmarks.settings import Settings, scope
from fedgenbench.data import examples, labelled_images, partitions
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.data.images import arrays, folders
from fedgenbench.data.images.collection import Collection
from fedgenbench.data.images.pixels import ImageOptions

_HELD_OUT_PART = 6
_FEWEST_IMAGES = 12
_MOST_CLASSES = 1000
_MOST_PCA_PIXELS = 4096


@dataclasses.dataclass(frozen=True)
class ImageClients:
    """Each client's training and held-out images. Without labels, `class_names` is empty."""

    source: str
    names: Sequence[str]
    class_names: Sequence[str]
    train: list[Examples]
    held_out: list[Examples]
    came_divided: bool
    notes: Sequence[str]

    @property
    def spec(self) -> DataSpec:
        return self.train[0].spec

    @functools.cached_property
    def fingerprint(self) -> str:
        images = examples.fingerprint([*self.train, *self.held_out])
        return hashlib.sha256(f"{images} {self.names} {self.class_names}".encode()).hexdigest()


def load(settings: Settings, dataset: str, data_dir: Path) -> ImageClients:
    options, path = ImageOptions(**scope(settings, "images")), Path(dataset)
    if path.is_absolute():
        collection = (folders if path.is_dir() else arrays).read(path, options)
    elif options != ImageOptions():
        raise InputError(f"The images.* settings are for your own --dataset, not {dataset}.")
    else:
        published = labelled_images.load(dataset, data_dir)
        everything = examples.concatenate([published.train, published.test])
        collection = Collection(published.description, everything, published.class_names)
    return divided(collection, settings)


def _owners(collection: Collection, settings: Settings) -> np.ndarray:
    own, labels = scope(settings, "clients"), collection.examples.labels
    count, seed = own["count"], own["partition_seed"]
    if count > len(labels):
        raise InputError(
            f"{len(labels)} images are too few for {count} clients. Lower clients.count."
        )
    if own["partition"] == "iid":
        return partitions.iid(len(labels), count, seed)
    if not collection.class_names:
        raise InputError(f"{own['partition']} deals by label, and these images have none. Use iid.")
    if own["partition"] == "shards":
        return partitions.shards(labels, count, own["shards"], seed)
    return partitions.label_skew(labels, count, own["concentration"], seed)


def divided(collection: Collection, settings: Settings) -> ImageClients:
    """A sixth of the images are for testing, and a sixth of the rest for validation."""
    everything, names, owners = collection.examples, collection.client_names, collection.owners
    if len(everything) < _FEWEST_IMAGES:
        raise InputError(
            f"{len(everything)} images are too few; at least {_FEWEST_IMAGES} are needed."
        )
    if len(collection.class_names) > min(_MOST_CLASSES, len(everything) // 2):
        raise InputError(
            f"{len(collection.class_names)} different labels are too many for {len(everything)} "
            "images. Give classes, or no labels."
        )
    if owners is None:
        owners = _owners(collection, settings)
        names = [f"client {index}" for index in range(settings["clients.count"])]
    # Counting through the clients in turn holds out a sixth of each, however small they are.
    shuffled = np.random.RandomState(0).permutation(len(everything))
    rows = shuffled[np.argsort(owners[shuffled], kind="stable")]
    for _ in range(1 + (settings["evaluation.split"] == "validation")):
        held = np.arange(len(rows)) % _HELD_OUT_PART == _HELD_OUT_PART - 1
        rows, held_out = rows[~held], rows[held]

    def by_client(chosen: np.ndarray) -> list[Examples]:
        ends = np.bincount(owners[chosen], minlength=len(names)).cumsum()
        return [everything[part] for part in np.split(chosen, ends[:-1])]

    height, width, channels = everything.spec.shape
    classes = f"{len(collection.class_names)} classes" if collection.class_names else "no labels"
    source = (
        f"{collection.description}: {len(everything)} {'grey' if channels == 1 else 'colour'} "
        f"images of {width}×{height}, {classes}, {len(names)} clients"
    )
    parts = by_client(rows), by_client(held_out), collection.owners is not None
    return ImageClients(source, names, collection.class_names, *parts, collection.notes)


def check(job: Job) -> None:
    training_settings.check(job.settings)
    if job.data.came_divided and (idle := sorted(job.chosen.intersection(PARTITION))):
        raise InputError(f"{idle[0]} has no effect, since your images come divided by client.")
    pixels = int(np.prod(job.data.spec.shape))
    if job.generator.name == "federated_pca" and pixels > _MOST_PCA_PIXELS:
        raise InputError(
            f"federated_pca sends a number for each pair of values, and takes images of at most "
            f"{_MOST_PCA_PIXELS}; these have {pixels}. Lower images.size."
        )
