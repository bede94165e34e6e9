"""The two baselines that spend their whole budget on measuring."""

from fedgenbench.federated.algorithms.tabular.marginal_method import (
    FITTING,
    ITERATING,
    MarginalMethod,
    with_counts,
)
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.privacy.ledger import Step


class RandomMarginals(MarginalMethod):
    """Each round, a cohort measures one marginal that the server draws uniformly."""

    gaussian_only = True
    settings = ITERATING

    def round_cost(self, last: bool) -> tuple[int, int]:
        return 1, 0

    def start(self, federation: Federation, step: Step, sigma: float) -> Tree:
        return self.start_on_cohorts(federation, step, sigma, "plain")

    def iterate(self, state: Tree, federation: Federation) -> tuple[Tree, bool]:
        step = federation.ledger.gaussian("random marginals", state["sigma"])
        allowed = self.within_cap(state["fit"], self.candidates, self.max_cells(federation))
        chosen = allowed[federation.rng.integers(len(allowed))]
        cohort = federation.independent_cohort(self.plan.participation)
        noisy = step.add_noise(self.summed_counts(cohort, [chosen])[0], cohort.members)
        fit = self.refitted(with_counts(state, chosen, noisy, state["sigma"], "plain")["fit"])
        return state | {"fit": fit}, self.barely_moved(state["fit"], fit, [chosen])[0]


class Independent(RandomMarginals):
    """Measures each column once, and nothing else."""

    settings = FITTING

    def round_cost(self, last: bool) -> tuple[int, int]:
        return 0, 0

    def iterate(self, state: Tree, federation: Federation) -> tuple[Tree, bool]:
        return state, False
