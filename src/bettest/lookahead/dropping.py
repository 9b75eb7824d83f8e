"""One look at a test of several treatments: which arms to drop, and whether the leader may ship.

A plan's simulated tests and a running test both come to `advise`.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from bettest.decision.checks import lift_without_prior
from bettest.evidence.pairs import Pairs
from bettest.lookahead.looks import probit
from bettest.lookahead.thresholds import thresholds_at
from bettest.values.distribution import Array, Index, Mask
from bettest.values.policy import StoppingPolicy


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
    ship_above, stop_below = thresholds_at(policy, visitors)
    is_last, tests = visitors >= policy.looks[-1].visitors, np.arange(len(visitors))
    scores = _scores(policy, pairs)
    leader = np.where(running, scores, -np.inf).argmax(axis=1)
    rivals = running.copy()
    rivals[tests, leader] = False
    of_leader = (column[tests, leader, None] for column in pairs[2:])
    against_leader = _scores(policy, type(pairs)(*np.broadcast_arrays(*of_leader, *pairs[2:])))

    # Comparisons with a closed exit, which is NaN, are all false.
    too_close = rivals & (-against_leader < special.ndtri(policy.lead_above or 0.5))
    ships = (scores[tests, leader] > probit(ship_above)) & running[tests, leader]
    ships &= is_last | ~too_close.any(axis=1)
    trails = rivals & (against_leader < special.ndtri(policy.trail_below or 0.0))
    drop = running & (scores < probit(stop_below)[:, None])
    drop |= trails & ~np.isnan(stop_below)[:, None] | rivals & is_last[:, None]
    return Advice(scores, leader, drop, ships, is_last)


def _scores(policy: StoppingPolicy, pairs: Pairs) -> Array:
    """How far each second arm is better than the first, in standard errors."""
    lift = lift_without_prior(pairs, 0.0)
    scores = np.reshape(lift.centre / lift.sd, pairs[0].shape)
    return -scores if policy.lower_is_better else scores
