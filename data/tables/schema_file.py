"""Reads and writes a schema as TOML."""

import dataclasses
import datetime
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import tomlkit
from msgspec import Meta

from fedgenbench.data import toml_types
from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import cells, lines, rules
from fedgenbench.data.tables.columns import (
    DEFAULT_BINS,
    MOST_CODES,
    Amounts,
    Category,
    Column,
    Identifier,
    Number,
)
from fedgenbench.data.tables.date_columns import Date, Time, time_class
from fedgenbench.data.tables.dates import DURATION
from fedgenbench.data.tables.formulas import Derived
from fedgenbench.data.tables.headers import name_key
from fedgenbench.data.tables.schema import Cost, Schema

FORMAT_VERSION = 3
MOST_DECIMALS = 120


def _weights(count: int) -> Any:
    weight = Annotated[float, Meta(ge=0, le=1e9)]
    return Annotated[list[weight], Meta(min_length=count, max_length=count)]


_KINDS: dict[str, Any] = {
    "category": Category,
    "number": Number,
    "date": Time,
    "identifier": Identifier,
}
_SINCE_VERSION_2 = {"markers", "scale", "edges", "step", "monthly", "hours", "weekdays", "after"}
_AMOUNTS = "values", "minimum", "maximum", "edges"
_TYPES: toml_types.KeyTypes = {
    **dict.fromkeys(("name", "kind", "other", "label"), (str, "text in quotes")),
    **dict.fromkeys(
        ("prefix", "suffix", "format", "after", "before", "formula"), (str, "text in quotes")
    ),
    **dict.fromkeys(("format_version", "bins", "decimals"), (int, "a whole number")),
    **dict.fromkeys(("categories", "values", "column", "rule", "edges"), (list, "a list")),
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
    version = FORMAT_VERSION if schema.cost or schema.rules else max(map(_version, tables))
    document = tomlkit.parse(f"format_version = {version}\n{_WARNING * schema.inferred}")
    document.update({key: value for key in ("rows", "label") if (value := getattr(schema, key))})
    if schema.cost:
        document["cost"] = dataclasses.asdict(schema.cost)
        document["cost"].comment(
            "Of learning this from the data. Keep it, or ε will not cover that."
        )
    document["column"] = tables
    document.update({"rule": list(map(msgspec.to_builtins, schema.rules))} if schema.rules else {})
    return document.as_string()


def _version(table: dict[str, Any]) -> int:
    open_ended = "other" in table and "categories" not in table
    if open_ended or table.keys() & {"decimal_comma", "lenient", "before", "formula"}:
        return 3
    later = table.keys() & _SINCE_VERSION_2
    return 2 if later or table.get("decimals", 0) > 15 or table.get("format") == DURATION else 1


def _as_table(column: Column) -> dict[str, Any]:
    fields = vars(column) | {"kind": column.kind, "markers": column.categories}
    fields["before"] = fields.pop("after") if fields.get("backward") else ""
    if isinstance(column, Amounts):
        fields |= {key: _each(column.as_literal, fields[key]) for key in _AMOUNTS}
        fields |= {
            "scale": "log" * (column.scale == "log"),
            "bins": 0 if column.edges else column.bins,
        }
        fields |= {} if column.bins else {"minimum": None, "maximum": None}
        fields |= {key: _each(float, fields[key]) for key in fields.keys() & {"hours", "weekdays"}}
    return {
        key: _each(_short, value)
        for key in ("name", "kind", *column.keys)
        if (value := fields.get(key)) or (key in _WRITTEN_IF_EMPTY and value is not None)
    }


def _each(function: Callable[[Any], Any], value: Any) -> Any:
    return list(map(function, value)) if isinstance(value, list | tuple) else function(value)


def _short(value: Any) -> Any:
    """Without a needless `.0` or midnight."""
    if isinstance(value, datetime.datetime):
        return tomlkit.value(value.isoformat().removesuffix("T00:00:00"))
    return (
        tomlkit.value(repr(float(value)).removesuffix(".0")) if isinstance(value, float) else value
    )


def from_text(text: str) -> Schema:
    return _schema(tomllib.loads(text))


def read(path: Path) -> Schema:
    try:
        content = path.read_bytes()
        return dataclasses.replace(from_text(content.decode("utf-8-sig")), source_bytes=content)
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
        fields,
        ("format_version", "inferred", "rows", "label", "cost", "column", "rule"),
        "The file",
    )
    columns = [_column(table, number) for number, table in enumerate(fields.get("column", []), 1)]
    keys = [name_key(column.name) for column in columns]
    obeyed = [_rule(table, number) for number, table in enumerate(fields.get("rule", []), 1)]
    if len(set(keys)) < len(keys) or not (keys or obeyed) or len(keys) > cells.MOST_COLUMNS:
        raise ValueError(f"It needs 1 to {cells.MOST_COLUMNS} [[column]] tables of distinct names.")
    _check_order(columns)
    cost = msgspec.convert(fields.get("cost"), Cost | None)
    if cost and not (cost.rho >= 0 and cost.delta >= 0):
        raise ValueError("Its `cost` must be left as it was written.")
    plain = {key: fields[key] for key in fields.keys() & {"label", "rows", "inferred"}}
    return Schema(columns, cost=cost, rules=obeyed or (), **plain)


def _rule(fields: Any, number: int) -> rules.Rule:
    kind = next(
        (k for key, k in rules.KINDS.items() if isinstance(fields, dict) and key in fields), None
    )
    if not kind:
        raise ValueError(f"[[rule]] {number} needs one of the keys {', '.join(rules.KINDS)}.")
    if fields.keys() != set(keys := list(kind.__annotations__)):
        raise ValueError(f"[[rule]] {number} takes the keys {' and '.join(keys)}.")
    try:
        rule: rules.Rule = msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        raise ValueError(f"[[rule]] {number}: {error}.") from None
    if not 1 < len(set(map(name_key, rule.names))) == len(rule.names):
        raise ValueError(f"[[rule]] {number} must name two or more columns, each once.")
    return rule


def _check_order(columns: list[Column]) -> None:
    starts = {column.name: column.after for column in columns if isinstance(column, Time)}
    for later in starts:
        chain = [later]
        while start := starts[chain[-1]]:
            if start not in starts or start in chain:
                raise ValueError(f"The column {later} must come `after` another date, in no ring.")
            chain.append(start)


def _column(fields: Any, number: int) -> Column:
    if (
        not isinstance(fields, dict)
        or "name" not in fields
        or str(fields.get("kind")) not in _KINDS
    ):
        raise ValueError(
            f"[[column]] {number} needs a `name`, and a `kind` of {', '.join(_KINDS)}."
        )
    where, kind = f"The column {fields['name']}", _KINDS[fields["kind"]]
    kind = Derived if kind is Number and "formula" in fields else kind
    _check_keys(fields, ("name", "kind", *kind.keys), where)
    if "before" in fields and "after" not in fields:
        fields |= {"after": fields.pop("before"), "backward": True}
    kind = time_class(fields.get("format", ""), fields.get("after", "")) if kind is Time else kind
    texts = [str(text).strip() for text in fields.get("markers") or fields.get("categories", [])]
    texts += [fields["other"]] if "other" in fields and fields["other"] not in texts else []
    plain = {k: v for k, v in fields.items() if k not in ("kind", "markers", *_AMOUNTS)}
    try:
        if odd := plain.keys() - {field.name for field in dataclasses.fields(kind)}:
            raise ValueError(f"is a length of time, or a gap, and so has no `{min(odd)}`.")
        column = kind(**plain | {"categories": texts})
        if isinstance(column, Amounts):
            column = _with_amounts(column, fields)
        if len(set(texts)) < len(texts) or "" in texts:
            raise ValueError("lists a value twice, or an empty one.")
        if not 1 <= column.size <= MOST_CODES:
            raise ValueError(f"has {column.size} codes, where 1 to {MOST_CODES} are allowed.")
    except ValueError as error:
        raise ValueError(f"{where} {error}") from None
    return column


def _with_amounts(column: Amounts, fields: dict[str, Any]) -> Amounts:
    if isinstance(column, Number) and not 0 <= fields.get("decimals", -1) <= MOST_DECIMALS:
        raise ValueError(f"needs `decimals`, from 0 (whole numbers) to {MOST_DECIMALS}.")
    amounts = {key: _each(column.of_literal, fields[key]) for key in _AMOUNTS if key in fields}
    column = dataclasses.replace(column, **amounts)
    if len({round(value, column.decimals) for value in column.values}) < len(column.values):
        raise ValueError("lists a value twice.")
    if 0 < column.step < column.resolution:
        raise ValueError("has a `step` that is finer than its decimals or format can show.")
    if (column.values or not column.modelled) and not fields.keys() & {
        "minimum",
        "maximum",
        "bins",
        "edges",
    }:
        return column
    if not fields.keys() >= {"minimum", "maximum"}:
        raise ValueError("needs a `minimum` and a `maximum`, or else only `values`.")
    bins, edges = fields.get("bins", DEFAULT_BINS), column.edges
    if column.minimum > column.maximum or not 1 <= bins <= MOST_CODES:
        raise ValueError(f"needs minimum ≤ maximum, and 1 to {MOST_CODES} bins.")
    if "edges" in fields:
        inside = edges and column.minimum < edges[0] and edges[-1] <= column.maximum
        if not inside or edges != sorted(set(edges)) or fields.keys() & {"bins", "scale"}:
            raise ValueError("needs rising `edges` within its bounds, and no bins or scale.")
    if isinstance(column, Date) and column.scale == "log":
        raise ValueError("is a date, which has no logarithm. Give it `edges`.")
    return dataclasses.replace(column, bins=bins)
