import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedgenbench.models.gaussians import Gaussians
from fedgenbench.models.patch_mixture import ZONES, Patches


@given(st.integers(1, 40), st.integers(1, 40), st.tuples(st.integers(0, 99), st.integers(0, 99)))
def test_grey_patches_join_again_under_any_offset(height, width, offset):
    images = np.random.default_rng(0).random((2, height, width, 1), np.float32)
    grid = Patches(images.shape[1:], offset)
    assert np.allclose(grid.images(grid.of(images)), images, atol=1e-5)
    assert 0 <= grid.zones.min() <= grid.zones.max() < ZONES


def test_in_colour_only_the_finest_detail_is_lost():
    grid = Patches((20, 20, 3), (1, 2))
    flat = np.broadcast_to(np.float32([0.2, 0.5, 0.9]), (1, 20, 20, 3))
    chequer = np.float32(np.indices(flat.shape)[1:3].sum(axis=0) % 2 - 0.5)
    hues = chequer * np.float32([0.1, 0, -0.1])
    assert np.allclose(grid.images(grid.of(flat + hues)), flat, atol=0.01)  # Of 0.05.


def test_a_point_is_denoised_by_the_gaussian_that_scipy_finds_likeliest():
    rng, sigma = np.random.default_rng(0), 0.7
    means, roots = rng.normal(size=(4, 3)), rng.normal(size=(4, 3, 3))
    covariances, points = roots @ roots.swapaxes(1, 2), 2 * rng.normal(size=(5, 10, 3))
    noisy, log_priors = covariances + sigma**2 * np.eye(3), rng.normal(size=(5, 10, 4))
    each = [
        stats.multivariate_normal(*pair).logpdf(points) for pair in zip(means, noisy, strict=True)
    ]
    chosen = (np.stack(each, -1) + log_priors).argmax(-1)
    gaps = (points - means[chosen])[..., None]
    expected = means[chosen] + (covariances[chosen] @ np.linalg.solve(noisy[chosen], gaps))[..., 0]

    gaussians = Gaussians.of(means, covariances)
    assert len(np.unique(chosen)) == 4
    assert np.allclose(gaussians.denoised(points, sigma, log_priors), expected, atol=1e-4)
    assert np.allclose(
        np.cov(gaussians.draw(np.ones(20_000, int), rng).T), covariances[1], atol=0.15
    )
