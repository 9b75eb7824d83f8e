"""A metric as variables: for each, its table, its rows and how a unit's rows are combined."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, cast, get_args

from bettest.readers import names as says
from bettest.readers.conditions import Condition, Conditions, parse, parse_where
from bettest.readers.names import USUAL, Roles, find_column, key, listing, matching_columns
from bettest.readers.options import ArchiveOptions
from bettest.readers.parsing import is_true_or_false
from bettest.readers.tables import ASSIGNMENTS, Table
from bettest.values.errors import BettestError, one_of
from bettest.values.metric import Aggregate, Metric
from bettest.values.window import Window, as_window, days_in

# Beside those that a metric may declare:
#   "flag"   any, as the column's name suggests, provided that it holds only 0 and 1
#   "only"   nothing says how to combine rows, so a unit may have only one
#   "first"  the value at the unit's earliest time, which is what a covariate must be
Combine = Aggregate | Literal["flag", "only", "first"]

# What an archive says about its experiments, and never about a user.
_DECISIONS = {"shipped", "launched", "winner", "decision"}


class Step(NamedTuple):
    """Something that a user did: a row of one table that meets a condition."""

    table: str
    condition: Conditions


class Variable(NamedTuple):
    """One number for each unit, from its rows in one table that meet `where`."""

    table: str
    column: str | None  # None if the rows themselves count, or those that meet `condition`
    combine: Combine
    condition: Conditions = ()
    where: Conditions = ()
    window: Window | None = None  # None if it is open
    after: Step | None = None
    lookback: float | None = None  # it is of so many days before assignment


class Measure(NamedTuple):
    """A metric with its variables."""

    metric: Metric
    outcome: Variable
    denominator: Variable | None = None
    covariates: tuple[Variable, ...] = ()

    @property
    def variables(self) -> list[Variable]:
        """In the order of the moments."""
        return [*self.measured, *self.covariates]

    @property
    def measured(self) -> list[Variable]:
        """The outcome and any denominator."""
        return [self.outcome, *filter(None, [self.denominator])]

    @property
    def covariate_names(self) -> list[str]:
        """Those that were named, and then those of a lookback."""
        metric = self.metric
        earlier = (
            f"{name} in the {metric.lookback} before" for name in (metric.column, metric.per)
        )
        return [*metric.covariates, *earlier][: len(self.covariates)]


def measures_of(
    tables: Mapping[str, Table],
    metrics: Sequence[Metric],
    options: ArchiveOptions,
    unit: str | None,
) -> tuple[Measure, ...]:
    if (aggregate := options.get("aggregate")) is not None:
        aggregate = one_of(aggregate, "aggregate", get_args(Aggregate))
    metrics = metrics or [_usual_metric(tables, options)]
    # A ratio needs no aggregate, so one that answers for other metrics must not change it.
    are_ratios = all(metric.per for metric in metrics)
    metrics = [
        replace(metric, aggregate=cast(Aggregate | None, aggregate))
        if metric.aggregate is None and (are_ratios or not metric.per)
        else metric
        for metric in metrics
    ]
    is_person = unit is None or says.is_person(unit)
    metrics = [with_window(metric, options) for metric in metrics]
    return tuple(_measure(tables, metric, is_person) for metric in metrics)


def with_window(metric: Metric, options: ArchiveOptions) -> Metric:
    """The metric, with the window of the options unless it has its own."""
    window = as_window(options.get("window"))
    return metric if metric.window or window is None else replace(metric, window=str(window))


def _usual_metric(tables: Mapping[str, Table], options: ArchiveOptions) -> Metric:
    """The outcome that has a usual name, or else the only column that says yes or no."""
    table = next((tables[name] for name in tables if name != ASSIGNMENTS), tables[ASSIGNMENTS])
    roles = Roles(table.names, options, options.get("segments") or ())
    flags = [
        name
        for name in roles.free
        if says.is_yes_or_no(name) or is_true_or_false(table, name)
        if not (says.is_segment(name) or key(name) in _DECISIONS | USUAL["variant"])
    ]
    name = roles.one("conversions") or roles.only("metric", roles.usual("metric"))
    if name is None and len(flags) != 1:
        raise _which_outcome(table, roles, are_events=len(tables) > 1)
    return Metric(name or flags[0])


def _which_outcome(table: Table, roles: Roles, are_events: bool) -> BettestError:
    """The question. Events may have no figure at all, and count just by happening."""
    question = roles.question("the outcome", "metric")
    if not are_events:
        return question
    for name in filter(says.is_kind_of_event, table.plain_names):
        if table.kind(name) == "text" and (kinds := table.examples(name)):
            return BettestError(
                f"Which events are the outcome? Give --metric {shlex.quote(f'{name}={kinds[-1]}')} "
                f"(metric= in Python) for the users who have one, or another of {listing(kinds)}."
            )
    return BettestError(
        "If each row of the events is an outcome, give --metric row to count them, and add "
        f"--aggregate any for the users who have one. {question}"
    )


def means_rows(text: str, names: Sequence[str]) -> bool:
    return text.casefold() == "row" and not matching_columns(names, text)


def _measure(tables: Mapping[str, Table], metric: Metric, is_person: bool) -> Measure:
    """A metric's variables, each with the way in which a unit's rows are combined."""
    named = metric.table if metric.table in tables else None
    home = named or _home(tables, metric.column, "metric", metric.where)
    table = tables[home]
    where = parse_where(metric.where, table.names)
    outcome = _variable(home, table, metric.column, "metric")._replace(where=where)
    is_per_row = metric.per is not None and means_rows(metric.per, table.names)
    if metric.quantile and metric.per and not (is_per_row and outcome.column):
        raise BettestError(
            f"A quantile over rows needs a column of numbers, not {metric.column!r}."
        )
    # "Any" would make every school or region convert.
    met: Combine = "any" if is_person else "only"
    if metric.aggregate is not None:
        combine: Combine = metric.aggregate
    elif outcome.condition:
        combine = "sum" if is_per_row else met
    elif outcome.column is None or metric.per is not None:
        combine = "sum"
    elif is_true_or_false(table, outcome.column):
        combine = met
    elif is_person and says.is_yes_or_no(outcome.column):
        combine = "flag"
    else:
        is_earned = is_person and home != ASSIGNMENTS and says.is_money(outcome.column)
        combine = "sum" if is_earned else "only"
    outcome = outcome._replace(combine=combine)

    denominator = None
    if is_per_row:
        denominator = Variable(home, outcome.column, "count", where=where)
    elif metric.per is not None:
        other = home if _has(table, metric.per) else _home(tables, metric.per, "per")
        denominator = _variable(other, tables[other], metric.per, "per")
        if denominator.condition and metric.aggregate not in ("sum", "count"):
            denominator = denominator._replace(combine="any" if metric.aggregate else met)
        denominator = denominator._replace(where=where if other == home else ())
    if denominator == outcome or (is_per_row and not (outcome.column or outcome.condition)):
        raise BettestError(f"{metric.label!r} is always 1: give another denominator.")

    users, covariates = tables[ASSIGNMENTS], []
    for name in metric.covariates:
        if not _has(users, name) and any(_has(one, name) for one in tables.values()):
            raise only_among_events(name, "covariate")
        covariates.append(
            _variable(ASSIGNMENTS, users, name, "covariates")._replace(combine="first")
        )
    if metric.lookback is not None:
        days = days_in(metric.lookback, "lookback")
        covariates += [one._replace(lookback=days) for one in (outcome, denominator) if one]
    window = None if metric.span is None or metric.span.is_open else metric.span
    outcome = outcome._replace(window=window, after=step_of(tables, metric.after, "after", home))
    denominator = denominator and denominator._replace(window=window)
    if is_per_row and denominator:
        denominator = denominator._replace(after=outcome.after)
    return Measure(metric, outcome, denominator, tuple(covariates))


def step_of(
    tables: Mapping[str, Table], text: str | None, role: str, home: str = ""
) -> Step | None:
    """A condition, or a column of true and false, in the table `home` or whichever has it."""
    if text is None:
        return None
    if not (home and _has(tables[home], text)):
        # A value that only one table holds cannot decide, so its name may be put in front.
        home, dot, rest = text.partition(".")
        text, home = (rest, home) if dot and home in tables else (text, _home(tables, text, role))
    names = tables[home].names
    condition = parse(text, names, role) or (Condition(find_column(names, text, role), "=", "1"),)
    return Step(home, condition)


def _has(table: Table, text: str) -> bool:
    """Whether a table has a column, or all the columns of a condition."""
    try:
        return bool(
            parse(text, table.names, "metric")
            or matching_columns(table.names, text)
            or means_rows(text, table.names)
        )
    except BettestError:
        return False


def _home(tables: Mapping[str, Table], text: str, role: str, where: str | None = None) -> str:
    """The table of events that has a column or a condition, or else that of the assignments."""
    having = [name for name in tables if _has(tables[name], text)]
    events = [name for name in having if name != ASSIGNMENTS]
    events = [name for name in events if _has(tables[name], where or text)] or events
    if len(events) > 1:
        mend = f"give the metric a table, as in table={events[0]!r}"
        if role in ("trigger", "after"):
            mend = f"put one in front, as in '{events[0]}.{text}'"
        raise BettestError(f"{text!r} could come from each of {listing(events)}: {mend}.")
    if having:
        return (events or having)[0]
    every_name = list(dict.fromkeys(name for table in tables.values() for name in table.names))
    if not parse(text, every_name, role):
        find_column(every_name, text, role)
    raise BettestError(f"No one table has all the columns of {text!r}.")


def _variable(name: str, table: Table, text: str, role: str) -> Variable:
    """The sum of a column, of a condition or of the rows."""
    if (condition := parse(text, table.names, role)) or means_rows(text, table.names):
        return Variable(name, None, "sum", condition)
    column = find_column(table.names, text, role)
    if re.search(r"\b(id|uid|userid)$", says.words(column)):
        raise BettestError(
            f"The column {column!r} holds ids, which are no figures. Give the condition "
            f"'{column}!=' for whether a user has one, or 'row' for the number of their rows."
        )
    return Variable(name, column, "sum")


def only_among_events(name: str, role: str) -> BettestError:
    return BettestError(
        f"The {role} {name!r} is a column of the events, which users with no events lack. Put it "
        "in the table of assignments."
    )
