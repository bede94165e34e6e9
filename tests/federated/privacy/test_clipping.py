import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.privacy.budget import Budget
from fedgenbench.federated.privacy.clipping import clipped_sum
from fedgenbench.federated.privacy.ledger import Ledger
from fedgenbench.federated.privacy.noise import SeededNoise

ROWS = arrays(float, st.tuples(st.integers(1, 300), st.just(3)), elements=st.floats(width=32))


@given(ROWS)
def test_no_row_and_no_client_moves_a_sum_by_more_than_the_norm(rows):
    whole, less = (clipped_sum(lambda x: x, part, 2.0, False) for part in (rows, rows[1:]))
    assert np.linalg.norm(whole - less) <= 2.001
    with np.errstate(invalid="ignore"):
        assert np.linalg.norm(clipped_sum(lambda x: x, rows, 2.0, True)) <= 2.001


def test_short_vectors_stay_and_long_ones_keep_their_direction():
    rows = np.array([[0.3, 0.4], [30, -40]])
    np.testing.assert_allclose(clipped_sum(lambda x: x, rows, 1.0, False), [0.9, -0.4], rtol=1e-6)


@pytest.mark.parametrize(
    ("vectors", "words"),
    [(lambda x: x - x.mean(), "that example alone"), (np.sum, "for each of 5")],
)
def test_vectors_that_mix_examples_are_refused(vectors, words):
    with pytest.raises(ValueError, match=words):
        clipped_sum(vectors, np.arange(5.0), 1.0, False)


def test_the_runtime_adds_the_noise_that_it_pays_for(runtime):
    clients = [np.array([[0, 1], [2, 1]]), np.zeros((0, 2), int), np.array([[2, 1]])]
    population = Population(runtime, clients, 0, "test")
    population.sizes, population.ledger = (3, 4000), Ledger(Budget(1, 1e-5), SeededNoise(0), 3)
    federation, rho = Federation(population, 1), population.ledger.budget.rho

    total = federation.private_sum(
        lambda rows, _: np.zeros((len(rows), 9000)), clip_norm=3, share=0.25
    )
    assert total.std() == pytest.approx(3 / np.sqrt(2 * 0.25 * rho), rel=0.03)
    _, pair = federation.private_marginals([[0], [1, 0]], share=0.75)
    assert pair.shape == (4000, 3) and pair.std() == pytest.approx(
        np.sqrt(1 / 0.75 / rho), rel=0.03
    )
    assert population.ledger.rho_spent == pytest.approx(rho)
    with pytest.raises(RuntimeError, match="spent already"):
        federation.private_marginals([[0]], share=0.01)

    population.ledger = Ledger(Budget(1000, 0.1), SeededNoise(0), 3)
    (pair,) = federation.private_marginals([[1, 0]], share=1)
    assert np.rint(pair[:2]).tolist() == [[0, 0, 0], [1, 0, 2]]
