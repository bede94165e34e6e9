"""Loads a user's generator."""

import ast
import dataclasses
import functools
import hashlib
import importlib
import inspect
import sys
import traceback
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.definitions import Benchmark, Generator, unknown
from benchmarks.settings import Setting, Settings, scope, scoped
from data.errors import InputError
from federated import startup


def require_tensorflow() -> None:
    if not startup.tff_is_installed():
        raise InputError(f"TensorFlow Federated is not installed. Run: {startup.TFF_INSTALL_LINE}")
    startup.load_tensorflow()


def adopt(benchmark: Benchmark, which: str | type) -> Generator:
    """Makes a row of a `Model` or `Protocol` subclass, or of `file.py:Name` or `module:Name`."""
    require_tensorflow()
    from federated.protocol import Protocol
    from models.base import Model

    found = _import_class(which) if isinstance(which, str) else which
    if not (isinstance(found, type) and issubclass(found, Model | Protocol)):
        raise InputError(f"{which} must be a subclass of fedgenbench.Model or .Protocol.")
    name = found.__name__
    if any(name == generator.name for generator in benchmark.generators):
        raise InputError(f"{name} is the name of a built-in generator. Rename your class.")
    try:
        declared = {
            k: v if isinstance(v, Setting) else Setting(v) for k, v in found.settings.items()
        }
    except (TypeError, AttributeError) as error:
        raise InputError(f"{name}.settings must map names to settings. {error}") from None
    own = scoped("model", **declared)
    if issubclass(found, Model):
        generator = benchmark.adopt(found, name, own)
    else:
        generator = Generator(name, "", functools.partial(construct, found), own)
    summary = inspect.cleandoc(found.__doc__ or "Your own generator.").splitlines()[0]
    return dataclasses.replace(generator, summary=summary, code=_source_files(found), origin=found)


def construct(kind: type, spec: Any, settings: Settings) -> Any:
    """Builds a model or a protocol from its `model.*` settings."""
    return kind(spec, **scope(settings, "model"))


def _import_class(reference: str) -> Any:
    place, _, name = reference.rpartition(":")
    if not place or not name:
        raise InputError(f"Name the class too: --generator={reference.strip(':')}:Name.")
    is_file = place.endswith(".py")
    if is_file and not Path(place).expanduser().is_file():
        raise InputError(f"There is no file {place}.")
    try:
        module = (
            _import_file(Path(place).expanduser()) if is_file else importlib.import_module(place)
        )
    except Exception as error:
        where = authors_line(error, [Path(place).expanduser().resolve()]) if is_file else ""
        raise InputError(f"Importing {place} failed: {describe(error)}{where}") from None
    if not hasattr(module, name):
        classes = [
            k for k, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__
        ]
        raise unknown(f"class in {place} called", name, classes)
    return getattr(module, name)


def _import_file(path: Path) -> types.ModuleType:
    """Runs the file afresh. Like a script, it can import the modules beside it."""
    path = path.resolve()
    module = types.ModuleType(f"_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # Last, so that it hides nothing.
    # Compiled here, because Python's bytecode cache misses an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _source_files(kind: type) -> list[Path]:
    """The class's own file, and those that it imports, directly or not, from the same project."""
    module = sys.modules.get(kind.__module__)
    if not str(getattr(module, "__file__", "")).endswith(".py"):
        return []
    own = Path(str(module and module.__file__)).resolve()
    project = own.parents[kind.__module__.count(".") + (own.name == "__init__.py")]
    found, pending = {own}, [own]
    while pending:
        path = pending.pop()
        for imported in _imported_paths(path, project):
            for candidate in imported.with_suffix(".py"), imported / "__init__.py":
                if candidate.is_file() and candidate not in found:
                    found.add(candidate)
                    pending.append(candidate)
    return sorted(found)


def _imported_paths(path: Path, project: Path) -> Iterator[Path]:
    """Where each import in a file would lie, less its suffix, if it were part of `project`."""
    installed = project.name == "site-packages"  # Then only its own package is the project.
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            base, names = project, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = path.parents[node.level - 1] if node.level else project
            names = [f"{node.module or ''}.{alias.name}".strip(".") for alias in node.names]
        else:
            continue
        for parts in (name.split(".") for name in names):
            foreign = base == project and parts[0] != path.relative_to(project).parts[0]
            if not (installed and foreign) and parts[0] != "fedgenbench":
                yield from (base.joinpath(*parts[: end + 1]) for end in range(len(parts)))


def describe(error: BaseException) -> str:
    """An error's type and the start of its message, on one line."""
    message = " ".join(str(error).split())
    return f"{type(error).__name__}: {message[:400]}" if message else type(error).__name__


def authors_line(error: BaseException, code: Sequence[Path]) -> str:
    """Points to the innermost line of a plug-in that the error passed through, if any."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if Path(frame.filename).resolve() in code:
            return f" (at {Path(frame.filename).name}, line {frame.lineno}: {frame.line})"
    return ""
