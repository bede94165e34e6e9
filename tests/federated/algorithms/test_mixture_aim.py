import numpy as np
import pytest

from fedgenbench.data.tables.schema import TableSpec
from fedgenbench.federated.algorithms.tabular.mixture_aim import MixtureAim
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.privacy.budget import Budget
from fedgenbench.federated.privacy.ledger import Ledger
from fedgenbench.federated.privacy.noise import SeededNoise

ONE = Budget(1, 1e-5)


def trained(runtime, clients, sizes, budget=ONE, noise=None, **options):
    spec = TableSpec(tuple(f"c{i}" for i in range(len(sizes))), sizes, 0, None, ((0,),))
    method = MixtureAim(spec, **{"components": 64, "iterations": 40} | options)
    population = Population(runtime, clients, 0, "test")
    population.ledger = Ledger(budget, noise or SeededNoise(0), len(clients))
    state = method.initial_state(Federation(population, 0))
    for number in range(1, method.rounds + 1):
        state = method.round(state, Federation(population, number))
    assert population.ledger.rho_spent == pytest.approx(budget.rho)
    return method.sample_rows(state, 3000, np.random.default_rng(0))


def test_a_wide_table_of_persons_keeps_its_pairs_and_invents_none(runtime):
    rng = np.random.default_rng(0)
    latent = np.repeat(rng.normal(size=(3000, 15)), 2, axis=1) + rng.normal(0, 0.5, (3000, 30))
    rows = np.repeat(np.digitize(latent * rng.choice([-1, 1], 30), [-1, -0.3, 0.3, 1]), 5, axis=0)
    made = trained(runtime, [rows], (5,) * 30, Budget(1, 1e-5, "person", 5))
    real, ours = (np.triu(np.corrcoef(each.T), 1) for each in (rows, made))
    strong = abs(real) > 0.3
    assert strong.sum() == 15 and min(ours[strong] / real[strong]) > 0.6
    assert abs(ours[~strong]).max() < 0.3


def test_relations_that_no_rank_sees_survive_however_the_rows_are_dealt(runtime):
    first, third = np.random.default_rng(0).integers(6, size=(2, 3000))
    rows = np.c_[first, np.array([1, 4, 5, 0, 2, 3])[first], third, np.isin(third, [0, 5])]
    made = trained(runtime, [rows], (6, 6, 6, 2))
    assert np.mean(made[:, 1] == np.array([1, 4, 5, 0, 2, 3])[made[:, 0]]) > 0.8
    assert np.mean(made[:, 3] == np.isin(made[:, 2], [0, 5])) > 0.9
    skewed = np.split(rows[np.argsort(first)], [0, 7, 2000])
    np.testing.assert_array_equal(trained(runtime, skewed, (6, 6, 6, 2), participation=0.3), made)


def test_a_named_group_keeps_what_no_pair_shows(runtime):
    rows = np.random.default_rng(0).integers(2, size=(3000, 6))
    rows[:, 4] = rows[:, 1] ^ rows[:, 2]
    made = (trained(runtime, [rows], (2,) * 6, keep=keep) for keep in ("", "c4, c1,c2; c0,c3"))
    usual, named = (np.mean(each[:, 4] == each[:, 1] ^ each[:, 2]) for each in made)
    assert usual < 0.6 and named > 0.9


@pytest.mark.parametrize("sizes", [(1,), (3,), (1, 1), (2, 1, 90)])
def test_the_least_tables_at_the_ends_of_the_budget(runtime, sizes):
    for count, epsilon in (0, 1e-3), (50, 1000):
        rows = np.zeros((count, len(sizes)), int)
        made = trained(runtime, [rows], sizes, Budget(epsilon, 1e-5), iterations=3, for_label=True)
        assert (made < sizes).all() and (not count or np.mean(made == 0) > 0.9)


class Replay(SeededNoise):
    """Gives earlier answers again, and keeps what it is asked."""

    def __init__(self, answers):
        super().__init__(0)
        self.answers, self.sums, self.scores = answers, [], []

    def gaussian(self, values, sigma, key):
        self.sums.append(values / sigma)
        return self.answers.setdefault(key, super().gaussian(values, sigma, key))

    def noisy_max(self, scores, scale, key):
        self.scores.append((scores, scale))
        return self.answers.setdefault(key, super().noisy_max(scores, scale, key))


def test_an_outlying_person_costs_nearly_the_whole_budget_and_no_more(runtime):
    sizes, budget = (4, 9, 2, 30), Budget(1, 1e-5, "person", 3)
    rows = np.random.default_rng(0).integers(np.array(sizes) - 1, size=(4000, 4))
    without, present = Replay(answers := {}), Replay(answers)
    for noise, clients in (without, [rows]), (present, [np.r_[rows, [np.array(sizes) - 1] * 3]]):
        trained(runtime, clients, sizes, budget, noise, iterations=2, keep="c0,c3")
    gaps = zip(without.sums, present.sums, strict=True)
    cost = sum(np.sum((a - b) ** 2) / 2 for a, b in gaps)
    for (before, scale), (after, _) in zip(without.scores, present.scores, strict=True):
        assert abs(after - before).max() <= 3 + 1e-6
        cost += (2 * 3 / scale) ** 2 / 8  # The log-odds move within this range.
    assert 0.95 < cost / (9 * budget.rho) <= 1 + 1e-9
