"""Conditions on a column of text, which is what every column of a CSV file is.

Such a column may hold numbers or dates in any style. The engine compares the cells that are
written plainly. The other distinct values come back and are read like any other cell, so that no
row is passed over for its style.
"""

import datetime
import re

import numpy as np

from bettest.readers.cells import (
    BLANK,
    FLAGS,
    MISSING,
    PLAIN_NUMBER,
    TWO_WAYS,
    Column,
    natural_order,
    read_numbers,
)
from bettest.readers.dates import (
    CLOCK,
    DATE_LIKE,
    ISO_DAY,
    SECONDS_A_DAY,
    days_since_epoch,
    read_times,
)
from bettest.readers.filters.condition import Condition, compare_numeric_times
from bettest.readers.request import Request
from bettest.readers.tables import Expression, SourceTable
from bettest.values.errors import BettestError

# The distinct values that meet a condition go back to the engine as a list in the query.
_MOST_DISTINCT = 200_000


def is_blank(column: Expression) -> Expression:
    return column.is_null() | _fits(column.str.strip_chars().str.to_lowercase(), BLANK)


def text_test(table: SourceTable, condition: Condition, request: Request) -> Expression:
    column = table.column(condition.column)[0].str.strip_chars()
    sample = [cell for cell in table.sample(column) if cell.casefold() not in MISSING]
    numeric = bool(sample) and all(re.fullmatch(PLAIN_NUMBER, cell) for cell in sample)
    if condition.moment and numeric:
        numbers = _as_float(column, _fits(column, PLAIN_NUMBER))
        return compare_numeric_times(numbers, sample, condition)
    if condition.moment:
        return _date_test(table, column, condition, request)
    if condition.operator == "=":
        return _equality_test(column, condition.value.lower(), sample)
    if condition.number is not None:
        return _number_test(table, column, condition, request)
    if numeric:
        raise condition.mismatch("numbers")
    if sample and all(re.match(DATE_LIKE, cell) for cell in sample):
        raise condition.mismatch("dates")
    labels = _distinct(table, column, ~is_blank(column), condition).to_pylist()
    bound = natural_order(condition.value)
    return _among(column, [x for x in labels if condition.compare(natural_order(x), bound)])


def _equality_test(column: Expression, value: str, sample: list[str]) -> Expression:
    """Text is compared as text, so that the id 058875 is not 58875, nor the version 1.10 1.1."""
    lowered = column.str.to_lowercase()
    if value in FLAGS and sample and all(cell.casefold() in FLAGS for cell in sample):
        return lowered.is_in([word for word, flag in FLAGS.items() if flag == FLAGS[value]])
    if re.fullmatch(r"-?(0|[1-9]\d*)", value):
        # 5.0 and 5,00 are 5, but 5.000 may be five thousand.
        return _fits(column, value + ("(?:[.,]0+)?" if value == "0" else "(?:[.,](?:00?|0{4,}))?"))
    return lowered == value


def _number_test(
    table: SourceTable, column: Expression, condition: Condition, request: Request
) -> Expression:
    import pyarrow as pa

    plain = _fits(column, r"[-+]?\d+" if request.decimal == "," else PLAIN_NUMBER)
    if request.decimal is None:
        plain = plain & ~_fits(column, TWO_WAYS)
    test = condition.compare(_as_float(column, plain), condition.number).fill_null(False)
    others = _distinct(table, column, ~plain & ~is_blank(column), condition).to_pylist()
    if not others:
        return test
    # The plain cells show which mark is the decimal one.
    cells = {condition.column: pa.array(others + table.sample(column), pa.string())}
    parsed = read_numbers(cells, False, request.decimal, table.semicolons)[condition.column]
    if reason := next(iter(parsed.unreadable.values()), None):
        raise BettestError(f"Cannot tell where {condition}: {reason}.")
    meets = condition.compare(parsed.numbers[: len(others)], condition.number)
    return test | _among(column, [others[row] for row in np.flatnonzero(meets)])


def _date_test(
    table: SourceTable, column: Expression, condition: Condition, request: Request
) -> Expression:
    """Dates are compared as they are written, whatever their offset from UTC."""
    moment = condition.moment
    assert moment is not None
    timed = isinstance(moment, datetime.datetime)
    # ISO 8601 sorts as text does.
    bound = f"{moment:%Y-%m-%d %H:%M:%S}" if timed else moment.isoformat()
    plain = _fits(column, ISO_DAY + (r"[T ]\d\d:\d\d:\d\d.*" if timed else r"(?:[T ]\d\d:.*)?"))
    written = column.str.slice(0, len(bound)).str.replace_all("T", " ", literal=True)
    test = plain & condition.compare(written, bound).fill_null(False)
    key = column if timed else column.str.replace_all(CLOCK, "")
    # What is nothing like a date, such as Total, meets no bound.
    others = _distinct(table, key, ~plain & _fits(column, f"{DATE_LIKE}.*"), condition)
    if not len(others):
        return test
    times = read_times(others, condition.column, request.day_first)
    if times.doubt:
        raise BettestError(times.doubt)
    seconds = np.round((times.days - days_since_epoch(moment)) * SECONDS_A_DAY)
    return test | _among(key, others.filter(condition.compare(seconds, 0)).to_pylist())


def _fits(column: Expression, pattern: str) -> Expression:
    import narwhals as nw

    return column.str.contains(f"^(?:{pattern})$").fill_null(False).cast(nw.Boolean)


def _as_float(column: Expression, plain: Expression) -> Expression:
    import narwhals as nw

    return nw.when(plain).then(column).cast(nw.Float64)


def _among(column: Expression, cells: list[str]) -> Expression:
    return column.is_in(cells).fill_null(False) if cells else column.is_null() & ~column.is_null()


def _distinct(
    table: SourceTable, key: Expression, rows: Expression, condition: Condition
) -> Column:
    cells = table.distinct(key, rows, most=_MOST_DISTINCT + 1)
    if len(cells) > _MOST_DISTINCT:
        raise BettestError(
            f"Cannot tell where {condition}: the column has over {_MOST_DISTINCT:,} values that "
            "are not plain numbers or ISO dates. Convert it, or give the decimal mark."
        )
    return cells
