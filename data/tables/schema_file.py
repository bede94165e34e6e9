"""Reads and writes a schema as TOML."""

import dataclasses
import datetime
import json
import math
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from fedgenbench.data import files
from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import cells
from fedgenbench.data.tables.headers import name_key
from fedgenbench.data.tables.schema import MOST_CODES, Column, Schema

FORMAT_VERSION = 1
DEFAULT_BINS = 32

_RANGE = ("values", "minimum", "maximum", "bins", "missing")
_KEYS = {
    "category": ("categories", "other", "missing"),
    "number": (*_RANGE, "decimals", "prefix", "suffix"),
    "date": (*_RANGE, "format"),
    "identifier": (),
}
_TYPES: Mapping[str, type] = {
    **dict.fromkeys(("name", "kind", "other", "prefix", "suffix", "format", "label"), str),
    **dict.fromkeys(("format_version", "rows", "bins", "decimals"), int),
    **dict.fromkeys(("categories", "values", "column"), list),
    **dict.fromkeys(("missing", "inferred"), bool),
}
_TYPE_NAMES = {str: "text in quotes", int: "a whole number", list: "a list", bool: "true or false"}
_WARNING = """\
# This schema was read off the data, so the privacy guarantee does not cover it: a rare category or
# a bound can reveal a person. Replace them with what is public knowledge, and then delete the next
# line.
inferred = true
"""


def as_text(schema: Schema) -> str:
    lines = [f"format_version = {FORMAT_VERSION}", *[_WARNING.rstrip()] * schema.inferred]
    lines += [f"{k} = {_toml(v)}" for k in ("rows", "label") if (v := getattr(schema, k))]
    for column in schema.columns:
        lines += ["", "[[column]]"]
        for key in ("name", "kind", *_KEYS[column.kind]):
            value = getattr(column, key)
            if key in ("minimum", "maximum"):
                lines += [f"{key} = {_amount(column, value)}"] * bool(column.bins)
            elif key == "values" and value:
                lines.append(f"values = [{', '.join(_amount(column, one) for one in value)}]")
            elif value or key in ("missing", "categories", "decimals"):
                lines.append(f"{key} = {_toml(value)}")
    return "\n".join(lines) + "\n"


def _toml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _amount(column: Column, value: float) -> str:
    if column.kind == "date":
        return pd.Timestamp(round(value), unit="s").isoformat().removesuffix("T00:00:00")
    return repr(float(value)).removesuffix(".0")


def read(path: Path) -> Schema:
    try:
        content = path.read_bytes()
        return dataclasses.replace(_schema(tomllib.loads(files.decoded(content))), given=content)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot use the schema {path}: {error}") from None


def _check_keys(fields: Any, allowed: tuple[str, ...], where: str) -> None:
    for key, value in fields.items():
        if key not in allowed:
            raise ValueError(f"{where} has the key `{key}`, but takes only {', '.join(allowed)}.")
        if key in _TYPES and type(value) is not _TYPES[key]:
            raise ValueError(f"{where}: `{key}` must be {_TYPE_NAMES[_TYPES[key]]}.")


def _schema(fields: dict[str, Any]) -> Schema:
    version = fields.get("format_version")
    if version != FORMAT_VERSION:
        newer = isinstance(version, int) and version > FORMAT_VERSION
        raise ValueError("Upgrade fedgenbench." if newer else "It must begin `format_version = 1`.")
    _check_keys(fields, ("format_version", "inferred", "rows", "label", "column"), "It")
    columns = [_column(own, number) for number, own in enumerate(fields.get("column", []), 1)]
    keys = [name_key(column.name) for column in columns]
    if len(set(keys)) < len(keys) or not 0 < len(keys) <= cells.MOST_COLUMNS:
        raise ValueError(
            f"It needs 1 to {cells.MOST_COLUMNS} [[column]] tables, of distinct names."
        )
    if not 1 <= fields.get("rows", 1) <= cells.MOST_ROWS:
        raise ValueError(f"`rows` must be from 1 to {cells.MOST_ROWS}, or be left out.")
    return Schema(
        columns, fields.get("label", ""), fields.get("rows"), fields.get("inferred", False)
    )


def _column(fields: Any, number: int) -> Column:
    if not isinstance(fields, dict) or "name" not in fields or str(fields.get("kind")) not in _KEYS:
        raise ValueError(f"[[column]] {number} needs a `name`, and a `kind` of {', '.join(_KEYS)}.")
    where, kind = f"The column {fields['name']}", fields["kind"]
    _check_keys(fields, ("name", "kind", *_KEYS[kind]), where)
    own: dict[str, Any] = {"format": "%Y-%m-%d", **fields} if kind == "date" else dict(fields)
    if kind == "category":
        own["categories"] = [str(category).strip() for category in fields.get("categories", [])]
        if "other" in fields and fields["other"] not in own["categories"]:
            own["categories"].append(fields["other"])
    elif kind != "identifier":
        own |= _range(fields, where)
    column = Column(**own)
    listed = [*column.categories, *(round(v, column.decimals) for v in column.values)]
    if len(set(listed)) < len(listed) or "" in listed:
        raise ValueError(f"{where} lists a value twice, or an empty one.")
    if not 1 <= column.size <= MOST_CODES:
        raise ValueError(f"{where} has {column.size} codes, where 1 to {MOST_CODES} are allowed.")
    return column


def _range(fields: dict[str, Any], where: str) -> dict[str, Any]:
    def amount(value: Any) -> float:
        if fields["kind"] == "date" and isinstance(value, datetime.date):
            return pd.Timestamp(value).tz_localize(None).timestamp()
        if fields["kind"] == "number" and type(value) in (int, float) and math.isfinite(value):
            return float(value)
        example = "2020-01-31" if fields["kind"] == "date" else "17.5"
        raise ValueError(f"{where} has {value!r} where a {fields['kind']} like {example} belongs.")

    own: dict[str, Any] = {"values": list(map(amount, fields.get("values", [])))}
    if fields["kind"] == "number" and not 0 <= fields.get("decimals", -1) <= 15:
        raise ValueError(f"{where} needs `decimals`, from 0 (whole numbers) to 15.")
    if own["values"] and not fields.keys() & {"minimum", "maximum", "bins"}:
        return own
    if not fields.keys() >= {"minimum", "maximum"}:
        raise ValueError(f"{where} needs a `minimum` and a `maximum`, or else only `values`.")
    own |= {key: amount(fields[key]) for key in ("minimum", "maximum")}
    own["bins"] = fields.get("bins", DEFAULT_BINS)
    if own["minimum"] > own["maximum"] or not 1 <= own["bins"] <= MOST_CODES:
        raise ValueError(f"{where} needs minimum ≤ maximum, and 1 to {MOST_CODES} bins.")
    return own
