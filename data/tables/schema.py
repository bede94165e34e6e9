"""The public description of a table: how each column's values become codes, and come back."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd

MOST_CODES = 1000
"""The most codes that one column can have."""

DAY = 86_400


@dataclasses.dataclass(frozen=True)
class Column:
    """One column. Its codes are its `categories` or `values`, then its bins, then "missing".

    Attributes:
      name: As in the header.
      kind: `category`, `number`, `date`, or `identifier`, which is not modelled.
      categories: The texts of a category.
      other: The category that takes all texts not listed. Without one, they are refused.
      values: Numbers or dates that have a code to themselves. Dates are seconds since 1970.
      minimum: The lower end of the binned range. Values outside the range are clipped.
      maximum: Its upper end.
      bins: How many equal parts the range has; 0 if there are only `values`.
      decimals: A number's decimal places.
      prefix: What stands before a number, such as a currency.
      suffix: What stands after it.
      format: A date's `strftime` format.
      missing: Whether a cell can be empty.
    """

    name: str
    kind: str
    categories: Sequence[str] = ()
    other: str = ""
    values: Sequence[float] = ()
    minimum: float = 0.0
    maximum: float = 0.0
    bins: int = 0
    decimals: int = 0
    prefix: str = ""
    suffix: str = ""
    format: str = ""
    missing: bool = True

    @property
    def _step(self) -> float:
        if self.kind == "date":
            return 1 if "%S" in self.format else 60 if "%M" in self.format else DAY
        return 10.0**-self.decimals

    @functools.cached_property
    def _edges(self) -> np.ndarray:
        """The bins' ends, in steps from the minimum. A range of few steps has a bin for each."""
        points = round((self.maximum - self.minimum) / self._step) + 1
        return (
            np.unique(np.ceil(np.linspace(0, points, self.bins + 1).round(6)))
            if self.bins
            else np.zeros(1)
        )

    @property
    def size(self) -> int:
        return len(self.categories) + len(self.values) + len(self._edges) - 1 + self.missing

    def number_codes(self, numbers: np.ndarray) -> np.ndarray:
        """The codes of finite numbers; −1 for one that has none."""
        codes = np.full(len(numbers), -1)
        if self.bins:
            steps = np.rint((numbers.clip(self.minimum, self.maximum) - self.minimum) / self._step)
            codes = len(self.values) + np.searchsorted(self._edges[1:-1], steps, "right")
        listed = pd.Index(np.rint(np.array(self.values, float) / self._step))
        exact = listed.get_indexer(np.rint(numbers / self._step))
        return np.where(exact >= 0, exact, codes)

    def texts(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Decodes `codes` to the table's texts. A bin gives a value drawn uniformly from it."""
        if self.kind == "category":
            return np.array([*self.categories, ""], object)[codes]
        numbers = np.array([*self.values, *[np.nan] * self.size])[codes]
        bins = codes - len(self.values)
        binned = (bins >= 0) & (bins < len(self._edges) - 1)
        low, high = self._edges[bins[binned]], self._edges[bins[binned] + 1]
        steps = np.floor(low + rng.random(len(low)) * (high - low))
        numbers[binned] = np.minimum(self.minimum + steps * self._step, self.maximum)
        distinct, ids = np.unique(numbers, return_inverse=True)
        return np.array(list(map(self.show, distinct)), object)[ids]

    def show(self, number: float) -> str:
        if np.isnan(number):
            return ""
        if self.kind == "date":
            return pd.Timestamp(round(number), unit="s").strftime(self.format)
        sign = "-" * bool(round(number, self.decimals) < 0)
        return f"{sign}{self.prefix}{abs(number):.{self.decimals}f}{self.suffix}"

    def code_names(self) -> list[str]:
        """A short name for each code, for plots."""
        starts = [f"{self.show(self.minimum + edge * self._step)}…" for edge in self._edges[:-1]]
        return [
            *self.categories,
            *map(self.show, self.values),
            *starts,
            *["missing"] * self.missing,
        ]


@dataclasses.dataclass(frozen=True)
class Schema:
    """A table's columns.

    Attributes:
      columns: In the table's order.
      label: The name of the column that classifiers predict, if any.
      rows: The table's size, if that is public.
      inferred: Whether it was read off the data, so that no privacy guarantee covers it.
      source_bytes: The content of the file that it was read from, if any.
    """

    columns: Sequence[Column]
    label: str = ""
    rows: int | None = None
    inferred: bool = False
    source_bytes: bytes = dataclasses.field(default=b"", compare=False, repr=False)

    @property
    def modelled(self) -> list[Column]:
        return [column for column in self.columns if column.kind != "identifier"]

    def decode(self, rows: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Each column's texts. Identifiers are numbered afresh."""
        codes = iter(rows.T.astype(np.int64))
        fresh = np.arange(1, len(rows) + 1).astype(str).astype(object)
        return {
            column.name: fresh if column.kind == "identifier" else column.texts(next(codes), rng)
            for column in self.columns
        }


def coded_column(name: str, size: int) -> Column:
    """A column whose cells are their own codes."""
    return Column(name, "category", [str(code) for code in range(size)], missing=False)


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
    """

    names: tuple[str, ...]
    sizes: tuple[int, ...]
    label: int | None
    rows: int | None
    workload: tuple[tuple[int, ...], ...]
