"""A scorecard under a protocol's stopping policy, which is for one of its goals."""

from dataclasses import replace

import numpy as np

from bettest.evidence.experiment import Experiment
from bettest.lookahead.following import follow
from bettest.tasks.analyze.course import daily_likelihoods
from bettest.tasks.scorecard.lines import Line
from bettest.tasks.scorecard.result import Scorecard
from bettest.values.errors import BettestError, one_of
from bettest.values.policy import StoppingPolicy


def under_policy(card: Scorecard, policy: StoppingPolicy) -> Scorecard:
    """The scorecard with the standing of the policy's goal: the one it names, or else the first."""
    goals = {line.name: line for line in card.metrics if line.role == "goal"}
    if not goals:
        raise BettestError("A stopping policy is for a goal, and the protocol has none: add one.")
    goal = next(iter(goals.values()))
    if policy.goal is not None and goal.analysis.definition is not None:
        goal = goals[one_of(policy.goal, "goal of [sequential]", goals)]
    data = _followed_data(goal, policy)

    days, visitors, path = None, data.archive.arms.count.sum(keepdims=True), data.likelihood.pairs
    if data.days:
        days, so_far, earlier, _ = daily_likelihoods(data, 0)
        # Today is the whole of the data, which includes any units with no date.
        visitors = np.r_[so_far[:-1], visitors]
        path = type(path)(*(np.r_[past[:-1], now] for past, now in zip(earlier, path, strict=True)))
    standing = follow(policy, path, visitors, days)
    lines = card.metrics
    if standing.verdict == "continue" and not goal.withheld_by:
        # The rule alone may be met long before the policy's threshold is.
        lines = tuple(
            replace(one, statuses=("undecided",)) if one is goal else one for one in lines
        )
    return replace(card, metrics=lines, sequential=standing, followed=goal.name)


def _followed_data(goal: Line, policy: StoppingPolicy) -> Experiment:
    analysis = goal.analysis
    assert isinstance(analysis.data, Experiment)  # a protocol's metrics are read from data
    for what in ("prior", "rule", "lower_is_better"):
        if (used := getattr(analysis, what)) != (planned := getattr(policy, what)):
            raise BettestError(
                f"The stopping policy was planned with {what} = {planned}, but {goal.name!r} has "
                f"{used}, so its thresholds do not apply. Plan again with --sequential --output."
            )
    return analysis.data
