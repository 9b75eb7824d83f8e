"""The builders behave as PyMC models should."""

import numpy as np
import pytest
from forward import scipy_lift, true_rates
from scipy import integrate, special, stats

import bettest as bt
from bettest.inference.stack import az, pm
from bettest.models.experiment import add_binomial, add_lift

NORMAL = bt.CorrelatedPrior(bt.Beta(15, 600), bt.Normal(0, 0.1))
TWO = {"control": (200, 10_000), "new": (230, 10_000)}
THREE = TWO | {"newer": (245, 10_000)}
MEANS = {"control": bt.Measurements(900, -5, 12), "new": bt.Measurements(900, -4.5, 12)}
MORE_MEANS = MEANS | {"newer": bt.Measurements(900, 0.5, 12)}
BUILDERS = {
    "no data": (None, None, None),
    "no data, flat": ("flat", None, None),
    "baseline": (NORMAL, None, 0.9),
    "baseline, independent": (bt.IndependentPrior(bt.Beta(2, 9)), None, 0.2),
    "conversions": (None, TWO, None),
    "conversions, normal": (NORMAL, TWO, None),
    "conversions, independent": (bt.IndependentPrior(bt.Beta(2, 9)), TWO, None),
    "three arms": (None, THREE, None),
    "three arms, normal": (NORMAL, THREE, None),
    "three arms, flat": ("flat", THREE, None),
    "continuous": (None, MEANS, None),
    "three continuous arms": (NORMAL, MORE_MEANS, None),
    "estimate": (None, bt.LiftEstimate(0.03, 0.02), None),
}
QUICK = "conversions, normal", "continuous"


@pytest.fixture(autouse=True)
def _without_compiling():
    import pytensor

    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def forward(model, draws=20):
    return pm.sample_prior_predictive(draws=draws, model=model, random_seed=0)


def log_likelihood(model, draws):
    """Of prior draws, which serve as well as a posterior's and take no sampling."""
    variables = {rv.name: np.asarray(draws["prior"][rv.name]) for rv in model.free_RVs}
    dims = {name: list(model.named_vars_to_dims.get(name, ())) for name in variables}
    labels = {"dims": dims, "coords": {name: list(each) for name, each in model.coords.items()}}
    if az.__version__.startswith("0."):
        trace = az.from_dict(posterior=variables, **labels)
    else:
        trace = az.from_dict({"posterior": variables}, **labels)
    pm.compute_log_likelihood(trace, model=model, progressbar=False)
    return trace


@pytest.mark.filterwarnings("ignore")  # prior draws give LOO poor diagnostics
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in QUICK else pytest.mark.slow) for n in BUILDERS]
)
def test_works_with_the_tools_of_pymc(name):
    prior, data, baseline = BUILDERS[name]
    model = bt.pymc_model(prior, data, baseline=baseline)
    draws = forward(model.copy(), 200)
    assert np.isfinite(draws["prior"]["relative_lift"]).all()

    last = model.free_RVs[-1].name
    value = np.asarray(draws["prior"][last])[0, 0]
    assert last in [rv.name for rv in pm.observe(model, {last: value}).observed_RVs]
    intervened = pm.do(model, {last: value})
    assert last not in [rv.name for rv in intervened.free_RVs]
    downstream = (intervened.observed_RVs or intervened.deterministics)[-1]
    assert np.isfinite(pm.draw(downstream, random_seed=0)).all()

    if data is not None:
        trace = log_likelihood(model, draws)
        observed = model.observed_RVs[-1].name
        assert np.isfinite(az.loo(trace, var_name=observed, reff=1.0).se)
        held = next(one for one in model.data_vars[::-1] if one.name.startswith(("visit", "stand")))
        pm.set_data({held.name: 2 * held.get_value()}, model=model)
        changed = log_likelihood(model, draws)["log_likelihood"][observed]
        assert (changed != trace["log_likelihood"][observed]).all()
    elif baseline is not None:
        pm.set_data({"baseline": 0.5}, model=model)
        assert (forward(model)["prior"]["conversion_rate_control"] == 0.5).all()


def test_new_counts_can_be_plain_numbers():
    model, other = (bt.pymc_model(NORMAL, TWO | {"new": (hits, 10_000)}) for hits in (230, 260))
    pm.set_data({"converted_treatment": 260, "visitors_treatment": 10_000}, model=model)
    point = other.initial_point()
    assert model.compile_logp()(point) == pytest.approx(other.compile_logp()(point))


@pytest.mark.parametrize("lift", [bt.Normal(0.1, 0.3), bt.StudentT(3, 0, 0.05)])
def test_the_scale_for_weak_data_keeps_the_prior(lift):
    with pm.Model() as model:
        add_lift("lift", lift, lower=-1, upper=0.25, weak_data=True)
    logp, (name,) = model.compile_logp(), model.initial_point()
    # With these bounds, no lift is at log(1 / 0.2).
    found = integrate.quad(lambda y: np.exp(logp({name: y})), -20, np.log(5), epsabs=1e-6)[0]
    floor, loses, ceiling = scipy_lift(lift).cdf([-1, 0, 0.25])
    assert found == pytest.approx((loses - floor) / (ceiling - floor), abs=1e-5)


def test_fractional_counts_are_not_rounded():
    with pm.Model() as model:
        add_binomial("control", pm.Uniform("rate"), 3.4, 50.5)
    draws = forward(model)
    rate = np.asarray(draws["prior"]["rate"])
    expected = np.log(special.binom(50.5, 3.4) * rate**3.4 * (1 - rate) ** 47.1)
    found = log_likelihood(model, draws)["log_likelihood"]["conversions_control"]
    np.testing.assert_allclose(found, expected)
    assert np.asarray(draws["prior_predictive"]["conversions_control"]).max() <= 50.5


@pytest.mark.slow
def test_related_rates_are_drawn_as_the_simulation_draws_them():
    prior = bt.CorrelatedPrior(bt.Beta(90, 10), bt.StudentT(3, 0.02, 0.1))
    found = np.asarray(forward(bt.pymc_model(prior, THREE), 1500)["prior"]["relative_lift"])[0]
    rates = true_rates(prior, 20_000, np.random.default_rng(0), arms=3)
    expected = (rates[1:] / rates[0] - 1).T
    for weights in ([1, 0], [1, -1]):
        assert stats.ks_2samp(found @ weights, expected @ weights).pvalue > 0.001


@pytest.mark.slow
def test_each_continuous_lift_has_the_stated_prior_and_no_floor():
    lift = bt.StudentT(3, 0.1, 1.0)
    model = bt.pymc_model(bt.CorrelatedPrior(lift=lift), MORE_MEANS)
    found = np.asarray(forward(model, 1500)["prior"]["relative_lift"])[0, :, 0]
    assert stats.kstest(found, scipy_lift(lift).cdf).pvalue > 0.001
