"""Partitions a table's rows among clients by clustering them."""

import contextlib
import hashlib
import importlib.util
import warnings
import zipfile

import numpy as np

from fedgenbench.data import download, files
from fedgenbench.data.errors import InputError

_CACHE_VERSION = 1
_NEIGHBOURS = 15


def cluster(rows: np.ndarray, clients: int, seed: int) -> np.ndarray:
    """K-means on a UMAP embedding of the codes. That takes minutes, so the result is cached."""
    if len(rows) <= max(clients, _NEIGHBOURS):
        raise InputError(f"{len(rows)} rows are too few to cluster. Use --set partition=iid.")
    key = hashlib.sha256(f"{rows.shape} {clients} {seed}".encode() + rows.tobytes()).hexdigest()
    path = download.user_cache() / "partitions" / f"cluster-v{_CACHE_VERSION}-{key[:24]}.npz"
    with contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return np.load(path)["owners"]
    owners = _k_means(_embedded(rows, seed), clients, seed)
    with contextlib.suppress(OSError), files.atomic_write(path) as file:  # It is only a cache.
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
