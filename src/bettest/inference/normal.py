"""The normal approximation that most platforms compute: the delta method and a lift prior.

The normal method for several treatments: a multivariate Gaussian likelihood of their lifts.

The prior is that of `bettest.inference.related`, untruncated. Given its scale s, the posterior is
Gaussian, and it is diagonal in one basis for every s. So it is a mixture over a grid of log s.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bettest.evidence.pairs import (
    CountPairs,
    MeanPairs,
    Pairs,
    as_means,
    lift_with_error,
    observed_lift,
)
from bettest.inference.quadrature import Guess, tabulate, unbounded_axis
from bettest.inference.tabulated import IDENTITY, Interpolated, Tabulated, core_of, interpolate
from bettest.values.distribution import Array, Distribution, Index, Numbers
from bettest.values.errors import BettestError
from bettest.values.priors import CorrelatedPrior, LiftFamily, Normal, Prior, lift_prior

# Plain Monte Carlo on as many draws would give a chance to be best to within 0.003.
_LOG2_DRAWS = 15
_TAIL = 1e-6  # of the prior on s, left out at each end
_MOST_SCALES = 4000
_REACH = 5.5  # standard deviations


class RelatedEstimates:
    """Experiments with equally many arms: each column of `pairs` is (experiments, treatments).

    With no `lift` prior, the posterior is the likelihood itself.
    """

    def __init__(self, lift: LiftFamily | None, pairs: MeanPairs) -> None:
        count = pairs.treatment_mean.shape[1]
        # The prior's correlations are 0.5, and this is the square root of their matrix.
        root = (np.eye(count) + (math.sqrt(count + 1) - 1) / count) / math.sqrt(2)
        information, basis = np.linalg.eigh(root @ _precision(pairs) @ root)
        information = np.maximum(information, 0.0)[:, None]  # (experiments, 1, directions)
        self._to_lifts = root @ basis
        self._centre = 0.0 if lift is None else lift.mu
        offset = observed_lift(pairs) - self._centre
        seen = np.linalg.solve(self._to_lifts, offset[..., None]).swapaxes(1, 2)

        scales, log_prior = _scales(lift, seen, information)
        variances = 1 / (information + scales[:, None] ** -2)  # (experiments, scales, directions)
        self._means, self._sds = seen * information * variances, np.sqrt(variances)
        fit = (self._means * seen * information + np.log(variances)).sum(axis=2) / 2
        self._weights = special.softmax(log_prior + fit, axis=1)

    def lifts(self) -> Interpolated:
        """Every lift, in the order of the rows."""
        count = self._means.shape[2]
        means = self._centre + self._to_lifts @ self._means.swapaxes(1, 2)
        sds = np.sqrt(self._to_lifts**2 @ self._sds.swapaxes(1, 2) ** 2)
        means, sds = (values.reshape(-1, values.shape[2]) for values in (means, sds))
        weights = self._weights.repeat(count, axis=0)  # all three are (lifts, scales)
        reach = np.sqrt(np.maximum(_REACH**2 + 2 * np.log(weights + 1e-300), 0.0)) * sds
        low = np.where(reach > 0, means - reach, np.inf).min(axis=1)
        high = np.where(reach > 0, means + reach, -np.inf).max(axis=1)

        def cdf(lift: Array) -> Array:
            total = np.zeros(lift.shape)
            for scale in (weights.max(axis=0) > _TAIL / 100).nonzero()[0]:
                score = (lift - means[:, scale, None]) / sds[:, scale, None]
                total += weights[:, scale, None] * special.ndtr(score)
            return total

        mean = (weights * means).sum(axis=1)
        return interpolate(cdf, IDENTITY, low, high, *core_of(weights, means, sds), mean)

    def draws(self) -> Array:
        """The first experiment's lifts at fixed quasi-random points, (treatments, draws)."""
        from scipy.stats import qmc

        sobol = qmc.Sobol(1 + self._means.shape[2], scramble=False)
        points = sobol.random_base2(_LOG2_DRAWS) + 0.5 ** (_LOG2_DRAWS + 1)
        scale = self._weights[0].cumsum().searchsorted(points[:, 0])
        draws = self._means[0, scale] + self._sds[0, scale] * special.ndtri(points[:, 1:])
        return np.asarray(self._centre + self._to_lifts[0] @ draws.T)


def _precision(pairs: MeanPairs) -> Array:
    """The inverse of the delta method's covariance, diag(own) + shared shared', of the lifts."""
    control, control_variance, treatment, treatment_variance = pairs
    shared = treatment / control**2 * np.sqrt(control_variance)
    # An arm in which all convert has no variance of its own, and takes a negligible one.
    own = np.maximum(treatment_variance / control**2, 1e-8 * shared**2)
    scaled = shared / own / np.sqrt(1 + (shared**2 / own).sum(axis=1, keepdims=True))
    return np.asarray(np.eye(own.shape[1]) / own[:, None] - scaled[:, None] * scaled[..., None])


def _scales(lift: LiftFamily | None, seen: Array, information: Array) -> tuple[Array, Array]:
    """Values of sigma * s at even steps of their log, and the log of prior / scale^treatments."""
    if lift is None or isinstance(lift, Normal):
        return np.array([np.inf if lift is None else lift.sigma]), np.zeros(1)
    # Given the true lifts, 1 / s² is a chi-square over nu + their squared distance from mu.
    count, nu = seen.shape[2], lift.nu
    distance = ((seen**2 + 1 / np.maximum(information, 1 / lift.sigma**2)) / lift.sigma**2).sum(2)
    first = math.log(nu / special.chdtri(nu + count, _TAIL)) / 2
    last = math.log((nu + distance.max()) / special.chdtri(nu, 1 - _TAIL)) / 2
    steps = math.ceil((last - first) * math.sqrt(2 * (nu + count)))
    logs = np.linspace(first, last, min(steps, _MOST_SCALES) + 1)
    return lift.sigma * np.exp(logs), -(nu + count) * logs - nu / 2 * np.exp(-2 * logs)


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
