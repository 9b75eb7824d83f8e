"""The likelihood of a lift, Binomial or Gaussian: for one comparison, or a batch of them."""

from typing import NamedTuple, TypeVar

import numpy as np

from bettest.values.distribution import Array, Selection


class CountPairs(NamedTuple):
    """Binomial likelihoods: floats for one comparison, or equally long arrays for a batch.

    The counts may be fractions, as the effective counts of an adjusted comparison are.
    """

    control_conversions: Array
    control_visitors: Array
    treatment_conversions: Array
    treatment_visitors: Array


class MeanPairs(NamedTuple):
    """Gaussian likelihoods, laid out like `CountPairs`. The variances are those of the means."""

    control_mean: Array
    control_variance: Array
    treatment_mean: Array
    treatment_variance: Array


Pairs = CountPairs | MeanPairs
AnyPairs = TypeVar("AnyPairs", bound=Pairs)
NO_COUNTS = CountPairs._make([0.0] * 4)
# Whatever indexes a column: some rows, a new axis, or both.
Rows = Selection | tuple[Selection, ...]


def rows_of(pairs: AnyPairs, index: Rows) -> AnyPairs:
    """Index every column alike."""
    return type(pairs)(*(np.asarray(column)[index] for column in pairs))


def single_pairs(pairs: Pairs) -> list[Pairs]:
    """Each comparison of a batch on its own, as floats."""
    kind = type(pairs)
    return [kind(*row) for row in zip(*(column.tolist() for column in pairs), strict=True)]


def as_means(pairs: Pairs) -> MeanPairs:
    """Counts as rates with their Binomial variances: NaN in an arm with no visitors."""
    if isinstance(pairs, MeanPairs):
        return pairs
    x0, n0, x1, n1 = np.array(pairs, dtype=float)
    with np.errstate(divide="ignore", invalid="ignore"):
        p, q = x0 / n0, x1 / n1
        return MeanPairs(p, p * (1 - p) / n0, q, q * (1 - q) / n1)


def observed_lift(pairs: Pairs) -> Array:
    """(treatment − control) / |control|: infinite or NaN if the control has no conversions."""
    return lift_with_error(pairs)[0]


def lift_with_error(pairs: Pairs) -> tuple[Array, Array]:
    """The observed lift and its standard error by the delta method: NaN or zero if it has none."""
    control, control_variance, treatment, treatment_variance = as_means(pairs)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.divide(treatment, control)
        error = np.sqrt(treatment_variance + ratio**2 * control_variance) / np.abs(control)
        return np.divide(treatment - control, np.abs(control)), error
