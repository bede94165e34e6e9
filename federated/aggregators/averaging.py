"""A round of averaging with compression, client drop-out, privacy and a server optimiser.

These stages act on the trainable weights, joined into one vector. The non-trainable weights
("buffers", such as batch-norm statistics) are sent uncompressed and plainly averaged, because
rounding, noise or momentum could make a variance negative. Under privacy they stay on the client.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from fedgenbench.federated.aggregators.codecs import Codec
from fedgenbench.federated.aggregators.server_optimizers import ServerOptimizer, ServerSgd
from fedgenbench.federated.api.client import SCRATCH, Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import ModelFactory, Weights

_STEP = "clipped updates"
_LOCAL_BUFFERS = "statistics"
_RESIDUAL = "unsent"  # Error feedback: what a sparse codec left out of the last update.


@dataclasses.dataclass(frozen=True)
class Stages:
    """The optional stages of aggregation. By default, all are off.

    Attributes:
      up: Compresses a client's update.
      down: Compresses the server's weights. A sparse codec compresses their change instead.
      server: Applies the mean update to the server's weights.
      dropout: The probability that a client receives the weights but never answers.
      clip_norm: If not 0, updates are clipped to it and noised: DP-FedAvg (McMahan et al., 2018).
    """

    up: Codec = dataclasses.field(default_factory=Codec)
    down: Codec = dataclasses.field(default_factory=Codec)
    server: ServerOptimizer = dataclasses.field(default_factory=ServerSgd)
    dropout: float = 0.0
    clip_norm: float = 0.0

    @property
    def private(self) -> bool:
        return self.clip_norm > 0


class StagedAveraging:
    """Sends weights to a cohort and averages the updates, applying the `Stages` on the way.

    Args:
      stages: See `Stages`.
      factory: Tells which weights are trainable.
      participation: The fraction of the clients drawn for a round.
      weighted: Whether the mean is weighted by the clients' sizes. Under privacy it never is.
    """

    def __init__(
        self, stages: Stages, factory: ModelFactory, participation: float, weighted: bool
    ) -> None:
        self._stages = stages
        self._participation = participation
        self._weighted = weighted
        self._shapes = [array.shape for array in factory.zeros]
        self._trainable = [variable.trainable for variable in factory.build().variables]
        self._size = len(self._split(factory.zeros)[0])

    def spend_budget(self, federation: Federation, rounds: int) -> None:
        """Spends the whole privacy budget on `rounds` rounds, with the least noise it allows."""
        ledger, chance = federation.ledger, self._participation
        ledger.gaussian(_STEP, ledger.least_sigma(rounds, chance), rounds, chance)

    def initial_state(self, weights: Weights) -> Tree:
        """The aggregator's state. `copy` is the weights as the clients in `current` hold them."""
        copy = self._split(weights)[0][: self._size * self._stages.down.IS_SPARSE]
        return {
            "optimizer": self._stages.server.first_state(self._size),
            "copy": copy,
            "current": [],
        }

    def round(
        self,
        weights: Weights,
        state: Tree,
        federation: Federation,
        train: Callable[[Client, Weights], Weights],
    ) -> tuple[Weights, Tree, Federation]:
        """Runs one round. Returns the new weights, the new state and the cohort that answered."""
        stages, (vector, buffers) = self._stages, self._split(weights)
        if stages.private:  # Amplification by sampling needs independent draws.
            cohort = _each_with(self._participation, federation)
        else:
            cohort = federation.random_cohort(self._participation)
        packet, state = self._outgoing(vector, state, cohort)
        answering = _each_with(1 - stages.dropout, cohort)
        silent = cohort.cohort(sorted(set(cohort.members) - set(answering.members)))
        silent.run(self._receive, (packet, buffers))
        total, weight = np.zeros_like(vector), np.float32(0)
        if len(answering):
            total, summed_buffers, weight = answering.sum(
                lambda client, message: self._upload(client, self._receive(client, message), train),
                (packet, buffers),
                decode=self._decoded,
            )
        if stages.private:  # Also when nobody answered, since that is private too.
            noisy = federation.ledger.find_step(_STEP).add_noise(
                total / stages.clip_norm, federation.members
            )
            total = (noisy * stages.clip_norm).astype(np.float32)
            weight = np.float32(self._participation * (1 - stages.dropout) * len(federation))
        elif weight:
            buffers = summed_buffers / weight
        if not weight:
            return weights, state, answering
        optimizer, move = stages.server.step(state["optimizer"], total / weight)
        return self._joined(vector + move, buffers), state | {"optimizer": optimizer}, answering

    def served(self, weights: Weights, client: Client) -> Weights:
        """The server's weights, with the client's buffers if it has kept them private."""
        if _LOCAL_BUFFERS not in client.state:
            return weights
        return self._joined(self._split(weights)[0], client.state[_LOCAL_BUFFERS])

    def _outgoing(self, vector: np.ndarray, state: Tree, cohort: Federation) -> tuple[Tree, Tree]:
        codec = self._stages.down
        if not codec.IS_SPARSE:
            return codec.encode(vector, cohort.rng), state
        # A sparse codec sends changes, so a client that missed the last needs a full copy first.
        behind = cohort.cohort(sorted(set(cohort.members) - set(state["current"])))
        behind.run(lambda client, copy: scratch_of(client).update(copy=copy), state["copy"])
        packet = codec.encode(vector - state["copy"], cohort.rng)
        copy = state["copy"] + codec.decode(packet, self._size).numpy()
        return packet, state | {"copy": copy, "current": list(cohort.members)}

    def _receive(self, client: Client, message: Tree) -> tuple[np.ndarray, np.ndarray]:
        packet, buffers = message
        vector = self._stages.down.decode(packet, self._size).numpy()
        if self._stages.down.IS_SPARSE:
            vector = scratch_of(client)["copy"] = scratch_of(client)["copy"] + vector
        return vector, client.state.get(_LOCAL_BUFFERS, buffers)

    def _upload(
        self,
        client: Client,
        received: tuple[np.ndarray, np.ndarray],
        train: Callable[[Client, Weights], Weights],
    ) -> list[np.ndarray]:
        stages, scratch = self._stages, scratch_of(client)
        trained, buffers = self._split(train(client, self._joined(*received)))
        change = trained - received[0] + scratch.get(_RESIDUAL, 0)
        if stages.private:
            change = tf.clip_by_norm(change, stages.clip_norm).numpy()
            client.state[_LOCAL_BUFFERS], buffers = buffers, buffers[:0]
        packet = stages.up.encode(change, client.stream("rounding", client.round))
        if stages.up.IS_SPARSE:
            scratch[_RESIDUAL] = change - stages.up.decode(packet, self._size).numpy()
        size = len(client.examples)
        weight = 1 if stages.private else size if self._weighted else size > 0
        return [*packet, buffers, np.array(weight, np.float32)]

    def _decoded(self, reply: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        *packet, buffers, weight = reply
        change = self._stages.up.decode(packet, self._size)
        if self._stages.private:  # Again, because rounding can lengthen a vector.
            change = tf.clip_by_norm(change, self._stages.clip_norm)
        return [weight * change, weight * buffers, weight]

    def _split(self, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
        """The trainable weights as one vector, and the rest as another."""
        parts: dict[bool, list[Any]] = {kind: [np.zeros(0, np.float32)] for kind in (True, False)}
        for trainable, array in zip(self._trainable, weights, strict=True):
            parts[trainable].append(array)
        return np.concatenate(parts[True], axis=None), np.concatenate(parts[False], axis=None)

    def _joined(self, vector: np.ndarray, buffers: np.ndarray) -> Weights:
        left, weights = {True: vector, False: buffers}, []
        for trainable, shape in zip(self._trainable, self._shapes, strict=True):
            array, left[trainable] = np.split(left[trainable], [int(np.prod(shape))])
            weights.append(array.reshape(shape))
        return weights


def scratch_of(client: Client) -> dict[str, Tree]:
    return client.state.setdefault(SCRATCH, {})


def _each_with(chance: float, federation: Federation) -> Federation:
    joins = federation.rng.random(len(federation)) < chance
    return federation.cohort(list(itertools.compress(federation.members, joins)))
