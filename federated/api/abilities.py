"""Optional abilities of a generator, most of which unlock further metrics.

A generator has an ability if it defines the ability's methods; it inherits nothing. Benchmarks ask
with `isinstance(generator, FindsClusters)`, which checks names, and not signatures.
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
        """Tells which cluster each client was put in.

        Args:
          state: The server's state.

        Returns:
          One integer for each client, with clusters numbered from 0.
        """


@typing.runtime_checkable
class HasServerModel(typing.Protocol):
    """Keeps one model at the server, beside any for clusters. Unlocks `server_bce`."""

    def server_model(self, state: Tree) -> Any:
        """Gives the server's model.

        Args:
          state: The server's state.

        Returns:
          An object like the result of `Protocol.model`, or None if this run has no such model.
        """


@typing.runtime_checkable
class WeighsLabels(typing.Protocol):
    """Estimates the classes' sizes privately. Without it, private samples have even classes."""

    def label_weights(self, published: Tree) -> np.ndarray:
        """Gives the estimates, which must be as private as the rest of the state.

        Args:
          published: The result of `Protocol.publish`.

        Returns:
          A positive number for each class, in proportion to its size.
        """


@typing.runtime_checkable
class HasTableModel(typing.Protocol):
    """Fits a model with exact marginals, so the curve of `workload_error` needs no sampling."""

    def table_model(self, state: Tree) -> Any:
        """Gives the fitted model of the table.

        Args:
          state: The server's state, or a client's `table_state`.

        Returns:
          An object whose `marginal(columns)` gives the probability of each cell of those columns,
          or None if nothing has been fitted yet.
        """


@typing.runtime_checkable
class EstimatesRows(typing.Protocol):
    """Estimates the table's size, so that it can be sampled when the size is not public."""

    def estimated_rows(self, state: Tree) -> float:
        """Gives the estimate, which must be as private as the rest of the state.

        Args:
          state: The server's state, or a client's `table_state`.

        Returns:
          How many rows the real table is estimated to have.
        """


@typing.runtime_checkable
class ChoosesMarginals(typing.Protocol):
    """Chooses which marginals to measure. Unlocks `choice_heterogeneity`."""

    def marginal_choices(self, state: Tree) -> list[tuple[tuple[int, ...], list[int]]]:
        """Lists the choices made so far.

        Args:
          state: The server's state.

        Returns:
          For each choice, the marginal's columns, and the clients on whose rows it was chosen.
        """


@typing.runtime_checkable
class KeepsTablesOnClients(typing.Protocol):
    """Fits a table on each client, none at the server. Metrics then score the clients' tables."""

    def table_state(self, client: Client) -> Tree:
        """Gives the state that a client's synthetic table is drawn from.

        Args:
          client: Any client of the federation.

        Returns:
          What `sample_rows`, `table_model` and `estimated_rows` get in place of the server's state.
        """


@typing.runtime_checkable
class NeedsPooledRows(typing.Protocol):
    """An oracle that sees all clients' rows, and so is not private. It unlocks no metric."""

    def reveal_pooled_rows(self, rows: np.ndarray) -> None:
        """Receives the true table before the first round.

        Args:
          rows: All clients' training rows, as categories of shape (rows, columns).
        """


@typing.runtime_checkable
class HasTaskAdaptiveWeights(typing.Protocol):
    """Keeps weights for each task, as FedWeIT does. Unlocks `capacity` and the attention plot."""

    def stored_entries(self, client: Client) -> int:
        """Measures the size of a client's model.

        Args:
          client: Any client of the federation.

        Returns:
          How many matrix entries it must store for all its tasks so far.
        """

    def attention_weights(self, client: Client) -> list[np.ndarray]:
        """Tells how much a client borrows from the tasks in the knowledge base.

        Args:
          client: Any client of the federation.

        Returns:
          For each of its tasks, a vector with the weight of each entry of the knowledge base.
        """


@typing.runtime_checkable
class SharesOneModel(typing.Protocol):
    """Serves every client with the server's one model. Unlocks `server_nll`.

    Attributes:
      shares_one_model: True. `isinstance` sees only that it exists, so check its value too.
    """

    shares_one_model: bool


@typing.runtime_checkable
class EstimatesSeconds(typing.Protocol):
    """Predicts its training time, which is printed before long runs. It unlocks no metric."""

    def estimate_seconds(self, sizes: Sequence[float], workers: int, task: int = 0) -> float:
        """Estimates how long training takes on this machine.

        Args:
          sizes: How many examples each client has.
          workers: How many clients compute at once.
          task: In a stream of tasks, the one to estimate, from 0.

        Returns:
          The seconds for all rounds of that task.
        """
