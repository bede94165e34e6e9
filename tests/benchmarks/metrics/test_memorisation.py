import itertools
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import datasets

from fedgenbench.benchmarks.metrics import likelihood, membership, memorisation, neighbours
from fedgenbench.benchmarks.metrics.memorisation import Evidence
from fedgenbench.benchmarks.metrics.parts import Parts
from fedgenbench.data.examples import DataSpec, Examples

SPEC = DataSpec((8, 8, 1), 1, binary=False)


def images(pixels, spec=SPEC):
    return Examples.from_images(spec, pixels.clip(0, 1), np.zeros(len(pixels)))


@pytest.fixture(scope="module")
def digits():
    pixels = np.random.default_rng(0).permutation(datasets.load_digits().images / 16)
    return np.split(pixels, [1100, 1400])


@pytest.mark.parametrize(
    "disguise",
    [
        lambda x, rng: x + rng.normal(0, 0.05, x.shape),
        lambda x, rng: np.roll(x[:, :, ::-1], (2, -3), (1, 2)),
        lambda x, rng: x.transpose(0, 2, 1),
        lambda x, rng: 0.7 - 0.5 * x,
    ],
    ids=["noisy", "mirrored and shifted", "transposed", "dim and inverted"],
)
def test_a_disguised_copier_scores_one(runtime, digits, disguise):
    (train, unseen, _), rng = digits, np.random.default_rng(0)
    parts = Parts([images(disguise(train[:300], rng))], [images(train)], [images(unseen)])
    found = memorisation.evidence(runtime.pool, parts, rng)
    assert found.memorisation > 0.97 and found.copies() and not found.of_held_out().copies()


def test_fresh_data_scores_zero_and_a_mix_its_share_of_copies(runtime, digits):
    train, unseen, fresh = digits

    def of(samples):
        parts = Parts([images(samples)], [images(train)], [images(unseen)])
        return memorisation.evidence(runtime.pool, parts, np.random.default_rng(0))

    assert abs(of(fresh).memorisation) < 0.2 and not of(fresh).copies()
    mixed = of(np.concatenate([fresh[:300], train[:700]]))
    assert mixed.memorisation == pytest.approx(0.7, abs=0.1)
    assert of(unseen).of_held_out().copies()


def test_held_out_data_of_another_kind_does_not_make_fresh_data_a_copy(runtime, digits):
    train, unseen, fresh = digits

    def verdict(samples, unlike):
        flags, notes, job = {}, [], types.SimpleNamespace(benchmark=types.SimpleNamespace(kind=""))
        run = types.SimpleNamespace(
            runtime=runtime, job=job, flag=flags.__setitem__, note=notes.append
        )
        rng = np.random.default_rng(0)
        held_out = images(unseen + rng.normal(0, unlike, unseen.shape))
        parts = Parts([images(samples)], [images(train)], [held_out])
        assert memorisation.score(run=run, parts=parts, rng=rng)["memorisation"] > 0.8
        return list(flags), len(notes)

    assert verdict(fresh, unlike=0.5) == ([], 1)
    assert verdict(train[:300], unlike=0) == (["memorisation"], 0)


def test_blank_samples_have_no_score(runtime, digits):
    job = types.SimpleNamespace(benchmark=types.SimpleNamespace(kind=""))
    run, (train, unseen, fresh) = types.SimpleNamespace(runtime=runtime, job=job), digits
    parts = Parts([images(0 * fresh)], [images(train)], [images(unseen)])
    scores = memorisation.score(run=run, parts=parts, rng=np.random.default_rng(0))
    assert scores == "its samples are too few or too alike"


def test_clients_with_nothing_held_out_do_not_bias_it(runtime):
    rng = np.random.default_rng(0)

    def rows(count, client):
        return np.hstack([rng.integers(2, size=(count, 20)), np.full((count, 20), client)])

    samples, train = ([rows(count, client) for client in range(20)] for count in (50, 200))
    held_out = [rows(200 * (client % 2), client) for client in range(20)]
    found = memorisation.evidence(runtime.pool, Parts(samples, train, held_out), rng)
    assert abs(found.memorisation) < 0.15


def test_ties_and_clients_of_unlike_splits_do_not_bias_it(runtime):
    """With 64 possible rows, every sample equals many real ones."""

    def score(seed):
        rng = np.random.default_rng(seed)

        def rows(count, client):
            return np.hstack([rng.integers(2, size=(count, 6)), np.full((count, 3), client)])

        parts = Parts([rows(200, 0)], [rows(380, 0), rows(50, 1)], [rows(95, 0), rows(400, 1)])
        return memorisation.evidence(runtime.pool, parts, rng)

    found = list(map(score, range(60)))
    assert abs(np.mean([one.memorisation for one in found])) < 0.1
    assert not any(one.copies() or one.of_held_out().copies() for one in found)


@given(st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1, max_size=8))
def test_the_tail_bound_is_never_below_the_exact_chance(neighbours_):
    samples, trained_on = map(np.array, zip(*neighbours_, strict=True))
    exact = sum(
        np.where(labels, 0.8, 0.2).prod()
        for labels in itertools.product([False, True], repeat=len(samples))
        if samples @ labels >= samples @ trained_on
    )
    assert Evidence(samples, trained_on, np.full(len(samples), 0.8))._tail() >= exact * (1 - 1e-9)


def test_a_collapsed_generator_is_no_copier_but_sixty_copies_are():
    def of(distinct):
        return Evidence(np.full(distinct, 600 // distinct), *np.full((2, distinct), [[1], [0.8]]))

    few, many = (of(n)._replace(trained_on=np.ones(n, bool)) for n in (10, 60))
    assert few.memorisation == pytest.approx(1) and not few.copies() and many.copies()


def test_the_nearest_row_is_that_of_brute_force(runtime):
    queries, table = np.split(np.random.default_rng(0).integers(3, size=(700, 9)), [300])
    equal = (queries[:, None] == table).sum(axis=2)
    found = neighbours.nearest(runtime.pool, queries, table)
    assert np.array_equal(found, [equal.argmax(axis=1), equal.max(axis=1)])


def test_the_bound_on_epsilon_is_that_of_exact_intervals():
    members, others = np.arange(200) < 190, np.arange(200) < 40
    found, cleared = (
        stats.binomtest(hits, 200, alternative="greater").proportion_ci(0.995).low
        for hits in (190, 160)
    )
    expected = np.log((cleared - 0.01) / (1 - found))
    assert membership.least_epsilon(members, others, [1], 0.01, 0.01) == pytest.approx(expected)


def test_randomised_response_is_never_refuted_and_is_nearly_reached():
    rng, truth = np.random.default_rng(0), 1 / (1 + np.exp(-1))
    bounds = [
        membership.least_epsilon(*(rng.random((2, 5000)) < [[truth], [1 - truth]]), [1], 0, 1e-4)
        for _ in range(200)
    ]
    assert min(bounds) > 0.75 and max(bounds) < 1


def coins(chances, bonus=0.0):
    return lambda x: np.log(np.where(x, chances, 1 - chances)).sum(axis=1) + bonus


@pytest.mark.parametrize("seed", range(20))
def test_the_true_likelihood_passes_and_inflated_ones_fail(seed):
    rng = np.random.default_rng(seed)
    chances = rng.uniform(0.05, 0.5, 100)
    real = (rng.random((500, 100)) < chances).astype(int)

    def fault(log_p):
        return likelihood.fault(log_p, real, np.full(100, 2), False, rng)

    assert not fault(coins(chances)) and not fault(coins(real.mean(axis=0)))
    assert "independent values" in fault(coins(chances, bonus=5))
    assert "uniform noise" in fault(lambda x: np.zeros(len(x)))


def test_a_likelihood_that_is_high_only_near_real_examples_fails():
    rng = np.random.default_rng(0)
    real = (rng.random((200, 784)) < 0.3).astype(int)

    def near_real(x):
        return np.where((x[:, None] != real).sum(axis=2).min(axis=1) < 30, -0.5, -1e9)

    assert "real examples" in likelihood.fault(near_real, real, np.full(784, 2), False, rng)


def test_on_grey_images_a_density_passes_and_a_constant_does_not():
    rng = np.random.default_rng(0)
    real = np.clip(rng.normal(128, 8, (500, 64)), 0, 255).astype(int)

    def fault(log_p):
        return likelihood.fault(log_p, real, np.full(64, 256), True, rng)

    def density(levels):
        return stats.norm.logpdf(levels / 256, 0.5, 8 / 256).sum(axis=1)

    assert density(real).mean() > 100 and not fault(density)
    assert fault(lambda x: density(x) + 20) and "alike" in fault(lambda x: np.zeros(len(x)))
