"""A client's gradient steps in one round: weights in, weights out."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from fedgenbench.federated.api.client import Client
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.model_factory import Gradients, Group, ModelFactory, Weights
from fedgenbench.federated.client.optimizers import Optimizer
from fedgenbench.models.common import draw_seed

if TYPE_CHECKING:  # It imports TensorFlow, which PyTorch's trainer does without.
    from fedgenbench.federated.api.federation import Federation


class ClientBatches(NamedTuple):
    """What one client trains on in one round. It is made on the client and never travels."""

    inputs: Any  # uint8 pixels or int16 codes, (steps, batch size, *shape of an example)
    labels: Any  # (steps, batch size)
    seed: Any
    progress: Any  # The fraction of training done before this round, and after it.
    size: Any  # How many examples the client holds.


class OptimizerState(NamedTuple):
    steps: Any
    slots: Any


class ClientMetrics(NamedTuple):
    """A client's training metrics for one round. Its losses and steps end at the first NaN."""

    summed_losses: Any  # Over examples: the total loss, and then each of its named terms.
    examples: Any
    steps: Any

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.summed_losses[0]))

    def then(self, later: "ClientMetrics") -> "ClientMetrics":
        both = ClientMetrics(*map(np.add, self, later))
        return both if self.finite else self._replace(examples=both.examples)


class Update(NamedTuple):
    """The outcome of a client's round. `gradients` are means over its steps, if tracked."""

    weights: Any
    optimizer: OptimizerState
    metrics: ClientMetrics
    gradients: Any


class QuadraticPenalty(NamedTuple):
    """Adds offset + strength · (w − anchor) to the gradient of the weights w.

    FedProx, SCAFFOLD, FedDyn, EWC and FedCurv differ in nothing else on a client. Each field has an
    entry for each array of the weights, or is empty.
    """

    strength: Sequence[Any] = ()
    anchor: Sequence[Any] = ()
    offset: Sequence[Any] = ()

    def added_to(self, gradients: Gradients, weights: Sequence[Any]) -> Gradients:
        def penalised(i: int, gradient: Any) -> Any:
            gradient = gradient + self.offset[i] if self.offset else gradient
            if not self.strength:
                return gradient
            distance = weights[i] - self.anchor[i] if self.anchor else weights[i]
            return gradient + self.strength[i] * distance

        return {i: penalised(i, gradient) for i, gradient in gradients.items()}


NO_PENALTY = QuadraticPenalty()


@dataclasses.dataclass(frozen=True)
class Trainer:
    """A model, and how a client trains it. Each framework has a subclass.

    With `jit_compile`, XLA compiles a step. That is faster where entrywise work on large matrices
    dominates, but makes convolutions several times slower.
    """

    factory: ModelFactory
    optimizer: Optimizer
    work: ClientWork
    jit_compile: bool = False
    track_gradients: bool = False  # Whether an `Update` has the mean of the loss's gradients.
    only: Sequence[str] = ()  # The groups to train, each on every batch; else all, as declared.

    TRACEABLE: ClassVar[bool] = False
    """Whether it can train inside a TFF computation."""

    def update(
        self,
        weights: Weights,
        optimizer: OptimizerState,
        batches: ClientBatches,
        penalty: QuadraticPenalty = NO_PENALTY,
    ) -> Update:
        """Takes one step on each batch. Runs on the client, and changes none of its arguments."""
        raise NotImplementedError

    def first_loss(self, weights: Weights, batches: ClientBatches) -> np.float32:
        """The loss on the first batch."""
        raise NotImplementedError

    def first_gradients(
        self, weights: Weights, batches: ClientBatches
    ) -> tuple[Weights, ClientMetrics]:
        """The gradient on the first batch, which is zero for weights that do not train."""
        raise NotImplementedError

    def clipped_gradients(
        self, weights: Weights, batches: ClientBatches, norm: float
    ) -> tuple[Weights, ClientMetrics]:
        """The sum of the batches' gradients, each taken at `weights` and clipped to `norm`.

        One that is not finite adds nothing, since a NaN in the sum would give its example away.
        """
        raise NotImplementedError

    def descend(
        self, weights: Weights, optimizer: OptimizerState, gradients: Weights
    ) -> tuple[Weights, OptimizerState]:
        """One step along `gradients`, which counts as a whole round. Runs on the server."""
        raise NotImplementedError

    @property
    def groups(self) -> dict[str, Group]:
        groups = self.factory.prototype.groups
        return {name: dataclasses.replace(groups[name], every=0) for name in self.only} or groups

    @property
    def terms(self) -> Sequence[str]:
        """The names of the entries of `ClientMetrics.summed_losses`, after the first."""
        return self.factory.prototype.terms

    @property
    def turns(self) -> list[tuple[int, tuple[str, ...]]]:
        """The groups that step together after one call of `loss`, and on every which batch."""
        together = tuple(name for name, group in self.groups.items() if not group.every)
        apart = [(group.every, (name,)) for name, group in self.groups.items() if group.every]
        return [(1, together)] * bool(together) + sorted(apart, key=lambda turn: turn[0])

    def _share_of(self, group: Group, gradients: Gradients) -> tuple[Optimizer, list[int], Any]:
        """A group's rule, positions and gradients. It takes them out, so no weight steps twice."""
        positions = [position for position in group.positions if position in gradients]
        slopes = list(map(gradients.pop, positions))
        return self.optimizer.with_rule(group.optimizer), positions, slopes

    def batches(self, client: Client) -> ClientBatches:
        """Picks the batches of this round. Runs on the client."""
        size = len(client.examples)
        indices = self.work.batch_indices(size, client.round, lambda e: client.stream("epoch", e))
        return self.batches_at(client, indices)

    def batches_at(self, client: Client, indices: np.ndarray) -> ClientBatches:
        """The batches that hold these examples: a row of `indices` for each."""
        chosen = client.examples[indices.ravel()]
        if self.factory.tabular:
            inputs, labels = chosen.astype(np.int16), np.zeros(len(chosen), np.int32)
        else:
            inputs, labels = chosen.pixels, chosen.labels
        return ClientBatches(
            inputs.reshape(*indices.shape, *self.factory.shape),
            labels.reshape(indices.shape),
            draw_seed(client.rng),
            self._progress(client.round),
            np.float32(len(client.examples)),
        )

    def update_on_server(
        self, weights: Weights, optimizer: Any, steps: int, classes: int, federation: "Federation"
    ) -> Update:
        """The server has no data: its batches are black, with labels of all classes alike."""
        size = steps, self.work.batch_size
        batches = ClientBatches(
            np.zeros((*size, *self.factory.shape), np.uint8),
            federation.rng.integers(classes, size=size, dtype=np.int32),
            draw_seed(federation.rng),
            self._progress(federation.round),
            np.float32(0),
        )
        return self.update(weights, OptimizerState(*optimizer), batches)

    def _progress(self, round_number: int) -> np.ndarray:
        done = (round_number - 1) % self.work.rounds  # Each task restarts the count.
        return np.array([done, done + 1], np.float32) / np.float32(self.work.rounds)

    def fresh_optimizer(self, zeros: Weights | None = None) -> OptimizerState:
        """The optimiser's initial state, for the model's weights or for arrays like `zeros`."""
        if zeros:
            return OptimizerState(np.int32(0), [[a] * self.optimizer.SLOTS for a in zeros])
        slots: list[Weights] = [[] for _ in self.factory.zeros]
        for group in self.groups.values():
            for position in group.positions:
                count = self.optimizer.with_rule(group.optimizer).SLOTS
                slots[position] = [self.factory.zeros[position]] * count
        return OptimizerState(np.int32(0), slots)
