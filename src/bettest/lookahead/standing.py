"""A running test's path under its policy, and the findings about it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from bettest.decision.verdicts import VERDICT_WORDS
from bettest.evidence.experiment import Day, Experiment
from bettest.evidence.pairs import as_means
from bettest.evidence.snapshots import Snapshots
from bettest.lookahead.progress import (
    baseline_ratio,
    planned_shares,
)
from bettest.values import words
from bettest.values.distribution import Mask
from bettest.values.findings import Check
from bettest.values.policy import StoppingPolicy

PolicyVerdict = Literal["ship", "keep_control", "continue", "withheld"]
# A baseline or a standard error is far off when it is this factor from the plan's, either way.
_FAR_OFF = 1.3


class PathPoint(NamedTuple):
    """The policy's metric at the end of one day, with the thresholds for its information."""

    day: Day | None  # `None` if the data have no dates
    visitors: int
    effective_visitors: int  # as many as would give this information, were all as planned
    prob_beats_control: float | None  # `None` if there were too few data to analyze
    ship_above: float | None
    stop_below: float | None
    verdict: PolicyVerdict


def may_be_late(policy: StoppingPolicy, data: Experiment, seen: Snapshots) -> Mask:
    """For each snapshot, whether the control looks as if outcomes were still to come.

    Where the data were read with a window, those are allowed for, and the plan was just wrong.
    """
    if data.follow_up is not None:
        return np.zeros(len(seen.days), dtype=bool)
    ratio = baseline_ratio(policy, seen)
    late: Mask = ratio < 1 / _FAR_OFF
    # Running totals creep up towards the plan, and mislead until they are there.
    had_a_look = seen.visitors.sum(axis=1) >= policy.looks[0].visitors
    late |= np.logical_or.accumulate(late & had_a_look) & (ratio < 1)
    # By day of joining, only the latest users show it.
    late[-1] |= _latest_users_are_low(policy, data)
    return late


def _latest_users_are_low(policy: StoppingPolicy, data: Experiment) -> bool:
    if not data.days or (data.archive.days and data.archive.days.from_running_totals):
        return False
    return bool(baseline_ratio(policy, Snapshots.last_week(data))[0] < 1 / _FAR_OFF)


def names_of(data: Experiment, treatments: Mask) -> tuple[str, ...]:
    return tuple(name for name, chosen in zip(data.names[1:], treatments, strict=True) if chosen)


class Standing(NamedTuple):
    """A running test, as its checks see it."""

    policy: StoppingPolicy
    data: Experiment
    seen: Snapshots
    path: Sequence[PathPoint]
    verdict: PolicyVerdict
    stopped: Mask

    @property
    def worth(self) -> float:
        """The information of a visitor, as a multiple of what was planned."""
        running = np.r_[True, ~self.stopped]
        shares = planned_shares(self.policy, len(running))
        visitors = self.seen.visitors[-1] @ running / (shares @ running)
        effective = self.path[-1].effective_visitors
        return float(effective / visitors) if effective else 1.0

    @property
    def baseline_ratio(self) -> float:
        """The control's level over the planned one: one, unless they differ beyond chance."""
        return float(baseline_ratio(self.policy, self.seen)[-1])

    @property
    def may_be_late(self) -> bool:
        """Whether outcomes that are still to come could explain the control's level."""
        return bool(may_be_late(self.policy, self.data, self.seen)[-1])

    @property
    def levels(self) -> dict[str, object]:
        """The control's level and the planned one, in words."""
        show = words.percent if self.policy.sd is None else words.amount
        lately = self.may_be_late and _latest_users_are_low(self.policy, self.data)
        seen = Snapshots.last_week(self.data) if lately else self.seen
        level = show(float(as_means(seen.pairs).control_mean[-1, 0]))
        return {
            "seen": level + " for last week's users" * lately,
            "planned": show(self.policy.baseline),
        }


def _crossed_earlier(test: Standing, same_verdict: bool) -> dict[str, object] | None:
    ended = (point for point in test.path[:-1] if point.verdict in ("ship", "keep_control"))
    first = next(ended, None)
    if not first or first.day is None or (first.verdict == test.path[-1].verdict) != same_verdict:
        return None
    action = VERDICT_WORDS[first.verdict]
    return {"day": words.day(first.day), "visitors": first.visitors, "action": action}


def _ahead_of_the_calendar(test: Standing) -> dict[str, object] | None:
    days, planned = test.data.days, test.policy.looks[0].day
    if not days or test.path[-1].verdict not in ("ship", "keep_control"):
        return None
    covered = days[-1] - days[0] + 1
    return {"days": words.counted(covered, "day"), "day": planned} if covered < planned else None


def _baseline_far_off(test: Standing) -> dict[str, object] | None:
    is_near = 1 / _FAR_OFF < test.baseline_ratio < _FAR_OFF
    return None if is_near or test.may_be_late else test.levels


def _noise_far_off(test: Standing) -> dict[str, object] | None:
    is_explained = test.may_be_late or not 1 / _FAR_OFF < test.baseline_ratio < _FAR_OFF
    if is_explained or (test.data.follow_up and any(test.data.follow_up.still_open)):
        return None
    factor = test.worth**-0.5
    return None if 1 / _FAR_OFF < factor < _FAR_OFF else {"factor": factor}


def _stopped_undated(test: Standing) -> dict[str, object] | None:
    if test.data.days[1:] or not test.stopped.any():
        return None
    return {"arms": words.listed([*map(words.quoted, names_of(test.data, test.stopped))], most=5)}


LATE = "outcomes_may_be_late"
_CROSSED = "The test crossed its boundary earlier: on {day}, at {visitors:,} visitors, the policy "
_ADAPTS = (
    "The policy goes by information, so its looks come sooner or later than planned. Check that "
    "this is the planned metric."
)
CHECKS: tuple[Check[Standing], ...] = (
    Check(
        LATE,
        "the control is under the policy's baseline by a factor of 1.3, with no window",
        lambda test: test.levels if test.may_be_late else None,
        "The control is at {seen}, well below the planned {planned}, so outcomes may be late. "
        "Early looks then favour a change that only hurries people. Give the events with their "
        "times and a window, such as --window 14d. If outcomes come at once, plan again with the "
        "true baseline.",
    ),
    Check(
        "crossed_earlier",
        "the policy would have ended the test on an earlier day, with today's verdict",
        lambda test: _crossed_earlier(test, same_verdict=True),
        _CROSSED + "said to {action} on its metric, as it still does.",
    ),
    Check(
        "crossed_earlier",
        "the policy would have ended the test on an earlier day, with another verdict",
        lambda test: _crossed_earlier(test, same_verdict=False),
        _CROSSED + "said to {action}. Today's verdict goes by all the data, and differs. The "
        "plan's chance to ship harm and its A/A rate hold only for tests that end at their first "
        "crossing.",
    ),
    Check(
        "ahead_of_the_calendar",
        "information came so fast that the policy ends a test before the day of its first look",
        _ahead_of_the_calendar,
        "The data cover only {days}: the test is ahead of its plan, whose first look was for day "
        "{day}. If visitors differ by the day of the week, wait until then.",
    ),
    Check(
        "baseline_far_off",
        "the control is off the policy's baseline by a factor of 1.3, and outcomes cannot be late",
        _baseline_far_off,
        "The control's baseline is {seen}, far from the planned {planned}. " + _ADAPTS,
    ),
    Check(
        "noise_far_off",
        "the standard error is over 1.3 times the policy's, or under it by that factor",
        _noise_far_off,
        "The standard error is {factor:.2g} times what the policy expects at this many visitors. "
        + _ADAPTS,
    ),
    Check(
        "stopped_undated",
        "totals with no dates have arms that seem to have been dropped",
        _stopped_undated,
        "Too few visitors went to {arms}, which is taken for a drop that the policy advised. If no "
        "arm was stopped, assignment is at fault. Give the data by day to have that checked.",
    ),
)
