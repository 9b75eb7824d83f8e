"""The same rows give the same totals through every engine and format."""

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

from bettest import BettestError, read_experiment
from bettest.readers.filters.where import filtered, where_conditions
from bettest.readers.request import Request
from bettest.readers.sources import open_tables
from bettest.readers.tables import collect, like, to_arrow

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


def expected(metric, frame):
    groups = frame.astype({metric: float}).groupby("variant")[metric]
    figures = ["count", "mean", "std"] if metric == "revenue" else ["sum", "count"]
    return groups.agg(figures).loc[ARMS].to_numpy(float)


def test_every_engine_gives_the_same_totals(engine):
    source, frame = engine(USERS), USERS.to_pandas()
    # Each query takes Spark a second.
    for metric in (
        ["word"] if hasattr(source, "sparkSession") else ["flag", "number", "word", "revenue"]
    ):
        same = "number" if metric == "word" else metric
        experiment = read_experiment(source, metric=metric, blank_as_zero=False)
        assert list(experiment) == ARMS
        np.testing.assert_allclose(list(experiment.values()), expected(same, frame), rtol=1e-12)
        findings = dict(experiment.findings)
        assert list(findings) == ["missing_variants", "missing_outcomes"]
        missing = (frame[same].isna() & frame.variant.notna()).sum()
        assert (
            f"Left out {missing} of {frame.variant.count()} users" in findings["missing_outcomes"]
        )
        assert len(experiment.history) == 4
        day, arms = experiment.history[1]
        assert day == datetime.date(2024, 1, 31)
        early = expected(same, frame[frame.timestamp < "2024-02-01"])
        np.testing.assert_allclose(list(arms.values()), early, rtol=1e-12)


def test_integers_that_start_as_flags_may_go_on_as_counts(engine):
    counts = np.array([0, 0, 1, 1] * 501 + [-1, 100], dtype="int8")
    table = pa.table({"user_id": range(2006), "x": counts, "arm": ["a", "b"] * 1003})
    expected = [(1003, part.mean(), part.std(ddof=1)) for part in (counts[::2], counts[1::2])]
    np.testing.assert_allclose(list(read_experiment(engine(table), metric="x").values()), expected)


def test_odd_column_names_stay_text(engine):
    columns = [["a", "b", "b"], [100, 90, 5], ["x", "x", "y"], [10, 12, 1]]
    source = engine(pa.table(dict(zip(ODD, columns, strict=True))))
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


@pytest.mark.parametrize("source", [None, 3, {"a": (1, 2)}, [(1, 2)], pd.Series([1])])
def test_what_is_no_table_is_refused(source):
    with pytest.raises(BettestError, match="give a path"):
        read_experiment(source)


def test_a_nested_column_is_refused():
    with pytest.raises(BettestError, match="'converted' is of the type List"):
        read_experiment(pl.DataFrame({"arm": ["a", "b"], "converted": [[1], [0]]}))


def test_a_filter_that_leaves_nothing_lists_the_values():
    with pytest.raises(BettestError, match=r"No row has '07' .* one of '007', '7'"):
        read_experiment(USERS, metric="flag", where={"site": "07"})


@pytest.mark.parametrize("other", ["same", "file", "pandas"])
def test_two_sources_can_be_joined(engine, write, other):
    arms = pa.table({"user": ["x", "y"], "arm": ["a", "b"], "site": ["s", "t"]})
    source = engine(pa.table({"user": ["x", "x", "z"], "page": ["1", "2", "3"], "site": [*"sss"]}))
    second = write("user,arm\nx,a\ny,b\n", "arms.csv") if other == "file" else arms.to_pandas()
    with open_tables(Request({}), source, source if other == "same" else second) as tables:
        frames = [table.frame.select(user=table.column("user")[0]) for table in tables]
        if isinstance(frames[0], nw.DataFrame):
            frames = [nw.from_native(frame.to_pandas()) for frame in frames]
        assert len(to_arrow(frames[0].join(frames[1], on="user"))) == (5 if other == "same" else 2)


def test_a_result_comes_back_in_the_library_of_its_source(engine):
    source, result = engine(USERS), pa.table({"lift": [0.1, 0.2]})
    found = like(source, nw.from_native(result))
    expected = pd.DataFrame if isinstance(source, Path) else source.__class__
    assert nw.from_native(found).lazy().collect()["lift"].to_list() == [0.1, 0.2]
    assert type(found).__module__.split(".")[0] == expected.__module__.split(".")[0]


def test_a_duckdb_result_is_on_the_connection_of_its_source():
    connection = duckdb.connect()
    connection.execute("CREATE TABLE owners AS SELECT 1 AS id, 'web' AS team")
    result = like(connection.table("owners"), nw.from_native(pa.table({"id": [1], "lift": [0.5]})))
    assert result.join(connection.table("owners"), "id").fetchall() == [(1, 0.5, "web")]
    assert connection.sql("SHOW TABLES").fetchall() == [("owners",)]


@pytest.mark.parametrize("library", ["pyarrow", "pandas", "duckdb", "parquet"])
def test_string_views_and_uuids_are_text(library, tmp_path):
    ids = [uuid.UUID(int=number * 7**40) for number in range(3)]
    source = pa.table(
        {
            "id": pa.array([bytes(16), *(each.bytes for each in ids), None], pa.uuid())[1:],
            "arm": pa.array([*"aba", None], pa.string() if library == "parquet" else "string_view"),
        }
    )
    if library == "parquet":
        duckdb.from_arrow(source).to_parquet(str(source := tmp_path / "ids.parquet"))
    elif library != "pyarrow":
        pandas = library == "pandas"
        source = (
            source.to_pandas(types_mapper=pd.ArrowDtype) if pandas else duckdb.from_arrow(source)
        )
    request = Request({}, where="arm!=b")
    with open_tables(request, source) as (table,):
        kept = filtered(table, request, where_conditions(request.where, table.names))
        kept = kept.fetch(["id"])["id"]
    assert kept.to_pylist() == [str(ids[0]), str(ids[2]), None]


LATE_EVENING = pd.to_datetime(["2024-05-01 23:30", "2024-05-02 00:30"])


def days_of(source):
    """The days that a group-by, a fetch of totals and a filter each see."""
    request = Request({}, where=["time<=2024-05-01", "time>2024-05-01 23:00"])
    with open_tables(request, source) as (table,):
        grouped = collect(table.frame.select(day=table.day("time")))["day"]
        kept = filtered(table, request, where_conditions(request.where, table.names))
        columns = (grouped, *(rows.fetch(["time"])["time"] for rows in (table, kept)))
    return [[moment.day for moment in column.to_pylist()] for column in columns]


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "+09:00", "+05:30"])
def test_days_are_cut_in_the_zone_of_the_data(zone, tmp_path):
    frame = pd.DataFrame({"time": LATE_EVENING.tz_localize(zone)})
    frame.to_parquet(path := tmp_path / "times.parquet")
    sources = [frame, path]
    if "/" in zone:
        connection = duckdb.connect().execute(f"SET TimeZone = '{zone}'")
        sources += [
            pa.table(frame),
            pl.from_pandas(frame),
            pl.scan_parquet(path),
            connection.from_df(frame),
        ]
    for source in sources:
        assert days_of(source) == [[1, 2], [1, 2], [1]]


@pytest.mark.slow
def test_spark_cuts_days_in_the_zone_of_its_session(spark):
    earlier = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "America/Los_Angeles")
    frame = pd.DataFrame({"time": LATE_EVENING.tz_localize("America/Los_Angeles")})
    days = days_of(spark.createDataFrame(pa.table(frame)))
    spark.conf.set("spark.sql.session.timeZone", earlier)
    assert days == [[1, 2], [1, 2], [1]]


@pytest.mark.parametrize("library", ["duckdb", "ibis"])
def test_two_tables_must_be_on_one_connection(library):
    connect = duckdb.connect if library == "duckdb" else pytest.importorskip("ibis").duckdb.connect
    one, other = connect(), connect()
    events, users = "examples/orders.csv", "examples/assignments.csv"
    with pytest.raises(BettestError, match="Open both on one connection"):
        read_experiment(one.read_csv(events), assignments=other.read_csv(users), metric="row")
    joined = read_experiment(
        one.read_csv(events), assignments=one.read_csv(users), metric="spent>0"
    )
    assert dict(joined) == dict(read_experiment(events, assignments=users, metric="spent>0"))


def test_a_duration_in_parquet_is_no_number(tmp_path):
    frame = USERS.to_pandas().assign(watched=lambda x: pd.to_timedelta(x.user_id, "s"))
    frame.to_parquet(path := tmp_path / "users.parquet")
    with pytest.raises(BettestError, match="'watched' is of the type Duration"):
        read_experiment(path, metric="watched")
    assert dict(read_experiment(path, metric="flag")) == dict(read_experiment(USERS, metric="flag"))
