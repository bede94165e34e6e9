"""The frozen networks in whose features samples are compared, and the scores built on them."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedgenbench.benchmarks.core import npz
from fedgenbench.benchmarks.metrics import distances, specs
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.data import files
from fedgenbench.data.examples import DataSpec, Examples, concatenate
from fedgenbench.federated.client.keras_models import keras_factory
from fedgenbench.federated.client.model_factory import ModelFactory, Weights
from fedgenbench.federated.runtime.pool import Pool
from fedgenbench.models import random_features
from fedgenbench.models.base import apply_in_batches, chunks
from fedgenbench.models.classifiers import Classifier

WEIGHTS = Path(__file__).parent / "weights"


def classifier(spec: DataSpec, architecture: str, heads: tuple[int, ...] = ()) -> ModelFactory:
    make = functools.partial(Classifier, spec, architecture=architecture, heads=heads)
    return keras_factory(make, spec.shape)


def apply(
    pool: Pool, factory: ModelFactory, weights: Weights, method: str, examples: Examples
) -> np.ndarray:
    """A classifier's `features` or `predict`, over all workers."""

    def on_part(part: slice) -> np.ndarray:
        function = getattr(factory.with_weights(weights).model, method)
        return apply_in_batches(function, examples[part], np.random.default_rng(0), size=300)

    return np.concatenate(pool.map(on_part, chunks(len(examples), 600)))


def accuracy(pool: Pool, factory: ModelFactory, weights: Weights, examples: Examples) -> float:
    predicted = apply(pool, factory, weights, "predict", examples)
    return float(np.mean(predicted[:, 0] == examples.labels))


class Features:
    """Scores samples in some fixed features of their images."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def of(self, examples: Examples) -> np.ndarray:
        raise NotImplementedError

    def score_parts(self, *sides: Sequence[Examples]) -> None:
        """`score`, for sets that come in matching parts. Each part counts equally on all sides."""
        counts = [min(map(len, parts)) for parts in zip(*sides, strict=True)]
        if sum(counts) <= distances.NEIGHBOURS:
            self._run.omit(specs.names(specs.SAMPLE_QUALITY), "there are too few images")
            return
        cut = ([part[:count] for part, count in zip(side, counts, strict=True)] for side in sides)
        self.score(*map(concatenate, cut))

    def score(self, held_out: Examples, synthetic: Examples, training: Examples) -> None:
        """Records how far the samples are from held-out images, and how far real images are."""
        real = self.of(held_out)

        def compare(side: tuple[str, np.ndarray]) -> dict[str, float]:
            prefix, other = side
            mean, spread = distances.kernel_distance(real, other, self._run.rng("kernel", prefix))
            scores = {
                "frechet_distance": distances.frechet_distance(real, other),
                "kernel_distance": mean,
                "kernel_distance_sd": spread,
                **distances.neighbourhood_scores(real, other),
            }
            return {prefix + name: value for name, value in scores.items()}

        sides = [("", self.of(synthetic)), ("real_", self.of(training))]
        for scores in self._run.runtime.pool.map(compare, sides):
            self._run.record(**scores)


class FeatureNetwork(Features):
    """A classifier trained once by `scripts/train_features.py`, the same for every run."""

    def __init__(self, run: Run, name: str) -> None:
        super().__init__(run)
        path = WEIGHTS / f"{name}.npz"
        stored = npz.load(path)
        self._weights = stored["weights"]
        self._factory = classifier(run.data.spec, "dense", stored["heads"])
        run.provenance["feature_network"] = {
            "name": name,
            "sha256": files.digest(path),
            "accuracy": stored["accuracy"],
        }

    def apply(self, method: str, examples: Examples) -> np.ndarray:
        return apply(self._run.runtime.pool, self._factory, self._weights, method, examples)

    def of(self, examples: Examples) -> np.ndarray:
        return self.apply("features", examples)


class RandomFeatures(Features):
    """For images that no classifier of ours knows. Each feature has deviation 1 on `real` ones."""

    def __init__(self, run: Run, real: Examples) -> None:
        super().__init__(run)
        self._scale = np.float32(1)
        spread = self.of(real).std(axis=0)
        self._scale = np.maximum(spread, 0.1 * spread.mean() + 1e-6)
        run.provenance["feature_network"] = {"name": "random"}

    def of(self, examples: Examples) -> np.ndarray:
        def on_part(part: slice) -> np.ndarray:
            return random_features.extract(examples[part].images)

        parts = self._run.runtime.pool.map(on_part, chunks(len(examples)))
        return np.concatenate(parts) / self._scale
