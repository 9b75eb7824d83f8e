import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bettest as bt
from bettest.evidence.pairs import CountPairs, MeanPairs
from bettest.inference import exact
from bettest.inference.likelihood_tables import LiftLikelihoods, LikelihoodTables


def pairs_of_estimates(lift, standard_error):
    """A lift with its standard error is a mean of 1 + lift against a control of exactly 1."""
    return MeanPairs(0 * lift + 1.0, 0 * lift + 0.0, 1.0 + lift, standard_error**2)


def against_wide(evidence, lift):
    """Evidence is known up to a constant a row, which a second prior takes out."""
    return evidence(lift) - evidence(bt.Normal(0, 0.15))


@given(mu=st.floats(-0.1, 0.1), log_sigma=st.floats(-7, -1))
def test_priors_far_narrower_or_wider_than_the_noise_match_the_closed_form(mu, log_sigma):
    errors = np.geomspace(1e-5, 0.1, 9)
    sigma = 10**log_sigma
    seen = mu + np.hypot(errors, sigma) * np.linspace(-3, 3, 9)
    reduced = LikelihoodTables(pairs_of_estimates(seen, errors))
    found = against_wide(lambda lift: reduced.log_evidence([lift])[:, 0], bt.Normal(mu, sigma))
    expected = against_wide(
        lambda lift: stats.norm.logpdf(seen, lift.mu, np.hypot(errors, lift.sigma)),
        bt.Normal(mu, sigma),
    )
    assert found == pytest.approx(expected, abs=1e-4)


def test_outliers_keep_their_weight_far_in_a_normal_tail():
    seen, errors = np.array([0.6, 0.12]), np.array([1e-4, 0.01])
    reduced = LikelihoodTables(pairs_of_estimates(seen, errors))
    found = against_wide(lambda lift: reduced.log_evidence([lift])[:, 0], bt.Normal(0, 0.01))
    expected = against_wide(
        lambda lift: stats.norm.logpdf(seen, 0, np.hypot(errors, lift.sigma)), bt.Normal(0, 0.01)
    )
    assert expected[0] < -1000
    assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "lift", [bt.StudentT(1.5, 0.001, 1e-4), bt.StudentT(4, 0.02, 0.3), bt.Normal(-0.05, 0.02)]
)
def test_small_counts_match_the_exact_kernel(lift):
    rows = [(0, 900, 3, 900), (4, 500, 0, 700), (1, 800, 1, 80), (3e4, 1e6, 3.1e4, 1e6)]
    pairs = CountPairs(*np.array(rows, dtype=float).T)
    reduced = LikelihoodTables(pairs, control_alpha=1)  # a uniform rate, as in an analysis
    found = against_wide(lambda one: reduced.log_evidence([one])[:, 0], lift)
    expected = against_wide(
        lambda one: exact.posterior(bt.CorrelatedPrior(lift=one), pairs).log_evidence, lift
    )
    assert found == pytest.approx(expected, abs=1e-4)


MEANS = MeanPairs(
    *np.array(
        [(1, 0.005, -2, 0.005), (-4, 0.01, -3.8, 0.02), (-1, 0.08, 1, 0.3), (5, 0, 5.1, 1e-4)]
    ).T
)
COUNTS = CountPairs(*np.array([(20.5, 900.2, 31.7, 880.1), (3e4, 1e6, 3.1e4, 1e6)]).T)


@pytest.mark.parametrize("lift", [bt.StudentT(2, 0.01, 0.02), bt.Normal(-0.3, 1.5)])
def test_means_of_either_sign_match_the_exact_kernel(lift):
    wide, tables = bt.StudentT(3, 0, 1), LikelihoodTables(MEANS)
    found = tables.log_evidence([lift]) - tables.log_evidence([wide])
    own, other = (exact.posterior(bt.CorrelatedPrior(lift=one), MEANS) for one in (lift, wide))
    assert found[:, 0] == pytest.approx(own.log_evidence - other.log_evidence, abs=1e-3)


@pytest.mark.parametrize("pairs", [MEANS, COUNTS])
@pytest.mark.parametrize("lift", [bt.StudentT(3, 0, 0.003), bt.StudentT(30, 0.02, 0.5)])
def test_quantiles_are_those_of_the_exact_posterior(pairs, lift):
    rows, levels = np.arange(len(pairs[0]))[::-1], np.array([[0.025], [0.3], [0.5], [0.975]])
    found = LikelihoodTables(pairs, 1).quantiles(lift, rows, levels.repeat(len(rows), axis=1))
    exact_lift = exact.posterior(bt.CorrelatedPrior(lift=lift), pairs).lift[rows]
    assert np.abs(exact_lift.cdf(found) - levels).max() < 0.01


def test_absurd_estimates_stay_finite():
    seen, errors = np.array([[-3, -1, 0, 0.1, 1e6], [0.01, 1e-3, 1e-12, 1e4, 1]])
    reduced = LikelihoodTables(pairs_of_estimates(seen, errors))
    assert np.isfinite(reduced.log_evidence([bt.StudentT(3, 0, 0.05)])).all()


@pytest.mark.parametrize("row", [(2, 15, 3800, 10_000), (500, 10_000, 700, 10_000), (6, 90, 0, 80)])
def test_the_table_follows_a_plain_sum_far_into_its_tails(row):
    x0, n0, x1, n1 = row
    lifts = np.array([-0.3, 0, 0.1, 0.4, 1])
    larger = np.exp(np.linspace(-12, 0, 60_001)[1:] - 1e-4)[:, None]
    p, q = larger / np.maximum(1 + lifts, 1), larger * np.minimum(1 + lifts, 1)
    expected = (stats.binom.pmf(x0, n0, p) * stats.binom.pmf(x1, n1, q)).sum(axis=0)
    (found,) = LiftLikelihoods.of_counts(CountPairs(*np.c_[[*row]] * 1.0), 0.0).at(lifts)
    counts = expected > 1e-12 * expected.max()
    assert found[counts] / found.max() == pytest.approx(expected[counts] / expected.max(), rel=1e-3)
