"""The continual algorithms on a MADE small enough for brute force."""

import copy
import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from fedgenbench.data.examples import Examples
from fedgenbench.federated.aggregators import sparse
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.averaging.fedprox import FedProx
from fedgenbench.federated.algorithms.continual.ewc import Ewc, fisher
from fedgenbench.federated.algorithms.continual.fedcurv import FedCurv
from fedgenbench.federated.algorithms.continual.fedweit import FedWeit, Masking, kept_columns
from fedgenbench.federated.algorithms.continual.task_mixture import TaskMixture
from fedgenbench.federated.api.client import Client
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.population import TaskPopulation
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.keras_trainer import KerasTrainer
from fedgenbench.federated.client.optimizers import Adam, Sgd
from fedgenbench.models.base import Batch
from fedgenbench.models.decomposition import Penalty
from tests.models import densities

RATE, ROUNDS = 0.1, 2
PENALTY = Penalty(l1=0.01, drift=3.0, gate_l1=0.02, weight_decay=0.05)
ALL, NONE = Masking(True, True, True, True), Masking(False, False, False, False)


def trainer(optimizer=None, jit_compile=False, **mode):
    work = ClientWork(ROUNDS, batch_size=12, local_steps=1)
    return KerasTrainer(densities.network(**mode), optimizer or Sgd(RATE), work, jit_compile)


def play(runtime, method, tasks=2):
    """The server's and the clients' states after each round, from round 0, and the population."""
    rng, spec = np.random.default_rng(0), densities.SPEC

    def task():
        return Examples.from_images(spec, rng.random((12, 6)) < rng.random(6), np.zeros(12))

    data = [[task() for _ in range(max(tasks, 1))] for _ in range(2)]
    population = TaskPopulation(runtime, data, 0, "test", ROUNDS)
    state = method.initial_state(Federation(population, 0))
    trace = [(state, copy.deepcopy(population.states))]
    for number in range(1, tasks * ROUNDS + 1):
        state = method.round(state, Federation(population, number))
        trace.append((state, copy.deepcopy(population.states)))
    return trace, population


def models(method, trace, population):
    for index in range(len(population)):
        client = population.client(index, len(trace) - 1, "test")
        for task in range(client.task + 1):
            yield method.model(method.publish(trace[-1][0]), dataclasses.replace(client, task=task))


def gradient(method, weights, examples):
    batch = Batch(tf.constant(examples.images), None, None, None)
    by_index = method.trainer.factory.with_weights(weights).loss_and_gradients(batch)[1]
    return [by_index[index].numpy() for index in sorted(by_index)]


AGNOSTIC = {"orders": 0, "connectivities": 2, "connectivity_weights": True}


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        pytest.param(
            lambda: FedWeit(
                trainer(Adam(RATE), jit_compile=True, **AGNOSTIC), PENALTY, ALL, sparsity=0.2
            ),
            marks=pytest.mark.exhaustive,
        ),
        lambda: FedWeit(trainer(Adam(RATE)), PENALTY, NONE, sparsity=0.5, by_magnitude=True),
        lambda: FedWeit(
            trainer(orders=2),
            PENALTY,
            Masking(False, True, True, True),
            sparsity=0,
            on_plateau=True,
        ),
        lambda: FedAvg(trainer(Adam(RATE), **AGNOSTIC)),
        lambda: FedProx(trainer(connectivities=0), strength=0.1),
        lambda: FedCurv(trainer(orders=3), strength=0.1),
        lambda: Ewc(trainer(), strength=1.0),
    ],
)
def test_every_tasks_model_stays_autoregressive_after_aggregation_and_transfer(runtime, make):
    method = make()
    for model in models(method, *play(runtime, method)):
        densities.assert_autoregressive(model)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_task_mixture_is_the_mean_of_its_tasks_distributions_and_samples_from_it(runtime):
    told, mixed = (
        kind(trainer(Sgd(1)), PENALTY, ALL, sparsity=0.2) for kind in (FedWeit, TaskMixture)
    )

    def probabilities(model):
        return np.exp(model.log_likelihood(densities.EVERYTHING, 1))

    first, second, *_ = map(probabilities, models(told, *play(runtime, told)))
    mixture = next(models(mixed, *play(runtime, mixed)))
    assert probabilities(mixture) == pytest.approx((first + second) / 2, rel=1e-4)
    bits = mixture.sample(tf.zeros(20_000, tf.int32), tf.constant([1, 2])).reshape(-1, 6)
    shares = np.bincount(bits.astype(int) @ 2 ** np.arange(5, -1, -1), minlength=64) / len(bits)
    assert abs(shares - (first + second) / 2).sum() < 0.06 < abs(shares - second).sum() / 2


@pytest.mark.slow
def test_a_step_follows_the_equations_and_the_server_averages_what_was_sent(runtime):
    method = FedWeit(trainer(), PENALTY, ALL, sparsity=0.4)
    trace, population = play(runtime, method)
    (_, at_task_end), (server, before), (_, after) = (trace[n] for n in (2, 3, 4))
    state, anchored, sigmoid = before[1], at_task_end[1], special.expit
    old, now = state["tasks"]

    bases, composed = [], []
    for i, live in enumerate(state["live"]):
        sent = [kept_columns(c["tasks"][1]["gate"][i], 0.4) & live for c in before]
        total = sum(c["base"][i] * mask for c, mask in zip(before, sent, strict=True))
        senders = np.sum(sent, axis=0)
        np.testing.assert_array_equal(sparse.decode(server["base"][i], live)[1], senders > 0)
        bases.append(np.where(senders, total / senders.clip(1), state["base"][i]))
        entries = [c["tasks"][0]["adaptive"][i] * live for c in at_task_end]
        known = [entry * (abs(entry) > PENALTY.l1) for entry in entries]
        borrowed = np.tensordot(now["attention"][i], known, 1)
        composed.append((bases[i] * sigmoid(now["gate"][i]) + now["adaptive"][i] + borrowed, known))
    weights = [matrix.astype("f") for matrix, _ in composed] + list(now["rest"])
    gradients = gradient(method, weights, population.examples[1][1])

    def check(new, value, slope):
        np.testing.assert_allclose(new, value - RATE * slope, atol=1e-5)

    new_old, new = after[1]["tasks"]
    for i, (base, live, g) in enumerate(zip(bases, state["live"], gradients, strict=False)):
        gate, old_gate = sigmoid(now["gate"][i]), sigmoid(old["gate"][i])
        adaptive, old_adaptive = now["adaptive"][i], old["adaptive"][i]
        moved = (base - anchored["base"][i]) * old_gate + old_adaptive
        drift = PENALTY.drift * (moved - anchored["tasks"][0]["adaptive"][i]) * live
        check(after[1]["base"][i], base, g * gate + drift * old_gate)
        check(new["adaptive"][i], adaptive, g + 0.01 * np.sign(adaptive) * live + 0.05 * adaptive)
        check(new_old["adaptive"][i], old_adaptive, drift + 0.01 * np.sign(old_adaptive) * live)
        logits = now["gate"][i]
        slope = (g * base).sum(axis=0) * gate * (1 - gate) + 0.02 * np.sign(logits) + 0.05 * logits
        check(new["gate"][i], logits, slope)
        check(new["attention"][i], now["attention"][i], np.tensordot(composed[i][1], g, 2))
        np.testing.assert_array_equal(new_old["gate"][i], old["gate"][i])
    check(new["rest"][0], now["rest"][0], gradients[3])
    np.testing.assert_array_equal(new_old["rest"][0], old["rest"][0])


@pytest.mark.slow
def test_with_one_shared_mask_set_masking_changes_the_cost_and_not_the_model(runtime):
    likelihoods, traffic = [], []
    for masking in (ALL, Masking(True, False, False, False)):
        method = FedWeit(trainer(), PENALTY, masking, sparsity=0.2)
        trained = models(method, *play(runtime, method))
        likelihoods.append([model.log_likelihood(densities.EVERYTHING, 1) for model in trained])
        traffic.append(runtime.meter.take())
    np.testing.assert_allclose(*likelihoods, atol=1e-4)
    for phase in ("base", "knowledge_base"):
        assert traffic[0][phase].up < 0.65 * traffic[1][phase].up


@pytest.mark.slow
def test_only_unsynchronised_clients_differ_in_their_masks(runtime):
    for masking in (ALL, NONE):
        first, second = play(runtime, FedWeit(trainer(), PENALTY, masking, sparsity=0), 0)[0][0][1]
        assert np.array_equal(first["live"][0], second["live"][0]) == masking.synchronised
        np.testing.assert_array_equal(first["base"][0], second["base"][0])


def test_columns_above_the_quantile_are_kept():
    scores = np.array([0.3, 0.1, 0.5, 0.2, 0.4])
    assert [kept_columns(scores, q).sum() for q in (0, 0.1, 0.2, 0.7, 1)] == [5, 4, 3, 1, 0]
    assert kept_columns(scores, 0.2).tolist() == [True, False, True, False, True]


def fisher_of(method, state, examples):
    return fisher(
        method.trainer, state["weights"], Client(0, examples, state, 0, 0, (0, "test"), 0)
    )


def assert_pulled(method, start, end, examples, penalties):
    for i, slope in enumerate(gradient(method, start, examples)):
        slope = slope + sum(f[i] * (start[i] - centre[i]) for f, centre in penalties)
        np.testing.assert_allclose(end[i], start[i] - RATE * slope, atol=1e-5)


@pytest.mark.slow
def test_ewc_pulls_towards_every_finished_task(runtime):
    method = Ewc(trainer(), strength=4.0)
    trace, population = play(runtime, method, tasks=3)
    states, tasks = [clients[0] for _, clients in trace], population.examples[0]
    penalties = [
        ([4 * f for f in fisher_of(method, states[end], task)], states[end]["weights"])
        for end, task in zip((2, 4), tasks, strict=False)
    ]
    assert_pulled(method, states[5]["weights"], states[6]["weights"], tasks[2], penalties)


@pytest.mark.slow
def test_fedcurv_pulls_towards_the_other_clients_only(runtime):
    method = FedCurv(trainer(), strength=2.0)
    trace, population = play(runtime, method, tasks=1)
    (server, (_, other)), (my_task, other_task) = trace[1], (t[0] for t in population.examples)

    def trained(number, client):
        return trace[number][1][client]["scratch"]["sent"][1]

    mean = (trained(1, 0)[0] + trained(1, 1)[0]) / 2
    np.testing.assert_allclose(server["weights"][0], mean, atol=1e-6)
    diagonal = fisher_of(method, other | {"weights": trained(1, 1)}, other_task)
    penalties = [([4 * f for f in diagonal], trained(1, 1))]
    assert_pulled(method, server["weights"], trained(2, 0), my_task, penalties)
    trainable = method.aggregator.flat(server["weights"]).nbytes
    size, traffic = sum(a.nbytes for a in server["weights"]), runtime.meter.take()["training"]
    assert (traffic.up, traffic.down) == (
        2 * 2 * (size + trainable + 4),
        2 * 2 * (size + trainable),
    )
