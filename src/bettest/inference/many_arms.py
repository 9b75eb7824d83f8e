"""The exact lifts, levels, ranking and draws of an experiment with several treatments.

`many_arms_model` states the model, and solves it as a mixture over a grid, at each of whose nodes
the arms' levels are independent. Every figure here is a weighted sum over those nodes.
"""

from __future__ import annotations

import math
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial import Polynomial, hermite_e
from scipy import special

from bettest.evidence.pairs import MeanPairs, Pairs
from bettest.inference.many_arms_model import (
    LEVEL_NODES,
    ArmLikelihoods,
    Grid,
    Levels,
    MeanLikelihoods,
    RateLikelihoods,
    RelatedModel,
    gauss_legendre,
    solve,
)
from bettest.inference.normal import Gaussian
from bettest.inference.quadrature import to_integrals
from bettest.inference.tabulated import IDENTITY, LOG_RATIO, Interpolated, score_edges
from bettest.values.distribution import Array, Index
from bettest.values.priors import Prior, lift_prior

# Straight lines over this many cells follow a Gaussian's distribution function to 2e-4.
_CELLS = 128
_TO_CUMULATIVE = to_integrals(2 * gauss_legendre(LEVEL_NODES)[0] - 1, _CELLS) / 2
# Gauss-Hermite nodes over the narrower of two levels: more where a bound cuts a level off.
_SMOOTH_NODES, _BOUNDED_NODES = 5, 13
# A rate is under this share of its mean with about that chance, even after no conversions.
_LEAST_SHARE = 1e-6
_RANKING_CELLS = 60
_FITTED_DRAWS, _FITTED_SCORES = 40_000, 3.5


class RelatedArms:
    """The joint posterior of one experiment, whose `pairs` have an entry for each treatment."""

    def __init__(self, prior: Prior, pairs: Pairs) -> None:
        arms: ArmLikelihoods = (
            MeanLikelihoods(pairs)
            if isinstance(pairs, MeanPairs)
            else RateLikelihoods(pairs, prior.control_rate)
        )
        self._unit, self._are_rates = arms.unit, isinstance(arms, RateLikelihoods)
        self._model = RelatedModel(lift_prior(prior), arms)
        with np.errstate(all="ignore"):
            self._grid = solve(self._model)

    @property
    def means(self) -> Array:
        """The posterior mean of each arm's level."""
        tables = tables_of(self._grid.levels)
        return np.array([table.mean for table in tables]) @ self._grid.weights * self._unit

    @cached_property
    def lifts(self) -> Interpolated:
        """A batch with the lift of each treatment."""
        control, *treatments = tables_of(self._grid.levels)
        control, inverse = control.widened(self._grid.least_control_sd), self._over_control()[0]
        with np.errstate(divide="ignore"):
            lifts = Interpolated.joined([self._lift(control, one, inverse) for one in treatments])
        return lifts.times(np.sign(self._unit))

    def _over_control(self) -> tuple[Array, LevelTables]:
        """At each node, the mean of 1 / the control's level, and that level weighted by it."""
        (shares, weights), (low, high, density) = gauss_legendre(LEVEL_NODES), self._grid.levels
        weighted = density[:, 0] / (low[0] + shares[:, None] * (high[0] - low[0]))
        mean = weights @ weighted
        return mean, LevelTables.of(low[0], high[0], weighted / mean)

    def _lift(self, control: LevelTables, treatment: LevelTables, inverse: Array) -> Interpolated:
        """P(treatment ≤ ratio * control): the wider level's table, averaged over the narrower."""
        weights, ratio = self._grid.weights, treatment.mean * inverse
        own, other = treatment.sd * inverse, np.abs(ratio) * control.sd * inverse
        over_control = weights @ (own > other) > 0.5
        narrower, wider = (control, treatment) if over_control else (treatment, control)
        cut_off = (wider.mean - wider.low < 2.5 * wider.sd) | (
            wider.high - wider.mean < 2.5 * wider.sd
        )
        shares, chances = _hermite(_BOUNDED_NODES if weights @ cut_off > 0.05 else _SMOOTH_NODES)
        points = narrower.quantile(shares, np.arange(len(weights))[:, None]).T.copy()
        masses = (chances[:, None] * weights).ravel()

        def cdf(lift: Array) -> Array:
            ratios = 1 + lift.reshape(-1, 1, 1)
            below = wider.cdf(points * (ratios if over_control else 1 / ratios))
            total = below.reshape(lift.size, -1) @ masses
            return total if over_control else np.where(lift >= -1, 1 - total, total)

        ends = np.array([treatment.low, treatment.high])
        if self._are_rates:
            ends = np.maximum(ends, _LEAST_SHARE * treatment.mean)
        least = np.maximum(control.low, 1e-3 * control.mean)
        extremes = np.array([ends / least, ends / control.high]) - 1
        link, sd = LOG_RATIO if self._are_rates else IDENTITY, np.hypot(own, other)
        places = link.axis(ratio - 1)
        low, high = link.axis(np.array([extremes.min(), extremes.max()]))
        edges = score_edges(low, high, weights, places, sd / link.slope(places))
        return Interpolated.of(cdf, link, edges, float(weights @ ratio) - 1)

    @cached_property
    def _fine(self) -> Grid:
        with np.errstate(all="ignore"):
            return solve(self._model, fine=True)

    def level(self, arm: int) -> Interpolated:
        """The marginal of an arm's rate or mean."""
        weights, (lows, highs, densities), _, least_sd = self._fine
        table, arms = LevelTables.of(lows[arm], highs[arm], densities[:, arm]), self._model.arms
        table = table.widened(least_sd[arm])

        def cdf(level: Array) -> Array:
            return np.asarray(table.cdf(level.reshape(-1, 1)) @ weights)

        low, high = np.clip([table.low.min(), table.high.max()], arms.floor, arms.ceiling)
        edges = score_edges(low, high, weights, table.mean, table.sd)
        level = Interpolated.of(cdf, IDENTITY, edges, float(weights @ table.mean))
        return level.times(self._unit)[0]

    def pdf(self, arm: int, control: Array, treatment: Array) -> Array:
        """The joint density of the control's level and one treatment's, closely enough to plot.

        It is the lift's own density times a Gaussian for the control given the lift, whose mean
        and sd are polynomials in the lift's normal score, fitted to seeded draws.
        """
        lift, link = self.lifts[arm - 1], self._model.arms.link

        def score(control: Array, treatment: Array) -> Array:
            below = lift.cdf((treatment - control) / np.abs(control))
            return np.asarray(special.ndtri(below).clip(-_FITTED_SCORES, _FITTED_SCORES))

        draws = self.draws(_FITTED_DRAWS, np.random.default_rng(0))
        scores, places = score(draws[0], draws[arm]), link.axis(draws[0])
        mean = Polynomial.fit(scores, places, 5)
        deviations = np.abs(places - mean(scores)) * math.sqrt(math.pi / 2)
        sd = Polynomial.fit(scores, deviations, 2)
        scores, places = score(control, treatment), link.axis(control)
        given = Gaussian(mean(scores), np.maximum(sd(scores), deviations.mean() / 4)).pdf(places)
        jacobian = np.maximum(np.abs(control) * link.slope(places), 1e-300)
        return np.asarray(lift.pdf((treatment - control) / np.abs(control)) * given / jacobian)

    def ranking(self, gain_sign: int) -> tuple[Array, float]:
        """Each arm's chance to be best, and the mean gain of the best over the control."""
        weights, (inverse, weighted) = self._grid.weights, self._over_control()
        control, *treatments = tables_of(self._grid.levels)
        # Gains are over the control's level, so their mean takes it weighted by its inverse.
        tables = [one.widened(self._grid.least_control_sd) for one in (weighted, control)]
        tables += treatments
        if gain_sign * self._unit < 0:
            tables = [-table for table in tables]
        edges = _edges_of_best(tables[1:])
        below = np.array([table.cdf(edges) for table in tables]).clip(1e-12, 1)

        # The chance that the best level lies in a cell is shared by the arms' reversed hazards.
        hazards = np.maximum(np.diff(np.log(below[1:]), axis=1), 0) + 1e-300
        others = below[2:].prod(axis=0)
        cells = np.diff(others * below[1], axis=0) * weights / hazards.sum(axis=0)
        chances = np.maximum(np.einsum("acn,cn->a", hazards, cells), 0)

        # The best level is that of the arm whose range starts last, plus what the rest add to it.
        arms, nodes = np.r_[0, 2 : len(tables)], np.arange(len(weights))
        leader = arms[np.argmax([tables[arm].low for arm in arms], axis=0)]
        gap = below[leader, :, nodes].T - others * below[0]
        added = (np.diff(edges, axis=0) * (gap[1:] + gap[:-1])).sum(axis=0) / 2
        best = np.array([table.mean for table in tables])[leader, nodes] + added
        return chances / chances.sum(), float(weights @ ((best - tables[0].mean) * inverse))

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """Independent draws of every arm's level, (arms, count)."""
        weights, levels, *_ = self._fine
        node = rng.choice(len(weights), count, p=weights)
        tables = tables_of(levels)
        return np.array([table.quantile(rng.random(count), node) for table in tables]) * self._unit


class LevelTables(NamedTuple):
    """The level of one arm, given each node. Arguments have the nodes on their last axis."""

    low: Array
    high: Array
    mean: Array
    sd: Array
    cumulative: Array  # (nodes, _CELLS + 1), at even steps from low to high

    @classmethod
    def of(cls, low: Array, high: Array, density: Array) -> Self:
        """From one arm's part of `Levels`."""
        shares, weights = gauss_legendre(LEVEL_NODES)
        first, second = np.array([weights * shares, weights * shares**2]) @ density
        length = high - low
        sd = length * np.sqrt(np.maximum(second - first**2, 1e-12))
        return cls(low, high, low + length * first, sd, density.T @ _TO_CUMULATIVE)

    def cdf(self, level: Array) -> Array:
        """The chance to be at most `level`."""
        place = ((level - self.low) * (_CELLS / (self.high - self.low))).clip(0, _CELLS - 1e-9)
        cell = place.astype(np.intp)
        entry = cell + np.arange(0, self.cumulative.size, _CELLS + 1)
        below, above = self.cumulative.take(entry), self.cumulative.take(entry + 1)
        return np.asarray(below + (above - below) * (place - cell))

    def quantile(self, q: Array, node: Index) -> Array:
        """For `q` strictly between 0 and 1, broadcast against the numbers of some nodes."""
        # With each node's number added, the tables join into one rising table.
        joined = (self.cumulative + np.arange(len(self.low))[:, None]).ravel()
        cell = joined.searchsorted(q + node).clip(node * (_CELLS + 1) + 1, None) - 1
        place = cell % (_CELLS + 1) + (q + node - joined[cell]) / (joined[cell + 1] - joined[cell])
        return np.asarray(self.low[node] + place / _CELLS * (self.high - self.low)[node])

    def widened(self, least_sd: Array) -> Self:
        """The same shapes and means, with at least these standard deviations."""
        factor = np.maximum(least_sd / self.sd, 1.0)
        low, high = (self.mean + (end - self.mean) * factor for end in (self.low, self.high))
        return self._replace(low=low, high=high, sd=self.sd * factor)

    def __neg__(self) -> Self:
        return type(self)(-self.high, -self.low, -self.mean, self.sd, 1 - self.cumulative[:, ::-1])


def tables_of(levels: Levels) -> list[LevelTables]:
    """Each arm's tables."""
    return list(map(LevelTables.of, levels.low, levels.high, levels.density.swapaxes(0, 1)))


@cache
def _hermite(count: int) -> tuple[Array, Array]:
    """The quantiles at which to take a distribution, and their weights."""
    scores, weights = hermite_e.hermegauss(count)
    return special.ndtr(scores).clip(1e-4, 1 - 1e-4), weights / weights.sum()


def _edges_of_best(tables: list[LevelTables]) -> Array:
    """Cells (edges, nodes) over the range of the highest level, fine enough for every arm.

    That range starts inside the range of every arm that can be best, so narrow arms are all at
    its start, and the cells can grow geometrically. The control may be a spike, and has its own.
    """
    low, high = np.array([table[:2] for table in tables]).swapaxes(0, 1)
    start, end = low.max(axis=0), high.max(axis=0)
    length = end - start
    narrowest = np.where(high[1:] > start, (high - low)[1:], length).min(axis=0)
    growth = np.log1p(length / narrowest)
    steps = np.linspace(0, 1, math.ceil(_RANKING_CELLS * max(1, growth.max() / 2)))[:, None]
    own = np.linspace(start, np.maximum(high[0], start), _RANKING_CELLS // 2)[1:]
    return np.sort(np.concatenate([start + narrowest * np.expm1(steps * growth), own]), axis=0)
