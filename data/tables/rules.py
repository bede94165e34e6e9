"""Public rules that every written row obeys. They act on drawn rows, and so cost no privacy."""

import abc
import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import conditions
from fedgenbench.data.tables.columns import Amounts, Category, Column
from fedgenbench.data.tables.date_columns import Gap
from fedgenbench.data.tables.headers import name_key

FEWEST_ROWS = 1000
"""To draw, so that some obey all rules and the others find cells to swap."""

_ROUNDS = 300

Test = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes the codes and the numbers of a rule's columns, and tells which rows obey it."""


class Rule(abc.ABC):
    """Its fields are its keys in a schema's file."""

    @property
    @abc.abstractmethod
    def names(self) -> Sequence[str]: ...

    @abc.abstractmethod
    def test(self, columns: Sequence[Column]) -> Test:
        """Takes the columns that it `names`. If they were learnt, they may have lost values."""

    def check(self, columns: Sequence[Column]) -> None:  # noqa: B027
        """Raises if it cannot apply to these columns, as the files have them."""

    @property
    def movable(self) -> int:
        """How many of its first columns may change."""
        return len(self.names)

    @property
    def declared(self) -> list[Column]:
        """The columns whose values it lists."""
        return []

    def __str__(self) -> str:
        return f"the rule on {', '.join(self.names)}"


@dataclasses.dataclass(frozen=True)
class Order(Rule):
    """Numbers or dates from low to high, where they are filled."""

    order: Sequence[str]

    @property
    def names(self) -> Sequence[str]:
        return self.order

    def check(self, columns: Sequence[Column]) -> None:
        if {column.kind for column in columns} not in ({"number"}, {"date"}):
            raise InputError("An `order` takes only numbers, or only dates.")

    def test(self, columns: Sequence[Column]) -> Test:
        def holds(codes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
            obeyed = np.ones(len(codes), bool)
            for (i, low), (j, high) in itertools.combinations(enumerate(columns), 2):
                if isinstance(low, Amounts) and isinstance(high, Amounts) and low.kind == high.kind:
                    obeyed &= ~(low.rounded(numbers[:, i]) > high.rounded(numbers[:, j]))
            return obeyed

        return holds


@dataclasses.dataclass(frozen=True)
class Combinations(Rule):
    """The texts that some columns may hold together."""

    columns: Sequence[str]
    allowed: Sequence[Sequence[str | int]]

    def __post_init__(self) -> None:
        if {len(cells) for cells in self.allowed} != {len(self.columns)}:
            raise ValueError("each of `allowed` needs a cell for each of `columns`")

    @property
    def names(self) -> Sequence[str]:
        return self.columns

    @property
    def _texts(self) -> list[list[str]]:
        return [[str(cell).strip() for cell in cells] for cells in zip(*self.allowed, strict=True)]

    @property
    def declared(self) -> list[Column]:
        pairs = zip(self.columns, self._texts, strict=True)
        return [Category(name, sorted(set(t) - {""}), missing="" in t) for name, t in pairs]

    def check(self, columns: Sequence[Column]) -> None:
        for column, texts in zip(columns, self._texts, strict=True):
            if column.ranked or set(texts) - {*column.categories, ""}:
                raise InputError(f"{column.name} must be a category with all the rule's values.")

    def test(self, columns: Sequence[Column]) -> Test:
        weights = np.random.default_rng(0).integers(2**63, size=len(columns))  # A hash of a row.
        pairs = zip(columns, self._texts, strict=True)
        allowed = weights @ [column.text_codes(texts) for column, texts in pairs]
        return lambda codes, numbers: np.isin(codes @ weights, allowed)


@dataclasses.dataclass(frozen=True)
class OneHot(Rule):
    """Columns of 0 and 1, with a single 1 in each row."""

    one_hot: Sequence[str]

    @property
    def names(self) -> Sequence[str]:
        return self.one_hot

    @property
    def _spelt_out(self) -> Combinations:
        return Combinations(self.one_hot, np.eye(len(self.one_hot), dtype=int).tolist())

    @property
    def declared(self) -> list[Column]:
        return self._spelt_out.declared

    def check(self, columns: Sequence[Column]) -> None:
        self._spelt_out.check(columns)

    def test(self, columns: Sequence[Column]) -> Test:
        return self._spelt_out.test(columns)


@dataclasses.dataclass(frozen=True)
class Filled(Rule):
    """A cell is empty unless each other column meets one of its conditions, or is filled."""

    filled: str
    only_if: Mapping[str, bool | str | int | list[str | int]]

    movable = 1

    @property
    def names(self) -> Sequence[str]:
        return self.filled, *self.only_if

    def _conditions(self, column: Column, place: int, strict: bool) -> list[conditions.Condition]:
        wanted, found = self.only_if[self.names[place]], []
        if isinstance(wanted, bool):
            is_empty = (np.arange(column.size) == column.size - 1) & column.missing
            return [conditions.Condition(place, is_empty != wanted)]
        for text in wanted if isinstance(wanted, list) else [wanted]:
            try:
                found.append(conditions.on(place, column, str(text).strip()))
            except InputError:
                if strict:
                    raise
        return found

    def check(self, columns: Sequence[Column]) -> None:
        for place in range(1, len(columns)):
            self._conditions(columns[place], place, strict=True)

    def test(self, columns: Sequence[Column]) -> Test:
        wanted = {i: self._conditions(columns[i], i, strict=False) for i in range(1, len(columns))}

        def holds(codes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
            met = np.ones(len(codes), bool)
            for i, either in wanted.items():
                met &= np.any([each.holds(codes[:, i], numbers[:, i]) for each in either], axis=0)
            return met | (codes[:, 0] == columns[0].size - 1)

        return holds


KINDS = {"order": Order, "allowed": Combinations, "one_hot": OneHot, "filled": Filled}
"""By the key that marks each."""


def with_room(columns: Sequence[Column], rules: Sequence[Rule]) -> list[Column]:
    """A column that a rule may empty has a code for that."""
    emptied = {name_key(rule.filled) for rule in rules if isinstance(rule, Filled)}
    return [
        dataclasses.replace(column, missing=True) if name_key(column.name) in emptied else column
        for column in columns
    ]


class Bound:
    """A rule, for tables of these modelled columns."""

    def __init__(self, rule: Rule, columns: Sequence[Column]) -> None:
        keys = [name_key(column.name) for column in columns]
        if odd := [name for name in rule.names if name_key(name) not in keys]:
            raise InputError(
                f"A rule names {odd[0]!r}, which is not among the modelled columns: "
                f"{', '.join(column.name for column in columns)}."
            )
        self.rule, self.places = rule, [keys.index(name_key(name)) for name in rule.names]
        self.columns = [columns[place] for place in self.places]
        self._test = rule.test(self.columns)

    def breaks(self, codes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        return ~self._test(codes[:, self.places], numbers[:, self.places])


def mend(
    rules: Sequence[Rule],
    columns: Sequence[Column],
    codes: np.ndarray,
    numbers: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Makes all rows obey, in place.

    Rows swap cells first, which keeps each column's distribution. A row that finds no partner has
    its cell emptied if the rule says so, or else takes the rule's cells from a row that obeys.
    """
    gaps = [Order(c.ends) for c in columns if isinstance(c, Gap) and c.keeps_order]
    bound = [Bound(rule, columns) for rule in (*rules, *gaps)]

    def faults(codes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        return np.sum([each.breaks(codes, numbers) for each in bound], axis=0)

    def copy(rows: np.ndarray, places: list[int]) -> None:
        if not len(donors := np.flatnonzero(faults(codes, numbers) == 0)):
            raise InputError("No drawn row obeys all the schema's rules. Do they contradict?")
        donors = rng.choice(donors, len(rows))
        for cells in codes, numbers:
            cells[rows[:, None], places] = cells[donors[:, None], places]

    for each in bound:
        _swap(each, faults, codes, numbers, rng)
        if isinstance(each.rule, Filled):
            cells = np.flatnonzero(each.breaks(codes, numbers)), each.places[0]
            codes[cells], numbers[cells] = each.columns[0].size - 1, np.nan
    for each in bound:
        copy(np.flatnonzero(each.breaks(codes, numbers)), each.places)
    copy(np.flatnonzero(faults(codes, numbers)), [p for each in bound for p in each.places])


def _swap(
    bound: Bound, faults: Test, codes: np.ndarray, numbers: np.ndarray, rng: np.random.Generator
) -> None:
    """Partners are rows that break the rule too, or ever less similar ones in the swapped cell."""
    broken, count = np.flatnonzero(bound.breaks(codes, numbers)), len(codes)
    movable = bound.places[: bound.rule.movable]
    rising = {place: np.lexsort((codes[:, place], numbers[:, place])) for place in movable}
    ranks = {place: np.argsort(order) for place, order in rising.items()}
    for attempt in range(_ROUNDS):
        if not len(broken):
            return
        place, broken = rng.choice(movable), rng.permutation(broken)
        if attempt % 2:
            ours = broken[::2]
            reach = count * min(1, 0.01 + 2 * attempt / _ROUNDS) ** 2 + 1
            near = ranks[place][ours] + rng.uniform(-reach, reach, len(ours)).round().astype(int)
            theirs = rising[place][near % count]
        else:
            ours, theirs = np.split(broken[: len(broken) // 2 * 2], 2)
        pairs = np.array([ours, theirs])
        _, ids, times = np.unique(pairs, return_inverse=True, return_counts=True)
        pairs = pairs[:, (times[ids].reshape(pairs.shape) == 1).all(axis=0)]
        rows, trial = pairs.ravel(), [codes[pairs.ravel()], numbers[pairs.ravel()]]
        before = faults(*trial)
        for cells, whole in zip(trial, (codes, numbers), strict=True):
            cells[:, place] = whole[pairs[::-1].ravel(), place]
        better = np.tile((before - faults(*trial)).reshape(pairs.shape).sum(axis=0) > 0, 2)
        for cells, whole in zip(trial, (codes, numbers), strict=True):
            whole[rows[better], place] = cells[better, place]
        broken = broken[bound.breaks(codes[broken], numbers[broken])]
