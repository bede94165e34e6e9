"""All pairs' rank correlations from one sum, which each row changes by a bounded amount."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedgenbench.models import denoising
from fedgenbench.models.chunking import chunks

LENGTH = 362
"""That of a row's whole-numbered vector, at most. Its square is below 2¹⁷."""

_ROOMS = 0.75, 4.0  # A vector is clipped from so many times the mean squared length.
_EVEN_NOISE = 0.03  # That of a correlation, at which the room is 1.
_LEAST_VARIANCE = 0.01  # Of ranks from 0 to 1. A rare value would use up its row's whole length.
_CLIPPING_SPREAD = 0.1  # How much columns differ in the share of variance that clipping takes.
_CHUNK = 2**14


class Correlations(NamedTuple):
    """Estimates for each two columns, and the variance of their noise."""

    correlations: np.ndarray
    variances: np.ndarray


def rank_scores(shares: np.ndarray, order: Sequence[int]) -> np.ndarray:
    """Each code's mid-rank, standardised."""
    ranks = (np.cumsum(shares[list(order)]) - shares[list(order)] / 2)[np.argsort(order)] - 0.5
    return (ranks / math.sqrt(max(shares @ ranks**2, _LEAST_VARIANCE))).astype(np.float32)


def noise(variances: np.ndarray, rows: float, sigma: float) -> float:
    """A correlation's, at a room of 1, if the scaled `products` get noise of `sigma`."""
    return (1 + variances.sum()) * sigma / (math.sqrt(2) * rows)


def unit(variances: np.ndarray, rows: float, sigma: float) -> float:
    """The whole number for a score of 1. A larger one has less noise, and is clipped more."""
    room = np.clip(math.sqrt(_EVEN_NOISE / noise(variances, rows, sigma)), *_ROOMS)
    return LENGTH / math.sqrt(room * (1 + variances.sum()))


def products(rows: np.ndarray, scores: Sequence[np.ndarray], unit: float) -> np.ndarray:
    """The upper triangle of Σ vvᵀ, where v is 1 and a row's scores, clipped and in whole units."""
    total = np.zeros((len(scores) + 1,) * 2)
    for chunk in chunks(len(rows), _CHUNK):
        part = rows[chunk]
        each = [score[codes] for score, codes in zip(scores, part.T, strict=True)]
        vectors = unit * np.array([np.ones(len(part)), *each])
        vectors = np.trunc(vectors * np.minimum(1, LENGTH / np.linalg.norm(vectors, axis=0)))
        total += vectors @ vectors.T
    return total[np.triu_indices(len(total))].astype(np.int64)


def scales(columns: int) -> np.ndarray:
    """Multiplied by these, one row's `products` have the length ‖v‖² / LENGTH², at most 1."""
    first, second = np.triu_indices(columns + 1)
    return np.where(first == second, 1, math.sqrt(2)) / LENGTH**2


def estimated(noisy: np.ndarray, variances: np.ndarray, rows: float, sigma: float) -> Correlations:
    """From the scaled `products` with noise, and the `variances` that the scores should have."""
    columns, whole = len(variances), unit(variances, rows, sigma) ** 2 * rows
    upper = np.zeros((columns + 1,) * 2)
    upper[np.triu_indices(columns + 1)] = noisy / scales(columns) / whole
    moments, deviation = upper + np.triu(upper, 1).T, LENGTH**2 * sigma / (math.sqrt(2) * whole)
    means = moments[0, 1:] * _trusted(np.mean(moments[0, 1:] ** 2) - deviation**2, deviation**2)
    covariances = moments[1:, 1:] - np.outer(means, means)

    seen = covariances.diagonal()
    usual = variances * np.clip(seen.sum() / max(variances.sum(), deviation), 0.5, 1)
    doubt = np.maximum(np.mean((seen - usual) ** 2) - 2 * deviation**2, _CLIPPING_SPREAD**2)
    clipped = (usual + (seen - usual) * _trusted(doubt, 2 * deviation**2)).clip(deviation)
    spread = np.sqrt(np.outer(clipped, clipped))
    deviations = deviation / spread
    return Correlations(denoising.correlations(covariances / spread, deviations), deviations**2)


def _trusted(signal: float, noise: float) -> float:
    return max(signal, 0) / (max(signal, 0) + noise)
