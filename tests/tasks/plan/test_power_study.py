import numpy as np
import pytest
from scipy import stats

import bettest as bt

VAGUE = bt.CorrelatedPrior(lift=bt.Normal(0, 10))


def test_a_flat_prior_has_the_power_of_the_z_test():
    study = bt.power("flat", baseline=0.1, lift=[0.01, -0.01], visitors=2_000_000)
    for row in study.curve:
        rate = 0.1 * (1 + row.lift)
        score = (rate - 0.1) / ((0.09 + rate * (1 - rate)) / 1e6) ** 0.5
        assert row.ship_probability == pytest.approx(stats.norm.sf(1.96 - score), rel=0.005)
        assert row.keep_control_probability == pytest.approx(stats.norm.sf(1.96 + score), rel=0.005)
    assert study.lifts == [-0.01, 0, 0.01]


@pytest.mark.parametrize("rule", [None, "rope:0.02", "loss:0.002"])
@pytest.mark.parametrize("lower_is_better", [False, True])
def test_simulation_agrees_with_the_exact_chances(rule, lower_is_better):
    arguments = {"baseline": 0.2, "lift": [-0.1, 0.12], "visitors": [2000, 9000], "rule": rule}
    computed, simulated = (
        bt.power(**arguments, lower_is_better=lower_is_better, method=method, draws=700).to_frame()
        for method in ("exact", "simulate")
    )
    chances = computed.filter(like="probability")
    error = np.sqrt(np.maximum(chances * (1 - chances), 0.002) / 700)
    assert (abs(simulated[chances.columns] - chances) < 4 * error).all(axis=None)
    assert chances.sum(axis=1).to_numpy() == pytest.approx(1)


@pytest.mark.parametrize("metric", [{"mean": 10, "sd": 5}, {"baseline": 0.3}])
@pytest.mark.parametrize("analysis", [{}, {"analysis_method": "normal"}])
def test_daily_looks_inflate_a_a_wins_as_armitage_found(metric, analysis):
    study = bt.power(
        VAGUE,
        lift=0,
        per_day=20_000,
        days=[5, 10],
        daily_looks=True,
        draws=40_000,
        **metric,
        **analysis,
    )
    errors = {
        (row.days, row.looks): row.ship_probability + row.keep_control_probability
        for row in study.daily_looks
        if row.lift == 0
    }
    # The two-sided error of a 5% test that is repeated at equal steps.
    expected = {(5, "once"): 0.05, (5, "daily"): 0.142, (10, "once"): 0.05, (10, "daily"): 0.193}
    assert errors == pytest.approx(expected, abs=0.007)


@pytest.mark.parametrize(
    "metric", [{"baseline": 0.05}, {"mean": -3, "sd": 13, "lower_is_better": True}]
)
def test_computed_daily_looks_agree_with_simulated_ones_and_with_the_plan(metric):
    arguments = {"visitors": 12_500, "per_day": 2000, "rule": "prob:0.9", **metric}
    computed, simulated = (
        bt.power(**arguments, lift=0.1, daily_looks=True, method=method, draws=2500).daily_looks
        for method in ("exact", "simulate")
    )
    for ours, theirs in zip(computed, simulated, strict=True):
        for name in ("ship_probability", "keep_control_probability", "harm_probability"):
            chance = getattr(ours, name)
            assert abs(chance - getattr(theirs, name)) < 4 * (max(chance, 0.001) / 2500) ** 0.5
        assert ours.mean_visitors == pytest.approx(theirs.mean_visitors, rel=0.02)
    once, daily, *_ = computed
    plan = bt.plan(**arguments, method="exact")
    assert once.ship_probability == pytest.approx(plan.ship_probability, rel=0.03)
    assert once.expected_impact == pytest.approx(plan.expected_impact, rel=0.03)
    assert daily.harm_probability > once.harm_probability
    assert daily.mean_visitors < once.mean_visitors == 12_500


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"visitors": None}, "--visitors"),
        ({"lift": 1.5}, "past 100%"),
        ({"lift": -2}, "below -100%"),
        ({"daily_looks": True}, "--per-day"),
        ({"daily_looks": True, "per_day": 1}, "366 daily looks"),
        ({"method": "simulate", "draws": 10**6}, "--draws"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(bt.BettestError, match=message):
        bt.power(**{"baseline": 0.5, "visitors": 1000} | arguments)
