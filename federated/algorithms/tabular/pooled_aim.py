"""Our own method: pool small marginals from every client that is met, and only then run AIM."""

import dataclasses
import itertools
from typing import Any

from fedgenbench.federated.algorithms.tabular.distaim import PoolMethod
from fedgenbench.federated.algorithms.tabular.marginal_method import (
    COUNT_BITS,
    Plan,
    with_counts,
    worthwhile_marginals,
)
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.privacy.ledger import Step
from fedgenbench.models.marginals import Marginal, cells, closure, draw_workload, weight
from fedgenbench.models.setting import Setting

_SMALL_PAIR = 1600  # Cells.
_MOST_A_COLUMN = 3  # Measured marginals.


class PooledAim(PoolMethod):
    """Pools counts from the same cohorts as the other methods, then runs AIM on the pool.

    A client uploads once: its counts of every column and small pair, and of the smallest
    candidates that fit in `upload_kilobytes`. Larger marginals would drown in noise anyway. That
    choice depends on no data, so the run is central AIM on the pooled clients' rows.

    With `for_label`, its workload is every triple that holds the label, and at the start it
    measures each column together with the label.
    """

    settings = PoolMethod.settings | {
        "training.upload_kilobytes": Setting(
            90.0, "A client's upload, besides small pairs.", above=0
        ),
        "training.marginals_a_round": Setting(
            0, "0 sets it by the width and budget.", minimum=0, maximum=1000
        ),
        "training.for_label": Setting(False, "Spend the budget on marginals with the label."),
    }

    def __init__(
        self,
        spec: Any,
        plan: Plan,
        *,
        upload_kilobytes: float,
        for_label: bool = False,
        marginals_a_round: int = 1,
        rho: float = 0.0,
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
        width = len(self.sizes)
        if not for_label:  # As if the workload held every pair too.
            pairs = itertools.combinations(range(width), 2)
            chosen.update(q for q in pairs if cells(self.sizes, q) <= _SMALL_PAIR)
            self.candidates = closure([*self.candidates, *chosen])
            self.weights = {q: weight(q, spec.workload) + len(q) * width for q in self.candidates}
        self.candidates = [q for q in self.candidates if q in chosen]
        worth = worthwhile_marginals(spec.rows, rho) if spec.rows else width
        in_all = min(worth, _MOST_A_COLUMN * width, len(self.candidates))
        self.count = marginals_a_round or max(1, round(in_all / self.rounds))

    def round_cost(self, last: bool) -> tuple[int, int]:
        return self.count, self.count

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

    def iterate(self, state: Tree, federation: Federation) -> tuple[Tree, bool]:
        """Measures several marginals for one fit. None has two columns of those before it."""
        selection = federation.ledger.selection("choosing marginals", state["eta"], self.count)
        measurement = federation.ledger.gaussian("chosen marginals", state["sigma"], self.count)
        model, answers, members = self.table_model(state), self.answers(state), state["members"]
        before, cap = state["fit"], self.max_cells(federation)
        allowed = self.within_cap(before, self.candidates, cap)
        errors = [abs(answers(q) - state["rows"] * model.marginal(q)).sum() for q in allowed]
        scores, sensitivity = self.scores(allowed, errors, state["sigma"]), self.max_weight(allowed)
        measured, seen = [], set[int]()
        for _ in range(self.count):
            fresh = [i for i, q in enumerate(allowed) if len(seen.intersection(q)) < 2]
            chosen = allowed[fresh[selection.choose(scores[fresh], sensitivity, members)]]
            seen.update(chosen)
            if self.within_cap(state["fit"], [chosen], cap):
                noisy = measurement.add_noise(answers(chosen), members)
                state = with_counts(state, chosen, noisy, state["sigma"], "plain")
                measured.append(chosen)
        choices = [*state["choices"], *((q, members) for q in measured)]
        fit = self.refitted(state["fit"])
        return state | {"fit": fit, "choices": choices}, all(
            self.barely_moved(before, fit, measured)
        )

    def table_model(self, state: Tree) -> Any:
        return super().table_model(state) if "fit" in state else None
