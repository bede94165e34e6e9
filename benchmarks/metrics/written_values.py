"""Scores of a synthetic table on its values as written, which see errors within a bin too."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn import ensemble, metrics

from fedgenbench.benchmarks.metrics import tables
from fedgenbench.data.tables.columns import Amounts, Column

MOST_ROWS = 10_000
"""Of each table, for all scores here but the columns' distances."""

_PERCENTILE_BINS = 20
_MOST_PAIRS = 100
_MOST_VICTIMS = 500
_MOST_SECRETS = 20


@dataclasses.dataclass(frozen=True)
class Written:
    """A table: its codes, and in the same shape its numbers and dates, with NaN for texts."""

    columns: Sequence[Column]
    codes: np.ndarray
    numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.codes)

    def rows(self, chosen: np.ndarray | slice) -> "Written":
        return Written(self.columns, self.codes[chosen], self.numbers[chosen])

    def some(self, count: int) -> "Written":
        """A fixed sample of its rows."""
        return self.rows(np.random.RandomState(0).permutation(len(self))[:count])

    def amounts(self, position: int) -> np.ndarray:
        numbers = self.numbers[:, position]
        return numbers[np.isfinite(numbers)]

    def texts(self, position: int) -> np.ndarray:
        """The codes of categories, markers and empty cells, with −1 for any number."""
        return np.where(np.isfinite(self.numbers[:, position]), -1, self.codes[:, position])

    @functools.cached_property
    def features(self) -> np.ndarray:
        """For trees: numbers as they are, and texts by their code."""
        texts = np.where(np.isfinite(self.numbers), -1, self.codes)
        return np.hstack([self.numbers[:, [c.ranked for c in self.columns]], texts])


def by_percentile(real: Written, *others: Written) -> list[np.ndarray]:
    """The tables' codes, with binned numbers put into 20 bins by their rank in the real one."""
    every = real, *others
    recoded = [table.codes.astype(np.int16) for table in every]
    for position, column in enumerate(real.columns):
        amounts = pd.Series(real.amounts(position))
        if not (column.bins and len(amounts)):
            continue
        bins = (_PERCENTILE_BINS * amounts.rank(pct=True)).astype(int).clip(0, _PERCENTILE_BINS - 1)
        tops = amounts.groupby(bins).max().to_numpy()[:-1]
        for codes, table in zip(recoded, every, strict=True):
            known = np.isfinite(table.numbers[:, position])
            codes[known, position] = (
                column.size + 1 + np.searchsorted(tops, table.amounts(position))
            )
    return recoded


def column_distances(real: Written, synthetic: Written) -> np.ndarray:
    """From 0 to 1: Kolmogorov–Smirnov's on the numbers, or total variation on the texts if more."""
    from sdmetrics.single_column import TVComplement

    def distance(position: int) -> float:
        alike = [TVComplement.compute(real.texts(position), synthetic.texts(position))]
        ours, theirs = real.amounts(position), synthetic.amounts(position)
        if len(ours) and len(theirs) and isinstance(column := real.columns[position], Amounts):
            alike.append(1 - _widest_gap(*(np.rint(x / column.resolution) for x in (ours, theirs))))
        return 1 - min(alike)

    return np.array(list(map(distance, range(len(real.columns)))))


def _widest_gap(*samples: np.ndarray) -> float:
    """Between two distribution functions. SciPy's test adds a p-value, which is slow and warns."""
    points = np.concatenate(samples)
    first, second = (np.searchsorted(np.sort(x), points, "right") / len(x) for x in samples)
    return abs(first - second).max()


def pair_trends(real: Written, synthetic: Written) -> float:
    """From 0 to 1. Numbers count by their rank correlation, other pairs by their cells."""
    from sdmetrics.column_pairs import ContingencySimilarity

    both = real.some(MOST_ROWS), synthetic.some(MOST_ROWS)
    cells = by_percentile(*both)

    def similarity(pair: tuple[int, ...]) -> float:
        numbers = [pd.DataFrame(table.numbers[:, pair]).dropna() for table in both]
        if all((frame.nunique() > 1).all() for frame in numbers):
            # SDMetrics' CorrelationSimilarity, which has no value where the real one is 0.
            ours, theirs = (frame.corr("spearman").to_numpy()[0, 1] for frame in numbers)
            return 1 - abs(ours - theirs) / 2
        return ContingencySimilarity.compute(*(pd.DataFrame(codes[:, pair]) for codes in cells))

    pairs = tables.fixed_sample(itertools.combinations(range(len(real.columns)), 2), _MOST_PAIRS)
    return float(np.mean(list(map(similarity, pairs))))


def detection_auc(real: Written, synthetic: Written) -> float:
    """Boosted trees learn to tell the two apart on half of the rows, and are scored on the rest."""
    count = min(len(real), len(synthetic), MOST_ROWS)
    rows = np.vstack([real.some(count).features, synthetic.some(count).features])
    rows, is_real = rows[:, np.isfinite(rows[::2]).any(axis=0)], np.arange(2 * count) < count
    trees = ensemble.HistGradientBoostingClassifier(
        max_iter=50, min_samples_leaf=min(20, max(2, count // 10)), random_state=0
    )
    chances = trees.fit(rows[::2], is_real[::2]).predict_proba(rows[1::2])[:, 1]
    return float(metrics.roc_auc_score(is_real[1::2], chances))


def attribute_inference(train: Written, held_out: Written, synthetic: Written) -> float:
    """How much better one cell is guessed from a row's others if the row was trained on.

    The guess is that of the synthetic row that agrees on the most other cells, as in Anonymeter
    (Giomi et al., 2023). 0 is no better than for held-out rows, and 1 is always right.
    """
    count = min(len(train), len(held_out), _MOST_VICTIMS)
    _, members, others, made = by_percentile(
        train, train.some(count), held_out.some(count), synthetic.some(5 * MOST_ROWS)
    )
    columns = np.ascontiguousarray(made.T)
    secrets = tables.fixed_sample(range(len(columns)), _MOST_SECRETS)

    def right(victim: np.ndarray) -> np.ndarray:
        agree = columns == victim[:, None]
        nearest = (agree.sum(axis=0, dtype=np.uint8) - agree[secrets]).argmax(axis=1)
        return agree[secrets, nearest]

    attack, control = (np.mean(list(map(right, rows))) for rows in (members, others))
    return float((attack - control) / (1 - control)) if control < 1 else 0.0
