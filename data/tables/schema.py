"""The public description of a table: how each column's values become codes, and come back."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from fedgenbench.data.errors import InputError
from fedgenbench.data.tables.columns import Amounts, Column
from fedgenbench.data.tables.date_columns import Gap, Time
from fedgenbench.data.tables.dates import DAY
from fedgenbench.data.tables.formulas import Derived
from fedgenbench.data.tables.headers import name_key
from fedgenbench.data.tables.rules import Rule, mend


@dataclasses.dataclass(frozen=True)
class Cost:
    """What it cost to learn a schema privately.

    Attributes:
      rho: The ρ of its noisy counts.
      delta: The δ of its thresholds.
      unit: What those protect.
      seeded: Whether its noise followed from a seed, and so hides nothing.
      paid_by: The receipt of the release that has published it, or "".
    """

    rho: float
    delta: float
    unit: str
    seeded: bool = False
    paid_by: str = ""


@dataclasses.dataclass(frozen=True)
class Schema:
    """A table's columns.

    Attributes:
      columns: In the table's order.
      label: The name of the column that classifiers predict, if any.
      rows: The table's size, if that is public.
      inferred: Whether it was read off the data, so that no privacy guarantee covers it.
      cost: If any of it was learnt privately.
      rules: What every written row obeys.
      source_bytes: The content of the file that it was read from, if any.
    """

    columns: Sequence[Column]
    label: str = ""
    rows: int | None = None
    inferred: bool = False
    cost: Cost | None = None
    rules: Sequence[Rule] = ()
    source_bytes: bytes = dataclasses.field(default=b"", compare=False, repr=False)

    @property
    def modelled(self) -> list[Column]:
        return [column for column in self.columns if column.modelled]

    def numbers(
        self,
        rows: np.ndarray,
        rng: np.random.Generator,
        known: Mapping[int, np.ndarray] | None = None,
    ) -> np.ndarray:
        """A number or date for each code, or NaN. Some columns' may be `known`, by position."""
        columns = {column.name: column for column in self.modelled}
        pairs = zip(self.modelled, rows.T.astype(np.int64), strict=True)
        drawn = {column.name: column.numbers(codes, rng) for column, codes in pairs}
        given = {self.modelled[place].name: amounts for place, amounts in (known or {}).items()}

        def whole(name: str) -> np.ndarray:
            column = columns[name]
            if name in given or not isinstance(column, Gap):
                return given.get(name, drawn[name])
            return column.moments(whole(column.after), drawn[name])

        return np.array(list(map(whole, drawn))).T

    def obeying(self, rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The rows and their `numbers`, mended so that they obey the rules."""
        rows, numbers = rows.copy(), self.numbers(rows, rng)
        mend(self.rules, self.modelled, rows, numbers, rng)
        return rows, numbers

    def derived(self, numbers: np.ndarray) -> list[tuple[Derived, np.ndarray]]:
        """The amounts of the columns with a formula, which takes others as they are written."""
        pairs = zip(self.modelled, numbers.T, strict=True)
        known = {name_key(column.name): (column, amounts) for column, amounts in pairs}

        def operand(name: str) -> np.ndarray:
            if name_key(name) not in known:
                raise InputError(
                    f"A formula names {name!r}, which is neither modelled nor derived before it."
                )
            column, amounts = known[name_key(name)]
            amounts = column.rounded(amounts) if isinstance(column, Amounts) else amounts
            return amounts / DAY if isinstance(column, Time) else amounts

        derived = [column for column in self.columns if isinstance(column, Derived)]
        for column in derived:
            known[name_key(column.name)] = column, column.rounded(column.computed(operand))
        return [(column, known[name_key(column.name)][1]) for column in derived]

    def texts(self, rows: np.ndarray, numbers: np.ndarray) -> dict[str, np.ndarray]:
        """Each column's cells. Identifiers are numbered afresh."""
        cells = zip(self.modelled, rows.T, numbers.T, strict=True)
        texts = {column.name: column.texts(codes, amounts) for column, codes, amounts in cells}
        texts |= {c.name: c.texts(np.zeros(len(rows), int), n) for c, n in self.derived(numbers)}
        fresh = np.arange(1, len(rows) + 1).astype(str).astype(object)
        return {column.name: texts.get(column.name, fresh) for column in self.columns}


@dataclasses.dataclass(frozen=True)
class TableSpec:
    """The public description of a table, which is all that a generator is told of it.

    A generator sees each cell as a code: a whole number that stands for a category or a bin.

    Attributes:
      names: The names of the modelled columns, which excludes identifiers.
      sizes: The number of codes of each column. They run from 0 to `size - 1`.
      label: The index of the column that classifiers predict, or None.
      rows: The number of rows if it is public, or None.
      workload: The marginals that the synthetic table should preserve, each as column indices.
      orders: Each column's codes from low to high: missing, texts by the alphabet, then numbers.
    """

    names: tuple[str, ...]
    sizes: tuple[int, ...]
    label: int | None
    rows: int | None
    workload: tuple[tuple[int, ...], ...]
    orders: tuple[tuple[int, ...], ...] = ()
