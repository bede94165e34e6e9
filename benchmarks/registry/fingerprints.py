"""Hashes of what a plug-in does, which comments, docstrings and formatting leave alone."""

import ast
import copyreg
import dis
import functools
import hashlib
import importlib.util
import sys
import threading
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

_PLAIN = type(None), type(...), bool, int, float, complex, str
_LOCKS = type(threading.Lock()), type(threading.RLock())
_NOT_BEHAVIOUR = {
    *("__doc__", "__module__", "__annotations__", "__dict__", "__weakref__", "__slotnames__"),
    *("__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__", "_abc_impl"),
}
_REACHING_ANYTHING = {"eval", "exec", "globals", "__import__", "import_module"}


def of_sources(sources: Iterable[bytes]) -> bytes:
    """A hash of the files' syntax trees."""
    digest = hashlib.sha256()
    for source in sources:
        module = ast.parse(source)
        for node in ast.walk(module):
            for field, value in ast.iter_fields(node):
                if isinstance(value, list):
                    setattr(node, field, [part for part in value if not _does_nothing(part)])
        digest.update(ast.dump(module).encode())
    return digest.digest()


def _does_nothing(node: Any) -> bool:
    return isinstance(node, ast.Pass) or (
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    )


def of_class(kind: type) -> bytes:
    """A hash of a class and of all that it uses; empty if some of that cannot be told."""
    try:
        return _Hasher().digest(kind)
    except Exception:  # Objects describe themselves, and refuse to with any error.
        return b""


def _is_library(name: str | None) -> bool:
    """Whether a module is Python's, ours or an installed one, so that its name stands for it."""
    package = (name or "__main__").partition(".")[0]
    if package == "__main__":
        return False
    if package == "fedgenbench" or package in sys.stdlib_module_names:
        return True
    if package in sys.modules:
        file = getattr(sys.modules[package], "__file__", None)
    else:
        file = getattr(importlib.util.find_spec(package), "origin", None)
    return bool({"site-packages", "dist-packages"} & set(Path(file or "").parts))


def _library_name(value: Any) -> str | None:
    """The name under which a library offers this very class or function."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not (isinstance(module, str) and isinstance(name, str) and _is_library(module)):
        return None
    if isinstance(value, type) and "<locals>" not in name:
        # Keras swaps a layer's bases for their `_v1` twins, and back, as graphs are built.
        return f"{module.removesuffix('_v1')}.{name}"
    offered = sys.modules.get(module)
    for part in name.split("."):
        offered = getattr(offered, part, None)
    return f"{module}.{name}" if offered is value else None


class _Hasher:
    def __init__(self) -> None:
        # Each value is kept, or a later one could get its id.
        self._known: dict[int, tuple[Any, bytes]] = {}
        self._depth = 0

    def digest(self, value: Any) -> bytes:
        if type(value) in _PLAIN:
            return hashlib.sha256(repr(value).encode()).digest()
        if type(value) in (bytes, bytearray):
            return hashlib.sha256(b"bytes " + value).digest()
        if id(value) not in self._known:
            self._depth += 1
            self._known[id(value)] = value, b"cycle %d" % self._depth
            parts = b"".join(map(self.digest, self._parts(value)))
            self._known[id(value)] = value, hashlib.sha256(parts).digest()
            self._depth -= 1
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> list[Any]:
        """The values that together decide how this one behaves."""
        kind = type(value)
        if kind in (tuple, list):
            return [kind.__name__, *value]
        if kind in (set, frozenset):
            return ["set", *sorted(map(self.digest, value))]
        if kind in (dict, types.MappingProxyType):
            return ["dict", *value.items()]
        if isinstance(value, types.ModuleType):
            getattr(value, "__file__", None)  # A lazy module changes its name once it has loaded.
            return ["module", value.__name__ if _is_library(value.__name__) else _members(value)]
        if name := _library_name(value):
            return ["library", name]
        if isinstance(value, type):
            return ["class", value.__name__, kind, value.__bases__, _members(value)]
        if isinstance(value, types.FunctionType):
            return _function_parts(value)
        if isinstance(value, types.CodeType):
            return _code_parts(value)
        return _object_parts(value)


def _members(owner: Any) -> list[tuple[str, Any]]:
    return [(name, vars(owner)[name]) for name in sorted(vars(owner)) if name not in _NOT_BEHAVIOUR]


def _object_parts(value: Any) -> list[Any]:
    from fedgenbench.federated.api.shared_models import is_model

    kind = type(value)
    if is_model(value):
        raise TypeError("A model that outlives a run may be changed by it.")
    if kind in _LOCKS:
        return [kind]
    if isinstance(value, types.MethodType):
        return [kind, value.__func__, value.__self__]
    if isinstance(value, property):
        return [kind, value.fget, value.fset, value.fdel]
    if isinstance(value, functools.cached_property):
        return [kind, value.func]
    if hasattr(kind, "python_function"):  # A tf.function, whose other attributes are caches.
        return [kind, value.python_function, value.input_signature, value._jit_compile]
    if kind.__module__ in ("builtins", "functools") and hasattr(value, "__wrapped__"):
        return [kind, value.__wrapped__]
    # What `copy.deepcopy` would rebuild it from.
    reducer: Any = copyreg.dispatch_table.get(kind)
    recipe = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(recipe, str):  # A name, which says nothing of what a user's object holds.
        return [kind, recipe, getattr(value, "__module__", None), getattr(value, "__dict__", None)]
    return [kind, *(list(part) if isinstance(part, Iterator) else part for part in recipe)]


def _function_parts(function: types.FunctionType) -> list[Any]:
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    parts = ["function", function.__code__, function.__defaults__, function.__kwdefaults__, closure]
    if not _is_library(function.__globals__.get("__name__")):
        parts += _globals_used(function.__code__, function.__globals__)
    return [*parts, _members(function)]


def _globals_used(code: types.CodeType, scope: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for step in dis.get_instructions(code):
        name = step.argval
        if step.opname == "IMPORT_NAME" and not _is_library(name):
            raise TypeError(f"What {name} holds is known only once it is imported.")
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            if name in _REACHING_ANYTHING or scope.get(name) is importlib:
                raise TypeError(f"`{name}` can use code that no name leads to.")
            if name in scope:
                yield name, scope[name]
        elif isinstance(name, types.CodeType):
            yield from _globals_used(name, scope)


def _code_parts(code: types.CodeType) -> list[Any]:
    """Line breaks add NOPs and a docstring renumbers the constants, so neither is hashed."""
    bytecode: Any = dis.Bytecode(code)
    steps = [step for step in bytecode if step.opname not in ("NOP", "EXTENDED_ARG")]

    def position(offset: int) -> int:
        return sum(step.offset < offset for step in steps)

    def argument(step: dis.Instruction) -> Any:
        if step.opcode in dis.hasconst:
            return code.co_consts[step.arg or 0]
        return position(step.argval) if step.opcode in dis.hasjrel else step.argrepr or step.arg

    handlers = [
        (position(entry.start), position(entry.end), position(entry.target))
        for entry in bytecode.exception_entries
    ]
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    signature = counts, code.co_varnames, code.co_freevars, code.co_flags
    return ["code", signature, handlers, [(step.opname, argument(step)) for step in steps]]
