"""A table of totals as groups of units: a row an arm, a day or a segment, or arms side by side."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bettest.readers.cells import Codes, text_of
from bettest.readers.columns import describe_roles
from bettest.readers.groups import (
    Groups,
    Labels,
    Remarks,
    keep_cells,
    nameless_problems,
    number_experiments,
    number_groups,
    raise_first,
    read_segments,
    refuse_mixture,
)
from bettest.readers.names import key, words
from bettest.readers.totals.repeats import Repeats, read_repeats
from bettest.readers.totals.rows import TotalRows, Totals
from bettest.readers.totals.series import gains
from bettest.readers.totals.side_by_side import follows_time, with_controls, with_stand_in_controls
from bettest.readers.totals.summaries import summed_arms, without_summaries
from bettest.values.distribution import Mask
from bettest.values.errors import option
from bettest.values.findings import finding
from bettest.values.metric import Metric


def group_totals(
    rows: TotalRows, metric: Metric | None, remarks: Remarks, *, keep_empty: bool
) -> Groups:
    """Make a group of each row, or two of a row that has both arms."""
    remarks.notes.insert(0, _describe(rows))
    counted = rows.figures.sides[0].get("conversions", "")
    if key(counted) in ("orders", "purchases") and not rows.figures.tallied:
        remarks.notes.append(f"Took {counted!r} to count at most one for each visitor.")
    rows = _as_conversions(without_summaries(rows, remarks, keep_empty=keep_empty), remarks)
    rows, keys = _control_first(rows), rows.keys
    experiment, nameless = number_experiments([rows.columns[name] for name in keys.by], len(rows))
    arm = number_groups(experiment, rows.arms.codes)[0]
    subjects = {name: rows.columns[name] for name in keys.subjects}
    if rows.figures.is_long or not rows.request.archive or follows_time(rows, arm, remarks):
        refuse_mixture(subjects, experiment, rows.request)
    else:
        arm = np.arange(len(rows))
        for name in subjects:
            if len(subjects[name].unique()) > 1:
                pick = f"{option('where')} picks some"
                remarks.notes.append(f"The comparisons differ in {name!r}: {pick}.")
    blanks = _blank_keys(rows, nameless) if rows.figures.is_long else {}
    if not rows.request.archive:
        raise_first(blanks)
    repeats = read_repeats(rows, experiment, arm, remarks)
    groups = Groups(
        metric,
        "conversions" if rows.sides[0].sd is None else "continuous",
        keys._replace(date=repeats.date),
        {name: rows.columns[name] for name in keys.by},
        experiment,
        rows.arms,
        rows.sides[-1].moments(),
        remarks,
        day=repeats.day,
        dated=repeats.dated,
        parts=repeats.parts,
        segments={name: read_segments(name, rows.columns[name]) for name in keys.segments},
        carried=None if keys.carry is None else Labels.of(rows.columns[keys.carry]),
    )
    treatments = _checked_side(groups, rows, -1, arm, repeats)
    if rows.figures.is_long:
        problems = {**treatments.problems, **summed_arms(treatments, arm), **blanks}
        return replace(treatments, problems=problems)
    if rows.figures.are_lifts:
        return with_stand_in_controls(treatments, rows)
    controls = _checked_side(
        replace(groups, moments=rows.sides[0].moments()), rows, 0, arm, repeats
    )
    return with_controls(treatments, controls, rows, arm, repeats.last)


def _describe(rows: TotalRows) -> str:
    keys, sides = rows.keys, rows.figures.sides
    roles: dict[str, Sequence[str | None]] = {"experiment": keys.by, "variant": [keys.variant]}
    roles |= {role: [side[role] for side in sides] for role in sides[0]}
    return describe_roles(rows.figures.shape, roles | {"date": [keys.date]})


def _as_conversions(rows: TotalRows, remarks: Remarks) -> TotalRows:
    if rows.figures.are_lifts or not all(map(Totals.are_rates, rows.sides)):
        return rows
    remarks.notes.append("The variances are those of a rate, so these are conversions.")
    return replace(rows, sides=tuple(side.as_counts() for side in rows.sides))


def _control_first(rows: TotalRows) -> TotalRows:
    """Turn the sides round if the control that was named is the second, as in `--control B`."""
    if words(text_of(rows.request.control)) not in filter(None, rows.figures.arms[1:]):
        return rows
    figures = rows.figures._replace(sides=rows.figures.sides[::-1])
    return replace(rows, figures=figures, sides=rows.sides[::-1])


def _checked_side(
    groups: Groups, rows: TotalRows, side: int, arm: Codes, repeats: Repeats
) -> Groups:
    """The groups of one side, with the problems of the rows that count."""
    totals = rows.sides[side]
    unreadable = np.isin(rows.places, list(rows.unreadable)) & np.isnan(totals.values)
    unsound = totals.unsound() | unreadable
    if totals.sd is None:
        # An arm of one row is checked as a whole, like one that was typed.
        excess = (totals.values > totals.visitors) & (np.bincount(arm)[arm] > 1)
        unsound |= excess & ~_late_conversions(rows, totals, excess, arm, repeats, groups.remarks)
    elif rows.figures.are_lifts:
        unsound |= totals.sd == 0
    counted = np.ones(len(rows), dtype=bool) if repeats.last is None else repeats.last
    bad = (unsound & counted).nonzero()[0]
    # One problem for each arm is enough, and a million would take long to word.
    first = bad[number_groups(arm[bad])[1]].tolist()
    problems = {row: rows.problem(row, side) for row in first} | repeats.problems
    daily = None
    if repeats.last is not None and repeats.day is not None:
        daily = gains(groups.moments, repeats.series, repeats.order, ~unsound)
    moments = keep_cells(groups.moments, counted & ~unsound)
    return replace(groups, moments=moments, daily=daily, problems=problems)


def _late_conversions(
    rows: TotalRows, totals: Totals, excess: Mask, arm: Codes, repeats: Repeats, remarks: Remarks
) -> Mask:
    """On a day of little traffic, the conversions may be those of earlier days' visitors."""
    if not excess.any() or repeats.date is None or repeats.last is not None:
        return np.zeros(len(rows), dtype=bool)
    usual = (np.bincount(arm, np.nan_to_num(totals.visitors)) / np.bincount(arm))[arm]
    late: Mask = excess & (totals.values < usual / 2)
    if late.any():
        place = rows.place(late.argmax())
        remarks.findings.append(finding("late_conversions", rows=late.sum(), place=place))
        remarks.concerns["late_conversions"] = late
    return late


def _blank_keys(rows: TotalRows, nameless: Mask) -> dict[int, str]:
    """The problems of rows that belong to no arm or to no experiment."""
    keys, problems = rows.keys, {}
    if "" in rows.arms.names:
        for row in (rows.arms.codes == rows.arms.names.index("")).nonzero()[0].tolist():
            problems[row] = (
                f"In {rows.place(row)}, {keys.variant!r} is blank. Fill it in or remove the row."
            )
    return problems | nameless_problems(keys, nameless)
