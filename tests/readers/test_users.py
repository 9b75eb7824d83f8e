"""Rows of users, against the same sums done by hand in pandas."""

import numpy as np
import pandas as pd
import pytest

from bettest import BettestError, Metric, analyze, read_experiment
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


def events_and_users():
    users = by_user(SESSIONS).reset_index()[["user_id", "variant", "before", "device"]]
    users["assigned_at"] = START + pd.to_timedelta(users.user_id * 1500, "s")
    users["assigned_at"] = users.assigned_at.astype("datetime64[us]")
    events = SESSIONS[SESSIONS.user_id % 5 > 0][["user_id", "timestamp", "revenue", "orders"]]
    joined = events.merge(users, on="user_id")
    after = joined[joined.timestamp >= joined.assigned_at].groupby("user_id")
    truth = users.set_index("user_id").assign(revenue=after.revenue.sum(), rows=after.size())
    return events.reset_index(drop=True), users, truth.fillna(0)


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
        ("%m/%d/%Y %I:%M:%S %p", "%d/%m/%Y %H:%M:%S"),
        ("unix", "%d %b %Y %H:%M:%S +0000"),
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
        found = read_experiment(source, assignments=assignments, metric="revenue", window="open")
        assert_moments(found.archive.arms, truth.fillna(0), ["revenue"])


def test_what_assignments_cannot_give_is_refused():
    events, users, _ = events_and_users()
    for changed, options, message in [
        (users.astype({"user_id": "string"}), {}, "ids are of different types"),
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
    x = users.x.sum(min_count=1)
    truth = pd.DataFrame({"variant": users.arm.first(), "x": x}).dropna()
    assert_moments(read_experiment(source, metric="x", aggregate="sum").archive.arms, truth, ["x"])


def test_a_late_thousands_point_is_no_decimal(write):
    path = write("arm,revenue\n" + "a,0\nb,0\na,250\nb,980\n" * 600 + "b,1.250\n")
    with pytest.raises(BettestError, match="--decimal"):
        read_experiment(path)


@pytest.mark.parametrize(
    ("frame", "question", "answer"),
    [
        (
            LONG.rename(columns={"uid": "hh"}),
            "Does 'hh' hold the ids",
            {"unit": "hh", "aggregate": "any"},
        ),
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


@pytest.mark.parametrize(("blank_as_zero", "mean"), [(None, 4), (False, 4), (True, 2)])
def test_a_blank_event_is_no_row_of_a_mean(blank_as_zero, mean):
    events = LONG[["uid"]].assign(load=[3, None, 3, None, 5, None, 5, None] * 375)
    metric, users = Metric("load", per="row"), LONG.drop_duplicates()
    found = read_experiment(events, assignments=users, metric=metric, blank_as_zero=blank_as_zero)
    assert found["a"].mean == pytest.approx(mean)


def test_a_misspelt_value_in_a_condition_is_refused():
    with pytest.raises(BettestError, match="Did you mean 'purchase'"):
        read_experiment(LONG.assign(event=["view", "purchase"] * 1500), metric="event=purchased")


@pytest.mark.parametrize("name", ["first_exposure_date", "enrolled", "Assigned On"])
def test_the_day_of_joining_is_found_by_its_name(name):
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
        read_experiment(events, assignments=users, metric="row", window="open").archive.arms,
        truth,
        ["rows"],
    )
    with pytest.raises(BettestError, match="holds ids"):
        read_experiment(events, assignments=users, metric="user_id")


def test_a_filter_that_keeps_buyers_alone_is_refused():
    log = LONG.assign(event=["view", "view", "purchase"] * 1000, revenue=[0, 0, 9.5] * 1000)
    with pytest.raises(BettestError, match="may leave out those who did nothing"):
        read_experiment(log, metric="revenue", where="event=purchase")


@pytest.mark.parametrize(("start", "day"), [(1_772_409_600, 86_400), (46_083, 1), (20_260_302, 1)])
def test_times_written_as_numbers_keep_early_events_out(start, day):
    users = pd.DataFrame({"user_id": range(4), "arm": [*"ABAB"], "assigned_at": "2026-03-04"})
    times = [start + days * day for days in (0, 3, 3, 4)]
    events = pd.DataFrame({"user_id": range(4), "ordered_at": times, "spent": [5, 6, 7, 8]})
    experiment = read_experiment(
        events, assignments=users, metric="spent>0", time_zone="UTC", window="open"
    )
    assert dict(experiment) == {"A": (1, 2), "B": (2, 2)}


def test_the_rows_of_each_user_in_one_log():
    metrics = [
        Metric("bought"),
        Metric("revenue", per="orders"),
        Metric("bought", per="row"),
        Metric("revenue", aggregate="sum", covariates=["before"]),
    ]
    frame = SESSIONS[SESSIONS.user_id > 1]
    bought, ratio, per_row, adjusted = read_experiments(frame, metrics, segments="device")
    users = by_user(SESSIONS)
    users = users.assign(filled=users.before.fillna(0), missing=users.before.isna())
    assert_moments(bought.archive.arms, users, ["bought"])
    assert_moments(ratio.archive.arms, users, ["revenue", "orders"])
    assert_moments(per_row.archive.arms, users, ["buys", "rows"])
    assert_moments(adjusted.archive.arms, users, ["revenue", "filled", "missing"])
    assert_moments(ratio.archive.without_outliers.arms, users.drop(5), ["revenue", "orders"])
    (breakdown,) = adjusted.breakdowns
    assert breakdown.values == ("ios", "web", "")
    blanks_last = users.replace({"device": {"": "z"}})
    assert_moments(
        breakdown.archive.arms, blanks_last, ["revenue", "filled", "missing"], ["device", "variant"]
    )


def test_outliers_among_rows_that_need_no_combining():
    users = by_user(SESSIONS)
    found = read_experiment(users.reset_index(), metric="revenue")
    assert_moments(found.archive.without_outliers.arms, users.drop(5), ["revenue"])


@pytest.mark.parametrize(
    ("column", "beside_assignments", "how"),
    [
        ("converted", False, "max"),
        ("revenue", True, "sum"),
        ("revenue", False, None),
        ("lifetime_revenue", True, None),
        ("tickets", True, None),
    ],
)
def test_names_say_how_rows_are_combined_or_it_is_asked(column, beside_assignments, how):
    frame = LONG.assign(**{column: [1, 1, 0, 0, 0, 1, 0, 0, 1, 1] * 300})
    options = {"assignments": LONG.drop_duplicates()} if beside_assignments else {}
    if how is None:
        with pytest.raises(BettestError, match=r"--aggregate sum.*--per row"):
            read_experiment(frame, metric=column, **options)
        how = options["aggregate"] = "sum"
    found = read_experiment(frame, metric=column, **options)
    users = frame.groupby("uid").agg({"arm": "first", column: how})
    assert_moments(found.archive.arms, users, [column], "arm")


def test_one_cell_cannot_turn_any_into_a_sum():
    frame = LONG.assign(converted=[1, 1, 0, 0, 0, 1] * 500)
    frame.loc[2999, "converted"] = 2
    with pytest.raises(BettestError, match="--aggregate any"):
        read_experiment(frame)
    assert read_experiment(frame, aggregate="any")["b"] == (500, 750)


def test_a_unit_that_is_no_person_is_never_taken_to_convert_on_any_row():
    frame = LONG.rename(columns={"uid": "store_id"}).assign(paid=[True, False, False] * 1000)
    for metric in ("paid", "paid=true"):
        with pytest.raises(BettestError, match="--per row"):
            read_experiment(frame, unit="store_id", metric=metric)


@pytest.mark.parametrize("order", ["sorted", "by arm", "shuffled"])
def test_clusters_are_found_in_any_order_and_segments_are_not(order):
    random = np.random.default_rng(0)
    account = np.arange(30_000) // (3 if order == "shuffled" else 1000)
    frame = pd.DataFrame({"user_id": range(30_000), "arm": np.array(["a", "b"])[account % 2]})
    frame = frame.assign(
        account=account, town=random.integers(0, 9000, 30_000), paid=random.integers(0, 2, 30_000)
    )
    if order != "sorted":
        frame = (
            frame.sort_values("arm") if order == "by arm" else frame.sample(frac=1, random_state=0)
        )
    with pytest.raises(BettestError, match="--unit account"):
        read_experiment(frame)
    assert read_experiment(frame.drop(columns="account"))["a"].visitors == 15_000


def test_events_of_users_count_for_the_accounts_that_were_assigned():
    users = LONG.assign(user_id=range(3000)).rename(columns={"uid": "account_id"})
    events = pd.DataFrame({"user_id": [0, 1, 1, 2, 9000], "revenue": [1.0, 2.0, 3.0, 4.0, 5.0]})
    found = read_experiment(events, assignments=users, unit="account_id", aggregate="sum")
    assert [(arm.visitors, round(750 * arm.mean)) for arm in found.values()] == [(750, 6), (750, 4)]
    with pytest.raises(BettestError, match="assigned ids in the events"):
        read_experiment(events, assignments=users.drop(columns="user_id"), unit="account_id")


def test_another_column_of_dates_is_asked_about_if_the_split_changes_with_it():
    when = np.repeat(["2024-03-01", "2024-03-02"], 1500)
    frame = LONG.assign(converted=[0, 0, 1] * 1000, when=when)
    assert read_experiment(frame).history == ()
    ramp = frame[(frame.arm == "a") | (frame.index > 1200)]
    with pytest.raises(BettestError, match="--date when"):
        read_experiment(ramp)
    assert len(read_experiment(ramp, date="when").history) == 2
    assert read_experiment(ramp, date="").history == ()


def test_a_covariate_that_changes_is_taken_from_the_first_row_or_asked_about():
    frame = LONG.assign(paid=[0, 0, 1] * 1000, orders_so_far=[0, 5, 1, 9, 2, 2] * 500)
    metric = Metric("paid", covariates=["orders_so_far"])
    with pytest.raises(BettestError, match="covariate 'orders_so_far' differs"):
        read_experiment(frame, metric=metric)
    timed = frame.assign(timestamp=["2024-03-01 09:00", "2024-03-01 10:00"] * 1500)
    found = read_experiment(timed[::-1], metric=metric)
    users = frame.groupby("uid").agg({"arm": "first", "paid": "max", "orders_so_far": "first"})
    assert_moments(found.archive.arms, users, ["paid", "orders_so_far"], "arm")


def null_ramp(seed, size=30_000):
    """A log with no effect, in which keen users come back and some then change arm."""
    random = np.random.default_rng(seed)
    is_keen, bucket = random.random(size) < 0.3, random.random(size)
    users = pd.DataFrame(
        {"user_id": range(size), "paid": random.random(size) < 0.05 + 0.3 * is_keen}
    )
    first = users.assign(date="2024-03-01", arm=np.where(bucket < 0.1, "new", "control"))
    later = users.assign(date="2024-03-08", arm=np.where(bucket < 0.5, "new", "control"))
    return pd.concat([first, later[is_keen]])


def test_users_in_two_arms_count_in_their_first_or_withhold_the_verdict():
    log = null_ramp(0)
    in_order = analyze(read_experiment(log), split="90/10")
    assert in_order.verdict == "undecided"
    assert in_order.data["new"].visitors == (log.drop_duplicates("user_id").arm == "new").sum()
    no_order = analyze(read_experiment(log.drop(columns="date")), split="any")
    assert no_order.verdict == "withheld"
    assert "units_in_two_arms" in [finding.code for finding in no_order.findings]


def test_a_few_users_in_two_arms_cannot_withhold_a_clear_verdict():
    frame = LONG.assign(paid=(LONG.arm == "b") & (LONG.uid % 3 == 0) | (LONG.uid % 7 == 0))
    frame.loc[0, "arm"] = "b"
    assert analyze(read_experiment(frame)).verdict == "ship"


def test_a_filter_on_a_column_of_both_tables_says_which():
    users = LONG.drop_duplicates().assign(platform=["ios", "ios", "web", "web"] * 375)
    events = users[["uid"]].assign(platform="web", revenue=1.0)
    tables = {"source": events, "assignments": users, "metric": "revenue>0"}
    with pytest.raises(
        BettestError, match=r"'assignments\.platform=ios' or .*'events\.platform=ios'"
    ):
        read_experiment(**tables, where="platform=ios")
    assert read_experiment(**tables, where="assignments.platform=ios")["a"] == (375, 375)
    assert read_experiment(**tables, where="events.platform=web")["a"] == (750, 750)


def test_times_with_and_without_a_zone_get_a_question():
    events, users, _ = events_and_users()
    with pytest.raises(BettestError, match="--time-zone"):
        read_experiment(
            events, assignments=written(users, "assigned_at", "tokyo"), metric="revenue"
        )
    with pytest.raises(BettestError, match="no time zone 'Mars'"):
        read_experiment(events, assignments=users, metric="revenue", time_zone="Mars")


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        (Metric("revenue", where="orders>0"), "total revenue a user where orders>0"),
        (Metric("revenue>0"), "the share of users with revenue>0"),
        (Metric("orders", aggregate="mean"), "each user's mean orders"),
        (Metric("row"), "the number of rows a user"),
    ],
)
def test_the_headline_names_what_was_measured(metric, words):
    events, users, _ = events_and_users()
    result = analyze(
        read_experiment(events, assignments=users, metric=metric, window="open"), split="any"
    )
    assert words in " ".join(repr(result).split("\n\n")[0].split())


def test_an_aggregate_for_other_metrics_leaves_a_ratio_alone():
    events, users, _ = events_and_users()
    ratio = Metric("revenue", per="row")
    alone = read_experiment(events, assignments=users, metric=ratio, window="open")
    _, beside = read_experiments(
        events, ["orders", ratio], assignments=users, aggregate="mean", window="open"
    )
    assert dict(beside) == dict(alone)
    with pytest.raises(BettestError, match="cannot take the aggregate 'mean'"):
        read_experiment(events, assignments=users, metric=ratio, aggregate="mean")
