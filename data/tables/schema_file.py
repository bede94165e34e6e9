"""Reads and writes a schema as TOML."""

import dataclasses
import datetime
import math
import tomllib
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import tomlkit
from msgspec import Meta

from fedgenbench.data import files, toml_types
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
_TYPES: toml_types.KeyTypes = {
    **dict.fromkeys(("name", "kind", "other", "label"), (str, "text in quotes")),
    **dict.fromkeys(("prefix", "suffix", "format"), (str, "text in quotes")),
    **dict.fromkeys(("format_version", "bins", "decimals"), (int, "a whole number")),
    **dict.fromkeys(("categories", "values", "column"), (list, "a list")),
    **dict.fromkeys(("missing", "inferred"), (bool, "true or false")),
    **dict.fromkeys(("minimum", "maximum"), (Any, "a number or a date")),
    "rows": (Annotated[int, Meta(ge=1, le=cells.MOST_ROWS)], f"1 to {cells.MOST_ROWS} or left out"),
}
_WRITTEN_IF_EMPTY = ("missing", "categories", "decimals", "minimum", "maximum")
_WARNING = """\
# This schema was read off the data, so the privacy guarantee does not cover it: a rare category or
# a bound can reveal a person. Replace them with what is public knowledge, and then delete the next
# line.
inferred = true
"""


def as_text(schema: Schema) -> str:
    """The schema as TOML. Stored runs hash this text, so not a byte of it may change."""
    document = tomlkit.parse(f"format_version = {FORMAT_VERSION}\n{_WARNING * schema.inferred}")
    document.update({key: value for key in ("rows", "label") if (value := getattr(schema, key))})
    document["column"] = list(map(_as_table, schema.columns))
    return document.as_string()


def _as_table(column: Column) -> dict[str, Any]:
    fields = {key: getattr(column, key) for key in ("name", "kind", *_KEYS[column.kind])}
    fields["values"] = [_literal(column, value) for value in fields.get("values", ())]
    for key in fields.keys() & {"minimum", "maximum"}:
        fields[key] = _literal(column, fields[key]) if column.bins else None
    return {k: v for k, v in fields.items() if v or (k in _WRITTEN_IF_EMPTY and v is not None)}


def _literal(column: Column, value: float) -> Any:
    """A TOML number or date, without a needless `.0` or midnight."""
    if column.kind == "date":
        moment = pd.Timestamp(round(value), unit="s")
        return tomlkit.value(moment.isoformat().removesuffix("T00:00:00"))
    return tomlkit.value(repr(float(value)).removesuffix(".0"))


def read(path: Path) -> Schema:
    try:
        content = path.read_bytes()
        return dataclasses.replace(
            _schema(tomllib.loads(files.decoded(content))), source_bytes=content
        )
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot use the schema {path}: {error}") from None


def _check_keys(fields: Any, allowed: tuple[str, ...], where: str) -> None:
    for key, value in fields.items():
        if key not in allowed:
            raise ValueError(f"{where} has the key `{key}`, but takes only {', '.join(allowed)}.")
        toml_types.check(key, value, _TYPES, f"{where}: ")


def _schema(fields: dict[str, Any]) -> Schema:
    version = fields.get("format_version")
    if version != FORMAT_VERSION:
        newer = isinstance(version, int) and version > FORMAT_VERSION
        raise ValueError("Upgrade fedgenbench." if newer else "It must begin `format_version = 1`.")
    _check_keys(fields, ("format_version", "inferred", "rows", "label", "column"), "The file")
    columns = [_column(table, number) for number, table in enumerate(fields.get("column", []), 1)]
    keys = [name_key(column.name) for column in columns]
    if len(set(keys)) < len(keys) or not 0 < len(keys) <= cells.MOST_COLUMNS:
        raise ValueError(f"It needs 1 to {cells.MOST_COLUMNS} [[column]] tables of distinct names.")
    return Schema(columns, **{k: fields[k] for k in fields.keys() & {"label", "rows", "inferred"}})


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
        kwargs |= _range(fields, where)
    column = Column(**kwargs)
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

    kwargs: dict[str, Any] = {"values": list(map(amount, fields.get("values", [])))}
    if fields["kind"] == "number" and not 0 <= fields.get("decimals", -1) <= 15:
        raise ValueError(f"{where} needs `decimals`, from 0 (whole numbers) to 15.")
    if kwargs["values"] and not fields.keys() & {"minimum", "maximum", "bins"}:
        return kwargs
    if not fields.keys() >= {"minimum", "maximum"}:
        raise ValueError(f"{where} needs a `minimum` and a `maximum`, or else only `values`.")
    kwargs |= {key: amount(fields[key]) for key in ("minimum", "maximum")}
    kwargs["bins"] = fields.get("bins", DEFAULT_BINS)
    if kwargs["minimum"] > kwargs["maximum"] or not 1 <= kwargs["bins"] <= MOST_CODES:
        raise ValueError(f"{where} needs minimum ≤ maximum, and 1 to {MOST_CODES} bins.")
    return kwargs
