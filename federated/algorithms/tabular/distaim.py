"""DistAIM (Maddock, Cormode and Maple, 2024): AIM on the secret-shared counts of a growing pool."""

from fedgenbench.federated.algorithms.tabular.aim import AimMethod, Answers
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.privacy.ledger import Step
from fedgenbench.models.marginals import closure


class PoolMethod(AimMethod):
    """Keeps a `pool`: the exact counts of all candidates, summed over the `members` seen so far.

    The pool simulates what the aggregator holds under secret sharing. It is read only through the
    ledger's privacy steps, and is removed from the final state.
    """

    def with_newcomers(self, state: Tree, cohort: Federation) -> Tree:
        newcomers = sorted(set(cohort.members) - set(state["members"]))
        if not newcomers:
            return state
        wanted = closure([*self.columns, *self.candidates])
        sums = zip(wanted, self.summed_counts(cohort.cohort(newcomers), wanted), strict=True)
        pool = {q: counts.astype("int32") + state["pool"].get(q, 0) for q, counts in sums}
        return state | {"pool": pool, "members": sorted([*state["members"], *newcomers])}

    def answers(self, state: Tree) -> Answers:
        return state["pool"].__getitem__

    def iterate(self, state: Tree, federation: Federation) -> tuple[Tree, bool]:
        allowance, members = self.spend(state, federation), state["members"]
        state, chosen, stalled = self.improve(state, self.answers(state), members, allowance)
        return state | {"choices": [*state["choices"], (chosen, members)]}, stalled

    def finish(self, state: Tree, federation: Federation) -> Tree:
        return super().finish(state | {"pool": {}}, federation)


class DistAim(PoolMethod):
    """Each round, a cohort joins the pool, and the servers take one step of AIM on it."""

    EXACT_SIZE = True

    def start(self, federation: Federation, step: Step, sigma: float) -> Tree:
        state = self.start_on_cohorts(federation, step, sigma, "noisy_size")
        return state | {"pool": {}, "members": [], "choices": []}

    def iterate(self, state: Tree, federation: Federation) -> tuple[Tree, bool]:
        state = self.with_newcomers(state, federation.independent_cohort(self.plan.participation))
        return super().iterate(state, federation)
