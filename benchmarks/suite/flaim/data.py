"""Loads a table, holds rows out, and gives the rest to clients."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fedgenbench.benchmarks.core.settings import Settings, scope
from fedgenbench.benchmarks.metrics.written_values import Written
from fedgenbench.data import partitions
from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import (
    agreement,
    clustering,
    coins,
    federations,
    published,
    schema_file,
    user_tables,
)
from fedgenbench.data.tables.learning import tables as learning
from fedgenbench.data.tables.schema import Schema, TableSpec
from fedgenbench.data.tables.sources import TableOptions
from fedgenbench.data.tables.user_tables import OwnTable, Table
from fedgenbench.data.tables.writing import Punctuation
from fedgenbench.federated.privacy.budget import Charge
from fedgenbench.models import marginals

MOST_WORKLOAD_CELLS = 40_000_000

_SPLIT_SEED = 571
_TRAINING_SHARE = 0.9
_WORKLOAD_SEEDS = {"test": 123, "validation": 124}


@dataclasses.dataclass(frozen=True, eq=False)
class TableClients:
    """Each client's training rows, and the held-out rows.

    Attributes:
      source: Says where they came from.
      schema: Decodes them.
      spec: What generators are told.
      clients: Read-only arrays of codes.
      held_out: Rows that no client has.
      site_names: If the clients are real sites.
      held_out_sites: Then, the site of each held-out row.
      notes: What the user should know about how the rows were read.
      train_amounts: The `Table.amounts` of the training rows.
      held_out_amounts: Those of the held-out rows.
      punctuation: That of the user's files.
      own: The user's whole table, if it is one.
      places: Where in the table the training rows are, and the held-out ones.
      size: How many rows a synthetic table gets, if that is known.
      spent: What a learnt `schema` has cost.
      site_clients: If the sites were learnt too, the client that holds each real one.
    """

    source: str
    schema: Schema
    spec: TableSpec
    clients: list[np.ndarray]
    held_out: np.ndarray
    site_names: Sequence[str]
    held_out_sites: np.ndarray
    notes: Sequence[str]
    train_amounts: Mapping[int, np.ndarray]
    held_out_amounts: Mapping[int, np.ndarray]
    punctuation: Punctuation
    own: OwnTable | None
    places: tuple[np.ndarray, np.ndarray]
    size: int | None
    spent: Sequence[Charge] = ()
    site_clients: Sequence[int] = ()

    def written(self, held_out: bool = False) -> Written:
        """The training rows or the held-out ones, with their own numbers."""
        rows, amounts = (
            (self.held_out, self.held_out_amounts) if held_out else (self.train, self.train_amounts)
        )
        numbers = self.schema.numbers(rows, np.random.default_rng(0), amounts)
        return Written(self.schema.modelled, rows, numbers)

    @functools.cached_property
    def train(self) -> np.ndarray:
        return np.asfortranarray(np.concatenate(self.clients))

    @functools.cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(f"{schema_file.as_text(self.schema)} {self.site_names}".encode())
        for rows in (*self.clients, self.held_out, self.held_out_sites):
            digest.update(f"{rows.shape}".encode() + rows.tobytes())
        return digest.hexdigest()

    @functools.cached_property
    def training_fingerprint(self) -> str:
        """A schema is learnt from the cells themselves, so an edit within a bin counts."""
        if not (self.own and learning.is_needed(self.own.source)):
            return self.fingerprint
        cells = hashlib.sha256(coins.row_hashes(self.own.source).tobytes()).hexdigest()
        return f"{self.fingerprint} {cells} {self.own.source.unknown}"

    @functools.cached_property
    def scoring_fingerprint(self) -> str:
        """An edit within a bin leaves the codes alone, but not the scores."""
        amounts = (*self.train_amounts.values(), *self.held_out_amounts.values())
        digests = [hashlib.sha256(numbers.tobytes()).hexdigest() for numbers in amounts]
        return f"{self.fingerprint} {digests} {self.punctuation}"


def _table(settings: Settings, dataset: str, data_dir: Path) -> Table:
    options = TableOptions(**scope(settings, "table"))
    if Path(dataset).is_absolute():
        return user_tables.load(Path(dataset), options)
    if options != TableOptions() or settings["privacy.release"]:
        raise InputError(f"table.* and privacy.release are for your own --dataset, not {dataset}.")
    if dataset == "synthfs":
        clients = scope(settings, "clients")
        return published.synthfs(
            settings["federation.clients"], clients["feature_skew"], clients["partition_seed"]
        )
    if dataset in federations.TABLES:
        return federations.load(dataset, data_dir)
    return published.load(dataset, data_dir)


def training_share(settings: Settings) -> float:
    """The share of a user's rows that are trained on, on average."""
    if settings["privacy.release"]:
        return 1.0
    return _TRAINING_SHARE ** (1 + (settings["evaluation.split"] == "validation"))


def _split(count: int, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """The training and held-out rows of a built-in table."""
    order = np.random.RandomState(_SPLIT_SEED).permutation(count)
    end, start = count, round(_TRAINING_SHARE * count)
    if settings["evaluation.split"] == "validation":
        end, start = start, round(_TRAINING_SHARE * start)
    return order[:start], order[start:end]


def _within_cap(table: Table, settings: Settings) -> np.ndarray:
    """For each row, whether it is among its person's first few."""
    if table.persons is None:
        return np.ones(len(table.rows), bool)
    earlier = pd.Series(table.persons).groupby(table.persons).cumcount().to_numpy()
    return earlier < settings["privacy.rows_per_person"]


def _split_own(
    identities: np.ndarray, kept: np.ndarray, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """The same for a user's table. They share no person, and no row moves another."""
    coin, start = coins.sides(identities), training_share(settings)
    train, held_out = coin < start, (coin >= start) & (coin < start / _TRAINING_SHARE)
    if not train.any():
        raise InputError("The table's few rows all fall among the held-out ones. Give it more.")
    return np.flatnonzero(kept & train), np.flatnonzero(kept & held_out)


def _owners(
    table: Table, train: np.ndarray, identities: np.ndarray, label: int | None, settings: Settings
) -> tuple[np.ndarray, int]:
    """Each training row's client, and the number of clients."""
    clients, count = scope(settings, "clients"), settings["federation.clients"]
    if table.sites is not None:
        return table.sites[train], len(table.site_names) or count
    if settings["privacy.release"]:  # Made-up clients would only cost accuracy.
        return np.zeros(len(train), np.int64), 1
    rows, seed = table.rows[train], clients["partition_seed"]
    if clients["partition"] == "cluster":
        return clustering.cluster(rows, count, seed), count
    if clients["partition"] == "iid":
        if isinstance(table, OwnTable):
            return partitions.by_coins(identities[train], train, count, None, seed), count
        return partitions.iid(len(rows), count, seed), count
    if label is None:
        raise InputError("label_skew needs --set table.label=COLUMN. Or use --set partition=iid.")
    if isinstance(table, OwnTable):
        labels = coins.labels(table.source)[train]
        return partitions.by_coins(identities[train], labels, count, clients["beta"], seed), count
    return partitions.label_skew(rows[:, label], count, clients["beta"], seed), count


def spec_of(schema: Schema, rows: int | None, settings: Settings) -> TableSpec:
    names, sizes = zip(*((column.name, column.size) for column in schema.modelled), strict=True)
    label = names.index(schema.label) if schema.label else None
    if settings["workload.with_label"] and label is None:
        raise InputError("workload.with_label needs --set table.label=COLUMN.")
    holding = label if settings["workload.with_label"] else None
    seed = _WORKLOAD_SEEDS[settings["evaluation.split"]]
    workload = marginals.draw_workload(len(names), settings["workload.size"], seed, holding)
    orders = tuple(column.order for column in schema.modelled)
    return TableSpec(names, sizes, label, rows, tuple(workload), orders)


def check_cells(spec: TableSpec) -> None:
    names, sizes = spec.names, spec.sizes
    cells = {q: marginals.cells(sizes, q) for q in marginals.closure(spec.workload)}
    if sum(cells.values()) > MOST_WORKLOAD_CELLS:
        largest = " × ".join(f"{names[c]} ({sizes[c]})" for c in max(cells, key=cells.__getitem__))
        raise InputError(
            f"The workload has {sum(cells.values()):,} cells, and the limit is "
            f"{MOST_WORKLOAD_CELLS:,}. Its largest marginal is {largest}. Merge categories in a "
            "schema, leave a column out with table.identifiers, or lower workload.size."
        )


def load(settings: Settings, dataset: str, data_dir: Path) -> TableClients:
    table = _table(settings, dataset, data_dir)
    schema, identities, kept = table.schema, np.zeros(0), _within_cap(table, settings)
    if isinstance(table, OwnTable):
        identities = coins.identities(table.source, table.persons)
        train, held_out = _split_own(identities, kept, settings)
        doubts = [f"{doubt} Is it coded alike?" for doubt in agreement.doubts(table)]
        table = dataclasses.replace(
            table, notes=[*table.notes, *doubts, *agreement.broken_rules(table)]
        )
        size = schema.rows or (int(kept.sum()) if schema.inferred else None)
    else:
        train, held_out = _split(len(table.rows), settings)
        size = len(train)  # A published table's size is public.
    check_cells(spec := spec_of(schema, size, settings))
    owners, count = _owners(table, train, identities, spec.label, settings)
    notes = [*table.notes, *_cap_notes(table, kept, settings["privacy.rows_per_person"])]
    return dealt(dataclasses.replace(table, notes=notes), spec, train, held_out, owners, count)


def _cap_notes(table: Table, kept: np.ndarray, most: int) -> list[str]:
    if kept.all():
        return []
    shares = pd.Series(kept).groupby(table.sites).mean() if table.site_names else pd.Series()
    names = [table.site_names[site] for site in shares.index[shares < 0.5]]
    where = f", most of those at {', '.join(names)} among them" * bool(names)
    return [f"{np.count_nonzero(~kept)} rows beyond a person's first {most} are left out{where}."]


def dealt(
    table: Table,
    spec: TableSpec,
    train: np.ndarray,
    held_out: np.ndarray,
    owners: np.ndarray,
    count: int,
) -> TableClients:
    """Gives the `train` rows to their `owners`, among so many clients."""
    ends = np.bincount(owners, minlength=count).cumsum()
    train = train[np.argsort(owners, kind="stable")]
    clients = [np.asfortranarray(table.rows[group]) for group in np.split(train, ends[:-1])]
    for rows in clients:
        rows.flags.writeable = False
    return TableClients(
        table.description,
        table.schema,
        spec,
        clients,
        table.rows[held_out],
        table.site_names,
        np.zeros(0, np.int64) if table.sites is None else table.sites[held_out],
        table.notes,
        {position: numbers[train] for position, numbers in table.amounts.items()},
        {position: numbers[held_out] for position, numbers in table.amounts.items()},
        table.punctuation,
        table if isinstance(table, OwnTable) else None,
        (train, held_out),
        spec.rows,
    )
