"""Significance tests of one comparison or a batch: against the split, the prior or a given lift."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bettest.evidence.moments import TINY
from bettest.evidence.pairs import NO_COUNTS, CountPairs, MeanPairs, Pairs, as_means, rows_of
from bettest.inference import exact
from bettest.inference.normal import Gaussian
from bettest.values.distribution import Array, Distribution, Mask
from bettest.values.priors import Beta, CorrelatedPrior, FlatPrior, IndependentPrior, Prior

MISMATCH_BELOW = 0.001
_LIFT_TAIL = 0.005
_BASELINE_TAIL = 0.025
# The least parameter of a Beta under which a lift can be integrated with no data.
_LEAST_SHAPE = 0.2

# Quantiles of the prior that crowd into both tails, with the mass that each stands for.
_LEVELS = special.expit(np.linspace(-9, 9, 181))
_MASSES = _LEVELS * (1 - _LEVELS)
_MEDIAN = len(_LEVELS) // 2
# The prior's mass beyond one point, times the chance of the data there, bounds the predictive tail
# from below. So most data are cleared by the median (1/2 × 1.07% is over _LIFT_TAIL), and most
# of the rest by the point with 3.2% of the prior beyond it (3.2% × 16% is too).
_CLEARED_BY_MEDIAN = 2.3
_STEPS_TO_OUTER_POINT, _CLEARED_BY_OUTER_POINT = 34, 0.99
# A Beta-Binomial tail holds over a third of the prior's own tail beyond the observed rate.
_CLEARED_BY_PRIOR_TAIL = 0.1


def split_p_value(visitors: Array, split: ArrayLike) -> Array:
    """Pearson's test of each arm's visitors against its planned share. Arms are the first axis."""
    seen = np.transpose(visitors)
    expected = np.transpose(split) * (seen.sum(axis=-1, keepdims=True) + TINY)
    statistic = ((seen - expected) ** 2 / expected).sum(axis=-1)
    p_value: Array = special.chdtrc(len(visitors) - 1, statistic)
    return p_value


def lift_between_rates(rate: Beta) -> Distribution:
    """The lift, before any data, between two independent rates that have this prior."""
    return exact.posterior(IndependentPrior(_integrable(rate)), NO_COUNTS).lift


def _integrable(rate: Beta) -> Beta:
    return Beta(max(rate.alpha, _LEAST_SHAPE), max(rate.beta, _LEAST_SHAPE))


def lift_conflicts(prior: Prior, pairs: Pairs) -> Mask:
    """Whether the observed lift is in the outer 1% of what the prior predicts at this size."""
    lifts = _prior_lifts(prior, isinstance(pairs, CountPairs))
    with np.errstate(all="ignore"):
        deviate = _deviate(pairs, lifts[_MEDIAN])
        suspect: Mask = np.abs(deviate) > _CLEARED_BY_MEDIAN
        if suspect.any():
            side = 2 * (deviate > 0) - 1
            outer_point = lifts[_MEDIAN + _STEPS_TO_OUTER_POINT * side]
            suspect &= side * _deviate(pairs, outer_point) > _CLEARED_BY_OUTER_POINT
        if not suspect.any():
            return suspect
        chosen = rows_of(pairs, (suspect, None))
        masses = _MASSES
        if isinstance(chosen, CountPairs) and isinstance(prior, CorrelatedPrior):
            ceiling = chosen.control_visitors / chosen.control_conversions - 1
            masses = np.where(lifts < ceiling, masses, 1e-12)
            lifts = np.minimum(lifts, ceiling)
        below = (special.ndtr(_deviate(chosen, lifts)) * masses).sum(-1) / masses.sum(-1)
    conflict = np.array(suspect)
    conflict[suspect] = np.minimum(below, 1 - below) < _LIFT_TAIL
    return conflict


@lru_cache(maxsize=64)
def _prior_lifts(prior: Prior, conversions: bool) -> Array:
    """The lift at the prior's quantiles. Only a rate has a floor."""
    if not isinstance(prior, CorrelatedPrior):
        lifts = lift_between_rates(prior.control_rate).quantile(_LEVELS)
    else:
        lost = prior.lift.cdf(-1.0) if conversions else 0.0
        lifts = prior.lift.quantile(lost + (1 - lost) * _LEVELS)
    return np.asarray(np.clip(lifts, 1e-15 - 1 if conversions else -1e15, 1e15))


def lift_without_prior(pairs: Pairs, near: float) -> Gaussian:
    """Each lift by the data alone, as a Gaussian that is right about which side of `near` it is on.

    Its chance to be on the other side is the p-value of a one-sided test, which holds for rare
    events and for a control of zero. Its spread is only a rough standard error.
    """
    control, control_variance, _, treatment_variance = as_means(pairs)
    with np.errstate(all="ignore"):
        deviate = np.nan_to_num(_deviate(pairs, near))
        error = np.sqrt(control_variance + treatment_variance) / np.abs(control)
    error = np.nan_to_num(error, nan=1.0).clip(1e-9, 1.0)
    return Gaussian(np.ravel(near + deviate * error), np.ravel(error))


def _deviate(pairs: Pairs, lift: Array | float) -> Array:
    """How far the data lie above a true lift, as a standard normal deviate."""
    if isinstance(pairs, MeanPairs):
        control, control_variance, treatment, variance = pairs
        ratio = 1 + np.sign(np.where(control == 0, treatment, control)) * lift
        error = np.sqrt(variance + ratio**2 * control_variance)
        return np.asarray((treatment - ratio * control) / error)
    # The signed root of the deviance keeps to the normal tails even for a few conversions.
    (x0, n0, x1, n1), ratio = pairs, np.maximum(1 + lift, 1e-15)
    # The control's likeliest rate, given the ratio, is the root of a quadratic.
    linear = (n1 + x0) * ratio + n0 + x1
    rate = 2 * (x0 + x1) / (linear + np.sqrt(abs(linear**2 - 4 * (n0 + n1) * (x0 + x1) * ratio)))
    deviance = np.zeros(())
    for hits, visitors, fitted in ((x0, n0, rate), (x1, n1, rate * ratio)):
        expected = visitors * fitted
        hits = hits + np.minimum(np.maximum(expected - hits, -0.5), 0.5)  # continuity correction
        for seen, due in ((hits, expected), (visitors - hits, abs(visitors - expected))):
            deviance = deviance + seen * np.log((seen + TINY) / (due + TINY))
    return np.asarray(np.copysign(np.sqrt(2 * abs(deviance)), x1 * n0 - ratio * x0 * n1))


def baseline_conflicts(prior: Prior, pairs: Pairs) -> Mask:
    """Whether the control's count is outside the central 95% of an informative prior's."""
    rate = prior.control_rate
    if isinstance(pairs, MeanPairs) or not rate.informative:
        return np.zeros(np.shape(pairs[0]), dtype=bool)
    hits, visitors = pairs.control_conversions, pairs.control_visitors
    low = rate.cdf((hits + 1) / (visitors + 1)) < _CLEARED_BY_PRIOR_TAIL
    high = rate.cdf(hits / (visitors + 1)) > 1 - _CLEARED_BY_PRIOR_TAIL
    suspect: Mask = low | high
    if not suspect.any():
        return suspect
    # P(count <= x) is the chance that the rate is below a Beta(x + 1, n - x) variable. A Beta(a, b)
    # is the posterior of a flat prior after a - 1 conversions of a + b - 2 visitors.
    hits, visitors, low = np.array([hits, visitors, low])[:, suspect]
    rate = _integrable(rate)
    counts = np.broadcast_arrays(
        rate.alpha - 1, rate.alpha + rate.beta - 2, hits + low - 1, visitors - 1
    )
    lift = exact.posterior(FlatPrior(), CountPairs(*counts)).lift
    conflict = np.array(suspect)
    conflict[suspect] = low * lift.prob_above(0.0) + (1 - low) * lift.cdf(0.0) < _BASELINE_TAIL
    return conflict
