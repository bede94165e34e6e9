"""Finds sites that hold the same people, who would then count double."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import coins
from fedgenbench.data.tables.user_tables import OwnTable

_FEWEST = 20  # Rows or stretches that two sites must share.
_BEYOND_CHANCE = 5  # Standard deviations.
_PARTS_OF_ONE_TABLE = {".data", ".test"}  # As in UCI's repository.


def check(table: OwnTable) -> None:
    paths = [first.cells.path for first in table.source.firsts]
    by_stem: dict[str, int] = {}
    for place, path in enumerate(paths):
        stem, dot, suffix = (name := path.name.lower().removesuffix(".gz")).rpartition(".")
        stem = name if dot + suffix in _PARTS_OF_ONE_TABLE else stem or name
        if (twin := by_stem.setdefault(stem, place)) != place:
            raise InputError(
                f"{paths[twin]} and {path.name} look like one site saved twice, whose people would "
                "count double. Remove one, or rename it if it is another site's."
            )
    _check_groups(table, table.source.file_of_rows, [path.name for path in paths])
    if table.sites is not None and table.source.options.client_column:
        _check_groups(table, table.sites, table.site_names)


def _check_groups(table: OwnTable, groups: np.ndarray, names: Sequence[str]) -> None:
    """Rows are compared as written, which has the identifiers, and as read, in any format."""
    if len(names) < 2:
        return
    frame = pd.DataFrame(np.column_stack([table.rows, *table.amounts.values()]))
    as_read = pd.util.hash_pandas_object(frame, index=False).to_numpy()
    for rows in coins.row_hashes(table.source), as_read:
        if twins := _too_alike(rows, groups, len(names)) or _in_one_order(rows, groups, len(names)):
            raise InputError(
                f"{names[twins[0]]} and {names[twins[1]]} share more rows than chance explains, "
                "like one site saved twice, so those people would count double. Remove the copies."
            )


def _counts(keys: np.ndarray, groups: np.ndarray, count: int) -> sparse.csr_array:
    """How often each group has each key."""
    ids, distinct = pd.factorize(keys)
    return sparse.csr_array((np.ones(len(ids)), (groups, ids)), (count, max(len(distinct), 1)))


def _products(counts: sparse.csr_array) -> sparse.csr_array:
    """Of each pair of different groups."""
    products = counts @ counts.T
    return sparse.csr_array(products - sparse.diags(products.diagonal()))


def _too_alike(rows: np.ndarray, groups: np.ndarray, count: int) -> tuple[int, ...]:
    """A group whose rows agree too well with its likeliest twin's, or with all others together."""
    counts = _counts(rows, groups, count)
    sizes, everyone = counts.sum(axis=1), counts.sum(axis=0)
    lengths = np.sqrt(counts.power(2).sum(axis=1)).clip(1)
    counts, everyone = counts[:, everyone > 1], everyone[everyone > 1]
    products = _products(counts)
    for one in np.flatnonzero(products.sum(axis=1)):
        other = (products[[one]].toarray() / lengths).argmax()
        ours, theirs = counts[[one, other]].toarray()
        for both, size in (ours + theirs, sizes[one] + sizes[other]), (everyone, sizes.sum()):
            if _is_too_even(ours[both > 1], both[both > 1], sizes[one] / size):
                return one, other
    return ()


def _is_too_even(ours: np.ndarray, both: np.ndarray, share: float) -> bool:
    """Whether Pearson's χ² is too small for equal rows to have fallen to the sites by chance."""
    spread = share * (1 - share)
    squares, cells = np.sum((ours - share * both) ** 2 / (both * spread)), len(both)
    deviation = np.sqrt(np.sum(2 + (1 / spread - 6) / both))
    return cells >= _FEWEST and squares < max(cells - _BEYOND_CHANCE * deviation, cells / _FEWEST)


def _in_one_order(rows: np.ndarray, groups: np.ndarray, count: int) -> tuple[int, ...]:
    """Two groups that share long stretches, which shows even where single rows are often equal."""
    order, ends = np.argsort(groups, kind="stable"), np.bincount(groups, minlength=count).cumsum()
    each = list(map(coins.stretches, np.split(rows[order], ends[:-1])))
    owners = np.repeat(np.arange(count), list(map(len, each)))
    shared = _products(_counts(np.concatenate(each), owners, count))
    return divmod(shared.argmax(), count) if shared.max() >= 2 * _FEWEST else ()
