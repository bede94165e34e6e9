import numpy as np
from sklearn.mixture import GaussianMixture

from fedgenbench.models import latent_density

RNG = np.random.default_rng(0)
CODES = np.vstack([RNG.normal(-3, 0.5, (300, 3)), RNG.normal(2, 1, (700, 3))])


def test_moments_summed_over_clients_give_the_pooled_gaussian():
    parts = [latent_density.moments(part, None) for part in np.split(CODES, [10, 450])]
    mixture = latent_density.from_moments(
        latent_density.Moments(*map(sum, zip(*parts, strict=True)))
    )
    np.testing.assert_allclose(mixture.means[0], CODES.mean(axis=0))
    np.testing.assert_allclose(mixture.covariances[0], np.cov(CODES.T, bias=True), rtol=1e-4)


def test_em_finds_what_scikit_learn_finds():
    ours = latent_density.fit(
        lambda m: latent_density.moments(CODES, m), 2, 60, np.random.default_rng(0)
    )
    theirs = GaussianMixture(2, tol=1e-9, random_state=0).fit(CODES)
    for got, want in zip(ours, (theirs.weights_, theirs.means_, theirs.covariances_), strict=True):
        np.testing.assert_allclose(
            got[ours.weights.argsort()], want[theirs.weights_.argsort()], atol=1e-3
        )


def test_dead_units_and_fewer_codes_than_components_still_sample():
    codes = np.array([[0.0, 1.0], [0.0, 2.0]])
    rng = np.random.default_rng(0)
    draws = latent_density.draw(
        latent_density.fit(lambda m: latent_density.moments(codes, m), 10, 25, rng), 100, rng
    )
    assert np.abs(draws[:, 0]).max() < 0.01
    assert 1 <= draws[:, 1].mean() <= 2
