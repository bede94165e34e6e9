"""Coins for dealing a user's rows out. Each follows from one row, so that none moves another."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from fedgenbench.data.tables.sources import Source
from fedgenbench.data.tables.values import FileColumn, spelling_key

_STRETCH = 32  # Rows.


def _hashed(values: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(values, categorize=False)


def row_hashes(source: Source) -> np.ndarray:
    """A hash of each row's cells as they were written."""

    def of_file(columns: Sequence[FileColumn]) -> np.ndarray:
        hashes = np.zeros(len(columns[0].cells.ids), np.uint64)
        for cells, _ in columns:
            hashes = _hashed(hashes ^ _hashed(np.array(cells.texts, object))[cells.ids])
        return hashes

    return np.concatenate([of_file([file[key] for key in sorted(file)]) for file in source.files])


def stretches(rows: np.ndarray) -> np.ndarray:
    """Rising hashes of the runs of consecutive `rows` that vary too much to recur by chance."""
    if len(rows) < 2:
        return rows[:0]
    runs = sliding_window_view(rows, min(_STRETCH, len(rows)))
    changes = np.convolve(rows[1:] != rows[:-1], np.ones(runs.shape[1] - 1), "valid")
    return np.unique((runs @ _hashed(np.arange(runs.shape[1])))[changes >= _STRETCH / 4])


def identities(source: Source, persons: np.ndarray | None) -> np.ndarray:
    """A hash of each row's person; or of its cells, and the equal rows before it in its file."""
    if persons is not None:
        return _hashed(persons)
    hashes = row_hashes(source)
    earlier = (
        pd.Series(hashes).groupby([source.file_of_rows, hashes]).cumcount().to_numpy(np.uint64)
    )
    return _hashed(hashes + earlier)


def sides(identities: np.ndarray) -> np.ndarray:
    """A number from 0 to below 1 for each, which says nothing of its client."""
    return (_hashed(identities) >> np.uint64(11)) / 2.0**53


def labels(source: Source) -> np.ndarray:
    """A hash of each row's label, which stays the same whatever other labels there are."""
    parts = source.parts(source.label)
    keys = (_hashed(np.array(list(map(spelling_key, c.texts)), object))[c.ids] for c, _ in parts)
    return np.concatenate(list(keys))
