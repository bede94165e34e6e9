"""Reads and writes a schema as TOML."""

import dataclasses
import datetime
import math
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import pandas as pd
import tomlkit
from msgspec import Meta

from fedgenbench.data import files, toml_types
from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import cells, lines
from fedgenbench.data.tables.headers import name_key
from fedgenbench.data.tables.schema import DAY, DURATION, MOST_CODES, Column, Cost, Schema

FORMAT_VERSION = 3
DEFAULT_BINS = 32
MOST_DECIMALS = 120


def _weights(count: int) -> Any:
    weight = Annotated[float, Meta(ge=0, le=1e9)]
    return Annotated[list[weight], Meta(min_length=count, max_length=count)]


_RANGE = ("values", "minimum", "maximum", "bins", "missing")
_BINNING = ("markers", "scale", "edges", "step")
_CALENDAR = ("monthly", "hours", "weekdays", "after")
_KEYS = {
    "category": ("categories", "other", "missing", "lenient"),
    "number": (*_RANGE, "decimals", "prefix", "suffix", *_BINNING, "decimal_comma", "lenient"),
    "date": (*_RANGE, "format", *_BINNING, *_CALENDAR, "lenient"),
    "identifier": (),
}
_TYPES: toml_types.KeyTypes = {
    **dict.fromkeys(("name", "kind", "other", "label"), (str, "text in quotes")),
    **dict.fromkeys(("prefix", "suffix", "format", "after"), (str, "text in quotes")),
    **dict.fromkeys(("format_version", "bins", "decimals"), (int, "a whole number")),
    **dict.fromkeys(("categories", "values", "column", "edges"), (list, "a list")),
    **dict.fromkeys(("missing", "inferred", "monthly"), (bool, "true or false")),
    **dict.fromkeys(("decimal_comma", "lenient"), (bool, "true or false")),
    **dict.fromkeys(("minimum", "maximum"), (Any, "a number or a date")),
    "markers": (list[str], "a list of texts in quotes"),
    "scale": (Literal["linear", "log"], '"linear" or "log"'),
    "step": (Annotated[float, Meta(gt=0, le=1e300)], "a number above 0"),
    "hours": (_weights(24), "24 weights from 0 to 1e9"),
    "weekdays": (_weights(7), "7 weights from 0 to 1e9"),
    "cost": (Cost, "left as it was written"),
    "rows": (Annotated[int, Meta(ge=1, le=lines.MOST_ROWS)], f"1 to {lines.MOST_ROWS} or left out"),
}
_WRITTEN_IF_EMPTY = ("missing", "categories", "decimals", "minimum", "maximum")
_WARNING = """\
# This schema was read off the data, so the privacy guarantee does not cover it: a rare category or
# a bound can reveal a person. Replace them with what is public knowledge, and then delete the next
# line.
inferred = true
"""


def as_text(schema: Schema) -> str:
    """The schema as TOML, in the oldest version that can hold it.

    Stored runs hash this text, so not a byte of it may change.
    """
    tables = list(map(_as_table, schema.columns))
    version = FORMAT_VERSION if schema.cost else max(map(_version, tables))
    document = tomlkit.parse(f"format_version = {version}\n{_WARNING * schema.inferred}")
    document.update({key: value for key in ("rows", "label") if (value := getattr(schema, key))})
    if schema.cost:
        document["cost"] = dataclasses.asdict(schema.cost)
        document["cost"].comment(
            "Of learning this from the data. Keep it, or ε will not cover that."
        )
    document["column"] = tables
    return document.as_string()


def _version(table: dict[str, Any]) -> int:
    if table.keys() & {"decimal_comma", "lenient"}:
        return 3
    later = table.keys() & {*_BINNING, *_CALENDAR}
    return 2 if later or table.get("decimals", 0) > 15 or table.get("format") == DURATION else 1


def _as_table(column: Column) -> dict[str, Any]:
    keys = "name", "kind", *_KEYS[column.kind]
    fields = {key: getattr(column, "categories" if key == "markers" else key) for key in keys}
    for key in fields.keys() & {"values", "edges"}:
        fields[key] = [_literal(column, value) for value in fields[key]]
    for key in fields.keys() & {"minimum", "maximum"}:
        fields[key] = _literal(column, fields[key]) if column.bins else None
    for key in fields.keys() & {"hours", "weekdays"}:
        fields[key] = list(map(_number, fields[key]))
    fields |= {
        "step": column.step and _number(column.step),
        "scale": "log" * (column.scale == "log"),
    }
    if column.edges:
        del fields["bins"]
    return {k: v for k, v in fields.items() if v or (k in _WRITTEN_IF_EMPTY and v is not None)}


def _in_days(after: str, form: str) -> bool:
    return bool(after) or form == DURATION


def _number(value: float) -> Any:
    return tomlkit.value(repr(float(value)).removesuffix(".0"))


def _literal(column: Column, value: float) -> Any:
    """A TOML number or date, without a needless `.0` or midnight."""
    if _in_days(column.after, column.format):
        return _number(round(value / DAY, 7))
    if column.kind == "date":
        moment = pd.Timestamp(round(value), unit="s")
        return tomlkit.value(moment.isoformat().removesuffix("T00:00:00"))
    return _number(value)


def from_text(text: str) -> Schema:
    return _schema(tomllib.loads(text))


def read(path: Path) -> Schema:
    try:
        content = path.read_bytes()
        return dataclasses.replace(from_text(files.decoded(content)[0]), source_bytes=content)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot use the schema {path}: {error}") from None


def _check_keys(fields: Any, allowed: tuple[str, ...], where: str) -> None:
    for key, value in fields.items():
        if key not in allowed:
            raise ValueError(f"{where} has the key `{key}`, but takes only {', '.join(allowed)}.")
        toml_types.check(key, value, _TYPES, f"{where}: ")


def _schema(fields: dict[str, Any]) -> Schema:
    version = fields.get("format_version")
    if version not in range(1, FORMAT_VERSION + 1):
        newer = isinstance(version, int) and version > FORMAT_VERSION
        raise ValueError("Upgrade fedgenbench." if newer else "It must begin `format_version = 3`.")
    _check_keys(
        fields, ("format_version", "inferred", "rows", "label", "cost", "column"), "The file"
    )
    columns = [_column(table, number) for number, table in enumerate(fields.get("column", []), 1)]
    keys = [name_key(column.name) for column in columns]
    if len(set(keys)) < len(keys) or not 0 < len(keys) <= cells.MOST_COLUMNS:
        raise ValueError(f"It needs 1 to {cells.MOST_COLUMNS} [[column]] tables of distinct names.")
    _check_order(columns)
    cost = msgspec.convert(fields.get("cost"), Cost | None)
    if cost and not (cost.rho >= 0 and cost.delta >= 0):
        raise ValueError("Its `cost` must be left as it was written.")
    plain = {key: fields[key] for key in fields.keys() & {"label", "rows", "inferred"}}
    return Schema(columns, cost=cost, **plain)


def _check_order(columns: list[Column]) -> None:
    starts = {column.name: column.after for column in columns if column.kind == "date"}
    for later in starts:
        chain = [later]
        while start := starts[chain[-1]]:
            if start not in starts or start in chain:
                raise ValueError(f"The column {later} must come `after` another date, in no ring.")
            chain.append(start)


def _column(fields: Any, number: int) -> Column:
    if not isinstance(fields, dict) or "name" not in fields or str(fields.get("kind")) not in _KEYS:
        raise ValueError(f"[[column]] {number} needs a `name`, and a `kind` of {', '.join(_KEYS)}.")
    where, kind = f"The column {fields['name']}", fields["kind"]
    _check_keys(fields, ("name", "kind", *_KEYS[kind]), where)
    kwargs: dict[str, Any] = {"format": "%Y-%m-%d", **fields} if kind == "date" else dict(fields)
    if kind == "category":
        kwargs["categories"] = [str(category).strip() for category in fields.get("categories", [])]
        if "other" in fields and fields["other"] not in kwargs["categories"]:
            kwargs["categories"].append(fields["other"])
    elif kind != "identifier":
        kwargs |= _range(fields, where) | {"categories": kwargs.pop("markers", ())}
    column = Column(**kwargs)
    listed = [*column.categories, *(round(v, column.decimals) for v in column.values)]
    if len(set(listed)) < len(listed) or "" in listed:
        raise ValueError(f"{where} lists a value twice, or an empty one.")
    if 0 < column.step < column.resolution:
        raise ValueError(
            f"{where} has a `step` that is finer than its decimals or format can show."
        )
    if not 1 <= column.size <= MOST_CODES:
        raise ValueError(f"{where} has {column.size} codes, where 1 to {MOST_CODES} are allowed.")
    return column


def _range(fields: dict[str, Any], where: str) -> dict[str, Any]:
    in_days = _in_days(fields.get("after", ""), fields.get("format", ""))
    kind = "number of days" if in_days else fields["kind"]

    def amount(value: Any) -> float:
        if kind == "date" and isinstance(value, datetime.date):
            return pd.Timestamp(value).tz_localize(None).timestamp()
        if kind != "date" and type(value) in (int, float) and math.isfinite(value):
            return float(value) if kind == "number" else float(round(value * DAY))
        example = "2020-01-31" if kind == "date" else "17.5"
        raise ValueError(f"{where} has {value!r} where a {kind} like {example} belongs.")

    kwargs: dict[str, Any] = {"values": list(map(amount, fields.get("values", [])))}
    if fields["kind"] == "number" and not 0 <= fields.get("decimals", -1) <= MOST_DECIMALS:
        raise ValueError(f"{where} needs `decimals`, from 0 (whole numbers) to {MOST_DECIMALS}.")
    if kwargs["values"] and not fields.keys() & {"minimum", "maximum", "bins", "edges"}:
        return kwargs
    if not fields.keys() >= {"minimum", "maximum"}:
        raise ValueError(f"{where} needs a `minimum` and a `maximum`, or else only `values`.")
    kwargs |= {key: amount(fields[key]) for key in ("minimum", "maximum")}
    kwargs["bins"] = fields.get("bins", DEFAULT_BINS)
    if kwargs["minimum"] > kwargs["maximum"] or not 1 <= kwargs["bins"] <= MOST_CODES:
        raise ValueError(f"{where} needs minimum ≤ maximum, and 1 to {MOST_CODES} bins.")
    if "edges" in fields:
        kwargs["edges"] = edges = list(map(amount, fields["edges"]))
        inside = edges and kwargs["minimum"] < edges[0] and edges[-1] <= kwargs["maximum"]
        if not inside or edges != sorted(set(edges)) or fields.keys() & {"bins", "scale"}:
            raise ValueError(
                f"{where} needs rising `edges` within its bounds, and no bins or scale."
            )
    if in_days and fields.keys() & {"monthly", "hours", "weekdays"}:
        raise ValueError(f"{where} is a length of time, which has no months, hours or weekdays.")
    if kind == "date" and fields.get("scale") == "log":
        raise ValueError(f"{where} is a date, which has no logarithm. Give it `edges`.")
    return kwargs
