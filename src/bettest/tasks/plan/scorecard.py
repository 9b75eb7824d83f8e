"""The plan of a protocol: for its whole scorecard, and what each metric does to that."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

from bettest.decision.scorecards import prior_of
from bettest.evidence.arms import MAX_VISITORS
from bettest.lookahead.scorecards import Runs, ScorecardTests
from bettest.tasks.plan import planning
from bettest.tasks.plan.choices import WayToDecide
from bettest.tasks.plan.figures import (
    LEVEL,
    Figures,
    ProtocolOptions,
    figures_of,
    how_to_give_figures,
)
from bettest.tasks.plan.planner import Planner, Point
from bettest.tasks.plan.planning import Plan
from bettest.tasks.plan.protocol_copy import starting_from
from bettest.tasks.plan.protocol_file import followed_metric, stated_in
from bettest.tasks.plan.scorecard_planner import Member, ScorecardPlanner
from bettest.tasks.plan.sequential import PolicyOptions
from bettest.tasks.plan.setting import CHECKS as SETTING_CHECKS
from bettest.tasks.plan.setting import PlanOptions, Setting, make_setting
from bettest.values import words
from bettest.values.distribution import Array
from bettest.values.errors import BettestError, option
from bettest.values.files import FilePath
from bettest.values.findings import Check, findings_of
from bettest.values.metric import Metric, Role
from bettest.values.policy import checked_traffic
from bettest.values.priors import as_prior
from bettest.values.protocol import Protocol, load_protocol

# Another metric is the bottleneck if it holds up this share of the tests, and the scorecard loses
# as much in its chance to ship or in its days.
_NOTICEABLE = 0.05
_USUAL_CHANCE = 0.8  # to hold, for which a guardrail's own size is given


class MetricPlan(NamedTuple):
    """One goal or guardrail of a planned scorecard. Figures that do not apply are `None`."""

    name: str
    role: Role
    margin: float | None
    source: str | None = None  # "past" or "stated". With none, it is left out of the plan
    baseline: float | None = None
    mean: float | None = None
    sd: float | None = None
    variance_reduction: float | None = None
    window: str | None = None
    delay_days: float | None = None
    # Of the tests that the first metric would ship, the share that this one has not passed by then.
    holds_up: float | None = None
    breach_probability: float | None = None  # although it is not harmed
    harm_caught: float | None = None  # at which it stops 4 in 5 of the tests that would ship


class ScorecardFigures(NamedTuple):
    """What a plan says of a protocol's metrics: under the policy, if the plan has one."""

    followed: str  # the metric that a policy follows, and that impacts are of
    ship_probability: float | None
    days: float | None
    ship_probability_alone: float | None  # were that the only metric
    days_alone: float | None
    ship_probability_in_step: float | None  # if a change ranks alike on several goals
    bottleneck: str | None  # the metric that holds it up
    # If that is a guardrail with a margin, the size at which it holds in 4 of 5 fixed tests.
    bottleneck_visitors: int | None
    metrics: tuple[MetricPlan, ...]


@dataclass(frozen=True, repr=False)
class ScorecardPlan(Plan):
    """A plan whose figures are those of a protocol's whole scorecard.

    Attributes:
        protocol: The protocol.
        figures: What was typed there or measured.
        alone: The plan for the followed metric, were it the only one.
    """

    topic = "scorecard_plan"

    planner: ScorecardPlanner
    protocol: Protocol
    figures: Figures
    alone: Plan
    _followed: tuple[ScorecardTests, Runs] | None = None  # tests that follow the policy

    @property
    def inputs(self) -> tuple[Path, ...]:
        priors = (path for member in self.planner.members for path in member.setting.files)
        return (*self.protocol.files, *priors, *self.figures.files)

    @property
    def notes(self) -> tuple[str, ...]:
        return self.figures.notes

    @cached_property
    def choices(self) -> tuple[WayToDecide, ...]:
        """The fixed and the sequential test, if both were planned."""
        if self.planner.is_one_goal:
            return self.alone.choices
        fixed, found = self.answer, self.sequential
        if fixed is None or found is None or not self.planner.has_goal:
            return ()
        chances = [(one.ship_probability, one.harm_probability) for one in (fixed, found)]
        impact, every = self.planner.sizing_impact(fixed), found.look_every
        return (
            WayToDecide("fixed", found.fixed_days, impact, *chances[0]),
            WayToDecide("sequential", found.expected_days, found.capped_impact, *chances[1], every),
        )

    @cached_property
    def with_true_prior(self) -> Point | None:
        """As in any plan, if there is a goal."""
        return super().with_true_prior if self.planner.has_goal else None

    @cached_property
    def scorecard(self) -> ScorecardFigures:
        """What each metric does to the plan, at its one size."""
        planner, members = self.planner, self.planner.members
        rows = {
            name: MetricPlan(name, one.role, one.margin)
            for name, one in self.figures.metrics.items()
        }
        rows |= {member.metric.name: self._assumed(member) for member in members}
        followed = members[0].metric.name
        if self.answer is None:
            return ScorecardFigures(followed, *[None] * 7, tuple(rows.values()))

        fixed = planner.fixed_tests(self.answer.visitors)
        tests, runs = self._followed or (fixed, planner.simulate(fixed).runs)
        held_up = runs.held_up.sum(axis=0) / max(runs.is_wanted.sum(), 1)
        for place, (metric, _) in enumerate(members):
            row = rows[metric.name]._replace(holds_up=float(held_up[place]) if place else None)
            if metric.role == "guardrail":
                breached = float(runs.lost[:, place].mean()) if place else None
                caught = tests.harm_caught(runs, place)
                row = row._replace(breach_probability=breached, harm_caught=caught)
            rows[metric.name] = row

        whole, alone = (_chance_and_days(one, planner.has_goal) for one in (self, self.alone))
        ships_less = whole[0] < (1 - _NOTICEABLE) * alone[0]
        takes_longer = (whole[1] or 0) > (1 + _NOTICEABLE) * (alone[1] or 0)
        is_held_up = held_up.max() > _NOTICEABLE and (ships_less or takes_longer)
        place = int(held_up.argmax()) if is_held_up else 0
        slowest, needed, in_step = members[place], None, None
        if slowest.metric.role == "guardrail" and slowest.setting.margin:
            needed = math.ceil(fixed.visitors_to_hold([place], _USUAL_CHANCE))
        if sum(member.metric.role == "goal" for member in members) > 1:
            lifts = planner.in_step(planner.true_lifts(tests))
            in_step = alone[0] * planner.simulate(tests, lifts).ship_ratio
        named = slowest.metric.name, needed, tuple(rows.values())
        return ScorecardFigures(followed, *whole, *alone, in_step, *named)

    def _assumed(self, member: Member) -> MetricPlan:
        name, stated = member.metric.name, member.setting.to_dict()
        source = "past" if name in self.figures.coverage else "stated"
        keys = (*LEVEL, "variance_reduction", "window", "delay_days")
        figures = {key: stated.get(key) for key in keys}
        return MetricPlan(name, member.metric.role, stated["margin"], source, **figures)

    def impacts(self, visitors: int | None = None) -> Array:
        """The impact of each simulated scorecard: its true gain if it ships, and zero if not."""
        alone = self.alone.impacts(visitors)  # which checks the size
        if self.planner.is_one_goal:
            return alone
        tests = self.planner.fixed_tests(visitors or self.visitors or 0)
        return self.planner.gains_of(
            self.planner.simulate(tests).runs, self.planner.true_lifts(tests)
        )

    def save(self, path: FilePath, *, goal: str | None = None) -> None:
        """Write the protocol with the stopping policy: in its own place, or as a copy."""
        followed = self.planner.members[0].metric.name
        if goal not in (None, followed):
            raise BettestError(
                f"This policy is for {followed!r}, not {goal!r}: give {option('goal')} to the plan."
            )
        with starting_from(self.protocol, path, followed):
            super().save(path, goal=followed)

    def _fields(self) -> dict[str, Any]:
        metrics = [row._asdict() for row in self.scorecard.metrics]
        return super()._fields() | {"scorecard": self.scorecard._asdict() | {"metrics": metrics}}


def _chance_and_days(plan: Plan, has_goal: bool) -> tuple[float, float | None]:
    """With no goal, they are those of a change that does nothing."""
    if found := plan.sequential:
        if has_goal:
            return found.ship_probability, found.expected_days
        return found.null_ship_probability, found.null_expected_days
    assert plan.answer is not None
    chance = plan.answer.ship_probability if has_goal else plan.answer.null_ship_probability
    return chance or 0.0, plan.days


def plan_scorecard(arguments: Mapping[str, Any]) -> Plan:
    """`plan`, given any of `ProtocolOptions`."""
    given = {name: value for name, value in arguments.items() if value is not None}
    own = {name: given.pop(name) for name in ProtocolOptions.__annotations__ if name in given}
    if not own:
        return planning.plan(**given)
    if "protocol" not in own:
        raise BettestError(
            f"{option(next(iter(own)))} is for the metrics of a protocol: add {option('protocol')}."
        )
    protocol, goal = load_protocol(own.pop("protocol")), own.pop("goal", None)
    figures = figures_of(protocol, own.pop("past", None), own)
    followed = _followed(protocol, figures, goal, any(key in given for key in LEVEL))
    stated = stated_in(protocol.path, followed and followed.label)
    # A protocol's prior is that of the analysis, and the true one too unless another is given.
    if "analysis_prior" in given:
        stated.pop("prior", None)
    given = stated | {"per_day": figures.per_day} | given
    if followed is None:
        return planning.plan(**given)

    given = _with_figures(followed, given, figures)
    setting = _setting(followed.label, given)
    members = [Member.of(followed.label, followed.role, setting, 1.0)]
    for name, metric in figures.metrics.items():
        if name != followed.label and figures.has_level(name):
            coverage = figures.coverage.get(name, 1.0) / figures.coverage.get(followed.label, 1.0)
            own_setting = _setting(name, _keywords_of(metric, protocol, figures, setting))
            members.append(Member.of(name, metric.role, own_setting, coverage))
    roles = tuple(metric.role for metric in protocol.metrics)
    planner = ScorecardPlanner(setting, members=tuple(members), roles=roles)
    if given.get("cross_check") and not planner.is_one_goal:
        raise BettestError(f"The methods are compared on one goal: drop {option('cross_check')}.")
    return _for_all(_alone(planner, given), planner, protocol, figures)


def _followed(
    protocol: Protocol, figures: Figures, name: str | None, is_described: bool
) -> Metric | None:
    """Unless told, the first goal, or else the guardrail that needs most data to hold.

    A level that is given as an option must not go to a metric that was only guessed at.
    """
    metrics = figures.metrics.values()
    if (
        name is None
        and not is_described
        and not (protocol.policy and protocol.policy.goal in figures.metrics)
    ):

        def need(metric: Metric) -> float:
            design = _setting(
                metric.label, {**figures.keywords[metric.label], "window": metric.window}
            ).design
            return design.lift_error(figures.coverage.get(metric.label, 1.0)) / (metric.margin or 1)

        goals = [one for one in metrics if one.role == "goal"]
        timed = [one for one in metrics if one.margin and figures.has_level(one.label)]
        if goals or timed:
            name = (goals[0] if goals else max(timed, key=need)).label
    return followed_metric(protocol, name)


def _with_figures(metric: Metric, given: Mapping[str, Any], figures: Figures) -> dict[str, Any]:
    """The keywords for the followed metric, where options take the place of its own figures."""
    name = metric.label
    own = dict(figures.keywords[name])
    if any(key in given for key in LEVEL):
        kept = () if "baseline" in given else ("mean", "sd")
        own = {key: value for key, value in own.items() if key not in LEVEL or key in kept}
    if metric.role == "guardrail" and not given.get("margin"):
        raise BettestError(
            f"The protocol has no goal, so nothing could show that an arm should ship: give "
            f"{name!r} a margin there, or with {option('margin')}."
        )
    keywords = own | dict(given)
    if keywords["per_day"] is None and any(keywords.get(key) for key in ("days", "sequential")):
        raise BettestError(
            f"The traffic is unknown: give {option('per_day')}, per_day at the top of the "
            "protocol, or past data with the dates on which users came."
        )
    if keywords["per_day"] is not None:
        # Its policy counts only the users who have it.
        keywords["per_day"] = checked_traffic(keywords["per_day"]) * figures.coverage.get(name, 1.0)
    return keywords


def _keywords_of(
    metric: Metric, protocol: Protocol, figures: Figures, first: Setting
) -> dict[str, Any]:
    """Those of another metric than the followed one, in the same test."""
    return {
        **figures.keywords[metric.label],
        "prior": prior_of(metric, protocol.prior),
        "lower_is_better": metric.lower_is_better,
        "margin": metric.margin,
        "window": metric.window,
        "rule": first.criterion.rule,
        "split": first.design.split,
        "random_seed": first.seed,
    }


def _setting(name: str, keywords: Mapping[str, Any]) -> Setting:
    options = {key: keywords[key] for key in keywords if key in PlanOptions.__annotations__}
    has_prior_on_rate = as_prior(keywords.get("prior")).control_rate.informative
    if not (has_prior_on_rate or any(key in options for key in LEVEL)):
        raise BettestError(f"Nothing says how large {name!r} is: {how_to_give_figures()}.")
    try:
        return make_setting(keywords.get("prior"), cast(PlanOptions, options))
    except BettestError as error:
        raise BettestError(f"For {name!r}: {error}") from None


def _alone(planner: ScorecardPlanner, given: Mapping[str, Any]) -> Plan:
    """The followed metric's own plan. A size that is sought must be enough for every metric."""
    if planner.is_one_goal or any(key in given for key in ("visitors", "days", "population")):
        return planning.plan(**given)
    of_policy = ("sequential", *PolicyOptions._fields)
    sized = planning.plan(**{key: given[key] for key in given if key not in of_policy})
    assert sized.target_share is not None
    if sized.visitors is None:
        return planning.plan(**given)
    sizes, margins = [float(sized.visitors)], []
    for place, (metric, setting) in enumerate(planner.members):
        if metric.role == "guardrail":
            margins += [place] * (setting.margin > 0)
        elif place and (needed := Planner(setting).size_for(sized.target_share, False)):
            sizes.append(needed.visitors / metric.coverage)
    if margins:
        sizes.append(planner.fixed_tests(0).visitors_to_hold(margins, sized.target_share))
    size = min(math.ceil(max(sizes)), MAX_VISITORS)
    found = planning.plan(**{**given, "share": None, "visitors": size})
    shown = {point.visitors: point for point in (*sized.curve, *found.curve)}
    curve = tuple(shown[visitors] for visitors in sorted(shown))
    return replace(found, curve=curve, target_share=sized.target_share, needed=found.answer)


def _for_all(alone: Plan, planner: ScorecardPlanner, protocol: Protocol, figures: Figures) -> Plan:
    """Allow for the other metrics in every figure of the followed one's plan."""
    worth = {key: getattr(alone.planner, key) for key in ("population", "value", "horizon")}
    planner = replace(planner, **worth)
    shown = (alone.answer, alone.needed, alone.best, *alone.curve)
    points = {point: planner.allowing_for_others(point) for point in shown if point}
    answer, needed, best = (point and points[point] for point in shown[:3])
    sequential, followed = alone.sequential, None
    if sequential and answer and not planner.is_one_goal:
        tests = planner.sequential_tests(sequential)
        found = planner.simulate(tests)
        sequential, followed = (
            planner.following(tests, found, sequential, answer),
            (tests, found.runs),
        )
    curve = tuple(points[point] for point in alone.curve)
    plan = ScorecardPlan(
        *(planner, answer, curve, alone.target_share, needed, best, alone.cross_check, sequential),
        findings=(),
        protocol=protocol,
        figures=figures,
        alone=alone,
        _followed=followed,
    )
    findings = findings_of(plan, CHECKS) + findings_of(plan.setting, SETTING_CHECKS)
    return replace(plan, findings=findings + findings_of(plan, planning.CHECKS))


def _left_out(plan: ScorecardPlan) -> dict[str, object] | None:
    planned = {member.metric.name for member in plan.planner.members}
    names = [words.quoted(name) for name in plan.figures.metrics if name not in planned]
    return {"names": words.listed(names, most=8), "how": how_to_give_figures()} if names else None


CHECKS: tuple[Check[ScorecardPlan], ...] = (
    Check(
        "metrics_left_out",
        "a goal or a guardrail of the protocol has no figures",
        _left_out,
        "This plan leaves out {names}, for want of figures. Every goal must win and every "
        "guardrail hold, so the test will ship less often than this, and may take longer. To plan "
        "them too, {how}.",
    ),
)
