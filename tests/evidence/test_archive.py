"""An experiment's days in one batch, against the analysis of each on its own."""

import numpy as np
import pandas as pd
import pytest

import bettest as bt
from bettest.evidence import archive as archives
from bettest.evidence.likelihood import likelihood_of

METRICS = [
    bt.Metric("spent>0", window="open"),
    bt.Metric("spent>0", window="4d"),
    bt.Metric("spent", window="4d", covariates=["before"]),
    bt.Metric("spent", per="row", window="4d"),
    bt.Metric("spent", per="row", quantile=0.5, window="4d"),
]


def tables(size=9000):
    """Three arms, of which the last ramps up from day 3, and more so in one country."""
    rng = np.random.default_rng(0)
    day, country = rng.uniform(0, 10, size), rng.choice(["DE", "FR"], size)
    is_late_arm = rng.random(size) < (day > 3) * np.where(country == "DE", 0.5, 0.2)
    users = pd.DataFrame(
        {
            "user_id": np.arange(size),
            "variant": np.where(is_late_arm, "late", rng.choice(["control", "new"], size)),
            "assigned_at": pd.Timestamp("2026-03-02") + pd.to_timedelta(day, "D"),
            "country": country,
            "before": rng.gamma(2, size=size),
        }
    )
    buyers = users.sample(size // 2, replace=True, random_state=0)
    times = buyers["assigned_at"] + pd.to_timedelta(rng.exponential(2, len(buyers)), "D")
    spent = buyers["before"] + rng.gamma(2, size=len(buyers))
    return buyers[["user_id"]].assign(timestamp=times, spent=spent), users


@pytest.mark.parametrize("metric", METRICS, ids=lambda metric: metric.label)
def test_each_day_of_a_batch_is_that_day_alone(metric, monkeypatch):
    events, users = tables()
    data = bt.read_experiment(
        events, assignments=users, metric=metric, segments="country", as_of="2026-03-11"
    )
    alone = [likelihood_of(data.archive.between(-np.inf, day)) for day in data.days]
    for figures in (1, 10**9):
        monkeypatch.setattr(archives, "_FIGURES_A_BATCH", figures)
        batches = list(map(likelihood_of, data.archive.by_day(np.array(data.days))))
        assert len(batches) == (len(alone) if figures == 1 else 1)
        for field in ("pairs", "informative"):
            found, expected = (
                np.concatenate([getattr(one, field) for one in some], axis=-1)
                for some in (batches, alone)
            )
            np.testing.assert_allclose(found, expected, rtol=1e-9)
        faults = [one.faults.get(day) for one in batches for day in range(len(one.archive))]
        assert faults == [one.faults.get(0) for one in alone]
