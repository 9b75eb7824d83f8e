"""A test before its data: the control's true level, the noise, and the outcomes that may come.

A *level* is an arm's true rate, or its true mean for a continuous metric. A `Design` holds for
every size. A `Trial` is a design at one size, and knows the chance of each outcome.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bettest.evidence.arms import CLEARLY_NONZERO, is_clearly_nonzero
from bettest.evidence.likelihood import widened_for_small_arms
from bettest.evidence.pairs import NO_COUNTS, CountPairs, MeanPairs, Pairs
from bettest.values.distribution import Array, Index
from bettest.values.split import Split

_REACH = 7.5  # standard deviations, past which an outcome is taken to be impossible
_POISSON_TAIL = 15  # more counts, since a small count has a longer tail than a Gaussian
_NEGLIGIBLE = 1e-11  # the chance of an outcome that is left out
_MOST_MEANS = 4000  # on the grid of the control's sample means
_FARTHEST_MEAN = 100  # times the typical one: the limit of the treatment's sample mean
# From this many units in each arm, taking the sample sd as the true one moves a chance by 0.002.
_LARGE_ARM = 500
_LOG2_POINTS = 9  # of the quasi-random points that integrate over sample variances

Visitors = TypeVar("Visitors", float, Array)


@dataclass(frozen=True)
class Design:
    """What fixes the data of a test of any size, given the true lift.

    Its *score* is the z statistic of the difference between the arms. Conversion rates are
    compared after the arcsine transform, so that the score has unit variance at every true lift.
    Its mean is `effect_size(lift) * sqrt(information(visitors))`.

    Attributes:
        level: The control's true rate, or its mean.
        sd: One visitor's standard deviation for a continuous metric, and `None` for conversions.
        split: The arms' shares, the control first. Scores and trials are for two arms.
        variance_reduction: The share of the variance that covariates remove. As in an analysis,
            that acts as a larger effective sample.
    """

    level: float
    sd: float | None
    split: Split
    variance_reduction: float = 0.0

    def arms(self, visitors: float) -> tuple[int, int]:
        """The whole visitors of the control, and of all treatments."""
        total = round(visitors)
        control = min(max(round(total * self.split[0]), 1), total - 1)
        return control, total - control

    def effective(self, visitors: Visitors) -> Visitors:
        """How many visitors would be as precise without covariates."""
        return visitors / (1 - self.variance_reduction)

    def trial(self, visitors: float) -> "Trial":
        """The outcomes that this many visitors may yield."""
        if self.sd is None:
            return CountTrial(*self.arms(self.effective(visitors)))
        sizes = self.arms(visitors)
        control_error, treatment_error = (self.sd / self.effective(size) ** 0.5 for size in sizes)
        kind = SmallMeanTrial if min(sizes) < _LARGE_ARM else MeanTrial
        return kind(self.level, control_error, treatment_error, sizes)

    def information(self, visitors: Visitors) -> Visitors:
        """The inverse variance of the estimated effect size."""
        return self.effective(visitors) * math.prod(self.split)

    @property
    def relative_sd(self) -> float:
        """One visitor's standard deviation, as a share of the control's level."""
        sd = math.sqrt(self.level * (1 - self.level)) if self.sd is None else self.sd
        return sd / abs(self.level)

    def level_at(self, lift: Array) -> Array:
        """A treatment's true rate or mean."""
        return self.level + abs(self.level) * lift

    def lift_error(self, visitors: Visitors) -> Visitors:
        """The standard error of the observed lift, when the true lift is zero."""
        error: Visitors = self.relative_sd / self.information(visitors) ** 0.5
        return error

    def effect_size(self, lift: Array) -> Array:
        """Cohen's d of a lift in a mean, or Cohen's h of a lift in a rate."""
        if self.sd is not None:
            return lift / self.relative_sd
        return _angle(self.level_at(lift)) - _angle(self.level)

    def lift_of(self, effect_size: Array) -> Array:
        """The inverse of `effect_size`."""
        if self.sd is not None:
            return effect_size * self.relative_sd
        return _rate(_angle(self.level) + effect_size) / self.level - 1

    def pairs_at(self, visitors: Array, score: Array, real_share: Array) -> Pairs:
        """Typical data that have this score.

        `real_share` of the observed difference is the treatment's alone. The rest is noise, which
        the arms share.
        """
        difference = score / np.sqrt(self.information(visitors))
        shift = -self.split[1] * (1 - real_share) * difference
        sizes = np.outer(visitors, self.split)
        n0, n1 = self.effective(sizes).T
        if self.sd is None:
            control = _angle(self.level) + shift
            return CountPairs(_rate(control) * n0, n0, _rate(control + difference) * n1, n1)
        # An analysis refuses a control whose mean is near zero, so noise must not take it there.
        size = abs(self.level) / self.sd
        nearest = np.minimum(size, (CLEARLY_NONZERO + 1) / np.sqrt(n0))
        sign = math.copysign(1, self.level)
        control = sign * self.sd * np.maximum(size + sign * shift, nearest)
        means = np.c_[control, control + self.sd * difference]
        return _as_analyzed(means, self.sd**2 / np.c_[n0, n1], sizes)


class Trial(ABC):
    """The outcomes of a two-arm test of one size, and their chances.

    Attributes:
        discrete: Whether outcomes are whole numbers.
    """

    discrete = False

    def distinct_pairs(self, control: Array, treatment: Array) -> tuple[Pairs, Index]:
        """`pairs` without repeats, of which counts have many, and each test's row among them."""
        if not self.discrete:
            return self.pairs(control, treatment), np.arange(len(treatment))
        distinct, rows = np.unique(control + 1j * treatment, return_inverse=True)
        return self.pairs(distinct.real, distinct.imag), rows

    @abstractmethod
    def pairs(self, control: Array, treatment: Array) -> Pairs:
        """What the analysis sees after these outcomes."""

    @abstractmethod
    def control_outcomes(self, level: float, most: int) -> tuple[Array, Array]:
        """The control's outcomes and their chances, thinned to about `most`."""

    @abstractmethod
    def no_lift_outcome(self, control: Array) -> tuple[Array, Array]:
        """The treatment's outcome that would show no lift, and the noise of the comparison."""

    @property
    @abstractmethod
    def limits(self) -> tuple[float, float]:
        """The treatment's lowest and highest outcome."""

    @abstractmethod
    def reaches(self, threshold: Array, level: Array) -> Array:
        """The chance that the treatment's outcome is at least a standardised threshold."""

    @abstractmethod
    def threshold(self, outcome: Array) -> Array:
        """An outcome of the treatment, on the standardised scale."""

    @abstractmethod
    def standardise(self, level: Array) -> Array:
        """A level, on a scale on which the treatment's noise is about 1 everywhere."""

    @abstractmethod
    def unstandardise(self, score: Array) -> Array:
        """The inverse of `standardise`."""


@dataclass(frozen=True)
class CountTrial(Trial):
    """Outcomes are conversions, to be added to those seen `before`."""

    control_visitors: int
    treatment_visitors: int
    before: CountPairs = NO_COUNTS
    discrete = True

    def pairs(self, control: Array, treatment: Array) -> CountPairs:
        added = np.broadcast_arrays(
            control, self.control_visitors, treatment, self.treatment_visitors
        )
        return CountPairs(*(old + new for old, new in zip(self.before, added, strict=True)))

    def control_outcomes(self, level: float, most: int) -> tuple[Array, Array]:
        size = self.control_visitors
        reach = _REACH * math.sqrt(size * level * (1 - level)) + _POISSON_TAIL
        low, high = max(math.floor(size * level - reach), 0), min(size * level + reach, size)
        hits = np.arange(low, high + 0.5, math.ceil(2 * reach / most), dtype=float)
        log = special.xlogy(hits, level) + special.xlog1py(size - hits, -level)
        log -= special.gammaln(hits + 1) + special.gammaln(size - hits + 1)
        weights = special.softmax(log)
        return hits[weights > _NEGLIGIBLE], weights[weights > _NEGLIGIBLE]

    def no_lift_outcome(self, control: Array) -> tuple[Array, Array]:
        x0, n0, x1, n1 = self.pairs(control, np.zeros(1))
        rate = (x0 + 0.5) / (n0 + 1)
        return rate * n1 - x1, np.sqrt(n1 * rate * (1 - rate) * (1 + n1 / n0))

    @property
    def limits(self) -> tuple[float, float]:
        return 0, self.treatment_visitors

    def reaches(self, threshold: Array, level: Array) -> Array:
        # The Binomial tail, which as a Beta integral takes fractions of a count too.
        total = self.treatment_visitors + 1
        count = self.unstandardise(threshold) * total
        return np.asarray(special.betainc(count, total - count, level.clip(0, 1)))

    def threshold(self, outcome: Array) -> Array:
        return self.standardise(outcome / (self.treatment_visitors + 1))

    def standardise(self, level: Array) -> Array:
        return _angle(level) * math.sqrt(self.treatment_visitors + 1)

    def unstandardise(self, score: Array) -> Array:
        return _rate(score / math.sqrt(self.treatment_visitors + 1))


@dataclass(frozen=True)
class MeanTrial(Trial):
    """Outcomes are sample means, whose standard errors the analysis finds without error.

    Attributes:
        typical: The size of a mean.
        control_error: The standard error of the control's outcome.
        treatment_error: And that of the treatment's.
        sizes: The units that the analysis will have in each arm.
        before: The means seen so far.
        weight: The share of all the data that the outcomes hold.
    """

    typical: float
    control_error: float
    treatment_error: float
    sizes: tuple[float, float]
    before: tuple[float, float] = (0.0, 0.0)
    weight: float = 1.0

    def pairs(self, control: Array, treatment: Array) -> MeanPairs:
        means = (1 - self.weight) * np.array(self.before) + self.weight * np.c_[control, treatment]
        variances = self.weight * np.square([self.control_error, self.treatment_error])
        return _as_analyzed(means, variances, self.sizes)

    def control_outcomes(self, level: float, most: int) -> tuple[Array, Array]:
        scores = np.linspace(-_REACH, _REACH, min(most, _MOST_MEANS) if self.control_error else 1)
        return level + self.control_error * scores, special.softmax(-(scores**2) / 2)

    def no_lift_outcome(self, control: Array) -> tuple[Array, Array]:
        behind = (self.before[0] - self.before[1]) * (1 / self.weight - 1)
        noise = math.hypot(self.control_error, self.treatment_error) / self.weight**0.5
        return control + behind, np.full(len(control), noise)

    @property
    def limits(self) -> tuple[float, float]:
        farthest = _FARTHEST_MEAN * (abs(self.typical) + self.treatment_error)
        return -farthest, farthest

    def reaches(self, threshold: Array, level: Array) -> Array:
        return np.asarray(special.ndtr(self.standardise(level) - threshold))

    def threshold(self, outcome: Array) -> Array:
        return self.standardise(outcome)

    def standardise(self, level: Array) -> Array:
        return level / self.treatment_error

    def unstandardise(self, score: Array) -> Array:
        return score * self.treatment_error


class SmallMeanTrial(MeanTrial):
    """Arms so small that their sample variances vary, as those of Gaussian units do.

    An outcome of the control is then a row of all that the treatment's mean is judged against: the
    control's mean, and each arm's sample variance as a multiple of the true one.
    """

    def pairs(self, control: Array, treatment: Array) -> MeanPairs:
        variances = control[:, 1:] * np.square([self.control_error, self.treatment_error])
        return _as_analyzed(np.c_[control[:, 0], treatment], variances, self.sizes)

    def control_outcomes(self, level: float, most: int) -> tuple[Array, Array]:
        from scipy.stats import qmc

        points = qmc.Sobol(3, scramble=False).random_base2(_LOG2_POINTS)
        points += 0.5 / len(points)
        means = level + self.control_error * special.ndtri(points[:, 0])
        degrees = np.maximum(np.subtract(self.sizes, 1), 1)
        multiples = special.chdtri(degrees, points[:, 1:]) / degrees
        return np.c_[means, multiples], np.full(len(points), 1 / len(points))

    def no_lift_outcome(self, control: Array) -> tuple[Array, Array]:
        return super().no_lift_outcome(control[:, 0])


def _as_analyzed(means: Array, variances: Array, sizes: ArrayLike) -> MeanPairs:
    """The likelihoods that an analysis takes from two arms' means, a row for each test."""
    means, variances, units = np.broadcast_arrays(means, variances, sizes)
    widened = widened_for_small_arms(means, variances, units)
    refused = (units.min(axis=1) < 2) | ~is_clearly_nonzero(means[:, 0], variances[:, 0])
    widened[refused] = np.inf
    return MeanPairs(means[:, 0], widened[:, 0], means[:, 1], widened[:, 1])


def _angle(rate: ArrayLike) -> Array:
    return np.asarray(2 * np.arcsin(np.sqrt(np.clip(rate, 0, 1))))


def _rate(angle: Array) -> Array:
    return np.asarray(np.sin(angle.clip(0, math.pi) / 2) ** 2)
