import itertools

import numpy as np
import pytest
from scipy import linalg
from sklearn.metrics.pairwise import polynomial_kernel

from fedgenbench.benchmarks.metrics import disentanglement, distances, gradients, memorisation
from fedgenbench.data.examples import DataSpec, Examples, concatenate
from tests.federated import toys


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_frechet_distance_against_a_matrix_root(rng):
    x, y = rng.normal(size=(200, 5)) @ rng.normal(size=(5, 5)), 1 + rng.normal(size=(300, 5))
    a, b = np.cov(x.T), np.cov(y.T)
    expected = np.square(x.mean(0) - y.mean(0)).sum() + np.trace(
        a + b - 2 * linalg.sqrtm(a @ b).real
    )
    assert distances.frechet_distance(x, y) == pytest.approx(expected)
    assert distances.frechet_distance(x, np.zeros((9, 5))) == pytest.approx(
        np.square(x.mean(0)).sum() + np.trace(a)
    )


def test_kernel_distance_against_scikit_learns_kernel(rng):
    x, y = rng.normal(size=(30, 4)), 0.5 + rng.normal(size=(30, 4))
    distinct = ~np.eye(30, dtype=bool)
    within = polynomial_kernel(x)[distinct].mean() + polynomial_kernel(y)[distinct].mean()
    expected = within - 2 * polynomial_kernel(x, y).mean()
    assert distances.kernel_distance(x, y, rng) == pytest.approx((expected, 0))
    mean, spread = distances.kernel_distance(x, y, rng, subsets=2000, subset_size=15)
    assert mean == pytest.approx(expected, abs=4 * spread / 2000**0.5)


def test_neighbourhood_scores_against_brute_force_with_ties(rng):
    real, made = rng.integers(6, size=(40, 2)), 2 + rng.integers(6, size=(30, 2))

    def inside(point, centre, points):
        return np.linalg.norm(point - centre) < sorted(np.linalg.norm(points - centre, axis=1))[5]

    in_real = np.array([[inside(y, x, real) for y in made] for x in real])
    assert distances.neighbourhood_scores(real, made) == pytest.approx(
        {
            "precision": in_real.any(axis=0).mean(),
            "recall": np.mean([any(inside(x, y, made) for y in made) for x in real]),
            "density": in_real.sum() / (5 * 30),
            "coverage": in_real.any(axis=1).mean(),
        }
    )


def test_equal_distributions_have_density_1_and_coverage_097(rng):
    scores = distances.neighbourhood_scores(*rng.normal(size=(2, 2000, 4)))
    assert (scores["density"], scores["coverage"]) == pytest.approx((1, 0.97), abs=0.03)


@pytest.mark.parametrize("binary", [True, False])
def test_the_distance_to_the_nearest_training_image(rng, binary):
    spec = DataSpec((8, 8, 1), 1, binary)
    train, fresh = (Examples.from_images(spec, rng.random((600, 64)), np.zeros(600)) for _ in "ab")
    gaps = (fresh.images[:20, None] - train.images).reshape(20, 600, -1)
    expected = np.linalg.norm(gaps, 1 if binary else 2, axis=2).min(axis=1)
    np.testing.assert_allclose(
        memorisation.nearest_distances(fresh[:20], train), expected, rtol=1e-5
    )
    assert not memorisation.nearest_distances(train[:20], train).any()


def test_disentanglement_of_perfect_mixed_and_dead_codes(rng):
    factors = rng.permutation([(0, *row) for row in itertools.product(range(3), repeat=2)] * 40)
    perfect = factors[:, 1:] + rng.normal(0, 0.01, (360, 2))
    mixed = perfect @ [[1, 1], [1, -1]]
    assert disentanglement.mutual_information_gap(perfect, factors) == pytest.approx(1, abs=0.03)
    assert disentanglement.mutual_information_gap(mixed, factors) < 0.05
    assert disentanglement.factor_vae_score(perfect, factors, rng) == 1
    assert disentanglement.factor_vae_score(mixed, factors, rng) < 0.7
    assert disentanglement.factor_vae_score(0.01 * perfect, factors, rng) == 0
    assert list(disentanglement.dci(perfect, factors, rng).values()) == pytest.approx([1, 1, 1])
    assert disentanglement.dci(mixed, factors, rng)["dci_completeness"] < 0.2


def test_dci_weights_rows_by_their_importance():
    assert disentanglement.concentration(np.array([[3.0, 0], [0.5, 0.5], [0, 0]])) == pytest.approx(
        0.75
    )


def test_a_shared_set_lowers_dissimilarity_by_the_square_of_the_real_share(rng):
    *real, shared = toys.clients((8, 8, 8, 2))

    def gradient(examples):
        return toys.gradient(np.ones(4), examples)

    alone, mixed = (
        gradients.scores(
            [gradients.client_gradients(gradient, points, extra, (3000, 1), rng) for points in real]
        )
        for extra in (shared[:0], shared)
    )
    zeta = alone["gradient_dissimilarity"]
    delta = np.square(gradient(shared) - gradient(concatenate(real))).sum()
    shared_noise = np.mean(
        [np.square(gradient(shared[[i]]) - gradient(shared)).sum() for i in (0, 1)]
    )
    assert (mixed["gradient_dissimilarity"], mixed["gradient_bias"]) == pytest.approx(
        (0.64 * zeta, delta)
    )
    noise = 0.8 * alone["gradient_noise"] + 0.2 * shared_noise + 0.16 * (zeta + delta)
    assert mixed["gradient_noise"] == pytest.approx(noise, rel=0.05)
