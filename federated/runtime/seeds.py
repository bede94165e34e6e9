"""Derives every random stream of a run from its seed, which is a public number or a secret."""

import hashlib
import hmac
import itertools
import json
import zlib

import numpy as np

Seed = int | bytes
"""A number, for results that anyone can repeat; or a secret of `SECRET_BYTES` random bytes."""

SECRET_BYTES = 32


def generator(seed: Seed, *path: int | str) -> np.random.Generator:
    """The stream that `path`, such as ("training", round, client), names under `seed`.

    Under a secret, what one stream gives tells nothing about any other.
    """
    if isinstance(seed, bytes):
        return np.random.Generator(np.random.Philox(int.from_bytes(_key(seed, "stream", *path))))
    key = [zlib.crc32(part.encode()) if isinstance(part, str) else int(part) for part in path]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


class SecretStream:
    """A cryptographic stream, from SHAKE-256. Its numbers tell nothing about each other."""

    def __init__(self, secret: bytes, *path: int | str) -> None:
        self._key = _key(secret, "secret stream", *path)
        self._draws = itertools.count()

    def random(self, size: int) -> np.ndarray:
        """Uniform numbers strictly between 0 and 1."""
        source = hashlib.shake_256(self._key + next(self._draws).to_bytes(8))
        return ((np.frombuffer(source.digest(8 * size), "<u8") >> 12) + 0.5) / 2.0**52


Coins = np.random.Generator | SecretStream


def coins(rng: np.random.Generator, seed: Seed, *path: int | str) -> Coins:
    """For the sampling that privacy takes credit for. A public seed hides nothing, and uses `rng`.

    A secret's coins have their own stream, since what is drawn from `rng` may be published.
    """
    return SecretStream(seed, *path) if isinstance(seed, bytes) else rng


def _key(secret: bytes, *path: int | str) -> bytes:
    if len(secret) != SECRET_BYTES:
        raise ValueError(f"A secret has {SECRET_BYTES} bytes, not {len(secret)}.")
    name = json.dumps([part if isinstance(part, str) else int(part) for part in path])
    return hmac.digest(secret, name.encode(), "sha256")
