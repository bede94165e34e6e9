"""Arranges the marginals of a graphical model into a forest of cliques."""

import dataclasses
from collections.abc import Iterable, Sequence

from fedgenbench.models.marginals import Marginal, cells


def maximal_cliques(sizes: Sequence[int], marginals: Iterable[Marginal]) -> list[Marginal]:
    """Eliminates columns greedily, each time the one whose neighbourhood has the fewest cells."""
    around = {column: {column} for column in range(len(sizes))}
    for marginal in marginals:
        for column in marginal:
            around[column].update(marginal)
    costs = {column: cells(sizes, group) for column, group in around.items()}
    cliques: list[set[int]] = []
    while costs:
        column = min(costs, key=costs.__getitem__)
        clique = around.pop(column)
        del costs[column]
        for neighbour in clique - {column}:
            around[neighbour] = (around[neighbour] | clique) - {column}
            costs[neighbour] = cells(sizes, around[neighbour])
        if not any(clique <= earlier for earlier in cliques):
            cliques.append(clique)
    return [tuple(sorted(clique)) for clique in cliques]


def model_cells(sizes: Sequence[int], marginals: Iterable[Marginal]) -> int:
    return sum(cells(sizes, clique) for clique in maximal_cliques(sizes, marginals))


@dataclasses.dataclass(frozen=True)
class Node:
    """A clique, the position of its parent (None for a root), and the columns that they share."""

    clique: Marginal
    parent: int | None
    separator: Marginal


def junction_forest(sizes: Sequence[int], marginals: Iterable[Marginal]) -> list[Node]:
    """A maximum spanning forest on the number of shared columns. Parents come first."""
    waiting = [Node(clique, None, ()) for clique in maximal_cliques(sizes, marginals)]
    nodes: list[Node] = []
    while waiting:
        joined = max(waiting, key=lambda node: len(node.separator))
        waiting.remove(joined)
        for index, node in enumerate(waiting):
            shared = tuple(column for column in node.clique if column in joined.clique)
            if len(shared) > len(node.separator):
                waiting[index] = Node(node.clique, len(nodes), shared)
        nodes.append(joined)
    return nodes
