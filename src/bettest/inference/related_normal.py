"""The normal method for several treatments: a multivariate Gaussian likelihood of their lifts.

The prior is that of `bettest.inference.related`, untruncated. Given its scale s, the posterior is
Gaussian, and it is diagonal in one basis for every s. So it is a mixture over a grid of log s.
"""

import math

import numpy as np
from scipy import special

from bettest.evidence.pairs import MeanPairs, observed_lift
from bettest.inference.interpolated import Interpolated, core_of, interpolate
from bettest.inference.tabulated import IDENTITY
from bettest.values.distribution import Array
from bettest.values.families import LiftFamily, Normal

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
