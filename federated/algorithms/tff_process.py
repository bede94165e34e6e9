"""A generator given as a TFF process."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow_federated as tff

from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.federated.client.model_factory import building_seed, seeded_building


class Process(Protocol):
    """A `Protocol` whose rounds are those of a `tff.templates.IterativeProcess`.

    The process's `next` takes the server's state and one value from each client. It returns the
    new state, alone or with metrics, as `tff.learning` processes do.
    """

    participation: float = 1.0
    """The fraction of the clients drawn for each round."""

    _built: Any = None

    def build(self) -> tff.templates.IterativeProcess:
        """Makes the TFF process. Keras layers made in here are seeded by the run.

        Returns:
          A process whose `next` takes the server's state and one value from each client.
        """
        raise NotImplementedError(f"{type(self).__name__} defines no `build`.")

    def client_input(self, client: Client) -> Any:
        """Makes a client's argument for this round's `next`. Runs on the client.

        Args:
          client: A member of this round's cohort.

        Returns:
          A value of the type that `next` takes at the clients, such as a `tf.data.Dataset`.
        """
        raise NotImplementedError(f"{type(self).__name__} defines no `client_input`.")

    def initial_state(self, federation: Federation) -> Tree:
        """Builds the process and calls its `initialize`.

        Args:
          federation: The clients, in round 0.

        Returns:
          The process's initial state.
        """
        return self._process(federation).initialize()

    def round(self, state: Tree, federation: Federation) -> Tree:
        """Calls the process's `next` on a random cohort, and logs any training loss it reports.

        Args:
          state: The process's state after the previous round.
          federation: The clients from which the cohort is drawn.

        Returns:
          The process's new state.
        """
        process = self._process(federation)
        inputs = federation.random_cohort(self.participation).clients().map(self.client_input)
        output = process.next(state, inputs)
        if process.state_type.is_assignable_from(process.next.type_signature.result):
            return output
        if hasattr(output, "state"):
            federation.log(**_loss_and_examples(getattr(output, "metrics", {})))
            return output.state
        return next(iter(output.values() if isinstance(output, Mapping) else output))

    def _process(self, federation: Federation) -> Any:
        if self._built is None:
            seed = building_seed(federation._in_round(0).rng)  # The same after a resume.
            with seeded_building(seed):
                self._built = self.build()
            if not isinstance(self._built, tff.templates.IterativeProcess):
                raise TypeError(
                    "`build` must return a tff.templates.IterativeProcess, not "
                    f"{type(self._built).__name__}."
                )
        return self._built


def _loss_and_examples(metrics: Any) -> dict[str, np.ndarray]:
    """The loss and the examples seen, where a `tff.learning` process reports them."""
    for key in ("client_work", "train"):
        metrics = metrics.get(key, {}) if isinstance(metrics, Mapping) else {}
    names = {"loss": "loss", "num_examples": "examples"}
    return {ours: metrics[theirs] for theirs, ours in names.items() if theirs in metrics}
