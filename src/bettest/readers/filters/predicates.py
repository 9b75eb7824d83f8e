"""A condition as a Narwhals expression, which runs inside the table's own engine."""

import datetime

import numpy as np

from bettest.readers.cells import FLAGS
from bettest.readers.filters.condition import Condition, compare_numeric_times
from bettest.readers.filters.text_predicates import is_blank, text_test
from bettest.readers.request import Request
from bettest.readers.tables import Expression, SourceTable
from bettest.values.errors import BettestError


def condition_test(table: SourceTable, condition: Condition, request: Request) -> Expression:
    """Which rows meet the condition. It is never null: a blank meets `!=` and no comparison."""
    import narwhals as nw

    if condition.operator == "!=":
        return ~condition_test(table, condition._replace(operator="="), request)
    column, dtype = table.column(condition.column)
    if dtype.is_float():
        column = column.fill_nan(None)
    if not condition.value:
        if condition.operator != "=":
            raise BettestError(f"Give a value after {condition.column}{condition.operator}.")
        return is_blank(column) if dtype == nw.String else column.is_null()
    if dtype == nw.String:
        test = text_test(table, condition, request)
    elif dtype.is_temporal():
        test = _timestamp_test(table, condition)
    elif condition.moment and dtype.is_numeric():
        test = compare_numeric_times(column, table.sample(column), condition)
    else:
        number = FLAGS.get(condition.value.casefold(), condition.number)
        if number is None:
            raise condition.mismatch("numbers")
        if dtype == nw.Boolean:
            column = column.cast(nw.Int8)
        elif dtype == nw.Float32:
            column, number = column.cast(nw.Float64), float(np.float32(number))
        test = condition.compare(column, number)
    return test.fill_null(False).cast(nw.Boolean)


def _timestamp_test(table: SourceTable, condition: Condition) -> Expression:
    """A date is compared with each row's day, so that it covers the whole of that day."""
    import narwhals as nw

    column, dtype = table.column(condition.column)
    engine, moment = table.frame.implementation, condition.moment
    if moment is None:
        raise condition.mismatch("dates")
    if dtype == nw.Date:
        day = moment.date() if isinstance(moment, datetime.datetime) else moment
        return condition.compare(column, day)
    if not isinstance(moment, datetime.datetime):
        midnight = datetime.datetime.combine(moment, datetime.time())
        day = midnight if engine.is_pandas_like() else moment
        return condition.compare(table.day(condition.column), day)
    if dtype.time_zone and moment.tzinfo:
        # Polars and PyArrow compare only within one zone; DuckDB cannot change zones.
        if engine.is_polars() or engine.is_pyarrow():
            column = column.cast(nw.Datetime("us", "UTC"))
        return condition.compare(column, moment.astimezone(datetime.UTC))
    clock = moment.replace(tzinfo=None)
    # Spark would take a Python timestamp to be in the zone of the driver, so it is given text.
    bound = nw.lit(str(clock)).cast(nw.Datetime()) if engine.is_spark_like() else clock
    return condition.compare(table.wall_clock(condition.column), bound)
