"""Which columns of a table of users, or of events and their assignments, play which part."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from bettest.evidence.arms import MAX_ARMS, check_arm_count
from bettest.readers.cells import BLANK, encode, matching, take
from bettest.readers.columns import ColumnFinder, Keys, describe_roles
from bettest.readers.filters.where import where_conditions
from bettest.readers.groups import Labels, Remarks, read_segments
from bettest.readers.names import find_column, is_order_id, matching_columns
from bettest.readers.request import Request
from bettest.readers.tables import Sample, SourceTable
from bettest.readers.totals.summaries import NOT_AN_ARM
from bettest.readers.users.assignments import match_id_types
from bettest.readers.users.date_columns import date_of_events, date_of_joining
from bettest.readers.users.ids import Unit, find_unit, refuse_clusters
from bettest.readers.users.times import TimeColumn, comparable
from bettest.readers.users.units import UserRows
from bettest.readers.users.variables import Measure, Variable, default_measure, measure_of
from bettest.values.errors import BettestError

ONLY_BUYERS = (
    "so it leaves out the users who bought nothing. Give all users with --assignments "
    "(assignments= in Python) or, for the value of an order, --per row (per='row')."
)


@dataclass
class UserTables:
    """The tables that the units come from, ready to be queried."""

    users: UserRows  # the one that says who was in which arm
    events: UserRows | None
    measures: list[Measure]
    timed: bool = False  # whether events before the assignment are left out
    is_filtered: bool = False  # whether `where` leaves out some assignments

    @property
    def keys(self) -> Keys:
        """The columns that the units are grouped by."""
        return self.users.keys

    @property
    def by(self) -> list[str]:
        """The columns of the units that tell experiments apart."""
        return [self.users.labels[name] for name in (*self.keys.by, *self.keys.subjects)]

    def source_of(self, variable: Variable) -> UserRows:
        """The table that holds a variable."""
        return self.events if self.events and variable in self.events.variables else self.users


def open_users(
    table: SourceTable, sample: Sample, request: Request, connection: Any, remarks: Remarks
) -> UserTables:
    """Prepare a table that has each user's arm beside their outcomes."""
    finder = ColumnFinder(table.names, request)
    measures = [
        measure_of(metric, table.names, request.named.get("unit")) for metric in request.metrics
    ]
    variables = [variable for measure in measures for variable in measure.variables]
    keys = finder.keys([variable.column for variable in variables], long=True)
    sample = _rows_of_arms(sample, keys, request)
    keys = keys._replace(date=date_of_joining(finder, sample, of_assignments=False))
    measures = measures or [default_measure(finder, sample, keys)]
    unit = find_unit(finder, sample, keys.variant)
    refuse_clusters(finder, sample, keys, unit)
    if any(measure.denominator is None for measure in measures):
        for name in filter(is_order_id, sample):
            # Orders may be numbered from zero, so one such row proves nothing.
            if matching(sample[name].cast("string"), f"{BLANK}|0|-", null=True).sum() <= 1:
                raise BettestError(
                    f"Every row has an {name!r}: this is a table of orders, {ONLY_BUYERS}"
                )
    users = _user_rows(table, sample, keys, unit, _aliases(measures), request)
    _prepare(users, _time_column(users, request, remarks), request, connection, remarks)
    users.unit = None if unit is None or unit.is_doubtful else unit
    tables = UserTables(users, None, measures)
    remarks.notes.insert(0, _describe("rows of users", tables))
    return tables


def open_events(
    tables: Sequence[SourceTable],
    samples: Sequence[Sample],
    request: Request,
    connection: Any,
    remarks: Remarks,
) -> UserTables:
    """Prepare a table of events and then the table of assignments."""
    names = [*tables[0].names, *(name for name in tables[1].names if name not in tables[0].names)]
    for role in ("unit", "date"):
        if named := request.named.get(role):
            find_column(names, named, role)  # one of the tables must have it
    finders = [_finder(table, request) for table in tables]
    for name in request.segments:
        if finders[0].has(name) and not finders[1].has(name):
            raise _only_among_events(name, "segment")
    keys = finders[1].keys([], long=True)
    keys = keys._replace(date=date_of_joining(finders[1], samples[1], of_assignments=True))
    shared = tuple(name for name in (*keys.by, *keys.subjects) if name in tables[0].names)
    event_keys = Keys(date=date_of_events(finders[0], samples[0]) if keys.date else None, by=shared)
    measures = [measure_of(metric, names, request.named.get("unit")) for metric in request.metrics]
    measures = measures or [default_measure(finders[0], samples[0], event_keys)]
    variables = _aliases(measures)
    of_events = {}
    for variable, alias in variables.items():
        if variable.combine == "max" and variable.column not in tables[1].names:
            raise _only_among_events(variable.column, "covariate")
        if variable.combine != "max" and variable.column in tables[0].names:
            of_events[variable] = alias
    of_users = {
        variable: alias for variable, alias in variables.items() if variable not in of_events
    }

    units = _id_columns(finders, samples)
    refuse_clusters(finders[1], samples[1], keys, units[1])
    users = _user_rows(
        tables[1], _rows_of_arms(samples[1], keys, request), keys, units[1], of_users, request
    )
    labels = {name: users.labels[name] for name in shared}
    events = UserRows(tables[0], samples[0], event_keys, units[0], labels, of_events, request)
    event_time, time = (_time_column(rows, request, remarks) for rows in (events, users))
    if event_time and time:
        event_time, time = comparable(event_time, time)
        # The result depends on these times, so a doubt about them is an error, as for named ones.
        request = replace(request, named={**request.named, "date": time.name})
    _prepare(events, event_time if time else None, request, connection, remarks, timed=True)
    _prepare(users, time, request, connection, remarks, timed=events.keys.date is not None)
    match_id_types(events, users)
    timed = bool(events.keys.date and users.keys.date)
    filters = where_conditions(request.where, names)
    is_filtered = any(condition.column in users.table.names for condition in filters)
    result = UserTables(users, events, measures, timed, is_filtered)
    remarks.notes.insert(0, _describe("events and their assignments", result))
    return result


def _finder(table: SourceTable, request: Request) -> ColumnFinder:
    """The ids and the dates may have the name that was given in just one of the two tables."""
    named = {
        role: name
        for role, name in request.named.items()
        if role not in ("unit", "date") or not name or matching_columns(table.names, name)
    }
    return ColumnFinder(table.names, replace(request, named=named))


def _only_among_events(name: str, role: str) -> BettestError:
    return BettestError(
        f"The {role} {name!r} is a column of the events, which users with no events lack. Put it "
        "in the table of assignments."
    )


def _id_columns(finders: Sequence[ColumnFinder], samples: Sequence[Sample]) -> list[Unit]:
    """The column of ids in each table: one that both have, if possible."""
    common = ColumnFinder([name for name in finders[1].names if finders[0].has(name)], Request())
    shared = None if "unit" in finders[1].named else find_unit(common, samples[1], None)
    units = []
    for finder, sample, what in zip(finders, samples, ("events", "assignments"), strict=True):
        unit = find_unit(finder, sample, None)
        if shared is not None and "unit" not in finder.named:
            unit = Unit(matching_columns(finder.names, shared.name)[0])
        if unit is None or (unit.is_doubtful and unit.name.casefold() != "id"):
            raise finder.question(f"the users' ids in the {what}", "unit")
        units.append(Unit(unit.name, is_named=True))
    return units


def _aliases(measures: Sequence[Measure]) -> dict[Variable, str]:
    variables = dict.fromkeys(variable for measure in measures for variable in measure.variables)
    return {variable: f"v{place}" for place, variable in enumerate(variables)}


def _rows_of_arms(sample: Sample, keys: Keys, request: Request) -> Sample:
    """The first rows without totals and footers. Ids in place of arms or segments are refused."""
    assert keys.variant is not None
    if not request.archive and len(encode(sample[keys.variant])[1]) > 2 * MAX_ARMS:
        check_arm_count(len(names := Labels.of(sample[keys.variant]).names), names)
    for name in keys.segments:
        read_segments(name, sample[name])
    kept = ~matching(sample[keys.variant], f"{BLANK}|{NOT_AN_ARM}", null=True)
    return {name: take(column, kept) for name, column in sample.items()} if kept.any() else sample


def _user_rows(
    table: SourceTable,
    sample: Sample,
    keys: Keys,
    unit: Unit | None,
    variables: dict[Variable, str],
    request: Request,
) -> UserRows:
    names = [*keys.by, *keys.subjects, *keys.segments, *filter(None, [keys.carry])]
    labels = {name: f"label{place}" for place, name in enumerate(dict.fromkeys(names))}
    return UserRows(table, sample, keys, unit, labels, variables, request)


def _time_column(rows: UserRows, request: Request, remarks: Remarks) -> TimeColumn | None:
    if (name := rows.keys.date) is None or name not in rows.sample:
        return None
    return TimeColumn.of(rows.table, name, rows.sample[name], request, remarks)


def _prepare(
    rows: UserRows,
    time: TimeColumn | None,
    request: Request,
    connection: Any,
    remarks: Remarks,
    *,
    timed: bool = False,
) -> None:
    """Select the columns, and settle how the times and the numbers are read."""
    rows.select({} if time is None else time.selected(rows.table), connection)
    ordered = timed or (rows.repeats and bool(rows.keys.segments))
    frame = None if time is None else time.prepared(rows.frame, request, remarks, timed=ordered)
    if frame is None:
        rows.keys = rows.keys._replace(date=None)
        frame, ordered = rows.frame.drop("day", strict=False), False
    rows.frame = frame if ordered else frame.drop("time", strict=False)
    rows.guess()


def _describe(shape: str, tables: UserTables) -> str:
    keys, unit = tables.keys, tables.users.unit
    outcomes = list(dict.fromkeys(measure.metric.column for measure in tables.measures))
    roles: dict[str, Sequence[str | None]] = {"experiment": keys.by, "variant": [keys.variant]}
    roles |= {
        "unit": [unit and unit.name],
        "metrics" if outcomes[1:] else "metric": outcomes,
        "date": [keys.date],
    }
    if tables.events is not None:
        roles["time_of_an_event"] = [tables.events.keys.date if tables.timed else None]
    return describe_roles(shape, roles)
