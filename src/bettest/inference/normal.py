"""The normal method: a Gaussian likelihood times the lift prior, untruncated.

Two arms take the delta method, as most platforms do: observed lift ~ Normal(lift, error).
Several treatments take the one-way random effects model, which is what their prior amounts to:

    observed level ~ Normal(level, error)
    level          ~ Normal(centre, control's level * s * sigma / √2)

A level is an arm's rate or mean, less mu times the control's for a treatment. The centre has a
flat prior, and s² = nu / χ²(nu). Given s the posterior is Gaussian, so it is a mixture over s.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs, as_means, lift_with_error
from bettest.inference.quadrature import Guess, tabulate, unbounded_axis
from bettest.inference.tabulated import IDENTITY, Tabulated
from bettest.values.distribution import (
    Array,
    Distribution,
    Floats,
    Index,
    Mask,
    Selection,
    has_valley,
)
from bettest.values.errors import BettestError
from bettest.values.priors import CorrelatedPrior, LiftFamily, Normal, Prior, StudentT, lift_prior

# Plain Monte Carlo on as many draws would give a chance to be best to within 0.003.
_LOG2_DRAWS = 15
_TAIL = 1e-4  # of the posterior of s, left out at each end
_MOST_SCALES = 4000
_FITS = 2  # a third changes little
_NO_POOLING = Normal(0, 1e4)  # stands for the lift prior where each rate has its own prior
_FEWEST_VISITORS = 1e-12  # stands for none
_TOLERANCE = 1e-7  # on the mass of an interval, and on a quantile's normal score
_NEWTON_STEPS = 7
_VALLEY_POINTS = 48  # at which a density is searched for two modes


@dataclass(frozen=True, repr=False, eq=False)
class Gaussian(Distribution):
    """A Normal distribution, or a batch of them."""

    centre: Floats
    sd: Floats

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.centre)

    def __getitem__(self, index: Selection) -> "Gaussian":
        centre, sd = np.broadcast_arrays(self.centre, self.sd)
        return Gaussian(centre[index], sd[index])

    def pdf(self, x: ArrayLike) -> Array:
        score = np.subtract(x, self.centre) / self.sd
        return np.exp(-(score**2) / 2) / (self.sd * math.sqrt(math.tau))

    def cdf(self, x: ArrayLike) -> Array:
        return cast(Array, special.ndtr(np.subtract(x, self.centre) / self.sd))

    def prob_above(self, x: ArrayLike = 0.0) -> Array:
        return cast(Array, special.ndtr(np.subtract(self.centre, x) / self.sd))

    def quantile(self, q: ArrayLike) -> Array:
        return cast(Array, self.centre + self.sd * special.ndtri(q))

    def mean(self) -> Array:
        return cast(Array, self.centre)

    def expected_loss(self) -> Array:
        return np.maximum(self.sd**2 * self.pdf(0.0) - self.centre * self.cdf(0.0), 0.0)

    def _mass_below_shortest(self, mass: float) -> Array:
        return np.full(self.shape, (1 - mass) / 2)


@dataclass(frozen=True, repr=False, eq=False)
class GaussianMixture(Distribution):
    """A mixture of Normal distributions, or a batch of them. The components are the last axis."""

    weights: Array
    components: Gaussian

    @property
    def shape(self) -> tuple[int, ...]:
        return self.weights.shape[:-1]

    def __getitem__(self, index: Selection) -> "GaussianMixture":
        return GaussianMixture(self.weights[index], self.components[index])

    def pdf(self, x: ArrayLike) -> Array:
        return cast(Array, np.vecdot(self.weights, self.components.pdf(np.expand_dims(x, -1))))

    def cdf(self, x: ArrayLike) -> Array:
        return cast(
            Array, np.vecdot(self.weights, self.components.cdf(np.expand_dims(x, -1))).clip(0, 1)
        )

    def mean(self) -> Array:
        return cast(Array, np.vecdot(self.weights, self.components.mean()))

    def expected_loss(self) -> Array:
        return cast(Array, np.vecdot(self.weights, self.components.expected_loss()))

    def quantile(self, q: ArrayLike) -> Array:
        from scipy.optimize.elementwise import find_root

        q, batch = self._checked_shares(q), self if self.shape else self[None]
        rows = np.arange(len(batch.weights)).reshape(self.shape)
        # It lies among the components' own. Normal scores are nearly linear, so few steps find it.
        ends = self.components.quantile(np.expand_dims(q, -1))
        room = np.min(self.components.sd, axis=-1) / 10
        return cast(
            Array,
            find_root(
                lambda x, row, score: special.ndtri(batch[row].cdf(x)).clip(-9, 9) - score,
                (ends.min(axis=-1) - room, ends.max(axis=-1) + room),
                args=(rows, special.ndtri(q)),
                tolerances={"fatol": _TOLERANCE},
            ).x,
        )

    def has_two_modes(self) -> Mask:
        # Every mode lies between the components' centres.
        centres = np.asarray(self.components.centre)
        points = np.linspace(centres.min(axis=-1), centres.max(axis=-1), _VALLEY_POINTS)
        density, below = (np.array([*map(figure, points)]).T for figure in (self.pdf, self.cdf))
        return has_valley(density, below)[()]

    def _shortest(self, mass: float) -> Array:
        # Newton's method on both ends, to the right mass and equal densities. A plan asks for
        # this in every simulated test, and the general search nests two root finders.
        centres, sds = self.components.centre, self.components.sd
        reach = special.ndtri((1 + mass) / 2) * np.vecdot(self.weights, sds)
        ends = self.mean() + np.array([-reach, reach])
        with np.errstate(all="ignore"):
            for _ in range(_NEWTON_STEPS):
                parts = self.weights * self.components.pdf(ends[..., None])
                density = parts.sum(axis=-1)
                log_slope = np.vecdot(parts, (centres - ends[..., None]) / sds**2) / density
                missing = mass - np.diff(self.cdf(ends), axis=0)[0]
                imbalance = np.log(density[1] / density[0])
                determinant = density[0] * log_slope[1] - density[1] * log_slope[0]
                ends = ends - (imbalance * density + missing * log_slope)[::-1] / determinant
                # The step just taken has squared the errors.
                found = (missing**2 + imbalance**2 < _TOLERANCE) & (determinant < 0)
                if found.all():
                    return np.asarray(ends)
        if not self.shape:
            return super()._shortest(mass)
        ends[:, ~found] = Distribution._shortest(self[~found], mass)
        return np.asarray(ends)


def is_defined(prior: Prior, pairs: Pairs) -> Mask:
    """Where `posterior` has an answer."""
    return np.asarray(lift_with_error(arm_estimates(prior, pairs))[1] > 0)


def posterior(prior: Prior, pairs: Pairs) -> Distribution:
    """The lift of each comparison on its own, by the delta method."""
    if not is_defined(prior, pairs).all():
        raise BettestError(
            "The normal approximation is undefined here: the delta method has no standard error "
            "when an arm has no conversions or every visitor converts. Use the exact method."
        )
    estimate = Gaussian(*lift_with_error(arm_estimates(prior, pairs)))
    return estimate if _is_on_rates(prior, pairs) else _update(lift_prior(prior), estimate)


def joint_lifts(prior: Prior, pairs: Pairs) -> Distribution:
    """As `exact.joint_lifts`, and far quicker."""
    if pairs[0].shape[1] == 1:
        return posterior(prior, type(pairs)(*map(np.ravel, pairs)))
    return RandomEffects(prior, pairs).lifts()


def joint_draws(prior: Prior, pairs: Pairs) -> Array:
    """Quasi-random draws (treatments, draws) of the lifts, for `pairs` of one row."""
    return RandomEffects(prior, pairs).draws()


def fitted_levels(prior: Prior, pairs: Pairs) -> Array:
    """The posterior mean of each arm's rate or mean, for `pairs` of one row."""
    return RandomEffects(prior, pairs).levels[:, 0, 0]


def arm_estimates(prior: Prior, pairs: Pairs) -> MeanPairs:
    """The arms' means and variances: those of their Beta posteriors under a prior on each rate."""
    if not _is_on_rates(prior, pairs):
        return as_means(pairs)
    alpha, beta = prior.control_rate.alpha, prior.control_rate.beta
    moments = []
    for conversions, visitors in (pairs[:2], pairs[2:]):
        mean = (alpha + conversions) / (alpha + beta + visitors)
        moments += [mean, mean * (1 - mean) / (alpha + beta + visitors + 1)]
    return MeanPairs(*moments)


def _update(lift: LiftFamily, estimate: Gaussian) -> Distribution:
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


def _is_on_rates(prior: Prior, pairs: Pairs) -> bool:
    """Whether each rate has a prior of its own, in place of one on the lift."""
    return isinstance(pairs, CountPairs) and not isinstance(prior, CorrelatedPrior)


class RandomEffects:
    """The posterior of experiments with equally many arms.

    Each column of `pairs` is (experiments, treatments). The arrays here are by
    (arm, value of s, experiment), with the control first.

    Attributes:
        levels: The posterior mean of each arm's level, summed over s.
    """

    def __init__(self, prior: Prior, pairs: Pairs) -> None:
        lift = _NO_POOLING if _is_on_rates(prior, pairs) else lift_prior(prior)
        observed, levels, variance_at = _observed_levels(prior, pairs)
        # The prior's spread and a rate's variance depend on the true levels. Taken at the observed
        # ones, they would make an arm that leads look noisier, so each fit supplies the next.
        sign, control = np.sign(observed[0]), np.abs(levels[0])
        for _ in range(_FITS):
            fit = _fit(lift, observed, variance_at(levels), control)
            levels = (fit.weights * fit.mean).sum(axis=1, keepdims=True)
            # A control at zero would leave the lifts without bounds, so its error is a floor.
            control = np.maximum(sign * levels[0], np.hypot(fit.own_sd[0, 0], fit.shared_sd[0, 0]))
        self.levels = levels
        self._weights, self._mean = fit.weights, (fit.mean[1:] - fit.mean[0]) / control

        # The delta method, taken at the end of the lift's interval that is nearest zero, since
        # that end decides. It then agrees there with Fieller's interval.
        reach = 2 * np.sqrt(fit.own_sd[1:] ** 2 + fit.own_sd[0] ** 2) / control
        ratio = 1 + sign * (self._mean - self._mean.clip(-reach, reach))
        # Each lift's sds from three independent sources: its own arm, the control, the centre.
        self._loadings = (
            fit.own_sd[1:] / control,
            ratio * (-fit.own_sd[0] / control),
            (fit.shared_sd[1:] - ratio * fit.shared_sd[0]) / control,
        )

    def lifts(self) -> GaussianMixture:
        """Every lift, in the order of the rows."""
        own, of_control, shared = self._loadings
        sd = np.sqrt(own**2 + of_control**2 + shared**2)
        weights, mean, sd = (
            values.transpose(2, 0, 1).reshape(-1, len(self._weights))
            for values in np.broadcast_arrays(self._weights, self._mean, sd)
        )
        return GaussianMixture(weights, Gaussian(mean, sd))

    def draws(self) -> Array:
        """The first experiment's lifts at fixed quasi-random points, (treatments, draws)."""
        from scipy.stats import qmc

        sobol = qmc.Sobol(3 + len(self._mean), scramble=False)
        points = sobol.random_base2(_LOG2_DRAWS).T + 0.5 ** (_LOG2_DRAWS + 1)
        scale = self._weights[:, 0].cumsum().searchsorted(points[0])
        own, of_control, shared = (loading[:, scale, 0] for loading in self._loadings)
        scores = special.ndtri(points[1:])
        noise = of_control * scores[0] + shared * scores[1] + own * scores[2:]
        return np.asarray(self._mean[:, scale, 0] + noise)


class _Fit(NamedTuple):
    """The posterior of s, and that of each arm's level given s."""

    weights: Array  # (values of s, experiments)
    mean: Array
    own_sd: Array  # given the centre too
    shared_sd: Array  # what the uncertain centre adds, to all arms at once


def _fit(lift: LiftFamily, observed: Array, variance: Array, control: Array) -> _Fit:
    """The random effects model, with the lift prior scaled by this size of the control."""
    expected_change = np.zeros_like(observed)
    expected_change[1:] = lift.mu * control
    observed = observed - expected_change
    prior_variance = (lift.sigma * control) ** 2 / 2
    scales, log_prior = _scales(lift, observed / np.sqrt(prior_variance))

    between = prior_variance * scales**2
    precision = 1 / (between + variance)
    total = precision.sum(axis=0)
    deviation = observed - (precision * observed).sum(axis=0) / total
    deviance = (precision * deviation**2 - np.log(precision)).sum(axis=0) + np.log(total)
    shrinkage = precision * variance
    return _Fit(
        special.softmax(log_prior - deviance / 2, axis=0),
        (observed + expected_change) - shrinkage * deviation,
        np.sqrt(shrinkage * between),
        shrinkage / np.sqrt(total),
    )


def _scales(lift: LiftFamily, scores: Array) -> tuple[Array, Array]:
    """A column of values of s, at even steps of their log, and one of their log prior weights.

    `scores` are the arms' observed levels, in units of their prior's spread when s is 1.
    """
    if not isinstance(lift, StudentT):
        return np.ones((1, 1)), np.zeros((1, 1))
    # Given the true levels, 1 / s² is a chi-square over nu + their sum of squares.
    arms, nu = len(scores), lift.nu
    squares = arms * (1 + scores.var(axis=0).max())
    first = math.log(nu / special.chdtri(nu + arms, _TAIL)) / 2
    last = math.log((nu + squares) / special.chdtri(nu + 1, 1 - _TAIL)) / 2
    # The posterior sd of log s is at least about 1 / √(2 (nu + arms)).
    steps = math.ceil((last - first) * math.sqrt(nu + arms))
    logs = np.linspace(first, last, min(steps, _MOST_SCALES) + 1)[:, None]
    return np.exp(logs), -nu * (logs + np.exp(-2 * logs) / 2)


def _observed_levels(prior: Prior, pairs: Pairs) -> tuple[Array, Array, Callable[[Array], Array]]:
    """Each arm's observed level, a guess at its true one, and the variance given the true ones."""
    first, second = (
        np.vstack([control[:, 0], treatments.T]).astype(float)[:, None]
        for control, treatments in zip(pairs[:2], pairs[2:], strict=True)
    )
    if isinstance(pairs, MeanPairs):
        return first, first, lambda levels: second

    hits, misses, rate = first, second - first, prior.control_rate
    if isinstance(prior, CorrelatedPrior):
        # The uniform part of the control's prior is shared out, so that it favours no arm.
        hits[0] = np.maximum(hits[0] + rate.alpha - 1, 0)
        misses[0] = np.maximum(misses[0] + rate.beta - 1, 0)
        share = hits + misses + _FEWEST_VISITORS
        share /= share.sum(axis=0)
        hits, misses = hits + share, misses + share
    else:
        hits, misses = hits + rate.alpha, misses + rate.beta
    visitors = hits + misses
    observed, pooled = hits / visitors, hits.sum(axis=0) / visitors.sum(axis=0)

    def variance_at(rates: Array) -> Array:
        rates = rates.clip(observed.min(axis=0), observed.max(axis=0))
        return np.asarray(rates * (1 - rates) / visitors)

    return observed, (observed + pooled) / 2, variance_at
