import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model

from fedgenbench.benchmarks.metrics.relations import Relations
from fedgenbench.benchmarks.metrics.written_values import Written
from fedgenbench.data.tables.columns import Number, coded_column

COLUMNS = [*(Number(name) for name in "xyz"), coded_column("a", 6), coded_column("b", 6)]


def table(seed, slope=1.0, partner=(3, 0, 5, 1, 4, 2), echo=0.0, count=4000):
    """y follows x, b is a's `partner`, and z follows x by `echo`. A tenth of y is empty."""
    rng = np.random.default_rng(seed)
    x, y, z = rng.normal(size=(3, count))
    y = np.where(rng.random(count) < 0.1, np.nan, slope * x + y / 2)
    a, none = rng.integers(6, size=count), np.zeros((count, 3), int)
    numbers = np.c_[x, y, z + echo * x, np.full((count, 2), np.nan)]
    return Written(COLUMNS, np.c_[none, a, np.take(partner, a)], numbers)


def ranks(written):
    return pd.DataFrame(written.numbers[:, :3]).rank(na_option="top")


def test_numbers_correlate_as_in_pandas_and_a_fresh_sample_loses_nothing():
    real, fresh = table(0), table(1)
    relations = Relations(real, fresh)
    pairs = relations.real_pairs()
    np.testing.assert_allclose(pairs.own[:3, :3], ranks(real).corr(), atol=1e-9)
    np.testing.assert_allclose(pairs.other[:3, :3], ranks(fresh).corr(), atol=1e-9)
    assert np.argwhere(pairs.strong).tolist() == [[0, 1], [3, 4]]
    assert not pairs.worst() and not relations.synthetic_pairs().worst()


@pytest.mark.parametrize(
    ("change", "lost", "invented"),
    [
        ({"slope": 0.1}, [(0, 1)], []),
        ({"slope": -1}, [(0, 1)], [(0, 1)]),
        ({"partner": (0, 5, 1, 4, 2, 3)}, [(3, 4)], [(3, 4)]),
        ({"echo": 1}, [], [(0, 2), (1, 2)]),
    ],
)
def test_a_weak_reversed_or_scrambled_pair_is_lost_and_a_new_one_invented(change, lost, invented):
    relations = Relations(table(0), table(1, **change))
    assert relations.real_pairs().worst() == lost
    assert relations.synthetic_pairs().worst() == invented


def test_chance_makes_no_pair_of_many_categories_strong():
    codes = np.random.default_rng(0).integers(40, size=(1000, 6))
    real = Written([coded_column(name, 40) for name in "abcdef"], codes, codes * np.nan)
    assert not Relations(real, real).real_pairs().strong.any()


def test_the_coefficients_are_those_of_a_ridge_regression():
    real, made = (
        Written(COLUMNS[:3], t.codes[:, :3], t.numbers[:, :3]) for t in (table(0), table(1, 0.3))
    )

    def coefficients(written):
        scaled = ranks(written) / ranks(real).std(ddof=0)
        return linear_model.Ridge(0.05 * len(scaled)).fit(scaled[[0, 2]], scaled[1]).coef_

    ours, theirs = coefficients(real), coefficients(made)
    expected = np.linalg.norm(theirs - ours) / np.linalg.norm(ours)
    assert Relations(real, made).coefficient_shift(1) == pytest.approx(expected)
