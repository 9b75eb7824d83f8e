"""Groups of units as an archive: each experiment's arms, with its control first."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from bettest.evidence.archive import Archive, Days, Parts
from bettest.evidence.arms import (
    MAX_ARMS,
    MAX_VISITORS,
    Counts,
    Measurements,
    check_arm_count,
    checked_arm,
    find_control,
    may_be_control,
    which_control,
)
from bettest.evidence.experiment import Breakdown
from bettest.evidence.moments import Moments
from bettest.readers.cells import Codes, label_of, natural_order
from bettest.readers.groups import Groups, Labels, number_groups, raise_first, without_spread
from bettest.readers.request import Request
from bettest.values.distribution import Mask
from bettest.values.errors import BettestError, option
from bettest.values.findings import finding

MAX_DAYS = 5000
# A variance under this share of the squared mean is the rounding of sums of one constant.
_ROUNDING = 1e-22


@dataclass(frozen=True, eq=False)
class Arms:
    """Every arm that the groups have, in order of appearance, whether it can be analyzed or not."""

    of_group: Codes
    first_group: Codes
    experiment: Codes
    labels: Labels
    totals: Moments
    control: Codes  # the arm that each is compared with: itself for a control, and -1 for none
    problems: dict[int, str]

    @property
    def is_control(self) -> Mask:
        """Which arms are controls."""
        mask: Mask = self.control == np.arange(len(self.control))
        return mask

    def usable(self) -> Codes:
        """The sound arms that have a sound partner, by experiment and each control first."""
        sound = self.control >= 0
        sound[list(self.problems)] = False
        sound &= sound[self.control]
        sound &= np.bincount(self.experiment, sound)[self.experiment] > 1
        arms = sound.nonzero()[0]
        return arms[np.argsort(2 * self.experiment[arms] + ~self.is_control[arms], kind="stable")]


def find_arms(groups: Groups, request: Request) -> Arms:
    """Pool the groups into arms, and find each experiment's control and what is wrong with it."""
    which = groups.arms.codes if groups.treatment is None else groups.treatment + 1
    arm, first = number_groups(groups.experiment, which)
    experiment, labels = groups.experiment[first], groups.arms.take(first)
    totals = _pool(groups, groups.moments, arm, len(first))
    sizes = np.bincount(experiment)[experiment]
    problems = {
        int(arm[group]): text for group, text in sorted(groups.problems.items(), reverse=True)
    }
    if not request.archive:
        raise_first(groups.problems)
        check_arm_count(len(first), [labels.names[code] for code in labels.codes[:5]])

    is_control = _are_controls(groups, request, labels, experiment, first)
    controls = np.full(len(first), -1)
    controls[experiment[is_control]] = is_control.nonzero()[0]
    control = np.where(sizes > 1, controls[experiment], -1)
    name = "the control" if request.control is None else repr(str(request.control))
    for place in (control < 0).nonzero()[0].tolist():
        problems.setdefault(
            place,
            f"No arm of this experiment is {name}: name it with {option('control')}."
            if sizes[place] > 1
            else _complaint(check_arm_count, 1, [labels.names[labels.codes[place]]]),
        )
    for place in (is_control & (sizes > MAX_ARMS)).nonzero()[0].tolist():
        problems[place] = f"The experiment has more arms than the limit of {MAX_ARMS}."
    problems = _impossible_arms(groups, labels, totals) | problems
    return Arms(arm, first, experiment, labels, totals, control, problems)


def _complaint(check: Callable[..., object], *arguments: object) -> str:
    """What a check on one experiment says, as an archive words it too."""
    try:
        check(*arguments)
    except BettestError as error:
        return str(error)
    return ""


def _impossible_arms(groups: Groups, labels: Labels, totals: Moments) -> dict[int, str]:
    """The problems of arms whose rows are each sound."""
    count, total = totals.count, totals.total[:, 0]
    suspects = (count > MAX_VISITORS) | ~np.isfinite(totals.comoment[:, 0, 0])
    if groups.kind == "conversions":
        suspects |= total > count
    problems = {}
    for place in suspects.nonzero()[0].tolist():
        arm = totals[[place]]
        figures = Measurements(count[place], arm.mean[0, 0], arm.covariance[0, 0, 0] ** 0.5)
        checked = Counts(total[place], count[place]) if groups.kind == "conversions" else figures
        problems[place] = _complaint(checked_arm, labels.names[labels.codes[place]], checked)
    return problems


def _are_controls(
    groups: Groups, request: Request, labels: Labels, experiment: Codes, first: Codes
) -> Mask:
    """Which arms are controls, each judged among the arms of its own experiment."""
    if groups.treatment is not None:
        return groups.treatment[first] < 0
    if request.first_is_control:
        found = np.zeros(len(first), dtype=bool)
        found[number_groups(experiment)[1]] = True
        return found
    codes, names = labels
    used = [names[code] for code in np.unique(codes)]
    column = groups.keys.variant or ""
    if request.control is not None:
        named = find_control(used, label_of(request.control, names))
        return np.isin(codes, names.index(named or ""))
    find = cache(lambda *arms: find_control(arms, column=column))
    found = np.array([find(name) is not None for name in names])[codes]
    # Only a second candidate, or a name such as holdout, can change an experiment's choice.
    rivals = found | np.array([may_be_control(name) for name in names])[codes]
    rivals_by_experiment: dict[int, dict[str, int]] = {}
    for arm in (rivals & (np.bincount(experiment, rivals)[experiment] > 1)).nonzero()[0].tolist():
        rivals_by_experiment.setdefault(experiment[arm], {})[names[codes[arm]]] = arm
    for contest in rivals_by_experiment.values():
        for name, arm in contest.items():
            found[arm] = name == find(*contest)
    if not found.any():
        hint = " If each experiment lists it first, give --first-is-control."
        raise BettestError(f"{which_control(used)}{hint if request.archive else ''}")
    return found


def build_archive(groups: Groups, arms: Arms, usable: Codes) -> Archive:
    """The archive of the `usable` arms."""
    place = np.full(len(arms.experiment), -1)
    place[usable] = np.arange(len(usable))
    experiment = np.cumsum(arms.is_control[usable]) - 1
    with_days = _check_days(groups, place[arms.of_group] >= 0)
    trimmed = None
    if groups.without_outliers is not None:
        rest = replace(groups, moments=groups.without_outliers)
        trimmed = _archive(rest, place[arms.of_group], experiment, with_days)
    whole = _archive(groups, place[arms.of_group], experiment, with_days, arms.totals[usable])
    parts = None
    if groups.parts is not None:
        columns, labels = groups.parts
        by_label = replace(groups, day=labels.astype(float), dated=False, daily=None)
        cells = _archive(by_label, place[arms.of_group], experiment, True, whole.arms).days
        parts = None if cells is None else Parts(columns, cells)
    return replace(whole, without_outliers=trimmed, parts=parts)


def build_breakdowns(groups: Groups, arms: Arms, usable: Codes, whole: Archive) -> list[Breakdown]:
    """For each column of segments in one experiment, an archive with an experiment a value."""
    place = np.argsort(usable)[arms.of_group]
    breakdowns = []
    for column, (codes, names) in groups.segments.items():
        present = sorted(
            np.unique(codes).tolist(),
            key=lambda code: (not names[code], natural_order(names[code])),  # blanks last
        )
        value = np.zeros(len(names), dtype=np.int64)
        value[present] = np.arange(len(present))
        experiment = np.arange(len(present)).repeat(len(usable))
        cells = value[codes] * len(usable) + place
        archive = _archive(groups, cells, experiment, whole.days is not None)
        breakdowns.append(Breakdown(column, tuple(names[code] for code in present), archive))
    return breakdowns


def _check_days(groups: Groups, used: Mask) -> bool:
    """Whether to keep a course by day. Any users with no date are reported."""
    if groups.day is None:
        return False
    undated = np.isnan(groups.day) & used
    if units := groups.moments.count[undated].sum():
        groups.remarks.findings.append(
            finding("missing_dates", column=groups.keys.date, units=units)
        )
        groups.remarks.concerns["missing_dates"] = undated
    if len(np.unique(groups.day)) > MAX_DAYS:
        groups.remarks.notes.append(
            f"There is no course by day, since there are over {MAX_DAYS:,} days."
        )
        return False
    return True


def _archive(
    groups: Groups, arm: Codes, experiment: Codes, with_days: bool, totals: Moments | None = None
) -> Archive:
    """Pool the groups by `arm`, which is -1 for those that are left out."""
    used = arm >= 0
    if totals is None:
        totals = _pool(groups, groups.moments[used], arm[used], len(experiment))
    days = None
    if with_days:
        assert groups.day is not None
        cell, first = number_groups(arm[used], groups.day[used])
        daily = groups.moments if groups.daily is None else groups.daily
        moments = _pool(groups, daily[used], cell, len(first))
        day, running = groups.day[used][first], groups.daily is not None
        days = Days(arm[used][first], day, moments, groups.dated, running)
    return Archive(groups.kind, totals, experiment, groups.metric, groups.covariates, days)


def _pool(groups: Groups, moments: Moments, cell: Codes, cells: int) -> Moments:
    if len(cell) == cells and (cell[1:] > cell[:-1]).all():
        return moments
    pooled = moments.pool(cell, cells)
    if groups.kind == "conversions" and not groups.covariates:
        return Moments.of_counts(pooled.total[:, 0], pooled.count)
    squares = np.abs(np.einsum("cvv->cv", pooled.comoment))
    return without_spread(pooled, squares <= _ROUNDING * pooled.total * pooled.mean)
