"""How often luck decides a scorecard: simulated Binomial tests that follow its own daily advice.

python benchmarks/deciding.py [tests] [study ...]

The studies are guardrails, harmed, margin, fixed, peeking, dropping and arms.
Each day's totals go through all of a scorecard but its reader.
"""

import sys

import numpy as np
import pyarrow as pa

import bettest as bt
from bettest.decision.scorecards import GUARDRAIL_PRIOR
from bettest.tasks.scorecard import under_policy

PER_DAY, DAYS, BASELINE, GUARDRAIL_RATE = 2000, 28, 0.1, 0.3


def policy_for(arms):
    """The policy that stands for a fixed test of 28 days."""
    plan = bt.plan(baseline=BASELINE, per_day=PER_DAY, days=DAYS, arms=arms, sequential=True)
    return plan.sequential.policy


def run_test(policy, rates, margin, rng, days=range(1, 1000)):
    """Look on these days until the test ends. `rates` has a row a metric and a column an arm."""
    arms = rates.shape[1]
    names = ["control", *(f"arm {number}" for number in range(1, arms))]
    metrics = [bt.Metric("goal")] + [
        bt.Metric(f"guardrail {number}", role="guardrail", margin=margin, prior=GUARDRAIL_PRIOR)
        for number in range(1, len(rates))
    ]
    visitors, conversions = np.zeros(arms, dtype=int), np.zeros(rates.shape, dtype=int)
    running, yesterday = np.ones(arms, dtype=bool), 0
    for day in days:
        new = running * (PER_DAY // running.sum()) * (day - yesterday)
        visitors, conversions, yesterday = (
            visitors + new,
            conversions + rng.binomial(new, rates),
            day,
        )
        analyses = [
            bt.analyze(dict(zip(names, np.c_[hits, visitors], strict=True)), metric=metric)
            for metric, hits in zip(metrics, conversions, strict=True)
        ]
        card = under_policy(analyses, policy) if policy else bt.scorecard(None, analyses)
        if card.verdict in ("ship", "keep_control"):
            break
        if card.sequential:
            running &= ~np.isin(names, card.sequential.drop)
    return card.verdict, any(card.status(name) == "breached" for name in card), day


def report(title, endings):
    """Print how the tests ended."""
    verdicts, breached, days = map(np.array, zip(*endings, strict=True))
    by_day_7 = ((verdicts == "keep_control") & (days <= 7)).mean()
    print(
        f"{title}: {len(days):,} tests, {(verdicts == 'ship').mean():.1%} ship, "
        f"{breached.mean():.1%} breached, {by_day_7:.1%} stopped by day 7, "
        f"{days.mean():.1f} days on average and {days.max()} at most"
    )


def rates_with(lift, guardrail_lifts):
    """Two arms' true rates."""
    treated = [[BASELINE * (1 + lift)], GUARDRAIL_RATE * (1 + np.array(guardrail_lifts))]
    return np.c_[[BASELINE] + [GUARDRAIL_RATE] * len(guardrail_lifts), np.concatenate(treated)]


def identical_arms(tests, rng):
    """Fixed tests, as an archive."""
    for arms in (2, 3, 4, 8, 14, 32):
        for visitors in (1000, 100_000, 10_000_000):
            table = {
                "test": np.repeat(np.arange(tests), arms),
                "variant": np.tile(["control", *map(str, range(1, arms))], tests),
                "visitors": np.full(tests * arms, visitors),
                "conversions": rng.binomial(visitors, BASELINE, tests * arms),
            }
            rows = bt.analyze_many(pa.table(table), by="test", progressbar=False).to_pandas()
            ships = (rows.verdict == "ship").groupby(rows.test).any().mean()
            print(f"{arms} identical arms of {visitors:,}: {ships:.1%} of {tests:,} tests ship")


def main(tests, chosen):
    """Run the chosen studies, or all."""
    rng = np.random.default_rng(0)
    harmless, harmed = rates_with(0.1, [0] * 5), rates_with(0.1, [-0.1, 0, 0, 0, 0])
    studies = {
        "guardrails": ("Five harmless guardrails", 2, harmless, None),
        "harmed": ("One harmed by 10%", 2, harmed, None),
        "margin": ("Harm at a margin of 5%", 2, rates_with(0.3, [-0.05]), 0.05),
        "fixed": ("No policy, one look", None, harmless, None, [DAYS]),
        "peeking": ("No policy, daily", None, harmless, None, range(1, DAYS + 1)),
        "dropping": ("Four identical arms", 4, np.full((1, 4), BASELINE), None),
    }
    for name, (title, arms, rates, margin, *days) in studies.items():
        if name in (chosen or studies):
            policy = arms and policy_for(arms)
            report(title, [run_test(policy, rates, margin, rng, *days) for _ in range(tests)])
    if not chosen or "arms" in chosen:
        identical_arms(tests, rng)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000, sys.argv[2:])
