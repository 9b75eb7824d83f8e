"""Write exposures.parquet and events.parquet: three weeks of a shop with four simulated tests."""

from pathlib import Path

import numpy as np
import pandas as pd

START, DAYS, PER_DAY = pd.Timestamp("2026-03-02"), 21, 600
# Each test's first day, and its treatment's factors on the chances to buy and to ask for help.
TESTS = {
    "one-page": (0, 1.2, 0.9),
    "upsell": (0, 1.0, 1.7),
    "free-shipping": (0, 1.09, 1.0),
    "new-search": (17, 1.0, 1.0),
}


def simulate(rng):
    count = DAYS * PER_DAY
    users = pd.DataFrame(
        {"user_id": np.arange(count) + 1, "assigned_at": np.sort(rng.uniform(0, DAYS, count))}
    )
    chances = {"purchase": np.full(count, 0.2), "ticket": np.full(count, 0.08)}
    exposures = []
    for name, (first_day, buying, asking) in TESTS.items():
        is_in = users["assigned_at"].to_numpy() >= first_day
        is_treated = is_in & (rng.random(count) < 0.5)
        chances["purchase"][is_treated] *= buying
        chances["ticket"][is_treated] *= asking
        variant = np.where(is_treated, "new", "control")
        exposures.append(users.assign(experiment=name, variant=variant)[is_in])

    events = pd.concat(
        users[rng.random(count) < chance].assign(event=name) for name, chance in chances.items()
    )
    events["time"] = events.pop("assigned_at") + rng.exponential(2.0, len(events))
    exposures, events = pd.concat(exposures), events[events["time"] < DAYS].sort_values("time")
    for table, column in ((exposures, "assigned_at"), (events, "time")):
        table[column] = (START + pd.to_timedelta(table[column], "D")).dt.floor("min")
    return exposures, events


if __name__ == "__main__":
    tables = simulate(np.random.default_rng(0))
    for name, table in zip(("exposures", "events"), tables, strict=True):
        table.to_parquet(
            Path(__file__).with_name(f"{name}.parquet"), index=False, compression="zstd"
        )
