"""All that a planned test depends on but its size: the keywords that `plan` and `power` share."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypedDict, cast, get_args

import numpy as np

from bettest.decision.criterion import AnalysisMethod, Criterion
from bettest.decision.verdicts import KEEP_CONTROL, SHIP
from bettest.evidence.arms import MAX_ARMS, MAX_VISITORS
from bettest.inference.joint import lift_given
from bettest.inference.normal import Gaussian
from bettest.lookahead.delay import Timing
from bettest.lookahead.design import Design
from bettest.lookahead.impact import ShipChance, exact_chance, normal_chance
from bettest.lookahead.looks import ScoreScale, SimulatedTests
from bettest.lookahead.many_arms import draw_lifts, simulate_arms
from bettest.values import policy, words
from bettest.values.distribution import Array, Distribution, Index, Mask
from bettest.values.errors import (
    BettestError,
    RandomSeed,
    flag,
    one_of,
    option,
    positive,
    seeded,
    whole,
)
from bettest.values.findings import Check
from bettest.values.options import AnalysisOptions, Option, options_of
from bettest.values.priors import (
    CorrelatedPrior,
    Normal,
    Prior,
    PriorLike,
    as_prior,
    lift_prior,
    prior_files,
)
from bettest.values.rules import FunctionRule, RuleLike, as_rule
from bettest.values.split import SplitLike
from bettest.values.window import Window, days_in, duration

PlanMethod = Literal["exact", "normal", "simulate"]
OneOrSeveral = float | Iterable[float] | None

DEFAULT_DRAWS = 10_000
_MOST_DRAWS = 1_000_000
_MOST_SIMULATED_LIFTS = 4_000_000  # at one size
_MOST_VALUES = 200  # sizes or lifts
# Separate streams of random numbers, so that one kind of draw never shifts another.
_LIFTS, FIXED_OUTCOMES, DAILY_OUTCOMES = range(3)
# The normal method's greatest `ShipChance.gap_from` the exact one: 2 points of an even chance.
# Pananos's published plan, for conversions under a Normal lift and no prior on the rate, has more.
_NORMAL_GAP, _PUBLISHED_FORMULA_GAP = 0.04, 0.08

_OF_ANALYSIS = options_of(AnalysisOptions)


class PlanOptions(TypedDict, total=False):
    """The keywords that `plan` and `power` share."""

    baseline: Annotated[
        float | None,
        Option(
            "The control's true rate, as 2.4%. By default, the mean of its prior.", "proportion"
        ),
    ]
    mean: Annotated[
        float | None,
        Option("The control's mean, of either sign, for a continuous metric.", "number"),
    ]
    sd: Annotated[float | None, Option("One visitor's standard deviation, beside it.", "number")]
    variance_reduction: Annotated[
        float | None,
        Option("The share of the variance that covariates will remove, as 40%.", "proportion"),
    ]
    margin: Annotated[
        float | None,
        Option("The harm to accept, as 3%, in a test that only needs to do no harm.", "proportion"),
    ]
    window: Annotated[
        str | None,
        Option(
            "For how long each user is followed, as 14d. The plan adds the wait.", metavar="SPAN"
        ),
    ]
    delay: Annotated[
        str | None,
        Option(
            "The mean time from joining to an outcome within the window, as 3d. A quarter of the "
            "way through the window unless given.",
            metavar="TIME",
        ),
    ]
    per_day: Annotated[float | None, Option("Visitors a day, in all arms.", "count")]
    arms: Annotated[
        int | None, Option("How many, with the control: 2. More are simulated.", "count")
    ]
    split: Annotated[
        SplitLike,
        Option(
            "The planned split, control first, as 90/10. Even unless given.", "other", "WEIGHTS"
        ),
    ]
    rule: Annotated[RuleLike, _OF_ANALYSIS["rule"]]
    lower_is_better: Annotated[bool, _OF_ANALYSIS["lower_is_better"]]
    analysis_prior: Annotated[
        PriorLike,
        Option("The analysis's prior, if not the true one: a file, or 'flat'.", "other", "FILE"),
    ]
    method: Annotated[
        PlanMethod | None,
        Option(
            "exact (the default), simulate (the default for over two arms) or normal, which is "
            "refused where it is far off. In Python a rule that is a function is simulated too.",
            metavar="NAME",
        ),
    ]
    analysis_method: Annotated[
        AnalysisMethod | None,
        Option("For simulated tests: exact (the default for two arms) or normal.", metavar="NAME"),
    ]
    draws: Annotated[int, Option("Simulated tests: 10,000.", "count")]
    random_seed: Annotated[RandomSeed, _OF_ANALYSIS["random_seed"]]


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
        timing: When outcomes come, if each user is followed for a window.
    """

    prior: Prior
    criterion: Criterion
    design: Design
    per_day: float | None
    method: PlanMethod
    draws: int
    seed: int
    files: tuple[Path, ...]
    timing: Timing | None = None

    @property
    def arms(self) -> int:
        """How many arms there are, with the control."""
        return len(self.design.split)

    @property
    def margin(self) -> float:
        """The harm that is accepted, or zero."""
        return self.criterion.accepted_harm

    @property
    def lift_at_margin(self) -> float:
        """The true lift that does exactly that much harm."""
        return ScoreScale(self.design, self.criterion).lift_at_margin

    @property
    def window(self) -> Window | None:
        """For how long each user is followed."""
        return self.timing.window if self.timing else None

    @property
    def wait(self) -> int:
        """The days from the end of enrolment until every window has closed."""
        return math.ceil(self.window.end) if self.window else 0

    @property
    def first_verdict(self) -> int:
        """The first day on which enough windows have closed for a verdict, given the traffic."""
        if self.timing is None or self.per_day is None:
            return 1
        smallest_arm = self.per_day * min(self.design.split)
        return self.timing.first_verdict(smallest_arm, self.design.relative_sd)

    @cached_property
    def truth(self) -> Distribution:
        """The distribution of one treatment's true lift."""
        if self.method == "normal" and (lift := _normal_lift(self.prior)):
            return Gaussian(lift.mu, lift.sigma)
        return lift_given(self.prior, self.design.level if self.design.sd is None else None)

    @property
    def true_gain(self) -> Distribution:
        """The true lift with the sign that makes more better."""
        return self.criterion.gain(self.truth)

    def days(self, visitors: int) -> int | None:
        """The whole days that this many visitors take to join, if the traffic is known."""
        return None if self.per_day is None else math.ceil(round(visitors / self.per_day, 9))

    def reversed(self) -> Self:
        """The setting that ships where this one keeps the control."""
        return replace(self, criterion=self.criterion.reversed())

    def chance(self, visitors: int) -> ShipChance:
        """The chance to ship at each true lift, by a method that does not sample."""
        method = normal_chance if self.method == "normal" else exact_chance
        return method(self.design, self.criterion, visitors)

    def reproduces_analysis(self, visitors: int, lifts: Sequence[float] = ()) -> bool:
        """Whether the method ships as an analysis would: at these lifts, or else over the prior."""
        if self.method != "normal":
            return True
        exact, prior = replace(self, method="exact"), self.criterion.prior
        truth = None if lifts else exact.truth
        published = self.design.sd is None and not (lifts or prior.control_rate.informative)
        allowed = _PUBLISHED_FORMULA_GAP if published and _normal_lift(prior) else _NORMAL_GAP
        return exact.chance(visitors).gap_from(self.chance(visitors), truth, lifts) <= allowed

    def refuse_unless_reproduced(self, visitors: int, lifts: Sequence[float] = ()) -> None:
        """Refuse a size at which the method does not ship as an analysis would."""
        if not self.reproduces_analysis(visitors, lifts):
            raise BettestError(
                f"With {visitors:,} visitors, the method 'normal' does not decide as the analysis "
                "would. It leaves out small arms, rare conversions, the prior on the control's "
                f"rate and noise that depends on the lift: drop {option('method')}."
            )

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
        design, rng = self.design, self.random(FIXED_OUTCOMES)
        if self.arms > 2:
            verdict, candidate, *_ = simulate_arms(design, self.criterion, visitors, lifts, rng)
            return verdict == SHIP, verdict == KEEP_CONTROL, candidate
        tests = SimulatedTests(design, lifts[:, 0], rng)
        trial, control, treatment = tests.grow(visitors, np.arange(len(lifts)))
        pairs, rows = trial.distinct_pairs(control, treatment)
        ships, keeps = self.criterion.verdicts(pairs)
        return ships[rows], keeps[rows], np.zeros(len(lifts), dtype=np.intp)

    def ships_at(self, visitors: int, lifts: Sequence[float]) -> list[float]:
        """The chance to ship if every treatment has the same true lift, for each of these."""
        if self.method != "simulate":
            return list(map(float, self.chance(visitors)(np.array(lifts))))
        truths = (np.full((self.draws, self.arms - 1), lift) for lift in lifts)
        return [float(self.simulate(visitors, truth)[0].mean()) for truth in truths]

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
            "margin": self.margin or None,
            "window": self.window and str(self.window),
            "delay_days": self.timing and self.timing.mean_age,
            "arms": self.arms,
            "split": self.design.split,
            "per_day": self.per_day,
        }


def make_setting(prior: PriorLike, options: PlanOptions) -> Setting:
    """Check the shared arguments."""
    for name in options:
        one_of(name, "option", PlanOptions.__annotations__)
    analysis_prior, per_day = options.get("analysis_prior"), options.get("per_day")
    truth, rule = as_prior(prior), as_rule(options.get("rule"))
    assumed = truth if analysis_prior is None else as_prior(analysis_prior)
    level, sd = _metric(truth, options.get("baseline"), options.get("mean"), options.get("sd"))
    if sd is not None:
        lift_prior(truth), lift_prior(assumed)  # each refuses a prior on rates
    reduction = policy.checked_variance_reduction(options.get("variance_reduction") or 0.0)
    arms = options.get("arms")
    arms = None if arms is None else whole(arms, "The number of arms", 2, MAX_ARMS)
    design = Design(level, sd, policy.planned_split(options.get("split"), arms), reduction)
    whole(len(design.split), "The number of arms", 2, MAX_ARMS)
    method, analysis = _methods(options, design, isinstance(rule, FunctionRule))
    lower_is_better = flag(options.get("lower_is_better", False), "lower_is_better")
    setting = Setting(
        truth,
        Criterion(
            assumed, rule, lower_is_better, analysis, policy.checked_margin(options.get("margin"))
        ),
        design,
        None if per_day is None else policy.checked_traffic(per_day),
        method,
        whole(options.get("draws", DEFAULT_DRAWS), "The number of draws", 10, _MOST_DRAWS),
        int(seeded(options.get("random_seed", 0)).integers(2**63)),
        prior_files(prior, analysis_prior),
        _timing(options.get("window"), options.get("delay")),
    )
    if sd is None and not 0 < design.level_at(np.array(setting.lift_at_margin)) < 1:
        raise BettestError(
            f"No change can do {words.stated(setting.margin)} harm to a rate of "
            f"{words.stated(level)}, so every one is within that margin: give a smaller one."
        )
    refuse_too_many_draws(setting, setting.arms - 1, "treatments")
    return setting


def refuse_too_many_draws(setting: Setting, count: int, things: str) -> None:
    """Refuse a simulation of `count` lifts for each draw, if it would be too large."""
    if count * setting.draws > _MOST_SIMULATED_LIFTS:
        raise BettestError(
            f"{count} {things} × {setting.draws:,} draws are past the limit of "
            f"{_MOST_SIMULATED_LIFTS:,} simulated lifts a size: lower {option('draws')}."
        )


def _methods(
    options: PlanOptions, design: Design, rule_is_function: bool
) -> tuple[PlanMethod, AnalysisMethod]:
    method, analysis = options.get("method"), options.get("analysis_method")
    several_arms = len(design.split) > 2
    if method is None:
        needs_sampling = analysis is not None or rule_is_function or several_arms
        method = "simulate" if needs_sampling else "exact"
    if one_of(method, "method", get_args(PlanMethod)) != "simulate":
        if several_arms:
            raise BettestError(f"Over two arms can only be simulated: drop {option('method')}.")
        if analysis not in (None, method):
            raise BettestError(
                f"The method {method!r} has its own analysis: drop {option('analysis_method')}, "
                "or use the method 'simulate'."
            )
    analysis = analysis or ("normal" if several_arms else "exact")
    return method, cast(
        AnalysisMethod, one_of(analysis, "analysis method", get_args(AnalysisMethod))
    )


def _timing(window: str | None, delay: str | None) -> Timing | None:
    span = policy.checked_window(window)
    if span is None:
        if delay is not None:
            raise BettestError(f"A delay is of outcomes within a window: add {option('window')}.")
        return None
    if delay is None:
        return Timing.usual(span)
    if not span.start <= (age := days_in(str(delay), "delay")) <= span.end:
        raise BettestError(
            f"Outcomes count only {span.in_words}, so they cannot take {duration(age)} on "
            f"average: correct {option('delay')} or the window."
        )
    return Timing(span, age)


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
        return policy.checked_baseline(given), None
    if baseline is not None:
        raise BettestError(
            "A baseline is for conversions, and a mean and sd for a continuous metric: "
            "give one or the other."
        )
    if mean is None or sd is None:
        missing = option("mean" if mean is None else "sd")
        raise BettestError(f"A continuous metric needs its mean and its sd: add {missing}.")
    return policy.checked_mean_and_sd(mean, sd)


def _normal_lift(prior: Prior) -> Normal | None:
    lift = prior.lift if isinstance(prior, CorrelatedPrior) else None
    return lift if isinstance(lift, Normal) else None


def several(values: float | Iterable[float], name: str) -> list[float]:
    """One value or a sequence of them, as a list."""
    single = isinstance(values, str) or not np.iterable(values)
    listed = cast(list[float], [values] if single else list(cast(Iterable[float], values)))
    if not 1 <= len(listed) <= _MOST_VALUES:
        raise BettestError(f"Give from 1 to {_MOST_VALUES} {name}, not {len(listed):,}.")
    return listed


def sizes_of(setting: Setting, visitors: OneOrSeveral, days: OneOrSeveral) -> list[int]:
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
    return sorted({whole(size, name, setting.arms, MAX_VISITORS) for size in sizes})


def _ships_without_data(setting: Setting, claims_evidence: bool) -> dict[str, object] | None:
    criterion = setting.criterion
    # A margin must be cleared by the data alone too, if the rule asks for evidence.
    if criterion.claims_evidence != claims_evidence or (claims_evidence and setting.margin):
        return None
    ships = criterion.ships_without_data(setting.design.sd is None)
    return {"rule": criterion.rule} if ships else None


def _baseline_conflict(setting: Setting) -> dict[str, object] | None:
    rate, design = setting.criterion.prior.control_rate, setting.design
    if design.sd is not None or not rate.informative or 0.025 < rate.cdf(design.level) < 0.975:
        return None
    lower, upper = map(words.percent, rate.quantile([0.025, 0.975]))
    return {"baseline": words.stated(design.level), "lower": lower, "upper": upper}


_PRIOR_SHIPS = "The rule {rule} would ship with no data, on the prior alone"
CHECKS: tuple[Check[Setting], ...] = (
    Check(
        "ships_without_data",
        "the prior leans to a gain, and the rule ships on it alone",
        lambda setting: _ships_without_data(setting, claims_evidence=False),
        _PRIOR_SHIPS + ", so a small test ships nearly everything and a larger one can deliver "
        "less. If the prior is not to decide, use a stricter rule or a prior centred on zero.",
    ),
    Check(
        "ships_without_data",
        "the prior alone meets a rule that asks for evidence",
        lambda setting: _ships_without_data(setting, claims_evidence=True),
        _PRIOR_SHIPS + ". An analysis withholds such a verdict until the data meet the rule under "
        "the default prior too, and these figures allow for that. If the prior is to decide, use "
        "the rule mean; if not, centre it on zero.",
    ),
    Check(
        "baseline_conflict",
        "the baseline is outside the central 95% of the analysis's control prior",
        _baseline_conflict,
        "The baseline of {baseline} is outside the {lower} to {upper} that the analysis's prior "
        "expects. That biases the lift, so an analysis withholds a verdict that rests on it, and "
        "these figures allow for that. Correct the baseline or the prior.",
    ),
)
