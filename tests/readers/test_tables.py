"""What is particular to each library's tables."""

import datetime
import uuid
from pathlib import Path

import duckdb
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bettest import BettestError, analyze_many, read_experiment
from bettest.readers.tables import like

ODD = ['the "arm".x', "^re[v].*$", "it's `ok`", "*"]
ARMS = ["control", "o'b [*]"]


def make_users(size=600):
    random = np.random.default_rng(1)

    def holed(values):
        return [None if random.random() < 0.05 else value for value in values.tolist()]

    start = datetime.datetime(2024, 1, 30)
    converted = holed(random.random(size) < 0.3)
    return pa.table(
        {
            "user_id": np.arange(size),
            "site": random.choice(["007", "7"], size),
            "variant": holed(random.choice(ARMS, size)),
            "timestamp": [start + datetime.timedelta(d) for d in random.uniform(0, 4, size)],
            "flag": converted,
            "number": [None if flag is None else int(flag) for flag in converted],
            "word": [None if flag is None else "Yes" if flag else "no" for flag in converted],
            "revenue": [np.nan, *holed(random.lognormal(3, 1, size - 1))],
        }
    )


USERS = make_users()


@pytest.mark.parametrize(
    "kind", ["pandas", "polars", "pyarrow", "duckdb", "ibis", "csv", "parquet"]
)
def test_odd_column_names_stay_text(convert, kind):
    columns = [["a", "b", "b"], [100, 90, 5], ["x", "x", "y"], [10, 12, 1]]
    source = convert(kind, pa.table(dict(zip(ODD, columns, strict=True))))
    names = {"variant": ODD[0], "visitors": ODD[1], "conversions": ODD[3]}
    experiment = read_experiment(source, where={ODD[2]: "x"}, **names)
    assert dict(experiment) == {"a": (10, 100), "b": (12, 90)}


def test_a_constant_arm_has_no_variance():
    frame = pd.DataFrame({"arm": ["a", "b"] * 3000, "revenue": [0, 9.99, 20, 9.99] * 1500})
    assert read_experiment(frame)["b"].sd == 0


def test_a_grouped_pandas_frame_has_its_variant_in_the_index():
    totals = USERS.to_pandas().groupby("variant").revenue.agg(["count", "mean", "std"])
    np.testing.assert_allclose(list(read_experiment(totals).values()), totals.to_numpy())


@pytest.mark.parametrize("counted", ["each", "user_id"])
def test_the_two_levels_of_columns_from_a_pandas_aggregation(counted):
    users = USERS.to_pandas().dropna().rename(columns={"flag": "converted"})
    figures = {"user_id": [], "revenue": ["mean", "std", "sum"], "converted": ["sum"]}
    counts = ["revenue", "converted"] if counted == "each" else [counted]
    figures = {name: kinds + ["count"] * (name in counts) for name, kinds in figures.items()}
    totals = users.groupby("variant").agg({name: kinds for name, kinds in figures.items() if kinds})
    for metric in ("revenue", "converted"):
        found, direct = (read_experiment(table, metric=metric) for table in (totals, users))
        np.testing.assert_allclose(list(found.values()), list(direct.values()))


def test_a_count_of_buyers_is_not_taken_for_the_visitors():
    totals = USERS.to_pandas().groupby("variant").agg({"revenue": ["count"], "number": ["sum"]})
    with pytest.raises(BettestError, match="--visitors"):
        read_experiment(totals, conversions="number")


def test_a_pandas_column_may_change_type_far_down():
    frame = pd.DataFrame({"arm": ["a", "b"] * 200, "converted": ["no"] * 398 + [1, True]})
    assert dict(read_experiment(frame)) == {"a": (1, 200), "b": (1, 200)}


@pytest.mark.parametrize("source", [None, 3, [(1, 2)], pd.Series([1])])
def test_what_is_no_table_is_refused(source):
    with pytest.raises(BettestError, match="give a path"):
        read_experiment(source)


def test_a_nested_column_is_refused():
    with pytest.raises(BettestError, match="'converted' is of the type List"):
        read_experiment(pl.DataFrame({"arm": ["a", "b"], "converted": [[1], [0]]}))


def test_a_filter_that_leaves_nothing_lists_the_values():
    with pytest.raises(BettestError, match=r"no row where 'site' is '07'.* holds '007', '7'"):
        read_experiment(USERS, metric="flag", where={"site": "07"})


def test_a_duckdb_result_is_on_the_connection_of_its_source():
    connection = duckdb.connect()
    connection.execute("CREATE TABLE owners AS SELECT 1 AS id, 'web' AS team")
    result = like(connection.table("owners"), nw.from_native(pa.table({"id": [1], "lift": [0.5]})))
    assert result.join(connection.table("owners"), "id").fetchall() == [(1, 0.5, "web")]
    assert connection.sql("SHOW TABLES").fetchall() == [("owners",)]


def test_a_duration_in_parquet_is_no_number(tmp_path):
    frame = USERS.to_pandas().assign(watched=lambda x: pd.to_timedelta(x.user_id, "s"))
    frame.to_parquet(path := tmp_path / "users.parquet")
    with pytest.raises(BettestError, match="'watched' is of the type Duration"):
        read_experiment(path, metric="watched")
    assert dict(read_experiment(path, metric="flag")) == dict(read_experiment(USERS, metric="flag"))


@pytest.mark.parametrize("kind", ["pandas", "polars", "lazy", "pyarrow", "duckdb", "ibis", "csv"])
def test_a_result_comes_back_in_the_library_of_its_source(convert, kind):
    source = convert(kind, pa.table({"lift": [0.1, 0.2], "se": [0.1, 0.1]}))
    found = analyze_many(source)
    expected = pd.DataFrame if isinstance(source, Path) else source.__class__
    assert nw.from_native(found).lazy().collect()["lift"].to_list() == [0.1, 0.2]
    assert type(found).__module__.split(".")[0] == expected.__module__.split(".")[0]


@pytest.mark.parametrize("library", ["pyarrow", "pandas", "duckdb", "parquet"])
def test_string_views_and_uuids_are_text(library, tmp_path):
    ids = [uuid.UUID(int=number * 7**40).bytes for number in (0, 1, 2, 2, 3, 4)]
    arms = pa.array([*"abaaba"], pa.string() if library == "parquet" else "string_view")
    source = pa.table(
        {"user_id": pa.array(ids, pa.uuid()), "arm": arms, "paid": [1, 0, 1, 1, 1, 0]}
    )
    if library == "parquet":
        duckdb.from_arrow(source).to_parquet(str(source := tmp_path / "ids.parquet"))
    elif library == "pandas":
        source = source.to_pandas(types_mapper=pd.ArrowDtype)
    elif library == "duckdb":
        source = duckdb.from_arrow(source)
    assert dict(read_experiment(source, where="arm!=c")) == {"a": (2, 3), "b": (1, 2)}


@pytest.mark.parametrize("unit", ["us", "ns"])
@pytest.mark.parametrize("zone", ["America/Los_Angeles", "+09:00", "+05:30"])
def test_days_are_cut_in_the_zone_of_the_data(zone, unit, tmp_path):
    times = pd.to_datetime(["2024-05-01 23:30", "2024-05-02 00:30"] * 2).as_unit(unit)
    frame = pd.DataFrame({"time": times.tz_localize(zone), "arm": [*"aabb"], "paid": [0, 1, 1, 0]})
    frame.to_parquet(path := tmp_path / "times.parquet")
    sources = [frame, path]
    if "/" in zone:
        connection = duckdb.connect().execute(f"SET TimeZone = '{zone}'")
        sources += [pa.table(frame), pl.scan_parquet(path), connection.read_parquet(str(path))]
    for source in sources:
        history = read_experiment(source).history
        assert [(day.day, arms["a"]) for day, arms in history] == [(1, (0, 1)), (2, (1, 2))]


def test_tables_on_two_connections():
    events, users = "examples/orders.csv", "examples/assignments.csv"
    with pytest.raises(BettestError, match="Open both on one connection"):
        one, other = duckdb.connect(), duckdb.connect()
        read_experiment(one.read_csv(events), assignments=other.read_csv(users), metric="row")
    one, other = (pytest.importorskip("ibis").duckdb.connect() for _ in range(2))
    joined = read_experiment(one.read_csv(events), assignments=other.read_csv(users), metric="row")
    assert dict(joined) == dict(read_experiment(events, assignments=users, metric="row"))
