"""What every table is reduced to: the moments of groups of units, and whose they are."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bettest.evidence.archive import Kind
from bettest.evidence.moments import Moments
from bettest.readers.cells import (
    Codes,
    Column,
    Columns,
    Floats,
    encode,
    matching,
    read_labels,
    text_of,
)
from bettest.readers.columns import Keys
from bettest.readers.dates import Times, read_times
from bettest.readers.names import is_weeks, listing
from bettest.readers.request import Request
from bettest.values.distribution import Mask
from bettest.values.errors import BettestError, option
from bettest.values.findings import Finding, finding
from bettest.values.metric import Metric

MAX_SEGMENTS = 500
ARCHIVE_ADVICE = "analyze each with --by (analyze_many in Python)"


class Labels(NamedTuple):
    """A code for each row, and the name of each code. A blank is ""."""

    codes: Codes
    names: list[str]

    @classmethod
    def of(cls, column: Column, weights: Floats | None = None) -> "Labels":
        """Read a column. Of several spellings, the one with most weight is the name."""
        return cls(*read_labels(column, weights))

    @classmethod
    def of_segments(cls, column: Column) -> "Labels":
        """Read a column in which NA may be a place, and so is no blank."""
        return cls(*read_labels(column, keep_na=True))

    def called(self, pattern: str) -> Mask:
        """Which of the names fit a regular expression, in any letter case."""
        fits = re.compile(pattern, re.IGNORECASE).fullmatch
        return np.array([bool(fits(name)) for name in self.names])

    def take(self, rows: Any) -> "Labels":
        """The labels of some rows, under the same codes."""
        return Labels(self.codes[rows], self.names)


@dataclass
class Remarks:
    """What a reader has to say about a table."""

    notes: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    # For a finding that is about only some groups, those, by its code.
    concerns: dict[str, Mask] = field(default_factory=dict)

    def copy(self) -> "Remarks":
        """The same remarks, to which one metric can add its own."""
        return Remarks([*self.notes], [*self.findings], {**self.concerns})


@dataclass(frozen=True, eq=False)
class Groups:
    """Groups of units that do not overlap, such as one arm's users of one day and one country.

    Attributes:
        keys: The names of the columns that the groups were told apart by.
        by: The values of `keys.by` for each group.
        experiment: Each group's experiment, from zero in order of appearance.
        arms: Each group's arm. Unless there is a `treatment`, the name tells arms apart.
        moments: They pool to each arm's totals.
        day: Each group's day, if that is known, and `dated` whether it counts from 1970.
        daily: For running totals, each group's gain on the one before. `moments` are then empty
            but for the last of each series.
        problems: What is wrong with some groups, by their place.
        treatment: If the arms were side by side, which treatment each group is of, from zero in
            order of appearance, or -1 for a control.
        table_rows: If each treatment is one row of a table of comparisons, those rows.
        parts: If totals are added over labels, their columns and each group's combination.
    """

    metric: Metric | None
    kind: Kind
    keys: Keys
    by: Columns
    experiment: Codes
    arms: Labels
    moments: Moments
    remarks: Remarks
    day: Floats | None = None
    dated: bool = False
    daily: Moments | None = None
    segments: Mapping[str, Labels] = field(default_factory=dict)
    carried: Labels | None = None
    covariates: tuple[str, ...] = ()
    without_outliers: Moments | None = None
    problems: Mapping[int, str] = field(default_factory=dict)
    treatment: Codes | None = None
    table_rows: Codes | None = None
    parts: tuple[tuple[str, ...], Codes] | None = None


def number_groups(*keys: Any) -> tuple[Codes, Codes]:
    """A code for each row's combination of `keys` in order of appearance, and its first row."""
    combined = np.zeros(len(keys[0]), dtype=np.int64)
    for key in keys:
        codes = key if key.dtype.kind in "ib" else np.unique(key, return_inverse=True)[1]
        combined *= int(codes.max(initial=0)) + 1
        combined += codes
        # Renumbered, so that the table below stays small and the next product cannot overflow.
        if combined.max(initial=0) >= 4 * len(combined):
            combined = np.unique(combined, return_inverse=True)[1]
    rows = np.arange(len(combined))
    earliest = np.full(combined.max(initial=0) + 1, len(rows))
    np.minimum.at(earliest, combined, rows)
    leaders = earliest[combined]
    leads = leaders == rows
    return (np.cumsum(leads) - 1)[leaders], rows[leads]


def max_by(group: Codes, values: Floats) -> Floats:
    """The largest of the `values` in each group."""
    largest = np.full(group.max() + 1, -np.inf)
    np.maximum.at(largest, group, values)
    return largest


def number_rows(columns: Sequence[Column], size: int) -> tuple[Codes, Codes]:
    """`number_groups` of the values in some columns, or in none, of `size` rows."""
    return number_groups(np.zeros(size, dtype=np.int64), *(encode(column)[0] for column in columns))


def number_experiments(by: Sequence[Column], size: int) -> tuple[Codes, Mask]:
    """Each row's experiment, and the rows with no id, each of which is left on its own."""
    experiment = number_rows(by, size)[0]
    nameless = np.full(size, bool(by))
    for column in by:
        nameless &= matching(column, "", null=True)
    if nameless.any():
        experiment = number_groups(experiment, np.arange(1, size + 1) * nameless)[0]
    return experiment, nameless


def nameless_problems(keys: Keys, nameless: Mask) -> dict[int, str]:
    """The problems of the rows that belong to no experiment."""
    problem = f"{listing(keys.by[:1])} is blank: fill it in."
    return dict.fromkeys(nameless.nonzero()[0].tolist(), problem)


def raise_first(problems: Mapping[int, str]) -> None:
    """In a single experiment, any problem is an error."""
    if problems:
        raise BettestError(next(iter(problems.values())))


def refuse_mixture(subjects: Columns, experiment: Codes, request: Request) -> None:
    """Refuse a column that shows several experiments or metrics in one."""
    for name, column in subjects.items():
        filled = ~matching(column, "", null=True)
        codes, values = encode(column)
        whole = number_groups(experiment[filled])[1]
        if len(number_groups(experiment[filled], codes[filled])[1]) > len(whole):
            texts = list(filter(None, map(text_of, values[:7].to_pylist())))
            advice = f"add it to {option('by')}" if request.archive else ARCHIVE_ADVICE
            raise BettestError(
                f"The column {name!r} holds several values ({listing(texts, 4)}), which must not "
                f"be pooled: pick one with --where {name}={texts[0]} (where= in Python), or "
                f"{advice}."
            )


def read_segments(name: str, column: Column) -> Labels:
    """The values of a column of segments, if they are few enough."""
    # Counted before they are tidied too, which would take long for ids.
    labels = Labels.of_segments(column) if len(encode(column)[1]) <= 2 * MAX_SEGMENTS else None
    if labels is None or len(labels.names) > MAX_SEGMENTS:
        raise BettestError(
            f"The column {name!r} has more values than the limit of {MAX_SEGMENTS} segments. If it "
            "holds ids or measurements, give a column that sorts users into a few kinds."
        )
    return labels


def read_days(column: Column, name: str, request: Request, remarks: Remarks) -> Times | None:
    """The times in a column. One that was only guessed to hold them stops nothing."""
    guessed = "date" not in request.named
    try:
        times = read_times(column, name, request.day_first)
    except BettestError as error:
        if not guessed:
            raise
        remarks.notes.append(f"{error} So there is no course by day.")
        return None
    if times.doubt and not guessed:
        raise BettestError(times.doubt)
    if times.doubt:
        # Either reading groups the rows alike, which is all that the verdict needs.
        remarks.findings.append(finding("ambiguous_dates", doubt=times.doubt))
        times = times._replace(readings=sorted(times.readings, key=lambda days: np.nanstd(days)))
    if not times.dated and is_weeks(name):
        times = times._replace(readings=[7 * times.days])
    return times


def keep_cells(moments: Moments, kept: Mask) -> Moments:
    """The same cells, all empty but for those kept."""
    if kept.all():
        return moments
    return Moments(
        np.where(kept, moments.count, 0),
        np.where(kept[:, None], moments.total, 0),
        np.where(kept[:, None, None], moments.comoment, 0),
    )


def without_spread(moments: Moments, constant: Mask) -> Moments:
    """The moments with no co-moments for the variables that are `constant` in each cell."""
    comoment = np.where(constant[:, :, None] | constant[:, None, :], 0, moments.comoment)
    return Moments(moments.count, moments.total, comoment)
