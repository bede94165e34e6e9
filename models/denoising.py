"""Takes Gaussian noise out of many numbers at once, by what they say about each other."""

import numpy as np

_POINTS = 101
_STEPS = 50


def posterior_means(
    seen: np.ndarray, deviations: np.ndarray | float, low: float, high: float
) -> np.ndarray:
    """Under the prior on [low, high] that best explains all that was `seen` (empirical Bayes).

    Numbers that crowd together move towards each other, and a lone one stays.
    """
    grid, spacing = np.linspace(low, high, _POINTS, retstep=True)
    blurred = np.hypot(deviations, np.full(len(seen), spacing))
    exponents = -(((seen[:, None] - grid) / blurred[:, None]) ** 2) / 2
    likelihoods = np.exp(exponents - exponents.max(axis=1, keepdims=True))
    prior = np.ones(_POINTS)
    for _ in range(_STEPS):
        prior = prior * (1 / (likelihoods @ prior) @ likelihoods) + 2 / _POINTS
    means = likelihoods @ (prior * grid) / (likelihoods @ prior)
    return (seen + (means - seen) * (deviations / blurred) ** 2).clip(low, high)


def shares(noisy: np.ndarray, rows: float, sigma: float) -> np.ndarray:
    """A column's distribution, from its noisy counts. Every code keeps a little."""
    counts = posterior_means(noisy, sigma, 0, max(noisy.max(), 0) + 3 * sigma)
    excess = (np.cumsum(np.sort(counts)[::-1]) - rows) / np.arange(1, len(counts) + 1)
    counts = (counts - excess.max()).clip(0) + sigma / 100
    return counts / counts.sum()


def correlations(noisy: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """The mean of two estimates: one for a few related pairs, one for large related groups.

    The `deviations` of the symmetric matrix are an outer product. The result's diagonal is 0.
    """
    common = _common_part(noisy, deviations)
    in_groups = common + _sparse_part(noisy - common, deviations)
    result = (_sparse_part(noisy, deviations) + in_groups).clip(-2, 2) / 2
    np.fill_diagonal(result, 0)
    return result


def _common_part(noisy: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """The eigenvalues beyond those of noise, shrunk as by Gavish and Donoho."""
    values, vectors = np.linalg.eigh(noisy / deviations * (1 - np.eye(len(noisy))))
    values = np.sqrt((values.clip(0) ** 2 - 4 * len(noisy)).clip(0))
    return (vectors * values) @ vectors.T * deviations


def _sparse_part(noisy: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    pairs, result = np.triu_indices(len(noisy), 1), np.zeros_like(noisy)
    # A column's sign is arbitrary, so the prior is made symmetric.
    mirrored = np.r_[noisy[pairs], -noisy[pairs]], np.tile(deviations[pairs], 2)
    result[pairs] = posterior_means(*mirrored, -1, 1)[: len(pairs[0])]
    return result + result.T
