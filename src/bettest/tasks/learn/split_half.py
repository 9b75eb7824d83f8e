"""Splitting comparisons into independent halves, and what one half alone says of the lift.

Estimates are scored where their noise is nearest to Gaussian. That scale, the `score` of a lift,
is log(1 + lift) for conversions. For means, whose lift may be below -100%, it is the lift itself.
"""

import numpy as np

from bettest.evidence.archive import Archive
from bettest.evidence.arms import is_clearly_nonzero
from bettest.evidence.faults import Fault
from bettest.evidence.likelihood import Likelihood
from bettest.evidence.moments import Moments
from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs
from bettest.values.distribution import Array, Index, Mask

# Past these limits, half an arm gives too biased a lift to score an estimate on.
FEWEST_CONVERSIONS = 5
MOST_NOISE = 0.3


def can_be_halved(pairs: Pairs) -> Mask:
    """Judged on both arms together, so that it does not select on the lift."""
    if isinstance(pairs, MeanPairs):
        noise = np.sqrt(2 * np.maximum(pairs.control_variance, pairs.treatment_variance))
        large: Mask = noise <= MOST_NOISE * np.abs(pairs.control_mean)
    else:
        x0, n0, x1, n1 = pairs
        large = (x0 + x1) / (n0 + n1) * np.minimum(n0, n1) / 2 >= FEWEST_CONVERSIONS
    return large


def split_in_half(pairs: Pairs, experiment: Index, rng: np.random.Generator) -> tuple[Pairs, Pairs]:
    """Toss a coin for each visitor. The comparisons of an experiment share its control."""
    control = experiment.searchsorted(experiment)
    if isinstance(pairs, MeanPairs):
        # Given their average, the means of two halves lie one standard error from it, on average.
        m0, v0, m1, v1 = pairs
        gap0, gap1 = rng.standard_normal((2, len(m0))) * np.sqrt([v0, v1])
        # Half a control keeps the sign of the whole, and stays a standard error from zero.
        farthest = np.abs(m0) - np.sqrt(v0)
        gap0 = gap0[control].clip(-farthest, farthest)
        return (
            MeanPairs(m0 + gap0, 2 * v0, m1 + gap1, 2 * v1),
            MeanPairs(m0 - gap0, 2 * v0, m1 - gap1, 2 * v1),
        )
    x0, n0, x1, n1 = pairs
    # Effective counts are fractional: the whole ones are tossed for, and what is left is shared.
    fraction, whole = np.modf([x0, n0 - x0, x1, n1 - x1])
    first = rng.binomial(whole.astype(np.int64), 0.5) + fraction / 2
    first[:2] = first[:2, control]
    return _as_counts(first), _as_counts(whole + fraction - first)


def _as_counts(outcomes: Array) -> CountPairs:
    hits0, misses0, hits1, misses1 = outcomes
    return CountPairs(hits0, hits0 + misses0, hits1, hits1 + misses1)


def as_likelihood(pairs: Pairs, experiment: Index) -> Likelihood:
    """Halves as an archive of their own, to be decided. `experiment` rises, and may have gaps."""
    _, first, experiment = np.unique(experiment, return_index=True, return_inverse=True)
    of_arm = np.insert(experiment, first, experiment[first])
    level, size = (np.insert(pairs[at + 2], first, pairs[at][first]) for at in (0, 1))
    if isinstance(pairs, CountPairs):
        return Likelihood(Archive("conversions", Moments.of_counts(level, size), of_arm), pairs)
    arms = Moments(np.ones(len(level)), level[:, None], size[:, None, None])
    unclear = ~is_clearly_nonzero(pairs.control_mean, pairs.control_variance)
    fault = Fault(0, "Half of the control has a mean that is not clearly positive or negative.")
    faults = dict.fromkeys(experiment[unclear].tolist(), fault)
    return Likelihood(Archive("estimate", arms, of_arm), pairs, faults)


def score_of_lift(pairs: Pairs, lift: Array) -> Array:
    """A lift on the scale on which this kind of pairs is scored."""
    return np.log1p(np.maximum(lift, -1 + 1e-12)) if isinstance(pairs, CountPairs) else lift


def lift_of_score(pairs: Pairs, score: Array) -> Array:
    """The inverse of `score_of_lift`."""
    return np.expm1(score) if isinstance(pairs, CountPairs) else score


def score_of_data(pairs: Pairs) -> tuple[Array, Array]:
    """The score of the observed lift, nearly unbiased and always finite, and its variance."""
    if isinstance(pairs, CountPairs):
        x0, n0, x1, n1 = (column + 0.5 for column in pairs)
        variance = 1 / x0 - 1 / (n0 + 0.5) + 1 / x1 - 1 / (n1 + 0.5)
        return np.log(x1 * n0 / (x0 * n1)), variance
    m0, v0, _, v1 = pairs
    lift = unbiased_lift(pairs)
    return lift, (v1 + (np.sign(m0) + lift) ** 2 * v0) / (m0**2 + v0)


def unbiased_lift(pairs: Pairs) -> Array:
    """The observed lift, less the excess that dividing by a noisy control adds on average."""
    if isinstance(pairs, CountPairs):
        x0, n0, x1, n1 = pairs
        lift: Array = x1 / np.maximum(n1, 1) * (n0 + 1) / (x0 + 1) - 1
    else:
        m0, v0, m1, _ = pairs
        lift = m1 * np.abs(m0) / (m0**2 + v0) - np.sign(m0)
    return lift
