"""What every table is reduced to, and what a reader should be told about it."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from bettest.evidence.archive import Kind
from bettest.evidence.cohorts import Cohorts
from bettest.evidence.moments import Moments
from bettest.evidence.quantiles import Curve
from bettest.readers.names import listing, words
from bettest.readers.parsing import text_of
from bettest.readers.schema import Keys
from bettest.readers.tables import Frame, Table
from bettest.values.distribution import Array, Index, Mask
from bettest.values.errors import BettestError, option
from bettest.values.findings import Check
from bettest.values.metric import Metric
from bettest.values.words import listed

MAX_SEGMENTS = 500
ARCHIVE_ADVICE = "analyze each with --by (analyze_many in Python)"
# The label of a user who has several, with no times to say which came first.
SEVERAL = "(several)"


class Quantiles(NamedTuple):
    """What each cell has of the quantile of its arm, or of its arm within its segment."""

    moments: Moments
    doubt: Index
    curve: Sequence[Curve | None]


class Triggered(NamedTuple):
    """What is known of all who were assigned, when only those who met a trigger count."""

    differs: Mask  # for each experiment, whether its arms met the trigger at different rates
    everyone: "Cells | None"  # the metric over all of them, in a single experiment


@dataclass(frozen=True, eq=False)
class Cells:
    """Groups of units that do not overlap, such as one arm's users of one day and one country.

    Attributes:
        frame: A row a cell, with its `experiment` (a number from zero), its `arm` (a name) and
            any `problem`. Where they apply, it also has:
            `day`, from 1970 if `dated`, or else from the start;
            `outlier`, if the cell holds a few extreme units alone;
            `other_arm`, if its units were seen in two arms, in no order, and do not count;
            `owner`, a number for its comparison, and `is_control`, if the arms were side by side.
        labels: Each cell's values in the columns `keys.labels`.
        moments: They pool to each arm's totals.
        daily: For running totals, each cell's gain on the one before. `moments` are then empty
            but for the last of each series.
        counted: For a finding's code, the rows or units that it is about, by experiment and arm.
        doubt: The question to ask about the dates, if the day cannot be told from the month.
        comparisons: The table's own rows, if each is one comparison.
        of_users: Whether they were summed from rows of users or events, and not from totals.
        cohorts: The same cells by age, if the metric has a window. They have no arms or strata yet.
        as_of: The end of the data, if the metric has a window or one was given.
        trigger: If only the units that met a trigger were kept, what became of the others.
        quantiles: For a quantile metric, by the column of segments, or "" for none.
    """

    metric: Metric | None
    kind: Kind
    keys: Keys
    frame: pd.DataFrame
    labels: pd.DataFrame
    moments: Moments
    notes: Sequence[str]
    unit: str | None = None
    covariates: tuple[str, ...] = ()
    dated: bool = False
    daily: Moments | None = None
    counted: Mapping[str, pd.Series] = field(default_factory=dict)
    doubt: str | None = None
    comparisons: Frame | None = None
    of_users: bool = False
    cohorts: Cohorts | None = None
    as_of: str | None = None
    trigger: Triggered | None = None
    quantiles: Mapping[str, Quantiles] = field(default_factory=dict)


def number_groups(frame: pd.DataFrame, keys: Sequence[str]) -> Index:
    """Number each row's combination of `keys` from zero, in order of appearance."""
    return number_rows(np.zeros(len(frame), dtype=np.intp), *(frame[name].values for name in keys))


def number_rows(numbers: Index, *columns: ArrayLike) -> Index:
    """The same for each combination of a number and the values of some columns."""
    for column in columns:  # for a few columns this is several times quicker than a groupby
        codes, values = pd.factorize(column, use_na_sentinel=False)
        numbers = pd.factorize(numbers * len(values) + codes)[0]
    return numbers


def first_of_each(group: Index) -> Index:
    """The place at which each group first appears."""
    return np.unique(group, return_index=True)[1]


def number_experiments(by: pd.DataFrame) -> tuple[Index, pd.Series]:
    """Each row's experiment, and the problem of those with no id, which are left on their own."""
    if by.columns.empty:
        return np.zeros(len(by), dtype=np.intp), pd.Series(None, by.index, object)
    is_blank = by.astype("string[pyarrow]").fillna("").apply(lambda ids: ids.str.strip()) == ""
    is_nameless = is_blank.all(axis=1).to_numpy(bool)
    keys = by.set_axis(range(by.shape[1]), axis=1).assign(own=is_nameless.cumsum() * is_nameless)
    problem = f"{by.columns[0]!r} is blank: fill it in." if is_nameless.any() else None
    return number_groups(keys, keys.columns), pd.Series(problem, by.index, object).where(
        is_nameless
    )


def refuse_mixture(table: Table, subjects: pd.DataFrame, experiment: Index, many: bool) -> None:
    """Refuse a column that shows several experiments or metrics in one."""
    for name, cells in subjects.items():
        values = cells.astype("string[pyarrow]").str.strip().replace("", None)
        if values.groupby(experiment).nunique().max() > 1 or (values == SEVERAL).any():
            texts = [text for text in values.dropna().unique()[:7] if text != SEVERAL]
            texts = texts or list(map(text_of, table.examples(name))) or ["..."]
            advice = f"add it to {option('by')}" if many else ARCHIVE_ADVICE
            raise BettestError(
                f"The column {name!r} holds several values ({listing(texts, 4)}), which must not "
                f"be pooled: pick one with --where {shlex.quote(f'{name}={texts[0]}')} "
                f"(where= in Python), or {advice}."
            )


def check_segments(name: str, values: int) -> None:
    """Refuse a column of segments that has too many values."""
    if values > MAX_SEGMENTS:
        raise BettestError(
            f"The column {name!r} has more values than the limit of {MAX_SEGMENTS} segments. If it "
            "holds ids or measurements, give a column that sorts users into a few kinds."
        )


def number_column(numbers: Array) -> pa.Array:
    """Numbers for a table: null for NaN, and integers if they are all whole."""
    column, present = pa.array(numbers, mask=np.isnan(numbers)), numbers[~np.isnan(numbers)]
    are_whole = np.all((present == np.trunc(present)) & (np.abs(present) < 2.0**63))
    return column.cast(pa.int64()) if are_whole else column


def without_rounding(moments: Moments, rounding: Array) -> Moments:
    """Drop any spread that is within the rounding of the sums, so that a constant shows as one."""
    constant = np.abs(np.einsum("cvv->cv", moments.comoment)) <= rounding
    comoment = np.where(constant[:, :, None] | constant[:, None, :], 0, moments.comoment)
    return Moments(moments.count, moments.total, comoment)


def describe_roles(shape: str, roles: Mapping[str, Sequence[str | None]]) -> str:
    """The note that says what was read as what."""
    parts = (
        f"{listed([*map(repr, names)], len(names))} as the {role.replace('_', ' ')}"
        for role, names in roles.items()
        if any(names)
    )
    return f"Read {shape}, with {', '.join(parts)}."


def _counted(name: str, cells: Cells) -> Mapping[str, object] | None:
    if name not in cells.counted or not (count := cells.counted[name].sum()):
        return None
    by_arm = cells.counted[name].groupby(level="arm", observed=True).sum().head(10)
    return {
        "count": count,
        "by_arm": ", ".join(f"{n:,.0f} in {arm!r}" for arm, n in by_arm.items() if arm),
        "cells": cells,
    }


def _similar_variants(cells: Cells) -> Mapping[str, object] | None:
    seen: dict[str, str] = {}
    # The experiments of an archive may each spell an arm in their own way.
    for name in () if cells.keys.by else cells.frame["arm"].unique():
        letters = words(name).replace(" ", "")
        if (twin := seen.setdefault(letters, name)) != name and letters and not letters.isdigit():
            return {"first": twin, "second": name}
    return None


def _count(name: str, when: str, wording: str) -> Check[Cells]:
    """A finding about some rows or units, which `Cells.counted` has under this name."""
    return Check(name.partition(".")[0], when, partial(_counted, name), wording)


CHECKS: tuple[Check[Cells], ...] = (
    _count(
        "missing_variants",
        "some rows have no arm",
        "Rows left out for having no {cells.keys.variant!r}: {count:,.0f}.",
    ),
    _count(
        "missing_units",
        "some rows have no id",
        "Rows left out for having no {cells.unit!r}: {count:,.0f}.",
    ),
    _count(
        "units_in_two_arms.ordered",
        "some ids are in more than one arm, and count in their first",
        "Ids in {cells.unit!r} that are in more than one arm: {count:,.0f}. Each counts in the arm "
        "that it was in first. Check the assignment.",
    ),
    _count(
        "units_in_two_arms",
        "some ids are in more than one arm, with no times to say which came first",
        "Ids in {cells.unit!r} that are in more than one arm, with no times to say which came "
        "first: {count:,.0f}. They were left out. Check the assignment.",
    ),
    _count(
        "unknown_units",
        "some events belong to no assigned user",
        "Events of users who are not among the assignments: {count:,.0f}. They were left out.",
    ),
    _count(
        "missing_outcomes",
        "some users have no outcome",
        "Left out {count:,.0f} users who have no {cells.metric.label!r} ({by_arm}). If that means "
        "zero, give --blank-as-zero (blank_as_zero=True in Python).",
    ),
    _count(
        "missing_dates",
        "some users have no date",
        "Users with no {cells.keys.date!r}: {count:,.0f}. They count in the result, but not in its "
        "course by day.",
    ),
    _count(
        "late_conversions",
        "a day of little traffic has more conversions than visitors",
        "Rows with more conversions than visitors: {count:,.0f}. They were added, as conversions "
        "that came late.",
    ),
    Check(
        "similar_variants",
        "two arms' names differ only in punctuation",
        _similar_variants,
        "{first!r} and {second!r} were read as two arms. If they are one, spell it one way.",
    ),
    Check(
        "ambiguous_dates",
        "the day cannot be told from the month or the year",
        lambda cells: {"doubt": cells.doubt} if cells.doubt else None,
        "{doubt} Until then they are read so that they lie closest together.",
    ),
)
