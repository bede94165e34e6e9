"""An adapter on a frozen base pays for the adapter, and trains as if the base travelled."""

import numpy as np
import pytest
import tensorflow as tf

from fedgenbench.federated.algorithms.averaging.custom import Averaging
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.averaging.fedsgd import FedSgd
from fedgenbench.federated.algorithms.averaging.scaffold import Scaffold
from fedgenbench.federated.algorithms.images.ensemble import Ensemble
from fedgenbench.federated.algorithms.local import Local
from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.keras_models import keras_factory
from fedgenbench.federated.client.keras_trainer import KerasTrainer
from fedgenbench.federated.client.optimizers import Sgd
from fedgenbench.models.base import Model
from tests.federated import toys
from tests.optional import import_torch

torch = import_torch()
nn = torch.nn

from fedgenbench.federated.client.torch_models import TorchFactory  # noqa: E402
from fedgenbench.federated.client.torch_trainer import TorchTrainer  # noqa: E402
from fedgenbench.models.torch_base import TorchModel  # noqa: E402

ADAPTER, CLIENTS, ROUNDS = 4 * 9, 4, 3  # The bytes of eight weights and a bias.


class InKeras(Model):
    def __init__(self):
        super().__init__()
        layers = [tf.keras.layers.Dense(8), tf.keras.layers.BatchNormalization()]
        self.base, self.adapter = tf.keras.Sequential(layers), tf.keras.layers.Dense(1)
        self.base.trainable = False

    def loss(self, batch):
        return tf.reduce_mean(self.adapter(self.base(batch.images[:, 0, :, 0], training=True)) ** 2)


class InTorch(TorchModel):
    def __init__(self):
        super().__init__()
        self.base = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8)).requires_grad_(False).eval()
        self.adapter = nn.Linear(8, 1)

    def loss(self, batch):
        return self.adapter(self.base(batch.images[:, 0, 0])).square().mean()

    def sample(self, labels):
        return self.adapter(self.base(torch.ones(len(labels), 3))).sigmoid().expand(-1, 3)


def trainer_of(kind, sends_frozen=False):
    factory, trainer = (TorchFactory, TorchTrainer)
    if issubclass(kind, Model):
        factory, trainer = keras_factory, KerasTrainer
    made = trainer(factory(kind, toys.SPEC.shape), Sgd(0.1), ClientWork(ROUNDS, 4, 2))
    made.factory.sends_frozen = sends_frozen
    return made


@pytest.mark.parametrize(
    ("kind", "strategy", "copies"),
    [(InKeras, FedAvg, 1), (InTorch, FedAvg, 1), (InTorch, Scaffold, 2), (InTorch, FedSgd, 1)],
)
def test_only_the_adapter_travels(runtime, kind, strategy, copies):
    states, population = toys.play(runtime, method := strategy(trainer_of(kind)), toys.clients())
    traffic = runtime.meter.take()["training"]
    assert traffic.down == ROUNDS * CLIENTS * copies * ADAPTER
    assert traffic.up == ROUNDS * CLIENTS * (copies * ADAPTER + 4)  # With its weight in the mean.
    assert method.personalised is False and all([*s] == ["scratch"] for s in population.states)
    whole = toys.play(runtime, strategy(trainer_of(kind, sends_frozen=True)), toys.clients())[0]
    assert runtime.meter.take()["training"].down > 3 * traffic.down
    first, last, expected = (toys.flat(s["weights"]) for s in (states[0], states[-1], whole[-1]))
    np.testing.assert_allclose(last, expected, atol=1e-6)
    assert np.count_nonzero(first != last) == 9


def test_federated_sgd_steps_along_the_gradient_on_the_pooled_data(runtime):
    clients, trainer = toys.clients((2, 4)), trainer_of(InTorch)
    first, second = toys.play(runtime, FedSgd(trainer, weighted=True), clients, rounds=1)[0]
    model = trainer.factory.build().holding(first["weights"]).module
    pooled = torch.tensor(np.concatenate([client.images for client in clients]))
    model.adapter(model.base(pooled[:, 0, :, 0])).square().mean().backward()
    expected = model.adapter.weight - 0.1 * model.adapter.weight.grad
    np.testing.assert_allclose(second["weights"][4], expected.detach(), atol=1e-6)


def test_an_ensemble_uploads_adapters_and_samples_on_the_clients_base(runtime):
    method = Ensemble(trainer := trainer_of(InTorch), classes=2, participation=1)
    states, population = toys.play(runtime, method, toys.clients([4]))
    assert runtime.meter.take()["training"].up == ADAPTER + 2 * 4  # And its two classes' counts.
    alone = toys.play(runtime, Local(trainer), toys.clients([4]))[1].states[0]["weights"]
    expected = trainer.factory.with_weights(alone).model.sample([0], [0, 0])
    drawn = method.sample(states[-1], population.client(0, 0, 0), np.array([0]))
    np.testing.assert_allclose(drawn.ravel(), expected.ravel(), atol=1e-6)


class WithAverage(InTorch):
    """Its `loss` changes a weight that needs no gradient, from this point of training on."""

    start = 0.0

    def __init__(self):
        super().__init__()
        self.average = nn.Parameter(self.adapter.bias.detach().clone(), requires_grad=False)

    def loss(self, batch):
        if self.start <= batch.progress and (not self.start or batch.progress < 1):
            self.average.data.lerp_(self.adapter.bias.data, 0.5)
        return super().loss(batch)


def test_a_weight_that_the_loss_changes_is_not_frozen(runtime):
    states, _ = toys.play(runtime, FedAvg(trainer_of(WithAverage)), toys.clients())
    assert runtime.meter.take()["training"].down == ROUNDS * CLIENTS * (ADAPTER + 4)
    assert states[-1]["weights"][0] != states[0]["weights"][0]

    class Late(WithAverage):
        start = 0.5

    with pytest.raises(InterfaceError, match="`loss` changes average, which is frozen"):
        toys.play(runtime, FedAvg(trainer_of(Late)), toys.clients())


def test_a_server_cannot_send_news_in_frozen_weights(runtime):
    class Merges(Averaging):
        def round(self, state, federation):
            state = self.average(state, federation, self.train)
            return state | {"weights": [state["weights"][0] + 0.1, *state["weights"][1:]]}

    fedavg, method = FedAvg(trainer_of(InTorch)), Merges(toys.SPEC)
    method._attach(fedavg.aggregator, fedavg)
    with pytest.raises(InterfaceError, match="`round` changes frozen weights"):
        toys.play(runtime, method, toys.clients(), rounds=2)


@pytest.mark.parametrize("kind", [InKeras, InTorch])
def test_a_server_makes_a_model_of_its_weights_and_takes_them_back(kind):
    fedavg, method = FedAvg(trainer_of(kind)), Averaging(toys.SPEC)
    method._attach(fedavg.aggregator, fedavg)
    weights = [array + 1 for array in method.initial_weights(np.random.default_rng(5))]
    model, drawn = method.model_of(weights, np.random.default_rng(0)), torch.rand(1)
    bias = model.adapter.bias
    bias.assign_add([2.0]) if kind is InKeras else bias.data.add_(2.0)
    changes = toys.flat(method.weights_of(model)) - toys.flat(weights)
    assert type(model) is kind and changes[changes != 0] == pytest.approx([2])
    method.model_of(weights, np.random.default_rng(0))
    assert torch.rand(1) == drawn
