"""Reads a sweep file."""

import dataclasses
import itertools
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from benchmarks import archive
from benchmarks.definitions import unknown
from benchmarks.settings import Settings
from data.errors import InputError

FORMAT_VERSION = 1
SHIPPED = {path.stem: path for path in sorted((Path(__file__).parent / "shipped").glob("*.toml"))}

_KEYS: Mapping[str, tuple[type, str]] = {
    "format_version": (int, "a whole number"),
    "title": (str, "text in quotes"),
    "benchmark": (str, "a name in quotes"),
    "generators": (list, 'a list, as in ["a", "b"]'),
    "preset": (str, "a name in quotes"),
    "dataset": (str, "a name or path in quotes"),
    "seeds": (list, "a list, as in [0, 1, 2]"),
    "set": (dict, "a [set] table"),
    "grid": (list, "one or more [[grid]] tables"),
    "figure": (dict, "a [figure] table"),
}


@dataclasses.dataclass(frozen=True)
class Figure:
    """A panel for each metric in `y`, against `x`, with a line for each value of `lines`."""

    x: str
    y: list[str]
    lines: str = "generator"


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Each generator runs with each seed at each point, on top of the `fixed` settings."""

    name: str
    title: str
    benchmark: str
    generators: list[str]
    preset: str
    dataset: str | None
    seeds: list[int]
    fixed: Settings
    points: list[Settings]
    figure: Figure | None


def read(name_or_path: str) -> Sweep:
    path = SHIPPED.get(name_or_path) or Path(name_or_path).expanduser()
    if not path.is_file():
        raise unknown("sweep or file", name_or_path, SHIPPED, ", or give a TOML file's path")
    try:
        return _parse(path, tomllib.loads(path.read_text("utf-8-sig")))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it in that encoding.") from None
    except (OSError, tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"Cannot use the sweep file {path}: {error}") from None


def _parse(path: Path, fields: dict[str, Any]) -> Sweep:
    for key in ("format_version", "benchmark"):
        if key not in fields:
            raise InputError(f"It needs a line `{key} = ...` before the first table.")
    archive.check_version(fields["format_version"], FORMAT_VERSION, path)
    for key, value in fields.items():
        if key not in _KEYS:
            raise unknown("key", key, _KEYS)
        if not isinstance(value, _KEYS[key][0]):
            raise InputError(f"`{key}` must be {_KEYS[key][1]}, not {value!r}.")
    generators, grids = fields.get("generators", []), fields.get("grid") or [{}]
    for key, items, kind in (("generators", generators, str), ("grid", grids, dict)):
        if not all(isinstance(item, kind) for item in items):
            raise InputError(f"`{key}` must be {_KEYS[key][1]}.")
    return Sweep(
        name=path.stem,
        title=fields.get("title", path.stem),
        benchmark=fields["benchmark"],
        generators=generators,
        preset=fields.get("preset", "quick"),
        dataset=fields.get("dataset"),
        seeds=fields.get("seeds", [0]),
        fixed=dict(_scoped_names(fields.get("set", {}))),
        points=[point for grid in grids for point in _product(dict(_scoped_names(grid)))],
        figure=_figure(fields["figure"]) if "figure" in fields else None,
    )


def _scoped_names(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads `model.beta = 4` as a table inside a table."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _scoped_names(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _product(grid: Mapping[str, Any]) -> list[Settings]:
    if empty := [name for name, values in grid.items() if values == []]:
        raise InputError(f"The grid gives no values for {empty[0]}.")
    combinations = itertools.product(*map(_listed, grid.values()))
    return [dict(zip(grid, values, strict=True)) for values in combinations]


def _figure(table: Mapping[str, Any]) -> Figure:
    x, y, lines = table.get("x"), _listed(table.get("y")), table.get("lines", "generator")
    named = y and all(isinstance(name, str) for name in (x, lines, *y))
    if not named or table.keys() - {"x", "y", "lines"}:
        raise InputError('[figure] takes x = "name", y = ["metric", ...] and maybe lines = "name".')
    return Figure(str(x), y, lines)
