"""Replay the ASOS experiments under a stopping policy, with a prior learnt from the others.

python benchmarks/replay.py asos.csv

The ASOS Digital Experiments Dataset is at osf.io/64jsb. Its metric 1 is a conversion rate.
"""

import sys

import numpy as np
import pandas as pd

import bettest as bt
from bettest.decision.criterion import Criterion
from bettest.evidence.pairs import CountPairs
from bettest.tasks.scorecard import under_policy

FOLDS = 10
SHORTEST = 14  # days; a shorter test leaves a policy next to no room


def comparisons(path):
    """The running totals of each treatment and its control, at the end of each day."""
    table = pd.read_csv(path, dtype={"experiment_id": str}).query("metric_id == 1")
    table = table.query("count_c > 0 and count_t > 0").sort_values("time_since_start")
    table = table.assign(
        day=np.ceil(table.time_since_start.round(6)),
        hits_c=(table.mean_c * table.count_c).round(),
        hits_t=(table.mean_t * table.count_t).round(),
    )
    keys = ["experiment_id", "variant_id"]
    return dict(iter(table.drop_duplicates([*keys, "day"], keep="last").groupby(keys)))


def learnt_without(tests, held_out):
    rows = [
        {"experiment": name, "variant": arm, "conversions": hits, "visitors": count}
        for (name, variant), days in tests.items()
        if name not in held_out
        for last in [days.iloc[-1]]
        for arm, hits, count in (
            ("control", last.hits_c, last.count_c),
            (f"variant {variant}", last.hits_t, last.count_t),
        )
    ]
    archive = pd.DataFrame(rows).drop_duplicates(["experiment", "variant"])
    return bt.learn_prior(archive, by="experiment", split="any").prior


def replay(days, prior):
    """Plan for the length, traffic, baseline and split that the test had, and follow the policy."""
    last = days.iloc[-1]
    visitors = (days.count_c + days.count_t).to_numpy()
    plan = bt.plan(
        prior,
        baseline=last.hits_c / last.count_c,
        per_day=visitors[-1] / last.day,
        days=last.day,
        split=(last.count_c, last.count_t),
        sequential=True,
    )
    policy = plan.sequential.policy
    path = CountPairs(*days[["hits_c", "count_c", "hits_t", "count_t"]].to_numpy().T)
    verdicts = []
    for x0, n0, x1, n1 in zip(*path, strict=True):
        today = bt.analyze({"control": (x0, n0), "treatment": (x1, n1)}, prior, split="any")
        verdicts.append(under_policy([today], policy).verdict)
        if verdicts[-1] in ("ship", "keep_control"):
            break
    end = len(verdicts) - 1
    x0, n0, x1, n1 = (column[-1] - column[end] for column in path)
    later = (x1 / n1) / (x0 / n0) - 1 if min(x0, n0, x1, n1) > 0 else np.nan
    return {
        "days": last.day,
        "ended": days.day.iloc[end],
        "withheld": "withheld" in verdicts,
        "promised": min(plan.sequential.expected_days, last.day),
        "visitors_used": visitors[end] / visitors[-1],
        "verdict": verdicts[end],
        "ships_at_the_end": Criterion(prior, policy.rule, False).verdicts(path)[0][-1],
        "final_lift": (last.hits_t / last.count_t) / (last.hits_c / last.count_c) - 1,
        "later_lift": later,
    }


def run(path):
    tests = comparisons(path)
    names = sorted({name for name, _ in tests})
    rows, refused = [], 0
    for fold in range(FOLDS):
        held_out = set(names[fold::FOLDS])
        prior = learnt_without(tests, held_out)
        for (name, _), days in tests.items():
            if name in held_out and days.day.iloc[-1] >= SHORTEST:
                try:
                    rows.append(replay(days, prior))
                except bt.BettestError:
                    refused += 1
    found = pd.DataFrame(rows)
    print(f"{len(found)} of {len(tests)} comparisons replayed; {refused} had no policy")
    print(
        f"Days on average: {found.days.mean():.1f} as run, {found.ended.mean():.1f} by the policy"
    )
    print(f"  ({found.promised.mean():.1f} promised at even traffic)")
    print(f"Share of the visitors used: {found.visitors_used.mean():.0%}")
    print(f"Ended before day 7 by the calendar: {(found.ended < 7).sum()}")
    print(f"Withheld at first, as outcomes may be late: {found.withheld.sum()}")
    summary = found.groupby("verdict").agg(
        tests=("days", "size"),
        ship_at_the_end=("ships_at_the_end", "sum"),
        with_later_data=("later_lift", "count"),
        later_lift_positive=("later_lift", lambda lifts: (lifts > 0).sum()),
        median_later_lift=("later_lift", "median"),
        final_lifts_summed=("final_lift", "sum"),
    )
    print(summary.to_string())
    winners = found[found.ships_at_the_end]
    print(f"Final lifts of the {len(winners)} that ship at the end, by the policy's verdict:")
    print(winners.groupby("verdict").final_lift.sum().to_string())


if __name__ == "__main__":
    run(sys.argv[1])
