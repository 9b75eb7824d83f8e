"""From cells to an archive of experiments, each control first."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import pandas as pd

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
from bettest.evidence.quantiles import Curve
from bettest.readers.cells import (
    Cells,
    check_segments,
    first_of_each,
    number_groups,
    number_rows,
    without_rounding,
)
from bettest.readers.options import ArchiveOptions
from bettest.readers.parsing import natural_order, text_of, tidy_labels
from bettest.readers.times import MAX_DAYS
from bettest.values.distribution import Index, Mask
from bettest.values.errors import BettestError, option

# A variance under this share of the squared mean is the rounding of sums of one constant.
_ROUNDING = 1e-22


class Assembly:
    """Cells pooled into arms.

    Attributes:
        of_cell: Each cell's arm. Arms are in order of appearance, whether usable or not.
        totals: Each arm's moments.
        usable: The sound arms that have a sound partner, in the order of the archive.
    """

    # The work is done on arrays: an overview assembles hundreds of small frames, and each step
    # on one of those takes pandas a hundred times as long.
    def __init__(self, cells: Cells, options: ArchiveOptions, *, many: bool) -> None:
        self.cells, frame = cells, cells.frame
        self._frame, self._options = frame, options
        whose = ["owner", "is_control"] if "is_control" in frame else ["experiment", "arm"]
        self.of_cell = number_groups(frame, whose)
        self._counts = np.ones(len(frame), dtype=bool)
        if "other_arm" in frame:
            self._counts = frame["other_arm"].to_numpy() == ""
        self._first = first = first_of_each(self.of_cell)
        self._of_arm = experiment = frame["experiment"].to_numpy()[first]
        self._names = np.asarray(frame["arm"].array[first], dtype=object)
        self._is_unknown = self._with_unknown_outcomes()
        known = cells.moments.only(self._counts & ~self._is_unknown)
        self.totals = self._pooled(known, self.of_cell, len(first))
        of_cells: dict[int, str] = {}
        written = frame["problem"].to_numpy()
        for cell in pd.notna(written).nonzero()[0]:
            of_cells.setdefault(self.of_cell[cell], written[cell])
        if not many:
            _raise_first(of_cells)
            check_arm_count(len(first), self._names[:5].tolist())
        is_control = self._are_controls(many)
        controls = np.full(experiment.max() + 1, -1)
        controls[experiment[is_control]] = is_control.nonzero()[0]
        sizes = np.bincount(experiment)[experiment]
        self._control = np.where(sizes > 1, controls[experiment], -1)
        self._problems = self._problems_of_arms(sizes) | of_cells
        if not many:
            _raise_first(self._problems)

        is_sound = self._control >= 0
        is_sound[list(self._problems)] = False
        is_sound &= is_sound[self._control]
        is_sound &= np.bincount(experiment, is_sound)[experiment] > 1
        sound = is_sound.nonzero()[0]
        self.usable = sound[np.lexsort((~is_control[sound], experiment[sound]))]
        self._experiment = np.cumsum(is_control[self.usable]) - 1

    @cached_property
    def arms(self) -> pd.DataFrame:
        """Each arm's `experiment`, its name as `arm`, its first `cell` and any `problem`.

        `control` is the place of its control, which is its own for a control and -1 for none.
        """
        return (
            self._frame.take(self._first)
            .reset_index(drop=True)
            .assign(
                cell=self._first,
                control=self._control,
                problem=pd.Series(self._problems, dtype=object),
            )
        )

    def _with_unknown_outcomes(self) -> Mask:
        """The cells whose window is open, if they say nothing until it closes.

        While an arm has too few others to be analyzed they stay, and the experiment waits.
        """
        cohorts = self.cells.cohorts
        if cohorts is None or len(cohorts.ages) > 1:
            return np.zeros(len(self._frame), dtype=bool)
        closed = np.bincount(self.of_cell, cohorts.moments.count * cohorts.is_closed * self._counts)
        waits = np.isin(self._of_arm, self._of_arm[closed < 2])
        return np.asarray(~cohorts.is_closed & ~waits[self.of_cell])

    @property
    def names(self) -> list[str]:
        """Those of the archive's arms."""
        return list(self._names[self.usable])

    @property
    def places(self) -> Index:
        """Each arm's place in the archive, or -1."""
        places = np.full(len(self._names), -1)
        places[self.usable] = np.arange(len(self.usable))
        return places

    def archive(self) -> Archive:
        """The usable arms, with all that findings may take a second look at."""
        frame, place = self._frame, np.where(self._counts, self.places[self.of_cell], -1)
        archive, experiment = self._archive(place, self._experiment), self._experiment
        if "outlier" in frame:
            rest = self._archive(np.where(frame["outlier"], -1, place), experiment)
            archive = replace(archive, without_outliers=rest)
        if "other_arm" in frame:
            named = pd.Series(self.places, self.arms.set_index(["experiment", "arm"]).index)
            other = named.reindex(frame.set_index(["experiment", "other_arm"]).index, fill_value=-1)
            either = self.places[self.of_cell], np.where(self._counts, place, other)
            archive = replace(
                archive, with_movers=tuple(self._archive(one, experiment) for one in either)
            )
        if (trigger := self.cells.trigger) is not None:
            theirs = self._of_arm[self.usable[archive.controls]]
            archive = replace(archive, trigger_differs=trigger.differs[theirs])
        return archive

    def breakdowns(self) -> Iterator[Breakdown]:
        """For each column of segments in one experiment, an archive with an experiment a value."""
        place, size = self.places[self.of_cell], len(self.usable)
        for column in self.cells.keys.segments:
            labels = self._labels(column)
            present = labels[self._counts].unique()
            values = sorted(present, key=lambda value: (not value, natural_order(value)))
            cell = np.where(self._counts, pd.Index(values).get_indexer(labels) * size + place, -1)
            archive = self._archive(cell, np.arange(len(values)).repeat(size), column)
            yield Breakdown(column, tuple(values), replace(archive, parts=None))

    def _labels(self, name: str) -> pd.Series:
        cells = self.cells.labels[name].reset_index(drop=True)
        if name in self.cells.keys.segments:
            check_segments(name, cells.nunique())
        return tidy_labels(cells, keep_na=True)

    def tails(self) -> dict[str, Curve]:
        """For a quantile metric of one experiment, the distribution in each arm that has one."""
        if not self.cells.quantiles:
            return {}
        curves = self.cells.quantiles[""].curve
        is_used = self._counts & ~self._is_unknown
        cells = zip(self._frame["arm"], curves, is_used, strict=True)
        return {name: curve for name, curve, used in cells if used and curve}

    def _archive(self, arm: Index, experiment: Index, segments: str = "") -> Archive:
        """Pool the cells by `arm`, which is -1 for those that are left out.

        Within the values of a column of `segments`, each has its own quantiles.
        """
        cells = self.cells
        if quantiles := cells.quantiles.get(segments):
            moments = quantiles.moments
            cohorts = cells.cohorts and replace(cells.cohorts, moments=moments)
            cells = replace(cells, moments=moments, cohorts=cohorts)
        cohorts = cells.cohorts and replace(cells.cohorts, arm=arm, stratum=self._strata)
        cohorts = cohorts and cohorts.select(arm >= 0)
        arm = np.where(self._is_unknown, -1, arm)
        used = arm >= 0
        totals = self._pooled(cells.moments[used], arm[used], len(experiment))
        days, day = None, np.full(len(arm), np.nan)
        if "day" in self._frame:
            day = self._frame["day"].to_numpy(float)
            if len(np.unique(day[~np.isnan(day)])) <= MAX_DAYS:
                days = self._days(cells, arm, day)._replace(dated=cells.dated)
        parts = None
        if columns := (*cells.keys.segments, *cells.keys.add_over):
            labelled = self._days(cells, arm, self._strata.astype(float))
            parts = Parts(
                columns, labelled, day[first_of_each(self._strata)][labelled.day.astype(int)]
            )
        described = cells.kind, totals, experiment, cells.metric, cells.covariates
        doubt = None
        if quantiles:
            doubt = np.zeros(len(experiment), dtype=np.intp)
            np.maximum.at(doubt, arm[used], quantiles.doubt[used])
        return Archive(*described, days=days, parts=parts, cohorts=cohorts, quantile_doubt=doubt)

    @cached_property
    def _strata(self) -> Index:
        """A number for each cell's combination of labels and day."""
        keys = self.cells.keys
        labels = (self._labels(name).array for name in (*keys.segments, *keys.add_over))
        return number_rows(number_groups(self._frame, ["day"] * ("day" in self._frame)), *labels)

    def _days(self, cells: Cells, arm: Index, day: np.ndarray) -> Days:
        used = arm >= 0
        arm, day = arm[used], day[used]
        group = number_rows(arm, day)
        first = first_of_each(group)
        own = cells.moments if cells.daily is None else cells.daily
        moments = self._pooled(own[used], group, len(first))
        return Days(arm[first], day[first], moments, False, cells.daily is not None)

    def _pooled(self, moments: Moments, group: Index, groups: int) -> Moments:
        if len(group) == groups and np.bincount(group).max(initial=1) == 1:
            return moments[np.argsort(group)]
        pooled = moments.pool(group, groups)
        if self.cells.kind == "conversions" and not self.cells.covariates:
            return Moments.of_counts(pooled.total[:, 0], pooled.count)
        return without_rounding(pooled, _ROUNDING * pooled.total * pooled.mean)

    def _are_controls(self, many: bool) -> Mask:
        """Which arms are controls, each judged among the arms of its own experiment."""
        experiment, given = self._of_arm, self._options.get("control")
        if "is_control" in self._frame:
            return np.asarray(self._frame["is_control"], dtype=bool)[self._first]
        if self._options.get("first_is_control"):
            return ~np.asarray(pd.Index(experiment).duplicated())
        codes, names = pd.factorize(self._names, use_na_sentinel=False)
        every, column = names.tolist(), self.cells.keys.variant or ""
        if given is not None:
            whole = text_of(given).removesuffix(".0")
            control = find_control(every, whole if whole in every else text_of(given))
            return np.isin(codes, [place for place, name in enumerate(every) if name == control])
        find = cache(lambda *own: find_control(own, column=column))
        found: Mask = np.array([find(name) is not None for name in every])[codes]
        # Only a name such as holdout, or a second candidate, needs a look at the whole experiment.
        is_rival = found | np.array([may_be_control(name) for name in every])[codes]
        contested = (np.bincount(experiment, is_rival * (2 - found))[experiment] > 1).nonzero()[0]
        if len(contested):
            for own in pd.Index(contested).groupby(experiment[contested]).values():
                found[own] = self._names[own] == find(*self._names[own])
        if not found.any():
            hint = " If each experiment lists it first, give --first-is-control." * many
            raise BettestError(f"{which_control(every)}{hint}")
        return found

    def _problems_of_arms(self, sizes: Index) -> dict[int, str]:
        """What is wrong with arms whose rows are each sound."""
        names, totals, problems = self._names, self.totals, {}
        given = self._options.get("control")
        control = "the control" if given is None else repr(str(given))
        lacks = f"No arm of this experiment is {control}: name it with {option('control')}."
        for place in (self._control < 0).nonzero()[0].tolist():
            is_alone = sizes[place] == 1
            problems[place] = _complaint(check_arm_count, 1, [names[place]]) if is_alone else lacks
        for place in np.unique(self._control[(self._control >= 0) & (sizes > MAX_ARMS)]).tolist():
            problems[place] = f"The experiment has more arms than the limit of {MAX_ARMS}."
        count, total = totals.count, totals.total[:, 0]
        is_counted = self.cells.kind == "conversions"
        is_suspect = (count > MAX_VISITORS) | ~np.isfinite(totals.comoment[:, 0, 0])
        for place in (is_suspect | (is_counted & (total > count))).nonzero()[0].tolist():
            own = totals[[place]]
            figures: Counts | Measurements = Counts(total[place], count[place])
            if not is_counted:
                figures = Measurements(count[place], own.mean[0, 0], own.covariance[0, 0, 0] ** 0.5)
            problems.setdefault(place, _complaint(checked_arm, names[place], figures))
        return problems


def _raise_first(problems: Mapping[int, str]) -> None:
    """In a single experiment, any problem is an error."""
    if problems:
        raise BettestError(problems[min(problems)])


def _complaint(check: Callable[..., object], *arguments: object) -> str:
    """What a check on one experiment says, as an archive words it too."""
    try:
        check(*arguments)
    except BettestError as error:
        return str(error)
    return ""
