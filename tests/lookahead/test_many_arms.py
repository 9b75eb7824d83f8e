import numpy as np
import pytest
from scipy import integrate, stats

import bettest as bt

NORMAL = bt.CorrelatedPrior(lift=bt.Normal(0, 0.05))


def test_identical_arms_under_a_vague_prior_ship_as_dunnett_found():
    # With five treatments, the one-sided 5% critical value is 2.234 (Dunnett, 1955).
    def rule(gain):  # a function, which gets no stricter for more arms
        return gain.prob_above(0.0) > stats.norm.cdf(2.234)

    (row,) = bt.power(
        "flat", baseline=0.1, visitors=6e6, arms=6, lift=0, rule=rule, draws=50_000
    ).curve
    assert row.ship_probability == pytest.approx(0.05, abs=4 * row.mcse)
    assert row.lifted_arm_probability == pytest.approx(0.01, abs=0.002)


def test_the_ceiling_and_the_impact_under_the_mean_rule_are_expected_maxima():
    # The control is one more arm, so the best of four gains this many sds of one arm.
    best_of_four, _ = integrate.quad(
        lambda z: 4 * z * stats.norm.pdf(z) * stats.norm.cdf(z) ** 3, -9, 9
    )
    own, noise = 0.05 / 2**0.5, 3 / 5000**0.5
    plan = bt.plan(NORMAL, mean=-2, sd=6, visitors=20_000, arms=4, rule="mean", draws=100_000)
    assert plan.clairvoyant_impact == pytest.approx(own * best_of_four, rel=0.01)
    expected = own**2 / np.hypot(own, noise) * best_of_four
    assert plan.expected_impact == pytest.approx(expected, abs=4 * plan.answer.expected_impact_mcse)


@pytest.mark.parametrize(
    "arguments",
    [
        {"baseline": 0.05, "arms": 5, "visitors": 100_000},
        {
            "mean": 3,
            "sd": 9,
            "arms": 3,
            "split": (3, 1, 2),
            "visitors": 40_000,
            "lower_is_better": True,
            "rule": "rope:0.01",
        },
    ],
)
def test_the_approximation_decides_as_the_exact_posterior_does(arguments):
    quick, exact = (
        bt.plan(**arguments, analysis_method=how, draws=150).impacts()
        for how in ("normal", "exact")
    )
    assert (exact != 0).sum() > 15
    assert (quick == exact).mean() > 0.97


def test_more_arms_need_more_visitors():
    two, five = (bt.plan(baseline=0.05, per_day=20_000, arms=arms, draws=2000) for arms in (2, 5))
    assert 1.3 * two.visitors < five.visitors < 2.5 * two.visitors
    assert [choice.name for choice in five.choices] == ["no_test", "fixed", "boldest"]


def analyzed(arms, prior, method):
    try:
        return bt.analyze(dict(enumerate(arms)), prior, method=method, split="any").verdict
    except bt.BettestError:
        return "refused"


def conversions(rng, rate, size):
    return rng.binomial(size, rate), size


def measurements(rng, mean, size):
    values = rng.normal(mean, 1.5, size)
    return bt.Measurements(size, values.mean(), values.std(ddof=1))


CONTRADICTED = bt.CorrelatedPrior(bt.Beta(150, 6000))
OPTIMISTIC = bt.CorrelatedPrior(lift=bt.Normal(0.06, 0.02))
WIDE = bt.CorrelatedPrior(lift=bt.Normal(0, 0.5))


@pytest.mark.parametrize(
    ("method", "tests"), [("normal", 300), pytest.param("exact", 1500, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    ("prior", "metric", "draw", "size", "lift"),
    [
        (CONTRADICTED, {"baseline": 0.04}, conversions, 20_000, 0.0),
        (CONTRADICTED, {"baseline": 0.04}, conversions, 20_000, 0.1),
        (OPTIMISTIC, {"baseline": 0.04}, conversions, 20_000, 0.08),
        (WIDE, {"mean": 3, "sd": 1.5}, measurements, 6, 0.8),
    ],
)
@pytest.mark.study
def test_a_plan_decides_as_analyses_of_simulated_data_do(
    prior, metric, draw, size, lift, method, tests
):
    rng, level = np.random.default_rng(0), next(iter(metric.values()))
    verdicts = [
        analyzed([draw(rng, level * (1 + own), size) for own in (0, lift, 0)], prior, method)
        for _ in range(tests)
    ]
    study = bt.power(prior, **metric, visitors=3 * size, arms=3, lift=lift)
    (row,) = (row for row in study.curve if row.lift == lift)
    for verdict, planned in (
        ("ship", row.ship_probability),
        ("keep_control", row.keep_control_probability),
    ):
        error = np.sqrt(max(planned * (1 - planned), 1 / tests) / tests)
        assert verdicts.count(verdict) / tests == pytest.approx(planned, abs=3.5 * error)


@pytest.mark.parametrize("share", [0.3, 0.8, 0.95])
def test_the_size_for_several_arms_is_where_all_the_draws_reach_the_share(share):
    arguments = {"baseline": 0.05, "arms": 3, "draws": 4000}
    found = bt.plan(NORMAL, share=share, **arguments)
    smaller, same = bt.plan(
        NORMAL, visitors=[0.85 * found.visitors, found.visitors], **arguments
    ).curve
    assert same == found.answer
    assert smaller.share < share <= same.share < share + 0.02
