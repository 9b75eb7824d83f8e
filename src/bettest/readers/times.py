"""A table's dates, timestamps and elapsed times, as microseconds, however they are written."""

import datetime
import re
import zoneinfo
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from bettest.readers.names import is_moment, is_weeks
from bettest.readers.parsing import Columns, fits, is_blank, looked_up
from bettest.readers.tables import MICROSECONDS_A_DAY, Table, with_microseconds
from bettest.values.errors import BettestError, option

DAY = MICROSECONDS_A_DAY
MAX_DAYS = 5000
ISO_DAY = r"\d{4}-\d\d-\d\d"
# The start of a date in any style: 5/1/24, 05.01.2024, 2024.01.05, Fri 5 Jan 2024, Jan 5, 2024.
DATE_LIKE = re.compile(
    r"\s*([A-Za-z]{3,9}[,.]? )?(\d{1,4}[-/]\d\d?[-/]\d|\d\d?[. ] ?\d\d?[. ] ?\d{4}|"
    r"\d{4}[. ]\d\d?[. ]\d|\d\d\.\d\d\.\d\d|\d\d?[-/. ]+[A-Za-z]{3,9}[-/., ]+\d\d|"
    r"[A-Za-z]{3,9}[-/. ]+\d\d?[a-z]{0,2}[-/., ]+\d{4})"
)

_HOUR = DAY // 24
_EPOCH = datetime.datetime(1970, 1, 1)
_A_DATE = "a date like the others, such as 2024-01-31"
_ISO_LOCAL = rf"{ISO_DAY}([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
_ISO_UTC = rf"{ISO_DAY}[T ]\d\d:\d\d:\d\d(\.\d+)?(Z| UTC|\+00(:00)?)"
_CLOCK_ON = r"[ T,]+\d{1,2}:\d\d.*$"
_ZONE = r":\d\d(\.\d+)? ?([aApP][mM] ?)?(Z|UTC|GMT|[-+]\d\d)"
_WEEKDAY = r"^(?i:(mon|tue|wed|thu|fri|sat|sun)[a-z]*)\W+"
_SURE_ORDERS = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_DAY_FIRST, _MONTH_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y")
_YEAR_FIRST = ("%y %m %d",)
# Days of one month, read as years, spread a test over this many times as long.
_SUSPECT_SPREAD = 10
# Dates up to 1970-01-01 and from 2100 on, such as 9999-12-31, stand for none.
_EARLIEST, _LATEST = DAY, 47_482 * DAY


class _Numbering(NamedTuple):
    """A way to write times as numbers, which is known by their size."""

    lowest: float
    highest: float
    microseconds: float  # in one unit
    origin: int = 0  # in microseconds from 1970


_UNIX = [_Numbering(5e8 * ticks, 5e9 * ticks, 1e6 / ticks) for ticks in (1, 1e3, 1e6, 1e9)]
_SPREADSHEET = _Numbering(30_000, 70_000, DAY, -25_569 * DAY)  # 1982 to 2091
_COMPACT = _Numbering(1900_00_00, 1_0000_00_00, 0)  # 20240131


class Time(NamedTuple):
    """A column of times, in microseconds from 1970 or from the start. A blank is null.

    Attributes:
        name: The column.
        clock: The time that a clock shows in the zone in which days are cut.
        instant: The time in UTC, if the zone is known.
        dated: Whether they count from 1970.
        doubt: The question to ask if the day cannot be told from the month. Until it is settled,
            the dates are read so that they lie closest together.
        zone: That in which days are cut, if it has a name.
    """

    name: str
    clock: nw.Expr
    instant: nw.Expr | None = None
    dated: bool = True
    doubt: str | None = None
    zone: datetime.tzinfo | None = None

    def sure(self) -> "Time":
        """The same, for a use that depends on the order of the times."""
        if self.doubt:
            raise BettestError(self.doubt)
        return self

    def in_utc(self, beside: str) -> nw.Expr:
        """The instants, for a comparison with something that has a zone."""
        if self.instant is None:
            raise BettestError(
                f"{beside} has a time zone, and the column {self.name!r} has none. Give the zone "
                "of its times: --time-zone UTC (time_zone= in Python), or one such as Europe/Paris."
            )
        return self.instant


def holds_dates(table: Table, name: str) -> bool:
    """Whether a column is of such a type or style. Numbers need a name such as `ordered_at`."""
    kind = table.kind(name)
    if kind in ("date", "timestamp") or (kind == "text" and _written_dates(table, name)):
        return True
    return kind != "other" and is_moment(name) and _numbering(table, name) is not None


def holds_numbers(table: Table, name: str) -> bool:
    """Whether most of a column's examples are numbers, such as 3 or `Day 3`."""
    filled = [cell for cell in table.examples(name) if not is_blank(cell)]
    return 2 * len(_numbers(table, name)) > len(filled)


def read_time(columns: Columns, name: str) -> Time:
    """A column of times. Numbers that are no dates are days since the start, or weeks."""
    table = columns.table
    named_zone = columns.options.get("time_zone")
    zone = _zone_named(named_zone) if named_zone else None
    is_zoned, offset, doubt = False, None, None
    if table.kind(name) in ("date", "timestamp"):
        time = _microseconds(columns, name, columns.raw(name))
        is_zoned, zone = table.zone(name) is not None, zone or table.zone(name)
    elif table.kind(name) == "text" and not holds_numbers(table, name):
        time, offset, doubt = _from_text(columns, name)
        is_zoned = offset is not None
    elif (numbering := _numbering(table, name)) is None:
        days = columns.number(name) * (7 if is_weeks(name) else 1)
        return Time(name, _rounded(nw.when(days.abs() < MAX_DAYS).then(days) * DAY), dated=False)
    elif numbering is _COMPACT:
        day, doubt = _iso_days(columns, name, columns.number(name).cast(nw.Int64))
        time = _microseconds(columns, name, day)
    else:
        number = columns.number(name)
        number = nw.when(number.is_between(numbering.lowest, numbering.highest)).then(number)
        time = _rounded(number * numbering.microseconds) + numbering.origin
        is_zoned = numbering in _UNIX
    is_real = time.is_between(_EARLIEST, _LATEST, closed="left")
    time = columns.add(f"{table.alias(name)}_time", nw.when(is_real).then(time))
    if not is_zoned:
        instant = None if zone is None else time - _offset(zone, time, is_local=True)
        return Time(name, time, instant, doubt=doubt, zone=zone)
    instant = time if offset is None else columns.add(f"{table.alias(name)}_utc", time - offset)
    clock = time if zone is None else instant + _offset(zone, instant, is_local=False)
    return Time(name, clock, instant, doubt=doubt, zone=zone)


def day_of(clock: nw.Expr) -> nw.Expr:
    """The whole days in a time."""
    return (clock / DAY).floor().cast(nw.Int64)


def microseconds_of(moment: datetime.datetime) -> int:
    """From 1970 to a moment, in UTC if it has a zone."""
    elapsed = moment.replace(tzinfo=None) - _EPOCH - (moment.utcoffset() or datetime.timedelta())
    return elapsed // datetime.timedelta(microseconds=1)


def _rounded(number: nw.Expr) -> nw.Expr:
    return (number + 0.5).floor().cast(nw.Int64)


def _microseconds(columns: Columns, name: str, times: nw.Expr) -> nw.Expr:
    source, target = (f"{columns.table.alias(name)}_{part}" for part in ("iso", "ticks"))
    columns.add(source, times)
    return columns.add(target, partial(with_microseconds, source=source, target=target))


def _numbers(table: Table, name: str) -> list[float]:
    texts = (str(cell).strip().lower().replace(",", ".") for cell in table.examples(name))
    found = (re.fullmatch(r"(?:day|week)? ?(-?\d+\.?\d*(e[-+]\d+)?)", text) for text in texts)
    return [float(number[1]) for number in found if number]


def _numbering(table: Table, name: str) -> _Numbering | None:
    numbers = [number for number in _numbers(table, name) if number > 0]
    for numbering in (_COMPACT, _SPREADSHEET, *_UNIX):
        if numbers and numbering.lowest < min(numbers) <= max(numbers) < numbering.highest:
            return numbering
    return None


def _written_dates(table: Table, name: str) -> list[str]:
    """The examples that look like dates, if most do."""
    filled = [cell for cell in table.examples(name) if not is_blank(cell)]
    dates = list(filter(DATE_LIKE.match, filled))
    return dates if 2 * len(dates) >= len(filled) else []


def _from_text(columns: Columns, name: str) -> tuple[nw.Expr, nw.Expr | None, str | None]:
    """The times as they are written, their offsets from UTC if they have any, and any doubt."""
    text, examples = columns.raw(name), _written_dates(columns.table, name)
    for pattern, offset in ((_ISO_LOCAL, None), (_ISO_UTC, nw.lit(0))):
        if all(re.fullmatch(pattern, cell) for cell in examples):
            time = _microseconds(columns, name, nw.when(fits(text, pattern)).then(text))
            columns.expect(name, _A_DATE, ~time.is_null())
            return time, offset, None

    text = columns.parse(f"{columns.table.alias(name)}_text", text.str.strip_chars())
    day, doubt = text.str.replace_all(_CLOCK_ON, ""), None
    if all(re.match(rf"\s*{ISO_DAY}", cell) for cell in examples):
        day = nw.when(fits(day, ISO_DAY)).then(day)
    else:
        day, doubt = _iso_days(columns, name, columns.add(f"{columns.table.alias(name)}_day", day))
    has_clock = text.str.contains(_CLOCK_ON)
    clock = (
        nw.when(has_clock).then(text.str.replace_all("^[^:]*[ T,]", "")).otherwise(nw.lit("0:00"))
    )
    clock = columns.add(f"{columns.table.alias(name)}_clock", clock)
    iso = nw.concat_str(day, clock.str.replace_all("[^0-9:.].*$", ""), separator=" ")
    time = _microseconds(columns, name, iso)
    time += nw.when(fits(clock, "12:.*[aA][mM].*")).then(-12 * _HOUR).otherwise(0)
    time += nw.when(fits(clock, "(0?[1-9]|1[01]):.*[pP][mM].*")).then(12 * _HOUR).otherwise(0)

    # Times with a zone and times without cannot be put in one order.
    is_zoned = any(re.search(_ZONE, cell) for cell in examples)
    has_zone = clock.str.contains(_ZONE)
    is_alike = (has_zone | ~has_clock) if is_zoned else ~has_zone
    columns.expect(name, _A_DATE, ~time.is_null() & is_alike)
    return time, _written_offset(clock) if is_zoned else None, doubt


def _written_offset(clock: nw.Expr) -> nw.Expr:
    """The offset that follows a time of day, as in 10:00+05:30, or zero."""
    digits = clock.str.replace_all("^[^-+]*[-+]|:", "")
    digits = nw.when(fits(clock, r".*[-+]\d\d(:?\d\d)?")).then(digits).otherwise(nw.lit("00"))
    digits = nw.concat_str(digits, nw.lit("00"))
    hours, minutes = (digits.str.slice(start, 2).cast(nw.Int64) for start in (0, 2))
    sign = nw.when(clock.str.contains("-")).then(-1).otherwise(1)
    return sign * (hours * 60 + minutes) * (_HOUR // 60)


def _iso_days(columns: Columns, name: str, days: nw.Expr) -> tuple[nw.Expr, str | None]:
    """Days in any style, as ISO text. They are few, so every distinct one is looked at."""
    cells = sorted(columns.distinct(days, most=10 * MAX_DAYS), key=str)
    texts = list(map(str, cells))
    day_first = columns.options.get("day_first")
    orders = {True: [_DAY_FIRST], False: [_MONTH_FIRST], None: [_DAY_FIRST, _MONTH_FIRST]}
    readings = [_read_days(texts, order) for order in orders[day_first]]
    if day_first is None:
        by_year = _read_days(texts, _YEAR_FIRST)
        if _SUSPECT_SPREAD * _span(by_year) < _span(max(readings, key=len)):
            readings.append(by_year)
    most_read = max(map(len, readings))
    best, *others = sorted((one for one in readings if len(one) == most_read), key=_span)
    if not best or len(best) > MAX_DAYS:
        raise BettestError(
            f"The column {name!r} holds {'over 5,000 days' if best else 'no dates'} that can be "
            "read: write them like 2024-01-31."
        )
    doubt = None
    if differing := [text for other in others for text in best if other.get(text) != best[text]]:
        doubt = (
            f"Cannot tell the day from the month or year in {differing[0]!r} of the column "
            f"{name!r}: give {option('day_first')} or --month-first (day_first=False), or write "
            "it like 2024-01-31."
        )
    known = [(cell, best[str(cell)].isoformat()) for cell in cells if str(cell) in best]
    return looked_up(days, known), doubt


def _read_days(texts: Sequence[str], order: Sequence[str]) -> dict[str, datetime.date]:
    """The texts that are dates, if those in figures alone are in this order."""
    days = {}
    for text in texts:
        parts = re.sub(r"[-/., ]+", " ", re.sub(_WEEKDAY, "", text)).strip()
        for pattern in (*order, *_SURE_ORDERS):
            with suppress(ValueError):
                days[text] = datetime.datetime.strptime(parts, pattern).date()
                break
    return days


def _span(days: dict[str, datetime.date]) -> int:
    return (max(days.values()) - min(days.values())).days if days else 0


def _zone_named(name: str) -> datetime.tzinfo:
    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise BettestError(
            f"There is no time zone {name!r}: set {option('time_zone')} to one such as UTC, "
            "Europe/Paris or America/New_York."
        ) from None


def _offset(zone: datetime.tzinfo, time: nw.Expr, *, is_local: bool) -> nw.Expr:
    """How far a zone is ahead of UTC at each time, by a binary search that any engine can run."""
    changes, offsets = _offset_changes(zone)

    def search(first: int, last: int) -> nw.Expr:
        if first == last:
            return nw.lit(offsets[first])
        middle = (first + last) // 2
        change = changes[middle] + is_local * offsets[middle]
        return (
            nw.when(time < change).then(search(first, middle)).otherwise(search(middle + 1, last))
        )

    return search(0, len(changes))


@cache
def _offset_changes(zone: datetime.tzinfo) -> tuple[list[int], list[int]]:
    """When a zone's offset changes, from 2005 to 2037, and its offsets before and after each."""

    def offsets_at(instants: np.ndarray) -> np.ndarray:
        in_utc = pd.to_datetime(instants, unit="us", utc=True)
        offsets: np.ndarray = (
            in_utc.tz_convert(zone).tz_localize(None).as_unit("us").asi8 - instants
        )
        return offsets

    days = np.arange(35 * 365, 68 * 365) * DAY
    changing = days[:-1][np.diff(offsets_at(days)) != 0]
    quarter_hours = np.append(days[0], changing[:, None] + np.arange(0, DAY + 1, _HOUR // 4))
    offsets = offsets_at(quarter_hours)
    changed = np.diff(offsets).nonzero()[0] + 1
    return quarter_hours[changed].tolist(), offsets[np.append(0, changed)].tolist()
