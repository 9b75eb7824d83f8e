"""For each outcome of the control, the treatment's outcomes at which the decision flips.

The posterior takes fractional counts, so the boundary is a smooth curve. It is solved at a few
outcomes of the control, interpolated where that is seen to be accurate, and only then rounded
to the staircase that whole counts make.

The treatment's outcomes at which a decision flips, solved for given outcomes of the control.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from bettest.decision.criterion import Criterion
from bettest.evidence.pairs import CountPairs
from bettest.lookahead.design import Trial
from bettest.values.distribution import Array, Index, Mask
from bettest.values.priors import CorrelatedPrior
from bettest.values.rules import FunctionRule

# Where to look for flips, in units of the noise from the outcome that shows no lift.
_NEAR_SCAN = np.array([-1.0, 3.5])
_WIDE_SCAN = np.array([-np.inf, -9, -3, 0, 3, 9, np.inf])
_FINE_SCAN = 2 * np.sinh(np.linspace(-4, 4, 25))  # for a user's function
_MISSES = np.array([1, 2, 3, 4, 6, 9, 14, 22, 35, 60])  # of the treatment, near a rate of 100%


def find_flips(
    trial: Trial, criterion: Criterion, control: Array, tolerance: Array
) -> tuple[Mask, Array]:
    """Scan the treatment's outcomes for each of the control's, then find each flip's root.

    Returns whether the lowest outcome ships, and the flips, in order and padded with infinity.
    """
    # Most decisions flip once, near no lift. Only the others pay for extreme, slow posteriors.
    steps = -_NEAR_SCAN if criterion.lower_is_better else _NEAR_SCAN
    row = np.arange(len(control)).repeat(2)
    tried = _within_limits(trial, _around_no_lift(trial, control, steps)).ravel()
    margins = _margin(trial, criterion, control[row], tried)
    may_flip_back = _may_flip_back(trial, criterion, control)
    grid = _scan(trial, criterion, control, may_flip_back)
    # A decision that flips only once can do so only above both, or below both, if not between.
    ships, near = (margins > 0).reshape(-1, 2, 1), tried.reshape(-1, 2, 1)
    higher, lower = (grid[:, None] > near).all(axis=1), (grid[:, None] < near).all(axis=1)
    better, worse = (lower, higher) if criterion.lower_is_better else (higher, lower)
    wanted = (better & ~ships.any(axis=1)) | (worse & ships.all(axis=1)) | may_flip_back[:, None]
    wanted &= (np.diff(grid, prepend=-np.inf) > 0) & (grid[:, None] != near).all(axis=1)
    more = wanted.nonzero()[0]
    margins = np.r_[margins, _margin(trial, criterion, control[more], grid[wanted])]
    row, tried = np.r_[row, more], np.r_[tried, grid[wanted]]

    in_order = np.lexsort((tried, row))
    row, tried, margins = row[in_order], tried[in_order], margins[in_order]
    ships = margins > 0
    before = ((ships[1:] != ships[:-1]) & (row[1:] == row[:-1])).nonzero()[0]
    owner, ends = row[before], np.array([before, before + 1])
    order = np.arange(len(owner)) - owner.searchsorted(owner)
    flips = np.full((len(control), order.max(initial=-1) + 1), np.inf)
    if len(owner):
        flips[owner, order] = _roots(
            trial, criterion, control[owner], tried[ends], margins[ends], tolerance[owner]
        )
    return ships[row.searchsorted(np.arange(len(control)))], flips


def _margin(trial: Trial, criterion: Criterion, control: Array, treatment: Array) -> Array:
    """Finite, as a root finder needs, even where a posterior mean is not."""
    return criterion.margin(trial.pairs(control, treatment)).clip(-1e9, 1e9)


def _roots(
    trial: Trial, criterion: Criterion, control: Array, ends: Array, known: Array, unit: Array
) -> Array:
    """The flip between each pair of `ends`, whose margins are `known`."""
    from scipy.optimize.elementwise import find_root

    # Outcomes are in units of each one's tolerance, so that one number serves every bracket.
    bracket = ends / unit

    def margin(place: Array, row: Index) -> Array:
        # SciPy starts by asking for the ends again, which are often the slowest posteriors.
        for end, margins in zip(bracket, known, strict=True):
            if (place == end[row]).all():
                return np.asarray(margins[row])
        return _margin(trial, criterion, control[row], (place * unit[row]).clip(*trial.limits))

    rows = np.arange(len(control))
    found = find_root(margin, tuple(bracket), args=(rows,), tolerances={"xatol": 1})
    return np.asarray(found.x * unit)


def _may_flip_back(trial: Trial, criterion: Criterion, control: Array) -> Mask:
    """Where a better outcome of the treatment might stop it from shipping."""
    possible = np.full(len(control), isinstance(criterion.rule, FunctionRule))
    pairs = trial.pairs(control, 0.0)
    if isinstance(pairs, CountPairs) and isinstance(criterion.prior, CorrelatedPrior):
        # More conversions in the treatment raise the whole posterior of the lift if the control's
        # is log-concave in its log rate. Only truncation near a rate of 1 spoils that.
        lift = criterion.prior.lift
        few_misses = 3 + np.clip(lift.mu / lift.sigma, 0, 5)
        possible |= pairs.control_visitors - pairs.control_conversions < few_misses
    return possible


def _scan(trial: Trial, criterion: Criterion, control: Array, may_flip_back: Mask) -> Array:
    """For each outcome of the control, the treatment's to try, in order and with repeats."""
    steps = _FINE_SCAN if isinstance(criterion.rule, FunctionRule) else np.empty(0)
    grid = _around_no_lift(trial, control, np.r_[_WIDE_SCAN, steps])
    if trial.discrete:
        grid = np.c_[grid, np.where(may_flip_back[:, None], trial.limits[1] - _MISSES, -np.inf)]
    return _within_limits(trial, np.sort(grid))


def _around_no_lift(trial: Trial, control: Array, steps: Array) -> Array:
    centre, noise = trial.no_lift_outcome(control)
    return centre[:, None] + noise[:, None] * steps


def _within_limits(trial: Trial, outcomes: Array) -> Array:
    return (outcomes.round() if trial.discrete else outcomes).clip(*trial.limits)


_NODES = chebyshev.chebpts2(9)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))
_SOLVED_ONE_BY_ONE = 12  # outcomes of the control, too few to be worth interpolating
_TOLERANCE = 1e-4  # of the noise
# Part of a count does no harm, since the steps that it could move are checked one by one.
_COUNT_TOLERANCE = 0.15
_COUNT_MATTERS = 2000  # the noise, in counts, up to which a step must be exactly right
_ROOT_SHARE = 0.02  # of the allowed error, for each root that an interpolation rests on


class Boundary(NamedTuple):
    """Where a criterion ships, for each of some outcomes of the control."""

    control: Array  # the control's outcomes, in order
    ships_at_lowest: Mask  # at the treatment's lowest outcome
    flips: Array  # (outcomes, most flips): the first outcomes past each, padded with infinity

    def ships(self, control: Array, treatment: Array) -> Mask:
        """Whether each pair of outcomes ships. The control's must be among the boundary's."""
        row = self.control.searchsorted(control)
        passed = (self.flips[row] <= treatment[:, None]).sum(axis=1)
        ships: Mask = self.ships_at_lowest[row] ^ (passed % 2 == 1)
        return ships

    def directions(self) -> Array:
        """+1 for each flip to shipping, and -1 for each flip away from it."""
        first = np.where(self.ships_at_lowest[:, None], -1.0, 1.0)
        return np.asarray(first * (-1.0) ** np.arange(self.flips.shape[1]))


def find_boundary(trial: Trial, criterion: Criterion, control: Array) -> Boundary:
    """The boundary at these distinct, ordered outcomes of the control."""
    lowest, doubt = np.empty(len(control), dtype=bool), np.zeros(len(control))
    flips = np.full((len(control), 0), np.inf)
    allowed, axis = _allowed_error(trial, control), trial.control_axis(control)
    # Runs of outcomes that are still to be solved. One that does not interpolate well is split.
    pieces = [np.arange(len(control))]
    while pieces:
        places = [_places(trial, control[piece]) for piece in pieces]
        nodes = np.concatenate(places)
        tolerance = _ROOT_SHARE * _allowed_error(trial, nodes)
        solved = Boundary(nodes, *find_flips(trial, criterion, nodes, tolerance))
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
                    within = np.interp(axis[piece], axis[piece[[0, -1]]], [-1, 1])
                    flips[piece, : real.sum()] = chebyshev.chebval(within, coefficients).T
                    lowest[piece], doubt[piece] = starts[0], 2 * error
                    continue
            pieces += np.split(piece, [control[piece].searchsorted(place[len(place) // 2])])
    smooth = Boundary(control, lowest, flips)
    if not trial.discrete:
        return smooth
    return _staircase(smooth, trial, criterion, doubt + 2 * _ROOT_SHARE * allowed)


def _allowed_error(trial: Trial, control: Array) -> Array:
    noise = trial.no_lift_outcome(control)[1]
    return np.maximum(_TOLERANCE * noise, _COUNT_TOLERANCE * trial.discrete)


def _places(trial: Trial, control: Array) -> Array:
    """Where to solve a run of outcomes: at each, or at Chebyshev's nodes on the control's axis."""
    if len(control) <= _SOLVED_ONE_BY_ONE:
        return control
    nodes = np.interp(_NODES, [-1, 1], trial.control_axis(control[[0, -1]]))
    return trial.control_at(nodes).clip(control[0], control[-1])


def _staircase(smooth: Boundary, trial: Trial, criterion: Criterion, doubt: Array) -> Boundary:
    """Round up to whole counts, and ask the analysis itself about those too close to call."""
    steps, nearest = np.ceil(smooth.flips), smooth.flips.round()
    with np.errstate(invalid="ignore"):
        close = np.abs(smooth.flips - nearest) <= doubt[:, None]
    close &= (trial.no_lift_outcome(smooth.control)[1] < _COUNT_MATTERS)[:, None]
    row, column = close.nonzero()
    tried = nearest[row, column].clip(*trial.limits)
    ships = criterion.margin(trial.pairs(smooth.control[row], tried)) > 0
    passed = ships == (smooth.directions()[row, column] > 0)
    steps[row, column] = tried + ~passed
    lowest, highest = trial.limits
    return smooth._replace(flips=np.where(steps > highest, np.inf, np.maximum(steps, lowest + 1)))
