"""DP-SGD against its equations, in both frameworks."""

import dp_accounting
import numpy as np
import pytest
import tensorflow as tf

from fedgenbench.federated.algorithms.dp_sgd import DpSgd
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.keras_models import keras_factory
from fedgenbench.federated.client.keras_trainer import KerasTrainer
from fedgenbench.federated.client.optimizers import Sgd
from fedgenbench.federated.privacy.budget import Budget
from fedgenbench.federated.privacy.ledger import Ledger
from fedgenbench.federated.privacy.noise import SeededNoise
from fedgenbench.models.base import Model
from tests.optional import import_torch

ROWS = [np.array([[0, 0], [3, 4], [300, 0]]), np.zeros((0, 2), int), np.array([[1, 0], [0, 9]])]


class Mean(Model):
    """Its counter would let one row change the next one's gradient, were it not reset.

    It skips rows of zeros, or the model would be refused as soon as it is built.
    """

    def __init__(self):
        super().__init__()
        self.centre, self.seen = tf.Variable(tf.zeros(2)), tf.Variable(0, trainable=False)

    def loss(self, batch):
        seen = tf.cast(self.seen.assign_add(tf.sign(tf.reduce_max(batch.rows))), tf.float32)
        return seen * 0.5 * tf.reduce_sum((self.centre - tf.cast(batch.rows, tf.float32)) ** 2)


def keras_trainer(work):
    return KerasTrainer(keras_factory(Mean, (2,)), Sgd(1.0), work)


def torch_trainer(work):
    torch = import_torch()
    from fedgenbench.federated.client.torch_models import TorchFactory
    from fedgenbench.federated.client.torch_trainer import TorchTrainer
    from fedgenbench.models.torch_base import TorchModel

    class TorchMean(TorchModel):
        def __init__(self):
            super().__init__()
            self.centre = torch.nn.Parameter(torch.zeros(2))
            self.base = torch.nn.Parameter(torch.ones(50), requires_grad=False)
            self.register_buffer("seen", torch.tensor(0))

        def loss(self, batch):
            self.seen = self.seen + batch.rows.max().sign()
            return self.base[0] * self.seen * 0.5 * (self.centre - batch.rows).square().sum()

    return TorchTrainer(TorchFactory(TorchMean, (2,)), Sgd(1.0), work)


class KnownNoise:
    def gaussian(self, values, sigma, key):
        return values + sigma * np.array([1, -1])


def start(runtime, method, noise, data=ROWS):
    population = Population(runtime, data, 0, "test")
    population.ledger = Ledger(Budget(1.0, 1e-5), noise, len(data))
    return population, method.initial_state(Federation(population, 0))


@pytest.mark.parametrize("make", [keras_trainer, torch_trainer])
def test_a_step_follows_the_rows_clipped_gradients_and_the_noise(runtime, make):
    method = DpSgd(make(ClientWork(1, 1, 1)), rows=5, participation=1, sampling=1, clip_norm=2.0)
    population, state = start(runtime, method, KnownNoise())
    state = method.round(state, Federation(population, 1))
    clipped = np.sum([[0, 0], [1.2, 1.6], [2, 0], [1, 0], [0, 2]], axis=0)
    noise = 2.0 * population.ledger.entries[0]["scale"] * np.array([1, -1])
    np.testing.assert_allclose(state["weights"][0], (clipped - noise) / 5, rtol=1e-5)
    assert runtime.meter.take()["training"].down <= 3 * (2 * 4 + 8)  # No frozen weight goes down.


class Annealed(Mean):
    def loss(self, batch):
        return batch.progress * tf.reduce_sum(self.centre)


def test_a_rows_gradient_does_not_depend_on_the_rows_beside_it(runtime):
    trainer = KerasTrainer(keras_factory(Annealed, (2,)), Sgd(1.0), ClientWork(1, 1, 1))
    method = DpSgd(trainer, rows=5, participation=1, sampling=1, clip_norm=2.0)
    population, state = start(runtime, method, KnownNoise())
    state = method.round(state, Federation(population, 1))
    assert state["weights"][0].mean() == pytest.approx(-1, abs=1e-5)  # The noise cancels.


@pytest.mark.slow
def test_the_whole_run_meets_its_epsilon_by_another_accountant(runtime):
    trainer, data = keras_trainer(ClientWork(30, 1, 1)), [np.ones((200, 2), int)] * 6
    method = DpSgd(trainer, rows=None, participation=0.5, sampling=0.1, clip_norm=1.0)
    population, state = start(runtime, method, SeededNoise(0), data)
    seen = 0
    for number in range(1, 31):
        state = method.round(state, federation := Federation(population, number))
        seen += federation._logged["examples"]
    size, steps = population.ledger.entries
    assert steps["used"].max() == steps["uses"] < 30
    assert seen == pytest.approx(0.1 * 200 * steps["used"].sum(), rel=0.1)
    assert method.estimated_rows(state) == pytest.approx(1200, abs=4 * size["scale"])
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=2e-4)
    accountant.compose(dp_accounting.GaussianDpEvent(size["scale"]))
    one = dp_accounting.PoissonSampledDpEvent(0.1, dp_accounting.GaussianDpEvent(steps["scale"]))
    assert 0.98 < accountant.compose(one, steps["uses"]).get_epsilon(1e-5) <= 1
