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
from bettest.readers.archive import read_archive
from bettest.tasks.learn.fitting import draw_lifts
from bettest.tasks.learn.selection import Screening

TESTS = 40
# With 10,000 to 100,000 visitors an arm and rates of 2% to 6%, standard errors are near 4%.
TRUE_PRIORS = [
    bt.Normal(0, 0.025),
    bt.Normal(0, 0.04),
    bt.Normal(0.01, 0.03),
    bt.StudentT(3, 0, 0.02),
    bt.StudentT(4, -0.005, 0.04),
]


def quarter(prior, rng):
    """A row a test, and its true lift."""
    visitors = (10 ** rng.uniform(4, 5, TESTS)).astype(int)
    rate, lift = rng.uniform(0.02, 0.06, TESTS), prior.quantile(rng.random(TESTS)).clip(-0.9, 1)
    control, treatment = rng.binomial(visitors, [rate, rate * (1 + lift)])
    columns = {"control_conversions": control, "treatment_conversions": treatment}
    table = pd.DataFrame(columns).assign(control_visitors=visitors, treatment_visitors=visitors)
    return table, lift


def totals(prior, rng):
    """The true, expected, claimed and likely totals and the coverage, for each way to ship.

    These are the steps of `total_impact`, with one posterior serving all three ways.
    """
    table, lift = quarter(prior, rng)
    selected = Screening(read_archive(table), None, rng).selected
    control, visitors, treatment, _ = selected.pairs
    both = control + treatment
    z = (treatment - control) / np.sqrt(both * (1 - both / (2 * visitors)))
    verdicts = bt.analyze_many(table)["verdict"].to_numpy() == "ship"
    ways = {"p < 0.05": z > 1.96, "verdicts": verdicts, "observed sign": z > 0}
    _, draws = draw_lifts(selected, (z > 0).nonzero()[0], rng, progressbar=False)
    expected = bt.analyze_many(table, bt.CorrelatedPrior(lift=prior))["lift_mean"].to_numpy()
    each_test = np.array([lift, expected, treatment / control - 1])
    for way, ships in ways.items():
        if ships.any():
            truth, expectation, claimed = np.prod(1 + each_test[:, ships], axis=1) - 1
            total = np.prod(1 + draws[:, ships[z > 0]], axis=1) - 1
            lower, upper = np.quantile(total, [0.025, 0.975])
            yield way, (truth, expectation, claimed, total.mean(), lower <= truth <= upper)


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
