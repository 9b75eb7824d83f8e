import json

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import bettest as bt
from bettest.tasks.plan.planner import SizeSearch


def normal(mu, sigma):
    return bt.CorrelatedPrior(lift=bt.Normal(mu, sigma))


def codes(result):
    return [finding.code for finding in result.findings]


def formula(mu, sigma, error, level):
    """Expected impact with everything Gaussian, from the law of the posterior mean."""
    spread = sigma**2 / np.hypot(sigma, error)
    lead = (mu - stats.norm.ppf(level) * (sigma**2 - spread**2) ** 0.5) / spread
    return mu * stats.norm.cdf(lead) + spread * stats.norm.pdf(lead)


def assert_within_error(simulated, computed):
    for name in ("expected_impact", "ship_probability", "harm_probability"):
        error = max(getattr(simulated.answer, f"{name}_mcse"), 1 / simulated.setting.draws)
        assert abs(getattr(simulated, name) - getattr(computed, name)) < 4 * error


@pytest.mark.parametrize(("rule", "level"), [("mean", 0.5), ("prob:0.8", 0.8), (None, 0.975)])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_closed_form_with_an_uneven_split_and_either_direction(rule, level, sign):
    plan = bt.plan(
        normal(0.01, 0.05),
        mean=2,
        sd=3,
        visitors=9000,
        split="90/10",
        rule=rule,
        lower_is_better=sign < 0,
        method="normal",
    )
    error = 1.5 * (1 / 8100 + 1 / 900) ** 0.5
    assert plan.expected_impact == pytest.approx(formula(sign * 0.01, 0.05, error, level), rel=1e-9)


def test_the_normal_method_under_a_student_t_prior():
    density, error = stats.t(3, 0, 0.05).pdf, (4 * 0.98 / (0.02 * 50_000)) ** 0.5
    grid = np.linspace(-2, 2, 40_000)

    def chance(observed):
        posterior = density(grid) * stats.norm.pdf(observed, grid, error)
        return posterior[grid > 0].sum() / posterior.sum() - 0.95

    hurdle = optimize.brentq(chance, 0, 1)
    impact, _ = integrate.quad(
        lambda x: x * density(x) * stats.norm.sf(hurdle, x, error), -1, 49, points=[0, hurdle, 1]
    )
    plan = bt.plan(baseline=0.02, visitors=50_000, rule="prob:0.95", method="normal")
    assert plan.expected_impact == pytest.approx(impact / stats.t.sf(-20, 3), rel=1e-5)


@pytest.mark.parametrize("rule", [None, "prob:0.8", "mean", "loss:0.002", "rope:0.01"])
@pytest.mark.parametrize(
    "metric", [{"baseline": 0.1}, {"mean": 5, "sd": 12, "lower_is_better": True, "split": (1, 3)}]
)
def test_simulation_agrees_with_the_exact_method(rule, metric):
    arguments = {"visitors": 30_000, "rule": rule, "draws": 4000, **metric}
    assert_within_error(*(bt.plan(**arguments, method=name) for name in ("simulate", "exact")))


@pytest.mark.parametrize("rule", ["interval:0.95", "prob:0.95", "mean", "loss:0.001", "rope:0.01"])
def test_the_articles_simulation_agrees_with_its_formula(rule):
    arguments = {"prior": normal(0, 0.05), "mean": 2, "sd": 0.5, "visitors": 1000, "rule": rule}
    simulated = bt.plan(**arguments, analysis_method="normal", draws=50_000)
    assert_within_error(simulated, bt.plan(**arguments, method="normal"))
    assert simulated.impacts().mean() == pytest.approx(simulated.expected_impact)


def test_the_monte_carlo_error_is_the_spread_over_seeds():
    arguments = {"baseline": 0.1, "visitors": 9000, "analysis_method": "normal", "draws": 2000}
    plans = [bt.plan(normal(0, 0.1), **arguments, random_seed=seed) for seed in range(60)]
    spread = np.std([plan.expected_impact for plan in plans])
    assert spread == pytest.approx(plans[0].answer.expected_impact_mcse, rel=0.3)
    assert bt.plan(normal(0, 0.1), **arguments).to_dict() == plans[0].to_dict()


def test_a_function_is_simulated_and_can_be_computed():
    def modest(gain):
        return gain.prob_above(0.0) > 0.9 and gain.mean() < 0.15

    arguments = {"baseline": 0.2, "visitors": 3000, "rule": modest, "draws": 2000}
    simulated = bt.plan(normal(0, 0.1), **arguments)
    assert simulated.to_dict()["method"] == "simulate"
    assert_within_error(simulated, bt.plan(normal(0, 0.1), **arguments, method="exact"))


def test_the_cross_check_shows_where_the_methods_part():
    def impacts(**arguments):
        plan = bt.plan(normal(0, 0.1), rule="prob:0.95", cross_check=True, **arguments)
        rows = plan.to_dict()["cross_check"]
        return {(row["method"], row["analysis_method"]): row["expected_impact"] for row in rows}

    high, low = impacts(baseline=0.9, visitors=400), impacts(baseline=0.02, visitors=20_000)
    assert high["normal", "normal"] > 2 * high["exact", "exact"]
    assert low["simulate", "normal"] < low["normal", "normal"] / 3
    assert low["simulate", "exact"] == pytest.approx(low["exact", "exact"], rel=0.15)


@pytest.mark.parametrize("share", [0.79, 0.8, 0.9, 0.783])
def test_the_needed_size_is_past_the_dip(share):
    ceiling = formula(0.02, 0.02, 1e-12, 0.5)

    def share_at(size):
        return formula(0.02, 0.02, (36 / size) ** 0.5, 0.8) / ceiling

    sizes = np.arange(2, 400_000, 2)
    short = sizes[share_at(sizes) < share]
    assert share_at(2) > 0.9
    found = SizeSearch(share_at, 0.0, False).size_that_stays(share)
    assert found == (short.max() + 2 if len(short) else 2)


@pytest.mark.parametrize("method", ["exact", "normal"])
def test_a_verdict_that_the_prior_alone_gives_is_held_back_as_in_an_analysis(method):
    hopeful, rule = normal(0.02, 0.02), "prob:0.8"
    arms = {"control": (10, 100), "treatment": (10, 100)}
    assert bt.analyze(arms, hopeful, rule=rule).verdict == "withheld"
    arguments = {"baseline": 0.1, "visitors": 2000, "rule": rule, "method": method}
    plan, sceptical = (
        bt.plan(hopeful, **arguments),
        bt.plan(hopeful, analysis_prior="default", **arguments),
    )
    assert plan.ship_probability == pytest.approx(sceptical.ship_probability, rel=1e-3)
    assert codes(plan) == ["ships_without_data"]
    assert "withholds" in plan.findings[0].message


@pytest.mark.slow
def test_a_jagged_curve_stays_above_the_target():
    arguments = {"prior": normal(0, 0.5), "baseline": 0.4}
    needed = bt.plan(**arguments, share=0.6).visitors
    curve = bt.plan(**arguments, visitors=range(needed - 2, needed + 40, 2)).curve
    assert [point.share >= 0.6 for point in curve] == [False] + [True] * 20


def test_traffic_alone_gives_weeks():
    plan = bt.plan(bt.CorrelatedPrior(bt.Beta(15, 600), bt.Normal(0, 0.1)), per_day=5000)
    found = plan.to_dict()
    assert found["baseline"] == 15 / 615
    assert found["share"] == pytest.approx(0.8, abs=0.001)
    assert plan.days == -(-plan.visitors // 5000)
    assert plan.weeks == -(-plan.days // 7)
    assert all(row["visitors"] == 35_000 * row["weeks"] for row in found["curve"])
    assert list(plan.to_frame()["weeks"][:4]) == [1, 2, 3, 4]


def test_a_heavy_tail_does_not_shorten_the_plan():
    plan = bt.plan(bt.CorrelatedPrior(lift=bt.StudentT(1, 0, 0.14)), baseline=0.015)
    assert codes(plan) == ["heavy_tail"]
    assert plan.answer.capped_share == pytest.approx(0.8, abs=0.001)
    assert plan.share > 0.9
    assert plan.winners_shipped > 0.35


def test_an_endless_ceiling_is_null_and_still_sizes():
    plan = bt.plan(bt.CorrelatedPrior(lift=bt.StudentT(1, 0, 0.1)), mean=1, sd=2)
    found = json.loads(json.dumps(plan.to_dict(), allow_nan=False))
    assert found["clairvoyant_impact"] is None
    assert found["capped_share"] == pytest.approx(0.8, abs=0.001)
    assert "unbounded" in repr(plan)


def test_targets_out_of_reach():
    never = bt.plan(normal(0, 0.01), baseline=0.1, rule="rope:0.02", method="normal")
    assert (never.visitors, codes(never)) == (None, ["out_of_reach"])
    assert repr(never).startswith("No test of any practical size")
    slow = bt.plan(baseline=0.01, per_day=100, method="normal")
    assert (slow.weeks > 52, codes(slow)) == (True, ["out_of_reach"])


def test_the_published_test_and_roll_example():
    prior = normal(0, 2**0.5 * 0.03 / 0.68)
    arguments = {"baseline": 0.68, "population": 100_000, "rule": "mean"}
    plan = bt.plan(prior, **arguments, method="normal", value=2)
    assert plan.visitors == 2 * 2284
    assert round(plan.answer.expected_total) == 69_536
    assert plan.answer.expected_value == pytest.approx(2 * 1536, abs=1)
    assert bt.plan(prior, **arguments).visitors == pytest.approx(2 * 2284, rel=0.02)


def test_the_total_counts_the_test_phase_when_lower_is_better():
    plan = bt.plan(
        normal(0.02, 0.05),
        baseline=0.1,
        visitors=10_000,
        population=50_000,
        lower_is_better=True,
        method="normal",
    )
    expected = 0.1 * (5000 + 5000 * 1.02 + 40_000 * (1 - plan.expected_impact))
    assert plan.answer.expected_total == pytest.approx(expected)
    assert plan.best.expected_total <= expected


@pytest.mark.parametrize("method", ["exact", "normal"])
@pytest.mark.parametrize("metric", [{"baseline": 0.1}, {"mean": 4, "sd": 9}])
def test_removing_half_of_the_variance_is_worth_twice_the_visitors(metric, method):
    adjusted = bt.plan(**metric, method=method, visitors=9000, variance_reduction=0.5)
    doubled = bt.plan(**metric, method=method, visitors=18_000)
    assert adjusted.expected_impact == pytest.approx(doubled.expected_impact)


def test_a_negative_mean_is_the_mirror_of_a_positive_one():
    for how in ({"method": "exact"}, {"population": 50_000}):
        loss = bt.plan(normal(0.1, 0.9), mean=-3, sd=20, visitors=2000, **how)
        cost = bt.plan(normal(-0.1, 0.9), mean=3, sd=20, visitors=2000, lower_is_better=True, **how)
        assert loss.expected_impact == pytest.approx(cost.expected_impact, rel=1e-4)
    assert loss.answer.total_gain == pytest.approx(cost.answer.total_gain)
    assert loss.answer.expected_total == pytest.approx(-cost.answer.expected_total)
    # A fall of over 100% is a gain like any other.
    assert cost.clairvoyant_impact == pytest.approx(formula(0.1, 0.9, 1e-12, 0.5))


def test_the_choice_sets_four_ways_side_by_side():
    plan = bt.plan(normal(0.015, 0.033), mean=1, sd=6, per_day=3000, days=100)
    untested, fixed, sequential, boldest = plan.choices
    assert untested[:3] == ("no_test", 0, pytest.approx(0.015))
    assert untested.harm_probability == pytest.approx(stats.norm.cdf(0, 0.015, 0.033))
    assert (fixed.days, fixed.expected_impact) == (100, plan.expected_impact)
    assert sequential.days < 60
    assert sequential.expected_impact == pytest.approx(plan.expected_impact, rel=0.005)
    assert boldest.days == 1  # the prior alone delivers more than the strict rule does

    plan = bt.plan(normal(0, 0.05), mean=1, sd=6, per_day=3000, days=100)
    days = np.arange(1, 100)
    enough = formula(0, 0.05, 12 / (3000 * days) ** 0.5, 0.5) >= plan.expected_impact
    assert plan.choices[-1].days == days[enough][0]
    assert plan.choices[-1].harm_probability > 10 * plan.harm_probability
    assert bt.plan(baseline=0.1, visitors=1000).choices == ()


def test_money():
    plan = bt.plan(baseline=0.05, days=14, per_day=1000, value=30, horizon=90)
    assert plan.visitors == 14_000
    assert plan.answer.expected_value == pytest.approx(plan.expected_impact * 0.05 * 90_000 * 30)


def test_a_flat_analysis_costs_impact_under_the_mean_rule():
    arguments = {"baseline": 0.05, "visitors": 5000, "analysis_prior": "flat"}
    plan = bt.plan(normal(-0.02, 0.05), **arguments, rule="mean")
    assert plan.expected_impact < 0 < plan.with_true_prior.expected_impact
    classical = bt.plan(normal(0, 0.05), **arguments, method="normal")
    error = (4 * 0.95 / 250) ** 0.5
    assert classical.ship_probability == pytest.approx(
        stats.norm.sf(1.959964 * error / np.hypot(error, 0.05)), rel=1e-5
    )


def test_other_findings():
    confident = bt.CorrelatedPrior(bt.Beta(15, 600), bt.Normal(0, 0.1))
    assert codes(bt.plan(confident, baseline=0.1, visitors=2000)) == ["baseline_conflict"]
    assert codes(bt.plan(baseline=0.01, visitors=500, method="simulate")) == ["few_draws"]
    assert codes(bt.plan(baseline=0.01, visitors=500, rule="mean")) == []
    assert codes(bt.plan(confident, visitors=500, rule="mean")) == []
    leaning = bt.plan(normal(0.002, 0.05), mean=1, sd=1, visitors=500, rule="mean")
    assert codes(leaning) == ["ships_without_data"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"per_day": 0}, "visitors a day must be above zero"),
        ({"per_day": -5}, "not -5"),
        ({"share": 80}, "Did you mean 0.8"),
        ({"share": 0}, "share must lie between"),
        ({"baseline": 2.4}, "Did you mean 0.024"),
        ({"baseline": None}, "--baseline"),
        ({"baseline": float("nan")}, "finite"),
        ({"visitors": 1}, "at least 2"),
        ({"visitors": "many"}, "must be a number"),
        ({"visitors": []}, "from 1 to 200"),
        ({"visitors": 1e11}, "past the limit"),
        ({"days": 7}, "--per-day"),
        ({"mean": 3, "sd": 1}, "one or the other"),
        ({"baseline": None, "mean": 3}, "--sd"),
        ({"baseline": None, "mean": 3, "sd": 1, "prior": "flat"}, "prior on the lift"),
        ({"arms": 2, "split": "1/1/1"}, "a weight for each"),
        ({"split": "any"}, "definite split"),
        ({"method": "exakt"}, "Did you mean 'exact'"),
        ({"method": "exact", "analysis_method": "normal"}, "simulate"),
        ({"value": 3}, "--per-day"),
        ({"horizon": 30}, "--value"),
        ({"visitors": 200, "population": 100}, "larger than the population"),
        ({"random_seed": -1}, "random_seed"),
        ({"variance_reduction": 40}, "Did you mean 0.4"),
        ({"baseline": None, "mean": 0, "sd": 1}, "share of the mean"),
        ({"arms": 1}, "at least 2"),
        ({"arms": 3, "method": "exact"}, "only be simulated"),
        ({"arms": 3, "split": "1/1"}, "a weight for each"),
        ({"perday": 100}, "Did you mean 'per_day'"),
        ({"prior": normal(-0.3, 0.01)}, "next to no chance"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(bt.BettestError, match=message):
        bt.plan(**{"baseline": 0.1} | arguments)
