"""Dates, timestamps and elapsed times, as numbers of days."""

import datetime
import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bettest.readers.cells import MISSING, Column, Floats, encode, text_of
from bettest.readers.names import is_elapsed
from bettest.values.errors import BettestError, option

EPOCH = datetime.datetime(1970, 1, 1)
SECONDS_A_DAY = 86_400
CLOCK = r"[ T,]+(\d{1,2}):(\d\d)(?::(\d\d))?.*$"
ISO_DAY = r"\d{4}-\d\d-\d\d"
# The start of a date in any style: 5/1/24, 05.01.2024, 2024.01.05, Fri 5 Jan 2024, Jan 5, 2024.
DATE_LIKE = (
    r"(?:[A-Za-z]{3,9}[,.]? )?(?:\d{1,4}[-/]\d\d?[-/]\d|\d\d?[. ] ?\d\d?[. ] ?\d{4}|"
    r"\d{4}[. ]\d\d?[. ]\d|\d\d\.\d\d\.\d\d|\d\d?[-/. ]+[A-Za-z]{3,9}[-/., ]+\d\d|"
    r"[A-Za-z]{3,9}[-/. ]+\d\d?[a-z]{0,2}[-/., ]+\d{4})"
)
_SPREADSHEET_EPOCH = -25_569  # 1899-12-30, in days since 1970
_COMPACT_DATES = (1900_00_00, 9999_12_31)  # 20240131
_SERIAL_DATES = (30_000, 70_000)  # a spreadsheet's days, from 1982 to 2091
_UNAMBIGUOUS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_WEEKDAY = r"^(?i:(mon|tue|wed|thu|fri|sat|sun)[a-z]*)\W+"
_NO_YEAR = r"(0?[1-9]|[12]\d|3[01])[.,](0?[1-9]|1[0-2])|(0?[1-9]|1[0-2])\.(0[1-9]|[12]\d|3[01])"
_NUMERIC = r"(?i)(day ?)?[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf)"
_THREE_PAIRS = r"(\d\d\D){2}\d\d(\D.*)?"  # 24-03-01, where the year may come first or last
_SUSPECT_SPREAD = 10  # times the span of the dates if the year does come first
_UNIX_SECONDS = (5e8, 5e9)  # 1985 to 2128
# Dates such as 1970-01-01 and 9999-12-31 stand for none.
_FIRST_DAY, _LAST_DAY = 1, 47_481
_BY_DAY_FIRST = {True: ("%d %m %Y", "%d %m %y"), False: ("%m %d %Y", "%m %d %y")}


class Times(NamedTuple):
    """The time of each row, in days."""

    readings: list[Floats]  # NaN where blank; two if the day cannot be told from the month
    dated: bool  # days since 1970, and not since the start
    doubt: str | None = None  # the question to ask, if the readings differ

    @property
    def days(self) -> Floats:
        return self.readings[0]


def ticks_a_day(number: float) -> float:
    """How many units make a day, if `number` is a Unix time in seconds or finer, or else 1."""
    for ticks_a_second in (1.0, 1e3, 1e6, 1e9):
        if _UNIX_SECONDS[0] < number / ticks_a_second < _UNIX_SECONDS[1]:
            return SECONDS_A_DAY * ticks_a_second
    return 1.0


def days_since_epoch(moment: datetime.date) -> float:
    """By the moment's own clock, with the time of day as the fraction."""
    if not isinstance(moment, datetime.datetime):
        return float((moment - EPOCH.date()).days)
    return (moment.replace(tzinfo=None) - EPOCH) / datetime.timedelta(days=1)


def numeric_time(days: float, example: float) -> float | None:
    """Days since 1970, written in the style of `example`. None if that is no date."""
    if _COMPACT_DATES[0] < example <= _COMPACT_DATES[1]:
        return int(f"{EPOCH + datetime.timedelta(days=days):%Y%m%d}")
    if _SERIAL_DATES[0] < example < _SERIAL_DATES[1]:
        return days - _SPREADSHEET_EPOCH
    ticks = ticks_a_day(example)
    return round(days * SECONDS_A_DAY) * round(ticks / SECONDS_A_DAY) if ticks > 1 else None


def is_numeric_time(text: str) -> bool:
    """Whether a cell is a number of the size of a Unix time, a serial date or 20240131."""
    is_number = re.fullmatch(r"\d+([.,]\d*)?", text)
    return bool(is_number) and numeric_time(0, float(text.replace(",", "."))) is not None


def read_times(column: Column, name: str, day_first: bool | None) -> Times:
    """Read a column in whatever style it has. `name` is the column's."""
    codes, values = encode(column)
    texts = [text_of(value) for value in values.to_pylist()]
    texts = ["" if text.casefold() in MISSING else text for text in texts]
    if not any(texts):
        raise BettestError(f"The column {name!r} holds no dates.")
    if not is_elapsed(name) and _all_match(_NO_YEAR, texts):
        raise BettestError(
            f"{max(texts)!r} in the column {name!r} looks like a date with no year: add the year, "
            "or call the column days_since_start."
        )
    times = (
        _from_numbers(texts) if _all_match(_NUMERIC, texts) else _from_dates(texts, name, day_first)
    )
    readings = [_without_placeholders(days) if times.dated else days for days in times.readings]
    return times._replace(readings=[days[codes] for days in readings])


def _all_match(pattern: str, texts: list[str]) -> bool:
    return all(re.fullmatch(pattern, text) for text in texts if text)


def _from_numbers(texts: list[str]) -> Times:
    """Their size tells 20240131, serial numbers, Unix times and elapsed days apart."""
    digits = [re.sub("(?i)^day ?", "", text).replace(",", ".") for text in texts]
    numbers = np.array([float(text or "nan") for text in digits])
    numbers[np.isinf(numbers)] = np.nan
    lowest, highest = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    if _COMPACT_DATES[0] < lowest <= highest <= _COMPACT_DATES[1]:
        return Times([np.array([_day(text[:8], True) for text in digits])], dated=True)
    if _SERIAL_DATES[0] < lowest <= highest < _SERIAL_DATES[1]:
        return Times([numbers + _SPREADSHEET_EPOCH], dated=True)
    ticks = ticks_a_day(highest)
    return Times([np.round(numbers / ticks, 9)], dated=ticks > 1)


def _from_dates(texts: list[str], name: str, day_first: bool | None) -> Times:
    """Every order of day, month and year under which all the texts are dates."""
    orders = [True, False] if day_first is None else [day_first]
    candidates = [np.array([_day(text, order) for text in texts]) for order in orders]
    unread = [
        [text for text, day in zip(texts, days, strict=True) if text and np.isnan(day)]
        for days in candidates
    ]
    if all(unread):
        value = min(unread, key=len)[0]
        raise BettestError(f"{value!r} in the column {name!r} is not a date like 2024-01-31.")
    days, *others = [days for days, left in zip(candidates, unread, strict=True) if not left]
    doubt = None
    if others and (differ := np.abs(days - others[0]) > 0).any():
        doubt = (
            f"Cannot tell the day from the month in {texts[differ.argmax()]!r} of the column "
            f"{name!r}: give {option('day_first')} or --month-first (day_first=False)."
        )
    if day_first is None and _all_match(_THREE_PAIRS, texts):
        year_first = np.array([_day(f"20{text}", True) for text in texts])
        readable = np.array_equal(np.isnan(year_first), np.isnan(days))
        # Days of one month, read as years, spread a test over decades.
        if readable and _SUSPECT_SPREAD * _span(year_first) < _span(days):
            others.append(year_first)
            doubt = (
                f"Cannot tell the day from the year in {max(texts)!r} of the column {name!r}: "
                f"write the year in full, or give {option('day_first')}."
            )
    return Times([days, *others], True, doubt)


def _span(days: Floats) -> float:
    return float(np.nanmax(days) - np.nanmin(days))


def _without_placeholders(days: Floats) -> Floats:
    return np.where((days >= _FIRST_DAY) & (days <= _LAST_DAY), days, np.nan)


def _day(text: str, day_first: bool) -> float:
    """The day as written, in the writer's own time zone, with the time as its fraction."""
    with suppress(ValueError):
        return days_since_epoch(datetime.datetime.fromisoformat(text))
    fraction = 0.0
    if clock := re.search(CLOCK, text):
        hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        if half := re.search("(?i)([ap])m", clock[0]):
            hours = hours % 12 + 12 * (half[1] in "pP")
        fraction = (hours + minutes / 60 + seconds / 3600) / 24
    words = re.sub(r"[-/., ]+", " ", re.sub(f"{_WEEKDAY}|{CLOCK}", "", text)).strip()
    for pattern in (*_UNAMBIGUOUS, *_BY_DAY_FIRST[day_first]):
        with suppress(ValueError):
            return (datetime.datetime.strptime(words, pattern) - EPOCH).days + fraction
    return np.nan
