"""Finds, and takes back, what a plug-in's code leaves in Python's objects while it reads real data.

Noise covers only what is sent. But the simulated clients and server share one process, so a value
that is kept in an attribute would reach the next example, or the sampler. This stops a slip, and
not a plug-in that sets out to hide data.
"""

import collections
import contextlib
import functools
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

_PLAIN = bool, int, float, complex, str, bytes, np.generic, type(None)
# Their objects hold caches, locks and models for each thread, and nothing of a plug-in's.
_LIBRARIES = {"fedgenbench", "keras", "logging", "tensorflow", "tensorflow_federated", "threading"}


class _Place(NamedTuple):
    """Somewhere to keep values. Only a model's own places have a way to `write`."""

    name: str
    read: Callable[[], Any]
    write: Callable[[Any], Any] | None
    saved: Any

    def changed(self) -> bool:
        now = self.read()
        if isinstance(now, np.ndarray):
            return now.tobytes() != self.saved.tobytes()
        return len(now) != len(self.saved) or not all(map(_same, now, self.saved))


class Snapshot:
    """All that `root` can reach: attributes, closures, and its author's classes and globals.

    Args:
      root: A function or a model.
      ignored: Variables that the caller resets itself.
    """

    def __init__(self, root: Any, ignored: Iterable[Any] = ()) -> None:
        self._places: list[_Place] = []
        self._optimizers: list[Any] = []
        self._authors = {package_of(root)} - _LIBRARIES
        self._seen = {id(value): value for value in ignored}  # Held, or an id could be used again.
        pending = collections.deque([("", root, False)])
        while pending:
            name, value, in_model = pending.popleft()
            if not isinstance(value, _PLAIN) and id(value) not in self._seen:
                self._seen[id(value)] = value
                pending += self._visit(name, value, in_model or _is_model(value))

    @property
    def has_models(self) -> bool:
        return any(place.write for place in self._places)

    def changed(self) -> list[str]:
        """The names of what has changed since it was taken."""
        names = (name for place in self._places if place.changed() for name in _names(place))
        return sorted(set(names))

    def restore_models(self) -> None:
        """Takes back all changes to the variables and attributes of models."""
        for place in self._places:
            if place.write and place.changed():
                place.write(place.saved)
        for variable in (v for each in self._optimizers for v in each.variables()):
            if id(variable) not in self._seen:  # Keras makes its moments at the first step.
                variable.assign(np.zeros_like(variable))

    def _keep(self, name: str, read: Callable[[], Any], write: Any = None) -> None:
        now = read()
        self._places.append(_Place(name, read, write, now.copy()))

    def _keep_tensor(self, name: str, tensor: Any, in_model: bool) -> None:
        """By its bytes, since NumPy can neither view a GPU's memory nor hold bfloat16."""
        torch = sys.modules["torch"]

        def read() -> np.ndarray:
            return tensor.cpu().contiguous().flatten().view(torch.uint8).numpy()

        def write(saved: np.ndarray) -> None:
            tensor.data.copy_(torch.from_numpy(saved).view(tensor.dtype).view(tensor.shape))

        self._keep(name, read, in_model and write)

    def _visit(self, name: str, value: Any, in_model: bool) -> Iterator[tuple[str, Any, bool]]:
        """Records the places in `value`, and yields the objects that it holds."""
        tf, torch = sys.modules.get("tensorflow"), sys.modules.get("torch")
        if tf and isinstance(value, tf.Variable):
            self._keep(name, lambda: np.array(value), value.assign)
        elif torch and isinstance(value, torch.Tensor):
            with contextlib.suppress(RuntimeError, TypeError, ValueError):  # Sparse, or lazy.
                self._keep_tensor(name, value.detach(), in_model)
            if in_model and value.is_leaf:
                self._keep(name, lambda: [value.grad], lambda old: setattr(value, "grad", *old))
        elif isinstance(value, np.ndarray):
            if value.flags.writeable:
                self._keep(name, lambda: value, in_model and functools.partial(np.copyto, value))
        elif isinstance(value, dict):
            items = functools.partial(_items, value)
            self._keep(name, items, in_model and functools.partial(_refill, value))
            yield from ((name or str(key), part, in_model) for key, part in value.items())
        elif isinstance(value, list | set | collections.deque):
            self._keep(name, lambda: list(value), in_model and functools.partial(_refill, value))
            yield from ((name, part, in_model) for part in value)
        elif isinstance(value, tuple):
            yield from ((name, part, in_model) for part in value)
        elif isinstance(value, types.FunctionType | types.MethodType | functools.partial | type):
            yield from ((label, part, False) for label, part in self._of_code(value))
        elif tf and isinstance(value, (tf.optimizers.Optimizer, tf.optimizers.legacy.Optimizer)):
            self._optimizers.append(value)
            yield from ((name, variable, True) for variable in value.variables())
        else:
            if tf and isinstance(value, tf.Module):
                with contextlib.suppress(ValueError):  # If it is not built yet.
                    parts = *value.variables, *value.submodules, getattr(value, "optimizer", None)
                    yield from ((name, part, True) for part in parts)
            is_open = package_of(value) not in _LIBRARIES and hasattr(value, "__dict__")
            if is_open and not isinstance(value, types.ModuleType):
                yield from self._of_object(value, in_model)

    def _of_object(self, value: Any, in_model: bool) -> Iterator[tuple[str, Any, bool]]:
        yield "", type(value), False
        if in_model or package_of(value) in self._authors:
            yield "", vars(value), in_model
        else:  # What a library keeps in private attributes is mostly a cache.
            public = self._of_names(vars(value), lambda name: not name.startswith("_"))
            yield from ((name, part, False) for name, part in public)

    def _of_code(self, code: Any) -> Iterator[tuple[str, Any]]:
        """Its closure; and what its author keeps in classes and in the globals that it names."""
        if isinstance(code, functools.partial):
            yield from (("", part) for part in (code.func, code.args, code.keywords))
        elif isinstance(code, types.MethodType):
            yield from (("", part) for part in (code.__func__, code.__self__))
        elif isinstance(code, type):
            if any(package_of(base) == "fedgenbench" for base in code.__mro__):
                self._authors |= {package_of(code)} - _LIBRARIES
            if package_of(code) in self._authors:
                yield from self._of_names(vars(code), lambda name: not name.startswith("__"))
                yield "", code.__bases__
        else:
            for name, cell in zip(code.__code__.co_freevars, code.__closure__ or (), strict=True):
                self._keep(name, functools.partial(_contents, cell))
                yield name, tuple(_contents(cell))
            if package_of(code) in self._authors:
                yield from self._of_names(code.__globals__, _named(code.__code__).__contains__)

    def _of_names(self, space: Any, wanted: Callable[[str], bool]) -> list[tuple[str, Any]]:
        def chosen() -> dict[str, Any]:
            return {name: value for name, value in list(space.items()) if wanted(name)}

        self._keep("", lambda: _items(chosen()))
        return list(chosen().items())


def package_of(value: Any) -> str:
    """The top package in which a function or a class is defined, or else the value's class."""
    while isinstance(value, functools.partial):
        value = value.func
    is_code = isinstance(value, type | types.FunctionType | types.MethodType)
    return str((value if is_code else type(value)).__module__).partition(".")[0]


def _is_model(value: Any) -> bool:
    tf, torch = sys.modules.get("tensorflow"), sys.modules.get("torch")
    kinds = (torch.nn.Module, torch.nn.Parameter, torch.optim.Optimizer) if torch else ()
    return isinstance(value, (tf.Module, *kinds) if tf else kinds)


def _same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and isinstance(one, _PLAIN) and one == other)


def _items(mapping: dict[Any, Any]) -> list[Any]:
    """The keys, and then the values."""
    return [*mapping, *mapping.values()]


def _as_dict(items: list[Any]) -> dict[Any, Any]:
    return dict(zip(items[: len(items) // 2], items[len(items) // 2 :], strict=True))


def _refill(container: Any, saved: list[Any]) -> None:
    container.clear()
    fill = container.update if isinstance(container, dict | set) else container.extend
    fill(_as_dict(saved) if isinstance(container, dict) else saved)


def _names(place: _Place) -> list[str]:
    """A place without a name holds attributes, so its keys are the names."""
    if place.name:
        return [place.name]
    with contextlib.suppress(TypeError, ValueError):
        old, new = _as_dict(place.saved), _as_dict(place.read())
        return [str(key) for key in old | new if not _same(old.get(key), new.get(key))]
    return ["an argument"]


def _contents(cell: types.CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # Its variable has no value yet.
        return []


def _named(code: types.CodeType) -> set[str]:
    inner = (_named(part) for part in code.co_consts if isinstance(part, types.CodeType))
    return set(code.co_names).union(*inner)
