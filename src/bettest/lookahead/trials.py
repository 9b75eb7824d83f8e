"""The data that a test of one size may yield: a number for the control and one for the treatment.

A `level` is an arm's true rate, or its true mean for a continuous metric.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special

from bettest.decision.criterion import Criterion
from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs
from bettest.values.distribution import Array, Mask, Numbers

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
