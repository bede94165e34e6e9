"""Where a ledger's randomness comes from. Each draw has a key that no other draw of a run has."""

import math
import typing
from collections.abc import Callable

import numpy as np
from scipy import special

from fedgenbench.federated.runtime import seeds

Key = tuple[int, ...]

_GRID = -50  # Its power of 2. Rounding to it lengthens a sum of 10⁷ numbers by under 10⁻¹¹.

_KEPT_BITS = 20  # Of a secret's noisy answer, below σ.


class Noise(typing.Protocol):
    def gaussian(self, values: np.ndarray, sigma: float, key: Key) -> np.ndarray:
        """The values with noise added to each."""

    def noisy_max(self, scores: np.ndarray, scale: float, key: Key) -> int:
        """An index, drawn with probability ∝ exp(score / scale)."""


class SeededNoise:
    """Follows from the seed, so whoever knows that can subtract it. A secret's is cryptographic."""

    def __init__(self, seed: seeds.Seed) -> None:
        self._seed = seed

    def gaussian(self, values: np.ndarray, sigma: float, key: Key) -> np.ndarray:
        if not isinstance(self._seed, bytes):
            return seeds.generator(self._seed, "noise", *key).normal(values, sigma)
        uniform = seeds.SecretStream(self._seed, "noise", *key).random(np.size(values))
        noisy = values + sigma * special.ndtri(uniform).reshape(np.shape(values))
        # The last bits of a floating-point sum can tell what the noise was added to.
        grid = 2.0 ** (math.floor(math.log2(sigma)) - _KEPT_BITS)
        return np.rint(noisy / grid) * grid

    def noisy_max(self, scores: np.ndarray, scale: float, key: Key) -> int:
        if not isinstance(self._seed, bytes):
            return int(seeds.generator(self._seed, "noise", *key).gumbel(scores / scale).argmax())
        uniform = seeds.SecretStream(self._seed, "noise", *key).random(len(scores))
        return int((scores / scale - np.log(-np.log(uniform))).argmax())


class ReleaseNoise:
    """OpenDP's exact samplers, on the system's entropy.

    Args:
      recorded: Given a key and a way to draw, returns what was stored under the key; if nothing
        was, it draws and stores first. So a run that is repeated after a crash spends nothing more.
    """

    def __init__(self, recorded: Callable[[Key, Callable[[], np.ndarray]], np.ndarray]) -> None:
        import opendp.prelude

        self._dp = opendp.prelude
        self._dp.enable_features("contrib")
        self._recorded = recorded

    def gaussian(self, values: np.ndarray, sigma: float, key: Key) -> np.ndarray:
        # Counts too get noise in steps of the fine grid, since the ledger prices a continuous one.
        dp, flat = self._dp, np.asarray(values, float).ravel().tolist()
        domain = dp.vector_domain(dp.atom_domain(T=float, nan=False), len(flat))
        mechanism = dp.m.make_gaussian(domain, dp.l2_distance(T=float), float(sigma), k=_GRID)
        return self._recorded(key, lambda: np.array(mechanism(flat), float).reshape(values.shape))

    def noisy_max(self, scores: np.ndarray, scale: float, key: Key) -> int:
        dp = self._dp
        space = dp.vector_domain(dp.atom_domain(T=float, nan=False)), dp.linf_distance(T=float)
        mechanism = dp.m.make_noisy_max(*space, dp.zero_concentrated_divergence(), float(scale))
        return int(self._recorded(key, lambda: np.array(mechanism(scores.astype(float).tolist()))))
