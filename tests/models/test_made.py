import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from fedgenbench.models.made import FRESH
from tests.models import densities

MODES = st.fixed_dictionaries(
    {
        "hidden_layers": st.integers(1, 3),
        "direct": st.booleans(),
        "connectivity_weights": st.booleans(),
        "natural_order": st.booleans(),
        "orders": st.sampled_from([1, 2, FRESH]),
        "connectivities": st.sampled_from([1, 2, FRESH]),
    }
)


def random_model(seed, **mode):
    network, rng = densities.network(**mode), np.random.default_rng(seed)
    instance = network.with_weights(network.initial_weights(rng))
    for variable in instance.model.trainable_variables:
        variable.assign(rng.normal(size=variable.shape))
    return instance


def reached_by_a_step(model):
    """For each weight matrix, the entries that get a gradient in the next training step."""
    with tf.GradientTape() as tape:
        loss = model.loss(densities.EVERYTHING)
    matrices = [*model.kernels, *model.mask_kernels, *[model.direct] * (model.direct is not None)]
    return [gradient.numpy() != 0 for gradient in tape.gradient(loss, matrices)]


@pytest.mark.slow
@settings(max_examples=12)
@given(st.integers(0, 99), MODES)
def test_is_an_autoregressive_distribution_in_every_mask_mode(seed, mode):
    model = random_model(seed, **mode).model
    densities.assert_autoregressive(model)
    for _ in range(3):
        for live, reached in zip(model.live_entries(), reached_by_a_step(model), strict=True):
            assert live[reached].all()
    probabilities = []
    for image in densities.EVERYTHING.images:
        model.step.assign(seed)  # Every input meets the masks of the same training step.
        probabilities.append(np.exp(-model.loss(densities.EVERYTHING._replace(images=image[None]))))
    assert sum(probabilities) == pytest.approx(1, abs=1e-4)


def test_fresh_degrees_leave_half_the_direct_connections_dead():
    live = random_model(0, connectivities=FRESH).model.live_entries()
    assert [mask.sum() for mask in live] == [60, 60, 15]


@pytest.mark.parametrize(("orders", "distinct"), [(1, 1), (3, 3), (FRESH, 6)])
def test_training_takes_the_banks_orders_in_turn_or_fresh_ones(orders, distinct):
    model = random_model(0, orders=orders).model
    assert len({reached_by_a_step(model)[-1].tobytes() for _ in range(6)}) == distinct


@pytest.mark.parametrize(
    "mode", [{}, {"orders": 3, "hidden_layers": 2, "connectivity_weights": True, "direct": False}]
)
def test_sample_frequencies_match_the_probabilities(mode):
    model, count = random_model(1, **mode).model, 40_000
    drawn = model.sample(tf.zeros(count, tf.int32), tf.constant([0, 1])).reshape(count, -1)
    observed = np.bincount((drawn @ 2 ** np.arange(densities.SIZE)[::-1]).astype(int), minlength=64)
    expected = count * np.exp(model.log_likelihood(densities.EVERYTHING, 1).numpy().astype(float))
    common = expected > 5
    statistic = ((observed - expected)[common] ** 2 / expected[common]).sum()
    assert common.sum() > 15 and stats.chi2.sf(statistic, common.sum()) > 1e-3


@pytest.mark.parametrize("mode", [{}, {"hidden_layers": 2, "connectivity_weights": True}])
def test_squared_gradients_equal_those_of_single_examples(mode):
    instance = random_model(2, **mode)
    model, variables = instance.model, instance.variables
    trainable = [variable for variable in variables if variable.trainable]
    batch, squares = densities.EVERYTHING._replace(images=densities.EVERYTHING.images[::7]), []
    for image in batch.images:
        with tf.GradientTape() as tape:
            loss = model.loss(batch._replace(images=image[None]))
        squares.append([np.square(part) for part in tape.gradient(loss, trainable)])
    for ours, each in zip(model.squared_gradients(batch), zip(*squares, strict=True), strict=True):
        np.testing.assert_allclose(ours, sum(each), rtol=1e-4, atol=1e-6)
