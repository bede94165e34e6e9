"""Compares samples with held-out images in the features of a user's own network."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fedgenbench.benchmarks.core.specs import Metric
from fedgenbench.benchmarks.metrics import features, quality
from fedgenbench.benchmarks.metrics.parts import Parts, Scores
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.data import examples
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples, Joined
from fedgenbench.models.chunking import chunks

_PROBES = 16


def feature_metric(name: str, network: Callable[[np.ndarray], Any], batch_size: int = 64) -> Metric:
    """Makes a metric of the Fréchet distance in the features of your own network.

    Args:
      name: What results and tables call it. The other scores in these features are its parts,
        such as `NAME/kernel_distance` and `NAME/recall`.
      network: Takes float32 images in [0, 1], of shape (images, height, width, channels), and
        returns an array with a row of features for each.
      batch_size: The most images that it gets at once.

    Returns:
      A metric for `--metric` or `metrics`.
    """
    if not callable(network) or batch_size < 1:
        raise InputError("feature_metric takes a name, a function and a batch size of at least 1.")

    def of_batch(images: np.ndarray) -> np.ndarray:
        rows = np.array(network(images), np.float32)
        if rows.ndim != 2 or len(rows) != len(images) or not np.isfinite(rows).all():
            raise InputError(
                f"The network of {name} must return a row of finite numbers for each image. For "
                f"{len(images)} images, it gave an array of shape {rows.shape}."
            )
        return rows

    def extract(images: Examples | Joined) -> np.ndarray:
        parts = chunks(len(images), batch_size)
        return np.concatenate([of_batch(images[part].images) for part in parts])

    def score(*, run: Run, parts: Parts, rng: np.random.Generator) -> Scores | str:
        samples, _, held_out = sides = quality.with_all_held_out(run, parts, rng)
        if reason := quality.why_too_few(sides):
            return reason
        # What it makes of a few images tells it from other networks, also by its weights.
        key = examples.fingerprint(extract(held_out.values[:_PROBES]))[:20]
        own = features.Features(run, name, {}, extract, f"own-{key}")
        scores = quality.overall(own.of_real(held_out.values), own(samples.values), rng)
        return {name: scores.pop("frechet_distance"), **scores}

    return Metric(name, "lower", "The Fréchet distance in the features of your network.", score)
