import numpy as np
import pytest
from scipy import integrate, stats

import bettest as bt
from bettest.lookahead.many_arms import GaussianMixture

NORMAL = bt.CorrelatedPrior(lift=bt.Normal(0, 0.05))


def test_identical_arms_under_a_vague_prior_ship_as_dunnett_found():
    # With five treatments, the one-sided 5% critical value is 2.234 (Dunnett, 1955).
    rule = f"prob:{stats.norm.cdf(2.234)}"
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


def test_a_mixture_inverts_its_own_cdf():
    mixture = GaussianMixture(*np.array([[[0.3, 0.7]] * 2, [[0, 1], [2, -1]], [[1, 0.2], [3, 1]]]))
    wanted = np.array([[0.1], [0.9]])
    assert mixture.cdf(mixture.quantile(wanted)) == pytest.approx(wanted * [1, 1], abs=1e-5)
    assert mixture[1].cdf(mixture[1].median()) == pytest.approx(0.5, abs=1e-5)
    loss, _ = integrate.quad(lambda x: -x * mixture[1].pdf(x), -30, 0)
    assert mixture.expected_loss()[1] == pytest.approx(loss)
