"""What a table means: what a row is, and which column plays which part.

It follows from the names and types of the columns and from the options. No value has a say in it.
"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, cast

from bettest.readers import names as says
from bettest.readers.conditions import Condition, Conditions, parse, parse_where
from bettest.readers.figures import Figures, counts_conversions, find_figures, missing_figures
from bettest.readers.measures import (
    Measure,
    Step,
    Variable,
    means_rows,
    measures_of,
    only_among_events,
    step_of,
)
from bettest.readers.names import USUAL, Roles, find_column, key, listing, matching_columns
from bettest.readers.options import ArchiveOptions
from bettest.readers.parsing import is_true_or_false, text_of
from bettest.readers.tables import ASSIGNMENTS, EVENTS, Table
from bettest.readers.times import holds_dates
from bettest.values.errors import BettestError, one_of, option
from bettest.values.metric import Metric

_OF_TOTALS = {"visitors", "mean", "sd", "variance", "lift", "standard_error"}


class Keys(NamedTuple):
    """The columns that say whose figures a row holds."""

    variant: str | None
    date: str | None
    by: tuple[str, ...]
    subjects: tuple[str, ...]  # others that tell experiments or metrics apart: never pooled over
    segments: tuple[str, ...]
    add_over: tuple[str, ...]
    carry: str | None  # one whose values are only to be handed back

    @property
    def labels(self) -> list[str]:
        """All but the variant and the date, each once."""
        names = [*self.by, *self.subjects, *self.segments, *self.add_over, self.carry]
        return list(dict.fromkeys(name for name in names if name is not None))


class Picked(NamedTuple):
    """The experiments to read, of those in a column."""

    column: str
    names: tuple[str, ...]


class Events(NamedTuple):
    """A table of events, and how it is joined to the assignments."""

    table: Table
    where: Conditions
    ids: str
    assigned_ids: str  # the assignments' column for the same ids, which need not be the unit
    shared: tuple[str, ...]  # the columns of experiments that both tables have
    time: str | None


@dataclass(frozen=True)
class UnitSchema:
    """Rows of users, sessions or events.

    Attributes:
        table: The table that says who was in which arm. Variables call it `ASSIGNMENTS`.
        unit: The column of the ids that were assigned, or `None` if each row is a unit.
        events: The other tables that the metrics use, by name. Where ages matter, one table of
            both arms and events is here too.
        trigger: What a unit must have done to count.
        picked: The experiments to read, if the table has others too.
    """

    table: Table
    where: Conditions
    keys: Keys
    unit: str | None
    measures: tuple[Measure, ...]
    events: Mapping[str, Events]
    options: ArchiveOptions
    metrics_are_named: bool
    trigger: Step | None = None
    picked: Picked | None = None

    @property
    def variables(self) -> list[Variable]:
        """Those of all the metrics, each once."""
        return list(dict.fromkeys(one for measure in self.measures for one in measure.variables))

    @property
    def needs_an_end(self) -> bool:
        """Whether it matters when the data end."""
        return "as_of" in self.options or any(variable.window for variable in self.variables)

    @property
    def leaves_out_users(self) -> bool:
        """Whether events may be of users who were assigned, and are not wanted."""
        return bool(self.where or self.picked or "as_of" in self.options)

    def is_timed(self, variable: Variable) -> bool:
        """Whether each of its rows has an age."""
        return variable.table in self.events and self.events[variable.table].time is not None

    def grows(self, variable: Variable) -> bool:
        """Whether it is wanted at each age of its window."""
        return any(variable in one.measured and self.ages_of(one)[1:] for one in self.measures)

    def lacks_a_window(self, variable: Variable) -> bool:
        """Whether it is an outcome whose events have ages, though nothing says which count."""
        is_outcome = any(one.outcome == variable and not one.metric.window for one in self.measures)
        return is_outcome and (self.is_timed(variable) or is_a_log(self))

    def ages_of(self, measure: Measure) -> tuple[float, ...]:
        """The ages at which a windowed metric is known. Only a total grows part by part."""
        if (window := measure.outcome.window) is None:
            return ()
        grows = (self.is_timed(x) and x.combine not in ("mean", "max") for x in measure.measured)
        return window.ages if all(grows) and not measure.metric.quantile else (window.end,)


@dataclass(frozen=True)
class TotalsSchema:
    """Rows that each count many users.

    Attributes:
        metrics: Those that were asked for, each with the columns that are its own, if it has any.
        figures: The sets of columns that serve any metric, the likeliest first.
    """

    table: Table
    where: Conditions
    keys: Keys
    roles: Roles
    metrics: Sequence[tuple[Metric, Figures | None]]
    figures: Sequence[Figures]
    options: ArchiveOptions


def schema_of(
    tables: Mapping[str, Table],
    metrics: Sequence[Metric],
    options: ArchiveOptions,
    *,
    many: bool,
    carry: str | None = None,
) -> UnitSchema | TotalsSchema:
    """The schema of one table, or of events and the table called `ASSIGNMENTS`.

    `many` says that it may hold several experiments.
    """
    schema = _of_every_row(tables, metrics, options, many, carry)
    if (name := options.get("experiment")) is None:
        return schema
    columns = Roles(schema.table.names, options).usual("by")
    if len(columns) > 1:
        columns = [column for column in columns if says.is_id(column) == name.isdigit()]
    if len(columns) != 1:
        raise BettestError(
            f"Cannot tell which of the columns {listing(schema.table.names, 30)} holds the "
            f"experiment {name!r}: call it 'experiment', or pick the rows with {option('where')}."
        )
    if isinstance(schema, TotalsSchema):
        return replace(schema, where=(*schema.where, Condition(columns[0], "=", name)))
    return replace(schema, picked=Picked(columns[0], (text_of(name),)))


def _of_every_row(
    tables: Mapping[str, Table],
    metrics: Sequence[Metric],
    options: ArchiveOptions,
    many: bool,
    carry: str | None,
) -> UnitSchema | TotalsSchema:
    for metric in metrics:
        if metric.table is not None:
            one_of(metric.table, f"table for {metric.label!r}", [*tables])
    if len(tables) > 1:
        return _with_assignments(tables, metrics, options, many, carry)
    (table,) = tables.values()
    roles = Roles(table.names, options, [carry])
    where, unit = parse_where(options.get("where"), table.names), _unit(table, roles)
    is_said = bool(roles.named.keys() & _OF_TOTALS)
    if is_said or (
        unit is None and "unit" not in options and _are_totals(table, roles, metrics, options)
    ):
        return _totals(table, where, roles, metrics, options, many, carry)
    roles.one("conversions", [])  # a name that is given must exist, even beside a metric
    measures = measures_of({ASSIGNMENTS: table}, metrics, options, unit)
    outcomes = [one.column for measure in measures for one in measure.variables if one.column]
    keys = _keys(roles, options, outcomes, many, carry)
    keys = keys._replace(date=_time_of_joining(table, roles, outcomes))
    trigger = step_of({ASSIGNMENTS: table}, options.get("trigger"), "trigger")
    schema = UnitSchema(table, where, keys, unit, measures, {}, options, bool(metrics), trigger)
    if options.get("event_time") or (is_a_log(schema) and _needs_ages(schema)):
        return _with_assignments({EVENTS: table, ASSIGNMENTS: table}, metrics, options, many, carry)
    return _with_times(schema)


def is_a_log(schema: UnitSchema) -> bool:
    """Whether one table of both arms and outcomes is asked about as a log of events is."""
    conditions = [x for one in schema.variables for x in (*one.condition, *one.where)]
    conditions += schema.trigger.condition if schema.trigger else ()
    is_of_events = any(says.is_kind_of_event(condition.column) for condition in conditions)
    is_of_events |= any(one.after or one.lookback for one in schema.variables)
    has_times = schema.keys.date is not None and schema.options.get("event_time") != ""
    return is_of_events and has_times and schema.unit is not None and not schema.events


def _needs_ages(schema: UnitSchema) -> bool:
    is_ordered = any(one.after or one.lookback for one in schema.variables)
    return is_ordered or schema.needs_an_end or schema.trigger is not None


def _with_times(schema: UnitSchema) -> UnitSchema:
    """The schema, if its tables have the times that its metrics and options need."""
    options, windowed = schema.options, [one for one in schema.variables if one.window]
    if schema.keys.date is None and (windowed or "as_of" in options):
        found = [f"--date {shlex.quote(name)}" for name in other_times(schema.table, [])]
        how = f"if a column says so, give {' or '.join(found)} (date= in Python)"
        raise BettestError(
            f"{'A window' if windowed else option('as_of')} needs the time at which each user "
            f"joined, which no column is known to hold: "
            f"{how if found else 'name it with ' + option('date')}."
        )
    for variable in schema.variables:
        tables = [variable.table, variable.after.table] if variable.after else [variable.table]
        if (variable.after or variable.lookback) and not all(
            name in schema.events and schema.events[name].time for name in tables
        ):
            raise BettestError(
                f"{option('after' if variable.after else 'lookback')} needs the times of events "
                f"and of assignment: name them with {option('event_time')} and {option('date')}."
            )
        is_untimed = variable.table != ASSIGNMENTS and not schema.is_timed(variable)
        if is_untimed and schema.keys.date and not (variable.window and variable.window.is_open):
            _ask_for_the_time(schema, variable)
        if is_untimed and "as_of" in options and not variable.window:
            raise BettestError(
                f"The {variable.table} have no times, so they cannot be wound back: name them "
                f"with {option('event_time')}, or drop {option('as_of')}."
            )
    return schema


def _ask_for_the_time(schema: UnitSchema, variable: Variable) -> None:
    """Ask about dates such as `cancelled_at`, without which late events count like any other."""
    table = schema.events[variable.table].table
    if schema.options.get("event_time") == "":
        return
    for column in table.plain_names:
        is_of_users = says.is_of_joining(column) or says.is_of_an_account(column)
        matters = variable.window or says.is_of_an_outcome(column)
        if matters and not is_of_users and holds_dates(table, column):
            raise BettestError(
                f"When did each of the {variable.table} happen? If {column!r} says so, give "
                f"--event-time {shlex.quote(column)} (event_time= in Python or a protocol). To "
                "count them all, however late, give --event-time ''."
            )


def _unit(table: Table, roles: Roles) -> str | None:
    people = [name for name in says.person_ids(roles.free) if table.kind(name) != "flag"]
    return roles.one("unit", people[:1])


def _keys(
    roles: Roles,
    options: ArchiveOptions,
    figures: Sequence[str],
    many: bool,
    carry: str | None,
    *,
    long: bool = True,
) -> Keys:
    """The keys beside these `figures`, but for the date. A row of a `long` table is of one arm."""

    def named(role: Literal["segments", "add_over", "by"]) -> tuple[str, ...]:
        return tuple(find_column(roles.names, name, role) for name in options.get(role) or ())

    segments, add_over, by = named("segments"), named("add_over"), named("by")
    variants = [name for name in roles.usual("variant") if name not in (*figures, *segments)]
    variant = roles.one("variant", (variants or roles.usual("variant")) if long else variants[:1])
    # The past has no arms.
    if variant is None and long and options.get("variant") != "":
        hint = " If each file or sheet is an arm, give --variant file or --variant sheet."
        if says.person_ids(roles.names) and "assignments" not in options:
            hint = f" If another table has the arms, give it with {option('assignments')}.{hint}"
        raise BettestError(f"{roles.question('the variant', 'variant')}{hint}")
    if variant in (*figures, *segments):
        raise BettestError(f"The column {variant!r} holds the arms, and can play no other part.")
    if many:
        by = tuple(name for name in by or roles.usual("by") if name != variant)
        if long and not by:
            raise roles.question("the experiment", "by")
    used = (*by, *figures, *segments, *add_over)
    subjects = [name for name in roles.usual("by") + roles.usual("metrics") if name not in used]
    carried = carry and find_column(roles.names, carry, "shipped")
    return Keys(variant, None, by, tuple(subjects), segments, add_over, carried)


def _needs_users(metric: Metric, names: Sequence[str]) -> bool:
    is_of_rows = parse(metric.column, names, "metric") or means_rows(metric.column, names)
    is_adjusted = metric.covariates or metric.lookback or metric.cap or metric.quantile
    return bool(is_of_rows or is_adjusted or metric.per or metric.aggregate or metric.after)


def _are_totals(
    table: Table, roles: Roles, metrics: Sequence[Metric], options: ArchiveOptions
) -> bool:
    """Whether the names of a table with no ids are those of totals."""
    used = {key(name) for metric in metrics for name in (metric.column, metric.per or "")}
    if any(key(name) not in USUAL["activity"] | used for name in roles.usual("visitors")):
        return True
    if options.get("add_over"):
        return True
    if "aggregate" in options or (
        not roles.usual("metrics") and any(_needs_users(one, roles.names) for one in metrics)
    ):
        return False
    # Sessions, views or a size may be one user's, so the other figures must be those of totals.
    asked = [metric.column for metric in metrics if not roles.usual("metrics")] or [""]
    found = [next(iter(find_figures(roles, name or None)), None) for name in asked]
    counted = [figures.sides[0].get("conversions") for figures in found if figures]
    if any(is_true_or_false(table, name) for name in filter(None, counted)):
        return any(map(says.is_tally, roles.free))
    is_said = "conversions" in options
    return all(found) and (is_said or all(map(counts_conversions, filter(None, counted))))


def _totals(
    table: Table,
    where: Conditions,
    roles: Roles,
    metrics: Sequence[Metric],
    options: ArchiveOptions,
    many: bool,
    carry: str | None,
) -> TotalsSchema:
    is_listed = bool(roles.usual("metrics"))
    figures = find_figures(roles, None) if is_listed or not metrics else []
    own = []
    for metric in metrics:
        bare = replace(metric, column="listed") if figures else metric
        if _needs_users(bare, roles.names) or "aggregate" in options:
            raise BettestError(
                f"{metric.label!r} has a condition, an aggregate, a denominator, a covariate, a "
                "quantile or a cap, which need a row for each user. These rows are totals: if "
                f"they are users, name the ids with {option('unit')}, or give --unit ''."
            )
        found = find_figures(roles, metric.column)
        if not (found or figures or roles.named.keys() & {"conversions", "mean", "lift"}):
            find_column(roles.names, metric.column, "metric")
        own.append((metric, found[0] if found else None))
    every = [*figures, *(one for _, one in own if one)]
    if not every or not (figures or all(one for _, one in own)):
        raise missing_figures(roles)
    columns = [name for one in every for name in one.names]
    keys = _keys(roles, options, columns, many, carry, long=every[0].is_long)
    if every[0].is_long and keys.variant is None:
        raise BettestError("These rows are totals, and with no arms they must be users or events.")
    others = [name for name in roles.free if name not in (*columns, *keys.labels, keys.variant)]
    others = [name for name in others if table.kind(name) != "other"]
    usual = sorted(set(others) & set(roles.usual("date")), key=lambda n: (key(n) != "date", n))
    periods = (name for name in others if says.is_period(name) or holds_dates(table, name))
    date = roles.one("date", usual[:1] or [*filter(None, [next(periods, None)])])
    for name in ("event_time", "trigger"):
        if options.get(name):
            raise BettestError(f"{option(name)} needs rows of users or events, not totals.")
    if "as_of" in options:
        if date is None:
            raise BettestError(f"{option('as_of')} needs dates: name them with {option('date')}.")
        where += (Condition(date, "<=", str(options["as_of"]).strip()),)
    return TotalsSchema(table, where, keys._replace(date=date), roles, own, figures, options)


def other_times(table: Table, used: Sequence[str | None]) -> list[str]:
    """The unused columns of dates that may say when users joined, whatever their names."""
    return [
        name
        for name in table.plain_names
        if name not in used and not (says.is_unrelated_time(name) or says.is_of_an_outcome(name))
        if holds_dates(table, name)
    ]


def _usual_times(table: Table, roles: Roles, used: Sequence[str | None]) -> list[str]:
    """The unused columns with a usual name for a time. One with a time of day says the most."""
    names = [name for name in roles.usual("date") if name not in used]
    names = [name for name in names if holds_dates(table, name) or says.is_elapsed(name)]
    return sorted(names, key=says.has_time_of_day, reverse=True)


def _time_of_joining(table: Table, roles: Roles, used: Sequence[str | None]) -> str | None:
    if "date" in roles.named:
        return roles.one("date")
    joining = [
        name
        for name in sorted(roles.free, key=says.has_time_of_day, reverse=True)
        if says.is_of_joining(name) and not says.is_unrelated_time(name) and name not in used
        if holds_dates(table, name)
    ]
    return next(iter(joining or _usual_times(table, roles, used)), None)


def _with_assignments(
    tables: Mapping[str, Table],
    metrics: Sequence[Metric],
    options: ArchiveOptions,
    many: bool,
    carry: str | None,
) -> UnitSchema:
    users = tables[ASSIGNMENTS]
    every_name = list(dict.fromkeys(name for table in tables.values() for name in table.names))
    for role in ("unit", "date", "event_time"):
        if (named := cast(str, options.get(role))) and not matching_columns(every_name, named):
            find_column(every_name, named, role)
    for name in options.get("segments") or ():
        if matching_columns(every_name, name) and not matching_columns(users.names, name):
            raise only_among_events(name, "segment")
    roles = {name: _roles_beside_others(table, options, carry) for name, table in tables.items()}
    own = roles[ASSIGNMENTS]
    keys = _keys(own, options, [], many, carry)
    ids = {name: _ids(roles[name], own, name) for name in tables if name != ASSIGNMENTS}
    unit = own.one("unit", [next(iter(ids.values()))[1]])
    if unit is None:
        raise own.question("the users' ids in the assignments", "unit")
    measures = measures_of(tables, metrics, options, unit)
    variables = [variable for measure in measures for variable in measure.variables]
    used = [variable.column for variable in variables]
    date = _time_of_joining(users, own, used)
    if date is None and "date" not in own.named:
        # Assignments have little else to date, so there the type is enough.
        date = own.only(
            "date", [n for n in other_times(users, used) if not says.is_of_an_account(n)]
        )
    experiments = (*keys.by, *keys.subjects)
    # A log that is its own assignments is filtered as one table.
    joined_on = users.names if tables.get(EVENTS) is users else (*experiments, unit)
    filters = _filters(tables, options, joined_on)
    trigger = step_of(tables, options.get("trigger"), "trigger")
    steps = filter(None, [trigger, *(variable.after for variable in variables)])
    used_by: list[Variable | Step] = [*variables, *steps]
    events = {
        name: Events(
            tables[name],
            filters[name],
            *ids[name],
            tuple(column for column in experiments if column in tables[name].names),
            _time_of_events(tables[name], roles[name], used, tables[name] is users)
            if date
            else None,
        )
        for name in dict.fromkeys(one.table for one in used_by)
        if name != ASSIGNMENTS
    }
    keys = keys._replace(date=date)
    where = filters[ASSIGNMENTS]
    return _with_times(
        UnitSchema(users, where, keys, unit, measures, events, options, bool(metrics), trigger)
    )


def _roles_beside_others(table: Table, options: ArchiveOptions, carry: str | None) -> Roles:
    """The ids and the times may have the name that was given in just one of the tables."""
    own = {
        role: name
        for role, name in options.items()
        if role not in ("unit", "date", "event_time")
        or not name
        or matching_columns(table.names, str(name))
    }
    return Roles(table.names, own, [carry])


def _ids(events: Roles, users: Roles, name: str) -> tuple[str, str]:
    """The columns of ids by which events and assignments are joined: one that both have, if any."""
    named = events.one("unit", []), users.one("unit", [])
    if named[0] and named[1]:
        return named[0], named[1]
    common = [column for column in says.person_ids(users.names) if events.has(column)]
    if common and not named[0]:
        return find_column(events.names, common[0], "unit"), common[0]
    found = []
    for roles, given, table in zip((events, users), named, (name, ASSIGNMENTS), strict=True):
        usual = says.person_ids(roles.names) or matching_columns(roles.names, "id")
        # A named account or school is not the same thing as the other table's user.
        is_another_level = named[1] and not given and not says.is_person(named[1])
        if not (given or usual) or (is_another_level and says.is_id(named[1] or "")):
            raise roles.question(f"the assigned ids in the {table}", "unit")
        found.append(given or usual[0])
    return found[0], found[1]


def _time_of_events(
    table: Table, roles: Roles, used: Sequence[str | None], has_arms: bool
) -> str | None:
    if "event_time" in roles.named:
        return roles.one("event_time")
    # `date` may name both tables' times, but not an assignment that each event repeats.
    usual, date = _usual_times(table, roles, used), roles.named.get("date", "")
    if date and not (usual and (has_arms or says.is_of_joining(date))):
        return roles.one("date")
    if usual:
        return usual[0]
    others = [name for name in table.plain_names if not says.is_of_the_user(name)]
    return roles.only("event_time", [n for n in others if n not in used and holds_dates(table, n)])


def _filters(
    tables: Mapping[str, Table], options: ArchiveOptions, joined_on: Sequence[str]
) -> dict[str, Conditions]:
    """The conditions on each table. A column that several have needs the name of its table."""
    owners: dict[str, dict[str, str]] = {}  # by each way to write a column: its name in each table
    for name, table in tables.items():
        prefixes = {"", f"{name}.", f"{ASSIGNMENTS if name == ASSIGNMENTS else EVENTS}."}
        for column in table.names:
            for prefix in sorted(prefixes):
                same = (
                    known for known in owners if says.words(known) == says.words(prefix + column)
                )
                owners.setdefault(next(same, prefix + column), {})[name] = column
    filters: dict[str, Conditions] = dict.fromkeys(tables, ())
    for condition in parse_where(options.get("where"), list(owners)):
        own = owners[condition.column]
        is_bare = says.words(condition.column) in map(says.words, own.values())
        if len(own) > 1 and is_bare and own.get(ASSIGNMENTS) not in joined_on:
            test = f"{condition.column}{condition.operator}{condition.value}"
            choices = " or ".join(f"--where '{name}.{test}'" for name in sorted(own))
            raise BettestError(
                f"Several tables have the column {condition.column!r}. Give {choices}: a filter on "
                "the assignments picks users, and one on events picks which of their rows count."
            )
        for name, column in own.items():
            filters[name] += (condition._replace(column=column),)
    return filters
