"""What a lift among the users who met a trigger is worth over all who were assigned."""

import math
from typing import NamedTuple

import numpy as np

from bettest.evidence.experiment import Experiment
from bettest.evidence.pairs import as_means
from bettest.values.distribution import Distribution


class OverAllUsers(NamedTuple):
    """The triggered users' lift, times their share of the control's outcome.

    The others did not meet the change, so their own differences are only noise.
    """

    condition: str
    share_triggered: float
    share_of_outcome: float
    observed_lift: float
    lift_mean: float
    lift_median: float
    lift_lower: float
    lift_upper: float


def over_all_users(data: Experiment, lift: Distribution | None, observed: float) -> OverAllUsers:
    """Dilute the posterior `lift`, if there is one, and the `observed` one."""
    assert data.trigger is not None
    everyone = data.trigger.everyone
    with np.errstate(divide="ignore", invalid="ignore"):
        share = float(np.minimum(_control_total(data) / _control_total(everyone), 1))
    figures = [math.nan] * 4
    if lift is not None:
        figures = [float(lift.mean()), *lift.quantile([0.5, 0.025, 0.975]).tolist()]
    diluted = (share * figure for figure in (observed, *figures))
    return OverAllUsers(data.trigger.condition, _users(data) / _users(everyone), share, *diluted)


def _users(data: Experiment) -> float:
    cohorts = data.archive.cohorts
    return float((cohorts.moments if cohorts else data.archive.arms).count.sum())


def _control_total(data: Experiment) -> np.float64:
    """The outcome that all the users would add up to under the control, or a ratio's numerator."""
    if data.archive.quantile_doubt is not None:
        level = math.nan  # a quantile is no sum over users
    elif data.archive.is_ratio:
        level = data.archive.arms.mean[0, 0]
    else:
        is_known = data.likelihood.informative.any()
        level = as_means(data.likelihood.pairs).control_mean[0] if is_known else math.nan
    return np.float64(level * _users(data))
