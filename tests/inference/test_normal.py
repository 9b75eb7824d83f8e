import math

import numpy as np
import pytest
from forward import assert_mean, shared_scales
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from strategies import counts, priors

import bettest as bt
from bettest.evidence.pairs import CountPairs
from bettest.inference.normal import Gaussian, GaussianMixture, joint_lifts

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


def several(arms, prior=None, method="normal"):
    return bt.analyze(dict(enumerate(arms)), prior, method=method, split="any")


@pytest.mark.parametrize("lift", [bt.Normal(2e-5, 1e-4), bt.StudentT(3, 2e-5, 5e-5)])
@pytest.mark.parametrize("sign", [1, -1])
def test_several_arms_match_importance_sampling(lift, sign):
    # The lifts are so small that the model is linear, and the approximation is exact.
    lifts_seen, errors = np.array([[0, 2.5, 1.2, 0.5], [0.7, 0.8, 1.7, 0.2]]) * 1e-4
    covariance = np.diag(errors[1:] ** 2) + errors[0] ** 2
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(4, 200_000))
    lifts = lift.mu + shared_scales(lift, 200_000, rng) * (scores[0] + scores[1:])
    weights = stats.multivariate_normal.pdf(lifts.T, lifts_seen[1:], covariance)
    weights /= weights.sum()
    arms = [
        bt.Measurements(10**6, 5 * (sign + seen), 5000 * error)
        for seen, error in zip(lifts_seen, errors, strict=True)
    ]
    found = several(arms, bt.CorrelatedPrior(lift=lift)).arms
    best = np.maximum(lifts.max(axis=0), 0)
    for arm, draws in zip(found[1:], lifts, strict=True):
        assert_mean(arm["lift_mean"], draws, weights)
        assert_mean(arm["expected_loss"], np.maximum(-draws, 0), weights)
        assert_mean(0.025, draws < arm["lift_lower"], weights)
        assert_mean(arm["prob_best"], draws == best, weights)


@pytest.mark.parametrize(
    ("prior", "arms"),
    [
        (None, [(200, 10_000), (230, 10_000), (260, 10_000)]),
        ("flat", [(200, 10_000), (230, 10_000), (240, 10_000)]),
        (bt.CorrelatedPrior(bt.Beta(150, 6000)), [(400, 10_000), (380, 10_000), (390, 10_000)]),
        (None, [(900, 1000), (915, 1000), (890, 1000)]),
        (None, [(2000, 100_000), (0, 3), (2100, 100_000)]),
        (None, [(0, 200), (2, 200), (0, 200)]),
    ],
)
def test_several_arms_are_close_to_the_exact_posterior(prior, arms):
    quick, exact = (several(arms, prior, method).arms[1:] for method in ("normal", "exact"))
    for found, expected in zip(quick, exact, strict=True):
        width = expected["lift_upper"] - expected["lift_lower"]
        for chance in ("prob_beats_control", "prob_best"):
            assert found[chance] == pytest.approx(expected[chance], abs=0.015)
        assert found["lift_median"] == pytest.approx(expected["lift_median"], abs=0.02 * width)


@pytest.mark.filterwarnings("error")
@settings(max_examples=40)
@given(priors, st.lists(counts(), min_size=3, max_size=5))
def test_any_counts_of_several_arms_give_coherent_figures(prior, arms):
    control, *treatments = arms
    rows = [[(*control, *treatment) for treatment in treatments]]
    lifts = joint_lifts(prior, CountPairs(*np.array(rows, dtype=float).transpose(2, 0, 1)))
    assert np.isfinite([lifts.mean(), lifts.expected_loss()]).all()
    assert lifts.prob_within(*lifts.interval()) == pytest.approx(0.95, abs=1e-4)


def test_several_arms_keep_two_modes_apart():
    prior = bt.CorrelatedPrior(lift=bt.StudentT(30, 0, 0.002))
    two_modes = [
        [
            several([(20_000, 10**6), (hits, 10**6), (0, 0)], prior, method).lift.has_two_modes()
            for method in ("normal", "exact")
        ]
        for hits in (21_000, 22_460, 24_000)
    ]
    assert two_modes == [[False, False], [True, True], [False, False]]


def test_a_mixture_inverts_its_own_cdf():
    weights, *parts = np.array([[[0.3, 0.7]] * 2, [[0, 1], [2, -1]], [[1, 0.2], [3, 1]]])
    mixture = GaussianMixture(weights, Gaussian(*parts))
    wanted = np.array([[0.1], [0.9]])
    assert mixture.cdf(mixture.quantile(wanted)) == pytest.approx(wanted * [1, 1], abs=1e-5)
    assert mixture[1].cdf(mixture[1].median()) == pytest.approx(0.5, abs=1e-5)
    loss, _ = integrate.quad(lambda x: -x * mixture[1].pdf(x), -30, 0)
    assert mixture.expected_loss()[1] == pytest.approx(loss)


def test_the_shortest_interval_of_several_arms_has_equal_densities_at_its_ends():
    lift = several([(200, 10_000), (230, 10_000), (260, 10_000)]).lift
    for one in (lift, -lift):
        low, high = one.interval(0.95, "hdi")
        assert one.prob_within(low, high) == pytest.approx(0.95)
        assert one.pdf(low) == pytest.approx(one.pdf(high), rel=1e-3)


def test_a_batch_of_mixtures_has_the_shortest_intervals_of_a_plain_search():
    weights = np.array([[0.5, 0.5], [0.9, 0.1], [0.97, 0.03], [0.6, 0.4]])
    centres, sds = np.array([[[0, 1], [0, 3], [0, 30], [0, 20]], [[1, 3], [1, 8], [1, 2], [1, 1]]])
    mixtures = GaussianMixture(weights, Gaussian(centres, sds))
    below = np.linspace(0, 0.05, 501)[1:-1, None]
    widths = mixtures.quantile(below + 0.95) - mixtures.quantile(below)
    low, high = mixtures.interval(0.95, "hdi")
    assert high - low == pytest.approx(widths.min(axis=0), rel=1e-4)


@pytest.mark.parametrize("conversions", [(200, 230), (200, 230, 260)])
def test_the_arms_rates_are_pooled_as_the_exact_method_pools_them(conversions):
    arms = [(hits, 10_000) for hits in conversions]
    normal, exact = (
        [arm["rate_mean"] for arm in several(arms, method=method).arms]
        for method in ("normal", "exact")
    )
    assert normal == pytest.approx(exact, rel=0.01)
