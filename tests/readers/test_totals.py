"""Exports of one simulated test: each is read rightly, or gets a question."""

import numpy as np
import pandas as pd
import pytest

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


def stacked(*labels):
    return pd.concat([by(name).rename(columns={name: "segment"}) for name in labels])


TRUTH = {row.variant: (row.conversions, row.users) for row in by().itertuples()}
ORDINARY = {
    "days": by("date"),
    "days under another name": by("date").rename(columns={"date": "Datum"}),
    "days with a weekday and a rate": by("date").assign(
        weekday=lambda x: pd.to_datetime(x.date).dt.day_name(),
        rate=lambda x: (x.conversions / x.users).round(2),
    ),
    "a label of any name": by("club"),
    "a grid": by("date", "device", "club"),
    "named running totals": running("device").rename(columns=lambda n: "cum_" * (n in FIGURES) + n),
}
# With what the question says, and the options that answer it.
DOUBTFUL = {
    "running totals": (running("device"), "--cumulative", {"cumulative": True}),
    "numbered pulls": (
        running().assign(date=[*range(9)] * 2).rename(columns={"date": "seq"}),
        "moves one way",
        {"date": "seq", "cumulative": True},
    ),
    "rollup": (pd.concat([by("device"), by()]), "'device!='", {"where": "device!="}),
    "rollup with a label": (
        pd.concat([by("device"), by().assign(device="-1")]),
        "the sum of the others",
        {"where": "device!=-1"},
    ),
    "rollup of days": (pd.concat([by("date"), by()]), "'date!='", {"where": "date!="}),
    "grouping sets": (pd.concat([by("device"), by("club")]), "blank", {"where": "club!="}),
    "two breakdowns": (stacked("device", "club"), "the sum of the others", None),
    "three breakdowns": (stacked("device", "club", "country"), "several kinds", None),
    "overlapping exports": (pd.concat([by("date"), by("date").tail(2)]), "appears again", None),
    "goals": (by("club").rename(columns={"club": "goal"}), "--add-over", {"add_over": "goal"}),
    "sums": (by().rename(columns={"conversions": "sum"}), "--conversions", {"conversions": "sum"}),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_totals_need_no_option(kind):
    experiment = read_experiment(ORDINARY[kind].sample(frac=1, random_state=0))
    assert (dict(experiment), experiment.findings) == (TRUTH, ())


@pytest.mark.parametrize("kind", DOUBTFUL)
def test_rows_that_may_count_a_visitor_twice_get_a_question(write, kind):
    table, question, answer = DOUBTFUL[kind]
    path = write(table.to_csv(index=False))
    with pytest.raises(BettestError, match=question):
        read_experiment(path)
    if answer is not None:
        assert dict(read_experiment(path, **answer)) == TRUTH


@pytest.mark.parametrize("kind", ["rollup", "rollup of days", "overlapping exports"])
def test_saying_that_rows_are_daily_adds_no_total_and_no_copy(kind):
    with pytest.raises(BettestError, match=DOUBTFUL[kind][1]):
        read_experiment(DOUBTFUL[kind][0], cumulative=False)


@pytest.mark.parametrize("name", ["bookings", "amount_paid", "minutes_watched"])
def test_a_total_is_no_count_of_conversions_unless_its_name_says_so(name):
    with pytest.raises(BettestError, match="--conversions"):
        read_experiment(by().rename(columns={"conversions": name}), metric=name)
    retained = by().rename(columns={"conversions": "retained_7d"})
    assert dict(read_experiment(retained, metric="retained_7d")) == TRUTH


def test_segments_of_totals_have_every_arm_and_leave_the_totals_alone():
    table = by("date", "device", "country").replace({"device": {"tablet": None}})
    table = table[(table.variant == "control") | (table.country != "DE")]
    experiment = read_experiment(table, segments=["device", "country"])
    assert dict(experiment) == dict(read_experiment(table, add_over="country"))
    device, country = experiment.breakdowns
    assert (device.values, country.values) == (("desktop", "mobile", ""), ("DE", "UK", "US"))
    expected = table.pivot_table("users", "country", "variant", "sum", fill_value=0)
    np.testing.assert_array_equal(country.archive.arms.count, expected.stack())
    days = country.archive.days
    np.testing.assert_array_equal(np.bincount(days.arm, days.moments.count), expected.stack())
    with pytest.raises(BettestError, match="may be the total"):
        read_experiment(DOUBTFUL["grouping sets"][0], segments=["device", "club"])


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


def test_a_region_may_be_called_na(write):
    table = by("country").replace({"country": {"US": "NA", "DE": None}})
    (regions,) = read_experiment(write(table.to_csv(index=False)), segments="country").breakdowns
    assert regions.values == ("NA", "UK", "")


def dated(visitors, conversions):
    days = pd.date_range("2025-03-03", periods=visitors.shape[1]).date
    return pd.DataFrame(
        {
            "date": np.tile(days, 2),
            "variant": np.repeat(["control", "new"], len(days)),
            "users": visitors.round().ravel(),
            "conversions": conversions.round().ravel(),
        }
    )


@pytest.mark.parametrize("size", [2000, 100_000])
@pytest.mark.parametrize("days", [3, 7, 14])
def test_snapshots_whose_counts_jitter_are_not_added(size, days):
    random = np.random.default_rng(days)
    share_of_day = 0.5 ** np.arange(1, days + 1)
    for _ in range(3):
        jitter, other = random.normal(1, 0.004, (2, 2, days))
        converted = random.poisson(0.05 * size * share_of_day, (2, days)).cumsum(axis=1)
        for conversions in (converted, converted * jitter, converted * other):
            with pytest.raises(BettestError, match="--cumulative"):
                read_experiment(dated(size * jitter, conversions))


@pytest.mark.parametrize("swing", [0, 0.1])
def test_a_week_of_ordinary_days_is_added(swing):
    random = np.random.default_rng(0)
    for _ in range(10):
        visitors = random.poisson(10_000 * random.lognormal(0, swing, 7), (2, 7))
        table = dated(visitors, random.binomial(visitors, 0.05))
        assert read_experiment(table)["control"].visitors == visitors[0].sum()
