"""The exact method against every pair of outcomes, enumerated."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from references import cases
from scipy import stats

import bettest as bt
from bettest.decision.criterion import Criterion
from bettest.evidence.pairs import CountPairs
from bettest.lookahead.boundary import find_boundary
from bettest.lookahead.design import CountTrial
from bettest.values.rules import as_rule

WIDE = bt.CorrelatedPrior(lift=bt.Normal(0, 0.2))
HOPEFUL = bt.CorrelatedPrior(lift=bt.Normal(0.1, 0.05))
CAUCHY = bt.CorrelatedPrior(bt.Beta(3, 30), bt.StudentT(1, 0.02, 0.1))
INDEPENDENT = bt.IndependentPrior(bt.Beta(6, 14))
RULES = ["interval:0.95", "prob:0.8", "prob:0.5", "mean", "loss:0.01", "rope:0.01"]


def enumerated(prior, baseline, n0, n1, rule, lower_is_better):
    """Impact, and the chances to ship and to ship harm."""
    control = np.arange(n0 + 1.0)
    control = control[stats.binom.pmf(control, n0, baseline) > 1e-11]
    treatment = np.arange(n1 + 1.0)
    x0, x1 = (grid.ravel() for grid in np.meshgrid(control, treatment, indexing="ij"))
    criterion = Criterion(prior, as_rule(rule), lower_is_better)
    ships, _ = criterion.verdicts(CountPairs(x0, n0 + 0 * x0, x1, n1 + 0 * x1))
    ships = ships.reshape(len(control), -1)

    nodes, weights = np.polynomial.legendre.leggauss(8)
    edges = np.r_[np.linspace(0, baseline, 60), np.linspace(baseline, 1, 200)[1:]]
    half = np.diff(edges)[:, None] / 2
    rates, weights = (edges[:-1, None] + half * (nodes + 1)).ravel(), (half * weights).ravel()
    lifts = rates / baseline - 1
    correlated = isinstance(prior, bt.CorrelatedPrior)
    weights *= prior.lift.pdf(lifts) if correlated else prior.control_rate.pdf(rates)
    chance = stats.binom.pmf(control, n0, baseline) @ ships
    shipped = chance @ stats.binom.pmf(treatment[:, None], n1, rates) * weights / weights.sum()
    gains = -lifts if lower_is_better else lifts
    return shipped @ gains, shipped.sum(), shipped[gains < 0].sum()


def assert_meets_enumeration(prior, baseline, n0, n1, rule, lower_is_better):
    plan = bt.plan(
        prior,
        baseline=baseline,
        visitors=n0 + n1,
        split=(n0, n1),
        rule=rule,
        lower_is_better=lower_is_better,
    )
    found = (plan.expected_impact, plan.ship_probability, plan.harm_probability)
    expected = enumerated(prior, baseline, n0, n1, rule, lower_is_better)
    assert found == pytest.approx(expected, rel=1e-3, abs=1e-9)


@pytest.mark.parametrize("case", cases("expected_impact"))
def test_meets_the_references(case):
    arguments = {name: case[name] for name in ("prior", "baseline", "visitors", "rule")}
    for method, tolerance in (("exact", 1e-3), ("normal", 1e-9)):
        found = bt.plan(**arguments, method=method).to_dict()
        for name, expected in case[method].items():
            assert found[name] == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("lower_is_better", [False, True])
@pytest.mark.parametrize("rule", RULES)
def test_every_rule(rule, lower_is_better):
    assert_meets_enumeration(WIDE, 0.2, 70, 50, rule, lower_is_better)


@pytest.mark.parametrize(
    "case",
    [
        (bt.FlatPrior(), 0.3, 100, 100, "prob:0.5", False),  # ties on the whole diagonal
        (bt.FlatPrior(), 0.03, 60, 60, "mean", False),  # an infinite mean without conversions
        (INDEPENDENT, 0.3, 200, 7, "loss:0.05", True),
        (CAUCHY, 0.1, 5, 900, "prob:0.8", False),
        (HOPEFUL, 0.3, 25, 25, "interval:0.95", False),  # held back unless the default prior agrees
        (HOPEFUL, 0.98, 20, 40, "loss:0.0002", False),  # ships, then stops again near 100%
        (WIDE, 0.5, 1, 1, "mean", False),
        pytest.param((WIDE, 0.5, 300, 300, "interval:0.95", False), marks=pytest.mark.slow),
    ],
)
def test_awkward_cases(case):
    assert_meets_enumeration(*case)


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.sampled_from([bt.DEFAULT_PRIOR, bt.FlatPrior(), WIDE, CAUCHY, INDEPENDENT]),
    st.floats(0.02, 0.97),
    st.integers(1, 60),
    st.integers(1, 60),
    st.sampled_from(RULES),
    st.booleans(),
)
@pytest.mark.study
def test_any_small_test(prior, baseline, n0, n1, rule, lower_is_better):
    assert_meets_enumeration(prior, baseline, n0, n1, rule, lower_is_better)


@pytest.mark.parametrize("rule", ["interval:0.95", "mean", "loss:0.0005"])
def test_the_staircase_of_a_large_test_is_where_the_analysis_changes(rule):
    trial = CountTrial(400_000, 150_000)
    decision = Criterion(bt.DEFAULT_PRIOR, as_rule(rule), False)
    control, _ = trial.control_outcomes(0.1, 30_000)
    (steps,) = find_boundary(trial, decision, control).crossings.T
    assert (decision.margin(trial.pairs(control, steps)) > 0).all()
    assert (decision.margin(trial.pairs(control, steps - 1)) <= 0).all()


@given(st.integers(200, 10**7), st.floats(0.001, 0.999), st.floats(-5, 5))
def test_the_binomial_tail_is_accurate_at_any_size(size, rate, score):
    count = np.clip(round(size * rate + score * (size * rate * (1 - rate)) ** 0.5), 1, size)
    trial = CountTrial(1, size)
    (found,) = trial.reaches(trial.threshold(np.array([float(count)])), np.array([rate]))
    assert found == pytest.approx(stats.binom.sf(count - 1, size, rate), rel=1e-6)
