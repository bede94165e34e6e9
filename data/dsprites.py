"""Fedssyn's division of dSprites: twelve clients, one for each shape and quadrant."""

import dataclasses
from typing import NamedTuple

import numpy as np

from fedgenbench.data.dsprites_sources import SpriteSource
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.data.sprite_renderer import SHAPE_NAMES, SIDE

SPEC = DataSpec(shape=(SIDE, SIDE, 1), classes=3, binary=True)
QUADRANT_NAMES = ("top left", "bottom left", "top right", "bottom right")
CLIENT_NAMES = tuple(f"{shape}, {corner}" for shape in SHAPE_NAMES for corner in QUADRANT_NAMES)

_SPLIT_SEED = 2306  # The split is part of the benchmark, so no run's seed moves it.


def client_of(shape: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The client that holds sprites with these factor indices."""
    return 4 * shape + 2 * (x >= 16) + (y >= 16)


class RowSplit(NamedTuple):
    """One client's row indices in the source, shuffled so that any prefix is a random sample."""

    train: np.ndarray
    held_out: np.ndarray


def split_rows(factors: np.ndarray, split: str) -> list[RowSplit]:
    """Holds out a tenth of each client's rows for `test`.

    For `validation` the test rows are set aside, and as many are held out from the far end of the
    training rows.
    """
    owners = client_of(factors[:, 1], factors[:, 4], factors[:, 5])
    shuffler = np.random.RandomState(_SPLIT_SEED)  # Unlike `Generator`, frozen across releases.
    result = []
    for client, name in enumerate(CLIENT_NAMES):
        rows = shuffler.permutation(np.flatnonzero(owners == client))
        tenth = len(rows) // 10
        if tenth < 2:
            raise InputError(
                f"Client {client} ({name}) would have {len(rows)} images. Each of the 12 "
                "combinations of shape and quadrant needs at least 20."
            )
        test, train = rows[:tenth], rows[tenth:]
        result.append(
            RowSplit(train, test) if split == "test" else RowSplit(train[:-tenth], train[-tenth:])
        )
    return result


@dataclasses.dataclass(frozen=True)
class Sprites:
    """Images labelled by shape, with all six of their factor indices."""

    examples: Examples
    factors: np.ndarray


def take(source: SpriteSource, rows: np.ndarray) -> Sprites:
    factors = source.factors[rows].astype(np.int64)
    return Sprites(Examples(SPEC, source.packed(rows), factors[:, 1].astype(np.int32)), factors)


def divide(
    source: SpriteSource, split: str, client_size: int, held_out_size: int
) -> tuple[list[Sprites], list[Sprites]]:
    """Each client's `client_size` training images, and up to `held_out_size` held-out ones."""
    cells = split_rows(source.factors, split)
    supply = min(len(cell.train) for cell in cells)
    if client_size > supply:
        raise InputError(
            f"clients.size is {client_size}, but with the {split} images held out, the smallest "
            f"client has {supply}. Use --set clients.size={supply} or less."
        )
    held_out_size = min(held_out_size, *(len(cell.held_out) for cell in cells))
    return (
        [take(source, cell.train[:client_size]) for cell in cells],
        [take(source, cell.held_out[:held_out_size]) for cell in cells],
    )
