"""Derives every random stream of a run from its seed."""

import zlib

import numpy as np


def generator(seed: int, *path: int | str) -> np.random.Generator:
    """The stream that `path`, such as ("training", round, client), names under `seed`."""
    key = [zlib.crc32(part.encode()) if isinstance(part, str) else int(part) for part in path]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
