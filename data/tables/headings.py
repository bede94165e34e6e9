"""Tells whether a first line can only be a header. A private run publishes it.

That its words occur nowhere below shows nothing: the same holds for one unusual person's record.
"""

import re
import string
from collections.abc import Sequence

import numpy as np

from fedgenbench.data.tables import dates, values
from fedgenbench.data.tables.cells import Cells
from fedgenbench.data.tables.headers import words_of

_USUAL = frozenset(
    re.findall(
        r"\w+",
        """
        account address age amount answer area arm attribute band birth brand category channel city
        class client clinic code cohort color colour comment company condition cost count country
        county customer date day department description device diagnosis disease district doctor
        dose drug duration education email employer ethnicity event feature finding first gender
        grade group height hospital hour id income index industry insurance item job key kind label
        language last length level location marital medication method model month name nationality
        note nr number occupation of order outcome patient payment person phone plan postcode price
        procedure product quantity question race rating reason region relationship religion remark
        response result role salary school score season sector segment severity sex shape site size
        smoker source species stage state status subject surname symptom target therapy time title
        total town treatment type unit user value visit ward weekday weight year zip zone
        """,
    )
)
_NO_ANSWER = re.compile(
    r"(not|no|none|don.?t|prefer|un(known|sure|available|recorded|specified|bekannt)|refused|"
    r"declined|missing|pending|withheld|redacted|invalid|error|other|tbd|nil)\b.*"
)
_JOINED = re.compile(r"[A-Za-z][a-z\d]*(_[A-Za-z\d]+)+")
_DECISIVE = 3
_JUDGED = 200  # Texts of a column.


def is_certain(columns: Sequence[Cells]) -> bool:
    """Takes columns whose names are words, and none of their own cells."""
    above_amounts = np.array(list(map(_stands_above_amounts, columns)))
    usual = np.array(list(map(_is_usual, columns)))
    names = [cells.name for cells in columns]
    if above_amounts.sum() >= np.clip(len(columns), 2, _DECISIVE) or _are_counted_off(names):
        return True
    return bool(usual.any() and 2 * (usual | above_amounts).sum() > len(columns))


def _stands_above_amounts(cells: Cells) -> bool:
    """A record has a word there only in place of an answer."""
    texts = values.non_missing(cells)[:_JUDGED]
    dated = np.isfinite([np.full(len(texts), np.nan), *dates.each_alone(texts).values()])
    amounts = dated.any(axis=0) | [not values.is_word(text) for text in texts]
    return bool(texts and amounts.mean() > 0.8 and not _NO_ANSWER.fullmatch(cells.name.casefold()))


def _is_usual(cells: Cells) -> bool:
    """Whether it is made of usual words or joined_like_this, and the cells below it are not."""

    def like_a_heading(text: str) -> bool:
        words = words_of(text).split()
        known = (word in _USUAL or word.removesuffix("s") in _USUAL for word in words)
        return bool(_JOINED.fullmatch(text) or (words and all(known)))

    below = cells.texts[:_JUDGED]
    return like_a_heading(cells.name) and 2 * sum(map(like_a_heading, below)) <= len(below)


def _are_counted_off(names: list[str]) -> bool:
    """As a, b, c or Q1, Q2, Q3."""
    stem = names[0].rstrip(string.digits)
    numbered = ([f"{stem}{n + first}" for n in range(len(names))] for first in (0, 1))
    return names == list(string.ascii_lowercase[: len(names)]) or names in numbered
