"""What a test delivers on average, for any distribution of the true lift.

The chance that a test with one look ships, as a function of the true lift, without sampling.

The normal method: the observed lift is Gaussian around the true one, with a fixed error.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from bettest.decision.criterion import Criterion
from bettest.inference.normal import Gaussian
from bettest.lookahead.boundary import Boundary, find_boundary
from bettest.lookahead.design import MeanTrial, Trial
from bettest.values.distribution import Array, Distribution
from bettest.values.priors import CorrelatedPrior, FlatPrior, LiftFamily, Normal, Prior
from bettest.values.rules import ChanceRule

_SHIPPING_NODES = legendre.leggauss(10)[0]
_TO_NODES = np.linalg.inv(legendre.legvander(_SHIPPING_NODES, len(_SHIPPING_NODES) - 1))
# In standard errors of the treatment: the width over which its tail chance is close to a
# polynomial, and the distance from which a threshold is sure to be reached or missed.
_PANEL, _CERTAIN = 2.5, 10.0
_FEW_THRESHOLDS = 80  # too few to be worth condensing
_MOST_BREAKS = 400
_MOST_OUTCOMES = 30_000


@dataclass(frozen=True)
class ShipChance:
    """The chance is `start`, plus each weight if the treatment's outcome reaches its threshold.

    There is a threshold for each outcome of the control, weighted by that outcome's chance. A
    weight is negative where a higher outcome stops the test from shipping.
    """

    trial: Trial
    level: float  # the control's true rate or mean
    start: float
    thresholds: Array  # in order, on the trial's standardised scale
    weights: Array

    def __call__(self, lift: Array) -> Array:
        trial, level = self.trial, self.level + abs(self.level) * lift
        centre = trial.standardise(level)
        # Pair each lift with the thresholds that it may or may not reach.
        first, last = self.thresholds.searchsorted([centre - _CERTAIN, centre + _CERTAIN])
        row = np.arange(len(lift)).repeat(last - first)
        threshold = np.arange(len(row)) + (last - (last - first).cumsum())[row]
        outcomes = trial.unstandardise(self.thresholds) * trial.scale
        in_doubt = trial.reaches(outcomes[threshold], level[row]) * self.weights[threshold]
        certain = self.start + np.r_[0, self.weights.cumsum()][first]
        chance: Array = (certain + np.bincount(row, in_doubt, len(lift))).clip(0, 1)
        return chance

    def breaks(self) -> Array:
        """Lifts between which the chance is smooth: the panels near any threshold."""
        panels = np.unique(np.floor(self.thresholds / _PANEL))
        panels = np.unique(panels[:, None] + np.arange(-2, 4))
        panels = panels[:: len(panels) // _MOST_BREAKS + 1]
        lifts: Array = (self.trial.unstandardise(panels * _PANEL) - self.level) / abs(self.level)
        return lifts


def exact_chance(trial: Trial, criterion: Criterion, level: float) -> ShipChance:
    """The chance to ship when the control's true rate or mean is `level`."""
    outcomes, weights = trial.control_outcomes(level, _MOST_OUTCOMES)
    return chance_of(trial, find_boundary(trial, criterion, outcomes), level, outcomes, weights)


def chance_of(
    trial: Trial, boundary: Boundary, level: float, outcomes: Array, weights: Array
) -> ShipChance:
    """Average the boundary over the control's `outcomes`, whose chances are `weights`."""
    row = boundary.control.searchsorted(outcomes)
    flips, signed = boundary.flips[row], boundary.directions()[row] * weights[:, None]
    real = np.isfinite(flips)
    distinct, which = np.unique(flips[real], return_inverse=True)
    start = weights[boundary.ships_at_lowest[row]].sum()
    sums = np.bincount(which, signed[real]).astype(float)
    thresholds = trial.standardise(distinct / trial.scale)
    return ShipChance(trial, level, start, *_condensed(thresholds, sums))


def _condensed(thresholds: Array, weights: Array) -> tuple[Array, Array]:
    """Fewer thresholds with the same weighted sum of any function that is smooth over a panel.

    Within each panel, the weights move to Gauss-Legendre nodes so that their moments stay the same.
    """
    if len(thresholds) <= _FEW_THRESHOLDS:
        return thresholds, weights
    span = thresholds[-1] - thresholds[0]
    count = np.ceil(span / _PANEL)
    place = (thresholds - thresholds[0]) * (count / span)
    panel = np.minimum(np.floor(place), count - 1)
    panels, starts = np.unique(panel, return_index=True)
    if len(panels) * len(_SHIPPING_NODES) >= len(thresholds):
        return thresholds, weights
    terms = legendre.legvander(2 * (place - panel) - 1, len(_SHIPPING_NODES) - 1) * weights[:, None]
    nodes = thresholds[0] + (panels[:, None] + (_SHIPPING_NODES + 1) / 2) * (span / count)
    return nodes.ravel(), (np.add.reduceat(terms, starts) @ _TO_NODES).ravel()


CAP = 1.0  # a gain of +100%
_NODES, _WEIGHTS = legendre.leggauss(8)
# The edges of the panels, in log odds of the lift's distribution function.
_LOG_ODDS = np.r_[-25, -20, np.arange(-16, 17, 2), 20, 25]
_ROUNDING = 1e-5  # a share of the mean that is too small to be a tail that the nodes missed
_NEVER = 1e-6  # a chance to ship that would count only by meeting an infinite tail


class Impact(NamedTuple):
    """What a test delivers, on average over the true lifts."""

    expected_impact: float  # E[gain × shipped]
    capped_impact: float  # the same with each gain capped at CAP
    ship_probability: float
    harm_probability: float  # ships, and the gain is negative
    winners_shipped: float  # the chance to ship, given that the gain is positive


class Ceiling(NamedTuple):
    """What someone who knew every true lift would get."""

    impact: float
    capped: float
    share_above_cap: float  # of the impact, from gains above CAP


def lift_nodes(lift: Distribution, breaks: Array) -> tuple[Array, Array]:
    """Lifts, in order, and weights that integrate over `lift` what is smooth between `breaks`."""
    # On the log odds of its own distribution function, no spike or tail needs special care.
    cuts = special.logit(lift.cdf(np.r_[breaks, -CAP, 0.0, CAP]))
    edges = np.unique(np.r_[_LOG_ODDS, cuts.clip(_LOG_ODDS[0], _LOG_ODDS[-1])])
    half = np.diff(edges)[:, None] / 2
    below = special.expit(edges[:-1, None] + half * (_NODES + 1))
    weights = (half * _WEIGHTS * below * (1 - below)).ravel()
    weights[[0, -1]] += special.expit(_LOG_ODDS[0])
    return lift.quantile(below.ravel()), weights


def impact_of(lift: Distribution, chance: ShipChance, lower_is_better: bool) -> Impact:
    """Average the chance to ship over the true lifts."""
    lifts, weights = lift_nodes(lift, chance.breaks())
    ships, sign = chance(lifts), -1 if lower_is_better else 1
    gains, shipped = sign * lifts, weights * ships
    wins = gains > 0
    return Impact(
        sign * shipped_mean(lift, lifts, weights, ships),
        float(shipped @ np.minimum(gains, CAP)),
        min(float(shipped.sum()), 1.0),
        float(shipped[gains < 0].sum()),
        float(shipped[wins].sum() / weights[wins].sum()) if wins.any() else np.nan,
    )


def shipped_mean(lift: Distribution, lifts: Array, weights: Array, ships: Array) -> float:
    """E[lift × shipped], from what `lift_nodes` gave and the chance to ship at each."""
    mean = float(weights @ (lifts * ships))
    # Without bounds on the lift, a very heavy tail keeps part of the mean past the last node.
    for sign, whole, chance in (
        (-1, lift.expected_loss(), ships[0]),
        (1, lift.expected_gain(), ships[-1]),
    ):
        beyond = whole - weights @ np.maximum(sign * lifts, 0)
        if beyond >= _ROUNDING * whole and chance >= _NEVER:
            mean += sign * float(beyond * chance)
    return mean


def ceiling_of(gain: Distribution) -> Ceiling:
    """E[max(gain, 0)], and what is left of it under the cap."""
    gains, weights = lift_nodes(gain, np.empty(0))
    whole = float(gain.expected_gain())
    modest = float(weights @ np.where((gains > 0) & (gains <= CAP), gains, 0))
    return Ceiling(whole, float(weights @ gains.clip(0, CAP)), max(1 - modest / whole, 0.0))


_WIDEST = 1e4  # the scale of a lift prior that shrinks nothing


def normal_chance(criterion: Criterion, baseline: float, error: float) -> ShipChance:
    """The chance to ship when the observed lift has this standard error."""
    lift = as_lift_prior(criterion.prior, baseline)
    trial, rule = MeanTrial(1.0, 0.0, error), criterion.rule
    approximate = Criterion(CorrelatedPrior(lift=lift), rule, criterion.lower_is_better, "normal")
    conjugate = isinstance(lift, Normal) and not approximate.ships_without_data(False)
    if not (conjugate and isinstance(rule, ChanceRule)):
        return exact_chance(trial, approximate, 1.0)
    sign = criterion.gain_sign
    precision = lift.sigma**-2 + error**-2
    needed = sign * special.ndtri(rule.level) * math.sqrt(precision) - lift.mu / lift.sigma**2
    threshold = 1 + error**2 * needed
    return ShipChance(trial, 1.0, float(sign < 0), np.array([threshold / error]), np.array([sign]))


def in_closed_form(
    found: Impact, lift: Gaussian, chance: ShipChance, lower_is_better: bool
) -> Impact:
    """Pananos's formulas, which hold when the true lift is Gaussian too."""
    error = float(chance.trial.unstandardise(1.0))
    spread = math.hypot(lift.sd, error)
    lead = (lift.centre - (chance.thresholds * error - 1)) / spread
    # Each tail is taken from its own side, so that a tiny chance keeps its digits.
    tails = np.where(lead > 0, -special.ndtr(-lead), special.ndtr(lead))
    ships = chance.start + chance.weights @ (lead > 0) + chance.weights @ tails
    density = chance.weights @ np.exp(-(lead**2) / 2) / math.sqrt(math.tau)
    shipped = float(lift.centre * ships + lift.sd**2 / spread * density)
    impact = -shipped if lower_is_better else shipped
    return found._replace(expected_impact=impact, ship_probability=float(ships))


def as_lift_prior(prior: Prior, baseline: float) -> LiftFamily:
    """The prior on the lift that shrinks as `prior` does."""
    if isinstance(prior, CorrelatedPrior):
        return prior.lift
    if isinstance(prior, FlatPrior):
        return Normal(0, _WIDEST)
    # A Beta prior on each rate shrinks the lift as that many visitors in an A/A test would.
    visitors = prior.rate.alpha + prior.rate.beta
    return Normal(0, min(math.sqrt(2 * (1 - baseline) / (baseline * visitors)), _WIDEST))
