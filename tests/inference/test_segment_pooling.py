"""The quadrature of the segments' model, against importance sampling and simulation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bettest as bt
from bettest.evidence.pairs import CountPairs, MeanPairs
from bettest.inference import segments
from bettest.inference.segments import overall_lift_prior

DEFAULT = bt.DEFAULT_PRIOR.lift


def pool(prior, pairs, scale=0.0):
    return segments.pool(prior, max(scale, prior.sigma / 2), pairs)


def counts(*rows):
    return CountPairs(*np.array(rows, dtype=float).T)


def summed_over_rates(row, ratios):
    """A plain sum over an even grid of the larger rate's logarithm."""
    x0, n0, x1, n1 = row
    larger = np.exp(np.linspace(-16, 0, 16_001)[1:] - 0.0005)[:, None]
    p, q = larger / np.maximum(ratios, 1), larger * np.minimum(ratios, 1)
    logs = x0 * np.log(p) + (n0 - x0) * np.log1p(-p) + x1 * np.log(q) + (n1 - x1) * np.log1p(-q)
    return np.exp(logs - logs.max()).sum(axis=0)


def summed_over_means(row, lifts):
    """A plain sum over the control's mean, weighted by the length in standard errors."""
    m0, v0, m1, v1 = row
    control = np.sign(m0) * (np.arange(0.5, 2400) / 2400 * (abs(m0) + 12 * v0**0.5))[:, None]
    treatment = control + np.abs(control) * lifts
    density = np.exp(-((control - m0) ** 2 / v0 + (treatment - m1) ** 2 / v1) / 2)
    return (density * np.sqrt(1 / v0 + (np.sign(control) + lifts) ** 2 / v1)).sum(axis=0)


def importance_sample(prior, scale, pairs):
    """Sobol draws of the prior, with their weights."""
    rows, is_count = np.array(pairs).T, isinstance(pairs, CountPairs)
    uniform = stats.qmc.Sobol(2 + len(rows), seed=0).random(2**17).T
    lost = prior.cdf(-1.0) * is_count
    overall = prior.quantile(lost + (1 - lost) * uniform[0])
    spread = stats.halfnorm.ppf(uniform[1], scale=scale)
    lifts = overall + spread * stats.t.ppf(uniform[2:], 3)
    if is_count:
        lifts = np.maximum(lifts, -1)
    grid, weights = 0.1 * np.sinh(np.linspace(-6, 6, 401)), np.ones(len(overall))
    for row, own in zip(rows, lifts, strict=True):
        if not is_count:
            weights *= np.interp(own, grid, summed_over_means(row, grid))
        elif row[0] + row[2] and row[1] and row[3]:
            weights *= np.interp(own, grid, summed_over_rates(row, np.maximum(1 + grid, 1e-9)))
    return overall, lifts, weights / weights.sum()


@pytest.mark.parametrize(
    ("prior", "scale", "pairs"),
    [
        (DEFAULT, 0.25, counts([300, 9e3, 345, 9e3], [40.5, 900.2, 3.3, 99.5], [0, 4, 0, 0])),
        (bt.Normal(0.02, 0.3), 0.25, counts([4, 80, 0, 70], [0, 50, 3, 50], [30, 200, 38, 200])),
        (DEFAULT, 0.025, counts([180, 200, 188, 200], [12, 12, 9, 9], [95, 100, 88, 100])),
        (
            bt.StudentT(4, 0, 0.2),
            0.1,
            MeanPairs(
                *np.array([[5, 0.1, 6, 0.2], [-2, 0.02, -2.2, 0.03], [0.1, 0.04, 0.4, 0.04]]).T
            ),
        ),
    ],
)
def test_agrees_with_importance_sampling(prior, scale, pairs):
    overall, lifts, weights = importance_sample(prior, scale, pairs)
    found = pool(prior, pairs, scale)
    width = found.quantile(found.lifts, 0.975) - found.quantile(found.lifts, 0.025)
    assert np.abs((found.mean(found.lifts) - lifts @ weights) / width).max() < 0.003
    assert (overall < found.quantile(found.overall, 0.5)) @ weights == pytest.approx(0.5, abs=0.004)
    for share in (0.1, 0.5, 0.975):
        # A quantile may fall on the mass that is held at -100%.
        quantiles = found.quantile(found.lifts, share)[:, None]
        assert ((lifts < quantiles) @ weights < share + 0.004).all()
        assert ((lifts <= quantiles) @ weights > share - 0.004).all()


def test_huge_segments_keep_their_own_intervals_beside_tiny_ones():
    pairs = counts([3e6, 1e7, 3.3e6, 1e7], [1e6, 1e7, 0.8e6, 1e7], [1, 3, 0, 2], [0, 0, 0, 5])
    found = pool(DEFAULT, pairs)
    x0, n0, x1, n1 = np.array(pairs)[:, :2]
    error = np.sqrt(1 / x0 - 1 / n0 + 1 / x1 - 1 / n1)
    for share in (0.025, 0.5, 0.975):
        expected = x1 / x0 * np.exp(stats.norm.ppf(share) * error) - 1
        assert (np.abs(found.quantile(found.lifts[:2], share) - expected) < 0.04 * error).all()
    assert (found.quantile(found.lifts[2:], 0.975) > 0.1).all()


@pytest.mark.parametrize("sizes", [(150, 150), (450, 50), (50, 450)])
@pytest.mark.parametrize("kind", ["conversions", "means"])
def test_many_small_segments_do_not_bias_the_lift(sizes, kind):
    rng, (n0, n1), ones = np.random.default_rng(0), sizes, np.ones(400)
    if kind == "means":
        control, treatment = rng.normal([[0.2], [0.22]], np.sqrt([[1 / n0], [1 / n1]]), (2, 400))
        pairs = MeanPairs(control, ones / n0, treatment, ones / n1)
    else:
        control, treatment = rng.binomial([[n0], [n1]], [[0.04], [0.044]], (2, 400)) * 1.0
        pairs = CountPairs(control, n0 * ones, treatment, n1 * ones)
        control, treatment = control / n0, treatment / n1
    found = pool(bt.Normal(0, 0.3), pairs)
    assert found.mean(found.overall) == pytest.approx(treatment.sum() / control.sum() - 1, abs=0.02)


@pytest.mark.slow
def test_is_calibrated_on_draws_of_its_own_prior():
    rng, prior, ranks = np.random.default_rng(0), bt.Normal(0, 0.1), []
    visitors = np.array([2e3, 2e4, 2e5, 1e7])
    for _ in range(120):
        lifts = rng.normal(0, 0.1) + abs(rng.normal(0, 0.05)) * rng.standard_t(3, 4)
        control, treatment = rng.binomial(visitors.astype(int), 0.05 * np.c_[[1] * 4, 1 + lifts].T)
        found = pool(prior, CountPairs(control * 1.0, visitors, treatment * 1.0, visitors))
        cdfs = found.lifts.cumsum(axis=1)
        ranks.append(
            [np.interp(x, found.edges[1:], cdf) for x, cdf in zip(lifts, cdfs, strict=True)]
        )
    assert stats.kstest(ranks, "uniform").pvalue.min() > 0.005


ARM = st.tuples(st.sampled_from([0, 1e-3, 0.3, 0.999, 1]), st.sampled_from([0, 1, 7.5, 1e3, 1e7]))
SCALES = st.sampled_from([0.0, 0.25])
PRIORS = [DEFAULT, bt.Normal(0, 1e-6), bt.Normal(0.5, 0.01), bt.StudentT(1, -0.5, 100)]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(ARM, ARM), min_size=1, max_size=4), st.sampled_from(PRIORS), SCALES)
def test_any_counts_give_distributions_whatever_their_order(rows, prior, scale):
    rows = [(p * n, n, q * m, m) for (p, n), (q, m) in rows]
    found, backwards = (pool(prior, counts(*order), scale) for order in (rows, rows[::-1]))
    assert found.lifts.sum(axis=1) == pytest.approx(1)
    assert found.edges.min() == -1
    assert found.lifts == pytest.approx(backwards.lifts[::-1], abs=1e-6)


MEAN = st.tuples(st.sampled_from([-1e6, -1, 0, 1e-4, 1, 1.01]), st.sampled_from([1e-12, 1e-2, 1e4]))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.tuples(MEAN, MEAN), min_size=1, max_size=3), st.sampled_from(PRIORS))
def test_any_means_give_distributions_whatever_their_unit(rows, prior):
    columns = np.array(rows, dtype=float).reshape(-1, 4).T
    found = pool(prior, MeanPairs(*columns))
    doubled = pool(prior, MeanPairs(*columns * np.c_[[2, 4, 2, 4]]))
    assert found.lifts.sum(axis=1) == pytest.approx(1)
    assert found.lifts == pytest.approx(doubled.lifts, abs=1e-6)


def test_a_prior_on_rates_gives_a_lift_prior_of_its_own_width():
    rates = np.random.default_rng(0).beta(150, 6000, (2, 100_000))
    found = overall_lift_prior(bt.IndependentPrior(bt.Beta(150, 6000)))
    assert found.sigma == pytest.approx((rates[1] / rates[0]).std(), rel=0.03)
