"""Following a stopping policy: what it says today of a test, over all its metrics and arms."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bettest.decision.case import Case
from bettest.decision.scorecards import Outcome
from bettest.decision.verdicts import KEEP_CONTROL, SHIP, UNDECIDED, WITHHELD
from bettest.evidence.experiment import Experiment, recent_traffic
from bettest.evidence.pairs import CountPairs, Pairs, rows_of
from bettest.evidence.snapshots import Snapshots
from bettest.lookahead.dropping import Advice, advise
from bettest.lookahead.looks import chance_to_beat
from bettest.lookahead.progress import (
    effective_visitors,
    planned_shares,
)
from bettest.lookahead.standing import (
    CHECKS,
    PathPoint,
    PolicyVerdict,
    Standing,
    may_be_late,
    names_of,
)
from bettest.lookahead.thresholds import PastThreshold, scale_of, thresholds_at
from bettest.lookahead.time_left import DaysLeft, Outlook
from bettest.values.distribution import Array, Index, Mask
from bettest.values.errors import BettestError
from bettest.values.findings import Finding, findings_of
from bettest.values.metric import Role
from bettest.values.plain import plain
from bettest.values.policy import StoppingPolicy

# What a policy calls each of `VERDICTS`.
_VERDICTS: tuple[PolicyVerdict, ...] = ("ship", "keep_control", "continue", "withheld")


class Judged(NamedTuple):
    """A goal or a guardrail of a running test, and its verdict on each treatment."""

    data: Experiment
    case: Case
    verdicts: Index


class Advised(NamedTuple):
    """What a policy says of its own metric."""

    path: tuple[PathPoint, ...]
    verdicts: Index  # on each treatment today
    leader: int


@dataclass(frozen=True, eq=False)
class PolicyStatus:
    """Where a running test stands under its stopping policy.

    Attributes:
        policy: The policy.
        verdict: That of the whole scorecard.
        drop: The names of the treatments to stop today.
        stopped: Those that were stopped earlier.
        path: The policy's metric today, after each earlier day if the data show it as it stood.
        is_last_look: Whether the test has all the information that it was planned to take.
        per_day: The visitors a day lately, or as planned if the data have no dates.
        findings: A boundary that was crossed earlier, a baseline far from the plan's, and such.

    Examples:
        >>> import tempfile
        >>> import bettest as bt
        >>> plan = bt.plan(baseline=0.024, per_day=5000, days=28, sequential=True)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     plan.save(f"{folder}/test.toml")
        ...     arms = {"control": (840, 35_000), "new": (900, 35_000)}
        ...     status = bt.scorecard(arms, f"{folder}/test.toml").sequential
        >>> status.verdict, status.drop, round(status.days_left)
        ('continue', (), 13)
    """

    policy: StoppingPolicy
    verdict: PolicyVerdict
    drop: tuple[str, ...]
    stopped: tuple[str, ...]
    advised: Advised
    is_last_look: bool
    per_day: float
    outlook: Outlook
    findings: tuple[Finding, ...]

    @property
    def path(self) -> tuple[PathPoint, ...]:
        """The policy's metric day by day."""
        return self.advised.path

    @property
    def today(self) -> PathPoint:
        """The latest point of the path."""
        return self.path[-1]

    @cached_property
    def _left(self) -> DaysLeft:
        has_ended = self.verdict in ("ship", "keep_control")
        return DaysLeft(0.0, 0.0, 0.0) if has_ended else self.outlook.days_left()

    @property
    def days_left(self) -> float:
        """The further days to expect, whatever it is waiting for; zero if it has ended."""
        return self._left.mean

    @property
    def days_left_upper(self) -> float:
        """Nine in ten tests that stand here end within so many more days."""
        return self._left.upper

    @property
    def most_days_left(self) -> float:
        """The days until the last look."""
        return self._left.most

    def to_dict(self) -> dict[str, Any]:
        """Plain values, fit for strict JSON."""
        path = [plain(point._asdict()) for point in self.path]
        return {
            **path[-1],
            "verdict": self.verdict,
            "drop": list(self.drop),
            "stopped": list(self.stopped),
            "goal": self.policy.goal,
            "per_day": self.per_day,
            "days_left": self.days_left,
            "days_left_upper": self.days_left_upper,
            "most_days_left": self.most_days_left,
            "path": path,
            "findings": [found._asdict() for found in self.findings],
        }


def follow(policy: StoppingPolicy, metrics: Sequence[Judged], stopped: Mask) -> PolicyStatus:
    """Judge a running test by its information, whatever the calendar says.

    Args:
        policy: The policy.
        metrics: The goals and guardrails, the policy's own first.
        stopped: The treatments that were dropped earlier.
    """
    data = metrics[0].data
    _check_kind(policy, data)
    replayed = data.has_history and data.follow_up is None and policy.arms == 2
    seen = Snapshots.daily(data) if replayed else Snapshots.today(data)
    waits = [one.data.follow_up.days_to_verdict if one.data.follow_up else 0.0 for one in metrics]
    visitors = effective_visitors(policy, seen, np.tile(~stopped, (len(seen.days), 1)))
    visitors *= not waits[0]
    is_last = bool(visitors[-1] >= policy.looks[-1].visitors) and not any(waits)

    # The policy replaces the rule on its own metric, where a guardrail can still be breached.
    verdicts = np.array([one.verdicts for one in metrics])
    is_guardrail = np.array([one.case.is_guardrail for one in metrics])
    breached = (verdicts[is_guardrail] == KEEP_CONTROL).any(axis=0)
    out = stopped | breached | (verdicts[1:] == KEEP_CONTROL).any(axis=0)
    is_look = _is_look(policy, data, visitors)
    if policy.arms == 2:
        advised = _of_two_arms(policy, data, seen, visitors, is_look)
    else:
        ready = (verdicts[1:] == SHIP).all(axis=0)
        contenders = (~out if (~out).any() else ~stopped), ready
        advised = _of_several_arms(policy, metrics[0], seen, visitors, is_look, *contenders)
    advised.verdicts[verdicts[0] == WITHHELD] = WITHHELD
    verdicts[0] = advised.verdicts

    roles: list[Role] = ["guardrail" if flag else "goal" for flag in is_guardrail]
    shippable, rejected = Outcome.under_policy(verdicts, roles, is_last)
    outcome = Outcome(shippable & ~out, rejected | out)
    verdict = _VERDICTS[outcome.verdict]
    if (verdicts[:, advised.leader] == WITHHELD).any():
        # A sound guardrail that is breached settles it, whatever is wrong with another metric.
        verdict = "keep_control" if (breached | stopped).all() else "withheld"
        advised = advised._replace(path=(advised.path[-1]._replace(verdict="withheld"),))
    going_on = {"continue": ~outcome.rejected, "ship": outcome.shippable, "withheld": ~stopped}
    running = going_on.get(verdict, np.zeros_like(stopped))

    per_day = _recent_traffic(data) or policy.per_day
    standing = Standing(policy, data, seen, advised.path, verdict, stopped)
    # A day adds as much information for each visitor as the days so far, and open windows close.
    worth = max(standing.worth, 1.0) if data.follow_up else standing.worth
    outlook = Outlook(
        policy,
        [one.case for one in metrics],
        waits,
        data.follow_up and data.follow_up.window,
        running,
        float(visitors[-1]),
        per_day * worth / (planned_shares(policy, len(data)) @ np.r_[True, running]),
    )
    drop, earlier = (names_of(data, arms) for arms in (~running & ~stopped, stopped))
    found = findings_of(standing, CHECKS)
    return PolicyStatus(policy, verdict, drop, earlier, advised, is_last, per_day, outlook, found)


def _check_kind(policy: StoppingPolicy, data: Experiment) -> None:
    if isinstance(data.likelihood.pairs, CountPairs) != (policy.sd is None):
        kinds = ("a continuous metric", "conversions")
        raise BettestError(
            f"The stopping policy is for {kinds[policy.sd is None]}, and this metric is "
            f"{kinds[policy.sd is not None]}. Plan again for this metric, or name the policy's "
            "metric with bettest plan --goal."
        )


def _visitors_by_day(data: Experiment) -> Array:
    """The running total of the users who had joined, in all arms."""
    cells = data.archive.days
    assert cells is not None
    dated = ~np.isnan(cells.day)
    return np.bincount(
        np.searchsorted(data.days, cells.day[dated]), cells.moments.count[dated]
    ).cumsum()


def _recent_traffic(data: Experiment) -> float | None:
    return recent_traffic(data.days, _visitors_by_day(data)) if data.days else None


def _is_look(policy: StoppingPolicy, data: Experiment, visitors: Array) -> Mask:
    """Any day under daily looks. Otherwise, each day on which a look's information was reached.

    Where yesterday's information is unknown, today is a look.
    """
    look_days, sizes = np.array([look[:2] for look in policy.looks]).T
    if (np.diff(look_days) == 1).all() or not data.days[1:] or data.follow_up:
        return np.ones(len(visitors), dtype=bool)
    joined = _visitors_by_day(data)
    before = visitors[-1] * joined[-2] / max(joined[-1], 1) if len(visitors) == 1 else 0.0
    reached = sizes.searchsorted(np.r_[round(before, 3), visitors], side="right")
    return np.asarray((np.diff(reached) > 0) | (visitors >= sizes[-1]))


def _of_two_arms(
    policy: StoppingPolicy, data: Experiment, seen: Snapshots, visitors: Array, is_look: Mask
) -> Advised:
    criterion, known = scale_of(policy).criterion, seen.informative[:, 0]
    pairs = rows_of(seen.pairs, np.s_[known, 0])
    ship_above, stop_below = thresholds_at(policy, visitors)
    chances, ships = np.full(len(known), np.nan), np.zeros(len(known), dtype=bool)
    chances[known] = chance_to_beat(criterion, pairs)
    if (chances > ship_above).any():
        ships[known] = PastThreshold(criterion, ship_above[known], ships=True).margin(pairs) > 0
    stops = (chances < stop_below) | (visitors >= policy.looks[-1].visitors)
    late = may_be_late(policy, data, seen)
    # Between weekly looks a test goes on, unless it has already been told to end.
    may_end = np.logical_or.accumulate(is_look & (ships | stops) & ~late)
    verdicts = np.select(
        [late, may_end & ships, may_end & stops], [WITHHELD, SHIP, KEEP_CONTROL], UNDECIDED
    )
    return Advised(_path(policy, seen, visitors, chances, verdicts), verdicts[-1:], 0)


def verdicts_on_arms(
    policy: StoppingPolicy, pairs: Pairs, visitors: Array, running: Mask, ready: Mask, wins: Mask
) -> tuple[Advice, Index]:
    """What a policy for several treatments says of its metric. Masks are (tests, treatments).

    Args:
        policy: The policy.
        pairs: The metric's likelihoods.
        visitors: Each test's effective visitors.
        running: The treatments that are not stopped, nor out on another metric. Only they can lead.
        ready: Those that pass every other metric. At the last look the leader is one of them.
        wins: Those for which the rule holds.
    """
    finalists = running & ready & (visitors >= policy.looks[-1].visitors)[:, None]
    advice = advise(
        policy, pairs, visitors, np.where(finalists.any(axis=1, keepdims=True), finalists, running)
    )
    leads = np.arange(running.shape[1]) == advice.leader[:, None]
    ships = leads & advice.ships[:, None] & wins
    return advice, np.select([ships, advice.drop], [SHIP, KEEP_CONTROL], UNDECIDED)


def _of_several_arms(
    policy: StoppingPolicy,
    metric: Judged,
    seen: Snapshots,
    visitors: Array,
    is_look: Mask,
    running: Mask,
    ready: Mask,
) -> Advised:
    advice, verdicts = verdicts_on_arms(
        policy, seen.pairs, visitors, running[None], ready[None], metric.verdicts[None] == SHIP
    )
    leader, known = int(advice.leader[0]), seen.informative[0]
    verdicts = np.where(known & is_look, verdicts[0], UNDECIDED)
    if may_be_late(policy, metric.data, seen)[0]:
        verdicts[:] = WITHHELD
    chances = np.where(known[leader], advice.chances[:, leader], np.nan)
    return Advised(_path(policy, seen, visitors, chances, verdicts[[leader]]), verdicts, leader)


def _path(
    policy: StoppingPolicy, seen: Snapshots, visitors: Array, chances: Array, verdicts: Index
) -> tuple[PathPoint, ...]:
    figures = np.column_stack([chances, *thresholds_at(policy, visitors)])
    points = []
    for row, day in enumerate(seen.days):
        chance, above, below = (None if np.isnan(one) else one for one in figures[row].tolist())
        sizes = round(seen.visitors[row].sum()), round(visitors[row])
        points.append(PathPoint(day, *sizes, chance, above, below, _VERDICTS[verdicts[row]]))
    return tuple(points)
