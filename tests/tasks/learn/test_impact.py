import json
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import special, stats

import bettest as bt


def normal(rng, size):
    return rng.normal(0, 0.04, size)


def codes(result):
    return [finding.code for finding in result.findings]


def totals(result):
    return [result.observed_total, result.total_mean, result.total_lower, result.total_upper]


def test_the_total_matches_the_posterior_on_a_grid():
    rng = np.random.default_rng(3)
    errors = rng.uniform(0.02, 0.05, 30)
    seen = rng.normal(0, np.hypot(0.03, errors))
    won = seen > 1.5 * errors
    table = pd.DataFrame({"lift": seen, "standard_error": errors, "shipped": won})
    result = bt.total_impact(table, "shipped")

    grid = np.meshgrid(
        np.linspace(-0.04, 0.04, 21), np.linspace(-14, -2, 49), np.linspace(-2, 5, 8)
    )
    mu, log_sigma, log_tails = (axis.ravel() for axis in grid)
    edges = np.linspace(-0.3, 0.3, 151)
    lifts = (edges[1:] + edges[:-1]) / 2
    standard = (edges[:, None] - mu) / np.exp(log_sigma)
    masses = np.diff(special.stdtr(1 + np.exp(log_tails), standard), axis=0)
    likelihoods = stats.norm.pdf(seen[:, None], lifts, errors[:, None])
    evidence = likelihoods @ masses
    means = (likelihoods * lifts) @ masses / evidence
    # The hyperpriors, as the manual states them.
    hyperprior = stats.t.pdf(mu, 3, 0, 0.025) * stats.norm.pdf(log_tails, np.log(10), 2)
    hyperprior *= np.exp(log_sigma) ** 0.4 / (1 + (np.exp(log_sigma) / 0.25) ** 2)
    chances = special.softmax(np.log(evidence).sum(axis=0) + np.log(hyperprior))

    assert result.observed_total == pytest.approx(np.prod(1 + seen[won]) - 1)
    logs = (likelihoods * np.log1p(lifts)) @ masses / evidence
    assert result.total_mean == pytest.approx(np.expm1(logs[won].sum(axis=0) @ chances), rel=0.05)
    assert list(result.to_frame()["lift_mean"]) == pytest.approx(means[won] @ chances, rel=0.05)


def test_with_a_known_prior_the_interval_is_the_closed_form():
    seen = np.random.default_rng(0).normal(0, 0.02 * 2**0.5, 3000)
    table = pd.DataFrame({"lift": seen, "standard_error": 0.02, "shipped": np.arange(3000) < 4})
    result = bt.total_impact(table, "shipped")
    assert result.total_mean == pytest.approx(np.prod(1 + seen[:4] / 2) - 1, abs=0.003)
    width = 2 * 1.96 * (4 * 0.02**2 / 2) ** 0.5
    assert result.total_upper - result.total_lower == pytest.approx(width, rel=0.08)


def test_doubt_about_the_lifts_does_not_compound_to_a_gain():
    # Observed lifts that cancel in pairs, and all shipped. A plain mean would show a gain.
    seen = np.random.default_rng(0).normal(0, 0.055, 60)
    table = pd.DataFrame({"lift": np.r_[seen, -seen], "standard_error": 0.05, "shipped": True})
    result = bt.total_impact(table, "shipped")
    assert -0.08 < result.total_mean < 0
    assert result.total_lower < -0.5 < 1 < result.total_upper


@pytest.mark.slow
@pytest.mark.study
def test_over_simulated_quarters_the_total_is_near_the_truth(simulate):
    found = []
    for seed in range(200):
        table = simulate(40, normal, seed=seed, visitors=(1e4, 1e5), rates=(0.02, 0.06))
        control, treatment = table["control_conversions"], table["treatment_conversions"]
        won = treatment - control > 1.96 * np.sqrt(treatment + control)
        if won.any():
            result = bt.total_impact(table.assign(shipped=won), "shipped")
            found.append([np.prod(1 + table["truth"][won]) - 1, *totals(result)])
    truth, claimed, mean, lower, upper = np.array(found).T
    assert claimed.mean() > 1.8 * truth.mean()
    assert mean.mean() == pytest.approx(truth.mean(), rel=0.1)
    assert np.mean((lower < truth) & (truth < upper)) >= 0.9


@pytest.mark.parametrize("arms", [1, 3])
def test_without_a_column_the_verdicts_say_what_shipped(simulate, arms):
    table = simulate(25, normal, arms=arms)
    decided = bt.analyze_many(table, by="experiment", rule="prob:0.8")
    won = decided[(decided["verdict"] == "ship") & decided["candidate"]]
    result = bt.total_impact(table, by="experiment", rule="prob:0.8")
    claims = won["treatment_conversions"] / won["control_conversions"]
    assert len(result.tests) == len(won) > 2
    assert result.observed_total == pytest.approx(claims.prod() - 1)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_negated_metric_mirrors_the_total_and_a_saving_is_money(sign):
    rng = np.random.default_rng(0)
    treatment = 10 + rng.normal(0, 0.6, 30)
    treatment[0] = -4
    table = pd.DataFrame({"control_mean": 10.0, "treatment_mean": treatment}) * sign
    for arm in ("control", "treatment"):
        table[f"{arm}_sd"], table[f"{arm}_visitors"] = 20, 10_000
    plain = bt.total_impact(table.assign(shipped=treatment > 10.5), "shipped", value=100)
    claimed = np.prod(treatment[treatment > 10.5] / 10) - 1
    assert plain.observed_total == pytest.approx(sign * claimed)
    assert 0.2 * claimed < sign * plain.total_mean < claimed

    fall = bt.total_impact(table.assign(s=treatment < 0), "s", value=100, lower_is_better=sign > 0)
    assert fall.total_mean == pytest.approx(-1.4 * sign, abs=0.02)
    assert fall.money.lower < fall.money.mean == pytest.approx(140, abs=2)
    assert fall.prob_gain == 1


def test_two_falls_past_zero_do_not_compound_to_a_rise():
    table = pd.DataFrame({"control_mean": 1.0, "treatment_mean": [-2.0, -2.0, 1.0, 1.5]})
    for arm in ("control", "treatment"):
        table[f"{arm}_sd"], table[f"{arm}_visitors"] = 1, 10_000
    result = bt.total_impact(table.assign(shipped=[True, True, False, False]), "shipped")
    # A level of 1 falls by three times its size to -2, and then to -8.
    assert result.observed_total == pytest.approx(-9)
    assert result.total_mean == pytest.approx(-9, rel=0.01)


def long_table(column, arms=("control", "a", "b")):
    """Three experiments of three arms. Only the first one's arms differ."""
    conversions = [1000, 1100, 1200] + [1000] * 6
    experiments = np.repeat(["one", "two", "three"], 3)
    columns = {"experiment": experiments, "variant": [*arms] * 3, "conversions": conversions}
    return pd.DataFrame(columns).assign(
        visitors=20_000, shipped=column + [None] * (9 - len(column))
    )


@pytest.mark.parametrize(
    ("column", "claimed"),
    [
        (["no", "yes", "no"], [0.1]),
        ([None, None, "X", "x"], [0.2]),
        ([0, 0, 1, 1, 0, 0], [0.2]),
        ([False, True, False], [0.1]),
        (["B", "B", "B", "control", "control", "control", "none"], [0.2]),
        (["a"], [0.1]),
        ([None, "undecided", "ship"], [0.2]),
        (["no"] * 9, []),
    ],
)
def test_ways_to_say_what_shipped(column, claimed):
    result = bt.total_impact(long_table(column), "shipped", by="experiment")
    assert [test.observed_lift for test in result.tests] == pytest.approx(claimed)
    assert str(result)


@pytest.mark.parametrize(
    ("column", "arms", "message"),
    [
        (["yes"] * 3, ("control", "a", "b"), "marks 2 of its experiment's arms"),
        (["yes"], ("control", "a", "b"), "was the control kept"),
        (["a", "a", "b"], ("control", "a", "b"), "names both 'a' and 'b'"),
        (["maybe"], ("control", "a", "b"), "is 'maybe', but its arms are"),
        (["x", "x", "x", "none"], ("x", "y", "z"), "or an arm's name"),
        ([1, 1, 1], (0, 1, 2), "or an arm's name"),
    ],
)
def test_an_ambiguous_column_is_asked_about(column, arms, message):
    with pytest.raises(bt.BettestError, match=message):
        bt.total_impact(long_table(column, arms), "shipped", by="experiment", control=arms[0])


def test_rows_of_users_with_a_metric_that_gives_the_direction():
    rng, test = np.random.default_rng(0), np.arange(6).repeat(800)
    treated = np.arange(4800) % 2 == 1
    users = pd.DataFrame({"test": test, "variant": np.where(treated, "new", "control")})
    users["orders"] = rng.integers(1, 4, 4800)
    users["cost"] = users["orders"] * rng.normal(10 - 2 * (treated & (test == 2)), 1)
    metric = bt.Metric("cost", per="orders", lower_is_better=True)
    marked = bt.total_impact(users.assign(s=test == 2), "s", by="test", metric=metric, value=10)
    assert marked.money.mean == pytest.approx(2, abs=0.2)
    assert "2 / new" in [
        test.name for test in bt.total_impact(users, by="test", metric=metric).tests
    ]


def test_rows_of_one_experiment_with_their_own_controls_ship_one_arm():
    table = pd.DataFrame({"experiment": [7, 7, 8], "variant": ["b", "c", "b"], "s": [1, 1, 0]})
    table["control_conversions"], table["control_visitors"] = [1000, 990, 1000], 20_000
    table["treatment_conversions"], table["treatment_visitors"] = [1200, 1250, 1000], 20_000
    assert [test.name for test in bt.total_impact(table, by="experiment").tests] == ["7 / c"]
    with pytest.raises(bt.BettestError, match="marks 2"):
        bt.total_impact(table, "s", by="experiment")


def test_a_shipped_column_must_not_change_within_an_arm():
    days = pd.concat([long_table(["no", each, "no"]) for each in ("no", "yes")])
    days["date"] = np.repeat(["2024-01-01", "2024-01-02"], 9)
    with pytest.raises(bt.BettestError, match="yes on some rows of one arm"):
        bt.total_impact(days, "shipped", by="experiment", cumulative=False)


def test_what_shipped_without_usable_data_is_named(simulate):
    table = simulate(30, normal).assign(shipped=np.arange(30) < 3)
    table.loc[1, "control_conversions"] = 10**8
    result = bt.total_impact(table, "shipped", by="experiment")
    assert (len(result.tests), codes(result)) == (2, ["shipped_left_out", "bad_rows"])


def test_an_archive_of_winners_is_flagged(simulate):
    result = bt.total_impact(simulate(8, normal).assign(shipped=True), "shipped")
    assert codes(result) == ["only_winners", "few_experiments"]


def test_a_total_of_over_tenfold_is_flagged():
    table = pd.DataFrame({"lift": [0.4, -0.4] * 10, "standard_error": 0.01})
    assert codes(bt.total_impact(table)) == ["huge_total"]


def test_the_result_is_repeatable_and_can_be_pickled_and_drawn(simulate):
    table = simulate(60, lambda rng, size: bt.StudentT(3, 0, 0.05).quantile(rng.random(size)))
    first, second = (bt.total_impact(table, rule="mean", value=5) for _ in range(2))
    assert json.dumps(first.to_dict(), allow_nan=False) == json.dumps(second.to_dict())
    assert pickle.loads(pickle.dumps(first)).to_dict() == first.to_dict()
    ax = bt.plots.claimed_impact(first, ax=Figure().add_subplot())
    assert f"20 largest claims of {len(first.tests)}" in ax.get_xlabel()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shipped": "shipped", "rule": "mean"}, "only for the verdicts"),
        ({"shipped": [True, False]}, "name of a column"),
        ({"shipped": "shiped"}, "shiped"),
        ({"shiped": "shipped"}, "Did you mean 'shipped'"),
        ({"value": -1}, "above zero"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(bt.BettestError, match=message):
        bt.total_impact(long_table(["a"]), by="experiment", **arguments)


def test_tests_that_the_table_does_not_name_get_their_row_numbers():
    table = pd.DataFrame({"lift": [0.2, 0.0, 0.25, -0.01], "standard_error": 0.02, "team": "web"})
    names = [test.name for test in bt.total_impact(table).tests]
    assert [name.partition(" / ")[0] for name in names] == ["row 1", "row 3"]
