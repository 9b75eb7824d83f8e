"""A test over time: its posterior at the end of each day so far, and what more weeks would add."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from bettest.decision import checks
from bettest.evidence.arms import LiftEstimate
from bettest.evidence.experiment import Day, Experiment, pairs_of, recent_traffic
from bettest.evidence.pairs import rows_of
from bettest.evidence.snapshots import Snapshots
from bettest.evidence.strata import day_of_split_change
from bettest.inference import exact
from bettest.tasks.analyze.decision import Decision
from bettest.tasks.result import Result
from bettest.values.errors import BettestError, option
from bettest.values.frozen import FrozenMapping
from bettest.values.split import Split

if TYPE_CHECKING:
    from bettest.lookahead.more_data import Horizon


class DayFigures(NamedTuple):
    """The test as it stood at the end of a day."""

    day: Day
    visitors: int
    figures: Mapping[str, float]  # empty on a day with too little data to analyze


@dataclass(frozen=True, repr=False, eq=False)
class Course(Result):
    """One treatment against the control on their two arms, by the exact method.

    Attributes:
        arm: The treatment's name.
        days: The figures at the end of each day.
        split_failed_on: The day on which the split changed, or from which it missed the plan.
        pairwise: Whether other arms were left out.
        as_it_stood: False if the days are those of joining, with their outcomes as known now.
    """

    topic = "analysis"

    arm: str
    days: tuple[DayFigures, ...]
    split_failed_on: Day | None
    pairwise: bool
    as_it_stood: bool

    @property
    def recent_per_day(self) -> float | None:
        """Visitors a day lately, if there were any."""
        return recent_traffic([one.day for one in self.days], [one.visitors for one in self.days])

    def _rows(self) -> list[dict[str, Any]]:
        return [{"day": day, "visitors": visitors, **lift} for day, visitors, lift in self.days]

    def _fields(self) -> dict[str, Any]:
        return {
            "arm": self.arm,
            "split_failed_on": self.split_failed_on,
            "as_it_stood": self.as_it_stood,
            "days": self._rows(),
        }


def course_of(data: Experiment, decision: Decision, split: Split | None) -> Course:
    """The course of the candidate, in data that have at least two days."""
    history, criterion = Snapshots.daily(data, with_undated=False), decision.criterion
    sound = history.informative[:, decision.candidate] & ~history.refused
    figures: list[Mapping[str, float]] = [FrozenMapping()] * len(history.days)
    if sound.any():
        pairs = rows_of(history.pairs, np.s_[sound, decision.candidate])
        lift = exact.posterior(criterion.prior, pairs).lift
        columns = criterion.figures(lift)
        for row, place in enumerate(sound.nonzero()[0]):
            figures[place] = FrozenMapping(
                {name: float(column[row]) for name, column in columns.items()}
            )
    named = cast(list[Day], history.days)
    days = tuple(map(DayFigures, named, map(int, history.visitors.sum(axis=1)), figures))

    failed_on, visitors = None, data.archive.arms.count
    if data.archive.days is not None and np.any(data.likelihood.stratified):
        failed_on = data.day_named(day_of_split_change(data.archive.days, len(data)))
    elif split is not None and checks.split_p_value(visitors, split) < checks.MISMATCH_BELOW:
        failed_on = named[0]
    return Course(decision.name, days, failed_on, len(data) > 2, data.has_history)


@dataclass(frozen=True, repr=False, eq=False)
class KeepRunning(Result):
    """What more weeks would add, for the candidate against the control on their two arms.

    Attributes:
        arm: The candidate.
        per_day: The visitors a day, in all arms.
        horizons: Deciding after 1, 2, 4 and 8 more weeks. Impacts are expected relative gains.
        perfect_information_value: What knowing the true lift would add to deciding by the mean.
        pairwise: Whether other arms were left out.
    """

    topic = "analysis"

    arm: str
    per_day: float
    horizons: tuple["Horizon", ...]
    perfect_information_value: float
    pairwise: bool

    def _rows(self) -> list[dict[str, Any]]:
        return [horizon._asdict() for horizon in self.horizons]

    def _fields(self) -> dict[str, Any]:
        return {
            "arm": self.arm,
            "per_day": self.per_day,
            "perfect_information_value": self.perfect_information_value,
            "horizons": self._rows(),
        }


def keep_running_of(decision: Decision, per_day: float) -> KeepRunning:
    """Value more weeks at `per_day` visitors in all arms."""
    from bettest.lookahead.more_data import value_of_more_data

    data = decision.posterior.data
    if isinstance(data, LiftEstimate):
        raise BettestError(
            "A lift with its standard error does not say how many visitors it took, so more "
            f"days cannot be valued: drop {option('per_day')}."
        )
    control, treatment = next(iter(data.values())), data[decision.name]
    visitors = control.visitors + treatment.visitors
    own_share = visitors / sum(arm.visitors for arm in data.values())
    control_share, windows = control.visitors / visitors, data.likelihood.open_windows
    if windows is not None and windows.use.any():
        # While users keep joining, each day adds as much as a day's users with closed windows.
        complete = windows.complete_units(data.likelihood.by_age()[-1].variance)
        visitors = round(complete[[0, decision.candidate + 1]].sum())
    value = value_of_more_data(
        replace(decision.criterion, rule=decision.case.rule),  # the bound for this many arms
        pairs_of(data)[decision.candidate],
        visitors=visitors,
        per_day=per_day * own_share,
        control_share=control_share,
    )
    return KeepRunning(
        decision.name, per_day, value.horizons, value.perfect_information_value, len(data) > 2
    )
