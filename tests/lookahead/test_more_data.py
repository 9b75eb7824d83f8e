import numpy as np
import pytest
from scipy import stats

import bettest as bt
from bettest.decision.criterion import Criterion
from bettest.evidence.pairs import CountPairs, MeanPairs
from bettest.inference import exact
from bettest.lookahead.more_data import value_of_more_data
from bettest.values.rules import as_rule

TESTS = 6000
NORMAL = bt.CorrelatedPrior(bt.Beta(15, 600), bt.Normal(0, 0.1))


def true_levels(prior, pairs, rng):
    """Draws from today's posterior, by resampling draws from the likelihood."""
    if isinstance(pairs, MeanPairs):
        p, q = rng.normal(pairs[::2], np.sqrt(pairs[1::2]), (400_000, 2)).T
        weights = prior.lift.pdf((q - p) / abs(p)) / abs(p)
    else:
        x0, n0, x1, n1 = pairs
        rate = prior.control_rate
        p = rng.beta(rate.alpha + x0, rate.beta + n0 - x0, 400_000)
        q = rng.beta(1 + x1, 1 + n1 - x1, 400_000)
        if isinstance(prior, bt.CorrelatedPrior):
            kept = prior.lift.cdf(1 / p - 1) - prior.lift.cdf(-1)
            weights = prior.lift.pdf(q / p - 1) / p / kept
        else:
            weights = rate.pdf(q)
    chosen = rng.choice(len(p), TESTS, p=weights / weights.sum())
    return p[chosen], q[chosen]


def later_data(pairs, p, q, visitors, added, rng):
    growth, columns = added / sum(visitors), []
    for (first, second), level in zip((pairs[:2], pairs[2:]), (p, q), strict=True):
        if isinstance(pairs, MeanPairs):
            new = rng.normal(level, (second / growth) ** 0.5)
            columns += [(first + growth * new) / (1 + growth), second / (1 + growth)]
        else:
            more = round(second * growth)
            columns += [first + rng.binomial(more, level), second + more]
    return pairs._make(np.broadcast_arrays(*columns))


def agrees(figure, draws):
    error = max(draws.std(), np.abs(draws).max() / TESTS**0.5, 0.002) / TESTS**0.5
    return abs(figure - draws.mean()) < 4 * error


@pytest.mark.parametrize(
    ("prior", "pairs", "per_day", "rule", "lower_is_better"),
    [
        (bt.DEFAULT_PRIOR, CountPairs(200.0, 1e4, 230.0, 1e4), 3000, None, False),
        (bt.DEFAULT_PRIOR, CountPairs(1000.0, 5e4, 1110.0, 5e4), 5000, "prob:0.95", False),
        (NORMAL, CountPairs(30.0, 1e3, 200.0, 9e3), 20_000, "loss:0.002", True),
        (bt.FlatPrior(), CountPairs(4.0, 200.0, 1.0, 200.0), 100, "prob:0.9", False),
        (bt.DEFAULT_PRIOR, CountPairs(97.0, 100.0, 100.0, 100.0), 50, "prob:0.9", False),
        (bt.DEFAULT_PRIOR, MeanPairs(10.0, 0.04, 10.3, 0.05), 500, None, False),
        (bt.DEFAULT_PRIOR, MeanPairs(-2.0, 0.01, -1.85, 0.02), 500, "prob:0.9", False),
    ],
)
def test_agrees_with_a_direct_simulation(prior, pairs, per_day, rule, lower_is_better):
    rng, rule = np.random.default_rng(1), as_rule(rule)
    visitors = pairs[1::2] if isinstance(pairs, CountPairs) else (2000, 2000)
    criterion = Criterion(prior, rule, lower_is_better)
    found = value_of_more_data(
        criterion,
        pairs,
        visitors=sum(visitors),
        per_day=per_day,
        control_share=visitors[0] / sum(visitors),
        weeks=[2],
    )
    (row,) = found.horizons
    p, q = true_levels(prior, pairs, rng)
    gains = (q - p) / abs(p) * (-1 if lower_is_better else 1)
    now, then = (
        criterion.gain(exact.posterior(prior, data).lift)
        for data in (pairs, later_data(pairs, p, q, visitors, 14 * per_day, rng))
    )
    ships, keeps = rule.ships(then), rule.ships(-then)
    assert row.added_visitors == 14 * per_day
    assert agrees(row.ship_probability, ships)
    assert agrees(row.keep_control_probability, keeps)
    assert agrees(row.change_probability, (ships != rule.ships(now)) | (keeps != rule.ships(-now)))
    assert agrees(row.expected_impact, gains * ships)
    assert agrees(row.added_impact, gains * (1.0 * ships - rule.ships(now)))
    assert agrees(row.information_value, gains * (1.0 * (then.mean() > 0) - (now.mean() > 0)))


def test_information_value_meets_the_gaussian_formula_and_grows_to_its_limit():
    prior = bt.CorrelatedPrior(lift=bt.Normal(0, 0.01))
    pairs = CountPairs(1e5, 1e6, 100_200.0, 1e6)
    arguments = {"visitors": 2e6, "per_day": 2e5, "control_share": 0.5}
    criterion = Criterion(prior, as_rule(None), False)
    found = value_of_more_data(criterion, pairs, **arguments)
    noise = 2 * 0.9 / 1e5
    variance = 1 / (1 / noise + 1e4)
    mean = 0.002 * variance / noise
    for row in found.horizons:
        move = variance / (variance + noise * 2e6 / row.added_visitors) ** 0.5
        formula = move * stats.norm.pdf(mean / move) - mean * stats.norm.sf(mean / move)
        assert row.information_value == pytest.approx(formula, rel=0.01)
    values = [row.information_value for row in found.horizons]
    assert values == sorted(values)
    assert values[-1] < found.perfect_information_value
    assert found == value_of_more_data(criterion, pairs, **arguments)


def test_effective_counts_grow_as_the_visitors_do():
    # Covariates that halve the variance make 20,000 visitors worth these 40,001.
    pairs = CountPairs(400.25, 20_000.5, 440.75, 20_000.5)
    arguments = {"control_share": 0.5, "weeks": [2]}
    criterion = Criterion(bt.DEFAULT_PRIOR, as_rule(None), False)
    adjusted, plain = (
        value_of_more_data(criterion, pairs, visitors=20 * daily, per_day=daily, **arguments)
        for daily in (1000, 2000)
    )
    assert adjusted.horizons[0].added_visitors == 14_000
    assert adjusted.horizons[0][2:] == plain.horizons[0][2:]
