"""Simulation-based calibration. `pytest -m slow -s` on this file prints the figures in the docs."""

import numpy as np
import pytest
from forward import scipy_lift, true_rates
from scipy import stats

import bettest as bt
from bettest.evidence.pairs import CountPairs, MeanPairs
from bettest.inference import exact

PRIORS = {
    "flat": bt.FlatPrior(),
    "independent": bt.IndependentPrior(bt.Beta(15, 600)),
    "normal": bt.CorrelatedPrior(bt.Beta(15, 600), bt.Normal(0, 0.1)),
    "default": bt.DEFAULT_PRIOR,
}
WIDE = bt.CorrelatedPrior(lift=bt.Normal(0, 0.3))
FULL = pytest.param(100_000, marks=pytest.mark.slow)


def ranks_of(lifts, prior, pairs):
    """Where each true lift falls in its posterior, and whether the 95% interval holds it."""
    ranks, covered, start = [], [], 0
    for batch in exact.batches(pairs):
        lift, true = exact.posterior(prior, batch).lift, lifts[start : start + len(batch[0])]
        lower, upper = lift.interval()
        ranks.append(lift.cdf(true))
        covered.append((lower < true) & (true < upper))
        start += len(true)
    return np.concatenate(ranks), np.concatenate(covered).mean()


@pytest.mark.parametrize("experiments", [3_000, FULL])
@pytest.mark.parametrize("visitors", [30, 100_000])
@pytest.mark.parametrize("name", PRIORS)
@pytest.mark.study
def test_ranks_are_uniform_and_intervals_cover(name, visitors, experiments):
    rng = np.random.default_rng(visitors)
    rates = true_rates(PRIORS[name], experiments, rng)
    control, treatment = rng.binomial(visitors, rates).astype(float)
    sizes = np.full(experiments, float(visitors))
    pairs = CountPairs(control, sizes, treatment, sizes)
    ranks, coverage = ranks_of(rates[1] / rates[0] - 1, PRIORS[name], pairs)
    uniformity = stats.kstest(ranks, "uniform").pvalue
    print(
        f"\n{name}, {visitors:,} an arm: covers {coverage:.2%}, uniform ranks p = {uniformity:.2f}"
    )
    assert uniformity > 0.001
    assert coverage == pytest.approx(0.95, abs=3.5 * np.sqrt(0.95 * 0.05 / experiments))


@pytest.mark.parametrize("experiments", [60, pytest.param(700, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["normal", "default"])
def test_five_arms_are_calibrated(name, experiments):
    rng = np.random.default_rng(5)
    rates = true_rates(PRIORS[name], experiments, rng, arms=5).T
    sizes = np.round(10 ** rng.uniform(1, 6, rates.shape))
    hits = rng.binomial(sizes.astype(int), rates).astype(float)
    pairs = CountPairs(hits[:, [0] * 4], sizes[:, [0] * 4], hits[:, 1:], sizes[:, 1:])
    true = rates[:, 1:] / rates[:, :1] - 1
    ranks = exact.joint_lifts(PRIORS[name], pairs).cdf(true.ravel()).reshape(true.shape)
    coverage = (np.abs(ranks - 0.5) < 0.475).mean()
    # One experiment's ranks are related, so each treatment is tested on its own.
    uniformity = stats.kstest(ranks, "uniform").pvalue
    print(f"\n{name}, five arms: covers {coverage:.2%}, uniform ranks p = {uniformity.round(2)}")
    assert uniformity.min() > 0.001
    assert coverage == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / experiments))


def revenue_coverage(prior, buyers, skew, experiments, visitors=20_000):
    """Coverage, and the share refused, when few visitors buy and each spends a log-normal sum."""
    rng = np.random.default_rng(0)
    lifts = scipy_lift(prior.lift).rvs(experiments, random_state=rng)
    lifts, moments = lifts[(lifts > -1) & (lifts < 5)], []
    for ratio in (np.ones_like(lifts), 1 + lifts):
        sizes = rng.binomial(visitors, buyers / visitors * ratio)
        amounts, tests = rng.lognormal(3, skew, sizes.sum()), np.arange(len(lifts)).repeat(sizes)
        mean, square = (np.bincount(tests, amounts**k, len(lifts)) / visitors for k in (1, 2))
        moments += [mean, (square - mean**2) / (visitors - 1)]
    accepted = (moments[0] > 3 * moments[1] ** 0.5) & (moments[3] > 0)
    pairs = MeanPairs(*np.array(moments)[:, accepted])
    coverage, refused = ranks_of(lifts[accepted], prior, pairs)[1], 1 - accepted.mean()
    print(f"\n{prior.lift}, {buyers} buyers, skew {skew}: {coverage:.1%}, {refused:.0%} refused")
    return coverage, refused


@pytest.mark.parametrize("experiments", [3_000, pytest.param(20_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("prior", [bt.DEFAULT_PRIOR, WIDE], ids=["default", "wide"])
@pytest.mark.parametrize(("buyers", "skew"), [(100, 1), (1000, 1), (1000, 2)])
def test_intervals_cover_on_mostly_zero_revenue(buyers, skew, prior, experiments):
    coverage, _ = revenue_coverage(prior, buyers, skew, experiments)
    assert coverage == pytest.approx(0.95, abs=0.015)


@pytest.mark.slow
@pytest.mark.parametrize(("buyers", "skew"), [(20, 1), (100, 2), (1000, 3)])
def test_with_too_few_buyers_for_the_skew_many_tests_are_refused(buyers, skew):
    coverage, refused = revenue_coverage(bt.DEFAULT_PRIOR, buyers, skew, 20_000)
    assert coverage == pytest.approx(0.95, abs=0.015)
    assert revenue_coverage(WIDE, buyers, skew, 20_000)[0] > 0.9
    assert refused > 0.2
