"""AugFLAIM: FLAIM whose clients subtract their skew, how unusual their rows are, from errors."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedgenbench.federated.algorithms.tabular.flaim import WEIGHTING, NaiveFlaim
from fedgenbench.federated.algorithms.tabular.marginal_method import with_counts
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.privacy.ledger import Step
from fedgenbench.models import marginals
from fedgenbench.models.marginals import Marginal


class OracleFlaim(NaiveFlaim):
    """Measures skew against the true pooled table, so it is not private."""

    privacy_units = ()
    can_release = False
    settings = NaiveFlaim.settings | {
        "training.weighting": dataclasses.replace(
            WEIGHTING, choices=("true_size", *WEIGHTING.choices)
        )
    }
    ERROR_TERMS = 2

    def reveal_pooled_rows(self, rows: np.ndarray) -> None:
        """Receives the true pooled table, before the first round."""
        self._truth = functools.cache(
            lambda q: marginals.counts(rows, self.sizes, q) / max(1, len(rows))
        )

    def skews(self, rows: np.ndarray, allowed: Sequence[Marginal], references: Tree) -> Any:
        return [marginals.distance(rows, self.sizes, q, self._truth(q), len(rows)) for q in allowed]


class PrivateFlaim(NaiveFlaim):
    """Measures skew column by column, against noisy estimates that each cohort refreshes.

    The state has each column's `first` estimate, and the sum of the `later` ones.
    """

    ERROR_TERMS = 2

    def round_cost(self, last: bool) -> tuple[int, int]:
        measurements, selections = super().round_cost(last)
        return measurements + (0 if last else len(self.columns)), selections

    def start(self, federation: Federation, step: Step, sigma: float) -> Tree:
        state = super().start(federation, step, sigma)
        zeros = [np.zeros(size) for size in self.sizes]
        pairs = zip(self.columns, zeros, strict=True)
        first = [state["fit"][q].shares if q in state["fit"] else none for q, none in pairs]
        return state | {"first": first, "later": zeros}

    def wanted(self) -> list[Marginal]:
        return [q for q in self.candidates if len(q) > 1]

    def references(self, state: Tree) -> Tree:
        pairs = zip(state["first"], state["later"], strict=True)
        estimates = [later if later.any() else first for first, later in pairs]
        return np.concatenate(estimates).astype(np.float32)

    def skews(self, rows: np.ndarray, allowed: Sequence[Marginal], references: Tree) -> Any:
        by_column, estimates = [], np.split(references, np.cumsum(self.sizes))
        for q, estimate in zip(self.columns, estimates, strict=False):
            # The bound on sensitivity needs a true distribution.
            p = estimate.clip(0).astype(float) if estimate.max() > 0 else np.ones(len(estimate))
            by_column.append(marginals.distance(rows, self.sizes, q, p / p.sum(), len(rows)))
        return [sum(by_column[column] for column in q) / len(q) for q in allowed]

    def after_choices(self, state: Tree, cohort: Federation) -> Tree:
        if state["spent"]:
            return state
        sigma, later = state["sigma"], list(state["later"])
        step = cohort.ledger.gaussian("columns, refreshed", sigma, len(self.columns))
        for q, exact in zip(self.columns, self.summed_counts(cohort, self.columns), strict=True):
            noisy = step.add_noise(exact, cohort.members)
            state = with_counts(state, q, noisy, sigma, self._weighting, exact.sum())
            if noisy.sum() > 0:
                later[q[0]] = later[q[0]] + noisy / noisy.sum()
        return state | {"later": later}
