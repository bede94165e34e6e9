"""Gives each row of a table a client."""

import contextlib
import hashlib
import importlib.util
import warnings
import zipfile

import numpy as np

from data import download, files
from data.errors import InputError

_CACHE_VERSION = 1
_NEIGHBOURS = 15


def iid(rows: int, clients: int, seed: int) -> np.ndarray:
    return np.random.RandomState(seed).permutation(rows) % clients


def label_skew(labels: np.ndarray, clients: int, beta: float, seed: int) -> np.ndarray:
    """Deals each class by shares from Dirichlet(β), and if it can, a row to every client."""
    rng, owners = np.random.RandomState(seed), np.zeros(len(labels), np.int64)
    for label in np.unique(labels):
        rows = rng.permutation(np.flatnonzero(labels == label))
        # In logarithms, since all of a small β's gamma draws can underflow.
        logs = np.log(rng.gamma(beta + 1, size=clients)) + np.log(rng.uniform(size=clients)) / beta
        shares = np.exp(logs - logs.max())
        shares /= shares.sum()
        if len(rows) < clients:
            amounts = rng.multinomial(len(rows), shares)
        else:
            amounts = np.floor(shares * len(rows)).astype(np.int64).clip(1)
            amounts[amounts.argmin()] += max(0, len(rows) - amounts.sum())
            while (excess := amounts.sum() - len(rows)) > 0:
                amounts[amounts.argmax()] -= min(excess, amounts.max() - 1)
        owners[rows] = np.repeat(np.arange(clients), amounts)
    return owners


def cluster(rows: np.ndarray, clients: int, seed: int) -> np.ndarray:
    """K-means on a UMAP embedding of the codes. That takes minutes, so the result is cached."""
    if len(rows) <= max(clients, _NEIGHBOURS):
        raise InputError(f"{len(rows)} rows are too few to cluster. Use --set partition=iid.")
    key = hashlib.sha256(f"{rows.shape} {clients} {seed}".encode() + rows.tobytes()).hexdigest()
    path = download.user_cache() / "partitions" / f"cluster-v{_CACHE_VERSION}-{key[:24]}.npz"
    with contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return np.load(path)["owners"]
    owners = _k_means(_embedded(rows, seed), clients, seed)
    with contextlib.suppress(OSError), files.replacing(path) as file:  # It is only a cache.
        np.savez_compressed(file, format_version=_CACHE_VERSION, owners=owners)
    return owners


def _embedded(rows: np.ndarray, seed: int) -> np.ndarray:
    if importlib.util.find_spec("umap") is None:
        raise InputError("The cluster partition needs UMAP. Run: pip install umap-learn 'numpy<2'")
    with warnings.catch_warnings(action="ignore"):
        import umap

        return umap.UMAP(_NEIGHBOURS, min_dist=0.1, random_state=seed).fit_transform(rows)


def _k_means(points: np.ndarray, clients: int, seed: int) -> np.ndarray:
    import threadpoolctl
    from sklearn.cluster import KMeans

    with threadpoolctl.threadpool_limits(1):  # Its sums depend on the number of threads.
        return KMeans(clients, n_init=3, random_state=seed).fit_predict(points)
