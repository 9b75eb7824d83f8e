"""All that a planned test depends on but its size: the truth, the analysis and the method."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bettest.decision.criterion import Criterion
from bettest.evidence.arms import MAX_VISITORS
from bettest.inference.normal import Gaussian
from bettest.inference.outcomes import lift_given
from bettest.lookahead.shipping import Hurdles, exact_chance
from bettest.lookahead.trials import CountTrial, MeanTrial, Trial
from bettest.tasks.plan.closed_form import normal_chance
from bettest.values.distribution import Array, Distribution, Numbers
from bettest.values.errors import (
    BettestError,
    flag,
    fraction,
    one_of,
    option,
    positive,
    seeded,
    whole,
)
from bettest.values.families import Normal
from bettest.values.priors import CorrelatedPrior, Prior, as_prior, lift_prior, prior_files
from bettest.values.rules import FunctionRule, RuleLike, as_rule
from bettest.values.split import Split, SplitLike, as_split

METHODS = ("exact", "normal", "simulate")
MOST_DRAWS = 1_000_000
MOST_VALUES = 200


@dataclass(frozen=True)
class Setting:
    prior: Prior  # where true lifts come from
    decision: Criterion
    level: float  # the control's true rate, or its mean
    sd: float | None  # of one visitor, for a continuous metric
    split: Split
    per_day: float | None
    method: str
    draws: int
    seed: int
    files: tuple[Path, ...]

    @cached_property
    def truth(self) -> Distribution:
        """The distribution of the true lift."""
        lift = self.prior.lift if isinstance(self.prior, CorrelatedPrior) else None
        if self.method == "normal" and isinstance(lift, Normal):
            return Gaussian(lift.mu, lift.sigma)
        return lift_given(self.prior, self.level if self.sd is None else None)

    @property
    def gain_sign(self) -> int:
        return -1 if self.decision.lower_is_better else 1

    def arms(self, visitors: int) -> tuple[int, int]:
        control = min(max(round(visitors * self.split[0]), 1), visitors - 1)
        return control, visitors - control

    def days(self, visitors: int) -> int | None:
        return None if self.per_day is None else math.ceil(round(visitors / self.per_day, 9))

    def trial(self, visitors: int) -> Trial:
        control, treatment = self.arms(visitors)
        if self.sd is None:
            return CountTrial(control, treatment)
        return MeanTrial(self.level, self.sd / control**0.5, self.sd / treatment**0.5)

    def chance(self, visitors: int, decision: Criterion) -> Hurdles:
        """The chance to ship at each true lift, by a method that does not sample."""
        if self.method == "exact":
            return exact_chance(self.trial(visitors), decision, self.level)
        sd = math.sqrt(self.level * (1 - self.level)) if self.sd is None else self.sd
        error = sd / self.level / math.sqrt(visitors * math.prod(self.split))
        return normal_chance(decision, self.level, error)

    def random(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream])

    @cached_property
    def drawn_lifts(self) -> Array:
        """The same at every size, so that simulated sizes differ by little noise."""
        lifts: Array = self.truth.quantile(self.random(0).random(self.draws))
        return lifts

    def simulate(self, visitors: int, lifts: Array) -> Numbers:
        """Run and analyze a test at each true lift: whether it ships, and keeps the control."""
        trial = self.trial(visitors)
        outcomes = trial.draw(self.level, self.level * (1 + lifts), self.random(1))
        return trial.verdicts(self.decision, *outcomes)

    def to_dict(self) -> dict[str, Any]:
        metric = (
            {"baseline": self.level} if self.sd is None else {"mean": self.level, "sd": self.sd}
        )
        sampling = {"analysis_method": self.decision.method, "draws": self.draws}
        return {
            "prior": self.prior.to_dict(),
            "analysis_prior": self.decision.prior.to_dict(),
            "rule": str(self.decision.rule),
            "lower_is_better": self.decision.lower_is_better,
            "method": self.method,
            **(sampling if self.method == "simulate" else {}),
            **metric,
            "split": self.split,
            "per_day": self.per_day,
        }


def make_setting(
    *,
    prior: Any,
    analysis_prior: Any,
    baseline: float | None,
    mean: float | None,
    sd: float | None,
    split: SplitLike,
    per_day: float | None,
    rule: RuleLike,
    lower_is_better: bool,
    method: str | None,
    analysis_method: str | None,
    draws: int,
    random_seed: Any,
) -> Setting:
    """Check the arguments that `plan` and `power` share."""
    truth, chosen_rule = as_prior(prior), as_rule(rule)
    assumed = truth if analysis_prior is None else as_prior(analysis_prior)
    level, sd = _metric(truth, baseline, mean, sd)
    if sd is not None:
        lift_prior(truth), lift_prior(assumed)
    if method is None:
        needs_sampling = analysis_method is not None or isinstance(chosen_rule, FunctionRule)
        method = "simulate" if needs_sampling else "exact" if sd is None else "normal"
    if one_of(method, "method", METHODS) != "simulate" and analysis_method not in (None, method):
        raise BettestError(
            f"The method {method!r} has its own analysis: drop {option('analysis_method')}, "
            "or use the method 'simulate'."
        )
    analysis = one_of(analysis_method or "exact", "analysis method", METHODS[:2])
    if (shares := as_split(split, ["control", "treatment"])) is None:
        raise BettestError("A plan needs a definite split, such as 90/10, not 'any'.")
    seed = int(seeded(random_seed).integers(2**63))
    return Setting(
        truth,
        Criterion(assumed, chosen_rule, flag(lower_is_better, "lower_is_better"), analysis),
        level,
        sd,
        shares,
        None if per_day is None else _within(per_day, "The number of visitors a day", 0.01, 1e12),
        method,
        whole(draws, "The number of draws", 10, MOST_DRAWS),
        seed,
        prior_files(prior, analysis_prior),
    )


def _metric(
    prior: Prior, baseline: float | None, mean: float | None, sd: float | None
) -> tuple[float, float | None]:
    if mean is None and sd is None:
        if baseline is None and not prior.control_rate.informative:
            raise BettestError(
                f"The prior says nothing of the control's rate: give {option('baseline')}, such "
                "as 2.4%, or the mean and sd of a continuous metric."
            )
        given = prior.control_rate.mean() if baseline is None else baseline
        return fraction(given, "The baseline"), None
    if baseline is not None:
        raise BettestError(
            "A baseline is for conversions, and a mean and sd for a continuous metric: "
            "give one or the other."
        )
    if mean is None or sd is None:
        missing = option("mean" if mean is None else "sd")
        raise BettestError(f"A continuous metric needs its mean and its sd: add {missing}.")
    mean, sd = _within(mean, "The mean", 1e-50, 1e50), positive(sd, "The sd")
    _within(sd / mean, "The sd divided by the mean", 1e-6, 1e6)
    return mean, sd


def _within(value: Any, name: str, lowest: float, highest: float) -> float:
    if not lowest <= (number := positive(value, name)) <= highest:
        raise BettestError(f"{name} must lie between {lowest:g} and {highest:g}, not {number:g}.")
    return number


def several(values: Any, name: str) -> list[Any]:
    """One value or a sequence of them, as a list."""
    single = isinstance(values, str) or not np.iterable(values)
    listed = [values] if single else list(values)
    if not 1 <= len(listed) <= MOST_VALUES:
        raise BettestError(f"Give from 1 to {MOST_VALUES} {name}, not {len(listed):,}.")
    return listed


def sizes_of(setting: Setting, visitors: Any, days: Any) -> list[int]:
    """The sizes that were asked for, if any, in order. Fractions of a visitor are rounded."""
    if days is not None:
        if visitors is not None:
            raise BettestError("Visitors and days both set the size: give one or the other.")
        if setting.per_day is None:
            raise BettestError(f"A number of days needs the traffic: add {option('per_day')}.")
        spans = (positive(span, "The number of days") for span in several(days, "lengths"))
        visitors = [span * setting.per_day for span in spans]
    if visitors is None:
        return []
    name = "The number of visitors"
    sizes = (round(positive(size, name)) for size in several(visitors, "sizes"))
    return sorted({whole(size, name, 2, MAX_VISITORS) for size in sizes})
