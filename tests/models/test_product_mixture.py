import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedgenbench.models import denoising, marginals, mixture_fit, rank_correlations
from fedgenbench.models.grains import CODES, Grains, Query, grouped
from fedgenbench.models.product_mixture import ProductMixture

SIZES = (2, 3, 4)
EVERY_ROW = np.array(list(itertools.product(*map(range, SIZES))))


def chances():
    rng = np.random.default_rng(0)
    return [rng.dirichlet(np.ones(size), 5).T for size in SIZES]


def table_of(each):
    return np.einsum("ak,bk,ck->abc", *each) / 5


def test_a_mixture_against_its_whole_table():
    model, table = ProductMixture(chances()), table_of(chances())
    np.testing.assert_allclose(model.marginal((0, 2)), table.sum(axis=1).ravel(), 1e-6)
    np.testing.assert_allclose(np.exp(model.log_likelihood(EVERY_ROW)), table.ravel(), 1e-6)
    kept = table * np.array([1, 0, 1])[:, None]
    conditional = model.given(1, np.array([True, False, True]))
    np.testing.assert_allclose(conditional.marginal((0, 1, 2)), kept.ravel() / kept.sum(), 1e-6)
    rows = conditional.sample(5000, np.random.default_rng(0))
    shares = marginals.counts(rows, SIZES, (0, 1, 2)) / 5000
    assert 1 not in rows[:, 1] and abs(shares - kept.ravel() / kept.sum()).sum() < 0.04


def test_the_fits_slopes_against_finite_differences():
    rows, variance, seen = 10, 1e9, np.arange(24.0)  # Such noise hides the counts' own variance.
    unknown = rank_correlations.Correlations(np.zeros((3, 3)), np.full((3, 3), np.inf))
    measured = [mixture_fit.Measurement(Query((0, 1, 2), CODES), seen, variance)]
    scores = [np.arange(size, dtype=float) for size in SIZES]
    evidence = mixture_fit.Evidence(rows, 1, scores, unknown, Grains([]), measured)

    def loss(each):
        return np.sum((rows * table_of(each).ravel() - seen) ** 2) / 2

    for column, slope in enumerate(mixture_fit.slopes(chances(), evidence)):
        moved = chances()
        moved[column][1, 2] += 1e-6
        expected = (loss(moved) - loss(chances())) / 1e-6 * 5 / rows
        assert slope[1, 2] * variance == pytest.approx(expected, rel=1e-4)


@given(st.integers(1, 60), st.integers(1, 40), st.integers(0, 999))
def test_groups_are_full_nested_stretches_of_the_order(size, least, seed):
    rng = np.random.default_rng(seed)
    codes, order = rng.integers(size, size=200), rng.permutation(size)
    grains = Grains([groups := grouped(np.bincount(codes, minlength=size), order, least)] * 2)

    def counts(grain):
        rows = np.c_[groups[grain][codes], groups[grain][codes[::-1]]]
        return marginals.counts(rows, grains.sizes[grain], (0, 1))

    for grain, group in enumerate(groups):
        assert set(np.diff(group[order])) <= {0, 1} and np.bincount(group[codes]).min() >= least
        coarser = grains.coarsened(counts(CODES - 1), Query((0, 1), CODES - 1), grain)
        np.testing.assert_array_equal(coarser, counts(grain))


def test_rank_correlations_are_spearmans():
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(4000, 1)) * [1, -2, 0, 0.5] + rng.normal(size=(4000, 4))
    rows = np.digitize(latent, [-1, 0, 0.3, 2])
    shares = [np.bincount(codes) / 4000 for codes in rows.T]
    scores = [rank_correlations.rank_scores(each, range(5)) for each in shares]
    sums = rank_correlations.products(rows, scores, rank_correlations.unit(np.ones(4), 4000, 0.01))
    found = rank_correlations.estimated(sums * rank_correlations.scales(4), np.ones(4), 4000, 0.01)
    expected = stats.spearmanr(rows)[0] - np.eye(4)
    np.testing.assert_allclose(found.correlations, expected, atol=0.005)


@given(st.integers(1, 30), st.floats(1, 1e4), st.integers(0, 999))
def test_one_row_moves_the_scaled_products_by_at_most_1(columns, unit, seed):
    rng = np.random.default_rng(seed)
    rows, scores = rng.integers(3, size=(5, columns)), list(rng.normal(0, 3, (columns, 3)))
    before, after = (rank_correlations.products(part, scores, unit) for part in (rows[1:], rows))
    assert np.linalg.norm((after - before) * rank_correlations.scales(columns)) <= 1 + 1e-12


def test_denoising_keeps_a_lone_pair_and_finds_a_faint_group():
    truth = np.zeros((60, 60))
    truth[:20, :20], truth[30, 31] = 0.25, 0.9
    noise = np.triu(np.random.default_rng(0).normal(0, 0.1, truth.shape), 1)
    noisy = np.triu(truth, 1) + noise
    found = denoising.correlations(noisy + noisy.T, np.full(truth.shape, 0.1))
    assert found[30, 31] > 0.7 and abs(found[40:]).max() < 0.2
    assert found[:10, 10:20].mean() > 0.16 and np.triu(found - truth, 1).std() < noise.std() / 2
