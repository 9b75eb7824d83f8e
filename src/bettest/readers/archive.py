"""Many experiments, from any table, with a row for each treatment against its control."""

from typing import Any, Unpack

import numpy as np

from bettest.evidence.archive import Archive
from bettest.evidence.experiment import ComparisonTable
from bettest.evidence.likelihood import unit_values
from bettest.readers.assembly import Arms, build_archive, find_arms
from bettest.readers.cells import Codes, as_column, take
from bettest.readers.groups import Groups, number_groups
from bettest.readers.loading import opened, read_groups
from bettest.readers.names import is_id, is_usual
from bettest.readers.options import ArchiveOptions, Source
from bettest.readers.request import Request
from bettest.readers.tables import SourceTable
from bettest.values.errors import BettestError
from bettest.values.metric import MetricLike, as_metric

_MOST_KEYS = 3  # columns that name a comparison in a printed table


def read_archive(
    source: Source,
    *,
    metric: MetricLike | None = None,
    carry: str | None = None,
    **options: Unpack[ArchiveOptions],
) -> ComparisonTable:
    """Read a table of many experiments. A bad comparison gets its reason and stops no other.

    `by` names the column or columns that tell experiments apart, `lift` and `standard_error` those
    of lift estimates, and `carry` one whose values are only to be handed back. The other options
    are those of `read_experiment`.
    """
    if isinstance(source, ComparisonTable):
        return source
    if isinstance(metric, tuple):
        raise BettestError("An archive is read for one metric at a time: give --metric once.")
    if options.get("segments"):
        raise BettestError("An archive has no segments: add their column to --by (by= in Python).")
    request = Request.of(
        options, [] if metric is None else [as_metric(metric)], archive=True, carry=carry
    )
    with opened(source, options.get("assignments"), request) as tables:
        (groups,) = read_groups(tables, request)
        arms = find_arms(groups, request)
        usable = arms.usable()
        archive = build_archive(groups, arms, usable)
        rows = (~arms.is_control).nonzero()[0]
        if groups.table_rows is None:
            frame, keys = _table_of(groups, arms, rows, tables[0])
        else:
            rows = rows[np.argsort(groups.table_rows)]
            frame = tables[0].in_memory()
            frame = frame if len(rows) == len(frame) else frame[np.sort(groups.table_rows)]
            keys = _naming_columns(frame, groups)
        comparison = np.full(len(arms.control), -1)
        comparison[usable[archive.treatments]] = np.arange(len(archive.treatments))
        number = np.full(len(arms.control), -1)
        number[usable] = archive.experiment
        concerns = {
            code: np.setdiff1d(number[arms.of_group[concerned]], [-1])
            for code, concerned in groups.remarks.concerns.items()
        }
        return ComparisonTable(
            frame,
            archive,
            comparison[rows],
            _problems(arms, rows, comparison),
            np.array(arms.labels.names, dtype=object)[arms.labels.codes[usable]].tolist(),
            tuple(groups.remarks.notes),
            tuple(groups.remarks.findings),
            tuple(path for table in tables for path in table.files),
            concerns,
            keys,
            _carried(groups, arms, rows),
            groups.keys.by,
        )


def _problems(arms: Arms, rows: Codes, comparison: Codes) -> list[str | None]:
    """For each row, what is wrong with its control or else with its own arm."""
    problems: list[str | None] = [None] * len(rows)
    for place in (comparison[rows] < 0).nonzero()[0].tolist():
        arm = int(rows[place])
        problems[place] = arms.problems.get(int(arms.control[arm])) or arms.problems[arm]
    return problems


def _table_of(
    groups: Groups, arms: Arms, rows: Codes, table: SourceTable
) -> tuple[Any, tuple[str, ...]]:
    """The comparisons side by side, in the caller's own library, and the columns that name them."""
    import narwhals as nw
    import pyarrow as pa

    controls, names = arms.control[rows], pa.array(arms.labels.names)
    columns = {name: take(column, arms.first_group[rows]) for name, column in groups.by.items()}
    variant = groups.keys.variant
    keys = (*columns, *filter(None, [variant]))
    if groups.treatment is None:
        columns["control"] = names.take(pa.array(arms.labels.codes[controls], mask=controls < 0))
    if variant is not None:
        columns[variant] = names.take(arms.labels.codes[rows])
    totals = arms.totals
    figures = {"conversions": totals.total[:, 0], "visitors": totals.count}
    if groups.kind == "continuous":
        every = Archive(groups.kind, totals, arms.experiment, groups.metric, groups.covariates)
        mean, variance = unit_values(every)
        figures = {"visitors": totals.count, "mean": mean, "sd": np.sqrt(variance)}
    sound = np.ones(len(totals), dtype=bool)
    sound[list(arms.problems)] = False
    for side, places in (("control", controls), ("treatment", rows)):
        known = sound[places] & (places >= 0)
        for role, numbers in figures.items():
            columns[f"{side}_{role}"] = as_column(np.where(known, numbers[places], np.nan))
    return nw.from_arrow(pa.table(columns), backend=table.backend), keys


def _naming_columns(frame: Any, groups: Groups) -> tuple[str, ...]:
    """The keys of a table that came side by side or, if it has none, its first names and ids."""
    keys = [*groups.keys.by, groups.keys.variant, *groups.keys.subjects]
    if not groups.keys.by:
        keys += [
            name
            for name, kind in frame.schema.items()
            if isinstance(name, str) and name != groups.keys.carry
            if is_id(name) or not (kind.is_numeric() or kind.is_nested() or is_usual(name))
        ]
    present = [name for name in dict.fromkeys(keys) if name and name in frame.columns]
    return tuple(present[:_MOST_KEYS])


def _carried(
    groups: Groups, arms: Arms, rows: Codes
) -> list[tuple[tuple[str, ...], tuple[str, ...]]]:
    """For each row, the distinct values of the carried column for its control and its treatment."""
    if groups.carried is None:
        return []
    codes, names = groups.carried
    values: dict[int, tuple[str, ...]] = {}
    first = number_groups(arms.of_group, codes)[1]
    for arm, code in zip(arms.of_group[first].tolist(), codes[first].tolist(), strict=True):
        if names[code]:
            values[arm] = (*values.get(arm, ()), names[code])
    controls = arms.control[rows] if groups.treatment is None else np.full(len(rows), -1)
    return [
        (values.get(control, ()), values.get(arm, ()))
        for control, arm in zip(controls.tolist(), rows.tolist(), strict=True)
    ]
