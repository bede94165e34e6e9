"""Reads a schema off a table: what each column holds, and what should stop the run or be noted."""

import collections
import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import coding, dates, values
from fedgenbench.data.tables.cells import Cells
from fedgenbench.data.tables.columns import (
    DEFAULT_BINS,
    MOST_CODES,
    OTHER,
    Amounts,
    Category,
    Column,
    Identifier,
    Number,
)
from fedgenbench.data.tables.date_columns import Date, time_class
from fedgenbench.data.tables.headers import words_of
from fedgenbench.data.tables.rules import Rule
from fedgenbench.data.tables.values import FileColumn, Parsed, is_missing, spelling_key

_MANY = 20  # Distinct values.
_MOST_STRAYS = 5  # More different texts among numbers are no slips.
_BOUND = re.compile(r"[<>≤≥]=? ?[\d.,]+|[\d.,]+\+|[-+]?inf(inity)?|(9999|0001).*", re.I)
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.\w+")
_PERSON = "patient|person|customer|client|user|member|subject|employee|student|participant|account"
_PERSON_NAME = re.compile(
    rf"({_PERSON}) ?(id|no|nr|number|name)|(first|last|full|sur) ?name|mrn|ssn"
)
_PHONE = re.compile(r"(.* )?(tele)?phone( number| no)?")
_CODE_NAME = re.compile(r"(?!.* of )(.* )?(zip|(zip|post|postal)?code|id|icd ?\d*|sku|isbn)( \d+)?")
IDENTIFIER_NAME = re.compile(r"(?i:(^|[\s_.-])(id|uuid|key|index|no|nr)\.?$|^#$)|[a-z]I[Dd]$")
CODE = re.compile(r"[A-Za-z]{1,2}\d[\d.]*|0\d[\d.]*")  # As V57, or 008.1.


def columns_of(
    parts: Mapping[str, Sequence[FileColumn]], width: int
) -> tuple[dict[str, Column], list[Rule]]:
    """Takes some columns' cells in every file, of `width` columns in all. Gives their rules too."""
    for file in zip(*parts.values(), strict=True):
        if len(file[0].cells.ids) >= _MANY:
            _refuse_a_second_header([part.cells for part in file])
            if width == 1 and file[0].parsing.delimiter:
                _refuse_spaces(file[0].cells)
    columns = {key: _column(cells) for key, cells in parts.items()}
    dated = {key: column for key, column in columns.items() if isinstance(column, Date)}
    seconds = {key: np.concatenate(list(map(c.read, parts[key]))) for key, c in dated.items()}
    gaps, orders = coding.with_gaps(dated, seconds)
    return columns | gaps, orders


def _refuse_spaces(cells: Cells) -> None:
    words = {len(text.split()) for text in [cells.name, *cells.texts]}
    if words != {1} and len(words) == 1 and ":" not in cells.texts[0]:  # Or it is a timestamp.
        raise InputError(
            f"{cells.path} has no comma, semicolon, tab or bar between its columns. Save it with "
            "one of them. If it has only one column, declare that in a schema."
        )


def _refuse_a_second_header(file: Sequence[Cells]) -> None:
    """Its words occur nowhere else, and stand above numbers and above texts that repeat."""
    first = [cells.texts[cells.ids[0]] for cells in file]
    if not all(map(values.is_word, first)) or any((c.ids == c.ids[0]).sum() > 1 for c in file):
        return
    numeric = [not any(values.is_word(c.texts[i]) for i in np.unique(c.ids[3:])) for c in file]
    odd = [above or 2 * len(c.texts) < len(c.ids) for above, c in zip(numeric, file, strict=True)]
    if any(numeric) and sum(odd) > 1:
        raise InputError(
            f"{file[0].place(first[0])} holds {first[0]!r}, and that line looks like a second "
            "header. Delete the lines between the header and the records."
        )


def _column(parts: Sequence[FileColumn]) -> Column:
    name, counts = parts[0].cells.name, collections.Counter[str]()
    for cells, _ in parts:
        present = dict(zip(cells.texts, np.bincount(cells.ids).tolist(), strict=True))
        counts.update({text: present[text] for text in values.non_missing(cells)})
    if counts and (all(map(_EMAIL.fullmatch, counts)) or _is_person(words_of(name), counts)):
        return Identifier(name)
    zeros_differ = len({text.rstrip("0") if "." in text else text for text in counts}) < len(counts)
    if is_named_like_codes(name) and (len(counts) > DEFAULT_BINS or zeros_differ):
        return _category(parts)
    digits = dates.digit_format(counts)
    padded = not digits and any(values.looks_like_ids(part.cells) for part in parts)
    if not counts or padded or _lettered(counts):
        return _category(parts)
    for kind in "date", "number":
        parsed = [
            dates.read_dates(*part, digits) if kind == "date" else values.read_numbers(*part)
            for part in parts
        ]
        unread = sorted({text for each in parsed for text in each.unparsed})
        if unread and not (len(counts) >= _MANY and 3 * len(unread) < len(counts)):
            continue
        others = [text for text in unread if not _BOUND.fullmatch(text)]
        strays = [text for text in others if counts[text] < 2]
        coded = sum(bool(CODE.fullmatch(text)) for text in others)
        with_digits = sum(any(map(str.isdigit, text)) for text in others)
        if kind == "number" and (
            coded > len(strays) + 1 or with_digits > max(_MOST_STRAYS, len(counts) / 20)
        ):
            break  # Such as diagnoses, or tickets.
        if strays and (len(others) <= _MOST_STRAYS or kind == "date"):
            cells = next(part.cells for part in parts if strays[0] in part.cells.texts)
            raise InputError(
                f"{cells.place(strays[0])} holds {strays[0]!r} among {kind}s. Mend it, empty it, "
                "list it among the column's `markers` with --set table.schema=FILE, or leave the "
                f"column out with --set table.identifiers={name}."
            )
        markers = sorted(sorted(set(unread) - set(strays), key=lambda t: -counts[t])[:_MANY])
        return _numeric(name, markers, unread, [part.cells for part in parts], parsed)
    return _category(parts)


def is_named_like_codes(name: str) -> bool:
    return bool(_CODE_NAME.fullmatch(words_of(name)))


def is_named_like_persons(name: str) -> bool:
    return bool(_PERSON_NAME.fullmatch(words_of(name)))


def is_named_like_phones(name: str) -> bool:
    return bool(_PHONE.fullmatch(words_of(name)))


def tells_persons_apart(name: str, texts: Collection[str]) -> bool:
    """Whether rows that agree in this column are one person's. Many share a first or last name."""
    if re.fullmatch("(first|last|sur) ?name", words := words_of(name)):
        return False
    return bool(texts) and (all(map(_EMAIL.fullmatch, texts)) or _is_person(words, texts))


def _is_person(words: str, texts: Collection[str]) -> bool:
    """A short text under `phone` is an answer, and no number."""
    phones = _PHONE.fullmatch(words) and all(sum(map(str.isdigit, t)) > 6 for t in texts)
    return bool(phones or (_PERSON_NAME.fullmatch(words) and len(texts) > 2))


def _lettered(counts: Mapping[str, int]) -> bool:
    """Whether a few values hold the like of both 1 and 1A."""
    lettered = (text for text in counts if re.fullmatch(r"\d+[A-Za-z]", text))
    return len(counts) <= DEFAULT_BINS and any(text[:-1] in counts for text in lettered)


def _category(parts: Sequence[FileColumn]) -> Column:
    """Spellings that differ in case or a full stop are one category, unless a file has both.

    The rarest texts become `other`: all that occur once if they are many, and all without room.
    """
    name, counts, apart = parts[0].cells.name, collections.Counter[str](), set()
    for cells, _ in parts:
        composed = [unicodedata.normalize("NFC", text) for text in cells.texts]
        for text, count in zip(composed, np.bincount(cells.ids).tolist(), strict=True):
            counts[text] += count
        keys = collections.Counter(map(spelling_key, set(composed)))
        apart |= {key for key, spellings in keys.items() if spellings > 1}
    totals, spelt = collections.Counter[str](), dict[str, str]()
    for text, count in counts.most_common():
        if not is_missing(text):
            key = spelling_key(text)
            totals[spelt.setdefault(text if key in apart else key, text)] += count
    all_distinct = totals.total() >= _MANY and len(totals) > 0.9 * totals.total()
    if all_distinct or (len(totals) >= MOST_CODES and IDENTIFIER_NAME.search(name)):
        return Identifier(name)
    least = 1 + (list(totals.values()).count(1) >= _MANY)
    kept = {text for text, count in totals.most_common(MOST_CODES - 2) if count >= least}
    other = OTHER * (len(kept) < len(totals))
    missing = totals.total() < counts.total() or not totals
    return Category(name, sorted({*kept, other} - {""}), other, missing)


def _numeric(
    name: str,
    markers: list[str],
    unread: list[str],
    cells: Sequence[Cells],
    parsed: Sequence[Parsed],
) -> Column:
    filled = [(c, p) for c, p in zip(cells, parsed, strict=True) if np.isfinite(p.numbers).any()]
    for (one, ours), (another, theirs) in itertools.permutations(filled, 2):
        if (unit := ours.prefix + ours.suffix) and not theirs.prefix + theirs.suffix:
            raise InputError(
                f"The column {name} has the unit {unit.strip()} in {one.path}, and none in "
                f"{another.path}. If they are on one scale, give both the unit, or declare it with "
                "--set table.schema=FILE."
            )
    numbers = np.concatenate([p.numbers[file.ids] for file, p in zip(cells, parsed, strict=True)])
    finite = numbers[np.isfinite(numbers)]
    marked = sum(np.isin(file.texts, unread)[file.ids].sum() for file in cells)
    missing = bool(len(finite) + marked < len(numbers))
    other = OTHER * (markers != unread)
    markers = [*markers, other] if other and other not in markers else markers
    style = max((p for _, p in filled), key=lambda p: ":" in p.date_format)
    if form := style.date_format:
        column: Amounts = time_class(form)(name, markers, other, missing, format=form)
    else:
        decimals = _decimals(finite, max(each.usual_decimals for each in parsed))
        column = Number(name, markers, other, missing, decimals=decimals)
        column = dataclasses.replace(column, prefix=style.prefix, suffix=style.suffix)
        if _are_row_numbers(name, finite, len(cells)):
            return Identifier(name)
    rounded = np.rint(finite / column.resolution) * column.resolution  # As `number_codes` rounds.
    return coding.fitted(column, rounded.round(column.decimals))


def _are_row_numbers(name: str, numbers: np.ndarray, files: int) -> bool:
    distinct, counts = np.unique(numbers, return_counts=True)
    unnamed_index = name == "column_1" and (np.diff(distinct) == 1).all()
    numbered = len(distinct) > 2 and counts.max() <= files and not (distinct % 1).any()
    return bool(numbered and (unnamed_index or IDENTIFIER_NAME.search(name)))


def _decimals(numbers: np.ndarray, usual: int) -> int:
    """Those that are usually written, or needed, but for a few far longer ones like 1.33333333."""
    distinct = np.unique(numbers)
    room = max(0, 14 - int(np.floor(np.log10(abs(distinct).max() or 1))))  # The rest is noise.
    needed, left = np.full(len(distinct), room), np.arange(len(distinct))
    for places in range(room):
        exact = np.isclose(distinct[left].round(places), distinct[left], 1e-13, 0)
        needed[left[exact]], left = places, left[~exact]
    typical = np.quantile(needed, 0.9, method="higher")
    return max(int(needed[needed <= typical + 3].max()), min(usual, room))
