"""Data that have no likelihood, found for every experiment of an archive at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bettest.evidence.archive import Archive
from bettest.evidence.arms import CLEARLY_NONZERO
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


def _in_arms(archive: Archive, faulty: Mask, message: str) -> dict[int, Fault]:
    """The fault of each experiment that has such an arm, naming its first."""
    faults = {}
    for arm in faulty.nonzero()[0][::-1].tolist():
        experiment = int(archive.experiment[arm])
        faults[experiment] = Fault(arm - int(archive.controls[experiment]), message)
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
        message = "The covariates give the metric exactly in the arm {arm}: one of them is the "
        found = _in_arms(archive, explained, f"{message}outcome itself, so drop it.")
        faults |= {key: fault._replace(needs_more_data=False) for key, fault in found.items()}
        # The variables that mark missing values come last, and may be constant or alike.
        for place, name in reversed(list(enumerate(metric.covariates))):
            for flags, what in (
                (adjustment.collinear, "is a linear function of the other covariates"),
                (adjustment.constant, "is constant within each arm"),
            ):
                fault = Fault(
                    0, f"The covariate {name!r} {what}, so it adds nothing: drop it.", False
                )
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
        message = f"The denominator {metric.per!r} sums to zero in the arm {{arm}}, so the ratio "
        found = _in_arms(archive, present & (means.mean[:, 1] == 0), f"{message}is undefined.")
        faults |= {key: fault._replace(needs_more_data=False) for key, fault in found.items()}
    return faults | without_visitors(archive)


def controls_near_zero(
    archive: Archive, mean: Array, variance: Array, size: Array
) -> dict[int, Fault]:
    """The experiments whose control has no sure sign."""
    controls = archive.controls
    mean, error = mean[controls], np.sqrt(variance[controls])
    unclear = (size[controls] > 0) & ~(np.abs(mean) > CLEARLY_NONZERO * error)
    return {
        experiment: Fault(
            0,
            f"The mean of the control {{arm}} is {mean[experiment]:.4g} with a standard error of "
            f"{error[experiment]:.4g}, so it is not clearly positive or negative and a relative "
            "lift means nothing. Gather more data or, if a few huge values make the noise, "
            "winsorise with --cap 99.9% (cap=0.999 in Python).",
        )
        for experiment in unclear.nonzero()[0].tolist()
    }
