"""Simulated tests of several treatments against one control, decided as an analysis decides.

True lifts are drawn from the prior that the analysis uses for several treatments:
lift_i = mu + sigma * s * (z_0 + z_i) / sqrt(2), where s is 1 for a Normal prior, and for a
Student-t s² = nu / chi²(nu).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from bettest.decision.case import Case
from bettest.decision.criterion import Criterion
from bettest.decision.review import WITHHOLDING_ON_PAIRS, decide
from bettest.decision.verdicts import SHIP, WITHHELD
from bettest.evidence.arms import is_clearly_nonzero
from bettest.evidence.likelihood import widened_for_small_arms
from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs, observed_lift, rows_of
from bettest.inference.normal import joint_lifts
from bettest.lookahead.design import Design
from bettest.lookahead.dropping import advise
from bettest.lookahead.impact import CAP, as_lift_prior
from bettest.lookahead.looks import Endings, ScoreScale
from bettest.lookahead.thresholds import scale_of
from bettest.values.distribution import Array, Distribution, Index, Mask
from bettest.values.policy import Look, StoppingPolicy
from bettest.values.priors import CorrelatedPrior, Prior, StudentT

_LIFTS_AT_ONCE = 4000  # which keeps the posteriors' arrays in the processor's cache
_EXACTLY = 1e-6  # the variance of a level that is known, as a share of that of an observed one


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


class Analyzed(NamedTuple):
    """What an analysis says of some tests. Data that it would refuse count as withheld."""

    verdict: Index
    candidate: Index
    wins: Mask  # a column a treatment


def simulate_arms(
    design: Design, criterion: Criterion, visitors: int, lifts: Array, rng: np.random.Generator
) -> Analyzed:
    """Run and analyze a test for each row of true lifts."""
    return _analyzed(criterion, *_one_look(design, visitors, lifts, rng))


def simulate_once(
    scale: ScoreScale, visitors: int, lifts: Array, rng: np.random.Generator, truth: Prior
) -> Endings:
    """How tests with one look end, with harm measured as `simulate_policy` measures it."""
    pairs, accepted = _one_look(scale.design, visitors, lifts, rng)
    found = _analyzed(replace(scale.criterion, method="normal"), pairs, accepted)
    ships = (found.verdict == SHIP).nonzero()[0]
    shipped = _Shipped(rows_of(pairs, ships), lifts[ships], found.candidate[ships])
    return _endings([(len(ships), len(lifts) - len(ships), 0)], [shipped], scale, truth)


def simulate_policy(
    policy: StoppingPolicy,
    lifts: Array,
    rng: np.random.Generator,
    truth: Prior,
    skipped: int = 0,
    lag: float = 0.0,
) -> Endings:
    """Follow a policy's advice on the day of each look, in a test for each row of true lifts.

    The lifts are drawn from `truth`. The first `skipped` looks give no verdict, and a dropped arm's
    traffic takes `lag` days to add to the others' information.
    """
    scale = scale_of(policy)
    criterion = replace(scale.criterion, method="normal")
    arms = _Arms.empty(scale.design, lifts)
    dropped_on, progress = np.full(lifts.shape, np.inf), np.zeros(len(lifts))
    counts, shipped = np.zeros((len(policy.looks), 3)), []
    counts[:skipped, 2] = len(lifts)
    before = Look(0, 0, None, None)
    for place, look in list(enumerate(policy.looks))[skipped:]:
        running, freed = np.isinf(dropped_on), (dropped_on + lag <= before.day) @ policy.split[1:]
        progress += (look.visitors - before.visitors) / (1 - freed)
        arms.grow(progress, running, rng)
        pairs, accepted = arms.likelihoods(rng)
        advice = advise(policy, pairs, progress, running)

        ready = advice.ships.nonzero()[0]
        wins = _analyzed(criterion, rows_of(pairs, ready), accepted[ready]).wins
        ships = ready[wins[np.arange(len(ready)), advice.leader[ready]]]
        shipped.append(_Shipped(rows_of(pairs, ships), lifts[ships], advice.leader[ships]))

        dropped_on[advice.drop & accepted[:, None]] = look.day
        going = np.isinf(dropped_on).any(axis=1) & ~advice.is_last
        going[ships] = False
        counts[place] = len(ships), (~going).sum() - len(ships), going.sum()
        if not going.any():
            break
        arms, lifts, before = arms.only(going), lifts[going], look
        dropped_on, progress = dropped_on[going], progress[going]
    return _endings(counts, shipped, scale, truth)


class _Shipped(NamedTuple):
    """Some tests as they shipped."""

    pairs: Pairs
    lifts: Array
    treatment: Index


def _endings(
    counts: ArrayLike, shipped: Sequence[_Shipped], scale: ScoreScale, truth: Prior
) -> Endings:
    """From the numbers of tests that ship, stop and continue at each look."""
    each_look, lifts, treatment = zip(*shipped, strict=True)
    pairs = type(each_look[0])(*np.concatenate(each_look, axis=1))
    chosen = np.arange(len(pairs[0])), np.concatenate(treatment)
    gains = scale.criterion.gain_sign * np.concatenate(lifts)[chosen]
    harms, tests = _chances_of_harm(scale, truth, pairs)[chosen], np.asarray(counts)[0].sum()
    ships, stops, continues = np.transpose(counts) / tests
    totals = (float(values.sum() / tests) for values in (gains, gains.clip(max=CAP), harms))
    return Endings(ships, stops, continues, *totals)


def _chances_of_harm(scale: ScoreScale, truth: Prior, pairs: Pairs) -> Array:
    """Each treatment's chance to be harmful, given its test's data and the control's true level.

    Too few tests ship harm to count them. These chances have the same mean, and a third of the
    noise.
    """
    design = scale.design
    if isinstance(pairs, CountPairs):
        # As effect sizes, rates have the same noise at every lift, even for a few conversions.
        rates = (pairs.treatment_conversions + 1 / 4) / (pairs.treatment_visitors + 1 / 2)
        means = design.level_at(design.relative_sd * design.effect_size(rates / design.level - 1))
        variances = (design.level * design.relative_sd) ** 2 / pairs.treatment_visitors
    else:
        means, variances = pairs.treatment_mean, pairs.treatment_variance
    known = MeanPairs(np.full(means.shape, design.level), _EXACTLY * variances, means, variances)
    prior, chances = CorrelatedPrior(lift=as_lift_prior(truth, design.level)), np.empty(means.shape)
    for rows in _batches(known, np.ones(len(means), dtype=bool)):
        gains = scale.criterion.gain(joint_lifts(prior, rows_of(known, rows)))
        chances[rows] = gains.cdf(0.0).reshape(len(rows), -1)
    return chances


def _one_look(
    design: Design, visitors: int, lifts: Array, rng: np.random.Generator
) -> tuple[Pairs, Mask]:
    arms = _Arms.empty(design, lifts)
    arms.grow(np.full(len(lifts), visitors), np.ones(lifts.shape, dtype=bool), rng)
    return arms.likelihoods(rng)


def _analyzed(criterion: Criterion, pairs: Pairs, accepted: Mask) -> Analyzed:
    verdict, candidate = np.full(len(accepted), WITHHELD), np.zeros(len(accepted), dtype=np.intp)
    wins = np.zeros(pairs[0].shape, dtype=bool)
    for rows in _batches(pairs, accepted):
        review = decide(Case(criterion, rows_of(pairs, rows)), WITHHOLDING_ON_PAIRS)
        verdict[rows], candidate[rows] = review.verdict, review.result.candidate
        wins[rows] = review.by_treatment == SHIP
    return Analyzed(verdict, candidate, wins)


def _batches(pairs: Pairs, wanted: Mask) -> list[Index]:
    """A batch's grid of scales must reach its largest lift, so like tests go together."""
    order = np.abs(observed_lift(pairs)).max(axis=1, initial=0).argsort()
    order, step = order[wanted[order]], _LIFTS_AT_ONCE // pairs[0].shape[1]
    return [order[start : start + step] for start in range(0, len(order), step)]


@dataclass(frozen=True)
class _Arms:
    """The data of simulated tests so far. Arrays have a row a test, and the control first."""

    design: Design
    levels: Array
    sizes: Array  # effective visitors
    totals: Array

    @classmethod
    def empty(cls, design: Design, lifts: Array) -> Self:
        levels = design.level_at(np.pad(lifts, [(0, 0), (1, 0)]))
        return cls(design, levels, np.zeros(levels.shape), np.zeros(levels.shape))

    def only(self, tests: Mask) -> Self:
        return type(self)(self.design, self.levels[tests], self.sizes[tests], self.totals[tests])

    def grow(self, visitors: Array, running: Mask, rng: np.random.Generator) -> None:
        """Bring the control and the running treatments to their shares of this many visitors."""
        design = self.design
        sizes = np.maximum(np.outer(design.effective(visitors), design.split).round(), 1)
        new = sizes - self.sizes
        new[:, 1:] *= running
        if design.sd is None:
            self.totals[:] += rng.binomial(new.astype(np.int64), self.levels.clip(0, 1))
        else:
            self.totals[:] += rng.normal(new * self.levels, design.sd * np.sqrt(new))
        self.sizes[:] += new

    def likelihoods(self, rng: np.random.Generator) -> tuple[Pairs, Mask]:
        """Each test's likelihoods as an analysis would have them, and whether it would accept."""
        design, sizes = self.design, self.sizes
        if design.sd is None:
            return CountPairs(*_against_control(self.totals, sizes)), np.ones(len(sizes), bool)
        # An analysis does not know the sd. It estimates each arm's, and widens those of small arms.
        means, units = self.totals / sizes, np.round(sizes / design.effective(1))
        degrees = np.maximum(units - 1, 1)
        variances = design.sd**2 / sizes * rng.chisquare(degrees) / degrees
        accepted = is_clearly_nonzero(means[:, 0], variances[:, 0]) & (units.min(axis=1) > 1)
        widened = widened_for_small_arms(means, variances, units)
        return MeanPairs(*_against_control(means, widened)), accepted


def _against_control(first: Array, second: Array) -> tuple[Array, ...]:
    """Two figures of each arm as the columns of pairs, with the control's repeated."""
    return np.broadcast_arrays(first[:, :1], second[:, :1], first[:, 1:], second[:, 1:])
