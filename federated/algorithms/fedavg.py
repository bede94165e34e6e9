"""Federated averaging (McMahan et al., 2017), and the round that its variants share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from federated.algorithms.base import Strategy, keep, log_reports, take
from federated.federation import Federation
from federated.network import Weights
from federated.protocol import SCRATCH, Client, Tree
from federated.runtime.handles import AtClients
from federated.trainer import Gradients, Lesson, Trainer, type_of


class FedAvg(Strategy):
    """Clients train copies of the server's weights, which become the mean of the results.

    A client keeps its optimiser's state between the rounds that it joins. Variants override the
    methods at the end, which are traced into the round's TFF computation.

    Args:
      trainer: The network and the clients' local work.
      participation: The share of the clients drawn for each round.
      weighted: Whether the mean is weighted by the clients' sizes, which they then send too.
      sampling_rule: See `Strategy`.
    """

    def __init__(
        self,
        trainer: Trainer,
        *,
        participation: float = 1.0,
        weighted: bool = False,
        sampling_rule: str = "model",
    ) -> None:
        super().__init__(trainer, sampling_rule=sampling_rule)
        self.participation = participation
        self._weighted = weighted
        self._computation: tff.Computation | None = None

    def initial_state(self, federation: Federation) -> Tree:
        return self.first_state(self.trainer.network.initial_weights(federation.rng))

    def round(self, state: Tree, federation: Federation) -> Tree:
        cohort = federation.random_cohort(self.participation)
        state, reports = self.train_cohort(state, cohort, len(cohort) / len(federation))
        log_reports(federation, [reports])
        return state

    def train_cohort(self, state: Tree, cohort: Federation, share: float) -> tuple[Tree, AtClients]:
        """One round with `cohort`, which is `share` of all clients: the new state, and reports."""
        clients = cohort._clients()
        state, scratch, reports = self.computation(state)(
            state,
            share,
            take(clients, SCRATCH, lambda: self.first_scratch(state["weights"])),
            clients.map(self.trainer.lesson),
        )
        keep(clients, SCRATCH, scratch)
        return state, reports

    def publish(self, state: Tree) -> Tree:
        return state["weights"]

    def weights(self, published: Tree, client: Client) -> Weights:
        return published

    def estimate_seconds(self, sizes: Sequence[float], workers: int) -> float:
        return self.participation * super().estimate_seconds(sizes, workers)

    def first_state(self, weights: Weights) -> Tree:
        return {"weights": weights, "memory": self.blank_memory(weights)}

    def first_scratch(self, weights: Weights) -> Tree:
        return self.trainer.fresh_optimizer(), self.blank_memory(weights)

    def computation(self, state: Tree) -> tff.Computation:
        """The round: (state, share, clients' scratch, lessons) to (state, scratch, reports)."""
        if self._computation is None:
            self._computation = self._build(state)
        return self._computation

    def _build(self, like: Tree) -> tff.Computation:
        state_type, scratch_type = type_of(like), type_of(self.first_scratch(like["weights"]))
        make_message = tff.tensorflow.computation(lambda state: self.message(state), state_type)

        @tff.tensorflow.computation(
            make_message.type_signature.result, scratch_type, self.trainer.lesson_type
        )
        def client_update(message: Tree, scratch: Tree, lesson: Lesson) -> Any:
            reply, scratch, report = self.client_update(message, scratch, lesson)
            return reply, lesson.size, scratch, report

        @tff.tensorflow.computation(state_type, client_update.type_signature.result[0], np.float32)
        def server_update(state: Tree, mean: Tree, share: tf.Tensor) -> Tree:
            return self.digest(state, mean, share)

        @tff.federated_computation(
            tff.FederatedType(state_type, tff.SERVER),
            tff.FederatedType(np.float32, tff.SERVER),
            tff.FederatedType(scratch_type, tff.CLIENTS),
            tff.FederatedType(self.trainer.lesson_type, tff.CLIENTS),
        )
        def averaging_round(state: Any, share: Any, scratch: Any, lessons: Any) -> Any:
            message = tff.federated_broadcast(tff.federated_map(make_message, state))
            result = tff.federated_map(client_update, (message, scratch, lessons))
            mean = tff.federated_mean(result[0], result[1] if self._weighted else None)
            return tff.federated_map(server_update, (state, mean, share)), result[2], result[3]

        return averaging_round

    def blank_memory(self, weights: Weights) -> Weights:
        """What the server and each client remember besides weights, before the first round."""
        return []

    def message(self, state: Tree) -> Tree:
        """What the server sends."""
        return {"weights": state["weights"]}

    def client_update(self, message: Tree, scratch: Tree, lesson: Lesson) -> tuple[Tree, Tree, Any]:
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
