"""Brute-force checks of a MADE over all 2⁶ inputs."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from fedgenbench.data.examples import DataSpec
from fedgenbench.federated.client.keras_models import keras_factory
from fedgenbench.models.base import Batch
from fedgenbench.models.made import Made

SIZE = 6
SPEC = DataSpec((1, SIZE, 1), classes=1, binary=True)
BITS = np.array(list(itertools.product([0, 1], repeat=SIZE)), np.float32)
EVERYTHING = Batch(tf.constant(BITS.reshape(-1, *SPEC.shape)), None, None, None)
PLAIN = {
    "hidden_size": 10,
    "hidden_layers": 1,
    "direct": True,
    "connectivity_weights": False,
    "natural_order": False,
    "orders": 1,
    "connectivities": 1,
}


def network(**mode):
    return keras_factory(lambda: Made(SPEC, **PLAIN | mode), SPEC.shape)


def assert_normalised(model, masks):
    """No output moves when its own input, or a later one, flips; so probabilities sum to 1."""
    logits, earlier = model.logits(BITS, masks).numpy(), masks.direct.numpy() > 0
    for flipped in range(SIZE):
        moved = logits != logits[np.arange(len(BITS)) ^ (1 << (SIZE - 1 - flipped))]
        assert not moved[:, flipped].any() and not moved[:, ~earlier[flipped]].any()
    probabilities = special.expit((2 * BITS - 1) * logits).prod(axis=1)
    assert probabilities.sum() == pytest.approx(1, abs=1e-4)


def assert_autoregressive(model):
    for masks in model.mask_sets():
        assert_normalised(model, masks)
    assert np.exp(model.log_likelihood(EVERYTHING, 1)).sum() == pytest.approx(1, abs=1e-4)
