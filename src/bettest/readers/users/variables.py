"""The numbers that each metric needs of each user, and the columns that they come from."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from bettest.readers.columns import ColumnFinder, Keys
from bettest.readers.filters.condition import Condition
from bettest.readers.filters.where import parse_condition
from bettest.readers.names import (
    find_column,
    is_id,
    is_segment,
    matching_columns,
    person_ids,
    words,
)
from bettest.readers.tables import Sample
from bettest.readers.users.ids import are_flags
from bettest.values.errors import BettestError
from bettest.values.metric import Metric

# What an archive says about its experiments, and never about a user.
_DECISIONS = {"shipped", "launched", "winner", "decision"}


class Variable(NamedTuple):
    """One number for each user.

    Attributes:
        column: The column that it comes from, or the one that `condition` tests.
        combine: How a user's rows give it. An "outcome" is 1 if any row has a 1, provided that
            all rows have 0 or 1, and is otherwise their sum. "rows" counts those with a value.
    """

    column: str
    combine: Literal["outcome", "sum", "max", "rows"]
    condition: Condition | None = None


class Measure(NamedTuple):
    """A metric with its variables."""

    metric: Metric
    outcome: Variable
    denominator: Variable | None
    covariates: tuple[Variable, ...]
    # Whether it must be all 0 or 1, since only that made it the outcome.
    must_be_flags: bool = False

    @property
    def variables(self) -> list[Variable]:
        """In the order of the moments."""
        return [self.outcome, *filter(None, [self.denominator]), *self.covariates]


def measure_of(metric: Metric, names: Sequence[str], unit: str | None) -> Measure:
    """Find the columns of a metric among `names`."""
    if _means_rows(metric.column, names):
        # The rows that have an id, which are all that count.
        ids = matching_columns(names, unit or "") or person_ids(names) or names
        outcome = Variable(ids[0], "sum", Condition(ids[0], "!=", ""))
    else:
        outcome = _variable(metric.column, names, "sum" if metric.per else "outcome", "metric")
    denominator = None
    if metric.per is not None:
        if _means_rows(metric.per, names):
            denominator = outcome._replace(combine="rows")
        else:
            denominator = _variable(metric.per, names, "sum", "per")
        if denominator == outcome:
            raise BettestError(f"{metric.label!r} is always 1: give another denominator.")
    covariates = [_variable(name, names, "max", "covariates") for name in metric.covariates]
    return Measure(metric, outcome, denominator, tuple(covariates))


def _means_rows(text: str, names: Sequence[str]) -> bool:
    return text.casefold() == "row" and not matching_columns(names, text)


def _variable(
    text: str, names: Sequence[str], combine: Literal["outcome", "sum", "max"], role: str
) -> Variable:
    condition = parse_condition(text, names, role)
    column = find_column(names, text, role) if condition is None else condition.column
    if condition is None and words(column).rpartition(" ")[2] in ("id", "uid", "userid"):
        raise BettestError(
            f"The column {column!r} holds ids, which cannot be summed. Give the condition "
            f"'{column}!=' for whether a user has one, or 'row' for the number of their rows."
        )
    return Variable(column, combine, condition)


def default_measure(finder: ColumnFinder, sample: Sample, keys: Keys) -> Measure:
    """The outcome that has a usual name, or else the only column of 0 and 1."""
    name = finder.one(
        "conversions", [n for n in finder.usual("conversions") if n not in keys.names]
    )
    usual = None if name else finder.only("metric", finder.usual("metric"))
    flags = [
        other
        for other in finder.free
        if other in sample and other not in keys.names and words(other) not in _DECISIONS
        if not (is_segment(other) or is_id(other)) and are_flags(sample[other])
    ]
    if (column := name or usual or (flags[0] if len(flags) == 1 else None)) is None:
        raise finder.question("the outcome", "metric")
    return Measure(Metric(column), Variable(column, "outcome"), None, (), usual is None)
