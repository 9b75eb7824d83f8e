"""Rows of totals that differ in their date: is each a day's own, or a running total?"""

from typing import NamedTuple

import numpy as np

from bettest.evidence.moments import Moments
from bettest.readers.cells import Codes, Floats
from bettest.readers.dates import Times
from bettest.readers.groups import keep_cells, number_groups
from bettest.readers.names import is_rolling, is_running, is_snapshot, words
from bettest.readers.totals.rows import TotalRows
from bettest.values.distribution import Mask
from bettest.values.errors import BettestError, option

DAILY_OR_CUMULATIVE = (
    f"give --daily (cumulative=False in Python) to add them up, {option('cumulative')} to take "
    f"the last, or {option('where')} to pick one"
)
# A day's own figures rise and fall on about every other day. Running totals fall only when they
# are restated, and a cohort's curve moves one way.
_FEWEST_TURNS, _MOST_RESTATED = 0.15, 0.35  # as shares of the steps
_LEAST_FALL = 0.25  # for each visitor of rise
_LEAST_RISE = 0.1  # for each visitor of fall, where traffic more than halves
# A quarter of the steps between counts of new visitors are over 1.15 Poisson sds.
_LEAST_NOISE = 0.3
_MOST_RECOUNTED = 0.015  # the share by which two counts of the same visitors typically differ
# In standard errors. The means of separate samples differ by more three times in four.
_LEAST_MOVE = 0.3
_LEAST_RETURN = 0.15  # of the moves one way, for those the other way: less is a trend
_FEWEST_TO_SKIP_THE_FIRST = 5  # days


class _Steps(NamedTuple):
    """The changes from each time of a series to its next."""

    before: Floats  # visitors
    visitors: Floats
    outcome: Floats  # in the conversions, or in the mean
    is_first: Mask
    z_score: Floats  # the change in the mean, in standard errors of two separate samples


def are_running_totals(rows: TotalRows, arm: Codes, date: str, times: Times | None) -> bool:
    """Whether the dated rows of each `arm` are running totals, if their names or figures say."""
    if rows.request.cumulative is not None:
        return rows.request.cumulative
    readings = [_steps(rows, arm, days) for days in times.readings] if times else []
    counts = [
        name
        for side in rows.figures.sides
        for role, name in side.items()
        if role in ("visitors", "conversions")
    ]
    is_called_running = all(map(is_running, counts))
    may_run = not readings or any(_rarely_fall(rows, steps) for steps in readings)
    if may_run and (is_called_running or "time since" in words(date)):
        return True
    if is_called_running:
        reason = "are called cumulative but often fall"
    elif any(map(is_running, counts)):
        reason = "are called cumulative in some columns alone"
    elif any(map(is_rolling, counts)) or (is_snapshot(date) and "start" not in words(date)):
        reason = "have names that suggest it"
    elif not readings:
        reason = "cannot be put in order"
    elif not all(map(_rise_and_fall, readings)):
        reason = "do not plainly rise and fall"
    else:
        return False
    raise BettestError(
        f"The rows for each {date!r} may count the same visitors, as running totals do, since "
        f"their counts {reason}: {DAILY_OR_CUMULATIVE}."
    )


def _steps(rows: TotalRows, arm: Codes, days: Floats) -> _Steps:
    parts = []
    for side in rows.sides:
        usable = ~side.unsound() & ~np.isnan(days)
        cell, first = number_groups(arm[usable], days[usable])
        order = np.lexsort((days[usable][first], arm[usable][first]))
        cells = side.take(usable).moments().pool(cell, len(first))[order]
        outcome = (cells.total if side.sd is None else cells.mean)[:, 0]
        within = np.diff(arm[usable][first][order]) == 0
        starts = np.append(True, ~within)[: len(within)]
        noise = cells.covariance[:, 0, 0] / np.maximum(cells.count, 1)
        z_score = np.diff(cells.mean[:, 0]) / np.sqrt(noise[:-1] + noise[1:])
        steps = cells.count[:-1], np.diff(cells.count), np.diff(outcome), starts, z_score
        parts.append([figure[within] for figure in steps])
    return _Steps(*map(np.concatenate, zip(*parts, strict=True)))


def _rarely_fall(rows: TotalRows, steps: _Steps) -> bool:
    falls = (steps.visitors < 0) | (steps.outcome < 0) & (rows.sides[0].sd is None)
    grows = steps.visitors.sum() >= 0 and (rows.sides[0].sd is not None or steps.outcome.sum() >= 0)
    return bool(grows and falls.sum() <= _MOST_RESTATED * len(falls))


def _rise_and_fall(steps: _Steps) -> bool:
    """Whether visitors and outcomes move both ways, by as much as new visitors would."""
    if not len(steps.visitors):
        return True
    if not (_turns(steps.visitors) and _turns(steps.outcome)):
        return False
    return not (_may_be_one_cohort(steps) or _may_be_restated(steps) or _decays(steps))


def _turns(change: Floats) -> bool:
    """Whether enough of the changes go each way. A rare outcome may stay at zero for days."""
    return bool(min((change > 0).sum(), (change < 0).sum()) >= _FEWEST_TURNS * (change != 0).sum())


def _may_be_one_cohort(steps: _Steps) -> bool:
    """Whether the rows could be recounts, which differ a little as ids are merged or removed."""
    poisson_sd = np.sqrt(np.maximum(2 * steps.before + steps.visitors, 1))
    if np.quantile(np.abs(steps.visitors) / poisson_sd, 0.75) < _LEAST_NOISE:
        return True
    if np.median(np.abs(steps.visitors) / np.maximum(steps.before, 1)) > _MOST_RECOUNTED:
        return False
    # Traffic this steady is new only if its outcomes move both ways by more than a recount would.
    rise = steps.z_score[(steps.outcome > 0) & (steps.z_score > _LEAST_MOVE)].sum()
    fall = -steps.z_score[(steps.outcome < 0) & (steps.z_score < -_LEAST_MOVE)].sum()
    return bool(min(rise, fall) <= _LEAST_RETURN * max(rise, fall))


def _may_be_restated(steps: _Steps) -> bool:
    """Whether the falls are so few and small that they could be corrections of running totals."""
    rise, fall = _total_rise_and_fall(steps)
    # A week that starts on its quiet days rises far more than it falls, but it falls often.
    falls = steps.visitors < 0
    falls_often = falls.mean() > _MOST_RESTATED and falls.sum() > steps.is_first.sum()
    is_noisy = np.median(np.abs(np.nan_to_num(steps.z_score, nan=1))) >= _LEAST_MOVE
    return bool(fall < _LEAST_FALL * rise and not (falls_often and is_noisy))


def _decays(steps: _Steps) -> bool:
    """Whether the visitors dwindle, as those of a retention curve do."""
    rise, fall = _total_rise_and_fall(steps)
    return bool(rise < _LEAST_RISE * fall and fall > steps.before[steps.is_first].sum() / 2)


def _total_rise_and_fall(steps: _Steps) -> tuple[float, float]:
    change = steps.visitors
    # A test often starts late in its first day, so the rise to the second means nothing.
    if len(change) >= (_FEWEST_TO_SKIP_THE_FIRST - 1) * steps.is_first.sum():
        change = np.where(steps.is_first, np.minimum(change, 0), change)
    return change[change > 0].sum(), -change[change < 0].sum()


def last_rows(series: Codes, times: Floats) -> Codes:
    """The latest row of each series, in the order of their codes."""
    order = np.lexsort((times, series))
    last: Codes = order[np.append(np.diff(series[order]) != 0, True)]
    return last


def gains(running: Moments, series: Codes, times: Floats, usable: Mask) -> Moments:
    """What each usable row of running totals adds to the one before it. The others add nothing."""
    order = np.lexsort((times, series))
    order = order[usable[order]]
    follows = np.diff(series[order]) == 0
    previous = np.zeros(len(series), dtype=np.int64)
    has_previous = np.zeros(len(series), dtype=bool)
    previous[order[1:]], has_previous[order[1:]] = order[:-1], follows
    return keep_cells(running, usable).without(keep_cells(running[previous], has_previous))
