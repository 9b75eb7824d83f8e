"""Continuous metrics, whose means may have either sign."""

import numpy as np
import pytest
from forward import scipy_lift
from scipy import integrate, stats

import bettest as bt
from bettest.evidence.pairs import MeanPairs
from bettest.inference import exact
from bettest.inference.joint import lift_given

LIFTS = [bt.Normal(0.1, 0.8), bt.StudentT(3, -0.02, 0.05)]
PAIRS = [
    MeanPairs(1.0, 0.005, -2.0, 0.005),
    MeanPairs(1.0, 0.02, -0.5, 0.00125),
    MeanPairs(-10.0, 0.25, -5.0, 0.25),
    MeanPairs(-1.0, 0.1, 0.2, 0.3),
    MeanPairs(5.0, 0.4, 6.5, 0.5),
]


def on_a_grid(lift, pair):
    """The control's mean, the lift and their weights, by Gauss-Legendre in both."""
    nodes, weights = np.polynomial.legendre.leggauss(600)
    nodes, weights = (nodes + 1) / 2, weights / 2
    control = 4 * pair.control_mean * nodes[:, None] ** 2
    stretched = 9 * np.r_[-nodes, nodes]
    size = 0.1 * np.sinh(stretched)
    density = (weights * nodes)[:, None] * np.r_[weights, weights] * np.cosh(stretched)
    density *= scipy_lift(lift).pdf(size) * stats.norm.pdf(pair[0], control, pair[1] ** 0.5)
    density *= stats.norm.pdf(pair[2], control + np.abs(control) * size, pair[3] ** 0.5)
    return control, size, density / density.sum()


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.parametrize("lift", LIFTS)
def test_matches_quadrature_in_two_dimensions(lift, pair):
    control, size, weights = on_a_grid(lift, pair)
    found = exact.posterior(bt.CorrelatedPrior(lift=lift), pair)
    for figure, values in [
        (found.lift.prob_above(0.0), size > 0),
        (found.lift.mean(), size),
        (found.lift.expected_loss(), np.maximum(-size, 0)),
        (found.control_mean, control),
        (found.treatment_mean, control + np.abs(control) * size),
    ]:
        assert figure == pytest.approx((weights * values).sum(), abs=2e-6)


@pytest.mark.parametrize("lift", LIFTS)
def test_a_batch_equals_its_rows(lift):
    prior = bt.CorrelatedPrior(lift=lift)
    batch = exact.posterior(prior, MeanPairs(*np.tile(PAIRS, (10, 1)).T)).lift
    alone = [exact.posterior(prior, pair).lift.quantile(0.1) for pair in PAIRS]
    assert batch.quantile(0.1)[:5] == pytest.approx(alone, abs=1e-6)


@pytest.mark.parametrize("method", ["exact", "normal"])
@pytest.mark.parametrize(("control", "treatment", "lift"), [(1, -2, -3), (-10, -5, 0.5)])
def test_the_lift_is_over_the_size_of_the_control(control, treatment, lift, method):
    arms = {"control": bt.Measurements(20_000, control, 10), "new": (20_000, treatment, 10)}
    result = bt.analyze(arms | {"new": bt.Measurements(*arms["new"])}, method=method)
    assert result.lift.median() == pytest.approx(lift, rel=0.05)
    assert result.posterior.means == pytest.approx([control, treatment], rel=0.05)


@pytest.mark.parametrize("lift", LIFTS)
def test_an_empty_arm_leaves_the_prior_which_has_no_floor(lift):
    prior, expected = bt.CorrelatedPrior(lift=lift), scipy_lift(lift)
    loss = integrate.quad(expected.cdf, -np.inf, 0)[0]
    for found in (
        lift_given(prior, None),
        exact.posterior(prior, MeanPairs(-2, 0.01, -2, 4e12)).lift,
    ):
        assert found.cdf([-1.5, 0.1]) == pytest.approx(expected.cdf([-1.5, 0.1]), abs=1e-6)
        assert found.expected_loss() == pytest.approx(loss, abs=1e-6)
