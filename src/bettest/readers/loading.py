"""A table of any shape, brought into memory as rows of totals."""

from dataclasses import replace

import numpy as np

from bettest.evidence.arms import MAX_ARMS, check_arm_count
from bettest.readers import users
from bettest.readers.cells import Column, Floats, Parsed, matching, read_labels, read_numbers
from bettest.readers.columns import Layout, Request, find_layout
from bettest.readers.confirm import confirmed, refuse_totals_as_users
from bettest.readers.names import is_percent
from bettest.readers.rows import Rows
from bettest.readers.strays import drop_strays
from bettest.readers.tables import SAMPLE, Table
from bettest.readers.totals import Totals, join
from bettest.values.errors import BettestError, option
from bettest.values.findings import Finding

# Few tests are so large that a lift's standard error is under 0.1%.
_LEAST_PERCENT_ERROR = 0.1


def read_rows(table: Table, request: Request, *, archive: bool) -> Rows:
    layout = find_layout(table.names, request, archive=archive)
    if layout.date and request.named.get("date") is None:
        try:
            table.column(layout.date)
        except BettestError:
            table.notes.append(f"{layout.date!r} holds no dates, so there is no course by day.")
            layout = replace(layout, date=None)
    sample = table.fetch(layout.keys + layout.figures, SAMPLE)
    if not len(sample[layout.figures[0]]):
        raise BettestError("The table has a header but no rows of data.")
    if layout.is_long and layout.variant and not archive:
        labels = read_labels(sample[layout.variant])[1]
        # Refused before the group-by. Mixed experiments get their own message, later.
        if len(labels) > 2 * MAX_ARMS and not (layout.mixers and layout.shape == "arms"):
            check_arm_count(len(labels), labels)
    layout = confirmed(table, layout, request, sample)
    if layout.shape == "users":
        rows = _of_users(table, layout, request, sample)
    else:
        rows = _of_totals(table, layout, request)
    rows.notes.insert(0, str(layout))
    if layout.shape != "lifts" and rows.sides[0].sd is not None and join(rows.sides).are_rates():
        rows.sides = [side.as_counts() for side in rows.sides]
        if layout.shape != "users":
            rows.notes.append("The variances are those of a rate, so these are conversions.")
    elif layout.shape == "users" and "conversions" in layout.sides[0] and not rows.unsound().all():
        raise BettestError(
            f"The column {layout.figures[0]!r} holds more than 0 and 1. If the rows are totals, "
            f"name the visitors with {option('visitors')}; if each is a user, analyze the mean "
            f"by naming it with {option('metric')}."
        )
    if layout.shape == "users":
        refuse_totals_as_users(table, rows)
    return rows


def _of_totals(table: Table, layout: Layout, request: Request) -> Rows:
    columns = table.fetch(layout.keys + layout.figures)
    roles = {name: role for side in layout.sides for role, name in side.items()}
    parsed: dict[str, Parsed] = {}
    for whole in (True, False):
        some = {n: columns[n] for n in roles if whole == (roles[n] in ("visitors", "conversions"))}
        parsed |= read_numbers(some, whole, request.decimal, table.semicolons)
    ones = np.ones(len(columns[layout.figures[0]]))
    sides = []
    for side in layout.sides:
        figures = [parsed[name].numbers for name in side.values()]
        if layout.tallied:
            figures[1] = figures[0] * figures[1]
        if layout.shape == "lifts":
            figures = _as_fractions(table, {n: columns[n] for n in side.values()}, figures)
        if "variance" in side:
            figures[2] = np.sign(figures[2]) * np.sqrt(np.abs(figures[2]))
        # A lift is held as the mean of two, the fewest that have a spread.
        sides.append(Totals(*figures) if "visitors" in side else Totals(2 * ones, *figures))
    unreadable = {row: why for name in roles for row, why in parsed[name].unreadable.items()}
    table.numbers.update(
        {name: parsed[name].numbers for name in roles if not parsed[name].unreadable}
    )
    keys = {name: columns[name] for name in layout.keys}
    rows = Rows(table, layout, request, keys, sides, np.arange(len(ones)), unreadable, table.notes)
    empty = np.all([np.isnan(parsed[name].numbers) for name in roles], axis=0)
    empty[list(unreadable)] = False
    # Each row of a dataframe of comparisons comes back, even an empty one.
    if layout.is_long or table.original is None:
        drop_strays(rows, empty, ones)
    return rows


def _as_fractions(table: Table, columns: dict[str, Column], figures: list[Floats]) -> list[Floats]:
    """Lifts and their standard errors, where a header may say that they are in percent."""
    if not any(map(is_percent, columns)):
        return figures
    lift, error = columns
    signed = [matching(column, ".*%") for column in columns.values()]
    bare = [~sign & ~np.isnan(numbers) for sign, numbers in zip(signed, figures, strict=True)]
    unmarked = any(b.any() and not is_percent(n) for n, b in zip(columns, bare, strict=True))
    # A spreadsheet stores 0.9% as 0.009, whatever the header says.
    if unmarked or (bare[1].any() and figures[1][bare[1]].max() < _LEAST_PERCENT_ERROR):
        raise BettestError(
            f"Cannot tell whether both {lift!r} and {error!r} are in percent: write % after each "
            "number, or give fractions under names with no %."
        )
    table.notes.append("The lifts and their standard errors are in percent.")
    return [np.where(b, numbers / 100, numbers) for b, numbers in zip(bare, figures, strict=True)]


def _of_users(table: Table, layout: Layout, request: Request, sample: dict[str, Column]) -> Rows:
    keys, sizes, totals, unreadable = users.group_users(table, layout, sample, request)
    (metric,) = layout.figures
    rows = Rows(
        table, layout, request, keys, [totals], np.arange(len(sizes)), unreadable, table.notes
    )
    drop_strays(rows, totals.visitors == 0, sizes)
    missing = sizes[rows.places] - rows.sides[0].visitors
    if not rows.sides[0].visitors.any():
        raise BettestError(f"The column {metric!r} has no values.")
    if missing.any():
        codes, names = rows.labels()
        counts = sorted(zip(names, np.bincount(codes, missing), strict=True))
        each = ", ".join(f"{count:,.0f} in {name!r}" for name, count in counts[:MAX_ARMS])
        message = (
            f"Left out {missing.sum():,.0f} of {sizes[rows.places].sum():,.0f} rows, which have "
            f"no {metric!r} ({each}). If a blank means zero, fill it in."
        )
        rows.findings.append(Finding("missing_outcomes", message))
    if layout.unit is not None:
        rows.findings += users.check_units(table, layout)
    return rows
