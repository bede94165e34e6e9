"""A distribution over coded rows, p(x) ∝ exp Σ θ_q(x_q), with exact inference and sampling."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fedgenbench.models.junction_tree import junction_forest
from fedgenbench.models.marginals import Marginal, cell_of, cells


class _Layout(NamedTuple):
    """Places some columns in a clique's table: their broadcast shape, and the other axes."""

    shape: tuple[int, ...]
    others: tuple[int, ...]


class Structure:
    """The junction forest of some marginals, laid out for many passes of belief propagation."""

    def __init__(self, sizes: Sequence[int], marginals: Sequence[Marginal]) -> None:
        self.sizes = tuple(sizes)
        self.nodes = junction_forest(sizes, marginals)
        self._shapes = [tuple(sizes[column] for column in node.clique) for node in self.nodes]
        self._homes = [self._layout(self._smallest_around(q), q) for q in marginals]
        self._below = [self._layout(idx, node.separator)[1] for idx, node in enumerate(self.nodes)]
        self._above = [self._layout(node.parent or 0, node.separator)[1] for node in self.nodes]

    def _smallest_around(self, marginal: Marginal) -> int:
        around = (idx for idx, node in enumerate(self.nodes) if set(marginal) <= set(node.clique))
        return min(around, key=lambda idx: cells(self.sizes, self.nodes[idx].clique))

    def _layout(self, idx: int, columns: Marginal) -> tuple[int, _Layout]:
        clique = self.nodes[idx].clique
        shape = tuple(self.sizes[column] if column in columns else 1 for column in clique)
        return idx, _Layout(shape, tuple(i for i, c in enumerate(clique) if c not in columns))

    def collect(self, parameters: Sequence[np.ndarray]) -> tuple[list[np.ndarray], float]:
        """The upward pass, in log space: each clique given its separator, and log Z."""
        tables = [np.zeros(shape) for shape in self._shapes]
        for (idx, layout), parameter in zip(self._homes, parameters, strict=True):
            tables[idx] += parameter.reshape(layout.shape)
        log_z = 0.0
        for idx in reversed(range(len(tables))):
            table, axes, parent = tables[idx], self._below[idx].others, self.nodes[idx].parent
            peak = np.maximum.reduce(table, axes, keepdims=True)
            table -= peak
            total = np.add.reduce(np.exp(table, out=table), axes, keepdims=True)
            table /= total
            message = np.log(total) + peak
            if parent is None:
                log_z += message.item()
            else:
                tables[parent] += message.reshape(self._above[idx].shape)
        return tables, log_z

    def distribute(self, conditionals: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The downward pass: each clique's marginal."""
        joints = list(conditionals)
        for idx, node in enumerate(self.nodes):
            if node.parent is not None:
                shared = np.add.reduce(joints[node.parent], self._above[idx].others)
                joints[idx] = joints[idx] * shared.reshape(self._below[idx].shape)
        return joints

    def marginals(self, parameters: Sequence[np.ndarray]) -> np.ndarray:
        """The probabilities of the marginals that the structure was built from, concatenated."""
        joints = self.distribute(self.collect(parameters)[0])
        parts = [np.add.reduce(joints[idx], layout.others) for idx, layout in self._homes]
        return np.concatenate(parts, axis=None)


class _Factor(NamedTuple):
    columns: Marginal
    table: np.ndarray


def _product(first: _Factor, second: _Factor, kept: set[int]) -> _Factor:
    """Their product, summed over the columns that are not `kept`."""
    axes = {c: idx for idx, c in enumerate(sorted({*first.columns, *second.columns}))}
    columns = tuple(column for column in axes if column in kept)
    a, b, out = ([axes[c] for c in group] for group in (first.columns, second.columns, columns))
    return _Factor(columns, np.einsum(first.table, a, second.table, b, out))


_ONE = _Factor((), np.ones(()))
_RULED_OUT = -1e6  # Its exponential is 0, but unlike −∞ it can be subtracted from itself.


class GraphicalModel:
    """The distribution with these `parameters`: a flat array θ_q for each marginal q."""

    def __init__(self, sizes: Sequence[int], parameters: Mapping[Marginal, np.ndarray]) -> None:
        self.sizes = tuple(sizes)
        self._parameters = parameters
        structure = Structure(sizes, list(parameters))
        self._nodes = structure.nodes
        self._conditionals, self._log_z = structure.collect(list(parameters.values()))
        self._joints = structure.distribute(self._conditionals)
        self._messages: dict[tuple[int, frozenset[int]], _Factor] = {}
        self._children: list[list[int]] = [[] for _ in self._nodes]
        self._reach = [set(node.clique) for node in self._nodes]  # The columns of each subtree.
        for idx, node in reversed(list(enumerate(self._nodes))):
            if node.parent is not None:
                self._children[node.parent].append(idx)
                self._reach[node.parent] |= self._reach[idx]

    def given(self, column: int, allowed: np.ndarray) -> "GraphicalModel":
        """The distribution of the rows whose `column` has one of the `allowed` codes."""
        theta = self._parameters.get((column,), 0) + np.where(allowed, 0, _RULED_OUT)
        return GraphicalModel(self.sizes, {**self._parameters, (column,): theta})

    def marginal(self, marginal: Marginal) -> np.ndarray:
        """The flat probabilities of any marginal, by variable elimination along the forest."""
        parts = [
            self._within_tree(idx, wanted)
            for idx, node in enumerate(self._nodes)
            if node.parent is None and (wanted := self._reach[idx].intersection(marginal))
        ]
        parts.sort(key=lambda part: part.table.size)
        return functools.reduce(lambda a, b: _product(a, b, set(marginal)), parts).table.ravel()

    def _within_tree(self, idx: int, wanted: set[int]) -> _Factor:
        for child in self._children[idx]:
            if wanted <= self._reach[child]:
                return self._within_tree(child, wanted)
        return self._eliminate(idx, self._joints[idx], wanted, wanted)

    def _eliminate(self, idx: int, table: np.ndarray, wanted: set[int], kept: set[int]) -> _Factor:
        """Extends a clique's table by the `wanted` columns below it, and sums out the rest."""
        clique = self._nodes[idx].clique
        messages = [
            self._message(child, frozenset(below))
            for child in self._children[idx]
            if (below := (wanted & self._reach[child]).difference(clique))
        ]
        factor = _Factor(clique, table)
        for done, message in enumerate([_ONE, *messages]):
            factor = _product(factor, message, kept.union(*(m.columns for m in messages[done:])))
        return factor

    def _message(self, idx: int, wanted: frozenset[int]) -> _Factor:
        """The `wanted` columns of a subtree, given its separator."""
        if (idx, wanted) not in self._messages:
            kept = {*wanted, *self._nodes[idx].separator}
            message = self._eliminate(idx, self._conditionals[idx], set(wanted), kept)
            self._messages[idx, wanted] = message
        return self._messages[idx, wanted]

    def log_likelihood(self, rows: np.ndarray) -> np.ndarray:
        terms = (theta[cell_of(rows, self.sizes, q)] for q, theta in self._parameters.items())
        return sum(terms, np.zeros(len(rows))) - self._log_z

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Rows whose counts are the expected ones, rounded at random, column by column."""
        rows = np.zeros((count, len(self.sizes)), np.int16, order="F")
        for node, conditional in zip(self._nodes, self._conditionals, strict=True):
            known = list(node.separator)
            for column in (column for column in node.clique if column not in node.separator):
                joint = _product(_Factor(node.clique, conditional), _ONE, {*known, column})
                table = np.moveaxis(joint.table, joint.columns.index(column), -1)
                groups = cell_of(rows, self.sizes, sorted(known))
                rows[:, column] = allocate(table.reshape(-1, self.sizes[column]), groups, rng)
                known.append(column)
        return rows


def allocate(weights: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A value for each row. Within a group, each value's count is within 1 of its expectation."""
    present, sizes = np.unique(groups, return_counts=True)
    ends = weights[present].cumsum(axis=1)
    ends = np.floor(ends / ends[:, -1:] * sizes[:, None] + rng.random((len(present), 1)))
    amounts = np.diff(np.minimum(ends, sizes[:, None]), axis=1, prepend=0).astype(np.int64)
    shuffled = rng.permutation(len(groups))
    values = np.empty(len(groups), np.int16)
    places = shuffled[np.argsort(groups[shuffled], kind="stable")]
    values[places] = np.repeat(np.tile(np.arange(weights.shape[1]), len(present)), amounts.ravel())
    return values
