"""The metric as a linear function of each arm's means, and its regression adjustment (CUPED).

A ratio is made linear by the delta method. The slopes of covariates are pooled over the arms.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from bettest.evidence.archive import Archive
from bettest.evidence.moments import Moments, sum_by
from bettest.values.distribution import Array, Mask

# With fewer units for each slope, or fewer conversions or misses in an arm, fitting the slopes
# adds more noise than it removes, and the experiment is left unadjusted.
_UNITS_A_SLOPE = 20
_FEWEST_EVENTS = 10
# Shares of a variance that are rounding error.
_CANCELLED, _CONSTANT, _COLLINEAR = 1e-12, 1e-14, 1e-9


class ArmMeans(NamedTuple):
    """Estimates of the means of all variables in each arm."""

    mean: Array  # (arms, variables)
    covariance: Array  # of those estimates: (arms, variables, variables)
    size: Array  # the plain sample that would be as precise

    @classmethod
    def of(cls, arms: Moments) -> Self:
        """The plain sample means."""
        size = np.maximum(arms.count, 1)[:, None, None]
        return cls(arms.mean, arms.covariance / size, arms.count)


class LinearForm(NamedTuple):
    """Each arm's metric, to first order, as `offset + weights · means`."""

    offset: Array  # (arms,)
    weights: Array  # (arms, variables)

    @classmethod
    def of_metric(cls, means: ArmMeans, is_ratio: bool) -> Self:
        """The outcome's mean itself, or by the delta method R + (M − R·D) / mean(D)."""
        weights = np.zeros_like(means.mean)
        if not is_ratio:
            weights[:, 0] = 1
            return cls(np.zeros(len(weights)), weights)
        numerator, denominator = means.mean[:, :2].T
        per_denominator = 1 / np.where(denominator != 0, denominator, np.inf)
        ratio = numerator * per_denominator
        weights[:, 0], weights[:, 1] = per_denominator, -ratio * per_denominator
        return cls(ratio, weights)

    def value(self, means: ArmMeans) -> Array:
        """The metric in each arm."""
        value: Array = self.offset + (self.weights * means.mean).sum(axis=1)
        return value

    def variance(self, means: ArmMeans) -> Array:
        """The variance of `value`. What is left by cancellation alone counts as none."""
        terms = self.weights[:, :, None] * means.covariance * self.weights[:, None, :]
        variance = terms.sum(axis=(1, 2))
        return np.where(variance > _CANCELLED * np.abs(terms).sum(axis=(1, 2)), variance, 0.0)


class Adjustment(NamedTuple):
    """The adjusted metric. The other fields have a row an experiment and a column a covariate."""

    form: LinearForm
    balance_p_value: Array  # that the covariate has one mean in all arms
    constant: Mask
    collinear: Mask  # with the covariates before it


def adjust(archive: Archive, means: ArmMeans, form: LinearForm) -> Adjustment:
    """Subtract slopes · (covariates − their pooled means) from each arm's metric."""
    experiment, experiments = archive.experiment, len(archive)
    own = slice(-len(archive.covariates), None)
    comoment = means.covariance * (means.size * (means.size - 1))[:, None, None]
    units = np.maximum(sum_by(experiment, means.size, experiments), 1)[:, None]
    centre = sum_by(experiment, means.size[:, None] * means.mean[:, own], experiments) / units

    among = sum_by(experiment, comoment[:, own, own], experiments)
    with_metric = np.einsum("acv,av->ac", comoment[:, own], form.weights)
    squares = np.diagonal(among, axis1=1, axis2=2)
    constant = squares <= _CONSTANT * units * centre**2
    # On the scale of correlations, one cutoff serves covariates in any units.
    scale = 1 / np.sqrt(np.where(constant, np.inf, squares))
    correlation = among * scale[:, :, None] * scale[:, None, :]
    inverse = np.linalg.pinv(correlation, rcond=_COLLINEAR, hermitian=True)
    scaled = scale * sum_by(experiment, with_metric, experiments)
    slopes = scale * np.einsum("ecd,ed->ec", inverse, scaled) * _large_enough(archive)[:, None]

    weights = form.weights.copy()
    weights[:, own] -= slopes[experiment]
    offset = form.offset + (slopes * centre).sum(axis=1)[experiment]
    ranks = [
        np.linalg.matrix_rank(correlation[:, :end, :end], tol=_COLLINEAR, hermitian=True)
        for end in range(1, len(archive.covariates) + 1)
    ]
    collinear = np.diff(ranks, axis=0, prepend=0).T == 0
    balance = _balance_p_value(archive, means, own, squares / units)
    return Adjustment(LinearForm(offset, weights), balance, constant, collinear)


def _large_enough(archive: Archive) -> Mask:
    arms = archive.arms
    units = sum_by(archive.experiment, arms.count, len(archive))
    enough = units >= _UNITS_A_SLOPE * len(archive.covariates)
    if archive.kind == "conversions":
        events = np.minimum(arms.total[:, 0], arms.count - arms.total[:, 0])
        enough &= np.minimum.reduceat(events, archive.controls) >= _FEWEST_EVENTS
    return enough


def _balance_p_value(archive: Archive, means: ArmMeans, own: slice, pooled: Array) -> Array:
    """A Wald test. The larger of an arm's own and the pooled variance keeps skew from firing it."""
    experiment, experiments = archive.experiment, len(archive)
    variance = np.maximum(
        np.diagonal(means.covariance[:, own, own], axis1=1, axis2=2),
        pooled[experiment] / np.maximum(means.size, 1)[:, None],
    )
    precision = (means.size > 0)[:, None] / np.where(variance > 0, variance, np.inf)
    weight = sum_by(experiment, precision, experiments)
    centre = sum_by(experiment, precision * means.mean[:, own], experiments)
    centre /= np.where(weight > 0, weight, 1)
    squares = precision * (means.mean[:, own] - centre[experiment]) ** 2
    degrees = np.bincount(experiment)[:, None] - 1
    p_value: Array = special.chdtrc(degrees, sum_by(experiment, squares, experiments))
    return p_value
