"""One experiment, from any table."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bettest.evidence.archive import Days
from bettest.evidence.arms import check_arm_count
from bettest.evidence.control import find_control
from bettest.evidence.experiment import Experiment, Snapshot
from bettest.evidence.moments import Moments
from bettest.readers.cells import Codes, Floats, label_of, text_of
from bettest.readers.columns import Request
from bettest.readers.dates import EPOCH, Times
from bettest.readers.loading import read_rows
from bettest.readers.names import listing, words
from bettest.readers.repeats import running_order
from bettest.readers.rows import Rows
from bettest.readers.tables import Table, read_source
from bettest.readers.totals import Totals, join, last_rows, number_groups
from bettest.values.errors import BettestError, option
from bettest.values.findings import Finding
from bettest.values.metric import Metric, MetricLike, as_metric

MAX_DAYS = 5000
_ARCHIVE_ADVICE = "analyze each with --by (analyze_many in Python)"


def read_experiment(
    source: Any,
    *,
    variant: str | None = None,
    metric: MetricLike | None = None,
    control: object = None,
    visitors: str | None = None,
    conversions: str | None = None,
    mean: str | None = None,
    sd: str | None = None,
    variance: str | None = None,
    unit: str | None = None,
    date: str | None = None,
    where: Mapping[str, object] | None = None,
    cumulative: bool | None = None,
    day_first: bool | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Experiment:
    """Reduce a table to the totals of its arms, ready for `analyze`.

    The table has a row a user, an arm or a day, or control and treatment side by side. Columns
    with usual names are found, and the result's `notes` say what was read as what.

    Args:
        source: A path, a glob, a list of paths, "-" for standard input, or a pandas, Polars,
            PyArrow, DuckDB, Ibis or PySpark table.
        variant: The column of the arms' names.
        metric: The column of each user's outcome: 0 or 1, yes or no, or an amount.
        control: The control's name, unless it is control, baseline, A or 0.
        visitors: The column of visitors in a table of totals. Likewise `conversions`, or
            `mean` with `sd` or `variance`.
        unit: The column of user ids, to report users who repeat or are in two arms.
        date: The column of dates, timestamps or days since the start; "" for none.
        where: Values by column, which the rows must have.
        cumulative: Whether rows are running totals, where names and data leave a doubt.
        day_first: Whether 01/02/2024 is in February.
        decimal: The decimal mark, "." or ",", where a number such as 1,234 leaves a doubt.
        sheet: The sheet of a workbook that has several.
    """
    given = None if metric is None else as_metric(metric)
    named = {
        "variant": variant,
        "metric": given and given.column,
        "visitors": visitors,
        "unit": unit,
    }
    named |= {"conversions": conversions, "mean": mean, "sd": sd, "variance": variance}
    request = Request(
        named | {"date": date}, (), where or {}, cumulative, day_first, decimal, sheet, encoding
    )
    read = read_source(source, request, lambda table: _read(table, request, control))
    return replace(read, archive=replace(read.archive, metric=given or read.metric))


def read_experiments(source: Any, metrics: Sequence[Metric], **options: Any) -> list[Experiment]:
    """An experiment for each metric."""
    return [read_experiment(source, metric=metric, **options) for metric in metrics or [None]]


def _read(table: Table, request: Request, control: object) -> Experiment:
    rows = read_rows(table, request, archive=False)
    layout = rows.layout
    rows.refuse_mixture(_ARCHIVE_ADVICE)
    if layout.shape == "lifts":
        raise BettestError(
            f"The table holds lifts, not arms: {_ARCHIVE_ADVICE}, or give one as "
            "bettest.LiftEstimate(lift, standard_error)."
        )
    arms, names = rows.labels()
    wide = layout.shape == "wide"
    if "" in names and not wide:
        place = rows.place((arms == names.index("")).argmax())
        raise BettestError(
            f"In {place}, {layout.variant!r} is blank. Fill it in or remove the row."
        )
    check_arm_count(len(names) + wide, names)
    _report_lookalikes(rows, names)
    times = rows.times()
    if wide and len(number_groups(arms, rows.moments(times))[1]) < len(rows):
        raise BettestError(
            f"The {len(rows):,} rows hold several comparisons: pick one with {option('where')}, "
            f"or {_ARCHIVE_ADVICE}. If they are days, name their column with {option('date')}."
        )
    order = running_order(rows, arms, times)
    used = np.arange(len(rows)) if order is None else last_rows(arms, order)
    for row in used[rows.unsound()[used]][:1]:
        raise BettestError(rows.problem(row) or f"{layout.figures[-1]!r} holds an infinite value.")

    totals, sources = rows.sides[-1], np.arange(len(rows))
    if wide:
        shared = _control_rows(rows, times)
        totals, sources = join([totals, rows.sides[0].take(shared)]), np.append(sources, shared)
        names = [
            f"treatment {n}".strip() if not n or n.isdigit() or find_control([n]) else n
            for n in names
        ]
        arms, names = np.append(arms, np.full(len(shared), len(names))), [*names, "control"]
        if not layout.variant and words(text_of(control)) in filter(None, layout.arms):
            names = [arm.upper() if len(arm) == 1 else arm for arm in layout.arms[::-1]]
    places = _control_first(names, control, rows)
    if order is None:
        final = totals.pooled(arms, len(names))
    else:
        final = totals.take(last_rows(arms, order[sources]))
    history: tuple[Snapshot, ...] = ()
    if times and not times.doubt:
        by_day = times.days[sources], times.dated
        history = _history(rows, totals, arms, places, *by_day, running=order is not None)
    figures = layout.sides[0]
    found = None if wide else figures.get("metric", figures.get("conversions"))
    read = Experiment.of_arms(
        {name: final.arm(place) for name, place in places.items()}, next(iter(places))
    )
    column = found or request.named["metric"]
    archive = replace(
        read.archive,
        metric=Metric(column) if column else None,
        days=_days(history, order is not None),
    )
    return Experiment(read.names, archive, tuple(rows.notes), tuple(rows.findings), table.files)


def _days(history: tuple[Snapshot, ...], running: bool) -> Days | None:
    if not history:
        return None
    arms = [arm for snapshot in history for arm in snapshot.arms.values()]
    build: Any = Moments.of_counts if len(arms[0]) == 2 else Moments.of_means
    so_far, size = build(*zip(*arms, strict=True)), len(history[0].arms)
    own = Moments.concatenate([so_far[:size], so_far[size:].without(so_far[:-size])])
    days: list[Any] = [snapshot.day for snapshot in history]
    if dated := isinstance(days[0], datetime.date):
        days = [(day - EPOCH.date()).days for day in days]
    return Days(
        np.arange(len(arms)) % size, np.repeat(days, size).astype(float), own, dated, running
    )


def _report_lookalikes(rows: Rows, names: list[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        letters = words(name).replace(" ", "")
        twin = seen.setdefault(letters, name)
        if twin != name and letters and not letters.isdigit():
            message = (
                f"{twin!r} and {name!r} were read as two arms. If they are one, spell it one way."
            )
            rows.findings.append(Finding("similar_variants", message))


def _control_rows(rows: Rows, times: Times | None) -> Codes:
    """The control is repeated beside each treatment: one row of it for each time."""
    moments, first = number_groups(rows.moments(times))
    for figures in rows.sides[0][:2]:
        if not np.allclose(figures, figures[first][moments], rtol=1e-9, atol=0, equal_nan=True):
            raise BettestError(
                f"The rows differ in their control, so they are several experiments: pick one "
                f"with {option('where')}, or {_ARCHIVE_ADVICE}."
            )
    return first


def _control_first(names: list[str], control: object, rows: Rows) -> dict[str, int]:
    """The code of each arm by name. Users come in no order, so their arms are sorted."""
    ordered = sorted(names) if rows.layout.shape == "users" else names
    chosen = find_control(ordered, label_of(control, names))
    if chosen is None:
        raise BettestError(
            f"Which arm is the control? Set {option('control')} to one of {listing(ordered, 20)}."
        )
    return {name: names.index(name) for name in (chosen, *ordered)}


def _history(
    rows: Rows,
    totals: Totals,
    arms: Codes,
    places: dict[str, int],
    times: Floats,
    dated: bool,
    *,
    running: bool,
) -> tuple[Snapshot, ...]:
    days = np.floor(times) if dated else times
    usable = np.flatnonzero(~np.isnan(days) & ~totals.unsound())
    usable = usable[np.argsort(times[usable], kind="stable")]
    distinct, starts = np.unique(days[usable], return_index=True)
    if undated := totals.visitors[np.isnan(days)].sum():
        message = (
            f"Visitors with no {rows.layout.date!r}: {undated:,.0f}. They count in the result, "
            "but not in its course by day."
        )
        rows.findings.append(Finding("missing_dates", message))
    if len(distinct) > MAX_DAYS:
        rows.notes.append(f"There is no course by day, since there are over {MAX_DAYS:,} days.")
        return ()
    size = len(places)
    codes = np.arange(size)
    so_far = totals.take(slice(0)).pooled(codes[:0], size)
    snapshots = []
    for day, today in zip(distinct, np.split(usable, starts[1:]), strict=False):
        both, groups = join([so_far, totals.take(today)]), np.append(codes, arms[today])
        if running:
            so_far = both.take(last_rows(groups, np.arange(len(groups), dtype=float)))
        else:
            so_far = both.pooled(groups, size)
        when = (EPOCH + datetime.timedelta(day)).date() if dated else float(day)
        snapshots.append(Snapshot(when, {name: so_far.arm(n) for name, n in places.items()}))
    return tuple(snapshots)
