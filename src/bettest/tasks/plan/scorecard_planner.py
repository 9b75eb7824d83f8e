"""The figures of a planned scorecard: those of its first metric, less what the others cost.

Tests are simulated with the first metric alone and with all of them, on the same random numbers.
The ratio of the two scales the first metric's own plan, which leaves little of their noise.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bettest.lookahead.impact import CAP, Impact
from bettest.lookahead.score_bounds import PlannedMetric
from bettest.lookahead.scorecards import FixedTests, Runs, ScorecardTests, SequentialTests
from bettest.tasks.plan.planner import Planner, Point
from bettest.tasks.plan.sequential import RunTime, SequentialPlan
from bettest.tasks.plan.setting import Setting
from bettest.values.distribution import Array, Mask
from bettest.values.metric import Role

# Tests are as many as give this many scores, were each to run to its last day.
_SCORES, _FEWEST_TESTS, _MOST_TESTS = 10_000_000, 2000, 20_000


class Member(NamedTuple):
    """A goal or a guardrail, with the setting in which it would be planned on its own."""

    metric: PlannedMetric
    setting: Setting

    @classmethod
    def of(cls, name: str, role: Role, setting: Setting, coverage: float) -> "Member":
        design, criterion = setting.design, setting.criterion
        return cls(PlannedMetric(name, role, design, criterion, setting.timing, coverage), setting)


class Simulated(NamedTuple):
    """Tests of a scorecard, and the share that it keeps of its first metric's own plan."""

    tests: ScorecardTests
    lifts: Array  # the true ones: (tests, metrics, treatments)
    runs: Runs
    ship_ratio: float
    impact_ratio: float


@dataclass(frozen=True, kw_only=True, eq=False)
class ScorecardPlanner(Planner):
    """A planner for the first of several metrics, whose figures allow for the others.

    Each goal's true lifts come from its own prior, independently. Guardrails are not harmed.

    Attributes:
        members: The goals and guardrails that have figures. The first is that of the setting.
        roles: Those of all the protocol's metrics.
        correlations: Between the members' noise.
    """

    members: tuple[Member, ...]
    roles: tuple[Role, ...]
    correlations: Array

    @property
    def has_goal(self) -> bool:
        """Whether anything must gain, so that a test can have an impact."""
        return self.members[0].metric.role == "goal"

    @property
    def is_one_goal(self) -> bool:
        """Whether there is nothing to allow for."""
        return self.has_goal and len(self.members) == 1

    @cached_property
    def _metrics(self) -> list[PlannedMetric]:
        first, *others = (member.metric for member in self.members)
        if first.criterion != self.setting.criterion:  # as after `deciding_with`
            first = Member.of(first.name, first.role, self.setting, 1.0).metric
        return [first, *others]

    def fixed_tests(self, visitors: float) -> FixedTests:
        """Tests of this size."""
        return FixedTests(self._metrics, self.roles, self.correlations, visitors)

    def sequential_tests(self, alone: SequentialPlan) -> SequentialTests:
        """Tests that follow the first metric's policy."""
        return SequentialTests(self._metrics, self.roles, self.correlations, alone.policy)

    @cached_property
    def _true_lifts(self) -> Array:
        shape = len(self.members), self.setting.arms - 1
        count = int(np.clip(_SCORES // 10 // math.prod(shape), _FEWEST_TESTS, _MOST_TESTS))
        lifts = np.zeros((count, *shape))
        for place, (metric, setting) in enumerate(self.members):
            if metric.role == "goal":
                seeded = replace(setting, draws=count, seed=self.setting.seed + place)
                lifts[:, place] = seeded.drawn_lifts
        return lifts

    def in_step(self, lifts: Array) -> Array:
        """The same lifts, paired so that a change ranks alike on every goal."""
        signs = np.array([metric.criterion.gain_sign for metric in self._metrics])[:, None]
        gains = (signs * lifts).swapaxes(0, 1).reshape(len(signs), -1)
        paired = np.sort(gains)[:, gains[0].argsort().argsort()]
        return np.asarray(signs * paired.reshape(len(signs), len(lifts), -1).swapaxes(0, 1))

    def simulate(self, tests: ScorecardTests, lifts: Array | None = None) -> Simulated:
        """Run the tests, with the usual true lifts unless others are given."""
        if lifts is None:
            scores = len(tests.days) * len(self.members) * self.setting.arms
            lifts = self._true_lifts[: max(_SCORES // scores, _FEWEST_TESTS)]
        runs, alone = (tests.run(some, self.setting.seed) for some in (lifts, lifts[:, :1]))
        gains = [self.gains_of(one, lifts).clip(0, CAP).sum() for one in (runs, alone)]
        ships = runs.ships.sum() / alone.ships.sum() if alone.ships.any() else 1.0
        impact = gains[0] / gains[1] if gains[1] else ships
        return Simulated(tests, lifts, runs, float(ships), float(impact))

    def gains_of(self, runs: Runs, lifts: Array) -> Array:
        """Each test's true gain on the first metric if it ships, and zero if not."""
        shipped = lifts[np.arange(len(lifts)), 0, runs.arm]
        return np.where(runs.ships, self.setting.criterion.gain_sign * shipped, 0.0)

    def _point(self, visitors: int) -> Point:
        return self.allowing_for_others(super()._point(visitors))

    def allowing_for_others(self, alone: Point) -> Point:
        """The scorecard's figures, from those of its first metric in a fixed test."""
        if self.is_one_goal:
            return alone
        tests = self.fixed_tests(alone.visitors)
        _, lifts, runs, ships, impact = self.simulate(tests)
        null, at_margin = alone.null_ship_probability, alone.margin_ship_probability
        if not self.has_goal:
            null = float(runs.ships.mean())
            found = Impact(0.0, 0.0, null, 0.0, null)
        else:
            if null is not None:
                null *= self.simulate(tests, 0 * lifts).ship_ratio
            found = Impact(
                expected_impact=impact * alone.expected_impact,
                capped_impact=impact * alone.capped_impact,
                ship_probability=ships * alone.ship_probability,
                harm_probability=ships * alone.harm_probability,
                winners_shipped=ships * alone.winners_shipped,
            )
        point = self.point_of(alone.visitors, found)._replace(
            null_ship_probability=null, margin_ship_probability=at_margin and ships * at_margin
        )
        enrolment = self.setting.days(alone.visitors)
        wait = max(member.setting.wait for member in self.members)
        if enrolment is None or not wait:
            return point
        days = enrolment + wait
        return point._replace(days=days, weeks=math.ceil(days / 7), enrolment_days=enrolment)

    def following(self, found: Simulated, alone: SequentialPlan, fixed: Point) -> SequentialPlan:
        """The scorecard's figures under a policy, beside those of its `fixed` test."""
        tests, lifts, runs, ships, impact = found
        if self.has_goal:
            null = self.simulate(tests, 0 * lifts[: len(lifts) // 2])
            ship_probability = ships * alone.ship_probability
            null_probability = null.ship_ratio * alone.null_ship_probability
        else:
            null, impact = found, 0.0
            null_probability = ship_probability = float(runs.ships.mean())
        value, target = impact * alone.capped_impact, self.sizing_impact(fixed)
        if fixed.null_ship_probability is not None:
            value, target = null_probability, fixed.null_ship_probability
        days = tests.days[runs.last_step]
        weights = _weights(runs.ships, ship_probability)
        at_margin = alone.margin_ship_probability
        return replace(
            alone,
            fixed_days=fixed.days or 0,
            share_of_fixed=value / target if target > 0 else math.nan,
            expected_days=float(weights @ days),
            expected_impact=impact * alone.expected_impact,
            capped_impact=impact * alone.capped_impact,
            ship_probability=ship_probability,
            harm_probability=ships * alone.harm_probability * self.has_goal,
            null_ship_probability=null_probability,
            null_expected_days=float(tests.days[null.runs.last_step].mean()),
            run_times=_run_times(alone, days, runs.ships, weights),
            simulated_tests=len(runs.ships),
            margin_ship_probability=at_margin and ships * at_margin,
            expected_days_range=None,
        )


def _weights(ships: Mask, ship_probability: float) -> Array:
    """Of simulated tests, such that they have this chance to ship."""
    weights = np.where(ships, ship_probability, 1 - ship_probability)
    weights /= np.where(ships, ships.sum(), (~ships).sum())
    return np.asarray(weights / weights.sum())


def _run_times(
    alone: SequentialPlan, days: Array, ships: Mask, weights: Array
) -> tuple[RunTime, ...]:
    """The chances to end by each of the policy's own days, and on any later one."""
    own = [time.day for time in alone.run_times]
    listed = np.union1d(own, days[days > own[-1]]).astype(int)
    places = listed.searchsorted(days)
    columns = (np.bincount(places, weights * tests, len(listed)) for tests in (ships, ~ships))
    return tuple(map(RunTime, listed.tolist(), *(column.tolist() for column in columns)))
