"""A protocol without gradients, whose noise comes from the privacy ledger.

fedgenbench run --benchmark=flaim --generator=examples/marginal_tree.py:MarginalTree
"""

import itertools

import numpy as np
from scipy.sparse import csgraph

import fedgenbench as fgb


class MarginalTree(fgb.Protocol):
    """Meets every client once, and joins the columns in a tree of their strongest noisy pairs."""

    def round(self, state: dict, federation: fgb.Federation) -> dict:
        sizes, ledger = self.spec.sizes, federation.ledger
        pairs = list(itertools.combinations(range(len(sizes)), 2))

        def count(client: fgb.Client, message: None) -> np.ndarray:
            rows = client.examples.astype(np.int64)
            cells = [(rows[:, a] * sizes[b] + rows[:, b], sizes[a] * sizes[b]) for a, b in pairs]
            return np.concatenate([np.bincount(cell, minlength=size) for cell, size in cells])

        # A row moves one count of each pair by 1, so a pair costs ρ = 1 / 2σ².
        sigma = (len(pairs) / (2 * ledger.budget.rho)) ** 0.5
        step = ledger.gaussian("pairs of columns", sigma, uses=len(pairs))
        ends = np.cumsum([sizes[a] * sizes[b] for a, b in pairs])
        totals = np.split(federation.secure_sum(count, bits=24), ends[:-1])
        tables, strengths = {}, np.zeros((len(sizes), len(sizes)))
        for (a, b), total in zip(pairs, totals, strict=True):
            noisy = step.add_noise(total, federation.members).reshape(sizes[a], sizes[b])
            table = np.where(noisy > 2 * sigma, noisy, 1e-3)  # Smaller counts are mostly noise.
            apart = np.outer(table.sum(1), table.sum(0)) / table.sum()
            strengths[a, b] = 1 + max(0, abs(table - apart).sum() - sigma * table.size / 2)
            tables[a, b], tables[b, a] = table, table.T
        tree = csgraph.minimum_spanning_tree(-strengths)
        order, parents = csgraph.breadth_first_order(tree, 0, directed=False)
        links = [(parents[child], child, tables[parents[child], child]) for child in order[1:]]
        return {"links": links}

    def sample_rows(self, state: dict, count: int, rng: np.random.Generator) -> np.ndarray:
        rows = np.zeros((count, len(self.spec.sizes)), np.int64)
        first = state["links"][0][2].sum(1)
        rows[:, 0] = rng.choice(len(first), count, p=first / first.sum())
        for parent, child, table in state["links"]:
            steps = (table.cumsum(1) / table.sum(1, keepdims=True))[rows[:, parent], :-1]
            rows[:, child] = (rng.random((count, 1)) > steps).sum(1)
        return rows
