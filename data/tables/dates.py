"""Reads a column's texts as dates and times, and never guesses whether the day comes first."""

import functools
import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fedgenbench.data.errors import InputError
from fedgenbench.data.tables.cells import Cells
from fedgenbench.data.tables.values import Parsed, ParseOptions, non_missing

DAY = 86_400
THURSDAY = 3  # The first day of 1970.
MIDNIGHT = -2_208_988_800
"""Times of day lie on the first day of 1900."""

DURATION = "duration"
"""The format of a length of time, as in `1 days 04:05:11`."""

_DAYS = (
    *(mark.join(["%Y", "%m", "%d"]) for mark in "-/."),
    *(
        mark.join([*order, year])
        for year, mark in itertools.product(("%Y", "%y"), "/-")
        for order in (("%d", "%m"), ("%m", "%d"))
    ),
    *("%d.%m.%Y", "%d.%m.%y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y"),
    *("%b %d, %Y", "%B %d, %Y", "%Y-%m"),
)
_CLOCKS = ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_FORMATS = (
    *_DAYS,
    *(f"{day} {clock}" for day in _DAYS for clock in _CLOCKS),
    *(f"%Y-%m-%dT{clock}" for clock in _CLOCKS[:2]),
    *(f"%Y-%m-%d{gap}%H:%M:%S{end}" for gap in " T" for end in (".%f", "%z", ".%f%z")),
    *_CLOCKS,
    *(f"{day}, {clock}" for day in _DAYS for clock in _CLOCKS),
    *(f"%Y-%m-%d {clock} UTC" for clock in (*_CLOCKS[:2], "%H:%M:%S.%f")),
    *("%d%b%Y", "%d%b%Y:%H:%M:%S"),
)
_DURATION = r"(\d+ days? )?\d\d?:\d\d:\d\d"
_DATE_LIKE = re.compile(
    r"\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}|\w{3,9} \d\d?, \d{4}|\d{4}-\d\d$|\d\d?:\d\d"
    r"|\d\d?[A-Za-z]{3}\d{4}"
)
_DAY_OR_MONTH = re.compile(r"%(-?)([dm])([/-]?)%[dm]")
_SHAPE = str.maketrans("123456789", "0" * 9)
_FIELDS = {
    **dict.fromkeys("mdHIMS", "00?"),
    **dict.fromkeys("bBp", "[a-z]+"),
    **{"Y": "0000", "y": "00", "f": "0+", "z": "(z| ?[-+]00(:?00)?)"},
}
CLOCK_DIGITS = "%H%M"
_DIGITS = {"%Y%m%d": 8, "%Y%m": 6, "%d%m%Y": 8, "%m%d%Y": 8, CLOCK_DIGITS: 4}
_USUAL_YEARS = MIDNIGHT, pd.Timestamp("2100").timestamp()
_FIRST_SHORT_YEAR = pd.Timestamp("1969").timestamp()
_CENTURY = pd.DateOffset(years=100)


def _seconds(texts: Sequence[str], form: str) -> np.ndarray:
    if form == DURATION:
        lengths = [text if re.fullmatch(_DURATION, text) else None for text in texts]
        return pd.to_timedelta(lengths, errors="coerce").total_seconds().to_numpy()
    form, cells = form.replace("%-", "%"), pd.Series(texts, dtype=object)
    if width := _DIGITS.get(form):  # Spreadsheets drop leading zeros.
        cells = cells.str.zfill(width).where(cells.str.fullmatch(rf"[0-9]{{1,{width}}}"))
    cells = cells.mask(cells.isin(["today", "now"]))  # pandas reads these under any format.
    dates = pd.to_datetime(cells, format=form, errors="coerce", utc=True)
    return np.floor((dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy())


def is_digits(form: str) -> bool:
    return form.replace("%-", "%") in _DIGITS


def in_usual_years(seconds: np.ndarray) -> np.ndarray:
    """Other digits that fit a format are rather a number."""
    return (seconds >= _USUAL_YEARS[0]) & (seconds < _USUAL_YEARS[1])


def digit_format(texts: Collection[str]) -> str:
    """The format in which all these texts of digits are dates or times, beyond chance; or ""."""
    texts = [text for text in texts if not re.fullmatch(r"9999\d{4}", text)]
    if len(texts) < 3 or not all(text.isdecimal() and len(text) <= 8 for text in texts):
        return ""
    hours, minutes = {text[:-2] for text in texts}, {text[-2:] for text in texts}
    varied = len(texts) >= 20 and min(len(hours), len(minutes)) >= 4
    for form, width in _DIGITS.items():
        possible = varied or form != CLOCK_DIGITS
        if possible and in_usual_years(_seconds(texts, form)).all():
            return f"%-{form[1:]}" if min(map(len, texts)) < width else form
    return ""


@functools.lru_cache(10_000)
def _formats_for(shape: str) -> list[str]:
    """Those that a text of this shape, with 0 for each digit, could have."""
    return [form for form, pattern in _patterns().items() if pattern.fullmatch(shape)]


@functools.cache
def _patterns() -> dict[str, re.Pattern[str]]:
    def pattern(form: str) -> str:
        literal = re.escape(form).replace("\\ ", r"\s+")
        return re.sub("%(.)", lambda field: _FIELDS[field[1]], literal)

    known = {form: pattern(form) for form in _FORMATS}
    known |= {form: "0" * width for form, width in _DIGITS.items() if form != CLOCK_DIGITS}
    known |= {"%-d%m%Y": "0{7}", "%-m%d%Y": "0{7}", DURATION: "0+ days? 00?:00:00"}
    return {form: re.compile(text, re.IGNORECASE) for form, text in known.items()}


def each_alone(texts: Sequence[str]) -> dict[str, np.ndarray]:
    """For each format that suits some of the texts, their seconds. No text affects another's."""
    places: dict[str, list[int]] = {}
    for place, text in enumerate(texts):
        if len(text) > 3 and any(map(str.isdigit, text)):
            for form in _formats_for(text.translate(_SHAPE)):
                places.setdefault(form, []).append(place)
    by_format = {form: np.full(len(texts), np.nan) for form in _patterns() if form in places}
    for form, seconds in by_format.items():
        seconds[places[form]] = _seconds([texts[place] for place in places[form]], form)
    return by_format


def in_order(form: str, day_first: bool) -> str:
    """The format with the day before the month or after it, if the two can be confused."""
    if puts_day_first(form) is None:
        return form
    return _DAY_OR_MONTH.sub(r"%\1d\3%m" if day_first else r"%\1m\3%d", form)


def puts_day_first(form: str) -> bool | None:
    """Whether a format has the day before the month; None if the two cannot be confused."""
    match = _DAY_OR_MONTH.match(form)
    return match[2] == "d" if match else None


def read_dates(cells: Cells, parsing: ParseOptions, expected: str = "") -> Parsed:
    """Parses each text with the first format that fits it, starting with a schema's `expected`."""
    texts = non_missing(cells)
    in_days = not expected and any(re.match(r"\d+ days? ", text) for text in texts)
    if expected == DURATION or in_days:  # Then 04:05:11 is no time of day.
        return _parsed(cells, texts, _seconds(cells.texts, DURATION), DURATION)
    by_format = {expected: _seconds(cells.texts, expected)} if expected else {}
    if is_digits(expected):
        orders = {in_order(expected, day_first) for day_first in (True, False)} - {expected}
        by_format |= {form: _seconds(cells.texts, form) for form in orders}
    if parsing.cell_by_cell:
        found = each_alone(cells.texts).items()
        by_format |= {f: s for f, s in found if f not in (expected, DURATION) and not is_digits(f)}
    else:
        likely = _likely_formats(texts)
        by_format |= {form: _seconds(cells.texts, form) for form in likely if form != expected}

    day_first = parsing.day_first
    if day_first is None and parsing.declared:
        day_first = puts_day_first(expected)
    if day_first is None and not parsing.cell_by_cell:
        day_first = _order_shown(cells, by_format)
    kept = [form for form in by_format if puts_day_first(form) in (None, day_first)]
    seconds = np.full(len(cells.texts), np.nan)
    for form in kept:
        seconds = np.where(np.isnan(seconds), by_format[form], seconds)

    def preference(form: str) -> tuple[bool, int]:
        # A spreadsheet leaves out the time at midnight, so a format with one wins.
        return ":" in form, np.isfinite(by_format[form]).sum()

    written = max(kept, key=preference, default="").replace("%z", "Z")
    return _parsed(cells, texts, seconds, written)


def _likely_formats(texts: Sequence[str]) -> list[str]:
    """Those that fit one of the first few texts of some shape."""
    shapes: dict[str, list[str]] = {}
    for text in filter(_DATE_LIKE.match, texts):
        shapes.setdefault(text.translate(_SHAPE), []).append(text)
    samples = [text for alike in shapes.values() for text in alike[:20]]
    shaped = {form for shape in shapes for form in _formats_for(shape)}
    return [f for f in _FORMATS if f in shaped and np.isfinite(_seconds(samples, f)).any()]


def _parsed(cells: Cells, filled: Sequence[str], seconds: np.ndarray, form: str) -> Parsed:
    unread = set(itertools.compress(cells.texts, np.isnan(seconds)))
    return Parsed(seconds, [text for text in filled if text in unread], date_format=form)


def _order_shown(cells: Cells, by_format: Mapping[str, np.ndarray]) -> bool:
    """Whether the day comes first, judged by which order parses more of the texts."""
    nothing = np.full(len(cells.texts), np.nan)
    days, months = (
        np.fmax.reduce([nothing, *(s for f, s in by_format.items() if puts_day_first(f) is order)])
        for order in (True, False)
    )
    lead, differ = np.isfinite(days).sum() - np.isfinite(months).sum(), abs(days - months) > 0
    if lead or not differ.any():
        return bool(lead >= 0)
    text = cells.texts[differ.argmax()]
    raise InputError(
        f"{cells.place(text)} holds {text!r}, and no date there shows whether the day or the month "
        "comes first. Say so: --set table.dates=day_first or month_first."
    )


def months(seconds: np.ndarray | float) -> np.ndarray:
    return np.asarray(seconds).astype(np.int64).astype("M8[s]").astype("M8[M]")


def within_century(seconds: np.ndarray, first: Any, last: Any) -> np.ndarray:
    """Moves dates with two-digit years a hundred years back, if that is nearer to the range."""
    recent = np.where(seconds >= _FIRST_SHORT_YEAR, seconds, np.nan)
    earlier = pd.to_datetime(recent, unit="s") - _CENTURY - pd.Timestamp(0)
    back = earlier.total_seconds().to_numpy()
    return np.where(seconds - last > np.maximum(first - back, 0), back, seconds)
