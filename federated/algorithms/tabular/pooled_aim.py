"""Our own method: pool a few kilobytes from every client that is met, and only then run AIM."""

import dataclasses
from typing import Any

from fedgenbench.federated.algorithms.tabular.distaim import PoolMethod
from fedgenbench.federated.algorithms.tabular.marginal_method import COUNT_BITS, Plan
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.privacy.ledger import Step
from fedgenbench.models.marginals import Marginal, cells, closure, draw_workload
from fedgenbench.models.setting import Setting


class PooledAim(PoolMethod):
    """Pools counts from the same cohorts as the other methods, then runs AIM on the pool.

    A client uploads once: its counts of every column, and of the smallest candidates that fit in
    `upload_kilobytes`. Larger marginals would drown in noise anyway. That choice depends on no
    data, so the run is central AIM on the pooled clients' rows, with the same guarantee.

    With `for_label`, its workload is every triple that holds the label, and at the start it
    measures each column together with the label.
    """

    settings = PoolMethod.settings | {
        "training.upload_kilobytes": Setting(90.0, "A client's one upload.", above=0),
        "training.for_label": Setting(False, "Spend the budget on marginals with the label."),
    }

    def __init__(
        self, spec: Any, plan: Plan, *, upload_kilobytes: float, for_label: bool = False
    ) -> None:
        if for_label:
            triples = draw_workload(len(spec.sizes), len(spec.sizes) ** 2, 0, spec.label)
            spec = dataclasses.replace(spec, workload=tuple(triples))
        super().__init__(spec, plan)
        if for_label:
            self.columns = [tuple(sorted({*column, spec.label})) for column in self.columns]
        chosen: set[Marginal] = set(closure(self.columns))
        room = upload_kilobytes * 8000 / COUNT_BITS - sum(cells(self.sizes, q) for q in chosen)
        # Subsets come before their supersets, so the choice is closed downwards.
        for q in sorted(self.candidates, key=lambda q: (cells(self.sizes, q), len(q))):
            if q not in chosen and (room := room - cells(self.sizes, q)) >= 0:
                chosen.add(q)
        self.candidates = [q for q in self.candidates if q in chosen]

    def start(self, federation: Federation, step: Step, sigma: float) -> Tree:
        state: Tree = {"pool": {}, "members": [], "choices": []}
        fraction = self.plan.participation
        for draw in range(len(self.columns)):
            state = self.with_newcomers(state, federation.independent_cohort(fraction, draw))
        return state

    def round(self, state: Tree, federation: Federation) -> Tree:
        """Adds a cohort to the pool. After the last cohort, the aggregator runs all of AIM."""
        state = self.with_newcomers(state, federation.independent_cohort(self.plan.participation))
        federation.log(pooled_clients=len(state["members"]))
        if federation.round < (self.plan.rounds or len(self.columns)):
            return state
        step, members = federation.ledger.find_step("columns at the start"), state["members"]
        state = state | self.measure_columns(self.answers(state), members, step, state["sigma"])
        while not state["spent"]:
            state = super().round(state, federation)
        return state | {"rows": self.spec.rows or state["rows"] * len(federation) / len(members)}

    def table_model(self, state: Tree) -> Any:
        return super().table_model(state) if "fit" in state else None
