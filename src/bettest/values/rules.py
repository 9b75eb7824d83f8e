"""When to ship. A rule sees the distribution of the gain, for one test or a batch of them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from bettest.values import words
from bettest.values.distribution import Array, Distribution, Mask
from bettest.values.errors import BettestError, fraction, one_of, positive

# Identical arms can sit exactly on a threshold, where rounding must not pick a winner.
_TIE = 1e-7
_LEAST_CHANCE = 1e-16  # keeps the probit of a certainty finite
_LEAST_TAIL = 1e-15  # any less, and a level would round to one
_EXAMPLES = {"interval": "0.95", "prob": "0.95", "mean": "", "loss": "0.001", "rope": "0.01"}


class Rule(ABC):
    """`str(rule)` is its written form. It holds in the control's favour if it ships `-gain`."""

    @abstractmethod
    def margin(self, gain: Distribution) -> Array:
        """Above zero exactly where the rule ships; continuous, except for a user's function."""

    @property
    @abstractmethod
    def condition(self) -> str:
        """The end of the sentence "Ship when ..."."""

    @property
    def demand(self) -> str:
        """What it asks for, in a few words."""
        return str(self)

    def ships(self, gain: Distribution) -> Mask:
        """Whether the rule holds."""
        return self.margin(gain) > 0


class EvidenceRule(Rule):
    """A rule that says that the data have shown something, as `mean` and `loss` do not."""

    @property
    @abstractmethod
    def tail(self) -> float:
        """The chance that it leaves for being wrong. Luck meets it that often in a large test."""

    @abstractmethod
    def with_tail(self, tail: float) -> Self:
        """The same kind of rule, leaving another chance."""


@dataclass(frozen=True)
class ChanceRule(EvidenceRule):
    """Ship when the chance of a gain is above `level`."""

    level: float

    @property
    def tail(self) -> float:
        return 1 - self.level

    @property
    def demand(self) -> str:
        return f"a chance of {words.stated(self.level)}"

    def with_tail(self, tail: float) -> Self:
        return replace(self, level=1 - _rounded_down(tail))

    def margin(self, gain: Distribution) -> Array:
        # On the probit scale it is close to linear in the data, which suits root finders.
        chance = np.minimum(np.maximum(gain.prob_above(0.0), _LEAST_CHANCE), 1 - _LEAST_CHANCE)
        margin: Array = special.ndtri(chance) - special.ndtri(self.level) - _TIE
        return margin

    @property
    def condition(self) -> str:
        return f"the chance to beat the control is above {words.stated(self.level)}"

    def __str__(self) -> str:
        return f"prob:{self.level:.12g}"


@dataclass(frozen=True)
class IntervalRule(ChanceRule):
    """Ship when the equal-tailed interval lies above zero: a chance rule by another name."""

    @property
    def mass(self) -> float:
        return round(2 * self.level - 1, 12)

    @property
    def condition(self) -> str:
        return f"the whole {words.stated(self.mass)} interval shows an improvement"

    def __str__(self) -> str:
        return f"interval:{self.mass:.12g}"


@dataclass(frozen=True)
class MeanRule(Rule):
    """Ship when the mean gain is above zero."""

    def margin(self, gain: Distribution) -> Array:
        mean: Array = gain.mean()
        return mean - _TIE**2

    @property
    def condition(self) -> str:
        return "the posterior mean is an improvement"

    def __str__(self) -> str:
        return "mean"


@dataclass(frozen=True)
class LossRule(Rule):
    """Ship when the expected loss is below `limit`, and below that of keeping the control."""

    limit: float

    def margin(self, gain: Distribution) -> Array:
        # Shipping loses less than keeping the control exactly when the mean gain is positive.
        loss: Array = gain.expected_loss()
        return np.minimum(self.limit - loss, MeanRule().margin(gain))

    @property
    def condition(self) -> str:
        limit = words.stated(self.limit)
        return f"the expected loss is below {limit}, and below that of keeping the control"

    def __str__(self) -> str:
        return f"loss:{self.limit:.12g}"


@dataclass(frozen=True)
class RopeRule(EvidenceRule):
    """Ship when the highest-density interval of this `mass` clears a region of ±`half_width`."""

    half_width: float
    mass: float = 0.95

    @property
    def tail(self) -> float:
        return (1 - self.mass) / 2

    @property
    def demand(self) -> str:
        return f"a {words.stated(self.mass)} interval"

    def with_tail(self, tail: float) -> Self:
        return replace(self, mass=1 - 2 * _rounded_down(tail))

    def margin(self, gain: Distribution) -> Array:
        lower: Array = gain.interval(self.mass, "hdi")[0]
        return lower - self.half_width

    @property
    def condition(self) -> str:
        return (
            f"the whole {words.stated(self.mass)} highest-density interval shows an improvement of "
            f"over {words.stated(self.half_width)}"
        )

    def __str__(self) -> str:
        return f"rope:{self.half_width:.12g}"


@dataclass(frozen=True)
class FunctionRule(Rule):
    """A user's function from the distribution of the gain to whether to ship."""

    function: Callable[[Distribution], object]

    def margin(self, gain: Distribution) -> Array:
        try:
            ships = self.function(gain)
        except (TypeError, ValueError):
            if not gain.shape:
                raise
            ships = None
        if gain.shape and np.asarray(ships).shape != gain.shape:
            # Written for one test, with `and` or `if`.
            ships = [self.function(gain[row]) for row in range(gain.shape[0])]
        answers = np.asarray(ships)
        if answers.dtype != bool or answers.shape != gain.shape:
            raise BettestError(f"A rule function must return True or False, not {ships!r:.60}.")
        return np.where(answers, 1.0, -1.0)[()]

    @property
    def condition(self) -> str:
        return f"the function {self} says so"

    def __str__(self) -> str:
        return getattr(self.function, "__name__", "custom")


def _rounded_down(tail: float) -> float:
    """To two digits, so that the bound that is shown is the one that is applied."""
    step = 10.0 ** (math.floor(math.log10(tail)) - 1)
    return max(math.floor(tail / step + 1e-6) * step, _LEAST_TAIL)


RuleLike = Rule | str | Callable[[Distribution], object] | None
DEFAULT_RULE = IntervalRule(0.975)


def as_rule(value: RuleLike) -> Rule:
    """Take a rule, its written form, a function, or `None` for the default."""
    if value is None:
        return DEFAULT_RULE
    if isinstance(value, Rule):
        return value
    if callable(value):
        return FunctionRule(value)
    written, _, argument = str(value).partition(":")
    name = one_of(written.strip().lower(), "rule", _EXAMPLES)
    if name == "mean":
        if argument:
            raise BettestError(f"The rule 'mean' takes no number: drop ':{argument}'.")
        return MeanRule()
    if not argument:
        raise BettestError(f"The rule {name!r} needs a number, such as {name}:{_EXAMPLES[name]}.")
    number, label = words.read_proportion(argument), f"The number in the rule {value!r}"
    if name == "loss":
        return LossRule(positive(number, label))
    if name == "rope":
        return RopeRule(positive(number, label))
    if name == "interval":
        return IntervalRule((1 + fraction(number, label)) / 2)
    if fraction(number, label) < 0.5:
        raise BettestError(f"{label} must be at least 0.5, or it would ship likely losers.")
    return ChanceRule(number)
