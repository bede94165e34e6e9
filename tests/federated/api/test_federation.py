import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fedgenbench.federated.api.errors import DivergenceError
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.runtime.meter import Traffic


@pytest.fixture
def population(runtime):
    return Population(runtime, [np.arange(count) for count in (1, 2, 3, 4)], 0, "test")


def test_a_sum_costs_its_message_and_replies(runtime, population):
    def step(client, message):
        return {
            "total": message["scale"] * client.examples.sum(),
            "size": np.int16(len(client.examples)),
        }

    total = Federation(population, 1).sum(step, {"scale": np.ones(5, np.float64)})
    assert (list(total["total"]), total["size"]) == ([10] * 5, 10)
    assert runtime.meter.take() == {"training": Traffic(up=4 * 42, down=4 * 40)}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@given(
    st.lists(
        arrays.arrays(np.int16, arrays.array_shapes(min_dims=2, max_dims=2, min_side=0)),
        min_size=4,
        max_size=4,
    )
)
def test_ragged_messages_go_out_and_come_back_whole(runtime, population, messages):
    echoed = Federation(population, 1).collect(lambda client, got: got, messages=messages)
    for got, sent in zip(echoed, messages, strict=True):
        np.testing.assert_array_equal(got, sent, strict=True)
    size = sum(message.nbytes for message in messages)
    assert runtime.meter.take() == {"training": Traffic(up=size + 4 * 4, down=size)}


@pytest.mark.parametrize("draw", ["random_cohort", "independent_cohort"])
def test_a_drawn_cohort_is_never_empty(population, draw):
    cohort = getattr(Federation(population, 1), draw)
    assert len(cohort(1e-12)) >= 1
    for share in 0, -0.5, 1.5, float("nan"):
        with pytest.raises(ValueError, match="above 0 and at most 1"):
            cohort(share)


def test_only_a_cohort_is_reached_and_state_is_kept(population):
    def count(client, message):
        client.state["visits"] = client.state.get("visits", 0) + 1

    federation = Federation(population, 1)
    federation.cohort([3, 1]).run(count)
    federation.cohort([1]).run(count)
    assert population.states == [{}, {"visits": 2}, {}, {"visits": 1}]
    assert federation.cohort([3, 1]).collect(lambda client, _: client.index) == [3, 1]
    assert federation.cohort([]).collect(count) == []
    with pytest.raises(ValueError, match="distinct members"):
        federation.cohort([1, 1])


def test_randomness_differs_by_seed_round_exchange_and_client(runtime):
    def draws():
        values = []
        for seed, number in ((0, 1), (0, 2), (1, 1)):
            federation = Federation(Population(runtime, [None] * 3, seed, "test"), number)
            for _ in range(2):
                values += federation.collect(lambda client, _: client.rng.random())
        return values

    assert draws() == draws()
    assert len(set(draws())) == 18


@pytest.mark.parametrize(
    ("step", "error", "words"),
    [
        (lambda client, _: client.examples, ValueError, "must be alike"),
        (lambda client, _: "text", TypeError, "Only numbers"),
        (lambda client, _: None, TypeError, "Only numbers"),
        (lambda client, got: got.fill(0), ValueError, "read-only"),
        (lambda client, _: client.state.update(x=[np.nan]), DivergenceError, "state of client"),
    ],
)
def test_wrong_steps_are_explained(population, step, error, words):
    with pytest.raises(error, match=words):
        Federation(population, 1).sum(step, np.ones(2))


def test_sums_of_flags_and_small_integers_do_not_wrap(runtime, population):
    reply = np.uint8([200]), np.array([True])
    total = Federation(population, 1).sum(lambda client, _: reply)
    assert (total[0][0], total[1][0]) == (800, 4)
    assert runtime.meter.take() == {"training": Traffic(up=4 * 2)}
