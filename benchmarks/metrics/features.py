"""The feature spaces in which samples are compared with real images."""

import dataclasses
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedgenbench.benchmarks.core import frameworks, npz
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.settings import Setting
from fedgenbench.benchmarks.metrics import classifiers, feature_cache, pretrained
from fedgenbench.benchmarks.metrics.feature_cache import Extractor
from fedgenbench.benchmarks.metrics.parts import drawn
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.data import download, examples, files
from fedgenbench.data.examples import Examples, Joined
from fedgenbench.models import random_features
from fedgenbench.models.chunking import at_once, chunks

FEATURES = Setting(
    "auto",
    "Where samples are compared. inception adds fid and kid.",
    choices=("auto", "resnet18", "inception", "dinov2", "random"),
)
WEIGHTS = Path(__file__).parent / "weights"
_OF_SAMPLES = "checkpoint/features"


@dataclasses.dataclass
class Features:
    """Gives an array with a row for each image. It remembers the images that it has seen.

    Attributes:
      run: The run whose images it takes.
      name: The network's.
      about: What results record of the network.
      extract: Runs the network.
      key: Names its folder on disk; empty for a network that is too quick to need one.
    """

    run: Run
    name: str
    about: Mapping[str, Any]
    extract: Extractor
    key: str = ""
    _known: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def __call__(self, images: Any) -> np.ndarray:
        """Takes `Examples`, an array of images in [0, 1], or a dictionary that has `images`."""
        if not isinstance(images, Examples | Joined):
            pixels = np.asarray(images["images"] if isinstance(images, Mapping) else images)
            spec = dataclasses.replace(self.run.data.spec, binary=False)
            images = Examples.from_images(spec, pixels, np.zeros(len(pixels)))
        homes = self.run.folder / _OF_SAMPLES, self._home_of_real()
        return self._cached(images, homes, "samples").copy()

    def of_real(self, images: Examples | Joined) -> np.ndarray:
        """Those of the benchmark's own images, which later runs need too. Do not change them."""
        return self._cached(images, [self._home_of_real()], "real images")

    def _home_of_real(self) -> Path:
        """Features give their images away, so those of own data stay beside their runs."""
        own = self.run.job.own_data
        return self.run.folder.parent / ".features" if own else download.user_cache() / "features"

    def _cached(self, images: Examples | Joined, homes: Sequence[Path], kind: str) -> np.ndarray:
        if (known := examples.fingerprint(*feature_cache.keys_of(images))) not in self._known:
            folders, label = [home / self.key for home in homes], f"{self.name} features of {kind}"
            self._known[known] = (
                feature_cache.through(folders, images, self.extract, label)
                if self.key
                else self.extract(images)
            )
        return self._known[known]


def forget_samples(run: Run) -> None:
    """Their features were kept only so that scoring could resume."""
    shutil.rmtree(run.folder / _OF_SAMPLES, ignore_errors=True)


def for_images(job: Job) -> str:
    """The usual network. The digits and the smoke preset must need no download."""
    if job.dataset == "digits" and not job.own_data:
        return "digits"
    return "random" if job.preset == "smoke" else "resnet18"


def prepare(name: str | None) -> None:
    """Fetches the network, if it is a pretrained one."""
    if name in pretrained.NETWORKS:
        pretrained.fetch(pretrained.NETWORKS[name])
    elif name == "dinov2":
        frameworks.require_transformers("evaluation.features=dinov2")
        from fedgenbench.models import dinov2

        try:
            dinov2.network()
        except OSError as error:
            raise pretrained.unreachable(dinov2.NAME, error) from None


def named(name: str, run: Run, train: Sequence[Examples]) -> Features:
    """Takes a value of `evaluation.features`, or the name of a shipped classifier."""
    if name in pretrained.NETWORKS:
        return _pretrained(name, run)
    if name == "dinov2":
        return _dinov2(run)
    if name == "random":
        return _random(run, drawn(train, 2000, np.random.default_rng(0)))
    classifier = ShippedClassifier(run, name)
    return Features(run, name, classifier.about, lambda part: classifier.apply("features", part))


class ShippedClassifier:
    """A classifier trained once by `scripts/train_features.py`, the same for every run."""

    def __init__(self, run: Run, name: str) -> None:
        path = WEIGHTS / f"{name}.npz"
        self._stored = npz.load(path)
        heads = tuple(self._stored["heads"])
        self._factory = classifiers.factory_of(run.data.spec, "dense", heads)
        self._run = run
        digest, accuracy = files.digest(path), self._stored["accuracy"]
        self.about = {"name": name, "sha256": digest, "accuracy": accuracy}

    def apply(self, method: str, images: Examples | Joined) -> np.ndarray:
        weights, pool = self._stored["weights"], self._run.runtime.pool
        return classifiers.apply(pool, self._factory, weights, method, images)


def _in_parallel(run: Run, extract: Callable[[np.ndarray], np.ndarray], size: int) -> Extractor:
    return lambda images: np.concatenate(
        run.runtime.pool.map(lambda part: extract(images[part].images), chunks(len(images), size))
    )


def _pretrained(name: str, run: Run) -> Features:
    network = pretrained.NETWORKS[name]

    def extract(images: Examples | Joined) -> np.ndarray:
        of_batch = pretrained.extractor(network, images.spec.shape)
        return _in_parallel(run, of_batch, network.batch_size)(images)

    about = {"name": network.repository, "revision": network.revision, "sha256": network.sha256}
    return Features(run, name, about, extract, f"{name}-{network.version}")


def _dinov2(run: Run) -> Features:
    from fedgenbench.models import dinov2

    about, extract = {"name": dinov2.NAME, "revision": dinov2.REVISION}, dinov2.extract
    key = f"dinov2-{dinov2.REVISION[:20]}"
    return Features(run, "dinov2", about, _in_parallel(run, extract, 8), key)


def _random(run: Run, real: Any) -> Features:
    """Each feature has deviation 1 on the `real` images."""
    extract = _in_parallel(run, random_features.extract, at_once(real.spec.shape))
    spread = extract(real).std(axis=0)
    scale = np.maximum(spread, 0.1 * spread.mean() + 1e-6)
    return Features(run, "random", {"name": "random"}, lambda images: extract(images) / scale)
