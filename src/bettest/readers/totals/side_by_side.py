"""Rows that hold a treatment beside its control, or a lift alone, as groups of one arm each."""

from dataclasses import replace

import numpy as np

from bettest.evidence.archive import Archive
from bettest.evidence.arms import find_control
from bettest.evidence.moments import Moments
from bettest.readers.cells import Codes, encode, take, text_of
from bettest.readers.groups import (
    ARCHIVE_ADVICE,
    Groups,
    Labels,
    Remarks,
    number_groups,
    read_days,
)
from bettest.readers.names import is_elapsed, is_running, words
from bettest.readers.totals.rows import TotalRows
from bettest.values.distribution import Mask
from bettest.values.errors import BettestError, option

_WEEK = 7  # days: rows that are further apart are taken for reruns of a test


def follows_time(rows: TotalRows, arm: Codes, remarks: Remarks) -> bool:
    """Whether the rows of an archive follow its comparisons through time, or are one each."""
    keys, request = rows.keys, rows.request
    if not (keys.by and keys.date) or rows.figures.are_lifts:
        return False
    if len(number_groups(arm, encode(rows.columns[keys.date])[0])[1]) == arm.max() + 1:
        return False
    said = request.by or request.cumulative is not None or is_elapsed(keys.date)
    if said or any(map(is_running, rows.figures.names)):
        return True
    times = read_days(rows.columns[keys.date], keys.date, request, Remarks())
    for days in times.readings if times else ():
        order = np.lexsort((days, arm))
        gaps = np.diff(days[order])[np.diff(arm[order]) == 0]
        if (gaps <= _WEEK).sum() > len(rows) / 4:
            return True
    remarks.notes.append(
        f"Each row is a comparison of its own. If the rows of one {keys.by[0]!r} are its days, "
        f"name that column with {option('by')}."
    )
    return False


def with_controls(
    treatments: Groups, controls: Groups, rows: TotalRows, arm: Codes, last: Mask | None
) -> Groups:
    """Both sides as one set of groups. Treatments share an experiment if they share a control."""
    first = number_groups(arm)[1]
    experiment = np.arange(len(first))
    if rows.keys.by or not rows.request.archive:
        control = controls.moments.pool(arm, len(first))
        figures = control.count, control.total[:, 0], control.comoment[:, 0, 0]
        subjects = [encode(rows.columns[name])[0][first] for name in rows.keys.subjects]
        is_faulty = np.isin(experiment, arm[list(controls.problems)])
        own = (experiment + 1) * (is_faulty & rows.request.archive)
        experiment = number_groups(treatments.experiment[first], own, *subjects, *figures)[0]
    if experiment.max() > 0 and not rows.request.archive:
        raise BettestError(
            next(iter(controls.problems.values()), None)
            or f"The rows differ in their control, so they are several experiments: pick one with "
            f"{option('where')}, or {ARCHIVE_ADVICE}."
        )
    # Each control is taken from the rows of its experiment's first treatment.
    leading = np.zeros(len(first), dtype=bool)
    leading[number_groups(experiment)[1]] = True
    table_rows = None
    if last is not None and last.sum() == len(first):
        table_rows = rows.places[last][np.argsort(arm[last])]
    elif len(first) == len(rows):
        table_rows = rows.places
    joined = _joined(treatments, controls, leading[arm].nonzero()[0], rows, arm, experiment[arm])
    return replace(joined, table_rows=table_rows)


def with_stand_in_controls(lifts: Groups, rows: TotalRows) -> Groups:
    """Each lift as an experiment of its own, in the form that `Archive.of_estimates` gives it."""
    _, lift, error = rows.sides[0]
    assert error is not None
    arms, every = Archive.of_estimates(lift, error).arms, np.arange(len(rows))
    treatments = replace(lifts, kind="estimate", moments=arms[1::2])
    controls = replace(lifts, moments=arms[::2], problems={})
    return replace(_joined(treatments, controls, every, rows, every, every), table_rows=rows.places)


def _joined(
    treatments: Groups,
    controls: Groups,
    shared: Codes,
    rows: TotalRows,
    arm: Codes,
    experiment: Codes,
) -> Groups:
    """All the treatments' groups, then those of the controls that are at the places `shared`."""
    size = len(rows)
    sources = np.append(np.arange(size), shared)
    is_control = np.arange(len(sources)) >= size
    control_name, names = _arm_names(rows)
    faulty = np.isin(shared, list(controls.problems)).nonzero()[0].tolist()
    problems = {size + place: controls.problems[shared[place]] for place in faulty}
    daily = None
    if treatments.daily is not None and controls.daily is not None:
        daily = Moments.concatenate([treatments.daily, controls.daily[shared]])
    concerns = treatments.remarks.concerns
    concerns |= {code: concerned[sources] for code, concerned in concerns.items()}
    return replace(
        treatments,
        by={name: take(column, sources) for name, column in treatments.by.items()},
        experiment=experiment[sources],
        arms=Labels(
            np.where(is_control, len(names), rows.arms.codes[sources]), [*names, control_name]
        ),
        moments=Moments.concatenate([treatments.moments, controls.moments[shared]]),
        day=None if treatments.day is None else treatments.day[sources],
        daily=daily,
        parts=treatments.parts and (treatments.parts[0], treatments.parts[1][sources]),
        segments={name: labels.take(sources) for name, labels in treatments.segments.items()},
        carried=None if treatments.carried is None else treatments.carried.take(sources),
        problems={**treatments.problems, **problems},
        treatment=np.where(is_control, -1, arm[sources]),
    )


def _arm_names(rows: TotalRows) -> tuple[str, list[str]]:
    """The name of the control, and those of the treatments."""
    letters = [arm.upper() if len(arm) == 1 else arm for arm in rows.figures.arms]
    control = words(text_of(rows.request.control))
    if rows.keys.variant is None and control and control in rows.figures.arms:
        return letters[0], letters[1:]
    if control not in ("", "control", *rows.figures.arms):
        raise BettestError(
            f"No arm is called {rows.request.control!r}: these columns show which is the control, "
            f"so drop {option('control')}."
        )
    names = rows.arms.names
    if not rows.request.archive:
        unclear = [not name or name.isdigit() or find_control([name]) for name in names]
        names = [f"treatment {n}".strip() if u else n for n, u in zip(names, unclear, strict=True)]
    return "control", names
