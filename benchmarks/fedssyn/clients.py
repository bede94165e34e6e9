"""Loads the twelve clients' images."""

import dataclasses
import functools
import hashlib
import math
from pathlib import Path

from fedgenbench.benchmarks import training_settings
from fedgenbench.benchmarks.jobs import Job
from fedgenbench.benchmarks.settings import Settings
from fedgenbench.data import dsprites, dsprites_sources, examples
from fedgenbench.data.dsprites import Sprites
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples


@dataclasses.dataclass(frozen=True)
class SpriteClients:
    """Each client's real images, and the held-out ones of its shape and quadrant."""

    source: str
    real: list[Sprites]
    held_out: list[Sprites]
    spec = dsprites.SPEC

    @functools.cached_property
    def fingerprint(self) -> str:
        parts = self.real + self.held_out
        digest = hashlib.sha256(examples.fingerprint(part.examples for part in parts).encode())
        for part in parts:
            digest.update(part.factors.tobytes())
        return digest.hexdigest()

    def for_generators(self, settings: Settings) -> list[Examples]:
        return [client.examples[: _generator_size(settings)] for client in self.real]


def pooled(clients: list[Sprites], each: int | None = None) -> Examples:
    """The leading images of every client, together."""
    return examples.concatenate([client.examples[:each] for client in clients])


def _generator_size(settings: Settings) -> int:
    return math.floor(round(settings["clients.fraction"] * settings["clients.size"], 6))


def load(settings: Settings, dataset: str, data_dir: Path) -> SpriteClients:
    source = dsprites_sources.open_source(dataset, data_dir)
    sizes = settings["clients.size"], settings["evaluation.images"]
    real, held_out = dsprites.divide(source, settings["evaluation.split"], *sizes)
    return SpriteClients(source.description, real, held_out)


def check(job: Job) -> None:
    settings = job.settings
    training_settings.check(settings)
    training_settings.check_local_work(settings, "downstream")
    if _generator_size(settings) < 2:
        raise InputError(
            f"clients.fraction={settings['clients.fraction']} of {settings['clients.size']} images "
            "leaves a generator fewer than 2. Raise it, or clients.size."
        )
