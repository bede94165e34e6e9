"""A run's `noise/`: its secret, and a release's noisy answers. With them it resumes exactly."""

import secrets
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fedgenbench.benchmarks.core import npz
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.federated.runtime import seeds

FOLDER = "noise"


def _once(path: Path, draw: Callable[[], np.ndarray]) -> np.ndarray:
    """Stores a draw before anything sees it. A damaged one is an error, and is not redrawn."""
    if not path.exists():
        npz.save(path, draw())
    return npz.load(path)


def seed_of(job: Job, folder: Path) -> seeds.Seed:
    """What a run's noise and coins follow from: its secret, made at the first call, or its seed."""
    if not (job.privacy and job.privacy.secret):
        return job.seed
    fresh = np.frombuffer(secrets.token_bytes(seeds.SECRET_BYTES), np.uint8)
    return _once(folder / FOLDER / "secret.npz", lambda: fresh).tobytes()


def recorder(folder: Path) -> Callable[[tuple[int, ...], Callable[[], np.ndarray]], np.ndarray]:
    return lambda key, draw: _once(folder / FOLDER / f"{'-'.join(map(str, key))}.npz", draw)
