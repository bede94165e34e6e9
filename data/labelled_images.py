"""The built-in sets of labelled images."""

import dataclasses
import functools
import gzip
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedgenbench.data import cifar10, download, eurosat
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import DataSpec, Examples

_IDX_KINDS = "images-idx3-ubyte.gz", "labels-idx1-ubyte.gz"
_DIGIT_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_GARMENT_NAMES = (
    "t_shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
)


@dataclasses.dataclass(frozen=True)
class ImageSet:
    description: str
    class_names: Sequence[str]
    train: Examples
    test: Examples


class Source(NamedTuple):
    """A built-in data set. With an entry in `SOURCES`, the image benchmarks can run it.

    Attributes:
      title: Names it in results.
      class_names: By label.
      read: Gives its training and test images, from the data folder.
      size: Its training images on `federated_images`, which set δ; 0 if it is not run there.
      validation: The last training images that are kept for validation there, in all or by class.
      supply: How a user gets it.
    """

    title: str
    class_names: Sequence[str]
    read: Callable[[Path], tuple[Examples, Examples]]
    size: int
    validation: int | Sequence[int]
    supply: str = "found on this machine, or downloaded"

    @property
    def summary(self) -> str:
        return f"{self.title}: {self.supply}."


def _idx_files(
    folder: str, mirrors: Sequence[str], checksums: Sequence[str], **details: Sequence[str]
) -> list[download.RemoteFile]:
    """Training images and labels, then test images and labels."""
    names = [f"{split}-{kind}" for split in ("train", "t10k") for kind in _IDX_KINDS]
    hint = f"It is one of four: {', '.join(names)}. {details.get('hint', '')}"
    return [
        download.RemoteFile(
            f"{folder}/{name}",
            [mirror + name for mirror in mirrors],
            f"sha256:{checksum}",
            details.get("system_folders", ()),
            hint + "Or use --dataset=digits, which needs no file.",
        )
        for name, checksum in zip(names, checksums, strict=True)
    ]


REMOTE: Mapping[str, list[download.RemoteFile]] = {
    "fashion_mnist": _idx_files(
        "fashion_mnist",
        [
            "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ],
        [
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ],
        system_folders=["/usr/share/datasets/fashion-mnist"],
        hint="On Debian and Ubuntu, `apt install dataset-fashion-mnist` brings them. ",
    ),
    "mnist": _idx_files(
        "mnist",
        [
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
        ],
        [
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ],
    ),
}


def read_idx(path: Path, dtype: str = "u1") -> np.ndarray:
    """Reads a gzipped IDX file: a 4-byte magic number, the sizes, then the entries."""
    try:
        content = gzip.decompress(path.read_bytes())
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, dtype, offset=4 + shape.nbytes).reshape(shape)
    except (OSError, EOFError, IndexError, ValueError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzipped IDX file ({error}).") from None


def _from_idx(name: str, data_dir: Path) -> tuple[Examples, Examples]:
    arrays = [read_idx(download.fetch(remote, data_dir)) for remote in REMOTE[name]]
    spec = DataSpec((28, 28, 1), classes=10, binary=False)
    train, test = (
        Examples(spec, images.reshape(len(images), -1), labels.astype(np.int32))
        for images, labels in (arrays[:2], arrays[2:])
    )
    return train, test


def load_letters(data_dir: Path) -> tuple[Examples, str]:
    """Returns EMNIST's letters, labelled from 1, and the split used: `train` if it is there."""
    for split in ("train", "test"):
        names = [f"emnist/emnist-letters-{split}-{kind}" for kind in _IDX_KINDS]
        paths = [path for name in names if (path := download.find(name, data_dir))]
        if len(paths) == 2:
            images, labels = map(read_idx, paths)
            if images.shape != (labels.size, 28, 28) or not set(labels.flat) <= set(range(1, 27)):
                raise InputError(f"{paths[0]} and {paths[1].name} are not EMNIST's letters.")
            upright = images.transpose(0, 2, 1).reshape(len(images), -1)
            return Examples(DataSpec((28, 28, 1), 27, False), upright, labels.astype("i")), split
    raise InputError(
        "EMNIST's letters are missing. Unpack the two emnist-letters-train files of "
        f"https://biometrics.nist.gov/cs_links/EMNIST/gzip.zip into {data_dir / 'emnist'}."
    )


def _digits(data_dir: Path) -> tuple[Examples, Examples]:
    from sklearn import datasets

    images, labels = datasets.load_digits(return_X_y=True)
    everything = Examples.from_images(DataSpec((8, 8, 1), 10, binary=False), images / 16, labels)
    return _hold_out(everything, [30] * 10)


def _eurosat(data_dir: Path) -> tuple[Examples, Examples]:
    return _hold_out(eurosat.load(data_dir), [200] * len(eurosat.CLASS_NAMES))


SOURCES = {
    "digits": Source("scikit-learn's 8×8 digits", _DIGIT_NAMES, _digits, 0, 0, "needs no download"),
    "fashion_mnist": Source(
        "Fashion-MNIST", _GARMENT_NAMES, functools.partial(_from_idx, "fashion_mnist"), 55_000, 5000
    ),
    "mnist": Source("MNIST", _DIGIT_NAMES, functools.partial(_from_idx, "mnist"), 55_000, 5000),
    "eurosat": Source("EuroSAT at 32×32", eurosat.CLASS_NAMES, _eurosat, 7000, (100,) * 10),
    "cifar10": Source("CIFAR-10", cifar10.CLASS_NAMES, cifar10.load, 45_000, 5000),
}


@functools.lru_cache(1)  # A sweep asks again for each point of its grid.
def load(name: str, data_dir: Path) -> ImageSet:
    source = SOURCES[name]
    return ImageSet(source.title, source.class_names, *source.read(data_dir))


def without_validation(name: str, data_dir: Path) -> ImageSet:
    """The training images, less the last ones, which take the place of the test images."""
    images, last = load(name, data_dir), SOURCES[name].validation
    if isinstance(last, int):
        return dataclasses.replace(images, train=images.train[:-last], test=images.train[-last:])
    return ImageSet(images.description, images.class_names, *_hold_out(images.train, last))


def _hold_out(examples: Examples, counts: Sequence[int]) -> tuple[Examples, Examples]:
    """Splits off the last `counts[c]` examples of each class c."""
    held = np.zeros(len(examples), bool)
    for label, count in enumerate(counts):
        held[np.flatnonzero(examples.labels == label)[::-1][:count]] = True
    return examples[~held], examples[held]


def for_validation(images: ImageSet) -> ImageSet:
    """Drops the test images, and holds out as many training images in their place."""
    train, held_out = _hold_out(images.train, np.bincount(images.test.labels).tolist())
    return dataclasses.replace(images, train=train, test=held_out)
