"""Data that have no likelihood, found for every experiment of an archive at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bettest.evidence.archive import Archive
from bettest.evidence.arms import is_clearly_nonzero
from bettest.evidence.covariates import Adjustment
from bettest.evidence.means import ArmMeans, LinearForm
from bettest.evidence.moments import sum_by
from bettest.values.distribution import Array, Mask


class Fault(NamedTuple):
    """Why an experiment has no likelihood. `{arm}` in the message stands for the arm's name."""

    arm: int  # from 0 for the control
    message: str
    needs_more_data: bool = True

    def worded(self, names: Sequence[str]) -> str:
        """The message, for arms with these names."""
        return self.message.replace("{arm}", repr(names[self.arm]))


def without_visitors(archive: Archive) -> dict[int, Fault]:
    """The experiments in which every arm is empty."""
    if np.count_nonzero(archive.arms.count) == len(archive.arms):
        return {}
    empty = sum_by(archive.experiment, archive.arms.count, len(archive)) == 0
    return dict.fromkeys(empty.nonzero()[0].tolist(), Fault(0, "No arm has any visitors."))


def _in_arms(
    archive: Archive, faulty: Mask, message: str, needs_more_data: bool = True
) -> dict[int, Fault]:
    """The fault of each experiment that has such an arm, naming its first."""
    faults = {}
    for arm in faulty.nonzero()[0][::-1].tolist():
        experiment = int(archive.experiment[arm])
        place = arm - int(archive.controls[experiment])
        faults[experiment] = Fault(place, message, needs_more_data)
    return faults


def faults_of(
    archive: Archive,
    means: ArmMeans,
    plain: LinearForm,
    variance: Array,
    adjustment: Adjustment | None,
) -> dict[int, Fault]:
    """Each experiment's most basic fault, which is checked last and so replaces the others."""
    metric, present, faults = archive.metric, means.size > 0, dict[int, Fault]()
    unadjusted = plain.variance(means)
    if adjustment is not None and metric is not None:
        explained = (variance == 0) & (unadjusted > 0)
        message = (
            "The covariates give the metric exactly in the arm {arm}: one of them is the outcome "
            "itself, so drop it."
        )
        faults |= _in_arms(archive, explained, message, needs_more_data=False)
        # The variables that mark missing values come last, and may be constant or alike.
        for place, name in reversed(list(enumerate(metric.covariates))):
            for flags, what in (
                (adjustment.collinear, "is a linear function of the other covariates"),
                (adjustment.constant, "is constant within each arm"),
            ):
                message = f"The covariate {name!r} {what}, so it adds nothing: drop it."
                fault = Fault(0, message, needs_more_data=False)
                faults |= dict.fromkeys(flags[:, place].nonzero()[0].tolist(), fault)
    if archive.kind == "continuous":
        message = (
            "The arm {arm} has no variance (its sd is 0), so its mean cannot be weighed. Check the "
            "metric, or gather more data."
        )
        faults |= _in_arms(archive, present & (unadjusted == 0), message)
        message = "The number of visitors in {arm} must be at least 2 for a mean, not 1."
        faults |= _in_arms(archive, archive.arms.count == 1, message)
    if archive.is_ratio and metric is not None:
        message = (
            f"The denominator {metric.per!r} sums to zero in the arm {{arm}}, so the ratio is "
            "undefined."
        )
        empty = present & (means.mean[:, 1] == 0)
        faults |= _in_arms(archive, empty, message, needs_more_data=False)
    return faults | without_visitors(archive)


def controls_near_zero(
    archive: Archive, mean: Array, variance: Array, size: Array
) -> dict[int, Fault]:
    """The experiments whose control has no sure sign."""
    controls = archive.controls
    mean, variance = mean[controls], variance[controls]
    unclear = (size[controls] > 0) & ~is_clearly_nonzero(mean, variance)
    return {
        experiment: Fault(
            0,
            f"The mean of the control {{arm}} is {mean[experiment]:.4g} with a standard error of "
            f"{variance[experiment] ** 0.5:.4g}, so it is not clearly positive or negative and a "
            "relative lift means nothing. Gather more data or, if a few huge values make the "
            "noise, winsorise with --cap 99.9% (cap=0.999 in Python).",
        )
        for experiment in unclear.nonzero()[0].tolist()
    }
