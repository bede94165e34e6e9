"""Decides each column's kind, lists its categories, and shares the budget out."""

import dataclasses
import math
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from fedgenbench.data.tables import coding, inference, values
from fedgenbench.data.tables.cells import Cells
from fedgenbench.data.tables.columns import (
    MOST_CODES,
    OTHER,
    Amounts,
    Category,
    Column,
    Identifier,
    Number,
)
from fedgenbench.data.tables.date_columns import Date
from fedgenbench.data.tables.learning import amounts, forms, grain, styles
from fedgenbench.data.tables.learning.counting import AddNoise, Counter
from fedgenbench.data.tables.learning.forms import RawColumn
from fedgenbench.data.tables.rules import Order, Rule
from fedgenbench.data.tables.schema import Cost
from fedgenbench.data.tables.values import FileColumn, spelling_key

# Shares of the run's ρ. The survey and the details each take what makes their noise a thousandth
# or a five-hundredth of the number of persons, within these limits.
_SIZE = 0.02
_SURVEY = 0.08, 0.25
_DETAILS = 0.04, 0.23
_FIXED = 0.15  # Each one's, where the shares may not depend on the table.

# What the details of each cost, in histograms.
_CATEGORY, _AMOUNTS, _PAIR = 1.0, 5.0, 0.5
_CLOCK = 0.06  # Of a column of whole numbers, to see whether they are times of day.
_MOST_MARKERS = 20
_FEW_STRAYS = 0.05


class Allowance(NamedTuple):
    """What the learner may spend.

    Attributes:
      rho: The whole run's ρ for one person. It takes half of that at most.
      delta: The δ for its thresholds.
      rows_per_person: The most rows that one person has.
      fixed: Whether its cost must be the same for any table.
    """

    rho: float
    delta: float
    rows_per_person: int = 1
    fixed: bool = False

    @property
    def most_rho(self) -> float:
        return (_SIZE + _SURVEY[1] + _DETAILS[1]) * self.rho

    def covers(self, cost: Cost) -> bool:
        return cost.rho <= self.most_rho * (1 + 1e-9) and cost.delta <= self.delta


class Learnt(NamedTuple):
    """The columns by key, their rules, the noisy number of rows, and the ρ that was spent."""

    columns: dict[str, Column]
    rules: list[Rule]
    rows: int
    rho: float


def learn(
    raw: Mapping[str, RawColumn],
    weights: np.ndarray,
    allowance: Allowance,
    add_noise: AddNoise,
    needed: Collection[str] = (),
) -> Learnt:
    """Learns these columns from the rows that have weight. The `needed` ones are never left out.

    A person's weights must add up to 1 at most. Then all that it returns is private at its ρ and
    the allowance's δ.
    """
    # A header that leaves only the first name out is that of a row number.
    indexed = any(not re.fullmatch(r"column_\d+", r.name) for r in raw.values())
    columns: dict[str, Column] = {
        key: Identifier(r.name)
        for key, r in raw.items()
        if key not in needed
        and (inference.is_named_like_persons(r.name) or (indexed and r.name == "column_1"))
    }
    asked = {key: r for key, r in raw.items() if key not in columns}
    key_delta = allowance.delta / (2 * max(1, len(asked)))  # A column has two thresholds.
    counter = Counter(weights, allowance.rows_per_person, add_noise, key_delta)
    persons, rows = counter.size(_SIZE * allowance.rho)
    rules: list[Rule] = []
    if asked:
        learner = _Learner(counter, asked, allowance, max(persons, 1.0), needed)
        learnt, rules = learner.columns()
        columns |= learnt
    rho = (_SIZE + 2 * _FIXED) * allowance.rho if allowance.fixed else counter.rho
    return Learnt({key: columns[key] for key in raw}, rules, max(1, round(rows)), rho)


def blank(name: str) -> Column:
    """A column of which nothing is known."""
    return Category(name, [OTHER], OTHER, missing=False, lenient=True)


class _Learner:
    def __init__(
        self,
        counter: Counter,
        raw: Mapping[str, RawColumn],
        allowance: Allowance,
        persons: float,
        needed: Collection[str],
    ) -> None:
        self._counter, self._raw, self._persons, self._needed = counter, raw, persons, needed
        self._allowance = allowance
        each = self._each(len(raw), persons / 1000, _SURVEY)
        self._threshold = counter.threshold(each)
        self._surveys = {key: forms.survey(counter, column, each) for key, column in raw.items()}

    def _each(self, histograms: float, sigma: float, shares: tuple[float, float]) -> float:
        """The ρ for each of so many histograms, to get this noise if the shares allow it."""
        rho, fixed = self._allowance.rho, self._allowance.fixed
        share = _FIXED if fixed else np.clip(histograms / (2 * sigma**2) / rho, *shares)
        return float(share * rho / histograms)

    def columns(self) -> tuple[dict[str, Column], list[Rule]]:
        surveys = self._surveys
        with_amounts = [key for key, s in surveys.items() if s.numbers or s.thin_digits or s.dates]
        dated = sum(bool(survey.dates) for survey in surveys.values())
        pairs = math.comb(min(dated, grain.MOST_DATES), 2)
        with_texts = [key for key, s in surveys.items() if s.texts or s.numbers]
        cost = _AMOUNTS * len(with_amounts) + _CATEGORY * len(with_texts) + _PAIR * pairs
        each = self._each(max(cost, 1), self._persons / 500, _DETAILS)
        limit = self._counter.rho + each * cost

        mark = styles.voted_mark(surveys.values())
        columns, drafts, listed = dict[str, Column](), dict[str, Amounts](), {}
        for key in surveys:
            listed[key] = self._frequent_amounts(key, each) if key in with_amounts else {}
            if self._is_category(key, listed[key]):
                columns[key] = self._category(key, listed[key], each * (key in with_texts))
            elif sum(surveys[key].dates.values()) > surveys[key].number_count:
                drafts[key] = styles.of_dates(self._counter, self._raw[key], surveys[key], each / 2)
            else:
                drafts[key] = styles.of_numbers(self._raw[key], surveys[key], mark)

        read = {key: styles.amounts(draft, self._raw[key]) for key, draft in drafts.items()}
        days = {key: draft for key, draft in drafts.items() if isinstance(draft, Date)}
        starts, orders = coding.anchors(grain.ordered(self._counter, days, read, _PAIR * each))
        waiting = [key for key in drafts if key in with_amounts]
        for key in sorted(drafts, key=lambda key: _depth(key, starts)):
            draft, numbers = drafts[key], read[key]
            frequent = self._frequent_values(key, draft, listed[key])
            if key not in waiting:
                column = dataclasses.replace(draft, values=sorted(frequent))
            else:
                start, backward = starts.get(key, ("", False))
                if start and columns[start].ranked:
                    draft = gap = days[key].as_gap(columns[start], backward)
                    numbers, frequent = gap.gaps(read[start], numbers), {}
                column = self._fitted(
                    key, draft, numbers, frequent, (limit - self._counter.rho) / len(waiting)
                )
                waiting.remove(key)
            columns[key] = self._finished(key, column)
        return columns, [Order([columns[key].name for key in pair]) for pair in orders]

    def _fitted(
        self,
        key: str,
        draft: Amounts,
        numbers: np.ndarray,
        frequent: Mapping[float, float],
        rho: float,
    ) -> Amounts:
        vote = _CLOCK * rho * (isinstance(draft, Number) and not draft.decimals)
        sigma = self._surveys[key].sigma
        column = amounts.fitted(self._counter, draft, numbers, frequent, rho - vote, sigma)
        if vote and isinstance(column, Number) and grain.could_be_clock(column):
            return grain.as_clock(self._counter, column, self._raw[key], vote)
        return column

    def _frequent_amounts(self, key: str, rho: float) -> dict[str, float]:
        """The texts that pass a threshold, among those that the survey knew only by their style."""
        raw, survey = self._raw[key], self._surveys[key]
        if self._counter.threshold(rho) > survey.amount_count:
            return {}
        pairs = zip(raw.spellings, raw.forms, strict=True)
        texts = [text if isinstance(form, tuple) else None for text, form in pairs]
        return self._counter.frequent(texts, raw.ids, rho)

    def _is_category(self, key: str, listed: Mapping[str, float]) -> bool:
        survey = self._surveys[key]
        words = {t: n for t, n in survey.texts.items() if not values.is_no_value(t)}
        unknown = self._persons - survey.empty - sum(survey.texts.values()) - survey.amount_count
        if not survey.amount_count or unknown > survey.amount_count + 3 * survey.sigma:
            return True
        units = {style.prefix + style.suffix for style in survey.numbers}
        lettered = any(units) and bool(len(units) > 1 or words or survey.digits)  # As 1A, or 10th.
        lettered |= any(map(inference.CODE.fullmatch, words))
        few_values = sum(listed.values()) + sum(survey.digits.values()) > 0.8 * survey.amount_count
        mostly_words = sum(words.values()) > survey.amount_count
        return len(words) > _MOST_MARKERS or (few_values and (mostly_words or lettered))

    def _category(self, key: str, listed: Mapping[str, float], rho: float) -> Column:
        raw, survey = self._raw[key], self._surveys[key]
        # A public key can stand out by chance, and should not do so among words.
        digits = {str(d): n for d, n in survey.digits.items() if n >= self._threshold}
        found = survey.texts | digits | dict(listed)
        texts = _merged(found)[: MOST_CODES - 2]
        if not texts:
            return self._lost(key)
        other = next((text for text in texts if spelling_key(text) == OTHER), "")
        column = Category(raw.name, texts, other, missing=bool(survey.empty), lenient=True)
        if other:
            return column
        if rho and not self._has_strays(key, column, found, rho):
            return column
        return dataclasses.replace(column, categories=[*texts, OTHER], other=OTHER)

    def _has_strays(self, key: str, column: Column, found: Mapping[str, float], rho: float) -> bool:
        """Whether cells that are in no category are too many to pass for the most common one."""
        survey, parts = self._surveys[key], self._raw[key].parts
        codes = np.concatenate([column.codes_of(part)[0] for part in parts])
        (counted,), sigma = self._counter.histogram(np.where(codes < 0, 0, -1), 1, rho)
        left_over = self._persons - survey.empty - sum(found.values())
        variance = 1 / (_SIZE * self._allowance.rho) + (len(found) + 1) * survey.sigma**2
        weights = sigma**-2, 1 / variance
        strays, sigma = np.average([counted, left_over], weights=weights), sum(weights) ** -0.5
        return bool(strays > 0.5 + np.clip(_FEW_STRAYS * self._persons, sigma / 2, 2 * sigma))

    def _lost(self, key: str) -> Column:
        """An identifier if its values are shown to be rare, and else a column of `other`."""
        name, survey = self._raw[key].name, self._surveys[key]
        rare = (
            self._persons > 4 * self._threshold and survey.empty < self._persons - self._threshold
        )
        if key not in self._needed and (rare or inference.IDENTIFIER_NAME.search(name)):
            return Identifier(name)
        if survey.empty > self._persons / 2:
            return dataclasses.replace(blank(name), missing=True)
        return blank(name)

    def _frequent_values(
        self, key: str, draft: Amounts, listed: Mapping[str, float]
    ) -> dict[float, float]:
        digits = self._surveys[key].digits if isinstance(draft, Number) else {}
        frequent = {float(digit): count for digit, count in digits.items()}
        first = self._raw[key].parts[0]
        places = np.arange(len(listed))
        cells = Cells(list(listed), places, places, first.cells.path, draft.name)
        numbers = draft.read(FileColumn(cells, first.parsing))
        for number, count in zip(numbers.round(draft.decimals), listed.values(), strict=True):
            if np.isfinite(number):
                frequent[float(number)] = frequent.get(number, 0) + count
        return frequent

    def _finished(self, key: str, column: Amounts) -> Column:
        """Adds the markers, and says whether a cell can be empty."""
        survey, name = self._surveys[key], column.name
        numbered = isinstance(column, Number) and not column.decimals and not column.values
        named = inference.IDENTIFIER_NAME.search(name) or inference.is_named_like_phones(name)
        if numbered and named and key not in self._needed:
            return Identifier(name)
        if not (column.values or column.bins):
            return blank(name)
        markers = [text for text in survey.texts if not values.is_no_value(text)]
        missing = bool(survey.empty) or len(markers) < len(survey.texts)
        return dataclasses.replace(column, categories=markers, missing=missing)


def _depth(key: str, starts: Mapping[str, tuple[str, bool]]) -> int:
    return 1 + _depth(starts[key][0], starts) if key in starts else 0


def _merged(counts: Mapping[str, float]) -> list[str]:
    """The most common spelling of each text, the most common first. `a` and `A` stay apart."""
    kept: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: -counts[text]):
        key = spelling_key(text)
        kept.setdefault(text.rstrip(".") if len(key) < 3 and key.isalpha() else key, text)
    return list(kept.values())
