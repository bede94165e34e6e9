"""Finds a user's generator, benchmark or metric, and the code behind it."""

import ast
import dataclasses
import functools
import hashlib
import importlib
import importlib.metadata
import marshal
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks import blame
from benchmarks.definitions import Plugin, unknown
from data.errors import InputError
from federated import startup


def require_tff() -> None:
    if not startup.tff_is_installed():
        raise InputError(f"TensorFlow Federated is not installed. Run: {startup.TFF_INSTALL_LINE}")


def require_tensorflow() -> None:
    require_tff()
    startup.load_tensorflow()


def is_reference(name: str) -> bool:
    return ":" in name or name.endswith(".py")


@functools.cache
def _entry_points() -> Any:
    return importlib.metadata.entry_points()


def installed(kind: str) -> Mapping[str, str]:
    """The `module:Name` of each generator, benchmark or metric that a package declares."""
    found: dict[str, str] = {}
    for entry in _entry_points().select(group=f"fedgenbench.{kind}s"):
        if found.setdefault(entry.name, entry.value) != entry.value:
            raise InputError(
                f"Two packages declare the {kind} {entry.name}: {found[entry.name]} and "
                f"{entry.value}. Uninstall one."
            )
    return found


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
    except blame.PLUG_IN_ERRORS as error:
        raise InputError(f"Importing {place} failed: {blame.describe(error, code)}") from None
    if not hasattr(module, name):
        public = {k: v for k, v in vars(module).items() if not k.startswith("_")}
        offered = [k for k, v in public.items() if not isinstance(v, types.ModuleType)]
        raise unknown(f"{kind} in {place} called", name, offered)
    return _plugin(getattr(module, name), module, reference)


def given(value: Any, definition: Any) -> Plugin:
    """A plug-in that was passed as an object, and whose code is the class or function given."""
    module = sys.modules.get(getattr(definition, "__module__", ""))
    name, reference = getattr(value, "__name__", ""), ""
    if module and module.__name__ != "__main__" and getattr(module, name, None) is value:
        reference = f"{module.__name__}:{name}"
    plugin = _plugin(value, module, reference)
    # A file does not show what a notebook has redefined, nor what a closure holds.
    digest = hashlib.sha256(plugin.digest + b"".join(_in_memory(definition))).digest()
    return plugin if reference and plugin.code else dataclasses.replace(plugin, digest=digest)


def _plugin(value: Any, module: types.ModuleType | None, reference: str) -> Plugin:
    file = str(getattr(module, "__file__", ""))
    if module is None or not file.endswith(".py") or not Path(file).is_file():
        return Plugin(value, reference, None, {}, b"")
    own = Path(file).resolve()
    root = own.parents[module.__name__.count(".") + (own.name == "__init__.py")]
    sources = {path.relative_to(root): path.read_bytes() for path in _source_files(own, root)}
    return Plugin(
        value, reference, root, sources, hashlib.sha256(b"".join(sources.values())).digest()
    )


def _in_memory(definition: Any) -> Iterator[bytes]:
    members = [definition]
    if isinstance(definition, type):
        own = [kind for kind in definition.__mro__ if kind.__module__ == definition.__module__]
        members = [
            member
            for kind in own
            for name, member in vars(kind).items()
            if hasattr(member, "__code__") or not name.startswith("_")
        ]
    for member in members:
        if not hasattr(member, "__code__"):
            yield repr(member).encode()
            continue
        yield marshal.dumps(member.__code__, 2)
        named = [member.__globals__.get(name) for name in member.__code__.co_names]
        held = [*named, *(cell.cell_contents for cell in member.__closure__ or ())]
        yield repr([v for v in held if isinstance(v, int | float | str | tuple)]).encode()


def _import_file(path: Path, code: Sequence[Path]) -> types.ModuleType:
    """Runs the file afresh, with the modules beside it, which it can import as a script can."""
    source = path.read_bytes()
    stale = {f"{own.relative_to(path.parent).parts[0]}".removesuffix(".py") for own in code}
    for name, loaded in list(sys.modules.items()):
        if (
            name.partition(".")[0] in stale
            and Path(getattr(loaded, "__file__", None) or "") in code
        ):
            del sys.modules[name]
    # Named by its content, so that it has the same name on every machine.
    module = types.ModuleType(f"_plugin_{hashlib.sha256(source).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    make_importable(path.parent)
    # Compiled here, because Python's bytecode cache misses an edit made within the same second.
    exec(compile(source, path, "exec"), vars(module))
    return module


def make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # Last, so that it hides nothing.
    importlib.invalidate_caches()


def _source_files(own: Path, project: Path) -> list[Path]:
    """A file, and those that it imports, directly or not, from the same project."""
    found, pending = {own}, [own]
    while pending:
        path = pending.pop()
        for imported in _imported_paths(path, project):
            for candidate in imported.with_suffix(".py"), imported / "__init__.py":
                if candidate.is_file() and candidate not in found:
                    found.add(candidate)
                    pending.append(candidate)
    packages = (
        project / folder / "__init__.py" for folder in own.relative_to(project).parents[:-1]
    )
    return sorted(found.union(path for path in packages if path.is_file()))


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
