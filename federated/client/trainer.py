"""A client's gradient steps in one round, as a single TensorFlow graph."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from fedgenbench.federated.api.client import Client
from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.model_factory import ModelFactory, Weights
from fedgenbench.federated.client.optimizers import Optimizer, StepInfo
from fedgenbench.models.base import Batch, Model, draw_seed

Gradients = dict[int, tf.Tensor]
"""Gradients by the position of their variable among the weights; frozen variables have none."""

GradientTransform = Callable[[Gradients, Sequence[tf.Variable]], Gradients]
"""Changes a step's gradients, given the current weights."""


class ClientBatches(NamedTuple):
    """What one client trains on in one round. It is made on the client and never travels."""

    pixels: Any  # uint8, (steps, batch size, height, width, channels)
    labels: Any  # (steps, batch size)
    seed: Any
    progress: Any  # The fraction of training done before this round, and after it.
    size: Any  # How many examples the client holds.


class OptimizerState(NamedTuple):
    steps: Any
    slots: Any


class ClientMetrics(NamedTuple):
    """A client's training metrics for one round, which can be summed over clients."""

    summed_loss: Any  # Over examples.
    examples: Any


def type_of(value: Any) -> tff.Type:
    """The TFF type of a nest of arrays."""
    specs = tf.nest.map_structure(lambda a: tf.TensorSpec(np.shape(a), np.asarray(a).dtype), value)
    return tff.types.tensorflow_to_type(specs)


@dataclasses.dataclass(frozen=True)
class Trainer:
    """A model, and how a client trains it.

    Attributes:
      factory: Builds the model.
      optimizer: The client's optimiser.
      work: The number of rounds, and the steps and batch size of each.
      jit_compile: Whether XLA compiles a step. That is faster where entrywise work on large
        matrices dominates, but makes convolutions several times slower.
    """

    factory: ModelFactory
    optimizer: Optimizer
    work: ClientWork
    jit_compile: bool = False

    def batches(self, client: Client) -> ClientBatches:
        """Picks the batches of this round. Runs on the client."""
        size = len(client.examples)
        done = (client.round - 1) % self.work.rounds  # Each task restarts the count.
        indices = self.work.batch_indices(size, client.round, lambda e: client.stream("epoch", e))
        chosen = client.examples[indices.ravel()]
        return ClientBatches(
            chosen.pixels.reshape(*indices.shape, *self.factory.image_shape),
            chosen.labels.reshape(indices.shape),
            draw_seed(client.rng),
            np.array([done, done + 1], np.float32) / np.float32(self.work.rounds),
            np.float32(size),
        )

    @property
    def batches_type(self) -> tff.Type:
        return tff.to_type(
            ClientBatches(
                tff.TensorType(np.uint8, (None, None, *self.factory.image_shape)),
                tff.TensorType(np.int32, (None, None)),
                tff.TensorType(np.int32, (2,)),
                tff.TensorType(np.float32, (2,)),
                tff.TensorType(np.float32),
            )
        )

    def fresh_optimizer(self, zeros: Weights | None = None) -> OptimizerState:
        """The optimiser's initial state, for the model's weights or for arrays like `zeros`."""
        slots = [[array] * self.optimizer.SLOTS for array in zeros or self.factory.zeros]
        return OptimizerState(np.int32(0), slots)

    def train(
        self,
        weights: Sequence[tf.Tensor],
        optimizer_state: OptimizerState,
        batches: ClientBatches,
        transform: GradientTransform = lambda gradients, weights: gradients,
    ) -> tuple[list[tf.Tensor], OptimizerState, ClientMetrics]:
        """Takes one step on each batch. Call it while tracing a TensorFlow computation."""
        model, variables, _ = self.factory.build()

        def objective(batch: Batch) -> tuple[tf.Tensor, Gradients]:
            loss, gradients = loss_and_gradients(model, variables, batch)
            return loss, transform(gradients, variables)

        groups = model.variable_groups()
        if unknown := model.group_rates.keys() - groups.keys():
            raise ValueError(
                f"`group_rates` names {sorted(unknown)}, but the groups are {list(groups)}."
            )
        rates = {v.ref(): rate for name, rate in model.group_rates.items() for v in groups[name]}
        lr_scales = [rates.get(variable.ref(), 1.0) for variable in variables]
        return self.minimise(objective, variables, weights, optimizer_state, batches, lr_scales)

    def minimise(
        self,
        objective: Callable[[Batch], tuple[tf.Tensor, Gradients]],
        variables: Sequence[tf.Variable],
        weights: Sequence[tf.Tensor],
        optimizer_state: OptimizerState,
        batches: ClientBatches,
        lr_scales: Sequence[tf.Tensor | float],
    ) -> tuple[list[tf.Tensor], OptimizerState, ClientMetrics]:
        """Like `train`, for any objective and variables. `lr_scales` multiply their rates."""
        slots = tf.nest.map_structure(blank_variable, optimizer_state.slots)

        def update(batch: Batch, info: StepInfo) -> tf.Tensor:
            loss, gradients = objective(batch)
            for position, gradient in gradients.items():
                scaled = info._replace(rate=lr_scales[position] * info.rate)
                self.optimizer.apply(variables[position], slots[position], gradient, scaled)
            return loss

        if self.jit_compile:
            update = tf.function(update, autograph=False, jit_compile=True)

        def step(index: tf.Tensor, summed_loss: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            rate = self.optimizer.rate(batches.progress[0])
            info = StepInfo(optimizer_state.steps + index + 1, rate)
            return index + 1, summed_loss + update(batch_of(batches, index), info)

        @tf.function(autograph=False)
        def run() -> tuple[list[tf.Tensor], OptimizerState, ClientMetrics]:
            tf.nest.map_structure(
                _assign, (variables, slots), (list(weights), optimizer_state.slots)
            )
            steps, size = tf.unstack(tf.shape(batches.labels))
            _, loss = tf.while_loop(lambda i, _: i < steps, step, (0, 0.0), parallel_iterations=1)
            trained, kept = tf.nest.map_structure(tf.convert_to_tensor, (variables, slots))
            # Arrays that no variable holds any more are handed to NumPy without a copy.
            for variable in tf.nest.flatten((variables, slots)):
                tf.raw_ops.DestroyResourceOp(resource=variable.handle)
            metrics = ClientMetrics(
                loss * tf.cast(size, tf.float32), tf.cast(steps * size, tf.int64)
            )
            return trained, OptimizerState(optimizer_state.steps + steps, kept), metrics

        return run()

    def gradients(
        self, weights: Sequence[tf.Tensor], batches: ClientBatches
    ) -> tuple[list[tf.Tensor], ClientMetrics]:
        """The gradient on the first batch, zero for frozen weights. Call it while tracing."""
        model, variables, _ = self.factory.build()

        @tf.function(autograph=False)
        def run() -> tuple[list[tf.Tensor], ClientMetrics]:
            tf.nest.map_structure(_assign, variables, list(weights))
            loss, by_index = loss_and_gradients(model, variables, batch_of(batches, 0))
            size = tf.shape(batches.labels, tf.int64)[1]
            gradients = [by_index.get(index, tf.zeros_like(w)) for index, w in enumerate(weights)]
            return gradients, ClientMetrics(loss * tf.cast(size, tf.float32), size)

        return run()

    def descend(
        self, weights: Sequence[tf.Tensor], state: OptimizerState, gradients: Sequence[tf.Tensor]
    ) -> tuple[list[tf.Tensor], OptimizerState]:
        """Takes one optimiser step along `gradients`, as a round. Call it while tracing."""
        values = list(weights), state.slots
        rate = self.optimizer.rate(tf.cast(state.steps / self.work.rounds, tf.float32))
        variables, slots = held = tf.nest.map_structure(blank_variable, values)

        @tf.function(autograph=False)
        def run() -> tuple[list[tf.Tensor], OptimizerState]:
            tf.nest.map_structure(_assign, held, values)
            for update in zip(variables, slots, gradients, strict=True):
                self.optimizer.apply(*update, StepInfo(state.steps + 1, rate))
            moved, kept = tf.nest.map_structure(tf.convert_to_tensor, held)
            return moved, OptimizerState(state.steps + 1, kept)

        return run()


def blank_variable(like: tf.Tensor) -> tf.Variable:
    return tf.Variable(tf.zeros(like.shape), trainable=False)


def _assign(variable: tf.Variable, value: tf.Tensor) -> None:
    variable.assign(value, read_value=False)


def batch_of(batches: ClientBatches, index: tf.Tensor | int) -> Batch:
    done = tf.cast(index + 1, tf.float32) / tf.cast(tf.shape(batches.labels)[0], tf.float32)
    return Batch(
        tf.cast(batches.pixels[index], tf.float32) / 255,
        batches.labels[index],
        tf.random.experimental.stateless_fold_in(batches.seed, index),
        batches.progress[0] + done * (batches.progress[1] - batches.progress[0]),
    )


def loss_and_gradients(
    model: Model, variables: Sequence[tf.Variable], batch: Batch
) -> tuple[tf.Tensor, Gradients]:
    """The sum of the model's losses, and each group's gradient of its own loss."""
    groups = model.variable_groups()
    with tf.GradientTape(persistent=len(groups) > 1) as tape:
        losses = model.loss(batch)
    if not isinstance(losses, Mapping):
        losses = {"loss": losses}
    if losses.keys() != groups.keys():
        raise InterfaceError("loss", f"returned {list(losses)}, but the groups are {list(groups)}.")
    positions = {variable.ref(): position for position, variable in enumerate(variables)}
    gradients = {}
    for name, group in groups.items():
        if not tf.is_tensor(losses[name]):
            raise InterfaceError("loss", f"must return a tensor, not {losses[name]!r:.60}.")
        if losses[name].shape.rank:
            raise InterfaceError("loss", f"must be a scalar, but has shape {losses[name].shape}.")
        for variable, gradient in zip(group, tape.gradient(losses[name], list(group)), strict=True):
            if gradient is not None:
                gradients[positions[variable.ref()]] = tf.convert_to_tensor(gradient)
    if not gradients:
        raise InterfaceError("loss", "has no gradient with respect to any variable.")
    return tf.add_n(list(losses.values())), gradients
