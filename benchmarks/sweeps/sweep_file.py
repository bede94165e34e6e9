"""Reads a sweep file."""

import dataclasses
import itertools
import math
import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from fedgenbench.benchmarks.core import npz
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.core.specs import unknown
from fedgenbench.data import toml_types
from fedgenbench.data.errors import InputError

FORMAT_VERSION = 1
_MOST_RUNS = 50_000
SHIPPED = {path.stem: path for path in sorted((Path(__file__).parent / "shipped").glob("*.toml"))}

_KEYS: toml_types.KeyTypes = {
    "format_version": (int, "a whole number"),
    "title": (str, "text in quotes"),
    "benchmark": (str, "a name in quotes"),
    "generators": (list[str], 'a list, as in ["a", "b"]'),
    "metrics": (list[str], 'a list, as in ["file.py:Name"]'),
    "preset": (str, "a name in quotes"),
    "dataset": (str, "a name or path in quotes"),
    "seeds": (list, "a list, as in [0, 1, 2]"),
    "set": (dict, "a [set] table"),
    "grid": (list[dict], "one or more [[grid]] tables"),
    "figure": (dict, "a [figure] table"),
    "part": (list[dict], "one or more [[part]] tables"),
    "reduced": (dict, "a [reduced] table"),
}
_TOP_LEVEL_KEYS = {"format_version", "title", "figure", "part", "reduced"}

DATASET = "dataset"
"""A grid can vary this, as if it were a setting."""
CONDITION = "condition"
"""As a figure's `x`, it gives each column of the table a place."""


class PlotSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The metrics `y` against `x`, with a line for each value of `lines`.

    There is a panel for each metric and each combination of the values of `panels`.
    """

    x: str
    y: Annotated[list[str], msgspec.Meta(min_length=1)]
    lines: str = "generator"
    panels: list[str] = []


@dataclasses.dataclass(frozen=True)
class Part:
    """One benchmark's runs: every generator × seed × grid point, over the `fixed` settings."""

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
    figure: PlotSpec | None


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
        toml_types.check(key, value, _KEYS)
    return fields | {"set": dict(_scoped_names(fields.get("set", {})))}


def _merged(outer: dict[str, Any], inner: dict[str, Any]) -> dict[str, Any]:
    """Overrides the `outer` table's keys with the `inner` one's, but merges their `set` tables."""
    return outer | inner | {"set": outer["set"] | inner["set"]}


def _parse(path: Path, fields: dict[str, Any], reduced: bool) -> Sweep:
    if "format_version" not in fields:
        raise InputError(f"It needs a line `format_version = {FORMAT_VERSION}` before any table.")
    npz.check_version(fields["format_version"], FORMAT_VERSION, path)
    fields = _checked(fields)
    overrides = _checked(fields.get("reduced", {}), _TOP_LEVEL_KEYS - {"figure"})
    if reduced and "reduced" not in fields:
        raise InputError("It has no [reduced] table. Leave --reduced out, or try --preset=smoke.")
    parts = [_merged(fields, _checked(p, _TOP_LEVEL_KEYS)) for p in fields.get("part") or [{}]]
    if reduced:
        fields, parts = _merged(fields, overrides), [_merged(part, overrides) for part in parts]
    return Sweep(
        name=path.stem + "-reduced" * reduced,
        title=fields.get("title", path.stem) + " (reduced)" * reduced,
        parts=[_part(part, path.parent) for part in parts],
        figure=_figure(fields["figure"]) if "figure" in fields else None,
    )


def _part(fields: dict[str, Any], folder: Path) -> Part:
    if "benchmark" not in fields:
        raise InputError('It needs a line `benchmark = "..."` before the first table.')

    def located(name: Any) -> Any:
        """Resolves a path against the sweep file's folder, if it exists there."""
        if not isinstance(name, str):
            raise InputError(f"A data set is a name or a path in quotes, not {name!r}.")
        place = name.rpartition(":")[0] or name
        is_beside = any(mark in place for mark in "./") and (folder / place).exists()
        return os.path.normpath(folder / name) if is_beside else name

    grids = [dict(_scoped_names(grid)) for grid in fields.get("grid") or [{}]]
    runs = sum(math.prod(len(_listed(values)) for values in grid.values()) for grid in grids)
    runs *= len(fields.get("generators") or [""]) * len(fields.get("seeds", [0]))
    if runs > _MOST_RUNS:
        raise InputError(f"It has {runs:,} runs, and the limit is {_MOST_RUNS:,}. Vary less.")
    points = [point for grid in grids for point in _product(grid)]
    return Part(
        benchmark=located(fields["benchmark"]),
        generators=list(map(located, fields.get("generators", []))),
        metrics=list(map(located, fields.get("metrics", []))),
        preset=fields.get("preset", "quick"),
        dataset=located(fields[DATASET]) if DATASET in fields else None,
        seeds=fields.get("seeds", [0]),
        fixed=fields["set"],
        points=[{k: located(v) if k == DATASET else v for k, v in p.items()} for p in points],
    )


def _scoped_names(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Flattens nested tables to dotted names: TOML nests `model.beta = 4`."""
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


def _figure(table: dict[str, Any]) -> PlotSpec:
    lists = {key: _listed(table.get(key, [])) for key in ("y", "panels")}
    usage = 'x = "name", y = ["metric", ...], and maybe lines = "name" and panels = ["name", ...]'
    return toml_types.convert(table | lists, PlotSpec, f"[figure] takes {usage}.")
