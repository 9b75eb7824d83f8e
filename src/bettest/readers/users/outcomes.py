"""What to say or ask about a metric's values: blanks, a lack of zeros, and text among numbers."""

import difflib

import numpy as np

from bettest.evidence.arms import MAX_ARMS
from bettest.readers.cells import BLANK, matching
from bettest.readers.filters.where import where_conditions
from bettest.readers.groups import Labels, Remarks
from bettest.readers.names import is_amount, is_of_an_order, is_overlapping, listing
from bettest.readers.request import Request
from bettest.readers.users.roles import ONLY_BUYERS, UserTables
from bettest.readers.users.sums import Formula, Sums
from bettest.readers.users.unit_counts import FEWEST_TO_JUDGE, UnitCounts
from bettest.readers.users.variables import Measure
from bettest.values.errors import BettestError, option
from bettest.values.findings import finding

# With more users blank and none at zero, a blank may be how the table writes zero.
_MOST_BLANK = 0.05
_SEARCHED_ROWS = 2_000_000  # for the place of a cell that is no number


def check_outcome(
    tables: UserTables,
    measure: Measure,
    formula: Formula,
    sums: Sums,
    counts: UnitCounts,
    request: Request,
    remarks: Remarks,
) -> None:
    """Report users who have no outcome, and ask if the table may lack those who did nothing."""
    column, moments = measure.metric.column, sums.moments
    present, missing = moments.count.sum(), counts.units[counts.kept] - moments.count
    if not present:
        raise BettestError(f"The column {column!r} has no values.")
    if measure.must_be_flags and not formula.are_flags:
        raise BettestError(
            f"The column {column!r} holds more than 0 and 1. If the rows are totals, name the "
            f"visitors with {option('visitors')}; if each is a user, analyze the mean by naming it "
            f"with {option('metric')}."
        )
    if measure.outcome.condition is not None and not moments.total[:, 0].any():
        _refuse_misspelling(tables, measure)
    source = tables.source_of(measure.outcome)
    is_per_row = measure.denominator is not None and measure.denominator.combine == "rows"
    if is_per_row and source.numbers[measure.outcome].has_blanks and not request.blank_as_zero:
        remarks.notes.append(
            f"Rows with no {column!r} do not count, unless you give --blank-as-zero."
        )
    least = sums.lowest[moments.count > 0, 0].min()
    never_zero = moments.total[:, 0].sum() == present if formula.are_flags else least > 0
    combined = bool((counts.rows > counts.units)[counts.kept].any())
    may_be_zero = formula.are_flags or is_amount(column) or combined
    is_often_blank = missing.sum() > _MOST_BLANK * (present + missing.sum())
    if never_zero and may_be_zero and is_often_blank and request.blank_as_zero is None:
        raise BettestError(
            f"{column!r} is blank for {missing.sum():,.0f} users and zero for none. Give "
            f"{option('blank_as_zero')} if a blank is zero, or --blank-as-missing "
            "(blank_as_zero=False) to leave them out."
        )
    if never_zero and tables.events is None and measure.denominator is None and not missing.any():
        _refuse_buyers_alone(tables, measure, formula, present, request, remarks)
    if missing.any():
        codes, names = counts.arms.take(counts.kept)
        by_arm = sorted(
            (names[code], missing[codes == code].sum()) for code in np.unique(codes)[:MAX_ARMS]
        )
        lacking = dict.fromkeys(one.column for one in measure.variables if one.combine != "max")
        found = finding(
            "missing_outcomes",
            missing=missing.sum(),
            units=present + missing.sum(),
            column=" or ".join(map(repr, lacking)),
            by_arm=", ".join(f"{count:,.0f} in {name!r}" for name, count in by_arm),
        )
        remarks.findings.append(found)
        remarks.concerns["missing_outcomes"] = missing > 0


def _refuse_misspelling(tables: UserTables, measure: Measure) -> None:
    """No row meets the condition. That may be right, unless a value is nearly the one asked for."""
    condition = measure.outcome.condition
    assert condition is not None
    values = Labels.of(tables.source_of(measure.outcome).sample[condition.column]).names
    close = difflib.get_close_matches(condition.value, values, n=1)
    if condition.operator == "=" and close and close[0].casefold() != condition.value.casefold():
        raise BettestError(
            f"No row has {condition.value!r} in the column {condition.column!r}, which holds "
            f"{listing(sorted(values))}. Did you mean {close[0]!r}?"
        )


def _refuse_buyers_alone(
    tables: UserTables,
    measure: Measure,
    formula: Formula,
    users: float,
    request: Request,
    remarks: Remarks,
) -> None:
    """An outcome that is never zero may come from a table that lists only those who have one."""
    column, sample = measure.metric.column, tables.users.sample
    of_orders = any(
        is_of_an_order(name) and not matching(cells, BLANK, null=True).any()
        for name, cells in sample.items()
    )
    for condition in where_conditions(request.where, tables.users.table.names):
        if is_overlapping(condition.column) and (formula.are_flags or is_amount(column)):
            raise BettestError(
                f"No user has a zero for {column!r} among the rows where {condition}, so the "
                f"filter may leave out those who did nothing. Drop it, since amounts are summed "
                f"for each user, or give all users with {option('assignments')}."
            )
    if formula.are_flags:
        is_partial = users >= FEWEST_TO_JUDGE
    else:
        is_partial = of_orders or (
            is_amount(column) and not request.metrics and users >= FEWEST_TO_JUDGE
        )
    if is_partial:
        sure = (
            "" if of_orders or formula.are_flags else f" If it lists all, give --metric {column}."
        )
        raise BettestError(
            f"No user has a zero for {column!r}: this may be a table of orders, {ONLY_BUYERS}{sure}"
        )
    if is_amount(column):
        remarks.notes.append(
            f"No user has a zero for {column!r}. If the table lists buyers alone, give all users "
            f"with {option('assignments')}."
        )


def unreadable_cell(tables: UserTables, measure: Measure, request: Request) -> str:
    """Why the sums of a metric are not finite."""
    for variable in measure.variables:
        rows = tables.source_of(variable)
        if (unreadable := rows.numbers[variable].unreadable) is not None:
            cell, complaint = unreadable
            place = rows.table.fetch([variable.column], _SEARCHED_ROWS)[variable.column].index(cell)
            where = f" (first in {request.row_name(place.as_py())})" if place.as_py() >= 0 else ""
            return f"{complaint[0].upper()}{complaint[1:]}{where}. Correct or remove it."
    names = " or ".join(map(repr, dict.fromkeys(variable.column for variable in measure.variables)))
    return (
        f"{names} holds a value that is not finite, or too large to square. Correct or remove it."
    )
