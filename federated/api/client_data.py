"""Converts clients' arrays to TFF's `ClientData`, for use in other TFF programs."""

import collections
from collections.abc import Mapping

import numpy as np
import tensorflow_federated as tff


def as_client_data(
    clients: Mapping[str, Mapping[str, np.ndarray]],
) -> tff.simulation.datasets.ClientData:
    """Each client's named arrays, as a data set with one element for each of their rows."""
    slices = {name: collections.OrderedDict(arrays) for name, arrays in clients.items()}
    return tff.simulation.datasets.TestClientData(slices)
