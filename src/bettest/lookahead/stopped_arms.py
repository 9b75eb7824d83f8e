"""The arms that a test has stopped on its policy's advice, told by the visitors they lack."""

import numpy as np

from bettest.decision.checks import MISMATCH_BELOW, split_p_value
from bettest.evidence.experiment import Experiment
from bettest.lookahead.dropping import advise
from bettest.lookahead.looks import probit
from bettest.lookahead.progress import Snapshots, effective_visitors, planned_shares
from bettest.lookahead.thresholds import thresholds_at
from bettest.values.distribution import Array, Mask
from bettest.values.policy import StoppingPolicy
from bettest.values.split import Split

# By how many standard errors an arm may seem to have been clear of a drop, and yet have been
# advised one. Earlier days may have been restated, and with no dates the control has moved on.
_SLACK_BY_DAY, _SLACK_UNDATED = 0.5, 2.0
# An arm's own visitors may be this share of a look's, by the luck of the split.
_NEARLY = 0.9


def short_of_visitors(policy: StoppingPolicy, data: Experiment) -> Mask:
    """The treatments that lack visitors beyond chance, in all or on the latest day."""
    if policy.arms == 2:
        return np.zeros(1, dtype=bool)
    shares = planned_shares(policy, len(data))
    short = _short(data.archive.arms.count, shares)
    if data.days[1:]:
        short |= _short(data.archive.between(data.days[-1], np.inf).arms.count, shares)
    return short & ~short.all()


def _short(visitors: Array, shares: Array) -> Mask:
    """The treatments without which the other arms fit their shares: none, if no such are found."""
    kept = np.ones(len(shares), dtype=bool)
    while split_p_value(visitors[kept], shares[kept] / shares[kept].sum()) < MISMATCH_BELOW:
        shortest = np.where(kept, visitors / shares, np.inf).argmin()
        if shortest == 0 or kept.sum() == 2:
            return np.zeros(len(shares) - 1, dtype=bool)
        kept[shortest] = False
    return ~kept[1:]


def may_have_been_dropped(policy: StoppingPolicy, data: Experiment, harmed: Mask) -> Mask:
    """The treatments that the policy can have advised to drop, some for harm to another metric."""
    shares = planned_shares(policy, len(data))
    if not data.days[1:]:
        seen = Snapshots.today(data)
        reached = seen.visitors[0, 1:] / shares[1:] / _NEARLY
        every_arm = np.ones_like(seen.informative)
        worth = effective_visitors(policy, seen, every_arm) * shares.sum() / seen.visitors.sum()
        behind = _is_behind(policy, seen, every_arm, (reached * worth)[None], _SLACK_UNDATED)
        return np.asarray(behind[0] | harmed & (reached > 0))

    seen = Snapshots.daily(data)
    # No advice was given on a day when the arm was short of visitors already.
    control, treatments = np.broadcast_arrays(seen.visitors[:, :1], seen.visitors[:, 1:])
    running = np.column_stack(
        [
            split_p_value(
                np.array([control[:, arm], treatments[:, arm]]), pair[:, None] / pair.sum()
            )
            >= MISMATCH_BELOW
            for arm, pair in enumerate(np.c_[np.full(len(data) - 1, shares[0]), shares[1:]])
        ]
    )
    reached = effective_visitors(policy, seen, running)[:, None] / _NEARLY
    # Outcomes that have come in since hide what the policy saw.
    slack = np.inf if data.follow_up else _SLACK_BY_DAY
    advised = running & (harmed | _is_behind(policy, seen, running, reached, slack))
    return np.asarray(advised[:-1].any(axis=0))


def _is_behind(
    policy: StoppingPolicy, seen: Snapshots, running: Mask, reached: Array, slack: float
) -> Mask:
    """Where a treatment is within `slack` of a drop for futility, or else trails the leader."""
    advice = advise(policy, seen.pairs, reached[:, 0], running)
    stop_below = probit(thresholds_at(policy, reached.ravel())[1]).reshape(reached.shape)
    trails = np.arange(running.shape[1]) != advice.leader[:, None]
    return np.asarray((advice.scores < stop_below + slack) | trails & ~np.isnan(stop_below))


def split_after_drops(split: Split, visitors: Array, stopped: Mask) -> Split:
    """The shares to expect: stopped arms keep what they got, and the rest divide as planned."""
    shares = visitors.clip(1) / visitors.clip(1).sum()
    running = np.r_[True, ~stopped]
    planned = np.array(split)[running]
    shares[running] = shares[running].sum() * planned / planned.sum()
    return tuple(shares.tolist())
