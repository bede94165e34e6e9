"""A protocol without gradients, whose noise comes from the privacy ledger.

fedgenbench run --benchmark=flaim --generator=examples/marginal_tree.py:MarginalTree
"""

import itertools

import numpy as np
from scipy.sparse import csgraph

import fedgenbench as fgb


class MarginalTree(fgb.Protocol):
    """Meets all clients, joins the columns in a tree of strong pairs, and measures those anew."""

    def measure(self, federation: fgb.Federation, pairs: list, share: float) -> list[np.ndarray]:
        """The pairs' noisy counts, for this share of the budget."""
        sizes, ledger = self.spec.sizes, federation.ledger

        def count(client: fgb.Client, message: None) -> list[np.ndarray]:
            rows = client.examples.astype(np.int64)
            cells = [(rows[:, a] * sizes[b] + rows[:, b], sizes[a] * sizes[b]) for a, b in pairs]
            return [np.bincount(cell, minlength=size).astype(np.int32) for cell, size in cells]

        # A row moves one count of each pair by 1, so a pair costs ρ = 1 / 2σ².
        sigma = (len(pairs) / (2 * share * ledger.budget.rho)) ** 0.5
        step = ledger.gaussian(f"{len(pairs)} pairs of columns", sigma, uses=len(pairs))
        noisy = [step.add_noise(total, federation.members) for total in federation.sum(count)]
        kept = [
            np.where(own > 2.5 * sigma, own, 1e-3) for own in noisy
        ]  # The rest is mostly noise.
        return [own.reshape(sizes[a], -1) for own, (a, _) in zip(kept, pairs, strict=True)]

    def round(self, state: dict, federation: fgb.Federation) -> list:
        strengths = np.zeros([len(self.spec.sizes)] * 2)
        pairs = list(itertools.combinations(range(len(strengths)), 2))
        for pair, table in zip(pairs, self.measure(federation, pairs, 0.3), strict=True):
            apart = np.outer(table.sum(1), table.sum(0)) / table.sum()
            strengths[pair] = 1 + abs(table - apart).sum() / np.sqrt(table.size)
        tree = csgraph.minimum_spanning_tree(-strengths)
        order, parents = csgraph.breadth_first_order(tree, 0, directed=False)
        links = [(parents[child], child) for child in order[1:]]
        return list(zip(links, self.measure(federation, links, 0.7), strict=True))

    def sample_rows(self, state: list, count: int, rng: np.random.Generator) -> np.ndarray:
        rows = np.zeros((count, len(self.spec.sizes)), np.int64)
        first = state[0][1].sum(1)
        rows[:, 0] = rng.choice(len(first), count, p=first / first.sum())
        for (parent, child), table in state:
            steps = (table.cumsum(1) / table.sum(1, keepdims=True))[rows[:, parent], :-1]
            rows[:, child] = (rng.random((count, 1)) > steps).sum(1)
        return rows
