"""The Fedssyn data set as an output: each client's real and synthetic images."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedgenbench.benchmarks.api import generate
from fedgenbench.benchmarks.core import frameworks, npz
from fedgenbench.benchmarks.core.results import load_result
from fedgenbench.benchmarks.execution.planning import AnyPath
from fedgenbench.benchmarks.suite.fedssyn_dsprites import data
from fedgenbench.benchmarks.training.hyperparameters import CHECKPOINTS
from fedgenbench.data.dsprites import CLIENT_NAMES
from fedgenbench.data.errors import InputError

Arrays = Mapping[str, np.ndarray]

FRACTIONS = 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.0
"""The shares of a client's images on which the data set's generators train."""

MANIFEST, FORMAT_VERSION = "dataset.json", 1


@dataclasses.dataclass(frozen=True)
class FedssynData:
    """One part of the Fedssyn data set.

    Attributes:
      clients: For each of the 12 clients, the arrays `images` (n, 64, 64) and `labels` (n,); for
        real images also `factors` (n, 6).
    """

    clients: Sequence[Arrays]

    def client_data(self) -> Any:
        """Hands the images to other TFF programs.

        Returns:
          A `tff.simulation.datasets.ClientData`, with the ids "00" to "11".
        """
        frameworks.require_tensorflow()
        from fedgenbench.federated.api.client_data import as_client_data

        return as_client_data({f"{index:02}": arrays for index, arrays in enumerate(self.clients)})


def load_fedssyn(
    run: AnyPath,
    part: str = "synthetic",
    *,
    fraction: float | None = None,
    checkpoint: float | None = None,
    **options: Any,
) -> FedssynData:
    """Loads the Fedssyn data set, or the images of a finished `fedssyn_dsprites` run.

    Args:
      run: The folder that `fedgenbench fedssyn` wrote, or the run's.
      part: `real`; `synthetic`, as each client made them; `held_out`; or, of a run, `dealt`, as
        each client holds them after the shuffle.
      fraction: Of the data set: the share of a client's images that its generator saw. One of
        0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64 and 1.0, the default.
      checkpoint: The share of training after which the `synthetic` part was drawn: 0.1, 0.25, 0.5
        or 1.0, the default. From a run, it is drawn anew.
      **options: Passed to `fedgenbench.sample` for that.

    Returns:
      The arrays of each client.
    """
    folder = Path(run).expanduser()
    if part not in data.PARTS:
        raise InputError(f"There is no part {part!r}. Choose from {', '.join(data.PARTS)}.")
    if part != "synthetic" and (options or (fraction, checkpoint) != (None, None)):
        raise InputError(f"Only the synthetic part has fractions and checkpoints, not {part}.")
    if (folder / MANIFEST).exists():
        if options or part == "dealt":
            raise InputError(f"That needs one of the runs in {folder / 'runs'}.")
        return _of_data_set(folder, part, *(1 if x is None else x for x in (fraction, checkpoint)))
    result = load_result(run)
    if (result.benchmark, result.status) != ("fedssyn_dsprites", "completed"):
        raise InputError(f"{result.folder} is not a completed run of fedssyn_dsprites.")
    if fraction not in (None, own := result.settings["clients.fraction"]):
        raise InputError(f"This run has the fraction {own:g}. `fedgenbench fedssyn` makes all.")
    if checkpoint is None and not options:
        return _stored(result.folder, part)
    count = len(CLIENT_NAMES) * result.settings["synthetic.count"]
    return _by_client(generate.sample(run, count, checkpoint=checkpoint, **options))


def place(folder: Path, fraction: float, checkpoint: float) -> Path:
    return folder / "synthetic" / f"fraction-{fraction:g}-checkpoint-{checkpoint:g}.npz"


def _of_data_set(folder: Path, part: str, fraction: float, checkpoint: float) -> FedssynData:
    try:
        version = json.loads((folder / MANIFEST).read_bytes())["format_version"]
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise npz.CorruptFileError(f"{folder / MANIFEST} is damaged ({error}).") from None
    npz.check_version(version, FORMAT_VERSION, folder / MANIFEST)
    if part != "synthetic":
        return _stored(folder, part)
    if fraction not in FRACTIONS or checkpoint not in CHECKPOINTS:
        raise InputError(f"Choose a fraction of {FRACTIONS}, and a checkpoint of {CHECKPOINTS}.")
    with npz.opened(place(folder, fraction, checkpoint)) as arrays:
        return _by_client({name: arrays[name] for name in ("images", "labels", "clients")})


def _stored(folder: Path, part: str) -> FedssynData:
    return FedssynData([data.read(folder, client, part) for client in range(len(CLIENT_NAMES))])


def _by_client(drawn: dict[str, np.ndarray]) -> FedssynData:
    owners, indices = drawn.pop("clients"), range(len(CLIENT_NAMES))
    return FedssynData([{k: v[owners == client] for k, v in drawn.items()} for client in indices])
