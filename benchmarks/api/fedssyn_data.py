"""The Fedssyn data set as an output: each client's real and synthetic images."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedgenbench.benchmarks.api import generate
from fedgenbench.benchmarks.core import frameworks
from fedgenbench.benchmarks.core.results import load_result
from fedgenbench.benchmarks.execution.planning import AnyPath
from fedgenbench.benchmarks.suite.fedssyn_dsprites import data
from fedgenbench.data.dsprites import CLIENT_NAMES
from fedgenbench.data.errors import InputError

Arrays = Mapping[str, np.ndarray]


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

    Returns:
      The arrays of each client.
    """
    result = load_result(run)
    if (result.benchmark, result.status) != ("fedssyn_dsprites", "completed"):
        raise InputError(f"{result.folder} is not a completed run of fedssyn_dsprites.")
    if part not in data.PARTS:
        raise InputError(f"There is no part {part!r}. Choose from {', '.join(data.PARTS)}.")
    indices = range(len(CLIENT_NAMES))
    if checkpoint is None and not options:
        return FedssynData([data.read(result.folder, client, part) for client in indices])
    if part != "synthetic":
        raise InputError(f"Only the synthetic part can be drawn anew, not {part}.")
    count = len(indices) * result.settings["synthetic.count"]
    drawn = generate.sample(run, count, checkpoint=checkpoint, **options)
    owners = drawn.pop("clients")
    return FedssynData([{k: v[owners == client] for k, v in drawn.items()} for client in indices])
