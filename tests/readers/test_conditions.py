"""Conditions keep the rows that the same test in plain Python keeps, in every engine."""

import datetime
import decimal
import operator

import pandas as pd
import pyarrow as pa
import pytest

from bettest import BettestError, Metric
from bettest.readers.experiment import read_experiments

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


def with_rows(columns):
    """Each row twice, once in each arm, with a bit of its own as the outcome."""
    size = len(next(iter(columns.values())))
    rows = {"arm": ["a"] * size + ["b"] * size, "bit": [2**row for row in range(size)] * 2}
    return pa.table(rows | {name: cells * 2 for name, cells in columns.items()})


def kept(source, *wheres):
    """The numbers of the rows that each condition keeps."""
    metrics = [Metric("bit", where=where, aggregate="sum") for where in wheres]
    found = read_experiments(source, metrics, unit="", date="")
    sums = (round(one["a"].mean * one["a"].visitors) for one in found)
    return [[row for row in range(8) if bits >> row & 1] for bits in sums]


def test_every_operator_in_every_engine(engine):
    source, wheres, expected = engine(with_rows(COLUMNS)), [], []
    for column, text, read, bound in CASES:
        for sign, compare in OPERATORS.items():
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
        (["13/03/2024 10:00", "02/04/2024 09:30"], "x<=2024-03-13", [0]),
        (["Mar 13, 2024", "Apr 2, 2024"], "x=2024-04-02", [1]),
        (["2024-03-13T23:59:59+09:00", "2024-03-14"], "x>2024-03-13 23:00", [0, 1]),
        (["20240313", "20240314"], "x>2024-03-13", [1]),
        ([1710374399, 1710374400], "x<=2024-03-13", [0]),
        ([2**60, 2**60 + 1], f"x={2**60 + 1}", [1]),
        (["a", "", None], "x=", [1, 2]),
        (["a", "b", None], "x != 'a'", [1, 2]),
        (["<18", "18+"], {"x": "<18"}, [0]),
        (["Trinidad and Tobago", "Tobago"], "x=Trinidad and Tobago and bit>0", [0]),
        (
            ["2024-03-03T15:59:59-08:00", "2024-03-03T16:00:00-08:00"],
            "x>=2024-03-04T00:00:00Z",
            [1],
        ),
        ([decimal.Decimal("19.99"), decimal.Decimal("20.00")], "x<=19.99", [0]),
        ([1, 2, 3], ["x>1", "x<3"], [1]),
    ],
)
def test_cells_in_any_style(cells, where, rows):
    assert kept(with_rows({"x": cells}), where) == [rows]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"platform!": "web"}, "where='platform!=...'"),
        ({"spent>": 1}, "no column 'spent>'"),
        ({"spent": ">=1"}, "holds numbers"),
        ({"platform": "!=web"}, "where='platform!=web'"),
        ({"platform": ["web", "app"]}, "one value"),
        ("platform", "takes a condition"),
        ("platform=web or spent>0", "not 'or'"),
        ("platform=web and spend>0", "Did you mean 'spent'"),
        ("time>2024-03-01T00:00:00Z", "--time-zone"),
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
        table = with_rows(COLUMNS | {"written": ["01/02/2024"] * 7})
        read_experiments(table, ["bit"], where=where, unit="", date="")


def test_a_column_whose_whole_name_matches_wins():
    table = with_rows({"spent": [0, 2, 1], "spent>0": [1, 0, 0], "age>30": ["no", "yes", "no"]})
    assert kept(table, "spent>0", "spent>1", "age>30=yes") == [[0], [1], [1]]
