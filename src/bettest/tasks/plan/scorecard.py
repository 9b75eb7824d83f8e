"""The plan of a protocol: for its whole scorecard, and what each metric does to that."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from bettest.evidence.arms import MAX_VISITORS
from bettest.tasks.plan.choices import WayToDecide
from bettest.tasks.plan.figures import LEVEL, TO_GIVE_FIGURES, Figures
from bettest.tasks.plan.planner import Point
from bettest.tasks.plan.planning import Plan
from bettest.tasks.plan.protocol_copy import starting_from
from bettest.tasks.plan.scorecard_planner import ScorecardPlanner, Simulated
from bettest.values import words
from bettest.values.distribution import Array
from bettest.values.errors import BettestError, option
from bettest.values.files import FilePath
from bettest.values.findings import Check
from bettest.values.metric import Role
from bettest.values.protocol import Protocol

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
    correlation: float | None = None  # of its noise with the followed metric's, if measured
    # Of the tests that the first metric would ship, the share that this one has not passed by then.
    holds_up: float | None = None
    breach_probability: float | None = None  # although it is not harmed
    harm_caught: float | None = None  # at which it stops 4 in 5 of the tests that would ship


class ScorecardFigures(NamedTuple):
    """What a plan says of a protocol's metrics: under the policy, if the plan has one.

    If the followed metric has a margin, the chances and days are of a change that does nothing.
    A plan with no single size has only the first two fields.
    """

    followed: str  # the metric that a policy follows, and that impacts are of
    metrics: tuple[MetricPlan, ...]
    ship_probability: float | None = None
    days: float | None = None
    ship_probability_alone: float | None = None  # were the followed metric the only one
    days_alone: float | None = None
    ship_probability_in_step: float | None = None  # if a change ranks alike on several goals
    bottleneck: str | None = None  # the metric that holds it up, or else the followed one
    # If that is a guardrail with a margin, the size at which it holds in 4 of 5 fixed tests.
    bottleneck_visitors: int | None = None


@dataclass(frozen=True, repr=False)
class ScorecardPlan(Plan):
    """A plan whose figures are those of a protocol's whole scorecard.

    Attributes:
        protocol: The protocol.
        figures: What was typed there or measured.
        alone: The plan for the followed metric, were it the only one.
        under_policy: The simulated tests that follow the policy, if there are any.
    """

    topic = "scorecard_plan"

    planner: ScorecardPlanner
    protocol: Protocol
    figures: Figures
    alone: Plan
    under_policy: Simulated | None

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
        followed = members[0].metric.name
        if self.answer is None:
            return ScorecardFigures(followed, self._metric_plans(None))
        fixed = planner.fixed_tests(self.answer.visitors)
        found = self.under_policy or planner.simulate(fixed)
        (chance, days), (chance_alone, days_alone) = map(_chance_and_days, (self, self.alone))
        place = self._bottleneck(found)
        slowest, needed, in_step = members[place], None, None
        if slowest.metric.role == "guardrail" and slowest.setting.margin:
            needed = math.ceil(fixed.visitors_to_hold([place], _USUAL_CHANCE))
        if sum(member.metric.role == "goal" for member in members) > 1 and not self.setting.margin:
            paired = planner.simulate(found.tests, planner.in_step(found.lifts))
            in_step = chance_alone * paired.ship_ratio
        return ScorecardFigures(
            followed=followed,
            metrics=self._metric_plans(found),
            ship_probability=chance,
            days=days,
            ship_probability_alone=chance_alone,
            days_alone=days_alone,
            ship_probability_in_step=in_step,
            bottleneck=slowest.metric.name,
            bottleneck_visitors=needed if needed != MAX_VISITORS else None,
        )

    def _bottleneck(self, found: Simulated) -> int:
        """The place of the metric that holds the scorecard up most."""
        (chance, days), (chance_alone, days_alone) = map(_chance_and_days, (self, self.alone))
        ships_less = chance < (1 - _NOTICEABLE) * chance_alone
        takes_longer = (days or 0) > (1 + _NOTICEABLE) * (days_alone or 0)
        held_up, least = found.runs.shares_held_up, _NOTICEABLE
        if not self.planner.has_goal:
            # Among guardrails alone, it must be a greater obstacle than the followed one is.
            least = 0.5 if self.sequential else 1 - chance_alone
        if held_up.max() > least and (ships_less or takes_longer):
            return int(held_up.argmax())
        if takes_longer and self.sequential is None:
            waits = [member.setting.wait for member in self.planner.members]
            return waits.index(max(waits))
        return 0

    def _metric_plans(self, found: Simulated | None) -> tuple[MetricPlan, ...]:
        """In the protocol's order, with those that were left out."""
        rows = {
            name: MetricPlan(name, metric.role, metric.margin)
            for name, metric in self.figures.metrics.items()
        }
        followed = self.planner.members[0].metric.name
        for place, (metric, setting) in enumerate(self.planner.members):
            stated, keys = (
                setting.to_dict(),
                ("margin", "variance_reduction", "window", "delay_days"),
            )
            figures: dict[str, Any] = {key: stated.get(key) for key in (*LEVEL, *keys)}
            figures["source"] = "past" if metric.name in self.figures.coverage else "stated"
            if place:
                figures["correlation"] = self.figures.correlations.get((followed, metric.name))
            if found and place:
                figures["holds_up"] = float(found.runs.shares_held_up[place])
            if found and metric.role == "guardrail":
                figures["harm_caught"] = found.tests.harm_caught(found.runs, place)
                if place:  # for the followed one, the policy stops a test long before a breach
                    figures["breach_probability"] = float(found.runs.lost[:, place].mean())
            rows[metric.name] = rows[metric.name]._replace(**figures)
        return tuple(rows.values())

    def impacts(self, visitors: int | None = None) -> Array:
        """The impact of each simulated scorecard: its true gain if it ships, and zero if not."""
        alone = self.alone.impacts(visitors)  # which checks the size
        if self.planner.is_one_goal:
            return alone
        tests = self.planner.fixed_tests(visitors or self.visitors or 0)
        found = self.planner.simulate(tests)
        return self.planner.gains_of(found.runs, found.lifts)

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


def _chance_and_days(plan: Plan) -> tuple[float, float | None]:
    """With a margin, they are those of a change that does nothing."""
    if found := plan.sequential:
        if plan.setting.margin:
            return found.null_ship_probability, found.null_expected_days
        return found.ship_probability, found.expected_days
    assert plan.answer is not None
    harmless = plan.answer.null_ship_probability
    return plan.answer.ship_probability if harmless is None else harmless, plan.days


def _left_out(plan: ScorecardPlan) -> dict[str, object] | None:
    planned = {member.metric.name for member in plan.planner.members}
    names = [words.quoted(name) for name in plan.figures.metrics if name not in planned]
    return {"names": words.listed(names, most=8), "how": TO_GIVE_FIGURES} if names else None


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
