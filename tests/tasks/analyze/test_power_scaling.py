"""The sensitivity of a user's draws. Most are of a Normal model, which has a closed form."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats

import bettest as bt
from bettest.inference.stack import az, pm

ERROR, SD = 0.02, 0.04  # of the observed lift, and of the prior
SHAPE = 4, 4000


def trace(**groups):
    if not az.__version__.startswith("0."):
        return az.from_dict(groups)
    return az.InferenceData(**{name: az.dict_to_dataset(group) for name, group in groups.items()})


def posterior(observed, sd):
    kept = sd**2 / (sd**2 + ERROR**2)
    return stats.norm(kept * observed, ERROR * kept**0.5)


def groups(observed, sd=SD, shape=SHAPE):
    lifts = posterior(observed, sd).rvs(shape, np.random.default_rng(0))
    return {"posterior": {"lift": lifts}, "log_prior": {"lift": stats.norm.logpdf(lifts, 0, sd)}}


def analyzed(groups, **options):
    return bt.analyze(trace(**groups), lift="lift", sensitivity=True, **options)


@pytest.mark.parametrize("observed", [0.0, 0.03, -0.05])
def test_each_width_is_the_exact_analysis_with_that_multiple_of_the_sd(observed):
    found = analyzed(groups(observed)).sensitivity
    assert len(found.cases) >= 5
    assert [case.scale for case in found.cases if case.used] == [1]
    for case in found.cases:
        prior = bt.CorrelatedPrior(lift=bt.Normal(0, SD * case.scale))
        exact = bt.analyze(bt.LiftEstimate(observed, ERROR), prior).arms[1]
        spread = posterior(observed, SD * case.scale).std()
        assert case.figures["prob_beats_control"] == pytest.approx(
            exact["prob_beats_control"], abs=0.02
        )
        for name in ("lift_mean", "lift_lower", "lift_upper"):
            assert case.figures[name] == pytest.approx(exact[name], abs=0.2 * spread)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_verdict_flips_where_the_closed_form_does(sign):
    result = analyzed(groups(sign * 0.055), lower_is_better=sign < 0)
    kept = (stats.norm.ppf(0.975) * ERROR / 0.055) ** 2
    (flip,) = result.sensitivity.flips
    assert (result.verdict, flip.verdict, flip.direction) == ("ship", "undecided", "narrower")
    assert flip.scale == pytest.approx(ERROR * (kept / (1 - kept)) ** 0.5 / SD, rel=0.1)
    assert f"under about {flip.scale:.2g} times as wide" in " ".join(str(result).split())


@settings(max_examples=15, deadline=None, derandomize=True)
@given(observed=st.floats(-0.15, 0.15), sd=st.floats(0.002, 0.3))
def test_a_row_that_is_shown_is_near_the_truth(observed, sd):
    for case in analyzed(groups(observed, sd, (4, 1000))).sensitivity.cases:
        exact = posterior(observed, sd * case.scale)
        assert case.figures["lift_median"] == pytest.approx(exact.mean(), abs=0.5 * exact.std())


def test_a_prior_that_overrules_the_data_is_not_called_harmless():
    # Twice the width would ship, but no draw comes near that posterior.
    result = analyzed(groups(0.14, sd=0.005))
    found = result.to_dict()["sensitivity"]
    assert max(case["scale"] for case in found["cases"]) == 1
    assert not any(weights["reliable"] for weights in found["weights"] if weights["scale"] > 1)
    assert found["weights"][-1]["pareto_k"] > 0.7
    text = " ".join(str(result.sensitivity).split())
    assert "unreliable" in text
    assert "The rule gives one answer" not in text


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("shape", "log_prior"),
    [
        ((2, 500), lambda rng, shape: 30 * rng.normal(size=(*shape, 300))),
        ((2, 500), lambda rng, shape: -3.0 * rng.integers(2, size=shape)),
        ((1, 8), lambda rng, shape: rng.normal(size=shape)),
    ],
    ids=["many variables", "a discrete one", "few draws"],
)
def test_weights_that_cannot_be_checked_give_no_figures(shape, log_prior):
    densities = {"other": log_prior(np.random.default_rng(0), shape)}
    result = analyzed(groups(0.0, shape=shape) | {"log_prior": densities})
    assert [case.scale for case in result.sensitivity.cases] == [1]
    assert "cannot tell whether the prior matters" in str(result)
    json.dumps(result.to_dict(), allow_nan=False)
    bt.plots.sensitivity(result, ax=Figure().subplots())


def test_the_priors_in_the_group_are_scaled_together():
    # The lift is the sum of two parts, each with half of the prior's variance.
    made = groups(0.04)
    other = np.random.default_rng(1).normal(0, SD / 2, SHAPE)
    parts = np.dstack([made["posterior"]["lift"] / 2 + side * other for side in (1, -1)])
    densities = stats.norm.logpdf(parts, 0, SD / 2**0.5)

    def halved(log_prior):
        found = analyzed(made | {"log_prior": log_prior}).sensitivity
        (case,) = (case for case in found.cases if case.scale == 0.5)
        return case.figures["lift_mean"], found.variables

    both, names = halved({"parts": densities, "uniform": np.zeros(SHAPE)})
    assert (both, names) == (pytest.approx(posterior(0.04, SD / 2).mean(), rel=0.03), ("parts",))
    one, _ = halved({"first": densities[..., 0]})
    assert one == pytest.approx(posterior(0.04, SD * (5 / 8) ** 0.5).mean(), rel=0.03)


def test_several_treatments_keep_their_candidate_and_their_stricter_bound():
    made = [groups(observed) for observed in (0.0, 0.047)]
    both = {
        group: {"lift": np.dstack([made[0][group]["lift"][::-1], made[1][group]["lift"]])}
        for group in made[0]
    }
    found = analyzed(both).sensitivity
    (used,) = (case for case in found.cases if case.used)
    (wide,) = (case for case in found.cases if case.scale == 4)
    assert (found.arm, used.verdict) == ("lift[1]", "ship")
    assert wide.figures["lift_mean"] == pytest.approx(posterior(0.047, 4 * SD).mean(), rel=0.03)


def test_a_report_has_it_whenever_the_draws_allow(tmp_path):
    made = groups(0.055, shape=(2, 500))
    json.dumps(analyzed(made).to_dict(), allow_nan=False)
    made["log_prior"] = {"<b>x": made["log_prior"]["lift"]}
    bt.write_report(bt.analyze(trace(**made), lift="lift"), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Does the prior matter?" in page
    assert "<b>x" not in page
    made["log_prior"] = {"lift": np.zeros((2, 500))}
    assert bt.analyze(trace(**made), lift="lift").in_full().sensitivity is None


@pytest.mark.parametrize(
    ("log_prior", "message"),
    [
        (None, r"pm\.stats\.compute_log_prior\(idata, model=model\)"),
        (np.zeros(SHAPE), "the same in every draw"),
        (np.full(SHAPE, -np.inf), "not a finite number"),
        (np.eye(4, 2000), "for each of the posterior's draws"),
    ],
)
def test_a_missing_or_unusable_log_prior_is_refused(log_prior, message):
    made = {"posterior": groups(0.0)["posterior"]}
    if log_prior is not None:
        made["log_prior"] = {"lift": log_prior}
    with pytest.raises(bt.BettestError, match=message):
        analyzed(made)


@pytest.mark.slow
def test_a_sampled_model_agrees_with_the_exact_analysis():
    def prior(width):
        return bt.CorrelatedPrior(lift=bt.Normal(0, 0.1 * width))

    data = {"control": (1000, 40_000), "new": (1090, 40_000)}
    model = bt.pymc_model(prior(1), data)
    idata = pm.sample(2000, model=model, chains=2, cores=1, random_seed=0, progressbar=False)
    pm.stats.compute_log_prior(idata, model=model)
    found = bt.analyze(idata, sensitivity=True).sensitivity
    assert len(found.cases) >= 5
    for case in found.cases:
        exact = bt.analyze(data, prior(case.scale))
        assert case.figures["lift_mean"] == pytest.approx(exact.lift.mean(), abs=0.005)
