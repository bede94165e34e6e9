import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from fedgenbench.data.examples import DataSpec
from fedgenbench.models import mixture_denoiser
from fedgenbench.models.base import Batch
from fedgenbench.models.corrected_mixture import CorrectedMixture
from fedgenbench.models.frequencies import Frequencies
from fedgenbench.models.mixture_denoiser import CompactMixture, MixtureDenoiser

SEED = tf.constant([1, 2])
SHAPE, VALUES, LOW, SIZE = (3, 4, 3), 36, 10, 4


@pytest.fixture
def mixture(monkeypatch):
    """A denoiser, and the means and covariances in pixels of its three components.

    Class 0 has the first two, by 3 to 1. Class 1 has the last, and class 2 has none.
    """
    monkeypatch.setattr(mixture_denoiser, "PCA_FREQUENCIES", LOW)
    rng, frequencies = np.random.default_rng(0), Frequencies(SHAPE)
    mean, axes = rng.normal(size=LOW), np.linalg.qr(rng.normal(size=(LOW, SIZE)))[0]
    codes, roots = rng.normal(size=(3, SIZE)), rng.normal(size=(3, SIZE, SIZE)) / 2
    of_codes, residual = roots @ roots.transpose(0, 2, 1), rng.random(VALUES)
    rows, columns = np.triu_indices(SIZE)
    about = np.array([0, 0, 1]), np.array([3.0, 1, 2])
    compact = CompactMixture(mean, axes, *about, codes, of_codes[:, rows, columns], residual)
    denoiser = MixtureDenoiser(SHAPE, 3, 5, SIZE)
    names = "mean", "axes", "residual", "log_priors", "rotations", "centres", "variances"
    for name, value in zip(names, denoiser.values_for(compact), strict=True):
        getattr(denoiser, name).assign(value)

    covariances = np.tile(np.diag(residual), (3, 1, 1))
    off_axes = residual[:LOW].sum() / (LOW - SIZE) * (np.eye(LOW) - axes @ axes.T)
    covariances[:, :LOW, :LOW] = axes @ of_codes @ axes.T + off_axes
    pixels = 2 * frequencies.images(np.eye(VALUES)).reshape(VALUES, VALUES)
    return denoiser, (mean + codes @ axes.T) @ pixels[:LOW] - 1, pixels.T @ covariances @ pixels


@pytest.mark.parametrize(("label", "weights"), [(0, [3, 1, 0]), (1, [0, 0, 1]), (2, [3, 1, 2])])
def test_the_expected_noise_follows_from_bayes_rule_in_pixels(mixture, label, weights):
    denoiser, means, covariances = mixture
    sigmas = np.float32([0.05, 0.5, 5])
    noisy = np.float32(means.mean(0) + np.random.default_rng(1).normal(size=(3, VALUES)) / 3)
    found = denoiser.noise(tf.reshape(noisy, [3, *SHAPE]), sigmas, tf.fill([3], label)).numpy()
    for point, sigma, noise in zip(noisy, sigmas, found, strict=True):
        totals, offsets = covariances + sigma**2 * np.eye(VALUES), point - means
        slopes = np.linalg.solve(totals, offsets[..., None])[..., 0]
        misfits = (np.sum(offsets * slopes, 1) + np.linalg.slogdet(totals)[1]) / 2
        posterior = weights * special.softmax(-misfits)
        assert np.allclose(noise.ravel(), sigma * posterior @ slopes / posterior.sum(), atol=2e-3)


def assert_moments_of_class_0(points, means, covariances):
    mean = [0.75, 0.25] @ means[:2]
    gap = means[0] - means[1]
    covariance = 0.75 * covariances[0] + 0.25 * covariances[1] + 3 / 16 * np.outer(gap, gap)
    white = (points.reshape(-1, VALUES) - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    assert abs(white.mean(0)).max() < 0.08 and abs(np.cov(white.T) - np.eye(VALUES)).max() < 0.12


def test_draws_have_the_mixtures_moments(mixture):
    denoiser, *moments = mixture
    assert_moments_of_class_0(denoiser.draw(tf.zeros(4000, tf.int32), SEED).numpy(), *moments)


def untrained(denoiser, steps=2):
    options = {"code_size": 1, "components": 1, "margin": 0, "width": 2}
    model = CorrectedMixture(DataSpec(SHAPE, 3, False), steps=steps, guidance=1, **options)
    model.mixture = denoiser
    return model


def test_with_no_correction_the_sampler_draws_from_the_mixture(mixture, monkeypatch):
    denoiser, *moments = mixture
    model = untrained(denoiser, steps=25)
    model.network = lambda inputs, told: tf.zeros_like(inputs)  # As at first, but quicker.
    monkeypatch.setattr(tf, "clip_by_value", lambda images, *_: images)
    images = model.sample(tf.zeros(4000, tf.int32), SEED).numpy()
    assert_moments_of_class_0(2 * images - 1, *moments)


def test_the_loss_is_the_scaled_error_of_the_estimate_that_sampling_uses(mixture):
    model, labels, seen = untrained(mixture[0]), tf.constant([0, 1, 2]), []
    images, estimate = np.random.default_rng(0).random((3, *SHAPE), "f"), model._estimate
    model._estimate = lambda *arguments: seen.append(arguments) or estimate(*arguments)
    model.network = lambda inputs, told: tf.sin(inputs)
    loss = float(model.loss(Batch(tf.constant(images), labels, SEED, tf.ones(()))))

    (noisy, sigmas, _), errors = seen[0], []
    for index, sigma in enumerate(sigmas.numpy().ravel()):
        denoised = model._denoised(noisy, sigma, labels)[index]
        errors.append(np.mean((denoised - (2 * images[index] - 1)) ** 2) * (sigma**-2 + 0.3**-2))
    assert loss == pytest.approx(np.mean(errors), rel=1e-4)
