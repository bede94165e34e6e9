"""Finds the files of a user's that a source file imports, wherever they lie, and runs none."""

import ast
import contextlib
import functools
import importlib.metadata
import importlib.util
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def names_in(path: Path, package: Sequence[str]) -> Iterator[str]:
    """The full name of all that a file of this package imports. Some may be no modules."""
    for node in ast.walk(ast.parse(path.read_bytes(), path.name)):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                above = package[: len(package) + 1 - level] if level else ()
                base = [*above, module] if module else above
                yield ".".join(base)
                yield from (".".join([*base, alias.name]) for alias in names)
            case ast.Call(function, [ast.Constant(str(name)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield name


def files_behind(
    root: Path, file: Path, *, also: Iterable[str] = (), afresh: bool = False
) -> dict[Path, Path]:
    """`root / file` and the user's files that it imports, directly or not.

    Args:
      root: The folder from which the file's imports start.
      file: Its path below that.
      also: Further modules to start from.
      afresh: Whether a file in `root` goes before a module of its name that is loaded already.

    Returns:
      Where each lies, by the path that it would have below `root`, in order.
    """
    found, seen = {file: root / file}, set()
    pending = [*also, ".".join(file.parts[:-1]), *names_in(root / file, file.parts[:-1])]
    while pending:
        top, *below = (name := pending.pop()).split(".")
        if name in seen or not top.isidentifier() or top == "fedgenbench":
            continue
        seen.add(name)
        beside = [root / top] * (root.name not in _LIBRARY_FOLDERS or top == file.parts[0])
        is_loaded = top in sys.modules and not afresh
        places = [*_places(top), *beside] if is_loaded else [*beside, *_places(top)]
        for path, real in next(filter(None, (_files(top, p, below) for p in places)), {}).items():
            if is_loaded and is_users(top) and (spec := loaded(path)):
                real = Path(spec.origin)  # A folder without `__init__.py` may be one of several.
            if path not in found and real not in found.values():
                found[path] = real
                pending += names_in(real, path.parts[:-1])
    return dict(sorted(found.items()))


def loaded(path: Path) -> Any:
    """The spec of the module with this path, if one is loaded from a source file."""
    name = ".".join(path.with_suffix("").parts).removesuffix(".__init__")
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return (
        spec if spec and str(spec.origin).endswith(".py") and Path(spec.origin).exists() else None
    )


def _files(top: str, place: Path, below: Sequence[str]) -> dict[Path, Path]:
    """Those of a module and of the packages around it, if the outermost is at `place`."""
    found = {}
    for parts in (below[:end] for end in range(len(below) + 1)):
        for ending in ".py", "/__init__.py":
            if (real := Path(f"{place.joinpath(*parts)}{ending}")).is_file():
                found[Path(f"{Path(top, *parts)}{ending}")] = real
    return found


def is_users(module: str) -> bool:
    """Whether it is neither Python's, nor ours, nor an installed library's."""
    return bool(_places(module.partition(".")[0]))


def _places(top: str) -> list[Path]:
    """Where Python finds a top-level module of the user's: its folders, or its file less `.py`."""
    if top in ("", "fedgenbench", "__main__") or top in sys.stdlib_module_names:
        return []
    folders, file = None, None
    if top in sys.modules:
        about = getattr(sys.modules[top], "__dict__", {})  # Asking a lazy module would load it.
        folders, file = about.get("__path__"), about.get("__file__")
    else:
        with contextlib.suppress(ImportError, ValueError):
            if spec := importlib.util.find_spec(top):
                folders, file = spec.submodule_search_locations, spec.origin
    places = [Path(p).resolve() for p in folders or ([file.removesuffix(".py")] if file else ())]
    return [p for p in places if _LIBRARY_FOLDERS.isdisjoint(p.parts) or top in _from_source()]


@functools.cache
def _from_source() -> set[str]:
    """The modules installed from a folder or a repository, which change under one version."""
    modules = set()
    for package in importlib.metadata.distributions():
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        by_conda = "conda" in (package.read_text("INSTALLER") or "")  # It names where it built.
        if origin.keys() & {"dir_info", "vcs_info"} and not by_conda:
            modules |= {path.parts[0].removesuffix(".py") for path in package.files or ()}
    return modules
