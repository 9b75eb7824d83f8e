"""The decision boundary: for each outcome of the control, where the treatment's starts to ship.

A *crossing* is an outcome of the treatment at which the decision changes. The posterior takes
fractional counts, so crossings lie on a curve that is smooth in pieces. It is solved at a few
outcomes of the control, interpolated where that is seen to be accurate, and only then rounded to
the staircase that whole counts make.
"""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.polynomial import Chebyshev, chebyshev

from bettest.evidence.pairs import CountPairs, Pairs
from bettest.lookahead.design import SmallMeanTrial, Trial
from bettest.values.distribution import Array, Index, Mask
from bettest.values.rules import FunctionRule, Rule

# Where to look for crossings, in units of the noise from the outcome that shows no lift.
_NEAR_SCAN = np.array([-3.5, 0, 3.5])
_WIDE_SCAN = np.array([-np.inf, -9, *_NEAR_SCAN, 9, np.inf])
_FINE_SCAN = np.sort(np.r_[_WIDE_SCAN, 2 * np.sinh(np.linspace(-4, 4, 25))])
# With fewer misses than this in the control, the treatment is tried at each of `_MISSES` too.
_FEW_MISSES = 8
_MISSES = np.array([1, 2, 3, 4, 6, 9, 14, 22, 35, 60])

_NODES = chebyshev.chebpts2(9)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))
_SOLVED_ONE_BY_ONE = 40  # outcomes of the control, too few to be worth interpolating
_TOLERANCE = 1e-4  # of the noise
# Part of a count does no harm, since the steps that it could move are checked one by one.
_COUNT_TOLERANCE = 0.15
_COUNT_MATTERS = 2000  # the noise, in counts, up to which a step must be exactly right
_ROOT_SHARE = 0.02  # of the allowed error, for each root that an interpolation rests on
_ROUGH_SHARE = 100.0  # for roots at quasi-random points, whose own error is larger still
_MEAN_STEP = 0.02  # of the noise: simulated means of the control are rounded to this


class Decision(Protocol):
    """A yes or a no for each comparison of a batch, as a `Criterion` gives."""

    @property
    def rule(self) -> Rule:
        """The rule that it applies."""

    def margin(self, pairs: Pairs) -> Array:
        """Above zero exactly where the answer is yes."""


class Boundary(NamedTuple):
    """Where a decision is yes, with a row for each of some outcomes of the control."""

    starts_yes: Mask  # at the treatment's lowest outcome
    crossings: Array  # the first outcomes past each change, in order and padded with infinity

    def take(self, rows: Index) -> "Boundary":
        """Some of the rows."""
        return Boundary(self.starts_yes[rows], self.crossings[rows])

    def directions(self) -> Array:
        """+1 for each crossing to yes, and -1 for each crossing to no."""
        first = np.where(self.starts_yes[:, None], -1.0, 1.0)
        return np.asarray(first * (-1.0) ** np.arange(self.crossings.shape[1]))


def find_boundary(trial: Trial, decision: Decision, control: Array) -> Boundary:
    """The boundary at these distinct, ordered outcomes of the control."""
    if isinstance(trial, SmallMeanTrial):
        return _solved(trial, decision, control, _ROUGH_SHARE)
    smooth, error = _interpolated(trial, decision, control)
    return _staircase(trial, decision, control, smooth, error) if trial.discrete else smooth


def decide_by_boundary(trial: Trial, decision: Decision, control: Array, treatment: Array) -> Mask:
    """The decision on many tests, for the cost of a few hundred posteriors."""
    if not trial.discrete:
        step = _MEAN_STEP * trial.no_lift_outcome(control[:1])[1]
        control = step * (control / step).round()
    distinct, rows = np.unique(control, return_inverse=True)
    starts_yes, crossings = find_boundary(trial, decision, distinct).take(rows)
    passed = (crossings <= treatment[:, None]).sum(axis=1)
    return np.asarray(starts_yes ^ (passed % 2 == 1))


def _interpolated(trial: Trial, decision: Decision, control: Array) -> tuple[Boundary, Array]:
    """The boundary before any rounding, and how far off each of its rows may be."""
    starts_yes, crossings = np.empty(len(control), dtype=bool), np.empty((len(control), 0))
    allowed = _allowed_error(trial, control)
    error = 2 * _ROOT_SHARE * allowed
    # Runs of outcomes that are still to be solved. One that does not interpolate well is halved.
    runs = [np.arange(len(control))]
    while runs:
        nodes = [_nodes(control[run]) for run in runs]
        solved = _solved(trial, decision, np.concatenate(nodes), _ROOT_SHARE)
        width = solved.crossings.shape[1]
        padding = [(0, 0), (0, max(width - crossings.shape[1], 0))]
        crossings = np.pad(crossings, padding, constant_values=np.inf)
        cuts = np.cumsum([len(places) for places in nodes])[:-1]
        parts = zip(runs, *(np.split(column, cuts) for column in solved), strict=True)
        runs = []
        for run, starts, roots in parts:
            if len(run) <= _SOLVED_ONE_BY_ONE:
                starts_yes[run], crossings[run, :width] = starts, roots
                continue
            real = np.isfinite(roots[0])
            alike = (starts == starts[0]).all() and (np.isfinite(roots) == real).all()
            coefficients = _TO_COEFFICIENTS @ roots[:, real] if alike else np.full(1, np.inf)
            if (misfit := np.abs(coefficients[-2:]).sum()) >= allowed[run].min():
                runs += np.array_split(run, 2)
                continue
            for column, series in enumerate(coefficients.T):
                crossings[run, column] = Chebyshev(series, control[run[[0, -1]]])(control[run])
            starts_yes[run] = starts[0]
            error[run] += 2 * misfit
    return Boundary(starts_yes, crossings), error


def _allowed_error(trial: Trial, control: Array) -> Array:
    noise = trial.no_lift_outcome(control)[1]
    return np.maximum(_TOLERANCE * noise, _COUNT_TOLERANCE * trial.discrete)


def _nodes(control: Array) -> Array:
    """Where to solve a run of outcomes: at each of a few, or else at Chebyshev's nodes."""
    if len(control) <= _SOLVED_ONE_BY_ONE:
        return control
    return np.asarray(np.interp(_NODES, [-1, 1], control[[0, -1]]))


def _staircase(
    trial: Trial, decision: Decision, control: Array, smooth: Boundary, error: Array
) -> Boundary:
    """Round up to whole counts, and ask the analysis itself about those too close to call."""
    steps, nearest = np.ceil(smooth.crossings), smooth.crossings.round()
    with np.errstate(invalid="ignore"):
        close = np.abs(smooth.crossings - nearest) <= error[:, None]
    close &= (trial.no_lift_outcome(control)[1] < _COUNT_MATTERS)[:, None]
    row, column = close.nonzero()
    tried = nearest[row, column].clip(*trial.limits)
    yes = decision.margin(trial.pairs(control[row], tried)) > 0
    steps[row, column] = tried + (yes != (smooth.directions()[row, column] > 0))
    lowest, highest = trial.limits
    steps = np.where(steps > highest, np.inf, np.maximum(steps, lowest + 1))
    return Boundary(smooth.starts_yes, steps)


def _solved(trial: Trial, decision: Decision, control: Array, error_share: float) -> Boundary:
    """Scan the treatment's outcomes for each of the control's, then find each crossing's root."""
    from scipy.optimize.elementwise import find_root

    def margin(treatment: Array, row: Index) -> Array:
        # Finite, as a root finder needs, even where a posterior mean is not.
        pairs = trial.pairs(control[row], treatment.clip(*trial.limits))
        return decision.margin(pairs).clip(-1e9, 1e9)

    def scan(grid: Array, rows: Mask) -> tuple[Index, Array, Mask]:
        """Each distinct outcome of these rows: its row, itself and whether it gives a yes."""
        wanted = (np.diff(grid, prepend=-np.inf) > 0) & rows[:, None]
        row = wanted.nonzero()[0]
        return row, grid[wanted], margin(grid[wanted], row) > 0

    # Most decisions change once, near no lift. Only the others pay for extreme, slow posteriors.
    far, may_cross_twice = _wide_scan(trial, decision, control)
    row, tried, yes = scan(_around_no_lift(trial, control, _NEAR_SCAN), ~may_cross_twice)
    settled = np.isin(np.arange(len(control)), row[_before_changes(row, yes)])
    kept, (far_row, far_tried, far_yes) = settled[row], scan(far, ~settled)
    row, tried = np.r_[row[kept], far_row], np.r_[tried[kept], far_tried]
    yes = np.r_[yes[kept], far_yes]
    in_order = np.argsort(row, kind="stable")
    row, tried, yes = row[in_order], tried[in_order], yes[in_order]

    before = _before_changes(row, yes)
    owner = row[before]
    column = np.arange(len(owner)) - owner.searchsorted(owner)
    crossings = np.full((len(control), column.max(initial=-1) + 1), np.inf)
    if len(owner):
        tolerance = error_share * _allowed_error(trial, control).min()
        bracket = tried[before], tried[before + 1]
        found = find_root(margin, bracket, args=(owner,), tolerances={"xatol": tolerance})
        crossings[owner, column] = found.x
    return Boundary(yes[row.searchsorted(np.arange(len(control)))], crossings)


def _before_changes(row: Index, yes: Mask) -> Index:
    """The places after which the answer changes within a row."""
    return np.flatnonzero((yes[1:] != yes[:-1]) & (row[1:] == row[:-1]))


def _wide_scan(trial: Trial, decision: Decision, control: Array) -> tuple[Array, Mask]:
    """The treatment's outcomes that show every crossing, and the rows that may have several."""
    is_function = isinstance(decision.rule, FunctionRule)
    grid = _around_no_lift(trial, control, _FINE_SCAN if is_function else _WIDE_SCAN)
    several = np.full(len(control), is_function)
    pairs = trial.pairs(control, grid[:, 0])
    if isinstance(pairs, CountPairs):
        # More conversions in the treatment raise the whole posterior of the lift if the control's
        # is log-concave in its log rate. Only truncation near a rate of 1 spoils that.
        several |= pairs.control_visitors - pairs.control_conversions < _FEW_MISSES
        near_all = np.where(several[:, None], np.maximum(trial.limits[1] - _MISSES, 0), 0)
        grid = np.sort(np.c_[grid, near_all])
    return grid, several


def _around_no_lift(trial: Trial, control: Array, steps: Array) -> Array:
    centre, noise = trial.no_lift_outcome(control)
    outcomes = centre[:, None] + noise[:, None] * steps
    return (outcomes.round() if trial.discrete else outcomes).clip(*trial.limits)
