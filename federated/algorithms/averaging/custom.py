"""The public base class for new variants of FedAvg."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from fedgenbench.federated.aggregators.aggregator import (
    Aggregator,
    Upload,
    served_weights,
    with_moving_average,
)
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.federated.client.model_factory import Role, Weights, building_seed
from fedgenbench.federated.client.trainer import QuadraticPenalty


class Averaging(Protocol):
    """A protocol that averages weights, and so gets the settings of all stages.

    Its `round` calls `average` once. The server's state is a dictionary whose `weights` are a list
    of arrays; add entries of your own as you like. As it stands, it is FedAvg.

    Attributes:
      trains: A `Model` or `TorchModel` subclass. The protocol then gets that model's settings and
        those of local training, and samples from it. Without one, define `initial_weights` and
        `sample`, and train in your own way.
    """

    trains: ClassVar[type | None] = None
    gaussian_only = True

    _template: Aggregator
    _fedavg: FedAvg | None = None

    def _attach(self, template: Aggregator, fedavg: FedAvg | None) -> None:
        """The runner calls it after the constructor, with what the run's settings choose."""
        self._template, self._fedavg = template, fedavg
        if fedavg:
            fedavg.fused = False
            self.rounds, self.sampling_rule = fedavg.rounds, fedavg.sampling_rule
            if self.personalised is None and type(self).sample is Averaging.sample:
                self.personalised = fedavg.personalised

    def _strategy(self, method: str) -> FedAvg:
        if self._fedavg is None:
            raise InterfaceError(method, "must be defined, since the class sets no `trains`.")
        return self._fedavg

    def _aggregator(self, weights: Weights) -> Aggregator:
        if not self._template.zeros:
            zeros, roles = list(map(np.zeros_like, weights)), [Role.TRAINABLE] * len(weights)
            self._template = dataclasses.replace(self._template, zeros=zeros, roles=roles)
        return self._template

    def initial_weights(self, rng: np.random.Generator) -> Sequence[np.ndarray]:
        """Makes the weights before the first round. By default, they are those of a new model.

        Args:
          rng: The server's randomness.

        Returns:
          float32 arrays.
        """
        return self._strategy("initial_weights").trainer.factory.initial_weights(rng)

    def initial_state(self, federation: Federation) -> Tree:
        """Makes the server's first state. To add to it, call this and extend the result.

        Args:
          federation: The clients.

        Returns:
          A dictionary with the `weights`, and with the state of the stages.
        """
        weights = [np.asarray(array) for array in self.initial_weights(federation.rng)]
        self._aggregator(weights).spend_budget(federation, self.rounds * federation.tasks)
        aggregator = self._aggregator(weights)
        return _with_frozen_checked(aggregator.initial_state(weights), aggregator)

    def round(self, state: Tree, federation: Federation) -> Tree:
        """Runs a round of FedAvg.

        Args:
          state: The server's.
          federation: The clients.

        Returns:
          The new state.
        """
        return self.average(state, federation, self.train)

    def average(
        self,
        state: Tree,
        federation: Federation,
        step: Callable[[Client, list[np.ndarray]], Sequence[np.ndarray]],
    ) -> Tree:
        """Sends the weights to a cohort, and moves them by the mean of the clients' changes.

        The run's settings choose the cohort, compression, drop-outs, privacy and server optimiser.

        Args:
          state: The server's.
          federation: The clients to draw from.
          step: Runs on a client. It takes the weights that arrived, and returns new ones.

        Returns:
          The state with new `weights`.
        """

        def update(client: Client, weights: Weights, extras: Any) -> Upload:
            trained = list(map(np.asarray, confined(client, list(map(np.copy, weights)))))
            if [array.shape for array in trained] != [array.shape for array in weights]:
                raise InterfaceError("round", "has a step that changes the shapes of the weights.")
            return Upload(weights, trained)

        aggregator = self._aggregator(state["weights"])
        state = _with_frozen_checked(state, aggregator)
        with contextlib.ExitStack() as stack:
            confined = step
            if aggregator.stages.private:
                stack.enter_context(federation._private())
                confined = stack.enter_context(federation._confined(step))
            state, _, cohort = aggregator.round(state, federation, update)
        if not self._fedavg:
            return state
        self._fedavg.log_metrics(federation, [self._fedavg.take_metrics(cohort)])
        return with_moving_average(state, self._fedavg.ema_decay)

    def train(
        self,
        client: Client,
        weights: Sequence[np.ndarray],
        *,
        proximal: float = 0.0,
        correction: Sequence[np.ndarray] = (),
    ) -> list[np.ndarray]:
        """Runs one round of local training. Call it inside a step.

        Args:
          client: The client that the step runs on. It keeps its optimiser's state.
          weights: Where training starts.
          proximal: Adds this times (w − `weights`) to each gradient, as FedProx does.
          correction: Adds these arrays, in the shape of the weights, to each gradient.

        Returns:
          The trained weights.
        """
        start = list(weights)
        pull = ([np.float32(proximal)] * len(start), start) if proximal else ([], [])
        penalty = QuadraticPenalty(*pull, [np.asarray(a, np.float32) for a in correction])
        return self._strategy("round").train_client(client, start, penalty)

    def model_of(self, weights: Sequence[np.ndarray], rng: np.random.Generator) -> Any:
        """Makes a model of some weights, for the server to sample from or to train.

        Args:
          weights: Such as `state["weights"]`.
          rng: `federation.rng`. It seeds PyTorch's random functions for the code that follows.

        Returns:
          A new instance of the class that it `trains`, on the CPU.
        """
        model = self._strategy("model_of").trainer.factory.model_of(list(weights))
        if torch := sys.modules.get("torch"):
            torch.manual_seed(building_seed(rng))
        return model

    def weights_of(self, model: Any) -> list[np.ndarray]:
        """Reads a model's weights back.

        Args:
          model: One that `model_of` has made, on any device.

        Returns:
          Copies, in the order of `state["weights"]`.
        """
        return self._strategy("weights_of").trainer.factory.weights_of(model)

    def publish(self, state: Tree) -> Tree:
        """Gives `sample` the weights.

        Args:
          state: The server's.

        Returns:
          The weights, or their moving average if the server keeps one.
        """
        return served_weights(state)

    def sample(self, published: Tree, client: Client, labels: np.ndarray) -> np.ndarray:
        """Samples from the model that it `trains`.

        Args:
          published: The weights.
          client: The client that samples.
          labels: One for each image.

        Returns:
          Images in [0, 1].
        """
        return self._strategy("sample").sample(published, client, labels)

    def sample_rows(self, state: Tree, count: int, rng: np.random.Generator) -> np.ndarray:
        """Samples a table from the model that it `trains`.

        Args:
          state: The server's.
          count: How many rows.
          rng: The randomness.

        Returns:
          Codes, of shape (count, columns).
        """
        return self._strategy("sample_rows").sample_rows(state, count, rng)

    def model(self, published: Tree, client: Client) -> Any:
        """Has the model that it `trains` scored.

        Args:
          published: The weights.
          client: The client that it serves.

        Returns:
          That model, or None if there is none.
        """
        return self._fedavg and self._fedavg.model(published, client)


def _with_frozen_checked(state: Tree, aggregator: Aggregator) -> Tree:
    """Clients read frozen weights from the state, where a change would reach them for free."""
    pairs = zip(aggregator.roles, state["weights"], strict=True)
    sizes = np.array([np.abs(a).sum(dtype=float) for role, a in pairs if role is Role.FROZEN])
    kept = {"frozen": sizes} | state["aggregator"]
    if not np.allclose(sizes, kept["frozen"], rtol=1e-6):
        raise InterfaceError(
            "round",
            "changes frozen weights, which are never sent. Do not freeze what the server changes.",
        )
    return state | {"aggregator": kept} if sizes.size else state
