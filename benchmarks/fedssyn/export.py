"""The Fedssyn data set as an output: each client's real and synthetic images."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedgenbench.benchmarks import archive, plugins, resampling
from fedgenbench.benchmarks.fedssyn.clients import SpriteClients
from fedgenbench.benchmarks.results import load_result
from fedgenbench.benchmarks.runner import AnyPath
from fedgenbench.data.dsprites import CLIENT_NAMES, Sprites
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples

Arrays = Mapping[str, np.ndarray]

_PARTS = ("real", "synthetic", "dealt", "held_out")


def _path(folder: Path, client: int) -> Path:
    return folder / "clients" / f"client_{client:02}.npz"


def write_client(
    folder: Path, data: SpriteClients, client: int, made: Examples, dealt: Examples
) -> None:
    arrays = {}
    parts: Sequence[Sprites | Examples] = data.real[client], made, dealt, data.held_out[client]
    for name, part in zip(_PARTS, parts, strict=True):
        if isinstance(part, Sprites):
            arrays[f"{name}_factors"], part = part.factors, part.examples
        arrays |= {f"{name}_images": part.exported(), f"{name}_labels": part.labels}
    archive.export(_path(folder, client), arrays)


@dataclasses.dataclass(frozen=True)
class FedssynData:
    """One part of the Fedssyn data set.

    Attributes:
      clients: For each of the 12 clients, the arrays `images` (n, 64, 64) and `labels` (n,); for
        real images also `factors` (n, 6).
    """

    clients: Sequence[Arrays]

    def client_data(self) -> Any:
        """The same as a `tff.simulation.datasets.ClientData`, with the ids "00" to "11"."""
        plugins.require_tensorflow()
        from fedgenbench.federated.api.client_data import as_client_data

        return as_client_data({f"{index:02}": own for index, own in enumerate(self.clients)})


def load_fedssyn(
    run: AnyPath, part: str = "synthetic", *, checkpoint: float | None = None, **options: Any
) -> FedssynData:
    """Loads the images of a finished `fedssyn_dsprites` run.

    Args:
      run: The run's folder.
      part: `real`; `synthetic`, as each client made them; `dealt`, as each holds them after the
        shuffle; or `held_out`.
      checkpoint: Draws the `synthetic` part anew from the generators as they were at this share
        of training: 0.1, 0.25, 0.5 or 1.0.
      **options: Passed to `fedgenbench.sample` for that.
    """
    result = load_result(run)
    if (result.benchmark, result.status) != ("fedssyn_dsprites", "completed"):
        raise InputError(f"{result.folder} is not a completed run of fedssyn_dsprites.")
    if part not in _PARTS:
        raise InputError(f"There is no part {part!r}. Choose from {', '.join(_PARTS)}.")
    indices = range(len(CLIENT_NAMES))
    if checkpoint is None and not options:
        return FedssynData([_read(_path(result.folder, client), part) for client in indices])
    if part != "synthetic":
        raise InputError(f"Only the synthetic part can be drawn anew, not {part}.")
    count = len(indices) * result.settings["synthetic.count"]
    drawn = resampling.sample(run, count, checkpoint=checkpoint, **options)
    owners = drawn.pop("clients")
    return FedssynData([{k: v[owners == client] for k, v in drawn.items()} for client in indices])


def _read(path: Path, part: str) -> Arrays:
    with archive.opened(path) as arrays:
        keys = [key for key in arrays if key.startswith(f"{part}_")]
        return {key.removeprefix(f"{part}_"): arrays[key] for key in keys}
