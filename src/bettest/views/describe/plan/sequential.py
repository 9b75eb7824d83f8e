"""A plan's stopping policy, and the choice between ways to decide, in words."""

import numpy as np

from bettest import plots
from bettest.tasks.plan.choices import WayToDecide
from bettest.tasks.plan.result import Plan
from bettest.tasks.plan.schedule import WEEK
from bettest.tasks.plan.sequential import SequentialPlan
from bettest.values import words
from bettest.views.describe.plan.phrases import harm_text, impact_text, threshold_text
from bettest.views.document import Block, Chart, Fact, Section, Table

_LOOKS_LISTED = 9
_SAME_IMPACT = 0.02  # a relative difference that a headline need not mention


def headline(found: SequentialPlan) -> str:
    """How long the policy takes, against the fixed test."""
    days, fixed = _days(found.expected_days), _days(found.fixed_days)
    start = f"Look {_how_often(found.look_every)} from day {found.min_days} and decide in {days}"
    if len(found.looks) == 1:
        return f"Look once, on day {found.min_days}, for an impact of {_impact(found)}."
    if found.day_cost is not None:
        cost = words.amount(found.day_cost)
        return f"{start} on average: at {cost} a day, that pays most."
    if abs(found.share_of_fixed - 1) > _SAME_IMPACT:
        share = words.percent(found.share_of_fixed, resolution=1)
        return f"{start} on average, with {share} of the impact of a fixed test of {fixed}."
    return f"{start} on average, with the impact of a fixed test of {fixed} and no more harm."


def facts(plan: Plan, found: SequentialPlan) -> list[Fact]:
    """The figures of the policy, for the first screen."""
    spread = (
        f"half end by day {found.days_until(0.5)}, 9 in 10 by day {found.days_until(0.9)}, and all "
        f"by day {found.max_days}"
    )
    capped = "with gains capped" if plan.planner.capped else ""
    null = f"and takes {_days(found.null_expected_days)} on average"
    listed = [
        Fact("Expected days", f"{found.expected_days:,.1f}", spread),
        Fact("Expected impact", _impact(found), capped),
        Fact("Chance to ship", words.chance(found.ship_probability)),
        Fact("Chance to ship harm", harm_text(found.harm_probability)),
        Fact("An A/A test ships", words.chance(found.null_ship_probability), null),
    ]
    if plan.planner.value is not None:
        money = found.expected_impact * plan.planner.worth_of_impact()
        cost = (found.day_cost or 0) * found.expected_days
        detail = f"after {words.amount(cost)} for the days of testing" if cost else ""
        listed.append(Fact("Expected value", words.amount(money - cost), detail))
    return listed


def policy_section(plan: Plan, found: SequentialPlan) -> Section:
    """The thresholds at some of the looks, and the two charts."""
    looks = found.looks
    weekly = [look for look in looks if look.day % WEEK == 0 or look in (looks[0], looks[-1])]
    shown = looks if len(looks) <= _LOOKS_LISTED else weekly
    places = np.unique(np.linspace(0, len(shown) - 1, _LOOKS_LISTED).round().astype(int))
    ended = np.cumsum([ships + stops for _, ships, stops in found.run_times])
    rows = [
        [
            f"{look.day:,}",
            f"{look.visitors:,}",
            threshold_text(look.stop_below),
            threshold_text(look.ship_above),
            words.percent(ended[looks.index(look)], resolution=1),
        ]
        for look in (shown[place] for place in places)
    ]
    note = (
        "Thresholds are chances to beat the control. To follow them, save the policy with --output "
        "(plan.save in Python) and analyze with that protocol."
    )
    blocks: list[Block] = [
        Table(["Day", "Visitors", "Stop below", "Ship above", "Tests ended"], rows),
        note,
        Chart("The corridor in which a test continues", lambda ax: plots.corridor(plan, ax=ax)),
        Chart("The share of tests ended, by week", lambda ax: plots.run_times(plan, ax=ax)),
    ]
    return Section("When to stop", blocks)


def choice_section(plan: Plan) -> Section:
    """The ways to decide, side by side."""
    rows = [
        [
            _label(plan, choice),
            _time(choice),
            impact_text(choice.expected_impact),
            "100%" if choice.name == "no_test" else words.chance(choice.ship_probability),
            harm_text(choice.harm_probability),
        ]
        for choice in plan.choices
    ]
    impact = "Capped impact" if plan.planner.capped else "Impact"
    blocks: list[Block] = [Table(["Way to decide", "Time", impact, "Ships", "Ships harm"], rows)]
    if plan.sequential is None and any(choice.name == "sequential" for choice in plan.choices):
        blocks.append(
            "The sequential test's time is an average. For its thresholds, add --sequential "
            "(sequential=True in Python)."
        )
    return Section("The choice", blocks)


def _label(plan: Plan, choice: WayToDecide) -> str:
    return {
        "no_test": "Ship untested" if plan.setting.arms == 2 else "Ship one untested",
        "fixed": "Fixed test",
        "sequential": f"Sequential, {_how_often(choice.look_every or 1)}",
        "boldest": "Boldest rule, mean",
    }[choice.name]


def _time(choice: WayToDecide) -> str:
    return _days(choice.days) if choice.days else "none"


def _how_often(days: int) -> str:
    return {1: "daily", WEEK: "weekly"}.get(days, f"every {days:,} days")


def _days(days: float) -> str:
    return words.counted(round(days), "day")


def _impact(found: SequentialPlan) -> str:
    return impact_text(found.capped_impact)
