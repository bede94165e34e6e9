"""Identifies code: by its source files, or by its value where no file shows it."""

import ast
import contextlib
import dis
import functools
import hashlib
import io
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

import cloudpickle

from fedgenbench.benchmarks.registry import imports

_REACHING_ANYTHING = {"eval", "exec", "globals", "__import__", "import_module"}
_NOT_BEHAVIOUR = {
    *("__doc__", "__module__", "__annotations__", "__dict__", "__weakref__", "__slotnames__"),
    *("__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__", "_abc_impl"),
    "_cloudpickle_submodules",
}


def of_sources(sources: Iterable[bytes]) -> bytes:
    """A hash of the files' syntax trees, which comments, docstrings and formatting leave alone."""
    return hashlib.sha256(b"".join(map(_syntax_of, sources))).digest()


@functools.lru_cache(256)  # The rows of a line-up share most of their files.
def _syntax_of(source: bytes) -> bytes:
    module = ast.parse(source)
    for node in ast.walk(module):
        for field, value in ast.iter_fields(node):
            if isinstance(value, list):
                setattr(node, field, [part for part in value if not _does_nothing(part)])
    return ast.dump(module).encode()


def _does_nothing(node: Any) -> bool:
    return isinstance(node, ast.Pass) or (
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    )


def of_class(kind: type) -> bytes:
    """A hash of a class and of all that it uses, as they are now; empty if that cannot be told.

    A notebook's class has no file, and a script's depends on what the script has done so far.
    """
    loaded = sys.modules.copy()
    names = loaded.keys() - cloudpickle.list_registry_pickle_by_value()
    users = [loaded[name] for name in names if "." not in name and imports.is_users(name)]
    try:
        with contextlib.ExitStack() as registered:
            for module in {module.__name__: module for module in users}.values():
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
            _Describer(description := io.BytesIO()).dump(kind)
    except Exception:  # Objects describe themselves, and refuse to with any error.
        return b""
    return hashlib.sha256(description.getvalue()).digest()


class _Describer(cloudpickle.Pickler):
    """Leaves out what differs between two definitions of the same. Its output is never loaded."""

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str:  # Equal strings are sometimes one object, and sometimes two.
            return bytearray(value, "utf-8", "surrogatepass")
        if type(value) in (set, frozenset) and all(type(item) is str for item in value):
            return [type(value), *sorted(value)]
        return None

    def reducer_override(self, value: Any) -> Any:
        recipe, kind = super().reducer_override(value), type(value)
        by_value = recipe is not NotImplemented and len(recipe) > 2
        parts: Any
        if by_value and isinstance(value, type):
            # Keras swaps a layer's bases for their `_v1` twins, and back, as graphs are built.
            bases = [
                b.__name__ if b.__module__.startswith("keras.") else b for b in value.__bases__
            ]
            parts = value.__name__, kind, bases, _behaviour(vars(value))
        elif by_value:
            parts = value.__code__, *map(_behaviour, recipe[2])
        elif kind is types.CodeType:
            _check_reach(value)
            parts = value.replace(co_filename="", co_firstlineno=1, co_linetable=b"")
            return cloudpickle.Pickler.dispatch_table[kind](parts)
        elif isinstance(value, types.ModuleType):
            getattr(value, "__file__", None)  # A lazy module changes its name once it has loaded.
            parts = _behaviour(vars(value)) if imports.is_users(value.__name__) else value.__name__
        elif hasattr(kind, "python_function"):  # A tf.function, whose other attributes are caches.
            parts = value.python_function, value.input_signature, value._jit_compile
        elif kind.__module__ == "functools" and hasattr(value, "__wrapped__"):
            parts = value.__wrapped__  # Of a cached function, only the name would be pickled.
        elif kind.__module__ == "_thread":
            parts = "lock"
        else:
            return recipe
        return object, (), [parts]


def _behaviour(members: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return [(name, members[name]) for name in sorted(members.keys() - _NOT_BEHAVIOUR)]


def _check_reach(code: types.CodeType) -> None:
    for step in dis.get_instructions(code):
        name = step.argval if step.opcode in dis.hasname else ""
        is_method = name == "eval" and step.opname != "LOAD_GLOBAL"  # As PyTorch's modules have.
        if (name in _REACHING_ANYTHING and not is_method) or (
            step.opname == "IMPORT_NAME" and imports.is_users(name)
        ):
            raise TypeError("It may use code that no global leads to.")
