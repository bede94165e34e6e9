"""Scores that see a lost relation: strong pairs of columns, and the coefficients of regressions.

A column of numbers or dates stands for its ranks, with empty cells and texts lowest. A column of
categories stands for an indicator of each common one.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from fedgenbench.benchmarks.metrics.written_values import MOST_ROWS, Written

STRONG = 0.3
"""The correlation beyond which a pair is strong."""

_FEWEST_ROWS = 20  # Of a category that gets an indicator.
_MOST_INDICATORS = 50, 2000  # Of a column, and of the table.
_RIDGE = 0.05  # Keeps the coefficients of nearly equal columns defined.
_TINY = 1e-9


class Pairs(NamedTuple):
    """The correlation of each two columns in one table, and that of the same scores in another."""

    own: np.ndarray
    other: np.ndarray

    @property
    def strong(self) -> np.ndarray:
        return np.triu(abs(self.own) > STRONG, 1)

    @property
    def missed(self) -> np.ndarray:
        """The strong pairs that the other table lacks: it has not their sign and half the size."""
        return self.strong & (self.other * np.sign(self.own) < abs(self.own) / 2)

    def worst(self) -> list[tuple[int, int]]:
        """The missed pairs, those with the widest gap first."""
        gaps = abs(self.own - self.other)
        return sorted(map(tuple, np.argwhere(self.missed).tolist()), key=lambda pair: -gaps[pair])


class Relations:
    """Compares how the columns of a real and a synthetic table vary together."""

    def __init__(self, real: Written, synthetic: Written) -> None:
        real, synthetic = real.some(2 * MOST_ROWS), synthetic.some(2 * MOST_ROWS)
        self._ranked = [column.ranked for column in real.columns]
        most = min(_MOST_INDICATORS[0], _MOST_INDICATORS[1] // max(1, self._ranked.count(False)))
        common = [
            None if ranked else _common(codes, most)
            for ranked, codes in zip(self._ranked, real.codes.T, strict=True)
        ]
        ends = np.cumsum([1 if codes is None else len(codes) for codes in common])
        self._blocks = [slice(*span) for span in itertools.pairwise([0, *ends])]
        self._real, self._synthetic = (_Covariances.of(t, common) for t in (real, synthetic))

    def real_pairs(self) -> Pairs:
        """Those that it has `missed` are lost."""
        return self._pairs(self._real, self._synthetic)

    def synthetic_pairs(self) -> Pairs:
        """Those that it has `missed` are invented."""
        return self._pairs(self._synthetic, self._real)

    def _pairs(self, own: "_Covariances", other: "_Covariances") -> Pairs:
        """Categories get the scores that correlate best on half of the rows, and the rest judges.

        So chance makes no pair strong, and a relation between the wrong categories is not kept.
        """
        count = len(self._blocks)
        matrices, scales = np.stack([np.eye(count)] * 2), _whitening(own.first, self._blocks)
        for (i, a), (j, b) in itertools.combinations(enumerate(self._blocks), 2):
            left, right, judge = np.ones(1), np.ones(1), own.whole
            if not (self._ranked[i] and self._ranked[j]):
                u, _, v = np.linalg.svd(scales[i] @ own.first[a, b] @ scales[j], False)
                left, right, judge = scales[i] @ u[:, 0], scales[j] @ v[0], own.second
            for matrix, table in zip(matrices, (judge, other.whole), strict=True):
                spread = (left @ table[a, a] @ left) * (right @ table[b, b] @ right)
                matrix[i, j] = matrix[j, i] = left @ table[a, b] @ right / max(spread, _TINY) ** 0.5
        return Pairs(*matrices)

    def coefficient_shift(self, label: int | None) -> float | None:
        """‖synthetic − real‖ / ‖real‖ of the standardised coefficients of ridge regressions.

        The label is regressed on all other columns; without one, each column is in turn.
        """
        spread = np.sqrt(self._real.whole.diagonal())
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > _TINY)

        def coefficients(table: _Covariances) -> np.ndarray:
            inverse = np.linalg.inv(
                table.whole * np.outer(scale, scale) + _RIDGE * np.eye(len(scale))
            )
            targets = self._blocks if label is None else [self._blocks[label]]
            each = (np.delete(np.linalg.solve(inverse[t, t], -inverse[t]), t, 1) for t in targets)
            return np.concatenate(list(each), axis=None)

        real, synthetic = coefficients(self._real), coefficients(self._synthetic)
        size = np.linalg.norm(real)
        return float(np.linalg.norm(synthetic - real) / size) if size > _TINY else None


class _Covariances(NamedTuple):
    """Of a table's ranks and indicators: over all rows, and over each half of them."""

    whole: np.ndarray
    first: np.ndarray
    second: np.ndarray

    @classmethod
    def of(cls, table: Written, common: Sequence[np.ndarray | None]) -> "_Covariances":
        parts = [
            stats.rankdata(np.nan_to_num(numbers, nan=-np.inf))[:, None] / len(table)
            if listed is None
            else codes[:, None] == listed
            for listed, codes, numbers in zip(common, table.codes.T, table.numbers.T, strict=True)
        ]
        features = np.hstack(parts, dtype=float)
        features -= features.mean(axis=0)
        halves = np.array_split(features, 2)
        first, second = (half.T @ half * (2 / len(table)) for half in halves)
        return cls((first + second) / 2, first, second)


def _common(codes: np.ndarray, most: int) -> np.ndarray:
    counts = np.bincount(codes)
    return np.argsort(-counts, kind="stable")[: np.clip((counts >= _FEWEST_ROWS).sum(), 1, most)]


def _whitening(covariances: np.ndarray, blocks: Sequence[slice]) -> list[np.ndarray]:
    """For each column, the inverse square root of its own covariances, where they have one."""
    roots = []
    for block in blocks:
        values, vectors = np.linalg.eigh(covariances[block, block])
        kept = values > _TINY
        roots.append(vectors[:, kept] / np.sqrt(values[kept]) @ vectors[:, kept].T)
    return roots
