"""Settles by noisy votes how a column's numbers or dates are written."""

import collections
import dataclasses
from collections.abc import Iterable

import numpy as np

from fedgenbench.data.tables import dates
from fedgenbench.data.tables.columns import Amounts, Number
from fedgenbench.data.tables.date_columns import Time, time_class
from fedgenbench.data.tables.dates import DURATION
from fedgenbench.data.tables.learning.counting import Counter
from fedgenbench.data.tables.learning.forms import RawColumn, Survey
from fedgenbench.data.tables.schema_file import MOST_DECIMALS

_USUAL = 0.1  # Decimals that fewer cells have are rounded away.


def voted_mark(surveys: Iterable[Survey]) -> str:
    """The decimal mark of the numbers that leave no doubt, or ""."""
    votes: dict[str, float] = collections.defaultdict(float)
    for survey in surveys:
        for style, count in survey.numbers.items():
            if style.mark and not style.doubtful:
                votes[style.mark] += count
    return max(votes, key=votes.__getitem__, default="")


def of_numbers(raw: RawColumn, survey: Survey, table_mark: str) -> Number:
    """A column that can read and write them, and has no codes yet."""
    given = max(part.parsing.decimal for part in raw.parts)
    mark = given or voted_mark([survey]) or table_mark or "."
    styles = list(survey.numbers)  # The most common comes first.
    prefix, suffix = next(((s.prefix, s.suffix) for s in styles if s.prefix or s.suffix), ("", ""))
    least = _USUAL * max(survey.numbers.values(), default=0)
    usual = (s for s in styles if s.mark == mark or not s.doubtful)
    decimals = max((s.decimals for s in usual if survey.numbers[s] >= least), default=0)
    column = Number(raw.name, prefix=prefix, suffix=suffix, lenient=True)
    return dataclasses.replace(
        column, decimals=min(decimals, MOST_DECIMALS), decimal_comma=mark == ","
    )


def of_dates(counter: Counter, raw: RawColumn, survey: Survey, rho: float) -> Time:
    """The same for dates. It spends `rho` only if the day and the month can be confused."""
    formats = [style.format for style in survey.dates]

    def preference(form: str) -> tuple[bool, ...]:
        # Only the column's own format can settle the order. Spreadsheets leave out midnight.
        return form == DURATION, dates.puts_day_first(form) is not None, ":" in form, "%-" in form

    form = max(formats, key=preference).replace("%z", "Z")
    day_first = raw.parts[0].parsing.day_first
    both = [
        time_class(form)(raw.name, format=dates.in_order(form, order), lenient=True)
        for order in (False, True)
    ]
    if day_first is None and both[0] != both[1]:
        months, days = (np.isfinite(amounts(column, raw)) for column in both)
        votes = counter.histogram(np.where(days == months, -1, days), 2, rho).counts
        day_first = votes[1] >= votes[0]
    return both[bool(day_first)]


def amounts(column: Amounts, raw: RawColumn) -> np.ndarray:
    """Each row's number or date, or NaN."""
    return np.concatenate([column.read(part) for part in raw.parts])
