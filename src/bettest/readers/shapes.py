"""Are the rows of a table users, or totals? Names alone cannot always tell, but the rows can."""

import math
from collections.abc import Sequence

from bettest.readers.cells import encode, is_label, matching
from bettest.readers.columns import ColumnFinder, Keys
from bettest.readers.filters.where import parse_condition
from bettest.readers.groups import Labels, number_rows
from bettest.readers.names import USUAL, find_column, is_id, is_tally, key
from bettest.readers.tables import Sample
from bettest.readers.totals.figures import Figures, find_figures, missing_figures
from bettest.readers.users.ids import are_flags, find_unit
from bettest.readers.users.variables import default_measure
from bettest.values.errors import BettestError, option
from bettest.values.metric import Metric

_OF_TOTALS = {"visitors", "mean", "sd", "variance", "lift", "standard_error"}
# A group-by leaves out the combinations of labels that nobody has, but fills this share or more.
_LEAST_FILLED = 0.25
_IF_USERS = f"If each row is a user, name the ids with {option('unit')}, or give --unit ''."


def has_ids(finder: ColumnFinder, sample: Sample) -> bool:
    """Whether ids show that the rows are users, unless the caller said that they are totals."""
    if finder.named.keys() & _OF_TOTALS:
        return False
    unit = find_unit(finder, sample, None)
    return "unit" in finder.named or (unit is not None and not unit.is_doubtful)


def totals_of(metric: Metric | None, finder: ColumnFinder, sample: Sample) -> Figures | None:
    """In a table with no ids, the columns of a metric's totals. None if the rows are users."""
    said = bool(finder.named.keys() & _OF_TOTALS)
    column = None if metric is None else metric.column
    counts = [name for name in finder.usual("visitors") if name in sample]
    if metric is not None and not said and (finder.usual("variant") or "variant" in finder.named):
        is_of_rows = metric.per is not None or parse_condition(metric.column, finder.names)
        # Sessions and views may be figures of one user, if there are many rows to each label.
        of_a_user = all(key(name) in USUAL["activity"] for name in counts)
        of_a_user = of_a_user and bool(counts) and finder.has(metric.column)
        if is_of_rows or (of_a_user and not _is_a_grid(sample, _keys(finder), _numbers(sample))):
            return _tally_or_users(metric, finder, sample)
    found = find_figures(finder, column)
    if not found:
        if said or (column is None and counts):
            raise no_figures(metric, finder)
        return _tally_or_users(metric, finder, sample)
    figures = found[0]
    if not figures.is_long or "conversions" not in figures.sides[0]:
        return figures
    visitors, outcome = figures.names
    is_flag = are_flags(sample[outcome])
    if not is_flag and ("conversions" in finder.named or column is None):
        return figures
    if _is_a_tally(sample, _keys(finder), outcome, visitors):
        return figures._replace(tallied=True)
    if "conversions" in finder.named or _is_a_grid(sample, _keys(finder), figures.names):
        return figures
    if not said and Labels.of(sample[visitors]).names == ["1"]:
        return None
    if is_flag:
        raise BettestError(
            f"The column {outcome!r} holds only 0 and 1 beside {visitors!r}. If it counts "
            f"conversions, name it with {option('conversions')}. If it says whether those "
            f"{visitors!r} converted, give one row for each arm and outcome. {_IF_USERS}"
        )
    return figures


def no_figures(metric: Metric | None, finder: ColumnFinder) -> BettestError:
    """The question to ask about totals that lack the figures of a metric."""
    if metric is not None and not finder.named.keys() & {"conversions", "mean", "lift"}:
        find_column(finder.names, metric.column, "metric")
    return missing_figures(finder)


def _keys(finder: ColumnFinder) -> Keys:
    return finder.keys([], long=True)


def _tally_or_users(metric: Metric | None, finder: ColumnFinder, sample: Sample) -> Figures | None:
    """For rows with no ids and no usual totals: None, unless they are shaped like counts."""
    keys = _keys(finder)
    condition = metric and parse_condition(metric.column, finder.names)
    name = (metric or default_measure(finder, sample, keys).metric).column
    outcome = condition.column if condition else find_column(finder.names, name, "metric")
    if find_unit(finder, sample, keys.variant) is not None:
        return None
    numbers = _numbers(sample)
    for count in sorted(numbers, key=is_tally, reverse=True):
        if count in (outcome, *keys.names):
            continue
        is_paired = _is_a_tally(sample, keys, outcome, count)
        if is_paired and is_tally(count) and not condition:
            return Figures(({"visitors": count, "conversions": outcome},), tallied=True)
        # The first rows of a long tally may not reach the second value of its outcome.
        may_count = is_tally(count) and len(encode(sample[count])[1]) > 1
        if is_paired or (may_count and _is_a_grid(sample, keys, [count], outcome, sparse=True)):
            raise BettestError(
                f"There is just one row for each arm and value of {outcome!r}. If {count!r} counts "
                f"their users, give --visitors {count} (visitors= in Python). {_IF_USERS}"
            )
    if not are_flags(sample[outcome]) and _is_a_grid(sample, keys, [outcome, *numbers]):
        each = "arm" if keys.date is None else f"arm and {keys.date!r}"
        raise BettestError(
            f"There is just one row for each {each} and any label, so the rows look like totals. "
            f"Name their {option('visitors')}, with --conversions or with --mean and --sd: a "
            f"ratio or a condition needs a row a user. {_IF_USERS}"
        )
    return None


def _numbers(sample: Sample) -> list[str]:
    """The columns that could hold counts or sums."""
    return [
        name
        for name, column in sample.items()
        if not (is_id(name) or are_flags(column) or key(name) in ("", "unnamed0", "index"))
        and matching(column.cast("string"), r"\d[\d,. ]*").all()
    ]


def _is_a_tally(sample: Sample, keys: Keys, outcome: str, count: str) -> bool:
    """Whether rows come in sets that only the outcome tells apart, each with a `count` of users."""
    if not 2 <= len(encode(sample[outcome])[1]) <= len(sample[outcome]) / 1.5:
        return False
    # The name of the count leaves no need for the labels to fill their grid.
    is_sparse = is_tally(count) or key(count) in USUAL["visitors"] - USUAL["activity"]
    figures = [count, *(name for name in _numbers(sample) if not is_label(sample[name]))]
    return _is_a_grid(sample, keys, figures, outcome, sparse=is_sparse) and not _is_a_grid(
        sample, keys, [*figures, outcome], sparse=True
    )


def _is_a_grid(
    sample: Sample,
    keys: Keys,
    figures: Sequence[str],
    outcome: str | None = None,
    *,
    sparse: bool = False,
) -> bool:
    """Whether there is one row for each combination of labels, as a group-by leaves them.

    Users are many to a combination, or have so many labels that most combinations have none.
    """
    assert keys.variant is not None
    size = len(sample[keys.variant])
    columns = [sample[name] for name in (keys.variant, *keys.by, outcome) if name is not None]
    rows = len(number_rows(columns, size)[1])
    for name, column in sample.items():
        is_shared = len(encode(column)[1]) <= size / (1.5 if name in keys.names else 2)
        if not is_shared or (name in figures and name not in keys.names):
            continue
        # A label that tells no more rows apart, as a weekday beside a date, is no dimension.
        if (finer := len(number_rows([*columns, column], size)[1])) > rows:
            columns, rows = [*columns, column], finer
    combinations = math.prod(len(encode(column)[1]) for column in columns)
    return rows == size and (sparse or bool(keys.by) or size >= _LEAST_FILLED * combinations)
