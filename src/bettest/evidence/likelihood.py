"""From an archive's moments to a Binomial or Gaussian likelihood of each lift.

Ratios, covariates and strata each leave an arm with a mean and a variance. A continuous metric
takes those as Gaussian. Conversions take the counts that would have that mean and variance, so
that every prior and the exact kernel serve them too. Data that have no likelihood get a `Fault`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from bettest.evidence.adjustment import Adjustment, ArmMeans, LinearForm, adjust
from bettest.evidence.archive import Archive
from bettest.evidence.arms import is_clearly_nonzero
from bettest.evidence.cohorts import Cohorts
from bettest.evidence.moments import TINY, sum_by
from bettest.evidence.open_windows import OpenWindows, Use
from bettest.evidence.pairs import CountPairs, MeanPairs, Pairs
from bettest.evidence.quantiles import FEWEST_BEYOND, Doubt
from bettest.evidence.strata import Strata
from bettest.values import words
from bettest.values.distribution import Array, Index, Mask
from bettest.values.window import FEWEST_CLOSED

# From this many degrees of freedom on, a Gaussian 95% interval covers at least 94.75%.
_ENOUGH_DEGREES = 120
# Welch's degrees of freedom are themselves too noisy if an arm has fewer units than this.
_FEWEST_FOR_WELCH = 8
# An arm may not show its own spread if it has under this share of the largest arm's units, and
# few units or a noisy mean: a relative error of 7% is that of 200 buyers.
_LOPSIDED, _SMALL_ARM, _NOISY_MEAN = 0.8, 100, 0.07
# The squared relative error of a mean that says nothing, and of the control that it is set beside.
_UNKNOWN, _KNOWN = 1e12, 1e-6
# Overdispersion is only estimated where it is large, which overstates it when there are few days.
_FEWEST_DEGREES = 4
# With this share of the variance in a few units, a mean is far from Gaussian.
_OUTLIERS_SHARE = 0.5
# With under this share of the units informing it, a ratio's variance is not known from them all.
_SPARSE_DENOMINATOR = 0.5


class Fault(NamedTuple):
    """Why an experiment has no likelihood. `{arm}` in the message stands for the arm's name."""

    arm: int  # from 0 for the control
    message: str
    needs_more_data: bool = True
    advice: str = ""

    def cause(self, names: Sequence[str]) -> str:
        """The message, for arms with these names."""
        return self.message.replace("{arm}", repr(names[self.arm]))

    def worded(self, names: Sequence[str]) -> str:
        """The cause, and what to do about it."""
        return f"{self.cause(names)} {self.advice}".rstrip()


class Estimates(NamedTuple):
    """The metric in each arm, after every adjustment."""

    mean: Array
    variance: Array  # of the mean
    size: Array  # the plain sample that would be as precise


@dataclass(frozen=True, eq=False)
class Likelihood:
    """What an archive says about its lifts, and how it was adjusted to say so.

    Attributes:
        archive: The data.
        pairs: A row for each of `archive.treatments`. Those with a faulty arm say nothing.
        faults: By experiment, for the few that have one.
        faulty: For each arm, whether it has a fault. This and the fields below are `None` where
            they do not apply.
        estimates: The means of a continuous metric, those of faulty arms included.
        stratified: For each experiment, whether its split changed, so that its arms were compared
            within days.
        differs_by_label: For each experiment, whether its split differs between the archive's
            parts by more than the days explain.
        within_labels: Whether its arms were therefore compared within those. They cannot be if no
            part has them all.
        compared: For each arm, the plain sample that those comparisons are worth.
        dispersion: For each experiment, the factor on its variances for daily lifts that disagree.
        variance_removed: For each treatment, the share of noise that the covariates removed.
        balance_p_value: For each experiment and covariate, that all arms have one mean.
        open_windows: What was done with the units whose window is still open.
    """

    archive: Archive
    pairs: Pairs
    faults: Mapping[int, Fault] = field(default_factory=dict)
    faulty: Mask | None = None
    estimates: Estimates | None = None
    stratified: Mask | None = None
    differs_by_label: Mask | None = None
    within_labels: Mask | None = None
    compared: Array | None = None
    dispersion: Array | None = None
    variance_removed: Array | None = None
    balance_p_value: Array | None = None
    open_windows: OpenWindows | None = None

    @property
    def is_adjusted(self) -> bool:
        """Whether any likelihood is another than that of the totals."""
        by_strata = np.any(self.stratified) or np.any(self.within_labels)
        widened = self.dispersion is not None and (self.dispersion > 1).any()
        is_open = self.open_windows is not None and self.open_windows.use.any()
        return bool(self.archive.covariates or by_strata or widened or is_open)

    def by_age(self) -> list[Estimates]:
        """The metric at each of the cohorts' ages, with no covariates. Unknown has a size of 0."""
        archive, windows = self.archive, self.open_windows
        assert archive.cohorts is not None and windows is not None
        by_day, by_label = (_or_none(archive, x) for x in (self.stratified, self.within_labels))
        found = []
        for parts in range(1, len(archive.cohorts.ages) + 1):
            means = windows.means(by_day, by_label, parts)
            form = LinearForm.of_metric(means, archive.is_ratio)
            found.append(Estimates(form.value(means), form.variance(means), means.size))
        return found

    @property
    def informative(self) -> Mask:
        """For each treatment, whether it and its control have data that can be compared."""
        archive = self.archive
        present = (archive.arms.count if self.compared is None else self.compared) > 0
        if self.faulty is not None:
            present &= ~self.faulty
        return present[archive.treatments] & present[archive.their_controls]

    @cached_property
    def for_testing(self) -> Pairs:
        """Pairs on which a test of the difference keeps its level, even where there is no lift."""
        if self.estimates is None:
            return self.pairs
        return _with_null_variances(self.archive, self.estimates)

    @cached_property
    def ignoring_days(self) -> "Likelihood":
        """The likelihood that the data would have with no dates, nor the parts that they divide."""
        return likelihood_of(replace(self.archive, days=None, parts=None))

    @cached_property
    def ignoring_labels(self) -> "Likelihood":
        """The likelihood that the data would have with no labels."""
        return likelihood_of(replace(self.archive, parts=None))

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
        dominant = (units > 0) & (left < (1 - _OUTLIERS_SHARE) * whole)
        return Trimmed(likelihood_of(rest), units, dominant)


class Trimmed(NamedTuple):
    """An archive's likelihood without its outliers."""

    likelihood: Likelihood
    units: Array  # how many each experiment lost
    dominant: Mask  # whether they held most of its variance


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
    has_strata = bool(archive.days or archive.parts or archive.cohorts)
    if archive.kind == "conversions" and not (has_strata or archive.covariates):
        pairs = _paired(CountPairs, archive, arms.total[:, 0], arms.count)
        return Likelihood(archive, pairs, _without_visitors(archive))

    strata = _Stratification(archive, whole)
    means = strata.means
    plain = form = LinearForm.of_metric(means, archive.is_ratio)
    adjustment = removed = None
    if archive.covariates:
        adjustment = adjust(archive, means, plain)
        form = adjustment.form
        before, after = (_of_difference(archive, one.variance(means)) for one in (plain, form))
        removed = 1 - after / np.where(before > 0, before, np.nan)
    found = Estimates(form.value(means), form.variance(means), means.size)
    dispersion = strata.dispersion(form, found.mean)
    widening = np.ones(len(arms)) if dispersion is None else dispersion[archive.experiment]

    faults, faulty = _faults_of(archive, means, plain.variance(means), found, adjustment)
    if strata.open_windows is not None:
        faults |= _still_waiting(archive, strata.open_windows.waiting)
        faulty |= strata.open_windows.waiting
    estimates = None
    if archive.kind == "conversions":
        altered = strata.standardised | (form.weights != plain.weights).any(axis=1)
        pairs = _as_counts(archive, found, altered, widening)
    else:
        if archive.is_ratio:
            found = found._replace(size=_size_of_ratio(archive, found.size))
        if archive.quantile_doubt is not None:
            # Such a variance is not to be trusted even for a test of the data alone.
            unknown = _UNKNOWN * np.maximum(found.mean**2, 1)
            found = found._replace(
                variance=np.where(archive.quantile_doubt, unknown, found.variance)
            )
        estimates = found._replace(variance=found.variance * widening)
        sound = found if whole else found._replace(size=found.size * ~faulty)
        pairs = _as_means(archive, sound, widening)
    return Likelihood(
        archive,
        pairs,
        faults,
        faulty,
        estimates,
        stratified=strata.split_changed,
        differs_by_label=strata.differs_by_label,
        within_labels=strata.within_labels,
        compared=strata.compared,
        dispersion=dispersion,
        variance_removed=removed,
        balance_p_value=adjustment and adjustment.balance_p_value,
        open_windows=strata.open_windows,
    )


class _Stratification:
    """The arms' means, standardised over the days or labels between which the split differs.

    Arms that no stratum has in common keep their totals, and their verdict is withheld.
    """

    def __init__(self, archive: Archive, whole: Likelihood | None) -> None:
        self._archive, self._whole = archive, whole
        self._days = archive.days and Strata.of(archive, archive.days)
        self._labels = archive.parts and Strata(archive, archive.parts.cells)
        self.means, self.compared = ArmMeans.of(archive.arms), archive.arms.count
        self.standardised = np.zeros(len(archive.arms), dtype=bool)
        self.split_changed = self.differs_by_label = self.within_labels = None
        if self._days is not None:
            self.split_changed = self._days.split_changed()
            if whole is not None and whole.stratified is not None:
                self.split_changed |= whole.stratified
            unmatched = self.split_changed & ~self._standardise(self._days, self.split_changed)
            self.compared = np.where(unmatched[archive.experiment], 0.0, self.compared)
        if self._labels is not None:
            self.differs_by_label = self._labels.split_differs_within_days()
            self.within_labels = self._standardise(self._labels, self.differs_by_label)
        self.open_windows = None
        if archive.cohorts is not None:
            of_whole = whole.open_windows if whole else None
            self.open_windows = OpenWindows(archive, archive.cohorts, of_whole)
            self._weight(self.open_windows, archive.cohorts)

    def _standardise(self, strata: Strata, wanted: Mask) -> Mask:
        """Compare the wanted experiments within these strata, and say which could be."""
        if not wanted.any():
            return wanted
        within = strata.standardised()
        matched = wanted & (within.size[self._archive.controls] > 0)
        self._take(within, matched)
        return matched

    def _take(self, means: ArmMeans, experiments: Mask) -> None:
        arms = experiments[self._archive.experiment]
        fields = zip(means, self.means, strict=True)
        self.means = ArmMeans(*(np.where(arms, new.T, old.T).T for new, old in fields))
        self.compared = np.where(arms, means.size, self.compared)
        self.standardised |= arms

    def _weight(self, windows: OpenWindows, cohorts: Cohorts) -> None:
        """Allow for open windows, whose outcomes so far favour a change that hurries people."""
        archive, is_open = self._archive, windows.use != Use.NONE_IS_OPEN
        if not is_open.any():
            return
        by_day, by_label = (_or_none(archive, x) for x in (self.split_changed, self.within_labels))
        compared, means = self.compared, windows.means(by_day, by_label)
        self._take(means, is_open)
        # Arms that are only waiting have days in common all the same.
        is_waiting = sum_by(archive.experiment, windows.waiting, len(archive)) > 0
        self.compared = np.where(is_waiting[archive.experiment], compared, self.compared)
        # Nor can such days' lifts be expected to agree with the others'.
        first_open, still_open = np.full(len(archive), np.inf), cohorts.select(~cohorts.is_closed)
        np.minimum.at(first_open, archive.experiment[still_open.arm], still_open.day)
        first_open = first_open[archive.experiment]
        if days := archive.days:
            self._days = Strata(archive, days.select(days.day < first_open[days.arm]))
        if parts := archive.parts:
            cells = parts.cells
            self._labels = Strata(archive, cells.select(parts.day < first_open[cells.arm]))

    def dispersion(self, form: LinearForm, mean: Array) -> Array | None:
        """Each experiment's factor on its variances, which is one unless its days disagree."""
        if self._days is None:
            return None
        factor = _overdispersion(self._days, form, mean)
        if self._labels is not None and self.within_labels is not None and self.within_labels.any():
            # Days that differ only in their mix of labels agree once that is allowed for.
            of_labels = np.minimum(factor, _overdispersion(self._labels, form, mean))
            factor = np.where(self.within_labels, of_labels, factor)
        if self._whole is not None and self._whole.dispersion is not None:
            factor = np.maximum(factor, self._whole.dispersion)
        return factor


def _or_none(archive: Archive, experiments: Mask | None) -> Mask:
    return np.zeros(len(archive), dtype=bool) if experiments is None else experiments


def unit_values(archive: Archive) -> tuple[Array, Array]:
    """Each arm's metric as observed, and the variance of one unit."""
    means = ArmMeans.of(archive.arms)
    form = LinearForm.of_metric(means, archive.is_ratio)
    return form.value(means), form.variance(means) * archive.arms.count


def _paired(kind: type[Pairs], archive: Archive, first: Array, second: Array) -> Pairs:
    controls, treatments = archive.their_controls, archive.treatments
    return kind(first[controls], second[controls], first[treatments], second[treatments])


def _of_difference(archive: Archive, variance: Array) -> Array:
    return variance[archive.treatments] + variance[archive.their_controls]


def _overdispersion(strata: Strata, form: LinearForm, mean: Array) -> Array:
    """Each experiment's factor on its variances, which is one unless its strata disagree."""
    found = strata.dispersion(form, mean)
    excess = found.statistic / np.maximum(found.degrees, 1)
    excess *= _student_factor(np.maximum(found.degrees, _FEWEST_DEGREES))
    return np.where(found.beyond_chance, excess, 1.0)


def _as_counts(archive: Archive, found: Estimates, altered: Mask, widening: Array) -> Pairs:
    """Effective counts, as survey statistics has them: the visitors over the design effect."""
    arms, rate = archive.arms, found.mean.clip(0, 1)
    spread = rate * (1 - rate)
    known = (found.variance > 0) & (spread > 0)
    effective = np.where(known, spread / np.where(known, found.variance, 1), found.size)
    visitors = np.where(altered, effective, arms.count) / widening
    conversions = np.where(altered, rate * effective, arms.total[:, 0]) / widening
    return _paired(CountPairs, archive, conversions, visitors)


def _as_means(archive: Archive, found: Estimates, widening: Array) -> Pairs:
    """An arm with a size of zero is made to say nothing, and so is every arm of such a control."""
    experiment, controls, mean = archive.experiment, archive.controls, found.mean
    variance, arm_counts = np.empty(len(mean)), np.bincount(experiment)
    for count in set(arm_counts.tolist()):
        arms = controls[arm_counts == count, None] + np.arange(count)
        variance[arms] = widened_for_small_arms(mean[arms], found.variance[arms], found.size[arms])
    variance *= widening
    if not found.size.all():
        silent = found.size[controls] == 0
        control = np.where(silent, 1.0, mean[controls])[experiment]
        unknown = silent[experiment] | (found.size == 0)
        mean = np.where(unknown, control, mean)
        variance = np.where(unknown, _UNKNOWN * control**2, variance)
        variance[controls[silent]] = _KNOWN
    return _paired(MeanPairs, archive, mean, variance)


def _size_of_ratio(archive: Archive, size: Array) -> Array:
    """Where few units hold the denominator, Kish's effective number of them."""
    squared_mean = archive.arms.mean[:, 1] ** 2
    share = squared_mean / np.maximum(squared_mean + archive.arms.covariance[:, 1, 1], TINY)
    effective = np.maximum(size * share, np.minimum(size, 1))
    return np.where(share < _SPARSE_DENOMINATOR, effective, size)


def _with_null_variances(archive: Archive, found: Estimates) -> MeanPairs:
    """Each arm gets at least the variance that it would have if the two arms' units were shuffled.

    An arm's own is zero, or far too small, if it happens to have missed the rare or large values.
    """
    both = np.c_[archive.their_controls, archive.treatments]
    mean, variance, size = found.mean[both], found.variance[both], np.maximum(found.size[both], 1)
    units = size.sum(axis=1, keepdims=True)
    centre = (size * mean).sum(axis=1, keepdims=True) / units
    squares = (size * (size * variance + (mean - centre) ** 2)).sum(axis=1, keepdims=True)
    # As if one more unit had a zero, so that a few equal values prove nothing.
    shuffled = (squares + centre**2) / units / size
    variance = np.maximum(widened_for_small_arms(mean, variance, size), shuffled)
    return MeanPairs(mean[:, 0], variance[:, 0], mean[:, 1], variance[:, 1])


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
    factor[few] = _student_factor(degrees[few])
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


def _student_factor(degrees: Array) -> Array:
    """The factor on a variance that gives a Gaussian the 95% interval of Student's t."""
    factor: Array = (special.stdtrit(degrees, 0.975) / special.ndtri(0.975)) ** 2
    return factor


def _faults_of(
    archive: Archive,
    means: ArmMeans,
    unadjusted_variance: Array,
    found: Estimates,
    adjustment: Adjustment | None,
) -> tuple[dict[int, Fault], Mask]:
    """Each experiment's most basic fault, naming the first arm that has it, and all faulty arms."""
    faults = _controls_near_zero(archive, found) if archive.kind == "continuous" else {}
    faulty = np.zeros(len(archive.arms), dtype=bool)
    faulty[archive.controls[list(faults)]] = True
    for arms, fault in _arm_faults(archive, means, unadjusted_variance, found, adjustment):
        faulty |= arms
        for arm in arms.nonzero()[0][::-1].tolist():
            experiment = int(archive.experiment[arm])
            faults[experiment] = fault._replace(arm=arm - int(archive.controls[experiment]))
    return faults | _without_visitors(archive), faulty


def _arm_faults(
    archive: Archive,
    means: ArmMeans,
    unadjusted_variance: Array,
    found: Estimates,
    adjustment: Adjustment | None,
) -> Iterator[tuple[Mask, Fault]]:
    """Each kind of fault with the arms that have it, the most basic last."""
    metric, present = archive.metric, means.size > 0
    if adjustment is not None and metric is not None:
        message = (
            "The covariates give the metric exactly in the arm {arm}: one of them is the outcome "
            "itself, so drop it."
        )
        yield (found.variance == 0) & (unadjusted_variance > 0), Fault(0, message, False)
        # The variables that mark missing values come last, and may be constant or alike.
        for place, name in reversed(list(enumerate(metric.covariates))):
            for flags, what in (
                (adjustment.collinear, "is a linear function of the other covariates"),
                (adjustment.constant, "is constant within each arm"),
            ):
                message = f"The covariate {name!r} {what}, so it adds nothing: drop it."
                yield flags[archive.experiment, place], Fault(0, message, False)
    if archive.kind == "continuous":
        message = "The arm {arm} has no variance (its sd is 0), so its mean cannot be weighed."
        advice = "Check the metric, or gather more data."
        yield present & (unadjusted_variance == 0), Fault(0, message, advice=advice)
        message = "The number of visitors in {arm} must be at least 2 for a mean, not 1."
        yield archive.arms.count == 1, Fault(0, message)
    if archive.is_ratio and metric is not None:
        message = (
            f"The denominator {metric.per!r} sums to zero in the arm {{arm}}, so the ratio is "
            "undefined."
        )
        yield present & (means.mean[:, 1] == 0), Fault(0, message, False)
    if archive.quantile_doubt is not None and metric is not None and metric.quantile:
        yield from _quantile_faults(archive.quantile_doubt, metric.quantile)


def _quantile_faults(doubt: Index, level: float) -> Iterator[tuple[Mask, Fault]]:
    what, tail = words.percentile(level), min(level, 1 - level)
    message = (
        f"Too few rows of the arm {{arm}} lie beyond its {what} to judge it: that takes "
        f"{FEWEST_BEYOND}, out of {FEWEST_BEYOND / tail:,.0f}."
    )
    advice = "Gather more data, or take a quantile nearer to the median."
    yield doubt == Doubt.FEW_BEYOND, Fault(0, message, advice=advice)
    message = (
        f"The {what} of the arm {{arm}} has too many ties to judge: at least "
        f"{words.stated(tail)} of its rows have that one value."
    )
    advice = "Take another quantile, or the share beyond a value, as with the metric 'x>500'."
    yield doubt == Doubt.TIES, Fault(0, message, advice=advice)


def _controls_near_zero(archive: Archive, found: Estimates) -> dict[int, Fault]:
    """The experiments whose control has no sure sign."""
    mean, variance, size = (values[archive.controls] for values in found)
    unclear = ((size > 0) & ~is_clearly_nonzero(mean, variance)).nonzero()[0].tolist()
    if unclear and archive.without_outliers is not None:
        # Where only its outliers make a mean unclear, they are a finding and not a fault.
        remaining = likelihood_of(archive.without_outliers).faults
        unclear = [experiment for experiment in unclear if experiment in remaining]
    return {
        experiment: Fault(
            0,
            f"The mean of the control {{arm}} is {mean[experiment]:.4g} with a standard error of "
            f"{variance[experiment] ** 0.5:.4g}, so it is not clearly positive or negative and a "
            "relative lift means nothing.",
            advice="Gather more data or, if a few huge values make the noise, winsorise with "
            "--cap 99.9% (cap=0.999 in Python).",
        )
        for experiment in unclear
    }


def _still_waiting(archive: Archive, arms: Mask) -> dict[int, Fault]:
    """The experiments with an arm in which too few have completed the window."""
    message = (
        f"Fewer than {FEWEST_CLOSED} users of {{arm}} have completed the window, so its last part "
        "cannot be measured yet."
    )
    experiments = archive.experiment[arms]
    places = arms.nonzero()[0] - archive.controls[experiments]
    pairs = reversed(list(zip(experiments.tolist(), places.tolist(), strict=True)))
    return {experiment: Fault(arm, message) for experiment, arm in pairs}


def _without_visitors(archive: Archive) -> dict[int, Fault]:
    """The experiments in which every arm is empty."""
    if np.count_nonzero(archive.arms.count) == len(archive.arms):
        return {}
    empty = sum_by(archive.experiment, archive.arms.count, len(archive)) == 0
    return dict.fromkeys(empty.nonzero()[0].tolist(), Fault(0, "No arm has any visitors."))
