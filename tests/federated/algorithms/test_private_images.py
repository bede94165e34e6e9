import math

import dp_accounting
import numpy as np
import pytest
import tensorflow as tf

from fedgenbench.data import labelled_images
from fedgenbench.data.examples import DataSpec, Examples, concatenate
from fedgenbench.federated.algorithms.images import private_moments
from fedgenbench.federated.algorithms.images.dp_merf import DpMerf
from fedgenbench.federated.algorithms.images.dp_mixture import DpMixture
from fedgenbench.federated.algorithms.images.dp_patches import DpPatches
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.keras_models import keras_factory
from fedgenbench.federated.client.keras_trainer import KerasTrainer
from fedgenbench.federated.client.optimizers import Adam
from fedgenbench.federated.privacy.budget import Budget
from fedgenbench.federated.privacy.ledger import Ledger
from fedgenbench.federated.privacy.noise import ReleaseNoise, SeededNoise
from fedgenbench.models.base import Batch
from fedgenbench.models.feature_matcher import FeatureMatcher

DIGITS = labelled_images.load("digits", None).train
SPEC = DIGITS.spec
BY_LABEL = [DIGITS[DIGITS.labels % 3 == part] for part in range(3)] + [DIGITS[:0]]
EXTREMES = {
    "black": np.zeros((1, 8, 8, 1)),
    "white": np.ones((1, 8, 8, 1)),
    "chequered": np.indices((1, 8, 8, 1)).sum(axis=0) % 2,
}


class Recorded(SeededNoise):
    """Keeps the exact sums, and gives the `answers` of an earlier run, if there are any."""

    def __init__(self, answers=()):
        super().__init__(0)
        self.sums, self.answers = [], list(answers)

    def gaussian(self, values, sigma, key):
        self.sums.append(values)
        if len(self.answers) < len(self.sums):
            self.answers.append(super().gaussian(values, sigma, key))
        return self.answers[len(self.sums) - 1].copy()


def mixture(**changes):
    options = {"code_size": 0, "components": 2, "margin": 0.3, "spread": 1.0, "texture": 0.0}
    return DpMixture(SPEC, **options | changes)


def patches(spec=SPEC, **changes):
    options = {"code_size": 0, "components": 2, "margin": 0.3, "spread": 1.0, "patch_share": 0.2}
    return DpPatches(spec, **options | {"patch_components": 3, "steps": 6, "guidance": 1} | changes)


def matcher():
    return FeatureMatcher(
        SPEC, latent_size=2, width=2, hidden_size=8, random_features=400, bandwidth=0.05
    )


def merf():
    return DpMerf(
        KerasTrainer(keras_factory(matcher, SPEC.shape), Adam(0.01), ClientWork(1, 20, 1)), 10
    )


def federation_of(runtime, clients, noise, unit="image", epsilon=5.0):
    population = Population(runtime, clients, 0, "test")
    population.ledger = Ledger(Budget(epsilon, 1e-5, unit), noise, len(clients))
    return Federation(population, 1)


def spend(protocol, federation):
    state = protocol.initial_state(federation)
    return protocol.round(state, federation) if isinstance(protocol, DpMixture) else state


@pytest.mark.parametrize("make", [mixture, patches, merf])
def test_the_partition_does_not_change_the_sums(runtime, make):
    spend(make(), federation_of(runtime, [DIGITS], pooled := Recorded()))
    spend(make(), federation_of(runtime, BY_LABEL, skewed := Recorded(pooled.answers)))
    assert len(pooled.sums) == {mixture: 9, patches: 14, merf: 1}[make]
    for one, other in zip(pooled.sums, skewed.sums, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-3)


@pytest.mark.parametrize("unit", ["image", "client"])
@pytest.mark.parametrize("make", [mixture, patches, merf])
def test_one_unit_moves_each_sum_by_one(runtime, make, unit):
    protocol, without = make(), Recorded()
    spend(protocol, federation_of(runtime, BY_LABEL, without, unit))
    for image in EXTREMES.values():
        added = Examples.from_images(SPEC, image, np.array([3]))
        if unit == "image":
            clients = [concatenate([added, BY_LABEL[0]]), *BY_LABEL[1:]]
        else:
            clients = [*BY_LABEL[:-1], concatenate([added] * 300 + [DIGITS[:20]])]
        present = Recorded(without.answers)
        spend(protocol, federation_of(runtime, clients, present, unit))
        gaps = [np.linalg.norm(a - b) for a, b in zip(without.sums, present.sums, strict=True)]
        assert gaps == pytest.approx([1] * len(gaps), abs=1e-4 if make is merf else 1e-9)


@pytest.mark.parametrize("make", [mixture, patches, merf])
def test_the_data_reaches_the_model_through_the_noisy_sums_alone(runtime, make):
    other = [Examples(SPEC, ~part.packed[:50], (part.labels[:50] + 1) % 10) for part in BY_LABEL]
    noise = Recorded()
    first = spend(make(), federation_of(runtime, BY_LABEL, noise))
    second = spend(make(), federation_of(runtime, other, Recorded(noise.answers)))
    tf.nest.map_structure(np.testing.assert_array_equal, first, second)


@pytest.mark.parametrize("epsilon", [1.0, 10.0])
@pytest.mark.parametrize("make", [mixture, patches, merf])
def test_another_accountant_confirms_epsilon(runtime, make, epsilon):
    federation = federation_of(runtime, BY_LABEL, noise := Recorded(), epsilon=epsilon)
    spend(make(), federation)
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
    for entry, exact, noisy in zip(
        federation.ledger.entries, noise.sums, noise.answers, strict=True
    ):
        accountant.compose(dp_accounting.GaussianDpEvent(entry["scale"]))
        if exact.size > 1000:
            assert np.std(noisy - exact) == pytest.approx(entry["scale"], rel=0.1)
    assert 0.85 * epsilon < accountant.get_epsilon(1e-5) <= epsilon


def test_without_noise_the_moments_are_the_weighted_ones(runtime):
    points = np.random.default_rng(0).normal([1, -2, 0], [3, 1, 0.2], (500, 3))

    def view(client, message):
        yield points, np.zeros(500)

    federation = federation_of(runtime, [DIGITS], SeededNoise(0), epsilon=1e9)
    found = private_moments.Measurement(federation, "moments", share=1.0, scale=2.0).gaussians(view)
    weights, (axes,) = 1 / (4 + np.square(points).sum(axis=1)), found.axes
    assert found.sizes == pytest.approx([500], abs=0.01)
    assert np.allclose(found.means[0], np.average(points, 0, weights), atol=1e-3)
    expected = np.cov(points.T, aweights=weights, ddof=0)
    assert np.allclose(axes * found.variances @ axes.T, expected, atol=1e-3)


def test_denoised_eigenvalues_beat_cutting_off_the_negative_ones():
    truth = np.diag(40.0 / np.arange(1, 81))
    noise = np.random.default_rng(0).normal(size=truth.shape)
    values, axes = np.linalg.eigh(truth + (noise + noise.T) / math.sqrt(2))
    best = np.diag(axes.T @ truth @ axes)
    denoised = private_moments.without_noise(values, 1.0)
    assert np.linalg.norm(denoised - best) < np.linalg.norm(values.clip(0) - best) / 3


def test_with_little_noise_samples_follow_their_class_and_sizes(runtime):
    protocol, kept = (
        mixture(components=0),
        DIGITS[(DIGITS.labels > 0) | (np.arange(len(DIGITS)) % 4 == 0)],
    )
    federation = federation_of(runtime, [kept], SeededNoise(0), epsilon=200)
    state, labels = spend(protocol, federation), np.arange(300) % 10
    assert np.allclose(protocol.label_weights(state), np.bincount(kept.labels), atol=2)
    images = protocol.sample(state, federation._population.client(0, 0, 0), labels)
    means = np.array([DIGITS[DIGITS.labels == label].images.mean(0) for label in range(10)])
    nearest = np.square(images[:, None] - means).sum(axis=(2, 3, 4)).argmin(axis=1)
    assert np.mean(nearest == labels) > 0.85


def test_an_images_points_count_as_one_unit_together(runtime):
    rng = np.random.default_rng(0)
    points, groups = rng.normal(size=(1, 7, 3)), rng.integers(2, size=(1, 7))
    federation = federation_of(runtime, [DIGITS], noise := Recorded())
    private_moments.Measurement(federation, "moments", 1.0, 2.0, 2).gaussians(
        lambda client, message: [(points, groups)]
    )
    lifted = np.c_[np.full(7, 2), points[0]]
    sums = np.array([own.T @ own for own in (lifted[groups[0] == group] for group in (0, 1))])
    unpacked = [private_moments._unpacked(triangle) for triangle in noise.sums[0]]
    assert np.allclose(unpacked, sums / np.linalg.norm(sums))


def test_patches_give_bars_the_hard_edges_that_few_axes_lack(runtime):
    starts = np.random.default_rng(0).integers(2, 11, (1500, 1, 1, 1))
    bars = np.abs(np.indices((1, 16, 16, 1))[2] - starts - 1) < 2
    spec = DataSpec((16, 16, 1), 1, False)
    real = Examples.from_images(spec, 0.1 + 0.8 * bars, np.zeros(1500, int))

    def share_of_grey(guidance):
        protocol = patches(spec, code_size=4, components=1, patch_components=12, guidance=guidance)
        federation = federation_of(runtime, [real], SeededNoise(0), epsilon=100)
        state, client = spend(protocol, federation), federation._population.client(0, 0, 0)
        return np.mean(np.abs(protocol.sample(state, client, np.zeros(100, int)) - 0.5) < 0.25)

    assert share_of_grey(1.5) < 0.7 * share_of_grey(0)


@pytest.mark.parametrize("shape", [(1, 9, 1), (70, 33, 3)])
def test_patches_take_a_thin_or_large_image_and_an_empty_class(runtime, shape):
    spec, rng = DataSpec(shape, 3, False), np.random.default_rng(0)
    real = Examples.from_images(spec, rng.random((20, *shape)), np.arange(20) % 2)
    protocol = patches(spec, patch_components=1, steps=1)
    federation = federation_of(runtime, [real, real[:0]], SeededNoise(0))
    state, client = spend(protocol, federation), federation._population.client(0, 0, 0)
    images = protocol.sample(state, client, np.arange(3))
    assert images.shape == (3, *shape) and 0 <= images.min() < images.max() <= 1


def test_the_features_approximate_the_kernel_and_the_loss_is_unbiased():
    model, images = matcher(), DIGITS[:30].images
    features, flat = model.features_of(images), images.reshape(30, -1)
    kernel = np.exp(-np.square(flat[:, None] - flat).sum(-1) / (2 * 0.05 * 64))
    assert np.abs(features @ features.T - kernel).mean() < 0.05

    labels, seed = tf.zeros(5, tf.int32), tf.constant([1, 2])
    made = model.features_of(model.sample(labels, seed).numpy()) - features[0]
    model.target[0].assign(features[0])
    pairs = np.mean((made @ made.T)[~np.eye(5, dtype=bool)])
    assert 10 * float(model.loss(Batch(None, labels, seed, 0.0))) == pytest.approx(pairs, abs=1e-4)


def test_a_release_adds_noise_of_the_right_size_to_fractions():
    values = np.full((40, 100), 0.25)
    noisy = ReleaseNoise(lambda key, draw: draw()).gaussian(values, 0.1, (0,))
    assert noisy.shape == values.shape
    assert (noisy.mean(), noisy.std()) == pytest.approx((0.25, 0.1), abs=0.01)
