"""For each outcome of the control, the treatment's outcomes at which the decision flips.

The posterior takes fractional counts, so the boundary is a smooth curve. It is solved at a few
outcomes of the control, interpolated where that is seen to be accurate, and only then rounded
to the staircase that whole counts make.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from bettest.decision.criterion import Criterion
from bettest.lookahead.flips import find_flips
from bettest.lookahead.trials import Trial
from bettest.values.distribution import Array, Mask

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
