"""Splitting comparisons into independent halves, and what one half alone says of the lift."""

import numpy as np

from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs
from bettest.values.distribution import Array, Index, Numbers

# Below these, the log of half an arm's mean is too biased to score an estimate on.
FEWEST_CONVERSIONS = 5
MOST_NOISE = 0.3


def first_with_control(pairs: Pairs, experiment: Index) -> Index:
    """For each comparison, the first one of its experiment that has the same control arm."""
    keys = np.column_stack([experiment, pairs[0], pairs[1]])
    _, first, control = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return first[control.ravel()]


def can_be_halved(pairs: Pairs) -> Numbers:
    """Judged on both arms together, so that it does not select on the lift."""
    if isinstance(pairs, MeanPairs):
        noise = np.sqrt(2 * np.maximum(pairs.control_variance, pairs.treatment_variance))
        return noise <= MOST_NOISE * pairs.control_mean
    x0, n0, x1, n1 = pairs
    return (x0 + x1) / (n0 + n1) * np.minimum(n0, n1) / 2 >= FEWEST_CONVERSIONS


def halve(pairs: Pairs, control: Index, rng: np.random.Generator) -> tuple[Pairs, Pairs]:
    """Toss a coin for each visitor. Each comparison takes the control's halves of `control`."""
    if isinstance(pairs, MeanPairs):
        # Given their average, the means of two halves lie one standard error from it, on average.
        m0, v0, m1, v1 = pairs
        gap0, gap1 = rng.standard_normal((2, len(m0))) * np.sqrt([v0, v1])
        gap0 = gap0[control]
        first, second = (
            MeanPairs(np.maximum(m0 + sign * gap0, np.sqrt(v0)), 2 * v0, m1 + sign * gap1, 2 * v1)
            for sign in (1, -1)
        )
        return first, second
    x0, n0, x1, n1 = np.array(pairs, dtype=np.int64)
    hits0, misses0 = rng.binomial([x0, n0 - x0], 0.5)[:, control]
    hits1, misses1 = rng.binomial([x1, n1 - x1], 0.5)
    half = np.array([hits0, hits0 + misses0, hits1, hits1 + misses1], dtype=float)
    return CountPairs(*half), CountPairs(*(np.array(pairs) - half))


def log_lift(pairs: Pairs) -> tuple[Array, Array]:
    """The observed log(1 + lift), nearly unbiased and always finite, and its variance."""
    if isinstance(pairs, CountPairs):
        x0, n0, x1, n1 = (column + 0.5 for column in pairs)
        variance = 1 / x0 - 1 / (n0 + 0.5) + 1 / x1 - 1 / (n1 + 0.5)
        return np.log(x1 * n0 / (x0 * n1)), variance
    m0, v0, m1, v1 = pairs
    m1 = np.maximum(m1, np.sqrt(v1))
    noise0, noise1 = v0 / m0**2, v1 / m1**2
    return np.log(m1 / m0) + (noise1 - noise0) / 2, noise0 + noise1


def unbiased_lift(pairs: Pairs) -> Array:
    """The observed lift, less the excess that dividing by a noisy control adds on average."""
    if isinstance(pairs, CountPairs):
        x0, n0, x1, n1 = pairs
        lift: Array = x1 / np.maximum(n1, 1) * (n0 + 1) / (x0 + 1) - 1
    else:
        lift = pairs.treatment_mean / (pairs[0] + pairs.control_variance / pairs[0]) - 1
    return lift
