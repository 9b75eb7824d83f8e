"""A row a user, reduced by one group-by inside the table's own engine."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from bettest.readers.cells import MISSING, TWO_WAYS, Column, Floats, Parsed, read_numbers, text_of
from bettest.readers.columns import Layout, Request
from bettest.readers.dates import CLOCK, ticks_a_day
from bettest.readers.tables import Table, collect, wall_clock
from bettest.readers.totals import Totals
from bettest.values.findings import Finding

_MANY_TIMES = 100
_SEARCHED_ROWS, _LOCATED_CELLS = 2_000_000, 5


class Groups(NamedTuple):
    keys: dict[str, Column]
    sizes: Floats  # rows, with an outcome or not
    totals: Totals
    unreadable: dict[int, str]


def group_users(
    table: Table, layout: Layout, sample: dict[str, Column], request: Request
) -> Groups:
    """Sum the outcome for each arm and day.

    An outcome that is not a plain number is one more key of the group-by, so that each way of
    writing it comes back once and is read like any other cell.
    """
    import narwhals as nw

    (metric,) = layout.figures
    keys = {table.alias(name): table.column(name)[0] for name in layout.keys}

    def group(columns: dict[str, Any], by: list[str], cast: bool, **sums: Any) -> dict[str, Column]:
        if layout.date is not None:
            keys[table.alias(layout.date)] = _day(table, layout.date, sample, cast)
        frame = table.frame.select(**keys, **columns).group_by(*keys, *by)
        return collect(frame.agg(rows=nw.len(), **sums).sort(*keys, *by))

    def read(column: Column) -> Parsed:
        return read_numbers({metric: column}, False, request.decimal, table.semicolons)[metric]

    def result(groups: dict[str, Column], totals: Totals, unreadable: dict[int, str]) -> Groups:
        named = {name: groups[table.alias(name)] for name in layout.keys}
        return Groups(named, read(groups["rows"]).numbers, totals, unreadable)

    x = nw.col("x")
    sums = {"count": x.count(), "sum": x.sum(), "squares": nw.col("square").sum()}
    outcome, dtype = table.column(metric)
    # Each engine has its own error for a cell further down that does not fit.
    if dtype == nw.Boolean or (
        dtype.is_integer() and {*sample[metric].to_pylist()} <= {0, 1, None}
    ):
        with suppress(Exception):
            # One sum does for flags, since any other value makes it larger than the count.
            flag = outcome.cast(nw.Int64)
            flag = nw.when((flag < 0) | (flag > 1)).then(10**12).otherwise(flag)
            groups = group({"x": flag}, [], cast=True, count=sums["count"], sum=sums["sum"])
            count, total = (read(groups[name]).numbers for name in ("count", "sum"))
            if not np.any((total < 0) | (total > count)):
                return result(groups, _moments(count, total, total, 0), {})
    for number, centre in _as_numbers(table, metric, sample[metric], request.decimal):
        with suppress(Exception):
            groups = group({"x": number, "square": number * number}, [], cast=True, **sums)
            count, total, squares = (read(groups[name]).numbers for name in sums)
            if not np.isnan(total[count > 0]).any():
                return result(groups, _moments(count, total, squares, centre), {})
    groups = group({"x": outcome}, ["x"], cast=False)
    (values, unreadable), sizes = read(groups["x"]), read(groups["rows"]).numbers
    visitors = np.where(np.isnan(values), 0, sizes)
    visitors[list(unreadable)] = sizes[list(unreadable)]
    if unreadable and (table.files or table.original is not None):
        cells = table.fetch([metric], _SEARCHED_ROWS)[metric]
        for group_number in list(unreadable)[:_LOCATED_CELLS]:
            if (row := cells.index(groups["x"][group_number]).as_py()) >= 0:
                unreadable[group_number] += f" (first in {request.row_name(row)})"
    return result(groups, Totals(visitors, values, 0 * sizes), unreadable)


def _as_numbers(
    table: Table, name: str, sample: Column, decimal: str | None
) -> Iterator[tuple[Any, float]]:
    """Ways to have the engine read the outcome, fastest first, each with what it subtracts."""
    import narwhals as nw

    column, dtype = table.column(name)
    cells = {cell: text_of(cell) for cell in sample.unique().to_pylist() if cell is not None}
    blanks = [cell for cell, text in cells.items() if text.casefold() in MISSING]
    texts = {text for cell, text in cells.items() if cell not in blanks}
    # Semicolons hint at a country where a 1.250 further down would be over a thousand.
    points = decimal == "." or (decimal is None and (not table.semicolons or "." in "".join(texts)))
    if dtype == nw.String and points and _are_plain(texts):
        column = nw.when(~column.is_in(blanks)).then(column) if blanks else column
    elif not dtype.is_numeric():
        return
    # Squares of values far from zero would round away their spread.
    lowest, highest = min(map(float, texts), default=0), max(map(float, texts), default=0)
    centre = lowest if lowest > max(1, highest - lowest) else 0
    number = column.cast(nw.Float64) - centre if centre else column.cast(nw.Float64)
    # DuckDB lets a NaN show in the sum, so it can first try without the guard.
    if table.frame.implementation.is_duckdb() and not blanks:
        yield number, centre
    yield number.fill_nan(None), centre


def _moments(count: Floats, total: Floats, squares: Floats, centre: float) -> Totals:
    mean = total / count
    spread = squares - total * mean
    # What is within the rounding of the sums is no spread, so that a constant arm shows as one.
    spread[spread <= count * np.finfo(float).eps * squares] = 0
    spread = np.where(total == squares, total * (1 - mean), spread)  # exact for flags
    return Totals(count, mean + centre, np.sqrt(spread / np.maximum(count - 1, 1)))


def _are_plain(texts: set[str]) -> bool:
    pointed = [text for text in texts if "." in text]
    return all(re.fullmatch(r"-?\d+\.?\d*([eE][-+]?\d+)?", text) for text in texts) and not (
        pointed and all(re.match(TWO_WAYS, text) for text in pointed)
    )


def _day(table: Table, name: str, sample: dict[str, Column], cast: bool) -> Any:
    """The column without the time of day, so that there is a group a day and not a user."""
    import narwhals as nw

    column, dtype = table.column(name)
    if dtype == nw.Datetime:
        pandas = table.frame.implementation.is_pandas_like()
        return wall_clock(column, dtype).dt.truncate("1d") if pandas else column.dt.date()
    if not (dtype == nw.String or dtype.is_numeric()):
        return column
    texts = {text_of(value) for value in sample[name].unique().to_pylist()} - {""}
    if any(re.search(CLOCK, text) for text in texts):
        iso = all(re.match(r"\d{4}-\d\d-\d\d", text) for text in texts)
        return column.str.slice(0, 10) if iso else column.str.replace_all(CLOCK, "")
    if cast and texts and _are_plain(texts):
        ticks = ticks_a_day(max(map(float, texts)))
        if ticks > 1 or len(texts) > _MANY_TIMES:
            return (column.cast(nw.Float64) / ticks).floor() * ticks
    return column


def check_units(table: Table, layout: Layout) -> list[Finding]:
    """Count the users who repeat, and those in two arms, in the engine too."""
    import narwhals as nw

    assert layout.unit is not None
    assert layout.variant is not None
    label = table.column(layout.variant)[0].cast(nw.String).str.strip_chars().str.to_lowercase()
    keys = {table.alias(name): table.column(name)[0] for name in (*layout.by, layout.unit)}
    counts = collect(
        table.frame.select(**keys, arm=label)
        .drop_nulls()
        .group_by(*keys, "arm")
        .agg(rows=nw.len())
        .group_by(*keys)
        .agg(rows=nw.col("rows").sum(), arms=nw.len())
        .select(
            repeated=(nw.col("rows") > 1).cast(nw.Int64).sum(),
            crossed=(nw.col("arms") > 1).cast(nw.Int64).sum(),
        )
    )
    repeated, crossed = (int(counts[name][0].as_py() or 0) for name in ("repeated", "crossed"))
    findings = []
    if repeated:
        message = (
            f"Ids in {layout.unit!r} with more than one row: {repeated:,}. Each row counts as a "
            "visitor, so the result looks surer than it is. Keep one row a user."
        )
        findings.append(Finding("repeated_units", message))
    if crossed:
        message = (
            f"Ids in {layout.unit!r} that are in more than one arm: {crossed:,}. They count in "
            "each, which blurs the lift. Check the assignment."
        )
        findings.append(Finding("units_in_two_arms", message))
    return findings
