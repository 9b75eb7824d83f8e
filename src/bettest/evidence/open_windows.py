"""The use of units whose window is still open: Bang and Tsiatis's partitioned estimator.

The window is cut into parts, and what each part adds to the outcome is averaged over the units
that have completed that part. That weights each event by the inverse of the chance to have been
followed so long. It is unbiased if those who joined late convert as the early ones did.
"""

from enum import IntEnum

import numpy as np

from bettest.evidence.adjustment import ArmMeans, LinearForm
from bettest.evidence.archive import Archive, Days
from bettest.evidence.cohorts import Cohorts
from bettest.evidence.moments import TINY, sum_by
from bettest.evidence.strata import Strata
from bettest.values.distribution import Array, Index, Mask
from bettest.values.window import FEWEST_CLOSED, FEWEST_OUTCOMES

# Standard errors. There is a test for each arm and age, and a false alarm leaves the closed units
# just when they are unusual.
_UNLIKE = 4


class Use(IntEnum):
    """What is done with an experiment's open windows."""

    NONE_IS_OPEN = 0
    WEIGHTED = 1
    TOO_FEW_OUTCOMES = 2  # so closed windows are used alone, as below
    SCHEDULES_DIFFER = 3


class OpenWindows:
    """The cohorts of an archive, and how they may be used.

    Attributes:
        waiting: For each arm, whether too few of its units have completed the window.
        use: Each experiment's `Use`.
    """

    def __init__(self, archive: Archive, cohorts: Cohorts, whole: "OpenWindows | None") -> None:
        """If the archive holds the segments of one experiment, `whole` is that experiment's."""
        self._archive, self._cohorts = archive, cohorts
        self._by_age = cohorts.by_age(2 if archive.is_ratio else 1)
        self._closed = cohorts.closed_units(len(archive.arms))
        has_open = archive.arms.count > self._closed
        self.waiting: Mask = has_open & (self._closed < FEWEST_CLOSED)
        self.use = np.where(self._any(has_open), Use.WEIGHTED, Use.NONE_IS_OPEN)
        if has_open.any():
            unlike = self._any(self._late_joiners_differ())
            if whole is not None:
                unlike |= whole.use == Use.SCHEDULES_DIFFER
            too_few = self._any(has_open & ~self.waiting & self._shows_too_few_outcomes())
            self.use[too_few] = Use.TOO_FEW_OUTCOMES
            self.use[unlike & (self.use == Use.WEIGHTED)] = Use.SCHEDULES_DIFFER

    def _any(self, arms: Mask) -> Mask:
        """For each experiment, whether any of its arms is among these."""
        return sum_by(self._archive.experiment, arms, len(self._archive)) > 0

    def _shows_too_few_outcomes(self) -> Mask:
        """Kish's share of the units that carry the outcome is, for conversions, their rate."""
        archive, cohorts = self._archive, self._cohorts
        # Young cohorts would make outcomes that come late look rare.
        closed = cohorts.select(cohorts.is_closed)
        experiment = archive.experiment
        pooled = closed.moments.pool(experiment[closed.arm], len(archive))
        squared_mean = pooled.mean[:, 0] ** 2
        share = squared_mean / np.maximum(squared_mean + pooled.covariance[:, 0, 0], TINY)
        too_few: Mask = self._closed * share[experiment] < FEWEST_OUTCOMES
        return too_few

    def _late_joiners_differ(self) -> Mask:
        """For each arm, whether its open and closed units differ at an age that they share."""
        cohorts, arms = self._cohorts, len(self._archive.arms)
        differ = np.zeros(arms, dtype=bool)
        group = 2 * cohorts.arm + cohorts.is_closed
        for part, picks in enumerate(self._by_age[:-1], 1):
            seen = cohorts.completed >= part
            outcome = cohorts.moments.of_variables([int(picks[0].argmax())])[seen]
            groups = outcome.pool(group[seen], 2 * arms)
            late, early = groups[0::2], groups[1::2]
            spread = groups.pool(np.arange(arms).repeat(2), arms).covariance[:, 0, 0]
            size = late.count * early.count / np.maximum(late.count + early.count, 1)
            differ |= size * (late.mean - early.mean)[:, 0] ** 2 > _UNLIKE**2 * spread + TINY
        return differ

    def complete_units(self, variance: Array) -> Array:
        """How many units with closed windows would give each arm's metric this variance."""
        closed = self._cohorts.select(self._cohorts.is_closed)
        means = ArmMeans.of(closed.moments.pool(closed.arm, len(self._closed)))
        of_closed = LinearForm.of_metric(means, self._archive.is_ratio).variance(means)
        is_weighted = (self.use == Use.WEIGHTED)[self._archive.experiment] & (variance > 0)
        return self._closed * np.where(is_weighted, of_closed / np.maximum(variance, TINY), 1)

    def means(self, by_day: Mask, by_label: Mask, parts: int | None = None) -> ArmMeans:
        """Each arm's means over the whole window, or over its first `parts`.

        Arms are compared among units that have completed as much, and within days or labels in
        the experiments that need it. An arm with too few units so far has a size of zero.
        """
        archive, cohorts = self._archive, self._cohorts
        experiment, every = archive.experiment[cohorts.arm], len(cohorts.ages)
        day = np.unique(cohorts.day, return_inverse=True)[1]
        stratum = np.where(by_label[experiment], cohorts.stratum, day * by_day[experiment])
        is_used = cohorts.is_closed | (self.use[experiment] == Use.WEIGHTED)
        completed: Index = cohorts.completed if parts else cohorts.completed * is_used
        shape = len(archive.arms), stratum.max(initial=0) + 1, every + 1
        places = np.ravel_multi_index((cohorts.arm, stratum, completed), shape)
        keys, cell = np.unique(places, return_inverse=True)
        arm, stratum, completed = np.unravel_index(keys, shape)
        moments = cohorts.moments.pool(cell, len(keys))
        cells = Days(arm, 1.0 * stratum * (every + 1) + completed, moments, dated=False)

        increments: Array = np.diff(self._by_age, axis=0, prepend=0)[:parts]
        observed = completed[:, None] > np.arange(len(increments))
        found = Strata(archive, cells).standardised(increments, observed)
        followed = sum_by(arm, moments.count * observed[:, -1], len(archive.arms))
        is_known = followed >= np.minimum(FEWEST_CLOSED, archive.arms.count)
        is_known &= is_known[archive.controls][archive.experiment]
        return ArmMeans(*((values.T * is_known).T for values in found))


def day_of_first_verdict(cohorts: Cohorts, arms: int) -> float:
    """The day by whose end the control and a treatment of one experiment stop waiting.

    An arm that is still too small is taken to get no more units.
    """
    days = []
    for arm in range(arms):
        own = cohorts.select(cohorts.arm == arm)
        order = np.argsort(own.started)
        running = own.moments.count[order].cumsum()
        if len(running):
            days.append(own.started[order][running.searchsorted(min(FEWEST_CLOSED, running[-1]))])
    return float(np.floor(max(days[0], min(days[1:] or days)) + cohorts.ages[-1]))
