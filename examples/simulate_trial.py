"""Write trial_users.csv and trial_events.csv: three weeks of a simulated test of a 14-day trial.

A reminder makes people pay sooner, and makes no more of them pay.
"""

from pathlib import Path

import numpy as np
import pandas as pd

START, DAYS, PER_DAY = pd.Timestamp("2026-03-02"), 21, 500
MEAN_DELAY = {"control": 6.0, "reminder": 2.0}  # days, if the trial did not end


def simulate(rng):
    count = rng.poisson(DAYS * PER_DAY)
    joined = np.sort(rng.uniform(0, DAYS, count))
    variant = rng.choice(list(MEAN_DELAY), count)
    users = pd.DataFrame(
        {"user_id": np.arange(count) + 1, "assigned_at": joined, "variant": variant}
    )

    # Keen users read more before the test, and go further down the funnel.
    keenness = rng.beta(0.5, 1.0, count)
    scale = users["variant"].map(MEAN_DELAY).to_numpy()
    paid = joined - scale * np.log1p(rng.random(count) * np.expm1(-14 / scale))
    sees_plans = rng.random(count) < keenness
    checks_out = sees_plans & (rng.random(count) < 0.6)
    pays = checks_out & (rng.random(count) < 0.75)
    readers = np.arange(count).repeat(rng.poisson(2 * keenness))
    steps = [
        ("read", readers, joined[readers] + rng.uniform(-14, 14, len(readers))),
        (
            "plans",
            sees_plans,
            (joined + np.minimum(rng.random(count), paid - joined) / 2)[sees_plans],
        ),
        ("checkout", checks_out, (paid - np.minimum(paid - joined, 0.01) / 4)[checks_out]),
        ("pay", pays, paid[pays]),
    ]
    events = pd.concat(
        pd.DataFrame({"user_id": users["user_id"].to_numpy()[who], "time": when, "event": name})
        for name, who, when in steps
    )
    events["revenue"] = np.where(
        events["event"] == "pay", rng.choice([9, 9, 9, 49], len(events)), 0
    )
    events = events[events["time"] < DAYS].sort_values("time")
    for table, column in ((users, "assigned_at"), (events, "time")):
        table[column] = START + pd.to_timedelta(table[column], "D")
    return users, events


if __name__ == "__main__":
    tables = simulate(np.random.default_rng(0))
    for name, table in zip(("trial_users", "trial_events"), tables, strict=True):
        path = Path(__file__).with_name(f"{name}.csv")
        table.to_csv(path, index=False, date_format="%Y-%m-%d %H:%M")
