"""Tests of the data against the plan and the prior, for one comparison or a batch."""

from functools import lru_cache

import numpy as np
from scipy import special

from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs, rows_of
from bettest.inference import exact
from bettest.inference.binomial import Shapes
from bettest.values.distribution import Array, Numbers
from bettest.values.families import Beta
from bettest.values.priors import CorrelatedPrior, Prior
from bettest.values.split import Split

MISMATCH_BELOW = 0.001
_LIFT_TAIL = 0.005
_BASELINE_TAIL = 0.025

# Quantiles that crowd into both tails, with the mass that each stands for.
_LEVELS = special.expit(np.linspace(-9, 9, 181))
_MEDIAN = len(_LEVELS) // 2
_MASSES = _LEVELS * (1 - _LEVELS)


def split_p_value(visitors: Numbers, split: Split) -> Numbers:
    """Pearson's test of each arm's visitors (the first axis) against the planned split."""
    return chi_square_tail(split_statistic(visitors, split), split)


def split_statistic(visitors: Numbers, split: Split) -> Numbers:
    total = sum(visitors)
    return sum(
        (seen - share * total) ** 2 / (share * total)
        for seen, share in zip(visitors, split, strict=True)
    )


def chi_square_tail(statistic: Numbers, split: Split) -> Numbers:
    return special.chdtrc(len(split) - 1, statistic)


def lift_conflicts(prior: Prior, pairs: Pairs) -> Numbers:
    """Whether the observed lift is in the outer 1% of what the prior predicts at this size."""
    ratios = _prior_ratios(prior)
    with np.errstate(all="ignore"):
        # Most data are cleared by one point of the prior, as the mass beyond it bounds the tail:
        # half of the prior times a 1.07% chance, or 3.2% of it times a 16% chance.
        side = _deviation(pairs, ratios[_MEDIAN])
        suspect = np.abs(side) > 2.3
        if suspect.any():
            side = 2 * (side > 0) - 1
            suspect &= side * _deviation(pairs, ratios[_MEDIAN + 34 * side]) > 0.99
        if not suspect.any():
            return suspect
        chosen = rows_of(pairs, (suspect, None))
        masses = _MASSES
        if isinstance(chosen, CountPairs) and isinstance(prior, CorrelatedPrior):
            ceiling = chosen.control_visitors / chosen.control_conversions
            masses = np.where(ratios < ceiling, masses, 1e-12)
            ratios = np.minimum(ratios, ceiling)
        below = (special.ndtr(_deviation(chosen, ratios)) * masses).sum(-1) / masses.sum(-1)
    conflict = np.array(suspect)
    conflict[suspect] = np.minimum(below, 1 - below) < _LIFT_TAIL
    return conflict


@lru_cache(maxsize=64)
def _prior_ratios(prior: Prior) -> Array:
    """1 + lift at the prior's quantiles."""
    if isinstance(prior, CorrelatedPrior):
        lost = prior.lift.cdf(-1.0)
        lifts = prior.lift.quantile(lost + (1 - lost) * _LEVELS)
    else:
        lifts = exact.of_shapes(Shapes(*_shapes(prior.control_rate) * 2), None).lift.quantile(
            _LEVELS
        )
    ratios: Array = np.clip(1 + lifts, 1e-15, 1e15)
    return ratios


def _deviation(pairs: Pairs, ratio: Numbers) -> Numbers:
    """How far the data lie above a true ratio, as a standard normal deviate."""
    if isinstance(pairs, MeanPairs):
        control, control_variance, treatment, variance = pairs
        return (treatment - ratio * control) / np.sqrt(variance + ratio**2 * control_variance)
    # The signed root of the deviance keeps to the normal tails even for a few conversions.
    x0, n0, x1, n1 = pairs
    linear = (n1 + x0) * ratio + n0 + x1
    rate = 2 * (x0 + x1) / (linear + np.sqrt(abs(linear**2 - 4 * (n0 + n1) * (x0 + x1) * ratio)))
    deviance = 0.0
    for hits, visitors, fitted in ((x0, n0, rate), (x1, n1, rate * ratio)):
        expected = visitors * fitted
        hits = hits + np.minimum(np.maximum(expected - hits, -0.5), 0.5)  # counts are whole
        for seen, due in ((hits, expected), (visitors - hits, abs(visitors - expected))):
            deviance += seen * np.log((seen + 1e-300) / (due + 1e-300))
    return np.copysign(np.sqrt(2 * abs(deviance)), x1 * n0 - ratio * x0 * n1)


def baseline_conflicts(prior: Prior, pairs: Pairs) -> Numbers:
    """Whether the control's count is outside the central 95% of an informative prior's."""
    rate = prior.control_rate
    if isinstance(pairs, MeanPairs) or not rate.informative:
        return np.zeros(np.shape(pairs[0]), dtype=bool)
    hits, visitors = pairs.control_conversions, pairs.control_visitors
    # A Beta-Binomial tail holds over a third of the prior's tail beyond these rates.
    low = rate.cdf((hits + 1) / (visitors + 1)) < 0.1
    suspect = low | (rate.cdf(hits / (visitors + 1)) > 0.9)
    if not suspect.any():
        return suspect
    # P(count <= x) is the chance that the rate is below a Beta(x + 1, n - x) variable.
    hits, visitors, low = np.array([hits, visitors, low])[:, suspect]
    shapes = np.broadcast_arrays(*_shapes(rate), hits + low, visitors - hits + 1 - low)
    lift = exact.of_shapes(Shapes(*shapes), None).lift
    conflict = np.array(suspect)
    tail = low * lift.prob_above(0.0) + (1 - low) * lift.cdf(0.0)
    conflict[suspect] = tail < _BASELINE_TAIL
    return conflict


def _shapes(rate: Beta) -> tuple[float, float]:
    """A Beta's parameters, raised to where it can be integrated with no data."""
    return max(rate.alpha, 0.2), max(rate.beta, 0.2)
