"""The normal approximation that most platforms compute: the delta method and a lift prior."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bettest.evidence.pairs import MeanPairs, Pairs, lift_with_error
from bettest.inference.guesses import Guess, unbounded_axis
from bettest.inference.quadrature import tabulate
from bettest.inference.tabulated import IDENTITY, Tabulated
from bettest.values.distribution import Array, Distribution, Index, Numbers
from bettest.values.errors import BettestError
from bettest.values.families import LiftFamily, Normal
from bettest.values.priors import CorrelatedPrior, Prior, lift_prior


@dataclass(frozen=True, repr=False, eq=False)
class Gaussian(Distribution):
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


def delta_method(pairs: Pairs) -> Gaussian:
    """The observed lift and its standard error: NaN or zero where there is none."""
    return Gaussian(*lift_with_error(pairs))


def is_defined(prior: Prior, pairs: Pairs) -> Numbers:
    """Where `posterior` has an answer."""
    return _estimate(prior, pairs).sd > 0


def posterior(prior: Prior, pairs: Pairs) -> Distribution:
    estimate = _estimate(prior, pairs)
    if not np.all(estimate.sd > 0):
        raise BettestError(
            "The normal approximation is undefined here: the delta method has no standard error "
            "when an arm has no conversions or every visitor converts. Use the exact method."
        )
    if isinstance(prior, CorrelatedPrior) or isinstance(pairs, MeanPairs):
        return update(lift_prior(prior), estimate)
    return estimate


def _estimate(prior: Prior, pairs: Pairs) -> Gaussian:
    if isinstance(prior, CorrelatedPrior) or isinstance(pairs, MeanPairs):
        return delta_method(pairs)
    alpha, beta = prior.control_rate.alpha, prior.control_rate.beta
    moments = []
    for conversions, visitors in (pairs[:2], pairs[2:]):
        mean = (alpha + conversions) / (alpha + beta + visitors)
        moments += [mean, mean * (1 - mean) / (alpha + beta + visitors + 1)]
    return delta_method(MeanPairs(*moments))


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
