"""The moments of one metric in any number of experiments. One experiment is an archive of one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from bettest.evidence.cohorts import Cohorts
from bettest.evidence.moments import Moments
from bettest.values.distribution import Array, Index, Mask
from bettest.values.metric import Metric

Kind = Literal["conversions", "continuous", "estimate"]
# Some megabytes of co-moments. A batch saves NumPy's fixed costs, and a larger one no more.
_FIGURES_A_BATCH = 500_000


class Days(NamedTuple):
    """The units that joined each arm on each day. An arm's cells pool to its totals."""

    arm: Index  # each cell's place among the archive's arms
    day: Array  # NaN for units with no date; no arm has a day twice
    moments: Moments
    dated: bool  # whether `day` counts whole days from 1970-01-01, and not time since the start
    # Differences of running totals may hold the later outcomes of earlier days' units.
    from_running_totals: bool = False

    def select(self, cells: Mask | Index) -> "Days":
        """Some of the cells."""
        return self._replace(arm=self.arm[cells], day=self.day[cells], moments=self.moments[cells])


class Parts(NamedTuple):
    """The units of each arm by some labels."""

    columns: tuple[str, ...]
    cells: Days  # with a number for each combination of labels and day in place of a day
    day: Array  # each cell's true day, or NaN

    def select(self, cells: Mask) -> "Parts":
        """Some of the cells."""
        return Parts(self.columns, self.cells.select(cells), self.day[cells])


@dataclass(frozen=True, eq=False)
class Archive:
    """The arms of each experiment in turn, each experiment's control first.

    Attributes:
        kind: "conversions" if each unit's outcome is 0 or 1, and otherwise "continuous", as a
            ratio always is. An "estimate" is a lift with its standard error.
        arms: A cell for each arm.
        experiment: Each arm's experiment, rising from zero with no gaps. Each has two or more.
        metric: What was measured, if it has a name.
        covariates: The names of the last variables of the moments. A covariate with missing
            values is filled with a constant, and one more variable says where it was missing.
        days: The same units by the day on which they joined, if that is known.
        without_outliers: The same experiments without their few most extreme units, if any unit
            is extreme enough to matter.
        parts: The same units by their segments or other labels and their day, if they have any.
        with_movers: The same experiments with the units that were seen in two arms, in no known
            order: first all in one of their arms, and then all in the other.
        cohorts: The units by how much of the metric's window they have completed, if it has one.
            Where an open window says nothing, they include units that `arms` leaves out.
        trigger_differs: If only units that met a trigger were kept: for each experiment, whether
            the arms met it at different rates, beyond chance.
        quantile_doubt: For a quantile metric, each arm's `Doubt`.
    """

    kind: Kind
    arms: Moments
    experiment: Index
    metric: Metric | None = None
    covariates: tuple[str, ...] = ()
    days: Days | None = None
    without_outliers: "Archive | None" = None
    parts: Parts | None = None
    with_movers: tuple["Archive", ...] = ()
    cohorts: Cohorts | None = None
    trigger_differs: Mask | None = None
    quantile_doubt: Index | None = None

    @classmethod
    def of_estimates(cls, lift: ArrayLike, standard_error: ArrayLike) -> Self:
        """Each lift as an experiment of two single values, 1 and 1 + lift, with known variances."""
        lifts, errors = np.atleast_1d(lift, standard_error)
        total = np.c_[np.ones(len(lifts)), 1 + lifts].reshape(-1, 1)
        variance = np.c_[np.zeros(len(lifts)), errors**2].reshape(-1, 1, 1)
        arms = Moments(np.ones(len(total)), total, variance)
        return cls("estimate", arms, np.arange(len(total)) // 2)

    def __len__(self) -> int:
        """The number of experiments."""
        return int(self.experiment[-1]) + 1 if len(self.experiment) else 0

    @property
    def is_ratio(self) -> bool:
        """Whether the second variable is a denominator."""
        return self.metric is not None and self.metric.per is not None

    @cached_property
    def controls(self) -> Index:
        """The place of each experiment's control among the arms."""
        return self.experiment.searchsorted(np.arange(len(self)))

    @cached_property
    def treatments(self) -> Index:
        """The places of all other arms. Comparisons are in this order."""
        places: Index = (self.experiment[1:] == self.experiment[:-1]).nonzero()[0] + 1
        return places

    @cached_property
    def their_controls(self) -> Index:
        """The place of the control of each of `treatments`."""
        return self.experiment.searchsorted(self.experiment[self.treatments])

    def select(self, experiments: Index) -> "Archive":
        """The archive of these experiments, which are given in rising order."""
        chosen = np.zeros(len(self), dtype=bool)
        chosen[experiments] = True
        kept = chosen[self.experiment]

        place = kept.cumsum() - 1

        def renumbered(days: Days) -> Days:
            return days._replace(arm=place[days.arm])

        days = self.days and self.days.select(kept[self.days.arm])
        parts = self.parts and self.parts.select(kept[self.parts.cells.arm])
        cohorts = self.cohorts and self.cohorts.select(kept[self.cohorts.arm])
        trimmed, differs = self.without_outliers, self.trigger_differs
        return replace(
            self,
            arms=self.arms[kept],
            experiment=(chosen.cumsum() - 1)[self.experiment[kept]],
            days=days and renumbered(days),
            without_outliers=None if trimmed is None else trimmed.select(experiments),
            parts=parts and parts._replace(cells=renumbered(parts.cells)),
            with_movers=tuple(other.select(experiments) for other in self.with_movers),
            cohorts=cohorts and replace(cohorts, arm=place[cohorts.arm]),
            trigger_differs=None if differs is None else differs[experiments],
            quantile_doubt=None if self.quantile_doubt is None else self.quantile_doubt[kept],
        )

    def between(self, first: float, last: float) -> "Archive":
        """The archive of the units that joined on these days, both included."""
        assert self.days is not None
        days = self.days.select((self.days.day >= first) & (self.days.day <= last))
        arms, parts = days.moments.pool(days.arm, len(self.arms)), self.parts
        parts = parts and parts.select((parts.day >= first) & (parts.day <= last))
        cohorts = self.cohorts
        cohorts = cohorts and cohorts.select((cohorts.day >= first) & (cohorts.day <= last))
        whole = replace(self, without_outliers=None, with_movers=())
        return replace(whole, arms=arms, days=days, parts=parts, cohorts=cohorts)

    def by_day(self, last_days: Array) -> Iterator["Archive"]:
        """One experiment as many, in batches: the units that had joined by each of these days."""
        tables = (self.days, self.parts and self.parts.cells, self.cohorts)
        size = sum(cells.moments.comoment.size for cells in tables if cells)
        batch = max(_FIGURES_A_BATCH // max(size, 1), 1)
        return (self._up_to(last_days[at : at + batch]) for at in range(0, len(last_days), batch))

    def _up_to(self, last_days: Array) -> "Archive":
        assert self.days is not None
        experiment, own = np.divmod(np.arange(len(last_days) * len(self.arms)), len(self.arms))

        def so_far(day: Array, arm: Index) -> tuple[Index, Index]:
            """The cells of each experiment in turn, and their arms' new places."""
            copy, cells = (day <= last_days[:, None]).nonzero()
            return cells, copy * len(self.arms) + arm[cells]

        cells, arm = so_far(self.days.day, self.days.arm)
        days = self.days.select(cells)._replace(arm=arm)
        if parts := self.parts:
            cells, arm = so_far(parts.day, parts.cells.arm)
            parts = Parts(
                parts.columns, parts.cells.select(cells)._replace(arm=arm), parts.day[cells]
            )
        if cohorts := self.cohorts:
            cells, arm = so_far(cohorts.day, cohorts.arm)
            cohorts = replace(cohorts.select(cells), arm=arm)
        return Archive(
            self.kind,
            days.moments.pool(days.arm, len(own)),
            experiment,
            self.metric,
            self.covariates,
            days=days,
            parts=parts,
            cohorts=cohorts,
            quantile_doubt=None if self.quantile_doubt is None else self.quantile_doubt[own],
        )
