"""Plots of users' own models and draws, and of means that are negative."""

import numpy as np
import pymc as pm
import pytest
import xarray
from matplotlib import pyplot

import bettest as bt


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def fitted(low, **names):
    rng = np.random.default_rng(0)
    old = rng.uniform(low, 1.1 * low, (4, 500))
    variables = {"old": old, "new": old * rng.normal(1.05, 0.02, old.shape), "gain": old / low - 1}
    dataset = xarray.Dataset({k: (("chain", "draw"), v) for k, v in variables.items()})
    return bt.analyze(xarray.DataTree.from_dict({"posterior": dataset}), **names)


def test_a_lift_below_minus_100_percent_is_in_view():
    result = bt.analyze({"a": bt.Measurements(20_000, 1, 10), "b": bt.Measurements(20_000, -2, 10)})
    assert bt.plots.lift(result).get_xlim()[0] < result.lift.interval()[0] < -3
    low, high = bt.plots.joint(result).get_ylim()
    assert low < -2 < high


def test_a_users_draws_are_drawn_in_pairs():
    result = fitted(0.02, control="old", treatment="new")
    control, treatment = bt.plots.joint(result).collections[0].get_offsets().T
    assert np.std(treatment / control) == pytest.approx(0.02, rel=0.1)
    assert "prior" not in [line.get_label() for line in bt.plots.lift(result).lines]
    assert bt.plots.rates(result).get_xlabel() == "Conversion rate"
    means = fitted(0.5, control="old", treatment="new", kind="continuous")
    assert bt.plots.rates(means).get_xlabel() == "Mean for a visitor"


@pytest.mark.parametrize("plot", ["rates", "joint"])
def test_a_lift_alone_has_no_arms_to_draw(plot):
    with pm.Model() as model:
        pm.Normal("gain", 0, 0.1)
    for result in fitted(0.02, lift="gain"), bt.check(model, lift="gain"):
        with pytest.raises(bt.BettestError, match="control= and treatment="):
            getattr(bt.plots, plot)(result)


def test_the_graph_of_a_users_model_has_an_arrow_for_each_parent():
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        effect = pm.Normal("effect", 0, pm.HalfNormal("tau"), dims="arm")
        p = pm.Deterministic("p", pm.math.invlogit(effect * pm.Data("dose", [1, 2])))
        pm.Binomial("bought", 10, p, observed=[1, 2])
        pm.Potential("penalty", -effect.sum())
    texts = [text.get_text() for text in bt.plots.model_graph(model).texts]
    assert texts.count("") == 5
    assert set(texts) - {""} == {
        "dose",
        "tau\n~ HalfNormal",
        "effect\n~ Normal\nby arm",
        "p\ndeterministic",
        "bought\n~ Binomial",
        "penalty\npotential",
    }
