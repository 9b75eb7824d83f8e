"""One treatment against the control in each segment, as pairs that are safe to pool."""

import numpy as np

from bettest.evidence.experiment import Breakdown, Experiment
from bettest.evidence.likelihood import Likelihood, likelihood_of
from bettest.evidence.means import ArmMeans, LinearForm
from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs, rows_of
from bettest.values.distribution import Array, Index

# A few values may lie close together by chance, so the experiment's noise counts as this many.
_BORROWED_UNITS = 8
# The arms' own variances get half the weight when the smaller arm is worth this many conversions.
_ENOUGH_FOR_OWN_VARIANCE = 500


def is_stratified(data: Experiment) -> bool:
    """Whether the split changed, so that the whole experiment was compared within days."""
    stratified = data.likelihood.stratified
    return stratified is not None and bool(stratified[0])


def segment_pairs(data: Experiment, breakdown: Breakdown, treatment: int) -> Pairs:
    """A row a segment, adjusted as the whole experiment is. An infinite variance says nothing.

    An arm of skewed data that misses the large values has a low mean and a low variance. Weighed
    by such variances, many small segments add up to a false lift. So a small segment's arms share
    the variance of all its units, which does not depend on who was in which arm.
    """
    archive, rows = breakdown.archive, slice(treatment, None, len(data) - 1)
    found = likelihood_of(archive, whole=data.likelihood)
    pairs = rows_of(found.pairs, rows)
    if isinstance(pairs, CountPairs):
        return pairs
    assert found.compared is not None
    arms = np.array([archive.controls, archive.controls + 1 + treatment])
    units = found.compared[arms]
    if archive.is_ratio:
        units = units * (archive.arms.total[arms, 1] != 0)

    mean, shared = _of_both_arms(data, found, arms, rows)
    known = (units > 0).all(axis=0) & (shared > 0)
    units, shared = np.where(known, units, 1), np.where(known, shared, 1)
    # For outcomes of 0 and 1, `worth` is the conversions expected in the smaller arm.
    smaller = units.min(axis=0) / units.sum(axis=0)
    worth = smaller * np.maximum(units.sum(axis=0) * mean**2 / (mean**2 + shared), 1)
    # Where that is below one and the arms are unequal, one buyer would count as 3 standard errors.
    shared *= 1 + (1 - 2 * smaller) ** 2 / worth
    own = worth / (worth + _ENOUGH_FOR_OWN_VARIANCE)
    variance = np.where(known, own * np.array(pairs[1::2]) + (1 - own) * shared / units, np.inf)
    return MeanPairs(pairs.control_mean, variance[0], pairs.treatment_mean, variance[1])


def _of_both_arms(
    data: Experiment, found: Likelihood, arms: Index, rows: slice
) -> tuple[Array, Array]:
    """Each segment's mean and the variance of a unit, with its two `arms` taken as one."""
    archive = found.archive
    both = archive.arms[arms.ravel()].pool(archive.experiment[arms.ravel()], len(archive))
    means = ArmMeans.of(both)
    form = LinearForm.of_metric(means, archive.is_ratio)
    mean, variance = form.value(means), form.variance(means) * both.count
    if found.variance_removed is not None:
        variance *= 1 - np.nan_to_num(found.variance_removed[rows])
    if found.dispersion is not None:
        variance *= found.dispersion

    # Noise is borrowed as a share of the mean square, so that a segment keeps its own scale.
    whole_mean, whole_variance = rows_of(data.likelihood.pairs, 0)[:2]
    whole_variance *= data.archive.arms.count[0]
    borrowed = (mean**2 + variance) * whole_variance / (whole_mean**2 + whole_variance)
    share = _BORROWED_UNITS / (_BORROWED_UNITS + both.count)
    return mean, variance + share * np.maximum(borrowed - variance, 0)
