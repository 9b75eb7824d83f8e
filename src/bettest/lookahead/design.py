"""A test before its data: the control's true level, the noise and the split.

The data that a test of one size may yield: a number for the control and one for the treatment.

A `level` is an arm's true rate, or its true mean for a continuous metric.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from bettest.decision.criterion import Criterion
from bettest.evidence.arms import CLEARLY_NONZERO
from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs
from bettest.values.distribution import Array, Mask, Numbers
from bettest.values.policy import StoppingPolicy
from bettest.values.split import Split

_REACH = 7.5  # standard deviations, past which an outcome is taken to be impossible
_POISSON_TAIL = 15  # more counts, since a small count has a longer tail than a Gaussian
_MOST_MEANS = 4000
_NEGLIGIBLE = 1e-11  # the chance of an outcome that is left out
_FARTHEST_MEAN = 100  # times the typical one: how far a flip of the decision is sought
# From here on Peizer and Pratt's formula is good to 1e-6, and far quicker than the Beta integral.
_LARGE_COUNT = 100


class Trial(ABC):
    """The outcomes of a two-arm test of one size, and their chances."""

    discrete: bool

    def verdicts(self, criterion: Criterion, control: Array, treatment: Array) -> Mask:
        """Whether each test with these outcomes ships, and whether it keeps the control."""
        distinct, which = np.unique(control + 1j * treatment, return_inverse=True)
        return np.array(criterion.verdicts(self.pairs(distinct.real, distinct.imag)))[:, which]

    def control_axis(self, control: Array) -> Array:
        """A scale for the control's outcomes on which a decision's boundary is nearly straight."""
        return control

    def control_at(self, place: Array) -> Array:
        """The inverse of `control_axis`."""
        return place

    @abstractmethod
    def pairs(self, control: Numbers, treatment: Numbers) -> Pairs:
        """What the analysis sees after these outcomes."""

    @abstractmethod
    def control_outcomes(self, level: float, most: int) -> tuple[Array, Array]:
        """The control's outcomes and their chances, thinned to about `most`."""

    @abstractmethod
    def draw(self, control: Numbers, treatment: Array, rng: np.random.Generator) -> Array:
        """Outcomes (2, tests) at these levels."""

    @abstractmethod
    def no_lift_outcome(self, control: Array) -> tuple[Array, Array]:
        """The treatment's outcome that would show no lift, and the noise of the comparison."""

    @property
    @abstractmethod
    def limits(self) -> tuple[float, float]:
        """The treatment's lowest and highest outcome."""

    @abstractmethod
    def reaches(self, outcome: Array, level: Array) -> Array:
        """The chance that the treatment yields at least `outcome`."""

    @property
    @abstractmethod
    def scale(self) -> float:
        """The treatment's typical outcome, divided by its level."""

    @abstractmethod
    def standardise(self, level: Numbers) -> Numbers:
        """A scale on which the treatment's noise is about 1 at every level."""

    @abstractmethod
    def unstandardise(self, score: Numbers) -> Numbers:
        """The inverse of `standardise`."""


@dataclass(frozen=True)
class CountTrial(Trial):
    """Outcomes are conversions, to be added to those seen `before`."""

    control_visitors: int
    treatment_visitors: int
    before: CountPairs = CountPairs(0.0, 0.0, 0.0, 0.0)  # noqa: RUF009 (a tuple)
    discrete = True

    def pairs(self, control: Numbers, treatment: Numbers) -> CountPairs:
        added = np.broadcast_arrays(
            control, self.control_visitors, treatment, self.treatment_visitors
        )
        return CountPairs(*(old + new for old, new in zip(self.before, added, strict=True)))

    def control_axis(self, control: Array) -> Array:
        visitors = self.before.control_visitors + self.control_visitors
        rate = (self.before.control_conversions + control + 1) / (visitors + 2)
        angle: Array = np.arcsin(np.sqrt(rate))
        return angle

    def control_at(self, place: Array) -> Array:
        visitors = self.before.control_visitors + self.control_visitors
        control: Array = np.sin(place) ** 2 * (visitors + 2) - 1 - self.before.control_conversions
        return control

    def control_outcomes(self, level: float, most: int) -> tuple[Array, Array]:
        size = self.control_visitors
        reach = _REACH * math.sqrt(size * level * (1 - level)) + _POISSON_TAIL
        low, high = max(math.floor(size * level - reach), 0), min(size * level + reach, size)
        hits = np.arange(low, high + 0.5, math.ceil(2 * reach / most), dtype=float)
        log = special.xlogy(hits, level) + special.xlog1py(size - hits, -level)
        log -= special.gammaln(hits + 1) + special.gammaln(size - hits + 1)
        weights = special.softmax(log)
        return hits[weights > _NEGLIGIBLE], weights[weights > _NEGLIGIBLE]

    def draw(self, control: Numbers, treatment: Array, rng: np.random.Generator) -> Array:
        hits = rng.binomial(self.control_visitors, control, treatment.shape)
        return np.array([hits, rng.binomial(self.treatment_visitors, treatment.clip(0, 1))], float)

    def no_lift_outcome(self, control: Array) -> tuple[Array, Array]:
        x0, n0, x1, n1 = self.pairs(control, 0.0)
        rate = (x0 + 0.5) / (n0 + 1)
        return rate * n1 - x1, np.sqrt(n1 * rate * (1 - rate) * (1 + n1 / n0))

    @property
    def limits(self) -> tuple[float, float]:
        return 0, self.treatment_visitors

    def reaches(self, outcome: Array, level: Array) -> Array:
        a, b = outcome, self.treatment_visitors + 1 - outcome
        level = level.clip(1e-30, 1 - 1e-16)
        large = np.minimum(a, b) >= _LARGE_COUNT
        chance = np.empty(len(a))
        chance[large] = _peizer_pratt(a[large], b[large], level[large])
        chance[~large] = special.betainc(a[~large], b[~large], level[~large])
        return chance

    @property
    def scale(self) -> float:
        return self.treatment_visitors + 1

    def standardise(self, level: Numbers) -> Numbers:
        return 2 * self.scale**0.5 * np.arcsin(np.sqrt(np.clip(level, 0, 1)))

    def unstandardise(self, score: Numbers) -> Numbers:
        return np.sin(np.clip(score / (2 * self.scale**0.5), 0, math.pi / 2)) ** 2


@dataclass(frozen=True)
class MeanTrial(Trial):
    """Outcomes are sample means with known errors, near `typical`.

    They hold `weight` of all the data, and the means seen `before` hold the rest.
    """

    typical: float
    control_error: float
    treatment_error: float
    before: tuple[float, float] = (0.0, 0.0)
    weight: float = 1.0
    discrete = False
    scale = 1.0

    def pairs(self, control: Numbers, treatment: Numbers) -> MeanPairs:
        columns = []
        errors = (self.control_error, self.treatment_error)
        for old, new, error in zip(self.before, (control, treatment), errors, strict=True):
            columns += [(1 - self.weight) * old + self.weight * new, self.weight * error**2]
        return MeanPairs(*np.broadcast_arrays(*columns))

    def control_outcomes(self, level: float, most: int) -> tuple[Array, Array]:
        scores = np.linspace(-_REACH, _REACH, min(most, _MOST_MEANS) if self.control_error else 1)
        return level + self.control_error * scores, special.softmax(-(scores**2) / 2)

    def draw(self, control: Numbers, treatment: Array, rng: np.random.Generator) -> Array:
        means = rng.normal(control, self.control_error, treatment.shape)
        return np.array([means, rng.normal(treatment, self.treatment_error)])

    def no_lift_outcome(self, control: Array) -> tuple[Array, Array]:
        behind = (self.before[0] - self.before[1]) * (1 / self.weight - 1)
        noise = math.hypot(self.control_error, self.treatment_error) / self.weight**0.5
        return control + behind, np.full(len(control), noise)

    @property
    def limits(self) -> tuple[float, float]:
        farthest = _FARTHEST_MEAN * (abs(self.typical) + self.treatment_error)
        return -farthest, farthest

    def reaches(self, outcome: Array, level: Array) -> Array:
        chance: Array = special.ndtr((level - outcome) / self.treatment_error)
        return chance

    def standardise(self, level: Numbers) -> Numbers:
        return level / self.treatment_error

    def unstandardise(self, score: Numbers) -> Numbers:
        return score * self.treatment_error


def _peizer_pratt(a: Array, b: Array, x: Array) -> Numbers:
    """The Beta(a, b) distribution function, by Peizer and Pratt's normal approximation."""
    size, rest = a + b - 1, 1 - x
    distance = (b - 1 / 3) * x - (a - 1 / 3) * rest + (x / b - rest / a + (x - 0.5) / (a + b)) / 50
    bend = rest * _skew((a - 0.5) / (size * x)) + x * _skew((b - 0.5) / (size * rest))
    return special.ndtr(distance * np.sqrt((1 + bend) / ((size + 1 / 6) * x * rest)))


def _skew(ratio: Array) -> Numbers:
    gap = 1 - ratio
    near = np.abs(gap) < 1e-3
    direct = (gap * (1 + ratio) + 2 * ratio * np.log(ratio)) / np.where(near, 1, gap * gap)
    return np.where(near, gap * (1 / 3 + gap / 6), direct)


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

    @classmethod
    def of_policy(cls, policy: StoppingPolicy) -> Self:
        """The design that a policy was made for."""
        return cls(policy.baseline, policy.sd, policy.split, policy.variance_reduction)

    def arms(self, visitors: float) -> tuple[int, int]:
        """The whole visitors of the control, and of all treatments."""
        control = min(max(round(visitors * self.split[0]), 1), round(visitors) - 1)
        return control, round(visitors) - control

    def effective(self, visitors: Numbers) -> Numbers:
        """How many visitors would be as precise without covariates."""
        return visitors / (1 - self.variance_reduction)

    def trial(self, visitors: int) -> Trial:
        """The outcomes that this many visitors may yield."""
        control, treatment = self.arms(self.effective(visitors))
        if self.sd is None:
            return CountTrial(control, treatment)
        return MeanTrial(self.level, self.sd / control**0.5, self.sd / treatment**0.5)

    def information(self, visitors: Numbers) -> Numbers:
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

    def lift_error(self, visitors: Numbers) -> Numbers:
        """The standard error of the observed lift, when the true lift is zero."""
        return self.relative_sd / np.sqrt(self.information(visitors))

    def effect_size(self, lift: Array) -> Array:
        """Cohen's d of a lift in a mean, or Cohen's h of a lift in a rate."""
        if self.sd is not None:
            return lift / self.relative_sd
        size: Array = _angle(self.level_at(lift)) - _angle(self.level)
        return size

    def lift_of(self, effect_size: Array) -> Array:
        """The inverse of `effect_size`."""
        if self.sd is not None:
            return effect_size * self.relative_sd
        lift: Array = _rate(_angle(self.level) + effect_size) / self.level - 1
        return lift

    def pairs_at(self, visitors: Array, score: Array, believed: Array) -> Pairs:
        """Typical data that have this score.

        `believed` is the share of the observed difference that is typically real. That part is the
        treatment's alone, and the rest is noise, which the arms share.
        """
        difference = score / np.sqrt(self.information(visitors))
        shift = -self.split[1] * (1 - believed) * difference
        n0, n1 = (share * self.effective(visitors) for share in self.split)
        if self.sd is None:
            control = _angle(self.level) + shift
            return CountPairs(_rate(control) * n0, n0, _rate(control + difference) * n1, n1)
        # An analysis refuses a control whose mean is near zero, so noise must not take it there.
        size = abs(self.level) / self.sd
        nearest = np.minimum(size, (CLEARLY_NONZERO + 1) / np.sqrt(n0))
        sign = math.copysign(1, self.level)
        control = sign * self.sd * np.maximum(size + sign * shift, nearest)
        return MeanPairs(control, self.sd**2 / n0, control + self.sd * difference, self.sd**2 / n1)


def _angle(rate: Numbers) -> Numbers:
    return 2 * np.arcsin(np.sqrt(np.clip(rate, 0, 1)))


def _rate(angle: Numbers) -> Numbers:
    return np.sin(np.clip(angle, 0, math.pi) / 2) ** 2
