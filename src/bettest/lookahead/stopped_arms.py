"""The arms that a test has stopped on its policy's advice, told by the visitors they lack."""

from collections.abc import Sequence

import numpy as np

from bettest.decision.case import Case
from bettest.decision.checks import MISMATCH_BELOW, split_p_value
from bettest.evidence.experiment import Experiment
from bettest.evidence.snapshots import Snapshots
from bettest.lookahead.dropping import Advice, advise
from bettest.lookahead.looks import probit
from bettest.lookahead.progress import effective_visitors, planned_shares
from bettest.lookahead.thresholds import thresholds_at
from bettest.values.distribution import Array, Mask
from bettest.values.policy import StoppingPolicy
from bettest.values.rules import ChanceRule
from bettest.values.split import Split

# In standard errors: how far earlier days may have been restated since the policy saw them, and a
# lead that no dropped arm gets just because the control has moved on.
_RESTATED, _CLEAR_LEAD = 0.5, 3.0
# The share of the first look's information that a dropped arm must seem to have had. With no dates
# that is judged by today's data, and the control's luck may have brought the look forward.
_NEARLY, _ROUGHLY = 0.9, 0.7
# With no dates, a breach fades as the control moves on, and this much of it must be left.
_FADED_BREACH = ChanceRule(0.8)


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


def may_have_been_dropped(
    policy: StoppingPolicy, data: Experiment, short: Mask, others: Sequence[Case]
) -> Mask:
    """The treatments that the policy can have advised to drop.

    One that harms any of the `others`, the further metrics, can go on any day. The rest go only
    from the first look on, for futility or for trailing the leader.
    """
    shares, first_look = planned_shares(policy, len(data)), policy.looks[0].visitors
    harmed = np.zeros_like(short)
    for case in others:
        rule = case.criterion.rule if data.days[1:] else _FADED_BREACH
        harmed |= case.result.loses[0] | case.apply(case.lifts, rule).loses[0]
    if not data.days[1:]:
        seen = Snapshots.today(data)
        reached = effective_visitors(policy, seen, ~short[None])
        advice = advise(policy, seen.pairs, reached, np.ones_like(seen.informative))
        is_behind = _trails(advice) | (advice.scores < _CLEAR_LEAD)
        per_share = seen.visitors[0] / shares
        stopped_at = reached * per_share[1:] / max(per_share[0], 1)
        had_a_look = stopped_at >= _ROUGHLY * first_look
        return np.asarray(is_behind[0] & had_a_look | harmed & (stopped_at > 0))

    seen = Snapshots.daily(data)
    # No advice was given on a day when the arm was short of visitors already.
    running = np.column_stack(
        [_fits_control(seen.visitors, shares, arm) for arm in range(1, len(data))]
    )
    reached = effective_visitors(policy, seen, running)
    advice = advise(policy, seen.pairs, reached, running)
    stop_below = probit(thresholds_at(policy, reached / _NEARLY)[1])[:, None]
    # With a window, the outcomes that have come in since then hide what the policy saw.
    is_behind = _trails(advice) | (advice.scores < stop_below + _RESTATED) | bool(data.follow_up)
    advised = running & (harmed | is_behind & (reached >= _NEARLY * first_look)[:, None])
    return np.asarray(advised[:-1].any(axis=0))


def _trails(advice: Advice) -> Mask:
    return np.asarray(np.arange(advice.scores.shape[1]) != advice.leader[:, None])


def _fits_control(visitors: Array, shares: Array, arm: int) -> Mask:
    """For each day, whether an arm and the control had their planned ratio of visitors."""
    pair = [0, arm]
    split = shares[pair, None] / shares[pair].sum()
    return split_p_value(visitors[:, pair].T, split) >= MISMATCH_BELOW


def split_after_drops(split: Split, visitors: Array, stopped: Mask) -> Split:
    """The shares to expect: stopped arms keep what they got, and the rest divide as planned."""
    shares = visitors.clip(1) / visitors.clip(1).sum()
    running = np.r_[True, ~stopped]
    planned = np.array(split)[running]
    shares[running] = shares[running].sum() * planned / planned.sum()
    return tuple(shares.tolist())
