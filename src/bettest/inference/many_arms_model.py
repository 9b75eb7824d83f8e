"""The exact posterior of several treatments, whose lifts are related through the control.

The lifts are multivariate Normal or Student-t with correlation 0.5. In terms of the arms' levels
(rates or means), with p the control's and s² = nu / χ²(nu):

    spread = p * s * sigma / √2
    centre ~ Normal(p * (1 + mu), spread)
    each treatment's level ~ Normal(centre, spread)

For rates, both Normals are truncated to lie between 0 and 1. Given the centre and the spread, all
the arms are independent, the control included. So the posterior is a mixture, over a grid in
those two, of products of one-dimensional distributions, however many arms there are.

The integrals are nested: `solve` takes the spread, and `RelatedModel` the centre and then each
arm's level. All are Gauss-Legendre rules, over ranges that are moved until they fit.
"""

import math
from abc import ABC, abstractmethod
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from bettest.evidence.pairs import CountPairs, MeanPairs
from bettest.inference.binomial import log_normal_share
from bettest.inference.tabulated import IDENTITY, Link
from bettest.values.distribution import Array, Floats, Mask
from bettest.values.errors import BettestError
from bettest.values.priors import Beta, LiftFamily, StudentT

# Enough for a polynomial to follow the distribution function of a level to about 3e-5.
LEVEL_NODES = 22
# A Normal prior is taken as a Student-t with this nu, which fixes s to within 1e-7.
_NORMAL_NU = 1e14
_NEWTON_STEPS = 50
# Modes only place ranges, so the search ends with a step of under this many standard deviations.
_NEWTON_TOLERANCE = 0.3
_REFOCUSINGS = 12
# A range reaches this many standard deviations each way, which leaves out under 1e-6.
_REACH = 5.0
# A step of Newton's method goes at most this share of the way to a bound.
_TO_BOUND = 0.9
# In nats below the peak. A range should end at about the first depth, and must end past the second.
_NEGLIGIBLE, _SHALLOWEST_END = 12.0, 8.0
# What weighs this many nats less than the heaviest is not worth a better range.
_HOPELESS = 25.0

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

_Bounds = tuple[Floats, Floats]


def _rate_at(angle: Floats) -> Array:
    return np.asarray(np.sin(np.minimum(np.maximum(angle, 0.0), np.pi / 2)) ** 2)


def _angle_of(rate: Floats) -> Array:
    return np.asarray(np.arcsin(np.sqrt(rate)))


def _rate_slope(angle: Floats) -> Array:
    return np.asarray(np.sin(2 * angle))


class ArmLikelihoods(ABC):
    """The likelihood of each arm's level. The control's is first, and includes its prior."""

    unit: float  # what a level of 1 stands for: negative if the control's mean is
    floor: float  # of a treatment's level; the control's is always 0
    ceiling: float
    link: Link  # to an axis on which the likelihoods are nearly Gaussian
    observed: Array  # each arm's most likely level

    @abstractmethod
    def log_value(self, level: Array) -> Array:
        """The log likelihood, at levels of the shape (points, arms, nodes)."""

    @abstractmethod
    def derivatives(self, level: Array) -> tuple[Array, Array]:
        """The slope and minus the curvature of a log likelihood that peaks inside the bounds."""

    @abstractmethod
    def log_kept(self, mean: Array, sd: Array) -> Floats:
        """The log share of a Normal that lies within the bounds."""

    def barrier(self, level: Array) -> tuple[Floats, Floats]:
        """The `derivatives` of a level about which there are no data."""
        return 0.0, 0.0

    def span(self, mode: Array, sd: Array) -> tuple[Array, Array]:
        """The range of a distribution of levels with this mode and curvature."""
        place = self.link.axis(mode)
        reach = _REACH * sd / self.link.slope(place)
        return self.link.value(place - reach), self.link.value(place + reach)

    def stepped(self, level: Array, step: Array, floor: Floats) -> Array:
        """The level after a step that stops short of the bounds."""
        lowest, highest = _TO_BOUND * (floor - level), _TO_BOUND * (self.ceiling - level)
        return np.asarray(level + np.minimum(np.maximum(step, lowest), highest))


class RateLikelihoods(ArmLikelihoods):
    """Binomial likelihoods.

    Ranges are found on the scale of arcsin √rate, where even a count of zero is nearly Gaussian.
    The Jacobian of that scale adds half a conversion and half a miss.
    """

    unit, floor, ceiling = 1.0, 0.0, 1.0
    link = Link(_rate_at, _angle_of, _rate_slope)

    def __init__(self, pairs: CountPairs, control_rate: Beta) -> None:
        hits = np.append(pairs.control_conversions[0], pairs.treatment_conversions)
        misses = np.append(pairs.control_visitors[0], pairs.treatment_visitors) - hits
        hits, misses = hits[:, None].astype(float), misses[:, None].astype(float)
        hits[0] += control_rate.alpha - 1
        misses[0] += control_rate.beta - 1
        self._hits, self._misses = hits, misses
        self._padded = np.maximum(hits, 0) + 0.5, np.maximum(misses, 0) + 0.5
        self.observed = self._padded[0] / sum(self._padded)

    def log_value(self, level: Array) -> Array:
        value: Array = self._hits * np.log(level) + self._misses * np.log(1 - level)
        return value

    def derivatives(self, level: Array) -> tuple[Array, Array]:
        return _beta_derivatives(level, *self._padded)

    def barrier(self, level: Array) -> tuple[Floats, Floats]:
        return _beta_derivatives(level, 0.5, 0.5)

    def log_kept(self, mean: Array, sd: Array) -> Floats:
        upper, lower = np.broadcast_arrays((1 - mean) / sd, -mean / sd)
        kept, cut = np.zeros(upper.shape), (upper < _REACH) | (lower > -_REACH)
        kept[cut] = log_normal_share(lower[cut], upper[cut])
        return kept


def _beta_derivatives(rate: Array, hits: Floats, misses: Floats) -> tuple[Array, Array]:
    rest = 1 - rate
    up, down = hits / rate, misses / rest
    return up - down, up / rate + down / rest


class MeanLikelihoods(ArmLikelihoods):
    """Gaussian likelihoods, in units of the control's observed mean."""

    floor, ceiling, link = -np.inf, np.inf, IDENTITY

    def __init__(self, pairs: MeanPairs) -> None:
        self.unit = float(pairs.control_mean[0])
        self.observed = np.append(self.unit, pairs.treatment_mean)[:, None] / self.unit
        variance = np.append(pairs.control_variance[0], pairs.treatment_variance)[:, None]
        # A smaller relative error than 1e-12 is lost in the rounding of the levels.
        self._precision = np.minimum(self.unit**2 / variance, 1e24)

    def log_value(self, level: Array) -> Array:
        value: Array = (level - self.observed) ** 2 * (self._precision / -2)
        return value

    def derivatives(self, level: Array) -> tuple[Array, Array]:
        return (self.observed - level) * self._precision, np.full(level.shape, self._precision)

    def log_kept(self, mean: Array, sd: Array) -> Floats:
        return 0.0


class Levels(NamedTuple):
    """Each arm's level given each node, as a density at Gauss-Legendre nodes between two ends."""

    low: Array  # (arms, nodes)
    high: Array
    density: Array  # (LEVEL_NODES, arms, nodes), by the share of the way from low to high


class Slices(NamedTuple):
    """The posterior at some spreads. Nodes are ordered by centre and then by spread."""

    log_density: Array  # (spreads,), by the log of the spread
    weights: Array  # (centres, spreads), each column summing to one
    levels: Levels
    mode: Array  # (arms, spreads)
    sd: Array  # of each level around its mode, given the centre


class RelatedModel:
    """A lift prior and the likelihoods of one experiment."""

    def __init__(self, lift: LiftFamily, arms: ArmLikelihoods) -> None:
        self.arms = arms
        self.nu = lift.nu if isinstance(lift, StudentT) else _NORMAL_NU
        self.scale = lift.sigma / math.sqrt(2)
        # Each arm's level, times its entry here, is Normal around the centre.
        self._factor = np.ones_like(arms.observed)
        self._factor[0] += lift.mu if arms.unit > 0 else -lift.mu
        self._floors = np.full_like(arms.observed, arms.floor)
        self._floors[0] = 0.0

    def slices(self, spread: Array, centres: int) -> Slices:
        """Integrate over the centre at each spread, on this many nodes."""
        arms, (shares, weights) = self.arms, gauss_legendre(centres)
        bounds = arms.floor, arms.ceiling
        mode, sd, middle, middle_sd = self._joint_mode(spread)
        low, high = arms.span(middle, middle_sd)
        drift = (self._factor * (sd / spread) ** 2)[:, None]
        floors, spreads = self._floors[:, None], np.tile(spread, centres)
        for _ in range(_REFOCUSINGS):
            centre = low + shares[:, None] * (high - low)
            start = arms.stepped(mode[:, None], drift * (centre - middle), floors)
            logs, levels = self._levels(start.reshape(len(mode), -1), centre.ravel(), spreads)
            logs = logs.reshape(centre.shape)
            log_density, density = _log_sum(weights, logs)
            log_density += np.log(high - low)
            poor = _misfit(density, low, high, bounds, log_density)
            if not poor.any():
                break
            low, high = np.where(poor, _refocused(centre, logs, bounds), (low, high))
        return Slices(log_density, density * weights[:, None], levels, mode, sd)

    def _levels(self, start: Array, centre: Array, spread: Array) -> tuple[Array, Levels]:
        """The log posterior density at each pair of a centre and a spread, and the levels there."""
        arms, (shares, weights) = self.arms, gauss_legendre(LEVEL_NODES)
        bounds = self._floors, arms.ceiling
        low, high = arms.span(*self._conditional_mode(start, centre, spread))
        low = np.maximum(low, self._floors)
        shared = len(low) * np.log(spread) + (len(low) - 1) * arms.log_kept(centre, spread)
        for _ in range(_REFOCUSINGS):
            level = low + shares[:, None, None] * (high - low)
            logs = self._log_factors(level, centre, spread)
            log_factor, density = _log_sum(weights, logs)
            log_density = (log_factor + np.log(high - low)).sum(axis=0) - shared
            poor = _misfit(density, low, high, bounds, log_density)
            if not poor.any():
                break
            low, high = np.where(poor, _refocused(level, logs, bounds), (low, high))
        return log_density, Levels(low, high, density)

    def _log_factors(self, level: Array, centre: Array, spread: Array) -> Array:
        """Each arm's log likelihood and log prior. The control's has the prior of the spread."""
        logs, control = self.arms.log_value(level), level[:, 0]
        logs -= (level * self._factor - centre) ** 2 * (0.5 / spread**2)
        precision = (control * (self.scale / spread)) ** 2  # 1 / s²
        logs[:, 0] += self.nu / 2 * (np.log(precision) - (precision - 1))
        logs[:, 0] -= self.arms.log_kept(control * self._factor[0], spread)
        return logs

    def _derivatives(self, level: Array, spread: Array) -> tuple[Array, Array]:
        """Of all the terms of `_log_factors` that hold neither the centre nor a truncation."""
        slope, curvature = self.arms.derivatives(level)
        control = level[0]
        precision = (control * (self.scale / spread)) ** 2
        slope[0] += self.nu * (1 - precision) / control
        curvature[0] += self.nu * (1 + precision) / control**2
        return slope, curvature

    def _joint_mode(self, spread: Array) -> tuple[Array, Array, Array, Array]:
        """The levels' mode and sd, then the centre's, by Newton's method at each spread."""
        arms, factor, variance = self.arms, self._factor, spread**2
        level, centre = self._first_guess(spread)
        for _ in range(_NEWTON_STEPS):
            slope, curvature = self._derivatives(level, spread)
            stiffness = curvature * variance + factor**2
            pull, hold = arms.barrier(centre)
            pull += ((factor * slope + curvature * (factor * level - centre)) / stiffness).sum(0)
            hold += (curvature / stiffness).sum(axis=0)
            centre = arms.stepped(centre, pull / hold, arms.floor)
            step = (slope * variance + factor * (centre - factor * level)) / stiffness
            level = arms.stepped(level, step, self._floors)
            if max((step**2 * curvature).max(), (pull**2 / hold).max()) < _NEWTON_TOLERANCE**2:
                break
        return level, np.sqrt(variance / stiffness), centre, hold**-0.5

    def _conditional_mode(self, level: Array, centre: Array, spread: Array) -> tuple[Array, Array]:
        """The levels' mode and sd, by Newton's method at each centre and spread."""
        factor, precision = self._factor, spread**-2
        for _ in range(_NEWTON_STEPS):
            slope, curvature = self._derivatives(level, spread)
            curvature += factor**2 * precision
            step = (slope + factor * precision * (centre - factor * level)) / curvature
            level = self.arms.stepped(level, step, self._floors)
            if (step**2 * curvature).max() < _NEWTON_TOLERANCE**2:
                break
        return level, curvature**-0.5

    def _first_guess(self, spread: Array) -> tuple[Array, Array]:
        """The control where its own data and the spread put it, and the rest drawn towards it."""
        arms, observed = self.arms, self.arms.observed
        _, precision = arms.derivatives(observed)
        square = precision[0] + self.nu * (self.scale / spread) ** 2
        linear = precision[0] * observed[0] / square
        control = (linear + np.sqrt(linear**2 + 4 * self.nu / square)) / 2
        highest = arms.ceiling - (1 - observed[0]) / 2
        control = np.minimum(control, highest)
        centre = np.minimum(control * self._factor[0], highest)
        level = centre + (observed - centre) / (1 + 1 / (precision * spread**2))
        level[0] = control
        return level, centre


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
    if model.nu == _NORMAL_NU:  # the spread is then the control's level times the scale
        highest = min(highest, math.log(model.arms.ceiling * model.scale))
    bounds, (centres, spreads) = (lowest, highest), _FINE_NODES if fine else _NODES
    axis = _first_axis(model, highest, spreads)
    for _ in range(_ROUNDS):
        logs, lengths = axis.nodes()
        slices = model.slices(np.exp(logs), centres)
        density = np.exp(slices.log_density - slices.log_density.max())
        weights = density * lengths / (density @ lengths)
        covered = not _cut_short(density, axis.low, axis.high, bounds, _TAIL_DEPTH)
        smooth = np.abs(_highest_polynomials(axis.size) @ weights).max() < _HIGHEST_COEFFICIENT
        steps = _steps(slices)
        gapless = weights @ (steps > _WIDEST_STEP) < _UNRESOLVED_MASS
        if covered and smooth and (gapless or axis.size == _MOST_SPREADS):
            return _pruned(slices, weights, steps)

        low, high = map(float, _refocused(logs, slices.log_density, bounds))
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


@cache
def gauss_legendre(count: int) -> tuple[Array, Array]:
    """Nodes and weights for the range from 0 to 1. Wherever they go, nodes are the first axis."""
    nodes, weights = legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def _log_sum(weights: Array, logs: Array) -> tuple[Array, Array]:
    """The log of the weighted sum of exp(logs), and exp(logs) over that sum."""
    peak = logs.max(axis=0)
    density = np.exp(logs - peak)
    total = (weights @ density.reshape(len(weights), -1)).reshape(peak.shape)
    density /= total
    return np.log(total) + peak, density


def _cut_short(density: Array, low: Floats, high: Floats, bounds: _Bounds, depth: Floats) -> Mask:
    """Where a density is within `depth` of its peak at an end of its range that is not a bound."""
    least = density.max(axis=0) * np.exp(-depth)
    return np.asarray(
        (density[0] >= least) & (low > bounds[0]) | (density[-1] >= least) & (high < bounds[1])
    )


def _misfit(density: Array, low: Array, high: Array, bounds: _Bounds, log_weight: Array) -> Mask:
    """Where a range cuts a density short, or leaves it to too few nodes.

    The less a density weighs beside the heaviest, the less is asked of its range.
    """
    lightness = log_weight.max() - log_weight
    short = _cut_short(density, low, high, bounds, np.maximum(_SHALLOWEST_END - lightness, 0.0))
    used = (density > density.max(axis=0) * np.exp(-_NEGLIGIBLE)).sum(axis=0)
    needed = len(density) / np.where(lightness < _SHALLOWEST_END, 2, 5)
    return np.asarray((short | (used < needed)) & (lightness < _HOPELESS))


def _refocused(nodes: Array, logs: Array, bounds: _Bounds) -> tuple[Array, Array]:
    """A range from the node before the first that counts to the node after the last.

    Where an outermost node counts, the range grows: fourfold if the peak may lie beyond it.
    """
    # A peak between two nodes may be higher than either: a parabola's by up to an eighth of the
    # fall to the lower neighbour. Twice that is allowed for, so that no second mode is lost.
    middle, sides = logs[1:-1], np.array([logs[:-2], logs[2:]])
    highest = logs.copy()
    highest[1:-1] += np.where(middle >= sides.max(axis=0), (middle - sides.min(axis=0)) / 4, 0)
    counts = highest >= logs.max(axis=0) - _NEGLIGIBLE
    outside = np.maximum(logs[0], logs[-1]) >= logs.max(axis=0)
    growth = (nodes[-1] - nodes[0]) * np.where(outside, 4.0, 0.5)
    padded = np.concatenate([[nodes[0] - growth], nodes, [nodes[-1] + growth]])
    ends = np.array([counts.argmax(axis=0), len(nodes) + 1 - counts[::-1].argmax(axis=0)])
    low, high = np.take_along_axis(padded, ends, axis=0)
    return np.maximum(low, bounds[0]), np.minimum(high, bounds[1])
