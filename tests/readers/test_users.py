"""Rows of users, against the same sums done by hand in pandas."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bettest import BettestError, Metric, read_experiment
from bettest.readers.archive import read_archive
from bettest.readers.experiment import read_experiments

START = pd.Timestamp("2024-01-30")


def sessions(users=150, seed=0):
    """Several rows a user, in no order. Users 0 and 1 are in both arms."""
    random = np.random.default_rng(seed)
    user = random.permutation(np.repeat(np.arange(users), random.integers(2, 5, users)))
    orders = random.poisson(0.4, len(user))
    seconds = random.permutation(4 * 86_400)[: len(user)]
    frame = pd.DataFrame(
        {
            "user_id": user,
            "site": np.where(user % 3, "007", "7"),
            "variant": np.where(user % 2, "new", "control"),
            "timestamp": (START + pd.to_timedelta(seconds, "s")).astype("datetime64[us]"),
            "bought": (orders > 0).astype(int),
            "orders": orders,
            "revenue": orders * random.lognormal(2, 0.5, len(user)).round(2),
            "before": np.where(user % 7, 5.0 + user % 11, np.nan),
            "device": random.choice(["ios", "web", None], len(user)),
        }
    )
    frame.loc[frame.index[frame.user_id < 2][:1], "revenue"] = 1e5
    for crossing in (0, 1):
        rows = frame.index[frame.user_id == crossing]
        frame.loc[rows, "variant"] = ["control", *["new"] * (len(rows) - 1)]
    frame.loc[frame.index[frame.user_id == 5][0], ["bought", "orders", "revenue"]] = 1, 1, 5000.0
    return frame


SESSIONS = sessions()


def by_user(frame):
    ordered = frame[frame.user_id > 1].sort_values("timestamp").fillna({"device": ""})
    first = dict.fromkeys(["variant", "site", "timestamp", "before", "device"], "first")
    sums = {"bought": "max", "orders": "sum", "revenue": "sum"}
    users = ordered.groupby("user_id").agg(first | sums)
    return users.assign(
        rows=ordered.groupby("user_id").size(), buys=ordered.groupby("user_id").bought.sum()
    )


def assert_moments(moments, frame, columns, keys="variant"):
    groups = [part[columns].astype(float) for _, part in frame.groupby(keys)]
    np.testing.assert_array_equal(moments.count, [len(part) for part in groups])
    np.testing.assert_allclose(moments.total, [part.sum() for part in groups], rtol=1e-10)
    np.testing.assert_allclose(
        moments.covariance, [part.cov() for part in groups], rtol=1e-8, atol=1e-9
    )


def test_every_engine_combines_the_rows_of_each_user(engine):
    metrics = [
        Metric("bought"),
        Metric("revenue", per="orders"),
        Metric("bought", per="row"),
        Metric("revenue", covariates=["before"], cap=0.9),
        Metric("revenue>20"),
        Metric("revenue"),
    ]
    source = engine(pa.Table.from_pandas(SESSIONS))
    bought, ratio, per_row, capped, large, plain = read_experiments(
        source, metrics, segments="device"
    )
    users = by_user(SESSIONS)
    cap = np.quantile(users.revenue[users.revenue != 0], 0.9)
    users = users.assign(
        capped=users.revenue.clip(upper=cap),
        filled=users.before.fillna(0),
        missing=users.before.isna(),
        large=SESSIONS.groupby("user_id").revenue.max() > 20,
    )
    assert_moments(bought.archive.arms, users, ["bought"])
    assert_moments(ratio.archive.arms, users, ["revenue", "orders"])
    assert_moments(per_row.archive.arms, users, ["buys", "rows"])
    assert_moments(capped.archive.arms, users, ["capped", "filled", "missing"])
    assert_moments(large.archive.arms, users, ["large"])
    assert [one.kind[:4] for one in (bought, per_row, large)] == ["conv", "cont", "conv"]
    assert capped.archive.covariates == ("before", "before is missing")
    assert f"for {(users.revenue > cap).sum()} users" in capped.notes[-1]
    assert ": 2." in dict(bought.findings)["units_in_two_arms"]

    assert_moments(plain.archive.without_outliers.arms, users.drop(5), ["revenue"])
    assert_moments(ratio.archive.without_outliers.arms, users.drop(5), ["revenue", "orders"])
    assert capped.archive.without_outliers is None
    day, arms = plain.history[1]
    assert day == datetime.date(2024, 1, 31)
    early = users[users.timestamp < "2024-02-01"]
    totals = early.groupby("variant").revenue.agg(["count", "mean", "std"])
    np.testing.assert_allclose(list(arms.values()), totals)
    (breakdown,) = plain.breakdowns
    assert breakdown.values == ("ios", "web", "")
    blanks_last = users.replace({"device": {"": "z"}})
    assert_moments(breakdown.archive.arms, blanks_last, ["revenue"], ["device", "variant"])
    assert breakdown.archive.days.moments.count.sum() == len(users)


def test_every_engine_reads_an_archive_of_users(engine):
    metric = Metric("revenue", cap=0.8)
    table = read_archive(engine(pa.Table.from_pandas(SESSIONS)), by="site", metric=metric)
    users = by_user(SESSIONS)
    caps = users.revenue.where(users.revenue != 0).groupby(users.site).transform("quantile", 0.8)
    users["revenue"] = users.revenue.clip(upper=caps)
    assert_moments(table.archive.arms, users, ["revenue"], ["site", "variant"])
    assert table.table["site"].to_list() == ["007", "7"]
    assert table.concerns["units_in_two_arms"].tolist() == [0, 1]


def events_and_users():
    users = by_user(SESSIONS).reset_index()[["user_id", "variant", "before", "device"]]
    users["assigned_at"] = START + pd.to_timedelta(users.user_id * 1500, "s")
    users["assigned_at"] = users.assigned_at.astype("datetime64[us]")
    events = SESSIONS[SESSIONS.user_id % 5 > 0][["user_id", "timestamp", "revenue", "orders"]]
    joined = events.merge(users, on="user_id")
    after = joined[joined.timestamp >= joined.assigned_at].groupby("user_id")
    truth = users.set_index("user_id").assign(revenue=after.revenue.sum(), rows=after.size())
    return events.reset_index(drop=True), users, truth.fillna(0)


def test_every_engine_joins_events_to_assignments(engine, tmp_path):
    events, users, truth = events_and_users()
    users.to_csv(tmp_path / "assigned.csv", index=False)
    source = engine(pa.Table.from_pandas(events))
    metrics = [Metric("revenue", per="row", covariates=["before"]), Metric("revenue>0")]
    for assignments in (users, tmp_path / "assigned.csv"):
        ratio, bought = read_experiments(source, metrics, assignments=assignments)
        truth = truth.assign(bought=truth.revenue > 0, missing=truth.before == 0)
        assert_moments(ratio.archive.arms, truth, ["revenue", "rows", "before", "missing"])
        assert_moments(bought.archive.arms, truth, ["bought"])
        unknown = (events.user_id == 1).sum()
        assert f"assignments: {unknown} (" in dict(bought.findings)["unknown_units"]


def written(frame, column, style):
    times = frame[column]
    if style == "unix":
        return frame.assign(**{column: (times - pd.Timestamp(0)) // pd.Timedelta(seconds=1)})
    if style == "tokyo":
        return frame.assign(**{column: times.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")})
    return frame.assign(**{column: times.dt.strftime(style)})


@pytest.mark.parametrize(
    ("of_events", "of_users"),
    [
        ("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S"),
        ("%Y-%m-%dT%H:%M:%SZ", "tokyo"),
        ("unix", "%d/%m/%Y %H:%M:%S"),
        ("unix", "unix"),
        (" %Y-%m-%d %H:%M:%S", "%Y-%m-%d %H:%M:%S"),
        ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S"),
    ],
)
def test_times_are_compared_in_any_two_notations(write, of_events, of_users):
    events, users, truth = events_and_users()
    if of_events == "%Y-%m-%d":  # an event on the day of the assignment counts
        joined = events.merge(users, on="user_id")
        counted = joined[joined.timestamp >= joined.assigned_at.dt.floor("D")]
        truth["revenue"] = counted.groupby("user_id").revenue.sum()
    events, users = written(events, "timestamp", of_events), written(users, "assigned_at", of_users)
    paths = write(events.to_csv(index=False)), write(users.to_csv(index=False), "users.csv")
    for source, assignments in (paths, (events, users)):
        found = read_experiment(source, assignments=assignments, metric="revenue")
        assert_moments(found.archive.arms, truth.fillna(0), ["revenue"])


def test_what_assignments_cannot_give_is_refused():
    events, users, _ = events_and_users()
    for changed, options, message in [
        (users.astype({"user_id": str}), {}, "ids are of different types"),
        (users.assign(user_id=users.user_id + 1000), {}, "No event is of an assigned user"),
        (
            users,
            {"metric": Metric("revenue", covariates=["orders"])},
            "covariate 'orders' is a col",
        ),
        (users, {"segments": "orders"}, "segment 'orders' is a column of the events"),
    ]:
        with pytest.raises(BettestError, match=message):
            read_experiment(events, assignments=changed, **{"metric": "revenue"} | options)


LONG = pd.DataFrame({"uid": np.arange(3000) // 2, "arm": ["a", "a", "b", "b"] * 750})


@pytest.mark.parametrize("late", [2, 0.5, np.nan])
@pytest.mark.parametrize("as_text", [False, True])
def test_the_first_rows_are_not_trusted_for_the_rest(write, late, as_text):
    frame = LONG.assign(x=[*[1, 1, 0, 0, 0, 1, 0, 0, 0, 0] * 299, *[0] * 8, late, late])
    frame.loc[2990, "arm"] = " B"
    source = write(frame.to_csv(index=False, float_format="%g")) if as_text else frame
    users = frame.assign(arm=LONG.arm).groupby("uid")
    x = users.x.max() if np.isnan(late) else users.x.sum()
    truth = pd.DataFrame({"variant": users.arm.first(), "x": x}).dropna()
    assert_moments(read_experiment(source, metric="x").archive.arms, truth, ["x"])


def test_a_late_thousands_point_is_no_decimal(write):
    path = write("arm,revenue\n" + "a,0\nb,0\na,250\nb,980\n" * 600 + "b,1.250\n")
    with pytest.raises(BettestError, match="--decimal"):
        read_experiment(path)


@pytest.mark.parametrize(
    ("frame", "question", "answer"),
    [
        (LONG.rename(columns={"uid": "hh"}), "Does 'hh' hold the ids", {"unit": "hh"}),
        (LONG.assign(uid=LONG.uid.where(LONG.uid % 5 > 0)), "is blank in 600", None),
        (LONG.assign(uid=LONG.uid // 2), "in more than one arm", None),
        (LONG.assign(order_id=range(3000)), "table of orders", None),
        (
            LONG.assign(converted=[1, None, *[None] * 4] * 500),
            "zero for none",
            {"blank_as_zero": True},
        ),
    ],
)
def test_rows_that_may_not_be_the_users_get_a_question(frame, question, answer):
    frame = frame if "converted" in frame else frame.assign(converted=[1, 1, 0, 0, 0, 0] * 500)
    with pytest.raises(BettestError, match=question):
        read_experiment(frame)
    if answer is not None:
        assert dict(read_experiment(frame, **answer)) == {"a": (250, 750), "b": (250, 750)}


def test_an_id_is_no_segment():
    with pytest.raises(BettestError, match="limit of 500 segments"):
        read_experiment(LONG.assign(converted=[0, 1] * 1500, n=range(3000)), segments="n")


def test_each_file_may_be_an_arm(write):
    paths = [
        write(f"uid,converted\n{n},1\n{n + 1},0", f"{arm}.csv") for n, arm in ((0, "b"), (2, "a"))
    ]
    assert list(read_experiment(paths, variant="file").items()) == [("a", (1, 2)), ("b", (1, 2))]


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, pl.from_pandas, lambda x: pl.from_pandas(x).lazy()]
)
def test_days_are_cut_in_the_zone_of_the_data(convert):
    local = written(SESSIONS, "timestamp", "tokyo")
    history = read_experiment(convert(local), metric="bought").history
    days = by_user(local).timestamp.dt.date.value_counts().sort_index().cumsum()
    assert {day: sum(arm.visitors for arm in arms.values()) for day, arms in history} == dict(days)


def test_an_amount_that_is_repeated_on_each_row_is_not_summed_unasked():
    frame = LONG.assign(revenue=LONG.uid % 97 * 1.1)
    with pytest.raises(BettestError, match="--add-over uid"):
        read_experiment(frame)
    assert read_experiment(frame, add_over="uid")["a"].mean == pytest.approx(
        2 * frame.revenue[frame.arm == "a"].mean()
    )


@pytest.mark.parametrize(("blank_as_zero", "mean"), [(None, 4), (False, 4), (True, 2)])
def test_a_blank_event_is_no_row_of_a_mean(blank_as_zero, mean):
    events = LONG[["uid"]].assign(load=[3, None, 3, None, 5, None, 5, None] * 375)
    metric, users = Metric("load", per="row"), LONG.drop_duplicates()
    found = read_experiment(events, assignments=users, metric=metric, blank_as_zero=blank_as_zero)
    assert found["a"].mean == pytest.approx(mean)


def test_a_misspelt_value_in_a_condition_is_refused():
    with pytest.raises(BettestError, match="Did you mean 'purchase'"):
        read_experiment(LONG.assign(event=["view", "purchase"] * 1500), metric="event=purchased")


@pytest.mark.parametrize("name", ["first_exposure_date", "signup_date", "cohort"])
def test_the_day_of_joining_is_found_under_any_name(name):
    days = {"last_seen": "2024-03-09", name: np.repeat(["2024-03-01", "2024-03-02"], 1500)}
    history = read_experiment(LONG.assign(converted=[0, 0, 1] * 1000, **days)).history
    assert [day.day for day, _ in history] == [1, 2]


def test_the_arm_may_be_on_one_of_a_users_rows_alone(write):
    log = LONG.assign(arm=LONG.arm.where(LONG.index % 2 == 0), revenue=[None, 2.5, None, 0] * 750)
    for source in (log, write(log.to_csv(index=False))):
        assert [arm.mean for arm in read_experiment(source).values()] == [2.5, 0]


def test_users_who_were_assigned_in_groups_get_a_question():
    pupils = LONG.assign(school=LONG.uid // 100 * 2 + LONG.uid % 2, converted=[0, 0, 1] * 1000)
    with pytest.raises(BettestError, match="Does 'school' hold the ids"):
        read_experiment(pupils)
    by_school = read_experiment(pupils, unit="school", metric=Metric("converted", per="row"))
    assert by_school["a"].visitors == 15


def test_events_can_be_counted_and_their_ids_cannot_be_summed():
    events, users, truth = events_and_users()
    assert_moments(
        read_experiment(events, assignments=users, metric="row").archive.arms, truth, ["rows"]
    )
    with pytest.raises(BettestError, match="holds ids"):
        read_experiment(events, assignments=users, metric="user_id")


def test_a_date_of_unknown_meaning_is_used_only_where_there_may_be_a_ramp():
    frame = LONG.assign(
        converted=[0, 0, 1] * 1000, when=np.repeat(["2024-03-01", "2024-03-02"], 1500)
    )
    assert read_experiment(frame).history == ()
    assert len(read_experiment(frame[(frame.arm == "a") | (frame.index > 1200)]).history) == 2


def test_a_filter_that_keeps_buyers_alone_is_refused():
    log = LONG.assign(event=["view", "view", "purchase"] * 1000, revenue=[0, 0, 9.5] * 1000)
    with pytest.raises(BettestError, match="may leave out those who did nothing"):
        read_experiment(log, metric="revenue", where="event=purchase")


@pytest.mark.parametrize(("start", "day"), [(1_772_409_600, 86_400), (46_083, 1), (20_260_302, 1)])
def test_times_written_as_numbers_keep_early_events_out(start, day):
    users = pd.DataFrame({"user_id": range(4), "arm": [*"ABAB"], "assigned_at": "2026-03-04"})
    times = [start + days * day for days in (0, 3, 3, 4)]
    events = pd.DataFrame({"user_id": range(4), "ordered_at": times, "spent": [5, 6, 7, 8]})
    experiment = read_experiment(events, assignments=users, metric="spent>0")
    assert dict(experiment) == {"A": (1, 2), "B": (2, 2)}
