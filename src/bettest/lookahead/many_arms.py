"""Simulated tests of several treatments against one control, decided as an analysis decides.

True lifts are drawn from the prior that the analysis uses for several treatments:
lift_i = mu + sigma * s * (z_0 + z_i) / sqrt(2), where s is 1 for a Normal prior, and for a
Student-t s² = nu / chi²(nu).
"""

import math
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
from bettest.lookahead.design import Design
from bettest.lookahead.dropping import advise
from bettest.lookahead.impact import CAP
from bettest.lookahead.looks import Endings
from bettest.lookahead.thresholds import scale_of
from bettest.values.distribution import Array, Distribution, Index, Mask
from bettest.values.policy import Look, StoppingPolicy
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


class Analyzed(NamedTuple):
    """What an analysis says of some tests. Data that it would refuse count as withheld."""

    verdict: Index
    candidate: Index
    wins: Mask  # a column a treatment
    chance_of_harm: Array  # that too, under the true prior if one was given


def simulate_arms(
    design: Design,
    criterion: Criterion,
    visitors: int,
    lifts: Array,
    rng: np.random.Generator,
    truth: Prior | None = None,
) -> Analyzed:
    """Run and analyze a test for each row of true lifts."""
    arms = _Arms.empty(design, lifts)
    arms.grow(np.full(len(lifts), visitors), np.ones(lifts.shape, dtype=bool), rng)
    return _analyzed(criterion, *arms.likelihoods(rng), truth)


def simulate_once(
    design: Design,
    criterion: Criterion,
    visitors: int,
    lifts: Array,
    rng: np.random.Generator,
    truth: Prior,
) -> Endings:
    """How tests with one look end, with harm measured as `simulate_policy` measures it."""
    found = simulate_arms(design, criterion, visitors, lifts, rng, truth)
    ships = found.verdict == SHIP
    shipped = ships.nonzero()[0], found.candidate[ships]
    gains = criterion.gain_sign * lifts[shipped]
    return _endings([(ships.sum(), (~ships).sum(), 0)], gains, found.chance_of_harm[shipped])


def simulate_policy(
    policy: StoppingPolicy,
    lifts: Array,
    rng: np.random.Generator,
    truth: Prior,
    skipped: int = 0,
    lag: float = 0.0,
) -> Endings:
    """Follow a policy's advice on the day of each look, in a test for each row of true lifts.

    Too few tests ship harm to count them. Each that ships adds its posterior chance of harm under
    the `truth`, which has the same mean and a tenth of the noise. The first `skipped` looks give no
    verdict, and a dropped arm's traffic takes `lag` days to add to the others' information.
    """
    scale = scale_of(policy)
    criterion = replace(scale.criterion, method="normal")
    arms, gains = _Arms.empty(scale.design, lifts), criterion.gain_sign * lifts
    dropped_on, progress = np.full(lifts.shape, np.inf), np.zeros(len(lifts))
    counts, shipped_gains, harms = np.zeros((len(policy.looks), 3)), [], []
    counts[:skipped, 2] = len(lifts)
    before = Look(0, 0, None, None)
    for place, look in list(enumerate(policy.looks))[skipped:]:
        running, freed = np.isinf(dropped_on), (dropped_on + lag <= before.day) @ policy.split[1:]
        progress += (look.visitors - before.visitors) / (1 - freed)
        arms.grow(progress, running, rng)
        pairs, accepted = arms.likelihoods(rng)
        advice = advise(policy, pairs, progress, running)

        ready = advice.ships.nonzero()[0]
        found = _analyzed(criterion, rows_of(pairs, ready), accepted[ready], truth)
        leader = np.arange(len(ready)), advice.leader[ready]
        ships = ready[found.wins[leader]]
        shipped_gains.append(gains[ships, advice.leader[ships]])
        harms.append(found.chance_of_harm[leader][found.wins[leader]])

        dropped_on[advice.drop & accepted[:, None]] = look.day
        going = np.isinf(dropped_on).any(axis=1) & ~advice.is_last
        going[ships] = False
        counts[place] = len(ships), (~going).sum() - len(ships), going.sum()
        if not going.any():
            break
        arms, gains, before = arms.only(going), gains[going], look
        dropped_on, progress = dropped_on[going], progress[going]
    return _endings(counts, np.concatenate(shipped_gains), np.concatenate(harms))


def _endings(counts: ArrayLike, gains: Array, harms: Array) -> Endings:
    """From the tests that ship, stop and continue at each look, and the shipped ones' figures."""
    tests = np.asarray(counts)[0].sum()
    ships, stops, continues = np.transpose(counts) / tests
    totals = (float(values.sum() / tests) for values in (gains, gains.clip(max=CAP), harms))
    return Endings(ships, stops, continues, *totals)


def _analyzed(criterion: Criterion, pairs: Pairs, accepted: Mask, truth: Prior | None) -> Analyzed:
    tests, treatments = shape = pairs[0].shape
    found = Analyzed(
        np.full(tests, WITHHELD), np.zeros(tests, np.intp), np.zeros(shape, bool), np.zeros(shape)
    )
    # A batch's grid of scales must reach its largest lift, so like tests go together.
    order = np.abs(observed_lift(pairs)).max(axis=1, initial=0).argsort()
    order, step = order[accepted[order]], _LIFTS_AT_ONCE // treatments
    for start in range(0, len(order), step):
        rows = order[start : start + step]
        case = Case(criterion, rows_of(pairs, rows))
        review = decide(case, WITHHOLDING_ON_PAIRS)
        found.verdict[rows], found.candidate[rows] = review.verdict, review.result.candidate
        found.wins[rows] = review.by_treatment == SHIP
        if truth is not None:
            (lifts,) = (case if truth == criterion.prior else case.under(truth)).lifts
            found.chance_of_harm[rows] = criterion.gain(lifts).cdf(0.0).reshape(-1, treatments)
    return found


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
