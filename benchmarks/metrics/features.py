"""The feature spaces in which samples are compared with real images."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedgenbench.benchmarks.core import frameworks, npz, progress
from fedgenbench.benchmarks.core.settings import Setting, Settings
from fedgenbench.benchmarks.metrics import classifiers
from fedgenbench.benchmarks.metrics.parts import drawn, joined, some
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.data import download, examples, files
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.models import random_features
from fedgenbench.models.chunking import at_once, chunks

FEATURES = Setting(
    "auto",
    "Where samples are compared. auto is a classifier of the data set.",
    choices=("auto", "random", "dinov2"),
)
WEIGHTS = Path(__file__).parent / "weights"

Extractor = Callable[[Examples], np.ndarray]

_RATES = {1e-3: 5, 1e-4: 1}  # Rounds at each.
_EPOCHS = 30
_STEPS_A_ROUND = {"smoke": (5, 5), "quick": (50, 400), "paper": (50, 2000)}  # Least and most.


class Features:
    """Gives an array with a row for each image. It remembers the images that it has seen."""

    def __init__(self, spec: DataSpec, extract: Extractor) -> None:
        self._spec = dataclasses.replace(spec, binary=False)
        self._extract = extract
        self._known: dict[str, np.ndarray] = {}

    def __call__(self, images: Any) -> np.ndarray:
        """Takes `Examples`, an array of images in [0, 1], or a dictionary that has `images`."""
        if not isinstance(images, Examples):
            pixels = np.asarray(images["images"] if isinstance(images, Mapping) else images)
            images = Examples.from_images(self._spec, pixels, np.zeros(len(pixels)))
        key = examples.fingerprint(images)
        if key not in self._known:
            self._known[key] = self._extract(images)
        return self._known[key].copy()


def check(settings: Settings) -> None:
    """Fetches a pretrained network before any time is spent on training."""
    if settings.get("evaluation.features") == "dinov2":
        frameworks.require_transformers("evaluation.features=dinov2")
        from fedgenbench.models import dinov2

        try:
            dinov2.network()
        except OSError as error:
            raise InputError(
                f"Cannot load {dinov2.NAME} ({' '.join(str(error).split())[:200]}). Download it on "
                "a machine that reaches Hugging Face, and set HF_HOME to a copy of that cache."
            ) from None


def of_run(run: Run, shipped: str, train: Sequence[Examples]) -> Features:
    """What `evaluation.features` chooses. `shipped` names the data's classifier, if any."""
    choice, spec = run.settings.get("evaluation.features", "auto"), run.data.spec
    if choice == "dinov2":
        return Features(spec, _dinov2(run))
    if choice == "auto" and (WEIGHTS / f"{shipped}.npz").exists():
        return Features(spec, ShippedClassifier(run, shipped).features)
    if choice == "auto" and spec.classes > 1:
        return Features(spec, _own_classifier(run, classifiers.shrunk(joined(train))))
    run.note(
        "Samples are compared in random features, which know nothing of meaning and can misrank "
        "generators. Labels, or --set evaluation.features=dinov2, give better ones."
    )
    return Features(spec, _random(run, drawn(train, 2000, np.random.default_rng(0))))


class ShippedClassifier:
    """A classifier trained once by `scripts/train_features.py`, the same for every run."""

    def __init__(self, run: Run, name: str) -> None:
        path = WEIGHTS / f"{name}.npz"
        self._stored = npz.load(path)
        self._factory = classifiers.factory_of(run.data.spec, "dense", self._stored["heads"])
        self._run = run
        digest, accuracy = files.digest(path), self._stored["accuracy"]
        self._about = {"name": name, "sha256": digest, "accuracy": accuracy}

    def apply(self, method: str, images: Examples) -> np.ndarray:
        weights, pool = self._stored["weights"], self._run.runtime.pool
        return classifiers.apply(pool, self._factory, weights, method, images)

    def features(self, images: Examples) -> np.ndarray:
        self._run.provenance["feature_network"] = self._about
        return self.apply("features", images)


def _own_classifier(run: Run, train: Examples) -> Extractor:
    """Is trained on the training split, once for all rows and seeds."""
    least, most = _STEPS_A_ROUND[run.job.preset]
    steps = _EPOCHS * len(train) // (classifiers.BATCH_SIZE * sum(_RATES.values()))
    steps = min(max(steps, least), most)
    identity = f"{examples.fingerprint(train)} {train.spec} {steps} {_RATES}"
    key = hashlib.sha256(identity.encode()).hexdigest()[:20]
    # It has learnt the images without noise, so that of own data stays beside their runs.
    home = (
        run.folder.parent / ".features" if run.job.own_data else download.user_cache() / "features"
    )
    path, pool = home / f"{key}.npz", run.runtime.pool
    factory = classifiers.factory_of(train.spec, "dense")
    try:
        weights: Weights = npz.load(path)
    except npz.CorruptFileError:
        progress.say(
            "  training a classifier of these images, in whose features samples are compared"
        )
        small = some(train, len(train), np.random.default_rng(0))
        weights = classifiers.train_features(run.runtime, factory, small, _RATES, steps)
        weights = classifiers.at_unit_scale(pool, factory, weights, small[:2000])
        try:
            home.mkdir(files.OWNER_ONLY, parents=True, exist_ok=True)
            npz.save(path, weights)
        except OSError as error:
            progress.say(f"  It cannot be cached ({error}), so the next run trains it again.")
    run.provenance["feature_network"] = {"name": "trained on this data", "key": key}
    return lambda images: classifiers.apply(
        pool, factory, weights, "features", classifiers.shrunk(images)
    )


def _in_parallel(run: Run, extract: Callable[[np.ndarray], np.ndarray], size: int) -> Extractor:
    return lambda images: np.concatenate(
        run.runtime.pool.map(lambda part: extract(images[part].images), chunks(len(images), size))
    )


def _random(run: Run, real: Any) -> Extractor:
    """Each feature has deviation 1 on the `real` images."""
    extract = _in_parallel(run, random_features.extract, at_once(real.spec.shape))
    spread = extract(real).std(axis=0)
    scale = np.maximum(spread, 0.1 * spread.mean() + 1e-6)
    run.provenance["feature_network"] = {"name": "random"}
    return lambda images: extract(images) / scale


def _dinov2(run: Run) -> Extractor:
    from fedgenbench.models import dinov2

    run.provenance["feature_network"] = {"name": dinov2.NAME, "sha256": dinov2.sha256()}
    return _in_parallel(run, dinov2.extract, 8)
