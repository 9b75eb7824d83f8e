"""The 95th percentile of 200,000 rows, against tea-tasting's bootstrap."""

import numpy as np
import pandas as pd
from timing import report, seconds

import bettest as bt


def run():
    import tea_tasting as tt

    rng, users = np.random.default_rng(0), 20_000
    user = rng.integers(0, users, 200_000)
    latency = np.exp(5.3 + rng.normal(0, 0.4, users)[user] + rng.normal(0, 0.3, len(user)))
    rows = pd.DataFrame({"user_id": user, "variant": user % 2, "latency": latency})
    metric = bt.Metric("latency", per="row", quantile=0.95)
    (ours,) = seconds(lambda: bt.analyze(bt.read_experiment(rows, metric=metric)).verdict)
    # It resamples rows, and not users. Batches keep its memory within bounds.
    experiment = tt.Experiment(p95=tt.Quantile("latency", q=0.95, batch=200))
    (theirs,) = seconds(lambda: experiment.analyze(rows), rounds=1)
    report("the 95th percentile of 200,000 rows", ours, theirs, "tea-tasting", target=100)
