import os
import subprocess
import sys

import numpy as np
import pytest
from forward import true_rates
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats
from strategies import powers_of_ten

import bettest as bt


def test_the_articles_baseline():
    prior = bt.elicit(control_rate=(0.01, 0.04), mass=0.94)
    assert (round(prior.control_rate.alpha, 1), round(prior.control_rate.beta)) == (8.5, 340)
    assert prior.lift == bt.DEFAULT_PRIOR.lift


@settings(max_examples=30)
@given(powers_of_ten(-5, -0.4), st.floats(1.02, 2.4), st.floats(0.5, 0.99), st.booleans())
def test_the_control_rate_holds_the_mass_asked(lower, ratio, mass, mirrored):
    bounds = (1 - lower * ratio, 1 - lower) if mirrored else (lower, lower * ratio)
    rate = bt.elicit(control_rate=bounds, mass=mass).control_rate
    assert np.diff(stats.beta.cdf(bounds, rate.alpha, rate.beta)) == pytest.approx(mass, abs=2e-4)


@pytest.mark.parametrize("family", ["normal", "student_t"])
@pytest.mark.parametrize("control_rate", [None, (0.01, 0.04), (0.88, 0.96)])
@pytest.mark.parametrize("lift", [(-0.1, 0.1), (-0.0002, 0.0005), (-0.5, 1.5)])
def test_the_lift_holds_the_mass_asked_after_truncation(family, control_rate, lift):
    prior = bt.elicit(control_rate=control_rate, lift=lift, mass=0.9, family=family)
    control, treatment = true_rates(prior, 100_000, np.random.default_rng(0))
    lifts = treatment / control - 1
    assert ((lift[0] < lifts) & (lifts < lift[1])).mean() == pytest.approx(0.9, abs=0.004)
    assert prior.lift.family == family


@pytest.mark.parametrize("lift", [(0, 0.5), (0.05, 0.15), (0.2, 0.5)])
def test_a_lift_alone_and_off_zero_holds_its_mass_at_a_low_baseline(lift):
    found = bt.check(bt.elicit(lift=lift), baseline=0.001).lift.prob_within(*lift)
    assert found == pytest.approx(0.94, abs=2e-4)


def test_a_wide_lift_alone_is_not_widened_to_suit_high_baselines():
    prior = bt.elicit(lift=(-0.75, 0.75), mass=0.6)
    found = bt.check(prior, baseline=0.001).lift.prob_within(-0.75, 0.75)
    assert found == pytest.approx(0.6, abs=2e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"control_rate": (0.04, 0.01)}, "wrong order"),
        ({"lift": (0.1, 0.1)}, "wrong order or equal"),
        ({"control_rate": (1.5, 4)}, r"Did you mean 0.015"),
        ({"control_rate": (-0.01, 0.04)}, "between 0 and 1"),
        ({"lift": (-10, 10)}, "above -100%.*A mean can fall further"),
        ({"lift": (-0.1, 0.1), "mass": 94}, r"Did you mean 0.94"),
        ({"control_rate": (0.9, 0.95), "lift": (0.2, 0.3)}, "No prior puts"),
        ({"control_rate": (0, 1e-300)}, "too close"),
        ({}, "nothing to elicit"),
    ],
)
def test_bad_statements_are_named(options, message):
    with pytest.raises(bt.BettestError, match=message):
        bt.elicit(**options)


@pytest.mark.parametrize(("lower", "upper", "mass"), [(0.01, 0.04, 0.94), (0, 0.3, 0.8)])
def test_no_beta_that_holds_the_mass_has_more_entropy(lower, upper, mass):
    def excess(logs):
        return np.diff(stats.beta.cdf([lower, upper], *np.exp(logs)))[0] - mass

    best = optimize.minimize(
        lambda logs: -stats.beta.entropy(*np.exp(logs)),
        np.log([5, 10 / (lower + upper)]),
        constraints={"type": "eq", "fun": excess},
        tol=1e-10,
    )
    rate = bt.elicit(control_rate=(lower, upper), mass=mass).control_rate
    assert [rate.alpha, rate.beta] == pytest.approx(np.exp(best.x), rel=0.002)


@pytest.mark.parametrize("mass", [0.8, 0.94, 0.99])
@pytest.mark.parametrize(
    "bounds", [(0.0001, 0.0002), (1e-7, 1e-6), (0.98, 0.999), (0.9998, 0.9999), (0.024, 0.025)]
)
def test_extreme_ranges_get_the_greatest_entropy_on_a_grid_of_means(bounds, mass):
    def with_mean(mean):
        def beta(log_weight):
            return np.exp(log_weight) * np.array([mean, 1 - mean])

        return beta(optimize.brentq(lambda weight: held(beta(weight)) - mass, 0, 25))

    def held(shapes):
        return np.ptp(special.betainc(*shapes, bounds))

    def entropy(shapes):
        tilts = (shapes - 1) * (special.digamma(shapes.sum()) - special.digamma(shapes))
        return special.betaln(*shapes) + tilts.sum()

    rate = bt.elicit(control_rate=bounds, mass=mass).control_rate
    found = np.array([rate.alpha, rate.beta])
    best = max(entropy(with_mean(mean)) for mean in np.linspace(*bounds, 201)[20:-20])
    assert held(found) == pytest.approx(mass, abs=2e-5)
    assert entropy(found) > best - 5e-4


@pytest.mark.parametrize(("nu", "mass"), [(0.5, 0.999), (3, 0.5), (1e6, 0.94)])
def test_a_narrow_lift_has_the_scale_of_its_quantile(nu, mass):
    lift = bt.elicit(control_rate=(0.01, 0.04), lift=(-0.01, 0.01), mass=mass, nu=nu).lift
    inside = np.ptp(stats.t.cdf([-0.01, 0.01], nu, lift.mu, lift.sigma))
    assert inside == pytest.approx(mass, abs=1e-4)


def test_eliciting_is_silent_and_leaves_matplotlib_alone():
    script = (
        "import bettest, matplotlib.pyplot as plt; before = plt.rcParams.copy();"
        "bettest.elicit(control_rate=(1e-7, 1e-6), lift=(-0.1, 0.1), mass=0.999);"
        "assert plt.rcParams.copy() == before and not plt.get_fignums()"
    )
    environment = os.environ | {"MPLBACKEND": "Agg"}
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment)
    assert (run.returncode, run.stdout, run.stderr) == (0, b"", b"")
