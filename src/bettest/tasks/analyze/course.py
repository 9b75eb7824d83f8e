"""The course of a test: the posterior at the end of each day."""

import datetime
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from bettest.decision import checks
from bettest.evidence.experiment import Experiment, Snapshot, as_data, pairs_of
from bettest.inference import exact
from bettest.tasks.analyze.comparison import figures
from bettest.tasks.analyze.decision import Decision
from bettest.tasks.result import Result
from bettest.values.distribution import Array
from bettest.values.errors import BettestError
from bettest.values.split import Split

Day = datetime.date | float
# In chi-square units: how much better a later start must fit than a fault from the first day.
_LATER_START = 6


class Standing(NamedTuple):
    day: Day
    visitors: int
    figures: dict[str, float]  # empty on a day with too little data to analyze


@dataclass(frozen=True, repr=False, eq=False)
class Course(Result):
    """One treatment against the control on their two arms, by the exact method."""

    topic = "analyze"

    arm: str
    days: tuple[Standing, ...]
    split_failed_on: Day | None
    pairwise: bool  # whether other arms were left out

    @property
    def recent_per_day(self) -> float | None:
        """Visitors a day lately. It is a median, so a stray late row or a part day is no matter."""
        recent = pairwise(self.days[-8:])
        rates = [(b.visitors - a.visitors) / _days_between(a.day, b.day) for a, b in recent]
        return rate if (rate := median(rates)) > 0 else None

    def _rows(self) -> list[dict[str, Any]]:
        return [{"day": day, "visitors": visitors, **lift} for day, visitors, lift in self.days]

    def _fields(self) -> dict[str, Any]:
        return {"arm": self.arm, "split_failed_on": self.split_failed_on, "days": self._rows()}


def _days_between(first: Any, last: Any) -> float:
    gap = last - first
    return float(gap.days if isinstance(gap, datetime.timedelta) else gap)


def course_of(data: Experiment, decision: Decision, split: Split | None) -> Course:
    names = next(iter(data)), decision.name
    pairs = {}
    for index, snapshot in enumerate(data.history):
        try:
            (pairs[index],) = pairs_of(
                as_data(Experiment.of_arms({name: snapshot.arms[name] for name in names}, names[0]))
            )
        except (BettestError, KeyError):
            continue
    by_day: dict[int, dict[str, float]] = {}
    if pairs:
        batch = type(pairs_of(data)[0])(*np.array(list(pairs.values())).T)
        lift = exact.posterior(decision.posterior.prior, batch).lift
        columns = figures(lift, decision.posterior.lower_is_better)
        for row, index in enumerate(pairs):
            by_day[index] = {name: float(column[row]) for name, column in columns.items()}

    visitors = np.array([_visitors(snapshot, list(data)) for snapshot in data.history])
    days = tuple(
        Standing(snapshot.day, int(visitors[index].sum()), by_day.get(index, {}))
        for index, snapshot in enumerate(data.history)
    )
    failed = None if split is None else _start_of_mismatch(visitors, split)
    return Course(decision.name, days, None if failed is None else days[failed].day, len(data) > 2)


def _visitors(snapshot: Snapshot, names: list[str]) -> list[float]:
    return [float(snapshot.arms[name].visitors) if name in snapshot.arms else 0.0 for name in names]


def _start_of_mismatch(visitors: Array, split: Split) -> int | None:
    """The first day of the run of days that strays furthest from the split, if one strays."""
    running = np.vstack([np.zeros(len(split)), visitors])
    strays = np.zeros(len(visitors))
    for start in range(len(visitors)):
        runs = running[start + 1 :] - running[start]
        runs = runs[runs.sum(axis=1) > 0]
        strays[start] = checks.split_statistic(runs.T, split).max(initial=0)
    runs_tried = len(visitors) * (len(visitors) + 1) / 2
    in_all = checks.split_p_value(visitors[-1], split)
    in_a_run = checks.chi_square_tail(strays.max(), split) * runs_tried
    if min(in_all, in_a_run) >= checks.MISMATCH_BELOW:
        return None
    return 0 if strays[0] + _LATER_START > strays.max() else int(strays.argmax())
