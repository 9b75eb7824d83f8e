"""The exact joint posterior of two conversion rates, and a prior's lift at a known baseline.

The density is prior(p) * prior(q | p) * Binomial(x0; n0, p) * Binomial(x1; n1, q), taken over the
log odds of the control's rate p and the treatment's q. `binomial` integrates both out to leave the
lift. Here they are kept, by one adaptive quadrature inside another.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bettest.inference.binomial import log_kept
from bettest.inference.quadrature import (
    FAR,
    REACH,
    Guess,
    Panels,
    prior_guess,
    spike_width,
    spread,
    tabulate,
    with_edges,
)
from bettest.inference.tabulated import IDENTITY, Link, Tabulated
from bettest.values.distribution import Array, Distribution, Floats, Index
from bettest.values.errors import BettestError
from bettest.values.priors import CorrelatedPrior, LiftFamily, Normal, Prior, StudentT, lift_prior

# In log odds: about the sd of a uniform rate, which no guess needs to exceed.
_WIDEST = 2.0
# The log odds of a Beta(a, b) rate have a tail of exp(a * y), which is negligible after this / a.
_TAIL_NATS = 20.0
# In nats, of a normalised density: what lies below needs no resolving.
_LOG_NEGLIGIBLE = -40.0
# Log odds past which a rate is 1 to within rounding.
_CERTAIN = 30.0
_ROWS_IN_CACHE = 512


def _log_odds(rate: Floats) -> Array:
    return cast(Array, special.logit(np.clip(rate, 0, 1)))


def _rate_slope(y: Floats) -> Array:
    return cast(Array, special.expit(y) * special.expit(-y))


def _log_rate(y: Floats) -> Array:
    """The log of the rate with these log odds."""
    return -np.log1p(np.exp(-y))


class Rates:
    """The factors of the joint density, by log odds and up to a constant.

    `y0` is the control's log odds, `y` any arm's, and `arm` is 0 for the control.
    """

    link = Link(special.expit, _log_odds, _rate_slope)

    def __init__(self, prior: Prior, arms: Sequence[tuple[Floats, Floats]]) -> None:
        """Each of the `arms` is its conversions and its visitors."""
        self.lift = prior.lift if isinstance(prior, CorrelatedPrior) else None
        self._rate = prior.control_rate
        self._hits, visitors = np.array(arms, dtype=float).T
        self._misses = visitors - self._hits
        has_prior = (np.arange(len(arms)) == 0) | (self.lift is None)
        a = self._hits + np.where(has_prior, self._rate.alpha, 1)
        b = self._misses + np.where(has_prior, self._rate.beta, 1)
        # Of each arm's log odds, from its own data.
        columns = np.log(a / b), np.sqrt(1 / a + 1 / b), _TAIL_NATS / a, _TAIL_NATS / b
        self.guesses = list(map(Guess, *columns))

    def shifted(self, y: Floats, t: Floats) -> Array:
        """The log odds of a rate that is e^t times as large, or FAR if it cannot be."""
        against = np.exp(-y - t) + np.expm1(-t)
        return cast(Array, -np.log(np.maximum(against, math.exp(-FAR))))

    def relative_slope(self, y: Floats) -> Array:
        """d log(rate) / dy."""
        return cast(Array, special.expit(-y))

    def log_likelihood(self, arm: int, y: Floats) -> Array:
        """Of an arm's counts."""
        return cast(Array, self._hits[arm] * _log_rate(y) + self._misses[arm] * _log_rate(-y))

    def log_control_prior(self, y0: Floats) -> Array:
        """The Beta prior."""
        return self._rate.alpha * _log_rate(y0) + self._rate.beta * _log_rate(-y0)

    def log_treatment_prior(self, y0: Floats, y: Floats) -> Array:
        """Given the control, under the truncated prior on the lift if there is one."""
        if self.lift is None:
            return self.log_control_prior(y)
        t = _log_rate(y) - _log_rate(y0)
        return self.lift.logpdf(np.expm1(t)) + t + _log_rate(-y) - log_kept(self.lift, np.exp(-y0))

    def spike(self, y0: Floats) -> Guess:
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

    def value(self, y: Floats) -> Array:
        return np.expm1(_log_rate(y) - _log_rate(self.axis(0.0)))

    def axis(self, lift: Floats) -> Array:
        return _log_odds(self.baseline * (1 + lift))

    def slope(self, y: Floats) -> Array:
        return _rate_slope(y) / self.baseline


class _Untruncated(Distribution):
    """A lift prior as it was stated. With nu of 1 or less, its centre stands in for its mean."""

    def __init__(self, lift: LiftFamily) -> None:
        self._lift = lift

    def pdf(self, x: ArrayLike) -> Array:
        return self._lift.pdf(x)

    def cdf(self, x: ArrayLike) -> Array:
        return self._lift.cdf(x)

    def quantile(self, q: ArrayLike) -> Array:
        return self._lift.quantile(q)

    def mean(self) -> Array:
        return cast(Array, self._lift.mu)

    def expected_loss(self) -> Array:
        lift, square = self._lift, self._lift.sigma**2
        if isinstance(lift, StudentT):
            if lift.nu <= 1:
                return cast(Array, math.inf)
            square = (lift.nu * square + lift.mu**2) / (lift.nu - 1)
        return np.maximum(square * lift.pdf(0.0) - lift.mu * lift.cdf(0.0), 0.0)


def lift_given(prior: Prior, baseline: float | None) -> Distribution:
    """The prior's lift when the control rate is known, or for a continuous metric (`None`)."""
    if baseline is None:
        return _Untruncated(lift_prior(prior))
    rates = Rates(prior, [(0, 0)])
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


class Joint:
    """The two rates' posterior. The control is arm 0, at log odds `y0`; the treatment is at `y`."""

    def __init__(self, rates: Rates) -> None:
        self._rates = rates
        self._own = rates.guesses
        self._shift = prior_guess(rates.lift).centre if rates.lift else 0.0
        self._control = tabulate(self._control_density, *self._control_axis(), factors=1)

    def _control_axis(self) -> tuple[Array, Floats, Floats]:
        own, treatment = self._own
        # The treatment can pull the control no further than to where it would put it.
        pulled = np.minimum(self._rates.shifted(treatment.centre, -self._shift), _CERTAIN)
        lowest = np.minimum(pulled, own.centre) + (own.low - own.centre) * 1.5 - 2 * own.sd
        highest = np.maximum(pulled, own.centre) + (own.high - own.centre) * 1.5 + 2 * own.sd
        width, reach = min(4 * own.sd, 2.0), REACH * own.sd
        edges = spread(own.centre - reach, own.centre + reach, own.centre, width, 6)
        lowest, highest = np.clip([lowest, highest], -FAR, FAR)
        edges = with_edges(edges, pulled, lowest=lowest, highest=highest)
        return edges, own.centre, width

    def _control_density(self, y0: Array, row: Index) -> Array:
        """The control's log density, and its rate as a factor."""
        evidence = np.hstack([panels.log_total for panels in self._given(y0.ravel())])
        density = self._log_control_alone(y0) + evidence.reshape(y0.shape)
        return np.array([density, self._rates.link.value(y0)])

    def _given(self, control: Array) -> Iterator[Panels]:
        """The treatment's posterior, with a row for each place of the control."""
        rates = self._rates
        for y0 in np.split(control, range(_ROWS_IN_CACHE, len(control), _ROWS_IN_CACHE)):

            def log_density(y: Array, row: Index, y0: Array = y0) -> Array:
                return np.asarray(self._log_treatment(y0[row, None], y)[None])

            spike, guess = rates.spike(y0), self._own[1]
            if isinstance(rates.lift, Normal):
                guess = guess.times(spike._replace(sd=spike.sd / 2**0.5))
            edges = spread(guess.low, guess.high, y0, spike.sd, 7)
            # The treatment needs room beyond the furthest place of the control.
            edges = with_edges(edges, y0, spike.centre, lowest=-FAR - 50, highest=FAR + 50)
            yield tabulate(log_density, edges, y0, spike.sd)

    def _log_control_alone(self, y0: Array) -> Array:
        return self._rates.log_control_prior(y0) + self._rates.log_likelihood(0, y0)

    def _log_treatment(self, y0: Array, y: Array) -> Array:
        return self._rates.log_treatment_prior(y0, y) + self._rates.log_likelihood(1, y)

    def _log_density(self, y0: Array, y: Array) -> Array:
        log_evidence = self._control.log_total[0]
        return cast(Array, self._log_control_alone(y0) - log_evidence + self._log_treatment(y0, y))

    @cached_property
    def _support(self) -> tuple[float, float]:
        """The range of the control that holds all that counts of its density."""
        logs, x = self._control.logs.ravel(), self._control.x.ravel()
        kept = (logs > logs.max() + _LOG_NEGLIGIBLE).nonzero()[0]
        return x[max(kept[0] - 1, 0)], x[min(kept[-1] + 1, len(x) - 1)]

    def level(self, arm: int) -> Tabulated:
        """The marginal of an arm's rate."""
        return Tabulated(self._treatment() if arm else self._control, self._rates.link)

    def _treatment(self) -> Panels:
        """The treatment's density, with the control integrated out at each of its places."""
        link = self._rates.link
        (lowest, highest), own = self._support, self._own[1]
        lower, median, upper = Tabulated(self._control, IDENTITY).quantile([0.16, 0.5, 0.84])
        sd = (upper - lower) / 2

        def log_density(y: Array, row: Index) -> Array:
            places = y.ravel()

            def over_control(y0: Array, row: Index) -> Array:
                return np.asarray(self._log_density(y0, places[row, None])[None])

            # The prior is a ridge, where the control is the treatment less the expected lift.
            ridge = np.clip(self._rates.shifted(places, -self._shift), lowest, highest)
            width = np.minimum(self._rates.spike(places).sd, 4 * sd)
            edges = spread(median - REACH * sd, median + REACH * sd, ridge, width, 4)
            edges = with_edges(edges, ridge, lowest=lowest, highest=highest)
            panels = tabulate(over_control, edges, ridge, width, floor=_LOG_NEGLIGIBLE)
            return np.array([panels.log_total.reshape(y.shape), link.value(y)])

        (given,) = self._given(np.array([median]))
        centre = given.x.ravel()[given.logs.argmax()]
        width = min(4 * own.sd, 4 * sd, 2.0)
        edges = spread(centre - REACH * own.sd, centre + REACH * own.sd, centre, width, 6)
        edges = with_edges(edges, lowest=-FAR, highest=FAR)
        panels = tabulate(log_density, edges, centre, width, factors=1)
        # This is the joint density integrated in the other order, so its total is known.
        if abs(panels.log_total[0]) > 1e-3:
            raise BettestError(
                "The data are so far from what the prior allows that the joint posterior cannot "
                "be resolved. Widen the prior on the lift, or use a Student-t."
            )
        return panels

    def pdf(self, arm: int, control: Array, treatment: Array) -> Array:
        """The joint density of the two rates."""
        link = self._rates.link
        with np.errstate(all="ignore"):
            y0, y = (
                link.axis(rate).clip(-FAR, FAR) for rate in np.broadcast_arrays(control, treatment)
            )
            density = np.exp(self._log_density(y0, y)) / (link.slope(y0) * link.slope(y))
        lowest, highest = self._support
        return np.where((y0 >= lowest) & (y0 <= highest), density, 0.0)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """Independent draws of both rates, (2, count)."""
        y0 = Tabulated(self._control, IDENTITY).quantile(rng.random(count))
        with np.errstate(all="ignore"):
            each = (Tabulated(panels, IDENTITY, panels.centre.shape) for panels in self._given(y0))
            y = [given.quantile(rng.random(given.shape)) for given in each]
        return np.asarray(self._rates.link.value(np.array([y0, np.hstack(y)])))
