"""Simulated tests of several treatments against one control.

True lifts are drawn from the prior that the analysis uses for several treatments:
lift_i = mu + sigma * s * (z_0 + z_i) / sqrt(2), where s is 1 for a Normal prior, and for a
Student-t s² = nu / chi²(nu).

A batch of mixtures of Gaussians, as the approximate posteriors of simulated tests.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bettest.decision.criterion import Criterion
from bettest.decision.verdicts import SHIP, UNDECIDED, Ruling, apply_rule
from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs
from bettest.inference import exact
from bettest.inference.normal import Gaussian
from bettest.lookahead.design import Design
from bettest.lookahead.impact import as_lift_prior
from bettest.values.distribution import Array, Distribution, Index, Numbers
from bettest.values.priors import DEFAULT_PRIOR, CorrelatedPrior, LiftFamily, Prior, StudentT

_QUANTILE_TOLERANCE = 1e-6


@dataclass(frozen=True, repr=False, eq=False)
class GaussianMixture(Distribution):
    """Each array has a row for each experiment, and a column for each component."""

    weights: Array
    centres: Array
    sds: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.weights.shape[:-1]

    def __getitem__(self, index: Any) -> "GaussianMixture":
        return GaussianMixture(self.weights[index], self.centres[index], self.sds[index])

    def __neg__(self) -> "GaussianMixture":
        return GaussianMixture(self.weights, -self.centres, self.sds)

    def pdf(self, x: ArrayLike) -> Numbers:
        return self._average(self._components.pdf(np.expand_dims(x, -1)))

    def cdf(self, x: ArrayLike) -> Numbers:
        return self._average(self._components.cdf(np.expand_dims(x, -1)))

    def mean(self) -> Numbers:
        return self._average(self.centres)

    def expected_loss(self) -> Numbers:
        return self._average(self._components.expected_loss())

    def quantile(self, q: ArrayLike) -> Numbers:
        from scipy.optimize.elementwise import find_root

        batch = self if self.shape else self[None]
        rows = np.arange(len(batch.weights)).reshape(self.shape)
        ends = self._components.quantile(np.expand_dims(q, -1))
        return find_root(
            lambda x, row, wanted: batch[row].cdf(x) - wanted,
            (ends.min(axis=-1) - _QUANTILE_TOLERANCE, ends.max(axis=-1) + _QUANTILE_TOLERANCE),
            args=(rows, q),
            tolerances={"fatol": _QUANTILE_TOLERANCE},
        ).x

    def _mass_below_shortest(self, mass: float) -> Numbers:
        # These posteriors are nearly symmetric, and a search would take fifty times as long.
        return np.full(self.shape, (1 - mass) / 2)

    @property
    def _components(self) -> Gaussian:
        return Gaussian(self.centres, self.sds)

    def _average(self, values: Array) -> Numbers:
        return (self.weights * values).sum(axis=-1)


_RAREST_SCALE = 1e-6  # the share of the prior on s that is left out at either end
_AT_ONCE = 20_000  # simulated tests, which keeps memory flat


def draw_lifts(
    prior: Prior, margin: Distribution, shape: tuple[int, int], rng: np.random.Generator
) -> Array:
    """True lifts (tests, treatments), each with the distribution `margin`."""
    if shape[1] == 1 or not isinstance(prior, CorrelatedPrior):
        return np.asarray(margin.quantile(rng.random(shape)))
    tests, lift = shape[0], prior.lift
    standard = (rng.standard_normal((tests, 1)) + rng.standard_normal(shape)) / math.sqrt(2)
    if isinstance(lift, StudentT):
        standard *= np.sqrt(lift.nu / rng.chisquare(lift.nu, (tests, 1)))
    # By way of the ranks, a lift that would take a rate past 0 or 1 is truncated as `margin` is.
    return np.asarray(margin.quantile(lift.cdf(lift.mu + lift.sigma * standard)))


def simulate_arms(
    design: Design, criterion: Criterion, visitors: int, lifts: Array, rng: np.random.Generator
) -> tuple[Index, Index]:
    """Run and analyze a test for each row of true lifts: its verdict, and its candidate."""
    sizes = np.maximum(np.round(np.multiply(design.split, design.effective(visitors))), 1)
    found = []
    for start in range(0, len(lifts), _AT_ONCE):
        levels = design.level_at(np.pad(lifts[start : start + _AT_ONCE], [(0, 0), (1, 0)]))
        if design.sd is None:
            means = rng.binomial(sizes.astype(np.int64), levels.clip(0, 1)) / sizes
        else:
            means = rng.normal(levels, design.sd / np.sqrt(sizes))
        verdict, candidate = _decide(design, criterion, sizes, means)
        if criterion.claims_evidence and criterion.ships_without_data(design.sd is None):
            second_look = _decide(design, replace(criterion, prior=DEFAULT_PRIOR), sizes, means)
            verdict[(verdict == SHIP) & (second_look[0] != SHIP)] = UNDECIDED
        found.append((verdict, candidate))
    verdicts, candidates = np.hstack(found)
    return verdicts, candidates


def _decide(
    design: Design, criterion: Criterion, sizes: Array, means: Array
) -> tuple[Index, Index]:
    def ruling(lifts: Distribution, treatments: int) -> Ruling:
        return apply_rule(criterion.rule, [lifts], treatments, criterion.lower_is_better)

    if criterion.method == "exact":
        found = ruling(
            exact.joint_lifts(criterion.prior, _pairs(design, sizes, means)), len(sizes) - 1
        )
        return found.verdict, found.candidate
    # Of treatments with equal traffic, the one that did best ships first and loses last.
    merit = -means[:, 1:] if criterion.lower_is_better else means[:, 1:]
    leaders = np.transpose(
        [
            np.where(sizes[1:] == size, merit, -np.inf).argmax(axis=1)
            for size in np.unique(sizes[1:])
        ]
    )
    lift_prior = as_lift_prior(criterion.prior, design.level)
    found = ruling(_approximate_lifts(design, lift_prior, sizes, means, leaders), leaders.shape[1])
    return found.verdict, leaders[np.arange(len(leaders)), found.candidate]


def _pairs(design: Design, sizes: Array, means: Array) -> Pairs:
    first, second = (means * sizes, sizes) if design.sd is None else (means, design.sd**2 / sizes)
    columns = np.broadcast_arrays(first[:, :1], second[0], first[:, 1:], second[1:])
    return CountPairs(*columns) if design.sd is None else MeanPairs(*columns)


def _approximate_lifts(
    design: Design, prior: LiftFamily, sizes: Array, means: Array, chosen: Index
) -> GaussianMixture:
    """The posteriors of the `chosen` treatments' lifts, if each arm's mean is Gaussian.

    Given s, each arm is a common level plus its own effect of variance (sigma s)² / 2 plus noise.
    That is the one-way random effects model, with a flat prior on the common level.
    """
    effects = design.effect_size((means - design.level) / abs(design.level))
    observed = (effects - effects[:, :1]) * design.relative_sd  # in lifts: (tests, arms)
    observed[:, 1:] -= prior.mu
    noise = design.relative_sd**2 / sizes
    scales, log_prior = _scales(prior, len(sizes))
    spread = (prior.sigma * scales[:, None]) ** 2 / 2
    precision = 1 / (spread + noise)  # (scales, arms)
    total = precision.sum(axis=1)
    common = observed @ precision.T / total  # (tests, scales)
    misfit = observed**2 @ precision.T - common**2 * total
    log_weights = log_prior - (misfit + np.log(total) - np.log(precision).sum(axis=1)) / 2

    test, arm = np.arange(len(means)).repeat(chosen.shape[1]), chosen.ravel() + 1
    kept = (spread * precision).T  # the share of an arm's deviation that survives shrinkage
    centres = kept[arm] * (observed[test, arm, None] - common[test]) + kept[0] * common[test]
    variances = kept * noise[:, None] + kept[0] * noise[0] + (kept - kept[0]) ** 2 / total
    weights = special.softmax(log_weights, axis=1)
    return GaussianMixture(weights[test], prior.mu + centres, np.sqrt(variances)[arm])


def _scales(prior: LiftFamily, arms: int) -> tuple[Array, Array]:
    """Values of s, evenly spaced in its logarithm, and their log prior weights."""
    if not isinstance(prior, StudentT):
        return np.ones(1), np.zeros(1)
    chi_squares = 2 * special.gammaincinv(prior.nu / 2, [1 - _RAREST_SCALE, _RAREST_SCALE])
    lowest, highest = np.log(prior.nu / chi_squares) / 2
    # The posterior sd of log s is at least about 1 / sqrt(2 (nu + arms)).
    logs = np.arange(lowest, highest, 1 / math.sqrt(prior.nu + arms))
    return np.exp(logs), -prior.nu * (logs + np.exp(-2 * logs) / 2)
