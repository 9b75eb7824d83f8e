"""A column of users' times inside the engine: each row's day, and which of two rows came first."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from bettest.readers.cells import MISSING, Column, text_of
from bettest.readers.dates import CLOCK, DATE_LIKE, ISO_DAY, ticks_a_day
from bettest.readers.groups import Remarks, read_days
from bettest.readers.names import key
from bettest.readers.request import Request
from bettest.readers.tables import Expression, SourceTable, collect, in_engine_of
from bettest.values.errors import BettestError, option

_NUMBER = r"^\d+\.?\d*$"
_OFFSET = re.compile(r":\d\d(?:\.\d+)? ?(Z|UTC|([-+])(\d\d):?(\d\d)?)$")
_MANY_TIMES = 100  # distinct elapsed times, beyond which they are cut to whole days
_MICROSECONDS_A_DAY = 86_400_000_000


@dataclass(frozen=True)
class TimeColumn:
    """How a column of times is written, going by its first rows.

    `selected` and then `prepared` give a frame the columns `day` and `time`, which both sort in
    order of time.
    """

    name: str
    form: Literal["timestamp", "iso", "number", "written"]
    has_clock: bool
    is_zoned: bool
    dated: bool
    # Equal for two columns of one form whose values can be compared as they are.
    notation: object = None
    step: float | None = None  # the size of a day, if numbers are to be cut to whole days
    is_padded: bool = False  # with spaces, which take long to strip from every row
    # How `time` must be given to be compared with another table's.
    as_instant: bool = False
    as_midnight: bool = False

    @classmethod
    def of(
        cls, table: SourceTable, name: str, sample: Column, request: Request, remarks: Remarks
    ) -> Self | None:
        """None if the column was only guessed to hold times, and does not."""
        dtype = table.column(name)[1]
        texts = [text_of(cell) for cell in sample.unique().to_pylist()]
        texts = [text for text in texts if text.casefold() not in MISSING]
        has_clock = any(re.search(r"\d:\d\d(?<!00:00)|:\d\d:(?!00)", text) for text in texts)
        if dtype.is_temporal():
            return cls(name, "timestamp", has_clock, bool(getattr(dtype, "time_zone", None)), True)
        offsets = {found[1] for text in texts if (found := _OFFSET.search(text))}
        if texts and all(re.match(ISO_DAY, text) for text in texts):
            notation = {text[10:11] for text in texts}, offsets
            is_padded = any(cell != cell.strip() for cell in sample.drop_null().to_pylist())
            return cls(name, "iso", has_clock, bool(offsets), True, notation, None, is_padded)
        if not texts or not (dtype.is_numeric() or all(re.match(_NUMBER, t) for t in texts)):
            dated = any(re.match(DATE_LIKE, text) for text in texts)
            return cls(name, "written", has_clock, bool(offsets), dated)
        if (times := read_days(sample, name, request, remarks)) is None:
            return None
        # A user's `time` of 12.5 is more likely a duration than a day.
        if key(name) == "time" and not times.dated and "date" not in request.named:
            return None
        ticks = ticks_a_day(max(map(float, texts)))
        has_clock = bool((times.days % 1 > 0).any())
        step = ticks if times.dated or len(texts) > _MANY_TIMES else None
        digits = len(texts[0].partition(".")[0]) * times.dated
        return cls(name, "number", has_clock, ticks > 1, times.dated, digits, step)

    def selected(self, table: SourceTable) -> dict[str, Expression]:
        """What must be worked out in the table's own library, which knows its time zone."""
        import narwhals as nw

        column, dtype = table.column(self.name)
        if dtype != nw.Datetime:
            return {"time": column}
        if not self.as_instant:
            column = table.wall_clock(self.name)
        elif table.frame.implementation.is_polars():
            column = column.dt.convert_time_zone("UTC")
        return {"time": column, "day": table.day(self.name)}

    def prepared(self, frame: Any, request: Request, remarks: Remarks, *, timed: bool) -> Any:
        """The frame with `day`, and with `time` if `timed`. None if the times cannot be read."""
        import narwhals as nw

        time, schema = nw.col("time"), frame.collect_schema()
        if self.form == "written":
            return self._looked_up(frame, request, remarks, timed=timed)
        if self.form == "iso":
            time = time.str.strip_chars() if self.is_padded else time
            # Text such as NA would sort after every date.
            time = nw.when((time > "1") & (time < "3")).then(time)
            frame = frame.with_columns(time=time).with_columns(day=nw.col("time").str.slice(0, 10))
        elif self.form == "number":
            if schema["time"] == nw.String:
                time = time.str.strip_chars()
                time = nw.when(time.str.contains(_NUMBER)).then(time)
            time = time.cast(nw.Float64).fill_nan(None)
            step = self.step or (1.0 if self.as_midnight else None)
            day = time if step is None else (time / step).floor() * step
            frame = frame.with_columns(time=time, day=day)
        elif "day" not in schema:
            frame = frame.with_columns(day=time, time=time.cast(nw.Datetime("us")))
        if self.as_midnight:
            day = nw.col("day")
            return frame.with_columns(
                time=day.cast(nw.Datetime("us")) if self.form == "timestamp" else day
            )
        return frame

    def _looked_up(self, frame: Any, request: Request, remarks: Remarks, *, timed: bool) -> Any:
        """Read each distinct value here, and join the results to the rows."""
        import narwhals as nw
        import pyarrow as pa

        written = nw.col("time")
        if not timed and frame.collect_schema()["time"] == nw.String:
            written = written.str.replace_all(CLOCK, "")
        frame = frame.with_columns(written=written).drop("time")
        cells = collect(frame.select("written").unique().drop_nulls())["written"]
        times = read_days(cells, self.name, request, remarks)
        if times is None:
            return None
        days = np.floor(times.days) if times.dated or self.as_midnight else times.days
        moments = days if self.as_midnight else times.days
        if self.as_instant:
            moments = moments - np.array([_offset(text_of(cell)) for cell in cells.to_pylist()])
        blank = np.isnan(days)
        day, time = pa.array(days, mask=blank), pa.array(moments, mask=blank)
        if times.dated:
            day = day.cast(pa.int32()).cast(pa.date32())
            ticks = pa.array(np.round(moments * _MICROSECONDS_A_DAY), mask=blank).cast(pa.int64())
            time = ticks.cast(pa.timestamp("us", "UTC" if self.as_instant else None))
        lookup = in_engine_of(pa.table({"written": cells, "day": day, "time": time}), frame)
        return frame.join(lookup, on="written", how="left").drop("written")


def _offset(text: str) -> float:
    """How many days ahead of UTC the clock of a timestamp is."""
    found = _OFFSET.search(text)
    if found is None or found[2] is None:
        return 0.0
    return float(f"{found[2]}1") * (int(found[3]) + int(found[4] or 0) / 60) / 24


def comparable(event: TimeColumn, assignment: TimeColumn) -> tuple[TimeColumn, TimeColumn]:
    """The two columns, set to give times that can be compared.

    An event that has only a date counts if that is the day of the assignment.
    """
    if event.dated != assignment.dated:
        raise BettestError(
            f"Of {event.name!r} in the events and {assignment.name!r} in the assignments, one "
            f"holds dates and the other does not. Name the dates with {option('date')}, or give "
            "--date '' to ignore both."
        )
    both_clocks = event.has_clock and assignment.has_clock
    alike = event.form == assignment.form and (
        event.notation == assignment.notation or (event.form == "iso" and not both_clocks)
    )
    as_instant = both_clocks and event.is_zoned and assignment.is_zoned
    first, second = (
        replace(
            column,
            form=column.form if alike or column.form == "timestamp" else "written",
            as_instant=as_instant,
        )
        for column in (event, assignment)
    )
    return first, replace(second, as_midnight=not event.has_clock)
