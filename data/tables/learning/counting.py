"""Noisy counts of people. They are the only way in which the rows reach a learnt schema."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import stats

AddNoise = Callable[[np.ndarray, float], np.ndarray]
"""Takes counts and a standard deviation, and adds Gaussian noise to each count."""

Key = TypeVar("Key", bound=Hashable)

_ONE_PERSON = 1 + 1e-9  # A person's weights add up to 1, but for rounding.


class Noisy(NamedTuple):
    counts: np.ndarray
    sigma: float


def sigma_of(rho: float) -> float:
    """The noise of a histogram that costs `rho`, if one person adds at most 1 to it."""
    return math.sqrt(1 / (2 * rho))


def threshold(sigma: float, delta: float, rows_per_person: int) -> float:
    """The noisy count from which a key may be shown.

    Only keys that count over 1 get noise. So a person brings at most a key for each of their rows
    into play, each with a count of at most 2. With a chance of 1 − δ, none of those passes.
    """
    return 2 * _ONE_PERSON + sigma * float(stats.norm.isf(delta / rows_per_person))


class Counter:
    """Counts rows by their weights, and adds up the ρ that this costs.

    Args:
      weights: One for each row. Those of a person add up to 1 at most.
      rows_per_person: The most rows of one person that have any weight.
      add_noise: Draws the noise.
      key_delta: The δ of each call of `frequent`.
    """

    def __init__(
        self, weights: np.ndarray, rows_per_person: int, add_noise: AddNoise, key_delta: float
    ) -> None:
        self.rho = 0.0
        self._weights = weights
        self._rows_per_person = rows_per_person
        self._add_noise = add_noise
        self._key_delta = key_delta

    def threshold(self, rho: float) -> float:
        return threshold(sigma_of(rho), self._key_delta, self._rows_per_person)

    def size(self, rho: float) -> tuple[float, float]:
        """The numbers of persons and of rows."""
        persons, most = self._weights.sum(), self._rows_per_person
        if most == 1:
            (count,) = self._noisy(np.array([persons]), rho).counts
            return count, count
        rows = np.count_nonzero(self._weights)
        both = self._noisy(np.array([persons, rows / most]) / math.sqrt(2), rho).counts
        return both[0] * math.sqrt(2), both[1] * math.sqrt(2) * most

    def histogram(self, cells: np.ndarray, count: int, rho: float) -> Noisy:
        """Takes each row's cell among `count` public ones, or −1 for a row that is left out."""
        return self._noisy(self._exact(cells, count), rho)

    def frequent(
        self, keys: Sequence[Key | None], ids: np.ndarray, rho: float, public: Sequence[Key] = ()
    ) -> dict[Key, float]:
        """The noisy counts of the `public` keys, and of all others that pass the threshold.

        Row i has the key `keys[ids[i]]`, or None. The keys come in an order that the rows' order
        has no part in.
        """
        places = {key: place for place, key in enumerate(public)}
        cells = [-1 if key is None else places.setdefault(key, len(places)) for key in keys]
        exact = self._exact(np.array(cells, np.int64)[ids], len(places))
        shared = (key for key, place in places.items() if exact[place] > _ONE_PERSON)
        asked = [*public, *sorted(set(shared) - set(public), key=repr)]
        noisy = self._noisy(exact[[places[key] for key in asked]], rho).counts
        passed = (noisy >= self.threshold(rho)) | (np.arange(len(asked)) < len(public))
        return {asked[place]: float(noisy[place]) for place in np.flatnonzero(passed)}

    def _exact(self, cells: np.ndarray, count: int) -> np.ndarray:
        return np.bincount(cells + 1, self._weights, count + 1)[1:].astype(float)

    def _noisy(self, counts: np.ndarray, rho: float) -> Noisy:
        self.rho += rho
        return Noisy(self._add_noise(counts, sigma_of(rho)), sigma_of(rho))
