"""AIM (McKenna et al., 2022), run by each holder of rows on its own."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fedgenbench.federated.algorithms.tabular.marginal_method import MarginalMethod, with_counts
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.privacy.ledger import Step
from fedgenbench.models import marginals
from fedgenbench.models.marginals import Marginal

Answers = Callable[[Marginal], np.ndarray]
"""Gives the exact counts of some rows."""


class Allowance(NamedTuple):
    """The privacy steps, noise scale and model size that one iteration of AIM may use."""

    selection: Step
    measurement: Step
    sigma: float
    max_cells: float


class AimMethod(MarginalMethod):
    """AIM's steps, on any source of exact counts: one client's rows, or a pool of clients."""

    EXACT_SIZE = False
    """Whether errors are computed at the true number of rows. One row changes that number too,
    which doubles their sensitivity."""

    def measure_columns(
        self, answers: Answers, members: Sequence[int], step: Step, sigma: float
    ) -> Tree:
        """Measures each column and fits a model. `rows` is a weighted mean of noisy totals."""
        noisy = [step.add_noise(answers(column), members) for column in self.columns]
        total = np.average([counts.sum() for counts in noisy], weights=1 / np.array(self.sizes))
        state: Tree = {"fit": {}, "rows": max(1.0, float(total))}
        for column, counts in zip(self.columns, noisy, strict=True):
            state = with_counts(state, column, counts, sigma, "plain")
        return state | {"fit": self.refitted(state["fit"])}

    def spend(self, state: Tree, federation: Federation) -> Allowance:
        selection = federation.ledger.selection("choosing marginals", state["eta"])
        measurement = federation.ledger.gaussian("chosen marginals", state["sigma"])
        return Allowance(selection, measurement, state["sigma"], self.max_cells(federation))

    def improve(
        self, state: Tree, answers: Answers, members: Sequence[int], allowance: Allowance
    ) -> tuple[Tree, Marginal, bool]:
        """Measures one marginal. Returns the new state, that marginal, and whether it stalled."""
        model = self.table_model(state)
        allowed = self.within_cap(state["fit"], self.candidates, allowance.max_cells)
        size = answers(self.columns[0]).sum() if self.EXACT_SIZE else state["rows"]
        errors = [abs(answers(q) - size * model.marginal(q)).sum() for q in allowed]
        scores = self.scores(allowed, errors, allowance.sigma)
        sensitivity = (1 + self.EXACT_SIZE) * self.max_weight(allowed)
        chosen = allowed[allowance.selection.choose(scores, sensitivity, members)]

        noisy = allowance.measurement.add_noise(answers(chosen), members)
        rule = "noisy_size" if self.EXACT_SIZE else "plain"
        fit = self.refitted(with_counts(state, chosen, noisy, allowance.sigma, rule)["fit"])
        return state | {"fit": fit}, chosen, self.barely_moved(state["fit"], fit, [chosen])[0]


class LocalAim(AimMethod):
    """Each client runs AIM on its own rows, and sends nothing. With one client, it is central."""

    def table_state(self, client: Client) -> Tree:
        return client.state

    def _answers(self, client: Client) -> Answers:
        return lambda marginal: marginals.counts(client.examples, self.sizes, marginal)

    def start(self, federation: Federation, step: Step, sigma: float) -> Tree:
        def measure(client: Client, message: None) -> None:
            answers = self._answers(client)
            client.state.update(self.measure_columns(answers, [client.index], step, sigma))

        federation.run(measure)
        return {}

    def iterate(self, state: Tree, federation: Federation) -> tuple[Tree, bool]:
        allowance = self.spend(state, federation)

        def improve(client: Client, message: None) -> np.int32:
            answers, members = self._answers(client), [client.index]
            improved, _, stalled = self.improve(client.state, answers, members, allowance)
            client.state.update(improved)
            return np.int32(stalled)

        # The clients share one schedule only so that the simulation can keep them in step.
        with federation._scoring():
            return state, 2 * federation.sum(improve) >= len(federation)

    def finish(self, state: Tree, federation: Federation) -> Tree:
        finish = super().finish
        federation.run(lambda client, _: client.state.update(finish(client.state, federation)))
        return state
