"""The bias and the coverage of `total_impact` over simulated quarters of 40 tests.

Run as `python benchmarks/impact.py [quarters]`. Each quarter is totalled under three ways of
choosing what ships. The bias is the mean total over the mean truth, less one.
"""

import sys

import numpy as np
import pandas as pd

import bettest as bt

TESTS = 40
# With 10,000 to 100,000 visitors an arm and rates of 2% to 6%, standard errors are near 4%.
TRUE_PRIORS = {
    "Normal(0, 0.025)": lambda rng: rng.normal(0, 0.025, TESTS),
    "Normal(0, 0.04)": lambda rng: rng.normal(0, 0.04, TESTS),
    "Normal(0.01, 0.03)": lambda rng: rng.normal(0.01, 0.03, TESTS),
    "StudentT(3, 0, 0.02)": lambda rng: 0.02 * rng.standard_t(3, TESTS),
    "StudentT(4, -0.005, 0.04)": lambda rng: -0.005 + 0.04 * rng.standard_t(4, TESTS),
}


def quarter(draw, rng):
    """A row a test, and its true lift."""
    visitors = (10 ** rng.uniform(4, 5, TESTS)).astype(int)
    rate, lift = rng.uniform(0.02, 0.06, TESTS), draw(rng).clip(-0.9, 1)
    control, treatment = rng.binomial(visitors, [rate, rate * (1 + lift)])
    columns = {"control_conversions": control, "treatment_conversions": treatment}
    return pd.DataFrame(columns).assign(
        control_visitors=visitors, treatment_visitors=visitors
    ), lift


def ways_to_ship(table):
    """What each way ships."""
    control, treatment = table["control_conversions"], table["treatment_conversions"]
    both = control + treatment
    z = (treatment - control) / np.sqrt(both * (1 - both / (2 * table["control_visitors"])))
    verdicts = bt.analyze_many(table, progressbar=False)["verdict"]
    return {"p < 0.05": z > 1.96, "verdicts": verdicts == "ship", "observed sign": z > 0}


def run(quarters=20):
    print(f"{'true lifts':<26}{'shipped by':<15}{'claimed':>9}{'bias':>15}{'coverage':>10}")
    for seed, (name, draw) in enumerate(TRUE_PRIORS.items()):
        rng, found = np.random.default_rng(seed), {}
        for _ in range(quarters):
            table, lift = quarter(draw, rng)
            for way, ships in ways_to_ship(table).items():
                if ships.any():
                    total = bt.total_impact(table.assign(ships=ships), "ships", progressbar=False)
                    truth = np.prod(1 + lift[ships]) - 1
                    covered = total.total_lower <= truth <= total.total_upper
                    row = truth, total.observed_total, total.total_mean, covered
                    found.setdefault(way, []).append(row)
        for way, rows in found.items():
            truth, claimed, mean, covered = np.array(rows).T
            ratio = mean.sum() / truth.sum()
            error = np.linalg.norm(mean - ratio * truth) / truth.sum()
            figures = f"{claimed.sum() / truth.sum():>8.1f}x{ratio - 1:>+9.1%} ± {error:.0%}"
            print(f"{name:<26}{way:<15}{figures}{covered.mean():>10.1%}", flush=True)


if __name__ == "__main__":
    run(*map(int, sys.argv[1:]))
