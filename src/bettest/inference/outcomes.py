"""The factors of the two-arm Binomial model on the log odds of the rates, and a prior's lift."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bettest.evidence.arms import Counts
from bettest.inference.guesses import Guess, prior_guess, spike_width
from bettest.inference.quadrature import FAR, spread, tabulate, with_edges
from bettest.inference.tabulated import Link, Tabulated
from bettest.inference.truncation import log_kept
from bettest.values.distribution import Array, Distribution, Index, Numbers
from bettest.values.families import LiftFamily, StudentT
from bettest.values.priors import CorrelatedPrior, Prior, lift_prior

# In log odds: about the sd of a uniform rate, which no guess needs to exceed.
_WIDEST = 2.0
# The log odds of a Beta(a, b) rate have a tail of exp(a * y), which is negligible after this / a.
_TAIL_NATS = 20.0


def _log_odds(rate: Numbers) -> Numbers:
    return special.logit(np.clip(rate, 0, 1))


def _rate_slope(y: Numbers) -> Numbers:
    return special.expit(y) * special.expit(-y)


def log_rate(y: Numbers) -> Numbers:
    """The log of the rate with these log odds."""
    return -np.log1p(np.exp(-y))


class Rates:
    """`y0` is the control's log odds, `y` any arm's, and `arm` is 0 for the control.

    Densities are by log odds, and up to a constant.
    """

    link = Link(special.expit, _log_odds, _rate_slope)

    def __init__(self, prior: Prior, arms: Sequence[Counts]) -> None:
        self.lift = prior.lift if isinstance(prior, CorrelatedPrior) else None
        self._rate = prior.control_rate
        self._hits, visitors = np.array(arms, dtype=float).T
        self._misses = visitors - self._hits
        has_prior = (np.arange(len(arms)) == 0) | (self.lift is None)
        a = self._hits + np.where(has_prior, self._rate.alpha, 1)
        b = self._misses + np.where(has_prior, self._rate.beta, 1)
        # Of each arm's log odds, from its own data.
        self.guess = Guess(np.log(a / b), np.sqrt(1 / a + 1 / b), _TAIL_NATS / a, _TAIL_NATS / b)

    def shifted(self, y: Numbers, t: Numbers) -> Numbers:
        """The log odds of a rate that is e^t times as large, or FAR if it cannot be."""
        against = np.exp(-y - t) + np.expm1(-t)
        return -np.log(np.maximum(against, math.exp(-FAR)))

    def relative_slope(self, y: Numbers) -> Numbers:
        """d log(rate) / dy."""
        return special.expit(-y)

    def log_likelihood(self, arm: int, y: Numbers) -> Numbers:
        return self._hits[arm] * log_rate(y) + self._misses[arm] * log_rate(-y)

    def log_control_prior(self, y0: Numbers) -> Numbers:
        return self._rate.alpha * log_rate(y0) + self._rate.beta * log_rate(-y0)

    def log_treatment_prior(self, y0: Numbers, y: Numbers) -> Numbers:
        if self.lift is None:
            return self.log_control_prior(y)
        t = log_rate(y) - log_rate(y0)
        return self.lift.logpdf(np.expm1(t)) + t + log_rate(-y) - log_kept(self.lift, np.exp(-y0))

    def spike(self, y0: Numbers) -> Guess:
        """Where the prior puts the treatment, given the control, and how sharply."""
        if self.lift is None:
            return Guess(y0, np.full_like(y0, _WIDEST))
        # A prior centred past the ceiling leaves its mass a little beyond the control.
        highest = np.maximum(y0, 0) + 2.5 * _WIDEST
        centre = np.minimum(self.shifted(y0, prior_guess(self.lift).centre), highest)
        return Guess(centre, np.minimum(spike_width(self.lift) / self.relative_slope(y0), _WIDEST))


class _OverBaseline(NamedTuple):
    """The link from a rate's log odds to its lift over a known baseline."""

    baseline: float

    def value(self, y: Numbers) -> Numbers:
        return np.expm1(log_rate(y) - log_rate(self.axis(0.0)))

    def axis(self, lift: Numbers) -> Numbers:
        return _log_odds(self.baseline * (1 + lift))

    def slope(self, y: Numbers) -> Numbers:
        return _rate_slope(y) / self.baseline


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
    rates = Rates(prior, [Counts(0, 0)])
    lift = _OverBaseline(baseline)
    y0 = np.array([lift.axis(0.0)])

    def log_density(y: Array, row: Index) -> Array:
        density = rates.log_treatment_prior(y0, y)
        return np.array([density, np.abs(lift.value(y))])

    spike = rates.spike(y0)
    edges = spread(spike.low, spike.high, y0, spike.sd, 6)
    edges = with_edges(edges, y0, spike.centre, lowest=-FAR, highest=FAR)
    panels = tabulate(log_density, edges, y0, spike.sd, factors=1)
    return Tabulated(panels, Link(lift.value, lift.axis, lift.slope))
