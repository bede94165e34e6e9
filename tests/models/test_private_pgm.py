"""The graphical model and its fit, against brute force over small domains."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

from fedgenbench.models import marginals, private_pgm
from fedgenbench.models.graphical_model import GraphicalModel
from fedgenbench.models.junction_tree import model_cells

SIZES = (2, 3, 1, 4, 2, 3)
EVERYTHING = np.array(list(itertools.product(*map(range, SIZES))))
SUBSETS = st.sets(st.integers(0, 5), min_size=1, max_size=3).map(lambda ids: tuple(sorted(ids)))
CYCLE = [(0, 1), (1, 3), (3, 4), (0, 4), (5,)]


def brute_marginal(joint, q):
    return joint.reshape(SIZES).sum(axis=tuple(set(range(6)) - set(q))).ravel()


def random_model(measured, seed, spread=1.0):
    rng = np.random.default_rng(seed)
    thetas = {q: rng.normal(0, spread, [SIZES[c] for c in q]) for q in measured}
    scores = [sum(theta[tuple(row[list(q)])] for q, theta in thetas.items()) for row in EVERYTHING]
    model = GraphicalModel(SIZES, {q: theta.ravel() for q, theta in thetas.items()})
    return model, special.log_softmax(np.array(scores, float))


@given(st.sets(SUBSETS, max_size=7) | st.just(CYCLE), st.sampled_from([1, 1000]))
def test_every_marginal_and_likelihood_equals_brute_force(measured, spread):
    model, log_joint = random_model(sorted(measured), 0, spread)
    np.testing.assert_allclose(model.log_likelihood(EVERYTHING), log_joint, atol=1e-8)
    for q in marginals.closure(itertools.combinations(range(6), 4)):
        np.testing.assert_allclose(
            model.marginal(q), brute_marginal(np.exp(log_joint), q), atol=1e-9
        )


@pytest.mark.slow
def test_samples_have_the_models_counts_almost_exactly_and_without_bias():
    model, log_joint = random_model(CYCLE, 1)
    rng, expected = np.random.default_rng(0), np.exp(log_joint)
    rows = model.sample(50_000, rng)
    for q in CYCLE:
        assert (
            abs(marginals.counts(rows, SIZES, q) - 50_000 * brute_marginal(expected, q)).max() < 15
        )
    assert abs(marginals.counts(rows, SIZES, tuple(range(6))) / 50_000 - expected).sum() < 0.04
    singles = np.concatenate([model.sample(1, rng) for _ in range(1500)])
    assert (
        abs(marginals.counts(singles, SIZES, (1, 3)) / 1500 - model.marginal((1, 3))).max() < 0.04
    )


def test_the_fit_of_a_noisy_cycle_is_the_least_squares_distribution():
    rng = np.random.default_rng(0)
    truth, fit, rows, targets = np.exp(random_model(CYCLE, 2)[1]), {}, [], []
    for q, sigma in zip(
        [*CYCLE, (1,), (0, 1)], [0.01, 0.02, 0.01, 0.03, 0.02, 0.01, 0.02], strict=True
    ):
        shares = rng.normal(brute_marginal(truth, q), sigma)
        fit = private_pgm.refitted(private_pgm.with_measurement(fit, q, shares, sigma), SIZES, 5)
        rows.append(np.array([brute_marginal(point, q) for point in np.eye(len(truth))]).T / sigma)
        targets.append(shares / sigma)
    # A heavy last row makes the non-negative solution sum to 1.
    matrix, target = np.vstack([*rows, np.full(len(truth), 1e6)]), np.concatenate([*targets, [1e6]])
    best = optimize.nnls(matrix, target)[0]
    model = GraphicalModel(SIZES, private_pgm.parameters_of(private_pgm.refitted(fit, SIZES, 3000)))
    for q in CYCLE:
        np.testing.assert_allclose(model.marginal(q), brute_marginal(best, q), atol=1e-3)


def test_a_cycle_is_filled_where_that_is_cheapest():
    assert model_cells((10, 2, 10, 2), [(0, 1), (1, 2), (2, 3), (0, 3)]) == 2 * 40


@given(st.integers(0, 40), SUBSETS, st.floats(0, 50))
def test_the_sparse_distance_equals_the_dense_one(count, q, total):
    rng = np.random.default_rng(count)
    rows = rng.choice(EVERYTHING, count // 8)
    shares = rng.dirichlet([1] * marginals.cells(SIZES, q))
    dense = abs(marginals.counts(rows, SIZES, q) - total * shares).sum()
    assert marginals.distance(rows, SIZES, q, shares, total) == pytest.approx(dense)


@given(st.sets(SUBSETS, max_size=7) | st.just(CYCLE))
def test_a_model_given_some_codes_equals_brute_force(measured):
    model, log_joint = random_model(sorted(measured), 0)
    model = model.given(3, np.array([0, 1, 0, 1], bool)).given(0, np.array([1, 0], bool))
    joint = np.exp(log_joint) * (EVERYTHING[:, 3] % 2 == 1) * (EVERYTHING[:, 0] == 0)
    np.testing.assert_allclose(model.marginal(tuple(range(6))), joint / joint.sum(), atol=1e-8)
    rows = model.sample(200, np.random.default_rng(0))
    assert set(rows[:, 3]) <= {1, 3} and not rows[:, 0].any()
