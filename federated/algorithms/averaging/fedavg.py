"""Federated averaging (McMahan et al., 2017), and the round that its variants share."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from fedgenbench.federated.aggregators.averaging import StagedAveraging, Stages, scratch_of
from fedgenbench.federated.algorithms.base import Strategy, log_metrics, take
from fedgenbench.federated.api.client import SCRATCH, Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.federated.client.trainer import ClientBatches, Gradients, Trainer, type_of
from fedgenbench.federated.runtime.handles import AtClients


class FedAvg(Strategy):
    """Clients train copies of the server's weights, and the server averages the results.

    A client keeps its optimiser's state between the rounds that it joins. Variants override the
    hooks from `initial_variates` on, which are traced into the round's TFF computation. Their
    control variates are arrays that correct the clients' drift; the server's are stored under the
    key `memory`, as is the aggregator's state when there are stages.

    Args:
      trainer: The model and the clients' local work.
      participation: The fraction of the clients drawn for each round.
      weighted: Whether the mean is weighted by the clients' sizes, which they then send too.
      stages: Compression, privacy and so on. Not for variants that send more than weights.
      sampling_rule: See `Strategy`.
    """

    shares_one_model = True

    def __init__(
        self,
        trainer: Trainer,
        *,
        participation: float = 1.0,
        weighted: bool = False,
        stages: Stages | None = None,
        sampling_rule: str = "model",
    ) -> None:
        super().__init__(trainer, sampling_rule=sampling_rule)
        self.participation = participation
        self.stages = stages or Stages()
        self._weighted = weighted
        self._staged = None
        if self.stages != Stages():
            self._staged = StagedAveraging(self.stages, trainer.factory, participation, weighted)

    def initial_state(self, federation: Federation) -> Tree:
        state = self.first_state(self.trainer.factory.initial_weights(federation.rng))
        if self._staged:
            state["memory"] = self._staged.initial_state(state["weights"])
            if self.stages.private:
                self._staged.spend_budget(federation, self.rounds * federation.tasks)
        return state

    def round(self, state: Tree, federation: Federation) -> Tree:
        state, metrics = self.train(state, federation)
        log_metrics(federation, [metrics])
        return state

    def train(self, state: Tree, federation: Federation) -> tuple[Tree, AtClients]:
        """Trains a random cohort for one round. Returns the new state and the clients' metrics."""
        if self._staged:
            weights, aggregator, cohort = self._staged.round(
                state["weights"], state["memory"], federation, self._train_client
            )
            metrics = cohort.clients().map(lambda client: scratch_of(client).pop("report"))
            return {"weights": weights, "memory": aggregator}, metrics
        cohort = federation.random_cohort(self.participation)
        clients = cohort.clients()
        state, scratch, metrics = self.computation(
            state,
            len(cohort) / len(federation),
            take(clients, SCRATCH, lambda: self._blank_scratch),
            clients.map(self.trainer.batches),
        )
        cohort.keep(SCRATCH, scratch)
        return state, metrics

    def _train_client(self, client: Client, weights: Weights) -> Weights:
        scratch = scratch_of(client)
        kept, batches = scratch.get("kept", self._blank_scratch), self.trainer.batches(client)
        message = {"weights": weights}
        reply, scratch["kept"], scratch["report"] = self._client_leaf(message, kept, batches)
        return reply["weights"]

    def publish(self, state: Tree) -> Tree:
        return state["weights"]

    def weights(self, published: Tree, client: Client) -> Weights:
        return self._staged.served(published, client) if self._staged else published

    def estimate_seconds(self, sizes: Sequence[float], workers: int, task: int = 0) -> float:
        return self.participation * super().estimate_seconds(sizes, workers, task)

    def first_state(self, weights: Weights) -> Tree:
        return {"weights": weights, "memory": self.initial_variates(weights)}

    def first_scratch(self, weights: Weights) -> Tree:
        return self.trainer.fresh_optimizer(), self.initial_variates(weights)

    @functools.cached_property
    def _blank_scratch(self) -> Tree:
        return self.first_scratch(self.trainer.factory.zeros)

    def _client_types(self) -> tuple[tff.Type, ...]:
        message = self.broadcast(self.first_state(self.trainer.factory.zeros))
        return type_of(message), type_of(self._blank_scratch), self.trainer.batches_type

    @functools.cached_property
    def _client_leaf(self) -> tff.Computation:
        @tff.tensorflow.computation(*self._client_types())
        def client_update(message: Tree, scratch: Tree, batches: ClientBatches) -> Any:
            return self.client_update(message, scratch, batches)

        return client_update

    @functools.cached_property
    def computation(self) -> tff.Computation:
        """One round, from (state, fraction, scratch, batches) to (state, scratch, metrics)."""
        state_type = type_of(self.first_state(self.trainer.factory.zeros))
        message_type, scratch_type, batches_type = self._client_types()
        broadcast = tff.tensorflow.computation(lambda state: self.broadcast(state), state_type)

        @tff.tensorflow.computation(message_type, scratch_type, batches_type)
        def client_update(message: Tree, scratch: Tree, batches: ClientBatches) -> Any:
            reply, scratch, metrics = self.client_update(message, scratch, batches)
            if self._weighted:
                reply = tf.nest.map_structure(lambda a: batches.size * a, reply), batches.size
            return reply, scratch, metrics

        @tff.tensorflow.computation(state_type, client_update.type_signature.result[0], np.float32)
        def server_update(state: Tree, merged: Tree, fraction: tf.Tensor) -> Tree:
            if not self._weighted:
                return self.server_update(state, merged, fraction)
            total, size = merged
            mean = tf.nest.map_structure(lambda a: a / size, total)
            updated = self.server_update(state, mean, fraction)
            # If only empty clients answered, there is no mean.
            return tf.cond(size > 0, lambda: updated, lambda: {key: state[key] for key in updated})

        @tff.federated_computation(
            tff.FederatedType(state_type, tff.SERVER),
            tff.FederatedType(np.float32, tff.SERVER),
            tff.FederatedType(scratch_type, tff.CLIENTS),
            tff.FederatedType(batches_type, tff.CLIENTS),
        )
        def averaging_round(state: Any, fraction: Any, scratch: Any, batches: Any) -> Any:
            message = tff.federated_broadcast(tff.federated_map(broadcast, state))
            result = tff.federated_map(client_update, (message, scratch, batches))
            merged = (tff.federated_sum if self._weighted else tff.federated_mean)(result[0])
            return tff.federated_map(server_update, (state, merged, fraction)), result[1], result[2]

        return averaging_round

    def initial_variates(self, weights: Weights) -> Weights:
        """The control variates of the server and of each client before the first round."""
        return []

    def broadcast(self, state: Tree) -> Tree:
        """The message that the server sends to the cohort."""
        return {"weights": state["weights"]}

    def client_update(
        self, message: Tree, scratch: Tree, batches: ClientBatches
    ) -> tuple[Tree, Tree, Any]:
        """Runs a client's round. Returns its reply, its new scratch state and its metrics."""
        optimizer, variates = scratch
        transform = functools.partial(self.transform_gradients, message=message, variates=variates)
        start = message["weights"]
        trained, optimizer, metrics = self.trainer.train(start, optimizer, batches, transform)
        steps = tf.cast(tf.shape(batches.labels)[0], tf.float32)
        lr_times_steps = steps * self.trainer.optimizer.rate(batches.progress[0])
        reply, variates = self.client_output(trained, lr_times_steps, message, variates)
        return reply, (optimizer, variates), metrics

    def transform_gradients(
        self, gradients: Gradients, weights: Sequence[tf.Variable], message: Tree, variates: Tree
    ) -> Gradients:
        """Changes a client's gradients before each optimiser step."""
        return gradients

    def client_output(
        self, trained: Tree, lr_times_steps: tf.Tensor, message: Tree, variates: Tree
    ) -> tuple[Tree, Tree]:
        """A client's reply and new variates, given its trained weights."""
        return {"weights": trained}, variates

    def server_update(self, state: Tree, mean: Tree, fraction: tf.Tensor) -> Tree:
        """The server's new state, given the mean reply of this `fraction` of the clients."""
        return {"weights": mean["weights"], "memory": state["memory"]}
