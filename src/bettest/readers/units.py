"""The first half of the query: from rows of users and events to each unit's variables."""

import narwhals as nw

from bettest.readers.assigned import Assigned
from bettest.readers.events import EventJoins
from bettest.readers.measures import Measure, Variable
from bettest.readers.parsing import one_if
from bettest.readers.parts import ticks
from bettest.readers.schema import UnitSchema
from bettest.readers.tables import ASSIGNMENTS, Query
from bettest.readers.times import DAY


class Units(Assigned):
    """The assigned units, as a `query` with a row for each.

    Attributes:
        names: What the query calls each variable.
        events: Its joins to the tables of events.
        completed: For each windowed metric, its column of how many parts a unit has completed.
    """

    def __init__(self, schema: UnitSchema) -> None:
        super().__init__(schema)
        alike = [self._plainest(variable) for variable in schema.variables]
        self.names = {one: f"v{alike.index(self._plainest(one))}" for one in schema.variables}
        self.events = EventJoins(self, self.names)
        units = self.hosted(schema.table, self.one_row_each(self.names))
        if schema.trigger is not None:
            units = self.events.with_trigger(units, schema.trigger)
        for number, name in enumerate(schema.events):
            units = self.events.with_events(units, name, number)
        self.completed: dict[Measure, str] = {}
        self.query = self._with_follow_up(self._with_values(units))
        is_run_again = any(one.metric.quantile or one.metric.cap for one in schema.measures)
        if is_run_again and (self.repeats or schema.events):
            self.query = self.host.stored(self.query)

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
                values[f"{name}_several"] = one_if(rows > 1)
                self.counts += [f"{name}_several"] + [f"{name}_stray"] * (
                    variable.combine == "flag"
                )
        return units.with_columns(**values) if values else units

    def _with_follow_up(self, units: Query) -> Query:
        """How much of each window a unit has completed and, with none, whether it was late."""
        added = {}
        for variable in filter(self.schema.lacks_a_window, self.names):
            name = self.names[variable]
            age = nw.col(f"{name}_time") - (nw.col("start") if variable.table == ASSIGNMENTS else 0)
            has_any = nw.col(name) != 0
            added[f"{name}_done"] = one_if(has_any)
            added[f"{name}_late"] = one_if(has_any & (age > DAY))
        self.counts += added
        windows: dict[object, str] = {}
        for measure in self.schema.measures:
            if self.timeline is None or not (ages := self.schema.ages_of(measure)):
                continue
            tables = frozenset(variable.table for variable in measure.measured)
            self.completed[measure] = windows.setdefault((tables, ages), f"completed{len(windows)}")
            followed, *in_another = map(self.timeline.follow_up, sorted(tables))
            followed = nw.min_horizontal(followed, *in_another) if in_another else followed
            passed = (one_if(followed >= ticks(age)) for age in ages)
            added[self.completed[measure]] = nw.sum_horizontal(passed)
        self.keys += windows.values()
        return units.with_columns(**added) if added else units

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
