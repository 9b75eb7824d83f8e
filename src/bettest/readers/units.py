"""The first half of the query: from rows of users and events to a row for each unit.

Each table of events is summed by unit and joined to the assignments, inside the tables' engine.
Nothing is written there. A null is never taken to mean that a join found no row, since ClickHouse
gives a zero in its place.
"""

import difflib
import re
from collections.abc import Mapping, Sequence
from enum import IntEnum

import narwhals as nw
import numpy as np
import pandas as pd

from bettest.evidence.arms import MAX_ARMS, check_arm_count
from bettest.readers.clocks import Clock, Timeline
from bettest.readers.conditions import kept_by, meets
from bettest.readers.names import is_summary, key, listing
from bettest.readers.parsing import (
    Columns,
    Misfit,
    among,
    as_count,
    looked_up,
    text_of,
    tidy_labels,
)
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
from bettest.readers.schema import Events, Measure, Picked, Step, UnitSchema, Variable, is_a_log
from bettest.readers.tables import (
    ASSIGNMENTS,
    SAMPLE,
    Query,
    Table,
    fetch,
    in_engine_of,
    share_an_engine,
)
from bettest.readers.times import DAY, day_of, read_time
from bettest.values.errors import BettestError

# An arm's code and a time in microseconds share one 64-bit integer.
_ARM_CODES = 2048
_AFTER_ALL_TIMES = 48_000 * DAY


class Fate(IntEnum):
    """Whether a unit counts. Those of the first two do."""

    KEPT = 0
    MOVED = 1  # seen in several arms, and belongs to the first
    UNORDERED = 2  # seen in several arms, with no times to say which came first
    NO_ARM = 3
    NO_ID = 4
    UNKNOWN = 5  # has events, and is not among the assignments
    NOT_TRIGGERED = 6


class Units:
    """A query with a row for each unit.

    Attributes:
        columns: The typed columns of each table.
        arms: The arms' names. The query has each one's place here plus one.
        time: When units joined, if that is known.
        timeline: The times of all the tables, if that is known.
        repeats: Whether a unit may have several rows in the table of arms.
        names: What the query calls each variable.
        completed: For each windowed metric, its column of how many parts a unit has completed.
        unsummed: The rows of each table whose rows are combined, with the columns that say whose.
        keys: Its columns that say whose a row is. The table's labels go by their aliases.
        counts: Its columns that count rows, and reasons for doubt.
    """

    def __init__(self, schema: UnitSchema) -> None:
        self.schema, self._table, options = schema, schema.table, schema.options
        self._own = Columns(schema.table, options)
        self.columns = {name: Columns(one.table, options) for name, one in schema.events.items()}
        self.columns[ASSIGNMENTS] = self._own
        # A user is another unit in each experiment. Events may say which experiment they are of.
        shared = [name for events in schema.events.values() for name in events.shared]
        by = dict.fromkeys([*schema.keys.by, *shared])
        self._by = {schema.table.alias(name): self._own.label(name) for name in by}
        self.keys, self.counts = [*self._by, "fate", "arm"], ["rows", "misfits"]

        self._kept = kept_by(self._own, schema.where)
        if schema.picked is not None:
            is_picked = _is_picked(self._own, schema.picked)
            self._kept = is_picked if self._kept is None else self._kept & is_picked
        self.arms, self.arm = self._arm_codes()
        self.time = read_time(self._own, schema.keys.date) if schema.keys.date else None
        self.timeline = self.time and Timeline(schema, self.columns, self.time)
        self._clocks = self.timeline.clocks if self.timeline else {}
        self._kept = self._as_of(ASSIGNMENTS, self._kept)
        steps = filter(None, [schema.trigger, *(one.after for one in schema.variables)])
        self._steps = {step: meets(self.columns[step.table], step.condition) for step in steps}
        self._growing = {
            one for x in schema.measures if len(schema.ages_of(x)) > 1 for one in x.measured
        }
        # With no window, it matters how long these take.
        self._unwindowed = {
            measure.outcome
            for measure in schema.measures
            if measure.metric.window is None
            if schema.is_timed(measure.outcome) or is_a_log(schema)
        }
        self.repeats = schema.unit is not None and not self._has_distinct_ids(schema.unit)
        alike = [self._plainest(variable) for variable in schema.variables]
        self.names = {one: f"v{alike.index(self._plainest(one))}" for one in schema.variables}
        self._ids_are_text = any(_are_text(one, schema.table) for one in schema.events.values())
        self._idle: dict[str, Query] = {}
        self.unsummed: dict[str, tuple[Query, list[str]]] = {}
        self._filters = {
            name: self._as_of(name, kept_by(self.columns[name], events.where))
            for name, events in schema.events.items()
        }
        units = self._hosted(schema.table, self._assigned())
        if schema.trigger is not None:
            units = self._with_trigger(units, schema.trigger)
        for number, name in enumerate(schema.events):
            units = self._with_events(units, name, number)
        self.completed: dict[Measure, str] = {}
        self.query = self._with_follow_up(self._with_values(units))

    def rows(self, **figures: nw.Expr) -> Query:
        """Some figures of each row that the filter keeps in the table of arms."""
        return self._own.select(self._kept, self._by | figures)

    def may_be_missing(self, variable: Variable) -> bool:
        """Whether some unit may have no value."""
        return self._has_blanks(variable) and not self._is_zero_if_blank(variable)

    def is_combined(self, variable: Variable) -> bool:
        """Whether a unit may have several rows for it."""
        return self.repeats or variable.table != ASSIGNMENTS

    def has_idle_events(self, table: str) -> bool:
        """Whether any known user has an event that the query drops, as it changes no figure."""
        return table in self._idle and not fetch(self._idle[table].select("id").head(1)).empty

    def _as_of(self, table: str, kept: nw.Expr | None) -> nw.Expr | None:
        """A table's filter, with the rows that came after `as_of` left out too."""
        if self.timeline is None or self.timeline.as_of is None or table not in self._clocks:
            return kept
        is_by = self._clocks[table].is_by(self.timeline.as_of)
        return is_by if kept is None else kept & is_by

    def _plainest(self, variable: Variable) -> Variable:
        """The sum of one row is that row, so an engine need add up only one of the two."""
        is_single = variable.combine == "sum" and not self.is_combined(variable)
        return variable._replace(combine="only") if is_single else variable

    def _arm_codes(self) -> tuple[list[str], nw.Expr]:
        """Arms as small numbers, which engines compare far faster than text, in any spelling."""
        variant, own = self.schema.keys.variant, self._own
        if variant is None:
            # Some engines cannot group by a constant.
            first = own.as_written(self._table.plain_names[0])
            return ["everyone"], nw.when(first.is_null()).then(1).otherwise(1).cast(nw.Int32)
        cells, examples = own.label(variant), self._table.examples(variant)
        first_rows = self._table.sample[variant].dropna().tolist()
        if (picked := self.schema.picked) is not None:
            # The first rows may be of other experiments, with other arms.
            examples, first_rows = own.distinct(cells, _is_picked(own, picked), most=SAMPLE), []
            examples.sort(key=str)
            if not examples:
                raise _no_such_experiment(own, picked)
        elif len(examples) < 2:  # as in a table that is sorted by arm
            examples += own.distinct(cells, most=SAMPLE)
        # The first rows come last, to show which spelling of an arm is the commonest.
        written = [*examples, *first_rows]
        written = [str(cell) if isinstance(cell, bool) else cell for cell in written]
        labels = dict(zip(written, tidy_labels(pd.Series(written, dtype=object)), strict=True))
        footers = {
            one for one in labels.values() if is_summary(one) or key(one) in ("total", "sum")
        }
        names = sorted(set(labels.values()) - footers - {""})
        if not names:
            empty = "The table has a header but no rows of data."
            raise BettestError(f"No row has a {variant!r}." if len(self._table.sample) else empty)
        if len(names) > (_ARM_CODES - 2 if self.schema.keys.by else 2 * MAX_ARMS):
            check_arm_count(len(names), names)
        codes = {name: place for place, name in enumerate(names, 1)}
        known = looked_up(cells, ((cell, codes.get(label, 0)) for cell, label in labels.items()))
        still_to_learn = nw.when(~cells.is_null()).then(len(names) + 1)
        code = own.parse("arm_code", nw.coalesce(known, still_to_learn).cast(nw.Int32))
        own.misfits.append(Misfit(variant, "one of the arms", (code > len(names)).fill_null(False)))
        return names, nw.when(code > 0).then(code)

    def _has_distinct_ids(self, unit: str) -> bool:
        """To check is quicker than to combine rows, unless text is parsed or a database asked."""
        table = self._table
        if table.connection is None or not table.is_typed:
            return False
        if self._by or self.schema.picked:
            rows = self.rows(id=self._own.ids(unit)).group_by(*self._by, "id").agg(rows=nw.len())
            return fetch(rows.filter((nw.col("rows") > 1) | nw.col("id").is_null()).head(1)).empty
        if not table.sample[unit].is_unique:
            return False
        if isinstance(table.frame, nw.DataFrame) and table.kind(unit) == "integer":
            column = table.frame[table.alias(unit)]
            ids = column.drop_nulls().to_numpy() if column.null_count() else column.to_numpy()
            is_rising = (ids[1:] > ids[:-1]).all() or np.diff(np.sort(ids)).all()
            return bool(is_rising and len(ids) == len(column))
        alone, cells = Columns(table, self.schema.options), nw.col("ids")
        rows = alone.select(None, {"ids": alone.ids(unit)})
        found = fetch(rows.select(distinct=cells.n_unique(), filled=cells.count(), rows=nw.len()))
        return bool(found.iloc[0].nunique() == 1)

    def _assigned(self) -> Query:
        """A row a unit, with its fate, arm, day and labels, and the parts of its variables."""
        schema, own, alias = self.schema, self._own, self._table.alias
        labels = {alias(name): name for name in schema.keys.labels if alias(name) not in self._by}
        variables = [variable for variable in self.names if variable.table == ASSIGNMENTS]
        parts: Parts = {"rows": (nw.lit(1), "sum"), "arm": (self.arm, "min")}
        parts |= {column: (own.label(name), "min") for column, name in labels.items()}
        for variable in variables:
            parts |= parts_of(variable, self.names[variable], own)
        if self.time is not None:
            parts["day"] = self._if_in_an_arm(day_of(self.time.clock)), "min"
            parts |= self._times_of_joining()
            self.keys.append("day")
            for one in self._unwindowed.intersection(variables):
                parts |= time_of_outcome(one, self.names[one], parts, self._clocks[one.table].exact)
        if schema.trigger is not None and schema.trigger.table == ASSIGNMENTS:
            parts["trigger_rows"] = as_count(self._steps[schema.trigger]), "sum"
        parts["misfits"] = as_count(own.any_misfit()), "max"
        self.keys += labels
        ids = {"unit": self._ids(own, schema.unit)} if schema.unit is not None else {}
        if not self.repeats:
            units = self.rows(**ids, **of_single_rows(parts))
            fate = nw.when(nw.col("arm").is_null()).then(Fate.NO_ARM.value).otherwise(0)
            return units.with_columns(fate=fate)

        # Segments and covariates are those of a unit's first row. If that is in doubt, they vary.
        firsts = [column for column, name in labels.items() if name in schema.keys.segments]
        covariates = [self.names[one] for one in variables if one.combine == "first"]
        parts |= {f"{name}_max": (parts[name][0], "max") for name in ("arm", *labels, *covariates)}
        parts["rows_with_arms"] = self.arm, "count"
        parts |= self._order_of_arms()
        rows = self.rows(**ids, **figures_of(parts))
        if self.time is not None and (firsts := firsts + covariates):
            both_ends = [*firsts, *(f"{name}_max" for name in firsts)]
            rows = _only_in_first_rows(rows, both_ends, [*self._by, "unit"])
        self.unsummed[ASSIGNMENTS] = rows, [*self._by, "unit"]
        units = self._with_first_arm(combined(rows, [*self._by, "unit"], parts))
        self.keys += ["other_arm", *(f"{name}_varies" for name in labels)]
        self.counts += ["rows_with_arms", *(f"{name}_varies" for name in covariates)]
        varies = {
            f"{name}_varies": as_count((nw.col(name) != nw.col(f"{name}_max")).fill_null(False))
            for name in (*labels, *covariates)
        }
        return units.with_columns(**varies) if varies else units

    def _if_in_an_arm(self, figure: nw.Expr) -> nw.Expr:
        return nw.when(~self.arm.is_null()).then(figure)

    def _times_of_joining(self) -> Parts:
        """When a unit was assigned, exactly and as a day. A trigger may start its clock later."""
        if ASSIGNMENTS not in self._clocks:
            return {}
        clock = self._clocks[ASSIGNMENTS]
        exact, day = self._if_in_an_arm(clock.exact), self._if_in_an_arm(clock.day)
        return {"start": (exact, "min"), "start_day": (day, "min")}

    def _order_of_arms(self) -> Parts:
        """The least of time × codes + arm gives the lowest arm at the earliest time, and so on."""
        if self.time is None:
            return {}
        time = self.time.clock if self.time.instant is None else self.time.instant
        time = self._own.add("order", self._if_in_an_arm(time.fill_null(_AFTER_ALL_TIMES)))
        return {
            "time": (time, "min"),
            "lowest_first": (time * _ARM_CODES + self.arm, "min"),
            "highest_first": (time * _ARM_CODES - self.arm, "min"),
        }

    def _with_first_arm(self, units: Query) -> Query:
        """A unit with no first arm keeps its lowest and its highest, as `arm` and `other_arm`."""
        lowest, highest = nw.col("arm"), nw.col("arm_max")
        has_moved = lowest != highest
        if self.time is not None:
            start = nw.col("time") * _ARM_CODES
            lowest, highest = nw.col("lowest_first") - start, start - nw.col("highest_first")
        fate = nw.lit(Fate.KEPT.value)
        for test, graver in (
            (has_moved, Fate.MOVED),
            (lowest != highest, Fate.UNORDERED),
            (lowest.is_null(), Fate.NO_ARM),
            (nw.col("unit").is_null(), Fate.NO_ID),
        ):
            fate = nw.when(test).then(graver.value).otherwise(fate)
        return units.with_columns(fate=fate, arm=lowest, other_arm=highest)

    def _ids(self, columns: Columns, name: str) -> nw.Expr:
        """A column of ids, in the one type in which all the tables are joined."""
        ids = columns.ids(name)
        if columns.table.kind(name) == "number" and self.schema.events:
            ids = ids.cast(nw.Int64)
        return ids.cast(nw.String) if self._ids_are_text else ids

    def _event_rows(self, name: str, step: Step | None = None, **figures: nw.Expr) -> Query:
        """The events that count, or those of a step, with their ids and times."""
        events, columns = self.schema.events[name], self.columns[name]
        kept = self._filters[name]
        if step is not None:
            kept = self._steps[step] if kept is None else kept & self._steps[step]
        figures |= {self._table.alias(column): columns.label(column) for column in events.shared}
        figures["id"] = self._ids(columns, events.ids)
        if clock := self._clocks.get(name):
            figures |= {"event": clock.exact, "event_day": clock.day}
        return self._hosted(events.table, columns.select(kept, figures))

    def _with_events(self, units: Query, name: str, number: int) -> Query:
        """The units with the parts of one table's variables, and rows for the events of none."""
        events, columns, clock = (
            self.schema.events[name],
            self.columns[name],
            self._clocks.get(name),
        )
        variables = [one for one in self.names if one.table == name]
        own = {one: parts_of(one, self.names[one], columns) for one in variables}
        parts: Parts = {part: how for some in own.values() for part, how in some.items()}
        counts: Parts = {
            f"events{number}": (nw.lit(1), "sum"),
            f"misfits{number}": (as_count(columns.any_misfit()), "max"),
        }
        rows = self._event_rows(name, **figures_of(parts | counts))

        shared = list(map(self._table.alias, events.shared))
        if clock is None and not self._has_members(events):
            rows, keys = rows.rename({"id": "unit"}), [*shared, "unit"]
        else:
            starts, keys = self._starts(events, self.schema.trigger), [*self._by, "unit"]
            for step in dict.fromkeys(one.after for one in variables if one.after):
                starts = self._with_first(starts, step, self._name_of(step), self.schema.trigger)
            rows = rows.join(starts, on=[*shared, "id"], how="left")
            rows = rows.with_columns(unit=nw.when(nw.col("is_known") > 0).then(nw.col("unit")))
        if clock is not None:
            parts, values = {}, [self.names[variable] for variable in variables]
            for variable, some in own.items():
                parts |= self._in_their_window(variable, some, clock)
            doubts = _doubts_on_times(own, clock, number)
            rows = rows.with_columns(**figures_of(doubts), **{x: parts[x][0] for x in values})
            is_of_use = _is_of_use({self.names[one]: one for one in variables}, number)
            self._idle[name] = rows.filter(~is_of_use)
            rows, counts = rows.filter(is_of_use).with_columns(**figures_of(parts)), counts | doubts
        self.counts += counts
        self.unsummed[name] = rows, keys
        sums = combined(rows, keys, parts | counts)

        # The rows that an earlier join added for events of no unit must match none of these.
        is_assigned = nw.col("rows").fill_null(0) > 0
        units = units.with_columns(may_match=as_count(is_assigned))
        sums = sums.with_columns(may_match=as_count(nw.col(f"events{number}") > 0))
        joined = units.join(sums, on=[*keys, "may_match"], how="full", suffix=f"_of{number}")
        fate = nw.when(is_assigned).then(nw.col("fate")).otherwise(Fate.UNKNOWN.value)
        return joined.with_columns(fate=fate)

    def _in_their_window(self, variable: Variable, parts: Parts, clock: Clock) -> Parts:
        """A variable's parts from the events of the right ages alone, and those that need ages."""
        name, age, window = self.names[variable], _since("start", clock), variable.window
        if variable.lookback is not None:
            counts = _since("assigned", clock).is_between(-ticks(variable.lookback), 0, "left")
        elif window is not None:
            counts = age.is_between(ticks(window.start), ticks(window.end), "left")
        else:
            counts = (age >= 0).fill_null(True)
        if variable.lookback is None and self._has_members(self.schema.events[variable.table]):
            counts &= (_since("assigned", clock) >= 0).fill_null(True)
        if variable.after is not None:
            step = self._name_of(variable.after)
            counts &= (nw.col(f"{step}_rows") > 0) & (_since(step, clock) >= 0)
        kept: Parts = {x: (nw.when(counts).then(nw.col(x)), how) for x, (_, how) in parts.items()}
        if variable in self._growing:
            return kept | parts_by_age(variable, name, kept, age)
        if variable in self._unwindowed:
            return kept | time_of_outcome(variable, name, kept, age)
        return kept

    def _has_members(self, events: Events) -> bool:
        """Whether the events' ids are those of a unit's members, as users are of an account."""
        return events.assigned_ids != self.schema.unit

    def _name_of(self, step: Step) -> str:
        return f"step{list(self._steps).index(step)}"

    def _starts(self, events: Events, trigger: Step | None) -> Query:
        """For each id that events may have: its unit, its assignment and its clock's start."""
        ids, unit = self._ids(self._own, events.assigned_ids), self.schema.unit or ""
        parts: Parts = {
            "unit": (self._ids(self._own, unit), "min"),
            "is_known": (self.arm, "count"),
            **(times := self._times_of_joining()),
        }
        if self.repeats or self._has_members(events):
            rows = combined(self.rows(id=ids, **figures_of(parts)), [*self._by, "id"], parts)
        else:
            rows = self.rows(id=ids, **of_single_rows(parts))
        starts = self._hosted(self._table, rows)
        if not times:
            return starts
        starts = starts.with_columns(assigned=nw.col("start"), assigned_day=nw.col("start_day"))
        if self._has_members(events):
            # A unit has one window, which its first member opens.
            earliest = (nw.col(name).min().over(*self._by, "unit") for name in times)
            starts = starts.with_columns(earliest)
        return starts if trigger is None else self._from_trigger(starts, trigger)

    def _with_first(self, units: Query, step: Step, name: str, trigger: Step | None) -> Query:
        """Add how often each unit took a step since its clock started, and when it first did."""
        events, clock = self.schema.events[step.table], self._clocks.get(step.table)
        ids, keys = [*map(self._table.alias, events.shared), "id"], [*self._by, "unit"]
        rows = self._event_rows(step.table, step).join(self._starts(events, trigger), on=ids)
        first = {f"{name}_rows": nw.len()}
        if clock is not None:
            rows = rows.filter(_since("assigned", clock) >= 0, _since("start", clock) >= 0)
            first |= {name: nw.col("event").min(), f"{name}_day": nw.col("event_day").min()}
        return units.join(rows.group_by(keys).agg(**first), on=keys, how="left")

    def _from_trigger(self, units: Query, trigger: Step) -> Query:
        """Start each unit's clock at its first trigger, where that has a time."""
        if trigger.table == ASSIGNMENTS:
            return units
        units = self._with_first(units, trigger, "trigger", None)
        if trigger.table not in self._clocks:
            return units
        later = {}
        for part in ("", "_day"):
            start, met = nw.col(f"start{part}"), nw.col(f"trigger{part}")
            later[f"start{part}"] = nw.when(met > start).then(met).otherwise(start)
        return units.with_columns(**later)

    def _with_trigger(self, units: Query, trigger: Step) -> Query:
        """Set aside the units that never met the trigger."""
        fate, never = nw.col("fate"), nw.col("trigger_rows").fill_null(0) == 0
        is_out = never & (fate <= Fate.UNORDERED.value)
        self.keys += ["start_day"] * bool(self._clocks)
        fate = nw.when(is_out).then(Fate.NOT_TRIGGERED.value).otherwise(fate)
        return self._from_trigger(units, trigger).with_columns(fate=fate)

    def _with_follow_up(self, units: Query) -> Query:
        """How much of each window a unit has completed and, with none, whether it was late."""
        added = {}
        for variable in self._unwindowed:
            name = self.names[variable]
            age = nw.col(f"{name}_time") - (nw.col("start") if variable.table == ASSIGNMENTS else 0)
            has_any = (nw.col(name) != 0).fill_null(False)
            added[f"{name}_done"] = as_count(has_any)
            added[f"{name}_late"] = as_count(has_any & (age > DAY).fill_null(False))
        self.counts += added
        windows: dict[object, str] = {}
        for measure in self.schema.measures:
            if self.timeline is None or not (ages := self.schema.ages_of(measure)):
                continue
            tables = frozenset(variable.table for variable in measure.measured)
            self.completed[measure] = windows.setdefault((tables, ages), f"completed{len(windows)}")
            followed = nw.min_horizontal(map(self.timeline.follow_up, tables))
            passed = (nw.when(followed >= ticks(age)).then(1).otherwise(0) for age in ages)
            added[self.completed[measure]] = nw.sum_horizontal(passed)
        self.keys += windows.values()
        return units.with_columns(**added) if added else units

    def _hosted(self, table: Table, rows: Query) -> Query:
        """A table's rows in the engine of the first events, where they are copied if need be."""
        host = next((events.table for events in self.schema.events.values()), table)
        if share_an_engine(table, host):
            return rows
        return in_engine_of(host.select([], 0), rows.collect(backend="pyarrow").to_arrow())

    def _with_values(self, units: Query) -> Query:
        """Each variable from its parts, with null where a unit has none."""
        values = {}
        for variable, name in self.names.items():
            value, rows = nw.col(name).cast(nw.Float64), nw.col(f"{name}_rows").fill_null(0)
            if variable.combine == "mean":
                value = value / nw.when(rows > 0).then(rows)
            elif variable.combine not in ("count", "first") and self.is_combined(variable):
                value = nw.when(rows > 0).then(value) if self.may_be_missing(variable) else value
            is_filled = self._has_blanks(variable) and self._is_zero_if_blank(variable)
            values[name] = value.fill_null(0.0) if is_filled else value
            if variable.combine in ("only", "flag") and self.is_combined(variable):
                values[f"{name}_several"] = as_count(rows > 1)
                self.counts += [f"{name}_several"] + [f"{name}_stray"] * (
                    variable.combine == "flag"
                )
        return units.with_columns(**values) if values else units

    def _has_blanks(self, variable: Variable) -> bool:
        if variable.table != ASSIGNMENTS or variable.where:
            return True
        return variable.column is not None and self._table.may_be_blank(variable.column)

    def _is_zero_if_blank(self, variable: Variable) -> bool:
        if variable.combine == "first":
            return False
        may_have_no_rows = variable.table != ASSIGNMENTS or bool(variable.where)
        is_said = self.schema.options.get("blank_as_zero")
        return bool(is_said or (may_have_no_rows and variable.combine != "mean"))


def _is_picked(columns: Columns, picked: Picked) -> nw.Expr:
    """Which rows are of the picked experiments. Their names keep their letter case."""
    cells, kind = columns.label(picked.column), columns.table.kind(picked.column)
    if kind in ("integer", "number"):
        numbers = [int(name) for name in picked.names if re.fullmatch(r"-?\d{1,18}", name)]
        return among(cells, numbers)
    return among(cells.cast(nw.String).str.strip_chars(), picked.names)


def _no_such_experiment(columns: Columns, picked: Picked) -> BettestError:
    names = sorted(map(text_of, columns.distinct(columns.label(picked.column), most=SAMPLE)))
    close = difflib.get_close_matches(picked.names[0], names, n=1)
    return BettestError(
        f"No user is in the experiment {picked.names[0]!r}: the column {picked.column!r} holds "
        f"{listing(names)}." + (f" Did you mean {close[0]!r}?" if close else "")
    )


def _since(moment: str, clock: Clock) -> nw.Expr:
    """How long after one of its unit's moments each event came. With only dates, in whole days."""
    if clock.has_only_dates:
        return (nw.col("event_day") - nw.col(f"{moment}_day")) * DAY
    return nw.col("event") - nw.col(moment)


def _is_of_use(variables: Mapping[str, Variable], number: int) -> nw.Expr:
    """Whether an event changes a figure, or is to be reported.

    Most of a log is of other kinds or ages, and an engine's time goes by the rows that it sums.
    """
    tests = [nw.col("unit").is_null(), (nw.col(f"misfits{number}") > 0).fill_null(False)]
    tests += [~nw.col(f"{doubt}{number}").is_null() for doubt in ("early", "undated")]
    for name, variable in variables.items():
        needs_zeros = variable.combine not in ("any", "sum")
        tests.append(~nw.col(name).is_null() if needs_zeros else nw.col(name).fill_null(0) != 0)
    return nw.any_horizontal(tests, ignore_nulls=False)


def _doubts_on_times(variables: Mapping[Variable, Parts], clock: Clock, number: int) -> Parts:
    """The events that are too early to be of use, and those that lack a time which is needed."""
    lookback = max((ticks(one.lookback or 0) for one in variables), default=0)
    is_early = _since("assigned", clock) < -lookback
    values = [nw.col(next(iter(parts))).fill_null(0) != 0 for parts in variables.values()]
    matters = nw.any_horizontal(values or [nw.lit(True)], ignore_nulls=False)
    return {
        f"early{number}": (nw.when(is_early).then(1), "count"),
        f"undated{number}": (nw.when(nw.col("event").is_null() & matters).then(1), "count"),
    }


def _only_in_first_rows(rows: Query, names: Sequence[str], unit: Sequence[str]) -> Query:
    """Blank out some columns, but at each unit's earliest time."""
    rows = rows.with_columns(earliest=nw.col("time").min().over(unit))
    is_first = nw.col("time") == nw.col("earliest")
    return rows.with_columns(**{name: nw.when(is_first).then(nw.col(name)) for name in names})


def _are_text(events: Events, users: Table) -> bool:
    """Whether two columns of ids are joined as text. Only a file's text may stand for numbers."""
    columns = (events.table, events.ids), (users, events.assigned_ids)
    texts = [(table, name) for table, name in columns if table.kind(name) == "text"]
    if len(texts) == 1 and texts[0][0].is_typed and texts[0][0].dtype(texts[0][1]) != nw.Object:
        raise BettestError(
            f"The ids are of different types in the two tables: {describe_ids(events, users)}. "
            "Cast one column to the type of the other."
        )
    return bool(texts)


def describe_ids(events: Events, users: Table) -> str:
    """Each table's column of ids, with its type and an example."""
    columns = (events.table, events.ids, "events"), (users, events.assigned_ids, ASSIGNMENTS)
    return " and ".join(
        f"{name!r} of the {what} holds {table.dtype(name)} such as {table.examples(name)[:1]}"
        for table, name, what in columns
    )
