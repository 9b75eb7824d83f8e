"""What each segment's data say about its lift, with the segment's own baseline integrated out.

The baseline's prior must favour neither arm. A uniform control rate would credit the control
with one more conversion in every segment, which hundreds of small segments add up to a false
loss. So a rate is uniform in its logarithm, and a mean is flat in a direction that treats the
two arms alike.
"""

import numpy as np
from scipy import special

from bettest.evidence.arms import is_clearly_nonzero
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


def informative(pairs: Pairs) -> Mask:
    """The segments that say anything about a lift. An infinite variance is an empty arm."""
    if isinstance(pairs, MeanPairs):
        finite: Mask = np.isfinite(pairs.control_variance + pairs.treatment_variance)
        return finite
    conversions = pairs.control_conversions + pairs.treatment_conversions
    both_arms = np.minimum(pairs.control_visitors, pairs.treatment_visitors) > 0
    telling: Mask = both_arms & (conversions >= _FEWEST_CONVERSIONS)
    return telling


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
    return np.asarray(lifts)


def control_signs(pairs: MeanPairs) -> Array:
    """The sign of each control's mean: as observed if that is clear, else that of both arms.

    A sign that is mere noise in the control alone would be correlated with the observed lift.
    """
    control, control_variance, treatment, treatment_variance = pairs
    together = control / control_variance + treatment / treatment_variance
    clear = is_clearly_nonzero(control, control_variance)
    return np.where(np.where(clear, control, together) < 0, -1.0, 1.0)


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
    pairs = rows_of(pairs, (slice(None), None))
    control, control_variance, treatment, treatment_variance = pairs
    sign = control_signs(pairs)
    slope = sign + lifts  # the treatment's mean, over the size of the control's
    across = (sign * treatment - slope * control) / np.sqrt(
        treatment_variance + slope**2 * control_variance
    )
    along = sign * control / control_variance + slope * treatment / treatment_variance
    along /= np.sqrt(1 / control_variance + slope**2 / treatment_variance)
    logs: Array = special.log_ndtr(along) - across**2 / 2
    return logs
