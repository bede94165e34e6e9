import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, special, stats

from fedgenbench.data.examples import DataSpec
from fedgenbench.models import gan_networks, saturation
from fedgenbench.models.base import Batch
from fedgenbench.models.diffusion import Diffusion
from fedgenbench.models.flow import Flow
from fedgenbench.models.frequencies import Frequencies
from fedgenbench.models.patch_gan import PatchGan
from fedgenbench.models.patch_vae import PatchVae
from fedgenbench.models.patches import Grid

SHAPES = st.tuples(st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 3]))
SEED = tf.constant([1, 2])


def batch_of(shape, count=4):
    images = np.random.default_rng(0).random((count, *shape), np.float32)
    return Batch(tf.constant(images), tf.range(count) % 2, SEED, tf.ones(()))


@given(SHAPES)
def test_patches_join_again_and_are_few(shape):
    images, grid = batch_of(shape).images, Grid(shape)
    patches = grid.split(images)
    assert (
        patches.shape == (4, grid.rows, grid.columns, grid.values) and max(patches.shape[1:3]) < 9
    )
    assert np.array_equal(grid.join(patches), images)


def test_a_patch_is_a_square_of_neighbours():
    images = np.arange(64, dtype="f").reshape(1, 8, 8, 1)
    assert np.array_equal(Grid((8, 8, 1)).split(images)[0, 1, 0], images[0, 4:, :4].ravel())


@settings(max_examples=15)
@given(SHAPES)
def test_all_frequencies_give_the_image_and_the_first_its_mean(shape):
    images = batch_of(shape).images.numpy()
    whole, first = Frequencies(shape, images[0].size), Frequencies(shape, 1)
    assert np.allclose(whole.images(whole.of(images)), images, atol=1e-4)
    flat = first.images(first.of(images))
    assert np.allclose(flat, images.mean(axis=(1, 2, 3), keepdims=True), atol=1e-4)


@pytest.mark.parametrize("kind", [np.array, tf.constant])
def test_only_pure_black_and_white_are_widened(kind):
    widened = saturation.widened(kind(np.float32([0, 0.01, 0.99, 1])), 0.25)
    assert np.allclose(widened, [-0.25, 0.01, 0.99, 1.25])


@pytest.mark.parametrize("channels", [1, 3])
def test_the_flows_sampler_turns_an_exact_denoiser_into_its_gaussian(channels):
    mean, deviation = 0.2, 0.2

    class Exact(Flow):
        def _denoised(self, noisy, time, labels):
            t = time[:, None, None, None]
            gain = t * deviation**2 / ((t * deviation) ** 2 + (1 - t) ** 2)
            return mean + gain * (noisy - t * mean)

    spec = DataSpec((8, 8, channels), 1, False)
    model = Exact(spec, width=16, hidden_size=2, blocks=1, steps=40, margin=0)
    pixels = 2 * model.sample(tf.zeros(500, tf.int32), SEED).numpy() - 1
    assert (pixels.mean(), pixels.std()) == pytest.approx((mean, deviation), rel=0.04)


def test_the_vaes_prior_is_its_labels_mixture():
    spec = DataSpec((4, 4, 1), 2, False)
    model = PatchVae(spec, latent_size=3, width=2, hidden_size=4, components=5, beta=1)
    model.log_scales.assign(tf.random.stateless_normal(model.means.shape, SEED, stddev=0.05))
    latents, labels = np.float32([[0.1, 0.2, -1], [1, 0, 0.5]]), np.array([1, 0])
    means, scales = 10 * model.means.numpy()[labels], np.exp(10 * model.log_scales.numpy()[labels])
    each = stats.norm.logpdf(latents[:, None], means, scales).sum(-1)
    expected = special.logsumexp(each, 1, 1 / 5)
    assert np.allclose(model._log_prior(tf.constant(latents), labels), expected, rtol=1e-4)

    model.decode = lambda latents, labels: latents
    drawn = model.sample(tf.ones(20_000, tf.int32), SEED).numpy()
    variance = (scales[0] ** 2).mean(0) + means[0].var(0)
    assert np.allclose(drawn.mean(0), means[0].mean(0), atol=0.05)
    assert np.allclose(drawn.var(0), variance, rtol=0.08)


def test_the_gans_losses_for_a_linear_critic():
    spec, batch = DataSpec((4, 4, 1), 2, False), batch_of((4, 4, 1))
    model = PatchGan(spec, latent_size=2, width=2, hidden_size=4, gamma=3, detail=2, smoothness=2)
    kernel = np.random.default_rng(1).normal(size=(16, 3)).astype("f")
    model.critic = lambda images: tf.reshape(images, [-1, 16]) @ kernel
    slopes = (kernel[:, :1] + kernel[:, 1:]).T[batch.labels.numpy()]
    real, fake = (
        np.sum(images.numpy().reshape(4, 16) * slopes, 1)
        for images in (batch.images, model.sample(batch.labels, SEED))
    )
    critic = np.logaddexp(0, fake) + np.logaddexp(0, -real) + 1.5 * np.sum(slopes**2, 1)
    losses = model.loss(batch)
    assert float(losses["critic"]) == pytest.approx(critic.mean(), rel=1e-4)
    made = model.sample(batch.labels, SEED).numpy()
    variation = sum(np.abs(np.diff(made, axis=axis)).sum((1, 2, 3)) for axis in (1, 2))
    generator = np.logaddexp(0, -fake) + 2 / 4 * variation
    assert float(losses["generator"]) == pytest.approx(generator.mean(), rel=1e-4)


def test_the_gans_last_blur_is_scipys_and_leaves_no_chequer():
    images = batch_of((5, 8, 3)).images.numpy()
    blurred = gan_networks._blurred(tf.constant(images))
    for axis in 1, 2:
        images = ndimage.convolve1d(images, [0.25, 0.5, 0.25], axis, mode="nearest")
    assert np.allclose(blurred, images, atol=1e-6)
    chequer = np.float32(np.indices((1, 6, 6, 1)).sum(axis=0) % 2)
    assert np.allclose(gan_networks._blurred(tf.constant(chequer))[:, 1:-1, 1:-1], 0.5)


def test_untrained_the_u_net_draws_from_its_prior(monkeypatch):
    model = Diffusion(DataSpec((4, 4, 1), 1, False), margin=0, width=2, steps=30, guidance=1)
    monkeypatch.setattr(tf, "clip_by_value", lambda images, *_: images)
    pixels = 2 * model.sample(tf.zeros(1000, tf.int32), SEED).numpy() - 1
    assert (pixels.mean(), pixels.std()) == pytest.approx((0, 0.6), abs=0.03)
