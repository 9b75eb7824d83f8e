"""The first half of the query: from rows of users and events to a row for each unit.

Each table of events is summed by unit and joined to the assignments, inside the tables' engine.
Nothing is written there. A null is never taken to mean that a join found no row, since ClickHouse
gives a zero in its place.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Literal

import narwhals as nw
import numpy as np
import pandas as pd

from bettest.evidence.arms import MAX_ARMS, check_arm_count
from bettest.readers.conditions import kept_by, meets
from bettest.readers.names import is_summary, key
from bettest.readers.parsing import Columns, Misfit, as_count, looked_up, tidy_labels
from bettest.readers.schema import Events, UnitSchema, Variable
from bettest.readers.tables import (
    ASSIGNMENTS,
    SAMPLE,
    Query,
    Table,
    fetch,
    in_engine_of,
    share_an_engine,
)
from bettest.readers.times import DAY, Time, day_of, read_time
from bettest.values.errors import BettestError, option

# An arm's code and a time in microseconds share one 64-bit integer.
_ARM_CODES = 2048
_AFTER_ALL_TIMES = 48_000 * DAY

# Figures of each row by name, each with the way in which a unit's rows give one.
Parts = dict[str, tuple[nw.Expr, Literal["min", "max", "sum", "count"]]]


class Fate(IntEnum):
    """Whether a unit counts. Those of the first two do."""

    KEPT = 0
    MOVED = 1  # seen in several arms, and belongs to the first
    UNORDERED = 2  # seen in several arms, with no times to say which came first
    NO_ARM = 3
    NO_ID = 4
    UNKNOWN = 5  # has events, and is not among the assignments


class Units:
    """A query with a row for each unit.

    Attributes:
        columns: The typed columns of each table.
        arms: The arms' names. The query has each one's place here plus one.
        time: When units joined, if that is known.
        repeats: Whether a unit may have several rows in the table of arms.
        names: What the query calls each variable.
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
        self.arms, self.arm = self._arm_codes()
        self.time = read_time(self._own, schema.keys.date) if schema.keys.date else None
        self.repeats = schema.unit is not None and not self._has_distinct_ids(schema.unit)
        alike = [self._plainest(variable) for variable in schema.variables]
        self.names = {one: f"v{alike.index(self._plainest(one))}" for one in schema.variables}
        self._ids_are_text = any(_are_text(one, schema.table) for one in schema.events.values())
        units = self._hosted(schema.table, self._assigned())
        for number, name in enumerate(schema.events):
            units = self._with_events(units, name, number)
        self.query = self._with_values(units)

    def rows(self, **figures: nw.Expr) -> Query:
        """Some figures of each row that the filter keeps in the table of arms."""
        return self._own.select(self._kept, self._by | figures)

    def may_be_missing(self, variable: Variable) -> bool:
        """Whether some unit may have no value."""
        return self._has_blanks(variable) and not self._is_zero_if_blank(variable)

    def is_combined(self, variable: Variable) -> bool:
        """Whether a unit may have several rows for it."""
        return self.repeats or variable.table != ASSIGNMENTS

    def _plainest(self, variable: Variable) -> Variable:
        """The sum of one row is that row, so an engine need add up only one of the two."""
        is_single = variable.combine == "sum" and not self.is_combined(variable)
        return variable._replace(combine="only") if is_single else variable

    def _arm_codes(self) -> tuple[list[str], nw.Expr]:
        """Arms as small numbers, which engines compare far faster than text, in any spelling."""
        variant, own = self.schema.keys.variant or "", self._own
        cells, examples = own.label(variant), self._table.examples(variant)
        if len(examples) < 2:  # as in a table that is sorted by arm
            examples += own.distinct(cells, most=SAMPLE)
        # The first rows come last, to show which spelling of an arm is the commonest.
        written = [*examples, *self._table.sample[variant].dropna().tolist()]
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
        if table.connection is None or not table.is_typed or not table.sample[unit].is_unique:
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
            parts |= self._parts(variable, own)
        if self.time is not None:
            parts["day"] = self._if_in_an_arm(day_of(self.time.clock)), "min"
            self.keys.append("day")
        parts["misfits"] = as_count(own.any_misfit()), "max"
        self.keys += labels
        ids = {"unit": self._ids(own, schema.unit)} if schema.unit is not None else {}
        if not self.repeats:
            units = self.rows(**ids, **_of_single_rows(parts))
            fate = nw.when(nw.col("arm").is_null()).then(Fate.NO_ARM.value).otherwise(0)
            return units.with_columns(fate=fate)

        # Segments and covariates are those of a unit's first row. If that is in doubt, they vary.
        firsts = [column for column, name in labels.items() if name in schema.keys.segments]
        covariates = [self.names[one] for one in variables if one.combine == "first"]
        parts |= {f"{name}_max": (parts[name][0], "max") for name in ("arm", *labels, *covariates)}
        parts["rows_with_arms"] = self.arm, "count"
        parts |= self._order_of_arms()
        rows = self.rows(**ids, **{name: figure for name, (figure, _) in parts.items()})
        if self.time is not None and (firsts := firsts + covariates):
            both_ends = [*firsts, *(f"{name}_max" for name in firsts)]
            rows = _only_in_first_rows(rows, both_ends, [*self._by, "unit"])
        units = self._with_first_arm(_combined(rows, [*self._by, "unit"], parts))
        self.keys += ["other_arm", *(f"{name}_varies" for name in labels)]
        self.counts += ["rows_with_arms", *(f"{name}_varies" for name in covariates)]
        varies = {
            f"{name}_varies": as_count((nw.col(name) != nw.col(f"{name}_max")).fill_null(False))
            for name in (*labels, *covariates)
        }
        return units.with_columns(**varies) if varies else units

    def _if_in_an_arm(self, figure: nw.Expr) -> nw.Expr:
        return nw.when(~self.arm.is_null()).then(figure)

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

    def _parts(self, variable: Variable, columns: Columns) -> Parts:
        """What must be known of a unit's rows to give a variable, and to doubt it."""
        name, combine = self.names[variable], variable.combine
        if variable.column is not None:
            value = columns.number(variable.column)
        else:
            met = meets(columns, variable.condition) if variable.condition else None
            value = (nw.lit(1) if met is None else as_count(met)).cast(nw.Float64)
        if combine == "count" and variable.column and self.schema.options.get("blank_as_zero"):
            value = value.fill_null(0.0)
        if combine == "any" and variable.column:
            value = as_count(value != 0).cast(nw.Float64)
        if variable.where:
            value = nw.when(meets(columns, variable.where)).then(value)
        if combine == "first":
            return {name: (value, "min")}
        if combine == "count":
            return {name: (value, "sum" if variable.condition else "count")}
        parts: Parts = {name: (value, "sum" if combine in ("sum", "mean") else "max")}
        parts[f"{name}_rows"] = value, "count"
        if combine == "flag":
            parts[f"{name}_stray"] = nw.when((value != 0) & (value != 1)).then(1), "count"
        return parts

    def _ids(self, columns: Columns, name: str) -> nw.Expr:
        """A column of ids, in the one type in which all the tables are joined."""
        ids = columns.ids(name)
        if columns.table.kind(name) == "number" and self.schema.events:
            ids = ids.cast(nw.Int64)
        return ids.cast(nw.String) if self._ids_are_text else ids

    def _with_events(self, units: Query, name: str, number: int) -> Query:
        """The units with the parts of one table's variables, and rows for the events of none."""
        events, columns, alias = self.schema.events[name], self.columns[name], self._table.alias
        kept, parts = kept_by(columns, events.where), Parts()
        for variable in (one for one in self.names if one.table == name):
            parts |= self._parts(variable, columns)
        measured = list(parts)
        ids = {alias(column): columns.label(column) for column in events.shared}
        ids["id"] = self._ids(columns, events.ids)
        time, start = {}, None
        if events.time is not None and self.time is not None:
            time["time"], start = _comparable_times(columns, events.time, self.time)
        parts[f"events{number}"] = nw.lit(1), "sum"
        parts[f"misfits{number}"] = as_count(columns.any_misfit()), "max"
        figures = ids | time | {part: figure for part, (figure, _) in parts.items()}
        rows = self._hosted(events.table, columns.select(kept, figures))

        keys = [*map(alias, events.shared), "unit"]
        if start is None and events.assigned_ids == self.schema.unit:
            rows = rows.rename({"id": "unit"})
        else:
            keys = [*self._by, "unit"]
            rows = rows.join(self._starts(events, start), on=list(ids), how="left")
            rows = rows.with_columns(unit=nw.when(nw.col("is_known") > 0).then(nw.col("unit")))
        if start is not None:
            is_early = (nw.col("time") < nw.col("start")).fill_null(False)
            counted = {part: nw.when(~is_early).then(nw.col(part)) for part in measured}
            rows = rows.with_columns(**counted, **{f"early{number}": as_count(is_early)})
            parts[f"early{number}"] = as_count(is_early), "sum"
        self.counts += [part for part in parts if part not in measured]
        sums = _combined(rows, keys, parts)

        # The rows that an earlier join added for events of no unit must match none of these.
        is_assigned = nw.col("rows").fill_null(0) > 0
        units = units.with_columns(may_match=as_count(is_assigned))
        sums = sums.with_columns(may_match=as_count(nw.col(f"events{number}") > 0))
        joined = units.join(sums, on=[*keys, "may_match"], how="full", suffix=f"_of{number}")
        fate = nw.when(is_assigned).then(nw.col("fate")).otherwise(Fate.UNKNOWN.value)
        return joined.with_columns(fate=fate)

    def _starts(self, events: Events, start: nw.Expr | None) -> Query:
        """For each id that events may have: its unit, and when it was first assigned."""
        ids, unit = self._ids(self._own, events.assigned_ids), self.schema.unit or ""
        parts: Parts = {
            "unit": (self._ids(self._own, unit), "min"),
            "is_known": (self.arm, "count"),
        }
        if start is not None:
            parts["start"] = self._if_in_an_arm(start), "min"
        if self.repeats or events.assigned_ids != unit:
            rows = self.rows(id=ids, **{name: figure for name, (figure, _) in parts.items()})
            return self._hosted(self._table, _combined(rows, [*self._by, "id"], parts))
        return self._hosted(self._table, self.rows(id=ids, **_of_single_rows(parts)))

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


def _of_single_rows(parts: Parts) -> Mapping[str, nw.Expr]:
    """What `_combined` would give if no two rows shared their keys."""
    return {
        name: as_count(~figure.is_null()) if how == "count" else figure
        for name, (figure, how) in parts.items()
    }


def _combined(rows: Query, keys: Sequence[str], parts: Parts) -> Query:
    """One row for all those that share `keys`. They have each part under its own name."""
    return rows.group_by(keys).agg(getattr(nw.col(name), how)() for name, (_, how) in parts.items())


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


def _comparable_times(events: Columns, name: str, joined: Time) -> tuple[nw.Expr, nw.Expr]:
    """The time of an event, and the time from which a user's events count."""
    time, joined = read_time(events, name).sure(), joined.sure()
    if time.dated != joined.dated:
        raise BettestError(
            f"Of {name!r} in the events and {joined.name!r} in the assignments, one holds dates "
            f"and the other does not. Name them with {option('event_time')} and {option('date')}, "
            "or give --event-time '' to count every event."
        )
    times = time.clock, joined.clock
    if time.instant is not None or joined.instant is not None:
        times = time.in_utc(f"The column {joined.name!r}"), joined.in_utc(f"The column {name!r}")
    if events.table.kind(name) == "date" or not events.any_row(time.clock % DAY != 0):
        # An event that has only a date counts if that is the day of the assignment.
        return time.clock, day_of(joined.clock) * DAY
    return times
