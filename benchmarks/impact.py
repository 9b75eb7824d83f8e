"""The bias and the coverage of `total_impact` over simulated quarters of 40 tests.

Run as `python benchmarks/impact.py [quarters]`. Each quarter is totalled under three ways of
choosing what ships. The bias is the mean total over the mean truth, less one. The column
"expected" is the same with less noise: each truth gives way to its expectation, given the data and
the true prior.
"""

import sys

import numpy as np
import pandas as pd

import bettest as bt
from bettest.decision.archives import decide_archive
from bettest.decision.criterion import Criterion
from bettest.evidence.likelihood import likelihood_of
from bettest.inference import exact
from bettest.readers.archive import read_archive
from bettest.tasks.learn import impact
from bettest.tasks.learn.history import history_of
from bettest.tasks.learn.impact import compounded
from bettest.values.rules import DEFAULT_RULE

TESTS = 40
# With 10,000 to 100,000 visitors an arm and rates of 2% to 6%, standard errors are near 4%.
TRUE_PRIORS = [
    bt.Normal(0, 0.025),
    bt.Normal(0, 0.04),
    bt.Normal(0.01, 0.03),
    bt.StudentT(3, 0, 0.02),
    bt.StudentT(4, -0.005, 0.04),
]
# A quarter of the usual points and draws: their noise averages out over the quarters.
impact._LOCAL_POINTS, impact._DEFENSIVE_POINTS, impact._MOST_DRAWS = 60, 25, 5000


def quarter(prior, rng):
    """A row a test, and its true lift."""
    visitors = (10 ** rng.uniform(4, 5, TESTS)).astype(int)
    rate, lift = rng.uniform(0.02, 0.06, TESTS), prior.quantile(rng.random(TESTS)).clip(-0.9, 1)
    control, treatment = rng.binomial(visitors, [rate, rate * (1 + lift)])
    columns = {"control_conversions": control, "treatment_conversions": treatment}
    return pd.DataFrame(columns).assign(
        control_visitors=visitors, treatment_visitors=visitors
    ), lift


def totals(prior, rng):
    """The true, expected, claimed and likely totals and the coverage, for each way to ship.

    These are the steps of `total_impact`, with one posterior serving all three ways.
    """
    table, lift = quarter(prior, rng)
    read = read_archive(table)
    likelihood = likelihood_of(read.archive)
    control, visitors, treatment, _ = likelihood.pairs
    both = control + treatment
    z = (treatment - control) / np.sqrt(both * (1 - both / (2 * visitors)))
    verdicts = decide_archive(Criterion(bt.DEFAULT_PRIOR, DEFAULT_RULE, False), likelihood, None)
    ways = {"p < 0.05": z > 1.96, "verdicts": verdicts.shipped, "observed sign": z > 0}
    draws = impact.draw_lifts(
        history_of(read, likelihood, None), (z > 0).nonzero()[0], rng, False
    ).lifts
    expected = exact.posterior(bt.CorrelatedPrior(lift=prior), likelihood.pairs).lift.mean()
    for way, ships in ways.items():
        if ships.any():
            truth, total = np.prod(1 + lift[ships]) - 1, compounded(draws[:, ships[z > 0]], 1.0)
            lower, upper = np.quantile(total, [0.025, 0.975])
            claimed = np.prod((treatment / control)[ships]) - 1
            yield (
                way,
                (
                    truth,
                    np.prod(1 + expected[ships]) - 1,
                    claimed,
                    total.mean(),
                    lower <= truth <= upper,
                ),
            )


def bias(estimate, truth):
    """The ratio of their means less one, with its standard error."""
    ratio = estimate.sum() / truth.sum()
    error = np.linalg.norm(estimate - ratio * truth) / truth.sum()
    return f"{ratio - 1:>+9.1%} ± {error:.1%}"


def run(quarters=100):
    figures = f"{'claimed':>9}{'bias':>16}{'expected':>16}{'coverage':>10}"
    print(f"{'true lifts':<26}{'shipped by':<15}{figures}")
    for seed, prior in enumerate(TRUE_PRIORS):
        rng, found = np.random.default_rng(seed), {}
        for _ in range(quarters):
            for way, row in totals(prior, rng):
                found.setdefault(way, []).append(row)
        for way, rows in sorted(found.items()):
            truth, expected, claimed, mean, covered = np.array(rows).T
            figures = (
                f"{claimed.sum() / truth.sum():>8.1f}x{bias(mean, truth)}{bias(mean, expected)}"
            )
            print(f"{prior!s:<26}{way:<15}{figures}{covered.mean():>10.1%}", flush=True)


if __name__ == "__main__":
    run(*map(int, sys.argv[1:]))
