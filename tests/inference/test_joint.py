import numpy as np
import pytest
from hypothesis import given, settings
from scipy import stats
from strategies import counts, priors

import bettest as bt


def analyze(arms, prior=None, **options):
    return bt.analyze(dict(enumerate(arms)), prior, split="any", **options)


@settings(max_examples=25)
@given(priors, counts(5), counts(5))
def test_both_orders_of_integration_agree(prior, control, treatment):
    posterior = analyze([control, treatment], prior).posterior
    assert [level.mean() for level in posterior.levels] == pytest.approx(posterior.means, rel=1e-5)


def test_independent_rates_are_their_betas():
    rates = analyze([(3, 40), (0, 25)], bt.IndependentPrior(bt.Beta(0.5, 2))).rates
    for rate, expected in zip(rates.values(), [(3.5, 39), (0.5, 27)], strict=True):
        assert rate.interval() == pytest.approx(stats.beta(*expected).interval(0.95), rel=1e-5)


@pytest.mark.parametrize("arms", [[(200, 10_000), (260, 10_000)], [(20, 90), (30, 80), (9, 70)]])
def test_joint_draws_follow_the_posterior(arms):
    result = analyze(arms)
    draws = result.to_arviz(draws=500, chains=4, random_seed=1)["posterior"]
    assert draws["relative_lift"].shape[:2] == (4, 500)
    ratio = draws["conversion_rate_treatment"] / draws["conversion_rate_control"]
    np.testing.assert_allclose(ratio - 1, draws["relative_lift"], atol=1e-12)
    lifts = np.asarray(draws["relative_lift"]).reshape(2000, -1).T
    for sample, lift in zip(lifts, result.lifts.values(), strict=True):
        assert stats.kstest(sample, lift.cdf).pvalue > 0.001


@pytest.mark.parametrize("arms", [2, 3])
@pytest.mark.parametrize("prior", ["default", "flat"])
def test_the_joint_density_has_the_treatment_as_its_margin(prior, arms):
    posterior = analyze([(200, 10_000), (260, 10_000), (190, 9_000)][:arms], prior).posterior
    control = np.linspace(*posterior.levels[0].quantile([1e-5, 1 - 1e-5]), 400)
    treatment = posterior.levels[1].quantile([0.2, 0.5, 0.8])
    margin = posterior.joint.pdf(1, control[:, None], treatment).sum(axis=0) * np.diff(control)[0]
    # With several related arms the density is a fitted one, which is only meant for plots.
    close = 0.02 if (prior, arms) == ("default", 3) else 1e-4
    assert margin == pytest.approx(posterior.levels[1].pdf(treatment), rel=close)
