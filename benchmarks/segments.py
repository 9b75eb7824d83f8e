"""Segments: false alarms, power and squared error by simulation, and speed against NUTS."""

import logging

import numpy as np
import polars as pl
from timing import report, seconds

import bettest as bt

TESTS = 300
VISITORS, RATE = 10_000, 0.03  # in each arm of a segment: 300 control conversions


def experiment(rng, lifts, visitors=VISITORS):
    rates = RATE * np.c_[np.ones(len(lifts)), 1 + np.asarray(lifts)].ravel()
    table = {
        "country": np.repeat([f"c{place:04}" for place in range(len(lifts))], 2),
        "variant": ["control", "treatment"] * len(lifts),
        "visitors": [visitors] * len(rates),
        "conversions": rng.binomial(visitors, rates),
    }
    return bt.read_experiment(pl.DataFrame(table), segments="country")


def pooled(data):
    return sorted(bt.analyze(data).segments.segments, key=lambda segment: segment.value)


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
    quality()
    speed()


if __name__ == "__main__":
    run()
