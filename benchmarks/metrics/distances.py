"""Distances between two sets of feature vectors."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from fedgenbench.models.chunking import chunks

NEIGHBOURS = 5
_BLOCK = 500


def frechet_distance(real: np.ndarray, synthetic: np.ndarray) -> float:
    """The squared 2-Wasserstein distance between Gaussians fitted to the two sets."""
    first, second = _covariance_root(real), _covariance_root(synthetic)
    shift = real.mean(axis=0, dtype=np.float64) - synthetic.mean(axis=0, dtype=np.float64)
    overlap = linalg.svdvals(first @ second.T).sum()
    return float(shift @ shift + np.vdot(first, first) + np.vdot(second, second) - 2 * overlap)


def _covariance_root(points: np.ndarray) -> np.ndarray:
    """A matrix R, of few rows, for which RᵀR is the covariance."""
    centred = points - points.mean(axis=0, dtype=np.float64)
    centred /= np.sqrt(len(points) - 1)
    if len(points) <= points.shape[1]:
        return centred
    values, vectors = np.linalg.eigh(centred.T @ centred)
    return (vectors * np.sqrt(values.clip(0))).T


def kernel_distance(
    real: np.ndarray,
    synthetic: np.ndarray,
    rng: np.random.Generator,
    subsets: int = 100,
    subset_size: int = 1000,
) -> tuple[float, float]:
    """Mean and standard deviation, over subsets, of the unbiased MMD² under (a·b/d + 1)³."""
    size = min(subset_size, len(real), len(synthetic))
    if size == len(real) == len(synthetic):
        subsets = 1  # They would all be the same.

    # Subsets overlap, so each pair's kernel is worked out once, and summed for all that hold it.
    x, y = real.astype(np.float64), synthetic.astype(np.float64)
    of_x, of_y = np.zeros((len(x), subsets)), np.zeros((len(y), subsets))
    for subset in range(subsets):
        for members in of_x, of_y:
            members[rng.choice(len(members), size, replace=False), subset] = 1

    def mean_kernels(
        a: np.ndarray, of_a: np.ndarray, b: np.ndarray, of_b: np.ndarray
    ) -> np.ndarray:
        totals = np.zeros(subsets)
        for block in chunks(len(a), _BLOCK):
            later = slice(block.start if a is b else 0, None)  # Within a set, each pair once.
            base = (a[block] / a.shape[1]) @ b[later].T
            base += 1
            if a is b:
                base[np.tril_indices(len(base))] = 0
            totals += (of_a[block] * ((base * base * base) @ of_b[later])).sum(axis=0)
        return totals / (size * (size - 1) / 2 if a is b else size * size)

    within = mean_kernels(x, of_x, x, of_x) + mean_kernels(y, of_y, y, of_y)
    estimates = within - 2 * mean_kernels(x, of_x, y, of_y)
    return float(np.mean(estimates)), float(np.std(estimates))


def _whole_numbers(*sets: np.ndarray) -> list[np.ndarray]:
    """Rounded to about six digits, on which float64 is exact, so that equal distances tie."""
    bits = (51 - sets[0].shape[1].bit_length()) // 2
    _, exponent = np.frexp(max(np.abs(points).max() for points in sets))
    return [np.rint(np.ldexp(points, bits - exponent)).astype(np.float64) for points in sets]


def _squared_distances(rows: np.ndarray, columns: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """In blocks of rows."""
    of_rows, of_columns = (np.einsum("ij,ij->i", points, points) for points in (rows, columns))
    for block in chunks(len(rows), _BLOCK):
        yield block, (-2 * rows[block]) @ columns.T + of_rows[block, None] + of_columns


def _squared_radii(points: np.ndarray, k: int) -> np.ndarray:
    blocks = _squared_distances(points, points)
    return np.concatenate([np.partition(d, k, axis=1)[:, k].copy() for _, d in blocks])


def neighbourhood_scores(
    real: np.ndarray, synthetic: np.ndarray, k: int = NEIGHBOURS
) -> dict[str, float]:
    """Precision, recall, density and coverage (Naeem et al., 2020).

    Each point has an open ball that reaches to the k-th nearest other point of its own set.
    """
    real, synthetic = _whole_numbers(real, synthetic)
    real_radii, synthetic_radii = _squared_radii(real, k), _squared_radii(synthetic, k)
    balls_around = np.zeros(len(synthetic), np.int64)
    recalled = covered = 0
    for block, distances in _squared_distances(real, synthetic):
        in_real_ball = distances < real_radii[block, None]
        balls_around += in_real_ball.sum(axis=0)
        covered += in_real_ball.any(axis=1).sum()
        recalled += (distances < synthetic_radii).any(axis=1).sum()
    return {
        "precision": float((balls_around > 0).mean()),
        "recall": recalled / len(real),
        "density": float(balls_around.mean() / k),
        "coverage": covered / len(real),
    }
