import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bettest import BettestError, Measurements, read_experiment
from bettest.evidence.arms import Counts

EXAMPLES = Path(__file__).parents[2] / "examples"
DAILY = pd.read_csv(EXAMPLES / "daily.csv").rename(columns={"new_visitors": "visitors"})
FIGURES = ["conversions", "visitors"]
SUMS = {name: tuple(row) for name, row in DAILY.groupby("variant")[FIGURES].sum().iterrows()}
RUNNING = DAILY.assign(**DAILY.groupby("variant")[FIGURES].cumsum())


def codes(experiment):
    return [finding.code for finding in experiment.findings]


def wide(frame):
    sides = frame.pivot(index="date", columns="variant", values=FIGURES)
    return sides.set_axis([f"{arm}_{role}" for role, arm in sides.columns], axis=1)


def test_the_examples():
    checkout = read_experiment(EXAMPLES / "checkout.csv")
    assert dict(checkout) == {"control": (2000, 50000), "treatment": (2185, 50120)}
    assert "'visitors' as the visitors" in checkout.notes[0]
    users = read_experiment(EXAMPLES / "users.csv", unit="user_id")
    assert (users.metric.column, users.kind, len(users.history)) == ("converted", "conversions", 14)
    assert not users.findings


@pytest.mark.parametrize("shape", [pd.DataFrame, wide])
@pytest.mark.parametrize(("frame", "cumulative"), [(DAILY, False), (RUNNING, True)], ids=range(2))
def test_daily_and_cumulative_totals_agree_in_any_order(shape, frame, cumulative):
    experiment = read_experiment(shape(frame).sample(frac=1, random_state=0), cumulative=cumulative)
    assert dict(experiment) == SUMS == experiment.history[-1].arms
    day, arms = experiment.history[2]
    assert (day, list(arms)) == (datetime.date(2024, 3, 6), ["control", "treatment"])
    assert arms["control"] == tuple(RUNNING.loc[4, FIGURES])


@given(st.integers(2, 21), st.booleans(), st.booleans(), st.booleans())
@settings(max_examples=20)
def test_running_totals_are_never_summed(days, dated, newest_first, corrected):
    frame = RUNNING.head(2 * days).copy()
    last = {row.variant: (row.conversions, row.visitors) for row in frame.itertuples()}
    if corrected and days > 3:
        frame.loc[2, FIGURES] = frame.loc[4, FIGURES] + 1
    frame = frame.drop(columns=[] if dated else "date")[:: -1 if newest_first else 1]
    try:
        experiment = read_experiment(frame)
    except BettestError as error:
        assert "--cumulative" in str(error)
        experiment = read_experiment(frame, cumulative=True)
    assert dict(experiment) == last


def test_a_ramp_up_is_not_taken_for_running_totals():
    doubling = 2 ** (np.arange(16) // 2)
    ramp = DAILY.head(16).assign(visitors=100 * doubling, conversions=5 * doubling)
    with pytest.raises(BettestError, match="--daily"):
        read_experiment(ramp)
    assert read_experiment(ramp, cumulative=False)["control"] == (5 * 255, 100 * 255)


def test_names_say_that_totals_are_cumulative():
    names = {"visitors": "cum_users", "conversions": "Conversions to date"}
    assert read_experiment(RUNNING.head(4).rename(columns=names))["control"] == tuple(
        RUNNING.loc[2, FIGURES]
    )
    with pytest.raises(BettestError, match="called cumulative, but their counts often fall"):
        read_experiment(DAILY.rename(columns=names))


@given(st.integers(0, 1000), st.sampled_from([0, 1e9]), st.sampled_from(["std", "var"]))
@settings(max_examples=20)
def test_daily_means_pool_to_those_of_the_rows(seed, offset, spread):
    random = np.random.default_rng(seed)
    users = pd.DataFrame({"arm": ["a", "b"] * 40, "day": random.integers(0, 20, 80)})
    users["revenue"] = offset + 5 + random.lognormal(size=80)
    daily = users.groupby(["day", "arm"]).revenue.agg(["count", "mean", spread])
    truth = users.groupby("arm").revenue.agg(["count", "mean", "std"])
    for table in (users, daily):
        experiment = read_experiment(
            table, cumulative=False, metric="revenue" if table is users else None
        )
        np.testing.assert_allclose(list(experiment.values()), truth, rtol=1e-6)


def test_wide_means_with_the_variance_of_a_rate_are_conversions(write):
    lines = [
        "experiment_id,variant_id,time_since_start,count_c,count_t,mean_c,mean_t,variance_c,variance_t"
    ]
    for name, variant, day, size, rate in [
        ("058875", 0, 0.5, 0, 0.0),
        ("058875", 0, 1.5, 200, 0.3),
        ("058875", 2, 1.5, 200, 0.4),
        ("58875", 1, 1.5, 200, 0.5),
    ]:
        lines.append(
            f"{name},{variant},{day},{size}.0,{size}.0,0.1,{rate},0.09,{rate * (1 - rate)}"
        )
    path = write("\n".join(lines))
    experiment = read_experiment(path, where={"experiment_id": "058875"})
    assert experiment.arms == {
        "control": (20, 200),
        "treatment 0": (60, 200),
        "treatment 2": (80, 200),
    }
    assert [day for day, _ in experiment.history] == [0.5, 1.5]
    with pytest.raises(BettestError, match="--where experiment_id=058875"):
        read_experiment(path)


def test_thousands_points_far_down_are_not_read_as_decimals(write):
    path = write("arm;revenue\n" + "a;0\nb;0\na;5\nb;5\n" * 600 + "b;10.000\n")
    with pytest.raises(BettestError, match="--decimal"):
        read_experiment(path)
    assert read_experiment(path, decimal=",")["b"].mean == pytest.approx(13000 / 1201)


def test_a_date_column_can_be_ignored():
    assert read_experiment(EXAMPLES / "users.csv", date="").history == ()


def test_dates_with_two_readings(write):
    days = {"2024-03-04": "04/03/2024", "2024-03-05": "05/03/2024"}
    path = write(DAILY.head(4).replace(days).assign(visitors=3000).to_csv(index=False))
    guessed = read_experiment(path, cumulative=False)
    assert (guessed["control"].visitors, guessed.history[1].day.day) == (6000, 5)
    assert codes(guessed) == ["ambiguous_dates"]
    with pytest.raises(BettestError, match=r"'04/03/2024' .* --day-first"):
        read_experiment(path, where="date>2024-03-04", cumulative=False)
    assert read_experiment(path, day_first=True, cumulative=False).history[1].day == datetime.date(
        2024, 3, 5
    )
    assert read_experiment(path, day_first=False, cumulative=False).history[1].day == datetime.date(
        2024, 5, 3
    )


@pytest.mark.parametrize("style", ["%d/%m/%Y %H:%M", "%Y-%m-%dT%H:%M:%SZ", "unix"])
def test_the_times_of_users_are_cut_to_days(write, style):
    moments = pd.date_range("2024-01-30", periods=288, freq="15min", unit="s")
    times = moments.astype(int) if style == "unix" else moments.strftime(style)
    frame = pd.DataFrame({"time": times, "arm": ["a", "b"] * 144, "converted": [0, 0, 1] * 96})
    history = read_experiment(write(frame.to_csv())).history
    assert [(day.day, arms["a"]) for day, arms in history] == [
        (30, (16, 48)),
        (31, (32, 96)),
        (1, (48, 144)),
    ]


@pytest.mark.parametrize(("late", "value"), [("12.5", 12.5), ("$1200", 1200), ("1", 1)])
def test_an_outcome_may_change_after_the_first_rows(write, late, value):
    path = write("arm,x\n" + "a,0\nb,0\na,1\nb,1\n" * 600 + f"b,{late}\n")
    arm = read_experiment(path, metric="x")["b"]
    assert arm.mean == pytest.approx((600 + value) / 1201)
    assert type(arm) is (Counts if value == 1 else Measurements)


@pytest.mark.parametrize(
    ("text", "options", "arm"),
    [
        ("arm,n,revenue_mean,revenue_sd,orders\nb,9,1,1,1\na,99,5,2,7", {}, (7, 99)),
        (
            "arm,n,revenue_mean,revenue_sd,orders\nb,9,1,1,1\na,99,5,2,7",
            {"metric": "revenue"},
            (99, 5, 2),
        ),
        ("arm,users,signups,paid\nb,9,1,1\na,99,9,7", {"metric": "Paid"}, (7, 99)),
        ("arm,sessions,ok\na,3,1\na,2,0\nb,4,1\nb,1,0\nb,2,0", {"metric": "ok"}, (1, 2)),
        ("user_id,arm,views,clicks\n1,a,3,1\n2,a,2,0\n3,b,4,1", {}, (1, 2)),
        ("arm,n,clicks\nall,108,8\na,99,7\nb,9,1", {}, (7, 99)),
        (
            "day,arm,n,clicks\n1,a,50,1\n2,a,50,2\nTotal,a,100,3\n1,b,9,1",
            {"cumulative": False},
            (3, 100),
        ),
        ("arm,n,clicks\nnew,9,1\nOld,99,7", {"control": "old"}, (7, 99)),
        ("id;arm;value\n1;a;10,5\n2;a;11,5\n3;b;1\n4;b;2\nSum;;25", {}, (2, 11, 0.5**0.5)),
    ],
)
def test_which_column_is_which(write, text, options, arm):
    assert next(iter(read_experiment(write(text), **options).values())) == pytest.approx(arm)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("arm,converted\na,1\na,NA\nb,0", "missing_outcomes"),
        ("arm,converted\na,1\nNA,1\nb,0", "missing_variants"),
        ("date,arm,converted\n2024-01-01,a,1\n,b,0", "missing_dates"),
        ("arm,converted\na,1\nnew_page,1\nnew page,0", "similar_variants"),
        ("uid,arm,converted\n1,a,1\n1,b,0\n2,a,0\n3,b,1", "units_in_two_arms"),
    ],
)
def test_findings(write, text, code):
    assert codes(read_experiment(write(text))) == [code]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("arm,n,clicks\nred,9,1\nblue,9,1", {}, "Which arm is the control: 'red', 'blue'"),
        ("arm,n,clicks\na,9,1\nb,9,1", {"control": "c"}, "No arm is called 'c'"),
        ("arm,n,clicks\na,9,1", {}, "only one"),
        ("arm,n,clicks\na,9,1\nb,9,10", {}, "more conversions"),
        ("arm,n,clicks\na,9,1\nb,9,", {}, r"row 2 \(arm 'b'\), 'clicks' has no value"),
        ("arm,n,clicks\na,9,1\nb,9,x", {}, "row 2 .* 'x' in the column 'clicks' is not a number"),
        ("arm,n,clicks\na,9,2\nb,9,2\n,9,2", {}, "row 3, 'arm' is blank"),
        (
            "day,arm,n,clicks\n1,a,9,5\n2,a,9,-1\n1,b,9,1",
            {"cumulative": False},
            "row 2 .* at least 0",
        ),
        (
            "day,arm,n,clicks\n1,a,9,1.5\n2,a,9,0.5\n1,b,9,1",
            {"cumulative": False},
            "row 1 .* whole number",
        ),
        ("arm,n,mean,sd\na,9,5,1\nb,9,5,-1", {}, "'sd' must be above zero"),
        ("arm,n,mean,std_error\na,9,5,1\nb,9,5,1", {}, "the mean and its sd"),
        ("arm,users,sessions,clicks\na,9,9,1\nb,9,9,1", {}, "could be the visitors"),
        ("arm,n,clicks,clicks\na,9,9,1\nb,9,9,1", {}, "Several columns are called 'clicks'"),
        ("arm,n,clicks\na,9,1\nb,9,1", {"metric": "click"}, "Did you mean 'clicks'"),
        ("arm,traffic,clicks\na,9,3\nb,9,2\na,9,2\nb,9,4", {}, "more than 0 and 1.*--visitors"),
        ("arm,converted,count\na,0,90\na,1,10\nb,0,80\nb,0,20", {}, "appears again.*--unit"),
        ("arm,n,revenue\na,900,300\nb,900,350", {"metric": "revenue"}, "nothing of its spread"),
        (
            "arm,converted\na,1\nb,maybe\nb,0",
            {},
            "'maybe' in the column 'converted' is not a number",
        ),
        ("arm,value\na,1.5\na,2\nb,inf\nb,1", {}, "'value'.*(finite|not a number)"),
        ("uid,arm,value\n1,a,\n2,b,", {}, "'value' has no values"),
        ("test,arm,converted\nx,a,1\ny,b,0", {}, "'test' holds several values"),
        (
            "os,arm,n,clicks\nx,a,9,2\ny,a,5,3\nz,a,14,5\nx,b,9,2\ny,b,4,3\nz,b,13,5",
            {},
            "--add-over os",
        ),
        ("n_c,clicks_c,n_t,clicks_t\n9,1,9,2\n8,1,8,2", {}, "several comparisons"),
        ("lift,se\n0.1,0.1", {}, "LiftEstimate"),
        ("day,arm,n,clicks\nsoon,a,9,1\n1,a,9,1\n1,b,9,1", {"date": "day"}, "is not a date"),
        ("arm,converted\n" + "".join(f"{n},{n % 2}\n" for n in range(65)), {}, "more arms than"),
        ("arm,converted\n" + "".join(f"{n},{n % 2}\n" for n in range(3000)), {}, "more arms than"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_bad_input_names_the_cause(write, text, options, message):
    with pytest.raises(BettestError, match=message):
        read_experiment(write(text), **options)
