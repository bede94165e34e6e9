"""One client's training against a plain Keras loop on the same batches."""

import math

import numpy as np
import pytest
import tensorflow as tf

from fedgenbench.federated.aggregators.aggregator import Stages
from fedgenbench.federated.aggregators.server_optimizers import ServerSgd
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.local import Local
from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.keras_models import keras_factory
from fedgenbench.federated.client.keras_trainer import KerasTrainer
from fedgenbench.federated.client.optimizers import Adam, AdamW, Sgd
from fedgenbench.models.base import Batch, Model
from tests.federated import toys

keras, layers = tf.keras, tf.keras.layers
ROUNDS, STEPS = 2, 3


def trainer_of(kind, optimizer):
    return KerasTrainer(
        keras_factory(kind, toys.SPEC.shape), optimizer, ClientWork(ROUNDS, 4, STEPS)
    )


def trained(runtime, trainer):
    """The first weights, the last, and the batches between them."""
    method = FedAvg(trainer)
    states, population = toys.play(runtime, method, toys.clients([12]), ROUNDS)
    rounds = [trainer.batches(population.client(0, n, 0)) for n in range(1, ROUNDS + 1)]
    batches = [
        Batch(tf.constant(pixels / np.float32(255)), tf.constant(labels), None, None)
        for one in rounds
        for pixels, labels in zip(one.inputs, one.labels, strict=True)
    ]
    last = method.weights(method.publish(states[-1]), population.client(0, 0, 0))
    return states[0]["weights"], last, batches


def plain(kind, weights):
    """The model as Keras alone would have it, and its variables in the order of their creation."""
    created = []

    def note(make, **options):
        created.append(make(**options))
        return created[-1]

    with tf.variable_creator_scope(note):
        model = kind()
        model.loss(Batch(tf.ones((2, *toys.SPEC.shape)), tf.zeros(2, tf.int32), None, None))
    created = [v for v in created if any(v is held for held in model.variables)]
    for variable, value in zip(created, weights, strict=True):
        variable.assign(value)
    return model, created


def assert_close(ours, variables):
    for array, variable in zip(ours, variables, strict=True):
        np.testing.assert_allclose(array, variable, atol=2e-6, err_msg=variable.name)


class Idioms(Model):
    def __init__(self):
        super().__init__()
        self.net = keras.Sequential(
            [
                layers.Flatten(),
                layers.Dense(4, trainable=False),
                layers.BatchNormalization(momentum=0.5),
                layers.Dense(5, "tanh", kernel_regularizer="l2", activity_regularizer="l1"),
                layers.Dense(1, kernel_constraint=keras.constraints.MaxNorm(0.3)),
            ]
        )
        self.calls = tf.Variable(0, trainable=False, dtype=tf.int64)

    def loss(self, batch):
        error = self.net(batch.images, training=True)[:, 0] - tf.cast(batch.labels == 1, tf.float32)
        if self.calls.assign_add(1) % 2 == 0:
            error = 2 * error
        return tf.reduce_sum(error**2) / tf.cast(len(batch.labels), tf.float32)


class AddsItsOwnLosses(Idioms):
    def loss(self, batch):
        return super().loss(batch) + sum(self.net.losses)


@pytest.mark.parametrize("kind", [Idioms, pytest.param(AddsItsOwnLosses, marks=pytest.mark.slow)])
def test_frozen_layers_constraints_regularisers_and_control_flow_act_as_in_keras(runtime, kind):
    first, last, batches = trained(runtime, trainer_of(kind, Sgd(0.1)))
    (model, variables), optimizer = plain(Idioms, first), keras.optimizers.SGD(0.1)
    for batch in batches:
        with tf.GradientTape() as tape:
            loss = model.loss(batch) + sum(model.net.losses)
        optimizer.minimize(loss, model.net.trainable_weights, tape)
    assert_close(last, variables)
    assert last[0] == ROUNDS * STEPS and np.allclose(last[1], first[1])
    assert np.linalg.norm(last[-2]) <= 0.30001 < np.linalg.norm(first[-2])


class Small(Model):
    def __init__(self):
        super().__init__()
        self.net = keras.Sequential([layers.Flatten(), layers.Dense(3, "tanh"), layers.Dense(1)])

    def loss(self, batch):
        return tf.reduce_mean(
            (self.net(batch.images)[:, 0] - tf.cast(batch.labels, "float32")) ** 2
        )


@pytest.mark.slow
def test_adamw_with_clipping_warm_up_and_a_cosine(runtime):
    options = {"beta2": 0.9, "weight_decay": 0.3, "clip_norm": 0.2, "warmup": 1 / 3, "cosine": True}
    first, last, batches = trained(runtime, trainer_of(Small, AdamW(0.05, **options)))
    model, variables = plain(Small, first)
    optimizer = keras.optimizers.AdamW(0.0, 0.3, beta_2=0.9, epsilon=1e-8, global_clipnorm=0.2)
    rates = [0.5, 1, *((1 + math.cos(math.pi * step / 4)) / 2 for step in range(4))]
    for batch, rate in zip(batches, rates, strict=True):
        optimizer.learning_rate = 0.05 * rate
        with tf.GradientTape() as tape:
            loss = model.loss(batch)
        optimizer.minimize(loss, variables, tape)
    assert_close(last, variables)


class Players(Model):
    group_every = {"generator": 2}
    group_rates = {"critic": 3.0}
    group_optimizers = {"critic": "rmsprop"}

    def __init__(self):
        super().__init__()
        self.fake, self.critic = tf.Variable([0.1, 0.2, 0.3]), layers.Dense(1)

    def variable_groups(self):
        return {"generator": [self.fake], "critic": self.critic.trainable_weights}

    def loss(self, batch):
        real, fake = (self.critic(x) for x in (batch.images[:, 0, :, 0], self.fake[None]))
        gap = tf.reduce_mean(tf.nn.softplus(fake) + tf.nn.softplus(-real))
        return {"generator": tf.nn.softplus(-fake[0, 0]), "critic": gap, "verdict": fake[0, 0]}


@pytest.mark.slow
def test_groups_alternate_with_optimisers_of_their_own(runtime):
    trainer = trainer_of(Players, Adam(0.02))
    first, last, batches = trained(runtime, trainer)
    model, variables = plain(Players, first)
    optimizers = {
        "critic": keras.optimizers.RMSprop(0.06),
        "generator": keras.optimizers.Adam(0.02, epsilon=1e-10),
    }
    for step, batch in enumerate(batches, 1):
        for name in ("critic", "generator")[: 2 - step % 2]:
            with tf.GradientTape() as tape:
                loss = model.loss(batch)[name]
            optimizers[name].minimize(loss, model.variable_groups()[name], tape)
    assert_close(last, variables)

    population, method = Population(runtime, toys.clients([12]), 0, "test"), Local(trainer)
    method.initial_state(Federation(population, 0))
    method.round({}, federation := Federation(population, 1))
    logged = federation._logged
    assert logged["loss"] == pytest.approx(logged["loss/generator"] + logged["loss/critic"])
    assert list(logged) == ["loss", "loss/generator", "loss/critic", "loss/verdict", "examples"]


class Noisy(Model):
    """Each step adds to `kept` the entries that dropout spared."""

    def __init__(self):
        super().__init__()
        self.kept = tf.Variable(tf.zeros((2, 400)))
        self.dropout, self.noise = layers.Dropout(0.25), layers.GaussianNoise(2.0)

    def loss(self, batch):
        masks = [self.dropout(tf.ones(400), training=True) for _ in range(2)]
        scale = -0.75 if batch.progress >= 0 else 0.0  # So that AutoGraph rewrites this, too.
        return scale * tf.reduce_sum(self.kept * tf.stack(masks))

    def sample(self, labels, seed):
        return self.noise(tf.zeros(2000), training=True)


@pytest.mark.slow
def test_dropout_and_noise_follow_the_seed_and_differ_by_call_step_and_client(runtime):
    def kept():
        method = Local(trainer_of(Noisy, Sgd(1.0)))
        _, population = toys.play(runtime, method, toys.clients([4, 4]), ROUNDS)
        return np.array([state["weights"][0] for state in population.states]).reshape(4, 400)

    counts = kept()
    np.testing.assert_array_equal(counts, kept())
    assert counts.mean() == pytest.approx(6 * 0.75, abs=0.1)
    assert counts.var() == pytest.approx(6 * 0.75 * 0.25, abs=0.15)  # Binomial, so independent.
    assert abs(np.corrcoef(counts) - np.eye(4)).max() < 0.2

    model = keras_factory(Noisy, toys.SPEC.shape).build().model
    one, other, again = (model.sample(None, tf.constant([n, 0])).numpy() for n in (1, 2, 1))
    assert np.array_equal(one, again) and abs(np.corrcoef(one, other)[0, 1]) < 0.1
    assert one.std() == pytest.approx(2, abs=0.1)


def test_weights_that_a_constructor_loads_and_its_random_constants_are_kept():
    class Pretrained(toys.Regression):
        def __init__(self):
            super().__init__()
            self.slope.assign([1, 2, 3])
            self.frequencies = tf.random.normal([4])

    factory = keras_factory(Pretrained, toys.SPEC.shape)
    assert factory.initial_weights(np.random.default_rng(5))[0].tolist() == [1, 2, 3]
    assert np.array_equal(factory.build().model.frequencies, factory.build().model.frequencies)


class Personal(toys.Regression):
    def local_variables(self):
        return [self.bias]


@pytest.mark.parametrize("stages", [None, Stages(server=ServerSgd(rate=1.0, momentum=1e-9))])
def test_local_variables_train_on_their_client_and_never_travel(runtime, stages):
    trainer = KerasTrainer(keras_factory(Personal, toys.SPEC.shape), Sgd(0.1), ClientWork(3, 9, 2))
    method, data = FedAvg(trainer, stages=stages), toys.clients([4, 5])
    states, population = toys.play(runtime, method, data)
    held = np.tile(toys.flat(states[0]["weights"]), (2, 1))
    for _ in range(3):
        for _ in range(2):
            held -= 0.1 * np.array(list(map(toys.gradient, held, data)))
        held[:, :3] = held[:, :3].mean(axis=0)
    served = [method.weights(states[-1]["weights"], population.client(i, 0, 0)) for i in (0, 1)]
    np.testing.assert_allclose(list(map(toys.flat, served)), held, atol=1e-5)
    traffic = runtime.meter.take()["training"]
    assert (traffic.up, traffic.down) == (3 * 2 * (12 + 4), 3 * 2 * 12)


def test_the_moving_average_is_served_and_costs_no_traffic(runtime):
    toys.play(runtime, FedAvg(toys.trainer()), toys.clients())
    without = runtime.meter.take()
    states, _ = toys.play(runtime, method := FedAvg(toys.trainer(), ema_decay=0.5), toys.clients())
    rounds = [toys.flat(state["weights"]) for state in states[1:]]
    expected = np.average(rounds, axis=0, weights=[1, 2, 4])
    np.testing.assert_allclose(toys.flat(method.publish(states[-1])), expected, atol=1e-6)
    assert runtime.meter.take() == without


class WithTrainStep(Small):
    def train_step(self, batch):
        pass


class WithOptimisers(Small):
    def __init__(self):
        super().__init__()
        self.pair = [keras.optimizers.SGD(), keras.optimizers.SGD()]


class Compiled(Small):
    def __init__(self):
        super().__init__()
        self.net.compile("sgd")


class WithGenerator(Small):
    def __init__(self):
        super().__init__()
        self.random = tf.random.Generator.from_seed(1)

    def loss(self, batch):
        return super().loss(batch) * self.random.uniform(())


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (WithTrainStep, "`train_step` would never be called.*group_every"),
        (WithOptimisers, "never be used: `pair`.*group_optimizers"),
        (Compiled, r"never be used: `sequential.*\.compile`"),
        (WithGenerator, "In place of a tf.random.Generator"),
    ],
)
def test_what_would_be_ignored_is_refused_by_name(runtime, kind, words):
    with pytest.raises(InterfaceError, match=words):
        trained(runtime, trainer_of(kind, Sgd(0.1)))
