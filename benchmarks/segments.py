"""Segments: false alarms, power and squared error by simulation, and speed against NUTS."""

import logging
from dataclasses import replace

import numpy as np
from timing import report, seconds

import bettest as bt
from bettest.evidence.archive import Archive
from bettest.evidence.experiment import Breakdown, Experiment
from bettest.evidence.moments import Moments

TESTS = 300
VISITORS, RATE = 10_000, 0.03  # in each arm of a segment: 300 control conversions


def experiment(rng, lifts, visitors=VISITORS, rate=RATE, revenue=False, columns=1):
    """A cell for each lift. Several columns are crossed, with equally many values in each."""
    rates = rate * np.c_[np.ones(len(lifts)), 1 + np.asarray(lifts)].ravel()
    visitors = np.broadcast_to(visitors, len(lifts)).astype(int).repeat(2)
    buyers = rng.binomial(visitors, rates)
    if revenue:
        spent, row = rng.lognormal(3, 1, buyers.sum()), np.arange(len(rates)).repeat(buyers)
        mean, square = (np.bincount(row, spent**power, len(rates)) / visitors for power in (1, 2))
        sd = np.sqrt((square - mean**2) * visitors / (visitors - 1))
        kind, cells = "continuous", Moments.of_means(visitors, mean, sd)
    else:
        kind, cells = "conversions", Moments.of_counts(buyers, visitors)
    return assembled(kind, cells, columns)


def assembled(kind, cells, columns=1):
    """From moments by (cell, arm), since reading a table would take most of the time."""
    cell, arm = np.divmod(np.arange(len(cells.count)), 2)
    count = round((len(cell) / 2) ** (1 / columns))

    def totals(segment, segments):
        arms = cells.pool(2 * segment + arm, 2 * segments)
        return Archive(kind, arms, np.arange(segments).repeat(2))

    values = tuple(f"c{place:04}" for place in range(count))
    breakdowns = tuple(
        Breakdown(f"column{column}", values, totals(segment, count))
        for column, segment in enumerate(np.unravel_index(cell, [count] * columns))
    )
    return Experiment(("control", "treatment"), totals(0, 1), breakdowns=breakdowns)


def uneven(count):
    """300,000 visitors an arm, by Zipf's law."""
    shares = 1 / np.arange(1, count + 1)
    return 300_000 * shares / shares.sum()


# True lifts, and options. The rate is 10%, with 30,000 visitors an arm and segment unless given.
CASES = {
    "2 alike": ([0, 0], {}),
    "2 at 0% and +12%": ([0, 0.12], {}),
    "2 alike, 300,000 each": ([0, 0], {"visitors": 300_000}),
    "2 at 0% and +5%, 300,000 each": ([0, 0.05], {"visitors": 300_000}),
    "3 alike": ([0] * 3, {}),
    "3 alike, lower is better": ([0] * 3, {"lower_is_better": True}),
    "10 at +5%, but one at -10%": ([-0.1] + [0.05] * 9, {}),
    "10 at +5%, but one at -3%": ([-0.03] + [0.05] * 9, {}),
    "500 alike, 100 each": ([0] * 500, {"visitors": 100}),
    **{f"{n} alike, uneven": ([0] * n, {"visitors": uneven(n)}) for n in (3, 10, 50, 500)},
    "4 columns of 3 alike": ([0] * 81, {"visitors": 1000, "columns": 4}),
    **{
        f"{n} alike, uneven, revenue": ([0] * n, {"visitors": uneven(n), "revenue": True})
        for n in (3, 50, 500)
    },
}


def error_rates(name):
    lifts, options = CASES[name]
    options = {"visitors": 30_000, "rate": 0.1} | options
    lower_is_better = options.pop("lower_is_better", False)
    tests = 1000 if len(lifts) <= 10 else 500 if len(lifts) < 500 else 200
    rng, counts = np.random.default_rng(0), np.zeros(5)
    for _ in range(tests):
        data = experiment(rng, lifts, **options)
        found = bt.analyze(data, lower_is_better=lower_is_better).segments
        counts += [
            bool(found.differing),
            all(found.comparison(column) == "about_the_same" for column in found.columns),
            bool(found.harmed),
            *(
                found.segments[end].lift_lower < lifts[end] < found.segments[end].lift_upper
                for end in (0, -1)
            ),
        ]
    print(f"{name:34}{tests:6}" + "".join(f"{count / tests:9.1%}" for count in counts), flush=True)


def daily_looks(tests=300, days=14):
    """Three alike segments, judged every day as they are under a stopping policy."""
    rng, counts = np.random.default_rng(0), np.zeros(2)
    for _ in range(tests):
        so_far = rng.binomial(2000, 0.1, (days, 6)).cumsum(axis=0)
        analyses = (
            bt.analyze(assembled("conversions", Moments.of_counts(hits, np.full(6, 2000 * day))))
            for day, hits in enumerate(so_far, 1)
        )
        looks = [replace(analysis, segmented_looks=days).segments for analysis in analyses]
        counts += [any(look.differing for look in looks), any(look.harmed for look in looks)]
    differs, harmed = counts / tests
    print(f"3 alike, on any of {days} days: differs {differs:.1%}, harmed {harmed:.1%} of {tests}")


def pooled(data):
    return bt.analyze(data).segments.segments


def quality():
    rng = np.random.default_rng(0)
    alarms = found = 0
    errors = np.zeros(2)
    for _ in range(TESTS):
        alarms += any(segment.differs for segment in pooled(experiment(rng, [0.02] * 20)))
        found += pooled(experiment(rng, [-0.5] + [0.0] * 9))[0].differs
        lifts = rng.normal(0, 0.03, 12)
        for segment, lift in zip(pooled(experiment(rng, lifts)), lifts, strict=True):
            errors += np.square([segment.lift_mean - lift, segment.observed_lift - lift])
    print(f"{TESTS} tests each, with 300 control conversions a segment:")
    print(f"20 segments with one lift: a false alarm in {alarms / TESTS:.1%}  (target 5% at most)")
    print(f"one segment of 10 at -50%: found in {found / TESTS:.1%}  (target 90% at least)")
    print(
        f"12 segments with an sd of 3%: {errors[0] / errors[1]:.2f} of the unpooled squared error"
        "  (target 0.25 at most)"
    )


def speed():
    from bettest.inference.stack import pm

    logging.getLogger("pymc").setLevel(logging.ERROR)
    rng = np.random.default_rng(0)
    model = bt.pymc_model(data={"control": (300, VISITORS), "treatment": (320, VISITORS)})
    (nuts,) = seconds(
        lambda: pm.sample(model=model, chains=4, random_seed=0, progressbar=False), rounds=2
    )
    for count, visitors in [(50, VISITORS), (500, VISITORS), (250, 10**7)]:
        data = experiment(rng, rng.normal(0, 0.03, count), visitors)
        (ours,) = seconds(lambda data=data: pooled(data), rounds=2)
        work = f"{count} segments of {visitors:,} visitors an arm"
        report(work, ours, nuts, "one two-arm NUTS fit", 1 if count == 50 else None)


def run():
    print("The share of tests with each call, and in which the first and last intervals cover:")
    heads = ("differs", "same", "harmed", "first", "last")
    print(f"{'tests':>40}" + "".join(f"{head:>9}" for head in heads))
    for name in CASES:
        error_rates(name)
    daily_looks()
    quality()
    speed()


if __name__ == "__main__":
    run()
