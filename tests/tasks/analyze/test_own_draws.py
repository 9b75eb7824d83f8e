"""`analyze` on the draws of a user's model. Most are made by hand, so that each fault is known."""

import numpy as np
import pytest
from scipy import stats

import bettest as bt
from bettest.inference.stack import az

NAMES = {"control": "p_old", "treatment": "p_new"}


def trace(**groups):
    return az.from_dict(**groups) if az.__version__.startswith("0.") else az.from_dict(groups)


def lifts(mean, shape=(4, 1000), seed=0):
    return np.random.default_rng(seed).normal(mean, 0.01, shape)


def codes(result):
    return [finding.code for finding in result.findings]


def test_draws_of_two_rates_give_the_exact_answer_within_their_error(tmp_path):
    rng = np.random.default_rng(0)
    rates = {"p_old": rng.beta(201, 9801, (4, 2000)), "p_new": rng.beta(271, 9731, (4, 2000))}
    result = bt.analyze(trace(posterior=rates), **NAMES, metric="orders")
    exact = bt.analyze({"control": (200, 10_000), "treatment": (270, 10_000)}, "flat")
    assert (result.verdict, result.findings) == ("ship", ())
    assert result.lift.interval() == pytest.approx(exact.lift.interval(), abs=0.015)
    assert result.rates["control"].mean() == pytest.approx(0.0201, rel=0.01)
    assert result.to_dict()["diagnostics"]["ess"] > 4000
    bt.write_report(result, tmp_path / "report.html")
    assert "raises orders" in (tmp_path / "report.html").read_text()


def test_a_function_names_the_lift_and_lower_may_be_better():
    draws = trace(posterior={"beta": lifts(0.05)})
    result = bt.analyze(draws, lift=lambda d: np.expm1(d["beta"]), lower_is_better=True)
    assert result.verdict == "keep_control"


@pytest.mark.parametrize(
    ("groups", "code"),
    [
        ({"sample_stats": {"diverging": np.eye(4, 1000, dtype=bool)}}, "divergences"),
        ({"posterior": {"lift": lifts(0.1) + 0.01 * np.eye(4, 1)}}, "not_converged"),
        ({"posterior": {"lift": lifts(0.1), "s": lifts(0) + np.eye(4, 1)}}, "not_converged"),
        ({"posterior": {"lift": lifts(0.1, (4, 70))}}, "few_effective_draws"),
        ({"posterior": {"lift": lifts(0.01 * stats.norm.ppf(0.975))}}, "monte_carlo_error"),
    ],
)
def test_a_fault_of_the_sampler_withholds_the_verdict(groups, code):
    result = bt.analyze(trace(**{"posterior": {"lift": lifts(0.1)}} | groups), lift="lift")
    assert result.verdict == "withheld"
    assert code in codes(result)


@pytest.mark.parametrize(("mean", "verdict"), [(0.017, "undecided"), (0.0225, "ship")])
def test_a_verdict_clear_of_monte_carlo_error_stands(mean, verdict):
    assert bt.analyze(trace(posterior={"lift": lifts(mean)}), lift="lift").verdict == verdict


def test_a_vector_of_lifts_is_several_treatments():
    draws = np.dstack([lifts(0.0), lifts(0.06, seed=1)])
    result = bt.analyze(trace(posterior={"lift": draws}), lift="lift")
    assert (result.verdict, result.candidate) == ("ship", list(result.lifts)[1])
    assert result.arms[2]["prob_best"] > 0.99


def test_draws_are_a_row_of_a_scorecard():
    errors = bt.Metric("errors", role="guardrail", lower_is_better=True, margin=0.02)
    own = bt.analyze(trace(posterior={"lift": lifts(0.08)}), lift="lift", metric=errors)
    card = bt.scorecard({"old": (200, 10_000), "new": (350, 10_000)}, ["orders", own])
    assert (card.verdict, card.candidate) == ("keep_control", "new")
    assert (card.status("orders"), card.status("errors")) == ("wins", "breached")


@pytest.mark.parametrize("extra", [{"prior": "flat"}, {"cross_check": True}, {"per_day": 10}])
def test_what_needs_data_is_refused(extra):
    with pytest.raises(bt.BettestError, match="does not apply to the draws"):
        bt.analyze(trace(posterior={"lift": lifts(0.1)}), lift="lift", **extra)


def test_draws_outside_their_container_are_refused():
    import xarray

    draws = xarray.Dataset({"relative_lift": ("sample", np.linspace(0, 0.1, 100))})
    with pytest.raises(bt.BettestError, match="out of their container"):
        bt.analyze(draws)
