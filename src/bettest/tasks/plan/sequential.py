"""The stopping policy that replaces a fixed test: its options, and what following it delivers."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bettest.lookahead.looks import Endings
from bettest.tasks.plan.planner import Planner, Point
from bettest.tasks.plan.policy_search import (
    Calendar,
    NoPolicyError,
    for_several_arms,
    for_two_arms,
)
from bettest.tasks.plan.setting import Setting
from bettest.values.distribution import Array
from bettest.values.errors import BettestError, option, positive, whole
from bettest.values.policy import MOST_LOOKS, Look, StoppingPolicy

WEEK = 7
_MOST_DAYS = 36_500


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
        if sequential and planner.setting.arms > 2 and planner.setting.margin:
            raise BettestError(
                f"A stopping policy with a margin is for two arms, not {planner.setting.arms}: "
                f"drop {option('sequential')}, or test one treatment at a time."
            )
        if self.day_cost is not None and (planner.setting.arms > 2 or planner.setting.margin):
            raise BettestError(
                f"The cost of a day is for two arms with no margin: drop {option('day_cost')}."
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
        """Each look's days of data: the multiples of `look_every` in the range, and its end."""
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
    """The chances that a test ends on one day, in either way."""

    day: int
    ship_probability: float
    keep_control_probability: float


@dataclass(frozen=True)
class SequentialPlan:
    """A stopping policy, and what following it delivers over the lifts of the prior.

    Attributes:
        policy: The looks, with all that they assume.
        fixed_days: The length of the fixed test that it replaces, with any wait for its window.
        share_of_fixed: Its impact as a share of that test's. With a margin, its chance to ship a
            change that does nothing.
        expected_days: How long a test runs on average. Users join until it ends.
        expected_impact: The true gain if the test ships and zero if not, on average.
        capped_impact: The same with each gain capped at +100%, if the plan's sizes go by that.
        ship_probability: The chance to ship.
        harm_probability: The chance to ship a negative gain, or harm beyond the margin.
        null_ship_probability: The chance that an A/A test ships.
        null_expected_days: How long an A/A test runs on average.
        run_times: The chances to end on each day.
        day_cost: The cost of a day, if the policy was made for one.
        simulated_tests: How many simulated tests the figures come from; zero if they are computed.
        margin_ship_probability: With a margin, the chance to ship harm of exactly that much.
        expected_days_range: With a window, the expected days if all outcomes come at its start, and
            if all come at its end.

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
    margin_ship_probability: float | None = None
    expected_days_range: tuple[float, float] | None = None

    @property
    def looks(self) -> tuple[Look, ...]:
        """The day, the visitors and the two thresholds of each look."""
        return self.policy.looks

    @property
    def min_days(self) -> int:
        """The day of the first look."""
        return self.run_times[0].day

    @property
    def max_days(self) -> int:
        """The day by which every test has ended, however late its outcomes come."""
        window = self.policy.window
        waited = self.looks[-1].day + math.ceil(window.end if window else 0)
        return max(waited, self.run_times[-1].day)

    @property
    def look_every(self) -> int:
        """The days between looks."""
        return max((b.day - a.day for a, b in pairwise(self.looks)), default=1)

    def days_until(self, share: float) -> int:
        """The day by which this share of tests has ended."""
        ended = np.cumsum([ships + stops for _, ships, stops in self.run_times])
        return self.run_times[int(ended[:-1].searchsorted(share))].day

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


def sequential_plan(
    planner: Planner, fixed: Point, options: PolicyOptions
) -> tuple[SequentialPlan, Point]:
    """The quickest policy that matches `fixed`, or the one that pays most after a day's cost.

    It comes with the fixed test as it was measured for the comparison, which is more closely.
    """
    setting = planner.setting
    days = options.days(setting.days(fixed.visitors) or 0)
    calendars = _calendars(setting, days)
    if setting.arms == 2:
        found = for_two_arms(planner, fixed, days, calendars, options.day_cost)
    else:
        found = for_several_arms(planner, fixed, days, calendars)

    (prior, no_lift, at_margin), (expected_days, *extremes) = found.outcomes, found.expected_days
    target = found.fixed.null_ship_probability or planner.sizing_impact(found.fixed)
    value = found.outcomes.figures(planner.capped).value
    plan = SequentialPlan(
        policy=found.policy,
        fixed_days=fixed.days or 0,
        share_of_fixed=value / target if target > 0 else math.nan,
        expected_days=expected_days,
        expected_impact=prior.expected_impact,
        capped_impact=prior.capped_impact if planner.capped else prior.expected_impact,
        ship_probability=prior.ship_probability,
        harm_probability=prior.harm_probability,
        null_ship_probability=no_lift.ship_probability,
        null_expected_days=no_lift.mean_length(calendars[0].days),
        run_times=_run_times(prior, calendars[0].days),
        day_cost=options.day_cost,
        simulated_tests=found.tests,
        margin_ship_probability=None if at_margin is None else at_margin.ship_probability,
        expected_days_range=(extremes[0], extremes[1]) if extremes else None,
    )
    return plan, found.fixed


def _calendars(setting: Setting, days: Array) -> list[Calendar]:
    """When the looks fall: as planned, and then with the earliest and the latest outcomes."""
    if (timing := setting.timing) is None:
        return [Calendar(days)]
    return [Calendar.of(own, days, setting.first_verdict) for own in (timing, *timing.extremes)]


def _run_times(found: Endings, days: Array) -> tuple[RunTime, ...]:
    # Every test that gets to the last look ends there.
    stops = np.maximum(-np.diff(np.r_[1.0, found.continues[:-1], 0.0]) - found.ships, 0.0)
    distinct, places = np.unique(days.round().astype(int), return_inverse=True)
    chances = (np.bincount(places, column).tolist() for column in (found.ships, stops))
    return tuple(map(RunTime, distinct.tolist(), *chances))
