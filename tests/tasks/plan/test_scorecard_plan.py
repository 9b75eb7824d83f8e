"""Plans of protocols, against closed forms and against scorecards that follow them."""

import json
import math
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal, norm

import bettest as bt
from bettest.values.protocol import load_protocol

GOAL = 'column = "buys"\nbaseline = "10%"'
Z, Z_CAUGHT = norm.ppf(0.975), norm.ppf(0.8)
VISITORS = 56_000


def guardrail(name="stays", keys="", level="baseline = 0.3"):
    return f'column = "{name}"\nrole = "guardrail"\n{level}\n{keys}'


def lift_error(rate, visitors=VISITORS):
    return math.sqrt(4 * (1 - rate) / rate / visitors)


def write(folder, *metrics, top="per_day = 2000"):
    path = folder / "test.toml"
    path.write_text(top + "".join(f"\n[[metric]]\n{keys}\n" for keys in metrics))
    return path


def test_a_fixed_plan_has_the_closed_forms(tmp_path):
    margin, error = 0.03, lift_error(0.3)
    plan = bt.plan(protocol=write(tmp_path, GOAL, guardrail(keys="margin = 0.03")), days=28)
    alone = bt.plan(baseline=0.1, per_day=2000, days=28)
    holds = norm.cdf(margin / error - Z)
    card, row = plan.scorecard, plan.scorecard.metrics[1]

    assert isinstance(plan, bt.Plan)
    assert plan.ship_probability == card.ship_probability
    assert plan.ship_probability == pytest.approx(alone.ship_probability * holds, rel=0.04)
    assert plan.expected_impact == pytest.approx(alone.expected_impact * holds, rel=0.04)
    assert row.holds_up == pytest.approx(1 - holds, abs=0.025)
    assert row.harm_caught == pytest.approx(margin - error * (Z + norm.ppf(holds / 5)), rel=0.05)
    assert card.bottleneck == "stays"
    needed = VISITORS * (error * (Z + Z_CAUGHT) / margin) ** 2
    assert card.bottleneck_visitors == pytest.approx(needed, rel=0.04)
    assert plan.planner.at(VISITORS) == plan.answer
    assert plan.impacts().mean() == pytest.approx(plan.expected_impact, rel=0.1)


@pytest.mark.parametrize("lower", ["true", "false"])
def test_a_guardrail_with_no_margin_catches_what_a_z_test_would(tmp_path, lower):
    noisy = guardrail(keys=f"lower_is_better = {lower}", level="mean = 4\nsd = 10")
    plan = bt.plan(protocol=write(tmp_path, GOAL, noisy), days=28)
    row, error = plan.scorecard.metrics[1], 2 * 10 / 4 / VISITORS**0.5
    assert row.harm_caught == pytest.approx((Z + Z_CAUGHT) * error, rel=0.04)
    assert row.breach_probability == pytest.approx(0.025, abs=0.005)
    assert plan.scorecard.bottleneck == "buys"


def test_unrelated_goals_must_both_win(tmp_path):
    plan = bt.plan(protocol=write(tmp_path, GOAL, 'column = "stays"\nbaseline = 0.3'), days=28)
    first, second = (bt.plan(baseline=b, visitors=VISITORS).ship_probability for b in (0.1, 0.3))
    assert plan.ship_probability == pytest.approx(first * second, rel=0.06)
    assert 0.8 * first < plan.scorecard.ship_probability_in_step < first


def test_guardrails_alone_are_sized_to_ship_a_harmless_change_and_can_be_followed(tmp_path):
    metrics = guardrail("quick", "margin = 0.06"), guardrail("slow", "margin = 0.04")
    path = write(tmp_path, *metrics, guardrail("other"))
    plan = bt.plan(protocol=path, per_day=8000, sequential=True)
    error = lift_error(0.3, plan.visitors)
    holds = 0.975 * norm.cdf(0.04 / error - Z) * norm.cdf(0.06 / error - Z)
    assert (plan.ship_probability, holds) == pytest.approx((0.8, 0.8), abs=0.02)
    assert plan.scorecard.followed == plan.scorecard.bottleneck == "slow"
    assert plan.expected_impact == plan.sequential.harm_probability == 0
    assert "of harmless changes" in " ".join(repr(plan).split())

    plan.save(path)
    rows = [(arm, name, 40_000, 12_000) for arm in "AB" for name in ("quick", "slow", "other")]
    table = pd.DataFrame(rows, columns=["variant", "metric", "visitors", "conversions"])
    assert bt.scorecard(table, path, control="A").verdict == "ship"


def test_the_longest_window_sets_the_days(tmp_path):
    path = write(tmp_path, GOAL, guardrail(keys='window = "21d"\ndelay = "5d"'))
    plan = bt.plan(protocol=path, days=28, sequential=True)
    assert (plan.days, plan.answer.enrolment_days, plan.scorecard.bottleneck) == (49, 28, "stays")
    times = plan.sequential.run_times
    assert min(time.day for time in times if time.ship_probability) == 22
    assert sum(time.ship_probability for time in times) == pytest.approx(
        plan.sequential.ship_probability
    )
    assert sum(sum(time[1:]) for time in times) == pytest.approx(1)
    json.dumps(plan.to_dict(), allow_nan=False)

    # Tests that do the harm that is said to be caught ship a fifth as often.
    tests, lifts, runs, *_ = plan.under_policy
    harmed = lifts - np.array([[0], [plan.scorecard.metrics[1].harm_caught]])
    assert tests.run(harmed, seed=1).ships.mean() / runs.ships.mean() == pytest.approx(
        0.2, abs=0.02
    )


def test_a_mean_that_is_lost_in_its_noise_never_holds(tmp_path):
    noisy = guardrail(keys="margin = 0.1", level="mean = -3\nsd = 900")
    plan = bt.plan(protocol=write(tmp_path, GOAL, noisy), days=[7, 28])
    assert [point.ship_probability for point in plan.curve] == [0, 0]
    assert '"stays"' in repr(plan).partition("\n\n")[0]


def test_a_metric_with_no_figures_is_named(tmp_path):
    plan = bt.plan(protocol=write(tmp_path, GOAL, guardrail(level="")), days=28)
    assert [finding.code for finding in plan.findings] == ["metrics_left_out"]
    assert '"stays"' in repr(plan)
    assert plan.ship_probability == bt.plan(baseline=0.1, visitors=VISITORS).ship_probability


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.floats(0.001, 0.5), st.floats(0.01, 0.5), st.integers(100, 10**7), st.booleans())
def test_a_guardrail_only_ever_costs(tmp_path_factory, rate, margin, visitors, lower):
    keys = f"margin = {margin}\nlower_is_better = {str(lower).lower()}"
    path = write(tmp_path_factory.mktemp("plan"), GOAL, guardrail("g", keys, f"baseline = {rate}"))
    card = bt.plan(protocol=path, visitors=visitors).scorecard
    assert 0 <= card.ship_probability <= card.ship_probability_alone
    assert (
        0 < (card.metrics[1].harm_caught or margin) <= max(margin, 3 * lift_error(rate, visitors))
    )


def test_plans_are_repeatable(tmp_path):
    path = write(tmp_path, GOAL, guardrail(keys="margin = 0.03"))
    assert bt.plan(protocol=path, days=9).to_dict() == bt.plan(protocol=path, days=9).to_dict()


def test_a_table_of_past_users_gives_what_is_not_typed(tmp_path):
    rng, count = np.random.default_rng(0), 14_000
    before = rng.normal(size=count)
    past = pd.DataFrame(
        {
            "user_id": np.arange(count),
            "date": pd.Timestamp("2025-03-03") + pd.to_timedelta(np.arange(count) // 1000, "D"),
            "buys": rng.random(count) < 0.1,
            "before": before,
            "spend": 10 + 3 * before + 4 * rng.normal(size=count),
        }
    )
    spend = guardrail("spend", 'covariates = ["before"]', level="")
    path = write(tmp_path, 'column = "buys"', spend, guardrail("new"), top="")
    plan = bt.plan(protocol=path, past=past, days=28)
    buys, spend, new = plan.scorecard.metrics
    assert (plan.visitors, buys.source, new.source) == (28_000, "past", "stated")
    assert buys.baseline == pytest.approx(past.buys.mean())
    assert (spend.mean, spend.sd) == pytest.approx((past.spend.mean(), past.spend.std()), rel=1e-3)
    assert spend.variance_reduction == pytest.approx(past.spend.corr(past.before) ** 2, abs=0.002)


def test_metrics_of_the_same_users_pass_together(tmp_path):
    rng, count = np.random.default_rng(1), 20_000
    shared, before, own = rng.normal(size=(3, count))
    past = pd.DataFrame(
        {"a": 10 + 10 * shared, "b": 10 + 8 * shared + 6 * own + 9 * before, "before": before}
    )
    first = guardrail("a", "margin = 0.02", level="")
    second = guardrail("b", 'margin = 0.02\ncovariates = ["before"]', level="")
    for lower, correlation in (("false", 0.8), ("true", -0.8)):
        path = write(tmp_path, first, f"{second}\nlower_is_better = {lower}")
        plan = bt.plan(protocol=path, past=past, visitors=60_000, goal="a")
        assert plan.scorecard.metrics[1].correlation == pytest.approx(0.8, abs=0.01)
        room = 0.02 / (2 / 60_000**0.5) - Z
        both = multivariate_normal(cov=[[1, correlation], [correlation, 1]]).cdf([room, room])
        assert plan.ship_probability == pytest.approx(both, abs=0.02)


@pytest.mark.slow
def test_the_command_saves_a_copy_that_analyze_follows(tmp_path, cli):
    examples = Path(__file__).parents[3] / "examples"
    bt.CorrelatedPrior(lift=bt.Normal(0, 0.08)).save(tmp_path / "prior.toml")
    source, copy = tmp_path / "test.toml", tmp_path / "plans" / "copy.toml"
    text = 'prior = "prior.toml"  # ours\n' + (examples / "checkout.toml").read_text()
    source.write_text(text)
    copy.parent.mkdir()
    users = ["--assignments", examples / "assignments.csv", "--json"]
    past = ["--past", examples / "orders.csv", "--days", 14, "--sequential", "--output", copy]
    planned = json.loads(cli("plan", "--protocol", source, *past, *users).out)
    assert planned["sequential"]["ship_probability"] == planned["scorecard"]["ship_probability"]
    assert source.read_text() == text
    assert 'prior = "../prior.toml"  # ours' in copy.read_text()
    assert load_protocol(copy).metrics == load_protocol(source).metrics
    card = json.loads(cli("analyze", examples / "orders.csv", "--protocol", copy, *users).out)
    assert card["sequential"]["goal"] == "conversion"


def test_another_protocol_is_not_overwritten_and_no_copy_is_left_half_made(tmp_path):
    plan = bt.plan(protocol=write(tmp_path, GOAL, guardrail()), days=28)
    other = tmp_path / "other.toml"
    with pytest.raises(bt.BettestError, match="Only a stopping policy"):
        plan.save(other)
    assert not other.exists()
    other.write_text(f"[[metric]]\n{GOAL}")
    with pytest.raises(bt.BettestError, match="does not have the metrics that were planned"):
        plan.save(other)


@pytest.mark.parametrize(
    ("metrics", "arguments", "message"),
    [
        (['column = "buys"'], {}, "Nothing says how large 'buys' is"),
        ([GOAL, guardrail(level="mean = 3")], {}, "For 'stays'.*needs its mean and its sd"),
        ([GOAL, guardrail(level="baseline = 30")], {}, "For 'stays': The baseline"),
        ([GOAL, guardrail(keys='window = "open"')], {}, "For 'stays': An open window"),
        ([GOAL, guardrail(keys='delay = "2d"')], {}, "For 'stays': A delay"),
        ([guardrail()], {}, "give 'stays' a margin"),
        ([GOAL, GOAL], {}, "Two metrics are called 'buys'"),
        ([GOAL], {"days": 28}, "The traffic is unknown"),
        ([GOAL], {"assignments": "users.csv"}, "is for reading past data"),
        ([GOAL], {"protocol": None, "past": "users.csv"}, "is for the metrics of a protocol"),
        ([GOAL, 'column = "b"'], {"baseline": 0.2}, "choose one with"),
    ],
)
def test_bad_input_is_named(tmp_path, metrics, arguments, message):
    with pytest.raises(bt.BettestError, match=message):
        bt.plan(**{"protocol": write(tmp_path, *metrics, top=""), **arguments})


@pytest.mark.slow
@pytest.mark.study
@pytest.mark.parametrize("name", ["slow margin", "guardrails alone"])
def test_scorecards_that_follow_the_plan_bear_it_out(name):
    study = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "scorecard_plans.py"))
    planned, _, ships, days = study["compare"](study["STUDIES"][name], 2000)
    assert (ships, days) == pytest.approx((planned.ship_probability, planned.days), rel=0.1)
