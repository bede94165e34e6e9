"""Optional abilities of a generator, most of which unlock further metrics.

A generator has an ability if it defines the ability's methods; it inherits nothing. Benchmarks ask
with `isinstance(generator, FindsClusters)`, which checks names, and not signatures.

Throughout, `state` is the server's, and `client` is any client of the federation.
"""

import typing
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedgenbench.federated.api.client import Client, Tree


@typing.runtime_checkable
class FindsClusters(typing.Protocol):
    """Groups the clients itself. Unlocks `adjusted_rand_index` and `cluster_accuracy`."""

    def found_clusters(self, state: Tree) -> np.ndarray:
        """Each client's cluster, numbered from 0."""


@typing.runtime_checkable
class HasServerModel(typing.Protocol):
    """Keeps one model at the server, beside any for clusters. Unlocks `server_bce`."""

    def server_model(self, state: Tree) -> Any:
        """An object like the result of `Protocol.model`, or None if this run has no such model."""


@typing.runtime_checkable
class WeighsLabels(typing.Protocol):
    """Estimates the classes' sizes privately. Without it, private samples have even classes."""

    def label_weights(self, published: Tree) -> np.ndarray:
        """For each class, a positive number in proportion to its size, as private as the state."""


@typing.runtime_checkable
class HasTableModel(typing.Protocol):
    """Fits a model with exact marginals, so the curve of `workload_error` needs no sampling."""

    def table_model(self, state: Tree) -> Any:
        """The fitted model, or None if there is none yet.

        Its `marginal(columns)` gives the probability of each cell of those columns.
        """


@typing.runtime_checkable
class EstimatesRows(typing.Protocol):
    """Estimates the table's size, so that it can be sampled when the size is not public."""

    def estimated_rows(self, state: Tree) -> float:
        """How many rows the real table has. It must be as private as the rest of the state."""


@typing.runtime_checkable
class ChoosesMarginals(typing.Protocol):
    """Chooses which marginals to measure. Unlocks `choice_heterogeneity`."""

    def marginal_choices(self, state: Tree) -> list[tuple[tuple[int, ...], list[int]]]:
        """For each choice so far, its columns, and the clients on whose rows it was chosen."""


@typing.runtime_checkable
class KeepsTablesOnClients(typing.Protocol):
    """Fits a table on each client, none at the server. Metrics then score the clients' tables."""

    def table_state(self, client: Client) -> Tree:
        """What `sample_rows`, `table_model` and `estimated_rows` get in place of `state`."""


@typing.runtime_checkable
class NeedsPooledRows(typing.Protocol):
    """An oracle that sees all clients' rows, and so is not private. It unlocks no metric."""

    def reveal_pooled_rows(self, rows: np.ndarray) -> None:
        """Receives all clients' codes, of shape (rows, columns), before the first round."""


@typing.runtime_checkable
class HasTaskAdaptiveWeights(typing.Protocol):
    """Keeps weights for each task, as FedWeIT does. Unlocks `capacity` and the attention plot."""

    def stored_entries(self, client: Client) -> int:
        """How many matrix entries the client must store for all its tasks so far."""

    def attention_weights(self, client: Client) -> list[np.ndarray]:
        """For each of the client's tasks, the weight of each entry of the knowledge base."""


@typing.runtime_checkable
class SharesOneModel(typing.Protocol):
    """Serves every client with the server's one model. Unlocks `server_nll`."""

    shares_one_model: bool  # `isinstance` sees only that it exists, so check its value too.


@typing.runtime_checkable
class EstimatesSeconds(typing.Protocol):
    """Predicts its training time, which is printed before long runs. It unlocks no metric."""

    def estimate_seconds(self, sizes: Sequence[float], workers: int, task: int = 0) -> float:
        """The seconds on this machine for all rounds, or in a stream for those of one `task`.

        The clients have `sizes` examples, and `workers` compute at once. Tasks count from 0.
        """
