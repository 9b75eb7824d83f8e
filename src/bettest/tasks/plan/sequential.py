"""The stopping policy that replaces a fixed test, and the ways to decide side by side."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from bettest.lookahead.design import SmallMeanTrial
from bettest.lookahead.impact import shipped_mean
from bettest.lookahead.looks import (
    SMALLEST_CHANCE,
    Corridor,
    Endings,
    ScoreScale,
    Truths,
    score_suffices,
    simulate_looks,
)
from bettest.lookahead.stopping import DECISIVE_SCORE, StoppingProblem
from bettest.lookahead.thresholds import exits_of
from bettest.tasks.plan.planner import Planner, Point
from bettest.tasks.plan.setting import Setting
from bettest.values import words
from bettest.values.distribution import Array
from bettest.values.errors import BettestError, option, positive, whole
from bettest.values.policy import MOST_LOOKS, Look, StoppingPolicy
from bettest.values.rules import FunctionRule, MeanRule

WEEK = 7
_MOST_DAYS = 36_500
_DIGITS = 5  # of a threshold's distance from 0 or 1
# A chance to ship or to ship harm is taken as none below this, which the grid cannot resolve.
_NEGLIGIBLE = 1e-7
# Simulated tests that follow a policy. Small arms take a posterior for every test at every look.
_TESTS, _TESTS_OF_SMALL_ARMS = 100_000, 20_000
# Beyond chance, they may miss the impact by the first share, and exceed the harm by the second.
_IMPACT_MISSED, _HARM_EXCEEDED = 0.05, 0.1
# Past this fixed length, a policy that nobody asked for looks weekly or less, to keep plans quick.
_LONGEST_DAILY = 112


class NoPolicyError(BettestError):
    """A test for which there is no stopping policy."""


class PolicyOptions(NamedTuple):
    """The keywords of `plan` that shape a stopping policy. `None` takes the default."""

    min_days: int | None = None
    max_days: int | None = None
    look_every: int | None = None
    day_cost: float | None = None

    def checked(self, planner: Planner, sequential: bool) -> "PolicyOptions":
        """Refuse what a stopping policy cannot serve."""
        for name, given in self._asdict().items():
            if given is not None and not sequential:
                raise BettestError(
                    f"{option(name)} is for a stopping policy: add {option('sequential')}."
                )
        if sequential and planner.setting.per_day is None:
            raise BettestError(f"A stopping policy needs the traffic: add {option('per_day')}.")
        if sequential and planner.setting.arms > 2:
            raise BettestError(
                f"A stopping policy is for two arms, not {planner.setting.arms}: drop "
                f"{option('sequential')}, or test one treatment at a time."
            )
        if self.day_cost is not None and planner.value is None:
            raise BettestError(
                f"The cost of a day is weighed against what a gain is worth: add {option('value')}."
            )
        first, last, every = (
            None if value is None else whole(value, option(name), 1, _MOST_DAYS)
            for name, value in zip(self._fields, self[:3], strict=False)
        )
        if first is not None and last is not None and first > last:
            raise BettestError(
                f"A test cannot run for at least {first:,} days and at most {last:,}: lower "
                f"{option('min_days')}, or raise the maximum."
            )
        cost = None if self.day_cost is None else positive(self.day_cost, "The cost of a day")
        return PolicyOptions(first, last, every, cost)

    def days(self, fixed_days: int) -> Array:
        """The days of the looks: the multiples of `look_every` in the range, and its end."""
        first, last, every, _ = self
        first = first or min(WEEK, last or WEEK)
        last = last or max(2 * fixed_days, first)
        if last > _MOST_DAYS:
            raise NoPolicyError(
                f"A test of up to {last:,} days is past the limit of {_MOST_DAYS:,}: give fewer "
                f"{option('days')}, or more traffic."
            )
        every = every or (1 if last <= MOST_LOOKS else WEEK * math.ceil(last / WEEK / MOST_LOOKS))
        days = np.array([*range(every * math.ceil(first / every), last, every), last], dtype=float)
        if len(days) > MOST_LOOKS:
            raise BettestError(
                f"{len(days):,} looks are past the limit of {MOST_LOOKS}: raise "
                f"{option('look_every')}."
            )
        return days


class RunTime(NamedTuple):
    """The chances that a test ends at one look, in either way."""

    day: int
    ship_probability: float
    keep_control_probability: float


@dataclass(frozen=True)
class SequentialPlan:
    """A stopping policy, and what following it delivers over the lifts of the prior.

    Attributes:
        policy: The looks, with all that they assume.
        fixed_days: The length of the fixed test that it replaces.
        share_of_fixed: Its impact as a share of that test's.
        expected_days: How long a test runs on average.
        expected_impact: The true gain if the test ships and zero if not, on average.
        capped_impact: The same with each gain capped at +100%, if the plan's sizes go by that.
        ship_probability: The chance to ship.
        harm_probability: The chance to ship a negative gain.
        null_ship_probability: The chance that an A/A test ships.
        null_expected_days: How long an A/A test runs on average.
        run_times: The chances to end at each look.
        day_cost: The cost of a day, if the policy was made for one.
        simulated_tests: How many simulated tests the figures come from; zero if they are computed.

    Examples:
        >>> import bettest as bt
        >>> found = bt.plan(baseline=0.024, per_day=5000, days=28, sequential=True).sequential
        >>> round(found.expected_days), found.days_until(0.9), found.max_days
        (11, 22, 56)
    """

    policy: StoppingPolicy
    fixed_days: int
    share_of_fixed: float
    expected_days: float
    expected_impact: float
    capped_impact: float
    ship_probability: float
    harm_probability: float
    null_ship_probability: float
    null_expected_days: float
    run_times: tuple[RunTime, ...]
    day_cost: float | None
    simulated_tests: int = 0

    @property
    def looks(self) -> tuple[Look, ...]:
        """The day, the visitors and the two thresholds of each look."""
        return self.policy.looks

    @property
    def min_days(self) -> int:
        """The day of the first look."""
        return self.looks[0].day

    @property
    def max_days(self) -> int:
        """The day of the last look."""
        return self.looks[-1].day

    @property
    def look_every(self) -> int:
        """The days between looks."""
        return max((b.day - a.day for a, b in pairwise(self.looks)), default=1)

    def days_until(self, share: float) -> int:
        """The day by which this share of tests has ended."""
        ended = np.cumsum([ships + stops for _, ships, stops in self.run_times])
        return self.looks[int(ended[:-1].searchsorted(share))].day

    def to_dict(self) -> dict[str, Any]:
        """The figures, as the plan's own `to_dict` holds them."""
        figures = {name: value for name, value in vars(self).items() if name != "policy"}
        return figures | {
            "min_days": self.min_days,
            "max_days": self.max_days,
            "median_days": self.days_until(0.5),
            "run_times": [time._asdict() for time in self.run_times],
            "looks": [look._asdict() for look in self.looks],
        }


def sequential_plan(planner: Planner, fixed: Point, options: PolicyOptions) -> SequentialPlan:
    """The quickest policy that matches `fixed`, or the one that pays most after a day's cost."""
    if planner.setting.method == "simulate":
        # Noisy targets would give a policy that depends on the seed.
        planner = planner.by("exact")
        fixed = planner.at(fixed.visitors)
    setting, impact = planner.setting, planner.sizing_impact(fixed)
    days = options.days(fixed.days or 0)
    visitors = np.round(days * (setting.per_day or 0))
    if visitors[0] < 2 or not np.diff(visitors).all():
        raise NoPolicyError(
            f"At {setting.per_day:g} visitors a day, some looks would see nobody new: raise "
            f"{option('look_every')}."
        )
    scale = ScoreScale(setting.design, replace(setting.criterion, method="exact"))
    problem = StoppingProblem(scale, setting.truth, days, visitors, planner.capped)
    _refuse_other_rules(scale, problem.hurdles[-1], visitors[-1])
    corridor = _corridor(problem, planner, fixed, options.day_cost)
    policy = _policy(setting, scale, days, visitors, corridor)

    true_lifts, (found, null), tests = problem.true_lifts, problem.endings(corridor), 0
    if not score_suffices(scale, visitors, corridor, exits_of(policy), setting.truth, [0.0]):
        promised, true_lifts = found, _evenly_spread_lifts(setting, visitors[0])
        tests = len(true_lifts[0])
        no_lift = np.zeros(tests // 2), np.full(tests // 2, 2 / tests)
        truths = Truths.of([true_lifts, no_lift], scale.criterion.gain_sign)
        rng = np.random.default_rng(0)
        found, null = simulate_looks(scale, visitors, exits_of(policy), truths, rng)
        _refuse_broken_promise(promised, found, tests)

    whole_impact = found.expected_impact + _gain_past(setting, *true_lifts)
    valued_impact = found.capped_impact if planner.capped else whole_impact
    # Every test that gets to the last look ends there.
    stops = np.maximum(-np.diff(np.r_[1.0, found.continues[:-1], 0.0]) - found.ships, 0.0)
    return SequentialPlan(
        policy=policy,
        fixed_days=fixed.days or 0,
        share_of_fixed=valued_impact / impact if impact > 0 else math.nan,
        expected_days=found.mean_length(days),
        expected_impact=whole_impact,
        capped_impact=valued_impact,
        ship_probability=found.ship_probability,
        harm_probability=found.harm_probability,
        null_ship_probability=null.ship_probability,
        null_expected_days=null.mean_length(days),
        run_times=tuple(map(RunTime, map(round, days), found.ships.tolist(), stops.tolist())),
        day_cost=options.day_cost,
        simulated_tests=tests,
    )


def _corridor(
    problem: StoppingProblem, planner: Planner, fixed: Point, day_cost: float | None
) -> Corridor:
    if day_cost is not None:
        return problem.best_corridor(day_cost / planner.worth_of_impact(), 0.0)
    if (impact := planner.sizing_impact(fixed)) <= 0 or fixed.ship_probability <= _NEGLIGIBLE:
        raise NoPolicyError(
            f"A fixed test of {fixed.visitors:,} visitors has no impact for a policy to match: "
            "plan a larger test, or use a less strict rule."
        )
    return problem.quickest_corridor(impact, max(fixed.harm_probability, _NEGLIGIBLE))


def _policy(
    setting: Setting, scale: ScoreScale, days: Array, visitors: Array, corridor: Corridor
) -> StoppingPolicy:
    stop_below, ship_above = (_as_chances(scale, visitors, scores) for scores in corridor)
    design, criterion = setting.design, setting.criterion
    return StoppingPolicy(
        looks=tuple(map(Look, map(round, days), map(round, visitors), ship_above, stop_below)),
        baseline=design.level,
        sd=design.sd,
        per_day=setting.per_day or 0.0,
        prior=criterion.prior,
        rule=criterion.rule,
        lower_is_better=criterion.lower_is_better,
        split=design.split,
        variance_reduction=design.variance_reduction,
    )


def _as_chances(scale: ScoreScale, visitors: Array, scores: Array) -> list[float | None]:
    chances = scale.chance(visitors, scores.clip(-2 * DECISIVE_SCORE, 3 * DECISIVE_SCORE))
    return [
        None if np.isinf(score) or np.isnan(chance) else _rounded(chance)
        for score, chance in zip(
            scores, chances.clip(SMALLEST_CHANCE, 1 - SMALLEST_CHANCE).tolist(), strict=True
        )
    ]


def _rounded(chance: float) -> float:
    return round(chance, _DIGITS - 1 - math.floor(math.log10(min(chance, 1 - chance))))


def _evenly_spread_lifts(setting: Setting, first_look: float) -> tuple[Array, Array]:
    """Quantiles of the true lift and their chances, which leave far less noise than draws."""
    small = isinstance(setting.design.trial(first_look), SmallMeanTrial)
    tests = _TESTS_OF_SMALL_ARMS if small else _TESTS
    return setting.truth.quantile((np.arange(tests) + 0.5) / tests), np.full(tests, 1 / tests)


def _gain_past(setting: Setting, lifts: Array, weights: Array) -> float:
    """The part of a very heavy tail that lies past the last lift, and is sure to ship."""
    sign = setting.criterion.gain_sign
    wins = (sign * lifts > 0).astype(float)
    return sign * float(
        shipped_mean(setting.truth, lifts, weights, wins) - weights @ (lifts * wins)
    )


def _refuse_other_rules(scale: ScoreScale, hurdle: float, visitors: float) -> None:
    """A policy's thresholds are chances to beat the control, so its rule must act like one."""
    rule = scale.criterion.rule
    if hurdle == np.inf:
        raise NoPolicyError(
            f"Under this prior, next to no test of {visitors:,.0f} visitors meets the rule {rule}, "
            "so there is nothing for a policy to weigh. Plan a larger test, or use a less strict "
            "rule."
        )
    (chance,) = scale.chance(np.array([visitors]), np.array([max(hurdle, -DECISIVE_SCORE)]))
    if chance > 1 - SMALLEST_CHANCE:
        raise NoPolicyError(
            "A policy's thresholds are chances to beat the control, and here that chance is all "
            f"but 100% before the rule {rule} holds. Use a less strict rule, a smaller test, or a "
            "prior that allows for harm."
        )
    if isinstance(rule, FunctionRule):
        scores = max(hurdle, -DECISIVE_SCORE) + np.geomspace(0.1, 20, 30)
        if not (scale.margin(scores, np.full(len(scores), visitors)) > 0).all():
            raise NoPolicyError(
                f"The rule {rule} ships on some data and not on better data, so no threshold "
                "describes it: use a written rule, such as prob:0.95."
            )


def _refuse_broken_promise(promised: Endings, simulated: Endings, tests: int) -> None:
    """Thresholds made for a Gaussian score may do much worse under the analysis itself."""

    def noise(chance: float) -> float:
        """Three standard errors of a simulated chance, as a share of it."""
        return 3 / math.sqrt(max(chance * tests, 1))

    least = promised.capped_impact * (1 - _IMPACT_MISSED - noise(promised.ship_probability))
    harm = max(promised.harm_probability, 1 / tests)
    if simulated.capped_impact < least < promised.capped_impact:
        share = simulated.capped_impact / promised.capped_impact
        fault = f"have {words.percent(share)} of the impact"
    elif simulated.harm_probability > harm * (1 + _HARM_EXCEEDED + noise(harm)):
        fault = f"ship {simulated.harm_probability / harm:.2g} times the harm"
    else:
        return
    raise NoPolicyError(
        f"Simulated tests that follow the policy {fault} that it is made for, since its early "
        "looks have too few data or lean on the prior of the control's rate. Raise "
        f"{option('min_days')}, or widen that prior."
    )


class WayToDecide(NamedTuple):
    """One way to decide. Its days are the average where they vary."""

    name: Literal["no_test", "fixed", "sequential", "boldest"]
    days: float
    expected_impact: float  # with each gain capped, if the plan's sizes go by that
    ship_probability: float
    harm_probability: float
    look_every: int | None = None  # days, for a sequential test


def choices_for(
    planner: Planner, fixed: Point, sequential: SequentialPlan | None
) -> Iterator[WayToDecide]:
    """Shipping untested, the fixed test, a sequential one, and the rule `mean` at equal impact."""
    setting, days = planner.setting, fixed.days or 1
    harm = float(setting.true_gain.cdf(0.0))
    yield WayToDecide("no_test", 0, planner.untested_impact(planner.capped), 1.0, harm)
    yield _of_point("fixed", planner, fixed)

    if sequential is None and setting.arms == 2:
        every = 1 if days <= _LONGEST_DAILY else WEEK * (1 + days // (WEEK * _LONGEST_DAILY))
        with suppress(NoPolicyError):
            sequential = sequential_plan(planner, fixed, PolicyOptions(look_every=every))
    if sequential is not None:
        yield WayToDecide(
            "sequential",
            sequential.expected_days,
            sequential.capped_impact,
            sequential.ship_probability,
            sequential.harm_probability,
            sequential.look_every,
        )
    if not isinstance(setting.criterion.rule, MeanRule):
        yield _of_point("boldest", planner, _boldest(planner, fixed))


def _of_point(name: Literal["fixed", "boldest"], planner: Planner, point: Point) -> WayToDecide:
    impact = planner.sizing_impact(point)
    return WayToDecide(
        name, point.days or 1, impact, point.ship_probability, point.harm_probability
    )


def _boldest(planner: Planner, fixed: Point) -> Point:
    """The fewest whole days in which the rule `mean` has the fixed test's impact."""
    setting = planner.setting
    bold = planner.deciding_with(replace(setting.criterion, rule=MeanRule()))

    def after(days: int) -> Point:
        return bold.at(max(min(round(days * (setting.per_day or 0)), fixed.visitors), setting.arms))

    target = planner.sizing_impact(fixed)
    lengths = range(1, fixed.days or 1)
    return after(1 + bisect_left(lengths, target, key=lambda days: bold.sizing_impact(after(days))))
