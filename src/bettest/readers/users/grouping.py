"""Rows of users or of events as groups of units, for any number of metrics at once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bettest.evidence.moments import Moments
from bettest.readers.cells import Floats, take
from bettest.readers.groups import (
    Groups,
    Labels,
    Remarks,
    keep_cells,
    nameless_problems,
    number_experiments,
    read_days,
    read_segments,
    refuse_mixture,
)
from bettest.readers.request import Request
from bettest.readers.users.arm_codes import UNSEEN
from bettest.readers.users.assignments import assigned_units
from bettest.readers.users.date_columns import says_joining
from bettest.readers.users.outcomes import check_outcome, unreadable_cell
from bettest.readers.users.outliers import without_outliers
from bettest.readers.users.roles import UserTables
from bettest.readers.users.sums import Formula, Sums, Term, aggregate, by_experiment, quantiles
from bettest.readers.users.unit_counts import UnitCounts
from bettest.readers.users.variables import Measure, Variable
from bettest.values.errors import BettestError, option


def group_users(tables: UserTables, request: Request, remarks: Remarks) -> list[Groups]:
    """The groups of each metric, which differ in experiment, arm, day or segment."""
    if request.cumulative:
        raise BettestError(f"A row a user is not cumulative: drop {option('cumulative')}.")
    if request.first_is_control:
        raise BettestError(f"Users come in no order: name the control with {option('control')}.")
    units, keys, counts, found, caps = _sum_units(tables)
    counts.report(tables, remarks)
    kept, columns = counts.kept, tables.users.labels
    labels = {name: take(counts.cells[alias], kept) for name, alias in columns.items()}
    by = {name: labels[name] for name in tables.keys.by}
    experiment, nameless = number_experiments(list(by.values()), int(kept.sum()))
    refuse_mixture({name: labels[name] for name in tables.keys.subjects}, experiment, request)
    remarks.concerns |= counts.concerns([columns[name] for name in by])

    times, date = None, tables.keys.date
    is_day_of_joining = (
        "date" in request.named or tables.events is not None or says_joining(date or "")
    )
    if date is not None and not is_day_of_joining and counts.are_even():
        # Even arms show no ramp, and days that came after the assignment would bias the lift.
        remarks.notes.append(
            f"Ignored the dates. If users joined on {date!r}, name it with {option('date')}."
        )
    elif date is not None:
        times = read_days(take(counts.cells["day"], kept), date, request, remarks)
    carry = tables.keys.carry
    shared = Groups(
        None,
        "continuous",
        tables.keys,
        by,
        experiment,
        counts.arms.take(kept),
        found[0][1].moments,
        remarks,
        day=None if times is None else times.days,
        dated=times is not None and times.dated,
        segments={name: read_segments(name, labels[name]) for name in tables.keys.segments},
        carried=None if carry is None else Labels.of(labels[carry]),
        problems=nameless_problems(tables.keys, nameless),
    )
    experiments = {alias: take(counts.cells[alias], kept) for alias in tables.by}
    trimmed = without_outliers(units, keys, experiments, kept, found)
    return [
        _of_metric(shared, tables, counts, measure, *pair, rest, caps, request)
        for measure, pair, rest in zip(tables.measures, found, trimmed, strict=True)
    ]


def _sum_units(
    tables: UserTables,
) -> tuple[Any, list[str], UnitCounts, list[tuple[Formula, Sums]], dict[str, Floats]]:
    """Aggregate the units, and again if the first rows misled about how the rest is written."""
    while True:
        units, keys, totals = _units(tables)
        formulas = [_formula(tables, one, f"m{n}") for n, one in enumerate(tables.measures)]
        units, formulas, caps = _with_caps(tables, units, formulas)
        counts = UnitCounts(aggregate(units, keys, totals, formulas), tables.users.arm_codes)
        if (counts.arms.codes == UNSEEN).any():
            tables.users.survey_arms()
            continue
        found = [(formula, _kept(formula.read(counts.cells), counts)) for formula in formulas]
        doubted = {
            variable
            for measure, (_, sums) in zip(tables.measures, found, strict=True)
            for variable, total in zip(measure.variables, sums.moments.total.T, strict=False)
            if not np.isfinite(total).all()
            and not tables.source_of(variable).numbers[variable].is_surveyed
        }
        if not doubted:
            return units, keys, counts, found, caps
        for variable in doubted:
            tables.source_of(variable).survey(variable)


def _units(tables: UserTables) -> tuple[Any, list[str], list[str]]:
    """A row a unit, the columns to group those by, and the columns that count their rows."""
    import narwhals as nw

    users = tables.users
    keys = [*tables.by, "arm"] if tables.keys.date is None else [*tables.by, "arm", "day"]
    keys += [alias for alias in users.labels.values() if alias not in keys]
    totals = []
    if tables.events is None:
        units = users.combined(users.values(), tables.by)
    else:
        units = assigned_units(tables.events, users, tables.by, timed=tables.timed)
        keys.append("is_assigned")
        totals += ["events", "early_events"] if tables.timed else ["events"]
    if users.repeats:
        in_one_arm = nw.col("arm") == nw.col("other_arm")
        units = units.with_columns(has_id=~nw.col("unit").is_null(), in_one_arm=in_one_arm)
        keys += ["in_one_arm", "has_id"]
        totals.append("rows")
        for variable in users.amounts:
            totals += [f"{users.variables[variable]}_{what}" for what in ("repeated", "copied")]
    return units, keys, totals


def _formula(tables: UserTables, measure: Measure, name: str) -> Formula:
    def term(variable: Variable) -> Term:
        rows, summed = tables.source_of(variable), variable._replace(combine="sum")
        # An outcome of amounts is their sum, which a ratio may have asked for too.
        if variable.combine == "outcome" and not rows.numbers[variable].are_flags:
            variable = summed if summed in rows.variables else variable
        origin = 0.0 if variable.combine == "rows" else rows.numbers[variable].origin
        return Term(rows.variables[variable], rows.has_blanks(variable), origin)

    measured = tuple(map(term, filter(None, [measure.outcome, measure.denominator])))
    are_flags = tables.source_of(measure.outcome).numbers[measure.outcome].are_flags
    covariates = tuple(map(term, measure.covariates))
    return Formula(name, measured, covariates, are_flags and measure.outcome.combine == "outcome")


def _with_caps(
    tables: UserTables, units: Any, formulas: Sequence[Formula]
) -> tuple[Any, list[Formula], dict[str, Floats]]:
    """Find the value at which each metric that has a cap is winsorised, in each experiment."""
    import narwhals as nw

    wanted = {
        f"{formula.name}_cap": (formula.measured[0].column, measure.metric.cap)
        for formula, measure in zip(formulas, tables.measures, strict=True)
        if measure.metric.cap is not None and not formula.are_flags
    }
    if not wanted:
        return units, list(formulas), {}
    counted = ~nw.col("arm").is_null()
    if tables.users.repeats:
        counted = nw.col("in_one_arm") & nw.col("has_id")
    experiments, caps = quantiles(units.filter(counted), tables.by, wanted)
    units, limits = by_experiment(units, experiments, caps)
    return units, [replace(one, cap=limits.get(f"{one.name}_cap")) for one in formulas], caps


def _kept(sums: Sums, counts: UnitCounts) -> Sums:
    return Sums(*(figures[counts.kept] for figures in sums))  # type: ignore[arg-type]


def _of_metric(
    shared: Groups,
    tables: UserTables,
    counts: UnitCounts,
    measure: Measure,
    formula: Formula,
    sums: Sums,
    trimmed: Moments | None,
    caps: dict[str, Floats],
    request: Request,
) -> Groups:
    remarks, metric = shared.remarks.copy(), measure.metric
    is_finite = np.asarray(np.isfinite(sums.moments.comoment).all(axis=(1, 2)))
    problems = {**shared.problems}
    if is_finite.all() or (request.archive and is_finite.any()):
        check_outcome(tables, measure, formula, sums, counts, request, remarks)
    if not is_finite.all():
        reason = unreadable_cell(tables, measure, request)
        problems |= dict.fromkeys((~is_finite).nonzero()[0].tolist(), reason)
    if (cap := caps.get(f"{formula.name}_cap")) is not None:
        at = f"{cap[0]:,.6g}, the" if len(cap) == 1 else "each experiment's"
        remarks.notes.append(
            f"Capped {metric.column!r} at {at} {100 * (metric.cap or 0):g}% quantile of its "
            f"non-zero values, which lowered it for {sums.capped.sum():,.0f} users."
        )
    elif metric.cap is not None:
        remarks.notes.append(f"{metric.column!r} is 0 or 1, so there is nothing to cap.")

    # A variable that marks missing values is of use only if some are.
    own = len(measure.variables)
    blanks = [
        n for n, term in zip(metric.covariates, formula.covariates, strict=True) if term.has_blanks
    ]
    marks = {
        own + place: f"{name} is missing"
        for place, name in enumerate(blanks)
        if sums.moments.total[:, own + place].any()
    }

    def finished(moments: Moments) -> Moments:
        used = [*range(own), *marks]
        comoment = moments.comoment[:, used][:, :, used]
        return keep_cells(Moments(moments.count, moments.total[:, used], comoment), is_finite)

    return replace(
        shared,
        metric=metric,
        kind="conversions" if formula.are_flags else "continuous",
        moments=finished(sums.moments),
        covariates=(*metric.covariates, *marks.values()),
        without_outliers=None if trimmed is None else finished(trimmed),
        problems=problems,
        remarks=remarks,
    )
