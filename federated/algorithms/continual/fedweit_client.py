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

from fedgenbench.federated.algorithms.base import poisoned
from fedgenbench.federated.api.client import SCRATCH, Client, Tree
from fedgenbench.federated.client.model_factory import ModelFactory, Weights
from fedgenbench.federated.client.trainer import (
    ClientBatches,
    Gradients,
    OptimizerState,
    Trainer,
    blank_variable,
    loss_and_gradients,
    type_of,
)
from fedgenbench.models.base import Batch
from fedgenbench.models.decomposition import Given, Learnt, Penalty, compose

_FIRST_ADAPTIVE_SHARE = 1 / 3


@dataclasses.dataclass(frozen=True)
class Layout:
    """Which of a model's weights are decomposed: its trainable matrices."""

    matrices: list[int]
    rest: list[int]
    frozen: list[int]

    @classmethod
    def of(cls, network: ModelFactory) -> "Layout":
        variables = list(enumerate(network.build().variables))
        matrices = [index for index, v in variables if v.trainable and v.shape.rank == 2]
        rest = [index for index, _ in variables if index not in matrices]
        return cls(matrices, rest, [index for index, v in variables if not v.trainable])

    def join(self, matrices: Sequence[Any], rest: Sequence[Any]) -> list[Any]:
        by_index = dict(zip([*self.matrices, *self.rest], [*matrices, *rest], strict=True))
        return [by_index[index] for index in range(len(by_index))]


def _own_parts(state: Tree, task: Tree) -> Weights:
    parts = zip(state["base"], task["gate"], task["adaptive"], strict=True)
    return [base * special.expit(gate) + adaptive for base, gate, adaptive in parts]


def task_weights(layout: Layout, state: Tree, index: int) -> Weights:
    """The model of one task: today's base and adaptive, with that task's gate and biases."""
    task = state["tasks"][index]
    matrices = _own_parts(state, task)
    for matrix, borrowed in zip(matrices, task["borrowed"], strict=False):
        matrix += borrowed
    return layout.join(matrices, task["rest"])


def begin_task(
    trainer: Trainer, layout: Layout, client: Client, entries: Sequence[Weights], masked: bool
) -> None:
    """Adds `entries` to the knowledge base, anchors the finished tasks, and starts a new one."""
    state, rng = client.state, client.stream("task", client.task)
    finished = state["tasks"]
    anchors = [_own_parts(state, task) for task in finished]
    given = []
    for at, (base, live) in enumerate(zip(state["base"], state["live"], strict=True)):
        known = state[SCRATCH]["given"][at].knowledge if finished else np.zeros((0, base.size), "f")
        given.append(
            Given(
                knowledge=np.vstack([known, *(entry[at].ravel() for entry in entries)]),
                old_gates=[task["gate"][at] for task in finished],
                anchors=[anchor[at] for anchor in anchors],
                penalised=live if masked else np.ones_like(live),
            )
        )

    def gate(size: int) -> np.ndarray:
        unit = stats.truncnorm(-2, 2)
        return (unit.rvs(size, rng) / unit.std() / np.sqrt(size)).astype(np.float32)

    fresh = trainer.network.initial_weights(rng)
    frozen = dict(
        zip(layout.rest, finished[-1]["rest"] if finished else state.pop("rest"), strict=True)
    )
    task = {
        "gate": [gate(base.shape[1]) for base in state["base"]],
        "adaptive": [base * np.float32(_FIRST_ADAPTIVE_SHARE) for base in state["base"]],
        "attention": [np.zeros(len(own.knowledge), np.float32) for own in given],
        "borrowed": [],
        "rest": [frozen[i] if i in layout.frozen else fresh[i] for i in layout.rest],
    }
    state["tasks"] = [*finished, task]
    zeros = [np.zeros_like(array) for array in tf.nest.flatten(learnt(state))]
    state[SCRATCH] = {"given": given, "optimizer": trainer.fresh_optimizer(zeros)}


def learnt(state: Tree) -> tuple[list[Learnt], Weights]:
    """All that the current task trains."""
    tasks, now = state["tasks"], state["tasks"][-1]
    matrices = [
        Learnt(base, now["gate"][at], now["attention"][at], [t["adaptive"][at] for t in tasks])
        for at, base in enumerate(state["base"])
    ]
    return matrices, now["rest"]


def keep_learnt(state: Tree, matrices: Sequence[Learnt], rest: Weights) -> None:
    now = state["tasks"][-1]
    state["base"], now["gate"], now["attention"], adaptives = map(list, zip(*matrices, strict=True))
    for task, own in zip(state["tasks"], zip(*adaptives, strict=True), strict=True):
        task["adaptive"] = list(own)
    now["rest"] = rest
    # With this sum at hand, a finished task's model no longer needs the knowledge base.
    sources = zip(matrices, state[SCRATCH]["given"], strict=True)
    now["borrowed"] = [
        (own.attention @ given.knowledge).reshape(own.base.shape)
        for own, given in sources
        if own.attention.size
    ]


def training_leaf(
    trainer: Trainer, layout: Layout, penalty: Penalty, task: int, entries: int
) -> Any:
    """(learnt, given, optimiser, lesson, pace) to (learnt, optimiser, report), for one task."""
    zeros = trainer.network.zeros
    like, given_like = [], []
    for matrix in (zeros[index] for index in layout.matrices):
        gate, attention = matrix[0], np.zeros(entries, np.float32)
        knowledge = np.broadcast_to(matrix.ravel(), (entries, matrix.size))
        like.append(Learnt(matrix, gate, attention, [matrix] * (task + 1)))
        given_like.append(Given(knowledge, [gate] * task, [matrix] * task, matrix > 0))
    trained_like = like, [zeros[index] for index in layout.rest]
    optimizer_like = trainer.fresh_optimizer(tf.nest.flatten(trained_like))
    types = map(type_of, (trained_like, given_like, optimizer_like))

    @tff.tensorflow.computation(*types, trainer.lesson_type, np.float32)
    def train(
        start: Any, given: Any, optimizer: OptimizerState, lesson: ClientBatches, pace: Any
    ) -> Any:
        model, variables, _ = trainer.network.build()
        parts = tf.nest.map_structure(blank_variable, start[0])
        flat_parts = tf.nest.flatten(parts)

        def objective(batch: Batch) -> tuple[tf.Tensor, Gradients]:
            """The model sees plain matrices, whose gradients the chain rule passes on."""
            with tf.GradientTape() as tape:
                tape.watch(flat_parts)
                composed = list(map(compose, parts, given))
                cost = tf.add_n(list(map(penalty, parts, given)))
            for index, matrix in zip(layout.matrices, composed, strict=True):
                variables[index].assign(matrix, read_value=False)
            loss, found = loss_and_gradients(model, variables, batch)
            outer = [*(found[index] for index in layout.matrices), tf.ones(())]
            gradients = tape.gradient([*composed, cost], flat_parts, outer)
            gradients += [found.get(index) for index in layout.rest]
            return loss, {at: one for at, one in enumerate(gradients) if one is not None}

        trainable = [*flat_parts, *(variables[index] for index in layout.rest)]
        trained, optimizer, report = trainer.minimise(
            objective, trainable, tf.nest.flatten(start), optimizer, lesson, [pace] * len(trainable)
        )
        return tf.nest.pack_sequence_as(start, trained), optimizer, poisoned(report, trained)

    return train
