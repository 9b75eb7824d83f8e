"""From an archive's moments to a Binomial or Gaussian likelihood of each lift.

Ratios, covariates and strata each leave an arm with a mean and a variance. A continuous metric
takes those as Gaussian. Conversions take the counts that would have that mean and variance, so
that every prior and the exact kernel serve them too.

Data that have no likelihood, found for every experiment of an archive at once.

Allowing for variances that are estimated from few units.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from bettest.evidence.adjustment import Adjustment, ArmMeans, LinearForm, adjust
from bettest.evidence.archive import Archive
from bettest.evidence.arms import is_clearly_nonzero
from bettest.evidence.moments import TINY, sum_by
from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs
from bettest.evidence.strata import Strata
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


# From this many degrees of freedom on, a Gaussian 95% interval covers at least 94.75%.
_ENOUGH_DEGREES = 120
# Welch's degrees of freedom are themselves too noisy if an arm has fewer units than this.
_FEWEST_FOR_WELCH = 8
# An arm may not show its own spread if it has under this share of the largest arm's units, and
# few units or a noisy mean: a relative error of 7% is that of 200 buyers.
_LOPSIDED, _SMALL_ARM, _NOISY_MEAN = 0.8, 100, 0.07


def student_factor(degrees: Array) -> Array:
    """The factor on a variance that gives a Gaussian the 95% interval of Student's t."""
    factor: Array = (special.stdtrit(degrees, 0.975) / special.ndtri(0.975)) ** 2
    return factor


def widened_for_small_arms(mean: Array, variance: Array, size: Array) -> Array:
    """The variances of the arms' means, widened so that about 5% of A/A tests get a verdict.

    Every array has the shape (experiments, arms), the control first.

    Args:
        mean: Each arm's mean.
        variance: The variance of that mean, as estimated from the arm's own units.
        size: The number of its units.
    """
    variance = _at_least_pooled(mean, variance, size)
    degrees = _degrees_of_freedom(variance, size)
    factor, few = np.ones(len(degrees)), degrees < _ENOUGH_DEGREES - 1
    factor[few] = student_factor(degrees[few])
    widened: Array = variance * factor[:, None]
    return widened


def _at_least_pooled(mean: Array, variance: Array, size: Array) -> Array:
    """A small arm of skewed data that misses the large values has a low mean and a low spread."""
    freedom = np.maximum(size - 1, 1)
    pooled = (variance * size * freedom).sum(axis=1) / freedom.sum(axis=1)
    as_if_pooled = pooled[:, None] / np.maximum(size, 1)
    lopsided = size < _LOPSIDED * size.max(axis=1, keepdims=True)
    small = (size < _SMALL_ARM) | (as_if_pooled > (_NOISY_MEAN * mean) ** 2)
    return np.where(lopsided & small, np.maximum(variance, as_if_pooled), variance)


def _degrees_of_freedom(variance: Array, size: Array) -> Array:
    """Welch's, or the smaller arm's own. An experiment takes its comparisons' lowest."""
    freedom, smaller = np.maximum(size - 1, 1), np.minimum(size[:, :1], size[:, 1:])
    total = np.maximum(variance[:, :1] + variance[:, 1:], TINY)
    of_control = (variance[:, :1] / total) ** 2 / freedom[:, :1]
    of_treatment = (variance[:, 1:] / total) ** 2 / freedom[:, 1:]
    welch = 1 / np.maximum(of_control + of_treatment, 1 / _ENOUGH_DEGREES)
    degrees = np.where(smaller < _FEWEST_FOR_WELCH, np.maximum(smaller - 1, 1), welch)
    lowest: Array = np.where(smaller == 0, _ENOUGH_DEGREES, degrees).min(axis=1)
    return lowest


def _widened(archive: Archive, mean: Array, variance: Array, size: Array) -> Array:
    """`widened_for_small_arms` of an archive, whose experiments differ in their numbers of arms."""
    widened, arm_counts = np.empty(len(variance)), np.bincount(archive.experiment)
    for count in set(arm_counts.tolist()):
        arms = archive.controls[arm_counts == count, None] + np.arange(count)
        widened[arms] = widened_for_small_arms(mean[arms], variance[arms], size[arms])
    return widened


# The squared relative error of a mean that says nothing, and of the control that it is set beside.
_UNKNOWN, _KNOWN = 1e12, 1e-6
# The excess is only estimated where it is large, which overstates it when there are few days.
_FEWEST_DEGREES = 4
# With this share of the variance in a few units, a mean is far from Gaussian.
_CARRIED = 0.5


@dataclass(frozen=True, eq=False)
class Likelihood:
    """What an archive says about its lifts, and how it was adjusted to say so.

    Attributes:
        archive: The data.
        pairs: A row for each of `archive.treatments`. Those with a fault say nothing.
        faults: By experiment, for the few that have one.
        stratified: For each experiment, whether its split changed, so that its arms were compared
            within days. This and the fields below are `None` where they do not apply.
        compared: For each arm, the plain sample that those comparisons are worth.
        dispersion: For each experiment, the factor on its variances for daily lifts that disagree.
        variance_removed: For each treatment, the share of noise that the covariates removed.
        balance_p_value: For each experiment and covariate, that all arms have one mean.
    """

    archive: Archive
    pairs: Pairs
    faults: Mapping[int, Fault] = field(default_factory=dict)
    stratified: Mask | None = None
    compared: Array | None = None
    dispersion: Array | None = None
    variance_removed: Array | None = None
    balance_p_value: Array | None = None

    @property
    def is_adjusted(self) -> bool:
        """Whether covariates or days make any likelihood another than that of the arms' totals."""
        by_day = self.stratified is not None and self.stratified.any()
        widened = self.dispersion is not None and (self.dispersion > 1).any()
        return bool(self.archive.covariates or by_day or widened)

    @property
    def informative(self) -> Mask:
        """For each treatment, whether it and its control have data that can be compared."""
        archive = self.archive
        present = (archive.arms.count if self.compared is None else self.compared) > 0
        if self.faults:
            present[archive.controls[list(self.faults)]] = False
        return present[archive.treatments] & present[archive.their_controls]

    @cached_property
    def ignoring_days(self) -> Pairs:
        """The likelihoods that the data would have with no dates."""
        return likelihood_of(replace(self.archive, days=None)).pairs

    @cached_property
    def within_parts(self) -> "Likelihood | None":
        """The likelihood with the rows that were added up as strata, in place of any days."""
        parts = self.archive.parts
        return parts and likelihood_of(replace(self.archive, days=parts.cells, parts=None))

    @cached_property
    def without_outliers(self) -> "Trimmed | None":
        """The likelihood without the most extreme units, if there are any."""
        archive, rest = self.archive, self.archive.without_outliers
        if rest is None:
            return None
        whole, left = (
            sum_by(archive.experiment, unit_values(part)[1] * part.arms.count, len(archive))
            for part in (archive, rest)
        )
        units = sum_by(archive.experiment, archive.arms.count - rest.arms.count, len(archive))
        carried = (units > 0) & (left < (1 - _CARRIED) * whole)
        return Trimmed(likelihood_of(rest).pairs, units, carried)


class Trimmed(NamedTuple):
    """An archive's likelihoods without its outliers."""

    pairs: Pairs
    units: Array  # how many each experiment lost
    carried: Mask  # whether they held most of its variance


def unit_values(archive: Archive) -> tuple[Array, Array]:
    """Each arm's metric as observed, and the variance of one unit."""
    means = ArmMeans.of(archive.arms)
    form = LinearForm.of_metric(means, archive.is_ratio)
    return form.value(means), form.variance(means) * archive.arms.count


def likelihood_of(archive: Archive, *, whole: Likelihood | None = None) -> Likelihood:
    """The likelihood of every lift.

    If the archive holds the segments of one experiment, `whole` is that experiment's. They are
    then compared within days and widened if it was, since each alone may be too small to show
    the need, and a segment with a fault keeps its means and variances.
    """
    arms = archive.arms
    if archive.kind == "estimate":
        return Likelihood(
            archive, _paired(MeanPairs, archive, arms.total[:, 0], arms.comoment[:, 0, 0])
        )
    if archive.kind == "conversions" and archive.days is None and not archive.covariates:
        pairs = _paired(CountPairs, archive, arms.total[:, 0], arms.count)
        return Likelihood(archive, pairs, without_visitors(archive))

    means, compared, strata, stratified = ArmMeans.of(arms), arms.count, None, None
    if archive.days is not None:
        strata = Strata.of(archive, archive.days)
        stratified = strata.split_changed()
        if whole is not None and whole.stratified is not None:
            stratified |= whole.stratified
        if stratified.any():
            within_days = strata.standardised()
            compared = np.where(stratified[archive.experiment], within_days.size, compared)
            # Arms that no day has in common keep their totals, and their verdict is withheld.
            matched = stratified & (compared[archive.controls] > 0)
            means = _either(matched[archive.experiment], within_days, means)
    plain = form = LinearForm.of_metric(means, archive.is_ratio)
    adjustment = adjust(archive, means, plain) if archive.covariates else None
    if adjustment is not None:
        form = adjustment.form
    value, variance = form.value(means), form.variance(means)

    removed = dispersion = None
    if adjustment is not None:
        before, after = (
            _of_difference(archive, noise) for noise in (plain.variance(means), variance)
        )
        removed = 1 - after / np.where(before > 0, before, np.nan)
    widening = np.ones(len(arms))
    if strata is not None:
        found = strata.dispersion(form, value)
        excess = found.statistic / np.maximum(found.degrees, 1)
        excess *= student_factor(np.maximum(found.degrees, _FEWEST_DEGREES))
        dispersion = np.where(found.beyond_chance, excess, 1.0)
        if whole is not None and whole.dispersion is not None:
            dispersion = np.maximum(dispersion, whole.dispersion)
        widening = dispersion[archive.experiment]

    faults = faults_of(archive, means, plain, variance, adjustment)
    if archive.kind == "conversions":
        altered = (form.weights != plain.weights).any(axis=1)
        if stratified is not None:
            altered |= stratified[archive.experiment] & (compared > 0)
        pairs = _as_counts(archive, value, variance, means.size, altered, widening)
    else:
        near_zero = controls_near_zero(archive, value, variance, means.size)
        if near_zero and archive.without_outliers is not None:
            # Where only its outliers make a mean unclear, they are a finding and not a fault.
            remaining = likelihood_of(archive.without_outliers).faults
            near_zero = {key: fault for key, fault in near_zero.items() if key in remaining}
        faults = near_zero | faults
        variance = _widened(archive, value, variance, means.size) * widening
        pairs = _as_means(archive, value, variance, means.size, {} if whole else faults)
    balance = None if adjustment is None else adjustment.balance_p_value
    return Likelihood(archive, pairs, faults, stratified, compared, dispersion, removed, balance)


def _either(chosen: Mask, first: ArmMeans, second: ArmMeans) -> ArmMeans:
    fields = zip(first, second, strict=True)
    return ArmMeans(*(np.where(chosen, one.T, other.T).T for one, other in fields))


def _paired(kind: type[Pairs], archive: Archive, first: Array, second: Array) -> Pairs:
    controls, treatments = archive.their_controls, archive.treatments
    return kind(first[controls], second[controls], first[treatments], second[treatments])


def _of_difference(archive: Archive, variance: Array) -> Array:
    return variance[archive.treatments] + variance[archive.their_controls]


def _as_counts(
    archive: Archive, rate: Array, variance: Array, size: Array, altered: Mask, widening: Array
) -> Pairs:
    """Effective counts, as survey statistics has them: the visitors over the design effect."""
    arms, rate = archive.arms, rate.clip(0, 1)
    spread = rate * (1 - rate)
    known = (variance > 0) & (spread > 0)
    effective = np.where(known, spread / np.where(known, variance, 1), size)
    visitors = np.where(altered, effective, arms.count) / widening
    conversions = np.where(altered, rate * effective, arms.total[:, 0]) / widening
    return _paired(CountPairs, archive, conversions, visitors)


def _as_means(
    archive: Archive, mean: Array, variance: Array, size: Array, faults: Mapping[int, Fault]
) -> Pairs:
    """An arm with nobody in it, or of an experiment with a fault, is made to say nothing."""
    experiment, controls = archive.experiment, archive.controls
    silent = size[controls] == 0
    silent[list(faults)] = True
    if silent.any() or not size.all():
        mean = np.where(silent[experiment], 1.0, mean)
        control = mean[controls][experiment]
        unknown = silent[experiment] | (size == 0)
        mean = np.where(unknown, control, mean)
        variance = np.where(unknown, _UNKNOWN * control**2, variance)
        variance[controls[silent]] = _KNOWN
    return _paired(MeanPairs, archive, mean, variance)
