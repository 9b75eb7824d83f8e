"""Write assignments.csv and orders.csv: two weeks of a simulated test of a checkout page.

The new page makes 12% more users order. Their order values and refunds are unchanged.
"""

from pathlib import Path

import numpy as np
import pandas as pd

DAYS, PER_DAY, TRUE_LIFT = 14, 1500, 0.12


def simulate(rng):
    count = rng.poisson(DAYS * PER_DAY)
    minutes = np.sort(rng.integers(0, DAYS * 24 * 60, count))
    # Keen shoppers spent more before the test, and order more often during it.
    keenness = rng.beta(0.25, 1.75, count) * 0.8
    users = pd.DataFrame(
        {
            "user_id": np.arange(count) + 10_001,
            "assigned_at": pd.Timestamp("2026-03-02") + pd.to_timedelta(minutes, "min"),
            "variant": rng.choice(["control", "one_page"], count),
            "platform": rng.choice(["web", "ios", "android"], count, p=[0.5, 0.3, 0.2]),
            "past_orders": rng.poisson(12 * keenness),
        }
    )
    buyers = users[rng.random(count) < keenness * (1 + TRUE_LIFT * (users["variant"] != "control"))]
    rows = buyers.loc[buyers.index.repeat(rng.geometric(0.75, len(buyers)))]
    delay = pd.to_timedelta(rng.integers(1, 120, len(rows)), "min")
    orders = pd.DataFrame(
        {
            "user_id": rows["user_id"],
            "ordered_at": rows["assigned_at"] + delay,
            "spent": rng.lognormal(3.6, 0.5, len(rows)).round(2),
            "refunded": (rng.random(len(rows)) < 0.2).astype(int),
        }
    )
    return users, orders.sort_values("ordered_at")


if __name__ == "__main__":
    for name, table in zip(
        ("assignments", "orders"), simulate(np.random.default_rng(0)), strict=True
    ):
        path = Path(__file__).with_name(f"{name}.csv")
        table.to_csv(path, index=False, date_format="%Y-%m-%d %H:%M")
