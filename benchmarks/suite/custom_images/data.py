"""Loads images, gives them to clients, and holds some of each client's out."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fedgenbench.benchmarks.core.settings import Settings, scope
from fedgenbench.benchmarks.suite.images.data import ImageClients
from fedgenbench.data import examples, labelled_images, partitions
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples
from fedgenbench.data.images import arrays, folders
from fedgenbench.data.images.collection import Collection
from fedgenbench.data.images.pixels import ImageOptions

_HELD_OUT_PART = 6
_FEWEST_IMAGES = 12
_MOST_CLASSES = 1000


def is_secret(settings: Settings) -> bool:
    """If so, one more image must change nothing about the others: not their form, nor place."""
    return settings.get("privacy.noise") == "secret"


def load(settings: Settings, dataset: str, data_dir: Path) -> ImageClients:
    secret, release = is_secret(settings), settings["privacy.release"]
    options = ImageOptions(**scope(settings, "images"), secret=secret, release=release)
    path = Path(dataset)
    if path.is_absolute():
        options.check()
        collection = (folders if path.is_dir() else arrays).read(path, options)
    elif options != ImageOptions(secret=secret):
        raise InputError(f"images.* and privacy.release are for your own --dataset, not {dataset}.")
    else:
        published = labelled_images.load(dataset, data_dir)
        everything = examples.concatenate([published.train, published.test])
        collection = Collection(published.description, everything, published.class_names)
    return divided(collection, settings)


def _digests(collection: Collection) -> np.ndarray:
    """Three 64-bit numbers for each image, which follow from its own pixels."""
    each = (hashlib.sha256(image.tobytes()).digest()[:24] for image in collection.examples.packed)
    return np.frombuffer(b"".join(each), "<u8").reshape(-1, 3)


def _owners(collection: Collection, settings: Settings, digests: np.ndarray) -> np.ndarray:
    clients, labels = partitions.Partition(**scope(settings, "clients")), collection.examples.labels
    clients.check(len(labels))
    if clients.partition != "iid" and not collection.class_names:
        raise InputError(
            f"{clients.partition} deals by label, and these images have none. Use iid."
        )
    if not is_secret(settings):
        return clients.owners(labels)
    if clients.partition == "shards":
        raise InputError(
            "With shards, one image moves others between clients, which ε does not cover. Use "
            "dirichlet, or --set noise=seeded."
        )
    skew = clients.concentration if clients.partition == "dirichlet" else None
    return partitions.by_coins(digests[:, 0], labels, clients.count, skew, clients.partition_seed)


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
    digests, notes = _digests(collection), list(collection.notes)
    if owners is None and settings.get("privacy.release"):
        owners, names = np.zeros(len(everything), np.int32), ["all"]
    elif owners is None:
        owners = _owners(collection, settings, digests)
        names = [f"client {index}" for index in range(settings["clients.count"])]
    places = np.column_stack([owners.astype("<u8"), everything.labels.astype("<u8"), digests])
    distinct = np.unique(places, axis=0, return_index=True)[1]
    if copies := len(everything) - len(distinct):
        fate = "read once" if is_secret(settings) else "counted as images of their own"
        notes.append(f"{copies} images are copies of others at the same client, and are {fate}.")
    if is_secret(settings):
        kept, held_out = _split(distinct, lambda kept, i: digests[kept, 1 + i], settings)
    else:  # Counting through the clients in turn holds out a sixth of each, however small.
        shuffled = np.random.RandomState(0).permutation(len(everything))
        in_turn = shuffled[np.argsort(owners[shuffled], kind="stable")]
        kept, held_out = _split(in_turn, lambda kept, _: np.arange(len(kept)), settings)

    def by_client(chosen: np.ndarray) -> list[Examples]:
        ends = np.bincount(owners[chosen], minlength=len(names)).cumsum()
        return [everything[part] for part in np.split(chosen, ends[:-1])]

    height, width, channels = everything.spec.shape
    classes = f"{len(collection.class_names)} classes" if collection.class_names else "no labels"
    source = (
        f"{collection.description}: {len(everything)} {'grey' if channels == 1 else 'colour'} "
        f"images of {width}×{height}, {classes}, {len(names)} clients"
    )
    details = names, collection.class_names, collection.owners is not None, notes
    shared = len(distinct) - len(np.unique(digests, axis=0))
    clients = ImageClients(source, by_client(kept), by_client(held_out), *details, shared)
    return clients.taken_from(everything) if len(kept) + len(held_out) < len(distinct) else clients


def _split(
    kept: np.ndarray, numbers: Callable[[np.ndarray, int], np.ndarray], settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """The training and held-out images, by their `numbers` in each cut. A release uses all."""
    cuts = 1 + (settings["evaluation.split"] == "validation")
    held_out = kept[:0]
    for cut in range(0 if settings.get("privacy.release") else cuts):
        held = numbers(kept, cut) % _HELD_OUT_PART == _HELD_OUT_PART - 1
        kept, held_out = kept[~held], kept[held]
    return kept, held_out
