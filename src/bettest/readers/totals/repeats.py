"""Several rows of totals for one arm: what tells them apart, and whether they add up."""

import shlex
from dataclasses import dataclass, field

import numpy as np

from bettest.readers.cells import Codes, Floats, encode, matching, text_of
from bettest.readers.dates import DATE_LIKE, Times
from bettest.readers.groups import (
    ARCHIVE_ADVICE,
    Labels,
    Remarks,
    max_by,
    number_groups,
    raise_first,
    read_days,
)
from bettest.readers.names import is_period, is_running, is_segment, listing, words
from bettest.readers.totals.breakdowns import check_breakdown, find_breakdown
from bettest.readers.totals.rows import TotalRows
from bettest.readers.totals.series import DAILY_OR_CUMULATIVE, are_running_totals, last_rows
from bettest.values.distribution import Mask
from bettest.values.errors import BettestError, option

# Rows with fewer visitors may have the same figures by chance.
_FEWEST_FOR_A_COPY = 100
_MOST_ALIKE_BY_CHANCE = 0.25  # of the rows


@dataclass(frozen=True)
class Repeats:
    """How the rows of each arm relate to one another."""

    series: Codes  # equal for rows that differ in their time alone
    order: Floats  # rising with time
    last: Mask | None = None  # if they are running totals, the rows that count
    date: str | None = None
    day: Floats | None = None
    dated: bool = False
    problems: dict[int, str] = field(default_factory=dict)
    parts: tuple[tuple[str, ...], Codes] | None = None  # as in `Groups`


def read_repeats(rows: TotalRows, experiment: Codes, arm: Codes, remarks: Remarks) -> Repeats:
    """Find what tells the rows of each `arm` apart, and ask if they may count anyone twice."""
    if arm.max() + 1 == len(rows):
        return Repeats(arm, np.zeros(len(rows)))
    date = _date_column(rows, arm)
    times, moment = None, np.zeros(len(rows), dtype=np.int64)
    if date is not None:
        times = read_days(rows.columns[date], date, rows.request, remarks)
        moment = Labels.of(rows.columns[date]).codes
        moment = moment if times is None else number_groups(times.days)[0]
    outcome = np.zeros(len(rows), dtype=np.int64)
    if rows.figures.tallied:
        outcome = encode(rows.columns[rows.figures.names[-1]])[0]
    dividers, needed = find_breakdown(rows, number_groups(arm, moment, outcome)[0], date)
    labels = [dividers[name].codes for name in needed]
    series = number_groups(arm, outcome, *labels)[0]

    is_running_total = bool(rows.request.cumulative)
    if date is None and rows.request.cumulative is None:
        is_running_total = all(map(is_running, rows.figures.names))
    problems = _repeated_rows(rows, series, moment, date, is_running_total)
    if not rows.request.archive:
        raise_first(problems)
    if date is not None and len(number_groups(arm, moment)[1]) > arm.max() + 1:
        _refuse_undated_totals(rows, arm, date, times)
        is_running_total = are_running_totals(rows, arm, date, times)
    check_breakdown(rows, experiment, arm, dividers)

    # Running totals with no times come in the order of their size.
    order, day = np.argsort(np.lexsort((rows.sides[-1].values, rows.visitors))).astype(float), None
    if times is not None:
        order = order if times.doubt else times.days
        day = np.floor(times.days) if times.dated else times.days
    last = None
    if is_running_total:
        last = np.zeros(len(rows), dtype=bool)
        last[last_rows(series, np.nan_to_num(order, nan=-np.inf))] = True
        remarks.notes.append("The totals are cumulative, so the last row of each counts.")
    elif not rows.figures.tallied or needed or date:
        over = f" over {listing(needed, 4)}" if needed else ""
        remarks.notes.append(
            f"Added up the {len(rows):,} rows{over}, taking each to count new visitors."
        )
    parts = (tuple(needed), number_groups(*labels)[0]) if needed else None
    dated = times is not None and times.dated
    return Repeats(series, order, last, date, day, dated, problems, parts)


def _date_column(rows: TotalRows, arm: Codes) -> str | None:
    """The column of dates or, failing that, one of periods that tells an arm's rows apart."""
    if rows.keys.date is not None or "date" in rows.request.named:
        return rows.keys.date
    added_over = set(map(words, rows.request.add_over))
    for name, column in rows.others.items():
        if words(name) in added_over or is_segment(name):
            continue
        is_dates = matching(column.cast("string"), f"{DATE_LIKE}.*").mean() > 0.5
        if is_dates or is_period(name):
            codes, values = encode(column)
            # A rate such as `day_7_retention` has a value of its own in each row.
            is_shared = 2 * len(values) <= len(rows) or is_dates
            if is_shared and len(number_groups(arm, codes)[1]) > arm.max() + 1:
                return name
    return None


def _refuse_undated_totals(rows: TotalRows, arm: Codes, date: str, times: Times | None) -> None:
    """A row with no date that is as large as any other of its arm may be a ROLLUP's total."""
    undated = matching(rows.columns[date], "|-|na|n/a|nan|null|none|.*all.*", null=True)
    if times is not None:
        undated = np.isnan(times.days)
    elif (numbered := matching(rows.columns[date], r".*\d.*")).mean() > 0.5:
        undated = ~numbered
    if not undated.any():
        return
    largest = max_by(arm, rows.visitors * ~undated)
    possible = (np.bincount(arm, rows.visitors * undated) >= largest) & (largest > 0)
    if (suspects := undated & possible[arm]).any():
        row = int(suspects.argmax())
        others = shlex.quote(f"{date}!={text_of(rows.columns[date][row].as_py())}")
        raise BettestError(
            f"In {rows.place(row)}, there is no {date!r}, so the row may be the total of the "
            f"others. Leave such rows out with --where {others} (where= in Python), or date them."
        )


def _repeated_rows(
    rows: TotalRows, series: Codes, moment: Codes, date: str | None, is_running_total: bool
) -> dict[int, str]:
    """The problems of rows that nothing tells apart. If there are many, the table is in doubt."""
    cell, first = number_groups(series, moment)
    repeated = first[cell] != np.arange(len(rows))
    if not repeated.any() or (is_running_total and date is None):
        return {}
    if rows.request.cumulative is False:
        totals = rows.sides[-1]
        copy, first = number_groups(cell, totals.visitors, totals.values)
        repeated = (first[copy] != np.arange(len(rows))) & (date is not None)
        if repeated.mean() < _MOST_ALIKE_BY_CHANCE:
            repeated &= rows.visitors >= _FEWEST_FOR_A_COPY
        advice = "remove the copy"
    elif not rows.figures.is_long:
        advice = (
            f"if the rows are several comparisons, {ARCHIVE_ADVICE} or pick one with "
            f"{option('where')}; if they are days or segments, name their column with "
            f"{option('date')} or {option('add_over')}"
        )
    elif date is not None:
        advice = f"remove one row, or pick one series with {option('where')}"
        advice += "" if is_running_total else ", or give --daily (cumulative=False) to add them up"
    else:
        advice = f"{DAILY_OR_CUMULATIVE}. If a row is a user, name the ids with {option('unit')}"
    when = "" if date is None else f" with the same {date!r}"

    def problem(row: int) -> str:
        return f"The arm appears again{when} in {rows.place(row)}: {advice}."

    if (np.bincount(cell)[cell] > 1).mean() > 0.5 and repeated.any():
        raise BettestError(problem(int(repeated.argmax())))
    return {row: problem(row) for row in repeated.nonzero()[0].tolist()}
