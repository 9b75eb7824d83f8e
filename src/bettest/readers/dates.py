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
CLOCK = r"[ T,]+(\d{1,2}):(\d\d)(?::(\d\d))?.*$"
ISO_DAY = r"\d{4}-\d\d-\d\d"
# The start of a date in any style: 5/1/24, 05.01.2024, 2024.01.05, Fri 5 Jan 2024, Jan 5, 2024.
DATE_LIKE = (
    r"(?:[A-Za-z]{3,9}[,.]? )?(?:\d{1,4}[-/]\d\d?[-/]\d|\d\d?[. ] ?\d\d?[. ] ?\d{4}|"
    r"\d{4}[. ]\d\d?[. ]\d|\d\d\.\d\d\.\d\d|\d\d?[-/. ]+[A-Za-z]{3,9}[-/., ]+\d\d|"
    r"[A-Za-z]{3,9}[-/. ]+\d\d?[a-z]{0,2}[-/., ]+\d{4})"
)
_SPREADSHEET_EPOCH = -25_569
_COMPACT_DATES = (1900_00_00, 9999_12_31)  # 20240131
_SERIAL_DATES = (30_000, 70_000)  # a spreadsheet's days, from 1982 to 2091
_CLEAR = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_WEEKDAY = r"^(?i:(mon|tue|wed|thu|fri|sat|sun)[a-z]*)\W+"
_NO_YEAR = r"(0?[1-9]|[12]\d|3[01])[.,](0?[1-9]|1[0-2])|(0?[1-9]|1[0-2])\.(0[1-9]|[12]\d|3[01])"
# Dates such as 1970-01-01 and 9999-12-31 stand for none.
_FIRST_DAY, _LAST_DAY = 1, 47_481
_ORDERS = {True: ("%d %m %Y", "%d %m %y"), False: ("%m %d %Y", "%m %d %y")}


class Times(NamedTuple):
    readings: list[Floats]  # NaN where blank; two if the day cannot be told from the month
    dated: bool  # days since 1970, and not since the start
    doubt: str | None = None

    @property
    def days(self) -> Floats:
        return self.readings[0]


def ticks_a_day(number: float) -> float:
    """How many units make a day, if `number` is a Unix time in seconds or finer, or else 1."""
    return next((86_400 * 1e3**k for k in range(4) if 5e8 < number / 1e3**k < 5e9), 1.0)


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
    return round(days * 86_400) * round(ticks / 86_400) if ticks > 1 else None


def read_times(column: Column, name: str, day_first: bool | None) -> Times:
    codes, values = encode(column)
    texts = [
        "" if (t := text_of(value)).casefold() in MISSING else t for value in values.to_pylist()
    ]
    if not any(texts):
        raise BettestError(f"The column {name!r} holds no dates.")
    if not is_elapsed(name) and all(re.fullmatch(_NO_YEAR, text) for text in texts if text):
        raise BettestError(
            f"{max(texts)!r} in the column {name!r} looks like a date with no year: add the year, "
            "or call the column days_since_start."
        )
    with suppress(ValueError):
        days, dated = _numeric([re.sub("(?i)^day ?", "", text).replace(",", ".") for text in texts])
        return Times([(_real(days) if dated else days)[codes]], dated)
    orders = [True, False] if day_first is None else [day_first]
    readings = [np.array([_day(text, order) for text in texts]) for order in orders]
    unread = [[t for t, day in zip(texts, r, strict=True) if t and np.isnan(day)] for r in readings]
    if all(unread):
        value = min(unread, key=len)[0]
        raise BettestError(f"{value!r} in the column {name!r} is not a date like 2024-01-31.")
    days, *others = [days for days, left in zip(readings, unread, strict=True) if not left]
    doubt = None
    if others and (differ := np.abs(days - others[0]) > 0).any():
        doubt = (
            f"Cannot tell the day from the month in {texts[differ.argmax()]!r} of the column "
            f"{name!r}: give {option('day_first')} or --month-first (day_first=False)."
        )
    if day_first is None and all(
        re.match(r"(\d\d\D){2}\d\d(?!\d)", text) for text in texts if text
    ):
        year_first = np.array([_day(f"20{text}", True) for text in texts])
        readable = np.array_equal(np.isnan(year_first), np.isnan(days))
        if readable and 10 * _span(year_first) < _span(days):
            others.append(year_first)
            doubt = (
                f"Cannot tell the day from the year in {max(texts)!r} of the column {name!r}: "
                f"write the year in full, or give {option('day_first')}."
            )
    return Times([_real(reading)[codes] for reading in (days, *others)], True, doubt)


def _span(days: Floats) -> float:
    return float(np.nanmax(days) - np.nanmin(days))


def _real(days: Floats) -> Floats:
    return np.where((days >= _FIRST_DAY) & (days <= _LAST_DAY), days, np.nan)


def _numeric(texts: list[str]) -> tuple[Floats, bool]:
    numbers = np.array([float(text or "nan") for text in texts])
    numbers[np.isinf(numbers)] = np.nan
    lowest, highest = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    if _COMPACT_DATES[0] < lowest <= highest <= _COMPACT_DATES[1]:
        return np.array([_day(text[:8], True) for text in texts]), True
    if _SERIAL_DATES[0] < lowest <= highest < _SERIAL_DATES[1]:
        return numbers + _SPREADSHEET_EPOCH, True
    ticks = ticks_a_day(highest)
    return np.round(numbers / ticks, 9), ticks > 1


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
    for pattern in (*_CLEAR, *_ORDERS[day_first]):
        with suppress(ValueError):
            return (datetime.datetime.strptime(words, pattern) - EPOCH).days + fraction
    return np.nan
