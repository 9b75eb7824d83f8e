"""A test before its data: the control's true level, the noise and the split."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from bettest.evidence.arms import CLEARLY_NONZERO
from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs
from bettest.lookahead.trials import CountTrial, MeanTrial, Trial
from bettest.values.distribution import Array, Numbers
from bettest.values.policy import StoppingPolicy
from bettest.values.split import Split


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
