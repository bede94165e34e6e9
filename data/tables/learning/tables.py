"""Learns what the user has not declared of a table: columns, sites and size."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedgenbench.data.tables import schema_file
from fedgenbench.data.tables.learning import learner
from fedgenbench.data.tables.learning.counting import AddNoise
from fedgenbench.data.tables.learning.forms import RawColumn
from fedgenbench.data.tables.schema import Schema
from fedgenbench.data.tables.sources import Source
from fedgenbench.data.tables.user_tables import OwnTable


class LearntTable(NamedTuple):
    """All of it is private.

    Attributes:
      schema: With the declared columns too.
      sites: A schema of the client column alone, if its sites were learnt.
      rows: The noisy number of the rows that it was learnt from.
      rho: What it cost.
    """

    schema: Schema
    sites: Schema | None
    rows: int
    rho: float


def is_needed(source: Source) -> bool:
    return bool(source.unknown or source.unlisted_sites)


@functools.lru_cache(2)  # All runs of a command share the parsed cells. An audit has two tables.
def _raw_columns(source: Source) -> dict[str, RawColumn]:
    raw = {key: RawColumn(source.parts(key)) for key in source.unknown}
    if source.unlisted_sites:
        raw[source.unlisted_sites] = RawColumn(source.parts(source.unlisted_sites), only_texts=True)
    return raw


def learn(
    table: OwnTable, rows: np.ndarray, allowance: learner.Allowance, add_noise: AddNoise
) -> LearntTable:
    """Learns from these `rows`, as they were written. Each person counts once."""
    source = table.source
    raw, weights = _raw_columns(source), np.zeros(len(table.rows))
    weights[rows] = 1
    if table.persons is not None:
        ids = pd.factorize(table.persons[rows])[0]
        weights[rows] = 1 / np.bincount(ids)[ids]
    columns, rules, size, rho = learner.learn(raw, weights, allowance, add_noise, source.needed)
    sites = None
    if column := columns.pop(source.unlisted_sites, None):
        sites = _as_written(Schema([dataclasses.replace(column, missing=False)]))
    if not source.schema(columns).modelled:
        columns = {key: learner.blank(column.name) for key, column in columns.items()}
    return LearntTable(_as_written(source.schema(columns, rules)), sites, size, rho)


def _as_written(schema: Schema) -> Schema:
    """So that it codes the rows just as its file will."""
    return schema_file.from_text(schema_file.as_text(schema))
