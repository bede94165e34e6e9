"""The base of the methods that choose marginals, measure them with noise, and fit a model.

A table's state, which the server or a client holds, has the model's `fit` and the table's number
of `rows`. That number is declared or a noisy estimate, never the true one.
"""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.federated.privacy.budget import noise_scales
from fedgenbench.federated.privacy.ledger import Step
from fedgenbench.models import marginals, private_pgm
from fedgenbench.models.graphical_model import GraphicalModel
from fedgenbench.models.junction_tree import maximal_cliques, model_cells
from fedgenbench.models.marginals import Marginal
from fedgenbench.models.private_pgm import Fit
from fedgenbench.models.setting import Setting

COUNT_BITS = 24
"""The width of a count in a secure sum, which bounds the rows of a table."""

ANNEALED = 0
"""For `rounds`: the noise is lowered until the budget runs out."""

_ANNEALED_ROUNDS_A_COLUMN = 8
MEAN_NOISE = math.sqrt(2 / math.pi)


@dataclasses.dataclass(frozen=True)
class Plan:
    """How a method spends its budget and its time: the settings below, and a cohort's share."""

    rounds: int = 1
    participation: float = 1.0
    measuring_share: float = 0.9
    model_megabytes: float = 80.0
    iterations: int = 50
    final_iterations: int = 500


FITTING = {"final_iterations": Setting(500, "Of the last fit.", minimum=1, smoke=20)}
ITERATING = FITTING | {
    "iterations": Setting(50, "Of the fit after each round.", minimum=1, smoke=10),
    "model_megabytes": Setting(80.0, "The cap on its size, in MiB.", above=0, maximum=2048),
    "training.rounds": Setting(10, "0 to anneal the noise instead.", minimum=0, smoke=3),
}


class MarginalMethod(Protocol):
    """Measures every column at the start, and then calls `iterate` once each round.

    Besides `fit` and `rows`, the server's state has the noise scales `sigma` and `eta`, and
    whether the budget is `spent`.
    """

    privacy_units: ClassVar[Sequence[str]] = ("row",)
    can_release = True
    settings = ITERATING | {
        "training.measuring_share": Setting(
            0.9, "The rest of the budget is for choosing.", minimum=0.01, maximum=0.99
        ),
    }

    def __init__(self, spec: Any, plan: Plan) -> None:
        super().__init__(spec)
        self.plan = plan
        self.sizes = spec.sizes
        self.columns = [(column,) for column in range(len(spec.sizes))]
        self.candidates = marginals.closure(spec.workload)
        self.weights = {q: marginals.weight(q, spec.workload) for q in self.candidates}
        self.rounds = plan.rounds or _ANNEALED_ROUNDS_A_COLUMN * len(self.columns)

    def round_cost(self, last: bool) -> tuple[int, int]:
        """How many measurements and selections a client can take part in, in one round."""
        return 1, 1

    def start(self, federation: Federation, step: Step, sigma: float) -> Tree:
        """Measures the columns, and returns the method's own first state."""
        raise NotImplementedError

    def iterate(self, state: Tree, federation: Federation) -> tuple[Tree, bool]:
        """Runs one round. Returns the new state, and whether the model barely changed."""
        raise NotImplementedError

    def finish(self, state: Tree, federation: Federation) -> Tree:
        fit = private_pgm.refitted(state["fit"], self.sizes, self.plan.final_iterations)
        return state | {"fit": fit}

    def initial_state(self, federation: Federation) -> Tree:
        costs = [self.round_cost(last=False)] * (self.rounds - 1) + [self.round_cost(last=True)]
        measurements, selections = np.sum(costs, axis=0).tolist()
        rho, fraction = federation.ledger.budget.rho, self.plan.measuring_share
        sigma, eta = noise_scales(rho, len(self.columns) + measurements, selections, fraction)
        step = federation.ledger.gaussian("columns at the start", sigma, len(self.columns))
        with federation.phase("start_up"):
            state = self.start(federation, step, sigma)
        return state | {"sigma": sigma, "eta": eta, "spent": False, "rounds": 0}

    def round(self, state: Tree, federation: Federation) -> Tree:
        state = state | {"rounds": state["rounds"] + 1, "spent": state["rounds"] + 1 == self.rounds}
        if self.plan.rounds == ANNEALED:
            left = federation.ledger.budget.rho - federation.ledger.rho_spent
            measurements, selections = self.round_cost(last=False)
            cost = measurements / (2 * state["sigma"] ** 2) + selections * state["eta"] ** 2 / 8
            if state["spent"] or left < 2 * cost:
                scales = noise_scales(left, *self.round_cost(last=True), self.plan.measuring_share)
                state |= {"sigma": scales[0], "eta": scales[1], "spent": True}
        federation.log(sigma=state["sigma"])
        state, stalled = self.iterate(state, federation)
        if self.plan.rounds == ANNEALED and stalled:
            state = state | {"sigma": state["sigma"] / 2, "eta": state["eta"] * 2}
        federation.log(rho_spent=federation.ledger.rho_spent)
        return self.finish(state, federation) if state["spent"] else state

    def finished(self, state: Tree) -> bool:
        return state["spent"]

    def publish(self, state: Tree) -> Tree:
        return private_pgm.parameters_of(state.get("fit", {}))

    def table_model(self, state: Tree) -> GraphicalModel:
        return GraphicalModel(self.sizes, private_pgm.parameters_of(state["fit"]))

    def sample_rows(self, state: Tree, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.table_model(state).sample(count, rng)

    def estimated_rows(self, state: Tree) -> float:
        return state["rows"]

    def marginal_choices(self, state: Tree) -> list[tuple[Marginal, list[int]]]:
        """Each chosen marginal, with the clients on whose rows it was chosen."""
        return state.get("choices", [])

    def refitted(self, fit: Fit) -> Fit:
        return private_pgm.refitted(fit, self.sizes, self.plan.iterations)

    def summed_counts(self, cohort: Federation, wanted: Sequence[Marginal]) -> list[np.ndarray]:
        """The cohort's exact counts, by a secure sum. Use them only through a privacy step."""

        def count(client: Client, message: None) -> np.ndarray:
            counts = [marginals.counts(client.examples, self.sizes, q) for q in wanted]
            return np.concatenate(counts)

        ends = np.cumsum([marginals.cells(self.sizes, q) for q in wanted])
        return np.split(cohort.secure_sum(count, bits=COUNT_BITS), ends[:-1])

    def start_on_cohorts(self, federation: Federation, step: Step, sigma: float, rule: str) -> Tree:
        """Measures each column on a cohort of its own."""
        measured, estimates = [], []
        for draw, column in enumerate(self.columns):
            cohort = federation.independent_cohort(self.plan.participation, draw)
            (exact,) = self.summed_counts(cohort, [column])
            measured.append((column, exact, step.add_noise(exact, cohort.members)))
            estimates.append(measured[-1][2].sum() * len(federation) / len(cohort))
        state: Tree = {"fit": {}, "rows": self.spec.rows or max(1.0, float(np.mean(estimates)))}
        for column, exact, noisy in measured:
            state = with_counts(state, column, noisy, sigma, rule, exact.sum())
        return state | {"fit": self.refitted(state["fit"])}

    def max_cells(self, federation: Federation) -> float:
        """The cap on the model's size, which grows in proportion to the budget spent."""
        ledger = federation.ledger
        return self.plan.model_megabytes * 2**20 / 8 * ledger.rho_spent / ledger.budget.rho

    def within_cap(
        self, measured: Iterable[Marginal], wanted: Iterable[Marginal], max_cells: float
    ) -> list[Marginal]:
        """The `wanted` marginals that lie inside a clique, or keep the model within the cap."""
        known = list(measured)
        cliques = list(map(set, maximal_cliques(self.sizes, known)))
        return [
            q
            for q in wanted
            if any(clique.issuperset(q) for clique in cliques)
            or model_cells(self.sizes, [*known, q]) <= max_cells
        ]

    def scores(self, allowed: Sequence[Marginal], errors: Any, sigma: float) -> np.ndarray:
        """Each marginal's weight, times its error minus the noise that measuring would add."""
        noise = [MEAN_NOISE * sigma * marginals.cells(self.sizes, q) for q in allowed]
        return np.array([self.weights[q] for q in allowed]) * (np.array(errors) - noise)

    def max_weight(self, allowed: Sequence[Marginal]) -> int:
        return max(self.weights[q] for q in allowed)

    def barely_moved(self, before: Fit, after: Fit, measured: Sequence[Marginal]) -> list[bool]:
        """For each new measurement: did the model move by no more than its expected noise?"""
        if self.plan.rounds != ANNEALED:  # Only annealing uses the answer.
            return [False] * len(measured)
        old, new = (self.table_model({"fit": fit}) for fit in (before, after))
        verdicts = []
        for q in measured:
            now, earlier = (fit[q].precision if q in fit else 0 for fit in (after, before))
            gained, moved = now - earlier, abs(new.marginal(q) - old.marginal(q)).sum()
            dropped = gained <= 0  # Such a measurement is all noise.
            verdicts.append(dropped or moved <= MEAN_NOISE * len(after[q].shares) * gained**-0.5)
        return verdicts


def worthwhile_marginals(rows: float, rho: float) -> float:
    """How many to measure. More rows or budget buy more marginals and less noise alike."""
    return 0.75 * math.sqrt(rows * math.sqrt(2 * rho))


def with_counts(
    state: Tree, marginal: Marginal, noisy: np.ndarray, sigma: float, rule: str, true_rows: int = 0
) -> Tree:
    """Adds a noisy marginal to the state's measurements, unless its total is not positive.

    The `rule` says how many rows the measurement stands for, which sets its weight in the fit:
    `plain`, the whole table's; `noisy_size`, its own total; or `true_size`, the `true_rows`, which
    is not private.
    """
    total = noisy.sum()
    size = {"plain": state["rows"], "noisy_size": total, "true_size": true_rows}[rule]
    if total <= 0 or size <= 0:
        return state
    fit = private_pgm.with_measurement(state["fit"], marginal, noisy / total, sigma / float(size))
    return state | {"fit": fit}
