import datetime
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import bettest as bt
from bettest.evidence.pairs import CountPairs, MeanPairs
from bettest.lookahead.following import follow
from bettest.values.rules import as_rule
from bettest.views.describe.sequential import section, status_headline

PLAN = {"baseline": 0.024, "per_day": 5000, "days": 28, "sequential": True}


@pytest.fixture(scope="module")
def policy():
    return bt.plan(**PLAN).sequential.policy


def totals(policy, control, treatment, each):
    return follow(policy, CountPairs(control, each, treatment, each), 2 * each, None)


def daily(policy, lifts, per_day=5000, rate=0.024):
    """A test without noise, with this observed lift on each day."""
    each = per_day / 2 * np.arange(1, len(lifts) + 1)
    treatment = np.cumsum(rate * per_day / 2 * (1 + np.array(lifts)))
    days = [datetime.date(2026, 3, 1) + datetime.timedelta(day) for day in range(len(lifts))]
    return follow(policy, CountPairs(rate * each, each, treatment, each), 2 * each, days)


def codes(status):
    return [finding.code for finding in status.findings]


@pytest.mark.parametrize(
    ("control", "treatment", "each", "verdict", "words"),
    [
        (240, 400, 10_000, "continue", "first look is at 35,000"),
        (840, 1000, 35_000, "ship", "Stop and ship"),
        (840, 900, 35_000, "continue", "inside the policy's corridor"),
        (840, 840, 35_000, "keep_control", "below the policy's"),
        (3600, 3740, 150_000, "keep_control", "its last look"),
        (3600, 3800, 150_000, "ship", "Stop and ship"),
    ],
)
def test_verdicts(policy, control, treatment, each, verdict, words):
    status = totals(policy, control, treatment, each)
    analysis = bt.analyze({"control": (control, each), "treatment": (treatment, each)}).to_dict()
    found = json.loads(json.dumps(status.to_dict(), allow_nan=False))
    assert found["verdict"] == verdict
    assert found["prob_beats_control"] == pytest.approx(analysis["arms"][1]["prob_beats_control"])
    assert (found["days_left"] > 0) == (verdict == "continue")
    assert words in status_headline(status)
    assert section(status).blocks
    assert not status.findings


def test_it_goes_by_visitors_and_not_by_the_calendar(policy):
    slow, fast = daily(policy, [0.07] * 28, 2500), daily(policy, [0.07] * 7, 10_000)
    assert slow.today[3:] == fast.today[3:] == (*policy.looks[7][2:], "continue")
    assert slow.days_left == pytest.approx(4 * fast.days_left)
    between = totals(policy, 870, 930, 36_250).today
    assert policy.looks[7].stop_below < between.stop_below < policy.looks[8].stop_below
    assert codes(daily(policy, [0.3] * 4, 10_000)) == ["ahead_of_the_calendar"]


def test_it_never_ships_unless_the_rule_holds(policy):
    assert (
        totals(replace(policy, rule=as_rule("rope:0.1")), 840, 1000, 35_000).verdict == "continue"
    )


def test_lower_is_better():
    policy = bt.plan(**PLAN, lower_is_better=True).sequential.policy
    assert totals(policy, 840, 690, 35_000).verdict == "ship"
    assert totals(policy, 840, 1000, 35_000).verdict == "keep_control"


def test_an_earlier_crossing_is_reported(policy):
    recovered = daily(policy, [-0.05] * 8 + [0.25] * 6)
    assert (recovered.verdict, codes(recovered)) == ("continue", ["crossed_earlier"])
    assert "2026-03-07" in recovered.findings[0].message
    assert "keep the control" in recovered.findings[0].message
    assert "still does" in daily(policy, [0.3] * 9).findings[0].message
    assert not daily(policy, [0.3] * 7).findings


def test_a_weekly_policy_waits_for_its_next_look():
    weekly = bt.plan(**PLAN, look_every=7).sequential.policy
    lifts = [0.1] * 7 + [0.6] * 8
    verdicts = [point.verdict for point in daily(weekly, lifts).path]
    assert verdicts == ["continue"] * 13 + ["ship"] * 2
    assert "only at a look" in status_headline(daily(weekly, lifts[:12]))


def test_a_baseline_or_a_noise_far_from_the_plan(policy):
    assert codes(totals(policy, 1750, 1800, 35_000)) == ["baseline_far_off"]
    assert codes(totals(policy, 4, 5, 100)) == []
    of_means = bt.plan(mean=10, sd=30, per_day=1000, days=28, sequential=True).sequential.policy
    noisy = MeanPairs(10.0, 60**2 / 5000, 10.5, 60**2 / 5000)
    assert codes(follow(of_means, noisy, 10_000, None)) == ["noise_far_off"]
    with pytest.raises(bt.BettestError, match="policy is for conversions"):
        follow(policy, noisy, 10_000, None)


def test_the_days_left_are_those_of_tests_that_stand_there():
    prior = bt.CorrelatedPrior(lift=bt.Normal(0, 0.05))
    policy = bt.plan(
        prior, mean=100, sd=250, per_day=1000, days=28, sequential=True
    ).sequential.policy
    each, rng = 5000, np.random.default_rng(0)
    variance = 250**2 / each
    status = follow(policy, MeanPairs(100.0, variance, 108.0, variance), 2 * each, None)

    # Gaussian throughout: the estimate of the lift, its posterior and the thresholds.
    precision = 0.05**-2 + 100**2 / (2 * variance)
    lifts = rng.normal(0.08 * (1 - 0.05**-2 / precision), precision**-0.5, 20_000)
    total, left = np.full(len(lifts), 0.08 * 10), np.zeros(len(lifts))
    for look in policy.looks[4:]:
        total += rng.normal(lifts, 5 / 1000**0.5)
        chance = stats.norm.cdf(total * 40 / (0.05**-2 + 40 * look.day) ** 0.5)
        left[(left == 0) & ((chance > look.ship_above) | (chance < look.stop_below))] = (
            look.day - 10
        )
    assert status.days_left == pytest.approx(left.mean(), rel=0.05)
    assert status.days_left_upper == pytest.approx(np.quantile(left, 0.9), abs=2)
    assert status.most_days_left == 46


def test_before_any_data_the_days_left_are_the_planned_ones():
    found = bt.plan(**PLAN).sequential
    assert totals(found.policy, 0, 0, 0).days_left == pytest.approx(found.expected_days, rel=0.05)


def test_the_path_is_drawn_in_the_corridor(policy):
    ax = bt.plots.corridor(daily(policy, [0.1] * 10))
    (path,) = (line for line in ax.lines if line.get_label() == "This test")
    assert path.get_xdata() == pytest.approx(np.arange(1, 11) / 7)
    with pytest.raises(bt.BettestError, match="no stopping policy"):
        bt.plots.corridor(bt.plan(baseline=0.1, visitors=1000))
