"""The correlation of metrics in past data, against residuals that pandas works out."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bettest import Metric
from bettest.readers.past import read_past


def test_correlations_are_those_of_each_users_residuals(engine):
    rng, count = np.random.default_rng(0), 2000
    before, orders = rng.normal(1e6, 1, count), rng.poisson(1, count)
    spent = orders * rng.gamma(4, 5, count) * (1 + (before > 1e6))
    rating = np.where(orders > 0, spent / 20 + rng.normal(size=count), np.nan)
    users = pd.DataFrame({"before": before, "orders": orders, "spent": spent, "rating": rating})
    metrics = [
        Metric("orders>0"),
        Metric("spent", per="orders"),
        Metric("spent", covariates=["before"]),
        Metric("spent", cap=0.9),
        Metric("rating"),
    ]
    residuals = [
        orders > 0,
        spent - orders * spent.sum() / orders.sum(),
        spent - np.polyfit(before - 1e6, spent, 1)[0] * (before - 1e6),
        spent.clip(max=np.quantile(spent[spent > 0], 0.9)),
        np.nan_to_num(rating - np.nanmean(rating)),
    ]
    found = read_past(engine(pa.Table.from_pandas(users)), metrics, blank_as_zero=False)
    matrix = np.array([one.correlations for one in found])
    assert matrix == pytest.approx(np.corrcoef(residuals), abs=1e-5)
