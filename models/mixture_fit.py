"""Fits a `ProductMixture` to noisy marginals and noisy rank correlations, all at once.

The parameters are each column's `logits`, of shape (codes, components). The loss is the χ² of all
measurements for one row, plus a `pull` times each component's divergence from the mixture's own
columns. The pull keeps the components from making up relations that nothing has measured.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedgenbench.models.grains import Grains, Query
from fedgenbench.models.product_mixture import ProductMixture, joint
from fedgenbench.models.rank_correlations import Correlations

_RATE = 0.3
_MOMENTUM = 0.9
_MEMORY = 30  # In steps, of the running mean that scales a column's slope.
_MOST_STEP = 4.0
_LEAST_LOGIT = -25.0
_PULLS = 0.2, 0.01  # At the first step and at the last.
_FULL_PULL_SIGMA = 40  # Noisier counts draw weakly, and the full pull would undo them.
_FIRST_LEAN = 0.5
_LEAST_VARIANCE = 0.01  # Of a nearly constant column's scores.


class Measurement(NamedTuple):
    """A query's noisy counts, and the variance of their noise."""

    query: Query
    counts: np.ndarray
    variance: float


class Evidence(NamedTuple):
    """All that is known of a table.

    `sigma` is the usual noise of a column's counts. The `correlations` are those of the `scores`.
    """

    rows: float
    sigma: float
    scores: Sequence[np.ndarray]
    correlations: Correlations
    grains: Grains
    measurements: list[Measurement]


def mixture_of(logits: Sequence[np.ndarray]) -> ProductMixture:
    return ProductMixture([odds / odds.sum(axis=0) for odds in map(np.exp, logits)])


def first_logits(
    shares: np.ndarray, scores: np.ndarray, components: int, rng: np.random.Generator
) -> np.ndarray:
    """Those of one column. Each component leans towards its low or its high ranks, at random."""
    leans = np.outer(scores, rng.normal(0, _FIRST_LEAN, components))
    return (np.log(shares)[:, None] + leans).astype(np.float32)


def refitted(logits: Sequence[np.ndarray], evidence: Evidence, iterations: int) -> list[np.ndarray]:
    """Mirror descent with momentum. The codes of a group move together, and keep their shares."""
    logits = [each.copy() for each in logits]
    velocities, energies = [np.zeros_like(each) for each in logits], [0.0] * len(logits)
    pulls = np.geomspace(*_PULLS, iterations) * min(1, _FULL_PULL_SIGMA / evidence.sigma) ** 1.5
    for step, pull in enumerate(pulls.tolist()):
        chances = mixture_of(logits).chances
        rate = _RATE * min(1, 2 * (1 - step / iterations))
        for column, slope in enumerate(slopes(chances, evidence)):
            logit, chance, velocity = logits[column], chances[column], velocities[column]
            slope += pull * (logit - np.log(chance.mean(axis=1, keepdims=True)))
            slope -= np.einsum("ck,ck->k", slope, chance)
            energy = float(np.vdot(slope * chance, slope)) / chance.shape[1]
            energies[column] += (energy - energies[column]) / min(step + 1, _MEMORY)
            velocity *= _MOMENTUM
            velocity += slope * ((1 - _MOMENTUM) / (energies[column] ** 0.5 + 1e-12))
            logit -= rate * velocity.clip(-_MOST_STEP, _MOST_STEP)
            np.maximum(logit - logit.max(axis=0), _LEAST_LOGIT, out=logit)
    return logits


def slopes(chances: Sequence[np.ndarray], evidence: Evidence) -> list[np.ndarray]:
    """Those of χ²/2 by the chances, times components / rows. Variances count as constants."""
    grains, leans = evidence.grains, _of_correlations(chances, evidence)
    result = [np.outer(score, lean) for score, lean in zip(evidence.scores, leans, strict=True)]
    used = [[(c, query.grain) for c in query.columns] for query, _, _ in evidence.measurements]
    merged = {key: grains.merged(chances[key[0]], *key) for key in sorted(set().union(*used))}
    totals = {key: np.zeros_like(chance) for key, chance in merged.items()}
    for keys, measurement in zip(used, evidence.measurements, strict=True):
        each = _of_marginal([merged[key] for key in keys], measurement, evidence.rows)
        for key, slope in zip(keys, each, strict=True):
            totals[key] += slope
    for (column, grain), total in totals.items():
        result[column] += grains.spread(total, column, grain)
    return result


def _of_marginal(
    chances: Sequence[np.ndarray], measurement: Measurement, rows: float
) -> list[np.ndarray]:
    """By the chances of each column's groups. A cell's variance is the noise's and a count's."""
    *first, last = chances
    rest = joint(first) if first else np.ones_like(last[:1])
    expected = rest @ last.T * (rows / last.shape[1])
    seen = measurement.counts.reshape(expected.shape)
    misses = (expected - seen) / ((expected + np.maximum(seen, 0)) / 2 + (measurement.variance + 1))
    result, back = [misses.T @ rest], misses @ last
    while len(first) > 1:
        back = back.reshape(-1, *(last := first.pop()).shape)
        result.append(np.einsum("abk,ak->bk", back, joint(first)))
        back = np.einsum("abk,bk->ak", back, last)
    return [back] * len(first) + result[::-1]


def _of_correlations(chances: Sequence[np.ndarray], evidence: Evidence) -> np.ndarray:
    """By each column's mean score in each component."""
    both = zip(evidence.scores, chances, strict=True)
    means, squares = np.stack([np.array([score, score**2]) @ chance for score, chance in both], 1)
    centres = means.mean(axis=1, keepdims=True)
    spreads = np.sqrt((squares.mean(axis=1, keepdims=True) - centres**2).clip(_LEAST_VARIANCE))
    standard, (wanted, variances) = (means - centres) / spreads, evidence.correlations
    misses = (standard @ standard.T / means.shape[1] - wanted) / (evidence.rows * variances + 1)
    np.fill_diagonal(misses, 0)
    return (misses @ standard / spreads).astype(np.float32)
