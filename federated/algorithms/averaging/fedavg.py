"""Federated averaging (McMahan et al., 2017), and the round that its variants share."""

import functools
import typing
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from fedgenbench.federated.aggregators.aggregator import (
    Aggregator,
    Stages,
    Upload,
    scratch_of,
    served_weights,
    with_moving_average,
)
from fedgenbench.federated.algorithms.base import Strategy
from fedgenbench.federated.api.client import SCRATCH, Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.keras_trainer import KerasTrainer, type_of
from fedgenbench.federated.client.model_factory import Instance, Role, Weights
from fedgenbench.federated.client.trainer import (
    NO_PENALTY,
    ClientBatches,
    ClientMetrics,
    QuadraticPenalty,
    Trainer,
    Update,
)
from fedgenbench.federated.runtime.handles import AtClients

_STATEFUL_PARTICIPATION = 0.1


class FedAvg(Strategy):
    """Clients train copies of the server's weights, and the server averages the results.

    A client keeps its optimiser's state between the rounds that it joins, unless that is fewer than
    one in ten: then the state would be stale, and all clients' would not fit in memory. A round
    goes through the `Aggregator`. Where that has nothing to do but average, the round is `fused`
    into one TFF computation, which is faster.

    Variants override the hooks from `initial_variates` on. Those must work on arrays and on tensors
    alike. Control variates are arrays that correct the clients' drift; the server's are stored
    under the key `memory`.

    With `weighted`, the mean is weighted by the clients' sizes, which they then send too.
    """

    shares_one_model = True
    has_variates = False

    def __init__(
        self,
        trainer: Trainer,
        *,
        participation: float = 1.0,
        weighted: bool = False,
        stages: Stages | None = None,
        **options: Any,
    ) -> None:
        super().__init__(trainer, **options)
        self.participation = participation
        self.stages = stages or Stages()
        if self.stages.private:
            trainer.factory.make_private()
        self._weighted = weighted
        zeros, roles = trainer.factory.zeros, trainer.factory.prototype.roles
        self.aggregator = Aggregator(zeros, roles, self.stages, participation, weighted)
        self._keeps_optimizer = participation >= _STATEFUL_PARTICIPATION
        all_travel = all(role.travels for role in roles)
        plain = self.stages == Stages() and all_travel and self._keeps_optimizer
        self.fused = trainer.TRACEABLE and plain and not self._needs_all_sizes
        self.personalised = self._reads_clients(trainer.factory.prototype)

    def _reads_clients(self, model: Instance) -> bool | None:
        """None where a client may keep something, such as a counter, that sampling may need."""
        if self.sampling_rule != "model" or model.learns_locally:
            return True
        kept = {Role.LOCAL, Role.BUFFER} if self.stages.private else {Role.LOCAL}
        return False if kept.isdisjoint(model.roles) else None

    @property
    def _needs_all_sizes(self) -> bool:
        """The server's variate is a mean over all clients, of which a round sees only a share."""
        partial = self.participation < 1 or self.stages.dropout > 0
        return self.has_variates and self._weighted and partial and not self.stages.private

    def initial_state(self, federation: Federation) -> Tree:
        weights = self.trainer.factory.initial_weights(federation.rng)
        self.aggregator.spend_budget(federation, self.rounds * federation.tasks)
        state = self.first_state(weights)
        if self._needs_all_sizes:
            with federation.phase("start_up"):
                state["examples"] = federation.sum(lambda c, _: np.float32(len(c.examples)))
        return state if self.fused else state | self.aggregator.initial_state(weights)

    def round(self, state: Tree, federation: Federation) -> Tree:
        state, metrics = self.train(state, federation)
        self.log_metrics(federation, [metrics])
        return state

    def train(self, state: Tree, federation: Federation) -> tuple[Tree, AtClients]:
        """Trains a random cohort for one round. Returns the new state and the clients' metrics."""
        updated, metrics = (self._fused if self.fused else self._aggregated)(state, federation)
        return with_moving_average(state | updated, self.ema_decay), metrics

    def _fused(self, state: Tree, federation: Federation) -> tuple[Tree, AtClients]:
        cohort = federation.random_cohort(self.participation)
        clients = cohort.clients()
        state, scratch, metrics = self.computation(
            {key: value for key, value in state.items() if key != "average"},
            len(cohort) / len(federation),
            # Taking it out frees its memory as soon as the client has computed the new one.
            clients.map(lambda client: client.state.pop(SCRATCH, self._blank_scratch)),
            clients.map(self.trainer.batches),
        )
        cohort.keep(SCRATCH, scratch)
        return state, clients.map(lambda client, its: (client.index, its), metrics)

    def _aggregated(self, state: Tree, federation: Federation) -> tuple[Tree, AtClients]:
        def update(client: Client, weights: Weights, extras: Sequence[Weights]) -> Upload:
            scratch, message = scratch_of(client), {"weights": weights, "extras": extras}
            variates = scratch.get("variates", self._blank_scratch[1])
            result = self.update_client(client, weights, self.penalty(message, variates))
            reply, scratch["variates"] = self.client_output(result, message, variates)
            return Upload(weights, reply["weights"], reply.get("extras", ()))

        extras = self.broadcast(state).get("extras", ())
        averaged, total, cohort = self.aggregator.round(state, federation, update, extras)
        if total.weight:
            means = [self.aggregator.shaped(extra / total.weight) for extra in total.extras]
            mean = {"weights": averaged["weights"], "extras": means}
            # Under privacy, how many answered is a secret too.
            by_weight = self.stages.private or "examples" in state
            answers = float(total.weight) if by_weight else len(cohort)
            fraction = answers / float(state.get("examples", len(federation)))
            moved = self.server_update(state, mean, fraction)
            averaged = averaged | _as_float32(moved)
        return averaged, self.take_metrics(cohort)

    def update_client(
        self, client: Client, weights: Weights, penalty: QuadraticPenalty = NO_PENALTY
    ) -> Update:
        """One round of local training, outside the fused round. Runs on the client."""
        scratch, trainer = scratch_of(client), self.trainer
        optimizer = scratch.pop("optimizer", None) or trainer.fresh_optimizer()
        update = trainer.update(weights, optimizer, trainer.batches(client), _as_float32(penalty))
        earlier = scratch.get("metrics", self._no_metrics)
        if self._keeps_optimizer:
            scratch["optimizer"] = update.optimizer
        scratch["metrics"] = earlier.then(update.metrics)
        if not (update.metrics.finite or self.stages.private):
            return update._replace(weights=weights)  # `log_metrics` ends the round, and says where.
        return update

    def train_client(
        self, client: Client, weights: Weights, penalty: QuadraticPenalty = NO_PENALTY
    ) -> Weights:
        return self.update_client(client, weights, penalty).weights

    def take_metrics(self, cohort: Federation) -> AtClients:
        """Those of all local training since they were last taken."""
        none = self._no_metrics
        return cohort.clients().map(lambda c: (c.index, scratch_of(c).pop("metrics", none)))

    @property
    def _no_metrics(self) -> ClientMetrics:
        return ClientMetrics(np.zeros(1 + len(self.trainer.terms), "f"), np.int64(0), np.int32(0))

    def publish(self, state: Tree) -> Tree:
        return served_weights(state)

    def weights(self, published: Tree, client: Client) -> Weights:
        return self.aggregator.served(published, client)

    def estimate_seconds(self, sizes: Sequence[float], workers: int, task: int = 0) -> float:
        return self.participation * super().estimate_seconds(sizes, workers, task)

    def first_state(self, weights: Weights) -> Tree:
        return {"weights": weights, "memory": self.initial_variates(weights)}

    def first_scratch(self, weights: Weights) -> Tree:
        return self.trainer.fresh_optimizer(), self.initial_variates(weights)

    @functools.cached_property
    def _blank_scratch(self) -> Tree:
        return self.first_scratch(self.trainer.factory.zeros)

    @property
    def _keras(self) -> KerasTrainer:
        return typing.cast(KerasTrainer, self.trainer)

    @functools.cached_property
    def computation(self) -> tff.Computation:
        """A fused round, from (state, fraction, scratch, batches) to (state, scratch, metrics)."""
        like = self.first_state(self.trainer.factory.zeros)
        state_type, message_type = type_of(like), type_of(self.broadcast(like))
        scratch_type, batches_type = type_of(self._blank_scratch), self._keras.batches_type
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

    def client_update(
        self, message: Tree, scratch: Tree, batches: ClientBatches
    ) -> tuple[Tree, Tree, Any]:
        """Traces a client's part of a fused round: its reply, its new scratch and its metrics."""
        optimizer, variates = scratch
        penalty = self.penalty(message, variates)
        update = self._keras.trace_update(message["weights"], optimizer, batches, penalty)
        reply, variates = self.client_output(update, message, variates)
        return reply, (update.optimizer, variates), update.metrics

    def initial_variates(self, weights: Weights) -> Weights:
        """The control variates of the server and of each client before the first round."""
        return []

    def broadcast(self, state: Tree) -> Tree:
        """The server's message. It has `weights`, and may have `extras` in their shape."""
        return {"weights": state["weights"]}

    def penalty(self, message: Tree, variates: Tree) -> QuadraticPenalty:
        """What a client adds to its gradients."""
        return NO_PENALTY

    def client_output(self, update: Update, message: Tree, variates: Tree) -> tuple[Tree, Tree]:
        """A client's reply and its new variates. The reply has `weights`, and may have `extras`."""
        return {"weights": update.weights}, variates

    def server_update(self, state: Tree, mean: Tree, fraction: tf.Tensor) -> Tree:
        """The server's new state, given the mean reply of this `fraction` of the clients."""
        return {"weights": mean["weights"], "memory": state["memory"]}


def _as_float32(values: Tree) -> Tree:
    """NumPy widens arithmetic on a scalar weight, where TensorFlow would not."""
    arrays = tf.nest.map_structure(np.asarray, values)
    return tf.nest.map_structure(lambda a: a.astype("f") if a.dtype == float else a, arrays)
