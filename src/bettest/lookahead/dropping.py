"""One look at a test of several treatments: which arms to drop, and whether the leader may ship.

A plan's simulated tests and a running test both come to `advise`.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from bettest.evidence.pairs import MeanPairs, Pairs
from bettest.lookahead.looks import probit
from bettest.lookahead.thresholds import thresholds_at
from bettest.values.distribution import Array, Index, Mask
from bettest.values.policy import StoppingPolicy

# Two treatments are told apart by these shares of the corridor's width, so more strictly where more
# data are worth having. They were about the quickest for 3 to 12 arms, in weak and strong tests.
_TRAILS = 0.3  # an arm this far behind the leader is dropped
_LEADS = 0.18  # the leader ships only once it is this far ahead of all the others


class Advice(NamedTuple):
    """What a policy says at one look. Arrays have a row a test, and some a column a treatment."""

    scores: Array  # each treatment's lead over the control, in standard errors
    leader: Index  # the treatment that is furthest ahead, of those still running
    drop: Mask  # the running treatments to stop. If none is left, the control is kept
    ships: Mask  # the leader ships, provided that the rule holds for it
    is_last: Mask  # the last look, at which a leader that does not ship is dropped too

    @property
    def chances(self) -> Array:
        """Each treatment's chance to beat the control by the data alone, as thresholds take it."""
        return np.asarray(special.ndtr(self.scores))


def advise(policy: StoppingPolicy, pairs: Pairs, visitors: Array, running: Mask) -> Advice:
    """Apply a policy for several treatments to today's data of some tests.

    Args:
        policy: The policy.
        pairs: The likelihoods, with a row a test and a column a treatment.
        visitors: Each test's place among the looks: the planned visitors, with no arm dropped,
            that would give as much information as its running treatments have.
        running: The treatments that have not been dropped.
    """
    ship_above, stop_below = probit(np.array(thresholds_at(policy, visitors)))[..., None]
    is_last, tests = visitors >= policy.looks[-1].visitors, np.arange(len(visitors))
    sign = -1 if policy.lower_is_better else 1
    control, control_variance, levels, variances = _with_steady_variance(pairs)
    scores = _score(sign * (levels - control), variances + control_variance)
    leader = np.where(running, scores, -np.inf).argmax(axis=1)
    rivals = running.copy()
    rivals[tests, leader] = False
    behind = _score(
        sign * (levels[tests, leader, None] - levels), variances[tests, leader, None] + variances
    )

    # Comparisons with a closed exit, which is NaN, are all false.
    width = ship_above - stop_below
    too_close = rivals & (behind < _LEADS * width)
    ships = (running & (scores > ship_above))[tests, leader] & ~too_close.any(axis=1)
    drop = running & (scores < stop_below) | rivals & (behind >= _TRAILS * width)
    return Advice(scores, leader, drop, ships, is_last)


def _with_steady_variance(pairs: Pairs) -> MeanPairs:
    """Counts by Anscombe's transform, whose variance is right even for a few conversions."""
    if isinstance(pairs, MeanPairs):
        return pairs
    columns = []
    for hits, visitors in (pairs[:2], pairs[2:]):
        angle = 2 * np.arcsin(np.sqrt((hits + 3 / 8) / (visitors + 3 / 4)))
        columns += [angle, 1 / (visitors + 1 / 2)]
    return MeanPairs(*columns)


def _score(difference: Array, variance: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(difference / np.sqrt(variance))
