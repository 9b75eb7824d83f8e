"""How far a test has come in its policy. That goes by information, and not by visitors or days.

Information is the inverse variance of the lift. It is counted in *effective visitors*: as many as
would give that variance in the test as it was planned, with no arm dropped and no window open.
"""

import numpy as np

from bettest.evidence.pairs import CountPairs, as_means, rows_of
from bettest.evidence.snapshots import Snapshots
from bettest.lookahead.thresholds import scale_of
from bettest.values.distribution import Array, Mask
from bettest.values.policy import StoppingPolicy

BEYOND_CHANCE = 3.0  # standard errors
# A variance this near the plan's is taken as planned, so that looks fall on the planned days.
_AS_PLANNED = 1.05
# A visitor counts for at most this many planned ones, and at least one over that. So freak data
# cannot jump to the last look, and a test with no conversions still gets there.
_MOST_WORTH = 10.0


def planned_shares(policy: StoppingPolicy, arms: int) -> Array:
    """Each arm's share of the traffic at the start. Data may leave out arms of an even split."""
    return np.array(policy.split[:arms])


def effective_visitors(policy: StoppingPolicy, seen: Snapshots, running: Mask) -> Array:
    """The information that the running treatments have, on average, in each snapshot."""
    shares = planned_shares(policy, seen.visitors.shape[1])
    arms = np.c_[np.ones(len(running), dtype=bool), running]
    visitors: Array = (seen.visitors * arms).sum(axis=1) / (shares * arms).sum(axis=1)

    design, measured = scale_of(policy).design, running & seen.informative
    level, variance, _, treatment_variance = as_means(seen.pairs)
    with np.errstate(all="ignore"):
        planned = design.relative_sd**2 / np.outer(design.effective(visitors), shares)
        planned = planned[:, :1] + planned[:, 1:]
        if isinstance(seen.pairs, CountPairs):
            # The variance with no lift, so that the size of the lift does not move the looks.
            sizes = 1 / seen.pairs.control_visitors + 1 / seen.pairs.treatment_visitors
            half_a_count = 0.5 / seen.pairs.control_visitors
            level = level.clip(half_a_count, 1 - half_a_count)
            observed = (1 - level) / level * sizes
            noise = planned**0.5 / (1 - design.level)
        else:
            observed = (variance + treatment_variance) / level**2
            noise = 2 * np.maximum(planned, observed) ** 0.5
        # On the log scale: what a visitor is worth, and how far off one that may be by chance.
        worth = np.log(planned / observed)
        chance = np.maximum(BEYOND_CHANCE * noise / np.sqrt(2), np.log(_AS_PLANNED))
        worth, chance = (
            np.where(measured, each, 0).sum(axis=1) / measured.sum(axis=1)
            for each in (worth, chance)
        )
        worth = np.exp(np.where(np.abs(worth) > chance, worth, 0.0))
    # Shares such as a third must not leave a whole number of visitors just short of a look.
    return np.asarray((visitors * worth.clip(1 / _MOST_WORTH, _MOST_WORTH)).round(3))


def baseline_ratio(policy: StoppingPolicy, seen: Snapshots) -> Array:
    """The control's level over the planned one in each snapshot: one, unless beyond chance."""
    design = scale_of(policy).design
    level, variance, _, _ = as_means(rows_of(seen.pairs, np.s_[:, 0]))
    visitors = seen.visitors[:, 0].clip(1)
    planned = (design.level * design.relative_sd) ** 2 / design.effective(visitors)
    # A rate's variance follows from the plan. A mean's sd may have been planned too low.
    variance = planned if design.sd is None else np.maximum(variance, planned)
    differs = np.abs(level - design.level) > BEYOND_CHANCE * variance**0.5
    return np.where(differs & seen.informative[:, 0], level / design.level, 1.0)
