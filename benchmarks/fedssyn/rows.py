"""Builds the protocol behind each row."""

from typing import Any

import numpy as np

from benchmarks.settings import Settings
from benchmarks.training import network_of, trainer_of
from data.examples import DataSpec
from federated.algorithms.fedavg import FedAvg
from federated.algorithms.local import Local
from federated.federation import Federation
from federated.protocol import Client, Protocol, Tree


def trained(spec: DataSpec, settings: Settings, model: Any, strategy: str | None) -> Protocol:
    """A model under the given strategy, or else under the one that the settings choose."""
    trainer = trainer_of(network_of(model, spec, settings), settings, "training")
    rule = settings["sampling.rule"]
    if (strategy or settings["training.strategy"]) == "local":
        return Local(trainer, sampling_rule=rule)
    return FedAvg(trainer, participation=settings["training.participation"], sampling_rule=rule)


class RealData(Protocol):
    """Passes a client's own images off as samples."""

    def round(self, state: Tree, federation: Federation) -> Tree:
        federation.log(examples=0)
        return state

    def sample(self, published: Tree, client: Client, labels: np.ndarray) -> np.ndarray:
        # All of a client's images have its one label. They repeat only once all are used.
        order = client.rng.permutation(len(client.examples))
        return client.examples[np.resize(order, len(labels))].images
