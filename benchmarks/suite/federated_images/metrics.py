"""The points of a run's curve, and the scores of clients that took no part."""

import functools
from collections.abc import Sequence

import numpy as np

from fedgenbench.benchmarks.metrics import distances, features, quality
from fedgenbench.benchmarks.metrics.features import Features
from fedgenbench.benchmarks.metrics.parts import Parts, Scores, joined, some
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.data.examples import Examples

_UNSEEN_CLIENTS = 20
_AGAINST = 500


class FrechetDistance:
    """That of `count` samples, in the benchmark's usual features. No scoring setting moves it."""

    def __init__(self, run: Run, network: str) -> None:
        self.count = 60 if run.job.preset == "smoke" else 500
        self._run = run
        self._network = network

    @functools.cached_property
    def _features(self) -> Features:
        return features.named(self._network, self._run, self._run.data.train)

    def __call__(self, samples: Sequence[Examples]) -> float:
        real = quality.reference(self._run, self._run.data.held_out, self.count).values
        made = self._features.extract(joined(samples))
        return distances.frechet_distance(self._features.of_real(real), made)


def score_unseen_clients(*, parts: Parts, features: Features, rng: np.random.Generator) -> Scores:
    """Where whole clients are held out, compares the largest of them with everybody's samples."""
    unseen = [held for held, own in zip(parts.held_out, parts.train, strict=True) if not len(own)]
    if not unseen or len(joined(parts.samples)) < 2:
        return {}
    largest = list(map(features.of_real, sorted(unseen, key=len)[-_UNSEEN_CLIENTS:]))

    def worst(side: Sequence[Examples]) -> float:
        made = features(some(joined(side), _AGAINST, rng))
        return max(distances.kernel_distance(held, made, rng)[0] for held in largest)

    return {
        "worst_client_kernel_distance": worst(parts.samples),
        "real_worst_client_kernel_distance": worst(parts.train),
    }
