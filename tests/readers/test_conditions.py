"""Conditions keep the rows that the same test in plain Python keeps, in every engine."""

import datetime
import operator

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bettest import BettestError
from bettest.readers.filters.where import filtered, parse_condition, where_conditions
from bettest.readers.request import Request
from bettest.readers.sources import open_tables

OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
TIMES = [datetime.datetime(2024, 3, 1) + datetime.timedelta(hours=13 * n) for n in range(6)]
COLUMNS = {
    "row": list(range(7)),
    "platform": ["web", "app", " Web", "tv", "app", "xbox", None],
    "spent": [0.0, 10.0, 9.5, -1.0, 100.0, float("nan"), None],
    "time": [*TIMES, None],
    "day": [*(time.date() for time in TIMES), None],
}
CASES = [
    ("platform", "web", lambda cell: cell.strip().lower(), "web"),
    ("spent", "10", lambda cell: cell, 10),
    ("time", "2024-03-02", lambda cell: cell.date(), datetime.date(2024, 3, 2)),
    ("time", "2024-03-02 02:00", lambda cell: cell, datetime.datetime(2024, 3, 2, 2)),
    ("day", "2024-03-02", lambda cell: cell, datetime.date(2024, 3, 2)),
]


def kept(source, *wheres, **options):
    """The numbers of the rows that each `where` keeps."""
    request = Request({}, **options)
    with open_tables(request, source) as (table,):
        parts = [filtered(table, request, where_conditions(w, table.names)) for w in wheres]
        return [sorted(map(int, part.fetch(["row"])["row"].to_pylist())) for part in parts]


def test_every_operator_in_every_engine(engine):
    source, wheres, expected = engine(pa.table(COLUMNS)), [], []
    # Each query takes Spark a second.
    signs = ["<="] if hasattr(source, "sparkSession") else OPERATORS
    for column, text, read, bound in CASES:
        for sign in signs:
            compare = OPERATORS[sign]
            wheres.append(f"{column}{sign}{text}")
            expected.append(
                [
                    row
                    for row, cell in enumerate(COLUMNS[column])
                    if (sign == "!=" if pd.isna(cell) else compare(read(cell), bound))
                ]
            )
    found = kept(source, *wheres)
    assert dict(zip(wheres, found, strict=True)) == dict(zip(wheres, expected, strict=True))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table, duckdb.from_arrow])
@pytest.mark.parametrize(
    ("cells", "where", "rows"),
    [
        (["$1,200.50", "$90", "15", ""], "x>100", [0]),
        (["1.200,5", "90,5", "150", "NA"], "x>100", [0, 2]),
        (["0.00", "0", "3.5", "0.0"], "x!=0", [2]),
        (["058875", "58875", "58875.0"], "x=058875", [0]),
        (["1.1", "1.10"], "x=1.1", [0]),
        (["True", "False", "TRUE"], "x!=1", [1]),
        (["True", "False", "TRUE"], "x>0", [0, 2]),
        (["1.9.2", "1.10.0", "2.0.0"], "x>=1.10.0", [1, 2]),
        (["13/03/2024 10:00", "02/04/2024 09:30", "Total"], "x<=2024-03-13", [0]),
        (["Mar 13, 2024", "Apr 2, 2024"], "x=2024-04-02", [1]),
        (["2024-03-13T23:59:59+09:00", "2024-03-14"], "x>2024-03-13 23:00", [0, 1]),
        (["20240313", "20240314"], "x>2024-03-13", [1]),
        ([1710374399, 1710374400], "x<=2024-03-13", [0]),
        ([2**60, 2**60 + 1], f"x={2**60 + 1}", [1]),
        (["a", "", None], "x=", [1, 2]),
        (["a", "b", None], "x != 'a'", [1, 2]),
        (["<18", "18+"], {"x": "<18"}, [0]),
        ([1, 2, 3], ["x>1", "x<3"], [1]),
    ],
)
def test_cells_in_any_style(convert, cells, where, rows):
    columns = {"row": range(len(cells)), "x": cells}
    source = convert(pa.table(columns) if convert is duckdb.from_arrow else columns)
    assert kept(source, where) == [rows]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"platform!": "web"}, "where='platform!=...'"),
        ({"spent>": 1}, "no column 'spent>'"),
        ({"spent": ">=1"}, "holds numbers"),
        ({"platform": "!=web"}, "where='platform!=web'"),
        ({"platform": ["web", "app"]}, "one value"),
        ("platform", "takes a condition"),
        ("platform!=web and spent>0", "each condition on its own"),
        ("platform>3", "'.*' in the column 'platform' is not a number"),
        ("spent>1000", "no row where 'spent' > '1000'"),
        ("spent>", "Give a value"),
        ("spent>1e999", "holds numbers"),
        ("time>01/02/2024", "holds dates"),
        ("time>2024-02-31", "not a date"),
        ("written>2024-01-01", "day from the month"),
        ("written>01/02/2024", "holds dates"),
        (3, "takes a condition"),
    ],
)
def test_what_cannot_be_honoured_is_refused(where, message):
    with pytest.raises(BettestError, match=message):
        kept(pa.table(COLUMNS | {"written": ["01/02/2024"] * 7}), where)


def test_a_column_whose_whole_name_matches_wins():
    names = ["spent", "spent>0", "age>30"]
    assert parse_condition("spent>0", names) is None
    assert parse_condition("spent>1", names) == ("spent", ">", "1")
    assert parse_condition("age>30=yes", names) == ("age>30", "=", "yes")
    assert parse_condition("spent=a=b", names) == ("spent", "=", "a=b")
