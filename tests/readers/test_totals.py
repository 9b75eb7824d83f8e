"""Exports of one simulated test: each is read rightly, or gets a question."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bettest import BettestError, Metric, read_experiment
from bettest.evidence.arms import control_of_listed
from bettest.readers.experiment import read_experiments

FIGURES = ["conversions", "users"]
_random = np.random.default_rng(0)
USERS = pd.DataFrame(
    {
        "variant": _random.choice(["control", "new"], 20_000),
        "date": _random.choice(pd.date_range("2025-03-03", periods=9).date, 20_000),
        "device": _random.choice(["mobile", "desktop", "tablet"], 20_000, p=[0.5, 0.4, 0.1]),
        "country": _random.choice(["US", "UK", "DE"], 20_000, p=[0.6, 0.3, 0.1]),
        "club": _random.choice(["gold", "silver", "basic"], 20_000, p=[0.1, 0.3, 0.6]),
        "converted": _random.binomial(1, 0.1, 20_000),
    }
)


def by(*labels):
    groups = USERS.groupby(["variant", *labels]).converted
    return groups.agg(conversions="sum", users="size").reset_index()


def running(*labels):
    table = by("date", *labels)
    return table.assign(**table.groupby(["variant", *labels])[FIGURES].cumsum())


TRUTH = {row.variant: (row.conversions, row.users) for row in by().itertuples()}
# With what the question says, and the options that answer it.


@pytest.mark.parametrize("name", ["bookings", "amount_paid", "minutes_watched"])
def test_a_total_is_no_count_of_conversions_unless_its_name_says_so(name):
    with pytest.raises(BettestError, match="--conversions"):
        read_experiment(by().rename(columns={"conversions": name}), metric=name)
    retained = by().rename(columns={"conversions": "retained_7d"})
    assert dict(read_experiment(retained, metric="retained_7d")) == TRUTH


def test_each_listed_metric_is_of_its_own_kind(write):
    lines = ["metric,arm,n,conversions,mean,sd", "paid,a,900,30,,", "paid,b,800,41,,"]
    path = write("\n".join([*lines, "revenue,a,900,,5,2", "revenue,b,800,,6,3"]))
    paid, revenue = read_experiments(path, [])
    assert (paid.metric, paid["b"], revenue["b"]) == (Metric("paid"), (41, 800), (800, 6, 3))
    assert read_experiment(path, metric="Revenue") == revenue
    for metric, message in ((None, "several metrics"), ("x", "one of 'paid', 'revenue'")):
        with pytest.raises(BettestError, match=message):
            read_experiment(path, metric=metric)


@pytest.mark.parametrize(
    ("names", "control"),
    [
        (["treatment", "holdout"], "holdout"),
        (["new", "old"], "old"),
        (["red", "blue"], "red"),
        (["variant_1", "variant_2"], "variant_1"),
        (["control_1", "control_2", "B"], "control_1"),
        (["new", "blue"], None),
        (["B", "control_1", "control_2"], None),
        (["A", "B", "holdout"], None),
    ],
)
def test_position_decides_only_where_names_say_nothing(names, control):
    if control is None:
        with pytest.raises(BettestError, match="--control"):
            control_of_listed(names)
    else:
        assert control_of_listed(names) == control


def renamed(table, prefix):
    return table.rename(columns=lambda name: prefix * (name in FIGURES) + name)


# With what the question says, and the options that answer it. With none, the names settle it.
TABLES = {
    "new users": (by("date").rename(columns={"users": "New users"}), None, {}),
    "named running totals": (renamed(running(), "cum_"), None, {}),
    "days": (by("date"), "--daily.*Active users cannot be added", {"cumulative": False}),
    "days under another name": (
        by("date").rename(columns={"date": "Datum"}),
        "--daily",
        {"cumulative": False},
    ),
    "days with a weekday and a rate": (
        by("date").assign(
            weekday=lambda x: pd.to_datetime(x.date).dt.day_name(),
            rate=lambda x: (x.conversions / x.users).round(2),
        ),
        "--daily",
        {"cumulative": False},
    ),
    "running totals": (running(), "--cumulative", {"cumulative": True}),
    "a label": (by("club"), "--add-over club.*--segment club", {"add_over": "club"}),
    "a grid": (
        by("date", "device", "club"),
        "--add-over device --add-over club",
        {"add_over": "club", "segments": "device", "cumulative": False},
    ),
    "running totals by label": (
        renamed(running("device"), "cum_"),
        "--add-over",
        {"add_over": "device"},
    ),
    "numbered pulls": (
        running().assign(date=[*range(9)] * 2).rename(columns={"date": "seq"}),
        "--date",
        {"date": "seq", "cumulative": True},
    ),
    "rollup": (pd.concat([by("device"), by()]), "'device!='", {"where": "device="}),
    "rollup of days": (
        pd.concat([by("date"), by()]),
        "'date!='",
        {"where": "date!=", "cumulative": False},
    ),
    "sums": (by().rename(columns={"conversions": "sum"}), "--conversions", {"conversions": "sum"}),
}


@pytest.mark.parametrize("kind", TABLES)
def test_rows_are_added_only_if_names_or_options_say_so(write, kind):
    table, question, answer = TABLES[kind]
    path = write(table.sample(frac=1, random_state=0).to_csv(index=False))
    if question is not None:
        with pytest.raises(BettestError, match=question):
            read_experiment(path)
    experiment = read_experiment(path, **answer)
    assert (dict(experiment), experiment.findings) == (TRUTH, ())


@given(st.integers(0, 1000), st.integers(2, 30), st.floats(0, 0.5))
@settings(max_examples=15)
def test_no_figures_get_active_users_added(seed, days, swing):
    random = np.random.default_rng(seed)
    users = random.poisson(2000 * random.lognormal(0, swing, 2 * days))
    dates = np.repeat(pd.date_range("2025-03-03", periods=days), 2)
    table = {"date": dates, "arm": ["a", "b"] * days, "users": users}
    with pytest.raises(BettestError, match="--daily"):
        read_experiment(pd.DataFrame(table).assign(conversions=random.binomial(users, 0.05)))


@pytest.mark.parametrize("label", [None, "All", "Total", "(all devices)"])
@pytest.mark.parametrize("option", ["add_over", "segments"])
def test_a_blank_label_or_a_total_stops_the_read_even_so(label, option):
    table = pd.concat([by("device"), by().assign(device=label)])
    with pytest.raises(BettestError, match="may be the total of the others"):
        read_experiment(table, **{option: "device"})


def test_saying_that_rows_are_daily_adds_no_copy():
    with pytest.raises(BettestError, match=r"appears again.*Remove the copy"):
        read_experiment(pd.concat([by("date"), by("date").tail(2)]), cumulative=False)


def test_segments_of_totals_have_every_arm_and_leave_the_totals_alone(write):
    table = by("date", "device", "country").replace({"country": {"US": "NA"}})
    table = table[(table.variant == "control") | (table.country != "DE")]
    path = write(table.to_csv(index=False))
    experiment = read_experiment(path, segments=["device", "country"], cumulative=False)
    assert experiment["new"] == tuple(table[table.variant == "new"][FIGURES].sum())
    country = experiment.breakdowns[1]
    assert country.values == ("DE", "NA", "UK")
    expected = table.pivot_table("users", "country", "variant", "sum", fill_value=0)
    np.testing.assert_array_equal(country.archive.arms.count, expected.stack())
    days = country.archive.days
    np.testing.assert_array_equal(np.bincount(days.arm, days.moments.count), expected.stack())


def test_a_count_of_users_for_each_value_of_the_outcome():
    users = USERS.assign(orders=np.random.default_rng(1).poisson(0.5, len(USERS)))
    table = users.groupby(["variant", "orders"], as_index=False).size()
    with pytest.raises(BettestError, match="--add-over orders"):
        read_experiment(table, metric="orders")
    found = read_experiment(table, metric="orders", add_over="orders")
    truth = users.groupby("variant").orders.agg(["count", "mean", "std"])
    np.testing.assert_allclose(list(found.values()), truth)


def test_a_metric_may_pick_its_own_rows_of_totals():
    metrics = [Metric("conversions", where=f"club={club}") for club in ("gold", "basic")]
    gold, basic = read_experiments(by("club"), metrics)
    assert gold["new"].visitors == ((USERS.variant == "new") & (USERS.club == "gold")).sum()
    assert basic["new"].visitors == ((USERS.variant == "new") & (USERS.club == "basic")).sum()


def test_a_count_of_users_for_each_amount_is_not_taken_for_users():
    random = np.random.default_rng(2)
    spent = random.lognormal(3, 1, len(USERS)).round(2) * (random.random(len(USERS)) < 0.2)
    users = USERS.assign(revenue=spent)
    table = users.groupby(["variant", "revenue"], as_index=False).size()
    with pytest.raises(BettestError, match="--visitors size --add-over revenue"):
        read_experiment(table, metric="revenue")
    found = read_experiment(table, metric="revenue", visitors="size", add_over="revenue")
    truth = users.groupby("variant").revenue.agg(["count", "mean", "std"])
    np.testing.assert_allclose(list(found.values()), truth)
