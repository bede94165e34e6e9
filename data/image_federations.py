"""The federations of `federated_images`. A change here must raise that version."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedgenbench.data import download, labelled_images, partitions
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples
from fedgenbench.data.labelled_images import ImageSet
from fedgenbench.data.partitions import Partition

_VALIDATION_WRITERS = 45

_QMNIST = "https://raw.githubusercontent.com/facebookresearch/qmnist/master/"
WRITERS = [
    download.RemoteFile(f"qmnist/{name}", [_QMNIST + name], f"sha256:{checksum}")
    for name, checksum in {
        "qmnist-train-labels-idx2-int.gz": (
            "bb1b6e1ec7b04fd5696f1ed50b5f58f8ef195118edd5c93c81783df9740b8ac5"
        ),
        "qmnist-test-labels-idx2-int.gz": (
            "92d0ccb8c25f9c6534270fb4be7e1d24a1c6d315edfc8a638bfbd31c70f362dd"
        ),
    }.items()
]
_WRITER_COLUMN = 2


FEDERATIONS = {
    **{
        name: source._replace(supply="by default on 10 clients with skewed labels")
        for name, source in labelled_images.SOURCES.items()
        if source.size
    },
    "mnist_writers": labelled_images.SOURCES["mnist"]._replace(
        size=60_000, supply="on its 539 writers, and tested on others"
    ),
}


class ImageFederation(NamedTuple):
    """Each client's training and held-out images. A client may have only one of the two."""

    description: str
    class_names: Sequence[str]
    client_names: Sequence[str]
    train: Sequence[Examples]
    held_out: Sequence[Examples]


def load(name: str, validation: bool, data_dir: Path, clients: Partition) -> ImageFederation:
    """Holds out the `validation` images, or else the test images. Writers need no partition."""
    if name == "mnist_writers":
        return _by_writer(validation, data_dir)
    return _dealt(_split(name, validation, data_dir), clients)


def _split(name: str, validation: bool, data_dir: Path) -> ImageSet:
    """The training images, which are the same for both splits, and the held-out ones."""
    images = labelled_images.without_validation(name, data_dir)
    test = images.test if validation else labelled_images.load(name, data_dir).test
    return dataclasses.replace(images, test=test)


def _dealt(images: ImageSet, clients: Partition) -> ImageFederation:
    owners = clients.owners(images.train.labels)
    if empty := clients.count - len(np.unique(owners)):
        raise InputError(f"Of {clients}, {empty} would get no image. Lower clients.count.")
    held_by = partitions.skewed_like(images.test.labels, images.train.labels, owners)
    return ImageFederation(
        f"{images.description}, {clients}",
        images.class_names,
        [f"client {index}" for index in range(clients.count)],
        [images.train[owners == client] for client in range(clients.count)],
        [images.test[held_by == client] for client in range(clients.count)],
    )


def _by_writer(validation: bool, data_dir: Path) -> ImageFederation:
    """QMNIST (Yadav and Bottou, 2019) tells who wrote each digit. Whole writers are held out."""
    images = labelled_images.load("mnist", data_dir)

    def divided(digits: Examples, remote: download.RemoteFile) -> dict[int, Examples]:
        about = labelled_images.read_idx(download.fetch(remote, data_dir), ">i4")
        writers = about[: len(digits), _WRITER_COLUMN]
        return {writer: digits[writers == writer] for writer in np.unique(writers).tolist()}

    train = divided(images.train, WRITERS[0])
    if validation:
        chosen = np.random.RandomState(0).choice(list(train), _VALIDATION_WRITERS, replace=False)
        held_out = {writer: train.pop(writer) for writer in sorted(chosen.tolist())}
    else:
        held_out = divided(images.test, WRITERS[1])
    none = images.train[:0]
    return ImageFederation(
        f"MNIST by writer, {len(train)} clients and {len(held_out)} unseen writers",
        images.class_names,
        [f"writer {writer}" for writer in (*train, *held_out)],
        [*train.values(), *[none] * len(held_out)],
        [*[none] * len(train), *held_out.values()],
    )
