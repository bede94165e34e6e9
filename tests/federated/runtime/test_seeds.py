import numpy as np
import pytest
from scipy import stats

from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.privacy.noise import SeededNoise
from fedgenbench.federated.runtime import seeds

SECRET, OTHER = bytes(32), bytes(31) + b"\x01"


def test_a_secrets_streams_repeat_and_differ_in_every_part_of_their_name():
    # "plumless" and "buckeroo" have the same CRC-32, by which a public seed tells names apart.
    paths = [(), (1,), ("1",), (1, 2), (12,), ("plumless",), ("buckeroo",)]
    kinds = seeds.generator, seeds.SecretStream

    def first_draws():
        return [k(s, *path).random(1)[0] for k in kinds for s in (SECRET, OTHER) for path in paths]

    assert first_draws() == first_draws() and len(set(first_draws())) == 28
    assert seeds.generator(SECRET, np.int64(1)).random() == seeds.generator(SECRET, 1).random()
    with pytest.raises(ValueError, match="32 bytes"):
        seeds.generator(b"password")


def test_a_secrets_noise_is_gaussian_and_its_last_bits_tell_nothing():
    noise = SeededNoise(SECRET)
    zeros, thirds = (noise.gaussian(np.full((200, 100), v), 3.0, (0,)) for v in (0, 1 / 3))
    assert stats.kstest(zeros.ravel(), stats.norm(0, 3).cdf).pvalue > 0.01
    np.testing.assert_allclose(thirds - zeros, 1 / 3, atol=1e-5)
    assert not (thirds * 2**19 % 1).any()
    assert abs(np.mean(zeros * noise.gaussian(np.zeros((200, 100)), 3.0, (1,)))) < 0.3


def test_a_secrets_coins_share_nothing_with_the_streams_that_are_published(runtime):
    population = Population(runtime, [np.arange(2000)] * 2000, SECRET, "test")

    def coins(number, published):
        federation, client = Federation(population, number), population.client(0, number, 0)
        federation.rng.random(published), client.rng.random(published)
        cohorts = [federation._poisson_cohort(0.3).members for _ in range(2)]
        assert (
            federation.rng.random() == Federation(population, number).rng.random(published + 1)[-1]
        )
        assert str(SECRET) not in repr(client)
        return [set(drawn) for drawn in (*cohorts, client._poisson_sample(0.3))]

    assert coins(1, 0) == coins(1, 5)
    first, *others = coins(1, 0) + coins(2, 0)
    for drawn in others:
        assert len(drawn) == pytest.approx(600, abs=70)
        assert len(drawn & first) == pytest.approx(180, abs=45)
    assert others[1] != others[4]
