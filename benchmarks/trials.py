"""A policy with a window: simulated 14-day trials, followed daily from their raw events.

python benchmarks/trials.py [tests] [prior | hurried | late]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

import bettest as bt

PER_DAY, BASELINE, WINDOW, LONGEST = 2000, 0.1, 14, 80
START = np.datetime64("2025-03-01T00:00:00")


def after(mean_days):
    """Delays that fall off exponentially, and end with the trial."""
    return lambda share: -mean_days * np.log1p(share * np.expm1(-WINDOW / mean_days))


def on_the_last_two_days(share):
    """Delays spread evenly over those."""
    return WINDOW - 2 * share


def run_test(protocol, lift, delays, rng):
    """Follow one test to its end: its verdict, its day, and the day that was first foretold."""
    joined = np.sort(rng.uniform(0, LONGEST, PER_DAY * LONGEST))
    treated = rng.random(len(joined)) < 0.5
    pays = rng.random(len(joined)) < BASELINE * (1 + lift * treated)
    shares = rng.random(len(joined))
    paid = joined + np.where(treated, delays[1](shares), delays[0](shares))
    foretold = None
    for day in range(WINDOW, LONGEST):
        users, events = np.flatnonzero(joined < day), np.flatnonzero(pays & (paid < day))
        arms = np.where(treated[users], "new", "control")
        assignments = {"user_id": users, "variant": arms, "assigned_at": _times(joined[users])}
        log = {"user_id": events, "timestamp": _times(paid[events]), "event": ["pay"] * len(events)}
        as_of = str(START.astype("datetime64[D]") + day - 1)
        card = bt.scorecard(pa.table(log), protocol, assignments=pa.table(assignments), as_of=as_of)
        foretold = foretold or day + card.sequential.days_left
        if card.verdict in ("ship", "keep_control"):
            break
    return card.verdict, day, foretold


def _times(days):
    return START + (days * 86_400).astype("timedelta64[s]")


def main(tests, chosen):
    """Run the chosen studies, or all."""
    rng = np.random.default_rng(0)
    # Evenly spaced quantiles of the prior leave less noise than draws.
    of_prior = bt.DEFAULT_PRIOR.lift.quantile((np.arange(tests) + 0.5) / tests)
    studies = {
        "prior": ("Lifts from the prior", of_prior, (after(3), after(3))),
        "hurried": ("Loses 5%, pays sooner", np.full(tests, -0.05), (after(7), after(1.5))),
        "late": ("Gains 10%, pays late", np.full(tests, 0.1), (after(3), on_the_last_two_days)),
    }
    plan = bt.plan(
        baseline=BASELINE, per_day=PER_DAY, days=28, sequential=True, window="14d", delay="3d"
    )
    promised = plan.sequential
    print(f"Promised: {promised.expected_days:.1f} days, {promised.expected_impact:+.2%} impact")
    with tempfile.TemporaryDirectory() as folder:
        protocol = Path(folder) / "trial.toml"
        protocol.write_text('format = 1\nkind = "protocol"\n\n[[metric]]\ncolumn = "event=pay"\n')
        plan.save(protocol)
        for name in chosen or studies:
            title, lifts, delays = studies[name]
            endings = [run_test(protocol, lift, delays, rng) for lift in lifts]
            verdicts, days, foretold = map(np.array, zip(*endings, strict=True))
            ships = verdicts == "ship"
            print(
                f"{title}: {ships.sum()} of {tests} ship, {(ships & (lifts < 0)).sum()} with harm, "
                f"impact {(lifts * ships).mean():+.2%}; {days.mean():.1f} days on average "
                f"(± {days.std() / tests**0.5:.1f}), {foretold.mean():.1f} foretold on day 14"
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200, sys.argv[2:])
