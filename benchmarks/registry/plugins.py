"""Finds a user's generator, benchmark or metric, and the code behind it."""

import ast
import dataclasses
import functools
import hashlib
import importlib
import importlib.metadata
import os
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks.core import error_format, frameworks, provenance
from fedgenbench.benchmarks.core.specs import Plugin, unknown
from fedgenbench.benchmarks.registry import fingerprints
from fedgenbench.data.errors import InputError

_LOADED: dict[int, tuple[Any, bytes]] = {}  # Each imported plug-in, as it first was.


def is_reference(name: str) -> bool:
    return ":" in name or name.endswith(".py")


@functools.cache
def entry_points() -> Any:
    return importlib.metadata.entry_points()


def installed(kind: str) -> Mapping[str, str]:
    """The `module:Name` of each generator, benchmark or metric that a package declares."""
    references: dict[str, str] = {}
    for entry in entry_points().select(group=f"fedgenbench.{kind}s"):
        if references.setdefault(entry.name, entry.value) != entry.value:
            raise InputError(
                f"Two packages declare the {kind} {entry.name}: {references[entry.name]} and "
                f"{entry.value}. Uninstall one."
            )
    return references


def load(kind: str, reference: str) -> Plugin:
    """Imports `file.py:Name` or `module:Name`."""
    place, _, name = reference.rpartition(":")
    if not place or not name:
        raise InputError(f"Name the class too: --{kind}={reference.strip(':')}:Name.")
    path = Path(place).expanduser().resolve() if place.endswith(".py") else None
    if path and not path.is_file():
        raise InputError(f"There is no file {place}.")
    code: Sequence[Path] = [path] if path else []
    try:
        if path:
            code = _source_files(path, path.parent)
        module = _import_file(path, code) if path else importlib.import_module(place)
    except InputError as error:
        raise InputError(f"Importing {place} failed: {error}") from None
    except error_format.PLUG_IN_ERRORS as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "torch":
            raise InputError(f"Importing {place} failed: {frameworks.TORCH_CURE}") from None
        raise InputError(
            f"Importing {place} failed: {error_format.describe(error, code)}"
        ) from None
    if not hasattr(module, name):
        public = {k: v for k, v in vars(module).items() if not k.startswith("_")}
        offered = [k for k, v in public.items() if not isinstance(v, types.ModuleType)]
        raise unknown(f"{kind} in {place} called", name, offered)
    return _plugin(getattr(module, name), module, reference)


def from_object(value: Any, definition: Any) -> Plugin:
    """A plug-in passed as an object, whose code is the class or function `definition`."""
    module = sys.modules.get(getattr(definition, "__module__", ""))
    if module and module.__name__ != "__main__":
        for name in (name for name, member in vars(module).items() if member is value):
            if (plugin := _plugin(value, module, f"{module.__name__}:{name}")).sources:
                return plugin
    # No file shows all that a notebook's class or a closure depends on, so it is never reused.
    # Its fingerprint still lets the runs of an unchanged class share a row.
    fingerprint = fingerprints.of_class(value) if isinstance(value, type) else b""
    plugin = _plugin(value, module, "")
    return dataclasses.replace(plugin, digest=os.urandom(32), fingerprint=fingerprint)


def _plugin(value: Any, module: types.ModuleType | None, reference: str) -> Plugin:
    file = str(getattr(module, "__file__", ""))
    if module is None or not file.endswith(".py") or not Path(file).is_file():
        return Plugin(value, reference, None, {}, b"")
    source = Path(file).resolve()
    root = source.parents[module.__name__.count(".") + (source.name == "__init__.py")]
    sources = {path.relative_to(root): path.read_bytes() for path in _source_files(source, root)}
    digest = hashlib.sha256(b"".join(sources.values())).digest()
    fingerprint = fingerprints.of_sources(sources.values())
    if (
        reference
        and ".py:" not in reference
        and _LOADED.setdefault(id(value), (value, fingerprint))[1] != fingerprint
    ):
        raise InputError(
            f"{reference} was edited after Python imported it. Restart Python, or give it as "
            "file.py:Name, which is read afresh each time."
        )
    return Plugin(value, reference, root, sources, digest, fingerprint, source.relative_to(root))


def _import_file(path: Path, code: Sequence[Path]) -> types.ModuleType:
    """Runs the file afresh, with the modules beside it, which it can import as a script can."""
    folder, source = path.parent, path.read_bytes()
    for name in {file.relative_to(folder).parts[0] for file in code if file != path}:
        _forget(folder / name)
    # Named by its content, so that it has the same name on every machine.
    module = types.ModuleType(f"_plugin_{hashlib.sha256(source).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    make_importable(folder)
    caching = sys.dont_write_bytecode
    # Ahead of other plug-ins' folders. Cached bytecode would miss an edit within the same second.
    sys.path[:], sys.dont_write_bytecode = [str(folder), *sys.path], True
    try:
        exec(compile(source, path, "exec"), vars(module))
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = caching
    return module


def _forget(neighbour: Path) -> None:
    """Unloads an older or another module of this name, unless it is one of Python's or ours."""
    name = neighbour.name.removesuffix(".py")
    origin = Path(getattr(sys.modules.get(name), "__file__", None) or neighbour)
    is_installed = "site-packages" in origin.parts and not origin.is_relative_to(neighbour.parent)
    if name == "fedgenbench" or name in sys.stdlib_module_names or is_installed:
        raise InputError(f"{neighbour} has the name of a package that is in use. Rename it.")
    for loaded in [key for key in sys.modules if key.partition(".")[0] == name]:
        del sys.modules[loaded]


def make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # Last, so that it hides nothing.
    if (provenance.ROOT / "setup.cfg").exists():  # A clone's `models` must not hide the user's.
        sys.path.sort(key=lambda entry: Path(entry).resolve() == provenance.ROOT)
    importlib.invalidate_caches()


def _source_files(start: Path, project: Path) -> list[Path]:
    """A file, and those that it imports, directly or not, from the same project."""
    files, pending = {start}, [start]
    while pending:
        path = pending.pop()
        for imported in _imported_paths(path, project):
            for candidate in imported.with_suffix(".py"), imported / "__init__.py":
                if candidate.is_file() and candidate not in files:
                    files.add(candidate)
                    pending.append(candidate)
    packages = (
        project / folder / "__init__.py" for folder in start.relative_to(project).parents[:-1]
    )
    return sorted(files.union(path for path in packages if path.is_file()))


def _imported_paths(path: Path, project: Path) -> Iterator[Path]:
    """Where each import in a file would lie, less its suffix, if it were part of `project`."""
    installed = project.name == "site-packages"  # Then only its own package is the project.
    for node in ast.walk(ast.parse(path.read_bytes(), path.name)):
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
