"""Stopping policies, against simulated tests that follow them and against a known limit."""

import json
import pickle

import numpy as np
import pytest
from policies import chick_frazier_boundary, follow_thresholds, true_lifts

import bettest as bt
from bettest.values.policy import StoppingPolicy

USUAL = {"baseline": 0.024, "per_day": 5000, "days": 28}
HOPEFUL = bt.CorrelatedPrior(lift=bt.Normal(0.02, 0.05))


def sequential(**changes):
    return bt.plan(**USUAL | changes, sequential=True)


def codes(plan):
    return [finding.code for finding in plan.findings]


def assert_keeps_its_promises(plan, tests):
    found, rng = plan.sequential, np.random.default_rng(0)
    gains, shipped, days = follow_thresholds(found.policy, true_lifts(found.policy, tests), rng)
    assert days.mean() == pytest.approx(found.expected_days, rel=0.04)
    assert (gains * shipped).mean() == pytest.approx(plan.expected_impact, rel=0.03)
    assert shipped.mean() == pytest.approx(found.ship_probability, rel=0.04)
    harm = plan.harm_probability
    assert (shipped & (gains < 0)).mean() < harm + 3 * (harm / tests) ** 0.5
    assert (days <= found.days_until(0.9)).mean() > 0.89
    _, shipped, days = follow_thresholds(found.policy, np.zeros(tests // 5), rng)
    null = found.null_ship_probability
    assert shipped.mean() == pytest.approx(null, abs=4 * (5 * null / tests) ** 0.5)
    assert days.mean() == pytest.approx(found.null_expected_days, rel=0.05)


@pytest.mark.parametrize(("days", "times_sooner"), [(28, 2.4), (84, 2.6)])
def test_it_matches_the_fixed_test_far_sooner(days, times_sooner):
    plan = sequential(days=days)
    found = json.loads(json.dumps(plan.to_dict(), allow_nan=False))["sequential"]
    assert found["expected_days"] < days / times_sooner
    assert 1 <= found["expected_impact"] / plan.expected_impact < 1.003
    assert 0.99 < found["harm_probability"] / plan.harm_probability <= 1
    assert [look["day"] for look in found["looks"]] == list(range(7, 2 * days + 1))
    assert all(look["ship_above"] >= 0.975 for look in found["looks"])
    assert found["looks"][-1]["ship_above"] == found["looks"][-1]["stop_below"]
    ends = [
        time["ship_probability"] + time["keep_control_probability"] for time in found["run_times"]
    ]
    assert np.dot(ends, range(7, 2 * days + 1)) == pytest.approx(found["expected_days"])


def test_a_weekly_policy_keeps_its_promises_on_a_negative_mean():
    plan = bt.plan(
        HOPEFUL,
        mean=-5,
        sd=12,
        per_day=1000,
        days=28,
        rule="prob:0.9",
        look_every=7,
        sequential=True,
    )
    assert_keeps_its_promises(plan, 15_000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "tests"),
    [
        ({}, 80_000),
        ({"days": 84}, 15_000),
        (
            {
                "prior": HOPEFUL,
                "lower_is_better": True,
                "split": "70/30",
                "rule": "mean",
                "baseline": 0.1,
            },
            15_000,
        ),
    ],
)
@pytest.mark.study
def test_it_keeps_its_promises_on_binomial_data(changes, tests):
    assert_keeps_its_promises(sequential(**changes), tests)


def test_with_a_cost_it_nears_the_boundary_of_chick_and_frazier():
    published, s = np.array([0.233, 1.35, 5.13]), np.array([1, 3, 10])
    sparse, dense = chick_frazier_boundary(30), chick_frazier_boundary(200)
    assert (abs(dense - published) < 0.5 * abs(sparse - published)).all()
    # Siegmund's correction: discrete looks pull a boundary in by 0.583 of one step's sd.
    assert dense + 0.583 * s / 200**0.5 == pytest.approx(published, rel=0.05)


def test_a_dearer_day_ends_tests_sooner():
    cheap, dear = (sequential(value=30, day_cost=cost).sequential for cost in (100, 1000))
    assert dear.expected_days < cheap.expected_days
    worth = 30 * 0.024 * 5000 * 365
    for own, other in ((cheap, dear), (dear, cheap)):
        ours, theirs = (
            worth * it.expected_impact - own.day_cost * it.expected_days for it in (own, other)
        )
        assert ours > theirs


@pytest.mark.parametrize(
    ("changes", "days"),
    [
        ({"look_every": 7}, [7, 14, 21, 28, 35, 42, 49, 56]),
        ({"look_every": 7, "min_days": 10, "max_days": 40}, [14, 21, 28, 35, 40]),
        ({"min_days": 1, "max_days": 4}, [1, 2, 3, 4]),
        ({"max_days": 3}, [3]),
        ({"days": 2}, [7]),
    ],
)
def test_the_schedule(changes, days):
    assert [look.day for look in sequential(**changes).sequential.looks] == days


@pytest.mark.parametrize(
    "changes",
    [
        {"prior": "flat"},
        {"prior": bt.CorrelatedPrior(lift=bt.StudentT(1, 0, 0.1))},
        {"prior": bt.CorrelatedPrior(lift=bt.Normal(0.05, 0.02))},
        {"analysis_prior": "flat", "variance_reduction": 0.3},
        {"rule": "rope:0.08"},
        {"rule": "loss:0.001", "baseline": 0.99},
    ],
)
def test_any_prior_and_rule(changes):
    plan = sequential(**changes)
    found = plan.sequential
    assert found.share_of_fixed > 0.999
    assert found.harm_probability <= max(plan.harm_probability, 1e-7)
    assert found.expected_days < 20
    assert StoppingPolicy.from_dict(found.policy.to_dict()) == found.policy
    assert pickle.loads(pickle.dumps(plan)).sequential == found


def test_findings():
    short = sequential(max_days=14)
    assert codes(short) == ["sequential_falls_short"]
    assert short.sequential.harm_probability <= short.harm_probability
    assert codes(sequential(days=5)) == ["sequential_is_no_sooner"]
    wide = bt.CorrelatedPrior(lift=bt.Normal(0, 0.3))
    assert codes(sequential(prior=wide, per_day=100)) == ["few_conversions_a_look"]


def test_exits_are_closed_while_an_analysis_would_refuse_the_data():
    wide = bt.CorrelatedPrior(lift=bt.Normal(0, 0.5))
    looks = bt.plan(wide, mean=1, sd=22, per_day=1000, days=40, sequential=True).sequential.looks
    assert [look.day for look in looks if look[2:] == (None, None)] == [7, 8]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"per_day": None, "days": None}, "--per-day"),
        ({"days": [14, 28]}, "no single size"),
        ({"min_days": 30, "max_days": 20}, "at least 30 days and at most 20"),
        ({"look_every": 0}, "at least 1"),
        ({"max_days": 900, "look_every": 1}, "limit of 730"),
        ({"day_cost": 100}, "--value"),
        ({"rule": "rope:0.15"}, "all but 100%"),
        ({"arms": 3, "margin": 0.03}, "two arms"),
        ({"arms": 3, "value": 1, "day_cost": 100}, "two arms with no margin"),
        ({"prior": bt.CorrelatedPrior(lift=bt.Normal(0, 0.001))}, "Plan a larger test"),
        ({"rule": lambda gain: 0.05 < gain.mean() < 0.15, "draws": 10}, "no threshold"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(bt.BettestError, match=message):
        sequential(**changes)


def test_its_options_need_it():
    with pytest.raises(bt.BettestError, match="add --sequential"):
        bt.plan(**USUAL, max_days=40)
