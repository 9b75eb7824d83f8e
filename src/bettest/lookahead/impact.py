"""What a test delivers on average, for any distribution of the true lift."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from bettest.lookahead.shipping import Hurdles
from bettest.values.distribution import Array, Distribution, gain_of

CAP = 1.0  # a gain of +100%
_NODES, _WEIGHTS = legendre.leggauss(8)
_LOG_ODDS = np.r_[-25, -20, np.arange(-16, 17, 2), 20, 25]


class Impact(NamedTuple):
    expected_impact: float  # E[gain × shipped]
    capped_impact: float  # the same with each gain capped at CAP
    ship_probability: float
    harm_probability: float  # ships, and the gain is negative
    winners_shipped: float  # the chance to ship, given that the gain is positive


def lift_nodes(lift: Distribution, turns: Array) -> tuple[Array, Array]:
    """Values and weights that integrate against `lift` what is smooth between `turns`."""
    # On the log odds of its own distribution function, no spike or tail needs special care.
    cuts = special.logit(lift.cdf(np.r_[turns, 0.0, CAP]))
    edges = np.unique(np.r_[_LOG_ODDS, cuts.clip(_LOG_ODDS[0], _LOG_ODDS[-1])])
    half = np.diff(edges)[:, None] / 2
    below = special.expit(edges[:-1, None] + half * (_NODES + 1))
    weights = (half * _WEIGHTS * below * (1 - below)).ravel()
    weights[[0, -1]] += special.expit(_LOG_ODDS[0])
    return lift.quantile(below.ravel()), weights


def impact_of(lift: Distribution, chance: Hurdles, lower_is_better: bool) -> Impact:
    lifts, weights = lift_nodes(lift, chance.turns())
    ships = chance(lifts)
    found = tally(-lifts if lower_is_better else lifts, weights, ships)
    shipped = mean_of(lift, lifts, weights, ships)
    return found._replace(expected_impact=-shipped if lower_is_better else shipped)


def mean_of(lift: Distribution, lifts: Array, weights: Array, ships: Array) -> float:
    """E[lift × shipped], from what `lift_nodes` gave and the chance to ship at each."""
    within = float(weights @ (lifts * ships))
    # Without a ceiling on the lift, a very heavy tail keeps part of the mean past the last node.
    beyond = lift.expected_gain() - weights @ np.maximum(lifts, 0)
    if beyond < 1e-5 * lift.expected_gain() or ships[-1] < 1e-6:
        return within
    return within + float(beyond * ships[-1])


def tally(gains: Array, weights: Array, ships: Array) -> Impact:
    """From weighted true gains, and the chance that each ships."""
    shipped, wins = weights * ships, gains > 0
    return Impact(
        float(shipped @ gains),
        float(shipped @ np.minimum(gains, CAP)),
        min(float(shipped.sum()), 1.0),
        float(shipped[gains < 0].sum()),
        float(shipped[wins].sum() / weights[wins].sum()) if wins.any() else np.nan,
    )


class Ceiling(NamedTuple):
    """What someone who knew every true lift would get."""

    impact: float
    capped: float
    share_above_cap: float  # of the impact, from gains above CAP


def ceiling_of(lift: Distribution, lower_is_better: bool) -> Ceiling:
    gain = gain_of(lift, lower_is_better)
    gains, weights = lift_nodes(gain, np.empty(0))
    whole = float(gain.expected_gain())
    modest = float(weights @ np.where((gains > 0) & (gains <= CAP), gains, 0))
    return Ceiling(whole, float(weights @ gains.clip(0, CAP)), max(1 - modest / whole, 0.0))
