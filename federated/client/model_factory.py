"""Separates a model's weights, which travel as arrays, from the variables that hold them."""

import contextlib
import functools
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.models.base import Batch, Model

Weights = list[np.ndarray]

_BUILDING = threading.RLock()  # Keras seeds new layers from global state.


class Instance(NamedTuple):
    """A built model, with its variables in the order of its weights."""

    model: Any
    variables: list[tf.Variable]
    first_values: list[tf.Tensor]


class ModelFactory:
    """Builds instances of one model: for initial weights, inside graphs, and for inference.

    Args:
      make_model: Returns a new model each time.
      image_shape: The (height, width, channels) of its examples.
    """

    def __init__(self, make_model: Callable[[], Model], image_shape: Sequence[int]) -> None:
        self.image_shape = tuple(image_shape)
        self._make_model = make_model
        self._thread = threading.local()

    def _build(self, first_value: Callable[[tf.Tensor], tf.Tensor]) -> Instance:
        """Builds the model, passing each variable's initial value through `first_value`."""
        created = []

        def create(next_creator: Callable[..., tf.Variable], **arguments: Any) -> tf.Variable:
            value = arguments["initial_value"]
            value = tf.convert_to_tensor(value() if callable(value) else value, arguments["dtype"])
            value = first_value(value)
            created.append((next_creator(**arguments | {"initial_value": value}), value))
            return created[-1][0]

        with _BUILDING, tf.variable_creator_scope(create):
            model = self._make_model()
            # Keras layers create their variables when first called.
            images = tf.zeros((2, *self.image_shape))
            model.loss(Batch(images, tf.zeros(2, tf.int32), tf.zeros(2, tf.int32), tf.ones(())))

        if not model.trainable_variables:
            raise ValueError(f"{type(model).__name__} has no trainable variable as an attribute.")
        for variable in model.variables:
            if variable.dtype != tf.float32:
                raise ValueError(f"The variable {variable.name} must be float32.")
        # `model.variables` is ordered differently inside graphs; the order of creation is not.
        tracked = {variable.ref() for variable in model.variables}
        if any(v.trainable and v.dtype.is_floating and v.ref() not in tracked for v, _ in created):
            raise InterfaceError(
                "__init__",
                "must keep every variable and layer in an attribute. Others are neither sent nor "
                "saved.",
            )
        created = [pair for pair in created if pair[0].ref() in tracked]
        if len(created) < len(tracked):
            raise ValueError(f"{type(model).__name__} must create its variables, not share them.")
        return Instance(model, [pair[0] for pair in created], [pair[1] for pair in created])

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        with seeded_building(rng):
            return [np.array(value) for value in self._build(lambda value: value).first_values]

    @functools.cached_property
    def zeros(self) -> Weights:
        """Zeros in the shape of the weights."""
        return [np.array(value) for value in self.build().first_values]

    def build(self) -> Instance:
        """An instance whose variables are yet to be assigned, eager or in the current graph."""
        # TFF initialises a leaf's variables at every call; zeros cost nothing, random draws do.
        return self._build(lambda value: tf.zeros(value.shape, value.dtype))

    def with_weights(self, weights: Weights) -> Instance:
        """This thread's eager instance, holding `weights` until the thread's next call."""
        if not hasattr(self._thread, "instance"):
            self._thread.instance = self.build()
            parts = self._thread.instance.model.submodules
            self._thread.layers = {type(p) for p in parts if isinstance(p, tf.keras.layers.Layer)}
        # Keras rebases a layer's class whenever one is made, for graphs or else for eager use.
        with _BUILDING:
            for kind in self._thread.layers:
                kind.__new__(kind)
        for variable, value in zip(self._thread.instance.variables, weights, strict=True):
            variable.assign(value, read_value=False)
        return self._thread.instance


@contextlib.contextmanager
def seeded_building(rng: np.random.Generator) -> Iterator[None]:
    """Seeds the global generators that initialisers use, and restores them afterwards."""
    with _BUILDING:
        python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
        tf.keras.utils.set_random_seed(int(rng.integers(2**31)))
        try:
            yield
        finally:
            tf.random.set_seed(None)
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002
