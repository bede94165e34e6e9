"""A distribution over coded rows: a mixture of components with independent columns."""

import functools
from collections.abc import Sequence

import numpy as np
from scipy import special

from fedgenbench.models.graphical_model import allocate
from fedgenbench.models.marginals import Marginal

_MOST_SWEEPS = 3
_MOST_WORK = 10**8  # Rows × columns², over all sweeps.
_BATCHES = 16  # A batch's swaps are judged as if each were alone.


def joint(chances: Sequence[np.ndarray]) -> np.ndarray:
    """Each component's chance of each cell of these columns, of shape (cells, components)."""
    return functools.reduce(lambda a, b: (a[:, None] * b).reshape(-1, a.shape[1]), chances)


class ProductMixture:
    """Takes each column's `chances`, of shape (codes, components), and the components' weights."""

    def __init__(self, chances: Sequence[np.ndarray], weights: np.ndarray | None = None) -> None:
        self.chances = list(chances)
        self.sizes = tuple(map(len, chances))
        count = chances[0].shape[1]
        self.weights = np.full(count, 1 / count, np.float32) if weights is None else weights

    def marginal(self, marginal: Marginal) -> np.ndarray:
        """The flat probabilities of any marginal."""
        *first, last = (self.chances[column] for column in marginal)
        return (joint([self.weights[None], *first]) @ last.T).ravel()

    def given(self, column: int, allowed: np.ndarray) -> "ProductMixture":
        """The distribution of the rows whose `column` has one of the `allowed` codes."""
        kept = self.chances[column] * allowed[:, None]
        chances, weights = list(self.chances), self.weights * kept.sum(axis=0)
        chances[column] = kept / kept.sum(axis=0)
        return ProductMixture(chances, weights / weights.sum())

    def log_likelihood(self, rows: np.ndarray) -> np.ndarray:
        logs = list(map(np.log, self.chances))

        def of(part: np.ndarray) -> np.ndarray:
            each = sum(log[codes] for log, codes in zip(logs, part.T, strict=True))
            return special.logsumexp(each, axis=1, b=self.weights)

        return np.concatenate(list(map(of, np.array_split(rows, 1 + len(rows) // 4096))))

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Rows whose counts of columns and of pairs lie nearer the expected ones than by chance."""
        weights = self.weights[None].astype(float)
        components = np.sort(allocate(weights, np.zeros(count, int), rng))
        rows = np.array([allocate(p.T.astype(float), components, rng) for p in self.chances]).T
        for _ in range(min(_MOST_SWEEPS, _MOST_WORK // (count * len(self.sizes) ** 2))):
            for column in range(len(self.sizes)):
                self._even_out(rows, components, column, rng)
        return rng.permutation(rows)

    def _even_out(
        self, rows: np.ndarray, components: np.ndarray, column: int, rng: np.random.Generator
    ) -> None:
        """Two rows of a component swap this column's codes, if that lowers the χ² of its pairs."""
        every = np.vstack(self.chances)
        expected = (len(rows) * (self.chances[column] * self.weights) @ every.T).ravel()
        starts = np.cumsum([0, *self.sizes[:-1]])
        others, own = np.delete(rows + starts, column, 1), rows[:, column]

        def cells(codes: np.ndarray, places: np.ndarray | slice) -> np.ndarray:
            return codes[:, None].astype(int) * len(every) + others[places]

        def counts(places: np.ndarray) -> np.ndarray:
            return np.bincount(places.ravel(), minlength=len(expected))

        excess, weights = counts(cells(own, slice(None))) - expected, 1 / (expected + 1)
        order = np.argsort(components + rng.random(len(rows)))
        couples = order[: len(rows) // 2 * 2].reshape(-1, 2)
        couples = couples[
            (np.diff(components[couples]) == 0)[:, 0] & (np.diff(own[couples]) != 0)[:, 0]
        ]
        for batch in np.array_split(rng.permutation(couples), _BATCHES):
            places, swapped = batch.ravel(), own[batch[:, ::-1].ravel()]
            old, new = cells(own[places], places), cells(swapped, places)
            change = (weights * (0.5 + excess))[new] + (weights * (0.5 - excess))[old]
            taken = np.repeat(change.sum(axis=1).reshape(-1, 2).sum(axis=1) < 0, 2)
            own[places[taken]] = swapped[taken]
            excess += counts(new[taken]) - counts(old[taken])
