"""Ratios, covariates, strata and small samples, against textbook formulas and simulation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from simulated import daily_archive, experiment, two_arm_archive

import bettest as bt
from bettest.decision.archives import NO_VERDICT, decide_archive
from bettest.decision.criterion import Criterion
from bettest.decision.verdicts import KEEP_CONTROL, SHIP
from bettest.evidence.archive import Archive
from bettest.evidence.likelihood import likelihood_of
from bettest.evidence.moments import Moments
from bettest.evidence.pairs import as_means, lift_with_error
from bettest.values.rules import DEFAULT_RULE

TESTS = 4000
WIDE = bt.CorrelatedPrior(lift=bt.Normal(0, 10))
RATIO, CUPED = bt.Metric("m", per="d"), bt.Metric("y", covariates=["x", "z"])


def decided(archive, prior=WIDE):
    return decide_archive(Criterion(prior, DEFAULT_RULE, False), likelihood_of(archive), "any")


def coverage(archive, truth):
    figures = decided(archive).figures
    return np.mean((figures["lift_lower"] < truth) & (truth < figures["lift_upper"]))


def sessions(rng, users, lift=0.0):
    """Conversions and sessions a user, where keen users convert more often."""
    count = rng.geometric(0.25, users)
    return np.c_[rng.binomial(count, rng.beta(1, 4, users) * 0.8 * (1 + lift)), count]


def with_covariates(rng, users, lift=0.0):
    x, z = rng.gamma(2, 1, users), rng.normal(0, 1, users)
    return np.c_[(3 + 2 * x + z + rng.normal(0, 2, users)) * (1 + lift), x, z]


def test_a_ratio_has_the_jackknife_variance():
    rng = np.random.default_rng(0)
    arms = sessions(rng, 4000), sessions(rng, 3000)
    pairs = likelihood_of(two_arm_archive("continuous", [arms], RATIO)).pairs
    for arm, mean, variance in zip(arms, pairs[::2], pairs[1::2], strict=True):
        left_out = np.divide(*(arm.sum(axis=0) - arm).T)
        assert mean == pytest.approx(arm[:, 0].sum() / arm[:, 1].sum())
        assert variance == pytest.approx((len(arm) - 1) * left_out.var(), rel=5e-3)


def test_covariates_give_the_difference_and_error_of_least_squares():
    rng = np.random.default_rng(1)
    arms = with_covariates(rng, 5000), with_covariates(rng, 5000, 0.02)
    found = likelihood_of(two_arm_archive("continuous", [arms], CUPED))
    rows = np.vstack(arms)
    design = np.c_[np.ones(10_000), np.arange(10_000) >= 5000, rows[:, 1:]]
    slopes, squares, *_ = np.linalg.lstsq(design, rows[:, 0])
    variance = squares[0] / (10_000 - 4) * np.linalg.inv(design.T @ design)[1, 1]
    control, control_variance, treatment, treatment_variance = found.pairs
    assert treatment - control == pytest.approx(slopes[1], rel=1e-9)
    assert control_variance + treatment_variance == pytest.approx(variance, rel=2e-3)
    assert found.variance_removed == pytest.approx(9 / 13, abs=0.01)


def test_effective_counts_have_the_adjusted_rate_and_variance():
    rng = np.random.default_rng(2)
    arms = [with_covariates(rng, 4000) for _ in range(2)]
    for arm in arms:
        arm[:, 0] = arm[:, 0] > 9
    archive = two_arm_archive("conversions", [arms], CUPED)
    as_gaussian = likelihood_of(replace(archive, kind="continuous")).pairs
    assert np.ravel(as_means(likelihood_of(archive).pairs)) == pytest.approx(np.ravel(as_gaussian))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: 7.1 + 0 * rows[:, 2], "'z' is constant"),
        (lambda rows: 3 * rows[:, 1] - 1, "'z' is a linear function"),
        (lambda rows: rows[:, 0] / 2, "outcome itself"),
    ],
)
def test_useless_covariates_are_refused(change, message):
    arms = [with_covariates(np.random.default_rng(seed), 500) for seed in (0, 1)]
    for arm in arms:
        arm[:, 2] = change(arm)
    with pytest.raises(bt.BettestError, match=message):
        bt.analyze(experiment(two_arm_archive("continuous", [arms], CUPED)))


def test_a_zero_denominator_is_refused():
    arms = sessions(np.random.default_rng(0), 500), np.zeros((500, 2))
    with pytest.raises(bt.BettestError, match="'d' sums to zero in the arm '1'"):
        bt.analyze(experiment(two_arm_archive("continuous", [arms], RATIO)))


def test_a_ramp_gives_mantel_and_haenszels_ratio():
    visitors = np.array([[9000, 9000, 5000, 5200], [1000, 1000, 5000, 4900]])
    conversions = np.array([[360, 380, 400, 420], [45, 41, 440, 430]])
    found = likelihood_of(daily_archive([conversions], [visitors]))
    weighed = conversions * visitors[::-1] / visitors.sum(axis=0)
    assert found.stratified[0]
    assert lift_with_error(found.pairs)[0] == pytest.approx(weighed[1].sum() / weighed[0].sum() - 1)


def test_an_even_split_leaves_the_counts_alone():
    rng = np.random.default_rng(3)
    visitors = rng.poisson(800, (3000, 2, 14))
    conversions = rng.binomial(visitors, 0.05 * (1 + np.arange(14) % 7 / 7))
    found = likelihood_of(daily_archive(conversions, visitors))
    touched = found.stratified | (found.dispersion > 1)
    assert touched.mean() < 0.005
    assert (found.pairs.treatment_conversions == conversions[:, 1].sum(axis=1))[~touched].all()


def test_late_conversions_in_running_totals_are_not_days_that_disagree():
    rng = np.random.default_rng(7)
    visitors = rng.poisson(20_000 / (1 + np.arange(30)), (1000, 2, 30))
    conversions = rng.poisson(0.02 * visitors.cumsum(axis=2))
    found = likelihood_of(daily_archive(conversions, visitors, running=True))
    assert (found.dispersion > 1).mean() < 0.005


@pytest.mark.parametrize("running", [True, False])
def test_one_snapshot_out_of_step_is_no_change_of_the_split(running):
    visitors = np.full((2, 10), 5000)
    visitors[1, 4:6] += [3000, -3000]
    found = likelihood_of(daily_archive([visitors // 10], [visitors], running))
    assert found.stratified[0] != running


def test_a_ramp_is_found_in_running_totals_too():
    visitors = np.array([[7000] * 5 + [3000] * 5, [3000] * 5 + [7000] * 5])
    conversions = visitors * np.repeat([0.04, 0.06], 5)
    found = likelihood_of(daily_archive([conversions], [visitors], running=True))
    assert lift_with_error(found.pairs)[0] == pytest.approx(0, abs=1e-9)


def test_small_balanced_arms_get_welchs_interval():
    rng = np.random.default_rng(4)
    arms = rng.normal(50, 1, 9), rng.normal(50, 3, 9)
    pairs = likelihood_of(two_arm_archive("continuous", [arms])).pairs
    lower, upper = stats.ttest_ind(*arms, equal_var=False).confidence_interval()
    width = 2 * stats.norm.ppf(0.975) * np.sqrt(pairs.control_variance + pairs.treatment_variance)
    assert width == pytest.approx(upper - lower)


@pytest.mark.parametrize("sizes", [(2, 2), (3, 3), (5, 5), (2, 10), (10, 3), (20, 20), (8, 400)])
@pytest.mark.parametrize("shape", [100, 10_000], ids=["cv 10%", "cv 1%"])
def test_few_values_get_few_false_verdicts(sizes, shape):
    rng, tests = np.random.default_rng(5), 6000
    values = [rng.gamma(shape, 1, (tests, size)) for size in sizes]
    means = np.column_stack([arm.mean(axis=1) for arm in values])
    sds = np.column_stack([arm.std(axis=1, ddof=1) for arm in values])
    arms = Moments.of_means(np.tile(sizes, tests), means.ravel(), sds.ravel())
    verdicts = decided(Archive("continuous", arms, np.arange(2 * tests) // 2)).verdict
    assert np.isin(verdicts[verdicts != NO_VERDICT], [SHIP, KEEP_CONTROL]).mean() <= 0.055


def ratios(rng):
    tests = ((sessions(rng, 1000), sessions(rng, 1000, 0.1)) for _ in range(TESTS))
    return two_arm_archive("continuous", tests, RATIO), 0.1


def schools(rng):
    def arm(lift):
        pupils = rng.integers(20, 120, 30)
        scores = rng.normal(50, 5, 30) * pupils + rng.normal(0, 10 * pupils**0.5)
        return np.c_[scores * (1 + lift), pupils]

    return two_arm_archive("continuous", ((arm(0), arm(0.05)) for _ in range(TESTS)), RATIO), 0.05


def covariates(rng):
    tests = ((with_covariates(rng, 1000), with_covariates(rng, 1000, 0.03)) for _ in range(TESTS))
    return two_arm_archive("continuous", tests, CUPED), 0.03


def conversions_with_covariates(rng):
    def arm(lift):
        keen = rng.beta(1, 3, 2000) * 0.8
        return np.c_[rng.random(2000) < keen * (1 + lift), keen, rng.random(2000) < keen]

    return two_arm_archive("conversions", ((arm(0), arm(0.1)) for _ in range(TESTS)), CUPED), 0.1


def ramps(rng):
    share = np.where(np.arange(14) < 7, 0.1, 0.5)
    treated = rng.binomial(5000, share, (TESTS, 14))
    visitors = np.stack([5000 - treated, treated], axis=1)
    rates = np.linspace(0.03, 0.06, 14) * np.array([[1], [1.05]])
    return daily_archive(rng.binomial(visitors, rates), visitors), 0.05


def noisy_days(rng):
    visitors = rng.poisson(5000, (TESTS, 2, 20))
    rates = 0.1 * np.stack([np.ones((TESTS, 20)), rng.normal(1.05, 0.2, (TESTS, 20))], axis=1)
    return daily_archive(rng.binomial(visitors, rates), visitors), 0.05


@pytest.mark.slow
@pytest.mark.parametrize(
    "design", [ratios, schools, covariates, conversions_with_covariates, ramps, noisy_days]
)
def test_intervals_cover(design):
    covered = coverage(*design(np.random.default_rng(6)))
    print(f"{design.__name__}: {covered:.1%}")
    assert 0.94 <= covered <= 0.96
