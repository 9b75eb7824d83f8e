"""Rows of totals that differ in their date: is each a day's own, or a running total?"""

from typing import NamedTuple

import numpy as np

from bettest.evidence.moments import Moments
from bettest.readers.cells import Codes, Floats
from bettest.readers.dates import Times
from bettest.readers.groups import number_groups, only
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
# The median step between counts of new visitors is 0.67 of its Poisson sd, or more.
_LEAST_NOISE = 0.2
_RECOUNTED = 0.01  # the share by which counts of one cohort may differ
_FEWEST_TO_SKIP_THE_FIRST = 5  # days


class _Steps(NamedTuple):
    """The changes from each time of a series to its next."""

    before: Floats  # visitors
    visitors: Floats
    outcome: Floats  # in the conversions, or in the mean
    is_first: Mask
    surprise: Floats  # the change in the mean, in standard errors of two separate samples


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
        surprise = np.abs(np.diff(cells.mean[:, 0])) / np.sqrt(noise[:-1] + noise[1:])
        steps = cells.count[:-1], np.diff(cells.count), np.diff(outcome), starts, surprise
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
    for change in (steps.visitors, steps.outcome):
        turns = min((change > 0).mean(), (change < 0).mean())
        # A rare outcome may stay at zero for days.
        if turns < _FEWEST_TURNS * (change != 0).mean() or not steps.visitors.any():
            return False
    noise = np.abs(steps.visitors) / np.sqrt(np.maximum(2 * steps.before + steps.visitors, 1))
    # Recounts of one cohort differ a little in their visitors, and hardly at all in their rate.
    is_fresh = np.median(np.abs(steps.visitors) / np.maximum(steps.before, 1)) >= _RECOUNTED
    surprise = np.median(np.nan_to_num(steps.surprise, nan=1))
    is_fresh |= surprise >= _LEAST_NOISE
    if np.median(noise) < _LEAST_NOISE or not is_fresh:
        return False
    change = steps.visitors
    # A test often starts late in its first day.
    if len(change) >= (_FEWEST_TO_SKIP_THE_FIRST - 1) * steps.is_first.sum():
        change = np.where(steps.is_first, np.minimum(change, 0), change)
    rise, fall = change[change > 0].sum(), -change[change < 0].sum()
    decays = rise < _LEAST_RISE * fall and fall > steps.before[steps.is_first].sum() / 2
    # A week that starts on its quiet days rises far more than it falls.
    is_restless = (change < 0).mean() > _MOST_RESTATED and surprise >= 2 * _LEAST_NOISE
    return bool((fall >= _LEAST_FALL * rise or is_restless) and not decays)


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
    previous, has_previous = (
        np.zeros(len(series), dtype=np.int64),
        np.zeros(len(series), dtype=bool),
    )
    previous[order[1:]], has_previous[order[1:]] = order[:-1], follows
    return only(running, usable).without(only(running[previous], has_previous))
