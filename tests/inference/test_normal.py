import math

import numpy as np
import pytest
from forward import assert_mean, shared_scales
from scipy import integrate, stats

import bettest as bt

DATA = {"control": (200, 10_000), "treatment": (350, 10_000)}
ERROR = 1.75 * math.sqrt(0.98 / 200 + 0.965 / 350)


def test_normal_update_flips_the_decision():
    prior = bt.CorrelatedPrior(lift=bt.Normal(0, 0.05))
    precision = 1 / ERROR**2 + 1 / 0.05**2
    expected = stats.norm(0.75 / ERROR**2 / precision, precision**-0.5)
    result = bt.analyze(DATA, prior, method="normal")
    assert result.prob_beats_control == pytest.approx(expected.sf(0))
    assert result.prob_beats_control == pytest.approx(0.936, abs=5e-4)
    assert result.lift.interval() == pytest.approx(expected.interval(0.95))
    assert result.expected_loss == pytest.approx(expected.expect(lambda x: -x, ub=0), rel=1e-6)
    assert (result.verdict, bt.analyze(DATA, prior).verdict) == ("undecided", "ship")
    assert result.in_full().cross_check.approximation_changes_decision is True


def test_student_prior_is_one_integral():
    def moment(power):
        def integrand(x):
            return x**power * stats.t.pdf(x, 3, 0, 0.05) * stats.norm.pdf(0.75, x, ERROR)

        return integrate.quad(integrand, -2, 3, points=[0, 0.75], epsabs=0)[0]

    found = bt.analyze(DATA, method="normal").lift.mean()
    assert found == pytest.approx(moment(1) / moment(0), abs=1e-7)


def test_independent_priors_use_the_beta_posteriors():
    control, treatment = stats.beta(215, 10_400), stats.beta(365, 10_250)
    ratio = treatment.mean() / control.mean()
    sd = math.sqrt(treatment.var() + ratio**2 * control.var()) / control.mean()
    lift = bt.analyze(DATA, bt.IndependentPrior(bt.Beta(15, 600)), method="normal").lift
    assert lift.interval() == pytest.approx(stats.norm(ratio - 1, sd).interval(0.95))


@pytest.mark.parametrize("conversions", [(0, 0), (0, 5), (5, 0), (50, 50)])
def test_says_where_it_is_undefined(conversions):
    data = {arm: (count, 50) for arm, count in enumerate(conversions)}
    with pytest.raises(bt.BettestError, match="undefined"):
        bt.analyze(data, method="normal")
    cross_check = bt.analyze(data).in_full().cross_check
    assert cross_check.approximation_changes_decision is None
    assert "undefined" in repr(cross_check)


@pytest.mark.parametrize("lift", [bt.Normal(0.02, 0.1), bt.StudentT(3, 0.02, 0.05)])
def test_several_arms_match_importance_sampling(lift):
    hits, visitors = np.array([[200, 250, 45, 2100], [10_000, 10_000, 2000, 100_000]])
    rates = hits / visitors
    ratios, variances = rates[1:] / rates[0], rates * (1 - rates) / visitors / rates[0] ** 2
    covariance = np.diag(variances[1:]) + np.outer(ratios, ratios) * variances[0]
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(4, 200_000))
    lifts = lift.mu + shared_scales(lift, 200_000, rng) * (scores[0] + scores[1:])
    weights = stats.multivariate_normal.pdf(lifts.T, ratios - 1, covariance)
    weights /= weights.sum()
    arms = dict(enumerate(zip(hits, visitors, strict=True)))
    found = bt.analyze(arms, bt.CorrelatedPrior(lift=lift), method="normal", split="any").arms
    best = np.maximum(lifts.max(axis=0), 0)
    for arm, draws in zip(found[1:], lifts, strict=True):
        assert_mean(arm["lift_mean"], draws, weights)
        assert_mean(0.025, draws < arm["lift_lower"], weights)
        assert_mean(arm["prob_best"], draws == best, weights)
