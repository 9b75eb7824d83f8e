"""The table of arms as a row for each unit: which arm it was in first, and when it joined."""

import difflib
import re
from collections.abc import Mapping, Sequence
from enum import IntEnum

import narwhals as nw
import numpy as np
import pandas as pd

from bettest.evidence.arms import MAX_ARMS, check_arm_count
from bettest.readers.clocks import Timeline
from bettest.readers.conditions import kept_by, meets
from bettest.readers.measures import Variable
from bettest.readers.names import is_summary, key, listing
from bettest.readers.parsing import (
    Columns,
    Misfit,
    among,
    as_count,
    looked_up,
    one_if,
    text_of,
    tidy_labels,
)
from bettest.readers.parts import (
    Parts,
    combined,
    figures_of,
    of_single_rows,
    parts_of,
    time_of_outcome,
)
from bettest.readers.schema import Events, Picked, UnitSchema
from bettest.readers.tables import (
    ASSIGNMENTS,
    SAMPLE,
    Query,
    Table,
    fetch,
    fetch_arrow,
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


class Assigned:
    """The rows of the table of arms that are kept, and what is needed to join events to them.

    Attributes:
        host: The table whose engine runs the query: the first of events, if there is any.
        columns: The typed columns of each table.
        by: The labels that tell a user in one experiment from the same user in another.
        arms: The arms' names. `arm` gives each row's place here plus one.
        time: When units joined, if that is known.
        timeline: The times of all the tables, if that is known. `clocks` are its own.
        steps: Which rows are of the trigger, and of each step that an outcome must follow.
        repeats: Whether a unit may have several rows in the table of arms.
        keys: The columns of the units that say whose a row is. Labels go by their aliases.
        counts: Their columns that count rows, and reasons for doubt.
        unsummed: The rows of each table whose rows are combined, with the columns that say whose.
    """

    def __init__(self, schema: UnitSchema) -> None:
        self.schema, self._table, options = schema, schema.table, schema.options
        self.host = next((events.table for events in schema.events.values()), schema.table)
        self._own = Columns(schema.table, options)
        self.columns = {name: Columns(one.table, options) for name, one in schema.events.items()}
        self.columns[ASSIGNMENTS] = self._own
        # A user is another unit in each experiment. Events may say which experiment they are of.
        shared = [name for events in schema.events.values() for name in events.shared]
        by = dict.fromkeys([*schema.keys.by, *shared])
        self.by = {schema.table.alias(name): self._own.label(name) for name in by}
        self.keys, self.counts = [*self.by, "fate", "arm"], ["rows", "misfits"]

        self._kept = kept_by(self._own, schema.where)
        if schema.picked is not None:
            is_picked = _is_picked(self._own, schema.picked)
            self._kept = is_picked if self._kept is None else self._kept & is_picked
        self.arms, self.arm = self._arm_codes()
        self.time = read_time(self._own, schema.keys.date) if schema.keys.date else None
        self.timeline = self.time and Timeline(schema, self.columns, self.time)
        self.clocks = self.timeline.clocks if self.timeline else {}
        self._kept = self.up_to_the_end(ASSIGNMENTS, self._kept)
        steps = filter(None, [schema.trigger, *(one.after for one in schema.variables)])
        self.steps = {step: meets(self.columns[step.table], step.condition) for step in steps}
        self.repeats = schema.unit is not None and not self._has_distinct_ids(schema.unit)
        self._ids_are_text = any(_are_text(one, schema.table) for one in schema.events.values())
        self.unsummed: dict[str, tuple[Query, list[str]]] = {}

    def rows(self, **figures: nw.Expr) -> Query:
        """Some figures of each row that the filter keeps in the table of arms."""
        return self._own.select(self._kept, self.by | figures)

    def ids(self, columns: Columns, name: str) -> nw.Expr:
        """A column of ids, in the one type in which all the tables are joined."""
        ids = columns.ids(name)
        if columns.table.kind(name) == "number" and self.schema.events:
            ids = ids.cast(nw.Int64)
        return ids.cast(nw.String) if self._ids_are_text else ids

    def up_to_the_end(self, table: str, kept: nw.Expr | None) -> nw.Expr | None:
        """A table's filter, with the rows that came after `as_of` left out too."""
        if self.timeline is None or self.timeline.as_of is None or table not in self.clocks:
            return kept
        is_by = self.clocks[table].is_by(self.timeline.as_of)
        return is_by if kept is None else kept & is_by

    def hosted(self, table: Table, rows: Query) -> Query:
        """A table's rows in the engine of the `host`, where they are copied if need be."""
        if share_an_engine(table, self.host):
            return rows
        return in_engine_of(self.host.select([], 0), fetch_arrow(rows))

    def times_of_joining(self) -> Parts:
        """When a unit was assigned, exactly and as a day. A trigger may start its clock later."""
        if ASSIGNMENTS not in self.clocks:
            return {}
        clock = self.clocks[ASSIGNMENTS]
        exact, day = self._if_in_an_arm(clock.exact), self._if_in_an_arm(clock.day)
        return {"start": (exact, "min"), "start_day": (day, "min")}

    def one_row_each(self, names: Mapping[Variable, str]) -> Query:
        """A row a unit, with its fate, arm, day and labels, and the parts of its own variables."""
        schema, own, alias = self.schema, self._own, self._table.alias
        labels = {alias(name): name for name in schema.keys.labels if alias(name) not in self.by}
        variables = [variable for variable in names if variable.table == ASSIGNMENTS]
        parts: Parts = {"rows": (nw.lit(1), "sum"), "arm": (self.arm, "min")}
        parts |= {column: (own.label(name), "min") for column, name in labels.items()}
        for variable in variables:
            parts |= parts_of(variable, names[variable], own)
        if self.time is not None:
            parts["day"] = self._if_in_an_arm(day_of(self.time.clock)), "min"
            parts |= self.times_of_joining()
            self.keys.append("day")
            for one in filter(schema.lacks_a_window, variables):
                parts |= time_of_outcome(one, names[one], parts, self.clocks[one.table].exact)
        if schema.trigger is not None and schema.trigger.table == ASSIGNMENTS:
            parts["trigger_rows"] = as_count(self.steps[schema.trigger]), "sum"
        parts["misfits"] = one_if(own.any_misfit()), "max"
        self.keys += labels
        ids = {"unit": self.ids(own, schema.unit)} if schema.unit is not None else {}
        if not self.repeats:
            units = self.rows(**ids, **of_single_rows(parts))
            fate = nw.when(nw.col("arm").is_null()).then(Fate.NO_ARM.value).otherwise(0)
            return units.with_columns(fate=fate)

        # Segments and covariates are those of a unit's first row. If that is in doubt, they vary.
        firsts = [column for column, name in labels.items() if name in schema.keys.segments]
        covariates = [names[one] for one in variables if one.combine == "first"]
        parts |= {f"{name}_max": (parts[name][0], "max") for name in ("arm", *labels, *covariates)}
        parts["rows_with_arms"] = self.arm, "count"
        parts |= self._order_of_arms()
        rows = self.rows(**ids, **figures_of(parts))
        if self.time is not None and (firsts := firsts + covariates):
            both_ends = [*firsts, *(f"{name}_max" for name in firsts)]
            rows = _only_in_first_rows(rows, both_ends, [*self.by, "unit"])
        self.unsummed[ASSIGNMENTS] = rows, [*self.by, "unit"]
        units = self._with_first_arm(combined(rows, [*self.by, "unit"], parts))
        self.keys += ["other_arm", *(f"{name}_varies" for name in labels)]
        self.counts += ["rows_with_arms", *(f"{name}_varies" for name in covariates)]
        varies = {
            f"{name}_varies": one_if(nw.col(name) != nw.col(f"{name}_max"))
            for name in (*labels, *covariates)
        }
        return units.with_columns(**varies) if varies else units

    def _arm_codes(self) -> tuple[list[str], nw.Expr]:
        """Arms as small numbers, which engines compare far faster than text, in any spelling."""
        variant, own = self.schema.keys.variant, self._own
        if variant is None:
            # Some engines cannot group by a constant.
            first = own.as_written(self._table.plain_names[0])
            return ["everyone"], nw.when(first.is_null()).then(1).otherwise(1).cast(nw.Int32)
        cells, examples = own.label(variant), self._table.examples(variant)
        first_rows = self._table.sample[variant].dropna().to_numpy(object).tolist()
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
            raise BettestError(f"No row has a {variant!r}.")
        if len(names) > (_ARM_CODES - 2 if self.schema.keys.by else 2 * MAX_ARMS):
            check_arm_count(len(names), names)
        codes = {name: place for place, name in enumerate(names, 1)}
        known = {cell: codes.get(label, 0) for cell, label in labels.items()}
        still_to_learn = nw.when(~cells.is_null()).then(len(names) + 1)
        # DuckDB groups by a single byte without hashing it.
        width = nw.Int8 if len(names) < np.iinfo(np.int8).max else nw.Int32
        code = own.parse("arm_code", looked_up(cells, known.items(), still_to_learn).cast(width))
        own.misfits.append(Misfit(variant, "one of the arms", code > len(names)))
        return names, nw.when(code > 0).then(code) if 0 in known.values() else code

    def _has_distinct_ids(self, unit: str) -> bool:
        """To check is quicker than to combine rows, unless text is parsed or a database asked."""
        table = self._table
        if table.connection is None or not table.is_typed:
            return False
        if self.by or self.schema.picked:
            rows = self.rows(id=self._own.ids(unit)).group_by(*self.by, "id").agg(rows=nw.len())
            is_shared = (nw.col("rows") > 1) | nw.col("id").is_null()
            return not len(fetch(rows.filter(is_shared).head(1)))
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
