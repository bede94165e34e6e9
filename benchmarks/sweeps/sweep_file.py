"""Reads a sweep file."""

import dataclasses
import itertools
import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks.core import npz
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.core.specs import unknown
from fedgenbench.data.errors import InputError

FORMAT_VERSION = 1
SHIPPED = {path.stem: path for path in sorted((Path(__file__).parent / "shipped").glob("*.toml"))}

_KEYS: Mapping[str, tuple[type, str]] = {
    "format_version": (int, "a whole number"),
    "title": (str, "text in quotes"),
    "benchmark": (str, "a name in quotes"),
    "generators": (list, 'a list, as in ["a", "b"]'),
    "metrics": (list, 'a list, as in ["file.py:Name"]'),
    "preset": (str, "a name in quotes"),
    "dataset": (str, "a name or path in quotes"),
    "seeds": (list, "a list, as in [0, 1, 2]"),
    "set": (dict, "a [set] table"),
    "grid": (list, "one or more [[grid]] tables"),
    "figure": (dict, "a [figure] table"),
    "part": (list, "one or more [[part]] tables"),
    "reduced": (dict, "a [reduced] table"),
}
_ITEMS = {"generators": str, "metrics": str, "grid": dict, "part": dict}
_ONLY_AT_THE_TOP = {"format_version", "title", "figure", "part", "reduced"}

DATASET = "dataset"
"""A grid can vary this, as if it were a setting."""


@dataclasses.dataclass(frozen=True)
class Figure:
    """The metrics `y` against `x`, with a line for each value of `lines`.

    There is a panel for each metric and each combination of the values of `panels`.
    """

    x: str
    y: list[str]
    lines: str = "generator"
    panels: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Part:
    """Each generator runs with each seed at each point, on top of the `fixed` settings."""

    benchmark: str
    generators: list[str]
    metrics: list[str]
    preset: str
    dataset: str | None
    seeds: list[int]
    fixed: Settings
    points: list[Settings]


@dataclasses.dataclass(frozen=True)
class Sweep:
    name: str
    title: str
    parts: list[Part]
    figure: Figure | None


def read(name_or_path: str, reduced: bool = False) -> Sweep:
    path = SHIPPED.get(name_or_path) or Path(name_or_path).expanduser()
    if not path.is_file():
        raise unknown("sweep or file", name_or_path, SHIPPED, ", or give a TOML file's path")
    try:
        return _parse(path, tomllib.loads(path.read_text("utf-8-sig")), reduced)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it in that encoding.") from None
    except (OSError, tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"Cannot use the sweep file {path}: {error}") from None


def _checked(fields: dict[str, Any], forbidden: Iterable[str] = ()) -> dict[str, Any]:
    allowed = [key for key in _KEYS if key not in forbidden]
    for key, value in fields.items():
        if key not in allowed:
            raise unknown("key", key, allowed)
        kind, description = _KEYS[key]
        if not isinstance(value, kind):
            raise InputError(f"`{key}` must be {description}, not {value!r}.")
        if key in _ITEMS and not all(isinstance(item, _ITEMS[key]) for item in fields[key]):
            raise InputError(f"`{key}` must be {description}.")
    return fields | {"set": dict(_scoped_names(fields.get("set", {})))}


def _over(outer: dict[str, Any], inner: dict[str, Any]) -> dict[str, Any]:
    """An inner table's keys replace the outer ones, but its `set` adds to theirs."""
    return outer | inner | {"set": outer["set"] | inner["set"]}


def _parse(path: Path, fields: dict[str, Any], reduced: bool) -> Sweep:
    if "format_version" not in fields:
        raise InputError(f"It needs a line `format_version = {FORMAT_VERSION}` before any table.")
    npz.check_version(fields["format_version"], FORMAT_VERSION, path)
    fields = _checked(fields)
    smaller = _checked(fields.get("reduced", {}), _ONLY_AT_THE_TOP - {"figure"})
    if reduced and "reduced" not in fields:
        raise InputError("It has no [reduced] table. Leave --reduced out, or try --preset=smoke.")
    parts = [_over(fields, _checked(own, _ONLY_AT_THE_TOP)) for own in fields.get("part") or [{}]]
    if reduced:
        fields, parts = _over(fields, smaller), [_over(part, smaller) for part in parts]
    return Sweep(
        name=path.stem + "-reduced" * reduced,
        title=fields.get("title", path.stem) + " (reduced)" * reduced,
        parts=[_part(own, path.parent) for own in parts],
        figure=_figure(fields["figure"]) if "figure" in fields else None,
    )


def _part(fields: dict[str, Any], folder: Path) -> Part:
    if "benchmark" not in fields:
        raise InputError('It needs a line `benchmark = "..."` before the first table.')

    def located(name: Any) -> Any:
        """A path is looked for beside the sweep file first."""
        if not isinstance(name, str):
            raise InputError(f"A data set is a name or a path in quotes, not {name!r}.")
        place = name.rpartition(":")[0] or name
        is_beside = any(mark in place for mark in "./") and (folder / place).exists()
        return os.path.normpath(folder / name) if is_beside else name

    grids = fields.get("grid") or [{}]
    points = [point for grid in grids for point in _product(dict(_scoped_names(grid)))]
    return Part(
        benchmark=located(fields["benchmark"]),
        generators=list(map(located, fields.get("generators", []))),
        metrics=list(map(located, fields.get("metrics", []))),
        preset=fields.get("preset", "quick"),
        dataset=located(fields[DATASET]) if DATASET in fields else None,
        seeds=fields.get("seeds", [0]),
        fixed=fields["set"],
        points=[{k: located(v) if k == DATASET else v for k, v in own.items()} for own in points],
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
    panels = _listed(table.get("panels", []))
    named = y and all(isinstance(name, str) for name in (x, lines, *y, *panels))
    if not named or table.keys() - {"x", "y", "lines", "panels"}:
        raise InputError(
            '[figure] takes x = "name", y = ["metric", ...], and maybe lines = "name" and '
            'panels = ["name", ...].'
        )
    return Figure(str(x), y, lines, panels)
