"""A windowed metric by the time since joining: does a change add outcomes, or hurry them?"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bettest.evidence.experiment import Experiment
from bettest.evidence.pairs import MeanPairs, lift_with_error
from bettest.tasks.result import Result
from bettest.values.frozen import FrozenMapping

_ERRORS = special.ndtri(0.975)


class AgeFigures(NamedTuple):
    """The metric up to one age, among the users who have reached it. Lifts have no prior."""

    age: float  # in days
    levels: Mapping[str, float]  # by arm; NaN in one that has too few such users
    observed_lift: float
    lower: float
    upper: float


@dataclass(frozen=True, repr=False, eq=False)
class ByAge(Result):
    """Each arm's cumulative outcome against the days since joining, and one treatment's lift.

    Attributes:
        arm: That treatment.
        start: The age at which the window opens.
        is_rate: Whether the levels are conversion rates.
        ages: The figures at each age that enough users have reached.
    """

    topic = "windows"

    arm: str
    start: float
    is_rate: bool
    ages: tuple[AgeFigures, ...]

    def _rows(self) -> list[dict[str, Any]]:
        return [one._asdict() | {"levels": dict(one.levels)} for one in self.ages]

    def _fields(self) -> dict[str, Any]:
        return {"arm": self.arm, "ages": self._rows()}


def by_age_of(data: Experiment, treatment: int) -> ByAge | None:
    """The figures by age, if the events have times and enough users have been followed."""
    cohorts, follow_up, arm = data.archive.cohorts, data.follow_up, treatment + 1
    if cohorts is None or follow_up is None or len(cohorts.ages) == 1:
        return None
    rows = []
    for age, (mean, variance, size) in zip(cohorts.ages, data.likelihood.by_age(), strict=True):
        if size[0] and size[arm]:
            lift, error = lift_with_error(MeanPairs(mean[0], variance[0], mean[arm], variance[arm]))
            figures = np.array([lift, lift - _ERRORS * error, lift + _ERRORS * error])
            figures[:] = figures if np.isfinite(figures).all() else np.nan
            levels = zip(data.names, np.where(size > 0, mean, np.nan).tolist(), strict=True)
            rows.append(AgeFigures(age, FrozenMapping(levels), *figures.tolist()))
    is_rate = data.kind == "conversions"
    return ByAge(data.names[arm], follow_up.window.start, is_rate, tuple(rows)) if rows else None
