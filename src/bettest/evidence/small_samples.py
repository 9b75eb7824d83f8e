"""Allowing for variances that are estimated from few units."""

import numpy as np
from scipy import special

from bettest.evidence.archive import Archive
from bettest.evidence.moments import sum_by
from bettest.values.distribution import Array

# From this many degrees of freedom on, a Gaussian 95% interval covers at least 94.75%.
_ENOUGH_DEGREES = 120
# An arm under this size, and under this share of the largest, may not show its own spread.
_SMALL_ARM, _LOPSIDED = 100, 0.8


def student_factor(degrees: Array) -> Array:
    """The factor on a variance that gives a Gaussian the 95% interval of Student's t."""
    factor: Array = (special.stdtrit(degrees, 0.975) / special.ndtri(0.975)) ** 2
    return factor


def variances_for_small_arms(archive: Archive, variance: Array, size: Array) -> Array:
    """The variances of the arms' means, widened so that A/A tests get at most 5% of verdicts.

    This is Welch's correction. It is too hopeful where a small arm beside a large one happens to
    show little spread, as skewed data usually do, so such an arm gets at least the pooled spread.
    """
    if size.min(initial=np.inf) > _ENOUGH_DEGREES:
        return variance
    experiment, controls, treatments = archive.experiment, archive.controls, archive.treatments
    freedom = np.maximum(size - 1, 1)
    pooled = sum_by(experiment, variance * size * freedom, len(archive))
    pooled /= sum_by(experiment, freedom, len(archive))
    largest = np.maximum.reduceat(size, controls)[experiment]
    small = size < np.minimum(_SMALL_ARM, _LOPSIDED * largest)
    variance = np.maximum(variance, small * pooled[experiment] / np.maximum(size, 1))

    both = np.array([controls[experiment[treatments]], treatments])
    share = variance[both] / np.maximum(variance[both].sum(axis=0), 1e-300)
    welch = 1 / np.maximum((share**2 / freedom[both]).sum(axis=0), 1 / _ENOUGH_DEGREES)
    welch[~size[both].all(axis=0)] = _ENOUGH_DEGREES
    # One factor serves all of an experiment's arms, since they share the control.
    degrees = np.minimum.reduceat(welch, controls - np.arange(len(archive)))
    factor = np.where(degrees < _ENOUGH_DEGREES, student_factor(degrees), 1.0)
    return variance * factor[experiment]
