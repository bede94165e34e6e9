"""Builds a `Model` so that it means what it means in Keras, and puts its loss into TFF's graphs.

TFF traces in TensorFlow 1's mode, in which `==` compares identities and Keras swaps in older
layers. So no model is ever built or called there. It is traced as in any eager program, and a TFF
graph then calls that trace on variables of its own.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import Any

import numpy as np
import tensorflow as tf
from keras.src import backend as keras_backend

from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.client import model_factory
from fedgenbench.federated.client.model_factory import Gradients, Instance, ModelFactory, Weights
from fedgenbench.models.base import Model
from fedgenbench.models.common import Batch, TableBatch

_SEEDED_METHODS = "loss", "sample", "sample_rows", "encode", "elbo", "log_likelihood"
_OPTIMIZERS = tf.keras.optimizers.Optimizer, tf.keras.optimizers.legacy.Optimizer
_HIDDEN = (
    "must keep every variable and layer in an attribute. Others are neither sent nor saved. In "
    "place of a tf.random.Generator, draw from the seeds that you are given."
)


class KerasFactory(ModelFactory):
    """Unless it is `checked`, it accepts a model with training code of its own."""

    def __init__(
        self, make_model: Callable[[], Model], shape: Sequence[int], checked: bool = True
    ) -> None:
        super().__init__(make_model, shape)
        self._checked = checked

    def batch(self, inputs: Any, labels: Any, seed: Any, progress: Any) -> Batch | TableBatch:
        labels, seed, progress = map(tf.convert_to_tensor, (labels, seed, progress))
        if self.tabular:
            return TableBatch(tf.cast(inputs, tf.int32), seed, progress)
        return Batch(tf.cast(inputs, tf.float32) / 255, labels, seed, progress)

    def _instance(self) -> Instance:
        return KerasInstance(self._make_model, self._blank_batch(), self._checked)

    def weights_of(self, model: Model) -> Weights:
        """A model lists its variables by name, and the weights are in the order of creation."""
        places = {id(v): place for place, v in enumerate(self.prototype.module.variables)}
        variables = model.variables
        return [np.array(variables[places[id(v)]]) for v in self.prototype.variables]


def keras_factory(
    make_model: Callable[[], Model], shape: Sequence[int], checked: bool = True
) -> ModelFactory:
    return KerasFactory(make_model, shape, checked)


class KerasInstance(Instance):
    """Its `variables` are in the order of their creation, which is that of the weights."""

    def __init__(self, make_model: Callable[[], Model], first_batch: Any, checked: bool) -> None:
        created: list[tf.Variable] = []
        values = {}

        def create(next_creator: Callable[..., tf.Variable], **arguments: Any) -> tf.Variable:
            created.append(variable := next_creator(**arguments))
            with tf.init_scope():
                values[id(variable)] = np.array(variable)
            return variable

        self._first_batch = first_batch
        self._random = tf.random.Generator.from_seed(0, "philox")
        self._seeded = self._reads_losses = False
        with _names_from_zero(), tf.variable_creator_scope(create):
            self.model = self.module = model = make_model()
            if checked:
                model_factory.refuse_training_code(model, _optimizers_of(model))
            values |= {id(v): np.array(v) for v in created}  # It may have loaded weights.
            self._seed_random_layers()
            model.loss(first_batch)  # Keras layers create their variables when first called.

        held = set(map(id, model.variables))
        if any(v.trainable and v.dtype.is_floating and id(v) not in held for v in created):
            raise InterfaceError("__init__", _HIDDEN)
        self.variables = [variable for variable in created if id(variable) in held]
        if len(self.variables) < len(held):
            raise ValueError(f"{type(model).__name__} must create its variables, not share them.")
        self.initial_weights = [values[id(variable)] for variable in self.variables]
        self.names = [variable.name for variable in self.variables]
        trained = {id(v) for v in model.trainable_variables if v.trainable and v.dtype.is_floating}
        self.describe(model, self.variables, [id(v) in trained for v in self.variables])
        grouped = sorted({p for group in self.groups.values() for p in group.positions})
        self.constrained = [p for p in grouped if self.variables[p].constraint]

        self._seed_random_layers()  # Those that a layer made as it was built.
        self._seed_methods()
        self._all_layers = tf.keras.layers.Layer()
        self._all_layers.parts = self._layers()
        for layer in self._layers():
            layer.add_loss(functools.partial(setattr, self, "_reads_losses", True))
        self._traces: dict[Any, _Trace] = {}

    def _layers(self) -> list[tf.keras.layers.Layer]:
        return [part for part in self.model.submodules if isinstance(part, tf.keras.layers.Layer)]

    def declared_frozen(self) -> list[tf.Variable]:
        """The weights of layers that are not trainable."""
        layers = (layer for layer in self._layers() if not layer.trainable)
        return [variable for layer in layers for variable in tf.Module.variables.fget(layer)]

    def _seed_random_layers(self) -> None:
        """Dropout and noise layers draw from our generator. Keras has no public way to say so."""
        for layer in self._layers():
            if source := getattr(layer, "_random_generator", None):
                vars(source).update(_rng_type="stateful", _generator=self._random, _built=True)
                self._seeded = True

    def _seed_methods(self) -> None:
        """A call from outside sets that generator from its seed. Calls within it continue."""
        depth = 0

        def seeded(method: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(method)
            def call(*arguments: Any, **keywords: Any) -> Any:
                nonlocal depth
                seed = _seed_among(arguments, keywords)  # AutoGraph may read this, and has no :=.
                if not depth and seed is not None:
                    self._reseed(seed)
                depth += 1
                try:
                    return method(*arguments, **keywords)
                finally:
                    depth -= 1

            return call

        for name in _SEEDED_METHODS if self._seeded else ():
            if hasattr(self.model, name):
                vars(self.model)[name] = seeded(getattr(self.model, name))

    def _reseed(self, seed: Any) -> None:
        high, low = tf.unstack(tf.cast(seed, tf.int64), 2)
        self._random.state.assign(tf.stack([0, high, low]))  # Philox's counter, and its key.

    def assign(self, weights: Sequence[Any], constrain: bool = True) -> None:
        """Constraints apply again, since a server's optimiser or noise can break them."""
        for variable, value in zip(self.variables, weights, strict=True):
            variable.assign(value, read_value=False)
        for position in self.constrained if constrain else ():
            self.variables[position].assign(self.variables[position].constraint(weights[position]))
        if self._seeded:
            self._reseed([0, 0])

    def read(self) -> Weights:
        return [np.array(variable) for variable in self.variables]

    def run_loss(self, batch: Any) -> Any:
        return self.model.loss(batch)

    def loss_and_gradients(self, batch: Any, only: Sequence[str] = ()) -> tuple[Any, Gradients]:
        return self._differentiate(self.model.loss, batch, only)

    def _differentiate(self, loss: Any, batch: Any, only: Sequence[str]) -> tuple[Any, Gradients]:
        self._reads_losses = False
        with tf.GradientTape(persistent=len(self.groups) > 1) as tape:
            losses = self.named_losses(loss(batch), tf.is_tensor)
            # Regularisers count as in Keras's `fit`, unless the author has added them already.
            penalties = [] if self._reads_losses else self._all_layers.losses
            if penalties:
                losses["regularisation"] = tf.add_n([tf.reduce_sum(p) for p in penalties])
            extra = [losses["regularisation"]] if penalties else []
            objectives = {name: sum(extra, losses[name]) for name in only or self.groups}
        gradients: Gradients = {}
        for name, objective in objectives.items():
            positions = self.groups[name].positions
            slopes = tape.gradient(objective, [self.variables[p] for p in positions])
            dense = [slope if slope is None else tf.convert_to_tensor(slope) for slope in slopes]
            model_factory.accumulate(gradients, positions, dense)
        if not gradients:
            raise InterfaceError("loss", "has no gradient with respect to any variable.")
        self.terms = [name for name in losses if name != "loss"]
        total = tf.add_n([*(losses[name] for name in self.groups), *extra])
        parts = [total, *(losses[name] for name in self.terms)]
        return tf.stack([tf.cast(part, tf.float32) for part in parts]), gradients

    def trace(self, only: tuple[str, ...]) -> "_Trace":
        """`loss_and_gradients`, for batches of any size."""

        def spec(name: str, value: tf.Tensor) -> tf.TensorSpec:
            per_example = name not in ("seed", "progress")
            shape = (None, *value.shape[1:]) if per_example else value.shape
            return tf.TensorSpec(shape, value.dtype)

        batch = self._first_batch
        signature = type(batch)(*map(spec, batch._fields, batch))
        if only not in self._traces:
            try:
                loss = self.model.loss
                self._traces[only] = _Trace(lambda b: self._differentiate(loss, b, only), signature)
            except TypeError:  # Such as an `if` on a tensor. AutoGraph rewrites that, but slowly.
                self._traces[only] = _Trace(lambda b: self._with_autograph(b, only), signature)
        return self._traces[only]

    def _with_autograph(self, batch: Any, only: Sequence[str]) -> tuple[Any, Gradients]:
        loss = self.model.loss
        return self._differentiate(tf.autograph.to_graph(lambda b: loss(b)), batch, only)

    def trace_constraint(self, position: int) -> "_Trace":
        if position not in self._traces:
            variable = self.variables[position]
            signature = tf.TensorSpec(variable.shape)
            self._traces[position] = _Trace(lambda w: variable.constraint(w), signature, True)
        return self._traces[position]

    def in_graph(self) -> "GraphModel":
        return GraphModel(self, self.variables + [self._random.state] * self._seeded)


@contextlib.contextmanager
def _names_from_zero() -> Iterator[None]:
    """TensorFlow orders the terms of a sum by their layers' names, which must therefore repeat."""
    counts = keras_backend.get_default_graph_uid_map()
    before = dict(counts)
    counts.clear()
    try:
        yield
    finally:
        counts.update({name: max(count, counts[name]) for name, count in before.items()})


class _Trace:
    """A function that is traced on a thread of its own, which is outside of any graph."""

    def __init__(
        self, function: Callable[[Any], Any], signature: Any, autograph: bool = False
    ) -> None:
        traced = tf.function(function, autograph=autograph)
        with futures.ThreadPoolExecutor(1) as thread:
            self._concrete = thread.submit(traced.get_concrete_function, signature).result()
            self._captures = thread.submit(self._read_captures).result()

    def _read_captures(self) -> list[Any]:
        return [c if c.dtype == tf.resource else c.numpy() for c in self._concrete.captured_inputs]

    def __call__(self, argument: Any, handles: dict[int, tf.Tensor]) -> Any:
        """Calls it in the current graph. `handles` replace its variables', by their `id`."""
        if any(tf.is_tensor(c) and id(c) not in handles for c in self._captures):
            raise InterfaceError("__init__", _HIDDEN)
        captured = [handles[id(c)] if tf.is_tensor(c) else tf.constant(c) for c in self._captures]
        outputs = self._concrete.outputs
        results = tf.raw_ops.StatefulPartitionedCall(
            args=[*tf.nest.flatten(argument), *captured],
            Tout=[output.dtype for output in outputs],
            f=self._concrete,
        )
        for result, output in zip(results, outputs, strict=True):
            result.set_shape(output.shape)
        return tf.nest.pack_sequence_as(self._concrete.structured_outputs, results)


class GraphModel:
    """A model inside a TFF graph. Its `variables` are the graph's, and are yet to be assigned."""

    def __init__(self, prototype: KerasInstance, originals: Sequence[tf.Variable]) -> None:
        self._prototype = prototype
        copies = list(map(blank_variable, originals))
        self._copies = dict(zip((id(v.handle) for v in originals), copies, strict=True))
        self.variables = copies[: len(prototype.variables)]

    def loss_and_gradients(self, batch: Any, only: Sequence[str] = ()) -> tuple[Any, Gradients]:
        handles = {key: variable.handle for key, variable in self._copies.items()}
        return self._prototype.trace(tuple(only))(batch, handles)

    def constrain(self, position: int) -> None:
        if position in self._prototype.constrained:
            variable = self.variables[position]
            projected = self._prototype.trace_constraint(position)(variable.read_value(), {})
            variable.assign(projected, read_value=False)


def blank_variable(like: Any) -> tf.Variable:
    """TFF initialises a graph's variables at every call. Zeros cost nothing; random draws do."""
    return tf.Variable(tf.zeros(like.shape, like.dtype), trainable=False)


def _seed_among(arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """A batch holds its seed, and a sampler's is its second argument."""
    first, second, *_ = *arguments, None, None
    return getattr(keywords.get("batch", first), "seed", keywords.get("seed", second))


def _optimizers_of(model: Model) -> list[str]:
    """Those in its attributes, and those that its trainable parts were compiled with."""
    names = model_factory.attributes_holding(model, _OPTIMIZERS)
    compiled = (p for p in model.submodules if isinstance(getattr(p, "optimizer", 0), _OPTIMIZERS))
    return [*names, *(f"{p.name}.compile" for p in compiled if p.trainable)]
