"""Rows of users and events as cells: run the query, and say what it combined and left out."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bettest.evidence.moments import Moments
from bettest.readers import questions, windows
from bettest.readers.assigned import Fate, describe_ids
from bettest.readers.cells import (
    SEVERAL,
    Cells,
    Quantiles,
    Triggered,
    describe_roles,
    number_experiments,
    refuse_mixture,
)
from bettest.readers.conditions import notes_on, refuse_if_none_is_kept
from bettest.readers.parsing import MOST_PASSES, text_of
from bettest.readers.quantiles import QuantileSums
from bettest.readers.schema import UnitSchema
from bettest.readers.sums import MetricSums, sum_units
from bettest.readers.tables import ASSIGNMENTS
from bettest.readers.units import Units
from bettest.values.distribution import Array, Index, Mask
from bettest.values.errors import BettestError, option
from bettest.values.metric import Metric


class Run(NamedTuple):
    """A query, and what came back."""

    units: Units
    metrics: Sequence[MetricSums]
    found: pd.DataFrame


def read_users(
    schema: UnitSchema, *, many: bool, run: Callable[[UnitSchema], Run] | None = None
) -> list[Cells]:
    """The cells of each metric, from one query. A trigger takes another, over all users.

    `run` gives a schema's part of a query that is shared, and whose columns were asked about.
    """
    questions.about_the_options(schema)
    windows.about_the_tables(schema)
    units, metrics, found = (run or run_query)(schema)
    if run is None:
        questions.about_other_columns(units, found)
    cells = _cells(units, metrics, found, many)
    windows.about_late_outcomes(units, found[found["fate"] <= Fate.MOVED])
    if schema.trigger is None:
        return cells
    differs = windows.trigger_differs(units, found, _experiments(schema, found)[0])
    everyone: Sequence[Cells | None] = [None] * len(cells)
    if not many:
        keys = schema.keys._replace(segments=())
        everyone = _cells(*(run or run_query)(replace(schema, keys=keys, trigger=None)), many)
    pairs = zip(cells, everyone, strict=True)
    return [replace(one, trigger=Triggered(differs, whole)) for one, whole in pairs]


def _experiments(schema: UnitSchema, found: pd.DataFrame) -> tuple[Index, pd.Series]:
    by = {name: found[schema.table.alias(name)] for name in schema.keys.by}
    return number_experiments(pd.DataFrame(by, found.index))


def _cells(
    units: Units, metrics: Sequence[MetricSums], found: pd.DataFrame, many: bool
) -> list[Cells]:
    schema = units.schema
    table, keys, fate = schema.table, schema.keys, found["fate"].to_numpy()
    if not (fate != Fate.UNKNOWN).any():
        refuse_if_none_is_kept(units.columns[ASSIGNMENTS], schema.where)
    labels = pd.DataFrame(
        {name: _label(found, table.alias(name)) for name in keys.labels}, found.index
    )
    experiment, problem = _experiments(schema, found)
    names = np.array(["", *units.arms, "(another)"], dtype=object)
    arm = names[found["arm"].to_numpy(int)]
    frame = pd.DataFrame({"experiment": experiment, "arm": arm, "problem": problem})
    if units.time is not None:
        frame["day"] = found["day"]
    if (fate == Fate.UNORDERED).any():
        frame["other_arm"] = np.where(
            fate == Fate.UNORDERED, names[found["other_arm"].astype(int)], ""
        )

    left_out = _left_out(units, found).items()
    counted = {name: _by_arm(frame, count) for name, count in left_out if count.any()}
    notes = [_describe(schema), *_notes(units, found)]
    is_placed = fate <= Fate.UNORDERED
    if keys.subjects:
        subjects = labels.loc[is_placed, list(keys.subjects)]
        refuse_mixture(table, subjects, experiment[is_placed], many)
    windows.about_the_trigger(units, found, many)
    questions.about_the_units(units, found)
    windows.about_the_times(units, found)
    if (has_misfits := _has_misfits(found)).any():
        complaints = (columns.complaint() for columns in units.columns.values())
        frame.loc[has_misfits, "problem"] = next(filter(None, complaints), None)
    shared = Cells(
        None,
        "continuous",
        keys,
        frame[is_placed],
        labels[is_placed],
        Moments.of_counts([], []),
        notes,
        schema.unit,
        dated=units.time is not None and units.time.dated,
        doubt=units.time and units.time.doubt,
        counted=counted,
        of_users=True,
    )
    placed = found[is_placed]
    return [_of_metric(shared, units, metric, placed) for metric in metrics]


def _has_misfits(found: pd.DataFrame) -> Mask:
    """The cells of an arm in which something could not be read."""
    is_placed: Mask = found["fate"].to_numpy() <= Fate.UNORDERED
    return is_placed & (_total(found, r"misfits\d*") > 0)


def _total(found: pd.DataFrame, pattern: str) -> Array:
    """The sum of the columns whose names fit a pattern, of which there may be none."""
    columns = (found[name].to_numpy() for name in found.columns if re.fullmatch(pattern, name))
    return sum(columns, np.zeros(len(found)))


def run_query(schema: UnitSchema) -> Run:
    """Run the query, and again if the first rows misled about how the rest is written."""
    for passes in range(1, MOST_PASSES + 1):
        units = Units(schema)
        metrics = [
            (QuantileSums if measure.metric.quantile else MetricSums)(units, measure, f"m{number}")
            for number, measure in enumerate(schema.measures)
        ]
        found = sum_units(units, metrics)
        misfits = _has_misfits(found).any()
        learnt = (columns.learn_from_misfits() for columns in units.columns.values())
        if not misfits or passes == MOST_PASSES or not any(list(learnt)):
            break
    # The engine returns its groups in any order.
    by = [schema.table.alias(name) for name in schema.keys.by]
    order = [*by, "arm", *(name for name in found.columns[: len(units.keys)] if name not in by)]
    found = found.sort_values(list(dict.fromkeys(order)), ignore_index=True)
    for metric in metrics:
        if isinstance(metric, QuantileSums) and len(found):
            found = metric.added_to(found)
    return Run(units, metrics, found)


def _label(found: pd.DataFrame, alias: str) -> pd.Series:
    varies = found.get(f"{alias}_varies")
    if varies is None or not varies.any():
        return found[alias]
    return pd.Series(map(text_of, found[alias].tolist()), dtype=object).mask(varies > 0, SEVERAL)


def _left_out(units: Units, found: pd.DataFrame) -> dict[str, Array]:
    """For each finding, the rows or units of each cell that it is about."""
    fate, rows, people = (found[name].to_numpy() for name in ("fate", "rows", "units"))
    counted = {
        "missing_variants": rows * (fate == Fate.NO_ARM),
        "missing_units": _total(found, "rows_with_arms") * (fate == Fate.NO_ID),
        "units_in_two_arms.ordered": people * (fate == Fate.MOVED),
        "units_in_two_arms": people * (fate == Fate.UNORDERED),
    }
    if not units.schema.leaves_out_users:
        counted["unknown_units"] = _total(found, r"events\d+") * (fate == Fate.UNKNOWN)
    if units.time is not None:
        is_undated = np.isnan(found["day"].to_numpy())
        counted["missing_dates"] = people * (is_undated & (fate <= Fate.MOVED))
    return counted


def _describe(schema: UnitSchema) -> str:
    keys, events = schema.keys, list(schema.events.values())
    metrics = list(dict.fromkeys(measure.metric.column for measure in schema.measures))
    roles: dict[str, Sequence[str | None]] = {
        "experiment": keys.by,
        "variant": [keys.variant],
        "unit": [schema.unit],
        "metrics" if metrics[1:] else "metric": metrics,
        "date": [keys.date],
        "time_of_an_event": list(dict.fromkeys(one.time for one in events if one.time)),
    }
    return describe_roles("events and their assignments" if events else "rows of users", roles)


def _notes(units: Units, found: pd.DataFrame) -> list[str]:
    """What was filtered, combined and left out. Events of which none counts are refused."""
    schema, fate = units.schema, found["fate"].to_numpy()
    notes = notes_on(units.columns[ASSIGNMENTS], schema.where)
    rows, people = (_total(found, name)[fate <= Fate.MOVED].sum() for name in ("rows", "units"))
    if rows > people:
        notes.append(f"Combined {rows:,.0f} rows into {people:,.0f} users by {schema.unit!r}.")
    if empty := (_total(found, "rows") - _total(found, "rows_with_arms"))[fate == Fate.NO_ID].sum():
        notes.append(f"Empty rows, totals and footers left out: {empty:,.0f}.")
    for number, (name, events) in enumerate(schema.events.items()):
        every = _total(found, f"events{number}")
        unknown = every[fate == Fate.UNKNOWN].sum()
        known, early = every.sum() - unknown, _total(found, f"early{number}").sum()
        known += known == early and units.events.has_idle_events(name)
        if not (known or unknown):
            refuse_if_none_is_kept(units.columns[name], events.where)
        if unknown and not known and not (schema.leaves_out_users and len(schema.events) > 1):
            ids = describe_ids(events, schema.table)
            raise BettestError(f"No event is of an assigned user: {ids}. Write the ids alike.")
        if early and early == known:
            raise BettestError(
                f"Every event's {events.time!r} is before its user's {schema.keys.date!r}. Name "
                f"the right columns with {option('event_time')} and {option('date')}, or give "
                "--event-time '' to count every event."
            )
        notes += notes_on(units.columns[name], events.where)
        rows_of = f"Rows of {name!r}" if len(schema.events) > 1 else "Events"
        if unknown and schema.leaves_out_users:
            notes.append(f"{rows_of} of users who were not kept, left out: {unknown:,.0f}.")
        if early:
            notes.append(f"{rows_of} before their user's assignment left out: {early:,.0f}.")
        if events.time is None:
            notes.append(f"All of the {name} count, since they or the assignments have no times.")
    return list(dict.fromkeys(notes + windows.notes(units, found)))


def _of_metric(shared: Cells, units: Units, sums: MetricSums, found: pd.DataFrame) -> Cells:
    """One metric's part, from those of the cells that are in an arm."""
    measure, moments = sums.measure, sums.moments(found)
    is_kept = found["fate"].to_numpy() <= Fate.MOVED
    problem, notes = shared.frame["problem"].to_numpy(object, copy=True), list(shared.notes)
    is_finite = np.asarray(np.isfinite(moments.comoment).all(axis=(1, 2)))
    problem[~is_finite & pd.isna(problem)] = (
        f"{measure.metric.label!r} has a value that is not finite, or too large to square. "
        "Correct or remove it."
    )
    kept, sound = (_only(found, cells) for cells in (is_kept, is_kept & pd.isna(problem)))
    if len(sound) == len(kept) or (len(sound) and shared.keys.by):
        notes += questions.about_the_outcome(units, sums, sound)
    if measure.metric.cap is not None:
        notes.append(_note_on_the_cap(sums, kept))
    if measure.denominator and measure.denominator.condition and measure.outcome.condition:
        notes.append(
            f"{measure.metric.label!r} is a rate among those who reached the step before. If the "
            "change alters who does, it compares different people: decide on a rate over all users."
        )

    # A mark for missing values is of use only if some are.
    own = len(measure.variables)
    marks = {
        own + place: f"{measure.covariate_names[measure.covariates.index(one)]} is missing"
        for place, one in enumerate(sums.marked)
        if moments.total[is_kept, own + place].any()
    }
    used = [*range(own), *marks]
    earlier = range(own + len(sums.marked), moments.total.shape[1])
    by_age, moments = moments.of_variables([*used, *earlier]), moments.of_variables(used)
    counted, are_flags = dict(shared.counted), sums.are_flags(sound)
    if (missing := (found["units"].to_numpy() - moments.count) * is_kept).any():
        counted["missing_outcomes"] = _by_arm(shared.frame, missing)
    frame = shared.frame
    if not is_finite.all():
        frame = frame.assign(problem=pd.Series(problem, frame.index, object))
    if not are_flags and (outliers := sums.outliers(found)).any():
        frame = frame.assign(outlier=outliers)
    return replace(
        shared,
        metric=_as_read(units, sums, kept),
        kind="conversions" if are_flags else "continuous",
        frame=frame,
        moments=moments.only(is_finite),
        notes=notes,
        covariates=(*measure.covariate_names, *marks.values()),
        cohorts=windows.cohorts_of(units, measure, found, by_age.only(is_finite)),
        as_of=windows.as_of(units, measure),
        quantiles=_quantiles(sums, found, units.schema.keys.segments),
        counted=counted,
    )


def _by_arm(frame: pd.DataFrame, count: Array) -> pd.Series:
    return pd.Series(count, pd.MultiIndex.from_frame(frame[["experiment", "arm"]]))


def _only(found: pd.DataFrame, cells: Mask) -> pd.DataFrame:
    return found if cells.all() else found[cells]


def _quantiles(
    sums: MetricSums, found: pd.DataFrame, segments: Sequence[str]
) -> dict[str, Quantiles]:
    if not isinstance(sums, QuantileSums):
        return {}
    return {
        by: Quantiles(sums.moments(found, by), sums.doubts(found, by), sums.curves(found, by))
        for by in ("", *segments)
    }


def _as_read(units: Units, sums: MetricSums, found: pd.DataFrame) -> Metric:
    """The metric, with the aggregate that its name stood for if rows were combined."""
    metric, outcome = sums.measure.metric, sums.measure.outcome
    is_combined = outcome.table != ASSIGNMENTS or (found["rows"] > found["units"]).any()
    if metric.aggregate or metric.per or outcome.combine == "only" or not is_combined:
        return metric
    if outcome.column is None and not outcome.condition:
        return replace(metric, aggregate="count")
    return replace(metric, aggregate="sum" if outcome.combine == "sum" else "any")


def _note_on_the_cap(sums: MetricSums, found: pd.DataFrame) -> str:
    metric, caps = sums.measure.metric, found[f"{sums.name}_cap_max"].dropna().unique()
    if sums.are_flags(found):
        return f"{metric.column!r} is 0 or 1, so there is nothing to cap."
    at = f"{caps[0]:,.6g}, the" if len(caps) == 1 else "each experiment's"
    return (
        f"Capped {metric.column!r} at {at} {100 * (metric.cap or 0):g}% quantile of its non-zero "
        f"values, which lowered it for {found[f'{sums.name}_capped'].sum():,.0f} users."
    )
