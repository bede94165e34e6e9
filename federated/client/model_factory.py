"""Separates a model's weights, which travel as arrays, from the variables that hold them."""

import contextlib
import copy
import dataclasses
import enum
import functools
import itertools
import random
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.client.optimizers import OPTIMIZERS
from fedgenbench.federated.privacy.snapshot import Snapshot
from fedgenbench.models.common import Batch, TableBatch

Weights = list[np.ndarray]

Gradients = dict[int, Any]
"""Gradients by the position of their variable among the weights; frozen variables have none."""

GLOBAL_RANDOMNESS = threading.RLock()
"""Keras's initialisers and all of PyTorch draw from generators that every thread shares."""

ONLY_FLOAT32 = "must make every trainable variable float32."
_TRAINING_METHODS = "train_step", "training_step", "configure_optimizers"
_THAWED = (
    "changes {}, which is frozen and so never sent. To have it averaged, do not freeze it, but "
    "keep gradients from it. To have each client keep its own, list it in `local_variables`."
)
_SAY_IT_HERE = (
    "Define only `loss`. Choose optimisers with `defaults` (such as training.optimizer), and for "
    "each of the `variable_groups` with `group_optimizers`, `group_rates` and `group_every`."
)


class Role(enum.Enum):
    """What happens to one array of the weights between clients and server."""

    TRAINABLE = enum.auto()  # Its change is compressed, clipped and averaged.
    BUFFER = enum.auto()  # Such as batch-norm statistics. It is sent exactly, and averaged.
    LOCAL = enum.auto()  # It never leaves its client.
    FROZEN = enum.auto()  # Everyone has it from the constructor, so it never travels.
    SERVER = enum.auto()  # The server trains it. It is sent down, compressed, and never up.

    @property
    def travels(self) -> bool:
        return self not in (Role.LOCAL, Role.FROZEN)


@dataclasses.dataclass(frozen=True)
class Group:
    """Weights that one loss trains."""

    positions: Sequence[int]  # Among the weights.
    rate: float = 1.0  # Multiplies the learning rate.
    every: int = 0  # It steps on every nth batch, after the other groups; if 0, together with them.
    optimizer: str = ""  # A name in `OPTIMIZERS`; if empty, the run's.


class Instance:
    """A built model of either framework."""

    model: Any  # The object whose methods scorers call.
    module: Any  # The object that its author defined.

    # For each array of the weights:
    variables: Any
    initial_weights: Weights
    names: Sequence[str]  # For messages.
    trainable: Sequence[bool]
    frozen: Sequence[bool]
    roles: list[Role]

    groups: Mapping[str, Group]  # What each loss trains.
    terms: Sequence[str]  # The names of the loss's parts, which the history logs beside the total.
    updated: list[int]  # The positions of the weights that `loss` itself changes, such as counters.
    as_built: Snapshot | None = None  # Under privacy, what it goes back to before each use.

    def holding(self, weights: Sequence[Any]) -> Self:
        if self.as_built:
            self.as_built.restore_models()
        self.assign(weights)
        return self

    def assign(self, weights: Sequence[Any]) -> None:
        raise NotImplementedError

    def read(self) -> Weights:
        raise NotImplementedError

    def run_loss(self, batch: Any) -> Any:
        """Calls `loss` as training does, without a graph."""
        raise NotImplementedError

    def loss_and_gradients(self, batch: Any, only: Sequence[str] = ()) -> tuple[Any, Gradients]:
        """The total loss and then its `terms`; and the gradients of all groups, or `only` some."""
        raise NotImplementedError

    def describe(self, model: Any, variables: Sequence[Any], trainable: Sequence[bool]) -> None:
        """Reads the groups and roles that `model` declares, once its loss has been called."""
        positions = {id(variable): position for position, variable in enumerate(variables)}

        def places(method: str, listed: Any) -> list[int]:
            if None in (located := [positions.get(id(variable)) for variable in listed]):
                raise InterfaceError(method, "lists something that is no variable of the model.")
            return list(dict.fromkeys(p for p in located if p is not None))

        if not any(trainable):
            raise ValueError(f"{type(model).__name__} has no trainable variable as an attribute.")
        if any(t and w.dtype != "f" for t, w in zip(trainable, self.initial_weights, strict=True)):
            raise InterfaceError("__init__", ONLY_FLOAT32)
        declared = model.variable_groups()
        _check_group_options(model, list(declared))
        self.groups = {
            name: Group(
                [p for p in places("variable_groups", listed) if trainable[p]],
                model.group_rates.get(name, 1.0),
                model.group_every.get(name, 0),
                model.group_optimizers.get(name, ""),
            )
            for name, listed in declared.items()
        }
        _check_shared_weights(self.groups)
        self.trainable, self.frozen = trainable, [False] * len(trainable)
        self.roles = [Role.TRAINABLE if trains else Role.BUFFER for trains in trainable]
        local, now = places("local_variables", model.local_variables()), self.read()
        self.updated = []
        for position, first in enumerate(self.initial_weights):
            # The mean of several clients' counters would mean nothing.
            if position in local or first.dtype != "f":
                self.roles[position] = Role.LOCAL
            if not (trainable[position] or np.array_equal(first, now[position])):
                self.updated.append(position)

    def declared_frozen(self) -> Iterable[Any]:
        """The variables that its author has frozen, in the framework's own way."""
        raise NotImplementedError

    def find_frozen(self, batch: Any) -> None:
        """Leaves out those that `loss` changes itself, such as a moving average of the others."""
        declared = set(map(id, self.declared_frozen()))
        if not declared:
            return
        pairs = zip(self.trainable, self.initial_weights, strict=True)
        self.assign(
            start := [array + np.float32(0.01) if trains else array for trains, array in pairs]
        )
        listed = [id(variable) in declared for variable in self.variables]
        self.run_loss(batch)
        kept = map(_same, start, self.read())
        self.assign(self.initial_weights)
        self.frozen = [is_listed and same for is_listed, same in zip(listed, kept, strict=True)]
        local = {id(variable) for variable in self.module.local_variables()}
        for position, variable in enumerate(self.variables):
            if self.frozen[position] and id(variable) not in local:
                self.roles[position] = Role.FROZEN
            elif listed[position] and not (self.frozen[position] or position in self.updated):
                self.updated.append(position)

    def with_frozen(self, trained: Sequence[Any], start: Weights) -> Weights:
        """`trained`, with the frozen arrays of `start` in place of their copies."""
        weights = list(trained)
        for position in (p for p, role in enumerate(self.roles) if role is Role.FROZEN):
            if not _same(weights[position], start[position]):
                raise InterfaceError("loss", _THAWED.format(self.names[position]))
            weights[position] = start[position]
        return weights

    @property
    def learns_locally(self) -> bool:
        """Whether a server lacks part of what the model learns."""
        return any(
            role is Role.LOCAL and array.dtype == "f" and (self.trainable[p] or p in self.updated)
            for p, (role, array) in enumerate(zip(self.roles, self.initial_weights, strict=True))
        )

    def named_losses(self, returned: Any, is_tensor: Callable[[Any], bool]) -> dict[str, Any]:
        """Checks what `loss` returned: a scalar for each group, and any others to log."""
        losses = dict(returned) if isinstance(returned, Mapping) else {"loss": returned}
        if not self.groups.keys() <= losses.keys():
            groups = list(self.groups)
            raise InterfaceError("loss", f"returned {list(losses)}, but the groups are {groups}.")
        for loss in losses.values():
            if not is_tensor(loss):
                raise InterfaceError("loss", f"must return a tensor, not {loss!r:.60}.")
            if loss.ndim:
                shape = tuple(loss.shape)
                raise InterfaceError("loss", f"must be a scalar, but has shape {shape}.")
        return losses


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    return np.array_equal(one, other) or np.array_equal(one, other, equal_nan=True)


def _check_group_options(model: Any, groups: Sequence[str]) -> None:
    for option in "group_rates", "group_every", "group_optimizers":
        if unknown := getattr(model, option).keys() - set(groups):
            raise ValueError(f"`{option}` names {sorted(unknown)}, but the groups are {groups}.")
    if not all(isinstance(every, int) and every >= 1 for every in model.group_every.values()):
        raise ValueError(f"`group_every` takes whole numbers from 1, not {model.group_every}.")
    if all(model.group_every.get(name, 1) > 1 for name in groups):
        raise ValueError("`group_every` must leave a group that steps on every batch.")
    if unknown := set(model.group_optimizers.values()) - OPTIMIZERS.keys():
        raise ValueError(f"`group_optimizers` takes {', '.join(OPTIMIZERS)}, not {unknown}.")


def _check_shared_weights(groups: Mapping[str, Group]) -> None:
    """A weight has one optimiser's state, so all its groups must step as one."""
    for (name, one), (other_name, other) in itertools.combinations(groups.items(), 2):
        apart = one.every or other.every or one.optimizer != other.optimizer
        if apart and set(one.positions) & set(other.positions):
            raise InterfaceError(
                "variable_groups",
                f"lists a variable in both {name} and {other_name}, which step apart. Put it in "
                "one group, whose loss has all its terms.",
            )


def accumulate(gradients: Gradients, positions: Sequence[int], slopes: Sequence[Any]) -> None:
    """Adds one group's `slopes`, of which some may be None, to those of the earlier groups."""
    for position, slope in zip(positions, slopes, strict=True):
        if slope is not None:
            gradients[position] = gradients[position] + slope if position in gradients else slope


def attributes_holding(model: Any, kind: Any) -> list[str]:
    """The names of the attributes that are of this type, or are collections with one in them."""

    def holds(value: Any) -> bool:
        items = value.values() if isinstance(value, dict) else value
        return any(isinstance(item, kind) for item in items)

    collections = dict, list, tuple
    pairs = vars(model).items()
    return [name for name, v in pairs if holds(v if isinstance(v, collections) else [v])]


def refuse_training_code(model: Any, optimizers: Sequence[str]) -> None:
    """We would never call a model's own training step or optimisers, so we say so."""
    for method in _TRAINING_METHODS:
        if hasattr(model, method):
            raise InterfaceError(method, f"would never be called. {_SAY_IT_HERE}")
    if named := ", ".join(f"`{name}`" for name in optimizers):
        raise InterfaceError(
            "__init__", f"makes optimisers that would never be used: {named}. {_SAY_IT_HERE}"
        )


class ModelFactory:
    """Builds instances of one model: for initial weights, for training and for inference.

    Each framework has a subclass.

    Args:
      make_model: Returns a new model each time.
      shape: That of an example: the (height, width, channels) of an image, or a row's (columns,).
    """

    private = False  # Whether an instance forgets all that it has seen when it is given weights.
    sends_frozen = False  # Whether frozen weights count as buffers.

    def __init__(self, make_model: Callable[[], Any], shape: Sequence[int]) -> None:
        self.shape = tuple(shape)
        self.tabular = len(shape) == 1
        self._make_model = make_model
        self._thread = threading.local()
        # Building is slow, and an audit asks for the same weights hundreds of times.
        self._first_weights = functools.lru_cache(1)(lambda seed: self._built(seed).initial_weights)

    def batch(self, inputs: Any, labels: Any, seed: Any, progress: Any) -> Batch | TableBatch:
        """What `loss` gets, from a table's codes or from pixels of 0 to 255."""
        if self.tabular:
            return TableBatch(inputs, seed, progress)
        return Batch(inputs / np.float32(255), labels, seed, progress)

    def _instance(self) -> Instance:
        raise NotImplementedError

    def _blank_batch(self) -> Batch | TableBatch:
        zeros = np.zeros(2, np.int32)
        return self.batch(np.zeros((2, *self.shape), np.uint8), zeros, zeros, np.float32(1))

    def build(self) -> Instance:
        """A new instance. All are alike, in their random constants too."""
        return self._built(building_seed(np.random.default_rng(0)))

    def _built(self, seed: int) -> Instance:
        with seeded_building(seed):
            return self._instance()

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        return copy.deepcopy(self._first_weights(building_seed(rng)))

    @functools.cached_property
    def prototype(self) -> Any:
        """An instance that tells the model's structure, and is never given weights."""
        model = self.build()
        if not self.sends_frozen:
            with seeded_building(0):
                model.find_frozen(self._blank_batch())
        return model

    @functools.cached_property
    def zeros(self) -> Weights:
        """Zeros in the shape of the weights."""
        return [np.zeros(array.shape, array.dtype) for array in self.prototype.initial_weights]

    def model_of(self, weights: Weights) -> Any:
        """A new object of the author's class, for the caller to keep."""
        return self.build().holding(weights).module

    def weights_of(self, model: Any) -> Weights:
        """The reverse of `model_of`."""
        raise NotImplementedError

    def make_private(self) -> None:
        """An instance serves many examples, clients and the server, and must carry nothing over."""
        self.private, self._thread = True, threading.local()

    def with_weights(self, weights: Weights) -> Any:
        """This thread's instance, holding `weights` until the thread's next call."""
        if not hasattr(self._thread, "instance"):
            self._thread.instance = self._reusable(self.build())
        return self._thread.instance.holding(weights)

    def _reusable(self, built: Any) -> Any:
        built.as_built = Snapshot(built.module, built.variables) if self.private else None
        return built


def building_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


@contextlib.contextmanager
def seeded_building(seed: int) -> Iterator[None]:
    """Seeds what initialisers draw from, and then gives the caller's random state back."""
    with seeded_torch(seed), contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        if tf := sys.modules.get("tensorflow"):
            tf.keras.utils.set_random_seed(seed)
            restore.callback(tf.random.set_seed, None)
        yield


@contextlib.contextmanager
def seeded_torch(seed: int, device: Any = None) -> Iterator[None]:
    """The same for PyTorch alone, if it is in use. Other threads wait at such a block."""
    with GLOBAL_RANDOMNESS, contextlib.ExitStack() as restore:
        if torch := sys.modules.get("torch"):
            generators = [torch.default_generator]
            if device and device.type == "cuda":
                generators.append(torch.cuda.default_generators[device.index])
            for generator in generators:
                restore.callback(generator.set_state, generator.get_state())
                generator.manual_seed(seed)
        yield
