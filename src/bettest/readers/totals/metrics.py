"""The rows and the figures of each metric in a table of totals."""

from collections.abc import Sequence

import numpy as np

from bettest.readers.cells import BLANK, Codes, Columns, label_of, matching, take
from bettest.readers.columns import ColumnFinder
from bettest.readers.groups import ARCHIVE_ADVICE, Groups, Labels, Remarks
from bettest.readers.names import key, listing
from bettest.readers.tables import SourceTable
from bettest.readers.totals.figures import Figures, check_figures, find_figures
from bettest.readers.totals.grouping import group_totals
from bettest.readers.totals.rows import TotalRows
from bettest.values.errors import BettestError, option
from bettest.values.metric import Metric


def read_metrics(
    table: SourceTable,
    columns: Columns,
    metrics: Sequence[tuple[Metric | None, Figures]],
    finder: ColumnFinder,
    remarks: Remarks,
) -> list[Groups]:
    """Each metric from its own columns."""
    places = np.arange(len(next(iter(columns.values()))))
    results = []
    for metric, figures in metrics:
        found = figures.sides[0].get("conversions") if figures.is_long else None
        named = metric or (Metric(found) if found else None)
        results.append(_read(table, columns, places, named, figures, finder, remarks))
    return results


def column_of_metrics(finder: ColumnFinder, sample: Columns) -> str | None:
    """In a table of totals, the column that says which metric each row is of, if one is needed."""
    names, metrics = finder.usual("metrics"), finder.request.metrics
    if not names or (finder.request.archive and not metrics) or not find_figures(finder, None):
        return None
    for name in names:
        values = Labels.of(sample[name]).names
        if any(_place(metric, values) is not None for metric in metrics):
            return name
    if any(finder.has(metric.column) for metric in metrics):
        return None
    return max(names, key=lambda name: "name" in key(name))


def read_listed_metrics(
    table: SourceTable, columns: Columns, name: str, finder: ColumnFinder, remarks: Remarks
) -> list[Groups]:
    """Each metric from the rows that the column `name` gives it, be they conversions or means."""
    alternatives, (codes, values) = find_figures(finder, None), Labels.of(columns[name])
    listed = [value for value in values if value]
    results = []
    for metric in finder.request.metrics or [Metric(value) for value in listed]:
        if (place := _place(metric, values)) is None:
            raise BettestError(
                f"No row has {metric.column!r} in the column {name!r}: set {option('metric')} to "
                f"one of {listing(listed, 30)}."
            )
        own = {other: take(column, codes == place) for other, column in columns.items()}
        filled = [
            figures
            for figures in alternatives
            if not matching(own[figures.names[-1]], f"{BLANK}|-", null=True).all()
        ]
        # Beside a mean and its sd, the conversions of a revenue metric are only its buyers.
        means = [figures for figures in filled if "mean" in figures.sides[0]]
        figures, places = (means or filled or alternatives)[0], (codes == place).nonzero()[0]
        results.append(_read(table, own, places, metric, figures, finder, remarks))
    if not results:
        raise BettestError(f"The column {name!r} is blank: fill it in or remove it.")
    table.numbers.clear()  # they are of one metric's rows alone
    return results


def _place(metric: Metric, values: list[str]) -> int | None:
    wanted = (label_of(metric.column, values) or "").casefold()
    return next((place for place, value in enumerate(values) if value.casefold() == wanted), None)


def _read(
    table: SourceTable,
    columns: Columns,
    places: Codes,
    metric: Metric | None,
    figures: Figures,
    finder: ColumnFinder,
    remarks: Remarks,
) -> Groups:
    request = finder.request
    if metric is not None and (metric.per or metric.covariates or metric.cap):
        raise BettestError(
            f"{metric.label!r} has a denominator, a covariate or a cap, which need a row for each "
            f"user. These rows are totals: if they are users, name the ids with {option('unit')}."
        )
    if figures.are_lifts and not request.archive:
        raise BettestError(
            f"The table holds lifts, not arms: {ARCHIVE_ADVICE}, or give one as "
            "bettest.LiftEstimate(lift, standard_error)."
        )
    check_figures(figures, finder)
    keys = finder.keys(figures.names, long=figures.is_long)
    keys = keys._replace(date=keys.date if keys.date in columns else None)
    rows = TotalRows.parse(table, columns, places, figures, keys, request)
    # Each row of a dataframe of comparisons comes back, even an empty one.
    keep_empty = request.archive and not figures.is_long and table.original is not None
    return group_totals(rows, metric, remarks.copy(), keep_empty=keep_empty)
