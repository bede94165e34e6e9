"""Loads the twelve clients' images, and writes the Fedssyn data set of a run."""

import dataclasses
import functools
import math
from pathlib import Path

import numpy as np

from fedgenbench.benchmarks.core import npz
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.data import dsprites, dsprites_sources, examples
from fedgenbench.data.dsprites import Sprites
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples

PARTS = ("real", "synthetic", "dealt", "held_out")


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
        images = examples.fingerprint(*(part.examples for part in parts))
        return examples.fingerprint(images, *(part.factors for part in parts))

    @property
    def training_fingerprint(self) -> str:
        """Leaves out the held-out images, whose number is a matter of scoring."""
        return examples.fingerprint(*(part.examples for part in self.real))

    def for_generators(self, settings: Settings) -> list[Examples]:
        return [client.examples[: _generator_size(settings)] for client in self.real]

    def write(self, folder: Path, client: int, made: Examples, received: Examples) -> None:
        arrays = {}
        parts: list[Sprites | Examples] = [self.real[client], made, received, self.held_out[client]]
        for name, part in zip(PARTS, parts, strict=True):
            if isinstance(part, Sprites):
                arrays[f"{name}_factors"], part = part.factors, part.examples
            arrays |= {f"{name}_images": part.exported(), f"{name}_labels": part.labels}
        npz.export(_path(folder, client), arrays)


def read(folder: Path, client: int, part: str) -> dict[str, np.ndarray]:
    """One of the `PARTS` that `SpriteClients.write` stored."""
    with npz.opened(_path(folder, client)) as arrays:
        keys = [key for key in arrays if key.startswith(f"{part}_")]
        return {key.removeprefix(f"{part}_"): arrays[key] for key in keys}


def copy_real(source: Path, target: Path, client: int) -> None:
    """Leaves the synthetic parts out."""
    parts = {part: read(source, client, part) for part in ("real", "held_out")}
    arrays = {f"{part}_{key}": a for part, held in parts.items() for key, a in held.items()}
    npz.export(_path(target, client), arrays)


def _path(folder: Path, client: int) -> Path:
    return folder / "clients" / f"client_{client:02}.npz"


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


def check(settings: Settings) -> None:
    if _generator_size(settings) < 2:
        raise InputError(
            f"clients.fraction={settings['clients.fraction']} of {settings['clients.size']} images "
            "leaves a generator fewer than 2. Raise it, or clients.size."
        )
