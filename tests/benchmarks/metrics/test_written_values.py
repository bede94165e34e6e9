import numpy as np
import pytest
from scipy import stats

from fedgenbench.benchmarks.metrics import written_values
from fedgenbench.benchmarks.metrics.written_values import Written
from fedgenbench.data.tables.columns import Category, Number

KIND = Category("kind", ["a", "b"], missing=False)
COST = Number("cost", minimum=0, maximum=1e4, bins=1, decimals=2)


def table(kinds, *costs):
    """All numbers share one bin, so that their codes tell nothing."""
    codes = np.array([kinds, *(np.isnan(cost) for cost in costs)], np.int16).T
    numbers = np.array([np.full(len(kinds), np.nan), *costs]).T
    return Written([KIND, *[COST] * len(costs)], codes, numbers)


def drawn(seed, count=1000, columns=2):
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=count)
    costs = np.exp(4 + shared + rng.normal(size=(columns, count))).round(2)
    return table(shared > 0, *costs)


def test_column_distances_by_hand():
    real = table([0, 0, 0, 1], [1, 2, 3, 4.0], [1, 2, np.nan, np.nan])
    made = table([0, 1, 1, 1], [4, 5, 6, 7.0], [1, 2, 1, np.nan])
    assert written_values.column_distances(real, made) == pytest.approx([0.5, 0.75, 0.25])


def test_pair_trends_against_scipy():
    real, made = drawn(0), drawn(1)
    made.numbers[:, 2] = np.sort(made.numbers[:, 2])
    pairs = [Written([COST] * 2, t.codes[:, 1:], t.numbers[:, 1:]) for t in (real, made)]
    ours, theirs = (stats.spearmanr(t.numbers)[0] for t in pairs)
    assert written_values.pair_trends(*pairs) == pytest.approx(1 - abs(ours - theirs) / 2)
    assert written_values.pair_trends(real, real) == 1


def test_a_classifier_sees_what_the_bins_hide():
    real, fresh = drawn(0), drawn(1)
    uniform = table(fresh.codes[:, 0], *np.random.default_rng(0).uniform(0, 1e4, (2, 1000)))
    assert np.array_equal(uniform.codes, fresh.codes)
    assert written_values.detection_auc(real, fresh) == pytest.approx(0.5, abs=0.05)
    assert written_values.detection_auc(real, uniform) > 0.98
    assert written_values.detection_auc(real.some(20), uniform) > 0.85


def test_attributes_are_inferred_from_a_copy_and_not_from_fresh_rows():
    train, held_out, fresh = (drawn(seed, columns=6) for seed in range(3))
    assert written_values.attribute_inference(train, held_out, train) > 0.95
    assert abs(written_values.attribute_inference(train, held_out, fresh)) < 0.05
