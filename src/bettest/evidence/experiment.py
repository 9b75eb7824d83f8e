"""An archive with the names that users gave it: one experiment, or a table of many comparisons."""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bettest.evidence.archive import Archive, Kind
from bettest.evidence.arms import (
    Arm,
    Counts,
    LiftEstimate,
    Measurements,
    check_arm_count,
    checked_arm,
    control_of_listed,
)
from bettest.evidence.likelihood import Fault, Likelihood, likelihood_of, unit_values
from bettest.evidence.moments import Moments
from bettest.evidence.open_windows import day_of_first_verdict
from bettest.evidence.pairs import Pairs, single_pairs
from bettest.evidence.quantiles import Curve
from bettest.values.distribution import Index
from bettest.values.errors import BettestError, finite, positive
from bettest.values.findings import Finding
from bettest.values.frozen import FrozenMapping
from bettest.values.metric import Metric
from bettest.values.window import Window

Day = datetime.date | float
_EPOCH = datetime.date(1970, 1, 1)
_RECENT_DAYS = 7


class Snapshot(NamedTuple):
    """The running totals of each arm at the end of a day: a date, or days since the start."""

    day: Day
    arms: Mapping[str, Arm]


class Breakdown(NamedTuple):
    """An experiment by the values of one column. Each value is an experiment with all the arms."""

    column: str
    values: tuple[str, ...]  # "" stands for a blank
    archive: Archive


class FollowUp(NamedTuple):
    """How far an experiment's users are through its metric's window."""

    window: Window
    as_of: str | None
    closed: tuple[int, ...]  # in each arm, the users who have completed it
    still_open: tuple[int, ...]
    first_verdict: Day  # the day by whose end enough had completed it, or will have
    days_to_verdict: float  # zero once they have


class Trigger(NamedTuple):
    """What users did to meet the change, and the same metric over all who were assigned."""

    condition: str
    everyone: "Experiment"


@dataclass(frozen=True, eq=False, repr=False)
class Experiment(Mapping[str, Arm]):
    """The data of one experiment on one metric, as `read_experiment` returns them.

    It is a read-only mapping from each arm's name to its totals, the control first.

    Attributes:
        names: The arms' names, the control first.
        archive: The moments that the analysis works from.
        notes: What was read as what.
        findings: Rows and users that were left out, and why.
        files: The files that it was read from.
        breakdowns: The same data by each column of segments.
        as_of: The end of the data, if the metric has a window or one was given.
        trigger: If only users who met a trigger were kept, that and the data of all users.
        tails: For a quantile metric, each arm's distribution.

    Examples:
        >>> import bettest as bt
        >>> data = bt.read_experiment("examples/checkout.csv")
        >>> list(data), data["control"].visitors
        (['control', 'treatment'], 50000)
    """

    names: tuple[str, ...]
    archive: Archive
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    files: tuple[Path, ...] = ()
    breakdowns: tuple[Breakdown, ...] = ()
    # A scorecard goes on with a metric that has too little data, where an analysis refuses it.
    may_wait: bool = False
    # Dated totals show the test as it stood on each day. Users' rows hold outcomes as known now.
    has_history: bool = False
    as_of: str | None = None
    trigger: Trigger | None = None
    tails: Mapping[str, Curve] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Results work from these when they are first asked, so nobody may change them meanwhile.
        arms = self.archive.arms
        for array in (arms.count, arms.total, arms.comoment, self.archive.experiment):
            array.setflags(write=False)

    @classmethod
    def of_arms(cls, arms: Mapping[Any, object], control: object = None) -> Self:
        """Check arms that a user listed. The control is the one so named, or else the first."""
        named = {str(name): arm for name, arm in arms.items()}
        if len(named) < len(arms):
            raise BettestError(f"Two of the arms {list(arms)} have the same name: rename one.")
        check_arm_count(len(named), list(named))
        first = control_of_listed(list(named), control)
        checked = {name: checked_arm(name, arm) for name, arm in {first: None, **named}.items()}
        kinds = {type(arm) for arm in checked.values()}
        if len(kinds) > 1:
            raise BettestError("Some arms hold conversions and some means: give one kind.")
        columns, experiment = zip(*checked.values(), strict=True), np.zeros(len(named), np.intp)
        if Counts in kinds:
            archive = Archive("conversions", Moments.of_counts(*columns), experiment)
        else:
            archive = Archive("continuous", Moments.of_means(*columns), experiment)
        return cls(tuple(checked), archive)

    @property
    def kind(self) -> Kind:
        """Either "conversions" or "continuous"."""
        return self.archive.kind

    @property
    def metric(self) -> Metric | None:
        """What was measured, if it has a name."""
        return self.archive.metric

    @cached_property
    def arms(self) -> Mapping[str, Arm]:
        """Each arm's totals as observed. A ratio's sd is that of the delta method."""
        return self._totals(self.archive)

    @cached_property
    def likelihood(self) -> Likelihood:
        """What the data say about each lift, after every adjustment."""
        return likelihood_of(self.archive)

    @cached_property
    def history(self) -> tuple[Snapshot, ...]:
        """The totals of those who had joined by each day; empty if the data have no dates."""
        return tuple(
            Snapshot(self.day_named(day), self._totals(self.archive.between(-np.inf, day)))
            for day in self.days
        )

    @cached_property
    def days(self) -> tuple[float, ...]:
        """The archive's days, in order."""
        days = self.archive.days
        return () if days is None else tuple(np.unique(days.day[~np.isnan(days.day)]).tolist())

    @cached_property
    def follow_up(self) -> FollowUp | None:
        """Who has completed the metric's window, if it has one with an end."""
        cohorts, window = self.archive.cohorts, self.metric.span if self.metric else None
        if cohorts is None or window is None:
            return None
        closed = cohorts.closed_units(len(self))
        still_open = np.bincount(cohorts.arm, cohorts.moments.count, len(self)) - closed
        day = day_of_first_verdict(cohorts, len(self))
        assert self.likelihood.open_windows is not None
        waiting = self.likelihood.open_windows.waiting
        wait = max(day + 1 - np.ceil(cohorts.as_of), 1.0) * (waiting[0] or waiting[1:].all())
        done, rest = (tuple(units.astype(int).tolist()) for units in (closed, still_open))
        return FollowUp(window, self.as_of, done, rest, self.day_named(day), float(wait))

    def day_named(self, day: float) -> Day:
        """One of the archive's days as a date, if it is one."""
        assert self.archive.days is not None
        return _EPOCH + datetime.timedelta(day) if self.archive.days.dated else float(day)

    def _totals(self, archive: Archive) -> Mapping[str, Arm]:
        return FrozenMapping(zip(self.names, totals_of(archive), strict=True))

    def __getitem__(self, name: str) -> Arm:
        return self.arms[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"Experiment({self.arms!r})"


def totals_of(archive: Archive) -> list[Arm]:
    """Each arm of an archive as users see it, unchecked."""
    counts = [_plain(count) for count in archive.arms.count.tolist()]
    if archive.kind == "conversions":
        return list(map(Counts, map(_plain, archive.arms.total[:, 0].tolist()), counts))
    means, variances = unit_values(archive)
    # Fifteen digits undo the rounding of the way through sums, so that a typed 5.2 stays 5.2.
    return [
        Measurements(count, float(f"{mean:.15g}"), float(f"{variance**0.5:.15g}"))
        for count, mean, variance in zip(counts, means.tolist(), variances.tolist(), strict=True)
    ]


def _plain(number: float) -> Any:
    return int(number) if number.is_integer() else number


Data = Experiment | LiftEstimate
# An arm's name may be anything that `str` can spell, and a mapping's type of key cannot be widened.
DataLike = Mapping[Any, Arm | Sequence[float] | NDArray[np.number[Any]]] | LiftEstimate


def as_data(data: object, control: object = None) -> Data:
    """Take an experiment, arms by name, or a lift estimate, if it has a likelihood."""
    if control is not None and isinstance(data, Experiment | LiftEstimate):
        raise BettestError("These data have their control: give control= to read_experiment.")
    if isinstance(data, LiftEstimate):
        error = positive(data.standard_error, "The standard error")
        return LiftEstimate(finite(data.lift, "The lift"), error)
    if not isinstance(data, Mapping):
        raise BettestError(
            f"Cannot take a {type(data).__name__} as the data: give arms by name, such as "
            "{'control': (200, 10_000), 'treatment': (230, 10_000)}, or read a table or file "
            "with bettest.read_experiment."
        )
    experiment = data if isinstance(data, Experiment) else Experiment.of_arms(data, control)
    fault = experiment.likelihood.faults.get(0)
    # With a window, to wait is the normal course of a test.
    may_wait = experiment.may_wait or (
        experiment.follow_up and any(experiment.follow_up.still_open)
    )
    if fault and not (fault.needs_more_data and may_wait):
        raise BettestError(fault.worded(experiment.names))
    return experiment


def arm_names(data: Data) -> list[str]:
    """The arms' names, the control first."""
    return ["control", "treatment"] if isinstance(data, LiftEstimate) else list(data.names)


def likelihood_for(data: Data) -> Likelihood:
    """What the data say about each lift."""
    if isinstance(data, LiftEstimate):
        return likelihood_of(Archive.of_estimates(*data))
    return data.likelihood


def pairs_of(data: Data) -> list[Pairs]:
    """Each treatment against the control, after every adjustment, as plain floats."""
    return single_pairs(likelihood_for(data).pairs)


def day_numbers(days: Sequence[Day]) -> list[float]:
    """Dates or times since the start as numbers, whose differences are in days."""
    return [day.toordinal() if isinstance(day, datetime.date) else day for day in days]


def recent_traffic(days: Sequence[Day], running_visitors: ArrayLike) -> float | None:
    """Visitors a day lately, if any are known. A median ignores a part day or a stray late row."""
    if len(days) < 2:
        return None
    rates = np.diff(running_visitors) / np.diff(day_numbers(days))
    rate = float(np.median(rates[-_RECENT_DAYS:]))
    return rate if rate > 0 else None


@dataclass(frozen=True, eq=False)
class ComparisonTable:
    """What `read_archive` returns.

    Attributes:
        table: An eager Narwhals frame with the user's own columns and a row a comparison.
        archive: The moments of the experiments that could be read.
        comparison: For each row of the table, its place in `archive.treatments`; -1 if none.
        problems: For each row of the table, why it has no comparison; `None` if it has one.
        names: The name of each of the archive's arms.
        notes: What was read as what.
        findings: Rows and users that were left out, and why.
        concerns: For a finding that is about only some experiments, those, by its code.
        files: The files that it was read from.
        keys: The columns of the table that name a comparison.
        carried: For each row, the distinct values of the carried column on its control's rows
            and on its treatment's. A row that is itself a comparison has only the latter.
        by: The columns of the table that tell experiments apart, whether given or found.
    """

    table: Any
    archive: Archive
    comparison: Index
    problems: list[str | None]
    names: list[str]
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    files: tuple[Path, ...] = ()
    concerns: Mapping[str, Index] = field(default_factory=dict)
    keys: tuple[str, ...] = ()
    carried: Sequence[tuple[tuple[str, ...], tuple[str, ...]]] = ()
    by: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.problems)

    def labels(self, rows: Index) -> list[str]:
        """Each row's experiment and arm, with its number if those do not name it uniquely."""
        if not self.keys:
            return [f"row {row + 1:,}" for row in rows]
        keys = self.table.select(self.keys)
        chosen = keys[rows].iter_rows()
        labels = [" / ".join("" if key is None else str(key) for key in row) for row in chosen]
        if self.by:
            return labels
        repeated = keys.is_duplicated().to_numpy()
        numbered = zip(rows, labels, strict=True)
        return [f"row {row + 1:,} / {label}" if repeated[row] else label for row, label in numbered]

    def worded(self, experiment: int, fault: Fault) -> str:
        """The message of one of the archive's faults, with its arm's name."""
        control = self.archive.controls[experiment]
        return fault.worded(self.names[control : control + fault.arm + 1])
