"""What a FedWeIT client keeps, and how it trains it.

Its state holds `base` and `live` (an array for each of the model's matrices) and its `tasks`.
Each task has a `gate`, `adaptive`, `attention` and `borrowed` for each matrix, and the `rest` of
the model's weights: the task's biases, and the frozen ones, such as the degrees behind the masks.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff
from scipy import special, stats

from fedgenbench.federated.api.client import SCRATCH, Client, Tree
from fedgenbench.federated.client import keras_optimizers
from fedgenbench.federated.client.keras_models import blank_variable
from fedgenbench.federated.client.keras_optimizers import StepInfo
from fedgenbench.federated.client.keras_trainer import KerasTrainer, propagate_nan, type_of
from fedgenbench.federated.client.model_factory import ModelFactory, Weights
from fedgenbench.federated.client.trainer import ClientBatches, OptimizerState, Trainer
from fedgenbench.models.base import Batch
from fedgenbench.models.decomposition import Given, Penalty, TrainableParts, compose

_FIRST_ADAPTIVE_SHARE = 1 / 3


@dataclasses.dataclass(frozen=True)
class Layout:
    """Which of a model's weights are decomposed: its trainable matrices."""

    matrices: list[int]
    rest: list[int]
    frozen: list[int]

    @classmethod
    def of(cls, factory: ModelFactory) -> "Layout":
        variables = list(enumerate(factory.prototype.variables))
        matrices = [index for index, v in variables if v.trainable and v.shape.rank == 2]
        rest = [index for index, _ in variables if index not in matrices]
        return cls(matrices, rest, [index for index, v in variables if not v.trainable])

    def join(self, matrices: Sequence[Any], rest: Sequence[Any]) -> list[Any]:
        by_index = dict(zip([*self.matrices, *self.rest], [*matrices, *rest], strict=True))
        return [by_index[index] for index in range(len(by_index))]


def _local_parts(state: Tree, task: Tree) -> Weights:
    parts = zip(state["base"], task["gate"], task["adaptive"], strict=True)
    return [base * special.expit(gate) + adaptive for base, gate, adaptive in parts]


def task_weights(layout: Layout, state: Tree, index: int) -> Weights:
    """The weights for one task: the current base and adaptive, with its gate and biases."""
    task = state["tasks"][index]
    matrices = _local_parts(state, task)
    for matrix, borrowed in zip(matrices, task["borrowed"], strict=False):
        matrix += borrowed
    return layout.join(matrices, task["rest"])


def begin_task(
    trainer: Trainer, layout: Layout, client: Client, entries: Sequence[Weights], masked: bool
) -> None:
    """Adds `entries` to the knowledge base, anchors the finished tasks, and starts a new one."""
    state, rng = client.state, client.stream("task", client.task)
    finished = state["tasks"]
    anchors = [_local_parts(state, task) for task in finished]
    fixed = []
    for i, (base, live) in enumerate(zip(state["base"], state["live"], strict=True)):
        known = state[SCRATCH]["given"][i].knowledge if finished else np.zeros((0, base.size), "f")
        fixed.append(
            Given(
                knowledge=np.vstack([known, *(entry[i].ravel() for entry in entries)]),
                old_gates=[task["gate"][i] for task in finished],
                anchors=[anchor[i] for anchor in anchors],
                penalised=live if masked else np.ones_like(live),
            )
        )

    def gate(size: int) -> np.ndarray:
        unit = stats.truncnorm(-2, 2)
        return (unit.rvs(size, rng) / unit.std() / np.sqrt(size)).astype(np.float32)

    fresh = trainer.factory.initial_weights(rng)
    earlier = finished[-1]["rest"] if finished else state.pop("rest")
    frozen = dict(zip(layout.rest, earlier, strict=True))
    task = {
        "gate": [gate(base.shape[1]) for base in state["base"]],
        "adaptive": [base * np.float32(_FIRST_ADAPTIVE_SHARE) for base in state["base"]],
        "attention": [np.zeros(len(part.knowledge), np.float32) for part in fixed],
        "borrowed": [],
        "rest": [frozen[i] if i in layout.frozen else fresh[i] for i in layout.rest],
    }
    state["tasks"] = [*finished, task]
    zeros = [np.zeros_like(array) for array in tf.nest.flatten(trainable_parts(state))]
    state[SCRATCH] = {"given": fixed, "optimizer": trainer.fresh_optimizer(zeros)}


def trainable_parts(state: Tree) -> tuple[list[TrainableParts], Weights]:
    """Everything that the current task trains: each matrix's parts, and the other weights."""
    tasks, now = state["tasks"], state["tasks"][-1]
    matrices = [
        TrainableParts(base, now["gate"][i], now["attention"][i], [t["adaptive"][i] for t in tasks])
        for i, base in enumerate(state["base"])
    ]
    return matrices, now["rest"]


def store_trained(state: Tree, matrices: Sequence[TrainableParts], rest: Weights) -> None:
    now = state["tasks"][-1]
    state["base"], now["gate"], now["attention"], adaptives = map(list, zip(*matrices, strict=True))
    for task, adaptive in zip(state["tasks"], zip(*adaptives, strict=True), strict=True):
        task["adaptive"] = list(adaptive)
    now["rest"] = rest
    # With this sum at hand, a finished task's model no longer needs the knowledge base.
    sources = zip(matrices, state[SCRATCH]["given"], strict=True)
    now["borrowed"] = [
        (parts.attention @ fixed.knowledge).reshape(parts.base.shape)
        for parts, fixed in sources
        if parts.attention.size
    ]


def training(
    trainer: KerasTrainer, layout: Layout, penalty: Penalty, task: int, entries: int
) -> tff.Computation:
    """Training for one task, as a computation that each client runs alone.

    It maps (trainable parts, fixed parts, optimiser, batches, learning-rate scale) to
    (trainable parts, optimiser, metrics).
    """
    zeros = trainer.factory.zeros
    like, fixed_like = [], []
    for matrix in (zeros[index] for index in layout.matrices):
        gate, attention = matrix[0], np.zeros(entries, np.float32)
        knowledge = np.broadcast_to(matrix.ravel(), (entries, matrix.size))
        like.append(TrainableParts(matrix, gate, attention, [matrix] * (task + 1)))
        fixed_like.append(Given(knowledge, [gate] * task, [matrix] * task, matrix > 0))
    trained_like = like, [zeros[index] for index in layout.rest]
    optimizer_like = trainer.fresh_optimizer(tf.nest.flatten(trained_like))
    types = map(type_of, (trained_like, fixed_like, optimizer_like))

    @tff.tensorflow.computation(*types, trainer.batches_type, np.float32)
    def train(
        start: Any, fixed: Any, optimizer: OptimizerState, batches: ClientBatches, lr_scale: Any
    ) -> Any:
        model = trainer.factory.prototype.in_graph()
        variables = model.variables
        parts = tf.nest.map_structure(blank_variable, start[0])
        flat_parts = tf.nest.flatten(parts)

        def step(batch: Batch, slots: Any, info: StepInfo) -> tf.Tensor:
            """The model sees plain matrices, whose gradients the chain rule passes on."""
            with tf.GradientTape() as tape:
                tape.watch(flat_parts)
                composed = list(map(compose, parts, fixed))
                cost = tf.add_n(list(map(penalty, parts, fixed)))
            for index, matrix in zip(layout.matrices, composed, strict=True):
                variables[index].assign(matrix, read_value=False)
            losses, by_index = model.loss_and_gradients(batch, tuple(trainer.groups))
            outer = [*(by_index[index] for index in layout.matrices), tf.ones(())]
            gradients = tape.gradient([*composed, cost], flat_parts, outer)
            gradients += [by_index.get(index) for index in layout.rest]
            info = info._replace(rate=lr_scale * info.rate)
            for variable, kept, gradient in zip(trainable, slots, gradients, strict=True):
                if gradient is not None:
                    keras_optimizers.apply(trainer.optimizer, variable, kept, gradient, info)
            return losses

        trainable = [*flat_parts, *(variables[index] for index in layout.rest)]
        update = trainer.trace_steps(step, trainable, tf.nest.flatten(start), optimizer, batches)
        metrics = propagate_nan(update.metrics, update.weights)
        return tf.nest.pack_sequence_as(start, update.weights), update.optimizer, metrics

    at_clients = (tff.FederatedType(part, tff.CLIENTS) for part in train.type_signature.parameter)

    @tff.federated_computation(tuple(at_clients))
    def local_round(arguments: Any) -> Any:
        result = tff.federated_map(train, arguments)
        return result[0], result[1], result[2]

    return local_round
