"""Each arm's mean vector with its noise, and the metric as a linear function of it."""

from typing import NamedTuple, Self

import numpy as np

from bettest.evidence.moments import Moments
from bettest.values.distribution import Array

_CANCELLED = 1e-12  # the share of a variance's terms that is rounding error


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
