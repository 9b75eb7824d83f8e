"""The times of all tables on one scale, and the moment at which the data end."""

import datetime
import re
from collections.abc import Mapping
from typing import NamedTuple

import narwhals as nw
import pandas as pd

from bettest.readers.conditions import Condition
from bettest.readers.parsing import Columns
from bettest.readers.schema import UnitSchema
from bettest.readers.tables import ASSIGNMENTS, fetch
from bettest.readers.times import DAY, ISO_DAY, Time, day_of, microseconds_of, read_time
from bettest.values.errors import BettestError, option

# Times with no zone may be on any clock, and the earliest zone is this far ahead of UTC.
_FURTHEST_AHEAD = DAY * 14 // 24


class End(NamedTuple):
    """Where the data end, in microseconds."""

    exact: int  # on the scale of `Clock.exact`
    local: int  # on the clock by which days are cut
    is_included: bool  # the midnight that ends a day is not of that day
    text: str


class Clock(NamedTuple):
    """One table's times.

    Attributes:
        exact: In UTC if any table has a zone, and else as they are written.
        local: On the clock by which days are cut.
        has_only_dates: Whether no row has a time of day. Ages are then whole days.
    """

    exact: nw.Expr
    local: nw.Expr
    has_only_dates: bool

    @property
    def day(self) -> nw.Expr:
        """The whole days in each time."""
        return day_of(self.local)

    def is_by(self, end: End) -> nw.Expr:
        """Whether each row had happened by then. One with no time stays, to be asked about."""
        if self.has_only_dates:
            return (self.local + DAY <= end.local).fill_null(True)
        return (self.exact < end.exact + end.is_included).fill_null(True)


class Timeline:
    """The clocks of the tables that have times.

    Attributes:
        clocks: By the table's name.
        as_of: The end that was given, to which every table is wound back.
        ends: Where each of the schema's tables ends, if there is a window or an `as_of`.
        latest: The latest time of each table, in that case too.
    """

    def __init__(self, schema: UnitSchema, columns: Mapping[str, Columns], joined: Time) -> None:
        self._columns, self._joined = columns, joined
        self._times = {ASSIGNMENTS: joined} | {
            name: read_time(columns[name], events.time)
            for name, events in schema.events.items()
            if events.time is not None
        }
        given = schema.options.get("as_of")
        if len(self._times) > 1 or schema.needs_an_end:
            for time in self._times.values():
                _refuse_mixed_kinds(time.sure(), joined)
        self._zoned = next((t for t in self._times.values() if t.instant is not None), None)
        self.clocks = {name: self._clock(name, time) for name, time in self._times.items()}
        self.as_of: End | None = None
        self.ends: dict[str, End] = {}
        self.latest: dict[str, End] = {}
        if schema.needs_an_end:
            self._find_ends(given)

    def follow_up(self, table: str) -> nw.Expr:
        """For how long a table has followed each unit, from its `start` and `start_day`."""
        end, clock = self.ends[table], self.clocks.get(table)
        if clock is not None and clock.has_only_dates:
            return (end.local // DAY - nw.col("start_day")) * DAY
        return end.exact - nw.col("start")

    def _clock(self, name: str, time: Time) -> Clock:
        exact, columns = time.clock, self._columns[name]
        if self._zoned is not None:
            exact = time.in_utc(f"The column {self._zoned.name!r}")
        has_only_dates = name != ASSIGNMENTS and (
            columns.table.kind(time.name) == "date" or not columns.any_row(time.clock % DAY != 0)
        )
        return Clock(exact, time.clock, has_only_dates)

    def _find_ends(self, given: object) -> None:
        spans = {name: self._span(name) for name in self.clocks}
        if (assigned := spans[ASSIGNMENTS]) is None:
            raise BettestError(f"The column {self._joined.name!r} has no times, so no ages.")
        self.latest = latest = {name: span[1] for name, span in spans.items() if span is not None}
        overall = max(latest.values())
        if given is None:
            for name, end in latest.items():
                self._refuse_the_future(name, end)
            of_events = {name: end for name, end in latest.items() if name != ASSIGNMENTS}
            self.ends = {name: of_events.get(name, overall) for name in self._columns}
            return
        first, last = assigned
        ahead = last.local - last.exact
        self.as_of = end = end_of(given, self._joined, overall, ahead, self._zoned is not None)
        if first >= end.exact + end.is_included:
            raise BettestError(
                f"Nobody had been assigned by {end.text}: the first {self._joined.name!r} is "
                f"{written(first + ahead, self._joined.dated)}. Give a later {option('as_of')}."
            )
        self.ends = dict.fromkeys(self._columns, end)

    def _span(self, name: str) -> tuple[int, End] | None:
        """A table's first time and its last, whatever is filtered."""
        clock, exact = self.clocks[name], nw.col("exact")
        rows = self._columns[name].select(None, {"exact": clock.exact, "local": clock.local})
        found = fetch(rows.select(first=exact.min(), last=exact.max(), local=nw.col("local").max()))
        if found["last"].isna().all():
            return None
        first, last, local = map(int, found.iloc[0])
        text = written(local, self._joined.dated)
        if clock.has_only_dates:
            return first, End(last + DAY, local + DAY, False, text)
        return first, End(last, local, True, text)

    def _refuse_the_future(self, name: str, end: End) -> None:
        start = end.exact - DAY * self.clocks[name].has_only_dates
        if self._joined.dated and start > _now() + _FURTHEST_AHEAD:
            raise BettestError(
                f"The latest {self._times[name].name!r} of the {name} is {end.text}, which is in "
                f"the future. Correct it, or say when the data end with {option('as_of')}."
            )


def end_of(given: object, time: Time, latest: End, ahead: int = 0, in_utc: bool = False) -> End:
    """Read `as_of`, for times whose clock is `ahead` of their exact scale.

    A date means the end of that day. One that may not be over yet ends with the `latest` data.
    """
    text = str(given).strip()
    if not time.dated:
        if not re.fullmatch(r"\d{1,4}(\.\d+)?", text):
            raise BettestError(
                f"{time.name!r} counts days from the start, so give {option('as_of')} as a number "
                f"of days, not {text!r:.40}."
            )
        ticks = round(float(text) * DAY) + DAY * text.isdigit()
        return End(ticks, ticks, not text.isdigit(), f"day {text}")
    if (moment := Condition("", "<=", text).moment) is None:
        raise BettestError(
            f"Write {option('as_of')} like 2026-03-14 or '2026-03-14 18:00', not {text!r:.40}."
        )
    if moment.tzinfo is not None and not in_utc:
        time.in_utc(f"The as_of {text!r}")
    is_a_day = bool(re.fullmatch(ISO_DAY, text))
    last = moment + datetime.timedelta(days=is_a_day)
    if in_utc and time.zone is not None:
        zoned = last.astimezone(time.zone) if last.tzinfo else last.replace(tzinfo=time.zone)
        ahead = microseconds_of(zoned.replace(tzinfo=None)) - microseconds_of(zoned)
    exact = microseconds_of(last) - (0 if last.tzinfo else ahead)
    if exact - DAY * is_a_day > _now() + _FURTHEST_AHEAD * (not in_utc):
        raise BettestError(f"{text} is in the future: give an earlier {option('as_of')}.")
    end = End(exact, exact + ahead, not is_a_day, text)
    return min(end, latest) if is_a_day and exact > _now() else end


def written(local: int, dated: bool) -> str:
    """A time in microseconds, as a person would write it."""
    if not dated:
        return f"day {local / DAY:g}"
    return str(pd.Timestamp(local, unit="us").floor("s")).removesuffix(" 00:00:00")


def _now() -> int:
    return microseconds_of(datetime.datetime.now(datetime.UTC))


def _refuse_mixed_kinds(time: Time, joined: Time) -> None:
    if time.dated != joined.dated:
        raise BettestError(
            f"Of {time.name!r} in the events and {joined.name!r} in the assignments, one holds "
            f"dates and the other does not. Name them with {option('event_time')} and "
            f"{option('date')}, or give --event-time '' to count every event."
        )
