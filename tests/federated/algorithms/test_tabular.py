import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgenbench.data.tables.schema import TableSpec
from fedgenbench.federated.algorithms.tabular.aim import Allowance, LocalAim
from fedgenbench.federated.algorithms.tabular.augflaim import OracleFlaim, PrivateFlaim
from fedgenbench.federated.algorithms.tabular.distaim import DistAim
from fedgenbench.federated.algorithms.tabular.dp_ctgan import DpCtgan
from fedgenbench.federated.algorithms.tabular.flaim import NaiveFlaim
from fedgenbench.federated.algorithms.tabular.marginal_method import ANNEALED, Plan, with_counts
from fedgenbench.federated.algorithms.tabular.mst import Mst
from fedgenbench.federated.algorithms.tabular.pooled_aim import PooledAim
from fedgenbench.federated.algorithms.tabular.unchosen_marginals import Independent, RandomMarginals
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.privacy.budget import Budget
from fedgenbench.federated.privacy.ledger import Ledger
from fedgenbench.federated.privacy.noise import SeededNoise
from fedgenbench.federated.runtime.meter import Traffic
from fedgenbench.models import marginals
from fedgenbench.models.junction_tree import model_cells

SIZES = (3, 3, 4, 2)
SPEC = TableSpec(tuple("abcd"), SIZES, None, None, tuple(itertools.combinations(range(4), 3)))


def table(count, seed=0):
    """The second column copies the first."""
    rows = np.random.default_rng(seed).integers(SIZES, size=(count, 4))
    rows[:, 1] = rows[:, 0]
    return rows


def flaim(kind, plan, local_steps=1):
    return kind(SPEC, plan, local_steps=local_steps, weighting="noisy_size", stalled_share=0)


def play(runtime, method, epsilon=5.0, sizes=(900, 0, 400, 3, 700, 500), unit="row"):
    population = Population(runtime, [table(n, n) for n in sizes], 0, "test")
    population.ledger = Ledger(Budget(epsilon, 1e-5, unit), SeededNoise(0), len(sizes))
    state = method.initial_state(Federation(population, 0))
    for number in range(1, method.rounds + 1):
        if not method.finished(state):
            state = method.round(state, Federation(population, number))
    return state, population


METHODS = {
    "distaim": lambda plan: DistAim(SPEC, plan),
    "pooled": lambda plan: PooledAim(SPEC, plan, upload_kilobytes=0.2),
    "naive": lambda plan: flaim(NaiveFlaim, plan),
    "private": lambda plan: flaim(PrivateFlaim, plan),
    "private, 3 steps": lambda plan: flaim(PrivateFlaim, plan, 3),
    "random": lambda plan: RandomMarginals(SPEC, plan),
}


@pytest.mark.parametrize("rounds", [8, ANNEALED])
@pytest.mark.parametrize("name", METHODS)
def test_spends_exactly_its_budget_and_finds_the_dependence(runtime, name, rounds):
    method = METHODS[name](Plan(rounds, participation=0.5, iterations=15, final_iterations=100))
    state, population = play(runtime, method)
    assert population.ledger.rho_spent == pytest.approx(population.ledger.budget.rho, rel=1e-9)
    rows = method.sample_rows(state, 1000, np.random.default_rng(0))
    assert np.mean(rows[:, 0] == rows[:, 1]) > 0.85
    assert 1500 < method.estimated_rows(state) < 3500 and not state.get("pool")


def test_mst_measures_a_spanning_tree_that_holds_the_dependence(runtime):
    state, population = play(runtime, Mst(SPEC, Plan(3, final_iterations=50)))
    edges = [q for q in state["fit"] if len(q) == 2]
    assert (0, 1) in edges and len(edges) == 3 and set().union(*edges) == {0, 1, 2, 3}
    shares = [entry["rho"] / population.ledger.budget.rho for entry in population.ledger.entries]
    assert shares == pytest.approx([2 / 3 * 4 / 7, 1 / 3, 2 / 3 * 3 / 7])


def test_for_the_label_every_column_is_measured_with_it(runtime):
    spec, plan = dataclasses.replace(SPEC, label=2), Plan(2, iterations=5, final_iterations=5)
    state, population = play(runtime, PooledAim(spec, plan, upload_kilobytes=90, for_label=True))
    assert {(0, 2), (1, 2), (2,), (2, 3)} <= state["fit"].keys()
    assert all(2 in q for q in state["fit"] if len(q) == 3)
    assert population.ledger.rho_spent == pytest.approx(population.ledger.budget.rho)


def test_annealing_halves_the_noise_and_so_ends_early(runtime):
    state, population = play(runtime, DistAim(SPEC, Plan(ANNEALED, iterations=15)))
    sigmas = [e["scale"] for e in population.ledger.entries if e["what"] == "chosen marginals"]
    assert len(sigmas) == state["rounds"] < 8 * 4
    assert {round(a / b, 9) for a, b in itertools.pairwise(sigmas[:-1])} == {1, 2}


def test_local_steps_are_charged_2s_minus_1_measurements(runtime):
    _, population = play(runtime, flaim(PrivateFlaim, Plan(2, iterations=5), 3))
    uses = {"gaussian": 0, "exponential": 0}
    for entry in population.ledger.entries:
        uses[entry["mechanism"]] += entry["uses"]
    assert uses == {"gaussian": 2 * 4 + 2 * 5, "exponential": 2 * 3}


def test_the_cap_holds_when_a_round_adds_many_marginals(runtime):
    plan = Plan(4, model_megabytes=30 * 8 / 2**20, iterations=5)
    state, _ = play(runtime, flaim(NaiveFlaim, plan), epsilon=0.5, sizes=[300] * 12)
    assert 12 < model_cells(SIZES, state["fit"]) <= 30


def test_a_sum_with_no_positive_total_is_dropped():
    state = {"fit": {}, "rows": 100}
    assert with_counts(state, (3,), np.array([2.0, -3.0]), 5.0, "noisy_size") == state
    term = with_counts(state, (3,), np.array([12.0, -2.0]), 5.0, "noisy_size")["fit"][3,]
    assert term.shares.tolist() == [1.2, -0.2] and term.precision == 4


def test_counted_bytes_equal_the_formulas(runtime):
    play(runtime, Independent(SPEC, Plan(1)))
    assert runtime.meter.take() == {"start_up": Traffic(up=6 * 3 * sum(SIZES))}
    play(runtime, DistAim(SPEC, Plan(3, iterations=2)))
    every_cell = sum(marginals.cells(SIZES, q) for q in marginals.closure(SPEC.workload))
    assert runtime.meter.take()["training"] == Traffic(up=6 * 3 * every_cell)
    play(runtime, METHODS["pooled"](Plan(3, iterations=2)))
    assert runtime.meter.take() == {"start_up": Traffic(up=6 * 3 * (12 + 6 + 6 + 8 + 9 + 12 + 12))}


def test_our_method_meets_the_same_clients_as_the_papers(runtime):
    plan, sizes = Plan(3, participation=0.05, iterations=2), [20] * 40
    ours, theirs = (
        play(runtime, METHODS[name](plan), sizes=sizes)[1] for name in ("pooled", "private")
    )
    assert ours.contacted == theirs.contacted and len(ours.contacted) < 20


class Recorder:
    """Stands in for a ledger's steps, and keeps the scores that it is asked to choose by."""

    def choose(self, scores, sensitivity, members):
        self.seen = scores, sensitivity
        return 0

    def add_noise(self, total, members):
        return total + 1.0


def fitted(method, rng):
    state = {"fit": {}, "rows": 20.0}
    for q in [(0,), (1, 2), (3,)]:
        state = with_counts(
            state, q, rng.dirichlet([0.3] * marginals.cells(SIZES, q)), 0.1, "plain"
        )
    return state | {"fit": method.refitted(state["fit"])}


def scores_of(kind, rows, seed):
    rng, plan = np.random.default_rng(seed), Plan(1, iterations=8)
    if kind in ("central", "distaim"):
        method, step = (DistAim if kind == "distaim" else LocalAim)(SPEC, plan), Recorder()
        answers = lambda q: marginals.counts(rows, SIZES, q)  # noqa: E731
        method.improve(fitted(method, rng), answers, [0], Allowance(step, step, 1.0, 1e6))
        return step.seen
    method = flaim(kind, plan)
    if kind is OracleFlaim:
        method.reveal_pooled_rows(table(9, seed))
    references = rng.normal(0.1, 1, sum(SIZES))  # Noisy estimates are no distributions.
    return method.score_rows(rows, method.shortlist(fitted(method, rng), 1e6), references, 1.0)


@pytest.mark.parametrize("kind", ["central", "distaim", NaiveFlaim, PrivateFlaim, OracleFlaim])
@given(st.integers(0, 30), st.integers(0, 999))
def test_one_more_row_moves_no_score_by_more_than_the_sensitivity_charged(kind, count, seed):
    rows = np.random.default_rng(seed).integers(SIZES, size=(count + 1, 4))
    (before, sensitivity), (after, _) = (
        scores_of(kind, sample, seed) for sample in (rows[:-1], rows)
    )
    assert abs(after - before).max() <= sensitivity * (1 + 1e-9)


def test_the_heaviest_weight_alone_would_be_too_small_a_sensitivity():
    (before, sensitivity), (after, _) = (scores_of(NaiveFlaim, table(n), 0) for n in (0, 1))
    assert abs(after - before).max() > 0.75 * sensitivity


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["row", "client"])
def test_ctgan_learns_a_skewed_column_and_is_charged_for_its_busiest_client(
    runtime, unit, monkeypatch
):
    monkeypatch.setitem(globals(), "table", lambda count, seed: np.tile([2, 0, 3, 1], (count, 1)))
    method = DpCtgan(SPEC, rounds=25, participation=0.5, sampling=0.2, learning_rate=2e-3)
    state, population = play(runtime, method, epsilon=1000 if unit == "client" else 20, unit=unit)
    steps = population.ledger.entries[-1]
    assert steps["used"].max() == steps["uses"] < 25
    assert np.mean(method.sample_rows(state, 500, np.random.default_rng(0)) == [2, 0, 3, 1]) > 0.8
