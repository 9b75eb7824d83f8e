"""The normal approximation that most platforms compute: the delta method and a lift prior."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs, as_means, lift_with_error
from bettest.inference.guesses import Guess, unbounded_axis
from bettest.inference.quadrature import tabulate
from bettest.inference.related_normal import RelatedEstimates
from bettest.inference.tabulated import IDENTITY, Tabulated
from bettest.values.distribution import Array, Distribution, Index, Numbers
from bettest.values.errors import BettestError
from bettest.values.families import LiftFamily, Normal
from bettest.values.priors import CorrelatedPrior, Prior, lift_prior

_UNDEFINED = (
    "The normal approximation is undefined here: the delta method has no standard error when an "
    "arm has no conversions or every visitor converts. Use the exact method."
)


@dataclass(frozen=True, repr=False, eq=False)
class Gaussian(Distribution):
    """A Normal distribution, or a batch of them."""

    centre: Numbers
    sd: Numbers

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.centre)

    def __getitem__(self, index: Any) -> "Gaussian":
        return Gaussian(self.centre[index], np.broadcast_to(self.sd, self.shape)[index])

    def pdf(self, x: ArrayLike) -> Numbers:
        return np.exp(-((np.subtract(x, self.centre) / self.sd) ** 2) / 2) / (
            self.sd * math.tau**0.5
        )

    def cdf(self, x: ArrayLike) -> Numbers:
        return special.ndtr(np.subtract(x, self.centre) / self.sd)

    def prob_above(self, x: ArrayLike = 0.0) -> Numbers:
        return special.ndtr(np.subtract(self.centre, x) / self.sd)

    def quantile(self, q: ArrayLike) -> Numbers:
        return self.centre + self.sd * special.ndtri(q)

    def mean(self) -> Numbers:
        return self.centre

    def expected_loss(self) -> Numbers:
        return np.maximum(self.sd**2 * self.pdf(0.0) - self.centre * self.cdf(0.0), 0.0)

    def _mass_below_shortest(self, mass: float) -> Numbers:
        return np.full(self.shape, (1 - mass) / 2)


def is_defined(prior: Prior, pairs: Pairs) -> Numbers:
    """Where `posterior` has an answer."""
    return lift_with_error(arm_estimates(prior, pairs))[1] > 0


def posterior(prior: Prior, pairs: Pairs) -> Distribution:
    """The lift of each comparison on its own."""
    if not np.all(is_defined(prior, pairs)):
        raise BettestError(_UNDEFINED)
    estimate, lift = Gaussian(*lift_with_error(arm_estimates(prior, pairs))), _lift(prior, pairs)
    return estimate if lift is None else update(lift, estimate)


def joint_lifts(prior: Prior, pairs: Pairs) -> Distribution:
    """As `exact.joint_lifts`, and far quicker."""
    if _lift(prior, pairs) is None or pairs[0].shape[1] == 1:
        return posterior(prior, type(pairs)(*map(np.ravel, pairs)))
    return _related(prior, pairs).lifts()


def joint_draws(prior: Prior, pairs: Pairs) -> Array:
    """Quasi-random draws (treatments, draws) of the lifts, for `pairs` of one row."""
    return _related(prior, pairs).draws()


def _related(prior: Prior, pairs: Pairs) -> RelatedEstimates:
    if not np.all(is_defined(prior, pairs)):
        raise BettestError(_UNDEFINED)
    return RelatedEstimates(_lift(prior, pairs), arm_estimates(prior, pairs))


def _lift(prior: Prior, pairs: Pairs) -> LiftFamily | None:
    """The prior on the lift, unless the prior is on each rate instead."""
    on_rates = isinstance(pairs, CountPairs) and not isinstance(prior, CorrelatedPrior)
    return None if on_rates else lift_prior(prior)


def arm_estimates(prior: Prior, pairs: Pairs) -> MeanPairs:
    """The arms' means and variances: those of their Beta posteriors under a prior on each rate."""
    if _lift(prior, pairs) is not None:
        return as_means(pairs)
    alpha, beta = prior.control_rate.alpha, prior.control_rate.beta
    moments = []
    for conversions, visitors in (pairs[:2], pairs[2:]):
        mean = (alpha + conversions) / (alpha + beta + visitors)
        moments += [mean, mean * (1 - mean) / (alpha + beta + visitors + 1)]
    return MeanPairs(*moments)


def update(lift: LiftFamily, estimate: Gaussian) -> Distribution:
    """An untruncated lift prior times a Gaussian likelihood."""
    if isinstance(lift, Normal):
        product = Guess(estimate.centre, estimate.sd).times(Guess(lift.mu, lift.sigma))
        return Gaussian(product.centre, product.sd)
    columns = np.array(np.broadcast_arrays(estimate.centre, estimate.sd)).reshape(2, -1)

    def log_density(x: Array, row: Index) -> Array:
        observed, error = columns[:, row, None]
        density = lift.logpdf(x) - ((x - observed) / error) ** 2 / 2
        return np.array([density, np.abs(x)])

    panels = tabulate(log_density, *unbounded_axis(Guess(*columns), lift), factors=1)
    return Tabulated(panels, IDENTITY, estimate.shape)
