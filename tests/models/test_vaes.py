import functools

import numpy as np
import pytest
import tensorflow as tf
from scipy import integrate, special, stats

from fedgenbench.data import dsprites
from fedgenbench.data.examples import Examples
from fedgenbench.data.sprite_renderer import render_dsprites
from fedgenbench.federated.client.keras_models import keras_factory
from fedgenbench.models import sampling
from fedgenbench.models.base import Batch
from fedgenbench.models.beta_vae import BetaVae
from fedgenbench.models.centered_vae import CenteredVae
from fedgenbench.models.classifiers import Classifier
from fedgenbench.models.vae import Vae

FACTORS = np.array([[0, 0, 5, 3, 0, 0], [0, 1, 2, 9, 31, 7], [0, 2, 5, 20, 12, 31]])
SPRITES = Examples.from_images(dsprites.SPEC, render_dsprites(FACTORS), FACTORS[:, 1])
BETA = {"beta": 4.0, "gamma": 100.0, "capacity": 20.0, "capacity_ramp": 0.5, "output_bias": 0.0}


def batch(images, progress=1.0):
    return Batch(tf.constant(images), None, tf.constant([1, 2]), tf.constant(progress))


def built(kind, **options):
    network = keras_factory(functools.partial(kind, dsprites.SPEC, **options), dsprites.SPEC.shape)
    return network.with_weights(network.initial_weights(np.random.default_rng(0))).model


@pytest.mark.slow
def test_parameter_counts_are_the_published_ones():
    vae = built(BetaVae, latent_size=10, objective="beta", **BETA)
    assert (vae.encoder.count_params(), vae.decoder.count_params()) == (252_052, 249_953)
    for architecture, count in (("pooled", 15_027), ("dense", 74_355)):
        classifier = built(Classifier, architecture=architecture)
        assert sum(np.size(variable) for variable in classifier.variables) == count


@pytest.mark.slow
@pytest.mark.parametrize(
    ("objective", "progress", "penalty"),
    [
        ("beta", 0.1, lambda k: 4 * k),
        ("capacity", 0.25, lambda k: 100 * abs(k - 10)),
        ("capacity", 0.9, lambda k: 100 * abs(k - 20)),
    ],
)
def test_objectives(objective, progress, penalty):
    vae = built(BetaVae, latent_size=10, objective=objective, **BETA)
    mean, log_variance = np.split(vae.encoder(SPRITES.images).numpy(), 2, axis=1)
    rate = 0.5 * (mean**2 + np.exp(log_variance) - log_variance - 1).sum(axis=1).mean()
    distortion = np.mean(vae.rate_and_distortion(batch(SPRITES.images))[1])
    assert distortion == pytest.approx(4096 * np.log(2), rel=0.01)  # Untrained logits are near 0.
    loss = float(vae.loss(batch(SPRITES.images, progress)))
    assert loss == pytest.approx(distortion + penalty(rate), rel=1e-5)


def test_likelihood_bounds_against_quadrature():
    slopes, image = np.float32([2, -1, 0.5]), np.float32([1, 0, 0])
    vae = Vae(
        lambda images: tf.tile([[0.3, 0.2]], [len(images), 1]),
        lambda latents: tf.reshape(latents * slopes, [-1, 1, 3, 1]),
        latent_size=1,
    )
    grid = np.linspace(-8, 8, 4001)
    log_pixels = stats.bernoulli.logpmf(image, special.expit(grid[:, None] * slopes)).sum(axis=1)
    exact = np.log(integrate.trapezoid(np.exp(log_pixels) * stats.norm.pdf(grid), grid))
    posterior = stats.norm(0.3, np.exp(0.1))
    integrand = log_pixels + stats.norm.logpdf(grid) - posterior.logpdf(grid)
    elbo = integrate.trapezoid(posterior.pdf(grid) * integrand, grid)
    copies = batch(np.tile(image.reshape(1, 1, 3, 1), (4000, 1, 1, 1)))
    assert elbo < exact - 0.3
    assert np.mean(vae.elbo(copies)) == pytest.approx(elbo, abs=0.06)
    assert np.mean(vae.log_likelihood(copies, 100)) == pytest.approx(exact, abs=0.01)


def test_a_centred_crop_pasted_back_is_the_sprite():
    vae = built(CenteredVae, latent_size=2, width=4)
    vae.latent_size = 32 * 32  # So that the latents can be the crop's pixels.
    vae.encoder = lambda crops: tf.tile(tf.reshape(crops, [len(crops), -1]), [1, 2])
    vae.decoder = lambda latents: 40 * tf.reshape(latents, [-1, 32, 32, 1]) - 20
    restored = vae.decode(vae.encode(batch(SPRITES.images)), None)
    np.testing.assert_allclose(restored, SPRITES.images, atol=1e-6)


def test_pixels_outside_the_crop_are_paid_for():
    vae, plain = built(CenteredVae, latent_size=2, width=4), np.zeros((1, 64, 64, 1), np.float32)
    plain[:, 28:37, 28:37] = 1
    littered = plain.copy()
    littered[:, [2, 62], [2, 62]] = 1
    before, after = (vae.log_likelihood(batch(images), 3) for images in (plain, littered))
    assert float(after - before) == pytest.approx(2 * np.log(1e-9), abs=1e-3)


class Transparent:
    """Its one code is an image's first pixel, and decoding just shows the code."""

    def encode(self, batch):
        return 5 + 0.1 * batch.images[:, 0, 0] + 10 * tf.cast(batch.labels[:, None], tf.float32)

    def decode(self, latents, labels):
        return latents


@pytest.mark.parametrize(
    ("rule", "spread"), [("class_mean", 1), ("gaussian", 0.05), ("mixture", 0.05)]
)
def test_sampling_rules_centre_on_each_class(rule, spread):
    images = np.zeros((40, 64, 64, 1))
    images[::2, 0, 0] = 1
    examples = Examples.from_images(dsprites.SPEC, images, np.repeat([0, 2], 20))
    labels = np.tile(np.int32([2, 0]), 2000)
    latents = sampling.sample(Transparent(), rule, examples, labels, np.random.default_rng(0))
    for label, centre in ((0, 5.05), (2, 25.05)):
        assert latents[labels == label].mean() == pytest.approx(centre, abs=spread / 10)
        assert latents[labels == label].std() == pytest.approx(spread, rel=0.1)


def test_no_real_code_is_passed_on_for_a_model_that_names_its_latent_size():
    class TwoLevels:
        latent_size = 1

        def encode(self, batch):
            return tf.reduce_mean(batch.images, [1, 2, 3])[:, None] * [1.0, 2.0]

        def decode(self, latents, labels):
            return latents

    sprites, rng = (
        Examples(SPRITES.spec, SPRITES.packed, np.zeros(3, "i")),
        np.random.default_rng(0),
    )
    drawn = sampling.sample(TwoLevels(), "gaussian", sprites, np.zeros(50, "i"), rng)
    assert len(set(drawn[:, 1])) == 50
