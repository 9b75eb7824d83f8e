"""Several rows of totals for one arm: do they add up, or is each a running total?"""

import shlex
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from bettest.readers.cells import Codes, Floats, encode, matching, text_of
from bettest.readers.dates import Times
from bettest.readers.names import is_goal, is_period, is_running, is_segment, listing, words
from bettest.readers.rows import Rows
from bettest.readers.totals import Totals, join, last_rows, number_groups
from bettest.values.errors import BettestError, option
from bettest.values.findings import Finding

# Daily figures fall on about every other day, and running totals only when they are corrected.
_RARE_FALLS, _RARE_FALLS_IF_STEEP = 0.15, 0.35
_LONG_RUN, _STEEP_GROWTH = 7, 3
# A ramp-up still multiplies its traffic at the end, when running totals have levelled off.
_LAST_STEP = 1.3
_CORRECTION = 0.1  # of a usual step
_EVERYONE = r"(all|any|total|overall|everyone)\b.*|.* total"

Trend = Literal["falling", "level", "rising", "running"]


def running_order(rows: Rows, series: Codes, times: Times | None) -> Floats | None:
    """What orders each series if its rows are running totals, or None if they add up."""
    cumulative = rows.request.cumulative
    if rows.layout.shape == "users" and cumulative:
        raise BettestError(f"A row a user is not cumulative: drop {option('cumulative')}.")
    if rows.layout.shape == "users" or series.max() + 1 == len(series):
        return None
    moments = rows.moments(times)
    cells, first = number_groups(series, moments)
    dividers = rows.dividers(cells)
    if not cumulative and len(first) < len(rows) and (overlap := _overlap(rows, cells, dividers)):
        if cumulative is None:
            raise BettestError(f"{overlap}, or give --daily (cumulative=False) to add all.")
        rows.findings.append(Finding("overlapping_rows", f"{overlap}. All were added."))
    if cumulative is None:
        segments = _divided(rows, cells, filter(is_segment, dividers))
        split = rows.layout.tallied or segments.max() + 1 == len(rows)
        cumulative = bool(rows.layout.date or not split) and _are_cumulative(rows, series, times)
    if not cumulative:
        _report_copies(rows, cells)
        _check_excess(rows, series)
        over = f" over {listing(dividers, 4)}" * bool(dividers)
        rows.notes.append(
            f"Added up the {len(rows):,} rows{over}, taking each to count new visitors."
        )
        return None
    rows.notes.append("The totals are cumulative, so the last row of each counts.")
    clashes = np.isnan(moments)
    clashes[np.setdiff1d(range(len(rows)), first)] = True
    if clashes.any() and (rows.layout.date or rows.layout.tallied):
        raise BettestError(
            f"The totals are cumulative, but {rows.place(clashes.argmax())} has no time of its "
            f"own: remove it, or pick one series with {option('where')}."
        )
    if times is None or times.doubt:
        totals = rows.sides[0]
        ranks: Floats = np.argsort(np.lexsort((totals.values, totals.visitors))).astype(float)
        return ranks
    return times.days


def _are_cumulative(rows: Rows, series: Codes, times: Times | None) -> bool:
    # With no dates the rows' order serves, and the newest may be at the top.
    order = rows.moments(times) if rows.layout.date else rows.places
    orders = times.readings if times else [1.0 * order, -1.0 * order]
    sound = ~rows.unsound() & ~np.isnan(orders[0])
    totals, sides = join([side.take(sound) for side in rows.sides]), len(rows.sides)
    arms = np.concatenate([series[sound] * sides + side for side in range(sides)])
    trends = {_trend(totals, arms, np.tile(order[sound], sides)) for order in orders}
    named = any(map(is_running, rows.layout.figures))
    rising = bool(trends & {"rising", "running"})
    if named and trends != {"falling"}:
        return True
    if times and (
        "running" in trends or (rising and "time since" in words(rows.layout.date or ""))
    ):
        return True
    if not (named or rising):
        return False
    why = "are called cumulative but often fall" if named else "move one way from row to row"
    raise BettestError(
        f"The counts {why}, so they could be running totals or each row's own: give "
        f"{option('cumulative')} to take the last, or --daily (cumulative=False) to add them up."
    )


def _trend(totals: Totals, arms: Codes, times: Floats) -> Trend:
    cells, first = number_groups(arms, times)
    order = np.lexsort((times[first], arms[first]))
    visitors, values, sd = totals.pooled(cells, len(first)).take(order)
    steps = np.diff(arms[first][order]) == 0
    if not steps.any():
        return "level"
    growth = np.diff(visitors)[steps]
    falls = (growth < 0) | ((sd is None) & (np.diff(values)[steps] < 0))
    starts, ends = np.append(True, ~steps), np.append(~steps, True)
    steep = visitors[ends].sum() >= _STEEP_GROWTH * visitors[starts].sum()
    changes = [growth] if sd is not None else [growth, np.diff(values)[steps]]
    corrected = falls.sum() <= starts.sum() and all(
        -change[change < 0].sum() < _CORRECTION * np.median(change) * starts.sum()
        for change in changes
    )
    often = (growth < 0).mean() > _RARE_FALLS_IF_STEEP if steep else falls.mean() > _RARE_FALLS
    if often and not corrected:
        return "falling"
    if not (growth > 0).any():
        # A fixed cohort goes on converting.
        gains = not falls.any() and sd is None and (changes[-1] > 0).mean() > 0.5
        return "rising" if gains and steps.sum() >= 2 * starts.sum() else "level"
    long = len(first) >= _LONG_RUN * starts.sum()
    settled = visitors[ends].sum() <= _LAST_STEP * visitors[np.roll(ends, -1)].sum()
    return "running" if steep and long and settled and not falls.any() else "rising"


def _divided(rows: Rows, cells: Codes, names: Iterable[str]) -> Codes:
    return number_groups(cells, *(encode(rows.unused[name])[0] for name in names))[0]


def _overlap(rows: Rows, cells: Codes, dividers: list[str]) -> str | None:
    """Why the rows of one arm and time would count the same visitors twice, and the mend."""
    visitors, values, sd = rows.sides[0]
    largest = visitors[last_rows(cells, visitors)][cells]
    # Countries or weeks may well be of one size. Other rows of one size are the same visitors.
    others = [name for name in dividers if not (is_segment(name) or is_period(name))]
    parts = _divided(rows, cells, (name for name in dividers if name not in others))
    shared = (np.bincount(parts)[parts] > 1) & (visitors > 0)
    level = np.bincount(parts, visitors != visitors[last_rows(parts, visitors)][parts]) == 0
    alike = shared.any() and level[parts][shared].mean() > 0.5
    for name in sorted(dividers, key=is_goal, reverse=True):
        column = rows.unused[name]
        culprits = matching(column, _EVERYONE) & (visitors == largest)
        culprits &= np.bincount(cells)[cells] > 1
        if not culprits.any() and name in others and (alike or is_goal(name)):
            culprits = shared
        if culprits.any():
            choice = shlex.quote(f"{name}={text_of(column[int(culprits.argmax())].as_py())}")
            return (
                f"The rows for each {name!r} seem to count the same visitors: pick one with "
                f"--where {choice} (where= in Python), add it to --by"
            )
    halves: Any = (2 * visitors == np.bincount(cells, visitors)[cells]) & (visitors > 0)
    halves &= np.bincount(cells, visitors > 0)[cells] > 2
    if sd is None:
        halves &= 2 * values == np.bincount(cells, values)[cells]
    if 2 * halves.sum() <= cells.max() + 1:
        return None
    return (
        f"The figures in {rows.place(halves.argmax())} are the sum of the arm's other rows: "
        f"pick rows with {option('where')}"
    )


def _check_excess(rows: Rows, series: Codes) -> None:
    """More conversions than visitors is a fault, but for late ones on a day of little traffic."""
    for side, names in zip(rows.sides, rows.layout.sides, strict=True):
        if side.sd is not None or not (excess := side.values > side.visitors).any():
            continue
        usual = (np.bincount(series, side.visitors) / np.bincount(series))[series]
        late = (
            excess & (np.maximum(side.visitors, side.values) < usual / 2) & bool(rows.layout.date)
        )
        for row in np.flatnonzero(excess & ~late):
            rows.unreadable[int(rows.places[row])] = (
                f"there are more conversions ({side.values[row]:,.0f}) than "
                f"{names['visitors']!r} ({side.visitors[row]:,.0f})"
            )
            side.values[row] = np.nan
        if late.any():
            message = (
                f"Rows with more conversions than visitors: {late.sum():,}, from "
                f"{rows.place(late.argmax())}. They were added, as conversions that came late."
            )
            rows.findings.append(Finding("late_conversions", message))


def _report_copies(rows: Rows, cells: Codes) -> None:
    visitors, values, _ = rows.sides[-1]
    _, first = number_groups(cells, visitors, values)
    copies = np.setdiff1d(np.flatnonzero((values > 1) | (values % 1 > 0)), first)
    # Among many segments, a few small ones agree by chance.
    if len(copies) and (4 * len(copies) >= len(rows) or (visitors[copies] >= 1000).any()):
        message = (
            f"Rows with the same figures as an earlier one: {len(copies):,}, from "
            f"{rows.place(copies[0])}. They were added too. If they are copies, remove them."
        )
        rows.findings.append(Finding("repeated_rows", message))
