"""The one aggregator: every method that averages weights sends and sums them through it.

Its optional stages are compression, client drop-out, privacy and a server optimiser. They act on
the trainable weights, joined into one vector. Buffers, such as batch-norm statistics, are sent
exactly and plainly averaged, because rounding, noise or momentum could make a variance negative.
Under privacy they stay on the client, as local variables always do. Frozen weights never travel.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from fedgenbench.federated.aggregators.codecs import EXACT, Codec, dense
from fedgenbench.federated.aggregators.server_optimizers import ServerOptimizer, ServerSgd
from fedgenbench.federated.api.client import SCRATCH, Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Role, Weights

_STEP = "clipped updates"
PRIVATE_BUFFERS = "statistics"
_LOCAL = "local"
_RESIDUAL = "unsent"  # Error feedback: what a sparse codec left out of the last update.


@dataclasses.dataclass(frozen=True)
class Stages:
    """The optional stages of aggregation. By default, all are off.

    A sparse codec `down` compresses the change of the server's weights, and others the weights.
    """

    up: Codec = EXACT
    down: Codec = EXACT
    server: ServerOptimizer = dataclasses.field(default_factory=ServerSgd)
    dropout: float = 0.0  # The chance that a client receives the weights but never answers.
    clip_norm: float = 0.0  # If not 0, DP-FedAvg (McMahan et al., 2018) clips updates to it.

    @property
    def private(self) -> bool:
        return self.clip_norm > 0

    def draw(self, participation: float, federation: Federation) -> Federation:
        """A round's cohort. Amplification by sampling needs independent draws."""
        if self.private:
            return federation._poisson_cohort(participation)
        return federation.random_cohort(participation)

    def answering(self, cohort: Federation) -> tuple[Federation, Federation]:
        """The members that answer, and those that drop out."""
        answering = cohort if self == Stages() else cohort._poisson_cohort(1 - self.dropout)
        return answering, cohort.cohort(sorted(set(cohort.members) - set(answering.members)))


class Upload(NamedTuple):
    """A client's weights before and after training, and any `extras` in the shape of weights."""

    start: Weights
    trained: Weights
    extras: Sequence[Weights] = ()


class Total(NamedTuple):
    """Weighted sums over clients, each a flat vector, and the sum of the weights."""

    change: np.ndarray
    extras: list[np.ndarray]
    buffers: np.ndarray | None
    weight: np.float32


ClientUpdate = Callable[[Client, Weights, Sequence[Weights]], Upload]
"""Trains the weights that a client has received, given the extras that came with them."""


@dataclasses.dataclass(frozen=True, eq=False)
class Aggregator:
    """Sends a model's weights to clients, and averages their changes.

    The model's state at the server is a dictionary, with its `weights`, the state of the
    `aggregator`, and any moving `average`. `round` is a whole round. The other methods are its
    parts, for a method that keeps several models.
    """

    zeros: Weights  # In the shape of the weights.
    roles: Sequence[Role]
    stages: Stages = dataclasses.field(default_factory=Stages)
    participation: float = 1.0
    weighted: bool = False  # By the clients' sizes. Under privacy the mean never is.
    extras: int = 0  # Further vectors that clients send to be summed, such as control variates.
    derive: Callable[..., tf.Tensor] | None = None
    """Makes one more such vector at the aggregator, from a client's change and extras."""

    def spend_budget(self, federation: Federation, rounds: int) -> None:
        """Under privacy, spends all of it on `rounds` rounds, with the least noise it allows."""
        if self.stages.private:
            ledger, chance = federation.ledger, self.participation
            ledger.gaussian(_STEP, ledger.least_sigma(rounds, chance), rounds, chance)

    def initial_state(self, weights: Weights) -> Tree:
        """`copy` is the weights as the clients in `current` hold them."""
        vector = self.flat(weights)
        copy = vector[: len(vector) * self.stages.down.IS_SPARSE].copy()
        optimizer = self.stages.server.first_state(len(vector))
        return {
            "weights": weights,
            "aggregator": {"optimizer": optimizer, "copy": copy, "current": []},
        }

    def round(
        self,
        state: Tree,
        federation: Federation,
        update: ClientUpdate,
        extras: Sequence[Weights] = (),
    ) -> tuple[Tree, Total, Federation]:
        """Returns the new state, the sums behind it, and the cohort that answered."""
        cohort = self.stages.draw(self.participation, federation)
        message, state = self.send(state, cohort, extras)
        answering, silent = self.stages.answering(cohort)

        def receive(client: Client, received: Tree) -> tuple[Weights, list[Weights]]:
            return self.receive(client, received, state["weights"])

        silent.run(receive, message)
        total = self.sum(
            answering, lambda client, got: update(client, *receive(client, got)), message
        )
        (total,) = self.with_noise([total], federation)
        return self.apply(state, total), total, answering

    def send(
        self, state: Tree, cohort: Federation, extras: Sequence[Weights] = (), model: int = 0
    ) -> tuple[Tree, Tree]:
        """The message for this cohort, and the new state. `model` tells several models apart."""
        codec, kept, vector = self.stages.down, state["aggregator"], self.flat(state["weights"])
        if codec.IS_SPARSE:  # It sends changes, so a client that missed the last needs a full copy.
            behind = cohort.cohort(sorted(set(cohort.members) - set(kept["current"])))
            key = f"copy {model}"
            behind.run(lambda client, copy: scratch_of(client).update({key: copy}), kept["copy"])
            packet = codec.encode(vector - kept["copy"], cohort.rng)
            copy = kept["copy"] + codec.decode(packet, len(vector)).numpy()
            state = state | {"aggregator": kept | {"copy": copy, "current": list(cohort.members)}}
        else:
            packet = codec.encode(vector, cohort.rng)
        others = [dense(codec).encode(self.flat(extra), cohort.rng) for extra in extras]
        if Role.SERVER in self.roles:
            others.append(dense(codec).encode(self.flat(state["weights"], Role.SERVER), cohort.rng))
        return (packet, self.flat(state["weights"], Role.BUFFER), others), state

    def receive(
        self, client: Client, message: Tree, first: Weights, model: int = 0
    ) -> tuple[Weights, list[Weights]]:
        """A message's weights and extras. What does not travel is as in `first`, from the seed."""
        (packet, buffers, others), codec = message, self.stages.down
        vector = codec.decode(packet, self._size).numpy()
        if codec.IS_SPARSE:
            scratch, key = scratch_of(client), f"copy {model}"
            vector = scratch[key] = scratch[key] + vector
        weights = self.shaped(buffers, Role.BUFFER, self.shaped(vector, like=first))
        if Role.SERVER in self.roles:
            *others, servers = others
            size = sum(array.size for array in self._of_role(self.zeros, Role.SERVER))
            weights = self.shaped(dense(codec).decode(servers, size).numpy(), Role.SERVER, weights)
        extras = [self.shaped(dense(codec).decode(other, self._size).numpy()) for other in others]
        return self.served(weights, client), extras

    def served(self, weights: Weights, client: Client) -> Weights:
        """The server's weights, with all that this client keeps to itself."""
        if Role.BUFFER in self.roles and client._keeps(PRIVATE_BUFFERS):
            weights = self.shaped(client.state[PRIVATE_BUFFERS], Role.BUFFER, weights)
        if not client._keeps(_LOCAL):
            return weights
        local, pairs = iter(client.state[_LOCAL]), zip(self.roles, weights, strict=True)
        return [next(local) if role is Role.LOCAL else array for role, array in pairs]

    def shared(self, weights: Weights) -> Weights:
        """The arrays that may travel, for a method that sends a model outside of a `round`."""
        pairs = zip(self.roles, weights, strict=True)
        return [array for role, array in pairs if role.travels]

    def with_shared(self, shared: Sequence[np.ndarray], first: Weights) -> Weights:
        """The reverse of `shared`. The other arrays are those of `first`."""
        arrays, pairs = iter(shared), zip(self.roles, first, strict=True)
        return [next(arrays) if role.travels else array for role, array in pairs]

    def sum(
        self, cohort: Federation, step: Callable[[Client, Tree], Upload], message: Tree = None
    ) -> Total:
        """Has each member run `step`, and adds up what they upload."""
        if not len(cohort):
            zeros = np.zeros(self._size, np.float32)
            return Total(zeros, [zeros] * (self.extras + bool(self.derive)), None, np.float32(0))
        change, *extras, buffers, weight = cohort.sum(
            lambda client, received: self._encoded(client, step(client, received)),
            message,
            decode=self._decoded,
        )
        return Total(change, extras, buffers, weight)

    def with_noise(self, totals: Sequence[Total], federation: Federation) -> list[Total]:
        """Under privacy, noises sums over disjoint clients. Empty ones too, as that is private."""
        if not self.stages.private:
            return list(totals)
        vectors = np.array([[total.change, *total.extras] for total in totals])
        sensitivity = self.stages.clip_norm * math.sqrt(vectors.shape[1])
        step = federation.ledger.find_step(_STEP)
        noisy = step.add_noise(vectors.ravel() / sensitivity, federation.members) * sensitivity
        noisy = noisy.astype(np.float32).reshape(vectors.shape)
        expected = self.participation * (1 - self.stages.dropout) * len(federation) / len(totals)
        return [Total(change, extras, None, np.float32(expected)) for change, *extras in noisy]

    def apply(self, state: Tree, total: Total) -> Tree:
        """Moves the weights along the mean change. If nobody with data answered, they stay."""
        if not total.weight:
            return state
        kept, weights = state["aggregator"], state["weights"]
        optimizer, move = self.stages.server.step(kept["optimizer"], total.change / total.weight)
        weights = self.shaped(self.flat(weights) + move, like=weights)
        if total.buffers is not None:
            weights = self.shaped(total.buffers / total.weight, Role.BUFFER, weights)
        return state | {"weights": weights, "aggregator": kept | {"optimizer": optimizer}}

    def clipped(self, extra: Weights) -> Weights:
        """An extra as it will enter the sum, for a client that must remember its own part."""
        if not self.stages.private:
            return extra
        return self.shaped(self._bounded(self.flat(extra)).numpy())

    def _bounded(self, vector: np.ndarray | tf.Tensor) -> tf.Tensor:
        """One that is not finite becomes zero, or a NaN in the sum would give its client away."""
        clipped = tf.clip_by_norm(vector, self.stages.clip_norm)
        return tf.where(tf.reduce_all(tf.math.is_finite(clipped)), clipped, 0.0)

    def _encoded(self, client: Client, upload: Upload) -> list[np.ndarray]:
        stages, scratch = self.stages, scratch_of(client)
        residual = scratch.get(_RESIDUAL, 0) if stages.up.IS_SPARSE else 0
        change = self.flat(upload.trained) - self.flat(upload.start) + residual
        buffers = self.flat(upload.trained, Role.BUFFER)
        if Role.LOCAL in self.roles:
            client.state[_LOCAL] = self._of_role(upload.trained, Role.LOCAL)
        if stages.private:
            change = self._bounded(change).numpy()
            if not np.array_equal(buffers, self.flat(upload.start, Role.BUFFER)):  # Not if frozen.
                client.state[PRIVATE_BUFFERS] = buffers
            buffers = buffers[:0]
        rng = client.stream("rounding", client.round)
        packet = stages.up.encode(change, rng)
        if stages.up.IS_SPARSE:
            scratch[_RESIDUAL] = change - stages.up.decode(packet, self._size).numpy()
        for extra in upload.extras:
            packet += dense(stages.up).encode(self.flat(extra), rng)
        size = len(client.examples)
        weight = 1 if stages.private else size if self.weighted else size > 0
        return [*packet, buffers, np.array(weight, np.float32)]

    def _decoded(self, reply: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        *arrays, buffers, weight = reply
        parts, vectors = iter(arrays), []
        for codec in self.stages.up, *[dense(self.stages.up)] * self.extras:
            vectors.append(codec.decode([next(parts) for _ in range(codec.ARRAYS)], self._size))
        if self.derive:
            vectors.append(self.derive(*vectors))
        if self.stages.private:  # Again, because rounding can lengthen a vector.
            vectors = list(map(self._bounded, vectors))
        return [*(weight * vector for vector in vectors), weight * buffers, weight]

    @property
    def _size(self) -> int:
        return sum(array.size for array in self._of_role(self.zeros, Role.TRAINABLE))

    def _of_role(self, weights: Weights, wanted: Role) -> Weights:
        return [array for role, array in zip(self.roles, weights, strict=True) if role is wanted]

    def flat(self, weights: Weights, role: Role = Role.TRAINABLE) -> np.ndarray:
        """The arrays of this role, as one vector."""
        arrays = [np.zeros(0, np.float32), *self._of_role(weights, role)]
        return np.concatenate(arrays, axis=None, dtype=np.float32)

    def shaped(
        self, vector: np.ndarray, role: Role = Role.TRAINABLE, like: Weights | None = None
    ) -> Weights:
        """The reverse of `flat`. Arrays of other roles are those of `like`, or else zeros."""
        weights = list(self.zeros if like is None else like)
        for position in (i for i, its_role in enumerate(self.roles) if its_role is role):
            array, vector = np.split(vector, [self.zeros[position].size])
            weights[position] = array.reshape(self.zeros[position].shape)
        return weights


def with_moving_average(state: Tree, decay: float, of: str = "weights") -> Tree:
    """Updates the `average` of a state's weights. As in Adam, its start carries no weight."""
    if not decay:
        return state
    count, average = state.get("average", (0, state[of]))
    step = np.float32((1 - decay) / (1 - decay ** (count + 1)))
    pairs = zip(average, state[of], strict=True)
    moved = [old + step * (new - old) if new.dtype == "f" else new for old, new in pairs]
    return state | {"average": (count + 1, moved)}


def served_weights(state: Tree, of: str = "weights") -> Weights:
    """The moving average if there is one, and else the weights."""
    return state["average"][1] if "average" in state else state[of]


def scratch_of(client: Client) -> dict[str, Tree]:
    return client.state.setdefault(SCRATCH, {})
