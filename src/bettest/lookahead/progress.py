"""How far a test has come in its policy. That goes by information, and not by visitors or days.

Information is the inverse variance of the lift. It is counted in *effective visitors*: as many as
would give that variance in the test as it was planned, with no arm dropped and no window open.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from bettest.evidence.experiment import Day, Experiment
from bettest.evidence.likelihood import Likelihood, likelihood_of
from bettest.evidence.pairs import CountPairs, Pairs, as_means, rows_of
from bettest.lookahead.thresholds import scale_of
from bettest.values.distribution import Array, Mask
from bettest.values.policy import StoppingPolicy

BEYOND_CHANCE = 3.0  # standard errors
# A variance this near the plan's is taken as planned, so that looks fall on the planned days.
_AS_PLANNED = 1.05
# A visitor counts for at most this many planned ones, and at least one over that. So freak data
# cannot jump to the last look, and a test with no conversions still gets there.
_MOST_WORTH = 10.0


class Snapshots(NamedTuple):
    """One metric of a test at some moments, a row each. The last is today."""

    days: Sequence[Day | None]
    visitors: Array  # a column an arm
    pairs: Pairs  # a column a treatment
    informative: Mask  # where those say anything

    @classmethod
    def today(cls, data: Experiment) -> Self:
        """All of the data."""
        return cls._of([data.day_named(data.days[-1]) if data.days else None], [data.likelihood])

    @classmethod
    def last_week(cls, data: Experiment) -> Self:
        """The users who joined in the last seven days of data that have dates."""
        joined = data.archive.between(data.days[-1] - 6, np.inf)
        return cls._of(cls.today(data).days, [likelihood_of(joined)])

    @classmethod
    def daily(cls, data: Experiment, most: int = 400) -> Self:
        """The users who had joined by each day, thinned to `most` days, and then all the data."""
        days = data.days[: -1 : len(data.days) // most + 1]
        earlier = map(likelihood_of, data.archive.by_day(np.array(days)))
        named = [*map(data.day_named, days), *cls.today(data).days]
        return cls._of(named, [*earlier, data.likelihood])

    @classmethod
    def _of(cls, days: Sequence[Day | None], likelihoods: Sequence[Likelihood]) -> Self:
        """Each of the likelihoods' experiments is a day."""
        shape = len(days), -1
        columns = np.concatenate([one.pairs for one in likelihoods], axis=1)
        pairs = type(likelihoods[0].pairs)(*(column.reshape(shape) for column in columns))
        informative = np.concatenate([one.informative for one in likelihoods]).reshape(shape)
        if isinstance(pairs, CountPairs):
            # Restated running totals can leave a day with fewer than no conversions, or too many.
            x0, n0, x1, n1 = pairs
            informative &= (x0 >= 0) & (x0 <= n0) & (x1 >= 0) & (x1 <= n1)
        visitors = np.concatenate([one.archive.arms.count for one in likelihoods]).reshape(shape)
        return cls(days, visitors, pairs, informative)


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
