"""Following a stopping policy: where a running test stands, and how much longer it may take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special

from bettest.decision.criterion import Criterion
from bettest.decision.verdicts import VERDICT_WORDS
from bettest.evidence.experiment import Day, day_numbers, recent_traffic
from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs, as_means, rows_of
from bettest.inference.joint import lift_given
from bettest.lookahead.design import Design
from bettest.lookahead.looks import (
    Corridor,
    Exits,
    ScoreScale,
    ScoreWalk,
    Truths,
    chance_to_beat,
    probit,
)
from bettest.values import words
from bettest.values.distribution import Array, Mask
from bettest.values.errors import BettestError
from bettest.values.findings import Check, Finding, findings_of
from bettest.values.plain import plain
from bettest.values.policy import StoppingPolicy
from bettest.values.rules import Rule

PolicyVerdict = Literal["continue", "ship", "keep_control"]

_UPPER_SHARE = 0.9  # of tests, which end within `days_left_upper`
_WIDEST_SCORE = 8.0  # where a closed exit, or an extreme score, is put on the grid
_NARROW = 0.01  # half the width of the band of scores that stands for today's
# A step of under this share of the visitors so far would need a very fine grid, and adds little.
_SHORTEST_STEP = 0.002
# A baseline or a standard error is far off when it is this factor from the plan's, either way.
_FAR_OFF = 1.3
_BEYOND_CHANCE = 3.0  # standard errors


class PathPoint(NamedTuple):
    """A test at the end of one day, with the thresholds for the visitors that it had seen."""

    day: Day | None  # `None` if the data have no dates
    visitors: int
    prob_beats_control: float | None  # `None` if there were too few data to analyze
    ship_above: float | None
    stop_below: float | None
    verdict: PolicyVerdict


@dataclass(frozen=True)
class PolicyStatus:
    """Where a running test stands under its stopping policy.

    Attributes:
        policy: The policy.
        path: The test at the end of each day. The last point is today.
        per_day: The visitors a day lately, or as planned if the data have no dates.
        days_left: How many more days it is expected to take, at that traffic; zero if it has ended.
        days_left_upper: Nine in ten tests that stand here end within so many more days.
        most_days_left: The days until the last look.
        findings: A boundary that was crossed earlier, a baseline far from the plan's, and such.

    Examples:
        >>> import tempfile
        >>> import bettest as bt
        >>> plan = bt.plan(baseline=0.024, per_day=5000, days=28, sequential=True)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     plan.save(f"{folder}/test.toml")
        ...     arms = {"control": (840, 35_000), "new": (900, 35_000)}
        ...     status = bt.scorecard(arms, f"{folder}/test.toml").sequential
        >>> status.verdict, round(status.days_left)
        ('continue', 13)
    """

    policy: StoppingPolicy
    path: tuple[PathPoint, ...]
    per_day: float
    days_left: float
    days_left_upper: float
    most_days_left: float
    findings: tuple[Finding, ...]

    @property
    def today(self) -> PathPoint:
        """The latest point of the path."""
        return self.path[-1]

    @property
    def verdict(self) -> PolicyVerdict:
        """What the policy says of today's data."""
        return self.today.verdict

    def to_dict(self) -> dict[str, Any]:
        """Plain values, fit for strict JSON."""
        path = [plain(point._asdict()) for point in self.path]
        return {
            **path[-1],
            "goal": self.policy.goal,
            "per_day": self.per_day,
            "days_left": self.days_left,
            "days_left_upper": self.days_left_upper,
            "most_days_left": self.most_days_left,
            "path": path,
            "findings": [found._asdict() for found in self.findings],
        }


def follow(
    policy: StoppingPolicy, path: Pairs, visitors: Array, days: Sequence[Day] | None
) -> PolicyStatus:
    """Judge a running test by the visitors that it has seen, whatever the calendar says.

    Args:
        policy: The policy.
        path: The goal's likelihood at the end of each day: one row if the data have no dates.
        visitors: The running total in both arms, for each row.
        days: The day of each row, if the data have dates.
    """
    if isinstance(path, CountPairs) != (policy.sd is None):
        kinds = ("a continuous metric", "conversions")
        raise BettestError(
            f"The stopping policy is for {kinds[policy.sd is None]}, and this metric is "
            f"{kinds[policy.sd is not None]}. Plan again for this metric, or name the policy's "
            "metric with bettest plan --goal."
        )
    path = type(path)(*np.atleast_1d(*(np.asarray(column, dtype=float) for column in path)))
    visitors = np.atleast_1d(np.asarray(visitors, dtype=float))
    scale = _scale_of(policy)
    points = tuple(_points(policy, scale.criterion, path, visitors, days))
    today, per_day = points[-1], recent_traffic(days or (), visitors) or policy.per_day

    left = [0.0, 0.0, 0.0]
    if today.verdict == "continue":
        chance = 0.5 if today.prob_beats_control is None else today.prob_beats_control
        left = [more / per_day for more in _visitors_left(policy, scale, visitors[-1], chance)]
    standing = Standing(policy, points, as_means(rows_of(path, -1)))
    found = findings_of(standing, CHECKS)
    return PolicyStatus(policy, points, per_day, left[0], left[1], left[2], found)


def exits_of(policy: StoppingPolicy) -> list[Exits]:
    """The decisions of each look, for a plan to try on the data that may come."""
    criterion = _scale_of(policy).criterion
    _, _, ship_above, stop_below = np.array(policy.looks, dtype=float).T
    return [
        Exits(_PastThreshold(criterion, below, False), _PastThreshold(criterion, above, True))
        for below, above in zip(stop_below, ship_above, strict=True)
    ]


@dataclass(frozen=True)
class _PastThreshold:
    """An exit of a policy: the chance to beat the control is past a threshold, NaN if closed."""

    criterion: Criterion
    threshold: float | Array
    ships: bool  # above the threshold and by the rule, or else stops below the threshold

    @property
    def rule(self) -> Rule:
        return self.criterion.rule

    def margin(self, pairs: Pairs) -> Array:
        chance = chance_to_beat(self.criterion, pairs).clip(0, 1)
        lead: Array = (special.ndtri(chance) - special.ndtri(self.threshold)).clip(-10, 10)
        if not self.ships:
            return np.nan_to_num(-lead, nan=-1.0)
        return np.minimum(np.nan_to_num(lead, nan=-1.0), self.criterion.margin(pairs))


def _scale_of(policy: StoppingPolicy) -> ScoreScale:
    return ScoreScale(
        Design(policy.baseline, policy.sd, policy.split, policy.variance_reduction),
        Criterion(policy.prior, policy.rule, policy.lower_is_better),
    )


def _thresholds_at(policy: StoppingPolicy, visitors: Array) -> tuple[Array, Array]:
    """`ship_above` and `stop_below` between the looks too: NaN where the exit is closed."""
    _, sizes, *columns = np.array(policy.looks, dtype=float).T
    nearest = sizes.searchsorted(visitors).clip(max=len(sizes) - 1)
    at_a_look = visitors >= sizes[nearest]
    ship_above, stop_below = (
        np.where(
            at_a_look,
            column[nearest],
            special.ndtr(np.interp(visitors, sizes, probit(column), left=np.nan)),
        )
        for column in columns
    )
    return ship_above, stop_below


def _points(
    policy: StoppingPolicy,
    criterion: Criterion,
    path: Pairs,
    visitors: Array,
    days: Sequence[Day] | None,
) -> Iterator[PathPoint]:
    chances = chance_to_beat(criterion, path)
    ship_above, stop_below = _thresholds_at(policy, visitors)
    ships = _PastThreshold(criterion, ship_above, ships=True).margin(path) > 0
    stops = (chances < stop_below) | (visitors >= policy.looks[-1].visitors)
    # Between weekly looks a test goes on, unless it has already been told to end.
    may_end = np.logical_or.accumulate(_is_look(policy, visitors) & (ships | stops))
    for row, size in enumerate(visitors.tolist()):
        verdict: PolicyVerdict = "continue"
        if may_end[row] and (ships[row] or stops[row]):
            verdict = "ship" if ships[row] else "keep_control"
        chance, above, below = (
            None if np.isnan(column[row]) else float(column[row])
            for column in (chances, ship_above, stop_below)
        )
        yield PathPoint(days[row] if days else None, round(size), chance, above, below, verdict)


def _is_look(policy: StoppingPolicy, visitors: Array) -> Mask:
    """Any day under daily looks. Otherwise, each day on which a look's visitors were reached."""
    look_days, sizes = np.array([look[:2] for look in policy.looks]).T
    looks_reached = sizes.searchsorted(visitors, side="right")
    is_look: Mask = (np.diff(looks_reached, prepend=0) > 0) | (np.diff(look_days) == 1).all()
    return is_look


def _visitors_left(
    policy: StoppingPolicy, scale: ScoreScale, visitors: float, chance: float
) -> tuple[float, float, float]:
    """The further visitors: on average, for `_UPPER_SHARE` of such tests, and at most.

    Today counts as a first look, which only tests with today's chance to beat the control pass.
    Their true lifts then have today's posterior.
    """
    most = float(policy.looks[-1].visitors - visitors)
    looks = [(max(visitors, policy.looks[0].visitors / 20), chance, chance)]
    for _, size, above, below in policy.looks:
        if size > looks[-1][0] * (1 + _SHORTEST_STEP):
            looks.append((size, below or np.nan, above or np.nan))
    if len(looks) == 1:
        return most, most, most
    sizes, *thresholds = np.array(looks).T
    scores = []
    for chances, closed in zip(thresholds, (-_WIDEST_SCORE, _WIDEST_SCORE), strict=True):
        found = np.where(np.isnan(chances), closed, scale.score_with(sizes, np.nan_to_num(chances)))
        found[0] = found[0] if np.isfinite(found[0]) else 0.0
        scores.append(found.clip(-_WIDEST_SCORE, _WIDEST_SCORE))
    corridor = Corridor(*scores)
    corridor.stop_below[0] -= _NARROW
    corridor.ship_above[0] += _NARROW

    walk = ScoreWalk(scale, sizes, corridor)
    truth = lift_given(policy.prior, policy.baseline if policy.sd is None else None)
    masses = walk.masses(Truths.of([walk.true_lifts(truth)], scale.criterion.gain_sign))
    running = walk.endings(corridor, masses)[0].continues
    running = running / max(running[0], np.finfo(float).tiny)
    running[-1] = 0
    mean = sizes[1] - visitors + np.diff(sizes)[1:] @ running[1:-1]
    upper = sizes[1 + np.argmax(running[1:] <= 1 - _UPPER_SHARE)] - visitors
    return float(mean), float(upper), most


class Standing(NamedTuple):
    """A running test, as its checks see it."""

    policy: StoppingPolicy
    path: Sequence[PathPoint]
    today: MeanPairs

    @property
    def planned_error(self) -> float:
        """The standard error of the difference that the policy expects at today's size."""
        design = _scale_of(self.policy).design
        return abs(design.level) * design.lift_error(max(self.path[-1].visitors, 1.0))

    @property
    def near_baseline(self) -> bool:
        """Whether the control's level is about the planned one."""
        return bool(1 / _FAR_OFF < self.today.control_mean / self.policy.baseline < _FAR_OFF)


def _crossed_earlier(test: Standing, same_verdict: bool) -> dict[str, object] | None:
    first = next((point for point in test.path[:-1] if point.verdict != "continue"), None)
    if not first or first.day is None or (first.verdict == test.path[-1].verdict) != same_verdict:
        return None
    action = VERDICT_WORDS[first.verdict]
    return {"day": words.day(first.day), "visitors": first.visitors, "action": action}


def _ahead_of_the_calendar(test: Standing) -> dict[str, object] | None:
    start, today, planned = test.path[0], test.path[-1], test.policy.looks[0].day
    if start.day is None or today.day is None or today.verdict == "continue":
        return None
    first, last = day_numbers([start.day, today.day])
    covered = last - first + 1
    return {"days": words.counted(covered, "day"), "day": planned} if covered < planned else None


def _baseline_far_off(test: Standing) -> dict[str, object] | None:
    policy, seen = test.policy, float(test.today.control_mean)
    error = max(test.today.control_variance**0.5, test.planned_error * policy.split[1] ** 0.5)
    if test.near_baseline or not abs(seen - policy.baseline) > _BEYOND_CHANCE * error:
        return None
    show = words.percent if policy.sd is None else words.amount
    return {"seen": show(seen), "planned": show(policy.baseline)}


def _noise_far_off(test: Standing) -> dict[str, object] | None:
    if not test.near_baseline or test.path[-1].visitors < test.policy.looks[0].visitors:
        return None
    error = (test.today.control_variance + test.today.treatment_variance) ** 0.5
    factor = error / test.planned_error
    return None if 1 / _FAR_OFF < factor < _FAR_OFF else {"factor": factor}


_CROSSED = "The test crossed its boundary earlier: on {day}, at {visitors:,} visitors, the policy "
_PLAN_AGAIN = (
    "The chances are still right, but the thresholds are no longer the quickest, and the planned "
    "impact and run time do not hold. Check that this is the planned metric, or plan again."
)
CHECKS: tuple[Check[Standing], ...] = (
    Check(
        "crossed_earlier",
        "the policy would have ended the test on an earlier day, with today's verdict",
        lambda test: _crossed_earlier(test, same_verdict=True),
        _CROSSED + "said to {action}, as it still does. That metric was settled then.",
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
        "traffic was so high that the policy ends a test before the day of its first look",
        _ahead_of_the_calendar,
        "The data cover only {days}: traffic was above the plan, whose first look was for day "
        "{day}. If visitors differ by the day of the week, wait until then.",
    ),
    Check(
        "baseline_far_off",
        "the control is over 1.3 times the policy's baseline, or under it by that factor",
        _baseline_far_off,
        "The control's baseline is {seen}, far from the planned {planned}. " + _PLAN_AGAIN,
    ),
    Check(
        "noise_far_off",
        "the standard error is over 1.3 times the policy's, or under it by that factor",
        _noise_far_off,
        "The standard error is {factor:.2g} times what the policy expects at this many visitors. "
        + _PLAN_AGAIN,
    ),
)
