"""Divides labelled examples among clusters that each favour one class, and among their users."""

import numpy as np

from fedgenbench.data.errors import InputError

DOMINANT_CLASSES = (2, 5, 9, 8, 3, 1, 7, 4, 0, 6)
"""The class that each cluster favours. In Fashion-MNIST, cluster 2 has boots and 4 dresses."""


def class_counts(clusters: int, size: int, heterogeneity: float) -> np.ndarray:
    """How many examples of each class each cluster takes: (clusters, classes).

    The fraction `heterogeneity` comes from its dominant class, the rest evenly from the other nine.
    Leftovers go to different classes in different clusters, so no class gives more than `size`.
    """
    classes = len(DOMINANT_CLASSES)
    dominant = round(heterogeneity * size)
    each, leftover = divmod(size - dominant, classes - 1)
    amounts = np.array([dominant] + [each + (place < leftover) for place in range(classes - 1)])
    counts = np.zeros((clusters, classes), np.int64)
    for cluster in range(clusters):
        counts[cluster, np.roll(DOMINANT_CLASSES, -cluster)] = amounts
    return counts


def largest_size(supply: np.ndarray, clusters: int, heterogeneity: float) -> int:
    """The most examples that each cluster can have, given how many of each class there are."""
    size = int(min(supply.sum() // clusters, (supply[DOMINANT_CLASSES[0]] + 1) / heterogeneity))
    while (class_counts(clusters, size, heterogeneity).sum(axis=0) > supply).any():
        size -= 1
    return size


def divide(
    labels: np.ndarray, clusters: int, users: int, size: int, heterogeneity: float, setting: str
) -> list[np.ndarray]:
    """The disjoint rows of each user, cluster by cluster.

    Args:
      labels: The class of every example.
      clusters: How many there are.
      users: How many each cluster has.
      size: How many examples each cluster has.
      heterogeneity: The fraction of them in its dominant class.
      setting: The name of `size`, for error messages.
    """
    if size < users:
        raise InputError(f"{setting} is {size}, too few for a cluster's {users} users. Raise it.")
    supply = np.bincount(labels, minlength=len(DOMINANT_CLASSES))
    counts = class_counts(clusters, size, heterogeneity)
    if (counts.sum(axis=0) > supply).any():
        largest = largest_size(supply, clusters, heterogeneity)
        raise InputError(
            f"There are too few images for {clusters} clusters of {size} at heterogeneity "
            f"{heterogeneity}. The largest that fits is --set {setting}={largest}."
        )
    shuffler = np.random.RandomState(0)  # The division is part of the benchmark, not of a run.
    by_class = [
        np.split(shuffler.permutation(np.flatnonzero(labels == label)), np.cumsum(taken))
        for label, taken in enumerate(counts.T)
    ]
    pools = (np.concatenate([parts[cluster] for parts in by_class]) for cluster in range(clusters))
    return [rows for pool in pools for rows in np.array_split(shuffler.permutation(pool), users)]
