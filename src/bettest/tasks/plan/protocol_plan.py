"""`plan` for a protocol: plan the metric that a policy follows, then allow for the others."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from bettest.decision.scorecards import prior_of
from bettest.evidence.arms import MAX_VISITORS
from bettest.tasks.plan import planning
from bettest.tasks.plan.figures import LEVEL, TO_GIVE_FIGURES, Figures, ProtocolOptions, figures_of
from bettest.tasks.plan.planner import Planner
from bettest.tasks.plan.planning import Plan
from bettest.tasks.plan.protocol_file import followed_metric, stated_in
from bettest.tasks.plan.scorecard import CHECKS, ScorecardPlan
from bettest.tasks.plan.scorecard_planner import Member, ScorecardPlanner
from bettest.tasks.plan.sequential import PolicyOptions
from bettest.tasks.plan.setting import CHECKS as SETTING_CHECKS
from bettest.tasks.plan.setting import PlanOptions, Setting, make_setting
from bettest.values.errors import BettestError, option
from bettest.values.findings import findings_of
from bettest.values.metric import Metric
from bettest.values.policy import checked_traffic
from bettest.values.priors import as_prior
from bettest.values.protocol import Protocol, load_protocol

Keywords = Mapping[str, Any]  # of `plan`


def plan_protocol(arguments: Keywords) -> Plan:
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
    # Options that describe one metric must not go to one that was only guessed at.
    is_described = any(key in given for key in (*LEVEL, "window"))
    described = followed_metric(protocol, goal) if goal is not None or is_described else None
    windows = {described.label: given["window"]} if described and "window" in given else {}
    figures = figures_of(protocol, windows, own.pop("past", None), own)
    followed = described or followed_metric(protocol, _best_to_follow(protocol, figures))

    stated = stated_in(protocol.path, followed.label if followed else None)
    # A protocol's prior is that of the analysis, and the true one too unless another is given.
    if "analysis_prior" in given:
        stated.pop("prior", None)
    given = stated | {"per_day": figures.per_day} | given
    if followed is None:
        return planning.plan(**given)
    keywords = _keywords_of_followed(followed, given, figures)
    planner = _planner(followed, _setting(followed.label, keywords), protocol, figures)
    if given.get("cross_check") and not planner.is_one_goal:
        raise BettestError(f"The methods are compared on one goal: drop {option('cross_check')}.")
    return _for_all(_plan_alone(planner, keywords), planner, protocol, figures)


def _best_to_follow(protocol: Protocol, figures: Figures) -> str | None:
    """The metric of the policy that is there, the first goal that must gain, or any goal.

    With no goal, it is the guardrail that needs most data to hold.
    """

    def error_over_margin(name: str) -> float:
        metric = figures.metrics[name]
        design = _setting(name, {**figures.keywords[name], "window": metric.window}).design
        return design.lift_error(figures.coverage.get(name, 1.0)) / (metric.margin or 1)

    goals = [name for name, metric in figures.metrics.items() if metric.role == "goal"]
    margins = [name for name, metric in figures.metrics.items() if metric.margin]
    if protocol.policy and protocol.policy.goal in (goals or margins):
        return protocol.policy.goal
    if goals:
        return min(goals, key=lambda name: name in margins)
    return max(filter(figures.has_level, margins), key=error_over_margin, default=None)


def _keywords_of_followed(metric: Metric, given: Keywords, figures: Figures) -> dict[str, Any]:
    """Options take the place of the metric's own figures."""
    name = metric.label
    if metric.role == "guardrail" and not given.get("margin"):
        raise BettestError(
            f"The protocol has no goal, so nothing could show that an arm should ship: give "
            f"{name!r} a margin there, or with {option('margin')}."
        )
    other_kind = ["mean", "sd"] * ("baseline" in given) + ["baseline"] * ("mean" in given)
    own = {key: value for key, value in figures.keywords[name].items() if key not in other_kind}
    keywords = own | dict(given)
    if keywords["per_day"] is not None:
        # Its policy counts only the users who have it.
        keywords["per_day"] = checked_traffic(keywords["per_day"]) * figures.coverage.get(name, 1.0)
    elif "days" in keywords or keywords["sequential"]:
        raise BettestError(
            f"The traffic is unknown: give {option('per_day')}, per_day at the top of the "
            "protocol, or past data with the dates on which users came."
        )
    return keywords


def _setting(name: str, keywords: Keywords) -> Setting:
    options = {key: keywords[key] for key in keywords if key in PlanOptions.__annotations__}
    has_prior_on_rate = as_prior(keywords.get("prior")).control_rate.informative
    if not (has_prior_on_rate or any(key in options for key in LEVEL)):
        raise BettestError(f"Nothing says how large {name!r} is: {TO_GIVE_FIGURES}.")
    try:
        return make_setting(keywords.get("prior"), cast(PlanOptions, options))
    except BettestError as error:
        raise BettestError(f"For {name!r}: {error}") from None


def _planner(
    followed: Metric, setting: Setting, protocol: Protocol, figures: Figures
) -> ScorecardPlanner:
    """The followed metric, and then each other one that has figures, in the same test."""
    members = [Member.of(followed.label, followed.role, setting, 1.0)]
    shared = {"rule": setting.criterion.rule, "split": setting.design.split}
    for name, metric in figures.metrics.items():
        if name == followed.label or not figures.has_level(name):
            continue
        keywords = {key: getattr(metric, key) for key in ("lower_is_better", "margin", "window")}
        keywords |= {**figures.keywords[name], **shared, "prior": prior_of(metric, protocol.prior)}
        coverage = figures.coverage.get(name, 1.0) / figures.coverage.get(followed.label, 1.0)
        members.append(Member.of(name, metric.role, _setting(name, keywords), coverage))
    roles = tuple(metric.role for metric in protocol.metrics)
    correlations = figures.correlations_of([member.metric.name for member in members])
    return ScorecardPlanner(setting, members=tuple(members), roles=roles, correlations=correlations)


def _plan_alone(planner: ScorecardPlanner, keywords: Keywords) -> Plan:
    """The followed metric's own plan. A size that is sought must be enough for every metric."""
    if planner.is_one_goal or any(key in keywords for key in ("visitors", "days", "population")):
        return planning.plan(**keywords)
    sized = planning.plan(**_without(keywords, "sequential", *PolicyOptions._fields))
    if sized.visitors is None or (share := sized.target_share) is None:
        return planning.plan(**keywords)

    sizes, guardrails = [float(sized.visitors)], []
    for place, (metric, setting) in enumerate(planner.members):
        if metric.role == "guardrail" and (setting.margin or not planner.has_goal):
            guardrails.append(place)
        elif metric.role == "goal" and place:
            needed = Planner(setting).size_for(share, progressbar=False)
            sizes.append(needed.visitors / metric.coverage if needed else MAX_VISITORS)
    if guardrails:
        sizes.append(planner.fixed_tests(sized.visitors).visitors_to_hold(guardrails, share))
    size = min(math.ceil(max(sizes)), MAX_VISITORS)
    found = planning.plan(visitors=size, **_without(keywords, "share"))
    shown = {point.visitors: point for point in (*sized.curve, *found.curve)}
    curve = tuple(shown[visitors] for visitors in sorted(shown))
    return replace(found, curve=curve, target_share=share, needed=found.answer)


def _without(keywords: Keywords, *names: str) -> Keywords:
    return {name: value for name, value in keywords.items() if name not in names}


def _for_all(alone: Plan, planner: ScorecardPlanner, protocol: Protocol, figures: Figures) -> Plan:
    """Allow for the other metrics in every figure of the followed one's plan."""
    worth = {key: getattr(alone.planner, key) for key in ("population", "value", "horizon")}
    planner = replace(planner, **worth)
    distinct = {alone.answer, alone.needed, alone.best, *alone.curve}
    points = {point: planner.allowing_for_others(point) for point in distinct if point}
    answer, sequential, under_policy = alone.answer and points[alone.answer], alone.sequential, None
    if sequential and answer and not planner.is_one_goal:
        under_policy = planner.simulate(planner.sequential_tests(sequential))
        sequential = planner.following(under_policy, sequential, answer)
    plan = ScorecardPlan(
        planner=planner,
        answer=answer,
        curve=tuple(points[point] for point in alone.curve),
        target_share=alone.target_share,
        needed=alone.needed and points[alone.needed],
        best=alone.best and points[alone.best],
        cross_check=alone.cross_check,
        sequential=sequential,
        findings=(),
        protocol=protocol,
        figures=figures,
        alone=alone,
        under_policy=under_policy,
    )
    findings = findings_of(plan, CHECKS) + findings_of(plan.setting, SETTING_CHECKS)
    return replace(plan, findings=findings + findings_of(plan, planning.CHECKS))
