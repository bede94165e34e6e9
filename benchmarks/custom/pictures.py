"""Real images beside synthetic ones, and the rows' samples together."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedgenbench.benchmarks import pictures
from fedgenbench.benchmarks.custom.clients import ImageClients
from fedgenbench.benchmarks.results import Result
from fedgenbench.data.examples import Examples, concatenate

_MOST_ROWS = 16


def samples(path: Path, name: str, data: ImageClients, made: Sequence[Examples]) -> None:
    """A row for each class or, without labels, for each client."""
    names, sides = data.names, [data.train, list(made)]
    if data.class_names:
        names, pools = data.class_names, map(concatenate, sides)
        sides = [[pool[pool.labels == c] for c in range(len(names))] for pool in pools]

    def spread(rows: Sequence[Examples], most: int) -> list[np.ndarray]:
        return [own[:: max(1, len(own) // most)][:most].images for own in rows[:_MOST_ROWS]]

    panels = {
        "real": spread(sides[0], 6),
        "synthetic (evenly spaced, unsorted)": spread(sides[1], 12),
    }
    pictures.side_by_side(path, name, panels, [own[:24] for own in names[:_MOST_ROWS]])


def compare(results: Sequence[Result], path: Path) -> None:
    rows = pictures.sample_rows(results, 16)
    pictures.side_by_side(
        path, "Samples", {"evenly spaced, unsorted": list(rows.values())}, list(rows)
    )
