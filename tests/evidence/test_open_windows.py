"""Open windows and arms that ran on different days, against simulated truths and closed forms."""

import numpy as np
import pandas as pd
import pytest
from trials import THREE_DAYS, exponential, last_two_days, trial

import bettest as bt
from bettest.evidence.open_windows import Use
from bettest.evidence.pairs import CountPairs, lift_with_error
from bettest.inference import exact

HURRIED = exponential(6), exponential(1)


def lift_of(experiment):
    return np.ravel(lift_with_error(experiment.likelihood.pairs))


@pytest.mark.parametrize("revenue", [False, True])
def test_the_simulations_cohorts_are_those_of_the_reader(revenue):
    test = trial(np.random.default_rng(0), per_day=600, revenue=revenue, delays=HURRIED)
    metric = "revenue" if revenue else "event=pay"
    read = bt.read_experiment(**test.tables(), metric=metric, window="14d", as_of="2026-03-19")
    np.testing.assert_allclose(read.likelihood.pairs, test.on_day(18).likelihood.pairs)


def test_a_change_that_only_hurries_people_has_no_lift():
    data = trial(np.random.default_rng(1), per_day=20_000, delays=HURRIED).on_day(16)
    lift, error = lift_of(data)
    assert data["new"].mean > 1.3 * data["control"].mean
    assert abs(lift) < 2.5 * error < 0.05
    assert "outcomes come sooner" in repr(bt.analyze(data).by_age)


def test_day_21_has_twice_the_information_of_closed_windows():
    data = trial(np.random.default_rng(2)).on_day(21)
    closed = data.archive.cohorts.select(data.archive.cohorts.is_closed)
    control, new = closed.moments.pool(closed.arm, 2).total[:, 0]
    of_closed = lift_with_error(
        CountPairs(control, data.follow_up.closed[0], new, data.follow_up.closed[1])
    )
    assert (of_closed[1] / lift_of(data)[1]) ** 2 > 2


def test_late_joiners_who_convert_otherwise_leave_closed_windows_alone():
    rng = np.random.default_rng(3)
    data = trial(rng, delays=HURRIED, season=lambda joined: 1 + (joined > 10)).on_day(21)
    closed = data.archive.between(0, 6)
    assert data.likelihood.open_windows.use == [Use.SCHEDULES_DIFFER]
    assert lift_of(data)[0] == pytest.approx(np.diff(closed.arms.mean[:, 0]) / closed.arms.mean[0])
    assert "late_joiners_differ" in dict(bt.analyze(data).findings)


def test_rare_outcomes_are_not_weighted():
    data = trial(np.random.default_rng(4), rate=0.002).on_day(18)
    assert data.likelihood.open_windows.use == [Use.TOO_FEW_OUTCOMES]
    assert data.likelihood.pairs.control_visitors == pytest.approx(data.follow_up.closed[0], abs=2)


def test_a_ramp_that_waits_is_undecided_and_not_withheld():
    data = trial(np.random.default_rng(5), share=lambda x: np.where(x < 4, 0.1, 0.5)).on_day(10)
    assert bt.analyze(data, split="any").verdict == "undecided"


def test_a_trigger_that_the_change_affects_is_withheld_under_any_split():
    user = np.arange(20_000)
    users = pd.DataFrame({"user_id": user, "variant": np.where(user % 2, "new", "control")})
    users["saw_it"], users["bought"] = user // 2 % 20 < 5 + user % 2, user % 7 == 0
    result = bt.analyze(bt.read_experiment(users, metric="bought", trigger="saw_it"), split="any")
    assert result.verdict == "withheld"
    assert "met the trigger more often" in result.findings[0].message


def test_a_triggered_lift_is_diluted_by_its_share_of_the_outcome():
    user = np.arange(40_000)
    users = pd.DataFrame({"user_id": user, "variant": np.where(user % 2, "new", "control")})
    users["saw_it"] = user < 10_000
    # Of those who saw it 20% buy, or 25% under the change. Of the others 10% do.
    users["bought"] = user // 2 % 20 < np.where(users.saw_it, 4 + user % 2, 2)
    found = bt.analyze(bt.read_experiment(users, metric="bought", trigger="saw_it")).over_all_users
    control, new = users.groupby("variant").bought.mean()
    assert (found.share_triggered, found.share_of_outcome) == pytest.approx((0.25, 0.4))
    assert found.observed_lift == pytest.approx(new / control - 1)


def test_each_arm_is_compared_over_the_days_that_it_shared_with_the_control():
    rng = np.random.default_rng(7)
    days = pd.DataFrame(
        (day, arm, 3000, rng.binomial(3000, (0.05 if day < 5 else 0.1) * lift))
        for day in range(15)
        for arm, lift in [("control", 1), ("dropped", 0.9), ("kept", 1.1)]
        if day < 5 or arm != "dropped"
    ).set_axis(["days_since_start", "variant", "new_users", "conversions"], axis=1)
    found = np.array(lift_with_error(bt.read_experiment(days, cumulative=False).likelihood.pairs))
    for place, (arm, last) in enumerate([("dropped", 4), ("kept", 14)]):
        shared = days[days.days_since_start <= last].groupby("variant").sum()
        totals = shared.loc[["control", arm], ["conversions", "new_users"]].to_numpy(float)
        lift, error = lift_with_error(CountPairs(*totals.ravel()))
        assert found[:, place] == pytest.approx([lift, error], rel=0.01)


DESIGNS = {
    "hurried": {"delays": HURRIED},
    "bunched at the end": {"lift": 0.1, "delays": (THREE_DAYS, last_two_days)},
    "revenue": {"lift": 0.05, "revenue": True, "delays": HURRIED},
    "a ramp": {"lift": 0.05, "delays": HURRIED, "share": lambda x: np.where(x < 7, 0.1, 0.5)},
}


@pytest.mark.slow
@pytest.mark.study
@pytest.mark.parametrize("name", DESIGNS)
def test_intervals_cover_from_the_first_day_with_a_verdict(name):
    rng, design, pairs = np.random.default_rng(8), DESIGNS[name], {"first": [], "day 21": []}
    for _ in range(4000):
        test = trial(rng, **design)
        days = (test.on_day(day).likelihood for day in (15, 16))
        pairs["first"].append(next(one for one in days if not one.faults).pairs)
        pairs["day 21"].append(test.on_day(21).likelihood.pairs)
    prior, truth = bt.CorrelatedPrior(lift=bt.Normal(0, 2)), design.get("lift", 0)
    for day, found in pairs.items():
        batch = type(found[0])(*np.hstack(found))
        lower, upper = exact.posterior(prior, batch).lift.quantile(np.array([[0.025], [0.975]]))
        covered = np.mean((lower < truth) & (truth < upper))
        print(f"{name}, {day}: {covered:.3f}")
        assert 0.94 <= covered <= 0.96
