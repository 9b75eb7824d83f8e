"""Simulated tests of several treatments against one control, decided as an analysis decides.

True lifts are drawn from the prior that the analysis uses for several treatments:
lift_i = mu + sigma * s * (z_0 + z_i) / sqrt(2), where s is 1 for a Normal prior, and for a
Student-t s² = nu / chi²(nu).
"""

import math

import numpy as np

from bettest.decision.case import Case
from bettest.decision.criterion import Criterion
from bettest.decision.review import WITHHOLDING_ON_PAIRS, decide
from bettest.decision.verdicts import WITHHELD
from bettest.evidence.arms import is_clearly_nonzero
from bettest.evidence.likelihood import widened_for_small_arms
from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs, rows_of
from bettest.lookahead.design import Design
from bettest.values.distribution import Array, Distribution, Index, Mask
from bettest.values.priors import CorrelatedPrior, Prior, StudentT

_LIFTS_AT_ONCE = 4000  # which keeps the posteriors' arrays in the processor's cache


def draw_lifts(
    prior: Prior, margin: Distribution, shape: tuple[int, int], rng: np.random.Generator
) -> Array:
    """True lifts (tests, treatments), each with the distribution `margin`."""
    if shape[1] == 1 or not isinstance(prior, CorrelatedPrior):
        return np.asarray(margin.quantile(rng.random(shape)))
    tests, lift = shape[0], prior.lift
    standard = (rng.standard_normal((tests, 1)) + rng.standard_normal(shape)) / math.sqrt(2)
    if isinstance(lift, StudentT):
        standard *= np.sqrt(lift.nu / rng.chisquare(lift.nu, (tests, 1)))
    # By way of the ranks, a lift that would take a rate past 0 or 1 is truncated as `margin` is.
    return np.asarray(margin.quantile(lift.cdf(lift.mu + lift.sigma * standard)))


def simulate_arms(
    design: Design, criterion: Criterion, visitors: int, lifts: Array, rng: np.random.Generator
) -> tuple[Index, Index]:
    """Run and analyze a test for each row of true lifts: its verdict, and its candidate.

    Data that an analysis would refuse count as withheld.
    """
    pairs, accepted = _simulated_data(design, visitors, lifts, rng)
    verdict, candidate = np.full(len(lifts), WITHHELD), np.zeros(len(lifts), dtype=np.intp)
    # A batch's grid of scales must reach its largest lift, so like tests go together.
    tests = np.abs(lifts).max(axis=1).argsort()
    tests, step = tests[accepted[tests]], _LIFTS_AT_ONCE // lifts.shape[1]
    for start in range(0, len(tests), step):
        rows = tests[start : start + step]
        review = decide(Case(criterion, rows_of(pairs, rows)), WITHHOLDING_ON_PAIRS)
        verdict[rows], candidate[rows] = review.verdict, review.result.candidate
    return verdict, candidate


def _simulated_data(
    design: Design, visitors: int, lifts: Array, rng: np.random.Generator
) -> tuple[Pairs, Mask]:
    """Each test's likelihoods as an analysis would have them, and whether it would accept them."""
    levels = design.level_at(np.pad(lifts, [(0, 0), (1, 0)]))
    sizes = np.maximum(np.round(np.multiply(design.split, design.effective(visitors))), 1)
    sizes = np.broadcast_to(sizes, levels.shape)
    if design.sd is None:
        hits = rng.binomial(sizes.astype(np.int64), levels.clip(0, 1)).astype(float)
        return CountPairs(*_against_control(hits, sizes)), np.ones(len(lifts), dtype=bool)

    # An analysis does not know the sd. It estimates each arm's, and allows for that in small arms.
    means = rng.normal(levels, design.sd / np.sqrt(sizes))
    units = np.round(sizes / design.effective(1))
    degrees = np.maximum(units - 1, 1)
    variances = design.sd**2 / sizes * rng.chisquare(degrees) / degrees
    accepted = is_clearly_nonzero(means[:, 0], variances[:, 0]) & (units.min(axis=1) > 1)
    widened = widened_for_small_arms(means, variances, units)
    return MeanPairs(*_against_control(means, widened)), accepted


def _against_control(first: Array, second: Array) -> tuple[Array, ...]:
    """Two figures of each arm as the columns of pairs, with the control's repeated."""
    return np.broadcast_arrays(first[:, :1], second[:, :1], first[:, 1:], second[:, 1:])
