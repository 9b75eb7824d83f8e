"""Each arm's factors of the joint model, on an unbounded axis for the arm's mean.

Given the control's mean the treatments are independent, so these factors serve any number of arms.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bettest.evidence.arms import Arm, Counts, Measurements
from bettest.inference.guesses import Guess, prior_guess, spike_width
from bettest.inference.quadrature import FAR, spread, tabulate, with_edges
from bettest.inference.tabulated import Link, Tabulated
from bettest.inference.truncation import log_kept
from bettest.values.distribution import Array, Distribution, Index, Numbers
from bettest.values.families import LiftFamily, StudentT
from bettest.values.priors import CorrelatedPrior, Prior, lift_prior


class Outcome(ABC):
    """`y` is a place on the axis, `y0` the control's, and `arm` an index with the control at 0."""

    lift: LiftFamily | None
    link: Link
    bounded: bool  # whether the mean has a ceiling
    guess: Guess  # of each arm's y, from its own data

    @abstractmethod
    def log_mean(self, y: Numbers) -> Numbers: ...

    @abstractmethod
    def shifted(self, y: Numbers, t: Numbers) -> Numbers:
        """The place of a mean that is e^t times as large, or FAR if it cannot be."""

    @abstractmethod
    def log_likelihood(self, arm: Numbers, y: Numbers) -> Numbers: ...

    @abstractmethod
    def log_control_prior(self, y0: Numbers) -> Numbers: ...

    @abstractmethod
    def log_treatment_prior(self, y0: Numbers, y: Numbers) -> Numbers: ...

    @abstractmethod
    def log_kept(self, y0: Numbers) -> Numbers:
        """The log share of the lift prior that truncation keeps."""

    def relative_slope(self, y: Numbers) -> Numbers:
        """d log(mean) / dy."""
        return special.expit(-y) if self.bounded else np.ones_like(y)

    def spike(self, y0: Numbers) -> Guess:
        """Where the prior puts a treatment, given the control, and how sharply."""
        if self.lift is None:
            return Guess(y0, np.full_like(y0, 2.0))
        core = prior_guess(self.lift)
        centre = np.minimum(self.shifted(y0, core.centre), np.maximum(y0, 0) + 5)
        return Guess(centre, np.minimum(spike_width(self.lift) / self.relative_slope(y0), 2.0))


def _log_odds(rate: Numbers) -> Numbers:
    return special.logit(np.clip(rate, 0, 1))


def _rate_slope(y: Numbers) -> Numbers:
    return special.expit(y) * special.expit(-y)


def _log(mean: Numbers) -> Numbers:
    return np.log(np.maximum(mean, 0.0))


class Rates(Outcome):
    """Conversions, on the log odds of the rate."""

    bounded = True
    link = Link(special.expit, _log_odds, _rate_slope)

    def __init__(self, prior: Prior, arms: Sequence[Counts]) -> None:
        self.lift = prior.lift if isinstance(prior, CorrelatedPrior) else None
        self._rate = prior.control_rate
        self._hits, visitors = np.array(arms, dtype=float).T
        self._misses = visitors - self._hits
        has_prior = (np.arange(len(arms)) == 0) | (self.lift is None)
        a = self._hits + np.where(has_prior, self._rate.alpha, 1)
        b = self._misses + np.where(has_prior, self._rate.beta, 1)
        self.guess = Guess(np.log(a / b), np.sqrt(1 / a + 1 / b), 20 / a, 20 / b)

    def log_mean(self, y: Numbers) -> Numbers:
        return -np.log1p(np.exp(-y))

    def shifted(self, y: Numbers, t: Numbers) -> Numbers:
        against = np.exp(-y - t) + np.expm1(-t)
        return -np.log(np.maximum(against, math.exp(-FAR)))

    def log_likelihood(self, arm: Numbers, y: Numbers) -> Numbers:
        return self._hits[arm] * self.log_mean(y) + self._misses[arm] * self.log_mean(-y)

    def log_control_prior(self, y0: Numbers) -> Numbers:
        return self._rate.alpha * self.log_mean(y0) + self._rate.beta * self.log_mean(-y0)

    def log_treatment_prior(self, y0: Numbers, y: Numbers) -> Numbers:
        if self.lift is None:
            return self.log_control_prior(y)
        t = self.log_mean(y) - self.log_mean(y0)
        return self.lift.logpdf(np.expm1(t)) + t + self.log_mean(-y) - self.log_kept(y0)

    def log_kept(self, y0: Numbers) -> Numbers:
        return 0.0 if self.lift is None else log_kept(self.lift, np.exp(-y0))


class Means(Outcome):
    """A continuous metric, on the log of its mean, with a flat prior on the control's."""

    bounded = False
    link = Link(np.exp, _log, np.exp)
    lift: LiftFamily

    def __init__(self, prior: Prior, arms: Sequence[Measurements]) -> None:
        self.lift = lift_prior(prior)
        self._observed = np.array([arm.mean for arm in arms])
        self._error = np.sqrt([arm.sd**2 / arm.visitors for arm in arms])
        typical = np.maximum(self._observed, self._error)
        sd = self._error / typical
        self.guess = Guess(np.log(typical), sd, np.where(sd > 1 / 9, 20, 50 * sd**2), 0 * sd)

    def log_mean(self, y: Numbers) -> Numbers:
        return y

    def shifted(self, y: Numbers, t: Numbers) -> Numbers:
        return y + t

    def log_likelihood(self, arm: Numbers, y: Numbers) -> Numbers:
        return -(((np.exp(y) - self._observed[arm]) / self._error[arm]) ** 2) / 2

    def log_control_prior(self, y0: Numbers) -> Numbers:
        return y0

    def log_treatment_prior(self, y0: Numbers, y: Numbers) -> Numbers:
        return self.lift.logpdf(np.expm1(y - y0)) + (y - y0)

    def log_kept(self, y0: Numbers) -> Numbers:
        return 0.0


def outcome_of(prior: Prior, arms: Sequence[Arm]) -> Outcome:
    counts = [arm for arm in arms if isinstance(arm, Counts)]
    if counts:
        return Rates(prior, counts)
    return Means(prior, [arm for arm in arms if isinstance(arm, Measurements)])


class _OverBaseline(NamedTuple):
    """The link from an outcome's axis to the lift over a known baseline."""

    outcome: Outcome
    baseline: float

    def value(self, y: Numbers) -> Numbers:
        log_mean = self.outcome.log_mean
        return np.expm1(log_mean(y) - log_mean(self.axis(0.0)))

    def axis(self, lift: Numbers) -> Numbers:
        return self.outcome.link.axis(self.baseline * (1 + lift))

    def slope(self, y: Numbers) -> Numbers:
        return self.outcome.link.slope(y) / self.baseline


class _Untruncated(Distribution):
    """A lift prior as it was stated. With nu of 1 or less, its centre stands in for its mean."""

    def __init__(self, lift: LiftFamily) -> None:
        self._lift = lift

    def pdf(self, x: ArrayLike) -> Numbers:
        return self._lift.pdf(x)

    def cdf(self, x: ArrayLike) -> Numbers:
        return self._lift.cdf(x)

    def quantile(self, q: ArrayLike) -> Numbers:
        return self._lift.quantile(q)

    def mean(self) -> Numbers:
        return self._lift.mu

    def expected_loss(self) -> Numbers:
        lift, square = self._lift, self._lift.sigma**2
        if isinstance(lift, StudentT):
            if lift.nu <= 1:
                return math.inf
            square = (lift.nu * square + lift.mu**2) / (lift.nu - 1)
        return max(float(square * lift.pdf(0.0) - lift.mu * lift.cdf(0.0)), 0.0)


def lift_given(prior: Prior, baseline: float | None) -> Distribution:
    """The prior's lift when the control rate is known, or for a continuous metric (`None`)."""
    if baseline is None:
        return _Untruncated(lift_prior(prior))
    outcome = Rates(prior, [Counts(0, 0)])
    lift = _OverBaseline(outcome, baseline)
    y0 = np.array([lift.axis(0.0)])

    def log_density(y: Array, row: Index) -> Array:
        density = outcome.log_treatment_prior(y0, y)
        return np.array([density, np.abs(lift.value(y))])

    spike = outcome.spike(y0)
    edges = spread(spike.low, spike.high, y0, spike.sd, 6)
    edges = with_edges(edges, y0, spike.centre, lowest=-FAR, highest=FAR)
    panels = tabulate(log_density, edges, y0, spike.sd, factors=1)
    return Tabulated(panels, Link(lift.value, lift.axis, lift.slope))
