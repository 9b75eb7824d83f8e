import numpy as np
import pytest
import segmented

import bettest as bt
from bettest.inference.stack import pm

CONVERSIONS = segmented.of_counts(
    [[300, 330], [210, 150], [880, 901], [4, 0], [0, 0], [1, 0]],
    [[9000, 9000], [7000, 7000], [1000, 1000], [60, 55], [9, 8], [3, 0]],
)
MEANS = segmented.of_means(
    [[900, 900], [500, 500], [300, 300], [4, 0]],
    [[10, 10.6], [-4, -4.1], [0.05, 0.3], [2, 0]],
    [[9, 9], [3, 3], [4, 4], [1, 0]],
)


@pytest.mark.slow
@pytest.mark.parametrize("data", [CONVERSIONS, MEANS], ids=["conversions", "means"])
@pytest.mark.study
def test_nuts_agrees_with_the_quadrature(data):
    model = bt.segment_model(data=data)
    options = {
        "chains": 2,
        "cores": 1,
        "random_seed": 0,
        "progressbar": False,
        "target_accept": 0.95,
    }
    trace = pm.sample(1500, tune=600, model=model, compute_convergence_checks=False, **options)
    draws = trace.posterior["relative_lift"].values.reshape(3000, -1).T
    for segment, own in zip(bt.analyze(data).segments.segments, draws, strict=True):
        assert segment.lift_mean == pytest.approx(own.mean(), abs=0.15 * own.std())
        assert segment.prob_beats_control == pytest.approx((own > 0).mean(), abs=0.05)
        inside = (segment.lift_lower < own) & (own < segment.lift_upper)
        # An interval that starts at -100% holds all the mass that is held there.
        mass = 0.975 if segment.lift_lower == -1 else 0.95
        assert inside.mean() == pytest.approx(mass, abs=0.025)

    pm.compute_log_likelihood(trace, model=model, progressbar=False)
    name = model.observed_RVs[1].name
    assert np.isfinite(trace.log_likelihood[name].values).all()


@pytest.mark.slow
def test_the_bet_test_takes_the_model():
    prior = bt.CorrelatedPrior(lift=bt.Normal(0, 0.1))
    found = bt.check(
        bt.segment_model(prior, segments=["web", "ios"]), lift="relative_lift", draws=2000
    )
    assert "ios" in str(found)


@pytest.mark.slow
@pytest.mark.parametrize("data", [None, CONVERSIONS, MEANS], ids=["prior", "conversions", "means"])
def test_the_model_can_be_transformed_and_drawn_from(data):
    model = bt.segment_model(data=data).copy()
    pm.observe(model, {"spread": 0.01})
    fixed = pm.do(model, {"overall_lift": 0.1, "spread": 0.0})
    drawn = pm.sample_prior_predictive(5, model=fixed, random_seed=0)
    assert drawn.prior["relative_lift"].values == pytest.approx(0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("sizes", "scale"), [([500, 500], 0.25), ([990, 10], 0.025)])
def test_the_spread_is_wider_for_a_few_large_segments(sizes, scale):
    model = bt.segment_model(data=segmented.of_counts([[1, 1]] * 2, np.c_[sizes]))
    drawn = pm.draw(model["spread"], 2000, random_seed=0)
    assert np.sqrt(np.mean(drawn**2)) == pytest.approx(scale, rel=0.05)


@pytest.mark.slow
def test_the_data_can_be_replaced():
    model = bt.segment_model(data=CONVERSIONS)
    pm.set_data({"visitors_control": np.zeros(6, int)}, model=model)
    assert not pm.draw(model["conversions_control"], random_seed=0).any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"segments": "country"}, "list different names"),
        ({"segments": ["a", "a"]}, "list different names"),
        ({"column": "country"}, "give data="),
        ({"data": CONVERSIONS, "segments": ["a"]}, "not both"),
        ({"data": CONVERSIONS, "column": "city"}, "country"),
        ({"data": {"control": (1, 9), "new": (2, 9)}}, "no segments"),
        ({"data": segmented.of_counts([[1, 2, 3]], 9)}, "treatment="),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(bt.BettestError, match=message):
        bt.segment_model(**arguments)
