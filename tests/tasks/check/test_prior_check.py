import numpy as np
import pytest
from forward import scipy_lift, true_rates
from hypothesis import given, settings
from hypothesis import strategies as st
from references import cases
from scipy import stats
from strategies import lifts, priors

import bettest as bt

INDEPENDENT = bt.IndependentPrior(bt.Beta(15, 600))


def normal(sigma):
    return bt.CorrelatedPrior(bt.Beta(15, 600), bt.Normal(0, sigma))


@pytest.mark.parametrize("case", cases("lift_shares"))
def test_meets_the_reference(case):
    found = bt.check(case["prior"]).share(case["thresholds"])
    assert found == pytest.approx(case["expected"], abs=1e-6)


@given(lifts, st.floats(0.001, 0.8))
def test_a_known_baseline_truncates_the_lift(lift, baseline):
    family, ceiling = scipy_lift(lift), 1 / baseline - 1
    sizes = np.array([0.001, 0.05, 0.3, 2])
    within = family.cdf(np.minimum(sizes, ceiling)) - family.cdf(np.maximum(-sizes, -1))
    expected = 1 - within / (family.cdf(ceiling) - family.cdf(-1))
    check = bt.check(bt.CorrelatedPrior(lift=lift), baseline=baseline)
    assert check.share(sizes) == pytest.approx(expected, abs=1e-6)


@settings(max_examples=25)
@given(priors)
def test_truncation_keeps_the_stated_control_prior(prior):
    rate = prior.control_rate
    quantiles = stats.beta.ppf([0.05, 0.5, 0.95], rate.alpha, rate.beta)
    assert bt.check(prior).rates["control"].cdf(quantiles) == pytest.approx(
        [0.05, 0.5, 0.95], abs=1e-6
    )


@pytest.mark.parametrize(
    ("prior", "belief", "passed", "reason"),
    [
        (bt.FlatPrior(), None, False, "too wide"),
        (INDEPENDENT, None, False, "3.6 to 1 against"),
        (normal(0.1), None, True, "68.3%"),
        (bt.DEFAULT_PRIOR, None, True, "fits"),
        (normal(0.001), None, True, "fits"),
        (normal(0.039), bt.Belief(0.05, 0.8), True, "fits"),
        (normal(0.06), bt.Belief(0.05, 0.8), False, "too wide"),
        (normal(0.01), bt.Belief(0.05, 0.8), False, "much too narrow"),
    ],
)
def test_the_bet_test(prior, belief, passed, reason):
    found = bt.check(prior, belief=belief).to_dict()
    assert found["passed"] is passed
    assert reason in found["reason"]


def test_bets_are_true_of_their_distribution():
    check = bt.check(INDEPENDENT)
    statements = [bet.statement for bet in check.bets]
    assert "Even odds that the lift is beyond ±24%." in statements
    assert "1 test in 6 moves conversion by half or more." in statements
    for bet in check.bets[:4]:
        assert check.share(bet.lift) == pytest.approx(bet.probability, abs=1e-6)
    result = bt.analyze({"a": (100, 1000), "b": (80, 1000)})
    assert 'that the control beats "b"' in result.bets[0].statement
    assert result.lift.prob_above(result.bets[2].lift) == pytest.approx(0.9)


def test_a_size_gives_the_data_to_expect():
    prior, rng = normal(0.1), np.random.default_rng(1)
    found = bt.check(prior, visitors=20_000).to_dict()["predictive"]
    expected = stats.betabinom(10_000, 15, 600).interval(0.95)
    control = found["control_conversions"]
    assert (control["lower"], control["upper"]) == pytest.approx(expected, abs=1.5)
    counts = rng.binomial(10_000, true_rates(prior, 200_000, rng))
    upper = np.quantile(counts[1] / counts[0] - 1, 0.975)
    assert found["observed_lift"]["upper"] == pytest.approx(upper, rel=0.02)


def test_priors_are_compared_in_one_table():
    table = bt.compare_priors(
        {"flat": "flat", "two Betas": INDEPENDENT, "on the lift": normal(0.1)}
    )
    assert list(table.to_frame()["passed"]) == [False, False, True]
    assert table.to_frame()["share_beyond_10"][1] == pytest.approx(0.7827, abs=1e-4)


@pytest.mark.parametrize("options", [{"baseline": 2.4}, {"visitors": 0}, {"method": "normal"}])
def test_bad_options_are_refused(options):
    with pytest.raises(bt.BettestError):
        bt.check(**options)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("sure", "passed"), [(0.79, True), (0.81, False)])
def test_a_prior_may_be_80_percent_sure_of_the_sign(sign, sure, passed):
    lift = bt.Normal(sign * 0.02 * stats.norm.ppf(sure), 0.02)
    prior = bt.CorrelatedPrior(bt.Beta(15, 600), lift)
    assert bt.check(prior).passed is passed
    assert bt.check(prior, belief=bt.Belief(sure_of_sign=0.9)).passed


def test_a_lean_that_the_ceiling_makes_is_not_blamed_on_the_centre():
    assert "Its centre is zero" in bt.check(baseline=0.99).bet_test.reason
    assert bt.check(baseline=0.9).passed
