import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import bettest as bt
from bettest import plots
from bettest.evidence.pairs import CountPairs
from bettest.tasks.learn.sampling import Binomial


class EvenCoins(np.random.Generator):
    """Exactly half of any number of coins come up heads, so that the halves are known."""

    def binomial(self, n, p):
        return n // 2


def normal(rng, size):
    return rng.normal(0, 0.02, size)


def test_every_figure_matches_normal_theory():
    size, sigma, noise = 4000, 0.02, 0.02 * 2**0.5  # the noise of a half
    lifts = np.random.default_rng(0).normal(0, np.hypot(sigma, 0.02), size)
    frame = pd.DataFrame({"lift": lifts, "standard_error": 0.02})
    result = bt.backtest(frame, rule="mean", family="normal")
    learnt, flat = result.scores["learnt"], result.scores["flat"]
    kept = sigma**2 / (sigma**2 + noise**2)
    assert result.observed_squared_error == pytest.approx(noise**2, rel=0.02)
    assert learnt.error_ratio == pytest.approx(kept, abs=3 * learnt.error_ratio_se)
    assert flat.error_ratio == pytest.approx(1, abs=0.02)
    assert (learnt.coverage, flat.coverage) == pytest.approx((0.95, 0.95), abs=0.01)
    assert learnt.log_score == pytest.approx(np.log(2 / (1 + kept)) / 2, abs=0.02)
    claimed = 2 * np.hypot(sigma, noise) * stats.norm.pdf(0)
    assert flat.rules[0].claimed == pytest.approx(claimed, rel=0.05)
    assert flat.rules[0].delivered == pytest.approx(kept * claimed, rel=0.12)
    assert learnt.rules[0].claimed == pytest.approx(kept * claimed, rel=0.12)
    assert learnt.rules[0].total_impact == pytest.approx(size / 2 * kept * claimed, rel=0.12)


@pytest.mark.slow
@pytest.mark.study
def test_on_counts_the_true_prior_wins_and_an_experiment_ships_one_arm(simulate):
    archive = simulate(250, normal, visitors=(2e4, 2e5), arms=4)
    truth = bt.CorrelatedPrior(lift=bt.Normal(0, 0.02))
    result = bt.backtest(archive, truth, rule="mean")
    scores = result.scores
    assert list(scores) == [
        "learnt",
        "yours",
        "default",
        "Normal(0, 0.05)",
        "Normal(0, 0.3)",
        "flat",
    ]
    assert scores["learnt"].log_score == pytest.approx(scores["yours"].log_score, abs=0.02)
    assert scores["learnt"].log_score > scores["default"].log_score > scores["flat"].log_score == 0
    assert scores["learnt"].error_ratio < 0.5
    assert 150 < scores["flat"].rules[0].shipped <= 250
    assert result.prior == bt.learn_prior(archive).prior
    assert len(result.to_frame()) == 6 * 3


def test_negative_means_with_huge_lifts_are_scored():
    rng = np.random.default_rng(0)
    lifts, noise = rng.normal(0, 1, 300), rng.normal(0, 0.04, (2, 300))
    archive = pd.DataFrame({"control_mean": noise[0] - 1, "treatment_mean": lifts + noise[1] - 1})
    for arm in ("control", "treatment"):
        archive[f"{arm}_sd"], archive[f"{arm}_visitors"] = 4, 10_000
    learnt = bt.backtest(archive, rule="mean", lower_is_better=True).scores["learnt"]
    assert learnt.coverage == pytest.approx(0.95, abs=0.03)
    assert learnt.rules[0].delivered == pytest.approx(-lifts[lifts < 0].mean(), rel=0.05)
    assert learnt.rules[0].claimed == pytest.approx(learnt.rules[0].delivered, rel=0.05)


def test_a_half_ships_what_analyze_many_would(simulate):
    half = pd.concat([simulate(15, normal, arms=arms, visitors=(2e4, 2e5)) for arms in (1, 3)])
    half["experiment"] += np.repeat([0, 15], [15, 45])
    whole = half.drop(columns="truth") * 2
    rng = EvenCoins(np.random.PCG64(0))
    result = bt.backtest(whole, by="experiment", rule="prob:0.8", random_seed=rng)
    for shipping in result.scores["default"].rules:
        decided = bt.analyze_many(half, by="experiment", rule=shipping.rule)
        won = decided[(decided["verdict"] == "ship") & decided["candidate"]]
        assert shipping.shipped == pytest.approx(len(won))
        assert shipping.claimed == pytest.approx(won["lift_mean"].mean())
    assert result.scores["default"].rules[0].shipped > 5


def test_a_verdict_that_analyze_withholds_does_not_ship():
    optimist = bt.CorrelatedPrior(lift=bt.Normal(0.05, 0.005))
    frame = pd.DataFrame({"lift": np.zeros(10), "standard_error": 0.02})
    assert set(bt.analyze_many(frame, optimist)["verdict"]) == {"withheld"}
    assert bt.backtest(frame, optimist).scores["yours"].rules[0].shipped < 0.5


def test_lower_is_better_ships_the_falls(simulate):
    archive = simulate(30, lambda rng, n: rng.normal(-0.1, 0.01, n), visitors=(1e6, 2e6))
    rises, falls = (bt.backtest(archive, lower_is_better=lower) for lower in (False, True))
    assert rises.to_dict()["backtest"]["priors"][0]["rules"][0]["claimed"] is None
    assert falls.scores["learnt"].rules[0].shipped == 30
    assert falls.scores["learnt"].rules[0].delivered == pytest.approx(0.1, abs=0.01)
    for plot in (plots.prior_fit, plots.shrinkage, plots.backtest_errors, plots.winners_curse):
        ax = Figure().add_subplot()
        assert plot(rises, ax=ax) is ax
        assert ax.has_data()
    with pytest.raises(bt.BettestError, match="result of backtest"):
        plots.winners_curse(rises.learnt)


def test_no_experiment_is_scored_under_a_prior_that_saw_it():
    # Only a prior that had seen the one huge lift would be wide enough to estimate it.
    lifts = np.r_[np.random.default_rng(0).normal(0, 0.01, 39), 0.5]
    frame = pd.DataFrame({"lift": lifts, "standard_error": 0.01})
    assert bt.backtest(frame, family="normal").scores["learnt"].error_ratio > 5


def test_halves_add_up_and_arms_share_their_control():
    pairs = CountPairs(*np.array([[4e9, 1e10, 70, 900], [4e9, 1e10, 50.5, 900.25]]).T)
    first, second = Binomial().halves(pairs, np.zeros(2, int), np.random.default_rng(0))
    assert (np.add(first, second) == pairs).all()
    assert first.control_conversions[0] == first.control_conversions[1] != 2e9


def test_archives_that_are_too_small(simulate):
    with pytest.raises(bt.BettestError, match="at least 5 experiments"):
        bt.backtest(simulate(4, normal))
    tiny = simulate(30, normal, visitors=(30, 40))
    with pytest.raises(bt.BettestError, match="large enough"):
        bt.backtest(tiny)
    mixed = pd.concat([tiny, simulate(20, normal, visitors=(1e4, 1e5))])
    result = bt.backtest(mixed.drop(columns="experiment"))
    assert (result.comparisons, result.findings[-1].code) == (20, "too_small_to_score")
