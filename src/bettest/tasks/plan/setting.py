"""All that a planned test depends on but its size: the truth, the analysis and the method."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bettest.decision.criterion import Criterion
from bettest.decision.verdicts import KEEP_CONTROL, SHIP
from bettest.inference.normal import Gaussian
from bettest.inference.outcomes import lift_given
from bettest.lookahead.closed_form import normal_chance
from bettest.lookahead.design import Design
from bettest.lookahead.many_arms import draw_lifts, simulate_arms
from bettest.lookahead.shipping import ShipChance, exact_chance
from bettest.values.distribution import Array, Distribution, Index, Mask, gain_of
from bettest.values.families import Normal
from bettest.values.priors import CorrelatedPrior, Prior

PlanMethod = Literal["exact", "normal", "simulate"]
# Separate streams of random numbers, so that one kind of draw never shifts another.
_LIFTS, _OUTCOMES, DAILY_OUTCOMES = range(3)


@dataclass(frozen=True)
class Setting:
    """The checked arguments that `plan` and `power` share.

    Attributes:
        prior: Where true lifts come from.
        criterion: How the analysis will decide, perhaps under another prior.
        design: The control's true level, the noise and the split.
        per_day: The visitors a day in all arms, if known.
        method: How the figures are found.
        draws: The number of simulated tests.
        seed: For those tests.
        files: The prior files that were read.
    """

    prior: Prior
    criterion: Criterion
    design: Design
    per_day: float | None
    method: PlanMethod
    draws: int
    seed: int
    files: tuple[Path, ...]

    @property
    def arms(self) -> int:
        """How many arms there are, with the control."""
        return len(self.design.split)

    @cached_property
    def truth(self) -> Distribution:
        """The distribution of one treatment's true lift."""
        lift = self.prior.lift if isinstance(self.prior, CorrelatedPrior) else None
        if self.method == "normal" and isinstance(lift, Normal):
            return Gaussian(lift.mu, lift.sigma)
        return lift_given(self.prior, self.design.level if self.design.sd is None else None)

    @property
    def true_gain(self) -> Distribution:
        """The true lift with the sign that makes more better."""
        return gain_of(self.truth, self.criterion.lower_is_better)

    @property
    def gain_sign(self) -> int:
        """The factor that turns a lift into a gain."""
        return self.criterion.gain_sign

    def days(self, visitors: int) -> int | None:
        """The whole days that this many visitors take, if the traffic is known."""
        return None if self.per_day is None else math.ceil(round(visitors / self.per_day, 9))

    def chance(self, visitors: int, criterion: Criterion) -> ShipChance:
        """The chance to ship at each true lift, by a method that does not sample."""
        design = self.design
        if self.method == "exact":
            return exact_chance(design.trial(visitors), criterion, design.level)
        return normal_chance(criterion, design.level, float(design.lift_error(visitors)))

    def random(self, stream: int) -> np.random.Generator:
        """The same random numbers at every call."""
        return np.random.default_rng([self.seed, stream])

    @cached_property
    def drawn_lifts(self) -> Array:
        """(tests, treatments). All sizes share them, so that they differ by little noise."""
        lifts = draw_lifts(self.prior, self.truth, (self.draws, self.arms - 1), self.random(_LIFTS))
        lifts.setflags(write=False)
        return lifts

    def simulate(self, visitors: int, lifts: Array) -> tuple[Mask, Mask, Index]:
        """Run and analyze a test for each row of true lifts.

        Returns whether it ships, whether it keeps the control, and which arm is its candidate.
        """
        design, rng = self.design, self.random(_OUTCOMES)
        if self.arms > 2:
            verdict, candidate = simulate_arms(design, self.criterion, visitors, lifts, rng)
            return verdict == SHIP, verdict == KEEP_CONTROL, candidate
        trial = design.trial(visitors)
        outcomes = trial.draw(design.level, design.level_at(lifts[:, 0]), rng)
        ships, keeps = trial.verdicts(self.criterion, *outcomes)
        return ships, keeps, np.zeros(len(lifts), dtype=np.intp)

    def to_dict(self) -> dict[str, Any]:
        """The assumptions, as a result's `to_dict` starts."""
        level, sd = self.design.level, self.design.sd
        sampling = {"analysis_method": self.criterion.method, "draws": self.draws}
        return {
            "prior": self.prior.to_dict(),
            "analysis_prior": self.criterion.prior.to_dict(),
            "rule": str(self.criterion.rule),
            "lower_is_better": self.criterion.lower_is_better,
            "method": self.method,
            **(sampling if self.method == "simulate" else {}),
            **({"baseline": level} if sd is None else {"mean": level, "sd": sd}),
            "variance_reduction": self.design.variance_reduction,
            "arms": self.arms,
            "split": self.design.split,
            "per_day": self.per_day,
        }
