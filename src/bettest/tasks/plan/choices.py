"""The ways to decide, side by side: no test, a fixed one, a sequential one and the boldest rule."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

from bettest.tasks.plan.planner import Planner, Point
from bettest.tasks.plan.policy_search import NoPolicyError
from bettest.tasks.plan.sequential import WEEK, PolicyOptions, SequentialPlan, sequential_plan
from bettest.values.rules import MeanRule

# Past this fixed length, a policy that nobody asked for looks weekly or less, to keep plans quick.
_LONGEST_DAILY = 112
_PILOT_DRAWS = 2000  # which find the boldest rule's length to about a day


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
    setting, days = planner.setting, planner.setting.days(fixed.visitors) or 1
    harm = float(setting.true_gain.cdf(-setting.margin))
    yield WayToDecide("no_test", 0, planner.untested_impact(planner.capped), 1.0, harm)
    yield _of_point("fixed", planner, fixed)

    if sequential is None and setting.arms == 2:
        every = 1 if days <= _LONGEST_DAILY else WEEK * (1 + days // (WEEK * _LONGEST_DAILY))
        with suppress(NoPolicyError):
            sequential, _ = sequential_plan(planner, fixed, PolicyOptions(look_every=every))
    if sequential is not None:
        yield WayToDecide(
            "sequential",
            sequential.expected_days,
            sequential.capped_impact,
            sequential.ship_probability,
            sequential.harm_probability,
            sequential.look_every,
        )
    if not (setting.margin or isinstance(setting.criterion.rule, MeanRule)):
        yield _of_point("boldest", planner, _boldest(planner, fixed))


def _of_point(name: Literal["fixed", "boldest"], planner: Planner, point: Point) -> WayToDecide:
    impact = planner.sizing_impact(point)
    return WayToDecide(
        name, point.days or 1, impact, point.ship_probability, point.harm_probability
    )


def _boldest(planner: Planner, fixed: Point) -> Point:
    """The fewest whole days in which the rule `mean` has the fixed test's impact."""
    setting = planner.setting
    bold = replace(setting.criterion, rule=MeanRule())

    def size_of(days: int) -> int:
        return max(min(round(days * (setting.per_day or 0)), fixed.visitors), setting.arms)

    pilot = planner.pilot(_PILOT_DRAWS)
    bold_pilot, target = pilot.deciding_with(bold), pilot.sizing_impact(pilot.at(fixed.visitors))
    shorter = bisect_left(
        range(1, setting.days(fixed.visitors) or 1),
        target,
        key=lambda days: pilot.sizing_impact(bold_pilot.at(size_of(days))),
    )
    return (bold_pilot if pilot is planner else planner.deciding_with(bold)).at(
        size_of(1 + shorter)
    )
