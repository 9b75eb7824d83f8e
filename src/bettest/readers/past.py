"""What past data say of each metric, for a plan. They need no arms, and any are ignored."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Unpack, cast

import numpy as np

from bettest.evidence.archive import Archive, Kind
from bettest.evidence.cohorts import Cohorts
from bettest.evidence.likelihood import likelihood_of, unit_values
from bettest.readers import questions
from bettest.readers.cells import CHECKS, Cells
from bettest.readers.correlations import correlations
from bettest.readers.options import ArchiveOptions, ReadOptions, Source
from bettest.readers.schema import UnitSchema
from bettest.readers.sources import cells_of, opened, schema_in, with_sources
from bettest.readers.users import Run, read_users, run_query
from bettest.values.distribution import Array
from bettest.values.errors import BettestError
from bettest.values.findings import findings_of
from bettest.values.metric import Metric, MetricLike, as_metric
from bettest.values.options import checked
from bettest.values.window import FEWEST_CLOSED

_OF_ARMS = ("control", "first_is_control", "segments")


class PastMetric(NamedTuple):
    """One metric in the past, among the users who have completed its window.

    Attributes:
        metric: What was measured.
        kind: "conversions" or "continuous".
        per_day: The users who joined a day, if the data have dates.
        coverage: The share of those who have the metric: a mean over buyers leaves out the rest.
        level: The rate, mean or ratio.
        sd: That of one user.
        variance_reduction: The share of the variance that the covariates remove.
        mean_age: The days from joining to an outcome within the window, if events have times.
        correlations: Those of its noise with that of each metric that was read.
        notes: What was read as what, and what was left out.
        files: The files that were read.
    """

    metric: Metric
    kind: Kind
    per_day: float | None
    coverage: float
    level: float
    sd: float
    variance_reduction: float
    mean_age: float | None
    correlations: Array
    notes: tuple[str, ...]
    files: tuple[Path, ...]


def read_past(
    source: Source, metrics: Sequence[MetricLike], **options: Unpack[ReadOptions]
) -> list[PastMetric]:
    """Measure each metric in rows of users or events."""
    given = {k: v for k, v in checked(ReadOptions, options).items() if k not in _OF_ARMS}
    without_arms = cast(ArchiveOptions, given | {"variant": ""})
    listed = list(map(as_metric, metrics))
    runs: list[Run] = []

    def kept_run(schema: UnitSchema) -> Run:
        runs.append(run := run_query(schema))
        questions.about_other_columns(run.units, run.found)
        return run

    with opened(source, [(listed, without_arms)]) as tables:
        schema = schema_in(tables, listed, without_arms, many=False)
        if isinstance(schema, UnitSchema):
            read = read_users(schema, many=False, run=kept_run)
        else:
            read = cells_of(schema, many=False)
        found, files = with_sources(read, tables)
        measured = [_measured(cells, files) for cells in found]
        matrix = correlations(runs[0]) if runs else np.eye(len(found))
    return [one._replace(correlations=row) for one, row in zip(measured, matrix, strict=True)]


def _measured(cells: Cells, files: tuple[Path, ...]) -> PastMetric:
    metric, cohorts = cells.metric, cells.cohorts
    assert metric is not None
    if len(problems := cells.frame["problem"].dropna()):
        raise BettestError(problems.iloc[0])
    joined = cells.moments.count + np.asarray(cells.counted.get("missing_outcomes", 0))
    is_closed = np.ones(len(joined), dtype=bool) if cohorts is None else cohorts.is_closed
    moments = cells.moments[is_closed]
    users = moments.pool(np.zeros(len(moments), dtype=np.intp), 1)
    if users.count[0] < FEWEST_CLOSED:
        have = "have completed its window" if cohorts else "have it"
        raise BettestError(
            f"Only {users.count[0]:,.0f} past users {have}, too few to measure {metric.label!r}: "
            f"give a longer past, with at least {FEWEST_CLOSED}."
        )
    # An A/A test of the past against itself is adjusted as the real test will be.
    twice = Archive(
        cells.kind, users[np.zeros(2, np.intp)], np.zeros(2, np.intp), metric, cells.covariates
    )
    if cells.quantiles:
        twice = replace(twice, quantile_doubt=cells.quantiles[""].doubt[is_closed][[0, 0]])
    likelihood, (levels, variances) = likelihood_of(twice), unit_values(twice)
    if fault := likelihood.faults.get(0):
        raise BettestError(f"For {metric.label!r}: {fault.worded(['the past'] * 2)}")
    removed = 0.0 if likelihood.variance_removed is None else likelihood.variance_removed[0]
    return PastMetric(
        metric,
        cells.kind,
        _per_day(cells, joined),
        float(users.count[0] / joined[is_closed].sum()),
        float(levels[0]),
        float(np.sqrt(variances[0])),
        float(np.fmax(removed, 0)),
        _mean_age(cohorts, metric) if cohorts else None,
        np.ones(1),
        (*cells.notes, *(found.message for found in findings_of(cells, CHECKS))),
        files,
    )


def _per_day(cells: Cells, users: Array) -> float | None:
    if "day" not in cells.frame or cells.frame["day"].isna().all():
        return None
    day = cells.frame["day"].to_numpy(float)
    first, last = np.nanmin(day), np.nanmax(day)
    if last - first >= 2:  # the two ends may be parts of days
        first, last = first + 1, last - 1
    return float(users[(day >= first) & (day <= last)].sum() / (last - first + 1))


def _mean_age(cohorts: Cohorts, metric: Metric) -> float | None:
    """Each part's outcomes are taken to lie at its middle."""
    if len(cohorts.ages) == 1 or metric.span is None:
        return None
    totals = cohorts.moments.total[cohorts.is_closed].sum(axis=0)
    added = np.abs(np.diff(cohorts.by_age(2 if metric.per else 1)[:, 0] @ totals, prepend=0))
    ends = np.array([metric.span.start, *cohorts.ages])
    return float(added @ (ends[:-1] + ends[1:]) / 2 / added.sum()) if added.any() else None
