import numpy as np
import pytest
from scipy import stats

import bettest as bt

ARTICLE = bt.CorrelatedPrior(bt.Beta(15, 600), bt.Normal(0, 0.1))
HIGH = {"control": (900, 1000), "treatment": (915, 1000)}
NAMES = {"conversion_rate_control", "conversion_rate_treatment", "relative_lift"}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize("prior", [bt.FlatPrior(), bt.IndependentPrior(bt.Beta(2, 9)), ARTICLE])
def test_models_have_the_fixed_names(prior):
    assert set(bt.pymc_model(prior).named_vars) == NAMES
    assert len(bt.pymc_model(prior, HIGH).observed_RVs) == 2


@pytest.mark.parametrize(
    ("prior", "data"),
    [
        (ARTICLE, {"control": (200, 10_000), "treatment": (350, 10_000)}),
        slow(bt.FlatPrior(), HIGH),
        slow(bt.IndependentPrior(bt.Beta(90, 10)), HIGH),
        slow(bt.DEFAULT_PRIOR, HIGH),
        slow(bt.CorrelatedPrior(bt.Beta(90, 10), bt.Normal(0, 0.1)), {0: (98, 100), 1: (100, 100)}),
        slow(ARTICLE, {"a": (200, 10_000), "b": (230, 10_000), "c": (245, 10_000)}),
        slow(bt.DEFAULT_PRIOR, {"a": (900, 1000), "b": (930, 1000), "c": (870, 1000)}),
        slow(ARTICLE, {"a": bt.Measurements(1000, -5, 10), "b": bt.Measurements(1000, -6, 10)}),
    ],
)
@pytest.mark.study
def test_nuts_agrees_with_exact(prior, data):
    sampled, solved = bt.analyze(data, prior, method="pymc"), bt.analyze(data, prior)
    ess = sampled.to_dict()["diagnostics"]["ess"]
    levels = np.array([0.025, 0.5, 0.975])
    for part in ("lifts", "rates"):
        for name, distribution in getattr(solved, part).items():
            found = getattr(sampled, part)[name].cdf(distribution.quantile(levels))
            assert (abs(found - levels) < 4 * np.sqrt(levels * (1 - levels) / ess)).all()
    best = [[arm["prob_best"] for arm in result.arms] for result in (sampled, solved)]
    assert best[0] == pytest.approx(best[1], abs=2 / ess**0.5)
    assert "relative_lift" in sampled.to_arviz()["posterior"]


def test_a_failed_run_is_never_an_answer():
    with pytest.raises(bt.BettestError, match="NUTS failed its checks"):
        bt.analyze(HIGH, "flat", method="pymc", draws=20, tune=20, chains=2)


@pytest.mark.slow
@pytest.mark.study
def test_chains_that_miss_a_mode_are_never_an_answer():
    prior = bt.CorrelatedPrior(lift=bt.StudentT(30, 0, 0.002))
    data = {"control": (20_000, 10**6), "treatment": (22_460, 10**6)}
    solved = bt.analyze(data, prior)
    assert 0.1 < solved.lift.prob_above(0.05) < 0.9
    with pytest.raises(bt.BettestError, match="NUTS failed"):
        bt.analyze(data, prior, method="pymc", draws=500, tune=500)


@pytest.mark.parametrize(
    ("prior", "baseline"),
    [(bt.FlatPrior(), None), (ARTICLE, None), slow(bt.DEFAULT_PRIOR, 0.9), slow("flat", 0.2)],
)
def test_forward_samples_agree_with_exact(prior, baseline):
    sampled = bt.check(prior, baseline=baseline, method="pymc", visitors=1000, draws=10_000)
    sizes = [0.01, 0.1, 0.2, 0.6]
    gaps = abs(sampled.share(sizes) - bt.check(prior, baseline=baseline).share(sizes))
    assert (gaps < 4 * sampled.share_error(sizes)).all()
    rate = sampled.rates["treatment"].values
    assert stats.kstest(rate, sampled.exact.rates["treatment"].cdf).pvalue > 0.001
    assert "Monte Carlo error" in repr(sampled)


@pytest.mark.slow
def test_cross_check_sets_three_methods_side_by_side(cli, tmp_path):
    bt.CorrelatedPrior(lift=bt.Normal(0, 0.05)).save(tmp_path / "prior.toml")
    arguments = "analyze", "200/10000", "350/10000", "--prior", tmp_path / "prior.toml"
    found = cli(*arguments, "--cross-check", "--json").json["cross_check"]
    verdicts = {row["method"]: row["verdict"] for row in found["methods"]}
    assert verdicts == {"exact": "ship", "normal": "undecided", "pymc": "ship"}
    assert found["approximation_changes_decision"] is True
