import math

import numpy as np
import pytest
from forward import scipy_lift
from hypothesis import given, settings
from hypothesis import strategies as st
from references import cases
from scipy import integrate, special, stats
from strategies import counts, independent_priors, priors

import bettest as bt
from bettest.evidence.pairs import CountPairs
from bettest.inference import exact

pytestmark = pytest.mark.filterwarnings("error")


def analyze(control, treatment, prior=None):
    return bt.analyze({"control": control, "treatment": treatment}, prior, split="any")


@pytest.mark.parametrize("case", cases("posteriors"), ids=lambda case: case["name"])
def test_meets_the_reference(case):
    control, found = analyze(case["control"], case["treatment"], case["prior"]).to_dict()["arms"]
    expected = case["expected"]
    width = expected["lift_upper"] - expected["lift_lower"]
    assert found["prob_beats_control"] == pytest.approx(expected["prob_beats_control"], abs=1e-6)
    for key in ("lift_mean", "lift_median", "lift_lower", "lift_upper", "expected_loss"):
        assert found[key] == pytest.approx(expected[key], abs=1e-5 * width), key
    assert control["rate_mean"] == pytest.approx(expected["control_rate"], rel=1e-5)
    assert found["rate_mean"] == pytest.approx(expected["treatment_rate"], rel=1e-5)


@given(counts(3), counts(3))
def test_flat_chance_matches_the_closed_form(control, treatment):
    (a, b), (c, d) = ((x + 1, n - x + 1) for x, n in (control, treatment))
    i = np.arange(c)
    terms = special.betaln(a + i, b + d) - np.log(d + i) - special.betaln(1 + i, d)
    expected = np.exp(terms - special.betaln(a, b)).sum()
    found = analyze(control, treatment, "flat").prob_beats_control
    assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("lift", "control", "treatment"),
    [
        (bt.Normal(0.1, 0.02), (95, 100), (97, 100)),  # truncation cuts into the prior's bulk
        (bt.StudentT(1, 0.05, 0.01), (19, 20), (20, 20)),
        (bt.StudentT(2, -0.1, 0.5), (0, 10), (4, 30)),
    ],
)
def test_matches_scipy_quadrature(lift, control, treatment):
    family = scipy_lift(lift)
    nodes, weights = np.polynomial.legendre.leggauss(400)

    def mass(p, low, high):
        q = low + (high - low) * (nodes + 1) / 2
        inner = weights @ (family.pdf(q / p - 1) * stats.binom.pmf(*treatment, q)) * (high - low)
        return stats.binom.pmf(*control, p) * inner / p / (family.cdf(1 / p - 1) - family.cdf(-1))

    def sides(p):
        knee = min(3 * p, 1)
        return np.array([mass(p, 0, p), mass(p, p, knee) + mass(p, knee, 1)])

    loses, wins = integrate.quad_vec(sides, 0, 1, epsabs=0, epsrel=1e-9)[0]
    found = analyze(control, treatment, bt.CorrelatedPrior(lift=lift)).prob_beats_control
    assert found == pytest.approx(wins / (wins + loses), abs=1e-6)


def test_the_largest_arms_match_the_normal_limit():
    visitors = 10**10
    lift = analyze((3 * 10**9, visitors), (3_000_060_000, visitors), "flat").lift
    sd = math.sqrt(2 * 0.7 / 3e9)
    assert lift.prob_above(0.0) == pytest.approx(stats.norm.cdf(2e-5 / sd), abs=1e-5)
    assert lift.interval() == pytest.approx(stats.norm(2e-5, sd).interval(0.95), abs=sd / 1e4)


@given(priors, counts(), counts())
def test_any_valid_input_gives_finite_figures_or_the_documented_infinity(prior, control, treatment):
    result = analyze(control, treatment, prior)
    found = result.arms[1]
    assert -1 <= found["lift_lower"] <= found["lift_median"] <= found["lift_upper"] < math.inf
    assert 0 <= found["prob_beats_control"] <= 1
    assert 0 <= found["expected_loss"] <= 1
    endless = prior.kind != "correlated" and prior.control_rate.alpha + control[0] <= 1
    assert math.isinf(found["lift_mean"]) == endless
    assert result.to_dict() == analyze(control, treatment, prior).to_dict()


@given(priors, counts(), counts())
def test_quantiles_invert_the_cdf(prior, control, treatment):
    lift = analyze(control, treatment, prior).lift
    levels = np.array([0.01, 0.025, 0.3, 0.5, 0.975, 0.999])
    quantiles = lift.quantile(levels)
    # A lift within 1e-9 of -100% has too few digits left to be inverted.
    told_apart = quantiles > -1 + 1e-9
    assert lift.cdf(quantiles[told_apart]) == pytest.approx(levels[told_apart], abs=1e-6)


@given(independent_priors, counts(), counts(), st.integers(1, 1000))
def test_more_conversions_never_lower_the_chance_to_win(prior, control, treatment, more):
    better = min(treatment[0] + more, treatment[1]), treatment[1]
    before, after = (analyze(control, arm, prior).prob_beats_control for arm in (treatment, better))
    assert after >= before - 1e-6


@given(independent_priors, counts(6), counts(6))
def test_swapping_arms_mirrors_an_independent_prior(prior, first, second):
    one, other = analyze(first, second, prior).lift, analyze(second, first, prior).lift
    assert one.prob_above(0.0) == pytest.approx(other.cdf(0.0), abs=1e-6)
    size = abs(one.median())
    assert one.cdf(size) == pytest.approx(other.prob_above(1 / (1 + size) - 1), abs=1e-6)


@given(priors, st.lists(st.tuples(counts(), counts()), min_size=2, max_size=6))
@settings(max_examples=25)
def test_a_batch_equals_its_rows(prior, rows):
    table = np.array(rows, dtype=float).reshape(-1, 4)
    # Repeated until long enough for the shortcut that batches take.
    batch = exact.posterior(prior, CountPairs(*np.tile(table, (20, 1)).T)).lift
    for index, row in enumerate(table):
        alone = exact.posterior(prior, CountPairs(*row)).lift
        assert batch[index].prob_above(0.0) == pytest.approx(alone.prob_above(0.0), abs=1e-6)
        assert batch[index].mean() == pytest.approx(
            alone.mean(), abs=1e-5 * np.ptp(alone.interval())
        )
        assert alone.cdf(batch.quantile(0.975)[index]) == pytest.approx(0.975, abs=1e-6)


def test_density_intervals_and_shares_agree():
    lift = analyze((12, 300), (21, 300), "flat").lift
    assert integrate.quad(lift.pdf, -0.2, 1.5)[0] == pytest.approx(lift.prob_within(-0.2, 1.5))
    (low, high), (lower, upper) = lift.interval(0.9, "hdi"), lift.interval(0.9)
    assert lift.prob_within(low, high) == pytest.approx(0.9, abs=1e-7)
    assert lift.pdf(low) == pytest.approx(lift.pdf(high), rel=1e-5)
    assert high - low < upper - lower
    assert list(lift.pdf([-2, np.inf])) == [0, 0]
    assert list(lift.cdf([-2, np.inf])) == pytest.approx([0, 1])


@pytest.mark.parametrize("lift", [bt.Normal(0, 0.1), bt.StudentT(3, 0, 0.05)])
def test_a_continuous_metric_matches_scipy_quadrature(lift):
    def density(x):
        noise = math.sqrt(22**2 / 900 + (1 + x) ** 2 * 20**2 / 1000)
        return scipy_lift(lift).pdf(x) * stats.norm.pdf(6.5, (1 + x) * 5, noise)

    loses, wins = (integrate.quad(density, *ends)[0] for ends in ((-1, 0), (0, np.inf)))
    arms = bt.Measurements(1000, 5, 20), bt.Measurements(900, 6.5, 22)
    found = analyze(*arms, bt.CorrelatedPrior(lift=lift)).prob_beats_control
    assert found == pytest.approx(wins / (wins + loses), abs=1e-6)


def test_a_lift_estimate_gives_the_normal_update():
    lift = bt.analyze(bt.LiftEstimate(0.06, 0.03), bt.CorrelatedPrior(lift=bt.Normal(0, 0.04))).lift
    expected = stats.norm(0.06 * 16 / 25, 0.024)
    assert lift.interval() == pytest.approx(expected.interval(0.95), abs=1e-7)


def test_endless_tails_are_refused():
    with pytest.raises(bt.BettestError, match="so near zero"):
        analyze((0, 10), (1, 10), bt.IndependentPrior(bt.Beta(0.001, 0.001)))


def test_rows_of_a_long_batch_keep_to_themselves():
    pair = (12.0, 300.0, 21.0, 300.0)
    batch = exact.posterior(bt.DEFAULT_PRIOR, CountPairs(*np.tile(pair, (6000, 1)).T)).lift
    alone = exact.posterior(bt.DEFAULT_PRIOR, CountPairs(*pair)).lift
    for ends, end in zip(batch.interval(0.95, "hdi"), alone.interval(0.95, "hdi"), strict=True):
        assert ends == pytest.approx(end, abs=1e-5)
