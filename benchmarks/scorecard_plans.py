"""A scorecard's plan, against simulated Binomial tests that follow its protocol's daily advice.

python benchmarks/scorecard_plans.py [tests] [seed] [study ...]

Each day's totals go through all of a scorecard but its reader.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import tomlkit
from scipy import special

import bettest as bt
from bettest.decision.scorecards import prior_of
from bettest.tasks.scorecard import under_policy
from bettest.values.protocol import load_protocol

PER_DAY, DAYS = 2000, 28


class Study(NamedTuple):
    """The metrics of a protocol, and the correlation of a user's propensities for them.

    With a correlation, the plan measures it and the rates in a table of past users.
    """

    metrics: list[dict]
    sequential: bool = True
    arms: int = 2
    correlation: float = 0.0


def goal(baseline):
    """A table of a protocol."""
    return {"baseline": baseline}


def guardrail(baseline, **keys):
    """A table of a protocol."""
    return {"baseline": baseline, "role": "guardrail", **keys}


SLOW = [goal(0.1), guardrail(0.3, margin=0.03)]
STUDIES = {
    "five guardrails": Study([goal(0.1), *[guardrail(0.3)] * 5]),
    "slow margin": Study(SLOW),
    "fixed": Study([*SLOW, guardrail(0.02, lower_is_better=True)], sequential=False),
    "rare events": Study([goal(0.1), guardrail(0.002, lower_is_better=True, margin=0.75)]),
    "two goals": Study([goal(0.3), goal(0.4)]),
    "guardrails alone": Study([guardrail(0.1, margin=0.08), guardrail(0.3, margin=0.045)]),
    "three arms": Study(SLOW, arms=3),
    "correlated": Study(SLOW, sequential=False, correlation=0.8),
}


def write_protocol(study, folder):
    """The study's protocol, before it is planned."""
    metrics = [{"column": f"metric {at}", **keys} for at, keys in enumerate(study.metrics)]
    for keys in metrics if study.correlation else ():
        del keys["baseline"]
    path = Path(folder) / "protocol.toml"
    path.write_text(tomlkit.dumps({"per_day": PER_DAY, "metric": metrics}))
    return path


def true_rates(study, tests, rng):
    """(tests, metrics, arms). The first goal's lifts are spread evenly over its prior."""
    lifts = np.zeros((tests, len(study.metrics), study.arms))
    for place, keys in enumerate(study.metrics):
        if "role" not in keys:
            drawn = bt.plan(
                baseline=keys["baseline"], visitors=1000, arms=study.arms, random_seed=place
            ).setting.drawn_lifts
            ranks = ((np.arange(tests) + 0.5) * len(drawn) / tests).astype(int)
            lifts[:, place, 1:] = rng.permutation(drawn[drawn.max(axis=1).argsort()[ranks]])
    return np.array([keys["baseline"] for keys in study.metrics])[:, None] * (1 + lifts)


def correlated_users(count, rates, correlation, rng):
    """Whether each user converts on each metric, by their Gaussian propensities."""
    covariance = [[1, correlation], [correlation, 1]]
    return rng.multivariate_normal([0, 0], covariance, count) < special.ndtri(rates)


def new_conversions(users, rates, correlation, rng):
    """(metrics, arms)."""
    if not correlation:
        return rng.binomial(users, rates)
    arms = zip(users, rates.T, strict=True)
    return np.array([correlated_users(*arm, correlation, rng).sum(axis=0) for arm in arms]).T


def run_test(protocol, rates, correlation, rng):
    """Whether it ships, and on which day it ends."""
    arms = rates.shape[1]
    names = ["control", *(f"arm {number}" for number in range(1, arms))]
    visitors, conversions = np.zeros(arms, dtype=int), np.zeros(rates.shape, dtype=int)
    running, day, step = np.ones(arms, dtype=bool), 0, 1 if protocol.policy else DAYS
    while day < 4 * DAYS:
        day, new = day + step, running * round(step * PER_DAY / running.sum() + 0.4)
        visitors = visitors + new
        conversions = conversions + new_conversions(new, rates, correlation, rng)
        analyses = [
            bt.analyze(
                dict(zip(names, np.c_[hits, visitors], strict=True)),
                prior_of(metric, None),
                metric=metric,
            )
            for metric, hits in zip(protocol.metrics, conversions, strict=True)
        ]
        if protocol.policy is None:
            return bt.scorecard(None, analyses).verdict == "ship", day
        card = under_policy(analyses, protocol.policy)
        if card.verdict in ("ship", "keep_control"):
            return card.verdict == "ship", day
        running &= ~np.isin(names, card.sequential.drop)
    raise RuntimeError(f"The test never ended: {card}")


def compare(study, tests, seed=1):
    """The plan, the seconds that it took, and the chance to ship and the days that then happen."""
    rng, past = np.random.default_rng(seed), None
    if study.correlation:
        levels = [keys["baseline"] for keys in study.metrics]
        past = pd.DataFrame(correlated_users(100_000, levels, study.correlation, rng))
        past = past.add_prefix("metric ")
    with tempfile.TemporaryDirectory() as folder:
        path, start = write_protocol(study, folder), time.process_time()
        plan = bt.plan(
            protocol=path, past=past, days=DAYS, sequential=study.sequential, arms=study.arms
        )
        planned, seconds = plan.scorecard, time.process_time() - start
        if study.sequential:
            plan.save(path)
        protocol = load_protocol(path)
    rates = true_rates(study, tests, rng)
    ships, days = np.array([run_test(protocol, own, study.correlation, rng) for own in rates]).T
    return planned, seconds, ships.mean(), days.mean()


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 1000
    seed = int(sys.argv[2]) if sys.argv[2:] else 1
    for name in sys.argv[3:] or STUDIES:
        planned, seconds, ships, days = compare(STUDIES[name], count, seed)
        print(
            f"{name}: planned in {seconds:.1f} s, {planned.ship_probability:.1%} ship in "
            f"{planned.days:.1f} days (alone, {planned.ship_probability_alone:.1%} in "
            f"{planned.days_alone:.1f}); of {count:,} tests, {ships:.1%} in {days:.1f}",
            flush=True,
        )
