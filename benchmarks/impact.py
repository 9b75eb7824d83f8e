"""The bias and the coverage of `total_impact` over simulated archives.

Run as `python benchmarks/impact.py [archives] [tests ...]`. Each archive is totalled under four
ways of choosing what ships. The bias is the mean total over the mean truth, less one, where each
truth gives way to its expectation given the data and the true prior, which removes much noise.
Control variates remove more. "Plain mean" is that bias for the arithmetic mean of the posterior.
"""

import itertools
import sys

import numpy as np
import pandas as pd

import bettest as bt
from bettest.readers.archive import read_archive
from bettest.tasks.learn.fitting import draw_lifts
from bettest.tasks.learn.impact import likely_total
from bettest.tasks.learn.selection import Screening

# With 10,000 to 100,000 visitors an arm and rates of 2% to 6%, standard errors are near 4%.
TRUE_PRIORS = [
    bt.Normal(0, 0.025),
    bt.Normal(0, 0.04),
    bt.Normal(0.01, 0.03),
    bt.StudentT(3, 0, 0.02),
    bt.StudentT(4, -0.005, 0.04),
]


def archive(prior, tests, rng):
    """A row a test, and its true lift."""
    visitors = (10 ** rng.uniform(4, 5, tests)).astype(int)
    rate, lift = rng.uniform(0.02, 0.06, tests), prior.quantile(rng.random(tests)).clip(-0.9, 1)
    control, treatment = rng.binomial(visitors, [rate, rate * (1 + lift)])
    columns = {"control_conversions": control, "treatment_conversions": treatment}
    table = pd.DataFrame(columns).assign(control_visitors=visitors, treatment_visitors=visitors)
    return table, lift


def z_scores(table):
    """Of each test's observed lift."""
    control, treatment, visitors, _ = table.to_numpy().T
    both = control + treatment
    return (treatment - control) / np.sqrt(both * (1 - both / (2 * visitors)))


def luck(table):
    """Averages over the tests that say how lucky an archive was, as control variates."""
    z = z_scores(table).clip(-4, 4)
    return np.mean([z, np.abs(z), z**2, z * np.abs(z)], axis=1)


def totals(table, lift, prior, rng):
    """The expected, claimed, likely and mean totals and the coverage, for each way to ship.

    These are the steps of `total_impact`, with one posterior serving all the ways.
    """
    z = z_scores(table)
    ways = {
        "p < 0.05": z > 1.96,
        "verdicts": bt.analyze_many(table)["verdict"].to_numpy() == "ship",
        "observed sign": z > 0,
        "half of those": (z > 0) & (rng.random(len(z)) < 0.5),
    }
    selected = Screening(read_archive(table), None, rng).selected
    _, draws = draw_lifts(selected, (z > 0).nonzero()[0], rng, progressbar=False)
    expected = bt.analyze_many(table, bt.CorrelatedPrior(lift=prior))["lift_mean"]
    observed = table["treatment_conversions"] / table["control_conversions"] - 1
    each_test = np.array([lift, expected, observed])
    for way, ships in ways.items():
        truth, expectation, claimed = np.prod(1 + each_test[:, ships], axis=1) - 1
        total = np.prod(1 + draws[:, ships[z > 0]], axis=1) - 1
        lower, upper = np.quantile(total, [0.025, 0.975])
        covered = lower <= truth <= upper if ships.any() else np.nan
        yield way, (expectation, claimed, likely_total(total, 1.0), total.mean(), covered)


def bias(estimate, truth, controls):
    """The ratio of their means less one, with its standard error. The controls average zero."""
    design = np.c_[np.ones(len(truth)), controls]
    fits = np.linalg.lstsq(design, np.c_[estimate, truth])[0]
    ratio = fits[0, 0] / fits[0, 1]
    residuals = (np.c_[estimate, truth] - design @ fits) @ [1, -ratio]
    error = residuals.std(ddof=design.shape[1]) / len(truth) ** 0.5 / fits[0, 1]
    return f"{ratio - 1:>+9.1%} ± {error:.1%}"


def run(archives=100, *sizes):
    figures = f"{'claimed':>9}{'bias':>16}{'plain mean':>16}{'coverage':>10}"
    print(f"tests  {'true lifts':<26}{'shipped by':<15}{figures}")
    for tests, (seed, prior) in itertools.product(sizes or [40], enumerate(TRUE_PRIORS)):
        rng, found, controls = np.random.default_rng(seed), {}, []
        usual = luck(archive(prior, 10**6, rng)[0])
        for _ in range(archives):
            table, lift = archive(prior, tests, rng)
            controls.append(luck(table) - usual)
            for way, row in totals(table, lift, prior, rng):
                found.setdefault(way, []).append(row)
        for way, rows in found.items():
            expected, claimed, likely, mean, covered = np.array(rows).T
            figures = f"{claimed.sum() / expected.sum():>8.1f}x"
            figures += bias(likely, expected, controls) + bias(mean, expected, controls)
            print(f"{tests:<7}{prior!s:<26}{way:<15}{figures}{np.nanmean(covered):>10.1%}")


if __name__ == "__main__":
    run(*map(int, sys.argv[1:]))
