"""Allowing for variances that are estimated from few units."""

import numpy as np
from scipy import special

from bettest.evidence.archive import Archive
from bettest.evidence.moments import TINY, sum_by
from bettest.values.distribution import Array

# From this many degrees of freedom on, a Gaussian 95% interval covers at least 94.75%.
_ENOUGH_DEGREES = 120
# Welch's degrees of freedom are themselves too noisy if an arm has fewer units than this.
_FEWEST_FOR_WELCH = 8
# An arm may not show its own spread if it has under this share of the largest arm's units, and
# few units or a noisy mean: a relative error of 7% is that of 200 buyers.
_LOPSIDED, _SMALL_ARM, _NOISY_MEAN = 0.8, 100, 0.07


def student_factor(degrees: Array) -> Array:
    """The factor on a variance that gives a Gaussian the 95% interval of Student's t."""
    factor: Array = (special.stdtrit(degrees, 0.975) / special.ndtri(0.975)) ** 2
    return factor


def variances_for_small_arms(archive: Archive, mean: Array, variance: Array, size: Array) -> Array:
    """The variances of the arms' means, widened so that about 5% of A/A tests get a verdict."""
    variance = _at_least_pooled(archive, mean, variance, size)
    degrees = _degrees_of_freedom(archive, variance, size)
    factor, few = np.ones(len(archive)), degrees < _ENOUGH_DEGREES - 1
    factor[few] = student_factor(degrees[few])
    widened: Array = variance * factor[archive.experiment]
    return widened


def _at_least_pooled(archive: Archive, mean: Array, variance: Array, size: Array) -> Array:
    """A small arm of skewed data that misses the large values has a low mean and a low spread."""
    experiment, freedom = archive.experiment, np.maximum(size - 1, 1)
    pooled = sum_by(experiment, variance * size * freedom, len(archive))
    pooled /= sum_by(experiment, freedom, len(archive))
    as_if_pooled = pooled[experiment] / np.maximum(size, 1)
    lopsided = size < _LOPSIDED * np.maximum.reduceat(size, archive.controls)[experiment]
    small = (size < _SMALL_ARM) | (as_if_pooled > (_NOISY_MEAN * mean) ** 2)
    return np.maximum(variance, (lopsided & small) * as_if_pooled)


def _degrees_of_freedom(archive: Archive, variance: Array, size: Array) -> Array:
    """Welch's, or the smaller arm's own. An experiment takes its comparisons' lowest."""
    both = np.array([archive.their_controls, archive.treatments])
    freedom, smaller = np.maximum(size - 1, 1)[both], size[both].min(axis=0)
    share = variance[both] / np.maximum(variance[both].sum(axis=0), TINY)
    degrees = 1 / np.maximum((share**2 / freedom).sum(axis=0), 1 / _ENOUGH_DEGREES)
    degrees = np.where(smaller < _FEWEST_FOR_WELCH, freedom.min(axis=0), degrees)
    degrees[smaller == 0] = _ENOUGH_DEGREES
    lowest: Array = np.minimum.reduceat(degrees, archive.controls - np.arange(len(archive)))
    return lowest
