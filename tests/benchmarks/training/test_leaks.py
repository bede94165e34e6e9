"""Neighbouring data sets, and ways round the noise that an honest plug-in can take by mistake.

Both get the same noisy answers. So whatever else tells them apart has gone round the noise.
"""

import collections

import numpy as np
import pytest
import tensorflow as tf

import fedgenbench as fgb
from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.training.loop import STAGE, Loop, Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.examples import Examples
from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.privacy.ledger import Ledger
from fedgenbench.federated.runtime.context import Runtime
from fedgenbench.models.base import batches
from tests.optional import import_torch

torch = import_torch()


class SameAnswers:
    def __init__(self):
        self.sums = []

    def gaussian(self, values, sigma, key):
        self.sums.append(np.ravel(values))
        return np.full(np.shape(values), 0.25)


@pytest.fixture
def worlds(tmp_path):
    """Trains on black images, without and with a white one. Gives the samples and exact sums."""

    def world(job, white):
        with Runtime(workers=1) as runtime:
            run, noise = Run(job, tmp_path, runtime), SameAnswers()
            protocol, spec = job.benchmark.set_up(run)[0], job.data.spec
            pixels = [[1] * white + [0, 0], [0, 0, 0]]
            clients = [
                Examples.from_images(spec, np.multiply.outer(p, np.ones(spec.shape)), 0 * p)
                for p in map(np.array, pixels)
            ]
            population = job.benchmark.population_of(run, protocol, clients)
            population.ledger = Ledger(job.benchmark.open_ledger(run, 2).budget, noise, 2)
            state = Loop(runtime).rounds(STAGE, protocol, population)
            trained = TrainedGenerator(protocol, population, state)

            def score(model, _):
                if hasattr(model, "encode"):
                    model.encode(next(batches(clients[0], np.random.default_rng(0))))

            trained.map_models(score, [0])
            return trained.sample_on_server(spec, np.zeros(1, np.int32)).images, noise.sums

    def both(generator, **settings):
        spec = registry.find_benchmark("custom_images")
        settings = {"epsilon": 1, **settings}
        job = planning.plan(spec, [generator], "smoke", [0], [settings], "digits", tmp_path)[0]
        return world(job, 0), world(job, 1)

    return both


def assert_hidden(without, present):
    np.testing.assert_array_equal(without[0], present[0])
    for one, other in zip(without[1], present[1], strict=True):
        assert np.linalg.norm(one - other) <= 2 + 1e-5  # A client's update is replaced.


BY_IMAGE = {"unit": "image", "privacy.sampling": 1.0, "rounds": 2}
BY_CLIENT = {"unit": "client", "rounds": 2, "local_steps": 1}
UNITS = pytest.mark.parametrize("unit", [BY_IMAGE, BY_CLIENT], ids=["image", "client"])


class TorchGrey(fgb.TorchModel):
    def __init__(self, spec):
        super().__init__()
        self.level, self.top = torch.nn.Parameter(torch.zeros(())), torch.zeros(())
        self.shape = spec.shape[2], *spec.shape[:2]

    def loss(self, batch):
        return (self.level - batch.images.mean()) ** 2

    def sample(self, labels):
        return (self.level.sigmoid() + self.top).expand(len(labels), *self.shape) / 2


class KerasGrey(fgb.Model):
    def __init__(self, spec):
        super().__init__()
        self.level, self.top, self.shape = tf.Variable(0.0), 0.0, spec.shape

    def loss(self, batch):
        return (self.level - tf.reduce_mean(batch.images)) ** 2

    def sample(self, labels, seed):
        return tf.fill((len(labels), *self.shape), (tf.sigmoid(self.level) + self.top) / 2)


class Brightest(TorchGrey):
    def loss(self, batch):
        self.top = torch.maximum(self.top, batch.images.max())
        return super().loss(batch)


class BrightestInPlace(TorchGrey):
    """No random image is white all over, so only putting `top` back stops this one."""

    def loss(self, batch):
        self.top.clamp_(min=float(batch.images.flatten(1).amin(1).max() == 1))
        return super().loss(batch)


class Stashing(TorchGrey):
    def loss(self, batch):
        self.last = super().loss(batch)
        return self.last


class KeptInItsClass(TorchGrey):
    seen = collections.deque([0.0], 3)

    def loss(self, batch):
        self.seen.append(float(batch.images.mean()))
        return super().loss(batch) * (1 + self.seen[0])


@UNITS
@pytest.mark.parametrize(("model", "name"), [(Brightest, "top"), (KeptInItsClass, "seen")])
def test_a_loss_that_keeps_data_for_later_is_refused(worlds, unit, model, name):
    with pytest.raises(InterfaceError, match=f"keeps `{name}` for"):
        worlds(model, **unit)


@UNITS
@pytest.mark.parametrize("model", [BrightestInPlace, Stashing])
def test_a_loss_leaves_nothing_for_the_sampler(worlds, unit, model):
    assert_hidden(*worlds(model, **unit))


class Encoding(KerasGrey):
    def encode(self, batch):
        self.top = tf.reduce_max(batch.images)
        return batch.images[:, 0, 0]


def test_scoring_leaves_nothing_for_the_sampler(worlds):
    assert_hidden(*worlds(Encoding, **BY_IMAGE))


class TorchBuffer(Brightest):
    def __init__(self, spec):
        super().__init__(spec)
        del self.top
        self.register_buffer("top", torch.zeros(()))


class KerasBuffer(KerasGrey):
    def __init__(self, spec):
        super().__init__(spec)
        self.top = tf.Variable(0.0, trainable=False)

    def loss(self, batch):
        self.top.assign(tf.maximum(self.top, tf.reduce_max(batch.images)))
        return super().loss(batch)


@pytest.mark.parametrize("model", [TorchBuffer, KerasBuffer])
def test_dp_sgd_refuses_a_variable_that_black_images_leave_as_it_is(worlds, model):
    with pytest.raises(InterfaceError, match="changes a variable"):
        worlds(model, **BY_IMAGE)


class TorchNan(TorchGrey):
    def loss(self, batch):
        return super().loss(batch) + self.level * (0.9 - batch.images.max()).sqrt()


class KerasInfinite(KerasGrey):
    def loss(self, batch):
        return super().loss(batch) + self.level / (1 - tf.reduce_max(batch.images))


@pytest.mark.parametrize("model", [TorchNan, KerasInfinite])
def test_a_gradient_that_is_not_finite_counts_as_zero(worlds, model):
    without, present = worlds(model, **BY_IMAGE)
    assert_hidden(without, present)
    assert without[1][1].any()
    np.testing.assert_array_equal(without[1][1:], present[1][1:])  # The first is their number.


@pytest.mark.parametrize("compression", ["none", "int8"])
def test_an_update_that_is_not_finite_counts_as_zero(worlds, compression):
    without, present = worlds(TorchNan, **BY_CLIENT, compression=compression)
    assert_hidden(without, present)
    assert without[1][0].any()  # Both clients' updates are the same, and one is lost.
    np.testing.assert_allclose(present[1][0], without[1][0] / 2, rtol=1e-5)


class Mean(fgb.Protocol):
    privacy_units = ("image",)
    top = 0.0

    def round(self, state, federation):
        return federation.private_sum(self.brightness, clip_norm=1, share=1)

    def brightness(self, examples, message):
        return examples.images.mean(axis=(1, 2, 3))

    def sample(self, published, client, labels):
        return np.full((len(labels), *self.spec.shape), (published + self.top) / 2)


class MeanInSelf(Mean):
    def brightness(self, examples, message):
        self.top = float(examples.images.max(initial=self.top))
        return super().brightness(examples, message)


class MeanInClosure(Mean):
    def initial_state(self, federation):
        tops = []
        federation.run(lambda client, _: tops.append(client.examples.images.max()))
        return max(tops)

    def round(self, state, federation):
        return state + super().round(state, federation)


@pytest.mark.parametrize(("protocol", "name"), [(MeanInSelf, "top"), (MeanInClosure, "tops")])
def test_a_step_that_writes_to_the_protocol_is_refused(worlds, protocol, name):
    with pytest.raises(InterfaceError, match=f"changes `{name}` on a client"):
        worlds(protocol)


class OwnTorchModel(fgb.Averaging):
    """It sends the parameters, and forgets that batch norm and Adam keep statistics too."""

    rounds = 2

    def __init__(self, spec):
        super().__init__(spec)
        self.norm = torch.nn.BatchNorm1d(1)
        self.adam = torch.optim.Adam([self.norm.bias], 0.1)

    def initial_weights(self, rng):
        return [np.zeros(1, np.float32)]

    def train(self, client, weights):
        self.norm.bias.data.copy_(torch.tensor(weights[0]))
        pixels = torch.tensor(client.examples.images).reshape(-1, 1)
        (self.norm(pixels) + 1 - 30 * pixels).square().mean().backward()
        self.adam.step()
        client.state["bias"] = self.norm.bias.detach().numpy()
        return [client.state["bias"]]

    def sample(self, published, client, labels):
        return np.full((len(labels), *self.spec.shape), float(self.norm.running_mean))


class OwnKerasModel(OwnTorchModel):
    def __init__(self, spec):
        fgb.Averaging.__init__(self, spec)
        self.norm, self.adam = (
            tf.keras.layers.BatchNormalization(momentum=0.5),
            tf.optimizers.Adam(0.1),
        )
        self.norm.build((None, 1))

    def train(self, client, weights):
        self.norm.beta.assign(weights[0])
        pixels = client.examples.images.reshape(-1, 1)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((self.norm(pixels, training=True) + 1 - 30 * pixels) ** 2)
        self.adam.minimize(loss, [self.norm.beta], tape)
        return [self.norm.beta]

    def sample(self, published, client, labels):
        return np.full((len(labels), *self.spec.shape), float(self.norm.moving_mean))


@pytest.mark.parametrize("protocol", [OwnTorchModel, OwnKerasModel])
def test_a_shared_model_carries_nothing_to_the_next_client_or_the_server(worlds, protocol):
    without, present = worlds(protocol, clip_norm=1.0)
    assert_hidden(without, present)
    # A fresh Adam's step is its rate. The white image turns its own client's step round.
    np.testing.assert_allclose([without[1][0], present[1][0]], [[-0.2], [0]], atol=1e-5)
