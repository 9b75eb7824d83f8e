"""Tables of events, summed by unit and joined to the assignments, inside the tables' engine.

Nothing is written there. A null is never taken to mean that a join found no row, since ClickHouse
gives a zero in its place.
"""

from collections.abc import Mapping

import narwhals as nw

from bettest.readers.assigned import Assigned, Fate
from bettest.readers.clocks import Clock
from bettest.readers.conditions import kept_by
from bettest.readers.measures import Step, Variable
from bettest.readers.parsing import one_if
from bettest.readers.parts import (
    Parts,
    combined,
    figures_of,
    of_single_rows,
    parts_by_age,
    parts_of,
    ticks,
    time_of_outcome,
)
from bettest.readers.schema import Events
from bettest.readers.tables import ASSIGNMENTS, Query, fetch
from bettest.readers.times import DAY


class EventJoins:
    """The joins that give assigned units their events. `names` are those of the variables."""

    def __init__(self, users: Assigned, names: Mapping[Variable, str]) -> None:
        self._users, self._schema, self._names = users, users.schema, names
        self._filters = {
            name: users.up_to_the_end(name, kept_by(users.columns[name], events.where))
            for name, events in users.schema.events.items()
        }
        self._idle: dict[str, Query] = {}
        self._triggers: Query | None = None

    def with_trigger(self, units: Query, trigger: Step) -> Query:
        """Set aside the units that never met the trigger."""
        fate, never = nw.col("fate"), nw.col("trigger_rows").fill_null(0) == 0
        is_out = never & (fate <= Fate.UNORDERED.value)
        self._users.keys += ["start_day"] * bool(self._users.clocks)
        fate = nw.when(is_out).then(Fate.NOT_TRIGGERED.value).otherwise(fate)
        return self._from_trigger(units, trigger).with_columns(fate=fate)

    def with_events(self, units: Query, name: str, number: int) -> Query:
        """The units with the parts of one table's variables, and rows for the events of none."""
        events, columns, clock = (
            self._schema.events[name],
            self._users.columns[name],
            self._users.clocks.get(name),
        )
        variables = [one for one in self._names if one.table == name]
        own = {one: parts_of(one, self._names[one], columns) for one in variables}
        parts: Parts = {part: how for some in own.values() for part, how in some.items()}
        counts: Parts = {
            f"events{number}": (nw.lit(1), "sum"),
            f"misfits{number}": (one_if(columns.any_misfit()), "max"),
        }
        rows = self._event_rows(name, None, **figures_of(parts | counts))

        shared = list(map(self._schema.table.alias, events.shared))
        if clock is None and not self._has_members(events):
            rows, keys = rows.rename({"id": "unit"}), [*shared, "unit"]
        else:
            starts, keys = self._starts(events, self._schema.trigger), [*self._users.by, "unit"]
            for step in dict.fromkeys(one.after for one in variables if one.after):
                firsts = self._firsts(step, self._name_of(step), self._schema.trigger)
                starts = starts.join(firsts, on=keys, how="left")
            rows = rows.join(starts, on=[*shared, "id"], how="left")
            rows = rows.with_columns(unit=nw.when(nw.col("is_known") > 0).then(nw.col("unit")))
        if clock is not None:
            in_window = {variable: self._is_in_window(variable, clock) for variable in variables}
            doubts = _doubts_on_times(own, clock, number)
            # Most of a log is of other kinds or ages, and an engine's time goes by what it sums.
            is_of_use = nw.any_horizontal(
                nw.col("unit").is_null(),
                nw.col(f"misfits{number}") > 0,
                *doubts.values(),
                *(_adds(one, self._names[one]) & test for one, test in in_window.items()),
                ignore_nulls=False,
            )
            parts = {}
            for variable, some in own.items():
                parts |= self._in_their_window(variable, some, in_window[variable], clock)
            doubted: Parts = {x: (nw.when(test).then(1), "count") for x, test in doubts.items()}
            self._idle[name] = rows.filter(~is_of_use.fill_null(False))
            rows = rows.filter(is_of_use).with_columns(**figures_of(parts | doubted))
            counts |= doubted
        self._users.counts += counts
        self._users.unsummed[name] = rows, keys
        sums = combined(rows, keys, parts | counts)

        # The rows that an earlier join added for events of no unit must match none of these.
        is_assigned = nw.col("rows").fill_null(0) > 0
        units = units.with_columns(may_match=one_if(is_assigned))
        sums = sums.with_columns(may_match=one_if(nw.col(f"events{number}") > 0))
        joined = units.join(sums, on=[*keys, "may_match"], how="full", suffix=f"_of{number}")
        fate = nw.when(is_assigned).then(nw.col("fate")).otherwise(Fate.UNKNOWN.value)
        return joined.with_columns(fate=fate)

    def has_idle_events(self, table: str) -> bool:
        """Whether any known user has an event that the query drops, as it changes no figure."""
        return table in self._idle and not fetch(self._idle[table].select("id").head(1)).empty

    def _event_rows(self, name: str, step: Step | None, /, **figures: nw.Expr) -> Query:
        """The events that count, or those of a step, with their ids and times."""
        events, columns = self._schema.events[name], self._users.columns[name]
        kept = self._filters[name]
        if step is not None:
            kept = self._users.steps[step] if kept is None else kept & self._users.steps[step]
        figures |= {
            self._schema.table.alias(column): columns.label(column) for column in events.shared
        }
        figures["id"] = self._users.ids(columns, events.ids)
        if clock := self._users.clocks.get(name):
            figures |= {"event": clock.exact, "event_day": clock.day}
        return self._users.hosted(events.table, columns.select(kept, figures))

    def _is_in_window(self, variable: Variable, clock: Clock) -> nw.Expr:
        """Which events are of the right ages for a variable, and follow any earlier step."""
        age, window = _since("start", clock), variable.window
        if variable.lookback is not None:
            counts = _since("assigned", clock).is_between(-ticks(variable.lookback), 0, "left")
        elif window is not None:
            counts = age.is_between(ticks(window.start), ticks(window.end), "left")
        else:
            counts = (age >= 0).fill_null(True)
        if variable.lookback is None and self._has_members(self._schema.events[variable.table]):
            counts &= (_since("assigned", clock) >= 0).fill_null(True)
        if variable.after is not None:
            step = self._name_of(variable.after)
            counts &= (nw.col(f"{step}_rows") > 0) & (_since(step, clock) >= 0)
        return counts

    def _in_their_window(
        self, variable: Variable, parts: Parts, counts: nw.Expr, clock: Clock
    ) -> Parts:
        """A variable's parts from the events that count alone, and those that need ages."""
        name, age = self._names[variable], _since("start", clock)
        kept: Parts = {x: (nw.when(counts).then(nw.col(x)), how) for x, (_, how) in parts.items()}
        if self._schema.grows(variable):
            return kept | parts_by_age(variable, name, kept, age)
        if self._schema.lacks_a_window(variable):
            return kept | time_of_outcome(variable, name, kept, age)
        return kept

    def _has_members(self, events: Events) -> bool:
        """Whether the events' ids are those of a unit's members, as users are of an account."""
        return events.assigned_ids != self._schema.unit

    def _name_of(self, step: Step) -> str:
        return f"step{list(self._users.steps).index(step)}"

    def _starts(self, events: Events, trigger: Step | None) -> Query:
        """For each id that events may have: its unit, its assignment and its clock's start."""
        ids, unit = (
            self._users.ids(self._users.columns[ASSIGNMENTS], events.assigned_ids),
            self._schema.unit or "",
        )
        parts: Parts = {
            "unit": (self._users.ids(self._users.columns[ASSIGNMENTS], unit), "min"),
            "is_known": (self._users.arm, "count"),
            **(times := self._users.times_of_joining()),
        }
        if self._users.repeats or self._has_members(events):
            rows = combined(
                self._users.rows(id=ids, **figures_of(parts)), [*self._users.by, "id"], parts
            )
        else:
            rows = self._users.rows(id=ids, **of_single_rows(parts))
        starts = self._users.hosted(self._schema.table, rows)
        if not times:
            return starts
        starts = starts.with_columns(assigned=nw.col("start"), assigned_day=nw.col("start_day"))
        if self._has_members(events):
            # A unit has one window, which its first member opens.
            earliest = (nw.col(name).min().over(*self._users.by, "unit") for name in times)
            starts = starts.with_columns(earliest)
        return starts if trigger is None else self._from_trigger(starts, trigger)

    def _firsts(self, step: Step, name: str, trigger: Step | None) -> Query:
        """How often each unit took a step since its clock started, and when it first did."""
        events, clock = self._schema.events[step.table], self._users.clocks.get(step.table)
        ids, keys = [*map(self._schema.table.alias, events.shared), "id"], [*self._users.by, "unit"]
        rows = self._event_rows(step.table, step).join(self._starts(events, trigger), on=ids)
        first = {f"{name}_rows": nw.len()}
        if clock is not None:
            rows = rows.filter(_since("assigned", clock) >= 0, _since("start", clock) >= 0)
            first |= {name: nw.col("event").min(), f"{name}_day": nw.col("event_day").min()}
        return rows.group_by(keys).agg(**first)

    def _from_trigger(self, units: Query, trigger: Step) -> Query:
        """Start each unit's clock at its first trigger, where that has a time."""
        if trigger.table == ASSIGNMENTS:
            return units
        if self._triggers is None:
            self._triggers = self._users.host.stored(self._firsts(trigger, "trigger", None))
        units = units.join(self._triggers, on=[*self._users.by, "unit"], how="left")
        if trigger.table not in self._users.clocks:
            return units
        later = {}
        for part in ("", "_day"):
            start, met = nw.col(f"start{part}"), nw.col(f"trigger{part}")
            later[f"start{part}"] = nw.when(met > start).then(met).otherwise(start)
        return units.with_columns(**later)


def _since(moment: str, clock: Clock) -> nw.Expr:
    """How long after one of its unit's moments each event came. With only dates, in whole days."""
    if clock.has_only_dates:
        return (nw.col("event_day") - nw.col(f"{moment}_day")) * DAY
    return nw.col("event") - nw.col(moment)


def _adds(variable: Variable, name: str) -> nw.Expr:
    """Whether an event could change a variable, whose figure in each row is the column `name`."""
    return nw.col(name) != 0 if variable.combine in ("any", "sum") else ~nw.col(name).is_null()


def _doubts_on_times(
    variables: Mapping[Variable, Parts], clock: Clock, number: int
) -> dict[str, nw.Expr]:
    """The events that are too early to be of use, and those that lack a time which is needed."""
    lookback = max((ticks(one.lookback or 0) for one in variables), default=0)
    is_early = _since("assigned", clock) < -lookback
    values = [nw.col(next(iter(parts))) != 0 for parts in variables.values()]
    matters = nw.any_horizontal(values or [nw.lit(True)], ignore_nulls=False)
    return {f"early{number}": is_early, f"undated{number}": nw.col("event").is_null() & matters}
