"""Planning against NUTS: an exact curve, a stopping policy, hard cases and a power study."""

import time

import numpy as np
from peers import nuts_seconds

import bettest as bt

PRIORS = [bt.FlatPrior(), bt.IndependentPrior(bt.Beta(100, 900)), bt.DEFAULT_PRIOR]
LIFTS = [0, 0.01, 0.05, 0.1, 0.2]
SIZES = 2 * np.geomspace(100, 80_000, 9).round()
DRAWS = 700
EXTREME_LIFTS = [
    bt.Normal(0, 1e-6),
    bt.Normal(1, 0.1),
    bt.StudentT(0.5, 0, 0.1),
    bt.StudentT(0.5, 0, 1e4),
]


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def power_study(**how):
    for prior in PRIORS:
        bt.power(prior, baseline=0.1, lift=LIFTS, visitors=SIZES, progressbar=False, **how)


def hard_cases(fit):
    usual = {"baseline": 0.024, "per_day": 5000}
    seconds = cpu_seconds(lambda: bt.plan(**usual, days=84, sequential=True))
    print(
        f"Sequential plan of 12 weeks: {seconds:.2f} s, "
        f"{seconds / fit:.2f} of a fit (target: under 1)"
    )

    four_arms = {"baseline": 0.024, "per_day": 10_000, "days": 42, "arms": 4}
    seconds = cpu_seconds(lambda: bt.plan(**four_arms, sequential=True).choices)
    print(f"Sequential plan of 4 arms, with the choice: {seconds:.2f} s (target: under 5)")

    def with_lift(lift):
        return lambda: bt.plan(bt.CorrelatedPrior(lift=lift), **usual)

    all_convert = {"control": (1000, 1000), "treatment": (1000, 1000)}
    ordinary = min(cpu_seconds(lambda: bt.plan(**usual)) for _ in range(3))
    print(f"An ordinary plan: {ordinary:.2f} s. As multiples of it (target: under 5):")
    for name, work in {
        "with the choice worked out": lambda: bt.plan(**usual).choices,
        "at a 99% baseline": lambda: bt.plan(baseline=0.99, per_day=5000),
        "keep running when all convert": lambda: bt.analyze(all_convert, per_day=1000),
        "180 daily looks": lambda: bt.power(**usual, days=180, daily_looks=True),
        "14 arms": lambda: bt.plan(**usual, arms=14),
        **{str(lift): with_lift(lift) for lift in EXTREME_LIFTS},
    }.items():
        print(f"  {name:<32}{cpu_seconds(work) / ordinary:5.1f}")


def run():
    fit = nuts_seconds()
    print(f"One warm NUTS fit: {fit:.2f} s")
    bt.plan(baseline=0.1, visitors=1000)
    hard_cases(fit)
    sizes = np.geomspace(1e3, 1e7, 30)
    for baseline in (0.024, 0.3, 0.9):
        seconds = cpu_seconds(
            lambda rate=baseline: bt.plan(baseline=rate, visitors=sizes, progressbar=False)
        )
        print(
            f"30-point exact curve at a {baseline:.1%} baseline: {seconds:.2f} s, "
            f"{seconds / fit:.2f} of a fit (target: under 1)"
        )
    tests = len(PRIORS) * len(LIFTS) * len(SIZES) * DRAWS
    for rule in ("interval:0.95", "rope:0.01"):
        for method in ("simulate", "exact"):
            how = {"rule": rule, "method": method, "draws": DRAWS}
            seconds = cpu_seconds(lambda how=how: power_study(**how))
            print(
                f"Power study of {tests:,} tests, {rule}, {method}: {seconds:.2f} s, "
                f"1/{tests * fit / seconds:,.0f} of fitting each (target: under 1/1,000)"
            )
