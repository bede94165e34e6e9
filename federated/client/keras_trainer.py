"""Trains a `Model`. A client's whole round is a single TensorFlow graph."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from fedgenbench.federated.client import keras_optimizers
from fedgenbench.federated.client.keras_models import GraphModel, blank_variable
from fedgenbench.federated.client.keras_optimizers import StepInfo
from fedgenbench.federated.client.model_factory import Gradients, Group, Weights
from fedgenbench.federated.client.trainer import (
    NO_PENALTY,
    ClientBatches,
    ClientMetrics,
    OptimizerState,
    QuadraticPenalty,
    Trainer,
    Update,
)

Step = Callable[[Any, Any, StepInfo], tf.Tensor]
"""Trains on a batch, given the optimiser's slots. Returns the losses."""

_TRACING = threading.RLock()  # Every client of a first round asks for the same graph at once.


def type_of(value: Any) -> tff.Type:
    """The TFF type of a nest of arrays."""
    specs = tf.nest.map_structure(lambda a: tf.TensorSpec(np.shape(a), np.asarray(a).dtype), value)
    return tff.types.tensorflow_to_type(specs)


class KerasTrainer(Trainer):
    """The methods named `trace_*` add their work to the graph that TFF is tracing."""

    TRACEABLE = True

    @property
    def batches_type(self) -> tff.Type:
        dtype = np.int16 if self.factory.tabular else np.uint8
        batches = ClientBatches(
            inputs=tff.TensorType(dtype, (None, None, *self.factory.shape)),
            labels=tff.TensorType(np.int32, (None, None)),
            seed=tff.TensorType(np.int32, (2,)),
            progress=tff.TensorType(np.float32, (2,)),
            size=tff.TensorType(np.float32),
        )
        return tff.to_type(batches)

    @property
    def terms(self) -> Sequence[str]:
        with _TRACING:
            self.factory.prototype.trace(self.turns[0][1])  # That tells them.
        return self.factory.prototype.terms

    @functools.cached_property
    def _computations(self) -> dict[Any, tff.Computation]:
        return {}

    def _call(self, trace: Callable[..., Any], *arguments: Any) -> Any:
        """Runs a tracing method as a TFF computation, which is built at its first call."""
        arrays = tf.nest.flatten([a for a in arguments if not isinstance(a, ClientBatches)])
        key = trace.__name__, *map(np.shape, arrays)
        with _TRACING:
            if key not in self._computations:
                self.factory.prototype  # noqa: B018  (It must be built outside the graph.)
                types = [
                    self.batches_type if isinstance(a, ClientBatches) else type_of(a)
                    for a in arguments
                ]
                computation = tff.tensorflow.computation(lambda each: trace(*each), tuple(types))
                self._computations[key] = computation
        return self._computations[key](arguments)

    def update(
        self,
        weights: Weights,
        optimizer: OptimizerState,
        batches: ClientBatches,
        penalty: QuadraticPenalty = NO_PENALTY,
    ) -> Update:
        update = self._call(self._trace_checked_update, list(weights), optimizer, batches, penalty)
        return update._replace(weights=self.factory.prototype.with_frozen(update.weights, weights))

    def first_loss(self, weights: Weights, batches: ClientBatches) -> np.float32:
        return self._call(self._trace_first_loss, list(weights), batches)

    def first_gradients(
        self, weights: Weights, batches: ClientBatches
    ) -> tuple[Weights, ClientMetrics]:
        return self._call(self.trace_gradients, list(weights), batches)

    def clipped_gradients(
        self, weights: Weights, batches: ClientBatches, norm: float
    ) -> tuple[Weights, ClientMetrics]:
        return self._call(self._trace_clipped_gradients, list(weights), batches, np.float32(norm))

    def descend(
        self, weights: Weights, optimizer: OptimizerState, gradients: Weights
    ) -> tuple[Weights, OptimizerState]:
        return self._call(self.trace_descent, list(weights), optimizer, list(gradients))

    def _trace_checked_update(self, *arguments: Any) -> Update:
        update = self.trace_update(*arguments)
        return update._replace(metrics=propagate_nan(update.metrics, update.weights))

    def trace_update(
        self,
        weights: Sequence[tf.Tensor],
        optimizer: OptimizerState,
        batches: ClientBatches,
        penalty: QuadraticPenalty = NO_PENALTY,
    ) -> Update:
        model = self.factory.prototype.in_graph()
        totals = list(map(blank_variable, weights)) if self.track_gradients else []

        def take_turn(batch: Any, slots: Any, info: StepInfo, names: tuple[str, ...]) -> tf.Tensor:
            losses, gradients = model.loss_and_gradients(batch, names)
            for position in gradients if totals else ():
                every = next(g.every for g in self.groups.values() if position in g.positions)
                totals[position].assign_add(max(1, every) * gradients[position], read_value=False)
            gradients = penalty.added_to(gradients, model.variables)
            for name in names:
                self._step_group(model, slots, gradients, self.groups[name], info)
            return losses

        def step(batch: Any, slots: Any, info: StepInfo) -> tf.Tensor:
            (_, names), *later = self.turns
            losses = take_turn(batch, slots, info, names)
            for number, (every, names) in enumerate(later, 1):
                seed = tf.random.experimental.stateless_fold_in(batch.seed, number)
                again = batch._replace(seed=seed), slots, info._replace(step=info.step // every)
                turn = functools.partial(take_turn, *again, names)
                skip = functools.partial(tf.identity, losses)
                tf.cond(tf.equal(info.step % every, 0), turn, skip)
            return losses

        return self.trace_steps(step, model.variables, weights, optimizer, batches, totals)

    def _step_group(
        self, model: GraphModel, slots: Any, gradients: Gradients, group: Group, info: StepInfo
    ) -> None:
        rule, positions, slopes = self._share_of(group, gradients)
        info = info._replace(rate=group.rate * info.rate)
        if rule.clip_norm and slopes:
            slopes = tf.clip_by_global_norm(slopes, rule.clip_norm)[0]
        for position, slope in zip(positions, slopes, strict=True):
            variable = model.variables[position]
            if rule.shrinkage:
                variable.assign_sub(info.rate * rule.shrinkage * variable, read_value=False)
            keras_optimizers.apply(rule, variable, slots[position], slope, info)
            model.constrain(position)

    def trace_steps(
        self,
        step: Step,
        variables: Sequence[tf.Variable],
        weights: Sequence[tf.Tensor],
        optimizer: OptimizerState,
        batches: ClientBatches,
        totals: Sequence[tf.Variable] = (),
    ) -> Update:
        """Calls `step` on each batch, with `variables` that start at `weights`."""
        slots = tf.nest.map_structure(blank_variable, optimizer.slots)

        def with_slots(batch: Any, info: StepInfo) -> tf.Tensor:
            return step(batch, slots, info)

        if self.jit_compile:
            with_slots = tf.function(with_slots, autograph=False, jit_compile=True)

        def losses_at(index: tf.Tensor) -> tf.Tensor:
            batch = self._batch(batches, index)
            before = _progress(batches, index)
            rate = self.optimizer.rate(batches.progress[0], before, batch.progress, tf)
            return with_slots(batch, StepInfo(optimizer.steps + index + 1, rate))

        @tf.function(autograph=False)
        def run() -> Update:
            tf.nest.map_structure(_assign, (variables, slots), (list(weights), optimizer.slots))
            steps, metrics = self._for_each_batch(losses_at, batches)
            trained, kept = tf.nest.map_structure(tf.convert_to_tensor, (variables, slots))
            # Arrays that no variable holds any more are handed to NumPy without a copy.
            for variable in tf.nest.flatten((variables, slots)):
                tf.raw_ops.DestroyResourceOp(resource=variable.handle)
            count = tf.cast(tf.maximum(steps, 1), tf.float32)
            means = [tf.cast(total, tf.float32) / count for total in totals]
            state = OptimizerState(optimizer.steps + steps, kept)
            return Update(trained, state, metrics, means)

        return run()

    def _for_each_batch(
        self, losses_at: Callable[[tf.Tensor], tf.Tensor], batches: ClientBatches
    ) -> tuple[tf.Tensor, ClientMetrics]:
        def iterate(index: tf.Tensor, summed: tf.Tensor, counted: tf.Tensor) -> Any:
            counts = tf.math.is_finite(summed[0])
            summed = tf.where(counts, summed + losses_at(index), summed)
            return index + 1, summed, counted + tf.cast(counts, tf.int32)

        steps, start = tf.shape(batches.labels)[0], (0, tf.zeros(1 + len(self.terms)), 0)
        _, *sums = tf.while_loop(lambda i, *_: i < steps, iterate, start, parallel_iterations=1)
        return steps, _metrics(sums[0], batches, steps)._replace(steps=sums[1])

    def _batch(self, batches: ClientBatches, index: tf.Tensor | int) -> Any:
        seed = tf.random.experimental.stateless_fold_in(batches.seed, index)
        progress = _progress(batches, index + 1)
        return self.factory.batch(batches.inputs[index], batches.labels[index], seed, progress)

    def trace_gradients(
        self, weights: Sequence[tf.Tensor], batches: ClientBatches
    ) -> tuple[list[tf.Tensor], ClientMetrics]:
        """The gradient on the first batch, which is zero for frozen weights."""
        model = self.factory.prototype.in_graph()

        @tf.function(autograph=False)
        def run() -> tuple[list[tf.Tensor], ClientMetrics]:
            tf.nest.map_structure(_assign, model.variables, list(weights))
            losses, slopes = model.loss_and_gradients(self._batch(batches, 0), tuple(self.groups))
            gradients = [slopes.get(i, tf.zeros_like(w)) for i, w in enumerate(weights)]
            return gradients, _metrics(losses, batches, 1)

        return run()

    def _trace_first_loss(self, weights: Sequence[tf.Tensor], batches: ClientBatches) -> tf.Tensor:
        metrics = self.trace_gradients(weights, batches)[1]
        return metrics.summed_losses[0] / tf.cast(metrics.examples, tf.float32)

    def _trace_clipped_gradients(
        self, weights: Sequence[tf.Tensor], batches: ClientBatches, norm: tf.Tensor
    ) -> tuple[list[tf.Tensor], ClientMetrics]:
        model, totals = self.factory.prototype.in_graph(), list(map(blank_variable, weights))

        def losses_at(index: tf.Tensor) -> tf.Tensor:
            # Every time, so that no batch leaves anything behind for the next one's gradient.
            tf.nest.map_structure(_assign, model.variables, list(weights))
            batch = self._batch(batches, index)
            losses, gradients = model.loss_and_gradients(batch, tuple(self.groups))
            clipped, length = tf.clip_by_global_norm(list(gradients.values()), norm)

            def add() -> None:
                for position, gradient in zip(gradients, clipped, strict=True):
                    totals[position].assign_add(gradient, read_value=False)

            tf.cond(tf.math.is_finite(length), add, lambda: None)
            return losses

        @tf.function(autograph=False)
        def run() -> tuple[list[tf.Tensor], ClientMetrics]:
            metrics = self._for_each_batch(losses_at, batches)[1]
            return list(map(tf.convert_to_tensor, totals)), metrics

        return run()

    def trace_descent(
        self, weights: Sequence[tf.Tensor], state: OptimizerState, gradients: Sequence[tf.Tensor]
    ) -> tuple[list[tf.Tensor], OptimizerState]:
        model = self.factory.prototype.in_graph()
        held = model.variables, tf.nest.map_structure(blank_variable, state.slots)
        before, after = (tf.cast((state.steps + n) / self.work.rounds, tf.float32) for n in (0, 1))
        info = StepInfo(state.steps + 1, self.optimizer.rate(before, before, after, tf))

        @tf.function(autograph=False)
        def run() -> tuple[list[tf.Tensor], OptimizerState]:
            tf.nest.map_structure(_assign, held, (list(weights), state.slots))
            slopes = dict(enumerate(gradients))
            for group in self.groups.values():
                self._step_group(model, held[1], slopes, group, info)
            moved, kept = tf.nest.map_structure(tf.convert_to_tensor, held)
            return moved, OptimizerState(state.steps + 1, kept)

        return run()


def propagate_nan(metrics: ClientMetrics, weights: Sequence[tf.Tensor]) -> ClientMetrics:
    """Makes the loss NaN if any weight is. ReLU can hide a NaN, and no server may see these."""
    sums = [tf.reduce_sum(array) for array in weights if array.dtype == tf.float32]
    total, terms = metrics.summed_losses[:1], metrics.summed_losses[1:]
    return metrics._replace(summed_losses=tf.concat([total + 0 * tf.add_n(sums), terms], 0))


def _assign(variable: tf.Variable, value: tf.Tensor) -> None:
    variable.assign(value, read_value=False)


def _progress(batches: ClientBatches, steps: tf.Tensor | int) -> tf.Tensor:
    """The fraction of training that is done after so many of this round's steps."""
    done = tf.cast(steps, tf.float32) / tf.cast(tf.shape(batches.labels)[0], tf.float32)
    return batches.progress[0] + done * (batches.progress[1] - batches.progress[0])


def _metrics(losses: tf.Tensor, batches: ClientBatches, steps: tf.Tensor | int) -> ClientMetrics:
    size = tf.shape(batches.labels)[1]
    examples = tf.cast(steps * size, tf.int64)
    return ClientMetrics(losses * tf.cast(size, tf.float32), examples, tf.cast(steps, tf.int32))
