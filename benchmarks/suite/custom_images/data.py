"""Loads images, gives them to clients, and holds some of each client's out."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from fedgenbench.benchmarks.core.privacy import PROTECTED
from fedgenbench.benchmarks.core.settings import Settings, scope
from fedgenbench.benchmarks.suite.images.data import ImageClients
from fedgenbench.data import examples, labelled_images, partitions
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples
from fedgenbench.data.images import arrays, folders, records, splits
from fedgenbench.data.images.collection import Collection
from fedgenbench.data.images.options import ImageOptions

_HELD_OUT_PART = 6
_FEWEST = 12
_MOST_CLASSES = 1000


def is_secret(settings: Settings) -> bool:
    """If so, one more image must change nothing about the others: not their form, nor place."""
    return settings.get("privacy.noise") == "secret"


def options_of(settings: Settings) -> ImageOptions:
    secret, release = is_secret(settings), settings.get("privacy.release", False)
    unit = settings.get(PROTECTED) or "image"
    return ImageOptions(**scope(settings, "images"), secret=secret, unit=unit, release=release)


def load(settings: Settings, dataset: str, data_dir: Path) -> ImageClients:
    options, path = options_of(settings), Path(dataset)
    if path.is_absolute():
        options.check()
        reader = records if records.files_of(path) else folders if path.is_dir() else arrays
        collection = reader.read(path, options)
    elif options != ImageOptions(secret=options.secret, unit=options.unit):
        raise InputError(f"images.* and privacy.release are for your own --dataset, not {dataset}.")
    else:
        published = labelled_images.load(dataset, data_dir)
        everything = examples.concatenate([published.train, published.test])
        collection = Collection(published.description, everything, published.class_names)
    return divided(collection, settings)


def _digests(contents: Iterable[bytes]) -> np.ndarray:
    """Three 64-bit numbers for each, which follow from it alone."""
    each = (hashlib.sha256(content).digest()[:24] for content in contents)
    return np.frombuffer(b"".join(each), "<u8").reshape(-1, 3)


def _owners(
    collection: Collection, settings: Settings, people: np.ndarray, digests: np.ndarray
) -> np.ndarray:
    clients, labels = partitions.Partition(**scope(settings, "clients")), collection.examples.labels
    firsts = np.unique(people, return_index=True)[1]
    clients.check(len(firsts))
    if clients.partition != "iid" and not collection.class_names:
        raise InputError(
            f"{clients.partition} deals by label, and these images have none. Use iid."
        )
    if not is_secret(settings):
        return clients.owners(labels[firsts])[people]
    if clients.partition == "shards":
        raise InputError(
            "With shards, one image moves others between clients, which ε does not cover. Use "
            "dirichlet, or --set noise=seeded."
        )
    skew = clients.concentration if clients.partition == "dirichlet" else None
    return partitions.by_coins(digests[:, 0], labels, clients.count, skew, clients.partition_seed)


def divided(collection: Collection, settings: Settings) -> ImageClients:
    """A sixth of the people are for testing, and a sixth of the rest for validation.

    Given splits take their place. Unless the patients are known, each image is a person of its own.
    """
    everything, names, owners = collection.examples, collection.client_names, collection.owners
    digests, notes = _digests(map(np.ndarray.tobytes, everything.packed)), list(collection.notes)
    people, coins, kind = np.arange(len(everything)), digests, "images"
    if collection.patients is not None:
        ids, people = np.unique(collection.patients, return_inverse=True)
        coins, kind = _digests(map(str.encode, ids))[people], "patients"
    if (count := people.max() + 1) < _FEWEST:
        raise InputError(f"{count} {kind} are too few; at least {_FEWEST} are needed.")
    if len(collection.class_names) > min(_MOST_CLASSES, len(everything) // 2):
        raise InputError(
            f"{len(collection.class_names)} different labels are too many for {len(everything)} "
            "images. Give classes, or no labels."
        )
    if (given := collection.splits) is not None:
        trains = given == splits.TRAIN
        if both := len(np.intersect1d(people[trains], people[~trains])):
            notes.append(f"{both} patients are both in the training split and held out.")
    if owners is None and settings.get("privacy.release"):
        owners, names = np.zeros(len(everything), np.int32), ["all"]
    elif owners is None:
        owners = _owners(collection, settings, people, coins)
        names = [f"client {index}" for index in range(settings["clients.count"])]
    places = owners, everything.labels, people * (collection.patients is not None)
    keys = np.column_stack([np.array(places, "<u8").T, digests])
    distinct = np.unique(keys, axis=0, return_index=True)[1]
    if copies := len(everything) - len(distinct):
        fate = "read once" if is_secret(settings) else "counted as images of their own"
        notes.append(f"{copies} images are copies of others at the same client, and are {fate}.")
    if is_secret(settings):
        used = _capped(distinct, people, digests[:, 0], settings, notes)
        kept, held_out = _split(used, lambda kept, i: coins[kept, 1 + i], given, settings)
    else:  # Counting through the clients in turn holds out a sixth of each, however small.
        shuffled = np.random.RandomState(0).permutation(len(everything))
        in_turn = shuffled[np.argsort(owners[shuffled], kind="stable")]
        used = _capped(in_turn, people, digests[:, 0], settings, notes)
        kept, held_out = _split(
            used, lambda kept, _: pd.factorize(people[kept])[0], given, settings
        )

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
    varied = distinct[np.ptp(everything.packed, axis=1)[distinct] > 0]  # Anyone's can be blank.
    shared = len(varied) - len(np.unique(digests[varied], axis=0))
    clients = ImageClients(source, by_client(kept), by_client(held_out), *details, shared)
    return clients.taken_from(everything) if len(kept) + len(held_out) < len(distinct) else clients


def _capped(
    images: np.ndarray, people: np.ndarray, lots: np.ndarray, settings: Settings, notes: list[str]
) -> np.ndarray:
    """Each patient's images with the least `lots`, so that no other patient decides which."""
    if not (most := settings.get("privacy.images_per_patient")):
        return images
    ranks = pd.Series(lots[images]).groupby(people[images]).rank("first").to_numpy()
    if beyond := np.count_nonzero(ranks > most):
        notes.append(
            f"ε covers {most} of each patient's images, so {beyond} were left out. "
            "privacy.images_per_patient takes more, and the noise grows with it."
        )
    return images[ranks <= most]


def _split(
    kept: np.ndarray,
    numbers: Callable[[np.ndarray, int], np.ndarray],
    given: np.ndarray | None,
    settings: Settings,
) -> tuple[np.ndarray, np.ndarray]:
    """The training and held-out images, by their `numbers` in each cut. A release uses all."""
    cuts = 1 + (settings["evaluation.split"] == "validation")
    held_out = kept[:0]
    if given is not None:
        wanted = splits.VALIDATION if cuts > 1 else splits.TEST
        kept, held_out = kept[given[kept] == splits.TRAIN], kept[given[kept] == wanted]
    for cut in range(
        given is not None, 0 if settings.get("privacy.release") or len(held_out) else cuts
    ):
        held = numbers(kept, cut) % _HELD_OUT_PART == _HELD_OUT_PART - 1
        kept, held_out = kept[~held], kept[held]
    return kept, held_out
