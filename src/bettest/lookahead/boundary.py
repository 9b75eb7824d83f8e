"""For each outcome of the control, the treatment's outcomes at which the decision flips.

The posterior takes fractional counts, so the boundary is a smooth curve. It is solved at a few
outcomes of the control, interpolated where that is seen to be accurate, and only then rounded
to the staircase that whole counts make.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from bettest.decision.criterion import Criterion
from bettest.evidence.pairs import CountPairs
from bettest.lookahead.trials import Trial
from bettest.values.distribution import Array, Numbers
from bettest.values.priors import CorrelatedPrior
from bettest.values.rules import FunctionRule

_NODES = chebyshev.chebpts2(9)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))
_SOLVED_ONE_BY_ONE = 14
_TOLERANCE = 1e-4  # of the noise
_COUNT_MATTERS = 2000  # the noise, in counts, up to which a step must be exactly right
# Where to look for flips, in units of the noise from the outcome that shows no lift.
_SCAN = np.array([-np.inf, -9, -3, 0, 3, 9, np.inf])
_FINE_SCAN = 2 * np.sinh(np.linspace(-4, 4, 25))
_MISSES = np.array([1, 2, 3, 4, 6, 9, 14, 22, 35, 60])


class Boundary(NamedTuple):
    control: Array  # the control's outcomes, in order
    ships_at_lowest: Numbers
    flips: Array  # (outcomes, most flips): the first outcomes past each, padded with infinity

    def ships(self, control: Array, treatment: Array) -> Numbers:
        row = self.control.searchsorted(control)
        passed = (self.flips[row] <= treatment[:, None]).sum(axis=1)
        return self.ships_at_lowest[row] ^ (passed % 2 == 1)

    def directions(self) -> Array:
        """+1 for each flip to shipping, and -1 for each flip away from it."""
        return np.where(self.ships_at_lowest[:, None], -1.0, 1.0) * (-1) ** np.arange(
            self.flips.shape[1]
        )


def find_boundary(trial: Trial, decision: Criterion, control: Array) -> Boundary:
    """The boundary at these distinct, ordered outcomes of the control."""
    lowest, doubt = np.empty(len(control), dtype=bool), np.zeros(len(control))
    flips = np.full((len(control), 0), np.inf)
    allowed = _allowed_error(trial, control)
    pieces = [np.arange(len(control))]
    while pieces:
        places = [_places(control[piece]) for piece in pieces]
        solved = _solve(trial, decision, np.concatenate(places))
        width = solved.flips.shape[1]
        flips = np.pad(flips, [(0, 0), (0, max(width - flips.shape[1], 0))], constant_values=np.inf)
        cuts = np.cumsum([len(place) for place in places])[:-1]
        parts = zip(pieces, *(np.split(column, cuts) for column in solved), strict=True)
        pieces = []
        for piece, place, starts, roots in parts:
            if len(piece) <= _SOLVED_ONE_BY_ONE:
                lowest[piece], flips[piece, :width] = starts, roots
                continue
            real = np.isfinite(roots[0])
            if (starts == starts[0]).all() and (np.isfinite(roots) == real).all():
                coefficients = _TO_COEFFICIENTS @ roots[:, real]
                error = np.abs(coefficients[-2:]).sum()
                if error < allowed[piece].min():
                    within = np.interp(control[piece], place[[0, -1]], [-1, 1])
                    flips[piece, : real.sum()] = chebyshev.chebval(within, coefficients).T
                    lowest[piece], doubt[piece] = starts[0], 2 * error
                    continue
            pieces += np.split(piece, [control[piece].searchsorted(place[len(place) // 2])])
    smooth = Boundary(control, lowest, flips)
    return _staircase(smooth, trial, decision, doubt + allowed / 10) if trial.discrete else smooth


def _allowed_error(trial: Trial, control: Array) -> Array:
    # Part of a count does no harm, since the steps that it could move are checked one by one.
    return np.maximum(_TOLERANCE * trial.no_lift_outcome(control)[1], 0.02 * trial.discrete)


def _places(control: Array) -> Array:
    if len(control) <= _SOLVED_ONE_BY_ONE:
        return control
    return np.interp(_NODES, [-1, 1], control[[0, -1]])


def _solve(trial: Trial, decision: Criterion, control: Array) -> Boundary:
    grid = _scan(trial, decision, control)
    fresh = np.diff(grid, prepend=-np.inf) > 0
    row, tried = fresh.nonzero()[0], grid[fresh]
    margins = decision.margin(trial.pairs(control[row], tried))
    ships = margins > 0
    before = ((ships[1:] != ships[:-1]) & (row[1:] == row[:-1])).nonzero()[0]
    owner, ends = row[before], np.array([before, before + 1])

    order = np.arange(len(owner)) - owner.searchsorted(owner)
    flips = np.full((len(control), order.max(initial=-1) + 1), np.inf)
    if len(owner):
        flips[owner, order] = _flips_between(trial, decision, control[owner], tried[ends])
    return Boundary(control, ships[row.searchsorted(np.arange(len(control)))], flips)


def _flips_between(trial: Trial, decision: Criterion, control: Array, ends: Array) -> Array:
    from scipy.optimize.elementwise import find_root

    # In units of the allowed error, so that one tolerance serves every bracket.
    def margin(treatment: Array, control: Array, unit: Array) -> Array:
        margins = decision.margin(trial.pairs(control, (treatment * unit).clip(*trial.limits)))
        return margins.clip(-1e9, 1e9)  # a posterior mean can be infinite

    unit = _allowed_error(trial, control)
    found = find_root(margin, tuple(ends / unit), args=(control, unit), tolerances={"xatol": 0.1})
    flips: Array = found.x * unit
    return flips


def _scan(trial: Trial, decision: Criterion, control: Array) -> Array:
    """For each outcome of the control, the treatment's to try first, in order and with repeats."""
    even, noise = trial.no_lift_outcome(control)
    coarse, fine = (even[:, None] + noise[:, None] * steps for steps in (_SCAN, _FINE_SCAN))
    may_flip_back = np.full(len(control), isinstance(decision.rule, FunctionRule))
    pairs = trial.pairs(control, 0.0)
    if isinstance(pairs, CountPairs) and isinstance(decision.prior, CorrelatedPrior):
        # More conversions in the treatment raise the whole posterior of the lift if the control's
        # is log-concave in its log rate. Only truncation near a rate of 1 spoils that.
        lift = decision.prior.lift
        few_misses = 3 + np.clip(lift.mu / lift.sigma, 0, 5)
        may_flip_back |= pairs.control_visitors - pairs.control_conversions < few_misses
        fine = np.c_[fine, np.tile(trial.limits[1] - _MISSES, (len(control), 1))]
    grid = np.sort(np.c_[coarse, np.where(may_flip_back[:, None], fine, -np.inf)])
    within: Array = np.clip(grid.round() if trial.discrete else grid, *trial.limits)
    return within


def _staircase(smooth: Boundary, trial: Trial, decision: Criterion, doubt: Array) -> Boundary:
    """Round up to whole counts, and ask the analysis itself about those too close to call."""
    steps, nearest = np.ceil(smooth.flips), smooth.flips.round()
    with np.errstate(invalid="ignore"):
        close = np.abs(smooth.flips - nearest) <= doubt[:, None]
    row, column = (
        close & (trial.no_lift_outcome(smooth.control)[1] < _COUNT_MATTERS)[:, None]
    ).nonzero()
    ships = decision.margin(trial.pairs(smooth.control[row], nearest[row, column])) > 0
    passed = ships == (smooth.directions()[row, column] > 0)
    steps[row, column] = nearest[row, column] + ~passed
    lowest, highest = trial.limits
    return smooth._replace(flips=np.where(steps > highest, np.inf, np.maximum(steps, lowest + 1)))
