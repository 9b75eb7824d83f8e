"""What a test delivers on average, for any distribution of the true lift."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from bettest.lookahead.shipping import ShipChance
from bettest.values.distribution import Array, Distribution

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
