"""MST (McKenna, Miklau and Sheldon, 2021), on counts that are pooled as for `pooled_aim`."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from fedgenbench.federated.algorithms.tabular.marginal_method import FITTING, Plan, with_counts
from fedgenbench.federated.algorithms.tabular.pooled_aim import PooledAim
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.models.setting import Setting


class Mst(PooledAim):
    """Measures the columns, chooses a spanning tree of their most dependent pairs, and measures it.

    Each of the three takes about a third of the budget. A client uploads its counts of all pairs.
    """

    settings = FITTING | {"training.rounds": Setting(10, "Cohorts to pool.", minimum=1, smoke=3)}

    def __init__(self, spec: Any, plan: Plan) -> None:
        super().__init__(spec, dataclasses.replace(plan, measuring_share=2 / 3), upload_kilobytes=0)
        self.candidates = list(itertools.combinations(range(len(self.sizes)), 2))

    def round_cost(self, last: bool) -> tuple[int, int]:
        edges = last * (len(self.sizes) - 1)
        return edges, edges

    def iterate(self, state: Tree, federation: Federation) -> tuple[Tree, bool]:
        if not (edges := self.round_cost(state["spent"])[0]):
            return state, False
        selection = federation.ledger.selection("choosing marginals", state["eta"], edges)
        measurement = federation.ledger.gaussian("chosen marginals", state["sigma"], edges)
        model, answers, members = self.table_model(state), self.answers(state), state["members"]
        errors = {
            q: abs(answers(q) - state["rows"] * model.marginal(q)).sum() for q in self.candidates
        }
        trees = np.arange(len(self.sizes))  # That of each column.
        for _ in range(edges):
            allowed = [q for q in self.candidates if trees[q[0]] != trees[q[1]]]
            chosen = allowed[selection.choose(np.array([errors[q] for q in allowed]), 1, members)]
            trees[trees == trees[chosen[0]]] = trees[chosen[1]]
            noisy = measurement.add_noise(answers(chosen), members)
            state = with_counts(state, chosen, noisy, state["sigma"], "plain")
            state = state | {"choices": [*state["choices"], (chosen, members)]}
        return state, False
