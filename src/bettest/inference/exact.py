"""The exact posterior of the lift, for one comparison or a batch.

It is the lift prior times a likelihood from `binomial` or `gaussian`, tabulated by `quadrature`.
Several treatments under a prior on the lift are solved together, by `many_arms`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bettest.evidence.pairs import AnyPairs, MeanPairs, Pairs, lift_with_error, rows_of
from bettest.inference import gaussian
from bettest.inference.binomial import BinomialKernel, Exponents
from bettest.inference.many_arms import RelatedArms
from bettest.inference.quadrature import Guess, lift_axis, rate_ratio, tabulate, unbounded_axis
from bettest.inference.tabulated import IDENTITY, LOG_RATIO, Interpolated, Tabulated
from bettest.values.distribution import Array, Distribution, Index
from bettest.values.errors import BettestError
from bettest.values.priors import CorrelatedPrior, LiftFamily, Prior, StudentT, lift_prior

BATCH = 1024
# The least rate of decay, in log(1 + lift), at which a tail has ended by `quadrature.FAR`.
_SLOWEST_TAIL = 0.05
# About REACH², since 1 / (1 - REACH * sd) is 1 + REACH * sd + (REACH * sd)² + ...
_TAIL_PER_VARIANCE = 40.0


class PairPosterior(NamedTuple):
    """The posterior of one comparison, or of each in a batch."""

    lift: Tabulated
    log_evidence: Array  # up to a term that does not depend on the lift prior
    control_mean: Array  # the posterior mean of the arm's rate, or of its mean
    treatment_mean: Array


def posterior(prior: Prior, pairs: Pairs) -> PairPosterior:
    """Update `prior` with valid `pairs`. Counts may be fractions, and zeros give the prior."""
    if isinstance(pairs, MeanPairs):
        return _of_means(lift_prior(prior), pairs)
    x0, n0, x1, n1 = pairs
    alpha, beta = prior.control_rate.alpha, prior.control_rate.beta
    a, b = alpha + x0, beta + (n0 - x0)
    if isinstance(prior, CorrelatedPrior):
        return _of_counts(Exponents(a, b, 1.0 * x1, n1 - x1 + 1.0), prior.lift)
    return _of_counts(Exponents(a, b, alpha + x1, beta + (n1 - x1)), None)


def joint_lifts(prior: Prior, pairs: Pairs) -> Distribution:
    """The lifts of experiments with equally many arms, as one batch in the order of the rows.

    Each column of `pairs` has the shape (experiments, treatments), the control's repeated.
    """
    experiments, treatments = pairs[0].shape
    if not are_related(prior, treatments):
        return posterior(prior, type(pairs)(*map(np.ravel, pairs))).lift
    each = (RelatedArms(prior, rows_of(pairs, row)).lifts for row in range(experiments))
    return Interpolated.joined(list(each))


def are_related(prior: Prior, treatments: int) -> bool:
    """Whether a lift depends on other arms than its own two."""
    return treatments > 1 and isinstance(prior, CorrelatedPrior)


def batches(pairs: AnyPairs) -> Iterator[AnyPairs]:
    """Consecutive parts of a large batch, of the size that is quickest and keeps memory flat."""
    for start in range(0, len(pairs[0]), BATCH):
        yield rows_of(pairs, slice(start, start + BATCH))


def _of_counts(exponents: Exponents, lift: LiftFamily | None) -> PairPosterior:
    """With no `lift` prior, this is the lift from a Beta(a, b) rate to a Beta(c, d) one."""
    a, b, c, d = exponents
    _refuse_endless_tails(exponents, lift)
    kernel = BinomialKernel(exponents, lift)

    def log_density(t: Array, row: Index) -> Array:
        """The log density, then as factors the size of the lift and the two rates."""
        values = np.empty((4, *t.shape))
        values[0], larger = kernel.log_integrals(t, row)
        size = np.expm1(t)
        if lift is not None:
            values[0] += lift.logpdf(size) + t
        # Without a lift prior the mean has a closed form, and only the losses are needed.
        np.abs(size if lift else np.expm1(-np.abs(t)), out=values[1])
        np.multiply(larger, np.exp(np.minimum(t, 0.0)), out=values[3])
        np.divide(larger, np.maximum(size, 0.0) + 1, out=values[2])
        return values

    guess = rate_ratio(a, b, c if lift is None else c + 1, d)
    panels = tabulate(log_density, *lift_axis(guess, lift), factors=3, inner_first=True)
    control, treatment = panels.sum_by_row(panels.mass[2:]).reshape(2, *np.shape(a))
    mean = None
    if lift is None:
        mean = np.where(a > 1, c / (c + d) * (a + b - 1) / np.maximum(a - 1, 1e-99) - 1, np.inf)
    tabulated = Tabulated(panels, LOG_RATIO, np.shape(a), mean)
    return PairPosterior(tabulated, panels.log_total.reshape(np.shape(a)), control, treatment)


def _refuse_endless_tails(exponents: Exponents, lift: LiftFamily | None) -> None:
    a, b, c, d = exponents
    # How fast each tail dies out. The last is the spike at no lift when both rates near 100%.
    tails = [a, b, d, (b + d) / 6]
    if lift is None:
        tails.append(c)
    elif isinstance(lift, StudentT):
        tails.append(a + lift.nu - 1)
    if np.array(tails).min() < _SLOWEST_TAIL:
        raise BettestError(
            "The prior has a parameter so near zero that, without both conversions and "
            "misses in every arm, the lift spreads over hundreds of orders of magnitude. "
            "Use Beta parameters of at least 0.5, and a Student-t's nu of at least 1."
        )


def _of_means(lift: LiftFamily, pairs: MeanPairs) -> PairPosterior:
    columns = gaussian.standardised(pairs).reshape(4, -1)

    def log_density(x: Array, row: Index) -> Array:
        """The log density, then as factors |lift|, the control's mean, and their product."""
        log_likelihood, control = gaussian.log_likelihood(columns[:, row, None], x)
        size = np.abs(x)
        return np.array([log_likelihood + lift.logpdf(x), size, control, control * size])

    observed, error = lift_with_error(pairs)
    # A noisy control leaves the ratio of the means with a long tail.
    tail = _TAIL_PER_VARIANCE * columns[2] * np.abs(columns[1])
    axis = unbounded_axis(Guess(observed, error, tail, tail), lift)
    panels = tabulate(log_density, *axis, factors=3, inner_first=True)
    shape = np.shape(observed)
    level = panels.sum_by_row(panels.mass[2]).reshape(shape)
    side = np.sign(panels.left + panels.half)
    change = panels.sum_by_row(panels.mass[3] * side).reshape(shape)
    control = pairs.control_mean * level
    return PairPosterior(
        Tabulated(panels, IDENTITY, shape),
        panels.log_total.reshape(shape),
        control,
        control + np.abs(pairs.control_mean) * change,
    )
