"""Does a generator copy its training images?"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedgenbench.data.examples import Examples
from fedgenbench.federated.runtime.pool import Pool

_BLOCK = 2000


def nearest_distances(queries: Examples, references: Examples) -> np.ndarray:
    """From each query to its nearest reference: Hamming if those are binary, else Euclidean."""
    binary = references.spec.binary

    def vectors(examples: Examples) -> np.ndarray:
        # Whole numbers, in a type that holds their sums exactly, so that a copy is at exactly 0.
        pixels = examples.pixels.reshape(len(examples), -1)
        return (pixels > 127).astype(np.float32) if binary else pixels.astype(np.float64)

    points = vectors(queries)
    best = np.full(len(points), np.inf)
    for start in range(0, len(references), _BLOCK):
        block = vectors(references[start : start + _BLOCK])
        partial = np.einsum("ij,ij->i", block, block) - 2 * (points @ block.T)
        best = np.minimum(best, partial.min(axis=1))
    squared = best + np.einsum("ij,ij->i", points, points)
    return squared if binary else np.sqrt(squared) / 255


class Nearness(NamedTuple):
    """Distances to training images, and for each sample 1, ½ or 0 for being nearer to them."""

    of_samples: np.ndarray
    of_unseen: np.ndarray
    nearer_training: np.ndarray


def nearness(samples: Examples, training: Examples, unseen: Examples) -> Nearness:
    """Compares one generator's samples with its training set and with an unseen one."""
    to_training = nearest_distances(samples, training)
    size = min(len(training), len(unseen))  # A larger set would be nearer by its size alone.
    to_seen = to_training if size == len(training) else nearest_distances(samples, training[:size])
    verdicts = (1 + np.sign(nearest_distances(samples, unseen[:size]) - to_seen)) / 2
    return Nearness(to_training, nearest_distances(unseen[: len(samples)], training), verdicts)


def compare(
    pool: Pool,
    samples: Sequence[Examples],
    training: Sequence[Examples],
    unseen: Sequence[Examples],
) -> dict[str, float]:
    """The scores of several generators together, each against its own sets."""
    sets = [three for three in zip(samples, training, unseen, strict=True) if all(map(len, three))]
    return scores(pool.map(lambda three: nearness(*three), sets))


def scores(parts: Sequence[Nearness]) -> dict[str, float]:
    pooled = Nearness(*map(np.concatenate, zip(*parts, strict=True)))
    return {
        "copy_rate": float(np.mean(pooled.of_samples == 0)),
        "nearest_training_distance": float(np.median(pooled.of_samples)),
        "nearer_training_share": float(pooled.nearer_training.mean()),
        "real_copy_rate": float(np.mean(pooled.of_unseen == 0)),
        "real_nearest_training_distance": float(np.median(pooled.of_unseen)),
    }
