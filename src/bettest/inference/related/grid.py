"""The choice of spreads, which completes the grid of the mixture."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from bettest.inference.related.model import NORMAL_NU, Levels, RelatedModel, Slices
from bettest.inference.related.ranges import cut_short, gauss_legendre, refocused
from bettest.values.distribution import Array
from bettest.values.errors import BettestError

# Centres, and the fewest spreads. Under a narrow prior a lift is the same at every node, but a
# level is little more than a spike at each, so levels take a finer grid.
_NODES, _FINE_NODES = (14, 24), (64, 80)
_MOST_SPREADS = 240
_ROUNDS = 40
# Of the log spread, so that its fourth power is a float and a Normal that wide is not flat.
_BOUNDS = -120.0, 25.0
# The rule is exact to twice the degree that it can interpolate, so its error is about the square
# of this limit on the highest coefficients.
_HIGHEST_COEFFICIENT = 0.02
# Neighbouring Gaussians this many standard deviations apart sum to within 2e-5 of a smooth curve.
_WIDEST_STEP = 1.3
# In nats below the peak. The spread's tails are only exponential, so its range must end deep.
_TAIL_DEPTH = 10.0
# Wider steps are left where the spreads hold under this share of the posterior.
_UNRESOLVED_MASS = 0.01
_LEAST_WEIGHT = 2e-7


class Grid(NamedTuple):
    """The nodes that count, their weights, and the arms' levels at each."""

    weights: Array
    levels: Levels
    # Where even the finest grid leaves gaps in a lift, the control's sd that closes them.
    least_control_sd: Array
    # For each arm and node, the sd that closes the gaps to the arm's levels at the next nodes.
    least_sd: Array


class _Axis(NamedTuple):
    """Log spreads from `low` to `high`, stretched by sinh at over `width` from `middle`."""

    low: float
    high: float
    middle: float
    width: float
    size: int

    def nodes(self) -> tuple[Array, Array]:
        shares, weights = gauss_legendre(self.size)
        first, last = (math.asinh((end - self.middle) / self.width) for end in self[:2])
        even = first + shares * (last - first)
        stretch = self.width * (last - first) * np.cosh(even)
        return self.middle + self.width * np.sinh(even), weights * stretch


def solve(model: RelatedModel, fine: bool = False) -> Grid:
    """Narrow, widen and refine the spreads until they resolve the posterior and every lift."""
    lowest, highest = _BOUNDS
    if model.nu == NORMAL_NU:  # the spread is then the control's level times the scale
        highest = min(highest, math.log(model.arms.ceiling * model.scale))
    bounds, (centres, spreads) = (lowest, highest), _FINE_NODES if fine else _NODES
    axis = _first_axis(model, highest, spreads)
    for _ in range(_ROUNDS):
        logs, lengths = axis.nodes()
        slices = model.slices(np.exp(logs), centres)
        density = np.exp(slices.log_density - slices.log_density.max())
        weights = density * lengths / (density @ lengths)
        covered = not cut_short(density, axis.low, axis.high, bounds, _TAIL_DEPTH)
        smooth = np.abs(_highest_polynomials(axis.size) @ weights).max() < _HIGHEST_COEFFICIENT
        steps = _steps(slices)
        gapless = weights @ (steps > _WIDEST_STEP) < _UNRESOLVED_MASS
        if covered and smooth and (gapless or axis.size == _MOST_SPREADS):
            return _pruned(slices, weights, steps)

        low, high = map(float, refocused(logs, slices.log_density, bounds))
        middle = float(weights @ logs)
        width = 2 * math.sqrt(weights @ ((logs - middle) ** 2 + lengths**2 / 12))
        if not covered:
            width = max(width, (high - low) / 20)
        count = axis.size
        if covered and high - low > 0.7 * (axis.high - axis.low):
            if count == _MOST_SPREADS:
                return _pruned(slices, weights, steps)
            wanted = count * max(1.4, 1.2 * (weights @ steps) / _WIDEST_STEP)
            count = min(4 * math.ceil(wanted / 4), _MOST_SPREADS)
        axis = _Axis(low, high, middle, width, count)
    raise BettestError(
        "The data are so far from what the prior allows that the joint posterior cannot be "
        "resolved. Widen the prior on the lift, or use a Student-t."
    )


def _first_axis(model: RelatedModel, highest: float, count: int) -> _Axis:
    """Wide enough for a mode at the prior's own spread, and for one at that of the data."""
    observed, nu = model.arms.observed[:, 0], model.nu
    variance = 1 / model.arms.derivatives(model.arms.observed)[1][:, 0]
    pooled = np.average(observed, weights=1 / variance)
    excess = np.maximum((observed - pooled) ** 2 - variance, 0.0)
    # The control's level, with each treatment as a measurement of it that the lift blurs.
    variance[1:] += len(observed) * (model.scale * np.maximum(observed[1:], observed[0])) ** 2
    level = max(np.average(observed, weights=1 / variance), observed[0] / 4)
    expected = model.scale * level
    # Roughly where the prior and the arms would put the spread if the arms had no noise.
    seen = math.sqrt((nu * expected**2 + excess.sum()) / (nu + len(excess) - 1))
    # The log of s has a wall on the left, and a tail of exp(-nu * log s) on the right.
    sd = math.sqrt(0.5 / nu + 1 / (level**2 * (1 / variance).sum()))
    middle = min(math.log(seen), highest - sd)
    low = min(math.log(expected), middle) - min(6 * sd, 2.5)
    high = min(middle + 6 * sd + 8 / nu, highest)
    return _Axis(low, high, middle, 2 * sd, count)


@cache
def _highest_polynomials(count: int) -> Array:
    """The last two Legendre polynomials at the nodes, scaled to swing by about 1."""
    values = legendre.legvander(2 * gauss_legendre(count)[0] - 1, count - 1)[:, -2:]
    return np.asarray(values.T * math.sqrt(count * math.pi / 2))


def _steps(slices: Slices) -> Array:
    """How far any lift moves from each spread to the next, in its own standard deviations."""
    ratio = slices.mode[1:] / slices.mode[0]
    sd = np.hypot(slices.sd[1:], ratio * slices.sd[0]) / slices.mode[0]
    return np.asarray((np.abs(np.gradient(ratio, axis=1)) / sd).max(axis=0))


def _pruned(slices: Slices, spread_weights: Array, steps: Array) -> Grid:
    weights = (slices.weights * spread_weights).ravel()
    kept = (weights > _LEAST_WEIGHT).nonzero()[0]
    low, high, _ = slices.levels
    middles = (low + high).reshape(-1, *slices.weights.shape) / 2
    gaps = np.abs(np.gradient(middles, axis=(1, 2))) / _WIDEST_STEP  # by centre, and by spread
    return Grid(
        weights[kept] / weights[kept].sum(),
        Levels._make(field.take(kept, axis=-1) for field in slices.levels),
        (gaps[1, 0] * (steps > _WIDEST_STEP)).take(kept),
        gaps.max(axis=0).reshape(low.shape).take(kept, axis=-1),
    )
