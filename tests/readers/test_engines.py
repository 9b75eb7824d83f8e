"""One table of cases, with awkward values, in every engine: against the same sums in pandas."""

import datetime
import decimal
import re
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from frames import arrow

from bettest import BettestError, Metric
from bettest.readers import archive, experiment

# Every event counts here. Windows have their own tests.
read_archive = partial(archive.read_archive, window="open")
read_experiment = partial(experiment.read_experiment, window="open")
read_experiments = partial(experiment.read_experiments, window="open")

START = pd.Timestamp("2024-03-08")  # Los Angeles changes its clocks on the 10th
ARMS = ["control", "o'b\\ [*] É"]


def simulate(size=160):
    random = np.random.default_rng(0)
    user = np.arange(size)

    def times(count):
        return START + pd.to_timedelta(random.integers(0, 4 * 86_400_000, count), "ms")

    users = pd.DataFrame(
        {
            "user_id": user,
            "variant": np.array(ARMS)[user % 2],
            "assigned_at": times(size).as_unit("us"),
            "site": np.where(user % 3, "007", "7"),
            "is_new": random.random(size) < 0.5,
            "before": np.where(user % 7, 5.0 + user % 11, np.nan),
        }
    )
    # Users 2 to 5 are seen again, later and in the other arm. User 6 is in both at once.
    again = users[2:7].assign(variant=ARMS[::-1] * 2 + ARMS[1:], before=99.0)
    again.loc[2:5, "assigned_at"] += pd.Timedelta(hours=5)
    again.loc[6, "before"] = users.before[6]
    count = 6 * size
    log = pd.DataFrame(
        {
            "user_id": random.integers(0, size + 5, count),
            "event": random.choice(["pay", " Pay", "cart", "Écran", None], count),
            "timestamp": times(count).as_unit("us"),
            "price": random.choice([19.99, 5.0, 60.5, 120.25, np.nan], count),
            "failed": random.random(count) < 0.1,
        }
    )
    log.loc[0] = [8, "pay", users.assigned_at[8] + pd.Timedelta(milliseconds=1), 9000.0, True]
    log.loc[1] = [10, "pay", users.assigned_at[10] - pd.Timedelta(milliseconds=1), 7.0, True]
    tickets = pd.DataFrame(
        {"user_id": random.integers(-3, size, 90), "minutes": -random.random(90)}
    )
    return pd.concat([again, users], ignore_index=True), log, tickets.round(4)


ASSIGNED, LOG, TICKETS = simulate()
USERS = ASSIGNED.sort_values("assigned_at").groupby("user_id").head(1).set_index("user_id").drop(6)
COUNTED = LOG.join(USERS, on="user_id", how="inner").query("timestamp >= assigned_at")


def by_user(values, how, fill=0.0):
    """A figure of the counted events, for each user."""
    return values.astype(float).groupby(COUNTED.user_id).agg(how).reindex(USERS.index).fillna(fill)


def assert_moments(moments, *variables, keys=(USERS.variant,)):
    frame = pd.concat(variables, axis=1).astype(float).dropna()
    groups = [part for _, part in frame.groupby([key[frame.index] for key in keys])]
    np.testing.assert_array_equal(moments.count, [len(part) for part in groups])
    np.testing.assert_allclose(moments.total, [part.sum() for part in groups], rtol=1e-10)
    np.testing.assert_allclose(moments.covariance, [part.cov() for part in groups], 1e-8, 1e-9)


IS_PAY = COUNTED.event.str.strip().str.lower() == "pay"
PAID = COUNTED.price.where(IS_PAY)
REVENUE, ROWS = by_user(PAID, "sum"), by_user(PAID, "count")
CAP = np.quantile(REVENUE[REVENUE != 0], 0.9)
SHRINK = (CAP / REVENUE).clip(upper=1)
TICKETS_OF = TICKETS.groupby("user_id").minutes
CASES = [
    (Metric("price", where="event=pay"), [REVENUE]),
    (Metric("event=pay and price>50"), [by_user(PAID > 50, "max")]),
    (Metric("price=19.99", aggregate="count"), [by_user(COUNTED.price == 19.99, "sum")]),
    (Metric("event=écran"), [by_user(COUNTED.event == "Écran", "max")]),
    (Metric("failed"), [by_user(COUNTED.failed, "max")]),
    (
        Metric("failed", per="row"),
        [by_user(COUNTED.failed, "sum"), by_user(COUNTED.failed, "count")],
    ),
    (
        Metric("event=pay", per="event=cart"),
        [by_user(x, "max") for x in (IS_PAY, COUNTED.event == "cart")],
    ),
    (Metric("price", aggregate="mean"), [by_user(COUNTED.price, "mean", np.nan)]),
    (Metric("price", where="event=pay", per="row", cap=0.9), [REVENUE * SHRINK, ROWS * SHRINK]),
    (
        Metric("price", where="event=pay", cap=0.9, covariates=["before", "is_new"]),
        [REVENUE * SHRINK, USERS.before.fillna(0), USERS.is_new, USERS.before.isna()],
    ),
    (Metric("minutes", aggregate="max"), [TICKETS_OF.max().reindex(USERS.index).fillna(0)]),
    (Metric("row", table="tickets"), [TICKETS_OF.size().reindex(USERS.index).fillna(0)]),
]


def test_a_scorecard_of_two_tables_of_events(engine):
    tables = {"log": engine(arrow(LOG)), "tickets": engine(arrow(TICKETS))}
    metrics = [metric for metric, _ in CASES]
    found = read_experiments(
        tables, metrics, assignments=engine(arrow(ASSIGNED)), segments="is_new"
    )
    for one, (_, variables) in zip(found, CASES, strict=True):
        assert list(one) == ARMS
        assert_moments(one.archive.arms, *variables)
    revenue = found[0]
    assert [one.kind for one in found[:2]] == ["continuous", "conversions"]
    assert_moments(revenue.archive.without_outliers.arms, REVENUE.drop(8))
    assert_moments(revenue.breakdowns[0].archive.arms, REVENUE, keys=(USERS.is_new, USERS.variant))
    joined = USERS.assigned_at.dt.date.value_counts().sort_index().cumsum()
    assert {day: sum(a.visitors for a in arms.values()) for day, arms in revenue.history} == dict(
        joined
    )
    strangers = (LOG.user_id >= 160).sum() + (TICKETS.user_id < 0).sum()
    counts = [(code, int(re.search(r": (\d+)\.", text)[1])) for code, text in revenue.findings]
    assert counts == [
        ("units_in_two_arms", 4),
        ("units_in_two_arms", 1),
        ("unknown_units", strangers),
    ]


def test_one_table_of_users_and_their_filters(engine):
    rows = USERS.reset_index().assign(
        revenue=REVENUE.where(USERS.index % 10 > 0).round(2).to_numpy() + 1e9,
        word=np.where(USERS.is_new, "Yes", "no"),
        day=USERS.assigned_at.dt.date.to_numpy(),
    )
    where = ["site=007 and day<=2024-03-10", "assigned_at>2024-03-08 12:00", "before!=6"]
    metrics = ["revenue", "word", "is_new"]
    found = read_experiments(engine(arrow(rows)), metrics, where=where, blank_as_zero=False)
    kept = rows.query("site == '007' and before != 6 and assigned_at > '2024-03-08 12:00'")
    kept = kept[kept.day <= datetime.date(2024, 3, 10)].set_index("user_id")
    truth = kept.groupby("variant").revenue.agg(["count", "mean", "std"])
    np.testing.assert_allclose(list(found[0].values()), truth, rtol=1e-8)
    assert (
        f"Left out {kept.revenue.isna().sum()} users" in dict(found[0].findings)["missing_outcomes"]
    )
    for flags in found[1:]:
        assert_moments(flags.archive.arms, kept.is_new)


def test_an_archive_of_events_has_a_cap_for_each_experiment(engine):
    metric = Metric("price", where="event=pay", cap=0.8)
    table = read_archive(
        engine(arrow(LOG)), assignments=engine(arrow(ASSIGNED)), by="site", metric=metric
    )
    caps = REVENUE.where(REVENUE != 0).groupby(USERS.site).transform("quantile", 0.8)
    assert_moments(table.archive.arms, REVENUE.clip(upper=caps), keys=(USERS.site, USERS.variant))
    assert table.table["site"].to_list() == ["007", "7"]


def test_totals_by_day(engine):
    days = USERS.groupby([USERS.assigned_at.dt.date.rename("date"), "variant"]).is_new
    totals = days.agg(new_users="size", conversions="sum").reset_index()
    found = read_experiment(engine(arrow(totals)))
    assert_moments(found.archive.arms, USERS.is_new)
    assert [day for day, _ in found.history] == sorted(set(totals.date))


def test_local_times_beside_zoned_ones_need_their_zone(engine):
    zone = "America/Los_Angeles"
    in_utc = ASSIGNED.assign(assigned_at=ASSIGNED.assigned_at.dt.tz_localize("UTC"))
    local = LOG.timestamp.dt.tz_localize("UTC").dt.tz_convert(zone).dt.tz_localize(None)
    tables = {
        "source": engine(arrow(LOG.assign(timestamp=local))),
        "assignments": engine(arrow(in_utc)),
    }
    metric = Metric("price", where="event=pay")
    found = read_experiment(**tables, metric=metric, time_zone=zone)
    assert_moments(found.archive.arms, REVENUE)
    days = USERS.assigned_at.dt.tz_localize("UTC").dt.tz_convert(zone).dt.date
    assert (
        found.history[1].arms[ARMS[0]].visitors
        == ((days <= found.history[1].day) & (USERS.variant == ARMS[0])).sum()
    )


def test_decimals_and_text_times_in_a_warehouse(warehouse):
    prices = [None if np.isnan(x) else decimal.Decimal(f"{x:.2f}") for x in LOG.price]
    log = arrow(LOG.assign(timestamp=LOG.timestamp.dt.strftime("%Y-%m-%d %H:%M:%S.%f")))
    log = log.set_column(3, "price", pa.array(prices, pa.decimal128(10, 2)))
    found = read_experiments(
        warehouse(log), ["price=19.99", "price"], assignments=warehouse(arrow(ASSIGNED))
    )
    assert_moments(found[0].archive.arms, by_user(COUNTED.price == 19.99, "max"))
    assert_moments(found[1].archive.arms, by_user(COUNTED.price, "sum"))


def test_clusters_are_found_in_a_warehouse(warehouse):
    pupils = USERS.reset_index().assign(school=lambda x: x.user_id // 8 * 2 + x.user_id % 2)
    with pytest.raises(BettestError, match="--unit school"):
        read_experiment(warehouse(arrow(pupils)), metric="is_new")


def test_assignments_in_memory_are_copied_to_the_events(warehouse, request):
    tables = {"source": warehouse(arrow(LOG)), "assignments": ASSIGNED, "metric": "failed"}
    # The connection to PostgreSQL is read-only, and the embedded ClickHouse takes no uploads.
    if re.search("postgres|clickhouse", request.node.name):
        with pytest.raises(BettestError, match="in the same database"):
            read_experiment(**tables)
    else:
        assert_moments(read_experiment(**tables).archive.arms, by_user(COUNTED.failed, "max"))


def test_events_in_memory_take_their_assignments_from_a_warehouse(warehouse):
    found = read_experiment(LOG, assignments=warehouse(arrow(ASSIGNED)), metric="failed")
    assert_moments(found.archive.arms, by_user(COUNTED.failed, "max"))


def test_another_back_end_is_copied(convert):
    log, assigned = (convert("sqlite", arrow(frame)) for frame in (LOG, ASSIGNED))
    found = read_experiment(log, assignments=assigned, metric=CASES[0][0])
    assert_moments(found.archive.arms, REVENUE)
    assert "Copied the rows from sqlite." in found.notes


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake"])
def test_the_queries_compile_for_other_warehouses(dialect, monkeypatch):
    ibis, sqlglot = pytest.importorskip("ibis"), pytest.importorskip("sqlglot")
    connection, queries, run = ibis.duckdb.connect(), [], ibis.expr.types.Table.to_pyarrow
    zoned = ASSIGNED.assign(assigned_at=ASSIGNED.assigned_at.dt.tz_localize("UTC"))
    frames = {"log": LOG, "tickets": TICKETS, "assignments": zoned}
    tables = {name: connection.create_table(name, arrow(frame)) for name, frame in frames.items()}
    monkeypatch.setattr(
        ibis.expr.types.Table, "to_pyarrow", lambda query: queries.append(query) or run(query)
    )
    read_experiments(tables, [metric for metric, _ in CASES], segments="is_new", time_zone="UTC")
    assert queries
    for query in queries:
        sqlglot.parse_one(ibis.to_sql(query, dialect=dialect), dialect=dialect)
        # BigQuery and PostgreSQL cannot cast true and false to a float.
        casts = query.op().find(ibis.expr.operations.Cast)
        assert not [cast for cast in casts if cast.arg.dtype.is_boolean() and cast.to.is_numeric()]


@pytest.mark.parametrize(("cap", "most_scans"), [(None, 1), (0.9, 2)])
def test_a_growing_table_of_events_is_scanned_once_or_twice_with_a_cap(cap, most_scans):
    connection, seen = duckdb.connect(), []

    def count(user):
        seen.append(user)
        return user

    connection.create_function("counted", count, ["BIGINT"], "BIGINT", side_effects=True)
    connection.from_df(LOG).create("log")
    log = connection.sql("SELECT * REPLACE (counted(user_id) AS user_id) FROM log")
    metrics = [
        Metric("price", where="event=pay", cap=cap),
        Metric("price", per="row"),
        "event=cart",
    ]
    found = read_experiments(log, metrics, assignments=connection.from_df(ASSIGNED))
    assert found[1].archive.without_outliers is not None
    assert len(LOG) <= len(seen) <= most_scans * len(LOG)


@pytest.mark.slow
def test_a_table_may_grow_between_the_queries(postgres, monkeypatch):
    ibis, connection = pytest.importorskip("ibis"), postgres()
    table, run = (
        connection.create_table("growing", arrow(USERS.reset_index())),
        ibis.expr.types.Table.to_pyarrow,
    )
    added = []

    def run_and_grow(query):
        result = run(query)
        if len(added) < 2:
            added.append(f"late {len(added)}")
            row = f"({1000 + len(added)}, '{added[-1]}', '2024-04-01', '7', true, 1)"
            connection.raw_sql(f"INSERT INTO growing VALUES {row}")
        return result

    monkeypatch.setattr(ibis.expr.types.Table, "to_pyarrow", run_and_grow)
    found = read_experiment(table, metric="is_new")
    assert {name: found[name] for name in added} == dict.fromkeys(added, (1, 1))
    assert found[ARMS[0]].visitors == (USERS.variant == ARMS[0]).sum()


@pytest.mark.parametrize("kind", ["duckdb", pytest.param("postgres", marks=pytest.mark.slow)])
def test_the_zone_of_a_session_moves_no_time(kind, request):
    ibis = pytest.importorskip("ibis")
    connect = ibis.duckdb.connect if kind == "duckdb" else request.getfixturevalue(kind)
    connection = connect()
    zoned = LOG.assign(timestamp=LOG.timestamp.dt.tz_localize("UTC"))
    tables = (
        connection.create_table("zoned", arrow(zoned)),
        connection.create_table("local", arrow(ASSIGNED)),
    )
    connection.raw_sql("SET TimeZone = 'Asia/Tokyo'")
    metric = Metric("price", where="event=pay")
    found = read_experiment(tables[0], assignments=tables[1], metric=metric, time_zone="UTC")
    assert_moments(found.archive.arms, REVENUE)
