import dp_accounting
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from hypothesis import given
from hypothesis import strategies as st

from fedgenbench.federated.aggregators import codecs, server_optimizers
from fedgenbench.federated.aggregators.aggregator import Stages
from fedgenbench.federated.aggregators.server_optimizers import ServerAdam, ServerSgd
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.keras_models import keras_factory
from fedgenbench.federated.client.keras_trainer import KerasTrainer
from fedgenbench.federated.client.optimizers import Sgd
from fedgenbench.federated.privacy.budget import Budget
from fedgenbench.federated.privacy.ledger import Ledger
from fedgenbench.federated.privacy.noise import SeededNoise
from tests.federated import toys

RNG = np.random.default_rng(0)
VECTORS = st.builds(
    lambda size, scale, seed: np.random.default_rng(seed).normal(0, scale, size).astype("f"),
    st.integers(1, 700),
    st.sampled_from([0, 1e-6, 1, 1e3]),
    st.integers(0, 9),
)


def through(codec, vector, rng=RNG):
    packet = codec.encode(vector, rng)
    return codec.decode(packet, len(vector)).numpy(), sum(part.nbytes for part in packet)


@given(VECTORS, st.sampled_from([4, 8]))
def test_a_quantiser_errs_by_under_one_step_of_its_block(vector, bits):
    decoded, size = through(codecs.Quantiser(bits), vector)
    blocks = range(0, len(vector), 256)
    assert size == -(-len(vector) * bits // 8) + 4 * len(blocks)
    for block in (slice(start, start + 256) for start in blocks):
        step = abs(vector[block]).max() / (2 ** (bits - 1) - 1)
        assert abs(decoded - vector)[block].max() <= 1.001 * step


def test_rounding_has_no_bias_and_keeps_a_nan():
    vector = np.tile(np.float32([1, 0.03, -0.5, 0]), 20_000)
    means = through(codecs.Quantiser(4), vector)[0].reshape(-1, 4).mean(axis=0, dtype=float)
    np.testing.assert_allclose(means, vector[:4], atol=2e-3)
    for name in ("float16", "int8", "int4", "topk"):
        assert np.isnan(through(codecs.named(name, 0.4), np.float32([1, np.nan, 2]))[0]).any()


@given(VECTORS, st.floats(0.01, 1))
def test_top_k_keeps_exactly_the_largest(vector, share):
    decoded, size = through(codecs.TopK(share), vector)
    count = max(1, round(share * len(vector)))
    assert size == 8 * count and ((decoded == vector) | (decoded == 0)).all()
    np.testing.assert_array_equal(np.sort(abs(decoded))[-count:], np.sort(abs(vector))[-count:])


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("momentum", lambda: tff.learning.optimizers.build_sgdm(0.1, 0.9)),
        ("adam", lambda: tff.learning.optimizers.build_adam(0.1, 0.9, 0.99, 0.0)),
        ("yogi", lambda: tff.learning.optimizers.build_yogi(0.1, 0.9, 0.99, 0.0, 0.0)),
    ],
)
def test_server_optimisers_follow_tffs(name, theirs):
    ours, theirs = server_optimizers.named(name, 0.1, 0.9), theirs()
    if name != "momentum":  # The two add epsilon at different points.
        ours = type(ours)(0.1, epsilon=0)
    state, other = ours.first_state(5), theirs.initialize(tf.TensorSpec([5]))
    weights, expected = np.zeros(5, "f"), tf.zeros(5)
    for scale in (1, 3, 0.01, 0.1, 1):
        change = RNG.normal(0, scale, 5).astype("f")
        state, move = ours.step(state, change)
        other, expected = theirs.next(other, expected, tf.constant(-change))
        np.testing.assert_allclose(weights := weights + move, expected, rtol=1e-3, atol=1e-6)


def test_nesterovs_momentum_follows_keras():
    ours, theirs = (
        server_optimizers.named("nesterov", 0.5, 0.6),
        tf.keras.optimizers.SGD(0.5, 0.6, True),
    )
    state, weights, expected = ours.first_state(5), np.zeros(5, "f"), tf.Variable(tf.zeros(5))
    for change in RNG.normal(size=(4, 5)).astype("f"):
        state, move = ours.step(state, change)
        theirs.apply_gradients([(tf.constant(-change), expected)])
        np.testing.assert_allclose(weights := weights + move, expected, rtol=1e-5, atol=1e-6)


def staged(stages, trainer=None, **options):
    return FedAvg(trainer or toys.trainer(), stages=stages, **options)


def by_hand(start, examples):
    weights = start.astype(float)
    for _ in range(3):
        weights = weights - 0.1 * toys.gradient(weights, examples)
    return weights - start


def test_the_server_follows_the_weighted_mean_change(runtime):
    data = toys.clients((4, 9, 0, 2))
    states, _ = toys.play(runtime, staged(Stages(server=ServerSgd(0.5, 0.9)), weighted=True), data)
    weights, velocity = toys.flat(states[0]["weights"]), 0
    for state in states[1:]:
        change = (
            sum(len(examples) * by_hand(weights, examples) for examples in data if len(examples))
            / 15
        )
        weights = weights + 0.5 * (velocity := 0.9 * velocity + change)
        np.testing.assert_allclose(toys.flat(state["weights"]), weights, atol=1e-5)


def test_error_feedback_makes_up_for_what_was_left_out(runtime):
    (data,) = toys.clients((5,))
    states, _ = toys.play(runtime, staged(Stages(up=codecs.TopK(0.25))), [data], rounds=6)
    weights, residual = toys.flat(states[0]["weights"]), 0
    for state in states[1:]:
        residual = residual + by_hand(weights, data)
        largest = np.arange(4) == abs(residual).argmax()
        weights, residual = weights + residual * largest, residual * ~largest
        np.testing.assert_allclose(toys.flat(state["weights"]), weights, atol=1e-5)


def test_under_top_k_every_member_holds_the_servers_copy_and_latecomers_pay(runtime):
    method = staged(Stages(down=codecs.TopK(0.25), dropout=0.3), participation=0.5)
    population = Population(runtime, toys.clients((4,) * 6), 0, "test")
    state = method.initial_state(Federation(population, 0))
    for number in range(1, 7):
        before = set(state["aggregator"]["current"])
        state = method.round(state, Federation(population, number))
        members = state["aggregator"]["current"]
        for member in members:
            copy = population.states[member]["scratch"]["copy 0"]
            np.testing.assert_array_equal(copy, state["aggregator"]["copy"])
        assert runtime.meter.take()["training"].down == 3 * 8 + 16 * len(set(members) - before)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size"), [("float16", 600), ("int8", 308), ("int4", 158), ("topk", 240)]
)
def test_the_encoded_tensors_are_what_is_counted(runtime, name, size):
    spec = toys.DataSpec((1, 300, 1), 2, binary=False)
    factory = keras_factory(lambda: toys.Regression(300, bias=False), spec.shape)
    codec = codecs.named(name, 0.1)
    method = staged(Stages(codec, codec), KerasTrainer(factory, Sgd(1e-3), ClientWork(1, 4, 1)))
    toys.play(runtime, method, toys.clients((4, 4, 4), spec), rounds=1)
    traffic = runtime.meter.take()["training"]
    assert (traffic.up, traffic.down) == (3 * (size + 4), 3 * (size + 1200 * (name == "topk")))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stages", "sizes"),
    [
        (Stages(server=ServerAdam(0.1), dropout=1), (4, 4)),
        (Stages(server=ServerAdam(0.1)), (0, 0)),
        (Stages(), (0, 0)),
    ],
)
def test_a_round_without_an_answer_or_without_data_changes_nothing(runtime, stages, sizes):
    first, *_, last = toys.play(runtime, staged(stages, weighted=True), toys.clients(sizes))[0]
    for one, other in zip(tf.nest.flatten(first), tf.nest.flatten(last), strict=True):
        np.testing.assert_array_equal(one, other)
    traffic = runtime.meter.take()["training"]
    assert traffic.down == 3 * 2 * 16 and bool(traffic.up) == (not stages.dropout)


class Normalised(toys.Regression):
    def __init__(self):
        super().__init__()
        self.norm = tf.keras.layers.BatchNormalization(momentum=0.0, center=False, scale=False)

    def loss(self, batch):
        return super().loss(batch._replace(images=self.norm(batch.images, training=True)))


def normalised():
    return KerasTrainer(
        keras_factory(Normalised, toys.SPEC.shape), Sgd(0.01), ClientWork(3, 100, 1)
    )


@pytest.mark.slow
def test_batch_norm_statistics_are_the_clients_plain_mean_whatever_the_stages(runtime):
    data, int4 = toys.clients((30, 30)), codecs.Quantiser(4)
    method = staged(Stages(int4, int4, ServerAdam(5.0)), normalised())
    *_, mean, variance = toys.play(runtime, method, data)[0][-1]["weights"]
    np.testing.assert_allclose(
        mean, np.mean([examples.images.mean() for examples in data]), rtol=1e-5
    )
    np.testing.assert_allclose(
        variance, np.mean([examples.images.var() for examples in data]), rtol=0.02
    )


class Recorder(SeededNoise):
    def __init__(self):
        super().__init__(0)
        self.calls = []

    def gaussian(self, values, sigma, key):
        self.calls.append((values, sigma, noisy := super().gaussian(values, sigma, key)))
        return noisy


def private(runtime, method, data, epsilon=2.0):
    population, noise = Population(runtime, data, 0, "test"), Recorder()
    population.ledger = Ledger(Budget(epsilon, 1e-5, "client"), noise, len(data))
    states = [method.initial_state(Federation(population, 0))]
    for number in range(1, 4):
        states.append(method.round(states[-1], Federation(population, number)))
    return states, population, noise.calls


@pytest.mark.slow
def test_private_averaging_is_the_clipped_sum_plus_noise_over_the_expected_cohort(runtime):
    data = toys.clients((4, 50, 7))
    states, _, calls = private(runtime, staged(Stages(clip_norm=0.01), weighted=True), data)
    start, end = (toys.flat(state["weights"]) for state in states[:2])
    changes = [by_hand(start, examples) for examples in data]
    assert min(map(np.linalg.norm, changes)) > 0.01
    total, _, noisy = calls[0]
    np.testing.assert_allclose(total, sum(c / np.linalg.norm(c) for c in changes), atol=1e-4)
    np.testing.assert_allclose(end - start, 0.01 * noisy / 3, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("codec", [codecs.Quantiser(4), codecs.TopK(0.5)])
def test_no_codec_lets_a_client_exceed_the_clipping_norm(runtime, codec):
    calls = private(runtime, staged(Stages(codec, clip_norm=0.01)), toys.clients((4,)))[2]
    assert all(0.5 < np.linalg.norm(total) <= 1 + 1e-6 for total, _, _ in calls)


@pytest.mark.slow
def test_the_noise_meets_the_target_by_another_accountant_even_in_empty_rounds(runtime):
    method = staged(Stages(clip_norm=1.0, dropout=0.99), participation=0.2)
    calls = private(runtime, method, toys.clients((4, 4)))[2]
    assert len(calls) == 3 and not any(total.any() for total, _, _ in calls)
    event = dp_accounting.PoissonSampledDpEvent(0.2, dp_accounting.GaussianDpEvent(calls[0][1]))
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
    assert 1.97 < accountant.compose(event, 3).get_epsilon(1e-5) <= 2


@pytest.mark.slow
def test_under_privacy_statistics_stay_with_their_client(runtime):
    data, method = toys.clients((30, 30)), staged(Stages(clip_norm=1.0), normalised())
    states, population, _ = private(runtime, method, data)
    assert toys.flat(states[-1]["weights"][-2:]).tolist() == [0, 1]
    served = method.weights(states[-1]["weights"], population.client(1, 0, "test"))
    np.testing.assert_allclose(served[-2], data[1].images.mean(), rtol=1e-5)


def test_a_group_can_have_a_rate_of_its_own(runtime):
    class TwoRates(toys.Regression):
        group_rates = {"bias": 3.0}

        def variable_groups(self):
            return {"slope": [self.slope], "bias": [self.bias]}

        def loss(self, batch):
            return dict.fromkeys(("slope", "bias"), super().loss(batch))

    trainer = KerasTrainer(
        keras_factory(TwoRates, toys.SPEC.shape), Sgd(0.1), ClientWork(1, 100, 1)
    )
    (data,) = toys.clients((4,))
    start, end = (
        toys.flat(s["weights"]) for s in toys.play(runtime, FedAvg(trainer), [data], 1)[0]
    )
    np.testing.assert_allclose(
        start - end, [0.1, 0.1, 0.1, 0.3] * toys.gradient(start, data), atol=1e-6
    )
