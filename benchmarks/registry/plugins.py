"""Finds a user's generator, benchmark or metric, and the code behind it."""

import dataclasses
import functools
import hashlib
import importlib
import importlib.metadata
import os
import struct
import sys
import types
from collections.abc import Iterator, Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks.core import error_format, frameworks, provenance
from fedgenbench.benchmarks.core.specs import Plugin, unknown
from fedgenbench.benchmarks.registry import fingerprints, imports
from fedgenbench.data.errors import InputError

_FIRST_SEEN: dict[tuple[int, Path], tuple[Any, bytes]] = {}
"""Each file's hash as a module or plug-in first had it. Keeping the owner keeps its id unique."""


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
    found = {Path(path.name): path} if path else {}
    try:
        if path:
            found = imports.files_behind(path.parent, Path(path.name), afresh=True)
        module = _import_file(path, found) if path else importlib.import_module(place)
        if hasattr(module, name):
            return _plugin(getattr(module, name), module, reference)
    except InputError as error:
        raise InputError(f"Importing {place} failed: {error}") from None
    except error_format.PLUG_IN_ERRORS as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "torch":
            raise InputError(f"Importing {place} failed: {frameworks.TORCH_CURE}") from None
        cause = error_format.describe(error, list(found.values()))
        raise InputError(f"Importing {place} failed: {cause}") from None
    public = {k: v for k, v in vars(module).items() if not k.startswith("_")}
    offered = [k for k, v in public.items() if not isinstance(v, types.ModuleType)]
    raise unknown(f"{kind} in {place} called", name, offered)


def from_object(value: Any, definition: Any) -> Plugin:
    """A plug-in passed as an object, whose code is the class or function `definition`."""
    module = sys.modules.get(getattr(definition, "__module__", ""))
    if module and module.__name__ != "__main__":
        for name in [name for name, member in vars(module).items() if member is value]:
            if (plugin := _plugin(value, module, f"{module.__name__}:{name}")).sources:
                return plugin
    # No file shows all that a notebook's class or a closure depends on.
    fingerprint = fingerprints.of_class(value) if isinstance(value, type) else b""
    return dataclasses.replace(_plugin(value, module, ""), fingerprint=fingerprint)


def _plugin(value: Any, module: types.ModuleType | None, reference: str) -> Plugin:
    source = Path(str(getattr(module, "__file__", ""))).resolve()
    if module is None or source.suffix != ".py" or not source.is_file():
        return Plugin(value, reference)
    root = source.parents[module.__name__.count(".") + (source.name == "__init__.py")]
    file = source.relative_to(root)
    found = imports.files_behind(root, file, also=_modules_named_in(module))
    from_file = ".py:" in reference
    if reference and (edited := _edited_since_import(found, value, from_file)):
        other = "" if from_file else ", or give the plug-in as file.py:Name, which is read afresh"
        raise InputError(f"{edited} was edited after Python imported it. Restart Python{other}.")
    sources = {path: real.read_bytes() for path, real in found.items()}
    fingerprint = fingerprints.of_sources(sources.values())
    # The same files can hold several of one name: made by a factory, or in a package's modules.
    name = reference.rpartition(":")[2]
    if name != getattr(value, "__name__", None) or len(file.parts) > 1:
        within = file.as_posix() if len(file.parts) > 1 else ""
        fingerprint = hashlib.sha256(fingerprint + f"{within}:{name}".encode()).digest()
    roots = {path: _root_of(path, real) for path, real in found.items()}
    return Plugin(value, reference, fingerprint, file, sources, roots)


def _root_of(path: Path, real: Path) -> Path:
    return real.parents[len(path.parts) - 1]


def _modules_named_in(module: types.ModuleType) -> Iterator[str]:
    """Those behind its globals, which it may have imported by a name that it worked out."""
    for member in list(vars(module).values()):
        if type(member) is types.ModuleType:
            yield member.__name__
        elif issubclass(type(member), type | types.FunctionType):
            yield str(member.__module__)


def _edited_since_import(
    found: Mapping[Path, Path], user: Any = None, just_run: bool = False
) -> Path | None:
    """One of these files that has been edited since it, or the plug-in `user`, was loaded."""
    for path, real in found.items():
        spec = imports.loaded(path)  # Reloading makes a new one.
        if not (spec and real.samefile(spec.origin)):
            continue
        if (id(spec), real) not in _FIRST_SEEN and not just_run and _has_old_bytecode(spec):
            return real
        now = fingerprints.of_sources([real.read_bytes()])
        for owner in [spec] if user is None or just_run else [spec, user]:
            if _FIRST_SEEN.setdefault((id(owner), real), (owner, now))[1] != now:
                return real
    return None


def _has_old_bytecode(spec: Any) -> bool:
    """An import leaves the file's time and size in its bytecode, which shows a later edit."""
    cached, source = Path(spec.cached or ""), Path(spec.origin).stat()
    is_kept_fresh = type(spec.loader) is SourceFileLoader and not sys.dont_write_bytecode
    if not (is_kept_fresh and cached.is_file() and os.access(cached.parent, os.W_OK)):
        return False
    by_hash, *stamp = struct.unpack("<4x3I", cached.read_bytes()[:16].ljust(16))
    return not by_hash and stamp != [int(source.st_mtime) % 2**32, source.st_size]


def _import_file(path: Path, found: Mapping[Path, Path]) -> types.ModuleType:
    """Runs the file afresh, with the modules beside it, which it can import as a script can.

    Its other modules are run again only after an edit, since the caller may be using them.
    """
    folder, source = path.parent, path.read_bytes()
    helpers = {inner: real for inner, real in found.items() if real != path}
    edited = _edited_since_import(helpers)
    for inner, real in helpers.items():
        if edited or real == folder / inner:
            _forget(_root_of(inner, real) / inner.parts[0])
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
