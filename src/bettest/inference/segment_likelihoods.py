"""What each segment's data say about its lift, with the segment's own baseline integrated out.

The baseline's prior must favour neither arm. A uniform control rate would credit the control
with one more conversion in every segment, which hundreds of small segments add up to a false
loss. So a rate is uniform in its logarithm, and a mean is flat in a direction that treats the
two arms alike.
"""

import numpy as np
from scipy import special

from bettest.evidence.experiment import Breakdown, Experiment
from bettest.evidence.likelihood import likelihood_of
from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs, rows_of
from bettest.inference.binomial import BinomialKernel, Exponents
from bettest.values.distribution import Array, Mask

# Effective counts are fractions, and a segment with less than this has no conversion.
_FEWEST_CONVERSIONS = 0.5
# Treatment over control, where a lift is held at its floor of -100%.
SMALLEST_RATIO = 1e-12
# Standard errors from the observed lift. The far ones are for the slow tails of few conversions.
_LANDMARKS = np.array([-24, -12, -6, -4, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 4, 6, 12, 24])
_FURTHEST = 8.0  # in the log of the ratio of rates
# A few values may lie close together by chance, so the experiment's variance counts as this many.
_BORROWED_UNITS = 8


def is_stratified(data: Experiment) -> bool:
    """Whether the split changed, so that the whole experiment was compared within days."""
    stratified = data.likelihood.stratified
    return stratified is not None and bool(stratified[0])


def segment_pairs(data: Experiment, breakdown: Breakdown, treatment: int) -> Pairs:
    """One treatment against the control in each segment, adjusted as the whole experiment is."""
    archive = breakdown.archive
    found = likelihood_of(archive, stratify=is_stratified(data), keep_faulty=True)
    pairs = rows_of(found.pairs, slice(treatment, None, len(data) - 1))
    if isinstance(pairs, CountPairs):
        return pairs
    assert found.compared is not None
    arms = np.array([archive.controls, archive.controls + 1 + treatment])
    units = found.compared[arms]
    if archive.is_ratio:
        units = units * (archive.arms.total[arms, 1] != 0)
    whole = rows_of(data.likelihood.pairs, treatment)
    return _with_safe_variances(pairs, units, whole[0], whole[1] * data.archive.arms.count[0])


def _with_safe_variances(
    pairs: MeanPairs, units: Array, whole_mean: float, whole_variance: float
) -> MeanPairs:
    """Raise the variances that few or equal values understate. `units` is by (arm, segment)."""
    means, variance = np.array(pairs[::2]), np.array(pairs[1::2]) * units
    # An arm that earned nothing shows no spread, and may be the broken one that we look for.
    variance = np.where(variance > 0, variance, variance[::-1])
    # A segment of smaller values, as in another currency, borrows a smaller variance.
    borrowed = whole_variance * np.minimum(np.abs(means / whole_mean).max(axis=0), 1) ** 2
    share = _BORROWED_UNITS / (_BORROWED_UNITS + np.maximum(units - 1, 0))
    variance += share * np.maximum(borrowed - variance, 0)
    known = ((units > 0) & (variance > 0)).all(axis=0)
    variance = np.where(known, variance / np.where(known, units, 1), np.inf)
    return MeanPairs(means[0], variance[0], means[1], variance[1])


def informative(pairs: Pairs) -> Mask:
    """The segments that say anything about a lift. An infinite variance is an empty arm."""
    if isinstance(pairs, MeanPairs):
        finite: Mask = np.isfinite(pairs.control_variance + pairs.treatment_variance)
        return finite
    conversions = pairs.control_conversions + pairs.treatment_conversions
    both_arms: Mask = np.minimum(pairs.control_visitors, pairs.treatment_visitors) > 0
    return both_arms & np.greater_equal(conversions, _FEWEST_CONVERSIONS)


def likelihoods(pairs: Pairs, lifts: Array) -> Array:
    """By (segment, lift), scaled so that each segment's highest is 1."""
    logs, telling = np.zeros((len(pairs[0]), len(lifts))), informative(pairs)
    if telling.any():
        own = rows_of(pairs, telling)
        logs[telling] = (
            _of_counts(own, lifts) if isinstance(own, CountPairs) else _of_means(own, lifts)
        )
    scaled: Array = np.exp(logs - logs.max(axis=1, keepdims=True))
    return scaled


def landmarks(pairs: Pairs) -> Array:
    """For each informative segment, rising lifts that outline the peak of its likelihood."""
    own = rows_of(pairs, (informative(pairs), None))
    lifts: Array
    if isinstance(own, CountPairs):
        # Half a conversion keeps the log ratio and its variance finite.
        conversions, visitors = np.array(own[::2]) + 0.5, np.array(own[1::2]) + 1.0
        control, treatment = np.log(conversions / visitors)
        error = np.sqrt((1 / conversions - 1 / visitors).sum(axis=0))
        lifts = np.expm1(treatment - control + (error * _LANDMARKS).clip(-_FURTHEST, _FURTHEST))
    else:
        control, control_variance, treatment, treatment_variance = own
        size = np.maximum(np.abs(control), np.sqrt(control_variance))
        error = np.sqrt(treatment_variance + (treatment / size) ** 2 * control_variance)
        lifts = (treatment - control + error * _LANDMARKS) / size
    return lifts


def _of_counts(pairs: CountPairs, lifts: Array) -> Array:
    x0, n0, x1, n1 = pairs
    kernel = BinomialKernel(Exponents(x0, n0 - x0 + 1.0, x1, n1 - x1 + 1.0), None)
    log_ratio = np.log(np.maximum(1 + lifts, SMALLEST_RATIO))
    # The kernel takes losses and gains apart.
    sides = np.split(np.tile(log_ratio, (len(x0), 1)), [np.count_nonzero(log_ratio <= 0)], axis=1)
    return np.hstack([kernel.log_integrals(side, np.arange(len(x0)))[0] for side in sides])


def _of_means(pairs: MeanPairs, lifts: Array) -> Array:
    """In standard errors, a lift and the control's sign put the two true means on a ray.

    With a flat prior on the distance along it, the likelihood is Gaussian in the data's distance
    across the ray (Fieller's statistic), times the share of that Gaussian on the ray's side of 0.
    """
    control, control_variance, treatment, treatment_variance = (part[:, None] for part in pairs)
    by_sign = []
    for sign in (1.0, -1.0):
        slope = sign + lifts  # the treatment's mean, over the size of the control's
        across = (sign * treatment - slope * control) ** 2
        across /= treatment_variance + slope**2 * control_variance
        along = sign * control / control_variance + slope * treatment / treatment_variance
        along /= np.sqrt(1 / control_variance + slope**2 / treatment_variance)
        by_sign.append(special.log_ndtr(along) - across / 2)
    either: Array = np.logaddexp(*by_sign)
    return either
