"""The Bet Test and `calibrate` on users' own PyMC models."""

import json
import pickle

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bettest as bt

ARMS = {"control": "p_old", "treatment": "p_new"}
SIZES = np.array([0.01, 0.05, 0.1, 0.5, 2])
BELIEF = bt.Belief(within=0.1, mass=0.8)


def logistic(scale, centre=0.0, rows=100):
    arm = np.arange(rows) % 2
    with pm.Model() as model:
        intercept, effect = pm.Normal("intercept", -3.7, 0.3), pm.Normal("effect", centre, scale)
        pm.Deterministic("p_old", pm.math.invlogit(intercept))
        pm.Deterministic("p_new", pm.math.invlogit(intercept + effect))
        # Neither an improper prior nor a Potential matters while the lift is free of them.
        pm.Potential("penalty", -(pm.Flat("unrelated", shape=2) ** 2).sum())
        p = pm.Deterministic("p", pm.math.invlogit(intercept + effect * pm.Data("arm", arm)))
        pm.Bernoulli("bought", p, observed=arm)
    return model


def model_of(define):
    with pm.Model(coords={"segment": ["web", "ios"]}) as model:
        define()
    return model


def simulated_shares(scale):
    rng = np.random.default_rng(5)
    intercept, effect = rng.normal(-3.7, 0.3, 10**6), rng.normal(0, scale, 10**6)
    lifts = special.expit(intercept + effect) / special.expit(intercept) - 1
    return (np.abs(lifts) >= SIZES[:, None]).mean(axis=1)


def assert_shares(check, expected):
    assert (np.abs(check.share(SIZES) - expected) < 4 * check.share_error(SIZES)).all()


def test_a_usual_logistic_prior_fails_and_its_effect_is_blamed():
    check = bt.check(logistic(2.5), **ARMS)
    assert not check.passed
    assert_shares(check, simulated_shares(2.5))
    effect, intercept = check.drivers
    assert effect == ("effect", "Normal(0, 2.5)", pytest.approx(1, abs=0.01))
    assert intercept.share < 0.15
    assert "comes most from effect ~ Normal(0, 2.5)" in " ".join(repr(check).split())
    json.dumps(pickle.loads(pickle.dumps(check)).to_dict(), allow_nan=False)


def test_a_function_of_the_draws_samples_only_what_it_reads():
    model = logistic(0.1, rows=200_000)
    check = bt.check(model, lift=lambda draws: draws.p_new / draws["p_old"] - 1)
    assert check.to_dict()["draws"] == 40_000
    assert check.share(SIZES) == pytest.approx(bt.check(model, **ARMS).share(SIZES))
    assert check.rates == {}


def test_a_lift_averaged_over_rows_is_sampled_in_batches():
    def lift(draws):
        return draws["p"][..., 1::2].mean("p_dim_0") / draws["p"][..., ::2].mean("p_dim_0") - 1

    check = bt.check(logistic(0.1, rows=1000), lift=lift, draws=3000)
    assert len(np.unique(check.lift.values)) == 3000
    assert_shares(check, simulated_shares(0.1))


@pytest.mark.parametrize(
    "prior",
    [
        bt.FlatPrior(),
        bt.IndependentPrior(bt.Beta(15, 600)),
        bt.CorrelatedPrior(bt.Beta(15, 600), bt.Normal(0, 0.1)),
        bt.CorrelatedPrior(bt.Beta(90, 10)),
    ],
)
def test_the_builders_give_the_exact_shares(prior):
    model = bt.pymc_model(prior, {"control": (20, 1000), "new": (90, 1000)})
    # PyMC takes a third of a millisecond for each draw of a truncated Normal.
    assert_shares(bt.check(model, draws=8000), bt.check(prior).share(SIZES))
    known = bt.check(prior, baseline=0.3, method="pymc", draws=8000)
    assert_shares(known, bt.check(prior, baseline=0.3).share(SIZES))


def test_the_builder_for_negative_means_has_no_floor():
    prior = bt.CorrelatedPrior(lift=bt.Normal(0, 1))
    data = {"control": bt.Measurements(900, -5, 9), "new": bt.Measurements(900, -4, 9)}
    check = bt.check(bt.pymc_model(prior, data))
    assert_shares(check, 2 * stats.norm.sf(SIZES))
    assert check.to_dict()["control_mean"]["upper"] < 0


def test_two_independent_rates_share_the_blame():
    drivers = bt.check(bt.pymc_model(bt.IndependentPrior(bt.Beta(150, 6000)))).drivers
    assert [driver.share for driver in drivers] == pytest.approx([1 - 0.5**0.5] * 2, abs=0.04)


def test_the_scale_of_a_hierarchy_is_blamed_with_its_standard_normal():
    def define():
        deviation = pm.HalfNormal("tau", 0.5) * pm.Normal("z")
        pm.Deterministic("lift", pm.Normal("mu", 0, 0.02) + deviation)

    drivers = bt.check(model_of(define), lift="lift").drivers
    shares = {driver.variable: driver.share for driver in drivers}
    assert min(shares["tau"], shares["z"]) > 0.8 > 0.1 > shares["mu"]


def test_a_vector_is_checked_by_coordinate():
    model = model_of(lambda: pm.Normal("lift", 0, [0.05, 0.5], dims="segment"))
    check = bt.check(model, lift="lift")
    assert {name: one.passed for name, one in check.coordinates.items()} == {
        "web": True,
        "ios": False,
    }
    assert (check.passed, check.coordinate) == (False, "ios")
    assert_shares(check.coordinates["web"], 2 * stats.norm.sf(SIZES / 0.05))
    assert "for 1 of its 2 lifts" in repr(check)
    assert bt.check(model, lift="lift[web]").passed


def test_a_verdict_on_the_edge_says_so():
    model = model_of(lambda: pm.Normal("lift", 0, 0.1 / stats.norm.ppf(0.75)))
    assert "take more draws" in repr(bt.check(model, lift="lift"))
    assert not bt.check(logistic(2.5), draws=1000, **ARMS).close_call


def test_lifts_of_exactly_zero_are_not_losses():
    model = model_of(
        lambda: pm.Deterministic("lift", pm.Bernoulli("works", 0.2) * pm.Normal("size", 0, 0.1))
    )
    check = bt.check(model, lift="lift")
    assert check.passed
    assert check.bets[-1].statement.endswith("that the lift is zero or negative.")


def test_models_stand_beside_built_in_priors(tmp_path):
    other = bt.check(model_of(lambda: pm.Normal("gain", 0, 0.05)), lift="gain", draws=1000)
    table = bt.compare_priors(
        {"mine": logistic(2.5), "other": other, "default": None}, draws=1000, **ARMS
    )
    assert table.to_frame()["passed"].tolist() == [False, True, True]
    bt.write_report(table, tmp_path / "report.html")
    with pytest.raises(bt.BettestError, match="different beliefs"):
        bt.compare_priors([other, "flat"], belief=BELIEF)


def constrained():
    pm.Normal("lift", 0, 0.1, shape=2, transform=pm.distributions.transforms.ordered)


def additive(scale=0.5):
    pm.Deterministic("p_new", pm.Beta("p_old", 150, 6000) + pm.Normal("step", 0, scale))


@pytest.mark.parametrize(
    ("define", "options", "message"),
    [
        (lambda: pm.Normal("lift", 0, pm.HalfFlat("tau")), {}, "tau.*improper"),
        (lambda: pm.Flat("lift"), {"lift": lambda draws: draws["lift"]}, "improper"),
        (
            lambda: pm.Potential("tilt", pm.Normal("child", pm.Normal("lift"))),
            {},
            "Potential 'tilt' reweights lift",
        ),
        (constrained, {}, "constrained by its transform"),
        (lambda: pm.Normal("lift", 0, pm.Normal("tau")), {}, "cannot be sampled"),
        (lambda: pm.Deterministic("lift", pm.math.log(pm.Normal("x"))), {}, "NaN"),
        (lambda: pm.Deterministic("lift", pm.Data("x", 0.1) * 2), {}, "no random variable"),
        (lambda: pm.Normal("gain"), {}, "Unknown variable 'lift': choose from gain"),
        (additive, {"lift": None, **ARMS}, "p_new is an impossible rate"),
        (lambda: pm.Normal("lift"), {"baseline": 0.1}, "pm.do"),
        (lambda: pm.Normal("lift"), {"method": "exact"}, "a model is sampled"),
        (lambda: pm.Normal("lift"), {"visitors": 1000}, "name two conversion rates"),
        (lambda: pm.Normal("lift"), {"treatmnet": "lift"}, "Did you mean 'treatment'"),
    ],
)
def test_what_prior_draws_would_get_wrong_is_refused(define, options, message):
    with pytest.raises(bt.BettestError, match=message):
        bt.check(model_of(define), **{"lift": "lift"} | options)


def test_the_calibrated_model_passes_and_the_answer_repeats():
    found = bt.calibrate(logistic, BELIEF, **ARMS)
    assert len({bt.calibrate(logistic, BELIEF, draws=500, **ARMS).scale for _ in range(2)}) == 1
    assert simulated_shares(found.scale)[2] == pytest.approx(0.2, abs=0.008)
    assert bt.check(logistic(found.scale), belief=BELIEF, random_seed=9, **ARMS).passed
    assert repr(found).startswith(f"Use a scale of {found.scale}")


@pytest.mark.slow
@pytest.mark.study
def test_a_belief_with_no_mass_gets_the_widest_scale_that_passes_under_any_seed():
    scale = bt.calibrate(logistic, **ARMS).scale
    assert 0.47 < simulated_shares(scale)[2] < 0.495
    assert all(bt.check(logistic(scale), random_seed=seed, **ARMS).passed for seed in range(5))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("define", "names", "expected"),
    [
        (lambda tau: pm.Normal("lift", 0, tau=tau), {"lift": "lift"}, (1.2816 / 0.1) ** 2),
        (additive, ARMS, 0.1 * 150 / 6150 / 1.2816),
        # Out of range at the next decade up, where the search must not give up.
        (
            lambda sd: (pm.DiracDelta("p_old", 0.5), pm.Beta("p_new", mu=0.5, sigma=6 * sd)),
            ARMS,
            0.05 / 1.2816 / 6,
        ),
    ],
)
def test_any_number_that_widens_or_narrows_is_found(define, names, expected):
    found = bt.calibrate(lambda scale: model_of(lambda: define(scale)), BELIEF, **names)
    assert found.scale == pytest.approx(expected, rel=0.03)


def with_noise(scale):
    with logistic(scale) as model:
        pm.Deterministic("noisy", model["p_new"] * pm.Uniform("noise", 0, 1))
    return model


@pytest.mark.parametrize(
    ("build", "names", "message"),
    [
        (lambda scale: logistic(2.5), ARMS, "changes nothing"),
        (with_noise, ARMS | {"treatment": "noisy"}, "gets no narrower than"),
        (lambda scale: logistic(scale, centre=0.07), ARMS, "sure, before any data"),
    ],
)
def test_it_says_when_no_scale_will_do(build, names, message):
    with pytest.raises(bt.BettestError, match=f"No scale will do.*{message}"):
        bt.calibrate(build, BELIEF, draws=4000, **names)


def test_calibrating_means_asks_for_their_kind_and_does_not_blame_the_scale():
    def build(scale):
        with pm.Model() as model:
            pm.Deterministic("new", pm.Normal("old", 20, 3) + pm.Normal("effect", 0, scale))
        return model

    with pytest.raises(bt.BettestError, match=r"^old cannot be .* add kind='continuous'"):
        bt.calibrate(build, control="old", treatment="new", draws=500)


def test_a_cauchy_prior_fails_although_a_few_rates_round_to_zero():
    with pm.Model() as model:
        intercept, effect = pm.Cauchy("intercept", 0, 10), pm.Cauchy("effect", 0, 2.5)
        pm.Deterministic("p_old", pm.math.invlogit(intercept))
        pm.Deterministic("p_new", pm.math.invlogit(intercept + effect))
    intercept, effect = np.random.default_rng(5).standard_cauchy((2, 10**6)) * [[10], [2.5]]
    log_ratios = special.log_expit(intercept + effect) - special.log_expit(intercept)
    expected = ((log_ratios > np.log(1.1)) | (log_ratios < np.log(0.9))).mean()
    check = bt.check(model, **ARMS)
    assert not check.passed
    assert check.share(0.1) == pytest.approx(expected, abs=0.01)
    json.dumps(check.to_dict(), allow_nan=False)


@pytest.mark.filterwarnings("error")
def test_a_spike_and_slab_has_drivers_and_a_plot():
    with pm.Model() as model:
        pm.Deterministic("lift", pm.Bernoulli("works", 0.3) * pm.Normal("size", 0, 0.2))
    check = bt.check(model, lift="lift")
    assert all(driver.share > 0.9 for driver in check.drivers)
    assert bt.plots.lift(check).get_xlim()[1] > 0.2
