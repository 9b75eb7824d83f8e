"""Windows, `as_of`, triggers, funnel steps and lookbacks: against the same sums in pandas."""

import datetime
import itertools

import numpy as np
import pandas as pd
import pytest
from frames import arrow
from hypothesis import given, settings
from hypothesis import strategies as st

from bettest import BettestError, Metric, analyze, read_experiment, scorecard
from bettest.evidence.likelihood import likelihood_of
from bettest.readers.archive import read_archive
from bettest.readers.experiment import read_experiments
from bettest.readers.past import read_past
from bettest.values.window import as_window

START, DAY = pd.Timestamp("2026-03-02"), pd.Timedelta(days=1)


def simulate(size=900):
    rng = np.random.default_rng(0)

    def days(low, high, count):
        return pd.to_timedelta(rng.integers(low * 1440, high * 1440, count), "min").as_unit("us")

    users = pd.DataFrame({"user_id": range(size), "variant": ["control", "new"] * (size // 2)})
    users["assigned_at"] = (START + days(0, 10, size)).as_unit("us")
    log = pd.DataFrame({"user_id": rng.integers(0, size, 8 * size)})
    log["timestamp"] = users.assigned_at[log.user_id].to_numpy() + days(-4, 7, len(log))
    log["event"] = rng.choice(["banner", "cart", "pay"], len(log))
    log["price"] = rng.integers(1, 60, len(log)) * (log.event == "pay")
    return users, log[log.timestamp < START + 12 * DAY].reset_index(drop=True)


USERS, LOG = simulate()
TABLES = {"source": LOG, "assignments": USERS}


def with_ages(users, log, start="assigned_at"):
    rows = log.merge(users, on="user_id")
    return rows.assign(age=(rows.timestamp - rows[start]) / DAY)


def of_each(users, rows, column, how):
    return rows.groupby("user_id")[column].agg(how).reindex(users.user_id).fillna(0).to_numpy(float)


def totals(users, values):
    return pd.Series(values).groupby(users.variant.to_numpy()).sum().tolist()


def partitioned(users, outcome_by, followed, ages):
    """Each arm's estimate, part by part, where both arms have the same mix of follow-up."""
    completed = np.searchsorted(ages, followed, side="right")
    sizes = pd.crosstab(completed, users.variant.to_numpy())
    weight, estimate, before = 1 / (1 / sizes).sum(axis=1), 0, 0
    for part, age in enumerate(ages, 1):
        added, before = outcome_by(age) - before, outcome_by(age)
        means = pd.crosstab(completed, users.variant.to_numpy(), added, aggfunc="mean")
        own = weight[weight.index >= part]
        estimate += means.mul(own / own.sum(), axis=0).sum()
    return estimate.to_numpy()


def levels(experiment):
    return experiment.likelihood.by_age()[-1].mean


def test_windows_steps_and_lookbacks_in_every_engine(sql_engine):
    end = START + 9 * DAY
    users, rows = USERS[USERS.assigned_at < end], with_ages(USERS, LOG[LOG.timestamp < end])
    metrics = [
        Metric("event=pay", window="72h"),
        Metric("price", window="1d..3d", lookback="2d"),
        Metric("event=pay", after="event=cart", window="3d"),
        Metric("price", where="event=pay", per="row", window="3d"),
        Metric("price", aggregate="max", window="3d"),
    ]
    paid, revenue, step, ratio, largest = read_experiments(
        sql_engine(arrow(LOG)), metrics, assignments=sql_engine(arrow(USERS)), as_of="2026-03-10"
    )
    followed, pays = ((end - users.assigned_at) / DAY).to_numpy(), rows[rows.event == "pay"]
    carts = rows.query("event == 'cart' and age >= 0").groupby("user_id").age.min()
    after_cart = pays[pays.age >= pays.user_id.map(carts)]

    def by(rows, how, start=0):
        return lambda age: of_each(users, rows[rows.age.between(start, age, "left")], "price", how)

    def expected(outcome_by, window="3d"):
        return partitioned(users, outcome_by, followed, as_window(window).ages)

    np.testing.assert_allclose(levels(paid), expected(by(pays, "any")))
    np.testing.assert_allclose(levels(revenue), expected(by(pays, "sum", 1), "1d..3d"))
    np.testing.assert_allclose(levels(step), expected(by(after_cart, "any")))
    np.testing.assert_allclose(
        levels(ratio), expected(by(pays, "sum")) / expected(by(pays, "size"))
    )
    assert revenue.archive.arms.total[:, 1].tolist() == totals(users, by(pays, "sum", -2)(0))
    assert list(paid.follow_up.closed) == totals(users, followed >= 3)
    assert largest.archive.arms.count.tolist() == totals(users, followed >= 3)
    assert largest.archive.arms.total[:, 0].tolist() == totals(
        users, by(pays, "max")(3) * (followed >= 3)
    )


def test_a_trigger_keeps_its_users_and_starts_their_clock(sql_engine):
    banners = with_ages(USERS, LOG).query("event == 'banner' and age >= 0")
    users = USERS.join(banners.groupby("user_id").timestamp.min().rename("met"), how="inner")
    rows = with_ages(users, LOG, "met")
    data = read_experiment(
        sql_engine(arrow(LOG)),
        assignments=sql_engine(arrow(USERS)),
        metric=Metric("price", window="2d"),
        trigger="event=banner",
    )
    followed = ((LOG.timestamp.max() - users.met) / DAY).to_numpy()

    def by(age):
        return of_each(users, rows[rows.age.between(0, age, "left")], "price", "sum")

    np.testing.assert_allclose(levels(data), partitioned(users, by, followed, as_window("2d").ages))
    assert analyze(data).to_dict()["trigger"]["share_triggered"] == len(users) / len(USERS)


@pytest.mark.slow
def test_the_queries_compile_for_other_warehouses(monkeypatch):
    ibis, sqlglot = pytest.importorskip("ibis"), pytest.importorskip("sqlglot")
    connection, queries, run = ibis.duckdb.connect(), [], ibis.expr.types.Table.to_pyarrow
    tables = {name: connection.create_table(name, arrow(rows)) for name, rows in TABLES.items()}
    monkeypatch.setattr(
        ibis.expr.types.Table, "to_pyarrow", lambda query: queries.append(query) or run(query)
    )
    metric = Metric("price", after="event=cart", window="3d", lookback="2d")
    read_experiment(**tables, metric=metric, trigger="event=banner", as_of="2026-03-10")
    read_experiment(**tables, metric=Metric("price", per="row", quantile=0.8), window="3d")
    for query, dialect in itertools.product(queries, ["bigquery", "snowflake"]):
        assert sqlglot.parse_one(ibis.to_sql(query, dialect=dialect), dialect=dialect)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(5 * 24, 11 * 24), st.sampled_from(["2d", "36h..3d", "open"]))
def test_as_of_gives_what_the_tables_of_that_moment_gave(hours, window):
    end = START + pd.Timedelta(hours=hours)
    options = {"metric": Metric("price", window=window), "as_of": end}
    then = {"source": LOG[LOG.timestamp <= end], "assignments": USERS[USERS.assigned_at <= end]}
    now, then = (read_experiment(**tables, **options).likelihood.pairs for tables in (TABLES, then))
    np.testing.assert_allclose(now, then)


def test_closed_windows_give_the_plain_counts():
    users = USERS[USERS.assigned_at < START + 6 * DAY]
    data = read_experiment(LOG, assignments=users, metric="event=pay", window="3d")
    pays = with_ages(users, LOG).query("event == 'pay' and 0 <= age < 3")
    arms = zip(
        totals(users, of_each(users, pays, "price", "any")),
        totals(users, [1] * len(users)),
        strict=True,
    )
    assert not data.likelihood.is_adjusted
    assert np.ravel(data.likelihood.pairs).tolist() == np.ravel(list(arms)).tolist()


def test_as_of_goes_by_the_zone_in_which_days_are_cut():
    options = {"metric": "price", "window": "2d", "as_of": datetime.date(2026, 3, 9)}

    def in_utc(frame, name):
        return frame.assign(**{name: frame[name].dt.tz_localize("Asia/Tokyo").dt.tz_convert("UTC")})

    log, users = in_utc(LOG, "timestamp"), in_utc(USERS, "assigned_at")
    zoned = read_experiment(log, assignments=users, time_zone="Asia/Tokyo", **options)
    np.testing.assert_allclose(
        zoned.likelihood.pairs, read_experiment(**TABLES, **options).likelihood.pairs
    )


def test_events_with_only_dates_have_ages_in_whole_days():
    log = LOG.assign(timestamp=LOG.timestamp.dt.floor("D"))
    users = USERS.assign(assigned_at=USERS.assigned_at.dt.floor("D"))
    data = read_experiment(log, assignments=USERS, metric="price", window="1d..3d")
    rows = with_ages(users, log).query("1 <= age < 3")
    assert data.archive.arms.total[:, 0].tolist() == totals(
        users, of_each(users, rows, "price", "sum")
    )
    assert data.as_of == "2026-03-13"
    assert list(data.follow_up.closed) == totals(
        users, (users.assigned_at <= "2026-03-11").to_numpy()
    )
    with pytest.raises(BettestError, match="give whole days"):
        read_experiment(log, assignments=USERS, metric="price", window="36h")


def test_one_log_of_arms_and_events_reads_as_two_tables_do():
    entries = USERS.rename(columns={"assigned_at": "timestamp"}).assign(event="enter", price=0)
    later = with_ages(USERS, LOG).query("age > 0")[list(entries)]
    metric = Metric("event=pay", window="3d")
    one = read_experiment(pd.concat([later, entries]), metric=metric)
    two = read_experiment(later.drop(columns="variant"), assignments=USERS, metric=metric)
    np.testing.assert_allclose(one.likelihood.pairs, two.likelihood.pairs)
    with_both_times = pd.concat([later, entries]).merge(USERS)
    three = read_experiment(with_both_times, metric=metric, date="assigned_at")
    np.testing.assert_allclose(three.likelihood.pairs, two.likelihood.pairs)


def test_a_log_needs_a_window_if_its_arms_differ_in_timing():
    entries = USERS.rename(columns={"assigned_at": "timestamp"}).assign(event="enter")
    delay = np.where(USERS.variant == "new", 0.5, 3) * DAY
    log = pd.concat(
        [entries, entries.assign(event="pay", timestamp=entries.timestamp + delay)[::3]]
    )
    with pytest.raises(BettestError, match="--window"):
        read_experiment(log, metric="event=pay")


CONVERTED = USERS.assign(converted=(USERS.user_id % 7 == 0).astype(int))


def test_with_no_event_times_a_window_keeps_those_who_completed_it():
    kept = CONVERTED[CONVERTED.assigned_at <= START + 6 * DAY]
    expected = dict(read_experiment(kept))
    assert dict(read_experiment(CONVERTED, window="5d", as_of="2026-03-12")) == expected
    days = CONVERTED.groupby([CONVERTED.assigned_at.dt.date.rename("date"), "variant"]).converted
    daily = days.agg(new_users="size", conversions="sum").reset_index()
    assert dict(read_experiment(daily, window="6d", as_of="2026-03-12")) == expected


@pytest.mark.parametrize("outcome", ["converted", "subscribed", "churned"])
def test_a_time_of_the_outcome_beside_users_is_asked_about(outcome):
    late = CONVERTED.assigned_at + (CONVERTED.user_id % 5) * DAY
    users = CONVERTED.assign(converted_at=late.where(CONVERTED.converted > 0))
    table = users.rename(columns=lambda name: name.replace("converted", outcome))
    with pytest.raises(BettestError, match=f"--event-time {outcome}_at"):
        read_experiment(table, metric=outcome, window="2d")
    data = read_experiment(table, metric=outcome, window="2d", event_time=f"{outcome}_at")
    in_time = (users.converted * (users.user_id % 5 < 2)).to_numpy()
    assert data.archive.arms.total[:, 0].tolist() == totals(users, in_time)


@pytest.mark.parametrize("metric", ["event=pay", "price", Metric("price", aggregate="mean")])
def test_there_is_no_lift_before_enough_have_completed_the_window(metric):
    result = analyze(read_experiment(**TABLES, metric=metric, window="14d"), rule="mean")
    found = result.to_dict()
    assert (found["verdict"], found["arms"][1]["lift_mean"]) == ("undecided", None)
    assert [arm["window_closed"] for arm in found["arms"]] == [0, 0]
    assert "2026-03-18" <= found["first_verdict"] <= "2026-03-19"
    assert found["first_verdict"] in repr(result)


def test_an_archive_agrees_with_each_of_its_experiments():
    users, options = USERS.assign(test=USERS.user_id // 450), {"metric": "price", "window": "3d"}
    archive = read_archive(LOG, assignments=users, **options).archive
    alone = read_experiment(LOG, assignments=users, where="test=1", **options).likelihood.pairs
    np.testing.assert_allclose(np.array(likelihood_of(archive).pairs)[:, 1:], alone)
    np.testing.assert_allclose(likelihood_of(archive.select(np.array([1]))).pairs, alone)


def test_metrics_that_differ_only_in_their_window_get_their_own_names():
    days = [Metric("event=pay", window=window) for window in ("1d", "1d..2d")]
    assert list(scorecard(LOG, days, assignments=USERS)) == [
        "event=pay within 1 day",
        "event=pay between 1 day and 2 days after joining",
    ]


def test_the_past_needs_no_arms():
    metric = Metric("price", window="3d", lookback="3d")
    (past,) = read_past(LOG, [metric], assignments=USERS.drop(columns="variant"))
    users = USERS[USERS.assigned_at <= LOG.timestamp.max() - 3 * DAY]
    rows = with_ages(users, LOG)
    during, before = (
        of_each(users, rows[rows.age.between(*ages, "left")], "price", "sum")
        for ages in [(0, 3), (-3, 0)]
    )
    assert (past.level, past.sd) == pytest.approx((during.mean(), during.std(ddof=1)))
    assert past.variance_reduction == pytest.approx(np.corrcoef(during, before)[0, 1] ** 2)
    assert past.per_day == USERS.assigned_at.between(START + DAY, START + 9 * DAY, "left").sum() / 8
    within = rows.query("0 <= age < 3")
    assert past.mean_age == pytest.approx(np.average(within.age, weights=within.price), abs=0.02)


NO_TIMES = {"source": LOG.drop(columns="timestamp")}
BLANK = LOG.timestamp.mask(LOG.index < 50)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": None}, "--window 7d"),
        ({"window": "14"}, "with its unit"),
        ({"window": 14}, "with its unit"),
        ({"window": "3m"}, "with its unit"),
        ({"window": "8d..7d"}, "did you mean 7d..8d"),
        ({"window": "0d"}, "must end after it starts"),
        ({"window": "99999d"}, "past the limit"),
        ({"as_of": "2026-03-01"}, "Nobody had been assigned by 2026-03-01"),
        ({"as_of": "2099-01-01"}, "in the future"),
        ({"as_of": "14/03/2026"}, "like 2026-03-14"),
        ({"as_of": "2026-03-09 10:00+02:00"}, "--time-zone"),
        (
            {
                "source": LOG.assign(
                    timestamp=LOG.timestamp.mask(LOG.index == 9, pd.Timestamp(2095, 1, 1))
                )
            },
            "future",
        ),
        ({"source": LOG.assign(timestamp=BLANK)}, "'timestamp' is blank for"),
        ({"assignments": USERS.drop(columns="assigned_at")}, "A window needs the time"),
        (
            {"assignments": USERS.rename(columns={"assigned_at": "signed_up_at"})},
            "--date signed_up_at",
        ),
        (
            {"source": LOG.rename(columns={"timestamp": "cancelled_at"})},
            "--event-time cancelled_at",
        ),
        (
            {"source": LOG.rename(columns={"timestamp": "churned_at"}), "window": None},
            "--event-time churned_at",
        ),
        (
            {"source": LOG.rename(columns={"timestamp": "loaded_at"})},
            "--event-time loaded_at",
        ),
        (NO_TIMES | {"as_of": "2026-03-09", "window": None}, "cannot be wound back"),
        (NO_TIMES | {"metric": Metric("price", lookback="7d")}, "needs the times of events"),
        (NO_TIMES | {"metric": Metric("price", after="event=cart")}, "needs the times of events"),
        ({"trigger": "event=baner"}, "Did you mean 'banner'"),
        ({"trigger": "price>100"}, "No user met the trigger"),
        ({"trigger": "variant=new"}, "No user of the arm 'control' met"),
    ],
)
def test_bad_times_are_refused_by_name(options, message):
    with pytest.raises(BettestError, match=message):
        read_experiment(**TABLES | {"metric": "price", "window": "3d"} | options)


def test_totals_with_no_days_take_no_window():
    with pytest.raises(BettestError, match="needs to know when users joined"):
        read_experiment("examples/checkout.csv", window="7d")
