"""EuroSAT's colour satellite patches (Helber et al., 2019): the first 1,000 a class, at 32×32."""

import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from fedgenbench.data import download, files
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import DataSpec, Examples

CLASS_NAMES = (
    "AnnualCrop",
    "Forest",
    "HerbaceousVegetation",
    "Highway",
    "Industrial",
    "Pasture",
    "PermanentCrop",
    "Residential",
    "River",
    "SeaLake",
)
SPEC = DataSpec((32, 32, 3), len(CLASS_NAMES), binary=False)
PER_CLASS = 1000

DERIVED = "eurosat/eurosat_32_10k.npz"
ARCHIVE = download.RemoteFile(
    "eurosat/EuroSAT_RGB.zip", ["https://zenodo.org/records/7711810/files/EuroSAT_RGB.zip"], None
)


def load(data_dir: Path) -> Examples:
    """All 10,000 images, class by class, each class in the order of its files' numbers."""
    derived = download.find(DERIVED, data_dir)
    path = derived or download.fetch(ARCHIVE, data_dir)
    labels = np.repeat(np.arange(SPEC.classes, dtype=np.int32), PER_CLASS)
    try:
        pixels = _read_derived(path) if derived else read_archive(path, PER_CLASS)
        if pixels.shape != (len(labels), *SPEC.shape) or pixels.dtype != np.uint8:
            raise ValueError(f"its images are {pixels.dtype} of shape {pixels.shape}")
    except (*files.READ_ERRORS, KeyError) as error:
        raise InputError(
            f"{path} is damaged or is not EuroSAT ({error}). Move it away, and the official "
            "archive will be downloaded."
        ) from None
    return Examples(SPEC, pixels.reshape(len(labels), -1), labels)


def _read_derived(path: Path) -> np.ndarray:
    with np.load(path) as arrays:
        return arrays["images"]


def read_archive(path: Path, per_class: int) -> np.ndarray:
    """The first images of each class in the official zip file, averaged over 2×2 pixels."""
    numbers = range(1, per_class + 1)
    members = [f"EuroSAT_RGB/{name}/{name}_{n}.jpg" for name in CLASS_NAMES for n in numbers]
    with zipfile.ZipFile(path) as archive:
        return np.array([Image.open(archive.open(member)).reduce(2) for member in members])
