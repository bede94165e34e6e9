"""Each algorithm against its equations, worked in NumPy."""

import dataclasses
import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from fedgenbench.data.examples import DataSpec
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.averaging.feddyn import FedDyn
from fedgenbench.federated.algorithms.averaging.fedprox import FedProx
from fedgenbench.federated.algorithms.averaging.scaffold import Scaffold
from fedgenbench.federated.algorithms.local import Local
from fedgenbench.federated.api.errors import DivergenceError, InterfaceError
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.keras_models import keras_factory
from fedgenbench.federated.client.keras_trainer import KerasTrainer
from fedgenbench.federated.client.optimizers import Adam, Sgd
from fedgenbench.federated.runtime.meter import Traffic
from fedgenbench.models.base import Model
from tests.federated import toys

RATE, STEPS, ALL, LAST = 0.1, 3, np.ones(4), np.array([0, 0, 0, 1])


def by_hand(x, data, cohorts, prox=0.0, corrected=0.0, alpha=0.0):
    variates, shared = np.zeros((len(data), 4)), np.zeros(4)
    for cohort in cohorts:
        ends, before = [], variates.copy()
        for i in cohort:
            y = x.copy()
            for _ in range(STEPS):
                g = toys.gradient(y, data[i]) + prox * (y - x)
                y -= RATE * (g - variates[i] + (alpha * (y - x) if alpha else shared))
            variates[i] += -alpha * (y - x) + corrected * ((x - y) / (STEPS * RATE) - shared)
            ends.append(y)
        shared += (variates - before).sum(axis=0) / len(data)
        x = np.mean(ends, axis=0) - (shared / alpha if alpha else 0)
    return x


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "options", "equations", "floats_each_way"),
    [
        (FedAvg, {}, {}, 4),
        (FedProx, {"strength": 0.7}, {"prox": 0.7}, 4),
        (Scaffold, {}, {"corrected": ALL}, 8),
        (Scaffold, {"corrected": 1}, {"corrected": LAST}, 5),
        (Scaffold, {"corrected": 0}, {}, 4),
        (FedDyn, {"alpha": 0.3}, {"alpha": 0.3}, 4),
    ],
)
def test_follows_its_equations_under_partial_participation(
    runtime, algorithm, options, equations, floats_each_way
):
    data = toys.clients()
    method = algorithm(toys.trainer(), participation=0.5, **options)
    states, population = toys.play(runtime, method, data, rounds=5)
    cohorts = [Federation(population, number).random_cohort(0.5).members for number in range(1, 6)]
    assert len(set(cohorts)) > 1
    expected = by_hand(toys.flat(states[0]["weights"]).astype(float), data, cohorts, **equations)
    np.testing.assert_allclose(toys.flat(states[-1]["weights"]), expected, atol=1e-5)
    each_way = 5 * 2 * floats_each_way * 4
    assert runtime.meter.take()["training"] == Traffic(each_way, each_way)


def test_the_rate_falls_round_by_round_over_the_closing_share(runtime):
    data = toys.clients([4])
    states, _ = toys.play(runtime, FedAvg(toys.trainer(Sgd(RATE, decay=0.5), steps=1)), data)
    points = [toys.flat(state["weights"]) for state in states]
    rates = [(a - b) / toys.gradient(a, data[0]) for a, b in itertools.pairwise(points)]
    np.testing.assert_allclose(np.mean(rates, axis=1), [RATE, RATE, RATE * 2 / 3], rtol=1e-3)


def test_feddyn_clips_the_whole_gradient(runtime):
    data = toys.clients([4])
    data[0].labels[:] = 1000
    states, _ = toys.play(runtime, FedDyn(toys.trainer(steps=1), alpha=0.3), data, rounds=1)
    moved = toys.flat(states[1]["weights"]) - toys.flat(states[0]["weights"])
    assert np.linalg.norm(moved) == pytest.approx(2 * RATE * 10, rel=1e-4)  # The server doubles it.


def test_1000_weights_3_clients_and_2_rounds_are_24000_bytes_each_way(runtime):
    spec = DataSpec((1, 1000, 1), 2, binary=False)
    factory = keras_factory(lambda: toys.Regression(1000, bias=False), spec.shape)
    method = FedAvg(KerasTrainer(factory, Sgd(1e-4), ClientWork(2, 2, local_epochs=1)))
    toys.play(runtime, method, toys.clients((4, 4, 4), spec), rounds=2)
    losses_and_counts = Traffic(up=3 * 2 * (4 + 8))
    assert runtime.meter.take() == {
        "training": Traffic(24_000, 24_000),
        "scoring": losses_and_counts,
    }


def test_one_weighted_step_is_a_step_on_the_pooled_data(runtime):
    data = toys.clients((2, 9, 0, 5))
    states, _ = toys.play(runtime, FedAvg(toys.trainer(steps=1), weighted=True), data, rounds=1)
    start = toys.flat(states[0]["weights"])
    pooled = (
        sum(len(examples) * toys.gradient(start, examples) for examples in data if len(examples))
        / 16
    )
    np.testing.assert_allclose(toys.flat(states[1]["weights"]), start - RATE * pooled, atol=1e-6)


def test_local_adam_keeps_its_moments_between_rounds_and_sends_nothing(runtime):
    data, method = toys.clients((4, 3)), Local(toys.trainer(Adam(RATE)))
    start = toys.play(runtime, method, data, rounds=0)[1].states[0]["weights"]
    _, population = toys.play(runtime, method, data, rounds=3)
    for examples, state in zip(data, population.states, strict=True):
        y, m, v = toys.flat(start).astype(float), 0, 0
        for t in range(1, 10):
            g = toys.gradient(y, examples)
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
            y -= RATE * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        np.testing.assert_allclose(toys.flat(state["weights"]), y, atol=1e-4)
    assert runtime.meter.take().keys() == {"scoring"}


class TwoPlayers(Model):
    def __init__(self):
        super().__init__()
        self.first, self.second = tf.Variable(1.0), tf.Variable(2.0)
        self.progress = tf.Variable(0.0, trainable=False)

    def loss(self, batch):
        self.progress.assign_add(batch.progress)
        return {"down": self.first * self.second, "up": -self.first * self.second}

    def variable_groups(self):
        return {"down": [self.first], "up": [self.second]}


def test_each_group_follows_its_own_loss_and_frozen_variables_travel_too(runtime):
    trainer = KerasTrainer(
        keras_factory(TwoPlayers, toys.SPEC.shape), Sgd(0.1), ClientWork(2, 4, local_steps=2)
    )
    states, _ = toys.play(runtime, FedAvg(trainer), toys.clients(), rounds=1)
    assert states[0]["weights"] == [1, 2, 0]
    np.testing.assert_allclose(states[1]["weights"], [0.59, 2.18, 0.25 + 0.5], rtol=1e-6)


class SharedPlayer(TwoPlayers):
    def variable_groups(self):
        return {"down": [self.first, self.second], "up": [self.second]}


def test_a_variable_of_two_groups_steps_once_along_both_gradients(runtime):
    trainer = KerasTrainer(
        keras_factory(SharedPlayer, toys.SPEC.shape), Sgd(0.1), ClientWork(1, 4, local_steps=1)
    )
    states, _ = toys.play(runtime, FedAvg(trainer), toys.clients(), rounds=1)
    np.testing.assert_allclose(states[1]["weights"][:2], [1 - 0.1 * 2, 2 - 0.1 * (1 - 1)])


@pytest.mark.parametrize(
    ("every", "words"),
    [({"up": 2}, "in both down and up"), ({"up": 2, "down": 3}, "must leave a group")],
)
def test_groups_that_cannot_step_are_refused(every, words):
    kind = type("Apart", (SharedPlayer,), {"group_every": every})
    with pytest.raises((InterfaceError, ValueError), match=words):
        keras_factory(kind, toys.SPEC.shape).build()


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "options"), [(Scaffold, {}), (FedDyn, {"alpha": 0.3})])
def test_the_servers_variate_stays_the_weighted_mean_of_all_clients(runtime, kind, options):
    method = kind(toys.trainer(), participation=0.5, weighted=True, **options)
    states, population = toys.play(runtime, method, toys.clients(sizes := (2, 9, 4, 5)))
    blank = method.initial_variates(states[0]["weights"])
    held = [toys.flat(s.get("scratch", {}).get("variates", blank)) for s in population.states]
    expected = np.average(held, 0, sizes)
    assert expected.any()
    np.testing.assert_allclose(toys.flat(states[-1]["memory"]), expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", [Local, FedAvg])
def test_a_divergence_names_its_client_step_and_term(runtime, strategy):
    class Explodes(toys.Regression):
        """Client 2 alone has label 7, and its logarithm fails at the second of three steps."""

        def loss(self, batch):
            late = tf.cast((batch.progress > 0.2) & (batch.labels[0] == 7), tf.float32)
            terms = {"error": super().loss(batch), "log": tf.math.log(1 - 2 * late) * self.bias}
            return terms | {"loss": tf.add_n([*terms.values()])}

    clients = toys.clients()
    clients[2].labels[:] = 7
    trainer = dataclasses.replace(toys.trainer(), factory=keras_factory(Explodes, toys.SPEC.shape))
    with pytest.raises(DivergenceError, match=r"nan, first on client 2 at its step 2, in `log`$"):
        toys.play(runtime, strategy(trainer), clients)


def test_first_weights_follow_the_seed_and_leave_global_randomness_alone():
    factory = toys.trainer().factory
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, again, other = (factory.initial_weights(np.random.default_rng(s))[0] for s in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert np.array_equal(before, np.random.get_state()[1])  # noqa: NPY002


@given(st.integers(1, 50), st.integers(1, 20), st.integers(1, 9))
def test_rounds_are_stretches_of_one_stream_of_epochs(examples, batch_size, steps):
    work = ClientWork(6, batch_size, local_steps=steps)
    rounds = [work.batch_indices(examples, number, np.random.default_rng) for number in range(1, 7)]
    size = min(batch_size, examples)
    assert {batches.shape for batches in rounds} == {(steps, size)}
    epochs = [
        np.random.default_rng(e).permutation(examples)[: examples // size * size] for e in range(60)
    ]
    stream = np.concatenate(rounds).ravel()
    np.testing.assert_array_equal(stream, np.concatenate(epochs)[: len(stream)])


def test_the_papers_step_counts():
    work = ClientWork(360, 256, local_epochs=1)
    assert (work.steps(55_296), work.steps(552)) == (216, 2)
