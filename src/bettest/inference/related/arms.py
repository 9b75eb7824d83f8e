"""The likelihood of each arm's level. Arrays are (arms, nodes), with the control first."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from bettest.evidence.pairs import CountPairs, MeanPairs
from bettest.inference.tabulated import IDENTITY, Link
from bettest.values.distribution import Array, Numbers
from bettest.values.families import Beta

# A range reaches this many standard deviations each way, which leaves out under 1e-6.
_REACH = 5.0
# A step of Newton's method goes at most this share of the way to a bound.
_TO_BOUND = 0.9


def _rate_at(angle: Numbers) -> Numbers:
    return np.sin(np.minimum(np.maximum(angle, 0.0), np.pi / 2)) ** 2


def _angle_of(rate: Numbers) -> Numbers:
    return np.arcsin(np.sqrt(rate))


def _rate_slope(angle: Numbers) -> Numbers:
    return np.sin(2 * angle)


class ArmLikelihoods(ABC):
    """The control's includes the prior on its level."""

    unit: float  # what a level of 1 stands for: negative if the control's mean is
    floor: float  # of a treatment's level; the control's is always 0
    ceiling: float
    link: Link  # to an axis on which the likelihoods are nearly Gaussian
    observed: Array  # each arm's most likely level

    @abstractmethod
    def log_value(self, level: Array) -> Array:
        """The log likelihood, at levels of the shape (points, arms, nodes)."""

    @abstractmethod
    def derivatives(self, level: Array) -> tuple[Numbers, Numbers]:
        """The slope and minus the curvature of a log likelihood that peaks inside the bounds."""

    @abstractmethod
    def log_kept(self, mean: Array, sd: Array) -> Numbers:
        """The log share of a Normal that lies within the bounds."""

    def barrier(self, level: Array) -> tuple[Numbers, Numbers]:
        """The `derivatives` of a level about which there are no data."""
        return 0.0, 0.0

    def span(self, mode: Array, sd: Array) -> tuple[Array, Array]:
        """The range of a distribution of levels with this mode and curvature."""
        place = self.link.axis(mode)
        reach = _REACH * sd / self.link.slope(place)
        return self.link.value(place - reach), self.link.value(place + reach)

    def stepped(self, level: Array, step: Array, floor: Numbers) -> Array:
        """The level after a step that stops short of the bounds."""
        lowest, highest = _TO_BOUND * (floor - level), _TO_BOUND * (self.ceiling - level)
        return np.asarray(level + np.minimum(np.maximum(step, lowest), highest))


class RateLikelihoods(ArmLikelihoods):
    """Binomial likelihoods.

    Ranges are found on the scale of arcsin √rate, where even a count of zero is nearly Gaussian.
    The Jacobian of that scale adds half a conversion and half a miss.
    """

    unit, floor, ceiling = 1.0, 0.0, 1.0
    link = Link(_rate_at, _angle_of, _rate_slope)

    def __init__(self, pairs: CountPairs, control_rate: Beta) -> None:
        hits = np.append(pairs.control_conversions[0], pairs.treatment_conversions)
        misses = np.append(pairs.control_visitors[0], pairs.treatment_visitors) - hits
        hits, misses = hits[:, None].astype(float), misses[:, None].astype(float)
        hits[0] += control_rate.alpha - 1
        misses[0] += control_rate.beta - 1
        self._hits, self._misses = hits, misses
        self._padded = np.maximum(hits, 0) + 0.5, np.maximum(misses, 0) + 0.5
        self.observed = self._padded[0] / sum(self._padded)

    def log_value(self, level: Array) -> Array:
        value: Array = np.log(level)
        value *= self._hits
        value += self._misses * np.log(1 - level)
        return value

    def derivatives(self, level: Array) -> tuple[Numbers, Numbers]:
        return _beta_derivatives(level, *self._padded)

    def barrier(self, level: Array) -> tuple[Numbers, Numbers]:
        return _beta_derivatives(level, 0.5, 0.5)

    def log_kept(self, mean: Array, sd: Array) -> Numbers:
        upper, lower = np.broadcast_arrays((1 - mean) / sd, -mean / sd)
        kept, cut = np.zeros(upper.shape), (upper < _REACH) | (lower > -_REACH)
        below = special.log_ndtr(upper[cut])
        kept[cut] = below + np.log(-np.expm1(special.log_ndtr(lower[cut]) - below))
        return kept


def _beta_derivatives(rate: Array, hits: Numbers, misses: Numbers) -> tuple[Array, Array]:
    rest = 1 - rate
    up, down = hits / rate, misses / rest
    return up - down, up / rate + down / rest


class MeanLikelihoods(ArmLikelihoods):
    """Gaussian likelihoods, in units of the control's observed mean."""

    floor, ceiling, link = -np.inf, np.inf, IDENTITY

    def __init__(self, pairs: MeanPairs) -> None:
        self.unit = float(pairs.control_mean[0])
        self.observed = np.append(self.unit, pairs.treatment_mean)[:, None] / self.unit
        variance = np.append(pairs.control_variance[0], pairs.treatment_variance)[:, None]
        # A smaller relative error than 1e-12 is lost in the rounding of the levels.
        self._precision = np.minimum(self.unit**2 / variance, 1e24)

    def log_value(self, level: Array) -> Array:
        value: Array = (level - self.observed) ** 2 * (self._precision / -2)
        return value

    def derivatives(self, level: Array) -> tuple[Numbers, Numbers]:
        return (self.observed - level) * self._precision, np.full(level.shape, self._precision)

    def log_kept(self, mean: Array, sd: Array) -> Numbers:
        return 0.0
