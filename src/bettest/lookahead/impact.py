"""A test with one look, without sampling: its chance to ship at each true lift, and its impact.

The exact method averages the analysis's decision boundary over the control's outcomes. The normal
method takes the observed lift as Gaussian around the true one, with a fixed standard error.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from bettest.decision.criterion import Criterion
from bettest.inference.normal import Gaussian
from bettest.lookahead.boundary import Boundary, Decision, find_boundary
from bettest.lookahead.design import Design, MeanTrial, Trial
from bettest.values.distribution import Array, Distribution
from bettest.values.priors import CorrelatedPrior, FlatPrior, LiftFamily, Normal, Prior
from bettest.values.rules import ChanceRule

CAP = 1.0  # a gain of +100%

_MOST_OUTCOMES = 30_000  # of the control
_WIDEST = 1e4  # the scale of a lift prior that shrinks nothing
# In standard errors of the treatment: the width over which its tail chance is close to a
# polynomial, and the distance from which a threshold is sure to be reached or missed.
_PANEL, _CERTAIN = 2.5, 7.0
_PANEL_NODES = legendre.leggauss(10)[0]
_TO_PANEL_NODES = np.linalg.inv(legendre.legvander(_PANEL_NODES, len(_PANEL_NODES) - 1))
_MOST_BREAKS = 400
_RAREST = 0.005  # a smaller chance is compared with another no more closely than this one
# The true lift is integrated in panels with these edges, in log odds of its distribution function.
_LOG_ODDS = np.r_[-25, -20, np.arange(-16, 17, 2), 20, 25]
_LIFT_NODES, _LIFT_WEIGHTS = legendre.leggauss(8)
_ROUNDING = 1e-5  # a share of the mean that is too small to be a tail that the nodes missed
_NEVER = 1e-6  # a chance to ship that would count only by meeting an infinite tail


@dataclass(frozen=True)
class ShipChance:
    """The chance to ship, as a function of the true lift.

    It is `start`, plus each weight if the treatment's outcome reaches its threshold. There is a
    threshold for each outcome of the control, weighted by that outcome's chance. A weight is
    negative where a higher outcome stops the test from shipping.
    """

    trial: Trial
    level: float  # the control's true rate or mean
    start: float
    thresholds: Array  # in order, on the trial's standardised scale
    weights: Array

    @classmethod
    def of(cls, trial: Trial, level: float, boundary: Boundary, chances: Array) -> "ShipChance":
        """Average a boundary over the control's outcomes, which have these chances."""
        real = np.isfinite(boundary.crossings)
        distinct, which = np.unique(boundary.crossings[real], return_inverse=True)
        weights = np.bincount(which, (boundary.directions() * chances[:, None])[real]).astype(float)
        start = chances[boundary.starts_yes].sum()
        return cls(trial, level, start, *_condensed(trial.threshold(distinct), weights))

    def __call__(self, lift: Array) -> Array:
        level = self.level + abs(self.level) * lift
        lead = self.trial.standardise(level)[:, None] - self.thresholds
        reached = (lead > 0).astype(float)
        row, column = (np.abs(lead) < _CERTAIN).nonzero()
        reached[row, column] = self.trial.reaches(self.thresholds[column], level[row])
        return np.asarray(self.start + reached @ self.weights).clip(0, 1)

    def breaks(self) -> Array:
        """Lifts between which the chance is smooth: the panels near any threshold."""
        panels: Array = np.unique(np.floor(self.thresholds / _PANEL)[:, None] + np.arange(-2, 4))
        panels = panels[:: len(panels) // _MOST_BREAKS + 1]
        return (self.trial.unstandardise(panels * _PANEL) - self.level) / abs(self.level)

    def gap_from(
        self, other: Callable[[Array], Array], truth: Distribution | None, lifts: Sequence[float]
    ) -> float:
        """How far off another chance is at worst: on average over `truth`, or at any of `lifts`.

        The unit is the sd of one test's yes or no, so that small chances are held more closely.
        """
        nodes, weights = np.empty((2, 0)) if truth is None else lift_nodes(truth, self.breaks())
        tried = np.r_[nodes, lifts]
        ours, theirs = self(tried), other(tried)
        gaps, chances = (
            np.r_[weights @ values[: len(nodes)], values[len(nodes) :]]
            for values in (np.abs(ours - theirs), (ours + theirs) / 2)
        )
        return float((gaps / np.sqrt(np.maximum(chances * (1 - chances), _RAREST))).max())


def exact_chance(design: Design, decision: Decision, visitors: float) -> ShipChance:
    """The chance that the analysis itself says yes."""
    return _chance_in(design.trial(visitors), decision, design.level)


def normal_chance(design: Design, criterion: Criterion, visitors: float) -> ShipChance:
    """The chance to ship if the observed lift were Gaussian, with its error at no lift."""
    lift, error = as_lift_prior(criterion.prior, design.level), design.lift_error(visitors)
    # A control of exactly 1 makes the treatment's mean the observed lift plus 1.
    trial = MeanTrial(1.0, 0.0, error, (1e9, 1e9))
    criterion = replace(criterion, prior=CorrelatedPrior(lift=lift), method="normal")
    conjugate = isinstance(lift, Normal) and not criterion.ships_without_data(False)
    if not (conjugate and isinstance(criterion.rule, ChanceRule)) or criterion.accepted_harm:
        return _chance_in(trial, criterion, 1.0)
    sign, precision = criterion.gain_sign, lift.sigma**-2 + error**-2
    needed = sign * special.ndtri(criterion.rule.level) * precision**0.5 - lift.mu / lift.sigma**2
    threshold = trial.threshold(np.array([1 + error**2 * needed]))
    return ShipChance(trial, 1.0, float(sign < 0), threshold, np.array([sign]))


def as_lift_prior(prior: Prior, baseline: float) -> LiftFamily:
    """The prior on the lift that shrinks as `prior` does."""
    if isinstance(prior, CorrelatedPrior):
        return prior.lift
    if isinstance(prior, FlatPrior):
        return Normal(0, _WIDEST)
    # A Beta prior on each rate shrinks the lift as that many visitors in an A/A test would.
    visitors = prior.rate.alpha + prior.rate.beta
    return Normal(0, min(math.sqrt(2 * (1 - baseline) / (baseline * visitors)), _WIDEST))


def _chance_in(trial: Trial, decision: Decision, level: float) -> ShipChance:
    outcomes, chances = trial.control_outcomes(level, _MOST_OUTCOMES)
    return ShipChance.of(trial, level, find_boundary(trial, decision, outcomes), chances)


def _condensed(thresholds: Array, weights: Array) -> tuple[Array, Array]:
    """Fewer thresholds with the same weighted sum of any function that is smooth over a panel.

    Within each panel, the weights move to Gauss-Legendre nodes so that their moments stay the same.
    """
    if len(thresholds) < 2 or not (span := thresholds[-1] - thresholds[0]):
        return thresholds, weights
    count = np.ceil(span / _PANEL)
    place = (thresholds - thresholds[0]) * (count / span)
    panel = np.minimum(np.floor(place), count - 1)
    panels, starts = np.unique(panel, return_index=True)
    if len(panels) * len(_PANEL_NODES) >= len(thresholds):
        return thresholds, weights
    terms = legendre.legvander(2 * (place - panel) - 1, len(_PANEL_NODES) - 1) * weights[:, None]
    nodes = thresholds[0] + (panels[:, None] + (_PANEL_NODES + 1) / 2) * (span / count)
    return nodes.ravel(), (np.add.reduceat(terms, starts) @ _TO_PANEL_NODES).ravel()


class Impact(NamedTuple):
    """What a test delivers, on average over the true lifts."""

    expected_impact: float  # E[gain × shipped]
    capped_impact: float  # the same with each gain capped at CAP
    ship_probability: float
    harm_probability: float  # ships, and the gain is negative, or below minus the margin
    winners_shipped: float  # the chance to ship, given that the gain is above that


def impact_of(truth: Distribution, chance: ShipChance, criterion: Criterion) -> Impact:
    """Average the chance to ship over the true lifts."""
    gain_sign, margin = criterion.gain_sign, criterion.accepted_harm
    lifts, weights = lift_nodes(truth, np.r_[chance.breaks(), -gain_sign * margin])
    ships, gains = chance(lifts), gain_sign * lifts
    shipped, wins = weights * ships, gains > -margin
    if isinstance(truth, Gaussian):
        probability, mean = _in_closed_form(truth, chance)
    else:
        probability, mean = float(shipped.sum()), shipped_mean(truth, lifts, weights, ships)
    return Impact(
        gain_sign * mean,
        float(shipped @ np.minimum(gains, CAP)),
        min(probability, 1.0),
        float(shipped[gains < -margin].sum()),
        float(shipped[wins].sum() / weights[wins].sum()) if wins.any() else math.nan,
    )


def _in_closed_form(truth: Gaussian, chance: ShipChance) -> tuple[float, float]:
    """Pananos's formulas for the chance to ship and E[lift × shipped], of a `normal_chance`."""
    error = float(chance.trial.unstandardise(np.ones(1))[0])
    spread = math.hypot(truth.sd, error)
    lead = (truth.centre - (chance.thresholds * error - 1)) / spread
    # Each tail is taken from its own side, so that a tiny chance keeps its digits.
    tails = np.where(lead > 0, -special.ndtr(-lead), special.ndtr(lead))
    ships = chance.start + chance.weights @ (lead > 0) + chance.weights @ tails
    density = chance.weights @ np.exp(-(lead**2) / 2) / math.sqrt(math.tau)
    return float(ships), float(truth.centre * ships + truth.sd**2 / spread * density)


def lift_nodes(lift: Distribution, breaks: Array) -> tuple[Array, Array]:
    """Lifts, in order, and weights that integrate over `lift` what is smooth between `breaks`."""
    # On the log odds of its own distribution function, no spike or tail needs special care.
    cuts = special.logit(lift.cdf(np.r_[breaks, -CAP, 0.0, CAP]))
    edges = np.unique(np.r_[_LOG_ODDS, cuts.clip(_LOG_ODDS[0], _LOG_ODDS[-1])])
    half = np.diff(edges)[:, None] / 2
    below = special.expit(edges[:-1, None] + half * (_LIFT_NODES + 1))
    weights = (half * _LIFT_WEIGHTS * below * (1 - below)).ravel()
    weights[[0, -1]] += special.expit(_LOG_ODDS[0])
    return lift.quantile(below.ravel()), weights


def shipped_mean(lift: Distribution, lifts: Array, weights: Array, ships: Array) -> float:
    """E[lift × shipped], from ordered nodes that integrate over `lift` and the chance at each."""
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


class Ceiling(NamedTuple):
    """What someone who knew every true lift would get."""

    impact: float
    capped: float
    share_above_cap: float  # of the impact, from gains above CAP


def ceiling_of(gain: Distribution) -> Ceiling:
    """E[max(gain, 0)], and what is left of it under the cap."""
    gains, weights = lift_nodes(gain, np.empty(0))
    whole = float(gain.expected_gain())
    modest = float(weights @ np.where((gains > 0) & (gains <= CAP), gains, 0))
    return Ceiling(whole, float(weights @ gains.clip(0, CAP)), max(1 - modest / whole, 0.0))
