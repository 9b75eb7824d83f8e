import json
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import bettest as bt


def heavy(rng, size):
    return 0.005 + 0.03 * rng.standard_t(4, size)


def nothing(rng, size):
    return np.zeros(size)


def codes(result):
    return [finding.code for finding in result.findings]


def covers(learnt, **truth):
    return [learnt.intervals[name][0] < x < learnt.intervals[name][1] for name, x in truth.items()]


def test_recovers_a_student_t_from_experiments_of_mixed_sizes(simulate):
    learnt = bt.learn_prior(simulate(5000, heavy))
    assert all(covers(learnt, nu=4, mu=0.005, sigma=0.03))
    assert np.ptp(learnt.intervals["sigma"]) < 0.004
    assert learnt.prior.control_rate == bt.Beta(1, 1)
    assert learnt.held_out["normal"] < -20
    assert not learnt.findings


@pytest.mark.slow
def test_intervals_cover_the_truth_as_often_as_they_say(simulate):
    archives = (simulate(150, heavy, seed=seed, arms=3) for seed in range(60))
    fits = (bt.learn_prior(archive, family="student_t") for archive in archives)
    coverage = np.mean([covers(fit, nu=4, mu=0.005, sigma=0.03) for fit in fits], axis=0)
    assert (coverage > 0.87).all()


def test_a_few_conversions_an_arm_do_not_shift_the_centre(simulate):
    archive = simulate(
        6000, lambda rng, n: rng.normal(0, 0.2, n), visitors=(200, 1000), rates=(0.01, 0.04)
    )
    assert all(covers(bt.learn_prior(archive, family="normal"), mu=0, sigma=0.2))


def test_estimates_match_the_closed_form_and_noise_is_not_taken_for_spread():
    lifts = np.random.default_rng(1).normal(0.01, 0.05, 4000)
    learnt = bt.learn_prior(pd.DataFrame({"lift": lifts, "standard_error": 0.04}))
    assert isinstance(learnt.prior.lift, bt.Normal)
    assert learnt.prior.lift.mu == pytest.approx(lifts.mean(), abs=1e-4)
    assert learnt.prior.lift.sigma == pytest.approx((lifts.var() - 0.04**2) ** 0.5, rel=0.005)


def test_arms_that_share_a_control_widen_the_intervals(simulate):
    archive = simulate(150, heavy, visitors=(5e3, 1e4), arms=8)
    together, apart = (
        np.ptp(bt.learn_prior(frame, family="normal").intervals["mu"])
        for frame in (archive, archive.drop(columns="experiment"))
    )
    assert together > 1.5 * apart


def test_the_centre_can_be_fixed(simulate):
    learnt = bt.learn_prior(simulate(200, heavy), mu=0, family="student_t")
    assert learnt.prior.lift.mu == 0
    assert learnt.to_dict()["parameters"]["mu"]["lower"] is None


@pytest.mark.parametrize("size", [1, 5, 2000])
def test_aa_tests_leave_a_prior_that_data_can_move(simulate, size):
    learnt = bt.learn_prior(simulate(size, nothing, visitors=(1e4, 1e5)))
    assert "no_spread" in codes(learnt)
    assert ("few_experiments" in codes(learnt)) == (size < 20)
    assert learnt.intervals["sigma"][0] == 0
    later = bt.analyze({"a": (10_000, 200_000), "b": (11_000, 200_000)}, learnt.prior)
    assert later.lift.mean() > 0.08


def test_the_control_rate_is_learnt_on_request():
    rng = np.random.default_rng(0)
    hits = rng.binomial(2000, rng.beta(15, 600, 1500), (2, 1500))
    frame = pd.DataFrame({"control_conversions": hits[0], "treatment_conversions": hits[1]})
    frame = frame.assign(control_visitors=2000, treatment_visitors=2000)
    rate = bt.learn_prior(frame, control_rate=True).prior.control_rate
    assert (rate.alpha, rate.beta) == pytest.approx((15, 600), rel=0.1)


def test_controls_so_large_that_their_rates_are_known_give_the_beta_of_those_rates():
    rates = np.random.default_rng(0).beta(180, 120, 500)
    hits = (rates * 1e8).round()
    frame = pd.DataFrame({"control_conversions": hits, "treatment_conversions": hits})
    frame = frame.assign(control_visitors=1e8, treatment_visitors=1e8)
    rate = bt.learn_prior(frame, control_rate=True).prior.control_rate
    expected = stats.beta.fit(rates, floc=0, fscale=1)[:2]
    assert (rate.alpha, rate.beta) == pytest.approx(expected, rel=0.01)


def test_the_heaviest_tails_give_a_prior_that_every_task_takes(simulate, tmp_path):
    learnt = bt.learn_prior(simulate(400, lambda rng, n: 0.01 * rng.standard_t(0.6, n)))
    assert 1 < learnt.prior.lift.nu < 1.3
    learnt.prior.save(tmp_path / "prior.toml")
    prior = bt.load_prior(tmp_path / "prior.toml")
    assert prior == learnt.prior
    assert bt.check(prior).passed
    assert bt.plan(prior, baseline=0.05, visitors=50_000).to_dict()["expected_impact"] > 0
    assert bt.analyze({"a": (200, 10_000), "b": (350, 10_000)}, prior).lift.mean() > 0.5


def test_rows_that_are_left_out_are_counted(simulate):
    archive = simulate(60, heavy)
    archive.loc[0, "control_conversions"] = 10**7
    archive.loc[1, ["control_conversions", "treatment_conversions"]] = 0
    archive.loc[2:4, "treatment_visitors"] *= 2
    learnt = bt.learn_prior(archive)
    assert (learnt.comparisons, codes(learnt)) == (58, ["bad_rows", "sample_ratio_mismatch"])
    assert "1 of 60 comparisons with no conversions" in " ".join(learnt.to_dict()["notes"])
    assert bt.learn_prior(archive, split="50/50").comparisons == 55
    assert codes(bt.learn_prior(archive, split="any")) == ["bad_rows"]


def test_an_archive_that_all_misses_its_split_is_refused(simulate):
    with pytest.raises(bt.BettestError, match="Left out 6 of 6 comparisons whose arms"):
        bt.learn_prior(simulate(6, heavy), split="90/10")


def test_a_split_may_have_a_weight_for_each_arm(simulate):
    archive = simulate(30, heavy, arms=2, visitors=(1e4, 1e5))
    archive[["control_conversions", "control_visitors"]] *= 2
    archive.loc[0, "treatment_visitors"] *= 2
    learnt = bt.learn_prior(archive, by="experiment", split="50/25/25")
    assert (learnt.comparisons, codes(learnt)[-1]) == (58, "sample_ratio_mismatch")


@pytest.mark.parametrize("control", [1.0, -1.0])
def test_means_of_either_sign_with_lifts_past_minus_100_percent(control):
    rng = np.random.default_rng(0)
    lifts, noise = rng.normal(-0.3, 1.2, 600), rng.normal(0, 0.04, (2, 600))
    means = {"control_mean": control + noise[0], "treatment_mean": control + lifts + noise[1]}
    archive = pd.DataFrame(means).assign(control_sd=4, treatment_sd=4)
    learnt = bt.learn_prior(archive.assign(control_visitors=10_000, treatment_visitors=10_000))
    assert learnt.prior.lift.mu == pytest.approx(lifts.mean(), abs=0.02)
    assert learnt.prior.lift.sigma == pytest.approx(lifts.std(), rel=0.03)
    assert bt.plots.shrinkage(learnt, ax=Figure().add_subplot()).get_xlim()[0] < -2


def test_covariates_sharpen_what_is_learnt():
    rng = np.random.default_rng(0)
    lifts = rng.normal(0, 0.03, 40)
    experiment, treated = np.arange(40).repeat(1000), np.arange(40_000) % 2
    before = rng.normal(0, 5, 40_000)
    spent = 10 * (1 + treated * lifts[experiment]) + before + rng.normal(0, 0.5, 40_000)
    variant = np.where(treated, "treatment", "control")
    users = pd.DataFrame({"test": experiment, "variant": variant, "spent": spent, "pre": before})
    metric = bt.Metric("spent", covariates=["pre"])
    sharp, plain = (
        bt.learn_prior(users, by="test", metric=each, family="normal") for each in (metric, "spent")
    )
    assert sharp.prior.lift.sigma == pytest.approx(lifts.std(), rel=0.05)
    assert np.ptp(sharp.intervals["mu"]) < 0.85 * np.ptp(plain.intervals["mu"])


def test_lifts_that_look_like_percentages_are_flagged():
    lifts = pd.DataFrame({"lift": [-2.5, 3.1, 1.8, -2.2, 0.4], "standard_error": 1.0})
    assert "huge_lifts" in codes(bt.learn_prior(lifts))


def test_the_result_cannot_be_changed_and_can_be_pickled(simulate):
    learnt = bt.learn_prior(simulate(30, heavy))
    with pytest.raises(TypeError):
        learnt.intervals["sigma"] = 0, 1
    assert pickle.loads(pickle.dumps(learnt)).to_dict() == learnt.to_dict()


@pytest.mark.slow
def test_a_huge_archive_is_sampled_by_whole_experiments(simulate):
    archive = simulate(36_000, heavy, arms=3, visitors=(1e4, 2e4), rates=(0.1, 0.2))
    learnt = bt.learn_prior(archive, family="normal")
    assert codes(learnt) == ["sampled"]
    assert learnt.comparisons == 3 * learnt.experiments == pytest.approx(100_000, abs=600)


def test_rates_at_the_ceiling_are_refused(simulate):
    archive = simulate(40, heavy, visitors=(50, 200), rates=(0.95, 0.99))
    with pytest.raises(bt.BettestError, match="Count the rarer outcome"):
        bt.learn_prior(archive)


@pytest.mark.parametrize("visitors", [(1200, 2000), (300, 5000)])
def test_rates_near_the_ceiling_do_not_inflate_the_prior(simulate, visitors):
    def draw(rng, size):
        return rng.normal(0, 0.004, size)

    archive = simulate(2000, draw, visitors=visitors, rates=(0.986, 0.994))
    lift = bt.learn_prior(archive, family="normal").prior.lift
    assert abs(lift.mu) < 0.0005
    assert lift.sigma == pytest.approx(0.004, rel=0.1)


def test_the_same_call_gives_the_same_strict_json(simulate):
    first, second = (bt.learn_prior(simulate(40, heavy)).to_dict() for _ in range(2))
    assert json.dumps(first, allow_nan=False) == json.dumps(second)


@pytest.mark.parametrize(
    ("lifts", "arguments", "message"),
    [
        ([0.01, 0.02], {"family": "cauchy"}, "student_t, normal"),
        ([0.01, 0.02], {"famly": "normal"}, "Did you mean 'family'"),
        ([0.01, 0.02], {"mu": 5}, "1% is 0.01"),
        ([0.01, 0.02], {"control_rate": True}, "no counts"),
        ([np.nan, np.nan], {}, "No comparison"),
        ([2.5, 3.1, 1.8, 2.2], {}, "written 0.025"),
    ],
)
def test_refusals(lifts, arguments, message):
    with pytest.raises(bt.BettestError, match=message):
        bt.learn_prior(pd.DataFrame({"lift": lifts, "standard_error": 0.1}), **arguments)


@pytest.mark.parametrize("family", [None, "student_t"])
@pytest.mark.parametrize("spread", [0, 0.002])
@pytest.mark.parametrize("seed", [0, 55, 108])
def test_no_archive_of_tiny_lifts_makes_a_prior_that_data_cannot_move(seed, spread, family):
    lifts = np.random.default_rng(seed).normal(0, np.hypot(0.002, spread), 100)
    archive = pd.DataFrame({"lift": lifts, "standard_error": 0.002})
    prior = bt.learn_prior(archive, family=family).prior
    assert bt.analyze({0: (5000, 100_000), 1: (6000, 100_000)}, prior).lift.mean() > 0.15


@pytest.mark.parametrize(
    ("spread", "family", "code", "advice"),
    [
        (0, "student_t", "no_spread", "keeps heavy tails"),
        (0, "normal", "no_spread", "held at 1% or more"),
        (0.004, "student_t", "narrow_spread", "keeps them anyway"),
        (0.004, "normal", "narrow_spread", "prefer the Student-t"),
    ],
)
def test_tiny_lifts_get_the_advice_that_suits_the_family(spread, family, code, advice):
    lifts = bt.Normal(0, np.hypot(0.001, spread)).quantile((np.arange(300) + 0.5) / 300)
    archive = pd.DataFrame({"lift": lifts, "standard_error": 0.001})
    (finding,) = bt.learn_prior(archive, family=family).findings
    assert finding.code == code
    assert advice in finding.message


@pytest.mark.parametrize("wins", [3, 5])
def test_a_few_large_wins_do_not_ship_identical_arms(wins):
    prior = bt.learn_prior(pd.DataFrame({"lift": [0.2] * wins, "standard_error": 0.02})).prior
    assert bt.analyze({0: (500, 10_000), 1: (500, 10_000)}, prior).verdict == "undecided"
