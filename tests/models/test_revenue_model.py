"""The model of conversion × order value."""

import numpy as np
import pymc as pm
import pytest
from forward import true_rates
from scipy import stats

import bettest as bt
from bettest.inference.stack import az

PRIOR = bt.CorrelatedPrior(bt.Beta(15, 600), bt.Normal(0, 0.1))
CONVERSIONS = {"control": (480, 20_000), "new": (560, 20_000), "other": (470, 20_000)}
VALUES = {
    "control": bt.Measurements(480, 52.0, 31.0),
    "other": bt.Measurements(470, 55.0, 33.0),
    "new": bt.Measurements(560, 47.5, 30.0),
}


def two_arms(data):
    return {name: data[name] for name in ("control", "new")}


def test_the_prior_lift_of_revenue_is_the_product_of_its_parts():
    rng, sizes = np.random.default_rng(0), np.array([0.02, 0.1, 0.3])
    control, treatment = true_rates(PRIOR, 10**6, rng)
    lifts = treatment / control * (1 + rng.normal(0.02, 0.05, 10**6)) - 1
    check = bt.check(bt.revenue_model(PRIOR, value_lift=bt.Normal(0.02, 0.05)), draws=6000)
    expected = (np.abs(lifts) >= sizes[:, None]).mean(axis=1)
    assert (np.abs(check.share(sizes) - expected) < 4 * check.share_error(sizes)).all()
    assert [driver.variable for driver in check.drivers[:2]] == [
        "conversion_lift",
        "order_value_lift",
    ]
    control, treatment = (arm.values for arm in check.rates.values())
    np.testing.assert_allclose(treatment / control - 1, check.lift.values, atol=1e-12)


def test_several_treatments_are_matched_by_name():
    model = bt.revenue_model(PRIOR, CONVERSIONS, VALUES)
    assert model.coords["treatment"] == ("new", "other")
    assert model["average_order_treatment"].get_value().tolist() == [47.5, 55.0]
    errors = model["standard_error_treatment"].get_value()
    assert errors == pytest.approx([30 / 560**0.5, 33 / 470**0.5], rel=0.01)
    assert list(bt.check(model, draws=50).coordinates) == ["new", "other"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("flat",), "needs a prior on the lift"),
        ((None, CONVERSIONS), "needs order_values="),
        ((None, VALUES, VALUES), "needs conversions="),
        ((None, CONVERSIONS, two_arms(VALUES)), "give both for every arm"),
        ((None, CONVERSIONS, VALUES | {"new": bt.Measurements(20_000, 1.3, 9)}), "buyers alone"),
        ((None, CONVERSIONS, VALUES | {"new": bt.Measurements(560, -3, 9)}), "above 0"),
    ],
)
def test_bad_data_are_named(arguments, message):
    with pytest.raises(bt.BettestError, match=message):
        bt.revenue_model(*arguments)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_it_samples_to_the_exact_parts_and_works_with_pymcs_tools():
    conversions, values = two_arms(CONVERSIONS), two_arms(VALUES)
    model = bt.revenue_model(PRIOR, conversions, values, value_lift=PRIOR.lift)
    trace = pm.sample(chains=2, cores=1, model=model, random_seed=1, progressbar=False)
    exact = [bt.analyze(data, PRIOR).lift for data in (conversions, values)]
    for name, lift in zip(("conversion_lift", "order_value_lift"), exact, strict=True):
        draws = trace["posterior"][name].values.ravel()
        assert stats.kstest(draws[::5], lift.cdf).pvalue > 0.001
    product = (1 + exact[0].mean()) * (1 + exact[1].mean()) - 1
    assert bt.analyze(trace).lift.mean() == pytest.approx(product, abs=0.006)

    pm.compute_log_likelihood(trace, model=model, progressbar=False)
    assert np.isfinite(az.loo(trace, var_name="conversions_treatment").pareto_k).all()
    fixed = pm.do(model.copy(), {"conversion_lift": 0.1, "order_value_lift": -0.1})
    prior = pm.sample_prior_predictive(5, model=fixed, random_seed=0)["prior"]
    np.testing.assert_allclose(prior["relative_lift"], -0.01, rtol=1e-5)
    observed = pm.observe(model, {"order_value_control": 50.0})
    assert "order_value_control" in [variable.name for variable in observed.observed_RVs]
    pm.set_data({"visitors_control": 10, "converted_control": 1}, model=model)
    predicted = pm.sample_prior_predictive(20, model=model, random_seed=0)["prior_predictive"]
    assert predicted["conversions_control"].max() <= 10
