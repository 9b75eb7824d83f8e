"""Three arms or more."""

import pickle

import numpy as np
import pytest
from forward import assert_mean, shared_scales, weighted_posterior
from hypothesis import given, settings
from hypothesis import strategies as st
from references import cases
from scipy import stats
from strategies import counts, priors

import bettest as bt
from bettest.evidence.experiment import as_data
from bettest.evidence.pairs import CountPairs, MeanPairs
from bettest.inference import exact
from bettest.inference.many_arms import RelatedArms
from bettest.inference.posterior import ExactPosterior

pytestmark = pytest.mark.filterwarnings("error")
SHARES = np.array([0.005, 0.025, 0.3, 0.5, 0.7, 0.975, 0.995])


def solve(arms, prior=bt.DEFAULT_PRIOR):
    return ExactPosterior(prior, as_data(dict(enumerate(arms))))


def assert_matches_draws(posterior, levels, weights, gain_sign=1):
    lifts = (levels - levels[0]) / np.abs(levels[0])
    gains = gain_sign * lifts
    for arm, (chance, loss) in enumerate(zip(*posterior.ranking(gain_sign), strict=True)):
        assert_mean(chance, gains[arm] == gains.max(axis=0), weights)
        assert_mean(loss, gains.max(axis=0) - gains[arm], weights, accuracy=1e-5)
        assert_mean(posterior.means[arm], levels[arm], weights)
        assert_mean(0.3, levels[arm] < posterior.levels[arm].quantile(0.3), weights)
    for found, lift in zip(posterior.lifts, lifts[1:], strict=True):
        assert_mean(found.mean(), lift, weights)
        assert_mean(found.expected_loss(), np.maximum(-lift, 0), weights)
        assert_mean(0.975, lift < found.quantile(0.975), weights)


@pytest.mark.parametrize("case", cases("many_arms"))
def test_meets_the_reference_to_a_quarter_of_its_tolerance(case):
    posterior = solve(case["arms"], case["prior"])
    assert posterior.ranking(1)[0] == pytest.approx(case["prob_best"], abs=5e-4)
    beats = [lift.prob_above(0.0) for lift in posterior.lifts]
    assert beats == pytest.approx(case["prob_beats_control"], abs=5e-4)
    errors = np.subtract([lift.mean() for lift in posterior.lifts], case["lift_mean"])
    assert np.abs(errors / case["lift_sd"]).max() < 0.0025


@pytest.mark.parametrize("gain_sign", [1, -1])
@pytest.mark.parametrize(
    ("prior", "arms"),
    [
        (bt.DEFAULT_PRIOR, [(45, 50), (50, 50), (38, 40), (0, 1)]),
        (bt.CorrelatedPrior(bt.Beta(2, 20), bt.Normal(0.05, 0.4)), [(3, 60), (9, 70), (0, 20)]),
        (bt.CorrelatedPrior(bt.Beta(1, 30)), [(0, 60), (0, 70), (0, 20)]),
        (bt.CorrelatedPrior(bt.Beta(60, 2), bt.Normal(0.05, 0.02)), [(48, 50), (49, 50), (9, 9)]),
        (bt.IndependentPrior(bt.Beta(4, 30)), [(6, 60), (9, 70), (2, 40)]),
    ],
)
def test_matches_importance_sampling(prior, arms, gain_sign):
    posterior = solve(arms, prior)
    assert_matches_draws(posterior, *weighted_posterior(prior, arms, 150_000), gain_sign)


@pytest.mark.parametrize(
    ("lift", "means"),
    [(bt.StudentT(3, 0.03, 0.1), [5.0, 5.6, 4.7]), (bt.Normal(0.1, 0.6), [-3.0, 0.4, -3.3])],
)
def test_continuous_arms_match_importance_sampling(lift, means):
    rng, size = np.random.default_rng(0), 300_000
    control, scores = rng.uniform(-2, 2, size) + means[0], rng.normal(size=(3, size))
    lifts = lift.mu + shared_scales(lift, size, rng) * (scores[0] + scores[1:])
    levels = np.vstack([control, control + np.abs(control) * lifts])
    weights = stats.norm.pdf(np.c_[means], levels, 0.4).prod(axis=0)
    arms = [bt.Measurements(90_000, mean, 120) for mean in means]
    posterior = solve(arms, bt.CorrelatedPrior(lift=lift))
    assert_matches_draws(posterior, levels, weights / weights.sum())


@pytest.mark.parametrize(
    ("lift", "pair"),
    [
        (bt.StudentT(3, 0, 0.05), CountPairs(20, 1000, 210_000, 10**7)),
        (bt.StudentT(3, 0, 0.05), CountPairs(200_000, 10**7, 30, 1000)),
        (bt.Normal(0, 0.1), CountPairs(20, 1000, 210_000, 10**7)),
        (bt.Normal(0, 0.1), CountPairs(0, 0, 2 * 10**8, 10**10)),
        (bt.Normal(0, 0.01), CountPairs(0, 500, 0, 500)),
        (bt.Normal(0, 0.01), CountPairs(200_000, 10**7, 300_000, 10**7)),  # far from the prior
        (bt.StudentT(30, 0, 0.002), CountPairs(20_000, 10**6, 22_460, 10**6)),  # two modes
        (bt.StudentT(3, 0, 0.05), MeanPairs(1, 0.005, -2, 0.005)),
        (bt.StudentT(1, 0.1, 0.05), MeanPairs(-1, 0.1, -2, 1e-6)),
        (bt.Normal(0.1, 0.5), MeanPairs(-1, 0.1, 0.3, 0.01)),
    ],
)
def test_empty_arms_leave_two_arms_as_they_were(lift, pair):
    prior = bt.CorrelatedPrior(lift=lift)
    empty = (0, 0) if isinstance(pair, CountPairs) else (pair[0], 1e12)
    pairs = type(pair)(*np.array([pair, (*pair[:2], *empty), (*pair[:2], *empty)], float).T)
    found, alone = RelatedArms(prior, pairs).lifts[0], exact.posterior(prior, pair).lift
    assert found.cdf(alone.quantile(SHARES)) == pytest.approx(SHARES, abs=5e-4)
    assert found.mean() == pytest.approx(alone.mean(), abs=5e-4 * np.ptp(alone.interval()))
    assert found.has_two_modes() == alone.has_two_modes()


def test_each_lift_nearly_keeps_its_prior_at_the_ceiling():
    prior = bt.CorrelatedPrior(bt.Beta(9e5, 1e5))
    found = RelatedArms(prior, CountPairs(*np.zeros((4, 13)))).lifts[0]
    alone = exact.posterior(prior, CountPairs(0, 0, 0, 0)).lift
    assert found.cdf(alone.quantile(SHARES)) == pytest.approx(SHARES, abs=0.03)


@settings(max_examples=30)
@given(priors, st.lists(counts(), min_size=3, max_size=5))
def test_any_valid_input_gives_coherent_figures(prior, arms):
    posterior = solve(arms, prior)
    chances, losses = posterior.ranking(1)
    assert sum(chances) == pytest.approx(1, abs=1e-5)
    assert min(losses) >= 0
    for chance, lift in zip(chances[1:], posterior.lifts, strict=True):
        assert chance <= lift.prob_above(0.0) + 2e-3
        assert -1 <= lift.quantile(0.025) <= lift.quantile(0.975) < np.inf


def test_an_archive_gets_the_figures_of_each_experiment_alone():
    experiments = np.array([[(20, 900), (31, 950), (0, 40)], [(500, 5000), (470, 5000), (9, 99)]])
    hits, sizes = experiments.astype(float).transpose(2, 0, 1)
    pairs = CountPairs(hits[:, [0, 0]], sizes[:, [0, 0]], hits[:, 1:], sizes[:, 1:])
    batch = pickle.loads(pickle.dumps(exact.joint_lifts(bt.DEFAULT_PRIOR, pairs)))
    alone = [lift for arms in experiments.tolist() for lift in solve(arms).lifts]
    for figure in ("mean", "median", "prob_above", "expected_loss", "expected_gain"):
        assert list(getattr(batch, figure)()) == [getattr(lift, figure)() for lift in alone]


def test_the_shortest_interval_has_equal_densities_at_its_ends():
    lift = solve([(20, 900), (41, 950), (30, 900)]).lifts[0]
    low, high = lift.interval(0.9, "hdi")
    assert lift.prob_within(low, high) == pytest.approx(0.9)
    assert lift.pdf(low) == pytest.approx(lift.pdf(high), rel=1e-3)


def test_the_most_arms_are_ranked_as_their_joint_draws_are():
    posterior = solve([(3000 + 3 * arm, 100_000) for arm in range(64)])
    draws = posterior.joint.draws(40_000, np.random.default_rng(0))
    wins = np.bincount(draws.argmax(axis=0), minlength=64) / 40_000
    assert posterior.ranking(1)[0] == pytest.approx(wins, abs=0.005)
