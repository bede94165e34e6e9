"""EuroSAT's colour satellite patches (Helber et al., 2019): the first 1,000 a class, at 32×32."""

import hashlib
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
_PIXELS_SHA256 = "e730298148c783ed29701512dc9fd4f512c0f5ee3604b6dc69f10073ad8284df"
ARCHIVE = download.RemoteFile(
    "eurosat/EuroSAT_RGB.zip",
    [
        "https://zenodo.org/records/7711810/files/EuroSAT_RGB.zip",
        # The authors' earlier archive, which has another name for its top folder.
        "https://huggingface.co/datasets/torchgeo/eurosat/resolve/"
        "c877bcd43f099cd0196738f714544e355477f3fd/EuroSAT.zip",
    ],
    "md5:f46e308c4d50d4bf32fedad2d3d62f3b|c8fa014336c82ac7804f0398fcb19387",
)


def load(data_dir: Path) -> Examples:
    """All 10,000 images, class by class, each class in the order of its files' numbers."""
    derived = download.find(DERIVED, data_dir)
    path = derived or download.fetch(ARCHIVE, data_dir)
    labels = np.repeat(np.arange(SPEC.classes, dtype=np.int32), PER_CLASS)
    try:
        pixels = _read_derived(path) if derived else read_archive(path, PER_CLASS)
    except (*files.READ_ERRORS, KeyError) as error:
        raise InputError(
            f"{path} is damaged or is not EuroSAT ({error}). Move it away, and the official "
            "archive will be downloaded."
        ) from None
    return Examples(SPEC, pixels.reshape(len(labels), -1), labels)


def _read_derived(path: Path) -> np.ndarray:
    with np.load(path) as arrays:
        pixels = arrays["images"]
    if hashlib.sha256(pixels.tobytes()).hexdigest() != _PIXELS_SHA256:
        raise ValueError("its images are others")
    return pixels


def read_archive(path: Path, per_class: int) -> np.ndarray:
    """The first images of each class in the official zip file, averaged over 2×2 pixels."""
    numbers = range(1, per_class + 1)
    wanted = [f"{name}_{number}.jpg" for name in CLASS_NAMES for number in numbers]
    with zipfile.ZipFile(path) as archive:
        members = {Path(member).name: member for member in archive.namelist()}
        return np.array([Image.open(archive.open(members[name])).reduce(2) for name in wanted])
