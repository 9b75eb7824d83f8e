"""The model given the spread: each arm's level integrated out, and then the centre."""

import math
from typing import NamedTuple

import numpy as np

from bettest.inference.related.arms import ArmLikelihoods
from bettest.inference.related.ranges import gauss_legendre, log_sum, misfit, refocused
from bettest.values.distribution import Array, Numbers
from bettest.values.families import LiftFamily, StudentT

# Enough for a polynomial to follow the distribution function of a level to about 3e-5.
LEVEL_NODES = 22
# A Normal prior is taken as a Student-t with this nu, which fixes s to within 1e-7.
NORMAL_NU = 1e14
_NEWTON_STEPS = 50
# Modes only place ranges, so the search ends with a step of under this many standard deviations.
_NEWTON_TOLERANCE = 0.3
_REFOCUSINGS = 12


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
        self.nu = lift.nu if isinstance(lift, StudentT) else NORMAL_NU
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
            log_density, density = log_sum(weights, logs)
            log_density += np.log(high - low)
            poor = misfit(density, low, high, bounds, log_density)
            if not poor.any():
                break
            low, high = np.where(poor, refocused(centre, logs, bounds), (low, high))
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
            log_factor, density = log_sum(weights, logs)
            log_density = (log_factor + np.log(high - low)).sum(axis=0) - shared
            poor = misfit(density, low, high, bounds, log_density)
            if not poor.any():
                break
            low, high = np.where(poor, refocused(level, logs, bounds), (low, high))
        return log_density, Levels(low, high, density)

    def _log_factors(self, level: Array, centre: Array, spread: Array) -> Array:
        """Each arm's log likelihood and log prior. The control's has the prior of the spread."""
        logs, control = self.arms.log_value(level), level[:, 0]
        gap = level * self._factor
        gap -= centre
        gap *= gap
        gap *= 0.5 / spread**2
        logs -= gap
        precision = (control * (self.scale / spread)) ** 2  # 1 / s²
        logs[:, 0] += self.nu / 2 * (np.log(precision) - (precision - 1))
        logs[:, 0] -= self.arms.log_kept(control * self._factor[0], spread)
        return logs

    def _derivatives(self, level: Array, spread: Array) -> tuple[Numbers, Numbers]:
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
