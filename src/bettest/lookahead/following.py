"""Following a stopping policy: where a running test stands in its corridor.

How much longer a test under a stopping policy is likely to run.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special

from bettest.decision.criterion import Criterion
from bettest.decision.verdicts import VERDICT_WORDS
from bettest.evidence.experiment import Day, day_numbers, recent_traffic
from bettest.evidence.pairs import CountPairs, Pairs, as_means, rows_of
from bettest.inference.joint import lift_given
from bettest.lookahead.design import Design
from bettest.lookahead.stopping import Corridor, ScoreScale, ScoreWalk, chance_to_beat, probit
from bettest.values import words
from bettest.values.distribution import Array, Mask
from bettest.values.errors import BettestError
from bettest.values.findings import Finding, finding
from bettest.values.plain import plain
from bettest.values.policy import StoppingPolicy

UPPER_SHARE = 0.9
_WIDEST_SCORE = 8.0  # where a closed exit, or an extreme score, is put on the grid
_NARROW = 0.01  # half the width of the band of scores that stands for today's
# A step of under this share of the visitors so far would need a very fine grid, and adds little.
_SHORTEST_STEP = 0.002


def visitors_left(
    policy: StoppingPolicy, criterion: Criterion, visitors: float, chance: float
) -> tuple[float, float, float]:
    """The further visitors: on average, for `UPPER_SHARE` of such tests, and at most.

    Today counts as a first look, which only tests with today's chance to beat the control pass.
    Their true lifts then have today's posterior.
    """
    _, sizes, ship_above, stop_below = np.array(policy.looks, dtype=float).T
    most = float(sizes[-1] - visitors)
    start = max(visitors, sizes[0] / 20)
    ahead = sizes > start * (1 + _SHORTEST_STEP)
    if not ahead.any():
        return most, most, most
    sizes, design = np.r_[start, sizes[ahead]], Design.of_policy(policy)
    scale, scores = ScoreScale(design, criterion), []
    for chances, closed in ((stop_below, -_WIDEST_SCORE), (ship_above, _WIDEST_SCORE)):
        chances = np.r_[chance, chances[ahead]]
        found = np.where(np.isnan(chances), closed, scale.score_with(sizes, np.nan_to_num(chances)))
        found[0] = found[0] if np.isfinite(found[0]) else 0.0
        scores.append(found.clip(-_WIDEST_SCORE, _WIDEST_SCORE))
    corridor = Corridor(*scores)
    corridor.stop_below[0] -= _NARROW
    corridor.ship_above[0] += _NARROW

    walk = ScoreWalk(design.information(sizes), corridor)
    truth = lift_given(policy.prior, policy.baseline if policy.sd is None else None)
    lifts, weights = walk.true_lifts(design, truth)
    masses = walk.masses(criterion.gain_sign * design.effect_size(lifts), weights[:, None])
    running = walk.exits(corridor, masses).continues[:, 0]
    running /= max(running[0], np.finfo(float).tiny)
    sizes[0] = visitors
    mean = sizes[1] - visitors + np.diff(sizes)[1:] @ running[1:-1]
    upper = sizes[1 + np.argmax(running[1:] <= 1 - UPPER_SHARE)] - visitors
    return float(mean), float(upper), most


PolicyVerdict = Literal["continue", "ship", "keep_control"]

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
    criterion = Criterion(policy.prior, policy.rule, policy.lower_is_better)
    points = tuple(_points(policy, criterion, path, visitors, days))
    today, per_day = points[-1], recent_traffic(days or (), visitors) or policy.per_day

    left = [0.0, 0.0, 0.0]
    if today.verdict == "continue":
        chance = 0.5 if today.prob_beats_control is None else today.prob_beats_control
        left = [more / per_day for more in visitors_left(policy, criterion, visitors[-1], chance)]
    found = (
        *_crossed_earlier(points),
        *_ahead_of_the_calendar(policy, today, days),
        *_far_off(policy, rows_of(path, -1), visitors[-1]),
    )
    return PolicyStatus(policy, points, per_day, left[0], left[1], left[2], found)


def thresholds_at(policy: StoppingPolicy, visitors: Array) -> tuple[Array, Array]:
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
    ship_above, stop_below = thresholds_at(policy, visitors)
    ships = (chances > ship_above) & criterion.verdicts(path)[0]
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


def _crossed_earlier(points: Sequence[PathPoint]) -> Iterator[Finding]:
    first = next((point for point in points[:-1] if point.verdict != "continue"), None)
    if first is not None and first.day is not None:
        same = first.verdict == points[-1].verdict
        yield finding(
            "crossed_earlier" if same else "crossed_earlier.since_left",
            day=words.day(first.day),
            visitors=f"{first.visitors:,}",
            action=VERDICT_WORDS[first.verdict],
        )


def _ahead_of_the_calendar(
    policy: StoppingPolicy, today: PathPoint, days: Sequence[Day] | None
) -> Iterator[Finding]:
    if days and today.verdict != "continue":
        first, last = day_numbers([days[0], days[-1]])
        if (covered := last - first + 1) < policy.looks[0].day:
            yield finding(
                "ahead_of_the_calendar",
                days=words.counted(covered, "day"),
                planned=policy.looks[0].day,
            )


def _far_off(policy: StoppingPolicy, today: Pairs, visitors: float) -> Iterator[Finding]:
    control, control_variance, _, treatment_variance = map(float, as_means(today))
    if not visitors or np.isnan(control):
        return
    planned_error = abs(policy.baseline) * float(Design.of_policy(policy).lift_error(visitors))
    control_error = max(control_variance**0.5, planned_error * policy.split[1] ** 0.5)
    show = words.percent if policy.sd is None else words.amount
    if not 1 / _FAR_OFF < control / policy.baseline < _FAR_OFF:
        if abs(control - policy.baseline) > _BEYOND_CHANCE * control_error:
            yield finding("baseline_far_off", seen=show(control), planned=show(policy.baseline))
    elif visitors >= policy.looks[0].visitors:
        factor = (control_variance + treatment_variance) ** 0.5 / planned_error
        if not 1 / _FAR_OFF < factor < _FAR_OFF:
            yield finding("noise_far_off", factor=f"{factor:.2g}")
