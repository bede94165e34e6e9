"""Federated averaging (McMahan et al., 2017), and the round that its variants share."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from fedgenbench.federated.aggregators import averaging
from fedgenbench.federated.aggregators.averaging import StagedAveraging, Stages
from fedgenbench.federated.algorithms.base import Strategy, log_reports, take
from fedgenbench.federated.api.client import SCRATCH, Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.federated.client.trainer import ClientBatches, Gradients, Trainer, type_of
from fedgenbench.federated.runtime.handles import AtClients


class FedAvg(Strategy):
    """Clients train copies of the server's weights, which become the mean of the results.

    A client keeps its optimiser's state between the rounds that it joins. Variants override the
    methods at the end, which are traced into the round's TFF computation.

    Args:
      trainer: The network and the clients' local work.
      participation: The share of the clients drawn for each round.
      weighted: Whether the mean is weighted by the clients' sizes, which they then send too.
      stages: Not for variants whose messages hold more than weights.
      sampling_rule: See `Strategy`.
    """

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
            self._staged = StagedAveraging(self.stages, trainer.network, participation, weighted)

    def initial_state(self, federation: Federation) -> Tree:
        state = self.first_state(self.trainer.network.initial_weights(federation.rng))
        if self._staged:
            state["memory"] = self._staged.first_memory(state["weights"])
            if self.stages.private:
                self._staged.book(federation, self.rounds * federation.tasks)
        return state

    def round(self, state: Tree, federation: Federation) -> Tree:
        state, reports = self.train(state, federation)
        log_reports(federation, [reports])
        return state

    def train(self, state: Tree, federation: Federation) -> tuple[Tree, AtClients]:
        """One round with a draw of the members: the new state, and their reports."""
        if self._staged:
            weights, memory, cohort = self._staged.round(
                state["weights"], state["memory"], federation, self._train_client
            )
            reports = cohort.clients().map(lambda client: averaging.scratch(client).pop("report"))
            return {"weights": weights, "memory": memory}, reports
        cohort = federation.random_cohort(self.participation)
        clients = cohort.clients()
        state, scratch, reports = self.computation(
            state,
            len(cohort) / len(federation),
            take(clients, SCRATCH, lambda: self._blank_scratch),
            clients.map(self.trainer.lesson),
        )
        cohort.keep(SCRATCH, scratch)
        return state, reports

    def _train_client(self, client: Client, weights: Weights) -> Weights:
        own = averaging.scratch(client)
        reply, own["kept"], own["report"] = self._client_leaf(
            {"weights": weights}, own.get("kept", self._blank_scratch), self.trainer.lesson(client)
        )
        return reply["weights"]

    def publish(self, state: Tree) -> Tree:
        return state["weights"]

    def weights(self, published: Tree, client: Client) -> Weights:
        return self._staged.served(published, client) if self._staged else published

    def estimate_seconds(self, sizes: Sequence[float], workers: int) -> float:
        return self.participation * super().estimate_seconds(sizes, workers)

    def first_state(self, weights: Weights) -> Tree:
        return {"weights": weights, "memory": self.blank_memory(weights)}

    def first_scratch(self, weights: Weights) -> Tree:
        return self.trainer.fresh_optimizer(), self.blank_memory(weights)

    @functools.cached_property
    def _blank_scratch(self) -> Tree:
        return self.first_scratch(self.trainer.network.zeros)

    def _client_types(self) -> tuple[tff.Type, ...]:
        message = self.message(self.first_state(self.trainer.network.zeros))
        return type_of(message), type_of(self._blank_scratch), self.trainer.lesson_type

    @functools.cached_property
    def _client_leaf(self) -> tff.Computation:
        @tff.tensorflow.computation(*self._client_types())
        def client_update(message: Tree, scratch: Tree, lesson: ClientBatches) -> Any:
            return self.client_update(message, scratch, lesson)

        return client_update

    @functools.cached_property
    def computation(self) -> tff.Computation:
        """The round: (state, share, clients' scratch, lessons) to (state, scratch, reports)."""
        state_type = type_of(self.first_state(self.trainer.network.zeros))
        message_type, scratch_type, lesson_type = self._client_types()
        make_message = tff.tensorflow.computation(lambda state: self.message(state), state_type)

        @tff.tensorflow.computation(message_type, scratch_type, lesson_type)
        def client_update(message: Tree, scratch: Tree, lesson: ClientBatches) -> Any:
            reply, scratch, report = self.client_update(message, scratch, lesson)
            if self._weighted:
                reply = tf.nest.map_structure(lambda array: lesson.size * array, reply), lesson.size
            return reply, scratch, report

        @tff.tensorflow.computation(state_type, client_update.type_signature.result[0], np.float32)
        def server_update(state: Tree, merged: Tree, share: tf.Tensor) -> Tree:
            if not self._weighted:
                return self.digest(state, merged, share)
            total, size = merged
            digested = self.digest(state, tf.nest.map_structure(lambda a: a / size, total), share)
            # If only empty clients answered, there is no mean.
            return tf.cond(
                size > 0, lambda: digested, lambda: {key: state[key] for key in digested}
            )

        @tff.federated_computation(
            tff.FederatedType(state_type, tff.SERVER),
            tff.FederatedType(np.float32, tff.SERVER),
            tff.FederatedType(scratch_type, tff.CLIENTS),
            tff.FederatedType(lesson_type, tff.CLIENTS),
        )
        def averaging_round(state: Any, share: Any, scratch: Any, lessons: Any) -> Any:
            message = tff.federated_broadcast(tff.federated_map(make_message, state))
            result = tff.federated_map(client_update, (message, scratch, lessons))
            merged = (tff.federated_sum if self._weighted else tff.federated_mean)(result[0])
            return tff.federated_map(server_update, (state, merged, share)), result[1], result[2]

        return averaging_round

    def blank_memory(self, weights: Weights) -> Weights:
        """What the server and each client remember besides weights, before the first round."""
        return []

    def message(self, state: Tree) -> Tree:
        """What the server sends."""
        return {"weights": state["weights"]}

    def client_update(
        self, message: Tree, scratch: Tree, lesson: ClientBatches
    ) -> tuple[Tree, Tree, Any]:
        """A client's whole round: its reply, its new scratch and its report."""
        optimizer, memory = scratch
        trained, optimizer, report = self.trainer.train(
            message["weights"],
            optimizer,
            lesson,
            lambda gradients, weights: self.correct(gradients, weights, message, memory),
        )
        steps = tf.cast(tf.shape(lesson.labels)[0], tf.float32)
        span = steps * self.trainer.optimizer.rate(lesson.progress[0])
        reply, memory = self.reply(trained, span, message, memory)
        return reply, (optimizer, memory), report

    def correct(
        self, gradients: Gradients, weights: Sequence[tf.Variable], message: Tree, memory: Tree
    ) -> Gradients:
        """What a client's step follows in place of its plain gradients."""
        return gradients

    def reply(
        self, trained: Tree, span: tf.Tensor, message: Tree, memory: Tree
    ) -> tuple[Tree, Tree]:
        """What a client sends back, and its new memory. `span` is its steps times their rate."""
        return {"weights": trained}, memory

    def digest(self, state: Tree, mean: Tree, share: tf.Tensor) -> Tree:
        """The server's new state, given the mean reply of `share` of the clients."""
        return {"weights": mean["weights"], "memory": state["memory"]}
