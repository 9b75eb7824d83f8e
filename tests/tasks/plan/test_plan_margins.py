"""Tests that only need to do no harm, against the textbook formula and Binomial data."""

import numpy as np
import pytest
from scipy import stats

import bettest as bt
from bettest.lookahead.boundary import decide_by_boundary
from bettest.lookahead.design import CountTrial
from bettest.lookahead.thresholds import exits_of
from bettest.values.protocol import load_protocol

PLAN = [
    "plan",
    "--baseline",
    "10%",
    "--per-day",
    10_000,
    "--days",
    7,
    "--look-every",
    7,
    "--sequential",
]
GUARDRAIL = '[[metric]]\ncolumn = "paid"\nrole = "guardrail"\n'


def textbook_power(baseline, per_arm, margin):
    """Of a one-sided z-test at 2.5%, that the ratio of two equal rates is above 1 - margin."""
    error = (baseline * (1 - baseline) * (1 + (1 - margin) ** 2) / per_arm) ** 0.5
    return stats.norm.cdf(margin * baseline / error - 1.96)


def follow(policy, lift, tests):
    """The share of Binomial tests that ship, and their mean days."""
    rng, hits, seen = np.random.default_rng(0), np.zeros((2, tests)), 0
    shipped = days = 0
    for look, exits in zip(policy.looks, exits_of(policy), strict=True):
        rates = policy.baseline * np.array([[1], [1 + lift]])
        hits += rng.binomial(look.visitors // 2 - seen, rates, hits.shape)
        seen = look.visitors // 2
        stops, ships = (decide_by_boundary(CountTrial(seen, seen), exit, *hits) for exit in exits)
        ends = stops | ships | (look == policy.looks[-1])
        shipped, days = shipped + ships.sum(), days + look.day * ends.sum()
        if not (hits := hits[:, ~ends]).size:
            break
    return shipped / tests, days / tests


def test_power_is_that_of_the_textbook_test(cli):
    found = cli(
        "power", "--baseline", "10%", "--visitors", 200_000, "--lift", 0, "--margin", "3%", "--json"
    ).json
    (harmless,), (at_margin,) = found["curve"], found["at_margin"]
    assert harmless["ship_probability"] == pytest.approx(textbook_power(0.1, 1e5, 0.03), abs=0.01)
    assert at_margin["lift"] == -0.03
    assert at_margin["ship_probability"] == pytest.approx(0.025, abs=0.002)


def test_a_plan_is_sized_to_ship_a_change_that_does_nothing():
    plan = bt.plan(baseline=0.1, margin=0.03, share=0.9)
    assert textbook_power(0.1, plan.visitors / 2, 0.03) == pytest.approx(0.9, abs=0.005)
    assert "does nothing ships 90.0% of the time, and one that does 3% harm" in " ".join(
        str(plan).split()
    )


def test_its_chart_shows_both_chances():
    plan = bt.plan(baseline=0.1, margin=0.03, visitors=np.arange(1, 10) * 50_000)
    harmless, at_margin = bt.plots.shipping(plan).lines
    for visitors, chance in harmless.get_xydata():
        assert chance == pytest.approx(textbook_power(0.1, visitors / 2, 0.03), abs=0.01)
    assert max(at_margin.get_ydata()) < 0.026


def test_a_policy_is_no_worse_than_the_fixed_test_at_either_lift():
    plan = bt.plan(mean=-5, sd=20, per_day=2000, days=28, margin=0.1, sequential=True)
    found, fixed = plan.sequential, plan.answer
    assert found.null_ship_probability >= fixed.null_ship_probability
    assert found.margin_ship_probability <= fixed.margin_ship_probability < 0.0251
    assert found.null_expected_days < 0.7 * 28


@pytest.mark.slow
@pytest.mark.study
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"lower_is_better": True, "baseline": 0.6, "margin": 0.01},
        {"per_day": 300, "margin": 0.2},
        {"prior": bt.CorrelatedPrior(lift=bt.Normal(0, 0.02)), "days": 14},
    ],
)
def test_harm_at_the_margin_ships_as_planned_on_binomial_data(changes):
    usual = {"baseline": 0.1, "per_day": 10_000, "days": 28, "margin": 0.03}
    plan = bt.plan(**usual | changes, sequential=True)
    found = plan.sequential
    harmful, _ = follow(found.policy, plan.setting.lift_at_margin, 100_000)
    assert harmful == pytest.approx(found.margin_ship_probability, abs=0.003)
    assert harmful < 0.03
    harmless, days = follow(found.policy, 0.0, 100_000)
    assert harmless == pytest.approx(found.null_ship_probability, abs=0.01)
    assert days == pytest.approx(found.null_expected_days, rel=0.04)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (GUARDRAIL + "margin = 0.03\n", []),
        (GUARDRAIL, ["--margin", "3%"]),
        ("", ["--margin", "3%"]),
    ],
)
def test_what_the_command_writes_is_followed(cli, tmp_path, text, options):
    file = tmp_path / "test.toml"
    file.write_text(text)
    cli(*PLAN, *options, "--output", file)
    assert load_protocol(file).policy.margin == 0.03
    same = {"control": (50_000, 500_000), "new": (50_000, 500_000)}
    assert bt.scorecard(same, file).verdict == "ship"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GUARDRAIL, "give 'paid' a margin"),
        (GUARDRAIL + "margin = 0.05\n", "has margin = 0.05"),
        ('[[metric]]\ncolumn = "paid"\nrole = "watch"\n', "only watches"),
    ],
)
def test_no_policy_is_saved_that_an_analysis_would_refuse(tmp_path, weekly_plan, text, message):
    file = tmp_path / "test.toml"
    file.write_text(text)
    with pytest.raises(bt.BettestError, match=message):
        weekly_plan.save(file)
    assert file.read_text() == text


@pytest.mark.parametrize("text", [GUARDRAIL, 'metric = "paid"\n', 'metric = ["paid"]\n'])
def test_a_saved_plan_gives_a_silent_metric_its_margin_and_prior(tmp_path, no_harm_plan, text):
    file = tmp_path / "test.toml"
    file.write_text(text)
    no_harm_plan.save(file)
    assert load_protocol(file).metrics[0].margin == 0.03
    same = {"control": (50_000, 500_000), "new": (50_000, 500_000)}
    assert bt.scorecard(same, file).verdict == "ship"


@pytest.fixture(scope="module")
def no_harm_plan():
    return bt.plan(baseline=0.1, per_day=10_000, days=7, margin=0.03, look_every=7, sequential=True)


@pytest.fixture(scope="module")
def weekly_plan():
    return bt.plan(baseline=0.1, per_day=10_000, days=7, look_every=7, sequential=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"margin": 3}, "did you mean 0.03"),
        ({"margin": -0.03}, "margin"),
        ({"margin": 1.0}, "every one is within"),
        ({"margin": 0.2, "baseline": 0.9, "lower_is_better": True}, "every one is within"),
        ({"margin": 0.03, "population": 10**6}, "looks for no gain"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(bt.BettestError, match=message):
        bt.plan(**{"baseline": 0.1} | changes)
